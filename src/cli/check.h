/* The evaluation step that the file-reading commands share. */
#pragma once

#include "cli/options.h"
#include "model/survey.h"

/* Summarises and evaluates `survey` with the options' baseline and rules. Fails if either cannot be
 * read, or if only one of survey and baseline is simulated. */
[[nodiscard]] bool check_survey(struct survey *survey, const struct options *options,
                                struct error *err);

/* Whether the survey has a node of exactly this name. */
bool check_has_node(const struct survey *survey, const char *node);
