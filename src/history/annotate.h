/* Converts a survey to the form that merging requires. */
#pragma once

#include "model/survey.h"

/* Unless `survey` has a table of runs already, adds one, and stores in each record what a later
 * merge cannot learn from the root attributes: its run, ordinal and soak duration, and that its run
 * did not finish. `origin` identifies the run: `survey` itself, or the survey that it is a subset
 * of. Returns whether the table was added. */
bool history_annotate(struct survey *survey, const struct survey *origin);

/* Whether a record represents a GPU that was not found, or failed before its UUID was read. */
static inline bool history_is_anonymous(const struct gpu_record *gpu) {
    return !*gpu->uuid && gpu->status != STATUS_OK;
}
