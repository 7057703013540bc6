/* Divides a survey into sets of GPUs, and selects the pools that their tables show. */
#include "print/gpu_set.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/order.h"
#include "model/limits.h"
#include "model/modes.h"
#include "model/stats.h"
#include "model/sweep.h"
#include "print/table.h"

static bool has_result(const struct gpu_set *set) {
    for (size_t i = 0; i < set->gpu_indices.count; i++)
        if (survey_has_result(set->survey, set->gpu_indices.items[i]))
            return true;
    return false;
}

static int compare_node_types(const void *left, const void *right) {
    const struct gpu_set *a = left, *b = right;
    ORDER_BY(has_result(b), has_result(a));
    ORDER_BY(b->gpu_indices.count, a->gpu_indices.count);
    return gpu_set_get_record(a, 0)->peer_group - gpu_set_get_record(b, 0)->peer_group;
}

struct node_types node_types_create(const struct survey *survey,
                                    const struct gpu_partition *nodes) {
    struct node_types types = {.count = survey->peer_groups.count,
                               .partition = gpu_partition_by_group(survey)};
    types.items = alloc_zeroed(types.count, sizeof *types.items);
    for (size_t k = 0; k < types.count; k++) {
        types.items[k] = (struct gpu_set){survey, nodes, gpu_partition_get(&types.partition, k)};
        types.measured_count += has_result(&types.items[k]);
    }
    qsort(types.items, types.count, sizeof *types.items, compare_node_types);
    return types;
}

void node_types_free(struct node_types *types) {
    free(types->items);
    gpu_partition_free(&types->partition);
}

struct gpu_set gpu_set_slice(const struct gpu_set *set, size_t first, size_t count) {
    return (struct gpu_set){set->survey, set->nodes, {set->gpu_indices.items + first, count}};
}

struct gpu_set gpu_set_slice_node(const struct gpu_set *set, size_t first) {
    size_t end = first + 1;
    while (end < set->gpu_indices.count &&
           gpu_set_get_record(set, end)->node_index == gpu_set_get_record(set, first)->node_index)
        end++;
    return gpu_set_slice(set, first, end - first);
}

size_t gpu_set_count_nodes(const struct gpu_set *set) {
    size_t count = 0;
    for (size_t i = 0; i < set->gpu_indices.count;
         i += gpu_set_slice_node(set, i).gpu_indices.count)
        count++;
    return count;
}

size_t gpu_set_get_node_size(const struct gpu_set *set) {
    return gpu_partition_get(set->nodes, (size_t)gpu_set_get_record(set, 0)->node_index).count;
}

bool gpu_set_find_pool(const struct gpu_set *set, const struct series *series, uint64_t bytes,
                       struct pool *pool) {
    *pool = pool_select_all(series, set->gpu_indices);
    pool->size = series_find_size(series, bytes);
    if (pool->size == series->size_count || pool_get_bytes(pool) != bytes)
        return false;
    while (pool->phase < series->phase_count && !pool_is_measured(pool))
        pool->phase++;
    return pool->phase < series->phase_count;
}

static size_t count_requested_measurements(const struct pool *pool) {
    size_t count = 0, per_gpu_count = series_count_gpu_measurements(pool->series);
    for (size_t i = 0; i < pool->gpu_indices.count; i++)
        for (size_t measurement = pool->size; measurement < per_gpu_count;
             measurement += pool->series->size_count)
            count +=
                pool->series->status[pool->gpu_indices.items[i] * per_gpu_count + measurement] !=
                STATUS_ABSENT;
    return count;
}

bool gpu_set_find_main_pool(const struct gpu_set *set, const struct series *series,
                            struct pool *pool) {
    size_t max_count = 0;
    for (size_t size = 0; size < series->size_count; size++) {
        struct pool candidate;
        if (gpu_set_find_pool(set, series, series->sizes[size], &candidate) &&
            count_requested_measurements(&candidate) >= max_count) {
            *pool = candidate;
            max_count = count_requested_measurements(pool);
        }
    }
    return max_count;
}

struct pool pool_select_headline(struct pool pool) {
    const struct series *series = pool.series;
    if (!series->target_kind)
        return pool;
    if (series->target_kind == TARGET_ROUND)
        return pool_select_variant(series, pool.gpu_indices, DIRECTION_SEND, pool.size);
    struct pool headline = pool_select_variant(series, pool.gpu_indices, 0, pool.size);
    /* Distances ascend from variant 1, and variant 0 is the unknown link or distance. */
    for (size_t variant = 1; variant < pool_count_variants(series); variant++) {
        struct pool candidate = pool_select_variant(series, pool.gpu_indices, variant, pool.size);
        if (series->target_kind == TARGET_NUMA_NODE && pool_is_measured(&candidate))
            return candidate;
        if (pool_count_samples(&candidate) > pool_count_samples(&headline))
            headline = candidate;
    }
    return headline;
}

double gpu_set_get_node_total(const struct gpu_set *set, const struct pool *pool) {
    const struct series *series = pool->series;
    float *totals = alloc_nans(set->gpu_indices.count);
    size_t count = 0;
    for (size_t i = 0; series->node_total && i < set->gpu_indices.count;
         i += gpu_set_slice_node(set, i).gpu_indices.count)
        totals[count++] =
            series->node_total[(size_t)gpu_set_get_record(set, i)->node_index * series->size_count +
                               pool->size];
    double median = stats_select_median(totals, count);
    free(totals);
    return median;
}

double gpu_set_get_limit(const struct gpu_set *set, const struct pool *pool) {
    if (pool_is_cached(pool) && series_is_in_family(pool->series, "device"))
        return limits_get_memory_rate(
            &set->survey->gpus[series_get_gpu_index(pool->series, pool_find_slowest(pool))]);
    return pool_compute_aux_median(pool, AUX_LIMIT);
}

struct sample_summary pool_summarize(const struct pool *pool) {
    struct sample_summary summary;
    pool_compute_quantiles(pool, summary.quantiles);
    const float *median = &summary.quantiles[QUANTILE_MEDIAN];
    summary.median = *median;
    summary.best = summary.quantiles[pool->series->latency ? 0 : QUANTILE_COUNT - 1];
    bool has_spread = median[1] > median[-1] || pool_count_samples(pool) > 1;
    summary.spread = has_spread ? (median[1] - median[-1]) / summary.median : NAN;
    return summary;
}

bool pool_is_cached(const struct pool *pool) {
    return pool_compute_aux_median(pool, AUX_CACHE_RESIDENT) > 0;
}

size_t pool_find_slowest(const struct pool *pool) {
    double direction = pool->series->latency ? -1 : 1, worst = INFINITY;
    size_t slowest = 0;
    for (size_t position = 0, measurement = 0; pool_get_next(pool, &position, &measurement);)
        if (direction * series_get_median(pool->series, measurement) < worst) {
            worst = direction * series_get_median(pool->series, measurement);
            slowest = measurement;
        }
    return slowest;
}

double pool_convert_to_seconds(const struct pool *pool, double value) {
    if (pool->series->latency)
        return 1e-9 * value;
    return 1e-9 * series_get_byte_multiplier(pool->series) * (double)pool_get_bytes(pool) / value;
}

struct short_string pool_format_value(const struct pool *pool, double value) {
    return pool->series->latency ? format_duration(pool_convert_to_seconds(pool, value))
                                 : format_number(value);
}

bool series_is_in_family(const struct series *series, const char *family) {
    const struct mode *mode = mode_find(series->name);
    const char *series_family = mode && !(mode->flags & MODE_LATENCY) ? mode_get_family(mode) : "";
    if (series->target_kind || series->latency)
        series_family = series->target_kind ? series_get_section(series)->name : "latency";
    return strcmp(series_family, family) == 0;
}
