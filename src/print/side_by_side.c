/* Tables that show the median, spread and ratio to the limit for several modes or node types side
 * by side. */
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "model/modes.h"
#include "print/sections.h"

enum { BLOCKS_PER_ROW = 4, MEMBERS_MAX = 12, SLOWEST_SHOWN = 6 };

/* The GPU and mode of a worst result are named only below this ratio to the expected value. */
constexpr double NAMED_RATIO_MAX = 0.95;

#define BLOCK_LEGEND "median, spread, ratio to the limit"

/* Appends one entry with three aligned numbers, for the GPUs of `set` in the mode, phase and size
 * of `pool`. */
static void add_block(struct table *table, const struct gpu_set *set, struct pool pool,
                      bool with_spread) {
    pool.gpu_indices = set->gpu_indices;
    pool = pool_select_headline(pool);
    struct sample_summary summary = pool_summarize(&pool);
    table_add_formatted(
        table, "%s%s%*s%5s", pool_is_cached(&pool) ? "*" : "",
        isnan(summary.median) ? "-" : pool_format_value(&pool, summary.median).string,
        with_spread ? 6 : 0, with_spread ? format_percent(summary.spread).string : "",
        format_percent(summary.median / gpu_set_get_limit(set, &pool)).string);
}

/* A node or a GPU, and its lowest ratio of a result to the verdict's expected value. */
struct member {
    struct gpu_set set;
    double worst_ratio;
    size_t worst_gpu_index;
    const char *worst_mode;
};

static int compare_members(const void *left, const void *right) {
    const struct member *a = left;
    const struct member *b = right;
    if (a->worst_ratio != b->worst_ratio)
        return a->worst_ratio < b->worst_ratio ? -1 : 1;
    return a->set.gpu_indices.items < b->set.gpu_indices.items ? -1 : 1;
}

static void update_worst_result(struct member *member, struct pool pool) {
    const struct series *series = pool.series;
    pool.gpu_indices = member->set.gpu_indices;
    for (size_t position = 0, measurement = 0; pool_get_next(&pool, &position, &measurement);) {
        double ratio = series_get_median(series, measurement) /
                       series_get_aux(series, AUX_EXPECTED, measurement);
        double relative_speed = series->latency ? 1 / ratio : ratio;
        if (relative_speed < member->worst_ratio)
            *member = (struct member){member->set, relative_speed,
                                      series_get_gpu_index(series, measurement), series->name};
    }
}

/* One member for each node with `by_node`, else one for each GPU. The caller frees the array. */
static struct member *list_members(const struct gpu_set *set, bool by_node,
                                   const struct pool *pools, size_t pool_count, size_t *count) {
    struct member *members = alloc_zeroed(set->gpu_indices.count, sizeof *members);
    *count = 0;
    for (size_t i = 0; i < set->gpu_indices.count; i += members[(*count)++].set.gpu_indices.count)
        members[*count] =
            (struct member){.set = by_node ? gpu_set_slice_node(set, i) : gpu_set_slice(set, i, 1),
                            .worst_ratio = INFINITY};
    for (size_t p = 0; p < pool_count; p++)
        for (size_t i = 0; i < *count; i++)
            update_worst_result(&members[i], pools[p]);
    return members;
}

/* Appends two entries. */
static void add_worst(struct table *table, const struct member *member) {
    table_add_string(table, member->worst_mode ? format_percent(member->worst_ratio).string : "");
    if (!(member->worst_ratio < NAMED_RATIO_MAX))
        table_add_string(table, "");
    else if (member->set.gpu_indices.count == 1)
        table_add_string(table, member->worst_mode);
    else
        table_add_formatted(
            table, "%s, %s",
            format_gpu_name(member->set.survey, member->worst_gpu_index, false).string,
            member->worst_mode);
}

static void print_member_table(FILE *out, const struct gpu_set *set, const struct pool *pools,
                               size_t pool_count, bool show_all) {
    bool by_node = gpu_set_count_nodes(set) > 1;
    size_t count = 0;
    struct member *members = list_members(set, by_node, pools, pool_count, &count);
    size_t shown_count = show_all || count <= MEMBERS_MAX ? count : SLOWEST_SHOWN;
    if (shown_count < count)
        qsort(members, count, sizeof *members, compare_members);

    struct table table = table_create(by_node ? "<node" : "<");
    for (size_t p = 0; p < pool_count; p++)
        table_add_column(&table, pools[p].series->name);
    table_add_column(&table, "worst");
    table_add_column(&table, "<");
    for (size_t i = 0; i < shown_count; i++) {
        const struct gpu_set *member = &members[i].set;
        table_add_string(
            &table, by_node
                        ? gpu_set_get_record(member, 0)->node
                        : format_gpu_name(set->survey, member->gpu_indices.items[0], false).string);
        for (size_t p = 0; p < pool_count; p++)
            add_block(&table, member, pools[p], true);
        add_worst(&table, &members[i]);
    }
    const char *noun = by_node ? "node" : "GPU";
    if (shown_count < count)
        table_print(&table, out, "The %zu slowest of %zu %ss: " BLOCK_LEGEND, shown_count, count,
                    noun);
    else
        table_print(&table, out, "By %s: " BLOCK_LEGEND, noun);
    free(members);
}

/* 0 for hardware-limited modes, 1 for the other modes of the quick profile, and 2 for the rest. */
static int get_mode_priority(const struct series *series) {
    const struct mode *mode = mode_find(series->name);
    if (!mode || !(mode->flags & MODE_QUICK))
        return 2;
    return mode->flags & MODE_AT_LIMIT ? 0 : 1;
}

void print_members(FILE *out, const struct gpu_set *set, size_t mode_limit, bool show_all) {
    const struct survey *survey = set->survey;
    struct pool *pools = alloc_zeroed(survey->series_count, sizeof *pools);
    size_t count = 0;
    for (int priority = 0; priority <= 2 && set->gpu_indices.count > 1; priority++)
        for (size_t i = 0; i < survey->series_count && count < mode_limit; i++)
            if (get_mode_priority(survey->series[i]) == priority &&
                survey->series[i]->target_kind <= TARGET_PEER && !survey->series[i]->sustained)
                count += gpu_set_find_main_pool(set, survey->series[i], &pools[count]);
    for (size_t first = 0; first < count; first += BLOCKS_PER_ROW)
        print_member_table(out, set, pools + first,
                           count - first < BLOCKS_PER_ROW ? count - first : BLOCKS_PER_ROW,
                           show_all);
    free(pools);
}

/* Finds the main pool of the first node type that measured the mode. */
static bool find_common_pool(const struct gpu_set *types, size_t count, const struct series *series,
                             struct pool *pool) {
    for (size_t k = 0; k < count; k++)
        if (gpu_set_find_main_pool(&types[k], series, pool))
            return true;
    return false;
}

void print_overview(FILE *out, const struct node_types *types, size_t count) {
    const struct survey *survey = types->items->survey;
    struct table table = table_create("<mode|size");
    for (size_t k = 0; k < count; k++) {
        char name[32];
        snprintf(name, sizeof name, "[%zu]", k + 1);
        table_add_column(&table, name);
    }
    for (size_t i = 0; i < survey->series_count; i++) {
        struct pool pool;
        if (!find_common_pool(types->items, count, survey->series[i], &pool))
            continue;
        table_add_string(&table, pool.series->name);
        table_add_string(&table, string_format_bytes(pool_get_bytes(&pool)).string);
        for (size_t k = 0; k < count; k++)
            add_block(&table, &types->items[k], pool, count <= BLOCKS_PER_ROW);
    }
    table_print(&table, out,
                count <= BLOCKS_PER_ROW ? "By node type: " BLOCK_LEGEND
                                        : "By node type: median, ratio to the limit");
}
