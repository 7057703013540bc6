/* Round trips: increment on the GPU, then on the host, with copies, mapped access or prefetches. */
#include "measure/operations/managed.h"

/* `move_data` is nullptr if the kernel accesses the data directly. */
static void run_round_trip(struct measurement *measurement,
                           void (*move_data)(struct measurement *, bool to_device)) {
    const struct buffer_pair *transfer = measurement->transfers;
    double timestamps[ROUNDTRIP_STAGES + 1] = {host_get_time()};
    if (move_data)
        move_data(measurement, true);
    timestamps[1] = move_data ? host_get_time() : timestamps[0];
    data_increment_floats(measurement,
                          transfer->target.memory ? transfer->target : transfer->source, true);
    gpu_sync_stream(STREAM_MAIN);
    timestamps[2] = host_get_time();
    if (move_data)
        move_data(measurement, false);
    timestamps[3] = move_data ? host_get_time() : timestamps[2];
    data_increment_floats(measurement, transfer->source, false);
    timestamps[4] = host_get_time();
    for (int i = 0; i < ROUNDTRIP_STAGES; i++)
        measurement->stage_times[i] = timestamps[i + 1] - timestamps[i];
}

static void setup_round_trip(struct measurement *measurement) {
    if (measurement->mode->source == MEMORY_MANAGED) {
        managed_setup_buffer(measurement, CONTENT_FLOATS, false);
    } else {
        data_acquire_main_transfer(measurement);
        data_fill_sources(measurement, CONTENT_FLOATS);
    }
}

static void copy_data(struct measurement *measurement, bool to_device) {
    char *host = measurement->transfers->source.memory,
         *device = measurement->transfers->target.memory;
    gpu_copy_sync(to_device ? device : host, to_device ? host : device, measurement->params.size);
}

static void run_with_copies(struct measurement *measurement) {
    run_round_trip(measurement, copy_data);
}

const struct operation operation_roundtrip_copy = {
    .setup = setup_round_trip, .run = run_with_copies, .check = data_check_in_place};

static void run_mapped(struct measurement *measurement) {
    run_round_trip(measurement, nullptr);
}

const struct operation operation_roundtrip_mapped = {
    .setup = setup_round_trip, .run = run_mapped, .check = data_check_in_place};

static void setup_prefetches(struct measurement *measurement) {
    managed_setup_buffer(measurement, CONTENT_FLOATS, true);
}

static void prefetch_pages(struct measurement *measurement, bool to_device) {
    gpu_prefetch(measurement->transfers->source.memory, measurement->params.size, to_device);
    gpu_sync_stream(STREAM_MAIN);
}

static void run_with_prefetches(struct measurement *measurement) {
    run_round_trip(measurement, prefetch_pages);
}

const struct operation operation_roundtrip_prefetch = {
    .setup = setup_prefetches, .run = run_with_prefetches, .check = data_check_in_place};
