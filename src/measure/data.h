/* Buffers and expected content for the operations. A failure aborts the measurement, and every
 * function is a no-op once the measurement's status is not STATUS_OK. Sizes are in bytes. */
#pragma once

#include "measure/buffers.h"
#include "measure/measurement.h"

/* The buffer's `memory` is nullptr for MEMORY_NONE and on failure. MEMORY_PEER is part of the
 * buffer of the GPU in `params.partner`. */
struct buffer data_acquire_buffer(struct measurement *measurement, enum memory_kind kind,
                                  uint64_t size);
/* Acquires a source of kind `from` and a target of kind `to`. */
struct buffer_pair data_acquire_transfer(struct measurement *measurement, enum memory_kind from,
                                         enum memory_kind to, uint64_t size);
/* Acquires `transfers[0]` with the mode's source and target kinds and the measurement's size. */
struct buffer_pair *data_acquire_main_transfer(struct measurement *measurement);

/* Returns content with a new key, so that stale data from an earlier measurement fails
 * verification. */
struct content data_make_content(struct measurement *measurement, enum content_kind kind);
void data_fill_buffer(struct measurement *measurement, struct buffer buffer, uint64_t size,
                      struct content content);
/* Sets STATUS_CORRUPT if `buffer` differs from `content`. `role` names the buffer in the reason,
 * such as "the target". */
void data_check_buffer(struct measurement *measurement, const char *role, struct buffer buffer,
                       uint64_t size, struct content content);
/* As data_check_buffer, for the `mismatch` that a kernel has already computed. */
void data_report_mismatch(struct measurement *measurement, const char *role, struct buffer buffer,
                          struct mismatch mismatch);

/* Sets the measurement's `content` to new content of `kind`, and writes it to the source of each
 * transfer. */
void data_fill_sources(struct measurement *measurement, enum content_kind kind);
/* Verify the measurement's `content` in the target of each transfer, and in the first source. */
void data_check_targets(struct measurement *measurement);
void data_check_in_place(struct measurement *measurement);

struct slice {
    uint64_t offset, size;
};

/* Returns the byte range for the next pass of a sliced operation. */
struct slice data_get_next_slice(struct measurement *measurement);

/* Adds 1 to each float of `buffer`, and updates the expected content. */
void data_increment_floats(struct measurement *measurement, struct buffer buffer, bool on_device);
