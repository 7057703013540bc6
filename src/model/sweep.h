/* The fit of bandwidth against size; see "Sweeps" in docs/format.md. */
#pragma once

#include "model/survey.h"

/* Each is NaN if the measured sizes do not determine it. */
struct sweep_fit {
    float overhead;  /* s */
    float half_size; /* bytes */
    float peak;      /* GB/s */
};

bool series_is_sweep(const struct series *series);

/* `curve` indexes subject and phase, in the order of the measurements. Needs the series' quantiles
 * and cache flags. */
struct sweep_fit sweep_fit_curve(const struct series *series, size_t curve);

/* The bytes that a bandwidth of this series counts for each byte of the size. */
double series_get_byte_multiplier(const struct series *series);
