/* Copies under a concurrent load: a copy in the opposite direction, or a compute kernel. */
#include "measure/operations/copy.h"

static struct content get_load_content(const struct measurement *measurement) {
    return (struct content){CONTENT_PATTERN, ~measurement->content.key, 0};
}

static void fill_both_directions(struct measurement *measurement, uint64_t load_size) {
    measurement->load_size = load_size;
    data_fill_sources(measurement, CONTENT_PATTERN);
    data_fill_buffer(measurement, measurement->load.source, load_size,
                     get_load_content(measurement));
}

static void check_both_directions(struct measurement *measurement) {
    data_check_targets(measurement);
    data_check_buffer(measurement, "the opposite copy's target", measurement->load.target,
                      measurement->load_size, get_load_content(measurement));
}

static void refill_queue(struct measurement *measurement, void (*enqueue)(struct measurement *)) {
    for (int event = EVENT_LOAD; event < EVENT_LOAD + LOAD_DEPTH; event++)
        if (gpu_is_event_complete(event)) {
            enqueue(measurement);
            gpu_record_event(STREAM_LOAD, event);
        }
}

static void setup_engines(struct measurement *measurement) {
    if (!measurement->workspace->capabilities.has_duplex_engines)
        measurement_mark_skipped(measurement, "the GPU has no copy engine for each direction");
    data_acquire_main_transfer(measurement);
    measurement->load = data_acquire_transfer(measurement, measurement->mode->target,
                                              measurement->mode->source, LOAD_BYTES);
    fill_both_directions(measurement, LOAD_BYTES);
}

static void queue_opposite(struct measurement *measurement) {
    gpu_copy(STREAM_LOAD, measurement->load.target.memory, measurement->load.source.memory,
             measurement->load_size);
}

static void refill_opposite(struct measurement *measurement) {
    refill_queue(measurement, queue_opposite);
}

const struct operation operation_duplex_copy = {.setup = setup_engines,
                                                .run = copy_run_async,
                                                .check = check_both_directions,
                                                .refill_load = refill_opposite};

/* One block per memory kind, so that the host modes can reuse the pinned block. */
static void setup_kernel(struct measurement *measurement) {
    struct buffer_pair from =
        data_acquire_transfer(measurement, measurement->mode->source, measurement->mode->source,
                              measurement->params.size);
    struct buffer_pair to =
        data_acquire_transfer(measurement, measurement->mode->target, measurement->mode->target,
                              measurement->params.size);
    measurement->transfers[0] = (struct buffer_pair){from.source, to.source};
    measurement->load = (struct buffer_pair){to.target, from.target};
    fill_both_directions(measurement, measurement->params.size);
}

static void run_kernel(struct measurement *measurement) {
    const struct workspace *workspace = measurement->workspace;
    enum link link = mode_uses_memory(measurement->mode, MEMORY_PEER)
                         ? workspace->peers[measurement->params.partner].link
                         : (enum link)workspace->record->host_link;
    gpu_copy_bidirectional(measurement->transfers->target.memory,
                           measurement->transfers->source.memory, measurement->load.target.memory,
                           measurement->load.source.memory, measurement->params.size, link);
}

const struct operation operation_duplex_kernel = {
    .setup = setup_kernel, .run = run_kernel, .check = check_both_directions};

static void queue_compute(struct measurement *measurement) {
    (void)measurement;
    gpu_launch_compute_load(STREAM_LOAD);
}

static void refill_compute(struct measurement *measurement) {
    refill_queue(measurement, queue_compute);
}

const struct operation operation_overlap = {.setup = copy_setup_buffers,
                                            .run = copy_run_async,
                                            .check = data_check_targets,
                                            .refill_load = refill_compute};
