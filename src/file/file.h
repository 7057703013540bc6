/* Reads and writes survey files; see docs/format.md. */
#pragma once

#include "base/error.h"
#include "model/survey.h"

/* Fails at once if `path` cannot be written, or exists and `replace` is false. Leaves no file. */
[[nodiscard]] bool survey_check_output_path(const char *path, bool replace, struct error *err);

/* Writes a summarized survey under a temporary name, syncs it and renames it, so that `path` always
 * holds a complete file. Unless `replace`, an existing file is an error. */
[[nodiscard]] bool survey_write(const struct survey *survey, const char *path, bool replace,
                                struct error *err);

/* Reads and validates a file, and indexes its nodes; nullptr on failure. Derived arrays and
 * findings are not read, since they are recomputed from the samples. The caller frees the survey.
 */
[[nodiscard]] struct survey *survey_read(const char *path, struct error *err);
/* The same, with a merged file's `run_log`, which only a further merge needs. */
[[nodiscard]] struct survey *survey_read_with_log(const char *path, struct error *err);

/* The maximum number of bytes that reading allocates for the data of a file of `file_bytes`. */
double survey_get_read_budget(double file_bytes);

/* Called before each file is opened, and with a `path` of nullptr once it is closed. */
typedef void read_callback(const char *path, double file_bytes);
void survey_set_read_callback(read_callback *callback);
