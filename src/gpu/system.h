/* Read access to /sys, /proc and the kernel log. All such reads of src/gpu go through here, so that
 * the simulator can replace them. */
#pragma once

#include <string.h>

/* Resolves all later paths below `directory`, for tests with a mock sysfs. `directory` must be
 * canonical and must outlive those calls. */
void system_set_root(const char *directory);

/* Reads up to `size` bytes from `offset`. Returns the number of bytes read, or 0 on any error. */
size_t system_read_file(const char *path, size_t offset, void *bytes, size_t size);

/* The canonical form of `path`, or nullptr if it does not exist. The caller frees it. */
[[nodiscard]] char *system_resolve_path(const char *path);

/* The sorted entries of `directory`, each followed by a newline, or nullptr if it does not exist.
 * The caller frees the string. */
[[nodiscard]] char *system_list_directory(const char *directory);

/* Stores the next kernel log record in `message`, without blocking. The first call skips all
 * existing records. Returns false if there is none, or if the log is not readable, which is the
 * case for ordinary users under kernel.dmesg_restrict. */
[[nodiscard]] bool system_read_kernel_message(char *message, size_t capacity);

/* Stores the first line of a file in `line`, or an empty string on any error. */
static inline void system_read_line(const char *path, char *line, size_t capacity) {
    line[system_read_file(path, 0, line, capacity - 1)] = '\0';
    line[strcspn(line, "\n")] = '\0';
}
