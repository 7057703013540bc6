/* The ranks of a run, grouped by node. MPI connects the ranks that a launcher started. Without a
 * launcher, rank 0 spawns the other ranks and MPI is not initialised. */
#pragma once

#include "base/error.h"
#include "model/survey.h"
#include "mpi/launcher.h"
#include "mpi/rank_group.h"

struct world {
    int rank, size;
    bool can_spawn;                    /* this is rank 0 of a run without a launcher */
    char (*node_names)[NODE_NAME_MAX]; /* [rank]; on rank 0 only */
    struct rank_group node;
    struct rank_group leaders; /* empty unless this rank is its node's leader */
};

/* Connects the ranks; all of them must call it. `timeout` is in seconds. A rank that cannot take
 * part passes its reason as `local_error`, and the others pass nullptr. The call then returns false
 * on every rank, with the reason in `err` on the first such rank and an empty message elsewhere. */
[[nodiscard]] bool world_join(struct world *world, const struct launch *launch,
                              const char node_name[NODE_NAME_MAX], double timeout,
                              const struct error *local_error, struct error *err);

/* If `can_spawn`, spawns ranks until there are `size` of them or a spawn fails. */
void world_spawn_ranks(struct world *world, int size);

/* Frees the world and finalises MPI. Unless `all_responsive`, MPI_Finalize would block, so the rank
 * with `should_abort` calls MPI_Abort with `exit_status` instead. */
void world_leave(struct world *world, bool all_responsive, bool should_abort, int exit_status);
