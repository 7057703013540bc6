/* Selects the retests of a run from the verdict's deviations. */
#pragma once

#include "verdict/metrics/endpoint.h"

struct retest {
    size_t series_index, measurement;
};
typedef VECTOR(struct retest) retest_vector;

/* Returns, ordered by series, the measurements within nodes that could fail a component, here or in
 * a healthy cohort. `survey` must be summarized; `baseline` may be nullptr. The caller frees the
 * vector. */
retest_vector retest_list_measurements(const struct survey *survey, const struct survey *baseline);

/* An endpoint's reference. The values are in the series' unit, or NaN without a success. */
struct endpoint_reference {
    float expected;           /* NaN without a cohort */
    float max_expected;       /* the upper bound of the expected value */
    float margin;             /* the logarithm of the largest loss that is not reported */
    bool is_retest_candidate; /* it may be slow, and needs a reference partner */
};

/* Returns a reference for each GPU's NIC rounds in `table`. The caller frees them. */
struct endpoint_reference *retest_fit_endpoints(const struct endpoint_table *table);

/* Returns the logarithm of how many times worse `value` is than `expected`; NaN if either is
 * unknown. */
static inline float retest_get_loss(const struct series *series, float value, float expected) {
    return series->latency ? logf(value / expected) : logf(expected / value);
}
