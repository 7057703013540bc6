/* Builds a series from selected results. */
#pragma once

#include "base/error.h"
#include "history/results.h"

/* Appends the series of `placements` to `survey`, unless there are none. Its records must have
 * their `run`. Soaks are resampled as if `job_gpu_count` GPUs had run as one job. `*budget` is the
 * number of bytes that may still be allocated. Fails if the series would exceed that, or a limit of
 * the file. */
[[nodiscard]] bool history_assemble_series(struct survey *survey,
                                           const placement_vector *placements, size_t job_gpu_count,
                                           double *budget, struct error *err);

/* An estimate of the memory that a series with this shape takes. */
double history_estimate_bytes(const struct series *shape);
