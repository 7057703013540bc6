/* The coordinator on rank 0: dispatches the steps, collects the results and saves them. */
#pragma once

#include "run/checkpoint.h"
#include "run/rank_loop.h"

/* Progress callbacks. Either may be nullptr. */
struct progress {
    void (*on_step)(const char *description, size_t done, size_t total);
    void (*on_fault)(const struct gpu_record *gpu, const char *reason);
};

/* Saves an incomplete survey before MPI starts, so that a stale file is never mistaken for this
 * run's result. */
void coordinator_save_placeholder(const struct rank *rank, const struct launch *launch,
                                  struct checkpoint *checkpoint);

/* Runs the survey until it completes or is stopped. The evaluated survey is left in `checkpoint`,
 * and the caller frees it. The other ranks then wait for rank_broadcast_end. */
void coordinator_run_survey(struct rank *rank, struct checkpoint *checkpoint,
                            struct progress progress);
