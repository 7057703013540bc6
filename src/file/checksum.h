/* Checksums for host names and UUIDs, which HDF5 keeps in a heap that has none.
 *
 * An edit through the library must not count as damage. It stores the new string as a new heap
 * object, so each string's checksum is stored with its heap reference: a changed string is damaged
 * if its reference is the same, or differs in a single bit. */
#pragma once

#include "file/h5_reader.h"
#include "file/h5_writer.h"

/* Writes the checksums of the dataset `name` of `group`, which holds `strings` along `axis` and was
 * written with `is_single_chunk`. `*word_axis` is created if it is nullptr. */
void checksum_write(struct h5_writer *writer, hid_t group, const char *prefix, const char *name,
                    const char *const *strings, struct h5_axis *axis, struct h5_axis **word_axis);

/* Fails if one of `strings`, which were read from the dataset `name`, is damaged. A dataset without
 * checksums, or one that was replaced, passes. */
[[nodiscard]] bool checksum_verify(const struct h5_group *group, const char *name,
                                   const string_vector *strings, struct error *err);
