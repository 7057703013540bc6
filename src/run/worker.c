/* Executes the commands of a rank. */
#include "run/worker.h"

#include <math.h>
#include <poll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/string_util.h"
#include "measure/background.h"
#include "measure/costs.h"
#include "measure/lifecycle.h"
#include "measure/peers.h"
#include "measure/sampling.h"

/* Additional threads do not speed up a staged copy. */
enum { STAGING_THREADS = 12 };
/* The maximum overrun of a sleep, in seconds. */
static constexpr double SLEEP_SLACK = 200e-6;
/* The maximum soak time that is lost on an interruption. */
static constexpr double SOAK_STEP_SECONDS = 1.0;

struct worker {
    int socket;
    struct mailbox *mailbox;
    const struct request *request;
    struct workspace workspace;
    struct measurement measurement;
    struct background background;
    bool is_sampled; /* `measurement` was sampled in the background */
    bool is_loading, is_soaking;
    struct soak_state soak;
    struct soak_loop soak_loop;
};

static void list_gpus(struct gpu_view *view) {
    struct error err = {""};
    view->status = gpu_list_devices(&view->list, &err);
    STRING_COPY(view->reason, err.message);
}

static void mark_gpu_unusable(struct mailbox *mailbox, const char *reason) {
    mailbox->is_gpu_unusable = true;
    mailbox->record.status = gpu_get_error_status();
    STRING_COPY(mailbox->record.reason, reason);
    gpu_read_health(&mailbox->record, true);
}

static void open_gpu(struct worker *worker) {
    const struct assignment *assignment = &worker->mailbox->assignment;
    /* Before the context, so that the driver's own memory and threads are near the GPU too. */
    unsigned cpus = binding_apply(&assignment->binding, &worker->mailbox->record);
    /* One CPU is reserved for the thread that submits the copies. */
    worker->workspace.threads = worker->request->threads
                                    ? worker->request->threads
                                    : (unsigned)fmax(1, fmin(cpus - 1, STAGING_THREADS));
    /* Unless memory is bound, a page lands on the NUMA node of the thread that touches it first. */
    worker->workspace.fill_threads = assignment->binding.memory_node >= 0 ? cpus : 1;
    worker->workspace.min_slice_bytes = host_get_streaming_size();
    worker->workspace.host_budget = assignment->host_budget;
    struct error err;
    if (assignment->choice.gpu >= 0 && !gpu_open(assignment->choice.gpu, &worker->mailbox->record,
                                                 &worker->workspace.capabilities, &err))
        mark_gpu_unusable(worker->mailbox, err.message);
}

/* A worker that receives the start time late is already under load, so the delay only adds start
 * skew. */
static void await_start(struct worker *worker) {
    double start = worker->mailbox->start;
    while (measurement_check_status(&worker->measurement) &&
           clock_get_monotonic() + worker->measurement.last_pass_seconds < start)
        sampling_run_load_pass(&worker->measurement);
    if (start - clock_get_monotonic() > SLEEP_SLACK)
        clock_sleep(start - clock_get_monotonic() - SLEEP_SLACK);
    while (clock_get_monotonic() < start)
        continue;
}

static void prepare_measurement(struct worker *worker) {
    struct mailbox *mailbox = worker->mailbox;
    worker->is_sampled = worker->background.is_active &&
                         worker->background.measurement.params.mode == mailbox->params.mode;
    if (worker->is_sampled)
        background_join_measurement(&worker->background, &worker->measurement, &mailbox->result);
    else
        lifecycle_prepare_measurement(&worker->measurement, &worker->workspace, &mailbox->params,
                                      &mailbox->result);
}

static void take_samples(struct worker *worker) {
    if (worker->is_sampled)
        return;
    if (worker->is_loading)
        await_start(worker);
    else
        sampling_warm_up(&worker->measurement);
    sampling_take_samples(&worker->measurement);
    if (!worker->is_loading)
        sampling_drain_load(&worker->measurement);
}

static void continue_soak(struct worker *worker) {
    if (!worker->is_soaking)
        soak_loop_start(&worker->soak_loop, &worker->measurement, worker->mailbox->schedule,
                        &worker->mailbox->log);
    worker->is_soaking = true;
    for (double start = clock_get_monotonic(); clock_get_monotonic() - start < SOAK_STEP_SECONDS;)
        if (!soak_loop_run_pass(&worker->soak_loop))
            return;
}

static void finish_measurement(struct worker *worker) {
    struct mailbox *mailbox = worker->mailbox;
    worker->is_loading = false;
    sampling_drain_load(&worker->measurement);
    /* A soak verifies each of its passes itself. */
    if (!worker->is_soaking) {
        lifecycle_verify_measurement(&worker->measurement);
        sampling_read_telemetry(&worker->measurement);
    }
    worker->is_soaking = false;
    lifecycle_release_measurement(&worker->measurement);
    binding_classify_memory(&mailbox->assignment.binding, &mailbox->record);
    enum status status = mailbox->result.summary.status;
    if (status == STATUS_ERROR && mailbox->assignment.choice.gpu >= 0 && !gpu_is_usable())
        mark_gpu_unusable(mailbox, mailbox->result.reason.message);
}

static void profile_migration(struct worker *worker) {
    if (!gpu_migration_enable())
        return;
    lifecycle_prepare_measurement(&worker->measurement, &worker->workspace,
                                  &worker->mailbox->params, &worker->mailbox->result);
    sampling_count_migration(&worker->measurement);
    lifecycle_release_measurement(&worker->measurement);
}

static void run_command(struct worker *worker, enum worker_command command) {
    struct mailbox *mailbox = worker->mailbox;
    switch (command) {
    case WORKER_LIST:
        list_gpus(&mailbox->view);
        break;
    case WORKER_LIST_LOCAL:
        gpu_restrict_visible_devices(mailbox->local_rank);
        list_gpus(&mailbox->view);
        break;
    case WORKER_OPEN:
        open_gpu(worker);
        break;
    case WORKER_MEASURE_COSTS:
        costs_measure_startup(&worker->workspace, mailbox->params.size);
        break;
    case WORKER_EXPORT:
        peers_export_buffer(&worker->workspace, mailbox->params.size, &mailbox->export);
        break;
    case WORKER_READ_HEALTH:
        gpu_read_health(&mailbox->record, false);
        break;
    case WORKER_PREPARE:
        prepare_measurement(worker);
        break;
    case WORKER_START_BACKGROUND:
        background_start_measurement(&worker->background, &worker->workspace, &mailbox->params);
        break;
    case WORKER_START_LOAD:
        sampling_warm_up(&worker->measurement);
        worker->is_loading = true;
        break;
    case WORKER_SAMPLE:
        take_samples(worker);
        break;
    case WORKER_SOAK:
        continue_soak(worker);
        break;
    case WORKER_FINISH:
        finish_measurement(worker);
        break;
    case WORKER_MIGRATE:
        profile_migration(worker);
        break;
    case WORKER_COUNT_MIGRATION:
        sampling_read_migration(&mailbox->params, &mailbox->result);
        break;
    }
}

static bool has_pending_command(const struct worker *worker) {
    return poll(&(struct pollfd){worker->socket, POLLIN, 0}, 1, 0) != 0;
}

/* If the rank stalls, the load must stop before the other ranks time out and continue. */
static void sustain_load(struct worker *worker) {
    struct stopwatch rank_idle_time = stopwatch_start();
    unsigned last_progress = worker->mailbox->rank_progress;
    while (measurement_check_status(&worker->measurement) && !has_pending_command(worker)) {
        sampling_run_load_pass(&worker->measurement);
        if (last_progress != worker->mailbox->rank_progress) {
            last_progress = worker->mailbox->rank_progress;
            rank_idle_time = stopwatch_start();
        } else if (stopwatch_read(&rank_idle_time) > fmax(0.75 * worker->request->timeout, 0.75)) {
            measurement_abort_result(&worker->mailbox->result, STATUS_UNMEASURED,
                                     "its rank stalled during the measurement");
        }
    }
}

void worker_serve_commands(int socket, struct mailbox *mailbox, const struct request *request) {
    static struct worker worker;
    worker.socket = socket;
    worker.mailbox = mailbox;
    worker.request = request;
    worker.workspace =
        (struct workspace){.record = &mailbox->record,
                           .progress = &mailbox->worker_progress,
                           .next_key = (uint32_t)time(nullptr) * 0x9e3779b1U + (uint32_t)getpid(),
                           .passes = request->passes,
                           .numa = &mailbox->assignment.numa,
                           .soak = &worker.soak,
                           .exports = mailbox->exports};
    if ((request->profile == PROFILE_QUICK || request->profile == PROFILE_HEALTH) &&
        !memchr(request->modes, true, sizeof request->modes))
        gpu_limit_work_queues();
    char command = WORKER_LIST;
    if (mailbox->is_standby && recv(socket, &command, 1, 0) != 1)
        return;
    do {
        run_command(&worker, (enum worker_command)command);
        send(socket, &command, 1, MSG_NOSIGNAL);
        if (worker.is_loading)
            sustain_load(&worker);
        while (worker.is_soaking && !has_pending_command(&worker) &&
               soak_loop_run_pass(&worker.soak_loop))
            continue;
    } while (recv(socket, &command, 1, 0) == 1);
}
