/* Increment, compute load, delay and pointer chase kernels. */
#include "grid.cuh"

enum { ADD_BLOCK = 256, COMPUTE_BLOCK = 512, COMPUTE_STEPS = 200000, DELAY_CYCLES = 25000 };

/* Deliberately unoptimised, as in typical user code. */
static __global__ void add_one(float *data, uint64_t size) {
    uint64_t i = get_thread_index(), offset = get_tail_offset(size, sizeof(float));
    if (i < size / sizeof(float))
        data[i] += 1;
    if (offset < size)
        ((uint8_t *)data)[offset]++;
}

static __global__ void run_compute(unsigned *sink) {
    float a = (float)threadIdx.x, b = (float)blockIdx.x;
#pragma unroll 16
    for (int step = 0; step < COMPUTE_STEPS; step++) {
        a = a * 0.999f + 1;
        b = b * 0.998f + 1;
    }
    if (a + b < 0)
        *sink = 1;
}

static __global__ void delay_stream() {
    for (long long start = clock64(); clock64() - start < DELAY_CYCLES;)
        continue;
}

static __global__ void chase_pointers(int block, const uint32_t *chain, uint32_t links,
                                      uint32_t *cursor, uint32_t hops) {
    if ((int)blockIdx.x != block)
        return;
    uint32_t link = *cursor;
    /* An out-of-range link ends the loop, and verification then finds it in the cursor. */
    for (uint32_t hop = 0; hop < hops && link < links; hop++)
        link = chain[(uint64_t)link * CHAIN_LINK_WORDS];
    *cursor = link;
}

cudaError_t kernel_increment_floats(cudaStream_t stream, void *data, uint64_t size) {
    add_one<<<count_blocks(size / sizeof(float), ADD_BLOCK), ADD_BLOCK, 0, stream>>>((float *)data,
                                                                                     size);
    return cudaGetLastError();
}

cudaError_t kernel_run_compute(cudaStream_t stream, int multiprocessors, unsigned *sink) {
    run_compute<<<multiprocessors, COMPUTE_BLOCK, 0, stream>>>(sink);
    return cudaGetLastError();
}

cudaError_t kernel_delay_stream(cudaStream_t stream) {
    delay_stream<<<1, 1, 0, stream>>>();
    return cudaGetLastError();
}

cudaError_t kernel_chase_pointers(cudaStream_t stream, int multiprocessors, int block,
                                  const uint32_t *chain, uint32_t links, uint32_t *cursor,
                                  uint32_t hops) {
    chase_pointers<<<multiprocessors, 1, 0, stream>>>(block, chain, links, cursor, hops);
    return cudaGetLastError();
}
