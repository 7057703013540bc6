/* Seeded random runs of one small cluster, with every kind of event that a merge must handle. */
#pragma once

#include "model/survey.h"

constexpr size_t RANDOM_NODE_COUNT = 3;
constexpr size_t RANDOM_SLOT_COUNT = 3;

/* A run of some nodes and modes, in which GPUs may be replaced, moved, missing or not allocated,
 * and may have faults. Equal seeds give equal runs. Many runs have the same `created` second. */
struct survey *random_run_create(unsigned seed);
