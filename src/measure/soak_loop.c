/* Aggregates soak passes into seconds, and seconds into batches. */
#include "measure/soak_loop.h"

#include <math.h>

#include "base/clock.h"

/* The first pass loads the kernel, and NVML's power is the mean of the last second. */
static constexpr double WARM_UP_SECONDS = 1.0;
#define HEALTH_SECONDS 10
/* The GPU is idle while a pass is enqueued, normally for under 1 ms. A pass that took longer than
 * this to enqueue was preempted, and is not timed. */
static constexpr double QUEUING_SECONDS_MAX = 0.02;
/* A longer gap between passes, as when the job is suspended, does not count as load time. */
static constexpr double GAP_SECONDS_MAX = 1.0;

static void begin_batch(struct soak_loop *loop) {
    while (loop->batch + 1 < loop->schedule.batches &&
           soak_get_batch_end(loop->schedule, loop->batch) <= loop->elapsed)
        loop->batch++;
    loop->batch_start = loop->elapsed;
    loop->logged = false;
    loop->power_sum = loop->power_readings = 0;
    memset(loop->in_batch, 0, sizeof loop->in_batch);
    loop->current = (struct soak_batch){.start_time = loop->epoch + loop->clock};
    for (int i = 0; i < AUX_COUNT; i++)
        loop->current.aux_metrics[i] = NAN;
    loop->worst = loop->measurement->workspace->record->telemetry;
    loop->worst.throttle_reasons = loop->worst.sm_mhz = loop->worst.memory_mhz = -1;
}

void soak_loop_start(struct soak_loop *loop, struct measurement *measurement,
                     struct soak_schedule schedule, struct soak_log *log) {
    *loop = (struct soak_loop){.measurement = measurement, .log = log, .schedule = schedule};
    for (double start = host_get_time();
         measurement_check_status(measurement) && host_get_time() - start < WARM_UP_SECONDS;) {
        measurement->operation->run(measurement);
        measurement->operation->check(measurement);
    }
    gpu_push_range("samples");
    loop->clock = host_get_time();
    loop->epoch = clock_get_realtime() - loop->clock;
    loop->next_health = HEALTH_SECONDS;
    begin_batch(loop);
}

static double get_rate(struct timed_work work, enum soak_component component) {
    return work.seconds > 0 ? work.amount / work.seconds / soak_components[component].scale : NAN;
}

static float to_metric(int64_t value) {
    return value < 0 ? NAN : (float)value;
}

static void read_telemetry(struct soak_loop *loop) {
    struct gpu_record *record = loop->measurement->workspace->record;
    float now[AUX_COUNT], *batch_metrics = loop->current.aux_metrics;
    gpu_sample_soak_telemetry(record, &loop->worst, now);
    batch_metrics[AUX_THROTTLE_REASONS] = to_metric(loop->worst.throttle_reasons);
    batch_metrics[AUX_REQUESTED_DURATION] = (float)loop->schedule.seconds;
    batch_metrics[AUX_POWER_LIMIT] = (float)record->power_limit;
    batch_metrics[AUX_SM_MHZ] = to_metric(loop->worst.sm_mhz);
    batch_metrics[AUX_MEMORY_MHZ] = to_metric(loop->worst.memory_mhz);
    batch_metrics[AUX_TEMPERATURE] = fmaxf(batch_metrics[AUX_TEMPERATURE], now[AUX_TEMPERATURE]);
    batch_metrics[AUX_MEMORY_TEMPERATURE] =
        fmaxf(batch_metrics[AUX_MEMORY_TEMPERATURE], now[AUX_MEMORY_TEMPERATURE]);
    if (!isnan(now[AUX_POWER])) {
        loop->power_sum += now[AUX_POWER];
        batch_metrics[AUX_POWER] = (float)(loop->power_sum / ++loop->power_readings);
    }
    if (loop->elapsed >= loop->next_health) {
        loop->next_health = loop->elapsed + HEALTH_SECONDS;
        gpu_sample_host_link(
            record, get_rate(loop->measurement->workspace->soak->last[SOAK_H2D], SOAK_H2D));
        gpu_read_health(record, false);
    }
}

static void add_work(struct timed_work *sum, struct timed_work work) {
    *sum = (struct timed_work){sum->amount + work.amount, sum->seconds + work.seconds};
}

static void end_second(struct soak_loop *loop) {
    float *aux_metrics = loop->current.aux_metrics;
    for (enum soak_component component = 0; component < SOAK_COMPONENT_COUNT; component++) {
        const struct soak_component_info *info = &soak_components[component];
        float rate = (float)get_rate(loop->in_second[component], component);
        if (!isnan(rate) && !(aux_metrics[info->lowest] <= rate)) {
            aux_metrics[info->lowest] = rate;
            aux_metrics[info->lowest_at] = (float)loop->second_start;
        }
        add_work(&loop->in_batch[component], loop->in_second[component]);
        soak_batch_set_mean(&loop->current, component,
                            (float)get_rate(loop->in_batch[component], component));
    }
    aux_metrics[AUX_ELAPSED] = (float)loop->batch_start;
    aux_metrics[AUX_LENGTH] = (float)(loop->elapsed - loop->batch_start);
    if (loop->in_batch[SOAK_MEMORY].seconds > 0) {
        loop->log->batches[loop->log->count - loop->logged] = loop->current;
        loop->log->count += !loop->logged;
        loop->logged = true;
    }
    memset(loop->in_second, 0, sizeof loop->in_second);
    loop->second_start = loop->elapsed;
}

/* Telemetry is read once a second, with a pass in flight. */
static void run_pass(struct soak_loop *loop) {
    struct measurement *measurement = loop->measurement;
    const struct timed_work *last = measurement->workspace->soak->last;
    double start = host_get_time();
    measurement->operation->run(measurement);
    bool is_queued_in_time = host_get_time() - start < QUEUING_SECONDS_MAX;
    if (loop->elapsed == loop->second_start)
        read_telemetry(loop);
    measurement->operation->check(measurement);
    if (!measurement_check_status(measurement))
        return;
    double busy_seconds = 0, now = host_get_time();
    for (enum soak_component component = 0; component < SOAK_COMPONENT_COUNT && is_queued_in_time;
         component++) {
        add_work(&loop->in_second[component], last[component]);
        busy_seconds = fmax(busy_seconds, last[component].seconds);
    }
    loop->elapsed += fmin(now - loop->clock, busy_seconds + GAP_SECONDS_MAX);
    loop->clock = now;
}

bool soak_loop_run_pass(struct soak_loop *loop) {
    if (loop->log->has_ended)
        return false;
    if (measurement_check_status(loop->measurement))
        run_pass(loop);
    if (loop->elapsed >= floor(loop->second_start) + 1) {
        end_second(loop);
        if (loop->elapsed >= soak_get_batch_end(loop->schedule, loop->batch) &&
            loop->elapsed < loop->schedule.seconds)
            begin_batch(loop);
    }
    if (loop->elapsed >= loop->schedule.seconds || !measurement_check_status(loop->measurement)) {
        gpu_pop_range();
        loop->log->has_ended = true;
    }
    return !loop->log->has_ended;
}
