/* Copies a survey, or part of it. */
#pragma once

#include "model/survey.h"

/* A zeroed struct selects everything. */
struct subset_options {
    const bool *is_kept;              /* [gpu]; nullptr for all GPUs */
    const struct survey *mode_filter; /* if set, only the modes that this survey has too */
    /* A batch with more than five samples gets its minimum, quartiles and maximum in their place,
     * which have the same median and interquartile range. Sample times are dropped. The original
     * must be summarized. */
    bool is_summary;
    size_t extra_gpu_count; /* appends this many unknown GPUs without results */
};

/* Copies the selected GPUs in order, with their results, the attributes and the runs; not the
 * rules, the verdict or the nested surveys. The copy has its nodes indexed, and the caller frees
 * it. */
struct survey *subset_copy_survey(const struct survey *survey, struct subset_options options);
