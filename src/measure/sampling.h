/* The timing loop. Each function is a no-op once the measurement's status is not STATUS_OK. */
#pragma once

#include "measure/measurement.h"

void sampling_warm_up(struct measurement *measurement);

/* Runs one untimed pass, to keep the path loaded for the node's other GPUs. Call it only while all
 * of them are loaded too, because it extends AUX_BUSY_BANDWIDTH to the present time. */
void sampling_run_load_pass(struct measurement *measurement);

void sampling_take_samples(struct measurement *measurement);

/* Waits for the work on STREAM_LOAD. */
void sampling_drain_load(struct measurement *measurement);

/* Reads telemetry during an extra pass. Applies to MODE_AT_LIMIT modes and to the first host link
 * mode; among peer modes, only to the first measurement and to retests. */
void sampling_read_telemetry(struct measurement *measurement);

/* Replaces sampling: runs one pass while CUPTI counts its page migrations. */
void sampling_count_migration(struct measurement *measurement);

/* Resets `result`, and stores the migration counts for `params` in its aux metrics. */
void sampling_read_migration(const struct measurement_params *params,
                             struct measurement_result *result);
