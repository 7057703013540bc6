/* The start-up and shutdown of a rank. */
#include "run/rank.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/string_util.h"
#include "gpu/visible.h"
#include "placement/driver_inventory.h"

/* An estimate suffices: spare ranks are cheap, and missing ones are spawned once CUDA has started.
 */
static int estimate_gpu_count(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int count = list ? visible_devices_count(list) : driver_inventory_count_gpus("").reachable;
    return count > 1 ? count : 1;
}

bool rank_start_workers(struct rank *rank, const struct request *request,
                        const struct launch *launch, struct error *err) {
    *rank = (struct rank){.request = request,
                          .supervisor.socket = -1,
                          .standby.socket = -1,
                          .network.socket = -1,
                          .local_rank = launch->local_rank,
                          .all_responsive = true};
    rank->estimated_gpu_count = estimate_gpu_count();
    rank->has_visible_devices = getenv("CUDA_VISIBLE_DEVICES");
    bool is_only_rank = launch->is_standalone ? launch->rank == 0 && rank->estimated_gpu_count == 1
                                              : launch->size == 1;
    topology_get_host_name(&rank->host);
    gpu_init_environment(launch->local_rank);
    binding_expand_affinity();
    if (!supervisor_start_worker(&rank->supervisor, request, false, err) ||
        (!is_only_rank && !supervisor_start_worker(&rank->standby, request, true, err)))
        return false;
    if (rank->standby.mailbox)
        rank->standby.mailbox->local_rank = launch->local_rank;
    return true;
}

int rank_get_parent(const struct world *world) {
    return world->node.is_root ? 0 : world->node.ranks[0];
}

void rank_shut_down(struct rank *rank, int status) {
    struct world *world = &rank->world;
    bool joined = world->node.count, is_graceful = joined && !messages_get_stop_cause();
    bool is_leader_lost =
        joined && world->rank != 0 && messages_is_unresponsive(rank_get_parent(world));
    supervisor_stop_worker(&rank->standby, false);
    supervisor_stop_worker(&rank->supervisor, is_graceful);
    supervisor_stop_worker(&rank->network, is_graceful);
    /* The other nodes continue without this node's leader until rank 0 ends the job. */
    while (is_leader_lost && !messages_get_stop_cause()) {
        usleep(100000);
        messages_poll();
    }
    bool root_lost = messages_get_stop_cause() == STOP_CAUSE_ROOT_LOST;
    if (root_lost)
        fprintf(stderr, "bwsurvey: rank 0 did not respond within --timeout; its last checkpoint is "
                        "the result\n");
    world_leave(world, rank->all_responsive, world->rank == 0 || root_lost,
                root_lost ? EXIT_FINDINGS : status);
}
