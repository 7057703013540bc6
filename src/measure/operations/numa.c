/* Operations on the memory of one NUMA node: GPU copies, and a streaming copy by that node's CPUs.
 * A measurement is skipped unless every page was resident on the node. */
#include <math.h>

#include "measure/buffers.h"
#include "measure/operations/copy.h"
#include "measure/operations/registered.h"

static const struct numa_node *get_node(const struct measurement *measurement) {
    return &measurement->workspace->numa->items[measurement->params.numa];
}

static void allocate_on_node(struct measurement *measurement, uint64_t size,
                             struct content content) {
    struct error err;
    if (!measurement_check_status(measurement))
        return;
    measurement->numa_buffer_size = size;
    if (buffers_reserve_host_memory(measurement->workspace, size, &err))
        measurement->numa_buffer = numa_allocate_buffer(
            get_node(measurement)->number, size, content, measurement->workspace->threads, &err);
    if (!measurement->numa_buffer)
        measurement_abort_result(measurement->result, STATUS_UNMEASURED, err.message);
}

static void check_pages(struct measurement *measurement) {
    int expected_node = get_node(measurement)->number, other_node = -1;
    struct error reason;
    if (!measurement_check_status(measurement))
        return;
    double resident_fraction =
        measurement->workspace->numa->only_one
            ? 1
            : numa_get_resident_fraction(measurement->numa_buffer, measurement->numa_buffer_size,
                                         expected_node, &other_node);
    if (isnan(resident_fraction))
        error_set(&reason, "move_pages cannot report page placement, as in some containers");
    else
        error_set(&reason, "pages bound to NUMA node %d were on another node; it may be full",
                  expected_node);
    if (resident_fraction != 1)
        measurement_mark_skipped(measurement, reason.message);
    float *aux_metrics = measurement->result->summary.aux_metrics;
    aux_metrics[AUX_PAGES_NODE] =
        isnan(resident_fraction) ? NAN
                                 : (float)(resident_fraction == 1 ? expected_node : other_node);
    aux_metrics[AUX_PAGES_BOUND] = (float)resident_fraction;
}

static void free_numa_buffer(struct measurement *measurement) {
    if (measurement->has_thread_pool)
        numa_pool_stop_threads();
    registered_release_memory(measurement);
    if (measurement->numa_buffer)
        numa_free_buffer(measurement->numa_buffer, measurement->numa_buffer_size);
}

/* ---- Copies ---- */

static void setup_copy(struct measurement *measurement) {
    allocate_on_node(measurement, measurement->params.size,
                     data_make_content(measurement, CONTENT_PATTERN));
    registered_setup_copy(measurement, measurement->numa_buffer);
}

static void check_copy(struct measurement *measurement) {
    data_check_targets(measurement);
    check_pages(measurement);
}

const struct operation operation_numa_copy = {
    .setup = setup_copy, .run = copy_run_async, .check = check_copy, .teardown = free_numa_buffer};

/* ---- Streaming copy by the node's CPUs ---- */

static void setup_stream(struct measurement *measurement) {
    const struct numa_node *node = get_node(measurement);
    uint64_t half_size = buffers_align_size(measurement->params.size);
    if (!node->has_cpus)
        measurement_mark_skipped(measurement, "that NUMA node has no CPUs");
    measurement->content = data_make_content(measurement, CONTENT_PATTERN);
    allocate_on_node(measurement, 2 * half_size, measurement->content);
    if (!measurement_check_status(measurement))
        return;
    measurement->transfers[0] =
        (struct buffer_pair){{measurement->numa_buffer, MEMORY_PAGEABLE},
                             {measurement->numa_buffer + half_size, MEMORY_PAGEABLE}};
    unsigned threads = numa_pool_start_threads(&node->cpus);
    measurement->has_thread_pool = threads;
    float *aux_metrics = measurement->result->summary.aux_metrics;
    aux_metrics[AUX_THREADS] = (float)threads;
    aux_metrics[AUX_NUMA_BYTES] = (float)node->bytes;
    aux_metrics[AUX_CACHE_RESIDENT] = numa_pool_bypasses_caches ? 0 : NAN;
    if (!threads)
        measurement_mark_skipped(measurement, "the job has none of that NUMA node's CPUs");
}

/* Each pass reads the previous pass's output, so an error in any pass persists until verification.
 */
static void run_stream(struct measurement *measurement) {
    struct buffer_pair transfer = measurement->transfers[0];
    numa_pool_increment_words(transfer.target.memory, transfer.source.memory,
                              measurement->params.size);
    measurement->transfers[0] = (struct buffer_pair){transfer.target, transfer.source};
    measurement->content.key++;
}

static void check_stream(struct measurement *measurement) {
    numa_pool_stop_threads();
    measurement->has_thread_pool = false;
    data_check_in_place(measurement);
    check_pages(measurement);
}

const struct operation operation_numa_memory = {
    .setup = setup_stream, .run = run_stream, .check = check_stream, .teardown = free_numa_buffer};
