/* Counts the driver's directories in /proc, and its device files. */
#include "placement/driver_inventory.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"

/* access() honours a cgroup's device restrictions, as open() does. */
static int32_t count_readable(const char *root, const char *suffix_pattern) {
    char *pattern = string_format("%s%s", root, suffix_pattern);
    glob_t matches = {};
    int32_t count = 0;
    glob(pattern, GLOB_NOSORT, nullptr, &matches);
    for (size_t i = 0; i < matches.gl_pathc; i++)
        count += access(matches.gl_pathv[i], R_OK) == 0;
    globfree(&matches);
    free(pattern);
    return count;
}

struct driver_inventory driver_inventory_count_gpus(const char *root) {
    int32_t installed = count_readable(root, "/proc/driver/nvidia/gpus/*");
    int32_t device_file_count = count_readable(root, "/dev/nvidia[0-9]*");
    return (struct driver_inventory){installed,
                                     device_file_count < installed ? device_file_count : installed};
}
