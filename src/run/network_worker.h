/* The process that makes the NCCL calls. It starts after the GPU's first worker has exited, so it
 * neither counts as another process on the GPU nor runs under CUPTI. If a partner dies, this worker
 * is lost too, and its rank starts another. */
#pragma once

#include "gpu/nic.h"
#include "run/network/task.h"
#include "run/worker.h"

/* Contains the descriptors of the worker's socket, mailbox and NCCL log. */
#define NETWORK_WORKER_VARIABLE "BWSURVEY_NETWORK_WORKER"

/* Shared memory that outlives the workers. Every command leaves its outcome in `base.result`. */
struct network_mailbox {
    struct mailbox base;
    struct network_task task;
    volatile bool is_in_nccl; /* a hang or crash may then be caused by another rank */
    /* The workers' copy of the record, of which the survey takes only the health. The Xid thread
     * writes to it even while the worker hangs. */
    struct gpu_record worker_record;
    struct nccl_setup setup;
    struct nic_counters initial_counters[NICS_MAX];
};

/* If NETWORK_WORKER_VARIABLE is set, executes commands until the socket closes, and exits.
 * Otherwise it returns at once. */
void network_worker_serve(void);
