/* The execution of a network step on one rank. */
#pragma once

#include "run/step.h"

/* Replaces step_run_on_rank for STEP_NETWORK. `tasks` contains a struct network_task for each
 * selected slot. Executes this rank's task, and appends its reply to `report`. */
void network_step_run(struct rank *rank, const struct step *step, struct packet *tasks,
                      struct packet *report);
