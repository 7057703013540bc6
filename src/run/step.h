/* The execution of a step on one rank. */
#pragma once

#include "run/step_types.h"

/* Collective over the non-spare ranks of a node. On the leader, all their results are appended to
 * `report`. */
void step_run_on_rank(struct rank *rank, const struct step *step, struct packet *report);
