/* Prints the progress of a run. */
#include "print/progress.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"

/* The minimum interval between log lines: the longer of a fixed time and a ratio of the elapsed
 * time. */
constexpr double LOG_INTERVAL_SECONDS = 2.0;
constexpr double LOG_INTERVAL_RATIO = 0.1;
/* Further faults appear only in the verdict. */
enum { FAULT_LINES_MAX = 20 };

static struct {
    bool is_terminal;
    double start, last_line_time;
    int fault_count;
} progress;

/* mpirun connects its ranks to a pipe, so its own standard error is tested instead. */
static bool is_stderr_terminal(void) {
    if (!getenv("OMPI_COMM_WORLD_SIZE"))
        return isatty(STDERR_FILENO);
    char *path = string_format("/proc/%d/fd/2", (int)getppid());
    int descriptor = open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK);
    bool is_terminal = descriptor >= 0 && isatty(descriptor);
    if (descriptor >= 0)
        close(descriptor);
    free(path);
    return is_terminal;
}

static const char *get_erase_sequence(void) {
    return progress.is_terminal ? "\r\033[K" : "";
}

static void print_step(const char *activity, size_t done_count, size_t total_count) {
    double now = clock_get_monotonic();
    double interval = fmax(LOG_INTERVAL_SECONDS, LOG_INTERVAL_RATIO * (now - progress.start));
    if (!progress.is_terminal && now - progress.last_line_time < interval)
        return;
    progress.last_line_time = now;
    fprintf(stderr, "%sbwsurvey: %.0f s, %zu of %zu modes done; measuring %s%s",
            get_erase_sequence(), now - progress.start, done_count, total_count, activity,
            progress.is_terminal ? "" : "\n");
}

static void print_fault(const struct gpu_record *gpu, const char *reason) {
    if (progress.fault_count++ < FAULT_LINES_MAX)
        fprintf(stderr, "%sbwsurvey: %s, GPU %d: %s\n", get_erase_sequence(), gpu->node,
                gpu_record_get_number(gpu), reason);
}

struct progress progress_start(void) {
    progress.is_terminal = is_stderr_terminal();
    progress.start = progress.last_line_time = clock_get_monotonic();
    return (struct progress){print_step, print_fault};
}

void progress_end(void) {
    fputs(get_erase_sequence(), stderr);
}
