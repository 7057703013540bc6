/* The tables with a row for each mode and size, one for each family of modes. */
#include <math.h>

#include "base/alloc.h"
#include "model/modes.h"
#include "print/sections.h"

/* One mode at one size. */
struct mode_row {
    const struct gpu_set *set;
    struct pool pool;
    struct sample_summary summary;
};

typedef void row_filler(struct table *table, const struct mode_row *mode_row);

struct mode_table {
    const char *family, *title, *headers;
    row_filler *fill;
};

static void add_name(struct table *table, const struct mode_row *mode_row) {
    table_add_string(table, mode_row->pool.series->name);
    table_add_string(table, string_format_bytes(pool_get_bytes(&mode_row->pool)).string);
}

static void add_time(struct table *table, double seconds) {
    table_add_string(table, format_duration(seconds).string);
}

static double get_median_seconds(const struct mode_row *mode_row) {
    return pool_convert_to_seconds(&mode_row->pool, mode_row->summary.median);
}

/* The median of the together phase. NaN if it duplicates the solo phase, as on a node with one GPU.
 */
static double get_together_median(const struct mode_row *mode_row) {
    struct pool pool = mode_row->pool;
    if (series_find_phase(pool.series, PHASE_TOGETHER) != 1)
        return NAN;
    pool.phase = 1;
    double median = pool_compute_median(&pool);
    return gpu_set_get_node_size(mode_row->set) > 1 || median != mode_row->summary.median ? median
                                                                                          : NAN;
}

/* Appends two entries: the slowest GPU's median and its name. */
static void add_slowest(struct table *table, const struct mode_row *mode_row, bool as_time) {
    const struct gpu_set *set = mode_row->set;
    bool is_found = set->gpu_indices.count > 1 && pool_is_measured(&mode_row->pool);
    size_t measurement = pool_find_slowest(&mode_row->pool),
           gpu_index = series_get_gpu_index(mode_row->pool.series, measurement);
    double median = is_found ? series_get_median(mode_row->pool.series, measurement) : NAN;
    bool with_node = gpu_set_slice_node(set, 0).gpu_indices.count < set->gpu_indices.count;
    table_add_string(
        table, as_time ? format_duration(pool_convert_to_seconds(&mode_row->pool, median)).string
                       : format_number(median).string);
    table_add_string(table,
                     is_found ? format_gpu_name(set->survey, gpu_index, with_node).string : "");
}

/* The host-side duration of a single GPU's operation that is timed with CUDA events, or NaN. */
static double get_host_seconds(const struct mode_row *mode_row) {
    const struct mode *mode = mode_find(mode_row->pool.series->name);
    if (mode_row->set->gpu_indices.count > 1 || !mode || mode->flags & MODE_HOST_CLOCK)
        return NAN;
    return pool_compute_array_median(&mode_row->pool, array_find("host_time"));
}

static void add_remark(struct table *table, const struct mode_row *mode_row) {
    double partner_count = pool_compute_aux_median(&mode_row->pool, AUX_PARTNERS);
    if (partner_count >= 0)
        table_add_formatted(
            table, "%.0f of %s", floor(partner_count),
            format_count(gpu_set_get_node_size(mode_row->set) - 1, "partner").string);
    else
        table_add_string(table, pool_is_cached(&mode_row->pool) ? "cache-resident" : "");
}

#define RATE_HEADERS                                                                               \
    "<mode|size|GB/s|spread|of limit|together|node total|best time|median time|host clock|"        \
    "slowest|<|<"

static void fill_rate(struct table *table, const struct mode_row *mode_row) {
    bool is_device_local = series_is_in_family(mode_row->pool.series, "device") &&
                           gpu_set_get_record(mode_row->set, 0)->sharing_rank_count <= 1;
    bool is_contended = gpu_set_get_node_size(mode_row->set) > 1 && !is_device_local;
    add_name(table, mode_row);
    table_add_string(table, isnan(mode_row->summary.median)
                                ? "-"
                                : format_number(mode_row->summary.median).string);
    table_add_string(table, format_percent(mode_row->summary.spread).string);
    table_add_string(table, format_percent(mode_row->summary.median /
                                           gpu_set_get_limit(mode_row->set, &mode_row->pool))
                                .string);
    table_add_string(table, format_number(get_together_median(mode_row)).string);
    table_add_string(
        table, is_contended
                   ? format_number(gpu_set_get_node_total(mode_row->set, &mode_row->pool)).string
                   : "");
    add_time(table,
             is_contended ? NAN : pool_convert_to_seconds(&mode_row->pool, mode_row->summary.best));
    add_time(table, get_median_seconds(mode_row));
    add_time(table, get_host_seconds(mode_row));
    add_slowest(table, mode_row, false);
    add_remark(table, mode_row);
}

static void fill_migration(struct table *table, const struct mode_row *mode_row) {
    double compute_seconds = pool_compute_aux_median(&mode_row->pool, AUX_RESIDENT_TIME);
    double migration_seconds = get_median_seconds(mode_row) > compute_seconds
                                   ? get_median_seconds(mode_row) - compute_seconds
                                   : NAN;
    /* Only in the page-fault modes does a sample consist of just the migration and the compute
     * passes. */
    if (isnan(compute_seconds) || !(mode_find(mode_row->pool.series->name)->flags & MODE_PASSES))
        return;
    add_name(table, mode_row);
    add_time(table, get_median_seconds(mode_row));
    add_time(table, compute_seconds);
    add_time(table, migration_seconds);
    table_add_string(table, format_number(mode_row->summary.median * get_median_seconds(mode_row) /
                                          migration_seconds)
                                .string);
}

static void fill_counters(struct table *table, const struct mode_row *mode_row) {
    double counters[] = {pool_compute_aux_median(&mode_row->pool, AUX_MIGRATED_H2D),
                         pool_compute_aux_median(&mode_row->pool, AUX_MIGRATED_D2H),
                         pool_compute_aux_median(&mode_row->pool, AUX_GPU_FAULTS),
                         pool_compute_aux_median(&mode_row->pool, AUX_CPU_FAULTS)};
    if (isnan(counters[0]) && isnan(counters[1]))
        return;
    add_name(table, mode_row);
    for (size_t i = 0; i < 2; i++)
        table_add_string(table, format_rounded_bytes(counters[i]).string);
    for (size_t i = 2; i < COUNT_OF(counters); i++)
        table_add_string(table, format_integer(counters[i]).string);
    add_time(table, pool_compute_aux_median(&mode_row->pool, AUX_MIGRATION_TIME));
}

static void fill_round_trip(struct table *table, const struct mode_row *mode_row) {
    add_name(table, mode_row);
    add_time(table, get_median_seconds(mode_row));
    table_add_string(table, format_percent(mode_row->summary.spread).string);
    table_add_string(table, format_number(mode_row->summary.median).string);
    for (enum aux_metric component = AUX_UPLOAD_TIME; component <= AUX_HOST_WORK_TIME;
         component++) {
        double seconds = pool_compute_aux_median(&mode_row->pool, component);
        table_add_string(table, seconds == 0 ? "-" : format_duration(seconds).string);
    }
    add_time(table, pool_convert_to_seconds(&mode_row->pool, get_together_median(mode_row)));
    add_slowest(table, mode_row, true);
}

static void fill_latency(struct table *table, const struct mode_row *mode_row) {
    const struct mode *mode = mode_find(mode_row->pool.series->name);
    table_add_string(table, mode_row->pool.series->name);
    table_add_string(table, mode && mode->path == PATH_NONE
                                ? ""
                                : string_format_bytes(pool_get_bytes(&mode_row->pool)).string);
    add_time(table, get_median_seconds(mode_row));
    table_add_string(table, format_percent(mode_row->summary.spread).string);
    add_time(table, pool_convert_to_seconds(&mode_row->pool, mode_row->summary.best));
    add_time(table, pool_convert_to_seconds(&mode_row->pool, get_together_median(mode_row)));
    add_slowest(table, mode_row, true);
}

/* A table without a family is offered the managed and round-trip modes, and its filler selects
 * among them. */
static const struct mode_table mode_tables[] = {
    {"link", "Host link", RATE_HEADERS, fill_rate},
    {"device", "Device memory", RATE_HEADERS, fill_rate},
    {"host", "Host memory, by one CPU thread", RATE_HEADERS, fill_rate},
    {"managed", "Managed memory", RATE_HEADERS, fill_rate},
    {"roundtrip", "Round trips: add 1 on the GPU, then on the host",
     "<mode|size|total|spread|GB/s|upload|kernel|download|host work|together|slowest|<",
     fill_round_trip},
    {nullptr, "Migration time: the total minus the same compute on resident pages",
     "<mode|size|total|compute|migration|migration GB/s", fill_migration},
    {nullptr, "Migration counters from CUPTI, in one untimed pass",
     "<mode|size|to GPU|to host|GPU faults|CPU faults|transfer time", fill_counters},
    {"latency", "Latency", "<mode|buffer|median|spread|best|together|slowest|<", fill_latency},
    {"peer", "One GPU with several partners at once", RATE_HEADERS, fill_rate},
    {"", "Other modes", RATE_HEADERS, fill_rate},
};

static bool is_in_table(const struct mode_table *definition, const struct series *series) {
    if (definition->family)
        return series_is_in_family(series, definition->family);
    return series_is_in_family(series, "managed") || series_is_in_family(series, "roundtrip");
}

static void add_mode_rows(struct table *table, const struct mode_table *definition,
                          const struct gpu_set *set, const struct series *series, bool show_all) {
    struct pool main_pool;
    if (!is_in_table(definition, series) || !gpu_set_find_main_pool(set, series, &main_pool))
        return;
    for (size_t size = 0; size < series->size_count; size++) {
        struct mode_row mode_row = {.set = set};
        if (size_is_listed(&main_pool, size, show_all) &&
            gpu_set_find_pool(set, series, series->sizes[size], &mode_row.pool)) {
            mode_row.pool.phase = 0;
            mode_row.summary = pool_summarize(&mode_row.pool);
            definition->fill(table, &mode_row);
        }
    }
}

void print_modes(FILE *out, const struct gpu_set *set, bool show_all) {
    const char *passes = survey_get_attribute(set->survey, "passes");
    for (size_t t = 0; t < COUNT_OF(mode_tables); t++) {
        const struct mode_table *definition = &mode_tables[t];
        struct table table = table_create(definition->headers);
        for (size_t i = 0; i < set->survey->series_count; i++)
            add_mode_rows(&table, definition, set, set->survey->series[i], show_all);
        if (definition->fill == fill_migration && *passes)
            table_print(&table, out, "%s (passes: %s)", definition->title, passes);
        else
            table_print(&table, out, "%s", definition->title);
    }
}

void print_costs(FILE *out, const struct gpu_set *set, bool show_all) {
    static const char *const names[COST_COUNT] = {
        [COST_CONTEXT] = "creating the CUDA context",
        [COST_DEVICE_ALLOC] = "allocating device memory",
        [COST_PIN] = "pinning host memory",
        [COST_FIRST_TOUCH] = "first touch of host pages",
        [COST_FIRST_COPY] = "first copy, pageable",
        [COST_STEADY_COPY] = "steady copy, pageable",
        [COST_PINNED_COPY] = "steady copy, pinned",
        [COST_PINNED_TOUCH] = "first write to pinned pages",
        [COST_REGISTER] = "registering touched host pages",
        [COST_FIRST_LAUNCH] = "first kernel launch",
    };
    (void)show_all;
    struct costs costs = pool_compute_costs(set->survey, set->gpu_indices);
    int64_t bytes = costs.bytes;
    struct table table = table_create("<step|size|time|GB/s");
    for (enum cost cost = 0; cost < COST_COUNT; cost++) {
        double seconds = costs.seconds[cost];
        bool has_size = cost != COST_CONTEXT && cost != COST_FIRST_LAUNCH && bytes > 0;
        if (isnan(seconds))
            continue;
        table_add_string(&table, names[cost]);
        table_add_string(&table, has_size ? string_format_bytes((uint64_t)bytes).string : "");
        add_time(&table, seconds);
        bool has_rate = has_size && cost >= COST_PIN && seconds > 0;
        table_add_string(&table,
                         has_rate ? format_number(1e-9 * (double)bytes / seconds).string : "");
    }
    table_print(&table, out, "One-off costs, in addition to the transfer");
}
