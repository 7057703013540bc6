/* Writes a file atomically, so that its path never holds partial content. Takes no locks. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Unless `replace`, a file at `path` is an error, even one that is created during the write. */
[[nodiscard]] bool atomic_write_file(const char *path, const void *bytes, size_t size, bool replace,
                                     struct error *err);

/* Fails if atomic_write_file would fail at once for `path`. Leaves no file. */
[[nodiscard]] bool atomic_write_check_path(const char *path, bool replace, struct error *err);
