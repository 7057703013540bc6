/* The setup, verification and teardown of a measurement, through its operation. */
#pragma once

#include "measure/measurement.h"

/* Initialises `*measurement` and `*result`, and acquires and fills the buffers. Errors here and in
 * later stages are recorded in `result`, which must outlive the measurement. */
void lifecycle_prepare_measurement(struct measurement *measurement, struct workspace *workspace,
                                   const struct measurement_params *params,
                                   struct measurement_result *result);

/* Opens the measurement's NVTX range, as lifecycle_prepare_measurement does. */
void lifecycle_push_range(const struct measurement *measurement);

/* Verifies the buffers after the last pass, and sets STATUS_CORRUPT on a mismatch. */
void lifecycle_verify_measurement(struct measurement *measurement);

/* Runs the teardown callback and returns the buffers to the pool. */
void lifecycle_release_measurement(struct measurement *measurement);
