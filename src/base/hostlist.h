/* Host lists in Slurm's range syntax, host list patterns, and files of node names. */
#pragma once

#include "base/error.h"
#include "base/string_table.h"

/* Returns `nodes` as a sorted host list, such as "gpu[01-04,07],login1". The caller frees it. */
[[nodiscard]] char *hostlist_compress(const struct string_table *nodes);

/* Adds to `nodes` the names in `list`, such as "rack[1-2]n[01-04,07],login1". It stops at the first
 * malformed entry, and expands no range past 100,000 names. */
void hostlist_expand(const char *list, struct string_table *nodes);

/* Tests that `name` has no character that is special in a host list or to a shell. */
[[nodiscard]] bool hostlist_name_is_plain(const char *name);

/* Adds to `nodes` the names in the file `path`, which are separated by spaces, commas or newlines;
 * `#` starts a comment. Fails if the file is unreadable, has an invalid name, or has no name. */
[[nodiscard]] bool hostlist_read(const char *path, struct string_table *nodes, struct error *err);

/* Tests the syntax of a list of patterns with ranges or globs, such as "gpu[01-04,07],login*". */
[[nodiscard]] bool hostlist_is_valid(const char *list);

/* Tests whether a pattern of `list` matches `name`. Letter case is ignored, and so is the domain
 * if either has none. */
[[nodiscard]] bool hostlist_matches(const char *list, const char *name);
