/* Builds and joins the logs of runs' summaries; see struct run_log. */
#pragma once

#include "model/node_set.h"
#include "model/survey.h"

/* A joined log keeps this many of each GPU's latest runs. */
constexpr size_t RUN_LOG_DEPTH = 64;

/* Summarizes each GPU that has a UUID under its record's `run`. The caller frees the log. */
struct run_log *run_log_summarize(const struct survey *survey);

struct run_log_input {
    const struct run_log *log; /* or nullptr */
    const int32_t *run_map;    /* from its run indices to those of the result */
};

/* The union of `inputs` without the nodes of `discarded`, in an order that does not depend on
 * theirs. The caller frees it. */
struct run_log *run_log_join(const struct run_log_input *inputs, size_t input_count,
                             const struct node_set *discarded);
