/* Kernel launches. Each returns the launch's error. Addresses are aligned to 16 bytes; sizes are in
 * bytes and arbitrary. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "gpu/cuda_chunks.h"
#include "gpu/cuda_counters.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Copies within device memory. */
cudaError_t kernel_copy_local(cudaStream_t stream, void *target, const void *source, uint64_t size);
/* Copies across a link, with one block per multiprocessor. */
cudaError_t kernel_copy_remote(cudaStream_t stream, int multiprocessors, void *target,
                               const void *source, uint64_t size);

/* Copies `size` bytes in each direction across a link. */
cudaError_t kernel_copy_duplex(cudaStream_t stream, int blocks, void *target, const void *source,
                               void *other_target, const void *other_source, uint64_t size);

/* Whether the GPU runs code that was compiled with TMA support, which kernel_copy_tma needs. */
cudaError_t kernel_query_tma(bool *is_supported);
cudaError_t kernel_copy_tma(cudaStream_t stream, void *target, const void *source, uint64_t size);

/* Copies the chunks of `layout` between `host` and `device`, in the direction `to_device`. */
cudaError_t kernel_copy_chunks(cudaStream_t stream, int multiprocessors, enum chunk_method method,
                               void *device, void *host, struct chunk_layout layout,
                               bool to_device);

cudaError_t kernel_fill_content(cudaStream_t stream, void *target, uint64_t size,
                                struct content content);
/* Writes one 4-byte word per thread. */
cudaError_t kernel_fill_naive(cudaStream_t stream, unsigned block_threads, void *target,
                              uint64_t size, struct content content);
/* Adds the bytes that differ to `*mismatch`. */
cudaError_t kernel_check_content(cudaStream_t stream, const void *source, uint64_t size,
                                 struct content content, struct mismatch *mismatch);

cudaError_t kernel_increment_floats(cudaStream_t stream, void *data, uint64_t size);
/* Loads the arithmetic units. `sink` prevents dead code elimination, and is never written. */
cudaError_t kernel_run_compute(cudaStream_t stream, int multiprocessors, unsigned *sink);
/* Verifies the pattern `from` and overwrites it with `to`, while it loads the tensor cores. */
cudaError_t kernel_run_soak(cudaStream_t stream, int multiprocessors, void *memory, uint64_t size,
                            struct content from, struct content to, struct soak_counters *counters);
cudaError_t kernel_delay_stream(cudaStream_t stream);
/* Follows `hops` links from `*cursor`. Only block number `block` works, which selects the
 * multiprocessor. */
cudaError_t kernel_chase_pointers(cudaStream_t stream, int multiprocessors, int block,
                                  const uint32_t *chain, uint32_t links, uint32_t *cursor,
                                  uint32_t hops);

#ifdef __cplusplus
}
#endif
