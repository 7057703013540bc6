/* The status of a measurement. */
#include "measure/measurement.h"

#include <math.h>

#include "base/string_util.h"

void measurement_reset_result(struct measurement_result *result) {
    result->summary = (struct measurement_summary){.status = STATUS_OK, .monotonic_start = NAN};
    result->reason.message[0] = '\0';
    for (int i = 0; i < AUX_COUNT; i++)
        result->summary.aux_metrics[i] = NAN;
}

void measurement_abort_result(struct measurement_result *result, enum status status,
                              const char *reason) {
    struct error copied_reason;
    STRING_COPY(copied_reason.message, reason);
    float link = result->summary.aux_metrics[AUX_LINK];
    measurement_reset_result(result);
    result->summary.status = status;
    result->summary.aux_metrics[AUX_LINK] = link;
    result->reason = copied_reason;
}

bool measurement_check_status(struct measurement *measurement) {
    struct error err;
    /* GPU errors belong to the measurement of the main thread. */
    if (measurement->background_progress) {
        ++*measurement->background_progress;
        return measurement->result->summary.status == STATUS_OK;
    }
    ++*measurement->workspace->progress;
    if (gpu_take_error(&err) && measurement->result->summary.status == STATUS_OK)
        measurement_abort_result(measurement->result, gpu_get_error_status(), err.message);
    return measurement->result->summary.status == STATUS_OK;
}

void measurement_mark_skipped(struct measurement *measurement, const char *reason) {
    measurement_abort_result(measurement->result, STATUS_SKIPPED, reason);
}
