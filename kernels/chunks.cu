/* Four methods to copy many chunks between scattered host memory and contiguous device memory. */
#include "grid.cuh"

enum { CHUNK_BLOCK = 512, CHUNK_LOADS = 4 };

/* Threads are assigned to 16-byte vectors and not to chunks, so every chunk size fills the grid. */
template <bool TO_DEVICE>
static __global__ void copy_chunks(uint4 *device, uint4 *host, chunk_layout layout) {
    unsigned chunk_vectors = layout.chunk_bytes / sizeof(uint4);
    unsigned count = layout.chunk_count * chunk_vectors, stride = gridDim.x * blockDim.x;
    for (unsigned first = (unsigned)get_thread_index(); first < count;
         first += CHUNK_LOADS * stride) {
        uint4 values[CHUNK_LOADS], *targets[CHUNK_LOADS] = {};
#pragma unroll
        for (int k = 0; k < CHUNK_LOADS; k++) {
            unsigned i = first + k * stride;
            if (i >= count)
                break;
            uint4 *slot = host + chunk_get_host_offset(layout, i / chunk_vectors) / sizeof(uint4) +
                          i % chunk_vectors;
            values[k] = TO_DEVICE ? *slot : device[i];
            targets[k] = TO_DEVICE ? device + i : slot;
        }
#pragma unroll
        for (int k = 0; k < CHUNK_LOADS; k++)
            if (targets[k])
                *targets[k] = values[k];
    }
}

struct chunk_list {
    void *targets[CHUNK_LIST_MAX], *sources[CHUNK_LIST_MAX];
    size_t sizes[CHUNK_LIST_MAX];
};

static cudaError_t copy_batch(cudaStream_t stream, chunk_list *list, size_t count) {
#if CUDART_VERSION >= 12080
    cudaMemcpyAttributes attributes = {};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    size_t first_index = 0;
#if CUDART_VERSION >= 13000
    return cudaMemcpyBatchAsync(list->targets, list->sources, list->sizes, count, &attributes,
                                &first_index, 1, stream);
#else
    size_t failed_index = 0;
    return cudaMemcpyBatchAsync(list->targets, list->sources, list->sizes, count, &attributes,
                                &first_index, 1, &failed_index, stream);
#endif
#else
    return cudaErrorNotSupported;
#endif
}

static cudaError_t copy_list(cudaStream_t stream, chunk_method method, char *device, char *host,
                             chunk_layout layout, bool to_device) {
    chunk_list list;
    if (layout.chunk_count > CHUNK_LIST_MAX)
        return cudaErrorInvalidValue;
    for (uint32_t i = 0; i < layout.chunk_count; i++) {
        (to_device ? list.targets : list.sources)[i] = device + (uint64_t)i * layout.chunk_bytes;
        (to_device ? list.sources : list.targets)[i] = host + chunk_get_host_offset(layout, i);
        list.sizes[i] = layout.chunk_bytes;
    }
    if (method == CHUNK_BATCH)
        return copy_batch(stream, &list, layout.chunk_count);
    cudaError_t result = cudaSuccess;
    for (uint32_t i = 0; i < layout.chunk_count && result == cudaSuccess; i++)
        result = cudaMemcpyAsync(list.targets[i], list.sources[i], list.sizes[i], cudaMemcpyDefault,
                                 stream);
    return result;
}

cudaError_t kernel_copy_chunks(cudaStream_t stream, int multiprocessors, enum chunk_method method,
                               void *device, void *host, struct chunk_layout layout,
                               bool to_device) {
    size_t width = layout.chunk_bytes, host_pitch = CHUNK_STEP_REGULAR * width;
    if (method == CHUNK_STRIDED)
        return cudaMemcpy2DAsync(to_device ? device : host, to_device ? width : host_pitch,
                                 to_device ? host : device, to_device ? host_pitch : width, width,
                                 layout.chunk_count, cudaMemcpyDefault, stream);
    if (method != CHUNK_KERNEL)
        return copy_list(stream, method, (char *)device, (char *)host, layout, to_device);
    auto kernel = to_device ? copy_chunks<true> : copy_chunks<false>;
    kernel<<<multiprocessors, CHUNK_BLOCK, 0, stream>>>((uint4 *)device, (uint4 *)host, layout);
    return cudaGetLastError();
}
