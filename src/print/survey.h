/* The text that `run` and `show` print before the findings. The survey must have a verdict. */
#pragma once

#include <stdio.h>

#include "model/survey.h"

/* Prints the heading, tables, missing measurements and advice. A large survey is condensed unless
 * `show_all`. */
void print_survey(FILE *out, const struct survey *survey, bool show_all);

/* Prints the heading, and one line for each node type. */
void print_survey_summary(FILE *out, const struct survey *survey);
