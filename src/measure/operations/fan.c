/* Concurrent copies to or from all accessible peer GPUs. */
#include "measure/data.h"
#include "measure/peers.h"

static void setup_fan(struct measurement *measurement) {
    char *peers[NODE_GPUS_MAX];
    uint64_t stride = buffers_align_size(measurement->params.size);
    size_t count = peers_map_all(measurement, peers);
    char *local_memory = data_acquire_buffer(measurement, MEMORY_DEVICE, count * stride).memory;
    for (size_t i = 0; local_memory && i < count; i++) {
        struct buffer local = {local_memory + i * stride, MEMORY_DEVICE},
                      remote = {peers[i], MEMORY_PEER};
        measurement->transfers[i] = measurement->mode->source == MEMORY_PEER
                                        ? (struct buffer_pair){remote, local}
                                        : (struct buffer_pair){local, remote};
    }
    measurement->transfer_count = count;
    measurement->amount *= (double)count;
    if (local_memory)
        measurement->result->summary.aux_metrics[AUX_PARTNERS] = (float)count;
    data_fill_sources(measurement, CONTENT_PATTERN);
}

static void run_fan(struct measurement *measurement) {
    for (size_t i = 0; i < measurement->transfer_count; i++) {
        int stream_offset = (int)(i % (STREAM_COUNT - STREAM_FAN));
        gpu_wait_for_event(STREAM_FAN + stream_offset, EVENT_START);
        gpu_copy(STREAM_FAN + stream_offset, measurement->transfers[i].target.memory,
                 measurement->transfers[i].source.memory, measurement->params.size);
        gpu_record_event(STREAM_FAN + stream_offset, EVENT_FAN + stream_offset);
        gpu_wait_for_event(STREAM_MAIN, EVENT_FAN + stream_offset);
    }
}

const struct operation operation_fan = {
    .setup = setup_fan, .run = run_fan, .check = data_check_targets};
