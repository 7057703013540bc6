/* Acceptance checks: `require` rules, differences within a node type, and --strict. */
#pragma once

#include "verdict/evaluation.h"

/* Adds a failure for each violated `require` rule. For the fields that no rule covers, warns of
 * hardware and firmware that differ from the rest of their node type. Call it after
 * aggregate_findings, which would merge the findings of different fields. */
void acceptance_detect_violations(struct evaluation *evaluation);

/* If the survey's `strict` attribute is set, fails on `gaps` and on each warning that no rule
 * accepts. These failures have no action, so they drain no node. */
void acceptance_apply_strict(struct evaluation *evaluation, const coverage_gap_vector *gaps);
