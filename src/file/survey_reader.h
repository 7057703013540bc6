/* The declarations that the reader's source files share. */
#pragma once

#include "file/h5_reader.h"
#include "file/read_limits.h"
#include "model/arrays.h"
#include "model/survey.h"

/* The HDF5 group of one survey. */
struct survey_reader {
    const struct h5_group *group;
    const char *axis_prefix; /* "" for the root; see struct nested_survey */
    struct survey *survey;
    VECTOR(int32_t) reasons; /* the index in survey.reasons of each entry of /reason_text */
};

/* Creates `reader->survey` with a record for each GPU, and indexes its nodes. The caller frees the
 * survey, also on failure. */
[[nodiscard]] bool file_read_gpus(struct survey_reader *reader, struct error *err);

/* Adds the series in the subgroup `name` of `section_group`. */
[[nodiscard]] bool file_read_series(const struct survey_reader *reader,
                                    const struct h5_group *section_group,
                                    const struct section *section, const char *name,
                                    struct error *err);

/* Read /runs and /history, if they exist. The log needs the runs. */
[[nodiscard]] bool file_read_runs(const struct survey_reader *reader, struct error *err);
[[nodiscard]] bool file_read_run_log(const struct survey_reader *reader, struct error *err);

/* Gives a file of version 0.1.0 or 0.2.0 that has failures against a baseline a stored baseline
 * that reproduces them. Call it last. */
[[nodiscard]] bool file_migrate_findings(const struct survey_reader *reader, struct error *err);

/* A sorted copy of the series' sizes, which the caller frees. */
uint64_t *file_sort_sizes(const struct series *series);

/* Makes a series that was read hold only what a run could have measured: sizes and phases in order,
 * samples only in STATUS_OK measurements, and no impossible value. */
void file_sanitize_series(struct survey *survey, struct series *series);
