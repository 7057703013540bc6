/* The simulated NICs and switches. nics.c models them, nic_files.c shows them in sysfs, and the
 * nccl files send through them. A node's ports are numbered from 0. */
#pragma once

#include "base/string_util.h"
#include "sim.h"

enum port_kind { PORT_INFINIBAND, PORT_ROCE, PORT_EFA, PORT_SLINGSHOT, PORT_ETHERNET };

/* Returns the first GPU of `gpu`'s node that has the keyword `kind`, or nullptr. */
const struct sim_gpu *sim_find_node_fault(const struct sim_gpu *gpu, enum fault kind);
/* Returns that keyword's value, or `default_value`. */
double sim_get_node_value(const struct sim_gpu *gpu, enum fault kind, double default_value);

/* ---- Ports; `node` is any GPU of the node ---- */

enum port_kind sim_get_port_kind(const struct sim_gpu *node);
int sim_count_ports(const struct sim_gpu *node);
/* The ports of one NIC, or of one EFA group, are consecutive. */
int sim_count_ports_per_nic(const struct sim_gpu *node);
/* The index of the PCIe switch above a GPU, and above a port. */
int sim_get_gpu_switch(const struct sim_gpu *gpu);
int sim_get_port_switch(const struct sim_gpu *node, int port);
struct short_string sim_get_port_name(enum port_kind kind, int port);
struct short_string sim_get_port_pci(int port);

/* A GPU's NIC faults apply to the first port of its NIC. Returns that GPU, or nullptr. */
const struct sim_gpu *sim_find_port_fault(const struct sim_gpu *node, int port, enum fault kind);
double sim_get_port_value(const struct sim_gpu *node, int port, enum fault kind,
                          double default_value);
/* The trained rate in Gbit/s, and the PCIe generation. */
double sim_get_port_rate(const struct sim_gpu *node, int port);
int sim_get_port_generation(const struct sim_gpu *node);

/* Counts a communicator of this rank, for `nic_pulled` and `nic_errors`. */
void sim_count_communicator(void);
int sim_get_communicator_count(void);
/* Whether `port` of the local node has lost its link during the run. */
bool sim_is_port_pulled(int port);

/* ---- Routes ---- */

constexpr int ROUTE_PORTS_MAX = 16;

/* The ports over which a rank stripes its data. Plain data, shared between processes. */
struct sim_route {
    size_t gpu_index; /* into sim.gpus */
    int port_count, ports[ROUTE_PORTS_MAX];
    int channel_count;
    bool uses_sockets, has_gpudirect, is_pulled;
};

/* Whether no data passes through the route's own ports. */
bool sim_is_route_dead(const struct sim_route *route);
/* Whether data passes between two routes. With `ignores_rails`, ranks relay between rails. */
bool sim_routes_connect(const struct sim_route *first, const struct sim_route *second,
                        bool ignores_rails);
/* GB/s from one route to the other, before the faults that name a mode. */
double sim_get_route_rate(const struct sim_route *from, const struct sim_route *to);
/* Seconds for a few bytes. */
double sim_get_route_latency(const struct sim_route *from, const struct sim_route *to);

/* ---- nccl_devices.c ---- */

__attribute__((format(printf, 1, 2))) void sim_nccl_log(const char *format, ...);
int sim_nccl_get_version(void);
/* Whether NCCL finds an interface for its bootstrap. */
bool sim_nccl_has_interface(void);
/* Logs the network and its devices, as NCCL does when it creates a communicator. */
void sim_nccl_log_devices(void);
/* Returns NCCL's choice for the open GPU, when `switch_gpu_count` GPUs of the communicator are
 * under its PCIe switch. With `should_log`, also logs the connections. */
struct sim_route sim_nccl_choose_route(int switch_gpu_count, bool should_log);
