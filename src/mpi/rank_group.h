/* Collectives that tolerate unresponsive members. There are two kinds of group: the ranks of a
 * node, whose root is the node's leader, and the leaders, whose root is rank 0. */
#pragma once

#include <stdint.h>

#include "mpi/messages.h"

struct rank_group {
    int *ranks;    /* the root first; other members list only the root */
    bool *is_idle; /* [member]: the root excludes it until the job closes */
    size_t count;
    bool is_root;
};

/* Appends `rank` to the group and starts the heartbeats with it. */
void rank_group_add(struct rank_group *group, int rank);
void rank_group_free(struct rank_group *group);

/* Whether the member at `member_index` is neither idle nor unresponsive. */
bool rank_group_is_active(const struct rank_group *group, size_t member_index);

/* Every member must call these. They return false once the survey is stopping or the root is
 * unresponsive. */

/* Appends the members' packets to the root's `packet`. */
bool rank_group_gather(const struct rank_group *group, struct packet *packet);
/* The same on CHANNEL_REPORT, so results that arrived before a stop are kept. */
void rank_group_gather_reports(const struct rank_group *group, struct packet *report);
/* Replaces each member's `packet` by the root's. */
bool rank_group_broadcast(const struct rank_group *group, struct packet *packet);
bool rank_group_barrier(const struct rank_group *group);

constexpr int32_t RANK_GROUP_EXCLUSIVE = -1;
/* Runs `task(context)` on every member, between two barriers. Members with the same `resource_id`
 * run one at a time. If any member passes RANK_GROUP_EXCLUSIVE, all do. */
bool rank_group_run_serially(const struct rank_group *group, int32_t resource_id,
                             void (*task)(void *), void *context);
