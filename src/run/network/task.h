/* The commands that rank 0 sends to the GPUs during the network stage. */
#pragma once

#include "gpu/nccl_library.h"
#include "measure/operations/network.h"

/* Each is answered by one measurement result, whose status is the command's outcome. */
enum network_command : uint8_t {
    /* Replaces the worker. The new one loads NCCL, opens the GPU and allocates buffers of the
     * step's size. The reply's attachment is a struct nccl_setup. */
    NETWORK_START,
    /* The reply's attachment is a struct nccl_id. */
    NETWORK_CREATE_ID,
    /* With RECORD_PATH, the reply's attachment names all ports that NCCL offers, comma-separated.
     */
    NETWORK_CONNECT,
    /* Runs one untimed pass of a collective, during which NCCL makes its connections. */
    NETWORK_WARM_UP,
    NETWORK_MEASURE,
    NETWORK_DISCONNECT,
    /* Removes the NICs that are not in `config.ports` from the GPU's record. */
    NETWORK_ASSIGN_PORTS,
    /* Updates the record's NICs from sysfs. Only a rank sends it, to its worker. */
    NETWORK_READ_NICS,
};

/* What a connection adds to the GPU's record. */
enum record_scope : uint8_t {
    RECORD_NOTHING,   /* the GPU does not use its default path */
    RECORD_TRANSPORT, /* a collective may also use the NICs of other GPUs */
    RECORD_PATH,
};

struct network_task {
    enum network_command command;
    enum record_scope record_scope;
    bool needs_restart; /* NETWORK_DISCONNECT: the communicator has failed */
    struct nccl_config config;
    struct network_params params;
    struct nccl_id id;
};

/* Whether a command that ended with `status` leaves its communicator unusable. */
static inline bool network_breaks_communicator(enum status status) {
    return status != STATUS_OK && status != STATUS_CORRUPT && status != STATUS_SKIPPED;
}

/* The reason for which nic_loopback is skipped on plain Ethernet. */
#define LOOPBACK_OVER_SOCKETS                                                                      \
    "NCCL uses sockets, and the kernel delivers traffic within a node without a NIC"
