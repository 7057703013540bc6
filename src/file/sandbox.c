/* Runs a reader in a child process with resource limits, and reports how it exited. */
#include "file/sandbox.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/string_util.h"
#include "file/file.h"

/* Shared memory, which stays readable however the child exits. */
struct sandbox_report {
    char current_path[PATH_MAX]; /* empty between files */
    struct error error;
};

static struct sandbox_report *child_report; /* in a child */
static struct rlimit default_memory_limit;

static double get_address_space_size(void) {
    char line[128] = "";
    FILE *statm = fopen("/proc/self/statm", "re");
    if (statm) {
        if (!fgets(line, sizeof line, statm))
            line[0] = '\0';
        fclose(statm);
    }
    return strtod(line, nullptr) * (double)sysconf(_SC_PAGESIZE);
}

/* The limits apply only while a file is open, and grow with its size, so they suit any number of
 * files. They count CPU time, so a slow disk or pager does not count; and memory on top of what is
 * already mapped, which under AddressSanitizer is terabytes. */
static void set_read_limits(const char *path, double file_bytes) {
    struct rlimit memory = default_memory_limit;
    struct itimerval time = {};
    if (path) {
        double limit = get_address_space_size() + 2 * survey_get_read_budget(file_bytes);
        if (limit < (double)memory.rlim_cur)
            memory.rlim_cur = (rlim_t)limit;
        time.it_value.tv_sec = 4 + (time_t)(file_bytes / 1e7);
    }
    STRING_COPY(child_report->current_path, path ? path : "");
    setrlimit(RLIMIT_AS, &memory);
    setitimer(ITIMER_PROF, &time, nullptr);
}

static void enter_sandbox(pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPROF);
    sigprocmask(SIG_UNBLOCK, &signals, nullptr);
    signal(SIGPROF, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    getrlimit(RLIMIT_AS, &default_memory_limit);
    survey_set_read_callback(set_read_limits);
}

pid_t sandbox_fork(struct sandbox *sandbox, struct error *err) {
    sandbox->report = mmap(nullptr, sizeof *sandbox->report, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* An inherited SIG_IGN would discard the child's status. */
    signal(SIGCHLD, SIG_DFL);
    fflush(nullptr);
    pid_t parent = getpid();
    sandbox->child = sandbox->report == MAP_FAILED ? -1 : fork();
    if (sandbox->child < 0)
        error_set(err, "cannot start a reader process: %s", strerror(errno));
    if (sandbox->child == 0) {
        child_report = sandbox->report;
        enter_sandbox(parent);
    }
    return sandbox->child;
}

void sandbox_exit(const struct error *err) {
    if (err)
        child_report->error = *err;
    _exit(err ? EXIT_ERROR : EXIT_PASSED);
}

static bool describe_exit(const struct sandbox_report *report, int status, struct error *err) {
    int signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    bool is_external = signal_number == SIGKILL || signal_number == SIGTERM ||
                       signal_number == SIGINT || signal_number == SIGHUP;
    if (signal_number && (is_external || !report->current_path[0]))
        return error_set(err, "ended by a signal: %s%s", strsignal(signal_number),
                         signal_number == SIGKILL ? "; memory may have run out" : "");
    if (signal_number == SIGPROF)
        return error_set(err, "%s: damaged: reading it exceeded the CPU time limit",
                         report->current_path);
    if (signal_number)
        return error_set(err, "%s: damaged: reading it crashed the HDF5 library (%s)",
                         report->current_path, strsignal(signal_number));
    if (report->current_path[0])
        return error_set(err, "%s: damaged or too large: reading it exceeded the memory limit",
                         report->current_path);
    *err = report->error;
    return !err->message[0];
}

bool sandbox_wait(struct sandbox *sandbox, int *status, struct error *err) {
    while (waitpid(sandbox->child, status, 0) < 0 && errno == EINTR)
        continue;
    bool is_clean = describe_exit(sandbox->report, *status, err);
    munmap(sandbox->report, sizeof *sandbox->report);
    return is_clean;
}

int sandbox_run_command(int (*command)(const struct options *), const struct options *options) {
    struct error err;
    struct sandbox sandbox;
    pid_t child = sandbox_fork(&sandbox, &err);
    if (child < 0)
        return error_print(&err);
    if (child == 0) {
        int result = command(options);
        /* libhdf5 leaks on damaged files, which a leak checker would turn into another status. */
        if (result == EXIT_ERROR) {
            fflush(nullptr);
            _exit(result);
        }
        return result;
    }
    int status = 0;
    if (sandbox_wait(&sandbox, &status, &err))
        return WEXITSTATUS(status);
    /* SIGPIPE, as from `head`, is not reported. */
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE ? 128 + SIGPIPE : error_print(&err);
}
