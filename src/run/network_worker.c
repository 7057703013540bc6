/* Executes the network stage's commands. */
#include "run/network_worker.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "measure/buffers.h"
#include "run/network/sampling.h"
#include "run/supervisor.h"

struct worker {
    struct network_mailbox *mailbox;
    int log_fd;
    struct workspace workspace;
    char *source, *target; /* for untimed transfers */
};

[[nodiscard]] static bool open_gpu(struct worker *worker, struct error *err) {
    struct mailbox *mailbox = &worker->mailbox->base;
    struct gpu_list *list = &mailbox->view.list;
    struct gpu_record *record = &worker->mailbox->worker_record;
    record->path = gpu_record_make_unknown().path;
    binding_apply(&mailbox->assignment.binding, record);
    gpu_init_environment(mailbox->local_rank);
    if (mailbox->is_standby)
        gpu_restrict_visible_devices(mailbox->local_rank);
    if (gpu_list_devices(list, err) != STATUS_OK)
        return false;
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->gpus[i].uuid, record->uuid) == 0)
            return gpu_open(i, record, &worker->workspace.capabilities, err);
    return error_set(err, "CUDA does not list %s in the NCCL worker process", record->uuid);
}

/* The buffers are allocated here, so that no partner waits for a GPU that lacks the memory. */
[[nodiscard]] static enum status initialise_worker(struct worker *worker, struct error *err) {
    struct network_mailbox *mailbox = worker->mailbox;
    uint64_t size = buffers_align_size(mailbox->base.params.size);
    mailbox->is_in_nccl = true;
    enum status status = nccl_load(worker->log_fd, &mailbox->task.config, &mailbox->setup, err);
    mailbox->is_in_nccl = false;
    if (status != STATUS_OK)
        return status;
    if (!open_gpu(worker, err))
        return STATUS_UNMEASURED;
    status = buffers_acquire_block(&worker->workspace, MEMORY_DEVICE, 2 * size,
                                   mailbox->base.params.is_user_size, &worker->source, err);
    buffers_release_acquired(&worker->workspace);
    if (status == STATUS_OK)
        worker->target = worker->source + size;
    return status;
}

static void wait_for_queued_work(void) {
    gpu_record_event(STREAM_MAIN, EVENT_UNTIMED);
    nccl_wait_for_event(EVENT_UNTIMED);
}

/* NCCL connects a pair at its first transfer, and logs the NICs only then. */
static void connect_communicator(const struct worker *worker) {
    const struct network_task *task = &worker->mailbox->task;
    nccl_connect(&task->id, task->params.rank, task->params.rank_count);
    if (task->config.purpose == NCCL_FOR_COLLECTIVES)
        return;
    nccl_queue_transfer(worker->target, worker->source, 1);
    wait_for_queued_work();
}

/* NCCL connects only the algorithm that it selects, which depends on the size. */
static void warm_up_collective(const struct worker *worker) {
    const struct measurement_params *params = &worker->mailbox->base.params;
    int32_t rank_count = worker->mailbox->task.params.rank_count;
    if (modes[params->mode].operation == OP_NET_ALLREDUCE)
        nccl_queue_allreduce(worker->target, worker->source, params->size);
    else
        nccl_queue_alltoall(worker->target, worker->source,
                            network_get_chunk_size(params->size, rank_count));
    wait_for_queued_work();
}

[[nodiscard]] static enum status run_nccl_command(const struct worker *worker, struct error *err) {
    struct network_task *task = &worker->mailbox->task;
    worker->mailbox->is_in_nccl = true;
    if (task->command == NETWORK_CREATE_ID)
        nccl_create_id(&task->id);
    else if (task->command == NETWORK_CONNECT)
        connect_communicator(worker);
    else if (task->command == NETWORK_WARM_UP)
        warm_up_collective(worker);
    else
        nccl_disconnect();
    worker->mailbox->is_in_nccl = false;
    return nccl_get_error(err) || gpu_take_error(err) ? STATUS_UNREACHABLE : STATUS_OK;
}

/* A collective over the job is not followed by NETWORK_DISCONNECT. */
static bool is_last_use_of_links(const struct network_task *task) {
    return task->command == NETWORK_DISCONNECT ||
           (task->command == NETWORK_MEASURE && task->config.purpose == NCCL_FOR_COLLECTIVES);
}

static void run_command(struct worker *worker) {
    struct network_mailbox *mailbox = worker->mailbox;
    struct measurement_result *result = &mailbox->base.result;
    struct error err;
    enum status status = STATUS_OK;
    measurement_reset_result(result);
    network_set_params(mailbox->task.params);
    if (mailbox->task.command == NETWORK_START)
        status = initialise_worker(worker, &err);
    else if (mailbox->task.command == NETWORK_MEASURE)
        network_sample_measurement(&worker->workspace, &mailbox->base.params, &mailbox->is_in_nccl,
                                   result);
    else if (mailbox->task.command == NETWORK_READ_NICS)
        nic_read_network_path(&mailbox->base.record.network, mailbox->initial_counters);
    else
        status = run_nccl_command(worker, &err);
    if (status != STATUS_OK)
        measurement_abort_result(result, status, err.message);
    bool has_failed = network_breaks_communicator(result->summary.status);
    if (worker->source && (has_failed || is_last_use_of_links(&mailbox->task)))
        gpu_read_health(&mailbox->worker_record, has_failed);
}

void network_worker_serve(void) {
    static struct worker worker;
    char *descriptors = getenv(NETWORK_WORKER_VARIABLE), command = 0;
    if (!descriptors)
        return;
    int socket = (int)strtol(descriptors, &descriptors, 10);
    int mailbox_fd = (int)strtol(descriptors, &descriptors, 10);
    worker.log_fd = (int)strtol(descriptors, nullptr, 10);
    worker.mailbox =
        mmap(nullptr, sizeof *worker.mailbox, PROT_READ | PROT_WRITE, MAP_SHARED, mailbox_fd, 0);
    if (worker.mailbox == MAP_FAILED)
        _exit(EXIT_ERROR);
    supervisor_detach_worker(socket, worker.log_fd);
    worker.workspace = (struct workspace){.record = &worker.mailbox->worker_record,
                                          .progress = &worker.mailbox->base.worker_progress};
    while (recv(socket, &command, 1, 0) == 1) {
        run_command(&worker);
        send(socket, &command, 1, MSG_NOSIGNAL);
    }
    _exit(0);
}
