/* Warm-up and sampling, timed by CUDA events or by the host clock. */
#include "measure/sampling.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "model/stats.h"

static constexpr double WARM_UP_SECONDS = 2e-3;
/* Minimum duration of a pass, at which the launch overhead of a few microseconds is negligible. */
static constexpr double BURST_SECONDS = 1e-3;
/* From this size, a device mode's launch is queued behind a delay kernel, which excludes the launch
 * overhead from the sample. Smaller sizes include it. */
#define QUEUED_SIZE (UINT64_C(1) << 30)
enum { WARM_UP_PASSES_MAX = 10, BURST_MAX = 16, SHARED_BURST = 3, RESIDENT_PASSES = 3 };
/* In measurements, 85 MiB slices ran at the same rate as complete passes. */
enum { SLICES_MAX = 3 };
/* The sample count below which the time budget does not apply. */
constexpr unsigned SAMPLES_MIN = 5;
static_assert(SAMPLES_MIN >= SLICES_MAX, "verification needs a pass over every slice");

struct times {
    double event, host;
};

static void reset_buffers(struct measurement *measurement) {
    if (measurement->operation->reset)
        measurement->operation->reset(measurement);
}

static void record_and_wait(int event) {
    gpu_record_event(STREAM_MAIN, event);
    gpu_sync_stream(STREAM_MAIN);
}

/* Events are recorded outside the host clock interval: recording takes time, and the driver defers
 * a prefetch to another thread unless the stream is idle. */
static struct times time_by_host(struct measurement *measurement) {
    bool events = measurement->result->summary.has_events;
    if (events)
        record_and_wait(EVENT_START);
    double start = host_get_time();
    measurement->operation->run(measurement);
    if (events)
        gpu_sync_stream(STREAM_MAIN);
    struct times times = {NAN, (host_get_time() - start) * measurement->slice_count};
    if (events) {
        record_and_wait(EVENT_END);
        times.event = gpu_get_elapsed_seconds(EVENT_START, EVENT_END);
    }
    return times;
}

static struct times time_by_events(struct measurement *measurement) {
    if (measurement->operation->refill_load)
        measurement->operation->refill_load(measurement);
    double start = host_get_time();
    if (measurement->mode->path == PATH_DEVICE_MEMORY && measurement->params.size >= QUEUED_SIZE)
        gpu_delay_stream();
    gpu_record_event(STREAM_MAIN, EVENT_START);
    for (unsigned i = 0; i < measurement->repeat_count; i++)
        measurement->operation->run(measurement);
    gpu_record_event(STREAM_MAIN, EVENT_END);
    while (measurement->operation->refill_load && !gpu_is_event_complete(EVENT_END))
        measurement->operation->refill_load(measurement);
    gpu_sync_stream(STREAM_MAIN);
    double host = host_get_time() - start;
    return (struct times){gpu_get_elapsed_seconds(EVENT_START, EVENT_END) /
                              measurement->repeat_count,
                          host / measurement->repeat_count};
}

static struct times run_pass(struct measurement *measurement) {
    double start = host_get_time();
    reset_buffers(measurement);
    struct times times = measurement->mode->flags & MODE_HOST_CLOCK ? time_by_host(measurement)
                                                                    : time_by_events(measurement);
    measurement->last_pass_seconds = host_get_time() - start;
    measurement->passes++;
    return (struct times){times.event / measurement->chunk_count,
                          times.host / measurement->chunk_count};
}

/* Times the operation without `reset`, so that no pages migrate. */
static void time_resident(struct measurement *measurement) {
    float times[RESIDENT_PASSES];
    for (int i = 0; i < RESIDENT_PASSES; i++) {
        times[i] = (float)time_by_host(measurement).host;
        ++*measurement->workspace->progress;
    }
    measurement->result->summary.aux_metrics[AUX_RESIDENT_TIME] =
        stats_select_median(times, RESIDENT_PASSES);
}

/* Processes that share a GPU get time slices of 1 to 2 ms. Events would exclude the wait for a
 * slice, so the host clock times several slices. */
static bool is_time_sliced(const struct measurement *measurement) {
    return measurement->params.contender_count > 1 &&
           measurement->workspace->record->sharing_rank_count > 1;
}

static unsigned choose_repeat_count(const struct measurement *measurement) {
    if (measurement->mode->flags & (MODE_HOST_CLOCK | MODE_LATENCY))
        return 1;
    if (is_time_sliced(measurement))
        return SHARED_BURST;
    /* The default size is chosen for PCIe. NVLink needs several operations to reach BURST_SECONDS.
     */
    return measurement->params.is_default_size && measurement->mode->path != PATH_DEVICE_MEMORY
               ? (unsigned)fmax(1, fmin(BURST_MAX, BURST_SECONDS / measurement->last_pass_seconds))
               : 1;
}

/* True at the default size, which exceeds the CPU caches. */
static bool is_large_host_measurement(const struct measurement *measurement) {
    return measurement->params.is_default_size && measurement->operation->is_sliced &&
           measurement->mode->source != MEMORY_COMBINED;
}

/* Consecutive slices access the same bytes in the same order as a complete operation. */
static unsigned choose_slice_count(const struct measurement *measurement) {
    uint64_t max_slices = measurement->params.size / measurement->workspace->min_slice_bytes;
    return (unsigned)fmax(1,
                          fmin((double)max_slices, fmin(SLICES_MAX, measurement->params.samples)));
}

void sampling_warm_up(struct measurement *measurement) {
    const struct mode *mode = measurement->mode;
    if (!measurement_check_status(measurement))
        return;
    measurement->result->summary.has_events = mode->path != PATH_HOST_MEMORY;
    measurement->result->summary.by_host_clock =
        mode->flags & MODE_HOST_CLOCK || is_time_sliced(measurement);
    /* No warm-up: setup has touched the pages, and the first pass is no slower than later ones. */
    if (is_large_host_measurement(measurement)) {
        measurement->slice_count = choose_slice_count(measurement);
        return;
    }
    /* The first pass includes lazy kernel loading, so `last_pass_seconds` needs a second one. */
    int min_passes = mode->flags & MODE_HOST_CLOCK ? 1 : 2;
    double start = host_get_time();
    for (int i = 0; i < WARM_UP_PASSES_MAX && measurement_check_status(measurement); i++)
        if (i < min_passes || host_get_time() - start < WARM_UP_SECONDS)
            run_pass(measurement);
    if (!measurement_check_status(measurement))
        return;
    measurement->repeat_count = choose_repeat_count(measurement);
    if (measurement->operation->has_resident_time)
        time_resident(measurement);
}

/* Not defined for an operation with `reset`, which also uses the link. */
static void update_busy_bandwidth(struct measurement *measurement) {
    struct measurement_summary *summary = &measurement->result->summary;
    if (summary->samples && !(measurement->mode->flags & MODE_LATENCY) &&
        !measurement->operation->reset && !measurement->operation->take_samples)
        summary->aux_metrics[AUX_BUSY_BANDWIDTH] =
            (float)(summary->amount * (double)measurement->passes * measurement->repeat_count *
                    measurement->chunk_count / measurement->slice_count /
                    (host_get_time() - measurement->first_sample_time) / 1e9);
}

void sampling_run_load_pass(struct measurement *measurement) {
    if (!measurement_check_status(measurement))
        return;
    update_busy_bandwidth(measurement);
    gpu_push_range("load");
    run_pass(measurement);
    gpu_pop_range();
}

static bool is_budget_spent(const struct measurement *measurement) {
    double budget = measurement->params.time_budget;
    return budget > 0 && measurement->passes >= SAMPLES_MIN &&
           host_get_time() - measurement->first_sample_time >= budget;
}

/* Returns the number of samples. */
static uint32_t sample_passes(struct measurement *measurement) {
    struct measurement_result *result = measurement->result;
    size_t max_count = measurement->params.samples;
    float *stage_times = alloc_nans(ROUNDTRIP_STAGES * max_count);
    uint32_t count = 0;
    for (; count < max_count && !is_budget_spent(measurement) &&
           measurement_check_status(measurement);
         count++) {
        struct times times = run_pass(measurement);
        result->event_time[count] = (float)times.event;
        result->host_time[count] = (float)times.host;
        for (size_t stage = 0; stage < ROUNDTRIP_STAGES; stage++)
            stage_times[stage * max_count + count] = (float)measurement->stage_times[stage];
    }
    if (measurement_check_status(measurement) && measurement->mode->flags & MODE_ROUNDTRIP)
        for (size_t stage = 0; stage < ROUNDTRIP_STAGES; stage++)
            result->summary.aux_metrics[AUX_UPLOAD_TIME + stage] =
                stats_select_median(stage_times + stage * max_count, count);
    free(stage_times);
    return count;
}

void sampling_take_samples(struct measurement *measurement) {
    if (!measurement_check_status(measurement))
        return;
    struct measurement_summary *summary = &measurement->result->summary;
    gpu_push_range("samples");
    measurement->passes = 0;
    summary->monotonic_start = clock_get_monotonic();
    summary->start_time = clock_get_realtime();
    measurement->first_sample_time = host_get_time();
    uint32_t count = measurement->operation->take_samples
                         ? measurement->operation->take_samples(measurement)
                         : sample_passes(measurement);
    if (measurement_check_status(measurement)) {
        summary->samples = count;
        summary->amount = measurement->amount;
        update_busy_bandwidth(measurement);
    }
    gpu_pop_range();
}

void sampling_drain_load(struct measurement *measurement) {
    if (measurement->operation->refill_load)
        gpu_sync_stream(STREAM_LOAD);
}

/* GB/s of the fastest sample by the host clock, which cannot overestimate the rate. */
static double get_best_rate(const struct measurement *measurement) {
    const struct measurement_result *result = measurement->result;
    double shortest = INFINITY;
    for (uint32_t i = 0; i < result->summary.samples; i++)
        shortest = fmin(shortest, result->host_time[i]);
    return result->summary.amount / shortest / 1e9;
}

void sampling_read_telemetry(struct measurement *measurement) {
    bool link = measurement->mode->path == PATH_HOST_LINK;
    /* An operation that the host clock times is synchronous, so it leaves no work in flight. */
    bool is_first_link_use = link && !measurement->workspace->link_observed &&
                             !(measurement->mode->flags & MODE_HOST_CLOCK);
    /* Peer modes have so many measurements that telemetry for each would take longer than the
     * samples. */
    bool at_limit = measurement->mode->flags & MODE_AT_LIMIT &&
                    (measurement->mode->path != PATH_PEER_LINK ||
                     !measurement->workspace->peers_observed || measurement->params.retest);
    if (!(at_limit || is_first_link_use) || !measurement_check_status(measurement))
        return;
    measurement->workspace->link_observed |= link;
    measurement->workspace->peers_observed |= measurement->mode->path == PATH_PEER_LINK;
    double rate = at_limit ? get_best_rate(measurement) : 0;
    measurement->operation->run(measurement);
    if (link)
        gpu_sample_host_link(measurement->workspace->record, rate);
    gpu_sample_telemetry(measurement->workspace->record, measurement->result->summary.aux_metrics);
    gpu_sync_stream(STREAM_MAIN);
}

static uint64_t get_migration_tag(const struct measurement_params *params) {
    return params->size * MODES_MAX + (uint64_t)params->mode;
}

void sampling_count_migration(struct measurement *measurement) {
    if (!measurement_check_status(measurement))
        return;
    measurement->result->summary.has_events = true;
    run_pass(measurement);
    reset_buffers(measurement);
    gpu_migration_begin(get_migration_tag(&measurement->params));
    time_by_host(measurement);
    gpu_migration_end(measurement_check_status(measurement));
}

void sampling_read_migration(const struct measurement_params *params,
                             struct measurement_result *result) {
    struct migration migration;
    float *aux_metrics = result->summary.aux_metrics;
    measurement_reset_result(result);
    if (!gpu_migration_read(get_migration_tag(params), &migration))
        return;
    aux_metrics[AUX_MIGRATED_H2D] = (float)migration.bytes_h2d;
    aux_metrics[AUX_MIGRATED_D2H] = (float)migration.bytes_d2h;
    aux_metrics[AUX_GPU_FAULTS] = (float)migration.gpu_faults;
    aux_metrics[AUX_CPU_FAULTS] = (float)migration.cpu_faults;
    aux_metrics[AUX_MIGRATION_TIME] = (float)migration.seconds;
}
