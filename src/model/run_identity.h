/* Identifies the run of a survey that has no table of runs, from its content. */
#pragma once

#include "model/survey.h"

/* Describes the run of `survey` that started at `created`, which is the root attribute or, in a
 * merged file of version 0.2.0, a record's `created`. A copy of the file gets the same `id`. The
 * result's attributes point into the arguments; run_info_copy makes it independent. */
struct run_info run_identify(const struct survey *survey, uint64_t content_hash,
                             const char *created);

/* A hash of the records, statuses and first samples of `survey`. */
uint64_t run_hash_content(const struct survey *survey);

/* In s since 1970: the attribute `start_time`, else the time of the first sample, else `file_time`.
 * NaN if none is known. */
double run_find_start_time(const struct survey *survey);
