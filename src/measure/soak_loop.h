/* The soak loop and its log. The worker runs it autonomously, so events elsewhere in the job do not
 * interrupt the load. */
#pragma once

#include "measure/operations/soak.h"

/* In shared memory; the rank reads it asynchronously. Only the last batch is still modified. */
struct soak_log {
    atomic_uint count;
    atomic_bool has_ended; /* the duration has elapsed, or a fault occurred */
    struct soak_batch batches[SOAK_BATCHES_MAX];
};

struct soak_loop {
    struct measurement *measurement;
    struct soak_log *log;
    struct soak_schedule schedule;
    double elapsed;      /* seconds of load so far */
    double clock, epoch; /* host_get_time() at `elapsed`; its offset to the Unix epoch */
    double next_health;  /* these three are in seconds of load */
    double second_start, batch_start;
    unsigned batch; /* index in the schedule; skipped batches are not logged */
    bool logged;    /* the current batch has a log entry */
    struct timed_work in_second[SOAK_COMPONENT_COUNT], in_batch[SOAK_COMPONENT_COUNT];
    struct soak_batch current;
    struct telemetry worst;
    double power_sum, power_readings;
};

/* Warms up and initialises `*loop`. `measurement` must be prepared. */
void soak_loop_start(struct soak_loop *loop, struct measurement *measurement,
                     struct soak_schedule schedule, struct soak_log *log);

/* Runs one pass of a few milliseconds. Returns false once the soak has ended. */
bool soak_loop_run_pass(struct soak_loop *loop);
