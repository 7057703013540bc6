/* The reference stage's estimator: robust statistics of each cohort, for every metric. */
#pragma once

#include "verdict/observation.h"

/* Log rates and their differences, of the observations that are not outliers. */
struct cohort_stats {
    size_t count, node_count;     /* outliers included */
    size_t top_count;             /* of the observations that equal `top` */
    float median, upper, top;     /* `upper` is the rate of the fastest decile */
    float control;                /* the control_log_rate of the median observation */
    float cutoff, control_cutoff; /* an outlier is under both */
    /* Of a cohort only, with each observation taken from its slot's median where that differs: */
    float headroom;      /* by how much the fastest exceed the median */
    float tail;          /* by how much the slower ones fall short of it */
    float deviation;     /* the standard deviation, estimated from the median absolute one */
    float sample_spread; /* the median relative_spread, on a shared link; else 0 */
};

/* Returns statistics for each cohort id under `id_count`. The caller frees them. */
struct cohort_stats *cohort_fit(const observation_vector *observations, size_t id_count);

/* Returns the reference that `stats` give an observation; its basis is BASIS_NONE if there is none.
 * `is_member` says that the statistics were fitted to this observation too. */
struct reference cohort_get_reference(const struct cohort_stats *stats,
                                      const struct observation *observation, bool is_member);

/* Returns a reference at the log rate `typical`, with the thresholds of the observation's rule. Its
 * margin allows for the dispersion of `cohort`, as estimated from `count` independent subjects. */
struct reference cohort_make_reference(const struct observation *observation, enum basis basis,
                                       float typical, const struct cohort_stats *cohort,
                                       size_t count);
