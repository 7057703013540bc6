/* The arrays that are derived from a survey's samples, and stored beside them. */
#pragma once

#include "model/survey.h"

/* Computes what the verdict needs, also in the nested surveys. Assigns the peer groups, then
 * computes for each series that is not yet summarized: batch quantiles, node totals, theoretical
 * peaks, missing cache flags and sweep fits. */
void survey_summarize(struct survey *survey);

/* Computes what only the file needs: the pooled quantiles and medians of nodes and peer groups.
 * `survey` must be summarized. Takes longer than survey_summarize. */
void survey_pool_samples(const struct survey *survey);
