/* Acquires, fills and verifies a measurement's buffers. */
#include "measure/data.h"

#include "base/string_util.h"
#include "measure/buffers.h"
#include "measure/peers.h"

struct buffer data_acquire_buffer(struct measurement *measurement, enum memory_kind kind,
                                  uint64_t size) {
    struct buffer buffer = {nullptr, kind};
    struct error err;
    if (kind == MEMORY_NONE || !measurement_check_status(measurement))
        return buffer;
    enum status status =
        kind == MEMORY_PEER
            ? peers_acquire_buffer(measurement, size, &buffer.memory, &err)
            : buffers_acquire_block(measurement->workspace, kind, size,
                                    measurement->params.is_user_size, &buffer.memory, &err);
    if (status != STATUS_OK)
        measurement_abort_result(measurement->result, status, err.message);
    return buffer;
}

struct buffer_pair data_acquire_transfer(struct measurement *measurement, enum memory_kind from,
                                         enum memory_kind to, uint64_t size) {
    if (from == to) {
        struct buffer combined =
            data_acquire_buffer(measurement, from, 2 * buffers_align_size(size));
        return (struct buffer_pair){
            combined, {combined.memory ? combined.memory + buffers_align_size(size) : nullptr, to}};
    }
    struct buffer source = data_acquire_buffer(measurement, from, size);
    return (struct buffer_pair){source, data_acquire_buffer(measurement, to, size)};
}

struct buffer_pair *data_acquire_main_transfer(struct measurement *measurement) {
    measurement->transfers[0] =
        data_acquire_transfer(measurement, measurement->mode->source, measurement->mode->target,
                              measurement->params.size);
    return measurement->transfers;
}

struct content data_make_content(struct measurement *measurement, enum content_kind kind) {
    return (struct content){kind, measurement->workspace->next_key += 0x7f4a7c15, 0};
}

/* Pinned memory is accessed by a kernel, which is several times faster than one CPU and does not
 * pollute the CPU caches. */
static bool is_cpu_accessed(struct buffer buffer) {
    return buffer.kind == MEMORY_PAGEABLE || buffer.kind == MEMORY_MANAGED;
}

/* Extra threads leave written data in their private caches, which would speed up the samples of a
 * small buffer. Managed pages migrate before the samples. */
static unsigned choose_fill_threads(const struct measurement *measurement, struct buffer buffer,
                                    uint64_t size) {
    return buffer.kind == MEMORY_MANAGED || size >= 256 * MIB ? measurement->workspace->fill_threads
                                                              : 1;
}

void data_fill_buffer(struct measurement *measurement, struct buffer buffer, uint64_t size,
                      struct content content) {
    if (!buffer.memory || !measurement_check_status(measurement))
        return;
    if (is_cpu_accessed(buffer))
        host_fill(buffer.memory, size, content, choose_fill_threads(measurement, buffer, size));
    else
        gpu_fill(buffer.memory, size, content);
}

void data_report_mismatch(struct measurement *measurement, const char *role, struct buffer buffer,
                          struct mismatch mismatch) {
    if (!measurement_check_status(measurement) || !mismatch.bytes)
        return;
    struct error reason;
    const char *kind = buffers_kind_names[buffer.kind];
    unsigned long long key = ~mismatch.first;
    if (mismatch.first)
        error_set(
            &reason,
            "%llu wrong byte%s in %s (%s memory), the first at offset %llu: 0x%02llx, expected "
            "0x%02llx",
            mismatch.bytes, mismatch.bytes == 1 ? "" : "s", role, kind, key >> 16, key & 0xff,
            key >> 8 & 0xff);
    else
        error_set(&reason, "%s (%s memory) had a transient mismatch: a second read was correct",
                  role, kind);
    measurement_abort_result(measurement->result, STATUS_CORRUPT, reason.message);
}

void data_check_buffer(struct measurement *measurement, const char *role, struct buffer buffer,
                       uint64_t size, struct content content) {
    if (!measurement_check_status(measurement))
        return;
    if (!is_cpu_accessed(buffer))
        gpu_verify_content(buffer.memory, size, content);
    data_report_mismatch(measurement, role, buffer,
                         is_cpu_accessed(buffer)
                             ? host_verify_content(buffer.memory, size, content,
                                                   measurement->workspace->fill_threads)
                             : gpu_take_mismatch());
}

void data_fill_sources(struct measurement *measurement, enum content_kind kind) {
    measurement->content = data_make_content(measurement, kind);
    for (size_t i = 0; i < measurement->transfer_count; i++)
        data_fill_buffer(measurement, measurement->transfers[i].source, measurement->params.size,
                         measurement->content);
}

void data_check_targets(struct measurement *measurement) {
    for (size_t i = 0; i < measurement->transfer_count; i++)
        data_check_buffer(measurement, "the target", measurement->transfers[i].target,
                          measurement->params.size, measurement->content);
}

void data_check_in_place(struct measurement *measurement) {
    data_check_buffer(measurement, "the buffer", measurement->transfers->source,
                      measurement->params.size, measurement->content);
}

struct slice data_get_next_slice(struct measurement *measurement) {
    uint64_t slice_bytes = measurement->params.size / measurement->slice_count / 4096 * 4096;
    unsigned index = measurement->slice_index++ % measurement->slice_count;
    return (struct slice){index * slice_bytes,
                          index + 1 < measurement->slice_count
                              ? slice_bytes
                              : measurement->params.size - index * slice_bytes};
}

void data_increment_floats(struct measurement *measurement, struct buffer buffer, bool on_device) {
    (on_device ? gpu_increment_floats : host_increment_floats)(buffer.memory,
                                                               measurement->params.size);
    measurement->content.added++;
}
