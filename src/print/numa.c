/* The tables of the NUMA modes. */
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "model/modes.h"
#include "print/sections.h"

enum { MATRIX_NODES_MAX = 8 };

static const char *const distance_labels[DISTANCE_COUNT] = {[DISTANCE_UNKNOWN] = "unknown",
                                                            [DISTANCE_NEAR] = "next to the GPU",
                                                            [DISTANCE_SAME_SOCKET] = "same socket",
                                                            [DISTANCE_OTHER_SOCKET] =
                                                                "other socket",
                                                            [DISTANCE_NO_CPUS] = "without CPUs"};

static bool is_copy(const struct series *series) {
    const struct mode *mode = mode_find(series->name);
    return !mode || mode->path != PATH_HOST_MEMORY;
}

static int32_t get_numa_node(const struct series *series, size_t measurement) {
    return *series_get_target(series, series_get_key(series, measurement).subject);
}

static void add_summary(struct table *table, const struct gpu_set *set,
                        const struct pool *input_pool) {
    struct pool pool = *input_pool;
    const struct series *series = pool.series;
    struct sample_summary summary = pool_summarize(&pool);
    size_t measurement = pool_find_slowest(&pool),
           gpu_index = series_get_gpu_index(series, measurement);
    table_add_string(table, series->name);
    table_add_string(table, string_format_bytes(pool_get_bytes(&pool)).string);
    if (is_copy(series))
        table_add_string(table, distance_labels[pool.variant]);
    else
        table_add_formatted(table, "by %s of its CPUs",
                            format_integer(pool_compute_aux_median(&pool, AUX_THREADS)).string);
    table_add_string(table, format_number(summary.median).string);
    table_add_string(table, format_percent(summary.spread).string);
    bool is_remote = pool.variant != DISTANCE_NEAR;
    pool.variant = DISTANCE_NEAR;
    table_add_string(
        table, is_remote ? format_percent(summary.median / pool_compute_median(&pool)).string : "");
    bool has_several = series->target_count > 1 ||
                       (is_copy(series) ? set->gpu_indices.count : gpu_set_count_nodes(set)) > 1;
    table_add_string(
        table, has_several ? format_number(series_get_median(series, measurement)).string : "");
    if (has_several)
        table_add_formatted(
            table, "%s, node %d",
            is_copy(series)
                ? format_gpu_name(set->survey, gpu_index, gpu_set_count_nodes(set) > 1).string
                : set->survey->gpus[gpu_index].node,
            get_numa_node(series, measurement));
    else
        table_add_string(table, "");
}

static void print_summaries(FILE *out, const struct gpu_set *set, bool show_all) {
    struct table table = table_create("<mode|size|<NUMA node|GB/s|spread|of near|slowest|<");
    for (size_t i = 0; i < set->survey->series_count; i++) {
        const struct series *series = set->survey->series[i];
        struct pool main_pool;
        if (series->target_kind == TARGET_NUMA_NODE &&
            gpu_set_find_main_pool(set, series, &main_pool))
            table_add_pool_rows(&table, set, &main_pool, DISTANCE_COUNT, show_all, add_summary);
    }
    table_print(&table, out, "NUMA nodes");
}

/* The NUMA node at `target_index`, or -1 if none of the GPUs has that target. */
static int32_t find_numa_node(const struct gpu_set *set, const struct series *series,
                              size_t target_index) {
    int32_t numa_node = -1;
    for (size_t i = 0; i < set->gpu_indices.count && numa_node < 0; i++)
        numa_node =
            *series_get_target(series, (struct subject){set->gpu_indices.items[i], target_index});
    return numa_node;
}

static void add_matrix_row(struct table *table, const struct gpu_set *set, const struct pool *pool,
                           size_t gpu_index) {
    const struct series *series = pool->series;
    table_add_string(table, is_copy(series) ? format_gpu_name(set->survey, gpu_index, false).string
                                            : "its CPUs");
    for (size_t target_index = 0; target_index < series->target_count; target_index++) {
        size_t measurement =
            series_get_index(series, (struct subject){gpu_index, target_index}, 0, pool->size);
        bool is_near =
            is_copy(series) && series_get_aux(series, AUX_DISTANCE, measurement) == DISTANCE_NEAR;
        if (find_numa_node(set, series, target_index) >= 0)
            table_add_formatted(table, "%s%s",
                                series->status[measurement] == STATUS_OK
                                    ? format_number(series_get_median(series, measurement)).string
                                    : "-",
                                is_near ? "<" : " ");
    }
}

static void print_matrix(FILE *out, const struct gpu_set *set, const struct series *series) {
    struct pool pool;
    if (!gpu_set_find_main_pool(set, series, &pool))
        return;
    struct table table = table_create("<");
    for (size_t target_index = 0; target_index < series->target_count; target_index++)
        if (find_numa_node(set, series, target_index) >= 0) {
            char *header = string_format("node %d ", find_numa_node(set, series, target_index));
            table_add_column(&table, header);
            free(header);
        }
    for (size_t i = 0; i < set->gpu_indices.count; i++)
        if (series_has_result(series, set->gpu_indices.items[i]))
            add_matrix_row(&table, set, &pool, set->gpu_indices.items[i]);
    table_print(&table, out, "%s on each NUMA node, GB/s%s", series->name,
                is_copy(series) ? "; < marks those next to the GPU" : "");
}

void print_numa(FILE *out, const struct gpu_set *set, bool show_all) {
    print_summaries(out, set, show_all);
    for (size_t i = 0; gpu_set_count_nodes(set) == 1 && i < set->survey->series_count; i++) {
        const struct series *series = set->survey->series[i];
        if (series->target_kind == TARGET_NUMA_NODE && series->target_count > 1 &&
            (show_all || series->target_count <= MATRIX_NODES_MAX))
            print_matrix(out, set, series);
    }
}
