/* Clocks, sleeping and a stopwatch. All times are in seconds. */
#pragma once

/* Returns CLOCK_MONOTONIC, which is comparable between the processes of one node. */
double clock_get_monotonic(void);

/* Returns the time since the Unix epoch. */
double clock_get_realtime(void);

/* Sleeps for `seconds`, or until a signal is handled. */
void clock_sleep(double seconds);

/* Measures timeouts. It excludes intervals in which this process was suspended or descheduled, so
 * that resuming does not make the timeouts of all other processes expire. */
struct stopwatch {
    double last_read_time, elapsed;
};

struct stopwatch stopwatch_start(void);

/* Returns the elapsed time. An interval between two calls counts as at most 0.25 s, so the caller
 * must poll more often than that. */
double stopwatch_read(struct stopwatch *stopwatch);
