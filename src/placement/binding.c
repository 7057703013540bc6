#include "placement/binding.h"

#include <hwloc.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"

static struct mask get_affinity(pid_t process) {
    struct mask mask = {};
    sched_getaffinity(process, sizeof mask, (cpu_set_t *)(void *)&mask);
    return mask;
}

/* By default, Open MPI's mpirun binds a rank to one core or socket, regardless of GPU locality. */
static bool has_default_mpirun_binding(void) {
    static const char *const binding_variables[] = {"OMPI_MCA_hwloc_base_binding_policy",
                                                    "OMPI_MCA_hwloc_base_cpu_list",
                                                    "OMPI_MCA_hwloc_base_cpu_set",
                                                    "OMPI_MCA_rmaps_base_mapping_policy",
                                                    "OMPI_MCA_orte_rankfile",
                                                    "PRTE_MCA_hwloc_default_binding_policy"};
    for (size_t i = 0; i < COUNT_OF(binding_variables); i++)
        if (getenv(binding_variables[i]))
            return false;
    return getenv("OMPI_COMM_WORLD_SIZE");
}

struct mask binding_get_allowed_cpus(void) {
    return get_affinity(has_default_mpirun_binding() ? getppid() : 0);
}

void binding_expand_affinity(void) {
    struct mask allowed = binding_get_allowed_cpus();
    sched_setaffinity(0, sizeof allowed, (const cpu_set_t *)(const void *)&allowed);
}

static hwloc_bitmap_t convert_to_bitmap(const struct mask *mask) {
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    hwloc_bitmap_from_ulongs(bitmap, MASK_WORDS, mask->words);
    return bitmap;
}

unsigned binding_apply(const struct binding *binding, struct gpu_record *record) {
    /* Either system call may fail, so the effective affinity is read back and recorded. */
    sched_setaffinity(0, sizeof binding->cpus, (const cpu_set_t *)(const void *)&binding->cpus);
    if (binding->memory_node >= 0) {
        struct mask node = mask_from_index(binding->memory_node);
        syscall(SYS_set_mempolicy, MPOL_PREFERRED, node.words, binding->memory_node + 2);
    }
    struct mask actual = get_affinity(0);
    hwloc_bitmap_t cpus = convert_to_bitmap(&actual),
                   local_cpus = convert_to_bitmap(&binding->local_cpus),
                   nodes = convert_to_bitmap(&binding->local_nodes);
    hwloc_bitmap_list_snprintf(record->cpus, sizeof record->cpus, cpus);
    hwloc_bitmap_list_snprintf(record->numa_near, sizeof record->numa_near, nodes);
    if (!hwloc_bitmap_iszero(local_cpus))
        record->remote_cpus = !hwloc_bitmap_isincluded(cpus, local_cpus);
    int cpu_count = hwloc_bitmap_weight(cpus);
    hwloc_bitmap_free(cpus);
    hwloc_bitmap_free(local_cpus);
    hwloc_bitmap_free(nodes);
    return cpu_count > 0 ? (unsigned)cpu_count : 1;
}

void binding_classify_memory(const struct binding *binding, struct gpu_record *record) {
    if (record->remote_memory < 0 && record->numa_near[0] && record->numa_memory >= 0)
        record->remote_memory = !mask_contains(&binding->local_nodes, record->numa_memory);
}
