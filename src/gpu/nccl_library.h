/* NCCL, loaded at run time, and the worker's single communicator. Any of these calls can block
 * indefinitely on another rank. The worker is then killed, which is more reliable than
 * ncclCommAbort. After the first error, the calls do nothing. */
#pragma once

#include "base/error.h"
#include "gpu/nccl_id.h"
#include "model/gpu_record.h"

enum nccl_purpose : uint8_t {
    NCCL_FOR_COLLECTIVES, /* the site's own settings */
    NCCL_FOR_PAIRS,       /* two ranks, which must saturate their NICs */
    NCCL_FOR_LOOPBACK,    /* the same, but two ranks of one node also connect through NICs */
};

/* Comma-separated device names, such as "mlx5_0,mlx5_1". */
struct port_list {
    char names[NICS_MAX * sizeof(((struct nic *)nullptr)->name)];
};

/* NCCL reads its settings once, so a different configuration needs a new process. */
struct nccl_config {
    enum nccl_purpose purpose;
    bool disables_mnnvl;    /* no NVLink between nodes */
    bool disables_nvls;     /* no NVLink multicast */
    bool uses_sockets;      /* even where RDMA is available */
    struct port_list ports; /* the only RDMA ports that NCCL may use; empty for the site's choice */
};

/* The site's installation. */
struct nccl_setup {
    char version[16];
    char settings[4096]; /* its NCCL_ variables, from the environment and from nccl.conf */
};

/* Loads and configures NCCL, which then writes its log to the descriptor `log_fd`. Fills `setup`.
 * Returns STATUS_SKIPPED if NCCL is not installed, and STATUS_UNREACHABLE if it finds no network.
 */
[[nodiscard]] enum status nccl_load(int log_fd, const struct nccl_config *config,
                                    struct nccl_setup *setup, struct error *err);

/* Returns whether a call has failed, with the first error in `err`. */
[[nodiscard]] bool nccl_get_error(struct error *err);

void nccl_create_id(struct nccl_id *id);
/* Creates the communicator. All `rank_count` ranks must call it with the same `id`. */
void nccl_connect(const struct nccl_id *id, int rank, int rank_count);
void nccl_disconnect(void);

/* These three queue work on STREAM_MAIN. */

/* Sends `size` bytes of `source` to the other rank of a pair, and receives as many in `target`.
 * Either may be nullptr. */
void nccl_queue_transfer(void *target, const void *source, uint64_t size);
/* Sums the 32-bit words in `size` bytes over all ranks. */
void nccl_queue_allreduce(void *target, const void *source, uint64_t size);
/* Sends chunk i of `source` to rank i, and receives chunk i of `target` from it. */
void nccl_queue_alltoall(void *target, const void *source, uint64_t chunk_size);

/* Polls until `event` is complete or NCCL reports an error. */
void nccl_wait_for_event(int event);
