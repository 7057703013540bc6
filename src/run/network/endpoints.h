/* Rank 0's state of each endpoint during the network stage, and the commands that change it.
 *
 *     IDLE --connect--> CONNECTED --disconnect--> IDLE, or LINK_DOWN
 *                           |--another rank fails--> BROKEN --disconnect--> IDLE, or LINK_DOWN
 *                           `--its GPU fails-------> FAULTY --disconnect--> EXCLUDED
 */
#pragma once

#include "base/string_table.h"
#include "run/network/dispatcher.h"
#include "run/network/task.h"
#include "run/network_rounds.h"

enum endpoint_state : uint8_t {
    ENDPOINT_EXCLUDED,  /* excluded from all further rounds */
    ENDPOINT_LINK_DOWN, /* a port is down, so it participates only in collectives within its node */
    ENDPOINT_IDLE,      /* has no communicator */
    ENDPOINT_CONNECTED,
    ENDPOINT_BROKEN, /* its communicator has failed, so its worker must be replaced */
    ENDPOINT_FAULTY, /* the same, through a fault of its own GPU */
};

struct command_outcome {
    enum status status;
    int32_t reason; /* index into the survey's reasons */
};

struct endpoint {
    enum endpoint_state state;
    size_t root;                      /* the GPU index of rank 0 of its communicator */
    struct command_outcome reply;     /* to its last command */
    struct command_outcome failure;   /* of its communicator, until the series has it */
    struct command_outcome exclusion; /* why it cannot participate, if no series shows that */
    bool uses_nvlink;                 /* NCCL chose NVLink for its current pair */
    enum multicast multicast;         /* of its current communicator, over all ranks */
    bool has_worker;
    struct nccl_config worker_config; /* with which its worker was started */
    struct network_path default_path; /* the NICs that NCCL chose for it when it had all of them */
    struct port_list
        assigned_ports; /* the subset of those that is assigned to it; empty if it keeps them all */
};

struct network_stage {
    struct step_dispatcher dispatcher;
    struct survey *survey;
    struct plan *plan;
    struct endpoint *endpoints;         /* [gpu] */
    struct network_task *tasks;         /* [gpu]; the caller sets `config` and `record_scope` */
    bool *is_selected;                  /* [gpu]: receives the next command */
    struct network_round round;         /* the current one; a collective has no partners */
    struct string_table *offered_ports; /* [node]: every port that NCCL can use */
    struct measurement_params buffers;  /* the mode and size for which a new worker allocates */
    bool allows_cross_rail;             /* the site has not set NCCL_CROSS_NIC=0 */
    uint32_t key;                       /* of the last measurement's data */
    int max_gpus_per_nic;               /* the largest number of GPUs that share a NIC */
    bool is_retest;                     /* the current round repeats a slow one */
    size_t round_counts[MODES_MAX];     /* [planned mode] */
};

#define FOR_EACH_GPU(gpu_index, stage)                                                             \
    for (size_t gpu_index = 0; (gpu_index) < (stage)->survey->gpu_count; (gpu_index)++)

/* Whether the endpoint belongs to a communicator, which may have failed. */
static inline bool endpoint_is_member(const struct endpoint *endpoint) {
    return endpoint->state >= ENDPOINT_CONNECTED;
}

/* Stores the samples of a successful NETWORK_MEASURE, which are in the collector's `scratch`. */
struct sample_handler {
    void (*store)(void *context, size_t gpu_index);
    void *context;
};

/* Sends `command` to the selected endpoints, and stores their replies. */
void endpoints_run_command(struct network_stage *stage, enum network_command command,
                           struct measurement_params params, struct sample_handler handler);

/* Applies the selected endpoints' replies to all selected members of their communicators: sets
 * `failure`, `multicast` and the state. */
void endpoints_propagate_replies(struct network_stage *stage);

/* Starts a worker for each selected endpoint that has none with its task's `config`. An endpoint
 * whose worker does not start is excluded. */
void endpoints_start_workers(struct network_stage *stage);

/* Creates a communicator for each `root` of the selected endpoints. */
void endpoints_connect(struct network_stage *stage);
/* Starts the workers of the current round's pairs, and connects them. A pair with an endpoint that
 * is not idle is removed from the round. */
void endpoints_connect_pairs(struct network_stage *stage);

/* Closes all communicators, and updates their members' NICs in the survey. */
void endpoints_disconnect(struct network_stage *stage);
