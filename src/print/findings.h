/* Prints the verdict of a survey that has one. */
#pragma once

#include <stdio.h>

#include "base/string_table.h"
#include "model/survey.h"

/* Prints it for a terminal. Unless `prints_all`, a long list is truncated. */
void print_findings(FILE *out, const struct survey *survey, bool prints_all);

/* Prints exactly one line, which starts with "PASS" or "FAIL". */
void print_verdict_line(FILE *out, const struct survey *survey);

/* Prints one JSON object, which lists every finding. */
void print_findings_json(FILE *out, const struct survey *survey);

/* Returns the nodes that have a failure with that action; with ACTION_NONE, any failure. The caller
 * frees the table. */
struct string_table print_list_failed_nodes(const struct survey *survey, enum action action);

/* Returns the nodes of an evaluated survey for which the verdict requests `action`: ACTION_DRAIN or
 * ACTION_SURVEY_AGAIN. The caller frees the table. */
struct string_table print_list_action_nodes(const struct survey *survey, enum action action);

/* Returns the nodes of an evaluated survey that passed: no failure names them, and none applies to
 * the whole survey. The caller frees the table. */
struct string_table print_list_passed_nodes(const struct survey *survey);
