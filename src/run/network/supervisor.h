/* A rank's side of its NCCL worker: starts it, runs its commands under a timeout, and reads its
 * log.
 */
#pragma once

#include <stdio.h>

#include "run/nccl_log.h"
#include "run/network/communicator_log.h"
#include "run/network_worker.h"
#include "run/rank.h"

struct network_supervisor {
    struct rank *rank;
    struct network_mailbox *mailbox;
    int mailbox_fd;
    FILE *log_file;
    struct nccl_log log;                  /* of the current worker */
    struct communicator_log communicator; /* of its current communicator */
};

/* Creates the mailbox, from that of `rank`'s first worker. Returns false with errno set. */
[[nodiscard]] bool network_supervisor_init(struct network_supervisor *supervisor,
                                           struct rank *rank);

/* Ends the rank's workers and spawns a new one. Returns false with errno set. */
[[nodiscard]] bool network_supervisor_spawn_worker(struct network_supervisor *supervisor);

/* Runs `command` with the mailbox's task and returns the status of the mailbox's result. The
 * timeout grows with `size`, the bytes that the command transfers. A worker that is lost inside
 * NCCL gives STATUS_UNREACHABLE. */
enum status network_supervisor_run_command(struct network_supervisor *supervisor,
                                           enum network_command command, uint64_t size);
