/* The results of a merged survey that are still in effect, arranged as ordinary surveys. The
 * verdict is the union of its findings over these views. */
#pragma once

#include "model/survey.h"

typedef VECTOR(const struct survey *) survey_views;

/* `survey` must be summarized, and must outlive the views unchanged. Each view is summarized, and
 * has its GPU and node axes, attributes, rules and baseline.
 *
 * View 0 has the same series, in the same order and shapes, with STATUS_ABSENT for a result that a
 * later test at a larger size has superseded. A further view exists only where a later, weaker test
 * has displaced a result. It is complete too: the displaced results, with their own run's evidence,
 * replace the later ones. So the same finding may come from several views.
 *
 * A survey of one run has one view, which shares all its data. */
survey_views history_make_views(const struct survey *survey);
void history_free_views(survey_views *views);
