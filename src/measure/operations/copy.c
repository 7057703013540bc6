/* Unidirectional copies without concurrent load. */
#include "measure/operations/copy.h"

#include "base/string_util.h"

#define UNCACHED_READ_MAX (16 * MIB)

void copy_setup_buffers(struct measurement *measurement) {
    data_acquire_main_transfer(measurement);
    data_fill_sources(measurement, CONTENT_PATTERN);
}

void copy_run_async(struct measurement *measurement) {
    gpu_copy(STREAM_MAIN, measurement->transfers->target.memory,
             measurement->transfers->source.memory, measurement->params.size);
}

const struct operation operation_copy_async = {
    .setup = copy_setup_buffers, .run = copy_run_async, .check = data_check_targets};

static void run_sync(struct measurement *measurement) {
    gpu_copy_sync(measurement->transfers->target.memory, measurement->transfers->source.memory,
                  measurement->params.size);
}

const struct operation operation_copy_sync = {
    .setup = copy_setup_buffers, .run = run_sync, .check = data_check_targets};

static void run_kernel(struct measurement *measurement) {
    gpu_copy_kernel(measurement->transfers->target.memory, measurement->transfers->source.memory,
                    measurement->params.size, measurement->mode->path != PATH_DEVICE_MEMORY);
}

const struct operation operation_copy_kernel = {
    .setup = copy_setup_buffers, .run = run_kernel, .check = data_check_targets};

static void setup_tma(struct measurement *measurement) {
    if (!gpu_has_tma() && measurement_check_status(measurement))
        measurement_mark_skipped(measurement,
                                 "TMA needs a GPU and a build for compute capability 9.0 or later");
    copy_setup_buffers(measurement);
}

static void run_tma(struct measurement *measurement) {
    gpu_copy_tma(measurement->transfers->target.memory, measurement->transfers->source.memory,
                 measurement->params.size);
}

const struct operation operation_copy_tma = {
    .setup = setup_tma, .run = run_tma, .check = data_check_targets};

static void setup_staged(struct measurement *measurement) {
    struct workspace *workspace = measurement->workspace;
    struct error err;
    copy_setup_buffers(measurement);
    char *ring = data_acquire_buffer(measurement, MEMORY_PINNED, STAGING_BYTES).memory;
    if (ring && !gpu_start_staging(ring, workspace->threads, &err))
        measurement_abort_result(measurement->result, STATUS_UNMEASURED, err.message);
    else if (ring)
        workspace->record->threads = (int32_t)workspace->threads;
}

static void run_staged(struct measurement *measurement) {
    gpu_copy_staged(measurement->transfers->target.memory, measurement->transfers->source.memory,
                    measurement->params.size, measurement->mode->target == MEMORY_DEVICE);
}

const struct operation operation_copy_staged = {
    .setup = setup_staged, .run = run_staged, .check = data_check_targets};

static void setup_host(struct measurement *measurement) {
    if (measurement->mode->source == MEMORY_COMBINED &&
        measurement->params.size > UNCACHED_READ_MAX)
        measurement_mark_skipped(measurement,
                                 "reading more than 16 MiB of uncached memory would take minutes");
    copy_setup_buffers(measurement);
    /* Touch the target's pages now, to keep page faults out of the samples. */
    if (measurement->mode->target == MEMORY_PAGEABLE)
        data_fill_buffer(measurement, measurement->transfers->target, measurement->params.size,
                         data_make_content(measurement, CONTENT_PATTERN));
}

static void run_host(struct measurement *measurement) {
    struct slice slice = data_get_next_slice(measurement);
    host_copy(measurement->transfers->target.memory + slice.offset,
              measurement->transfers->source.memory + slice.offset, slice.size);
}

const struct operation operation_copy_host = {
    .setup = setup_host, .run = run_host, .check = data_check_targets, .is_sliced = true};
