/* The selection stage. An extractor turns a survey's results into observations, in order of GPU. It
 * makes no comparison, and is applied identically to a survey and to its baseline. */
#pragma once

#include "verdict/inventory.h"
#include "verdict/observation.h"

/* One mode, phase and size. Only observations of one configuration are compared. */
struct measurement_config {
    const struct inventory *inventory;
    const struct series *series; /* nullptr for the counts in the GPUs' records */
    const struct mode *mode;
    size_t phase, size;  /* indices into the series' lists */
    const float *values; /* [measurement]: see metrics_get_best_values */
};

/* Returns the series' row of the mode table; for an unknown mode, a row whose name is nullptr. */
const struct mode *metrics_find_mode(const struct series *series);

/* Returns the median of each measurement's best batch, or NaN. The caller frees them. */
float *metrics_get_best_values(const struct series *series);

/* Returns how many batches of a measurement have a result. */
size_t metrics_count_batches(const struct series *series, size_t measurement);

/* Returns whether a measurement has its mode's default size or more, or else the largest size at
 * which its subject was measured. */
bool metrics_is_full_size(const struct series *series, const struct mode *mode, size_t measurement);

/* Returns why a GPU has no result in a series of TARGET_ROUND. The caller frees it. */
char *metrics_format_untested(const struct survey *survey, const struct series *series,
                              size_t gpu_index);

/* Returns an observation with no partner, slot cohort, limit or local reference. */
struct observation metrics_make_observation(const struct measurement_config *config,
                                            enum metric metric, size_t gpu_index, size_t batch,
                                            float value, int32_t cohort);
