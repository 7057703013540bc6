/* Bounded string copies, and human-readable sizes and durations. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* Copies `source`, truncated at a character boundary to `capacity` bytes including the terminator.
 * Control characters and invalid UTF-8 become '?', so the copy is safe on a terminal, in JSON and
 * in HDF5. `destination` may equal `source`. */
void string_copy_sanitized(char *destination, size_t capacity, const char *source);
#define STRING_COPY(array, source) string_copy_sanitized(array, sizeof(array), source)

struct short_string {
    char string[32];
};

/* Formats `bytes` exactly, in a form that --sizes accepts: "64 MiB", "4 MB" or "4097 B". */
struct short_string string_format_bytes(uint64_t bytes);

/* Formats `seconds` with three significant digits: "1.2 ms" or "340 us". */
struct short_string string_format_seconds(double seconds);
