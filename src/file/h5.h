/* The use of libhdf5 that the writer and the reader share. */
#pragma once

#include <hdf5.h>

#include "base/error.h"
#include "base/vector.h"

constexpr int H5_RANK_MAX = 4;

/* The name of a dataset or a group. */
struct h5_name {
    char string[96];
};
struct h5_name h5_join_name(const char *prefix, const char *name);

/* Owns its strings. */
typedef VECTOR(char *) string_vector;
void h5_free_strings(string_vector *strings);

/* Call it first in each thread that uses the library. */
void h5_initialize(void);

/* The innermost error on the library's error stack, which the next library call clears. */
struct error h5_get_error(void);

/* Variable-length UTF-8. The caller closes it. */
hid_t h5_create_string_type(void);

/* Transfer properties for the many small arrays of a survey. The caller closes them. */
hid_t h5_create_transfer_list(void);
