/* The GPUs that a table describes: those of one node type, of one node, or a single GPU. */
#pragma once

#include "base/string_util.h"
#include "model/pool.h"

struct gpu_set {
    const struct survey *survey;
    const struct gpu_partition *nodes;
    struct index_span gpu_indices; /* the GPUs of one node are adjacent */
};

/* The survey's peer groups, which the output calls node types. They are sorted by descending GPU
 * count, and the first `measured_count` have results. */
struct node_types {
    struct gpu_set *items;
    size_t count, measured_count;
    struct gpu_partition partition;
};

/* The result refers to `survey` and `nodes`. Release it with node_types_free. */
struct node_types node_types_create(const struct survey *survey, const struct gpu_partition *nodes);
void node_types_free(struct node_types *types);

/* Views of `set`: `count` GPUs from position `first`, and the GPUs from `first` that are on the
 * same node. */
struct gpu_set gpu_set_slice(const struct gpu_set *set, size_t first, size_t count);
struct gpu_set gpu_set_slice_node(const struct gpu_set *set, size_t first);
size_t gpu_set_count_nodes(const struct gpu_set *set);

static inline const struct gpu_record *gpu_set_get_record(const struct gpu_set *set, size_t i) {
    return &set->survey->gpus[set->gpu_indices.items[i]];
}

/* The number of GPUs on the first GPU's node, including those outside `set`. */
size_t gpu_set_get_node_size(const struct gpu_set *set);

/* Finds a mode's headline pool: the largest of the sizes requested for the most GPUs, in the first
 * phase that has a result. Returns false if there is no result. */
[[nodiscard]] bool gpu_set_find_main_pool(const struct gpu_set *set, const struct series *series,
                                          struct pool *pool);

/* Finds the pool of size `bytes` in the first phase that has a result. Returns false if there is
 * none. */
[[nodiscard]] bool gpu_set_find_pool(const struct gpu_set *set, const struct series *series,
                                     uint64_t bytes, struct pool *pool);

/* Narrows `pool` to the variant that a single value for its mode reports, since variants are never
 * pooled: each GPU's best sending round between nodes, the nearest NUMA nodes, or the type of link
 * that most pairs have. */
struct pool pool_select_headline(struct pool pool);

/* The median over the set's nodes of their aggregate bandwidth, in GB/s. */
double gpu_set_get_node_total(const struct gpu_set *set, const struct pool *pool);

/* The theoretical peak in GB/s. For a cache-resident size, it is that of the memory behind the
 * cache. */
double gpu_set_get_limit(const struct gpu_set *set, const struct pool *pool);

/* The statistics of a pool's samples that the tables show. */
struct sample_summary {
    float quantiles[QUANTILE_COUNT];
    double median, best;
    double spread; /* interquartile range divided by the median */
};
struct sample_summary pool_summarize(const struct pool *pool);

bool pool_is_cached(const struct pool *pool);

/* The index of the measurement with the worst median. The pool must have a result. */
size_t pool_find_slowest(const struct pool *pool);

static inline uint64_t pool_get_bytes(const struct pool *pool) {
    return pool->series->sizes[pool->size];
}

/* Converts a bandwidth in GB/s or a latency in ns to the seconds of one operation. */
double pool_convert_to_seconds(const struct pool *pool, double value);

/* Formats a bandwidth as a number, or a latency as a duration. */
struct short_string pool_format_value(const struct pool *pool, double value);

static inline size_t series_get_gpu_index(const struct series *series, size_t measurement) {
    return series_get_key(series, measurement).subject.gpu_index;
}

/* A series' family is the name of its section if it has targets, else "latency", else that of
 * mode_get_family. An unknown mode's is "". */
bool series_is_in_family(const struct series *series, const char *family);
