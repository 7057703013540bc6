/* Streams, events, copies and kernel launches. */
#include <sys/resource.h>

#include "gpu/cuda_state.h"
#include "kernels.h"

/* Some packagings of the toolkit leave NVTX out. */
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) (void)(name)
#define nvtxRangePop()
#endif

static cudaStream_t streams[STREAM_COUNT];
static cudaEvent_t events[EVENT_COUNT];
static struct error first_error;
static cudaError_t first_code;

bool cuda_check_result(cudaError_t result, const char *function_name) {
    if (result == cudaSuccess)
        return true;
    if (!first_error.message[0]) {
        error_set(&first_error, "%s: %s", function_name, cudaGetErrorString(result));
        first_code = result;
    }
    /* Clears the error, which the next launch would otherwise report again. */
    cudaGetLastError();
    return false;
}

bool gpu_take_error(struct error *err) {
    if (!first_error.message[0])
        return false;
    *err = first_error;
    first_error = (struct error){""};
    return true;
}

enum status gpu_get_error_status(void) {
    struct rlimit address_limit;
    int exclusive = 0;
    switch (first_code) {
    /* Version mismatches among the program, the driver and the libraries. */
    case cudaErrorStubLibrary:
    case cudaErrorInsufficientDriver:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
        return STATUS_UNMEASURED;
    /* Before the context exists, this means that another process holds the memory. RLIMIT_AS can
     * also cause it. */
    case cudaErrorMemoryAllocation:
        getrlimit(RLIMIT_AS, &address_limit);
        return !cuda.mismatch || address_limit.rlim_cur != RLIM_INFINITY ? STATUS_UNMEASURED
                                                                         : STATUS_ERROR;
    /* A faulty GPU also returns this error, so it is benign only in an exclusive compute mode. */
    case cudaErrorDevicesUnavailable:
        cudaDeviceGetAttribute(&exclusive, cudaDevAttrComputeMode, cuda.device);
        return exclusive ? STATUS_UNMEASURED : STATUS_ERROR;
    default:
        return STATUS_ERROR;
    }
}

bool gpu_is_usable(void) {
    return cudaDeviceSynchronize() == cudaSuccess;
}

void gpu_push_range(const char *name) {
    nvtxRangePushA(name);
}

void gpu_pop_range(void) {
    nvtxRangePop();
}

static cudaStream_t get_stream(int index) {
    if (!streams[index])
        CUDA(cudaStreamCreateWithFlags, &streams[index], cudaStreamNonBlocking);
    return streams[index];
}

cudaStream_t cuda_get_main_stream(void) {
    return get_stream(STREAM_MAIN);
}

#define MAIN cuda_get_main_stream()

static cudaEvent_t get_event(int index) {
    if (!events[index])
        CUDA(cudaEventCreateWithFlags, &events[index],
             index < EVENT_UNTIMED ? cudaEventDefault : cudaEventDisableTiming);
    return events[index];
}

void gpu_copy(int stream, void *target, const void *source, uint64_t size) {
    CUDA(cudaMemcpyAsync, target, source, size, cudaMemcpyDefault, get_stream(stream));
}

void gpu_copy_kernel(void *target, const void *source, uint64_t size, bool remote) {
    if (remote)
        CUDA(kernel_copy_remote, MAIN, cuda.multiprocessors, target, source, size);
    else
        CUDA(kernel_copy_local, MAIN, target, source, size);
}

void gpu_copy_bidirectional(void *target, const void *source, void *other_target,
                            const void *other_source, uint64_t size, enum link link) {
    /* A block keeps 8 KiB in flight per direction, or about 1.1 MB with one per multiprocessor.
     * NVLink 5 needs 1.8 MB: 900 GB/s times 2 us. */
    int blocks = (link == LINK_NVLINK ? 2 : 1) * cuda.multiprocessors;
    CUDA(kernel_copy_duplex, MAIN, blocks, target, source, other_target, other_source, size);
}

bool gpu_has_tma(void) {
    bool is_supported = false;
    CUDA(kernel_query_tma, &is_supported);
    return is_supported;
}

void gpu_copy_tma(void *target, const void *source, uint64_t size) {
    CUDA(kernel_copy_tma, MAIN, target, source, size);
}

void gpu_copy_chunks(enum chunk_method method, void *device, void *host, struct chunk_layout layout,
                     bool to_device) {
    CUDA(kernel_copy_chunks, MAIN, cuda.multiprocessors, method, device, host, layout, to_device);
}

void gpu_copy_sync(void *target, const void *source, uint64_t size) {
    CUDA(cudaMemcpy, target, source, size, cudaMemcpyDefault);
    /* cudaMemcpy from pageable memory may return before the last DMA transfer is complete. */
    CUDA(cudaStreamSynchronize, cudaStreamLegacy);
}

void gpu_fill(void *target, uint64_t size, struct content content) {
    CUDA(kernel_fill_content, MAIN, target, size, content);
}

void gpu_fill_naive(void *target, uint64_t size, struct content content, unsigned block_threads) {
    CUDA(kernel_fill_naive, MAIN, block_threads, target, size, content);
}

void gpu_set_bytes(void *target, uint8_t byte, uint64_t size) {
    CUDA(cudaMemsetAsync, target, byte, size, MAIN);
}

void gpu_verify_content(const void *source, uint64_t size, struct content content) {
    CUDA(kernel_check_content, MAIN, source, size, content, cuda.mismatch);
}

struct mismatch gpu_take_mismatch(void) {
    struct mismatch mismatch = {.bytes = 1};
    gpu_copy(STREAM_MAIN, &mismatch, cuda.mismatch, sizeof mismatch);
    gpu_set_bytes(cuda.mismatch, 0, sizeof mismatch);
    gpu_sync_stream(STREAM_MAIN);
    return mismatch;
}

void gpu_increment_floats(void *data, uint64_t size) {
    CUDA(kernel_increment_floats, MAIN, data, size);
}

void gpu_prefetch(void *managed, uint64_t size, bool to_device) {
#if CUDART_VERSION >= 13000
    struct cudaMemLocation location = {
        .type = to_device ? cudaMemLocationTypeDevice : cudaMemLocationTypeHost, .id = cuda.device};
    CUDA(cudaMemPrefetchAsync, managed, size, location, 0, MAIN);
#else
    CUDA(cudaMemPrefetchAsync, managed, size, to_device ? cuda.device : cudaCpuDeviceId, MAIN);
#endif
}

void gpu_launch_compute_load(int stream) {
    CUDA(kernel_run_compute, get_stream(stream), cuda.multiprocessors, (unsigned *)cuda.mismatch);
}

void gpu_launch_soak(void *memory, uint64_t size, struct content from, struct content to,
                     struct soak_counters *counters) {
    CUDA(kernel_run_soak, MAIN, cuda.multiprocessors, memory, size, from, to, counters);
}

void gpu_delay_stream(void) {
    CUDA(kernel_delay_stream, MAIN);
}

void gpu_chase_pointers(const void *chain, uint32_t links, void *cursor, uint32_t hops) {
    /* Latency to the link differs among multiprocessors, so each launch uses another. */
    static int block;
    block = (block + 37) % cuda.multiprocessors;
    CUDA(kernel_chase_pointers, MAIN, cuda.multiprocessors, block, chain, links, cursor, hops);
}

void gpu_record_event(int stream, int event) {
    CUDA(cudaEventRecord, get_event(event), get_stream(stream));
}

bool gpu_is_event_complete(int event) {
    cudaError_t result = cudaEventQuery(get_event(event));
    if (result != cudaErrorNotReady)
        cuda_check_result(result, "cudaEventQuery");
    return result != cudaErrorNotReady;
}

void gpu_wait_for_event(int stream, int event) {
    CUDA(cudaStreamWaitEvent, get_stream(stream), get_event(event), 0);
}

void gpu_sync_stream(int stream) {
    CUDA(cudaStreamSynchronize, get_stream(stream));
}

double gpu_get_elapsed_seconds(int first_event, int last_event) {
    float milliseconds = 0;
    CUDA(cudaEventElapsedTime, &milliseconds, get_event(first_event), get_event(last_event));
    return 1e-3 * milliseconds;
}
