/* The timing loop of the NCCL modes. All ranks of a communicator must run the same number of
 * passes, so unlike measure/sampling.h it never adapts that number to the elapsed time. */
#pragma once

#include "measure/measurement.h"

/* Prepares, samples and verifies one measurement, and stores its outcome in `result`. `*is_in_nccl`
 * is true while progress depends on another rank. */
void network_sample_measurement(struct workspace *workspace,
                                const struct measurement_params *params, volatile bool *is_in_nccl,
                                struct measurement_result *result);
