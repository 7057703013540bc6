/* Quantiles against numpy, and against ranks found by counting. */
#include <stdlib.h>

#include "base/alloc.h"
#include "model/stats.h"
#include "unit/check.h"

static void test_interpolation_matches_numpy(void) {
    float values[] = {40, NAN, 10, 30, 20, NAN};
    /* numpy.nanquantile of the same. */
    const float expected[QUANTILE_COUNT] = {10, 11.5F, 17.5F, 25, 32.5F, 38.5F, 40};
    float quantiles[QUANTILE_COUNT];
    CHECK(stats_compute_median(values, COUNT_OF(values)) == 25 && values[0] == 40);
    CHECK(stats_compute_quantiles(values, COUNT_OF(values), quantiles) == 4);
    for (int q = 0; q < QUANTILE_COUNT; q++)
        CHECK(quantiles[q] == expected[q]);
}

static void test_median_of_no_values_is_nan(void) {
    float none[] = {NAN, NAN};
    float single_value[] = {NAN, 7};
    CHECK(isnan(stats_select_median(none, 2)));
    CHECK(isnan(stats_select_median(none, 0)));
    CHECK(stats_select_median(single_value, 2) == 7);
}

/* The value of a given rank, by counting. */
static float find_by_rank(const float *values, size_t count, size_t rank) {
    for (size_t i = 0; i < count; i++) {
        size_t smaller_count = 0;
        size_t equal_count = 0;
        for (size_t k = 0; k < count; k++) {
            smaller_count += values[k] < values[i];
            equal_count += values[k] == values[i];
        }
        if (smaller_count <= rank && rank < smaller_count + equal_count)
            return values[i];
    }
    return NAN;
}

static void check_against_counting(float *values, size_t count) {
    float quantiles[QUANTILE_COUNT], median = stats_compute_median(values, count);
    size_t valid_count = stats_compute_quantiles(values, count, quantiles);
    for (int q = 0; valid_count && q < QUANTILE_COUNT; q++) {
        double position = quantile_levels[q] * (double)(valid_count - 1);
        double low = find_by_rank(values, count, (size_t)position);
        double high = find_by_rank(values, count, (size_t)ceil(position));
        CHECK(quantiles[q] == (float)(low + (high - low) * (position - floor(position))));
    }
    CHECK(!valid_count || median == quantiles[QUANTILE_MEDIAN]);
}

/* With few distinct values and with many, and with up to three in ten missing. */
static void test_every_length_matches_counting(void) {
    unsigned short seed[3] = {1, 2, 3};
    for (size_t count = 1; count <= 300; count++) {
        float *values = alloc_nans(count);
        for (size_t i = 0; i < count; i++)
            if (erand48(seed) >= 0.1 * (double)(count % 4))
                values[i] = (float)(round(erand48(seed) * (count % 3 ? 2000 : 3)) / 7 - 50);
        check_against_counting(values, count);
        free(values);
    }
}

/* A poor choice of pivots would take hours on one of these. */
static void test_no_input_order_is_quadratic(void) {
    enum { MEDIAN_RANK = 500000, COUNT = 2 * MEDIAN_RANK + 1 };
    float *values = alloc_nans(COUNT);
    for (int pattern = 0; pattern < 4; pattern++) {
        for (int i = 0; i < COUNT; i++)
            values[i] =
                (float)(int[]){i, COUNT - 1 - i, MEDIAN_RANK, 2 * abs(i - MEDIAN_RANK)}[pattern];
        CHECK(stats_select_median(values, COUNT) == MEDIAN_RANK);
    }
    free(values);
}

int main(void) {
    test_interpolation_matches_numpy();
    test_median_of_no_values_is_nan();
    test_every_length_matches_counting();
    test_no_input_order_is_quadratic();
    return check_report_results();
}
