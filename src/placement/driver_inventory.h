/* The kernel driver's GPU count, which is independent of the job's settings. It distinguishes a
 * missing GPU from one that was not allocated to the job. */
#pragma once

#include <stdint.h>

struct driver_inventory {
    int32_t installed; /* physical GPUs; 0 also if the driver does not list them, as under WSL */
    int32_t reachable; /* those that this process may open; Slurm's ConstrainDevices lowers it */
};

/* Counts without initializing a GPU. `root` prefixes /proc and /dev; it is "" except in tests. */
struct driver_inventory driver_inventory_count_gpus(const char *root);
