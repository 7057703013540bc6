/* Copies of many chunks between scattered slots of pinned memory and contiguous device memory. The
 * measurement's size is that of one chunk, and its sample times are per chunk. */
#include <math.h>

#include "base/string_util.h"
#include "measure/data.h"

/* Bytes of one pass, which suffice for the link's full rate. */
static constexpr double PASS_BYTES = 32 * MIB;

static enum chunk_method get_method(const struct mode *mode) {
    return mode->operation == OP_CHUNKED_LOOP     ? CHUNK_LOOP
           : mode->operation == OP_CHUNKED_BATCH  ? CHUNK_BATCH
           : mode->operation == OP_CHUNKED_KERNEL ? CHUNK_KERNEL
                                                  : CHUNK_STRIDED;
}

/* The methods with per-chunk CPU overhead reach their steady-state rate with few chunks. */
static struct chunk_layout get_layout(const struct measurement *measurement) {
    enum chunk_method method = get_method(measurement->mode);
    double max_count =
        method == CHUNK_LOOP || method == CHUNK_BATCH ? CHUNK_LIST_MAX : CHUNK_COUNT_MAX;
    return (struct chunk_layout){
        .chunk_bytes = (uint32_t)measurement->params.size,
        .chunk_count = (uint32_t)fmin(max_count, PASS_BYTES / (double)measurement->params.size),
        .slot_step = method == CHUNK_STRIDED ? CHUNK_STEP_REGULAR : CHUNK_STEP_SCATTERED};
}

static bool is_upload(const struct measurement *measurement) {
    return measurement->mode->target == MEMORY_DEVICE;
}

static struct buffer get_device_buffer(const struct measurement *measurement) {
    return is_upload(measurement) ? measurement->transfers->target : measurement->transfers->source;
}

static uint64_t get_pass_bytes(const struct measurement *measurement) {
    return measurement->params.size * measurement->chunk_count;
}

static void copy_chunks(struct measurement *measurement, enum chunk_method method, bool to_device) {
    const struct buffer_pair *transfer = measurement->transfers;
    struct buffer host = is_upload(measurement) ? transfer->source : transfer->target;
    gpu_copy_chunks(method, get_device_buffer(measurement).memory, host.memory,
                    get_layout(measurement), to_device);
}

static void overwrite_device_buffer(struct measurement *measurement) {
    data_fill_buffer(measurement, get_device_buffer(measurement), get_pass_bytes(measurement),
                     data_make_content(measurement, CONTENT_PATTERN));
}

/* The scatter kernel writes the source of an upload. */
static void setup_chunks(struct measurement *measurement) {
    if (get_method(measurement->mode) == CHUNK_BATCH &&
        !measurement->workspace->capabilities.has_batch_copy)
        measurement_mark_skipped(
            measurement, "cudaMemcpyBatchAsync needs a toolkit and driver of CUDA 12.8 or later");
    measurement->chunk_count = get_layout(measurement).chunk_count;
    uint64_t bytes = get_pass_bytes(measurement);
    struct buffer device = data_acquire_buffer(measurement, MEMORY_DEVICE, bytes);
    struct buffer host = data_acquire_buffer(measurement, MEMORY_PINNED, 2 * bytes);
    measurement->transfers[0] = is_upload(measurement) ? (struct buffer_pair){host, device}
                                                       : (struct buffer_pair){device, host};
    measurement->content = data_make_content(measurement, CONTENT_PATTERN);
    data_fill_buffer(measurement, device, bytes, measurement->content);
    if (is_upload(measurement) && measurement_check_status(measurement)) {
        copy_chunks(measurement, CHUNK_KERNEL, false);
        overwrite_device_buffer(measurement);
    }
}

static void run_chunks(struct measurement *measurement) {
    copy_chunks(measurement, get_method(measurement->mode), is_upload(measurement));
}

/* The gather kernel reads back the target of a download. */
static void check_chunks(struct measurement *measurement) {
    if (!is_upload(measurement)) {
        overwrite_device_buffer(measurement);
        copy_chunks(measurement, CHUNK_KERNEL, true);
    }
    data_check_buffer(measurement, is_upload(measurement) ? "the target" : "the chunks read back",
                      get_device_buffer(measurement), get_pass_bytes(measurement),
                      measurement->content);
}

const struct operation operation_chunked = {
    .setup = setup_chunks, .run = run_chunks, .check = check_chunks};
