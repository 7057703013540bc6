/* The tables of peer copies: a summary for each type of link, and matrices. */
#include <stdlib.h>

#include "base/alloc.h"
#include "print/sections.h"

enum { MATRICES_MAX = 2, MATRIX_GPUS_MAX = 16 };

void table_add_pool_rows(struct table *table, const struct gpu_set *set,
                         const struct pool *main_pool, int variant_count, bool show_all,
                         void (*add_row)(struct table *, const struct gpu_set *,
                                         const struct pool *)) {
    struct pool pool = *main_pool;
    for (pool.size = 0; pool.size < pool.series->size_count; pool.size++)
        for (pool.variant = 0; pool.variant < variant_count; pool.variant++)
            if (size_is_listed(main_pool, pool.size, show_all) && pool_is_measured(&pool))
                add_row(table, set, &pool);
}

void table_add_pair_columns(struct table *table, const struct gpu_set *set, const struct pool *pool,
                            const char *type) {
    const struct series *series = pool->series;
    struct sample_summary summary = pool_summarize(pool);
    table_add_string(table, series->name);
    table_add_string(table, string_format_bytes(pool_get_bytes(pool)).string);
    table_add_string(table, type);
    table_add_formatted(table, "%s%s", pool_format_value(pool, summary.median).string,
                        series->latency ? "" : " GB/s");
    table_add_string(table, format_percent(summary.spread).string);
    table_add_string(table, format_percent(summary.median / gpu_set_get_limit(set, pool)).string);
}

static void add_summary(struct table *table, const struct gpu_set *set, const struct pool *pool) {
    const struct series *series = pool->series;
    size_t measurement = pool_find_slowest(pool);
    table_add_pair_columns(table, set, pool, link_names[pool->variant]);
    table_add_string(table, pool_format_value(pool, series_get_median(series, measurement)).string);
    int32_t peer_index = *series_get_target(series, series_get_key(series, measurement).subject);
    table_add_formatted(table, "%s with %s",
                        format_gpu_name(set->survey, series_get_gpu_index(series, measurement),
                                        gpu_set_count_nodes(set) > 1)
                            .string,
                        peer_index < 0
                            ? "another"
                            : format_gpu_name(set->survey, (size_t)peer_index, false).string);
}

/* The GPU number of the peer in `slot`, or -1 if the node has no such slot. */
static int32_t get_peer_number(const struct gpu_set *node, struct pool pool, size_t slot) {
    struct index_span node_gpus =
        gpu_partition_get(node->nodes, (size_t)gpu_set_get_record(node, 0)->node_index);
    for (size_t i = 0; i < node_gpus.count; i++)
        if (node->survey->gpus[node_gpus.items[i]].slot == (int32_t)slot)
            return gpu_record_get_number(&node->survey->gpus[node_gpus.items[i]]);
    pool.target_index = slot;
    return pool_is_measured(&pool) ? (int32_t)slot : -1;
}

static void print_matrix(FILE *out, const struct gpu_set *node, struct pool pool,
                         const char *title_suffix) {
    const struct series *series = pool.series;
    struct table table = table_create("<with GPU");
    size_t *slots = alloc_zeroed(series->target_count, sizeof *slots), count = 0;
    pool.gpu_indices = node->gpu_indices;
    for (size_t slot = 0; slot < series->target_count; slot++)
        if (get_peer_number(node, pool, slot) >= 0) {
            table_add_column(&table, format_integer(get_peer_number(node, pool, slot)).string);
            slots[count++] = slot;
        }
    for (size_t i = 0; i < node->gpu_indices.count; i++) {
        table_add_string(&table,
                         format_gpu_name(node->survey, node->gpu_indices.items[i], false).string);
        for (size_t k = 0; k < count; k++) {
            size_t measurement = series_get_index(
                series, (struct subject){node->gpu_indices.items[i], slots[k]}, 0, pool.size);
            enum status status = series->status[measurement];
            if (status == STATUS_OK)
                table_add_string(
                    &table,
                    pool_format_value(&pool, series_get_median(series, measurement)).string);
            else
                table_add_string(&table, status == STATUS_ABSENT ? "." : status_names[status]);
        }
    }
    table_print(&table, out, "%s on %s%s%s", series->name, gpu_set_get_record(node, 0)->node,
                title_suffix, series->latency ? "" : ", GB/s");
    free(slots);
}

static void print_worst_matrix(FILE *out, const struct gpu_set *set, const struct pool *pool) {
    size_t first = 0;
    int32_t worst =
        set->survey->gpus[series_get_gpu_index(pool->series, pool_find_slowest(pool))].node_index;
    while (gpu_set_get_record(set, first)->node_index != worst)
        first++;
    struct gpu_set node = gpu_set_slice_node(set, first);
    print_matrix(out, &node, *pool,
                 node.gpu_indices.count < set->gpu_indices.count ? ", which has the slowest pair"
                                                                 : "");
}

void print_pairs(FILE *out, const struct gpu_set *set, bool show_all) {
    struct table table = table_create("<mode|size|<link|median|spread|of limit|slowest|<");
    struct pool *pools = alloc_zeroed(set->survey->series_count, sizeof *pools);
    size_t count = 0;
    for (size_t i = 0; i < set->survey->series_count; i++) {
        const struct series *series = set->survey->series[i];
        if (series_is_in_family(series, "pairs") &&
            gpu_set_find_main_pool(set, series, &pools[count]))
            table_add_pool_rows(&table, set, &pools[count++], LINK_COUNT, show_all, add_summary);
    }
    table_print(&table, out, "Between two GPUs");
    for (size_t i = 0; i < count; i++)
        if (show_all || (i < MATRICES_MAX && gpu_set_get_node_size(set) <= MATRIX_GPUS_MAX))
            print_worst_matrix(out, set, &pools[i]);
    free(pools);
}
