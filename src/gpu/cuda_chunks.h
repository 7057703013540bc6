/* The layout of a chunked transfer, which host code and kernels share. The chunks are contiguous in
 * device memory, and occupy half of the slots of a host buffer of twice that size. */
#pragma once

#include "gpu/content.h"

enum chunk_method {
    CHUNK_LOOP,    /* one cudaMemcpyAsync per chunk */
    CHUNK_BATCH,   /* one cudaMemcpyBatchAsync */
    CHUNK_KERNEL,  /* one gather or scatter kernel */
    CHUNK_STRIDED, /* one cudaMemcpy2DAsync; needs CHUNK_STEP_REGULAR */
};

/* Values of `slot_step`. The second is a prime above any slot count, so the slots are distinct. */
enum { CHUNK_STEP_REGULAR = 2, CHUNK_STEP_SCATTERED = 1000003 };
/* Chunk sizes are multiples of CHUNK_ALIGNMENT. CHUNK_LIST_MAX limits CHUNK_LOOP and CHUNK_BATCH.
 */
enum { CHUNK_ALIGNMENT = 16, CHUNK_LIST_MAX = 512, CHUNK_COUNT_MAX = 1 << 18 };

struct chunk_layout {
    uint32_t chunk_bytes, chunk_count;
    uint32_t
        slot_step; /* the distance in slots between consecutive chunks, modulo the slot count */
};

/* The offset of chunk `index` in the host buffer. */
CONTENT_FUNCTION uint64_t chunk_get_host_offset(struct chunk_layout layout, uint32_t index) {
    return (uint64_t)index * layout.slot_step % (2 * (uint64_t)layout.chunk_count) *
           layout.chunk_bytes;
}
