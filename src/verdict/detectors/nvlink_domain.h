/* Attributes the faults that propagate through an NVLink domain: a node, or a multi-node clique. */
#pragma once

#include "verdict/evaluation.h"

/* Rewrites the findings of GPUs that another GPU or a switch caused, so that they drain no node.
 * Call it after all findings about single GPUs have been added. */
void nvlink_domain_attribute_faults(struct evaluation *evaluation);
