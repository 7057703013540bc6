/* The soak kernel. Half of each block's warps verify and rewrite memory, and the others multiply
 * matrices until that is done. The scheduler would divide the GPU unpredictably between two
 * kernels; one kernel fixes the ratio, so rates are comparable over time and between GPUs. */
#include <mma.h>

#include "content.cuh"

enum { WARP = 32, MEMORY_WARPS = 8, ARITHMETIC_WARPS = 8 };
enum { BLOCK = WARP * (MEMORY_WARPS + ARITHMETIC_WARPS) };
/* These keep 32 KiB of reads in flight on each multiprocessor. */
enum { LOADS = 8, CLAIM_VECTORS = SOAK_CLAIM_BYTES / sizeof(uint4) };
/* A round of arithmetic takes a few microseconds. Its operands are tiles of 16 by 16 halves. */
enum { STEPS = 32, TILE = 16, TILES = 8, ROW = TILE + 8 };
constexpr unsigned ALL_LANES = ~0U;

static __device__ __noinline__ void report_soak_mismatch(mismatch *total, content spec,
                                                         uint64_t index, uint4 actual) {
    report_vector<CONTENT_PATTERN>(total, spec, index, actual);
}

static __device__ void rewrite_vectors(uint4 *memory, uint64_t first, content from, content to,
                                       mismatch *total) {
    uint4 values[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; k++)
        values[k] = memory[first + k * WARP];
#pragma unroll
    for (int k = 0; k < LOADS; k++) {
        uint4 actual = values[k],
              expected = get_content_vector<CONTENT_PATTERN>(from, first + k * WARP);
        if ((actual.x ^ expected.x) | (actual.y ^ expected.y) | (actual.z ^ expected.z) |
            (actual.w ^ expected.w))
            report_soak_mismatch(total, from, first + k * WARP, actual);
        memory[first + k * WARP] = get_content_vector<CONTENT_PATTERN>(to, first + k * WARP);
    }
}

/* Warps claim work dynamically, so that all multiprocessors finish together. The next claim is
 * requested before the current one is processed, which hides the atomic's latency. */
static __device__ void run_memory_warp(uint4 *memory, uint64_t size, content from, content to,
                                       soak_counters *counters) {
    unsigned lane = threadIdx.x % WARP;
    unsigned long long next = lane ? 0 : atomicAdd(&counters->claims, 1);
    for (uint64_t claim; (claim = __shfl_sync(ALL_LANES, next, 0)) < size / SOAK_CLAIM_BYTES;) {
        if (!lane)
            next = atomicAdd(&counters->claims, 1);
#pragma unroll 1
        for (unsigned i = 0; i < CLAIM_VECTORS; i += LOADS * WARP)
            rewrite_vectors(memory, claim * CLAIM_VECTORS + i + lane, from, to,
                            &counters->mismatch);
    }
}

/* Random sign and mantissa, with a magnitude between 1/4 and 4. Power depends on bit toggling, so
 * zeros or small integers would draw far less. */
static __device__ __half make_random_half(unsigned index) {
    unsigned bits = (index + 1) * 0x9e3779b1U;
    bits = (bits ^ bits >> 15) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U >> 16;
    return __ushort_as_half((unsigned short)((bits & 0x8fff) + 0x3400));
}

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
using namespace nvcuda::wmma;
constexpr unsigned long long ROUND_OPERATIONS = 2ULL * TILE * TILE * TILE * 8 * STEPS;

/* One round on the tensor cores. Returns a checksum of this thread's part of the products. */
static __device__ unsigned multiply_tiles(const __half *tiles) {
    fragment<matrix_a, TILE, TILE, TILE, __half, row_major> a[4];
    fragment<matrix_b, TILE, TILE, TILE, __half, col_major> b[4];
    fragment<accumulator, TILE, TILE, TILE, float> sums[4];
#pragma unroll
    for (int k = 0; k < 4; k++) {
        load_matrix_sync(a[k], tiles + k * TILE * ROW, ROW);
        load_matrix_sync(b[k], tiles + (4 + k) * TILE * ROW, ROW);
        fill_fragment(sums[k], 0);
    }
#pragma unroll 2
    for (int step = 0; step < STEPS; step++) {
#pragma unroll
        for (int k = 0; k < 8; k++) {
            mma_sync(sums[k % 4], a[k / 4 * 2 + k % 2], b[k / 4 * 2 + (k + 1) / 2 % 2],
                     sums[k % 4]);
        }
    }
    unsigned checksum = 0;
#pragma unroll
    for (int k = 0; k < 4; k++) {
#pragma unroll
        for (int i = 0; i < sums[k].num_elements; i++)
            checksum = checksum * 31 + __float_as_uint(sums[k].x[i]);
    }
    return checksum;
}
#else
constexpr unsigned long long ROUND_OPERATIONS = 2ULL * WARP * 2 * TILE * STEPS;

/* GPUs before Volta have no tensor cores. */
static __device__ unsigned multiply_tiles(const __half *tiles) {
    float a = __half2float(tiles[threadIdx.x % WARP]) / 4, b = a / 2;
#pragma unroll 16
    for (int step = 0; step < TILE * STEPS; step++) {
        a = a * a - 1.9f;
        b = b * b - 1.9f;
    }
    return __float_as_uint(a) * 31 + __float_as_uint(b);
}
#endif

/* Every round of every warp and launch computes the same products, so all checksums must be
 * identical. */
static __device__ void run_compute_warp(const __half *tiles, const volatile unsigned *unfinished,
                                        soak_counters *counters) {
    unsigned first = 0, rounds = 0, error_count = 0;
    do {
        /* Prevents the compiler from reusing the previous round's result. */
        asm volatile("" ::: "memory");
        unsigned checksum = multiply_tiles(tiles);
        first = rounds++ ? first : checksum;
        error_count += __any_sync(ALL_LANES, checksum != first);
    } while (__any_sync(ALL_LANES, *unfinished));
    for (int distance = 1; distance < WARP; distance *= 2)
        first = first * 31 + __shfl_xor_sync(ALL_LANES, first, distance);
    if (threadIdx.x % WARP)
        return;
    unsigned long long local_result = 1ULL << 32 | first,
                       reference_result = atomicCAS(&counters->result, 0, local_result);
    error_count += reference_result && reference_result != local_result;
    atomicAdd(&counters->operations, rounds * ROUND_OPERATIONS);
    if (error_count)
        atomicAdd(&counters->wrong_results, error_count);
}

static __global__ void __launch_bounds__(BLOCK, 1)
    run_soak(uint4 *memory, uint64_t size, content from, content to, soak_counters *counters) {
    __shared__ __align__(32) __half tiles[TILES * TILE * ROW];
    __shared__ unsigned unfinished;
    for (unsigned i = threadIdx.x; i < TILES * TILE * ROW; i += BLOCK)
        tiles[i] = make_random_half(i);
    if (threadIdx.x == 0)
        unfinished = MEMORY_WARPS;
    __syncthreads();
    if (threadIdx.x / WARP >= MEMORY_WARPS) {
        run_compute_warp(tiles, &unfinished, counters);
        return;
    }
    run_memory_warp(memory, size, from, to, counters);
    if (threadIdx.x % WARP == 0)
        atomicSub(&unfinished, 1);
}

cudaError_t kernel_run_soak(cudaStream_t stream, int multiprocessors, void *memory, uint64_t size,
                            struct content from, struct content to,
                            struct soak_counters *counters) {
    cudaError_t result = cudaMemsetAsync(&counters->claims, 0, sizeof counters->claims, stream);
    if (result != cudaSuccess)
        return result;
    run_soak<<<multiprocessors, BLOCK, 0, stream>>>((uint4 *)memory, size, from, to, counters);
    return cudaGetLastError();
}
