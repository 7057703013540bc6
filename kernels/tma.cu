/* A copy through shared memory by the Tensor Memory Accelerator (TMA) of compute capability 9.0 and
 * later. */
#include "grid.cuh"

enum { TILE_BYTES = 16384, TMA_BLOCK = 16, TMA_PTX_VERSION = 90 };
static_assert(2 * TILE_BYTES >= BLOCK_BYTES_MIN, "blocks would limit copies");
static_assert(TMA_BLOCK >= sizeof(uint4), "each trailing byte needs a thread");

#if __CUDA_ARCH__ >= 900
/* One thread loads `size` bytes into shared memory and stores them. `size` is a multiple of 16. */
static __device__ void copy_tile(char *target, const char *source, unsigned size) {
    __shared__ __align__(128) char tile_memory[TILE_BYTES];
    __shared__ uint64_t barrier_memory;
    unsigned tile = (unsigned)__cvta_generic_to_shared(tile_memory);
    unsigned barrier = (unsigned)__cvta_generic_to_shared(&barrier_memory);
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                 "fence.proxy.async.shared::cta;\n"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%2], [%3], %1, [%0];" ::"r"(barrier),
                 "r"(size), "r"(tile), "l"(__cvta_generic_to_global(source))
                 : "memory");
    for (unsigned is_loaded = 0; !is_loaded;)
        asm volatile("{ .reg .pred done;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0;\n"
                     "selp.u32 %0, 1, 0, done; }"
                     : "=r"(is_loaded)
                     : "r"(barrier)
                     : "memory");
    /* The block must keep its shared memory until the store has read it. */
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n"
                 "cp.async.bulk.commit_group;\n"
                 "cp.async.bulk.wait_group.read 0;" ::"l"(__cvta_generic_to_global(target)),
                 "r"(tile), "r"(size)
                 : "memory");
}
#endif

/* One tile per block. The resident blocks of a multiprocessor overlap their loads and stores. */
static __global__ void copy_tiles(char *target, const char *source, uint64_t size) {
#if __CUDA_ARCH__ >= 900
    uint64_t aligned_size = size - size % sizeof(uint4), offset = (uint64_t)blockIdx.x * TILE_BYTES;
    if (threadIdx.x == 0 && offset < aligned_size)
        copy_tile(target + offset, source + offset,
                  (unsigned)min(aligned_size - offset, (uint64_t)TILE_BYTES));
    offset = get_tail_offset(size, sizeof(uint4));
    if (offset < size)
        target[offset] = source[offset];
#endif
}

cudaError_t kernel_query_tma(bool *is_supported) {
    cudaFuncAttributes attributes = {};
    cudaError_t result = cudaFuncGetAttributes(&attributes, copy_tiles);
    *is_supported = attributes.ptxVersion >= TMA_PTX_VERSION;
    return result;
}

cudaError_t kernel_copy_tma(cudaStream_t stream, void *target, const void *source, uint64_t size) {
    copy_tiles<<<count_blocks(size, TILE_BYTES), TMA_BLOCK, 0, stream>>>(
        (char *)target, (const char *)source, size);
    return cudaGetLastError();
}
