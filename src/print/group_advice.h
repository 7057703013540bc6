/* Stores the advice of `show` in a survey, for the file's /group_advice. */
#pragma once

#include "model/survey.h"

/* Replaces `survey->group_advice` with each peer group's lines, joined by newlines. `survey` must
 * be summarized. */
void advice_store_in_survey(struct survey *survey);
