/* Statistics over the measurements of several GPUs. `show`, the file's node and group datasets and
 * the history of a merged file all use these functions, so each statistic has one definition. */
#pragma once

#include "model/arrays.h"
#include "model/gpu_partition.h"

constexpr size_t ALL_TARGETS = SIZE_MAX;
constexpr int ALL_VARIANTS = -1;

/* The successful measurements of some GPUs in one mode, phase and size. */
struct pool {
    const struct series *series;
    struct index_span gpu_indices; /* GPU indices */
    size_t phase, size;            /* indices into the series' `phases` and `sizes` */
    size_t target_index;           /* or ALL_TARGETS */
    int variant; /* the required value of the section's `variant`, or ALL_VARIANTS */
    /* Network modes: selects only each GPU's best round in `direction`. */
    bool is_best_round;
    enum direction direction;
};

/* A pool of every target and variant, at the first phase and size. */
struct pool pool_select_all(const struct series *series, struct index_span gpu_indices);

/* The *variants* of a series are never pooled with each other in a reported value. They are its
 * phases, link kinds or NUMA distances or, in a network mode, the directions of each GPU's best
 * round: a slower round shows the partner's rate, not the GPU's. */
size_t pool_count_variants(const struct series *series);
const char *pool_get_variant_name(const struct series *series, size_t variant);
struct pool pool_select_variant(const struct series *series, struct index_span gpu_indices,
                                size_t variant, size_t size_index);

/* Sets `*measurement` to the next measurement; false after the last. `*position` starts at 0. */
bool pool_get_next(const struct pool *pool, size_t *position, size_t *measurement);
bool pool_is_measured(const struct pool *pool);
size_t pool_count_samples(const struct pool *pool);

/* Of the pooled samples; NaN for an empty pool. The samples of DIRECTION_RECEIVE are those that the
 * partner sent or, if a merge has dropped the partner, AUX_RECEIVED as one sample. */
void pool_compute_quantiles(const struct pool *pool, float quantiles[QUANTILE_COUNT]);
double pool_compute_median(const struct pool *pool);
/* The median of an array, or of an aux metric, over the measurements; NaN if none has a value. */
double pool_compute_array_median(const struct pool *pool, const struct array *array);
double pool_compute_aux_median(const struct pool *pool, enum aux_metric metric);

/* The median one-off costs of the GPUs that timed the largest buffer. */
struct costs {
    int64_t bytes;
    double seconds[COST_COUNT];
};
struct costs pool_compute_costs(const struct survey *survey, struct index_span gpu_indices);

/* The GPUs of each peer group, by node and slot. Free it with gpu_partition_free. */
struct gpu_partition gpu_partition_by_group(const struct survey *survey);
