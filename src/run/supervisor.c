/* Starts a worker, sends it commands, and diagnoses its loss. */
#include "run/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/string_util.h"
#include "mpi/messages.h"

/* Loading the driver on a large node without persistence mode takes many seconds. */
enum { START_UP_TIMEOUTS = 4, POLL_MILLISECONDS = 5, EXIT_SECONDS = 5 };

/* A launcher waits until all holders of its pipes exit, and a worker that is blocked in the driver
 * cannot be killed. */
static void close_descriptors(int socket, int log) {
    DIR *open_files = opendir("/proc/self/fd");
    for (struct dirent *entry; open_files && (entry = readdir(open_files));) {
        int descriptor = (int)strtol(entry->d_name, nullptr, 10);
        if (descriptor > STDERR_FILENO && descriptor != socket && descriptor != log &&
            descriptor != dirfd(open_files))
            close(descriptor);
    }
    if (open_files)
        closedir(open_files);
    int null_device = open("/dev/null", O_RDWR);
    for (int descriptor = 0; null_device >= 0 && descriptor <= STDERR_FILENO; descriptor++)
        dup2(null_device, descriptor);
}

void supervisor_detach_worker(int socket, int log) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "bwsurvey-worker");
    /* These signals are sent to the whole job, and the rank handles them. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    /* A core dump of several gigabytes would be mistaken for a hang. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    close_descriptors(socket, log);
}

[[noreturn]] static void run_worker(const struct supervisor *supervisor, int socket, pid_t rank) {
    supervisor_detach_worker(socket, -1);
    if (getppid() == rank)
        worker_serve_commands(socket, supervisor->mailbox, supervisor->request);
    _exit(0);
}

bool supervisor_start_worker(struct supervisor *supervisor, const struct request *request,
                             bool is_standby, struct error *err) {
    int sockets[2];
    pid_t rank = getpid();
    *supervisor = (struct supervisor){.socket = -1, .request = request};
    supervisor->mailbox = mmap(nullptr, sizeof *supervisor->mailbox, PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (supervisor->mailbox == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        return error_set(err, "cannot set up a worker process: %s", strerror(errno));
    supervisor->mailbox->is_standby = is_standby;
    pid_t worker = fork();
    if (worker < 0)
        return error_set(err, "cannot start a worker process: %s", strerror(errno));
    if (worker == 0)
        run_worker(supervisor, sockets[1], rank);
    close(sockets[1]);
    supervisor->worker = worker;
    supervisor->socket = sockets[0];
    return true;
}

void supervisor_close_socket(struct supervisor *supervisor) {
    if (supervisor_has_worker(supervisor))
        close(supervisor->socket);
    supervisor->socket = -1;
}

static bool reap_worker(struct supervisor *supervisor, double seconds, int *wait_status) {
    for (double start = clock_get_monotonic(); supervisor->worker; clock_sleep(500e-6))
        if (waitpid(supervisor->worker, wait_status, WNOHANG) != 0)
            supervisor->worker = 0;
        else if (clock_get_monotonic() - start > seconds)
            return false;
    return true;
}

/* Returns the worker's wait status. */
static int kill_worker(struct supervisor *supervisor, double timeout) {
    int wait_status = 0;
    supervisor_close_socket(supervisor);
    if (supervisor->worker)
        kill(supervisor->worker, SIGKILL);
    reap_worker(supervisor, timeout, &wait_status);
    return wait_status;
}

void supervisor_stop_worker(struct supervisor *supervisor, bool is_graceful) {
    supervisor_close_socket(supervisor);
    if (!is_graceful || !reap_worker(supervisor, EXIT_SECONDS, nullptr))
        kill_worker(supervisor, 0.1);
}

/* Seconds added to --timeout: the duration of one pass on hardware that is a few hundred times too
 * slow. */
static double get_extra_timeout(const struct supervisor *supervisor, enum worker_command command) {
    const struct measurement_params *params = &supervisor->mailbox->params;
    const struct mode *mode = &modes[params->mode];
    if (command <= WORKER_OPEN)
        return (START_UP_TIMEOUTS - 1) * supervisor->request->timeout;
    if (command >= WORKER_PREPARE && mode->flags & MODE_SOAK)
        return SOAK_LINK_BYTES / 1e8;
    double rate = command >= WORKER_PREPARE && mode->path == PATH_DEVICE_MEMORY ? 5e9 : 1e8;
    if (mode->path == PATH_HOST_MEMORY && mode->source == MEMORY_COMBINED)
        rate = 2e6;
    double passes = mode->flags & MODE_PASSES ? supervisor->request->passes : 1;
    return (double)params->size * (1 + passes / 20) / rate;
}

/* Any other signal is external: from a user, the scheduler or the OOM killer. */
static bool is_crash(int signal_number) {
    return signal_number == SIGSEGV || signal_number == SIGBUS || signal_number == SIGILL ||
           signal_number == SIGFPE || signal_number == SIGABRT || signal_number == SIGTRAP;
}

/* Describes the exit of a worker in `reason`, and returns its status. Only a crash is attributed to
 * the GPU. */
static enum status describe_exit(int wait_status, const char *stage, struct error *reason) {
    bool signalled = WIFSIGNALED(wait_status);
    if (signalled && is_crash(WTERMSIG(wait_status))) {
        error_set(reason, "the worker died in %s: %s", stage, strsignal(WTERMSIG(wait_status)));
        return STATUS_CRASHED;
    }
    if (signalled)
        error_set(
            reason,
            "the worker was ended from outside in %s (%s); check the job's limits, above all on "
            "memory",
            stage, strsignal(WTERMSIG(wait_status)));
    else if (WEXITSTATUS(wait_status) == EXIT_ERROR)
        error_set(reason, "the worker ran out of host memory in %s; raise the job's memory limit",
                  stage);
    else
        error_set(reason, "the worker ended in %s, with status %d", stage,
                  WEXITSTATUS(wait_status));
    return signalled || WEXITSTATUS(wait_status) == EXIT_ERROR ? STATUS_UNMEASURED : STATUS_CRASHED;
}

static bool handle_lost_worker(struct supervisor *supervisor, enum worker_command command,
                               enum status status, double waited) {
    struct mailbox *mailbox = supervisor->mailbox;
    int wait_status = kill_worker(supervisor, 0.05);
    /* An exiting worker closes its socket first, and terminates once the driver has released it. */
    for (int wait = 0; status != STATUS_HUNG && wait < 20 * EXIT_SECONDS &&
                       !reap_worker(supervisor, 0.05, &wait_status);
         wait++)
        messages_poll();
    const char *activity = command <= WORKER_OPEN            ? "CUDA's start-up"
                           : command == WORKER_MEASURE_COSTS ? "the measurement of one-off costs"
                           : command == WORKER_EXPORT        ? "the CUDA IPC export"
                           : command == WORKER_READ_HEALTH   ? "the NVML health query"
                                                             : modes[mailbox->params.mode].name;
    char *stage =
        command >= WORKER_PREPARE && mailbox->params.partner >= 0
            ? string_format("%s with the GPU in slot %d", activity, mailbox->params.partner)
            : string_format("%s", activity);
    struct error reason;
    if (status == STATUS_HUNG)
        error_set(&reason, "no progress for %.3g s in %s", waited, stage);
    else
        status = describe_exit(wait_status, stage, &reason);
    free(stage);
    mailbox->record.status = status;
    STRING_COPY(mailbox->record.reason, reason.message);
    measurement_abort_result(&mailbox->result, status, reason.message);
    return false;
}

bool supervisor_run_command(struct supervisor *supervisor, enum worker_command command) {
    struct mailbox *mailbox = supervisor->mailbox;
    char byte = (char)command;
    if (!supervisor_has_worker(supervisor) || messages_get_stop_cause())
        return false;
    if (command != WORKER_LIST)
        send(supervisor->socket, &byte, 1, MSG_NOSIGNAL);
    double extra_timeout = get_extra_timeout(supervisor, command),
           limit = extra_timeout + supervisor->request->timeout;
    struct stopwatch idle_time = stopwatch_start();
    unsigned last_progress = mailbox->worker_progress;
    do {
        if (last_progress != mailbox->worker_progress)
            idle_time = stopwatch_start();
        last_progress = mailbox->worker_progress;
        if (stopwatch_read(&idle_time) > limit)
            return handle_lost_worker(supervisor, command, STATUS_HUNG, limit);
        if ((command == WORKER_SAMPLE || command == WORKER_MEASURE_COSTS) &&
            idle_time.elapsed <= extra_timeout + 0.1)
            messages_mark_sampling();
        messages_poll();
        if (messages_get_stop_cause())
            return false;
    } while (poll(&(struct pollfd){supervisor->socket, POLLIN, 0}, 1, POLL_MILLISECONDS) <= 0);
    if (recv(supervisor->socket, &byte, 1, 0) != 1)
        return handle_lost_worker(supervisor, command, STATUS_CRASHED, 0);
    if (mailbox->is_gpu_unusable)
        supervisor_close_socket(supervisor);
    return true;
}
