/* Writes and verifies all free device memory with an address-dependent pattern and then with its
 * complement. A region has the measurement's size, and sample i is the rate of region i. */
#include <math.h>

#include "base/string_util.h"
#include "measure/data.h"
#include "model/stats.h"

/* Left free for the driver, which loads kernels lazily. */
static constexpr uint64_t RESERVE_BYTES = 128 * MIB;
/* The context and the driver of an otherwise idle GPU occupy less than this. */
static constexpr uint64_t CONTEXT_BYTES_MAX = 2 * GIB;
/* Regions below this ratio of the median rate are remeasured. On a healthy H200, single timings
 * fall to 0.8 of the median. */
static constexpr double REMEASURE_RATIO = 0.95;
enum { REMEASURE_COUNT = 3 };

/* Returns the reason why a scan could starve other work, or nullptr. */
static const char *find_skip_reason(const struct gpu_record *record, uint64_t free_bytes) {
    if (record->host_link == LINK_SAME_CHIP)
        return "the GPU shares the host's memory";
    if (record->sharing_rank_count > 1)
        return "another rank uses the GPU";
    /* In a container, NVML may not list the processes of other PID namespaces. */
    if (gpu_count_other_processes() > 0 ||
        free_bytes + CONTEXT_BYTES_MAX < (uint64_t)record->memory_bytes)
        return "another process uses the GPU";
    return free_bytes < 2 * RESERVE_BYTES ? "less than 256 MiB of device memory is free" : nullptr;
}

static void setup_scan(struct measurement *measurement) {
    struct error cause, reason;
    buffers_free_idle(measurement->workspace, MEMORY_DEVICE);
    uint64_t free_bytes = gpu_get_free_bytes();
    if (!measurement_check_status(measurement))
        return;
    const char *skip_reason = find_skip_reason(measurement->workspace->record, free_bytes);
    if (skip_reason) {
        measurement_mark_skipped(measurement, skip_reason);
        return;
    }
    measurement->scan_bytes = (free_bytes - RESERVE_BYTES) / (2 * MIB) * (2 * MIB);
    char *memory = gpu_alloc(MEMORY_DEVICE, measurement->scan_bytes, &cause);
    measurement->transfers->source = (struct buffer){memory, MEMORY_DEVICE};
    measurement->content = data_make_content(measurement, CONTENT_PATTERN);
    if (memory)
        return;
    /* Another process may have allocated memory since the query. */
    error_set(&reason, "cannot allocate the %.3g GB of free device memory: %s",
              (double)measurement->scan_bytes / 1e9, cause.message);
    measurement_abort_result(measurement->result, gpu_is_usable() ? STATUS_SKIPPED : STATUS_ERROR,
                             reason.message);
}

/* The last region includes the remainder. */
static uint32_t count_regions(const struct measurement *measurement) {
    uint64_t count = measurement->scan_bytes / measurement->params.size;
    return (uint32_t)fmax(1, fmin((double)count, measurement->params.samples));
}

/* Writes or verifies a region, adds its mismatches to the measurement's, and returns the kernel's
 * seconds per `params.size` bytes. */
static double process_region(struct measurement *measurement, uint32_t index,
                             enum content_kind kind, bool is_write) {
    uint64_t offset = index * measurement->params.size;
    uint64_t size = index + 1 < count_regions(measurement) ? measurement->params.size
                                                           : measurement->scan_bytes - offset;
    char *memory = measurement->transfers->source.memory + offset;
    struct content content = content_skip_words(measurement->content, offset / sizeof(uint32_t));
    content.kind = kind;
    if (!measurement_check_status(measurement))
        return NAN;
    gpu_delay_stream();
    gpu_record_event(STREAM_MAIN, EVENT_START);
    if (is_write)
        gpu_fill(memory, size, content);
    else
        gpu_verify_content(memory, size, content);
    gpu_record_event(STREAM_MAIN, EVENT_END);
    if (is_write)
        gpu_sync_stream(STREAM_MAIN);
    else
        mismatch_merge(&measurement->scan_mismatch, gpu_take_mismatch(), offset);
    return gpu_get_elapsed_seconds(EVENT_START, EVENT_END) * (double)measurement->params.size /
           (double)size;
}

/* Adds each region's time to `seconds`. Every region is written before any is verified, so that an
 * address error between regions is detected. */
static void scan_regions(struct measurement *measurement, uint32_t first, uint32_t count,
                         float *seconds) {
    for (enum content_kind kind = CONTENT_PATTERN; kind <= CONTENT_COMPLEMENT; kind++) {
        for (uint32_t i = 0; i < count; i++)
            seconds[i] += (float)process_region(measurement, first + i, kind, true);
        for (uint32_t i = 0; i < count; i++)
            seconds[i] += (float)process_region(measurement, first + i, kind, false);
    }
}

static float time_region(struct measurement *measurement, uint32_t index) {
    float seconds = 0;
    scan_regions(measurement, index, 1, &seconds);
    return seconds;
}

/* Each attempt also times the region `reference`, so that a slowdown of the whole GPU cancels out.
 * Keeps the best time in `*seconds`, and returns the best ratio of the two rates. */
static double remeasure_region(struct measurement *measurement, uint32_t index, uint32_t reference,
                               float *seconds) {
    double best_ratio = 0;
    for (int attempt = 0; attempt < REMEASURE_COUNT && best_ratio < REMEASURE_RATIO; attempt++) {
        float reference_seconds = time_region(measurement, reference);
        float region_seconds = time_region(measurement, index);
        *seconds = fminf(*seconds, region_seconds);
        best_ratio = fmax(best_ratio, reference_seconds / region_seconds);
    }
    return best_ratio;
}

static void remeasure_slow_regions(struct measurement *measurement, float *seconds,
                                   uint32_t count) {
    float *aux_metrics = measurement->result->summary.aux_metrics;
    float median = stats_compute_median(seconds, count);
    uint32_t reference = 0;
    for (uint32_t i = 1; i < count; i++)
        if (fabsf(seconds[i] - median) < fabsf(seconds[reference] - median))
            reference = i;
    double min_ratio = REMEASURE_RATIO;
    for (uint32_t i = 0; i < count; i++) {
        if (!(median < REMEASURE_RATIO * seconds[i]))
            continue;
        double ratio = remeasure_region(measurement, i, reference, &seconds[i]);
        if (ratio < min_ratio && measurement_check_status(measurement)) {
            min_ratio = ratio;
            aux_metrics[AUX_SLOW_REGION_RATIO] = (float)ratio;
            aux_metrics[AUX_SLOW_REGION_OFFSET] = (float)(i * measurement->params.size);
        }
    }
}

static uint32_t sample_regions(struct measurement *measurement) {
    struct measurement_result *result = measurement->result;
    uint32_t count = count_regions(measurement);
    /* The scan finds any mismatch of the warm-up again, and must count it once. */
    struct mismatch warm_up_mismatch = measurement->scan_mismatch;
    measurement->scan_mismatch = (struct mismatch){};
    for (uint32_t i = 0; i < count; i++) {
        result->event_time[i] = 0;
        result->host_time[i] = NAN;
    }
    scan_regions(measurement, 0, count, result->event_time);
    if (!measurement->scan_mismatch.bytes)
        measurement->scan_mismatch = warm_up_mismatch;
    if (!measurement->scan_mismatch.bytes)
        remeasure_slow_regions(measurement, result->event_time, count);
    result->summary.aux_metrics[AUX_SCANNED_BYTES] = (float)measurement->scan_bytes;
    return count;
}

/* The warm-up and load pass. */
static void scan_first_region(struct measurement *measurement) {
    time_region(measurement, 0);
}

static void check_scan(struct measurement *measurement) {
    data_report_mismatch(measurement, "the scan of all free memory", measurement->transfers->source,
                         measurement->scan_mismatch);
}

static void free_memory(struct measurement *measurement) {
    if (measurement->transfers->source.memory)
        gpu_free(MEMORY_DEVICE, measurement->transfers->source.memory);
}

const struct operation operation_scan = {.setup = setup_scan,
                                         .run = scan_first_region,
                                         .check = check_scan,
                                         .take_samples = sample_regions,
                                         .teardown = free_memory};
