/* The declarations that the writer's source files share. */
#pragma once

#include "file/h5_writer.h"
#include "model/arrays.h"
#include "model/survey.h"

/* The HDF5 group of one survey, and the axes that its series share. */
struct survey_writer {
    const struct survey *survey;
    struct h5_writer *h5;
    hid_t group;
    const char *axis_prefix; /* "" for the root, which alone has derived datasets */
    struct h5_axis *gpu, *node, *quantile, *peer_group, *checksum_word;
    struct h5_axis *variants[SECTION_COUNT]; /* of the sections with targets */
};

/* Writes the group of each series. */
void file_write_series(const struct survey_writer *writer);

/* Writes /runs and /history, if the survey has them. */
void file_write_runs(const struct survey_writer *writer);
