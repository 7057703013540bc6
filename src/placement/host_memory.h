/* The host memory budget of a rank. */
#pragma once

#include <stdint.h>

/* Returns the minimum of MemAvailable and the limits of this process's cgroups, in bytes. `root`
 * prefixes /proc and /sys; it is "" except in tests. */
uint64_t host_memory_get_available(const char *root);

/* Returns the bytes that each of a node's `rank_count` ranks may use for buffers: an equal part of
 * `available_bytes` or of SLURM_MEM_PER_NODE, whichever is lower, less the rank's overhead. */
uint64_t host_memory_get_budget(uint64_t available_bytes, unsigned rank_count);
