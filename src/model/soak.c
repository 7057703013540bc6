/* A soak's schedule, and statistics over its batches. */
#include "model/soak.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/order.h"
#include "model/arrays.h"
#include "model/stats.h"

/* A batch takes about 100 bytes, so a large job gets fewer of them. */
constexpr double JOB_BATCHES_MAX = 1000000;
constexpr double GPU_BATCHES_MIN = 10;
constexpr double START_SECONDS = 20;
constexpr double END_FRACTION = 0.2;

const struct soak_component_info soak_components[SOAK_COMPONENT_COUNT] = {
    {"memory", "device memory", "GB/s", 1e9, AUX_COUNT, AUX_MEMORY_LOWEST, AUX_MEMORY_LOWEST_AT},
    {"arithmetic", "arithmetic", "TFLOP/s", 1e12, AUX_ARITHMETIC, AUX_ARITHMETIC_LOWEST,
     AUX_ARITHMETIC_LOWEST_AT},
    {"h2d", "uploads", "GB/s", 1e9, AUX_H2D, AUX_H2D_LOWEST, AUX_H2D_LOWEST_AT},
    {"d2h", "downloads", "GB/s", 1e9, AUX_D2H, AUX_D2H_LOWEST, AUX_D2H_LOWEST_AT}};

unsigned soak_get_max_batches(size_t gpu_count) {
    return (unsigned)fmax(GPU_BATCHES_MIN,
                          fmin(SOAK_BATCHES_MAX, JOB_BATCHES_MAX / (double)gpu_count));
}

struct soak_schedule soak_schedule_make(double seconds, size_t gpu_count) {
    return (struct soak_schedule){ceil(seconds),
                                  (unsigned)fmin(ceil(seconds), soak_get_max_batches(gpu_count))};
}

double soak_get_batch_end(struct soak_schedule schedule, unsigned batch) {
    double fraction = (batch + 1.0) / schedule.batches;
    return batch + 1 + round((schedule.seconds - schedule.batches) * fraction * fraction);
}

void soak_batch_set_mean(struct soak_batch *batch, enum soak_component component, float rate) {
    *(component == SOAK_MEMORY ? &batch->memory_rate
                               : &batch->aux_metrics[soak_components[component].mean]) = rate;
}

void soak_store(struct series *series, size_t batch_index, const struct soak_batch *batch) {
    series->values[batch_index * series->sample_count] = batch->memory_rate;
    series_set_start_time(series, batch_index, batch->start_time);
    for (enum aux_metric metric = 0; metric < AUX_COUNT; metric++)
        series_set_aux(series, metric, batch_index, batch->aux_metrics[metric]);
    series->is_summarized = false;
}

const struct series *soak_find(const struct survey *survey) {
    const struct series *series = survey_find_series(survey, "soak");
    return series && series->sustained ? series : nullptr;
}

float soak_get_mean(const struct series *series, enum soak_component component, size_t batch) {
    return component == SOAK_MEMORY
               ? series->values[batch * series->sample_count]
               : series_get_aux(series, soak_components[component].mean, batch);
}

static float get_elapsed(const struct series *series, size_t batch) {
    return series_get_aux(series, AUX_ELAPSED, batch);
}

static float get_length(const struct series *series, size_t batch) {
    return series_get_aux(series, AUX_LENGTH, batch);
}

static int compare_by_elapsed(const void *left, const void *right, void *series) {
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    ORDER_BY(get_elapsed(series, a), get_elapsed(series, b));
    ORDER_BY(a, b);
    return 0;
}

/* SIZE_MAX for a batch without a time, as another program's file may hold. */
static size_t get_batch_gpu(const struct series *series, size_t batch) {
    return get_elapsed(series, batch) >= 0 && get_length(series, batch) > 0
               ? series_get_batch_measurement(series, batch) / series_count_gpu_measurements(series)
               : SIZE_MAX;
}

void soak_sort_batches(struct series *series) {
    size_t measurement_count = series_count_measurements(series);
    struct gpu_partition timeline = {
        alloc_zeroed(series->batch_count - measurement_count, sizeof(size_t)),
        alloc_zeroed(series->gpu_count + 2, sizeof(size_t))};
    for (size_t batch = measurement_count; batch < series->batch_count; batch++)
        if (get_batch_gpu(series, batch) != SIZE_MAX)
            timeline.first[get_batch_gpu(series, batch) + 2]++;
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++)
        timeline.first[gpu_index + 2] += timeline.first[gpu_index + 1];
    for (size_t batch = measurement_count; batch < series->batch_count; batch++)
        if (get_batch_gpu(series, batch) != SIZE_MAX)
            timeline.gpu_indices[timeline.first[get_batch_gpu(series, batch) + 1]++] = batch;
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++)
        qsort_r(timeline.gpu_indices + timeline.first[gpu_index],
                gpu_partition_get(&timeline, gpu_index).count, sizeof(size_t), compare_by_elapsed,
                series);
    free(series->timeline);
    free(series->timeline_first);
    series->timeline = timeline.gpu_indices;
    series->timeline_first = timeline.first;
}

void soak_set_power_limits(const struct survey *survey, struct series *series) {
    for (size_t batch = 0; batch < series->batch_count; batch++) {
        size_t measurement = series_get_batch_measurement(series, batch);
        size_t gpu_index = series_get_key(series, measurement).subject.gpu_index;
        if (series->status[batch] == STATUS_OK &&
            survey_get_run(survey, series, measurement) == survey->gpus[gpu_index].run &&
            isnan(series_get_aux(series, AUX_POWER_LIMIT, batch)))
            series_set_aux(series, AUX_POWER_LIMIT, batch,
                           (float)survey->gpus[gpu_index].power_limit);
    }
}

static float compute_weighted_mean(const struct series *series, struct index_span batches,
                                   const float *values, size_t stride) {
    double total = 0, time = 0;
    for (const size_t *batch = batches.items; values && batch < batches.items + batches.count;
         batch++)
        if (!isnan(values[*batch * stride])) {
            total += (double)values[*batch * stride] * get_length(series, *batch);
            time += get_length(series, *batch);
        }
    return time > 0 ? (float)(total / time) : NAN;
}

/* The first batch with the minimum of `metric` or, with a `sign` of -1, the maximum. */
static size_t find_extreme(const struct series *series, struct index_span batches,
                           enum aux_metric metric, float sign) {
    size_t extreme = batches.items[0];
    for (size_t i = 1; i < batches.count; i++) {
        float value = sign * series_get_aux(series, metric, batches.items[i]);
        if (!isnan(value) && !(sign * series_get_aux(series, metric, extreme) <= value))
            extreme = batches.items[i];
    }
    return extreme;
}

size_t soak_find_min_batch(const struct series *series, struct index_span batches,
                           enum aux_metric metric) {
    return find_extreme(series, batches, metric, 1);
}

double soak_get_duration(const struct series *series, struct index_span batches) {
    if (!batches.count)
        return 0;
    size_t last = batches.items[batches.count - 1];
    return (double)get_elapsed(series, last) + get_length(series, last);
}

struct soak_batch soak_aggregate_batches(const struct series *series, struct index_span batches) {
    struct soak_batch total = {
        .memory_rate = compute_weighted_mean(series, batches, series->values, series->sample_count),
        .start_time = series->start_time ? series->start_time[batches.items[0]] : NAN};
    size_t slowest = soak_find_min_batch(series, batches, AUX_SM_MHZ);
    for (enum aux_metric metric = 0; metric < AUX_COUNT; metric++)
        total.aux_metrics[metric] = series_get_aux(series, metric, slowest);
    for (const struct soak_component_info *info = soak_components;
         info < soak_components + SOAK_COMPONENT_COUNT; info++) {
        size_t lowest = soak_find_min_batch(series, batches, info->lowest);
        total.aux_metrics[info->lowest] = series_get_aux(series, info->lowest, lowest);
        total.aux_metrics[info->lowest_at] = series_get_aux(series, info->lowest_at, lowest);
        if (info != &soak_components[SOAK_MEMORY])
            total.aux_metrics[info->mean] =
                compute_weighted_mean(series, batches, series->aux_metrics[info->mean], 1);
    }
    const enum aux_metric temperatures[] = {AUX_TEMPERATURE, AUX_MEMORY_TEMPERATURE};
    for (size_t i = 0; i < COUNT_OF(temperatures); i++)
        total.aux_metrics[temperatures[i]] = series_get_aux(
            series, temperatures[i], find_extreme(series, batches, temperatures[i], -1));
    total.aux_metrics[AUX_POWER] =
        compute_weighted_mean(series, batches, series->aux_metrics[AUX_POWER], 1);
    total.aux_metrics[AUX_ELAPSED] = get_elapsed(series, batches.items[0]);
    total.aux_metrics[AUX_LENGTH] =
        (float)soak_get_duration(series, batches) - total.aux_metrics[AUX_ELAPSED];
    return total;
}

struct index_span soak_get_start_batches(const struct series *series, struct index_span batches) {
    size_t count = batches.count > 0;
    while (count < batches.count &&
           get_elapsed(series, batches.items[count]) <
               fmin(START_SECONDS, END_FRACTION * soak_get_duration(series, batches)))
        count++;
    return (struct index_span){batches.items, count};
}

struct index_span soak_get_end_batches(const struct series *series, struct index_span batches) {
    size_t count = batches.count > 0;
    while (count < batches.count && get_elapsed(series, batches.items[batches.count - count - 1]) >=
                                        (1 - END_FRACTION) * soak_get_duration(series, batches))
        count++;
    return (struct index_span){batches.items + batches.count - count, count};
}

static float compute_median(const struct series *series, struct index_span batches,
                            const struct array *array) {
    size_t stride = array->entry == ENTRY_SAMPLES ? series->sample_count : 1;
    float *values = alloc_nans(batches.count);
    for (size_t i = 0; i < batches.count; i++)
        values[i] = (float)array_get_value(array, series, batches.items[i] * stride);
    float median = stats_select_median(values, batches.count);
    free(values);
    return median;
}

float soak_get_median_aux(const struct series *series, struct index_span batches,
                          enum aux_metric metric) {
    return compute_median(series, batches, array_find_aux(metric));
}

float soak_get_end_clock(const struct series *series, struct index_span batches) {
    return soak_get_median_aux(series, soak_get_end_batches(series, batches), AUX_SM_MHZ);
}

float soak_get_median_rate(const struct series *series, struct index_span batches,
                           enum soak_component component) {
    return component == SOAK_MEMORY
               ? compute_median(series, batches, arrays)
               : soak_get_median_aux(series, batches, soak_components[component].mean);
}

struct short_string soak_format_duration(double seconds) {
    struct short_string string;
    bool has_hours = seconds >= 3599.5;
    long count = lround(fmin(has_hours ? seconds / 60 : seconds, 1e9));
    if (count < 60)
        snprintf(string.string, sizeof string.string, "%ld s", count);
    else if (count % 60 == 0)
        snprintf(string.string, sizeof string.string, has_hours ? "%d h" : "%d min",
                 (int)(count / 60));
    else
        snprintf(string.string, sizeof string.string, has_hours ? "%d h %d min" : "%d min %d s",
                 (int)(count / 60), (int)(count % 60));
    return string;
}
