/* Why each node is to be drained, for Slurm's Reason field. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "model/survey.h"

/* Prints a line for each such node: its name, a space, its worst finding, and what a survey needs
 * to reproduce its failures, which cli/requirements.c parses. A name that a shell or a host list
 * would misread gets no line, and is an error once the other lines are printed. */
[[nodiscard]] bool print_drain_reasons(FILE *out, const struct survey *survey, struct error *err);
