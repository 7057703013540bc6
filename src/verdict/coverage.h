/* Lists the components of working GPUs that were not evaluated. */
#pragma once

#include "verdict/evaluation.h"

/* Appends a gap for each component and reason. */
void coverage_list_gaps(const struct evaluation *evaluation, coverage_gap_vector *gaps);
