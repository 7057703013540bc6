/* Queries on a series of rounds between nodes. */
#include "model/network.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/order.h"
#include "model/modes.h"
#include "model/stats.h"

bool network_has_pairs(const struct series *series) {
    const struct mode *mode =
        series->target_kind == TARGET_ROUND ? mode_find(series->name) : nullptr;
    return mode && mode->path == PATH_NETWORK &&
           !(mode->flags & (MODE_COLLECTIVE | MODE_WITHIN_NODE)) &&
           series->latency == mode_get_series_shape(mode).latency;
}

struct round_result network_get_round(const struct series *series, size_t gpu_index, size_t round,
                                      size_t size) {
    struct subject subject = {gpu_index, round};
    size_t measurement = series_get_index(series, subject, 0, size), count = series->sample_count;
    int32_t reference = series->reference_partner ? series->reference_partner[measurement] : -1;
    struct round_result result = {
        measurement,
        series->status[measurement],
        series_get_reach(series, measurement),
        series_get_partner(series, subject),
        {NAN, NAN},
        reference >= 0 && reference < INT32_MAX / 2 ? (int32_t)series->gpu_count + reference : -1};
    if (result.status != STATUS_OK)
        return result;
    /* A run plans its next round before the series is summarized. */
    result.medians[DIRECTION_SEND] =
        series->is_summarized ? series_get_median(series, measurement)
                              : stats_compute_median(series->values + measurement * count, count);
    result.medians[DIRECTION_RECEIVE] = series_get_aux(series, AUX_RECEIVED, measurement);
    return result;
}

size_t network_find_largest_size(const struct series *series, size_t gpu_index) {
    size_t attempted_size = 0;
    for (size_t size = series->size_count; --size;)
        for (size_t round = 0; round < series->target_count; round++) {
            size_t measurement =
                series_get_index(series, (struct subject){gpu_index, round}, 0, size);
            if (series->status[measurement] == STATUS_OK)
                return size;
            attempted_size = !attempted_size && series->status[measurement] != STATUS_ABSENT
                                 ? size
                                 : attempted_size;
        }
    return series_has_result(series, gpu_index) ? 0 : attempted_size;
}

void network_get_best_rates(const struct series *series, size_t gpu_index, bool is_nvlink,
                            float best[DIRECTION_COUNT]) {
    size_t size = network_find_largest_size(series, gpu_index);
    best[DIRECTION_SEND] = best[DIRECTION_RECEIVE] = NAN;
    for (size_t round = 0; round < series->target_count; round++) {
        struct round_result result = network_get_round(series, gpu_index, round, size);
        for (int direction = 0;
             (result.reach == REACH_NVLINK) == is_nvlink && direction < DIRECTION_COUNT;
             direction++)
            best[direction] =
                (series->latency ? fminf : fmaxf)(best[direction], result.medians[direction]);
    }
}

size_t network_find_best_round(const struct series *series, size_t gpu_index, size_t size,
                               enum direction direction) {
    size_t best_round = SIZE_MAX;
    float best = NAN;
    for (int is_nvlink = 0; is_nvlink < 2 && best_round == SIZE_MAX; is_nvlink++)
        for (size_t round = 0; round < series->target_count; round++) {
            struct round_result result = network_get_round(series, gpu_index, round, size);
            float value = series->latency ? -result.medians[direction] : result.medians[direction];
            if ((result.reach == REACH_NVLINK) == is_nvlink && !isnan(value) && !(value <= best)) {
                best = value;
                best_round = round;
            }
        }
    return best_round;
}

static int compare_by_topology(const void *left, const void *right, void *context) {
    const struct survey *survey = context;
    const struct gpu_record *a = &survey->gpus[*(const size_t *)left],
                            *b = &survey->gpus[*(const size_t *)right];
    if (a->node_index != b->node_index) {
        const struct gpu_record *x = &survey->gpus[survey->nodes[a->node_index]],
                                *y = &survey->gpus[survey->nodes[b->node_index]];
        ORDER_BY(strcmp(x->model, y->model), 0);
        ORDER_BY(strverscmp(x->switches, y->switches), 0);
        return strverscmp(x->node, y->node);
    }
    ORDER_BY(a->slot, b->slot);
    return (a > b) - (a < b);
}

static int compare_by_rail(const void *left, const void *right, void *context) {
    const struct survey *survey = context;
    ORDER_BY(survey->gpus[*(const size_t *)left].slot, survey->gpus[*(const size_t *)right].slot);
    return compare_by_topology(left, right, context);
}

static size_t *sort_gpus(const struct survey *survey,
                         int (*compare)(const void *, const void *, void *)) {
    size_t *gpu_indices = alloc_zeroed(survey->gpu_count, sizeof *gpu_indices);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        gpu_indices[gpu_index] = gpu_index;
    qsort_r(gpu_indices, survey->gpu_count, sizeof *gpu_indices, compare, (void *)survey);
    return gpu_indices;
}

size_t *network_sort_by_topology(const struct survey *survey) {
    return sort_gpus(survey, compare_by_topology);
}

size_t *network_sort_by_rail(const struct survey *survey) {
    return sort_gpus(survey, compare_by_rail);
}

struct index_span network_get_rail(const struct survey *survey, const size_t *rails, size_t first) {
    size_t end = first;
    while (end < survey->gpu_count &&
           survey->gpus[rails[end]].slot == survey->gpus[rails[first]].slot)
        end++;
    return (struct index_span){rails + first, end - first};
}

struct nic_names network_format_nic_names(const struct gpu_record *gpu) {
    struct nic_names names = {""};
    for (int i = 0, length = 0; i < gpu->network.nic_count; i++)
        length += snprintf(names.string + length, sizeof names.string - (size_t)length, "%s%s",
                           i ? "+" : "", gpu->network.nics[i].name);
    return names;
}

void network_summarize(const struct survey *survey, struct series *series) {
    free(series->best);
    series->best = alloc_nans(survey->gpu_count * DIRECTION_COUNT);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        float *best = series->best + gpu_index * DIRECTION_COUNT;
        network_get_best_rates(series, gpu_index, false, best);
        if (isnan(best[DIRECTION_SEND]))
            network_get_best_rates(series, gpu_index, true, best);
    }
    network_set_expected_rates(survey, series);
}
