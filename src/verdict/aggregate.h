/* The aggregation stage. */
#pragma once

#include "verdict/evaluation.h"

/* Leaves one finding for each subject and cause, and one for what all nodes of a type share. It
 * ends the use of FOR_EACH_GPU_FINDING. */
void aggregate_findings(struct evaluation *evaluation);
