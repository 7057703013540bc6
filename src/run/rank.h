/* The state of a rank. Rank 0 also runs the coordinator; see coordinator.h. */
#pragma once

#include "mpi/world.h"
#include "placement/topology.h"
#include "run/supervisor.h"

struct rank {
    const struct request *request;
    struct host host;
    struct supervisor supervisor;
    struct supervisor standby; /* used if CUDA initialisation fails; forked early, since fork is
                                  unsafe after MPI_Init */
    struct supervisor network; /* see network_worker.h */
    struct world world;
    int local_rank;
    struct gpu_record reported;    /* the record as last sent to rank 0 */
    int estimated_gpu_count;       /* GPUs of the node, estimated before CUDA starts; at least 1 */
    bool has_visible_devices;      /* CUDA_VISIBLE_DEVICES is set, possibly to an empty string */
    unsigned reported_batch_count; /* soak batches sent to rank 0 */
    bool has_memory_fault;
    bool all_responsive; /* at shutdown: no rank of the job timed out */
};

/* Forks the rank's workers. Call it before MPI_Init and before any other slow initialisation.
 * Returns false and sets `err` on failure. */
[[nodiscard]] bool rank_start_workers(struct rank *rank, const struct request *request,
                                      const struct launch *launch, struct error *err);

/* The rank from which this one receives its steps: its node's leader, or rank 0 for a leader. */
int rank_get_parent(const struct world *world);

/* Stops the workers and leaves MPI. `status` is the exit status of the process. */
void rank_shut_down(struct rank *rank, int status);
