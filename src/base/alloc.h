/* Heap allocation. These functions never return null: they end the process with EXIT_ERROR when
 * memory is exhausted, so a size from a user or a file must be checked against a limit first. The
 * caller frees each result with free(). */
#pragma once

#include <stddef.h>

#include "base/count_of.h"

/* Returns `count` zeroed elements of `size` bytes. `count` may be 0. */
[[nodiscard, gnu::returns_nonnull]] void *alloc_zeroed(size_t count, size_t size);

/* Returns `count` floats, all NaN. */
[[nodiscard, gnu::returns_nonnull]] float *alloc_nans(size_t count);

/* Like realloc(), for `count` elements of `size` bytes. New elements are uninitialized. */
[[nodiscard, gnu::returns_nonnull]] void *alloc_resize(void *array, size_t count, size_t size);

/* Returns a new string, formatted as by printf(). */
[[nodiscard, gnu::returns_nonnull, gnu::format(printf, 1, 2)]]
char *string_format(const char *format, ...);
