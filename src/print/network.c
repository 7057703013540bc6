/* The results of the NCCL modes: tables for `show`, and lines for a run's summary. */
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/order.h"
#include "model/modes.h"
#include "model/network.h"
#include "print/sections.h"

constexpr size_t ENDPOINTS_SHOWN_MAX = 16;
constexpr size_t SLOWEST_SHOWN = 6;

static bool has_mode_flag(const struct series *series, unsigned flag) {
    const struct mode *mode = mode_find(series->name);
    return mode && mode->flags & flag;
}

static const char *describe_partners(const struct pool *pool) {
    static const char *const labels[REACH_COUNT] = {
        [REACH_NEAR] = "near",          [REACH_AGAIN] = "retest",       [REACH_FAR] = "far",
        [REACH_ACROSS] = "other slots", [REACH_NVLINK] = "over NVLink", [REACH_ALL] = "all",
        [REACH_SAME_NIC] = "same NIC"};
    if (!has_mode_flag(pool->series, MODE_COLLECTIVE))
        return pool->is_best_round ? "best partner" : labels[pool->variant];
    if (!has_mode_flag(pool->series, MODE_WITHIN_NODE))
        return "the whole job";
    return pool_compute_aux_median(pool, AUX_MULTICAST) == MULTICAST_USED ? "its node, NVLS"
                                                                          : "its node";
}

static void add_pool_row(struct table *table, const struct gpu_set *set, const struct pool *pool) {
    const struct series *series = pool->series;
    size_t slowest = pool_find_slowest(pool), gpu_index = series_get_gpu_index(series, slowest);
    int32_t partner = series_get_partner(series, series_get_key(series, slowest).subject);
    bool names_node =
        partner < 0 && has_mode_flag(series, MODE_WITHIN_NODE) && gpu_set_count_nodes(set) > 1;
    table_add_pair_columns(table, set, pool, describe_partners(pool));
    table_add_string(table, format_number(pool_compute_aux_median(pool, AUX_LINK_EXPECTED)).string);
    table_add_string(table, partner >= 0 || names_node
                                ? pool_format_value(pool, series_get_median(series, slowest)).string
                                : "");
    if (partner >= 0)
        table_add_formatted(table, "%s to %s", format_gpu_name(set->survey, gpu_index, true).string,
                            format_gpu_name(set->survey, (size_t)partner, true).string);
    else
        table_add_string(table, names_node ? set->survey->gpus[gpu_index].node : "");
}

/* The headline row already has a collective's only variant. */
static void add_any_variant_row(struct table *table, const struct gpu_set *set,
                                const struct pool *pool) {
    if (pool->variant != REACH_ALL ||
        pool_get_bytes(pool) != pool->series->sizes[pool->series->size_count - 1])
        add_pool_row(table, set, pool);
}

/* Near rounds and retests include slow partners, so by default the headline row replaces them. */
static void add_distinct_variant_row(struct table *table, const struct gpu_set *set,
                                     const struct pool *pool) {
    if (pool->variant != REACH_NEAR && pool->variant != REACH_AGAIN)
        add_any_variant_row(table, set, pool);
}

static void print_summaries(FILE *out, const struct gpu_set *set, bool all, bool is_within_node) {
    struct table table =
        table_create("<mode|size|<partners|median|spread|of limit|expected|slowest|<");
    for (size_t i = 0; i < set->survey->series_count; i++) {
        const struct series *series = set->survey->series[i];
        struct pool main_pool;
        if (series->target_kind != TARGET_ROUND ||
            has_mode_flag(series, MODE_WITHIN_NODE) != is_within_node ||
            !gpu_set_find_main_pool(set, series, &main_pool))
            continue;
        struct pool headline = pool_select_headline(main_pool);
        add_pool_row(&table, set, &headline);
        table_add_pool_rows(&table, set, &main_pool, REACH_COUNT, all,
                            all ? add_any_variant_row : add_distinct_variant_row);
    }
    table_print(&table, out, "%s, through NCCL",
                is_within_node ? "Within a node" : "Between nodes");
}

/* Returns nullptr unless the mode has been summarised. */
static const struct series *find_series(const struct survey *survey, const char *name) {
    const struct series *series = survey_find_series(survey, name);
    return series && series->best ? series : nullptr;
}

static float get_best_value(const struct series *series, size_t gpu_index,
                            enum direction direction) {
    return series ? series->best[gpu_index * DIRECTION_COUNT + direction] : NAN;
}

/* A survey of single nodes has only the loopback. */
static const struct series *find_unidirectional_series(const struct survey *survey) {
    const struct series *series = find_series(survey, "net_send");
    return series ? series : find_series(survey, "nic_loopback");
}

/* Sorts the slowest first, and before them those without a result. */
static int compare_by_rate(const void *left, const void *right, void *series) {
    float rates[2];
    const size_t gpu_indices[] = {*(const size_t *)left, *(const size_t *)right};
    for (int i = 0; i < 2; i++)
        rates[i] = fmaxf(0, fminf(get_best_value(series, gpu_indices[i], DIRECTION_SEND),
                                  get_best_value(series, gpu_indices[i], DIRECTION_RECEIVE)));
    ORDER_BY(rates[0], rates[1]);
    ORDER_BY(gpu_indices[0], gpu_indices[1]);
    return 0;
}

static void add_endpoint_row(struct table *table, const struct survey *survey, size_t gpu_index) {
    const struct network_path *path = &survey->gpus[gpu_index].network;
    float duplex = get_best_value(find_series(survey, "net_duplex"), gpu_index, DIRECTION_SEND),
          latency = get_best_value(find_series(survey, "net_latency"), gpu_index, DIRECTION_SEND);
    table_add_string(table, format_gpu_name(survey, gpu_index, true).string);
    table_add_string(table, network_format_nic_names(&survey->gpus[gpu_index]).string);
    table_add_string(table, format_integer(path->nic_count ? path->nics->rate : NAN).string);
    table_add_string(table, path->transport == NET_SOCKETS ? "sockets"
                            : path->gpudirect == 1         ? "GPUDirect"
                            : path->gpudirect == 0         ? "RDMA through the host"
                                                           : "");
    for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++)
        table_add_string(table, format_number(get_best_value(find_unidirectional_series(survey),
                                                             gpu_index, direction))
                                    .string);
    table_add_string(table, format_number(duplex).string);
    table_add_string(table, format_duration(1e-9 * latency).string);
}

static void print_endpoints(FILE *out, const struct gpu_set *set, bool all) {
    struct table table =
        table_create("<endpoint|<NIC|Gbit/s|<transport|send|receive|duplex|latency");
    size_t *gpu_indices = alloc_zeroed(set->gpu_indices.count, sizeof *gpu_indices), count = 0;
    for (size_t i = 0; i < set->gpu_indices.count; i++)
        if (gpu_set_get_record(set, i)->network.nic_count)
            gpu_indices[count++] = set->gpu_indices.items[i];
    bool shows_all = count <= ENDPOINTS_SHOWN_MAX || (all && gpu_set_count_nodes(set) == 1);
    if (!shows_all)
        qsort_r(gpu_indices, count, sizeof *gpu_indices, compare_by_rate,
                (void *)find_unidirectional_series(set->survey));
    for (size_t i = 0; i < (shows_all ? count : SLOWEST_SHOWN); i++)
        add_endpoint_row(&table, set->survey, gpu_indices[i]);
    if (shows_all)
        table_print(&table, out, "Each GPU with its best partner, GB/s");
    else
        table_print(&table, out, "The %zu slowest of %zu GPUs with their best partners, GB/s",
                    SLOWEST_SHOWN, count);
    free(gpu_indices);
}

void print_network(FILE *out, const struct gpu_set *set, bool all) {
    print_summaries(out, set, all, true);
    print_summaries(out, set, all, false);
    print_endpoints(out, set, all);
}

/* Prints the all-reduce over the job or, if there is none, that within nodes. */
void print_allreduce(FILE *out, const struct survey *survey) {
    const struct series *series = find_series(survey, "net_allreduce");
    struct gpu_partition nodes = gpu_partition_by_node(survey);
    struct gpu_set set = {survey, &nodes, {nodes.gpu_indices, survey->gpu_count}};
    struct pool pool;
    series = series ? series : find_series(survey, "node_allreduce");
    if (series && gpu_set_find_main_pool(&set, series, &pool)) {
        pool = pool_select_headline(pool);
        size_t gpu_count = (size_t)fmax(0, pool_compute_aux_median(&pool, AUX_PARTNERS)) + 1;
        double expected = pool_compute_aux_median(&pool, AUX_LINK_EXPECTED);
        fprintf(out, "  All-reduce of %s over %s: %s GB/s of bus bandwidth",
                string_format_bytes(pool_get_bytes(&pool)).string,
                format_count(gpu_count, "GPU").string,
                format_number(pool_compute_median(&pool)).string);
        if (!isnan(expected))
            fprintf(out, "; expected %s", format_number(expected).string);
        fputc('\n', out);
    }
    gpu_partition_free(&nodes);
}
