/* The simulated copies of the CUDA runtime, and the simulated kernels of kernels/kernels.h. */
#include <math.h>

#include "base/string_util.h"
#include "kernels.h"
#include "sim.h"

static constexpr double KERNEL_SECONDS = 1e-3;
static constexpr double DELAY_SECONDS = 15e-6;
static constexpr double SLOW_REGION_GIB = 8;
enum { XID_EXCEPTION = 13, XID_PAGE_FAULT = 31 };

static struct sim_buffer *get_target(const struct sim_job *job) {
    return sim_find_buffer(job->target, job->size);
}

static struct sim_buffer *get_source(const struct sim_job *job) {
    return sim_find_buffer(job->source, job->size);
}

/* Whether `queued` copies in the opposite direction to `job`, between the same memory kinds. */
static bool is_opposite_direction(const struct sim_job *queued, const struct sim_job *job) {
    return get_source(queued) && get_target(queued) &&
           get_source(queued)->kind == get_target(job)->kind &&
           get_target(queued)->kind == get_source(job)->kind;
}

static double copy_job_data(const struct sim_job *job, bool by_kernel) {
    sim_copy_data(job->target, job->source, job->size);
    return sim_get_transfer_time(get_target(job), get_source(job), job->size, by_kernel,
                                 sim_has_queued_job(is_opposite_direction, job));
}

/* ---- The runtime ---- */

/* Copies from other GPUs share this GPU's links, and so do copies to them. In a DGX-1, each partner
 * has links of its own. */
static double run_copy(const struct sim_job *job, double start) {
    static double free_at[2][NODE_GPUS_MAX];
    const struct sim_gpu *from = get_source(job)->owner,
                         *partner = from ? from : get_target(job)->owner;
    if (!partner)
        return start + copy_job_data(job, false);
    bool has_dedicated_links = sim.open_gpu->model->nvlinks.topology == NVLINK_TOPOLOGY_CUBE_MESH;
    double *link_free_at = &free_at[!from][has_dedicated_links ? partner->position : 0];
    return *link_free_at = fmax(start, *link_free_at) + copy_job_data(job, false);
}

static bool can_copy(void *target, const void *source, size_t size) {
    return (sim_find_buffer(target, size) &&
            (sim_find_buffer(source, size) || sim_is_process_memory(source))) ||
           (sim_find_buffer(source, size) && sim_is_process_memory(target));
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t size, enum cudaMemcpyKind kind) {
    REQUIRE_CONTEXT();
    REQUIRE(kind == cudaMemcpyDefault && can_copy(target, source, size), cudaErrorInvalidValue);
    sim_copy_data(target, source, size);
    sim.clock += 3e-6 + sim_get_transfer_time(sim_find_buffer(target, size),
                                              sim_find_buffer(source, size), size, false, false);
    return cudaSuccess;
}

static double run_real_copy(const struct sim_job *job, double start) {
    sim_copy_data(job->target, job->source, job->size);
    return start;
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    REQUIRE_CONTEXT();
    REQUIRE(kind == cudaMemcpyDefault && can_copy(target, source, size), cudaErrorInvalidValue);
    struct sim_job job = {.run = sim_is_process_memory(target) || sim_is_process_memory(source)
                                     ? run_real_copy
                                     : run_copy,
                          .target = target,
                          .source = source,
                          .size = size};
    return sim_enqueue_job(stream, job);
}

/* Whether the range includes the byte at `gibibytes` from the start of its device buffer. */
static bool covers_offset(const void *address, uint64_t size, double gibibytes) {
    const struct sim_buffer *buffer = sim_find_buffer(address, size);
    uint64_t start = (uint64_t)((const char *)address - buffer->start),
             offset = (uint64_t)(gibibytes * GIB);
    return buffer->kind == MEMORY_DEVICE && start <= offset && offset < start + size;
}

static double get_region_ratio(const void *address, uint64_t size) {
    return covers_offset(address, size, SLOW_REGION_GIB) ? sim_get_fault_ratio(FAULT_SLOW_REGION)
                                                         : 1;
}

/* `number` is the duration as a percentage of the tuned kernel's. */
static double run_fill(const struct sim_job *job, double start) {
    sim_store_data(job->target, job->size, (struct sim_data){.content = job->content});
    return start + sim_get_transfer_time(get_target(job), nullptr, job->number * job->size / 100,
                                         true, false) /
                       get_region_ratio(job->target, job->size);
}

static struct sim_job make_fill_job(void *target, uint64_t size, struct content content,
                                    uint64_t percentage) {
    return (struct sim_job){
        .run = run_fill, .target = target, .size = size, .content = content, .number = percentage};
}

cudaError_t cudaMemsetAsync(void *target, int byte, size_t size, cudaStream_t stream) {
    REQUIRE_CONTEXT();
    REQUIRE(sim_find_buffer(target, size), cudaErrorInvalidValue);
    struct content content = {CONTENT_WORD, (uint8_t)byte * 0x01010101U, 0};
    return sim_enqueue_job(stream, make_fill_job(target, size, content, 100));
}

static double run_prefetch(const struct sim_job *job, double start) {
    sim_copy_data(job->target, job->target, job->size);
    return start + sim_migrate_pages(get_target(job), job->size, job->number, true);
}

cudaError_t cudaMemPrefetchAsync(const void *managed, size_t size, struct cudaMemLocation location,
                                 unsigned flags, cudaStream_t stream) {
    REQUIRE_CONTEXT();
    bool to_device = location.type == cudaMemLocationTypeDevice;
    const struct sim_buffer *buffer = sim_find_buffer(managed, size);
    REQUIRE(!flags && buffer && buffer->kind == MEMORY_MANAGED, cudaErrorInvalidValue);
    REQUIRE(sim_has_demand_paging(sim.open_gpu) &&
                (!to_device || (location.id >= 0 && location.id < NODE_GPUS_MAX &&
                                sim.visible[location.id] == sim.open_gpu)),
            cudaErrorInvalidDevice);
    struct sim_job job = {
        .run = run_prefetch, .target = (void *)managed, .size = size, .number = to_device};
    return sim_enqueue_job(stream, job);
}

/* ---- Kernels ---- */

static cudaError_t get_access_error(const void *address, uint64_t size) {
    const struct sim_buffer *buffer = sim_find_buffer(address, size);
    if (address && (!buffer || buffer->kind == MEMORY_PAGEABLE))
        return cudaErrorIllegalAddress;
    return (uintptr_t)address % 16 ? cudaErrorMisalignedAddress : cudaSuccess;
}

static double run_fault(const struct sim_job *job, double start) {
    sim.sticky_error = (cudaError_t)job->number;
    sim_raise_xid(sim.sticky_error == cudaErrorIllegalAddress ? XID_PAGE_FAULT : XID_EXCEPTION);
    return start;
}

cudaError_t sim_launch_kernel(cudaStream_t stream, struct sim_job job) {
    cudaError_t error = get_access_error(job.target, job.size);
    error = error ? error : get_access_error(job.source, job.size);
    sim_enqueue_job(stream, error ? (struct sim_job){.run = run_fault, .number = error} : job);
    return cudaGetLastError();
}

static double run_kernel_copy(const struct sim_job *job, double start) {
    return start + copy_job_data(job, true);
}

cudaError_t kernel_copy_local(cudaStream_t stream, void *target, const void *source,
                              uint64_t size) {
    return sim_launch_kernel(
        stream,
        (struct sim_job){.run = run_kernel_copy, .target = target, .source = source, .size = size});
}

cudaError_t kernel_copy_remote(cudaStream_t stream, int multiprocessors, void *target,
                               const void *source, uint64_t size) {
    REQUIRE(multiprocessors > 0, cudaErrorInvalidValue);
    return kernel_copy_local(stream, target, source, size);
}

cudaError_t kernel_query_tma(bool *is_supported) {
    REQUIRE_CONTEXT();
    const struct model *model = sim.open_gpu->model;
    *is_supported =
        model->family == BLACKWELL || strstr(model->name, "H100") || strstr(model->name, "H200");
    return cudaSuccess;
}

cudaError_t kernel_copy_tma(cudaStream_t stream, void *target, const void *source, uint64_t size) {
    return kernel_copy_local(stream, target, source, size);
}

/* `number` is the total per-chunk overhead in nanoseconds. */
static double run_chunk_copy(const struct sim_job *job, double start) {
    return start + copy_job_data(job, false) + 1e-9 * (double)job->number;
}

/* The chunks are modelled as one extent at the start of the host buffer. */
cudaError_t kernel_copy_chunks(cudaStream_t stream, int multiprocessors, enum chunk_method method,
                               void *device, void *host, struct chunk_layout layout,
                               bool to_device) {
    static const uint64_t overhead_nanoseconds[] = {
        [CHUNK_LOOP] = 2700, [CHUNK_BATCH] = 1500, [CHUNK_KERNEL] = 0, [CHUNK_STRIDED] = 0};
    uint64_t size = (uint64_t)layout.chunk_bytes * layout.chunk_count;
    REQUIRE(multiprocessors > 0 && layout.chunk_bytes % CHUNK_ALIGNMENT == 0 &&
                sim_find_buffer(host, 2 * size),
            cudaErrorInvalidValue);
    REQUIRE(!overhead_nanoseconds[method] || layout.chunk_count <= CHUNK_LIST_MAX,
            cudaErrorInvalidValue);
    return sim_launch_kernel(
        stream, (struct sim_job){.run = method == CHUNK_KERNEL ? run_kernel_copy : run_chunk_copy,
                                 .target = to_device ? device : host,
                                 .source = to_device ? host : device,
                                 .size = size,
                                 .number = overhead_nanoseconds[method] * layout.chunk_count});
}

/* The other direction runs on a separate stream. */
cudaError_t kernel_copy_duplex(cudaStream_t stream, int blocks, void *target, const void *source,
                               void *other_target, const void *other_source, uint64_t size) {
    static cudaStream_t other;
    static cudaEvent_t done;
    REQUIRE_CONTEXT();
    if (!other) {
        cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
        cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
    }
    cudaError_t result = kernel_copy_remote(other, blocks, other_target, other_source, size);
    cudaEventRecord(done, other);
    kernel_copy_local(stream, target, source, size);
    cudaStreamWaitEvent(stream, done, 0);
    return result;
}

cudaError_t kernel_fill_content(cudaStream_t stream, void *target, uint64_t size,
                                struct content content) {
    return sim_launch_kernel(stream, make_fill_job(target, size, content, 100));
}

cudaError_t kernel_fill_naive(cudaStream_t stream, unsigned block_threads, void *target,
                              uint64_t size, struct content content) {
    return sim_launch_kernel(stream,
                             make_fill_job(target, size, content, block_threads < 512 ? 200 : 110));
}

/* With `corrupt`, a timed verification reads a wrong bit from correct memory. */
static double run_check(const struct sim_job *job, double start) {
    struct sim_data stored = sim_load_data(job->source, job->size);
    if (sim.activity.stage == STAGE_SAMPLES && sim_is_fault_active(FAULT_CORRUPT))
        stored.bit_flip_position = 1 + job->size / 2;
    double bad_bit_gib = sim_get_fault_value(sim.open_gpu, FAULT_BAD_BIT, "");
    /* A stuck bit is wrong in one of two complementary patterns. */
    if (sim_is_fault_active(FAULT_BAD_BIT) && job->content.kind == CONTENT_COMPLEMENT &&
        covers_offset(job->source, job->size, bad_bit_gib))
        stored.bit_flip_position =
            1 + (uint64_t)(get_source(job)->start + (uint64_t)(bad_bit_gib * GIB) -
                           (const char *)job->source);
    struct mismatch found = sim_compare_data(stored, job->size, job->content), total;
    sim_find_buffer(job->result, sizeof total)->is_corruption_exempt = true;
    if (found.bytes) {
        sim_copy_data(&total, job->result, sizeof total);
        mismatch_merge(&total, found, 0);
        sim_copy_data(job->result, &total, sizeof total);
    }
    sim_soak_end_pass();
    return start + sim_get_transfer_time(nullptr, get_source(job), job->size, true, false) /
                       get_region_ratio(job->source, job->size);
}

cudaError_t kernel_check_content(cudaStream_t stream, const void *source, uint64_t size,
                                 struct content content, struct mismatch *mismatch) {
    struct sim_job job = {
        .run = run_check, .source = source, .size = size, .content = content, .result = mismatch};
    return sim_launch_kernel(stream, job);
}

static double run_add(const struct sim_job *job, double start) {
    struct sim_buffer *buffer = get_target(job);
    sim_increment_floats(job->target, job->size);
    start += sim_migrate_pages(buffer, job->size, true, false);
    return start + sim_get_transfer_time(buffer, buffer, job->size, true, true);
}

cudaError_t kernel_increment_floats(cudaStream_t stream, void *data, uint64_t size) {
    return sim_launch_kernel(stream,
                             (struct sim_job){.run = run_add, .target = data, .size = size});
}

static double run_compute(const struct sim_job *job, double start) {
    (void)job;
    return start + KERNEL_SECONDS;
}

cudaError_t kernel_run_compute(cudaStream_t stream, int multiprocessors, unsigned *sink) {
    REQUIRE(multiprocessors > 0, cudaErrorInvalidValue);
    return sim_launch_kernel(
        stream, (struct sim_job){.run = run_compute, .target = sink, .size = sizeof *sink});
}

cudaError_t kernel_delay_stream(cudaStream_t stream) {
    REQUIRE_CONTEXT();
    sim_delay_stream(stream, DELAY_SECONDS);
    return cudaGetLastError();
}

static double run_chase(const struct sim_job *job, double start) {
    uint32_t links = (uint32_t)(job->size / 4 / CHAIN_LINK_WORDS);
    struct sim_data cursor = sim_load_data(job->result, 4);
    bool is_chain_invalid = sim_load_data(job->source, job->size).content.kind != CONTENT_CHAIN;
    cursor.content.key = (cursor.content.key + (uint32_t)job->number + is_chain_invalid) % links;
    sim_store_data(job->result, 4, cursor);
    return start + (double)job->number * sim_get_chase_hop_time(get_source(job));
}

cudaError_t kernel_chase_pointers(cudaStream_t stream, int multiprocessors, int block,
                                  const uint32_t *chain, uint32_t links, uint32_t *cursor,
                                  uint32_t hops) {
    REQUIRE(block < multiprocessors, cudaErrorInvalidValue);
    return sim_launch_kernel(stream,
                             (struct sim_job){.run = run_chase,
                                              .source = chain,
                                              .size = UINT64_C(4) * CHAIN_LINK_WORDS * links,
                                              .result = cursor,
                                              .number = hops});
}
