/* The initial survey, before any measurement. */
#pragma once

#include "run/collector.h"

/* Initialises `collector` and its survey from `reports`, which holds the discovery report of each
 * of `node_count` nodes. Builds the plan for `request`, and an empty series for each of its modes.
 * Release it with collector_close. */
void empty_survey_create(struct collector *collector, const struct request *request,
                         struct packet *reports, size_t node_count);
