/* Compares the strength of tests. */
#include "history/strength.h"

#include <math.h>
#include <string.h>

#include "model/soak.h"

/* Smaller transfers are bound by their start-up cost, and put no load on a path. */
constexpr uint64_t MIN_LOAD_BYTES = 16'000'000;

enum strength_deficit history_find_deficit(struct test_strength test,
                                           struct test_strength required) {
    if ((required.mode && (!test.mode || strcmp(test.mode, required.mode) != 0)) ||
        (required.loads_all_gpus && !test.loads_all_gpus))
        return DEFICIT_MODE;
    if (test.size_bytes < required.size_bytes)
        return DEFICIT_SIZE;
    if (test.duration_s < required.duration_s)
        return DEFICIT_DURATION;
    return required.counters & ~test.counters || required.paths & ~test.paths ? DEFICIT_COUNTERS
                                                                              : DEFICIT_NONE;
}

unsigned history_get_counters(const struct gpu_record *gpu) {
    unsigned counters = (gpu->health.ecc_uncorrected >= 0 ? COUNTER_ECC : 0) |
                        (gpu->health.remap_pending >= 0 ? COUNTER_REMAP : 0);
    /* Files of version 0.2.0 do not store this. In those, Xids were watched if anything shows that
     * NVML was loaded. */
    bool are_xids_watched = gpu->health.xids_watched >= 0
                                ? gpu->health.xids_watched
                                : counters || *gpu->health.xids || *gpu->driver;
    return are_xids_watched ? counters | COUNTER_XID : counters;
}

/* A soak overruns its requested duration by part of a pass, which must not make it stronger. */
static double get_soak_duration(const struct series *series, size_t gpu_index) {
    struct index_span batches = soak_get_batches(series, gpu_index);
    /* A soak that faults in its warm-up has no batches. */
    float requested = series_get_aux(
        series, AUX_REQUESTED_DURATION,
        batches.count ? batches.items[0] : gpu_index * series_count_gpu_measurements(series));
    return isnan(requested) ? floor(soak_get_duration(series, batches)) : requested;
}

/* A measurement that a fault prevented counts too. */
static unsigned get_loaded_paths(const struct survey *survey, size_t gpu_index) {
    unsigned paths = 0;
    for (size_t i = 0; i < survey->series_count && paths != XID_PATHS; i++) {
        const struct series *series = survey->series[i];
        const struct mode *mode = mode_find(series->name);
        size_t count = mode && !series->latency ? series_count_gpu_measurements(series) : 0;
        for (size_t k = 0; k < count; k++) {
            enum status status = series->status[gpu_index * count + k];
            if (status != STATUS_ABSENT && status != STATUS_SKIPPED &&
                series->sizes[k % series->size_count] >= MIN_LOAD_BYTES)
                paths |= series->sustained ? XID_PATHS : XID_PATHS & 1u << mode->path;
        }
    }
    return paths;
}

struct test_strength history_get_strength(const struct survey *survey, const struct series *series,
                                          size_t gpu_index) {
    struct test_strength strength = {.counters = history_get_counters(&survey->gpus[gpu_index])};
    strength.paths = series ? 0 : get_loaded_paths(survey, gpu_index);
    size_t count = series ? series_count_gpu_measurements(series) : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t size = series->sizes[i % series->size_count];
        if (history_is_result(series->status[gpu_index * count + i]) &&
            size > strength.size_bytes) {
            strength.mode = series->name;
            strength.size_bytes = size;
        }
    }
    if (strength.mode && series->sustained) {
        /* The size of a soak follows from the GPU's memory; its duration alone is its strength. */
        strength.size_bytes = 0;
        strength.duration_s = get_soak_duration(series, gpu_index);
    }
    return strength;
}
