/* How the kernels divide their work among blocks and threads. */
#pragma once

#include "kernels.h"

/* An H200 launches 1.66e9 blocks per second. At this many bytes per block, that allows 13.6 TB/s.
 */
constexpr size_t BLOCK_BYTES_MIN = 8192;

/* At least one block, which also handles the bytes after the last complete item. */
static inline unsigned count_blocks(uint64_t items, unsigned items_per_block) {
    return items ? (unsigned)((items + items_per_block - 1) / items_per_block) : 1;
}

static __device__ inline uint64_t get_thread_index() {
    return (uint64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* The offset of this thread's byte after the last complete item; at least `size` if it has none. */
static __device__ inline uint64_t get_tail_offset(uint64_t size, unsigned item_size) {
    return size - size % item_size + get_thread_index();
}
