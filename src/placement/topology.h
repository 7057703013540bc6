/* The locality of a node's GPUs, CPUs and NUMA nodes, from hwloc. */
#pragma once

#include <hwloc.h>

#include "gpu/numa.h"
#include "placement/binding.h"

struct host {
    char name[NODE_NAME_MAX], cpu_model[128];
    int64_t cpu_cache_bytes; /* of the last-level cache */
};

/* Sets `host->name` to Slurm's node name, or else to the short host name. */
void topology_get_host_name(struct host *host);

/* Returns a topology that will include PCI devices, and CPUs outside the job. The caller loads and
 * destroys it. */
[[nodiscard]] hwloc_topology_t topology_create(void);

/* Sets `host->cpu_model` and `host->cpu_cache_bytes`. */
void topology_describe_cpu(hwloc_topology_t topology, struct host *host);

/* Writes one of `bindings` for each of the `count` `records`. GPUs with the same local CPUs get
 * disjoint partitions of those that are `allowed`. */
void topology_plan_bindings(hwloc_topology_t topology, const struct mask *allowed,
                            const struct gpu_record *records, size_t count,
                            struct binding *bindings);

/* Writes the NUMA nodes and their `allowed` CPUs to `nodes`. It omits nodes that the job may not
 * use, that have no memory, or that are GPU memory. */
void topology_list_numa_nodes(hwloc_topology_t topology, const struct mask *allowed,
                              struct numa_nodes *nodes);
