/* Merges surveys. The result is a function of the set of their runs; docs/merging.md has the rules.
 */
#pragma once

#include "base/error.h"
#include "history/merge_request.h"

/* Returns a survey that has its nodes indexed and is not summarized, or nullptr if the inputs are
 * incompatible or too large. The inputs stay the caller's, but are annotated; see annotate.h. */
[[nodiscard]] struct survey *survey_merge(struct merge_request *request, struct error *err);
