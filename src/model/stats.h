/* Quantiles of an array of floats. */
#pragma once

#include "model/survey.h"

/* The quantiles at `quantile_levels`, with numpy's default interpolation, ignoring NaN. All NaN if
 * no value is left. Reorders `values`. Returns how many were not NaN. */
size_t stats_compute_quantiles(float *values, size_t count, float quantiles[QUANTILE_COUNT]);

/* Likewise, the median alone. */
float stats_select_median(float *values, size_t count);

/* Like stats_select_median, but does not reorder `values`. */
float stats_compute_median(const float *values, size_t count);
