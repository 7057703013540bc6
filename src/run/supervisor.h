/* The rank's interface to its worker process. */
#pragma once

#include <sys/types.h>

#include "run/worker.h"

struct supervisor {
    pid_t worker; /* 0 once reaped */
    int socket;   /* -1 once closed, or once the worker is lost */
    struct mailbox *mailbox;
    const struct request *request;
};

/* Forks a worker. Call it before MPI_Init and before any thread starts. Unless `is_standby`, the
 * worker immediately lists the GPUs. Returns false and sets `err` on failure. */
[[nodiscard]] bool supervisor_start_worker(struct supervisor *supervisor,
                                           const struct request *request, bool is_standby,
                                           struct error *err);

/* Call first in a new worker. Ignores termination signals, and closes all descriptors except
 * `socket` and `log`. */
void supervisor_detach_worker(int socket, int log);

/* Sends `command` and waits for its completion. A worker that crashes or times out is killed, and
 * the mailbox's record and result get the status and reason. Returns false in that case, if there
 * is no worker, or if the survey is stopping. */
bool supervisor_run_command(struct supervisor *supervisor, enum worker_command command);

static inline bool supervisor_has_worker(const struct supervisor *supervisor) {
    return supervisor->socket >= 0;
}

/* Closes the socket, which makes the worker exit. Does not wait. */
void supervisor_close_socket(struct supervisor *supervisor);

/* Closes the socket and, if `is_graceful`, waits up to 5 s for the worker to exit. Kills it
 * otherwise. */
void supervisor_stop_worker(struct supervisor *supervisor, bool is_graceful);
