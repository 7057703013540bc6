/* The verdict: a pure function from a summarized survey to findings. See docs/architecture.md. */
#pragma once

#include "base/error.h"
#include "model/survey.h"

struct verdict {
    finding_vector findings; /* failures first, then by node */
    coverage_gap_vector coverage_gaps;
    /* [series]: nullptr, or the cohort's reference for each measurement; between nodes,
     * [gpu][direction]. */
    float **expected;
};

/* Evaluates every result that is still in effect, against the survey's stored baseline and also
 * against `baseline`, which may be nullptr. The caller owns the result. */
struct verdict verdict_evaluate(const struct survey *survey, const struct survey *baseline);

/* Replaces the survey's findings, coverage gaps and expected values with those of verdict_evaluate.
 */
void verdict_update_survey(struct survey *survey, const struct survey *baseline);

/* Returns whether a survey has a verdict, is complete and has no failure. */
bool verdict_has_passed(const struct survey *survey);

/* Refuses a baseline that is simulated when the survey is not, or the reverse. */
[[nodiscard]] bool verdict_validate_baseline(bool is_simulated, const struct survey *baseline,
                                             struct error *err);
