/* The state of a node's NIC ports, from sysfs.
 *
 * A port's name is that of its device in /sys/class/infiniband, /sys/class/cxi or /sys/class/net.
 * A port other than the first has its number appended, as in NCCL_IB_HCA: "mlx4_0:2". */
#pragma once

#include "base/string_table.h"
#include "base/string_util.h"
#include "model/gpu_record.h"

constexpr size_t NIC_COUNTERS_MAX = 16;

/* A port's initial counter values. Zero-initialise it before the first read. */
struct nic_counters {
    bool is_initialized;
    double values[NIC_COUNTERS_MAX]; /* NaN for a counter that the port does not have */
};

/* Updates each port that `path` names, and the node's port inventory in `path`. `initial` has an
 * entry for each index of `path->nics`; error counts are the growth since then. This replaces the
 * state of pcie_open_path, so pcie_sample_path must not follow for the GPU. */
void nic_read_network_path(struct network_path *path, struct nic_counters initial[NICS_MAX]);

/* Adds the node's active RDMA compute ports to `ports`: InfiniBand, EFA, Slingshot, and RoCE from
 * 100 Gbit/s. */
void nic_list_compute_ports(struct string_table *ports);

/* Whether `name` is a port of the InfiniBand bridge through which an HGX B200 or B300 manages its
 * NVSwitches. Such a port is active, but does not reach another node. */
bool nic_is_management_port(const char *name);

/* The name of the RDMA device at the PCI address `pci`; empty if there is none. */
struct short_string nic_find_by_pci(const char *pci);
