/* The soak kernel's counters in device memory. They start at zero and accumulate across launches.
 */
#pragma once

#include "gpu/content.h"

/* The kernel's buffer size must be a multiple of this. */
enum { SOAK_CLAIM_BYTES = 16384 };

struct soak_counters {
    struct mismatch mismatch;
    unsigned long long operations;    /* floating-point operations */
    unsigned long long wrong_results; /* matrix products with a wrong checksum */
    unsigned long long result; /* the first checksum, which is the reference for all others */
    unsigned long long claims; /* memory chunks claimed in the current launch */
};
