/* A test fixture: GPUs and their bindings on a synthetic or XML hwloc topology. */
#pragma once

#include "placement/topology.h"

constexpr size_t MACHINE_GPUS_MAX = 16;

struct machine {
    hwloc_topology_t topology;
    struct gpu_record records[MACHINE_GPUS_MAX];
    struct binding bindings[MACHINE_GPUS_MAX];
    size_t count;
};

/* Adds a record for each NVIDIA device of a loaded topology. */
void machine_find_gpus(struct machine *machine);
void machine_add_gpu(struct machine *machine, const char *pci);

/* Fills in `bindings`. `allowed` is a CPU list such as "0-3,8". */
void machine_plan_bindings(struct machine *machine, const char *allowed);

/* Formats `mask` as a CPU list, in a static buffer that the next call overwrites. */
const char *mask_format_list(const struct mask *mask);
