/* Reads a hand-edited text file line by line. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Parses one line, which it may modify. `context` is the pointer given to lines_read(). */
typedef bool line_parser(char *line, void *context, struct error *err);

/* Calls `parse_line` for each line of `path` that is not empty once its `#` comment and surrounding
 * white space are removed. Lines may end in LF, CRLF or CR. Fails if the file is unreadable, is
 * binary or exceeds `max_bytes`, or if `parse_line` fails; `err` then names the file and line. */
[[nodiscard]] bool lines_read(const char *path, size_t max_bytes, line_parser *parse_line,
                              void *context, struct error *err);
