/* Quantiles without qsort, with which `check --baseline` of a large fleet takes half as long again,
 * and pooling its samples several times as long. */
#include "model/stats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

enum { SORTED_COUNT_MAX = 64 };

/* An insertion sort without branches, for the few samples of one batch. */
static void sort_short_array(float *values, size_t count) {
    for (size_t i = 1; i < count; i++) {
        float pending = values[i];
        for (size_t k = 0; k < i; k++) {
            float current = values[k];
            values[k] = current < pending ? current : pending;
            pending = current > pending ? current : pending;
        }
        values[i] = pending;
    }
}

static void swap_floats(float *a, float *b) {
    float saved = *a;
    *a = *b;
    *b = saved;
}

/* Quickselect: puts values[rank] where a sort would, with no larger value before it and no smaller
 * one after it. Pivots are pseudo-random, so that no order of the values is slow. */
static void select_rank(float *values, ptrdiff_t count, ptrdiff_t rank) {
    uint32_t seed = 1;
    for (ptrdiff_t low = 0, high = count - 1; low < high;) {
        seed = seed * 1664525 + 1013904223;
        float pivot = values[low + (((high - low + 1) * seed) >> 32)];
        ptrdiff_t left = low, right = high;
        while (left <= right) {
            while (values[left] < pivot)
                left++;
            while (pivot < values[right])
                right--;
            if (left <= right)
                swap_floats(&values[left++], &values[right--]);
        }
        low = right < rank ? left : low;
        high = rank < left ? right : high;
    }
}

/* `levels` ascend, so each search leaves out the values below the last rank found. */
static size_t find_quantiles(float *values, size_t count, const double *levels, int level_count,
                             float *quantiles) {
    size_t valid_count = 0, sorted_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            swap_floats(&values[valid_count++], &values[i]);
    if (valid_count <= SORTED_COUNT_MAX) {
        sort_short_array(values, valid_count);
        sorted_count = valid_count;
    }
    for (int q = 0; q < level_count; q++) {
        double position = valid_count ? levels[q] * (double)(valid_count - 1) : 0;
        size_t lower_rank = (size_t)position,
               ranks[] = {lower_rank, position > (double)lower_rank ? lower_rank + 1 : lower_rank};
        for (size_t i = 0; valid_count && i < COUNT_OF(ranks); i++)
            if (ranks[i] >= sorted_count) {
                select_rank(values + sorted_count, (ptrdiff_t)(valid_count - sorted_count),
                            (ptrdiff_t)(ranks[i] - sorted_count));
                sorted_count = ranks[i] + 1;
            }
        double low = valid_count ? values[ranks[0]] : NAN,
               high = valid_count ? values[ranks[1]] : NAN;
        quantiles[q] = (float)(low + (high - low) * (position - (double)lower_rank));
    }
    return valid_count;
}

size_t stats_compute_quantiles(float *values, size_t count, float quantiles[QUANTILE_COUNT]) {
    return find_quantiles(values, count, quantile_levels, QUANTILE_COUNT, quantiles);
}

float stats_select_median(float *values, size_t count) {
    float median = NAN;
    find_quantiles(values, count, &quantile_levels[QUANTILE_MEDIAN], 1, &median);
    return median;
}

float stats_compute_median(const float *values, size_t count) {
    float *copy = memcpy(alloc_zeroed(count, sizeof *copy), values, count * sizeof *copy);
    float median = stats_select_median(copy, count);
    free(copy);
    return median;
}
