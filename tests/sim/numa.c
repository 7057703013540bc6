/* The NUMA nodes of a simulated host. Also replaces src/gpu/numa.c. */
#include <math.h>

#include "base/string_util.h"
#include "placement/topology.h"
#include "sim.h"

#define HOST_BYTES (2048 * GIB)
enum { NODE_CPUS = 8, SOCKET_GPUS = 4, SOCKET_MODULES = 8 };
/* The ratio of a socket's memory bandwidth to that of one thread. */
#define SOCKET_FACTOR 20
/* A copy's rate relative to local memory: on another node of the socket, and across sockets. */
static constexpr double SAME_SOCKET_RATIO = 0.97;
static constexpr double OTHER_SOCKET_RATIO = 0.75;

WRAP(topology_list_numa_nodes);

/* Returns the value of a host-wide fault from any GPU line of the node, or `otherwise`. */
static double get_host_number(enum fault kind, double otherwise) {
    for (int i = 0; i < sim.node_gpu_count; i++)
        if (sim_has_fault(sim.node_gpus[i], kind, ""))
            return sim_get_fault_value(sim.node_gpus[i], kind, "");
    return otherwise;
}

/* A host has one NUMA node, unless a fault requires two. */
static int count_nodes(void) {
    bool needs_two_nodes =
        get_host_number(FAULT_SOCKET_LINK, -1) >= 0 || get_host_number(FAULT_DIMM, -1) >= 0 ||
        get_host_number(FAULT_NUMA_FULL, -1) >= 0 || get_host_number(FAULT_NUMA_DENIED, -1) >= 0;
    return (int)get_host_number(FAULT_NUMA_NODES, needs_two_nodes ? 2 : 1);
}

static int count_socket_nodes(void) {
    return (count_nodes() + 1) / 2;
}

int sim_get_socket(int position) {
    return count_nodes() > 1 ? position / SOCKET_GPUS % 2 : position / SOCKET_GPUS;
}

int sim_get_near_numa_node(int position) {
    int node = sim_get_socket(position) * count_socket_nodes() +
               position % SOCKET_GPUS * count_socket_nodes() / SOCKET_GPUS;
    return node < count_nodes() ? node : count_nodes() - 1;
}

int sim_get_default_numa_node(void) {
    int near = sim.open_gpu ? sim_get_near_numa_node(sim.open_gpu->position) : 0;
    return !sim_is_fault_active(FAULT_NUMA) ? near
           : near                           ? 0
           : count_nodes() > 1              ? count_nodes() - 1
                                            : 1;
}

static bool lacks_module(int node) {
    return get_host_number(FAULT_DIMM, -1) == node;
}

static double get_capacity_ratio(int node) {
    return lacks_module(node) ? 1 - fmin(0.5, (double)count_socket_nodes() / SOCKET_MODULES) : 1;
}

/* The remaining channels no longer interleave evenly. */
double sim_get_numa_memory_ratio(int node) {
    return lacks_module(node) ? 0.7 * get_capacity_ratio(node) : 1;
}

double sim_get_numa_link_ratio(const struct sim_buffer *buffer) {
    int node = buffer ? buffer->numa_node : -1;
    int near = node < 0 ? node : sim_get_near_numa_node(sim.open_gpu->position);
    if (node == near)
        return 1;
    return node / count_socket_nodes() == near / count_socket_nodes()
               ? SAME_SOCKET_RATIO
               : OTHER_SOCKET_RATIO * sim_normalize_ratio(get_host_number(FAULT_SOCKET_LINK, 1));
}

void __wrap_topology_list_numa_nodes(hwloc_topology_t topology, const struct mask *allowed,
                                     struct numa_nodes *nodes) {
    (void)topology;
    (void)allowed;
    *nodes = (struct numa_nodes){.only_one = count_nodes() == 1};
    for (int number = 0; number < count_nodes(); number++)
        if (get_host_number(FAULT_NUMA_DENIED, -1) != number)
            nodes->items[nodes->count++] = (struct numa_node){
                .number = number,
                .socket = number / count_socket_nodes(),
                .has_cpus = true,
                .bytes = (uint64_t)(get_capacity_ratio(number) * HOST_BYTES / count_nodes()),
                .cpus = mask_from_index(number)};
}

void *numa_allocate_buffer(int node, uint64_t size, struct content content, unsigned threads,
                           struct error *err) {
    void *memory = host_alloc(size, err);
    bool is_full = get_host_number(FAULT_NUMA_FULL, -1) == node;
    sim_find_buffer(memory, size)->numa_node = is_full ? (node + 1) % count_nodes() : node;
    host_fill(memory, size, content, threads);
    return memory;
}

void numa_free_buffer(void *memory, uint64_t size) {
    (void)size;
    host_free(memory);
}

double numa_get_resident_fraction(const void *memory, uint64_t size, int node, int *other) {
    *other = sim_find_buffer(memory, size)->numa_node;
    return *other == node;
}

const bool numa_pool_bypasses_caches = true;

unsigned numa_pool_start_threads(const struct mask *cpus) {
    (void)cpus;
    return NODE_CPUS;
}

void numa_pool_increment_words(void *target, const void *source, uint64_t size) {
    const struct sim_buffer *buffer = sim_access_from_host(target, size);
    struct sim_data data = sim_load_data(source, size);
    data.content.key++;
    sim_store_data(target, size, data);
    sim.clock += sim_get_host_time(nullptr, 2 * size) / SOCKET_FACTOR * count_socket_nodes() /
                 sim_get_numa_memory_ratio(buffer->numa_node);
}

void numa_pool_stop_threads(void) {
}
