/* Parses NCCL's debug log for the transport and the NIC ports in use. NCCL's API reports neither.
 * Ports are named as in gpu/nic.h. */
#pragma once

#include "base/error.h"
#include "base/string_table.h"
#include "model/gpu_record.h"

constexpr int NCCL_DEVICES_MAX = 256;
constexpr int NCCL_RAILS_MAX = 128;

/* One of NCCL's network devices. */
struct nccl_device {
    char ports[128];   /* joined by '+' if NCCL merged several */
    bool is_confirmed; /* the selected network named it, and not only a device list */
};

/* One NIC of a group that aws-ofi-nccl offers to NCCL as a single device. */
struct nccl_rail {
    int group_index;
    char name[32];
};

/* The parser's state for one process. Zero-initialise it at the start of the log. */
struct nccl_log {
    struct nccl_device devices[NCCL_DEVICES_MAX]; /* by NCCL's device index */
    struct nccl_rail rails[NCCL_RAILS_MAX];
    int rail_count;
    char network[64];         /* the selected network's name; empty until NCCL logs it */
    bool has_socket_provider; /* libfabric selected a provider that runs over TCP or UDP */
    bool over_nvlink;         /* a connection uses P2P or MNNVL, and no NIC */
    struct error warning;     /* the first warning since the caller last cleared this */
};

/* Parses one line, which it modifies. Updates the transport and GPUDirect state of `path`, and adds
 * the ports of each connection to `path->nics`. */
void nccl_log_read_line(struct nccl_log *log, char *line, struct network_path *path);

/* For a connection that failed before NCCL logged its device: if `path` has no port yet and NCCL
 * has a single device, adds that device's ports. */
void nccl_log_assume_only_device(const struct nccl_log *log, struct network_path *path);

/* Adds the ports of all of NCCL's devices to `ports`, except for NVSwitch management ports. */
void nccl_log_list_ports(const struct nccl_log *log, struct string_table *ports);
