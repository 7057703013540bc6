/* The soak's load. In each pass, a kernel checks and rewrites device memory and computes, while a
 * copy runs in each direction over the host link. Every byte and every result of every pass is
 * verified. */
#pragma once

#include "measure/measurement.h"
#include "model/soak.h"

/* Bytes or floating-point operations, and their duration. */
struct timed_work {
    double amount, seconds;
};

struct soak_state {
    /* Each launch processes the next region of a large buffer. A region has the measurement's size.
     */
    char *regions;
    uint64_t region_count, sweeps_done;
    unsigned sweeps; /* launches per pass; enough to last as long as the copies */
    struct soak_counters *counters;
    unsigned long long operations; /* the counter's value before this pass */

    /* Each pass uploads the previous pass's download, which is then verified on the GPU. */
    char *outgoing, *host[2], *returned;
    uint64_t link_size, passes_done;

    struct timed_work last[SOAK_COMPONENT_COUNT]; /* of the last verified pass */
};

/* Bytes of each copy over PCIe: long enough to hide the gaps between passes. */
#define SOAK_LINK_BYTES (UINT64_C(128) << 20)
