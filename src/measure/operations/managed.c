/* Unidirectional migration of managed pages, by page faults or by a prefetch. */
#include "measure/operations/managed.h"

void managed_setup_buffer(struct measurement *measurement, enum content_kind kind,
                          bool needs_paging) {
    const struct gpu_capabilities *capabilities = &measurement->workspace->capabilities;
    if (!capabilities->managed)
        measurement_mark_skipped(measurement, "the GPU has no managed memory");
    else if (needs_paging && !capabilities->has_demand_paging)
        measurement_mark_skipped(
            measurement,
            "without concurrent managed access, pages are neither faulted in nor prefetched");
    measurement->transfers->source =
        data_acquire_buffer(measurement, MEMORY_MANAGED, measurement->params.size);
    data_fill_sources(measurement, kind);
}

static bool is_to_device(const struct measurement *measurement) {
    return measurement->mode->target == MEMORY_DEVICE;
}

/* Managed pages stay where they were last accessed, so each pass first moves them back. */
static void reset_residency(struct measurement *measurement) {
    gpu_prefetch(measurement->transfers->source.memory, measurement->params.size,
                 !is_to_device(measurement));
    gpu_sync_stream(STREAM_MAIN);
}

static void setup_fault(struct measurement *measurement) {
    managed_setup_buffer(measurement, CONTENT_FLOATS, true);
}

static void touch_pages(struct measurement *measurement) {
    for (unsigned pass = 0; pass < measurement->workspace->passes; pass++)
        data_increment_floats(measurement, measurement->transfers->source,
                              is_to_device(measurement));
}

const struct operation operation_fault = {.setup = setup_fault,
                                          .run = touch_pages,
                                          .check = data_check_in_place,
                                          .reset = reset_residency,
                                          .has_resident_time = true};

static void setup_prefetch(struct measurement *measurement) {
    managed_setup_buffer(measurement, CONTENT_PATTERN, true);
}

static void prefetch_pages(struct measurement *measurement) {
    gpu_prefetch(measurement->transfers->source.memory, measurement->params.size,
                 is_to_device(measurement));
}

const struct operation operation_prefetch = {.setup = setup_prefetch,
                                             .run = prefetch_pages,
                                             .check = data_check_in_place,
                                             .reset = reset_residency};
