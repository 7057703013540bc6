/* Schedules the pairs between nodes; see "Rounds" in docs/network.md. It only reads the survey. */
#pragma once

#include "model/survey.h"

struct network_round {
    int32_t *partners;   /* [gpu]: the partner's GPU index, or -1 */
    enum reach *reaches; /* [gpu]: how the partner was chosen */
    bool tests_switches; /* only net_send is measured in such a round */
};

struct network_rounds;

/* Creates a scheduler, which borrows its arguments. The caller stores each round's results in
 * `series`, and updates `is_available` (by GPU index), before it asks for the next round. Unless
 * `allows_cross_rail`, only GPUs in the same slot are paired. */
struct network_rounds *network_rounds_create(const struct survey *survey,
                                             const struct series *series, const bool *is_available,
                                             bool allows_cross_rail);
void network_rounds_destroy(struct network_rounds *rounds);

/* Returns the next round, which is valid until the next call, or nullptr after the last one. */
const struct network_round *network_rounds_get_next(struct network_rounds *rounds);
/* Whether the rounds with near partners have all been returned. */
bool network_rounds_is_past_near_phase(const struct network_rounds *rounds);
/* Returns the number of rounds of a healthy job. */
int network_rounds_count(unsigned node_count, unsigned gpus_per_node);

/* Assigns time slots so that no two pairs in a slot share a NIC. Sets `time_slots[gpu_index]`,
 * which is -1 for a GPU without a partner, and returns the number of slots. */
int network_round_assign_time_slots(const struct survey *survey, const struct network_round *round,
                                    int *time_slots);
