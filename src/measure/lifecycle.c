/* Runs the setup, check and teardown callbacks of a measurement's operation. */
#include "measure/lifecycle.h"

#include <stdio.h>

#include "measure/buffers.h"
#include "measure/operations.h"

/* The simulator parses this NVTX range name to select its active faults. */
void lifecycle_push_range(const struct measurement *measurement) {
    int contender_count = measurement->params.contender_count;
    char name[2 * MODE_NAME_MAX];
    snprintf(name, sizeof name, "%s with %d on the node, %d on the GPU, measurement %d",
             measurement->mode->name, contender_count,
             contender_count > 1 ? measurement->workspace->record->sharing_rank_count : 1,
             1 + measurement->params.retest);
    gpu_push_range(name);
}

void lifecycle_prepare_measurement(struct measurement *measurement, struct workspace *workspace,
                                   const struct measurement_params *params,
                                   struct measurement_result *result) {
    *measurement =
        (struct measurement){.workspace = workspace,
                             .params = *params,
                             .mode = &modes[params->mode],
                             .operation = operations_get_by_mode(&modes[params->mode]),
                             .amount = (double)params->size * modes[params->mode].counted,
                             .result = result,
                             .transfer_count = 1,
                             .repeat_count = 1,
                             .chunk_count = 1,
                             .slice_count = 1};
    measurement_reset_result(result);
    lifecycle_push_range(measurement);
    measurement->operation->setup(measurement);
    if (mode_needs_gpu(measurement->mode))
        gpu_sync_stream(STREAM_MAIN);
    measurement_check_status(measurement);
}

static void record_numa_node(struct measurement *measurement) {
    struct buffer_pair *transfer = measurement->transfers;
    struct buffer host =
        transfer->source.kind == MEMORY_DEVICE ? transfer->target : transfer->source;
    struct gpu_record *record = measurement->workspace->record;
    if ((host.kind == MEMORY_PINNED || host.kind == MEMORY_PAGEABLE) && record->numa_memory < 0 &&
        !measurement->numa_buffer)
        record->numa_memory = host_get_numa_node(host.memory + measurement->params.size / 2);
}

void lifecycle_verify_measurement(struct measurement *measurement) {
    if (!measurement_check_status(measurement))
        return;
    measurement->operation->check(measurement);
    measurement_check_status(measurement);
    record_numa_node(measurement);
}

void lifecycle_release_measurement(struct measurement *measurement) {
    if (measurement->operation->teardown)
        measurement->operation->teardown(measurement);
    buffers_release_acquired(measurement->workspace);
    measurement_check_status(measurement);
    gpu_pop_range();
}
