/* Kernels that write known content, and that read and compare it. */
#include "content.cuh"

enum { FILL_BLOCK = 768, CHECK_BLOCK = 512, CHECK_LOADS = 2 };
static_assert(FILL_BLOCK * sizeof(uint4) >= BLOCK_BYTES_MIN, "blocks would limit writes");
static_assert(CHECK_BLOCK * CHECK_LOADS * sizeof(uint4) >= BLOCK_BYTES_MIN,
              "blocks would limit reads");

static __device__ void fill_tail(void *target, uint64_t size, unsigned item_size, content spec) {
    uint64_t offset = get_tail_offset(size, item_size);
    if (offset < size)
        ((uint8_t *)target)[offset] = content_get_byte(spec, offset, size);
}

template <int KIND>
static __global__ void fill_content(uint4 *target, uint64_t size, content spec) {
    uint64_t i = get_thread_index();
    if (i < size / sizeof(uint4))
        target[i] = get_content_vector<KIND>(spec, i);
    if (blockIdx.x == 0)
        fill_tail(target, size, sizeof(uint4), spec);
}

static __global__ void fill_naive(uint32_t *target, uint64_t size, content spec) {
    uint64_t i = get_thread_index();
    if (i < size / sizeof(uint32_t))
        target[i] = content_get_word(spec, i);
    if (blockIdx.x == 0)
        fill_tail(target, size, sizeof(uint32_t), spec);
}

/* A mismatch is reported with the bytes of the first read, because a second read may be correct. */
template <int KIND>
static __global__ void check_content(const uint4 *source, uint64_t size, content spec,
                                     mismatch *total) {
    uint64_t count = size / sizeof(uint4);
    uint64_t first = (uint64_t)blockIdx.x * CHECK_BLOCK * CHECK_LOADS + threadIdx.x;
    uint4 values[CHECK_LOADS];
#pragma unroll
    for (int k = 0; k < CHECK_LOADS; k++)
        if (first + k * CHECK_BLOCK < count)
            values[k] = source[first + k * CHECK_BLOCK];
    unsigned difference = 0;
#pragma unroll
    for (int k = 0; k < CHECK_LOADS; k++)
        if (first + k * CHECK_BLOCK < count) {
            uint4 actual = values[k],
                  expected = get_content_vector<KIND>(spec, first + k * CHECK_BLOCK);
            difference |= (actual.x ^ expected.x) | (actual.y ^ expected.y) |
                          (actual.z ^ expected.z) | (actual.w ^ expected.w);
        }
    if (difference) {
#pragma unroll
        for (int k = 0; k < CHECK_LOADS; k++)
            if (first + k * CHECK_BLOCK < count)
                report_vector<KIND>(total, spec, first + k * CHECK_BLOCK, values[k]);
    }
    uint64_t offset = get_tail_offset(size, sizeof(uint4));
    if (blockIdx.x == 0 && offset < size) {
        uint8_t expected = content_get_byte(spec, offset, size),
                actual = ((const uint8_t *)source)[offset];
        if (expected != actual)
            report_mismatch(total, {1, mismatch_make_key(offset, expected, actual)});
    }
}

cudaError_t kernel_fill_content(cudaStream_t stream, void *target, uint64_t size,
                                struct content content) {
    auto kernel = content.kind == CONTENT_PATTERN      ? fill_content<CONTENT_PATTERN>
                  : content.kind == CONTENT_COMPLEMENT ? fill_content<CONTENT_COMPLEMENT>
                                                       : fill_content<ANY_KIND>;
    kernel<<<count_blocks(size / sizeof(uint4), FILL_BLOCK), FILL_BLOCK, 0, stream>>>(
        (uint4 *)target, size, content);
    return cudaGetLastError();
}

cudaError_t kernel_fill_naive(cudaStream_t stream, unsigned block_threads, void *target,
                              uint64_t size, struct content content) {
    fill_naive<<<count_blocks(size / sizeof(uint32_t), block_threads), block_threads, 0, stream>>>(
        (uint32_t *)target, size, content);
    return cudaGetLastError();
}

cudaError_t kernel_check_content(cudaStream_t stream, const void *source, uint64_t size,
                                 struct content content, struct mismatch *mismatch) {
    auto kernel = content.kind == CONTENT_PATTERN      ? check_content<CONTENT_PATTERN>
                  : content.kind == CONTENT_COMPLEMENT ? check_content<CONTENT_COMPLEMENT>
                                                       : check_content<ANY_KIND>;
    kernel<<<count_blocks(size / sizeof(uint4), CHECK_BLOCK * CHECK_LOADS), CHECK_BLOCK, 0,
             stream>>>((const uint4 *)source, size, content, mismatch);
    return cudaGetLastError();
}
