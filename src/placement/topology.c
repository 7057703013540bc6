#include "placement/topology.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/string_util.h"

void topology_get_host_name(struct host *host) {
    char name[NODE_NAME_MAX] = "";
    gethostname(name, sizeof name - 1);
    name[strcspn(name, ".")] = '\0';
    /* Host lists for scontrol must use Slurm's node name, which may differ from the host name. */
    const char *slurm_name = getenv("SLURMD_NODENAME");
    STRING_COPY(host->name, slurm_name ? slurm_name : name);
}

hwloc_topology_t topology_create(void) {
    hwloc_topology_t topology;
    hwloc_topology_init(&topology);
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    /* OS devices stay filtered out: listing them would initialize CUDA in the rank. */
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE,
                                   HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    return topology;
}

void topology_describe_cpu(hwloc_topology_t topology, struct host *host) {
    const char *model = nullptr;
    for (hwloc_obj_t object = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); object;
         object = object->parent) {
        if (hwloc_obj_type_is_dcache(object->type))
            host->cpu_cache_bytes = (int64_t)object->attr->cache.size;
        if (!model)
            model = hwloc_obj_get_info_by_name(object, "CPUModel");
    }
    STRING_COPY(host->cpu_model, model ? model : "");
}

static void convert_to_mask(hwloc_const_bitmap_t bitmap, struct mask *mask) {
    hwloc_bitmap_to_ulongs(bitmap, MASK_WORDS, mask->words);
}

/* Returns the non-I/O ancestor of the GPU at address `pci`. Returns null if there are several NUMA
 * nodes and the firmware reports no locality, as in many virtual machines. */
static hwloc_obj_t find_locality(hwloc_topology_t topology, const char *pci) {
    hwloc_obj_t root = hwloc_get_root_obj(topology);
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology, pci);
    hwloc_obj_t locality = device ? hwloc_get_non_io_ancestor_obj(topology, device) : root;
    if (!hwloc_bitmap_iszero(locality->cpuset) &&
        !hwloc_bitmap_isequal(locality->cpuset, root->cpuset))
        return locality;
    for (hwloc_obj_t node = nullptr;
         (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));)
        if (!hwloc_bitmap_iszero(node->cpuset) && !hwloc_bitmap_isequal(node->cpuset, root->cpuset))
            return nullptr;
    return root;
}

/* Before version 2.11, hwloc hides the nodes that are a GPU's memory. */
static bool is_usable(hwloc_topology_t topology, hwloc_obj_t node) {
    return node->attr->numanode.local_memory &&
           hwloc_bitmap_isset(hwloc_topology_get_allowed_nodeset(topology), node->os_index) &&
           !(node->subtype && strcmp(node->subtype, "GPUMemory") == 0);
}

/* Returns the first NUMA node of `locality` that is local to `cpus`, or else to any of its CPUs; -1
 * if there is none. hwloc orders ordinary memory before CPU-less nodes, such as GPU memory. */
static int32_t select_memory_node(hwloc_topology_t topology, hwloc_obj_t locality,
                                  hwloc_const_bitmap_t cpus) {
    hwloc_const_bitmap_t preferences[] = {cpus, locality->cpuset};
    for (size_t i = 0; i < COUNT_OF(preferences); i++)
        for (hwloc_obj_t node = nullptr;
             (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));)
            if (hwloc_bitmap_isset(locality->nodeset, node->os_index) &&
                is_usable(topology, node) && hwloc_bitmap_intersects(node->cpuset, preferences[i]))
                return (int32_t)node->os_index;
    return -1;
}

static int32_t find_socket(hwloc_topology_t topology, hwloc_obj_t locality) {
    for (hwloc_obj_t package = nullptr;
         (package = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PACKAGE, package));)
        if (hwloc_bitmap_isincluded(locality->cpuset, package->cpuset))
            return (int32_t)package->logical_index;
    return -1;
}

/* Splits the cores of `cpus` into `partition_count` partitions and keeps one. With fewer cores than
 * partitions, `cpus` is unchanged. */
static void select_core_partition(hwloc_topology_t topology, hwloc_bitmap_t cpus,
                                  int partition_index, int partition_count) {
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE), core_count = 0, index = 0;
    hwloc_obj_t core = nullptr;
    while ((core = hwloc_get_next_obj_covering_cpuset_by_depth(topology, cpus, depth, core)))
        core_count++;
    while (core_count >= partition_count &&
           (core = hwloc_get_next_obj_covering_cpuset_by_depth(topology, cpus, depth, core)))
        if (index++ * partition_count / core_count != partition_index)
            hwloc_bitmap_andnot(cpus, cpus, core->cpuset);
}

/* Sets `cpus` to the allowed CPUs of `locality`, or to all allowed CPUs if it has none. */
static void get_candidate_cpus(hwloc_obj_t locality, const struct mask *allowed,
                               hwloc_bitmap_t cpus) {
    hwloc_bitmap_from_ulongs(cpus, MASK_WORDS, allowed->words);
    if (locality && hwloc_bitmap_intersects(cpus, locality->cpuset))
        hwloc_bitmap_and(cpus, cpus, locality->cpuset);
}

void topology_plan_bindings(hwloc_topology_t topology, const struct mask *allowed,
                            const struct gpu_record *records, size_t count,
                            struct binding *bindings) {
    hwloc_obj_t *localities = alloc_zeroed(count, sizeof(hwloc_obj_t));
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc(), other_cpus = hwloc_bitmap_alloc();
    for (size_t i = 0; i < count; i++)
        localities[i] = find_locality(topology, records[i].pci);
    for (size_t i = 0; i < count; i++) {
        int partition_index = 0, partition_count = 1;
        get_candidate_cpus(localities[i], allowed, cpus);
        for (size_t k = 0; k < count; k++) {
            get_candidate_cpus(localities[k], allowed, other_cpus);
            bool has_same_cpus =
                k != i && records[k].rank >= 0 && hwloc_bitmap_isequal(cpus, other_cpus);
            partition_count += has_same_cpus;
            partition_index += has_same_cpus && k < i;
        }
        select_core_partition(topology, cpus, partition_index, partition_count);
        bindings[i] = (struct binding){.memory_node = -1, .socket = -1};
        convert_to_mask(cpus, &bindings[i].cpus);
        if (localities[i]) {
            bindings[i].memory_node = select_memory_node(topology, localities[i], cpus);
            bindings[i].socket =
                bindings[i].memory_node < 0 ? -1 : find_socket(topology, localities[i]);
            convert_to_mask(localities[i]->cpuset, &bindings[i].local_cpus);
            convert_to_mask(localities[i]->nodeset, &bindings[i].local_nodes);
        }
    }
    hwloc_bitmap_free(cpus);
    hwloc_bitmap_free(other_cpus);
    free(localities);
}

/* hwloc reports the nearest CPUs for a CPU-less NUMA node. The kernel numbers such nodes last, so
 * CPUs belong to the lowest-numbered node that reports them. */
static bool has_attached_cpus(hwloc_topology_t topology, hwloc_obj_t node) {
    for (hwloc_obj_t other = nullptr;
         (other = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, other));)
        if (other->os_index < node->os_index &&
            hwloc_bitmap_intersects(other->cpuset, node->cpuset))
            return false;
    return !hwloc_bitmap_iszero(node->cpuset);
}

void topology_list_numa_nodes(hwloc_topology_t topology, const struct mask *allowed,
                              struct numa_nodes *nodes) {
    hwloc_const_nodeset_t nodeset = hwloc_topology_get_topology_nodeset(topology);
    nodes->count = 0;
    nodes->only_one = hwloc_bitmap_weight(hwloc_topology_get_complete_nodeset(topology)) == 1;
    for (int number = hwloc_bitmap_first(nodeset);
         number >= 0 && number < MASK_BITS && nodes->count < NUMA_NODES_MAX;
         number = hwloc_bitmap_next(nodeset, number)) {
        hwloc_obj_t object = hwloc_get_numanode_obj_by_os_index(topology, (unsigned)number);
        if (!object || !is_usable(topology, object))
            continue;
        struct numa_node *node = &nodes->items[nodes->count++];
        bool has_cpus = has_attached_cpus(topology, object);
        *node = (struct numa_node){.number = number,
                                   .socket = has_cpus ? find_socket(topology, object) : -1,
                                   .has_cpus = has_cpus,
                                   .bytes = object->attr->numanode.local_memory};
        convert_to_mask(object->cpuset, &node->cpus);
        for (size_t word = 0; word < MASK_WORDS; word++)
            node->cpus.words[word] &= has_cpus ? allowed->words[word] : 0;
    }
}
