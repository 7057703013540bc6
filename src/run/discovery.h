/* The first step of a run: the assignment of GPUs to ranks. */
#pragma once

#include "run/rank.h"

/* Collective over a node: each rank sends its visible GPUs and CPUs to the leader and receives its
 * assignment. On the leader, the node's GPU records are appended to `report`. Returns false if the
 * survey is stopped first. */
bool discovery_assign_gpus(struct rank *rank, struct packet *report);
