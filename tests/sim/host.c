/* Replaces src/gpu/host.c and src/gpu/staging.c, which would dereference simulated addresses. */
#include <signal.h>

#include "gpu/cuda_state.h"
#include "sim.h"

void *host_alloc(uint64_t size, struct error *err) {
    (void)err;
    sim.clock += 200e-6;
    return sim_map_buffer(MEMORY_PAGEABLE, size)->start;
}

void host_free(void *memory) {
    sim_unmap_buffer(sim_find_buffer(memory, 1));
}

/* Raises SIGSEGV for device memory, and for managed memory while a GPU without demand paging has
 * queued work. */
struct sim_buffer *sim_access_from_host(const void *address, uint64_t size) {
    struct sim_buffer *buffer = sim_find_buffer(address, size);
    if (!buffer || buffer->kind == MEMORY_DEVICE || buffer->kind == MEMORY_PEER ||
        (buffer->kind == MEMORY_MANAGED && !sim_has_demand_paging(sim.open_gpu) &&
         sim_has_queued_job(nullptr, nullptr)))
        raise(SIGSEGV);
    /* Some modes make no CUDA call that could report an `error` or an `oom`. */
    cuda_check_result(sim_take_sync_error(), "work on the host");
    sim.clock += sim_migrate_pages(buffer, size, false, false);
    return buffer;
}

void host_fill(void *target, uint64_t size, struct content content, unsigned threads) {
    (void)threads;
    sim_access_from_host(target, size);
    sim_store_data(target, size, (struct sim_data){.content = content});
    sim.clock += sim_get_host_time(nullptr, size);
}

void host_set_bytes(void *target, uint8_t byte, uint64_t size) {
    host_fill(target, size, (struct content){CONTENT_WORD, byte * 0x01010101U, 0}, 1);
}

struct mismatch host_verify_content(const void *source, uint64_t size, struct content content,
                                    unsigned threads) {
    (void)threads;
    sim_access_from_host(source, size);
    return sim_compare_data(sim_load_data(source, size), size, content);
}

void host_copy(void *target, const void *source, uint64_t size) {
    sim_access_from_host(target, size);
    const struct sim_buffer *buffer = sim_access_from_host(source, size);
    sim.clock += sim_get_host_time(buffer, size);
    sim_copy_data(target, source, size);
}

/* Simulated buffers track only complete writes, so slicing is disabled. */
uint64_t host_get_streaming_size(void) {
    return UINT64_MAX;
}

void host_increment_floats(void *data, uint64_t size) {
    const struct sim_buffer *buffer = sim_access_from_host(data, size);
    sim.clock += sim_get_host_time(buffer, size);
    sim_increment_floats(data, size);
}

int host_get_numa_node(const void *address) {
    (void)address;
    return sim_get_default_numa_node();
}

double host_get_time(void) {
    return sim.clock;
}

bool gpu_start_staging(void *pinned, unsigned threads, struct error *err) {
    return (sim_access_from_host(pinned, STAGING_BYTES)->kind == MEMORY_PINNED && threads) ||
           error_set(err, "staging needs a thread and a pinned buffer");
}

void gpu_copy_staged(void *target, const void *source, uint64_t size, bool to_device) {
    sim_access_from_host(to_device ? source : target, size);
    sim_copy_data(target, source, size);
    sim.clock += sim_get_staged_time(size);
}

/* The simulator's state is not thread-safe, so it models a host without a spare CPU. */
bool host_start_thread(void *(*function)(void *), void *argument) {
    (void)function, (void)argument;
    return false;
}

bool host_join_thread(double timeout_seconds) {
    (void)timeout_seconds;
    return true;
}
