/* The simulated communicator, which nccl.c creates and nccl_links.c connects. */
#pragma once

#include <stdatomic.h>

#include "gpu/nccl_calls.h"
#include "network.h"

/* What a rank publishes in the communicator's shared memory. */
struct member {
    atomic_int pid;
    size_t gpu_index;
    uint64_t host_hash; /* ranks with the same hash connect without a NIC */
    bool uses_sockets, allows_mnnvl, allows_nvls;
    struct sim_route route;
    double speed_ratios[2]; /* of its current operation; no rank is more than one barrier ahead */
};

struct nccl_communicator {
    struct shared_state *shared;
    struct member *members;
    int rank, rank_count, error;
    unsigned barrier_count;
    bool is_connected, uses_nvls;
    double latency;                       /* s */
    double send_rate, receive_rate;       /* GB/s, with the other rank of a pair */
    double allreduce_rate, alltoall_rate; /* GB/s of bus bandwidth */
};

/* The checks of ncclCommInitRank that involve NVLink. Returns an NCCL result. */
int sim_nccl_init_nvlink(struct nccl_communicator *communicator);
/* Publishes and logs this rank's connections. A barrier must follow. */
void sim_nccl_publish_route(struct nccl_communicator *communicator);
/* Sets the rates. Returns an NCCL result, or blocks forever where NCCL would time out. */
int sim_nccl_connect_links(struct nccl_communicator *communicator);
