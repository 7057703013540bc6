/* Reads survey files in sandboxed processes, several at once: libhdf5 spends most of a small file's
 * time on opening its datasets, and runs one thread at a time. Use these before any thread starts.
 */
#pragma once

#include "base/error.h"
#include "model/survey.h"

/* Starts the readers of `paths`, which must outlive them; nullptr on failure. */
[[nodiscard]] struct readers *readers_start(const char *const *paths, size_t count,
                                            struct error *err);

/* The next file's survey, as from survey_read_with_log. Do not call it again after a nullptr. */
[[nodiscard]] struct survey *readers_next(struct readers *readers, struct error *err);

/* Kills the processes and frees `readers`, which may be nullptr. */
void readers_stop(struct readers *readers);

/* Reads and summarizes one file; nullptr on failure. */
[[nodiscard]] struct survey *readers_read_file(const char *path, struct error *err);
