/* The inputs of a merge, and the counts that it reports for them. */
#pragma once

#include "model/survey.h"

struct merge_input {
    const char *name;
    struct survey *survey;
    /* Set by survey_merge: its results, how many of them later ones replaced, and its GPUs that a
     * later run shows to be replaced, moved or missing. */
    size_t result_count, superseded_count, removed_gpu_count;
};

struct merge_request {
    struct merge_input *inputs;
    size_t input_count;
    const struct string_table *expected; /* nodes that must be in the result; or nullptr */
    struct string_table discarded;       /* nodes of which nothing is kept */
    bool is_baseline;          /* the inputs are stored baselines, which need no run log */
    bool prefers_later_input;  /* the order of the inputs overrides that of their runs */
    size_t repeated_gpu_count; /* set by survey_merge: the GPUs in more than one run */
};
