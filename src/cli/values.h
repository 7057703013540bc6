/* Parsers of option values. They ignore letter case and surrounding spaces. On invalid `input`,
 * each returns false with a message that quotes it. */
#pragma once

#include "base/error.h"
#include "run/plan.h"

/* Adds sizes and ranges such as "64M, 4e6, 4K..1G" to `request->sizes`, in bytes, ascending. */
[[nodiscard]] bool values_parse_sizes(const char *input, struct request *request,
                                      struct error *err);

/* Likewise for `request->chunk_sizes`, which must be multiples of 16 bytes up to 16 MiB. */
[[nodiscard]] bool values_parse_chunk_sizes(const char *input, struct request *request,
                                            struct error *err);

/* Selects in `request->modes` the modes that match names and globs, as in "Pinned_*, host-copy".
 * A pattern that starts with ^ deselects. */
[[nodiscard]] bool values_parse_modes(const char *input, struct request *request,
                                      struct error *err);

/* Parses one of `profile_names`. */
[[nodiscard]] bool values_parse_profile(const char *input, enum profile *profile,
                                        struct error *err);

/* Parses an integer from 1 to `max_count`. */
[[nodiscard]] bool values_parse_count(const char *input, unsigned max_count, unsigned *count,
                                      struct error *err);

/* Parses "30", "1.5 s", "500ms" or "2 min", from 0.1 to TIMEOUT_MAX seconds. */
[[nodiscard]] bool values_parse_timeout(const char *input, double *seconds, struct error *err);

/* Like values_parse_timeout, from 1 to DURATION_MAX seconds. Also accepts "1h30m", and Slurm's
 * "01:30:00" and "1-00:00:00". */
[[nodiscard]] bool values_parse_duration(const char *input, double *seconds, struct error *err);
