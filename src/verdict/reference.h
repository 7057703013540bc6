/* The reference stage: extracts every observation, and compares it with each reference that its
 * rule names: the site's floor, the baseline, its cohort, a local value and the theoretical peak.
 */
#pragma once

#include "verdict/evaluation.h"

/* Fills the evaluation's `deviations` and `expected`, and notes what was evaluated of each GPU. */
void reference_compare_observations(struct evaluation *evaluation);

/* Returns the reference that the theoretical peak gives; its basis is BASIS_NONE if there is none.
 */
struct reference reference_make_from_limit(const struct observation *observation);
