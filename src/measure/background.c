/* Runs the samples of a host memory measurement on a second thread. */
#include "measure/background.h"

#include "measure/buffers.h"
#include "measure/lifecycle.h"
#include "measure/sampling.h"

/* The interval at which a waiting worker forwards the thread's progress to its supervisor. */
static constexpr double JOIN_POLL_SECONDS = 0.05;

static void *take_samples(void *measurement) {
    sampling_warm_up(measurement);
    sampling_take_samples(measurement);
    return nullptr;
}

void background_start_measurement(struct background *background, struct workspace *workspace,
                                  const struct measurement_params *params) {
    struct measurement *measurement = &background->measurement;
    lifecycle_prepare_measurement(measurement, workspace, params, &background->result);
    buffers_change_state(workspace, BLOCK_ACQUIRED, BLOCK_BACKGROUND);
    /* A separate counter, so that the thread's progress cannot hide a hung GPU. */
    measurement->background_progress = &background->progress;
    if (!host_start_thread(take_samples, measurement)) {
        measurement->background_progress = nullptr;
        take_samples(measurement);
    }
    gpu_pop_range();
    background->is_active = true;
}

void background_join_measurement(struct background *background, struct measurement *measurement,
                                 struct measurement_result *result) {
    struct workspace *workspace = background->measurement.workspace;
    while (!host_join_thread(JOIN_POLL_SECONDS))
        *workspace->progress += atomic_exchange(&background->progress, 0);
    *result = background->result;
    *measurement = background->measurement;
    measurement->result = result;
    measurement->background_progress = nullptr;
    buffers_change_state(workspace, BLOCK_BACKGROUND, BLOCK_ACQUIRED);
    lifecycle_push_range(measurement);
    background->is_active = false;
}
