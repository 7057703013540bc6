/* The CPU affinity and NUMA memory policy of a worker. */
#pragma once

#include "base/mask.h"
#include "model/survey.h"

struct binding {
    struct mask cpus;
    int32_t memory_node;                 /* the preferred NUMA node; -1 for the default policy */
    int32_t socket;                      /* the CPU package local to the GPU; -1 if unknown */
    struct mask local_cpus, local_nodes; /* local to the GPU; empty if unknown */
};

/* Returns the CPUs that the job allows this rank to use, ignoring mpirun's default binding. */
struct mask binding_get_allowed_cpus(void);

/* Sets this rank's affinity to all allowed CPUs, so that its worker does not inherit one core. */
void binding_expand_affinity(void);

/* Binds the calling process, and writes the effective affinity and locality to `record`. Returns
 * the number of CPUs in that affinity, at least 1. */
unsigned binding_apply(const struct binding *binding, struct gpu_record *record);

/* Sets an unknown `record->remote_memory` to whether `record->numa_memory` is remote to the GPU. */
void binding_classify_memory(const struct binding *binding, struct gpu_record *record);
