/* The grading stage: how severe each deviation is, before anything is known of its cause. */
#pragma once

#include "verdict/evaluation.h"

/* Grades an observation against one reference, and keeps the deviation if a later stage may need
 * it. `scope` is SCOPE_FLEET for a cohort-wide loss. */
void grade_observation(struct evaluation *evaluation, const struct observation *observation,
                       struct reference reference, enum scope scope);

/* Returns whether evidence of a cause would make the deviation a failure. */
bool grade_fails_with_evidence(const struct deviation *deviation);

/* Returns whether it is so far under the theoretical peak that it might fail in a healthy cohort.
 */
bool grade_is_retest_candidate(const struct deviation *deviation);

/* Grades each host link by all its modes together, and sorts the deviations by component and GPU.
 */
void grade_finish_deviations(struct evaluation *evaluation);

/* Orders deviations from the most informative: for qsort. */
int grade_compare_precedence(const void *first, const void *second);
