#include "base/clock.h"

#include <math.h>
#include <time.h>

constexpr double STOPWATCH_INTERVAL_MAX = 0.25;

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double clock_get_monotonic(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double clock_get_realtime(void) {
    return read_clock(CLOCK_REALTIME);
}

void clock_sleep(double seconds) {
    struct timespec duration = {.tv_sec = (time_t)seconds};
    duration.tv_nsec = (long)((seconds - (double)duration.tv_sec) * 1e9);
    nanosleep(&duration, nullptr);
}

struct stopwatch stopwatch_start(void) {
    return (struct stopwatch){.last_read_time = clock_get_monotonic()};
}

double stopwatch_read(struct stopwatch *stopwatch) {
    double now = clock_get_monotonic();
    stopwatch->elapsed += fmin(now - stopwatch->last_read_time, STOPWATCH_INTERVAL_MAX);
    stopwatch->last_read_time = now;
    return stopwatch->elapsed;
}
