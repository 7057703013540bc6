/* Matches the messages of NCCL's init.cc, enqueue.cc, mnnvl.cc and transport directory. */
#include "run/network/communicator_log.h"

#include <string.h>

#include "base/alloc.h"

/* Only rank 0 logs the algorithm: by number in NCCL 2.22 (4 is NVLS, 5 is NVLS_TREE), later by
 * name.
 */
static const struct {
    const char *phrase;
    enum multicast multicast;
} multicast_messages[] = {
    {"NVLS multicast support is available", MULTICAST_AVAILABLE},
    {"NVLS multicast support is not available", MULTICAST_UNAVAILABLE},
    {"Bytes -> Algo NVLS", MULTICAST_USED},
    {"Bytes -> Algo 4 ", MULTICAST_USED},
    {"Bytes -> Algo 5 ", MULTICAST_USED},
    {"Failed to bind NVLink SHARP", MULTICAST_BROKEN},
};

void communicator_log_read_line(struct communicator_log *log, const char *line) {
    for (size_t i = 0; i < COUNT_OF(multicast_messages); i++)
        if (multicast_messages[i].multicast > log->multicast &&
            strstr(line, multicast_messages[i].phrase))
            log->multicast = multicast_messages[i].multicast;
    log->has_direct_connection |=
        strstr(line, " via P2P/") != nullptr || log->multicast == MULTICAST_USED;
    log->has_staged_connection |= strstr(line, " via SHM/") || strstr(line, " via NET/");
    /* NCCL 2.25 says "not supported" where later versions say "not working". */
    log->has_imex_error |=
        strstr(line, "MNNVL (cliqueSize") && strstr(line, "is available but not");
}
