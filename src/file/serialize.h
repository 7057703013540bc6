/* Sends a survey from survey_read to another process of the same program. */
#pragma once

#include <stdio.h>

#include "model/survey.h"

/* Does not change `survey`. False if the stream cannot be written. */
[[nodiscard]] bool survey_send(FILE *stream, struct survey *survey);

/* nullptr if the stream ends first. The caller frees the survey. */
[[nodiscard]] struct survey *survey_receive(FILE *stream);
