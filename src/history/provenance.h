/* Merges the inputs' root attributes and rules. */
#pragma once

#include "history/registry.h"

/* Gives `merged` the earliest `created`, and the distinct values of every other attribute. Unless
 * it has only one run, those that describe a single run are left to its table of runs. */
void history_merge_attributes(const struct merge_request *request, struct survey *merged);

/* Gives `merged` the rules of all inputs, those of later runs last. With a `registry`, each rule
 * covers only the nodes of the inputs that have it. */
void history_merge_rules(const struct merge_request *request, const struct gpu_registry *registry,
                         struct survey *merged);

/* The attribute `passes`, if `survey` has a mode that depends on it; else "". */
const char *history_get_passes(const struct survey *survey);
