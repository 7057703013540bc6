/* Compares surveys field by field. */
#pragma once

#include "model/survey.h"

/* The name of the first stored field in which two surveys differ, including their runs, rules and
 * nested surveys; "" if there is none. Root attributes and derived arrays are not compared. */
const char *survey_find_difference(const struct survey *a, const struct survey *b);
