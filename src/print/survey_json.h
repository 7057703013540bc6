/* The output of `show --json`. */
#pragma once

#include <stdio.h>

#include "model/survey.h"

/* Writes a survey that has a verdict, by node; with `show_all`, every measurement too. See
 * docs/format.md. */
void print_survey_json(FILE *out, const struct survey *survey, bool show_all);
