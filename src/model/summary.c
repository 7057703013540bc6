/* Computes the derived arrays of a survey. */
#include "model/summary.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "model/groups.h"
#include "model/limits.h"
#include "model/network.h"
#include "model/pool.h"
#include "model/soak.h"
#include "model/stats.h"
#include "model/sweep.h"

static void replace_array(float **array, float *replacement) {
    free(*array);
    *array = replacement;
}

static float *compute_batch_quantiles(const struct series *series) {
    size_t width = series->sample_count;
    float *quantiles = alloc_nans(series->batch_capacity * QUANTILE_COUNT);
    float *samples = alloc_nans(width);
    for (size_t batch = 0; batch < series->batch_count; batch++)
        if (series->status[batch] == STATUS_OK)
            stats_compute_quantiles(
                memcpy(samples, series->values + batch * width, width * sizeof(float)), width,
                quantiles + batch * QUANTILE_COUNT);
    free(samples);
    return quantiles;
}

/* [node][size]: the sum of the GPUs' rates while all were busy, or of their solo medians. It is NaN
 * unless every GPU took part, in the same run, since a partial sum would read as the node's. */
static float *compute_node_totals(const struct survey *survey, const struct series *series,
                                  enum phase phase_kind) {
    int phase = series_find_phase(series, phase_kind);
    if (phase < 0 || series->latency || !series->aux_metrics[AUX_BUSY_BANDWIDTH])
        return nullptr;
    float *totals = alloc_zeroed(survey->node_count * series->size_count, sizeof *totals);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        for (size_t size = 0; size < series->size_count; size++) {
            size_t measurement =
                series_get_index(series, subject_from_gpu(gpu_index), (size_t)phase, size);
            float rate = phase_kind == PHASE_SOLO
                             ? series_get_median(series, measurement)
                             : series_get_aux(series, AUX_BUSY_BANDWIDTH, measurement);
            size_t node = (size_t)survey->gpus[gpu_index].node_index;
            size_t first = series_get_index(series, subject_from_gpu(survey->nodes[node]),
                                            (size_t)phase, size);
            bool is_concurrent =
                phase_kind == PHASE_SOLO || survey_get_run(survey, series, measurement) ==
                                                survey_get_run(survey, series, first);
            totals[node * series->size_count + size] +=
                series->status[measurement] == STATUS_OK && rate > 0 && is_concurrent ? rate : NAN;
        }
    return totals;
}

static void fit_sweeps(struct series *series) {
    size_t curve_count =
        series_is_sweep(series) ? series_count_measurements(series) / series->size_count : 0;
    replace_array(&series->overhead, curve_count ? alloc_nans(curve_count) : nullptr);
    replace_array(&series->half_size, curve_count ? alloc_nans(curve_count) : nullptr);
    replace_array(&series->peak, curve_count ? alloc_nans(curve_count) : nullptr);
    for (size_t i = 0; i < curve_count; i++) {
        struct sweep_fit fit = sweep_fit_curve(series, i);
        series->overhead[i] = fit.overhead;
        series->half_size[i] = fit.half_size;
        series->peak[i] = fit.peak;
    }
}

void survey_summarize(struct survey *survey) {
    if (!survey->nodes)
        survey_index_nodes(survey);
    if (survey->baseline)
        survey_summarize(survey->baseline);
    if (survey->earlier_results)
        survey_summarize(survey->earlier_results);
    groups_assign(survey);
    for (size_t i = 0; i < survey->series_count; i++) {
        struct series *series = survey->series[i];
        /* The groups may have changed, even if the series has not. */
        replace_array(&series->group_quantiles, nullptr);
        replace_array(&series->group_best_quantiles, nullptr);
        for (size_t k = 0; k < array_count; k++)
            replace_array(&series->group_medians[k], nullptr);
        if (series->is_summarized)
            continue;
        replace_array(&series->quantiles, compute_batch_quantiles(series));
        replace_array(&series->node_quantiles, nullptr);
        replace_array(&series->node_total, compute_node_totals(survey, series, PHASE_TOGETHER));
        replace_array(&series->node_solo_total, compute_node_totals(survey, series, PHASE_SOLO));
        limits_update_series(survey, series);
        fit_sweeps(series);
        series->is_summarized = true;
        if (series->sustained) {
            soak_sort_batches(series);
            soak_set_power_limits(survey, series);
        }
        if (series->target_kind == TARGET_ROUND)
            network_summarize(survey, series);
    }
}

/* [set][variant][size] for each node or peer group of `sets`: the median of `array` or, with
 * nullptr, the quantiles of the samples. `is_by_reach` pools a network mode's rounds by reach. */
static float *pool_sets(const struct series *series, const struct gpu_partition *sets,
                        size_t set_count, const struct array *array, bool is_by_reach) {
    size_t variant_count = is_by_reach ? REACH_COUNT : pool_count_variants(series);
    size_t count = set_count * variant_count * series->size_count;
    float *values = alloc_nans(count * (array ? 1 : QUANTILE_COUNT));
    for (size_t i = 0; i < count; i++) {
        size_t curve = i / series->size_count, size = i % series->size_count;
        struct index_span gpu_indices = gpu_partition_get(sets, curve / variant_count);
        struct pool pool =
            is_by_reach ? pool_select_all(series, gpu_indices)
                        : pool_select_variant(series, gpu_indices, curve % variant_count, size);
        pool.size = size;
        if (is_by_reach)
            pool.variant = (int)(curve % variant_count);
        if (array)
            values[i] = (float)pool_compute_array_median(&pool, array);
        else
            pool_compute_quantiles(&pool, values + i * QUANTILE_COUNT);
    }
    return values;
}

void survey_pool_samples(const struct survey *survey) {
    struct gpu_partition nodes = gpu_partition_by_node(survey);
    struct gpu_partition groups = gpu_partition_by_group(survey);
    size_t group_count = survey->peer_groups.count;
    for (size_t i = 0; i < survey->series_count; i++) {
        struct series *series = survey->series[i];
        bool is_network = series->target_kind == TARGET_ROUND;
        if (!series->node_quantiles)
            series->node_quantiles = pool_sets(series, &nodes, survey->node_count, nullptr, false);
        if (series->group_quantiles)
            continue;
        series->group_quantiles = pool_sets(series, &groups, group_count, nullptr, is_network);
        if (is_network)
            series->group_best_quantiles = pool_sets(series, &groups, group_count, nullptr, false);
        FOR_EACH_ARRAY (array)
            if (array->flags & ARRAY_POOLED && array_get_data(array, series))
                series->group_medians[array - arrays] =
                    pool_sets(series, &groups, group_count, array, is_network);
    }
    gpu_partition_free(&nodes);
    gpu_partition_free(&groups);
}
