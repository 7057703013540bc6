/* Copies to and from pageable memory that cudaHostRegister has page-locked. */
#include "measure/operations/registered.h"

#include "base/string_util.h"
#include "measure/operations/copy.h"

static void register_memory(struct measurement *measurement, char *memory) {
    struct error cause, reason;
    if (!measurement_check_status(measurement))
        return;
    if (gpu_pin(memory, measurement->params.size, &cause)) {
        measurement->registered_memory = memory;
        return;
    }
    error_set(&reason, "cannot register %s of pageable memory: %s",
              string_format_bytes(measurement->params.size).string, cause.message);
    measurement_abort_result(measurement->result, gpu_is_usable() ? STATUS_SKIPPED : STATUS_ERROR,
                             reason.message);
}

/* The host source is filled by a DMA copy: a CPU would leave the data in its cache, and not every
 * system lets a kernel access registered memory. */
void registered_setup_copy(struct measurement *measurement, char *host_memory) {
    uint64_t size = measurement->params.size;
    struct buffer device = data_acquire_buffer(measurement, MEMORY_DEVICE, size);
    struct buffer host = {host_memory, MEMORY_PAGEABLE};
    register_memory(measurement, host_memory);
    bool is_upload = measurement->mode->target == MEMORY_DEVICE;
    measurement->transfers[0] =
        is_upload ? (struct buffer_pair){host, device} : (struct buffer_pair){device, host};
    measurement->content = data_make_content(measurement, CONTENT_PATTERN);
    data_fill_buffer(measurement, device, size, measurement->content);
    if (is_upload && measurement_check_status(measurement)) {
        gpu_copy(STREAM_MAIN, host.memory, device.memory, size);
        data_fill_buffer(measurement, device, size,
                         data_make_content(measurement, CONTENT_PATTERN));
    }
}

void registered_release_memory(struct measurement *measurement) {
    if (measurement->registered_memory)
        gpu_unpin(measurement->registered_memory);
}

static void setup_copy(struct measurement *measurement) {
    registered_setup_copy(
        measurement,
        data_acquire_buffer(measurement, MEMORY_PAGEABLE, measurement->params.size).memory);
}

const struct operation operation_copy_registered = {.setup = setup_copy,
                                                    .run = copy_run_async,
                                                    .check = data_check_targets,
                                                    .teardown = registered_release_memory};
