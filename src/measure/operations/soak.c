/* The soak operation. Its `run` callback enqueues a pass, and `check` waits for it. */
#include "measure/operations/soak.h"

#include <math.h>

#include "measure/buffers.h"
#include "measure/data.h"

enum { STREAM_H2D = STREAM_LOAD, STREAM_D2H = STREAM_FAN };
/* Start events; each end event has the next number. */
enum { EVENT_H2D = EVENT_END + 1, EVENT_D2H = EVENT_H2D + 2 };
enum { SWEEPS_MAX = 256 };

/* Returns the pattern at `index` of a sequence whose members differ in most bits of each word. */
static struct content get_pattern(const struct measurement *measurement, uint64_t index) {
    return (struct content){CONTENT_PATTERN,
                            measurement->content.key + (uint32_t)index * 0x7f4a7c15U, 0};
}

static void acquire_buffers(struct measurement *measurement, struct soak_state *soak) {
    const struct gpu_record *record = measurement->workspace->record;
    /* Grace's link is seven times as fast as PCIe. */
    soak->link_size = (record->host_link == LINK_NVLINK ? 4 : 1) * SOAK_LINK_BYTES;
    struct buffer_pair device =
        data_acquire_transfer(measurement, MEMORY_DEVICE, MEMORY_DEVICE, soak->link_size);
    struct buffer_pair host =
        data_acquire_transfer(measurement, MEMORY_PINNED, MEMORY_PINNED, soak->link_size);
    soak->outgoing = device.source.memory;
    soak->returned = device.target.memory;
    soak->host[0] = host.source.memory;
    soak->host[1] = host.target.memory;
    soak->counters =
        (void *)data_acquire_buffer(measurement, MEMORY_DEVICE, sizeof *soak->counters).memory;
    /* Half of the free memory, unless the GPU shares the host's memory. */
    uint64_t max_regions =
        gpu_get_free_bytes() / 2 / (uint64_t)record->sharing_rank_count / measurement->params.size;
    soak->region_count = max_regions && record->host_link != LINK_SAME_CHIP ? max_regions : 1;
    soak->regions = data_acquire_buffer(measurement, MEMORY_DEVICE,
                                        soak->region_count * measurement->params.size)
                        .memory;
}

static void setup_soak(struct measurement *measurement) {
    struct soak_state *soak = measurement->workspace->soak;
    *soak = (struct soak_state){.sweeps = 1};
    /* Otherwise a small buffer would occupy a large idle block. */
    buffers_free_idle(measurement->workspace, MEMORY_DEVICE);
    acquire_buffers(measurement, soak);
    if (!measurement_check_status(measurement))
        return;
    measurement->content = data_make_content(measurement, CONTENT_PATTERN);
    for (uint64_t region = 0; region < soak->region_count; region++)
        gpu_fill(soak->regions + region * measurement->params.size, measurement->params.size,
                 get_pattern(measurement, region));
    gpu_set_bytes(soak->counters, 0, sizeof *soak->counters);
    gpu_fill(soak->host[0], soak->link_size, get_pattern(measurement, 0));
    gpu_fill(soak->outgoing, soak->link_size, get_pattern(measurement, 1));
}

static void copy_timed(int stream, int event, void *target, const void *source, uint64_t size) {
    gpu_record_event(stream, event);
    gpu_copy(stream, target, source, size);
    gpu_record_event(stream, event + 1);
}

static void queue_pass(struct measurement *measurement) {
    struct soak_state *soak = measurement->workspace->soak;
    uint64_t size = measurement->params.size;
    gpu_record_event(STREAM_MAIN, EVENT_START);
    for (unsigned i = 0; i < soak->sweeps; i++, soak->sweeps_done++)
        gpu_launch_soak(soak->regions + soak->sweeps_done % soak->region_count * size, size,
                        get_pattern(measurement, soak->sweeps_done),
                        get_pattern(measurement, soak->sweeps_done + soak->region_count),
                        soak->counters);
    gpu_record_event(STREAM_MAIN, EVENT_END);
    copy_timed(STREAM_H2D, EVENT_H2D, soak->returned, soak->host[soak->passes_done % 2],
               soak->link_size);
    copy_timed(STREAM_D2H, EVENT_D2H, soak->host[(soak->passes_done + 1) % 2], soak->outgoing,
               soak->link_size);
}

static void check_arithmetic(struct measurement *measurement,
                             const struct soak_counters *counters) {
    struct error reason;
    if (!counters->wrong_results || !measurement_check_status(measurement))
        return;
    error_set(&reason, "the arithmetic units gave %llu wrong result%s", counters->wrong_results,
              counters->wrong_results == 1 ? "" : "s");
    measurement_abort_result(measurement->result, STATUS_CORRUPT, reason.message);
}

static void record_work(struct measurement *measurement, struct soak_state *soak,
                        const struct soak_counters *counters) {
    double kernels = gpu_get_elapsed_seconds(EVENT_START, EVENT_END),
           bytes = (double)soak->link_size;
    struct timed_work *last = soak->last;
    last[SOAK_MEMORY] = (struct timed_work){measurement->amount * soak->sweeps, kernels};
    last[SOAK_ARITHMETIC] =
        (struct timed_work){(double)(counters->operations - soak->operations), kernels};
    last[SOAK_H2D] = (struct timed_work){bytes, gpu_get_elapsed_seconds(EVENT_H2D, EVENT_H2D + 1)};
    last[SOAK_D2H] = (struct timed_work){bytes, gpu_get_elapsed_seconds(EVENT_D2H, EVENT_D2H + 1)};
    soak->operations = counters->operations;
    double copies = fmax(last[SOAK_H2D].seconds, last[SOAK_D2H].seconds);
    soak->sweeps = (unsigned)fmax(1, fmin(SWEEPS_MAX, ceil(copies / kernels * soak->sweeps)));
}

static void check_pass(struct measurement *measurement) {
    struct soak_state *soak = measurement->workspace->soak;
    struct soak_counters counters = {};
    struct buffer device = {.kind = MEMORY_DEVICE};
    gpu_wait_for_event(STREAM_MAIN, EVENT_H2D + 1);
    gpu_wait_for_event(STREAM_MAIN, EVENT_D2H + 1);
    gpu_verify_content(soak->returned, soak->link_size,
                       get_pattern(measurement, soak->passes_done));
    gpu_fill(soak->outgoing, soak->link_size, get_pattern(measurement, ++soak->passes_done + 1));
    gpu_copy(STREAM_MAIN, &counters, soak->counters, sizeof counters);
    struct mismatch returned = gpu_take_mismatch();
    data_report_mismatch(measurement, "the rewritten buffer", device, counters.mismatch);
    check_arithmetic(measurement, &counters);
    data_report_mismatch(measurement, "the data returned from the host", device, returned);
    if (measurement_check_status(measurement))
        record_work(measurement, soak, &counters);
}

/* Frees the regions, which are too large to keep in the pool. */
static void free_buffers(struct measurement *measurement) {
    buffers_release_acquired(measurement->workspace);
    buffers_free_idle(measurement->workspace, MEMORY_DEVICE);
}

const struct operation operation_soak = {
    .setup = setup_soak, .run = queue_pass, .check = check_pass, .teardown = free_buffers};
