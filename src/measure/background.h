/* Runs the samples of one host memory measurement on a second thread, while the worker measures
 * device memory. The two share no hardware. Only the thread that calls these makes CUDA calls. */
#pragma once

#include "measure/measurement.h"

struct background {
    bool is_active;
    atomic_uint progress;
    struct measurement measurement;
    struct measurement_result result;
};

/* Prepares the measurement and starts its samples, whose operation must use only the CPU. Without a
 * spare CPU, the samples are complete on return. `background` must not be active. */
void background_start_measurement(struct background *background, struct workspace *workspace,
                                  const struct measurement_params *params);

/* Waits for the samples, and moves the measurement to `*measurement` and its result to `*result`,
 * ready for lifecycle_verify_measurement. */
void background_join_measurement(struct background *background, struct measurement *measurement,
                                 struct measurement_result *result);
