/* Times allocating, touching, pinning and the first copies of a buffer. */
#include "measure/costs.h"

#include <math.h>

#include "measure/buffers.h"
#include "model/stats.h"

enum { STEADY_COPIES = 3 };

static char *time_allocation(struct workspace *workspace, enum memory_kind kind, uint64_t size,
                             double *seconds) {
    char *memory = nullptr;
    struct error err;
    double start = host_get_time();
    if (buffers_acquire_block(workspace, kind, size, true, &memory, &err) == STATUS_OK)
        *seconds = host_get_time() - start;
    return memory;
}

static double time_copies(struct workspace *workspace, char *target, char *source, uint64_t size,
                          size_t count) {
    float times[STEADY_COPIES];
    for (size_t i = 0; i < count; i++) {
        double start = host_get_time();
        gpu_copy_sync(target, source, size);
        times[i] = (float)(host_get_time() - start);
        ++*workspace->progress;
    }
    struct error err;
    return gpu_take_error(&err) ? NAN : stats_select_median(times, count);
}

static double time_fill(char *memory, uint64_t size) {
    double start = host_get_time();
    host_set_bytes(memory, 1, size);
    return host_get_time() - start;
}

static double time_registration(char *memory, uint64_t size) {
    struct error err;
    double start = host_get_time();
    if (!gpu_pin(memory, size, &err))
        return NAN;
    double seconds = host_get_time() - start;
    gpu_unpin(memory);
    return seconds;
}

/* Includes the lazy loading of the kernel's module. */
static double time_first_launch(char *device_memory) {
    struct error err;
    double start = host_get_time();
    gpu_increment_floats(device_memory, 1);
    gpu_sync_stream(STREAM_MAIN);
    return gpu_take_error(&err) ? NAN : host_get_time() - start;
}

void costs_measure_startup(struct workspace *workspace, uint64_t size) {
    double *costs = workspace->record->costs, malloc_seconds;
    workspace->record->cost_bytes = (int64_t)size;
    char *device = time_allocation(workspace, MEMORY_DEVICE, size, &costs[COST_DEVICE_ALLOC]);
    char *pageable =
        device ? time_allocation(workspace, MEMORY_PAGEABLE, size, &malloc_seconds) : nullptr;
    if (pageable) {
        costs[COST_FIRST_TOUCH] = time_fill(pageable, size);
        costs[COST_FIRST_COPY] = time_copies(workspace, device, pageable, size, 1);
        costs[COST_STEADY_COPY] = time_copies(workspace, device, pageable, size, STEADY_COPIES);
        costs[COST_REGISTER] = time_registration(pageable, size);
    }
    char *pinned =
        device ? time_allocation(workspace, MEMORY_PINNED, size, &costs[COST_PIN]) : nullptr;
    if (pinned) {
        costs[COST_PINNED_COPY] = time_copies(workspace, device, pinned, size, STEADY_COPIES);
        costs[COST_PINNED_TOUCH] = time_fill(pinned, size);
    }
    if (device)
        costs[COST_FIRST_LAUNCH] = time_first_launch(device);
    buffers_release_acquired(workspace);
}
