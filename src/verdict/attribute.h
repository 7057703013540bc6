/* The attribution stage: which GPU, host or group of nodes a deviation belongs to. */
#pragma once

#include "verdict/evaluation.h"

/* Sets the `scope`, `owner` and `action` of one component's deviations, which are sorted by node
 * and GPU, by their rule's strategy. Lowers the severity of those that the evidence does not
 * support. */
void attribute_deviations(struct evaluation *evaluation, struct deviation_span deviations);
