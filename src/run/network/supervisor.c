/* Spawns and supervises the NCCL worker. */
#include "run/network/supervisor.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "mpi/spawn.h"

bool network_supervisor_init(struct network_supervisor *supervisor, struct rank *rank) {
    const struct mailbox *first_mailbox = rank->supervisor.mailbox;
    int fd = memfd_create("bwsurvey-mailbox", 0);
    struct network_mailbox *mailbox =
        fd >= 0 && ftruncate(fd, sizeof *mailbox) == 0
            ? mmap(nullptr, sizeof *mailbox, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
            : MAP_FAILED;
    if (mailbox == MAP_FAILED)
        return false;
    mailbox->base.is_standby = first_mailbox->is_standby;
    mailbox->base.local_rank = rank->local_rank;
    mailbox->base.assignment = first_mailbox->assignment;
    mailbox->worker_record = mailbox->base.record = first_mailbox->record;
    *supervisor = (struct network_supervisor){.rank = rank, .mailbox = mailbox, .mailbox_fd = fd};
    return true;
}

static void stop_gracefully(void *supervisor) {
    supervisor_stop_worker(supervisor, true);
}

/* fork is unsafe after MPI_Init, so the worker is a new instance of the program. */
bool network_supervisor_spawn_worker(struct network_supervisor *supervisor) {
    struct rank *rank = supervisor->rank;
    int sockets[2];
    /* In exclusive compute mode a GPU admits one process, so the old ones must have exited. */
    supervisor_stop_worker(&rank->network, false);
    messages_run_blocking_task(stop_gracefully, &rank->network);
    messages_run_blocking_task(stop_gracefully, &rank->supervisor);
    if (supervisor->log_file)
        fclose(supervisor->log_file);
    supervisor->log_file = fdopen(memfd_create("bwsurvey-nccl-log", 0), "r");
    supervisor->log = (struct nccl_log){};
    if (!supervisor->log_file || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        return false;
    char *variable = string_format(NETWORK_WORKER_VARIABLE "=%d %d %d", sockets[1],
                                   supervisor->mailbox_fd, fileno(supervisor->log_file));
    rank->network = (struct supervisor){.worker = spawn_start_process(variable, nullptr),
                                        .socket = sockets[0],
                                        .mailbox = &supervisor->mailbox->base,
                                        .request = rank->request};
    free(variable);
    close(sockets[1]);
    if (!rank->network.worker)
        supervisor_close_socket(&rank->network);
    return rank->network.worker;
}

static void read_log(struct network_supervisor *supervisor) {
    enum record_scope scope = supervisor->mailbox->task.record_scope;
    struct network_path *path = &supervisor->mailbox->base.record.network, scratch = {};
    char *line = nullptr;
    size_t capacity = 0;
    clearerr(supervisor->log_file);
    while (getline(&line, &capacity, supervisor->log_file) > 0) {
        communicator_log_read_line(&supervisor->communicator, line);
        nccl_log_read_line(&supervisor->log, line, scope == RECORD_PATH ? path : &scratch);
    }
    free(line);
    if (scope == RECORD_TRANSPORT && scratch.transport)
        path->transport = scratch.transport;
    path->imex_failed |= supervisor->communicator.has_imex_error;
}

/* The NCCL worker ignores the worker command, which only selects the timeout. Starting, and
 * connecting many ranks, get that of CUDA's start-up. */
static enum worker_command select_timeout(const struct network_task *task) {
    if (task->command == NETWORK_START || task->command == NETWORK_WARM_UP ||
        (task->command == NETWORK_CONNECT && task->config.purpose == NCCL_FOR_COLLECTIVES))
        return WORKER_OPEN;
    return task->command == NETWORK_MEASURE ? WORKER_SAMPLE : WORKER_PREPARE;
}

/* A hang or crash inside NCCL is not evidence against this GPU. */
static void classify_failure(const struct network_supervisor *supervisor, bool is_worker_lost) {
    struct measurement_result *result = &supervisor->mailbox->base.result;
    enum status status = result->summary.status;
    struct error reason = result->reason;
    if (is_worker_lost && supervisor->mailbox->is_in_nccl && status != STATUS_UNMEASURED) {
        if (status == STATUS_HUNG)
            error_set(&reason, "NCCL made no progress within --timeout (%g s)",
                      supervisor->rank->request->timeout);
        else
            error_set(&reason, "the worker process crashed inside NCCL");
        status = STATUS_UNREACHABLE;
    }
    if (status == STATUS_UNREACHABLE && *supervisor->log.warning.message)
        error_set(&reason, "%s; NCCL WARN %s", reason.message, supervisor->log.warning.message);
    measurement_abort_result(result, status, reason.message);
}

enum status network_supervisor_run_command(struct network_supervisor *supervisor,
                                           enum network_command command, uint64_t size) {
    struct network_mailbox *mailbox = supervisor->mailbox;
    struct supervisor *process = &supervisor->rank->network;
    mailbox->task.command = command;
    mailbox->base.params.size = size;
    mailbox->is_in_nccl = false;
    *supervisor->log.warning.message = '\0';
    measurement_abort_result(&mailbox->base.result, STATUS_LOST, "its NCCL worker has exited");
    if (!supervisor_has_worker(process))
        return STATUS_LOST;
    bool is_worker_lost = !supervisor_run_command(process, select_timeout(&mailbox->task));
    read_log(supervisor);
    if (mailbox->base.result.summary.status != STATUS_OK)
        classify_failure(supervisor, is_worker_lost);
    enum status status = mailbox->base.result.summary.status;
    /* Closing its connections gives the other ranks an error, so they need not time out. */
    if (command >= NETWORK_CONNECT && command <= NETWORK_MEASURE &&
        network_breaks_communicator(status))
        supervisor_stop_worker(process, false);
    return status;
}
