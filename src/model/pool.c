/* Pools the measurements of several GPUs. */
#include "model/pool.h"

#include <math.h>
#include <string.h>

#include "base/order.h"
#include "model/modes.h"
#include "model/network.h"
#include "model/stats.h"

struct pool pool_select_all(const struct series *series, struct index_span gpu_indices) {
    return (struct pool){.series = series,
                         .gpu_indices = gpu_indices,
                         .target_index = ALL_TARGETS,
                         .variant = ALL_VARIANTS};
}

size_t pool_count_variants(const struct series *series) {
    if (series->target_kind == TARGET_ROUND)
        return DIRECTION_COUNT;
    return series->target_kind ? section_get_variants(series_get_section(series))->count
                               : series->phase_count;
}

const char *pool_get_variant_name(const struct series *series, size_t variant) {
    if (series->target_kind == TARGET_ROUND)
        return direction_names[variant];
    return series->target_kind ? section_get_variants(series_get_section(series))->names[variant]
                               : phase_names[series->phases[variant]];
}

struct pool pool_select_variant(const struct series *series, struct index_span gpu_indices,
                                size_t variant, size_t size_index) {
    struct pool pool = pool_select_all(series, gpu_indices);
    pool.size = size_index;
    if (series->target_kind == TARGET_ROUND) {
        const struct mode *mode = mode_find(series->name);
        pool.is_best_round = true;
        pool.direction = (enum direction)variant;
        /* The other network modes are symmetric, and have one value. */
        if (variant == DIRECTION_RECEIVE && !(mode && mode->operation == OP_NET_SEND))
            pool.gpu_indices.count = 0;
    } else if (series->target_kind) {
        pool.variant = (int)variant;
    } else {
        pool.phase = variant;
    }
    return pool;
}

static size_t count_targets(const struct pool *pool) {
    return pool->target_index == ALL_TARGETS && !pool->is_best_round ? pool->series->target_count
                                                                     : 1;
}

static int get_variant(const struct series *series, size_t measurement) {
    float variant = series_get_aux(series, series_get_section(series)->variant, measurement);
    return isnan(variant) ? 0 : (int)variant;
}

bool pool_get_next(const struct pool *pool, size_t *position, size_t *measurement) {
    const struct series *series = pool->series;
    size_t target_count = count_targets(pool);
    while (*position < pool->gpu_indices.count * target_count) {
        size_t index = (*position)++;
        struct subject subject = {pool->gpu_indices.items[index / target_count],
                                  pool->target_index};
        if (pool->is_best_round)
            subject.target_index =
                network_find_best_round(series, subject.gpu_index, pool->size, pool->direction);
        else if (pool->target_index == ALL_TARGETS)
            subject.target_index = index % target_count;
        if (subject.target_index >= series->target_count)
            continue;
        *measurement = series_get_index(series, subject, pool->phase, pool->size);
        if (series->status[*measurement] == STATUS_OK &&
            (pool->variant == ALL_VARIANTS || pool->variant == get_variant(series, *measurement)))
            return true;
    }
    return false;
}

bool pool_is_measured(const struct pool *pool) {
    return pool_get_next(pool, &(size_t){}, &(size_t){});
}

/* The measurement in which the partner sent what `measurement` received; SIZE_MAX if none. */
static size_t find_reverse_measurement(const struct series *series, size_t measurement) {
    struct measurement_key key = series_get_key(series, measurement);
    int32_t partner = series_get_partner(series, key.subject);
    struct subject sender = {(size_t)partner, key.subject.target_index};
    if (partner < 0 || series_get_partner(series, sender) != (int32_t)key.subject.gpu_index)
        return SIZE_MAX;
    size_t reverse = series_get_index(series, sender, 0, key.size);
    return series->status[reverse] == STATUS_OK ? reverse : SIZE_MAX;
}

/* The pool's entries in an array of floats, with their number in `*count`. The caller frees them.
 */
static float *gather_values(const struct pool *pool, const struct array *array, size_t *count) {
    const struct series *series = pool->series;
    const float *values = array_get_data(array, series);
    size_t width = array_get_entry_bytes(array, series) / sizeof *values;
    size_t measurements_per_entry = array->extent == PER_CURVE ? series->size_count : 1;
    bool is_reversed = pool->is_best_round && pool->direction == DIRECTION_RECEIVE &&
                       array->entry == ENTRY_SAMPLES;
    float *gathered = alloc_resize(nullptr, pool->gpu_indices.count * count_targets(pool) * width,
                                   sizeof *gathered);
    *count = 0;
    for (size_t position = 0, measurement = 0; pool_get_next(pool, &position, &measurement);) {
        size_t source = is_reversed ? find_reverse_measurement(series, measurement) : measurement;
        if (source != SIZE_MAX) {
            memcpy(gathered + *count, values + source / measurements_per_entry * width,
                   width * sizeof *gathered);
            *count += width;
        } else if (values == series->values) {
            gathered[(*count)++] = series_get_aux(series, AUX_RECEIVED, measurement);
        }
    }
    return gathered;
}

size_t pool_count_samples(const struct pool *pool) {
    size_t count = 0, valid_count = 0;
    float *samples = gather_values(pool, arrays, &count);
    for (size_t i = 0; i < count; i++)
        valid_count += isnan(samples[i]) ? 0 : 1;
    free(samples);
    return valid_count;
}

void pool_compute_quantiles(const struct pool *pool, float quantiles[QUANTILE_COUNT]) {
    size_t count = 0;
    float *samples = gather_values(pool, arrays, &count);
    stats_compute_quantiles(samples, count, quantiles);
    free(samples);
}

double pool_compute_median(const struct pool *pool) {
    return pool_compute_array_median(pool, arrays);
}

double pool_compute_array_median(const struct pool *pool, const struct array *array) {
    if (!array_get_data(array, pool->series))
        return NAN;
    size_t count = 0;
    float *values = array->element == ELEMENT_FLOAT
                        ? gather_values(pool, array, &count)
                        : alloc_nans(pool->gpu_indices.count * count_targets(pool));
    for (size_t position = 0, measurement = 0;
         array->element != ELEMENT_FLOAT && pool_get_next(pool, &position, &measurement);)
        values[count++] = (float)array_get_value(array, pool->series, measurement);
    double median = stats_select_median(values, count);
    free(values);
    return median;
}

double pool_compute_aux_median(const struct pool *pool, enum aux_metric metric) {
    return pool_compute_array_median(pool, array_find_aux(metric));
}

struct costs pool_compute_costs(const struct survey *survey, struct index_span gpu_indices) {
    struct costs costs = {0};
    for (size_t i = 0; i < gpu_indices.count; i++)
        if (survey->gpus[gpu_indices.items[i]].cost_bytes > costs.bytes)
            costs.bytes = survey->gpus[gpu_indices.items[i]].cost_bytes;
    float *values = alloc_nans(gpu_indices.count);
    for (enum cost cost = 0; cost < COST_COUNT; cost++) {
        size_t count = 0;
        for (size_t i = 0; i < gpu_indices.count; i++)
            if (survey->gpus[gpu_indices.items[i]].cost_bytes == costs.bytes)
                values[count++] = (float)survey->gpus[gpu_indices.items[i]].costs[cost];
        costs.seconds[cost] = stats_select_median(values, count);
    }
    free(values);
    return costs;
}

static int compare_by_group(const void *left, const void *right, void *gpus) {
    const struct gpu_record *a = (const struct gpu_record *)gpus + *(const size_t *)left;
    const struct gpu_record *b = (const struct gpu_record *)gpus + *(const size_t *)right;
    ORDER_BY(a->peer_group, b->peer_group);
    ORDER_BY(a->node_index, b->node_index);
    ORDER_BY(a->slot, b->slot);
    return (a > b) - (a < b);
}

struct gpu_partition gpu_partition_by_group(const struct survey *survey) {
    size_t group_count = survey->peer_groups.count, count = 0;
    size_t *gpu_indices = alloc_zeroed(survey->gpu_count, sizeof *gpu_indices);
    size_t *offsets = alloc_zeroed(group_count + 1, sizeof *offsets);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        if (survey->gpus[gpu_index].peer_group >= 0) {
            gpu_indices[count++] = gpu_index;
            offsets[survey->gpus[gpu_index].peer_group + 1]++;
        }
    for (size_t group = 0; group < group_count; group++)
        offsets[group + 1] += offsets[group];
    qsort_r(gpu_indices, count, sizeof *gpu_indices, compare_by_group, survey->gpus);
    return (struct gpu_partition){gpu_indices, offsets};
}
