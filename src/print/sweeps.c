/* The tables of size sweeps: the curves, and the parameters fitted to them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "print/sections.h"

enum { CURVES_WIDTH_MAX = 96 };

/* The modes of one table, with a column for each. */
struct curves {
    struct pool *pools;
    size_t count;
};

static bool shows_times(const struct series *series) {
    return series->latency || series_is_in_family(series, "roundtrip");
}

/* The smallest size above `previous_size` in any of the curves, or 0. */
static uint64_t find_next_size(struct curves curves, uint64_t previous_size) {
    uint64_t next = 0;
    for (size_t i = 0; i < curves.count; i++) {
        const struct series *series = curves.pools[i].series;
        size_t k = series_find_size(series, previous_size + 1);
        if (k < series->size_count && (!next || series->sizes[k] < next))
            next = series->sizes[k];
    }
    return next;
}

static void add_point(struct table *table, const struct gpu_set *set, const struct pool *curve,
                      uint64_t bytes) {
    struct pool pool;
    if (!gpu_set_find_pool(set, curve->series, bytes, &pool) || pool.phase != curve->phase) {
        table_add_string(table, "-");
        return;
    }
    pool = pool_select_headline(pool);
    if (shows_times(pool.series))
        table_add_string(
            table,
            format_duration(pool_convert_to_seconds(&pool, pool_compute_median(&pool))).string);
    else
        table_add_formatted(table, "%s%s", pool_is_cached(&pool) ? "*" : "",
                            format_number(pool_compute_median(&pool)).string);
}

static void print_curves(FILE *out, const struct gpu_set *set, struct curves curves) {
    struct table table = table_create("size");
    for (size_t i = 0; i < curves.count; i++)
        table_add_column(&table, curves.pools[i].series->name);
    for (uint64_t bytes = find_next_size(curves, 0); bytes; bytes = find_next_size(curves, bytes)) {
        table_add_string(&table, string_format_bytes(bytes).string);
        for (size_t i = 0; i < curves.count; i++)
            add_point(&table, set, &curves.pools[i], bytes);
    }
    table_print(&table, out,
                curves.count && shows_times(curves.pools[0].series)
                    ? "Median time by size"
                    : "Median GB/s by size (* cache-resident)");
}

static bool fits_in_table(struct curves curves, const struct series *series) {
    size_t width = strlen(series->name);
    for (size_t i = 0; i < curves.count; i++)
        width += strlen(curves.pools[i].series->name) + 2;
    return !curves.count ||
           (width <= CURVES_WIDTH_MAX && curves.pools[0].series->latency == series->latency);
}

static void print_family(FILE *out, const struct gpu_set *set, const char *family) {
    struct curves curves = {alloc_zeroed(set->survey->series_count, sizeof *curves.pools), 0};
    for (size_t i = 0; i < set->survey->series_count; i++) {
        const struct series *series = set->survey->series[i];
        struct pool pool;
        if (series->size_count <= LISTED_SIZES_MAX || !series_is_in_family(series, family) ||
            !gpu_set_find_main_pool(set, series, &pool))
            continue;
        if (!fits_in_table(curves, series)) {
            print_curves(out, set, curves);
            curves.count = 0;
        }
        curves.pools[curves.count++] = pool;
    }
    print_curves(out, set, curves);
    free(curves.pools);
}

void print_sweeps(FILE *out, const struct gpu_set *set, bool show_all) {
    static const char *const families[] = {"link",    "managed", "roundtrip", "device", "host",
                                           "latency", "peer",    "pairs",     ""};
    (void)show_all;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        print_family(out, set, families[i]);
}

static void add_fit(struct table *table, struct pool headline) {
    const struct pool *pool = &headline;
    double overhead = pool_compute_array_median(pool, array_find("overhead"));
    double half_peak_size = pool_compute_array_median(pool, array_find("half_size"));
    double peak = pool_compute_array_median(pool, array_find("peak"));
    if (isnan(overhead))
        return;
    table_add_string(table, pool->series->name);
    table_add_string(table, format_duration(overhead).string);
    if (isnan(half_peak_size))
        table_add_string(table, isnan(peak) ? "-" : "every size");
    else
        table_add_string(table, format_rounded_bytes(half_peak_size).string);
    table_add_string(table, isnan(peak) ? "needs larger sizes" : format_number(peak).string);
}

void print_fits(FILE *out, const struct gpu_set *set, bool show_all) {
    struct table table = table_create("<mode|fixed overhead|half of peak at|peak GB/s");
    (void)show_all;
    for (size_t i = 0; i < set->survey->series_count; i++) {
        struct pool pool;
        if (set->survey->series[i]->overhead &&
            gpu_set_find_main_pool(set, set->survey->series[i], &pool))
            add_fit(&table, pool_select_headline(pool));
    }
    table_print(&table, out, "Fixed overhead and half-peak size");
}
