/* A node's NICs and the switches above it. By default each GPU has an InfiniBand NIC with one port
 * that matches its PCIe link, and the two have a PCIe switch of their own. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/environment.h"
#include "model/limits.h"
#include "network.h"
#include "run/network_worker.h"

#define STATE_VARIABLE "BWSURVEY_SIM_RANK_STATE"
/* GB/s. The second is NCCL's own estimate for one channel (NCCL_P2P_PER_CHANNEL_NET_BW). */
constexpr double SOCKETS_RATE = 2.4;
constexpr double CHANNEL_RATE = 14;

/* Shared by the successive workers of this rank. */
static int *communicator_count;

static bool is_same_node(const struct sim_gpu *first, const struct sim_gpu *second) {
    return strcmp(first->node, second->node) == 0;
}

const struct sim_gpu *sim_find_node_fault(const struct sim_gpu *gpu, enum fault kind) {
    for (const struct sim_gpu *other = sim.gpus; gpu && other < sim.gpus + sim.gpu_count; other++)
        if (sim_has_fault(other, kind, "") && is_same_node(other, gpu))
            return other;
    return nullptr;
}

double sim_get_node_value(const struct sim_gpu *gpu, enum fault kind, double default_value) {
    const struct sim_gpu *found = sim_find_node_fault(gpu, kind);
    return found ? sim_get_fault_value(found, kind, "") : default_value;
}

static const char *get_leaf(const struct sim_gpu *gpu) {
    const struct sim_gpu *found = sim_find_node_fault(gpu, FAULT_LEAF);
    return found ? found->leaf : "";
}

void sim_network_start(void) {
    int fd = getenv(NETWORK_WORKER_VARIABLE) ? environment_get_int(STATE_VARIABLE, -1) : -1;
    char value[NODE_NAME_MAX + 64];
    if (fd < 0) {
        fd = memfd_create("sim", 0);
        if (ftruncate(fd, sizeof *communicator_count) != 0)
            abort();
    }
    snprintf(value, sizeof value, "%d", fd);
    setenv(STATE_VARIABLE, value, 1);
    communicator_count =
        mmap(nullptr, sizeof *communicator_count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (!*get_leaf(sim.local_gpu) || sim_find_node_fault(sim.local_gpu, FAULT_UNMAPPED))
        return;
    snprintf(value, sizeof value, "spine.%s.%s", get_leaf(sim.local_gpu), sim.local_gpu->node);
    setenv("SLURM_TOPOLOGY_ADDR", value, 1);
    setenv("SLURM_TOPOLOGY_ADDR_PATTERN", "switch.switch.node", 1);
}

/* ---- Ports ---- */

enum port_kind sim_get_port_kind(const struct sim_gpu *node) {
    return sim_find_node_fault(node, FAULT_ETHERNET)    ? PORT_ETHERNET
           : sim_find_node_fault(node, FAULT_EFA)       ? PORT_EFA
           : sim_find_node_fault(node, FAULT_SLINGSHOT) ? PORT_SLINGSHOT
           : sim_find_node_fault(node, FAULT_ROCE)      ? PORT_ROCE
                                                        : PORT_INFINIBAND;
}

static int get_node_count(const struct sim_gpu *node, enum fault kind, int default_value) {
    return (int)fmax(1, sim_get_node_value(node, kind, default_value));
}

int sim_count_ports_per_nic(const struct sim_gpu *node) {
    int count = get_node_count(node, FAULT_NIC_PORTS, sim_find_node_fault(node, FAULT_EFA) ? 4 : 1);
    return count < NICS_MAX ? count : NICS_MAX;
}

static int get_nic_index(const struct sim_gpu *gpu) {
    return gpu->position / get_node_count(gpu, FAULT_NIC_SHARED, 1);
}

static int get_first_port(const struct sim_gpu *gpu) {
    return get_nic_index(gpu) * sim_count_ports_per_nic(gpu);
}

int sim_count_ports(const struct sim_gpu *node) {
    const struct sim_gpu *last = nullptr;
    for (const struct sim_gpu *gpu = sim.gpus; node && gpu < sim.gpus + sim.gpu_count; gpu++)
        last = is_same_node(gpu, node) ? gpu : last;
    return last ? get_first_port(last) + sim_count_ports_per_nic(node) : 0;
}

int sim_get_port_switch(const struct sim_gpu *node, int port) {
    return port / sim_count_ports_per_nic(node) / get_node_count(node, FAULT_NIC_SWITCH, 1);
}

int sim_get_gpu_switch(const struct sim_gpu *gpu) {
    return sim_get_port_switch(gpu, get_first_port(gpu));
}

struct short_string sim_get_port_name(enum port_kind kind, int port) {
    struct short_string name;
    const char *prefix = kind == PORT_ETHERNET    ? "eth"
                         : kind == PORT_EFA       ? "rdmap"
                         : kind == PORT_SLINGSHOT ? "cxi"
                                                  : "mlx5_";
    snprintf(name.string, sizeof name.string, "%s%d%s", prefix, port, kind == PORT_EFA ? "s0" : "");
    return name;
}

struct short_string sim_get_port_pci(int port) {
    struct short_string address;
    snprintf(address.string, sizeof address.string, "5152:%02x:00.0", (unsigned)port);
    return address;
}

const struct sim_gpu *sim_find_port_fault(const struct sim_gpu *node, int port, enum fault kind) {
    for (const struct sim_gpu *gpu = sim.gpus; node && gpu < sim.gpus + sim.gpu_count; gpu++)
        if (sim_has_fault(gpu, kind, "") && is_same_node(gpu, node) && get_first_port(gpu) == port)
            return gpu;
    return nullptr;
}

double sim_get_port_value(const struct sim_gpu *node, int port, enum fault kind,
                          double default_value) {
    const struct sim_gpu *found = sim_find_port_fault(node, port, kind);
    return found ? sim_get_fault_value(found, kind, "") : default_value;
}

int sim_get_port_generation(const struct sim_gpu *node) {
    /* Beside a GPU that is not on PCIe, a NIC has the generation that its rate needs. */
    double rate = node->model->host_link == LINK_PCIE ? 0 : sim_get_node_value(node, FAULT_NIC, 0);
    return (int)fmax(fmax(3, node->model->gen), 3 + ceil(log2(rate / 100)));
}

double sim_get_port_rate(const struct sim_gpu *node, int port) {
    double nominal = sim_get_node_value(node, FAULT_NIC,
                                        100 * exp2(sim_get_port_generation(node) - 3) /
                                            sim_count_ports_per_nic(node));
    return sim_get_port_value(node, port, FAULT_NIC_RATE,
                              sim_get_node_value(node, FAULT_ETHERNET, nominal));
}

void sim_count_communicator(void) {
    ++*communicator_count;
}

int sim_get_communicator_count(void) {
    return *communicator_count;
}

bool sim_is_port_pulled(int port) {
    return sim.open_gpu && get_first_port(sim.open_gpu) == port &&
           *communicator_count >=
               sim_get_port_value(sim.local_gpu, port, FAULT_NIC_PULLED, INFINITY);
}

/* ---- Routes ---- */

static const struct sim_gpu *get_gpu(const struct sim_route *route) {
    return &sim.gpus[route->gpu_index];
}

static bool crosses_leaves(const struct sim_gpu *first, const struct sim_gpu *second) {
    return strcmp(get_leaf(first), get_leaf(second)) != 0;
}

/* Returns the first GPU under `gpu`'s leaf switch that has the fault, or nullptr. */
static const struct sim_gpu *find_leaf_fault(const struct sim_gpu *gpu, enum fault kind) {
    for (const struct sim_gpu *other = sim.gpus; other < sim.gpus + sim.gpu_count; other++)
        if (sim_has_fault(other, kind, "") && !crosses_leaves(other, gpu))
            return other;
    return nullptr;
}

bool sim_is_route_dead(const struct sim_route *route) {
    for (int i = 0; i < route->port_count; i++)
        if (sim_find_port_fault(get_gpu(route), route->ports[i], FAULT_NIC_DEAD))
            return true;
    return route->is_pulled;
}

static bool can_reach(const struct sim_route *from, const struct sim_route *to,
                      bool ignores_rails) {
    const struct sim_gpu *gpu = get_gpu(from);
    return !sim_is_route_dead(from) &&
           !(crosses_leaves(gpu, get_gpu(to)) && find_leaf_fault(gpu, FAULT_LEAF_CUT)) &&
           (ignores_rails || !sim_find_node_fault(gpu, FAULT_RAILS) || *from->ports == *to->ports);
}

bool sim_routes_connect(const struct sim_route *first, const struct sim_route *second,
                        bool ignores_rails) {
    return can_reach(first, second, ignores_rails) && can_reach(second, first, ignores_rails);
}

/* Every channel carries the same amount, so the slowest port limits them all. `direction` is
 * the fault that slows this endpoint. */
static double get_endpoint_rate(const struct sim_route *route, const struct sim_gpu *partner,
                                enum fault direction) {
    const struct sim_gpu *gpu = get_gpu(route);
    struct pcie_link gpu_link = sim_get_trained_link(gpu, 0);
    double gpu_rate = gpu->model->host_link == LINK_PCIE
                          ? 0.85 * limits_get_pcie_rate(gpu_link.gen, gpu_link.width)
                          : INFINITY;
    /* Staging through host memory halves the rate of a PCIe GPU. */
    gpu_rate *= route->uses_sockets || route->has_gpudirect ? 1 : 0.5 / 0.85;
    double rate = fmin(gpu_rate, route->channel_count * CHANNEL_RATE);
    for (const int *port = route->ports; port < route->ports + route->port_count; port++) {
        int width = (int)sim_get_port_value(gpu, *port, FAULT_NIC_WIDTH, 16);
        double port_rate = fmin(0.97 * sim_get_port_rate(gpu, *port) / 8,
                                0.85 * limits_get_pcie_rate(sim_get_port_generation(gpu), width));
        port_rate = fmin(port_rate, route->uses_sockets ? SOCKETS_RATE : gpu_rate);
        rate = fmin(rate, route->port_count * port_rate *
                              sim_normalize_ratio(sim_get_port_value(gpu, *port, direction, 1)));
    }
    const struct sim_gpu *slow_leaf =
        crosses_leaves(gpu, partner) ? find_leaf_fault(gpu, FAULT_LEAF_SLOW) : nullptr;
    return rate * (slow_leaf
                       ? sim_normalize_ratio(sim_get_fault_value(slow_leaf, FAULT_LEAF_SLOW, ""))
                       : 1);
}

double sim_get_route_rate(const struct sim_route *from, const struct sim_route *to) {
    return fmin(get_endpoint_rate(from, get_gpu(to), FAULT_SLOW_SEND),
                get_endpoint_rate(to, get_gpu(from), FAULT_SLOW_RECEIVE));
}

double sim_get_route_latency(const struct sim_route *from, const struct sim_route *to) {
    return (from->uses_sockets ? 60e-6 : 12e-6) +
           (crosses_leaves(get_gpu(from), get_gpu(to)) ? 0.6e-6 : 0);
}
