/* The step loop of a rank, and the end-of-survey handshake. */
#pragma once

#include "run/rank.h"

/* The main loop of every rank but 0, after world_join. Returns when the survey has ended. */
void rank_serve_steps(struct rank *rank);

/* Runs the step in `message` and appends its results to `report`. Returns false if `message` is
 * empty, which signals the end of the survey. */
bool rank_run_step(struct rank *rank, struct packet *message, struct packet *report);

/* On a node's leader: appends an ITEM_UNRESPONSIVE to `report` for each rank of the node that does
 * not acknowledge the end of the survey. */
void rank_find_unresponsive(struct rank *rank, struct packet *report);

/* Tells the ranks below this one that the survey is saved and that they may exit. */
void rank_broadcast_end(struct rank *rank);
