/* The buffer pool. Buffers are reused across measurements, because pinning and first touch take
 * longer than the samples. */
#pragma once

#include "measure/workspace.h"

/* The name of each memory kind, for use before the word "memory" in messages. */
extern const char *const buffers_kind_names[MEMORY_KIND_COUNT];

/* Stores the address of at least `size` bytes in `*memory`. The pool owns them until
 * buffers_release_acquired. On failure it sets `err` and returns STATUS_SKIPPED if the hardware
 * cannot hold a default size (`is_user_size` is false), STATUS_UNMEASURED if a job limit is
 * exceeded, or STATUS_ERROR. */
[[nodiscard]] enum status buffers_acquire_block(struct workspace *workspace, enum memory_kind kind,
                                                uint64_t size, bool is_user_size, char **memory,
                                                struct error *err);

/* As buffers_acquire_block, for device memory that stays acquired until the worker exits. */
[[nodiscard]] enum status buffers_acquire_persistent(struct workspace *workspace, uint64_t size,
                                                     bool is_user_size, char **memory,
                                                     struct error *err);

/* Checks that `size` more bytes fit the rank's host memory budget, and frees idle blocks if
 * necessary. Returns false and sets `err` if they do not fit. */
[[nodiscard]] bool buffers_reserve_host_memory(struct workspace *workspace, uint64_t size,
                                               struct error *err);

/* Moves every block in state `from` to state `to`. */
void buffers_change_state(struct workspace *workspace, enum block_state from, enum block_state to);

/* Returns the blocks of the current measurement to the pool. */
void buffers_release_acquired(struct workspace *workspace);
/* Frees the idle blocks of `kind`, or all idle host memory blocks if `kind` is MEMORY_NONE. */
void buffers_free_idle(struct workspace *workspace, enum memory_kind kind);

/* Rounds `size` up to a multiple of 4096 bytes. */
static inline uint64_t buffers_align_size(uint64_t size) {
    return (size + 4095) / 4096 * 4096;
}
