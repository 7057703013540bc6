/* Parsing of CUDA_VISIBLE_DEVICES. */
#pragma once

#include <ctype.h>
#include <string.h>

/* The number of GPUs in `list`, which may be nullptr. CUDA stops at the first entry that is neither
 * an index nor a UUID. */
static inline int visible_devices_count(const char *list) {
    int count = 0;
    for (; list; list = strchr(list, ',') ? strchr(list, ',') + 1 : nullptr, count++)
        if (!isdigit((unsigned char)*list) && strncmp(list, "GPU-", 4) != 0 &&
            strncmp(list, "MIG-", 4) != 0)
            break;
    return count;
}
