/* Copy kernels: within device memory, across a link, and bidirectional. */
#include "grid.cuh"

enum { LOCAL_BLOCK = 256, REMOTE_BLOCK = 512, REMOTE_LOADS = 4 };
static_assert(LOCAL_BLOCK * 2 * sizeof(uint4) >= BLOCK_BYTES_MIN, "blocks would limit copies");

static __device__ void copy_tail(void *target, const void *source, uint64_t size) {
    uint64_t offset = get_tail_offset(size, sizeof(uint4));
    if (offset < size)
        ((char *)target)[offset] = ((const char *)source)[offset];
}

/* Blocks start in order, which keeps concurrent accesses local. A persistent grid loses that
 * locality and is several percent slower. */
static __global__ void copy_local(uint4 *target, const uint4 *source, uint64_t size) {
    uint64_t i = get_thread_index();
    if (i < size / sizeof(uint4))
        target[i] = source[i];
    if (blockIdx.x == 0)
        copy_tail(target, source, size);
}

/* Several loads in flight for each thread cover the link's latency. */
static __global__ void copy_remote(uint4 *target, const uint4 *source, uint64_t size) {
    uint64_t count = size / sizeof(uint4), stride = (uint64_t)gridDim.x * blockDim.x;
    for (uint64_t i = get_thread_index(); i < count; i += REMOTE_LOADS * stride) {
        uint4 values[REMOTE_LOADS];
#pragma unroll
        for (int k = 0; k < REMOTE_LOADS; k++)
            if (i + k * stride < count)
                values[k] = source[i + k * stride];
#pragma unroll
        for (int k = 0; k < REMOTE_LOADS; k++)
            if (i + k * stride < count)
                target[i + k * stride] = values[k];
    }
    copy_tail(target, source, size);
}

/* One kernel for both directions: with two, the writes would starve the read requests. */
static __global__ void copy_duplex(uint4 *target, const uint4 *source, uint4 *other_target,
                                   const uint4 *other_source, uint64_t size) {
    uint64_t count = size / sizeof(uint4), stride = (uint64_t)gridDim.x * blockDim.x;
#pragma unroll 1
    for (uint64_t i = get_thread_index(); i < count; i += stride) {
        uint4 value = source[i], other = other_source[i];
        target[i] = value;
        other_target[i] = other;
    }
    copy_tail(target, source, size);
    copy_tail(other_target, other_source, size);
}

cudaError_t kernel_copy_local(cudaStream_t stream, void *target, const void *source,
                              uint64_t size) {
    copy_local<<<count_blocks(size / sizeof(uint4), LOCAL_BLOCK), LOCAL_BLOCK, 0, stream>>>(
        (uint4 *)target, (const uint4 *)source, size);
    return cudaGetLastError();
}

cudaError_t kernel_copy_remote(cudaStream_t stream, int multiprocessors, void *target,
                               const void *source, uint64_t size) {
    copy_remote<<<multiprocessors, REMOTE_BLOCK, 0, stream>>>((uint4 *)target,
                                                              (const uint4 *)source, size);
    return cudaGetLastError();
}

cudaError_t kernel_copy_duplex(cudaStream_t stream, int blocks, void *target, const void *source,
                               void *other_target, const void *other_source, uint64_t size) {
    copy_duplex<<<blocks, REMOTE_BLOCK, 0, stream>>>((uint4 *)target, (const uint4 *)source,
                                                     (uint4 *)other_target,
                                                     (const uint4 *)other_source, size);
    return cudaGetLastError();
}
