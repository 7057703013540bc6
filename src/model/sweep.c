/* Fits a curve of bandwidth against size. */
#include "model/sweep.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "model/modes.h"
#include "model/stats.h"

enum {
    SWEEP_POINTS_MIN = 4,
    SWEEP_SPAN_MIN = 64,
    /* The curve has reached its plateau once a transfer takes this many times the overhead. */
    OVERHEADS_AT_PEAK = 5,
};

struct point {
    double bytes, seconds;
    bool is_cached;
};

static bool spans_sweep(size_t count, double smallest, double largest) {
    return count >= SWEEP_POINTS_MIN && smallest <= (double)MIB &&
           largest >= SWEEP_SPAN_MIN * smallest;
}

bool series_is_sweep(const struct series *series) {
    return !series->latency && series->size_count &&
           spans_sweep(series->size_count, (double)series->sizes[0],
                       (double)series->sizes[series->size_count - 1]);
}

double series_get_byte_multiplier(const struct series *series) {
    const struct mode *mode = mode_find(series->name);
    return mode && mode->counted ? mode->counted : 1;
}

static double get_rate(struct point point) {
    return point.bytes / point.seconds;
}

static double compute_intercept(struct point a, struct point b) {
    return a.seconds - a.bytes * (b.seconds - a.seconds) / (b.bytes - a.bytes);
}

/* The Theil-Sen intercept of the smallest sizes, which is robust against one outlier. */
static double compute_overhead(const struct point *points) {
    float intercepts[SWEEP_POINTS_MIN * (SWEEP_POINTS_MIN - 1) / 2];
    size_t count = 0;
    for (size_t a = 0; a < SWEEP_POINTS_MIN; a++)
        for (size_t b = a + 1; b < SWEEP_POINTS_MIN; b++)
            intercepts[count++] = (float)compute_intercept(points[a], points[b]);
    return fmin(fmax(stats_select_median(intercepts, count), 0), points[0].seconds);
}

/* Uses only the two largest sizes: caches can raise the rate at sizes not flagged cache-resident.
 */
static double compute_peak_rate(const struct point *points, size_t count, double overhead) {
    struct point last = points[count - 1];
    struct point previous = points[count - 2];
    if (last.is_cached || last.seconds < OVERHEADS_AT_PEAK * overhead)
        return NAN;
    bool is_cache_boosted = previous.is_cached || get_rate(previous) > 1.1 * get_rate(last);
    return is_cache_boosted ? get_rate(last) : fmax(get_rate(last), get_rate(previous));
}

/* Interpolates the time linearly between two sizes. */
static double find_size_at_rate(const struct point *points, size_t count, double target_rate) {
    size_t upper_index = 0;
    while (upper_index < count && !(get_rate(points[upper_index]) >= target_rate))
        upper_index++;
    if (upper_index == 0 || upper_index == count)
        return NAN;
    struct point a = points[upper_index - 1];
    struct point b = points[upper_index];
    double deficit = target_rate * a.seconds - a.bytes;
    double excess = b.bytes - target_rate * b.seconds;
    return a.bytes + (b.bytes - a.bytes) * deficit / (deficit + excess);
}

struct sweep_fit sweep_fit_curve(const struct series *series, size_t curve) {
    struct sweep_fit fit = {NAN, NAN, NAN};
    struct point *points = alloc_zeroed(series->size_count, sizeof *points);
    double byte_multiplier = series_get_byte_multiplier(series);
    size_t count = 0;
    for (size_t size = 0; size < series->size_count; size++) {
        size_t measurement = curve * series->size_count + size;
        double median = series_get_median(series, measurement);
        double bytes = (double)series->sizes[size];
        if (median > 0)
            points[count++] =
                (struct point){bytes, byte_multiplier * bytes / (median * 1e9),
                               series_get_aux(series, AUX_CACHE_RESIDENT, measurement) > 0};
    }
    if (count && spans_sweep(count, points[0].bytes, points[count - 1].bytes)) {
        double overhead = compute_overhead(points);
        double peak = compute_peak_rate(points, count, overhead);
        fit = (struct sweep_fit){(float)overhead,
                                 (float)round(find_size_at_rate(points, count, peak / 2)),
                                 (float)(byte_multiplier * peak / 1e9)};
    }
    free(points);
    return fit;
}
