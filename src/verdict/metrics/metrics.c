/* Helpers that all extractors use. */
#include "verdict/metrics/metrics.h"

const struct mode *metrics_find_mode(const struct series *series) {
    static const struct mode unknown = {.path = PATH_NONE, .counted = 1};
    static const struct mode unknown_pair = {.path = PATH_PEER_LINK, .counted = 1};
    const struct mode *mode = mode_find(series->name);
    if (mode && series->target_kind == mode_get_series_shape(mode).target_kind &&
        series->latency == mode_get_series_shape(mode).latency)
        return mode;
    return series->target_kind == TARGET_PEER ? &unknown_pair : &unknown;
}

float *metrics_get_best_values(const struct series *series) {
    float *values = alloc_nans(series_count_measurements(series));
    for (size_t batch = 0; batch < series->batch_count; batch++) {
        size_t index = series_get_batch_measurement(series, batch);
        float median = series->status[index] == STATUS_OK ? series_get_median(series, batch) : NAN;
        if (batch == index || (series->latency ? median < values[index] : median > values[index]))
            values[index] = median;
    }
    return values;
}

size_t metrics_count_batches(const struct series *series, size_t measurement) {
    size_t count = 1;
    for (size_t batch = series_count_measurements(series); batch < series->batch_count; batch++)
        count += series_get_batch_measurement(series, batch) == measurement &&
                 !isnan(series_get_median(series, batch));
    return count;
}

bool metrics_is_full_size(const struct series *series, const struct mode *mode,
                          size_t measurement) {
    if (mode->name && series->sizes[measurement % series->size_count] >= mode_get_full_size(mode))
        return true;
    while (++measurement % series->size_count)
        if (series->status[measurement] == STATUS_OK)
            return false;
    return true;
}

char *metrics_format_untested(const struct survey *survey, const struct series *series,
                              size_t gpu_index) {
    size_t per_gpu = series_count_gpu_measurements(series), i = gpu_index * per_gpu;
    while (i + 1 < (gpu_index + 1) * per_gpu && !series->reason[i])
        i++;
    const char *reason = survey->reasons.strings[series->reason[i]];
    return string_format("%s was not measured%s%s", series->name, *reason ? ": " : "", reason);
}

struct observation metrics_make_observation(const struct measurement_config *config,
                                            enum metric metric, size_t gpu_index, size_t batch,
                                            float value, int32_t cohort) {
    float log_rate = observation_to_log_rate(config->series, value);
    return (struct observation){.series = config->series,
                                .mode = config->mode,
                                .gpu_index = gpu_index,
                                .batch = batch,
                                .node_index = config->inventory->survey->gpus[gpu_index].node_index,
                                .partner = -1,
                                .cohort = cohort,
                                .slot_cohort = -1,
                                .sibling_count = 1,
                                .metric = metric,
                                .limit_metric = metric,
                                .max_severity = SEVERITY_FAIL,
                                .value = value,
                                .scale = 1,
                                .log_rate = log_rate,
                                .control_log_rate = log_rate,
                                .has_known_layout = true,
                                .has_minority_driver =
                                    config->inventory->gpus[gpu_index].majority_driver};
}
