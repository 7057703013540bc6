/* The worker process makes every CUDA call, so that a hang or crash loses one GPU and not its rank.
 * The rank writes a command's parameters to the mailbox, sends the command as one byte, and
 * receives one byte on completion. */
#pragma once

#include "measure/soak_loop.h"
#include "placement/assignment.h"
#include "placement/binding.h"
#include "run/plan.h"

enum worker_command : uint8_t {
    WORKER_LIST,       /* never sent; the first command of a worker that is not a standby */
    WORKER_LIST_LOCAL, /* lists only the rank's own GPU */
    WORKER_OPEN,
    WORKER_MEASURE_COSTS,
    WORKER_EXPORT,
    WORKER_READ_HEALTH,
    WORKER_PREPARE,
    WORKER_START_BACKGROUND, /* prepares and starts sampling; WORKER_PREPARE of that mode joins it
                              */
    WORKER_START_LOAD,       /* warms up, replies, and sustains the load until WORKER_FINISH */
    WORKER_SAMPLE,           /* begins at the mailbox's `start` */
    WORKER_SOAK,             /* starts or continues a soak; replies after 1 s and keeps running */
    WORKER_FINISH,
    WORKER_MIGRATE, /* one pass under CUPTI */
    WORKER_COUNT_MIGRATION,
};

/* The node leader's assignment for one rank. */
struct assignment {
    struct gpu_selection choice;
    int32_t gpu_count; /* records of the node that have a GPU; they come first */
    int32_t contender_count;
    uint64_t host_budget;
    struct binding binding;
    struct numa_nodes numa;
};

/* Shared memory. Between a command and its reply, only the worker writes to it. The worker may add
 * Xid events to the record at any time and, during a soak, update its health and the log. */
struct mailbox {
    atomic_uint worker_progress, rank_progress;
    bool is_gpu_unusable; /* the context is lost; the record has the reason */
    bool is_standby;
    int32_t local_rank;
    struct gpu_view view;
    struct assignment assignment;
    struct gpu_record record;
    struct measurement_params params;
    double start; /* by clock_get_monotonic() */
    struct peer_export export, exports[NODE_GPUS_MAX];
    struct soak_schedule schedule;
    struct soak_log log;
    struct measurement_result result;
};

/* The worker's main loop. Returns when `socket` is closed. */
void worker_serve_commands(int socket, struct mailbox *mailbox, const struct request *request);
