/* Pairs the endpoints: near ones first, then retest candidates with known-good partners, then at
 * increasing distances. */
#include "run/network_rounds.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "verdict/retest.h"

enum { NEAR_ROUNDS = 3, FIRST_FAR_DISTANCE = 4, RETESTS_MAX = 2, SEARCH_DISTANCE_MAX = 256 };

enum scheduler_phase {
    ROUNDS_NEAR,
    ROUNDS_RETEST,
    ROUNDS_AMONG_CANDIDATES,
    ROUNDS_FAR,
    ROUNDS_CROSS_RAIL,
    ROUNDS_LATE_RETEST, /* for endpoints that failed during the far rounds */
    ROUNDS_DONE
};

struct network_rounds {
    const struct survey *survey;
    const struct series *series;
    const bool *is_available;
    bool allows_cross_rail;
    size_t *topology_order, *rail_order; /* see network_sort_by_topology and network_sort_by_rail */
    int32_t slot_count;
    enum scheduler_phase phase;
    int round_in_phase; /* index of the next round */
    struct endpoint_table endpoints;
    struct endpoint_reference *references; /* [gpu] */
    struct retests {
        int attempt_count;
        bool retried_last_partner;
    } *retests; /* [gpu] */
    struct network_round round;
    size_t pair_count;
};

struct network_rounds *network_rounds_create(const struct survey *survey,
                                             const struct series *series, const bool *is_available,
                                             bool allows_cross_rail) {
    struct network_rounds *rounds = alloc_zeroed(1, sizeof *rounds);
    *rounds = (struct network_rounds){survey,
                                      series,
                                      is_available,
                                      allows_cross_rail,
                                      .topology_order = network_sort_by_topology(survey),
                                      .rail_order = network_sort_by_rail(survey)};
    rounds->retests = alloc_zeroed(survey->gpu_count, sizeof *rounds->retests);
    rounds->round.partners = alloc_zeroed(survey->gpu_count, sizeof *rounds->round.partners);
    rounds->round.reaches = alloc_zeroed(survey->gpu_count, sizeof *rounds->round.reaches);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        if (is_available[gpu_index] && survey->gpus[gpu_index].slot >= rounds->slot_count)
            rounds->slot_count = survey->gpus[gpu_index].slot + 1;
    return rounds;
}

void network_rounds_destroy(struct network_rounds *rounds) {
    void *arrays[] = {rounds->topology_order, rounds->rail_order,    rounds->retests,
                      rounds->round.partners, rounds->round.reaches, rounds};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}

static const struct endpoint_stats *get_endpoint_stats(const struct network_rounds *rounds,
                                                       size_t gpu_index) {
    return &rounds->endpoints.items[gpu_index];
}

static void add_pair(struct network_rounds *rounds, size_t first, size_t second, enum reach reach) {
    if (!endpoint_transports_match(&rounds->survey->gpus[first], &rounds->survey->gpus[second]))
        return;
    rounds->round.partners[first] = (int32_t)second;
    rounds->round.partners[second] = (int32_t)first;
    rounds->round.reaches[first] = rounds->round.reaches[second] = reach;
    rounds->pair_count++;
}

/* ---- Rounds by pattern ---- */

/* Failed endpoints are excluded since each failure costs a timeout, and slow ones since they would
 * mask a slow switch. */
static bool is_eligible(const struct network_rounds *rounds, size_t gpu_index) {
    const struct endpoint_stats *stats = get_endpoint_stats(rounds, gpu_index);
    if (!rounds->is_available[gpu_index] || stats->failure_count >= RETESTS_MAX)
        return false;
    if (rounds->phase == ROUNDS_NEAR)
        return true;
    bool is_candidate = rounds->references[gpu_index].is_retest_candidate;
    return rounds->phase == ROUNDS_AMONG_CANDIDATES ? is_candidate
                                                    : !is_candidate && stats->success_count;
}

/* Pairs the first half of each block of 2 x `distance` endpoints with its second half. */
static void pair_at_distance(struct network_rounds *rounds, const size_t *rail, size_t count,
                             size_t distance, enum reach reach) {
    for (size_t first = 0; first < count; first += 2 * distance) {
        size_t length = count - first < 2 * distance ? count - first : 2 * distance;
        size_t half = (length + 1) / 2;
        for (size_t i = first; i + half < first + length; i++)
            add_pair(rounds, rail[i], rail[i + half], reach);
    }
}

static void pair_rail(struct network_rounds *rounds, const size_t *rail, size_t count) {
    size_t distance = (size_t)FIRST_FAR_DISTANCE << rounds->round_in_phase;
    if (rounds->phase == ROUNDS_FAR && distance < count)
        pair_at_distance(rounds, rail, count, distance, REACH_FAR);
    else if (rounds->phase != ROUNDS_FAR && rounds->round_in_phase != 1)
        pair_at_distance(rounds, rail, count, rounds->round_in_phase ? 2 : 1, REACH_NEAR);
    else if (rounds->phase != ROUNDS_FAR)
        for (size_t i = 1; i < count; i += 2)
            add_pair(rounds, rail[i], rail[(i + 1) % count], REACH_NEAR);
}

static void pair_rails(struct network_rounds *rounds) {
    size_t *members = alloc_zeroed(rounds->survey->gpu_count, sizeof *members);
    for (size_t first = 0; first < rounds->survey->gpu_count;) {
        struct index_span rail = network_get_rail(rounds->survey, rounds->rail_order, first);
        size_t count = 0;
        for (const size_t *gpu_index = rail.items; gpu_index < rail.items + rail.count; gpu_index++)
            if (is_eligible(rounds, *gpu_index))
                members[count++] = *gpu_index;
        pair_rail(rounds, members, count);
        first += rail.count;
    }
    free(members);
}

/* Collects the eligible endpoints of the next node that has any, and returns their count. Advances
 * `*position` in the topology order. */
static size_t collect_next_node(const struct network_rounds *rounds, size_t *position,
                                size_t *gpu_indices) {
    const struct gpu_record *gpus = rounds->survey->gpus;
    size_t count = 0;
    for (; *position < rounds->survey->gpu_count &&
           (!count ||
            gpus[rounds->topology_order[*position]].node_index == gpus[*gpu_indices].node_index);
         ++*position)
        if (is_eligible(rounds, rounds->topology_order[*position]))
            gpu_indices[count++] = rounds->topology_order[*position];
    return count;
}

/* Pairs each slot with the next slot of the next node. */
static void pair_across_rails(struct network_rounds *rounds) {
    size_t *first_node = alloc_zeroed(2 * (size_t)rounds->slot_count, sizeof *first_node),
           *second_node = first_node + rounds->slot_count;
    for (size_t position = 0; position < rounds->survey->gpu_count;) {
        size_t first_count = collect_next_node(rounds, &position, first_node),
               second_count = collect_next_node(rounds, &position, second_node);
        for (size_t i = 0; i < first_count && i < second_count; i++)
            if (rounds->survey->gpus[first_node[i]].slot !=
                rounds->survey->gpus[second_node[(i + 1) % second_count]].slot)
                add_pair(rounds, first_node[i], second_node[(i + 1) % second_count], REACH_ACROSS);
    }
    free(first_node);
}

/* ---- Retests ---- */

static bool is_unpaired(const struct network_rounds *rounds, size_t gpu_index) {
    return rounds->is_available[gpu_index] && rounds->round.partners[gpu_index] < 0;
}

static bool is_known_good(const struct network_rounds *rounds, size_t gpu_index) {
    const struct endpoint_stats *stats = get_endpoint_stats(rounds, gpu_index);
    return stats->success_count && !stats->failure_count &&
           !rounds->references[gpu_index].is_retest_candidate;
}

static bool were_paired(const struct network_rounds *rounds, size_t gpu_index, size_t second) {
    for (size_t round = 0; round < rounds->series->target_count; round++)
        if (*series_get_target(rounds->series, (struct subject){gpu_index, round}) ==
            (int32_t)second)
            return true;
    return false;
}

enum { COST_UNUSABLE = 32 };

/* Ranks `second` as a reference partner; 0 is best. A partner that already failed with this
 * endpoint, or one of a slower type, gives no new evidence. */
static int compute_partner_cost(const struct network_rounds *rounds, size_t gpu_index,
                                size_t second) {
    const struct gpu_record *a = &rounds->survey->gpus[gpu_index],
                            *b = &rounds->survey->gpus[second];
    if (!is_unpaired(rounds, second) || a->node_index == b->node_index ||
        (a->slot != b->slot && !rounds->allows_cross_rail) || !endpoint_transports_match(a, b) ||
        !is_known_good(rounds, second))
        return COST_UNUSABLE;
    int repeat_cost = were_paired(rounds, gpu_index, second)
                          ? (get_endpoint_stats(rounds, gpu_index)->failure_count ? 8 : 1)
                          : 0;
    const struct endpoint_stats *stats = get_endpoint_stats(rounds, gpu_index);
    const struct endpoint_reference *reference = &rounds->references[gpu_index];
    float best = get_endpoint_stats(rounds, second)->best[DIRECTION_SEND];
    if (!stats->failure_count &&
        retest_get_loss(rounds->series, best, reference->expected) > reference->margin)
        return COST_UNUSABLE;
    bool is_slower =
        retest_get_loss(rounds->series, best, reference->max_expected) > reference->margin;
    return repeat_cost + 8 * is_slower + 4 * (a->slot != b->slot) +
           2 * (strcmp(a->switches, b->switches) != 0);
}

/* Returns the nearest partner of minimum cost, or SIZE_MAX. The second attempt takes the farthest,
 * because all neighbours may be behind one slow uplink. */
static size_t find_reference_partner(const struct network_rounds *rounds, size_t position) {
    size_t count = rounds->survey->gpu_count, found = SIZE_MAX;
    size_t origin = !rounds->retests[rounds->topology_order[position]].attempt_count ? position
                    : 2 * position < count                                           ? count - 1
                                                                                     : 0;
    int min_cost = COST_UNUSABLE;
    for (size_t step = 0; step < count && min_cost && (step < SEARCH_DISTANCE_MAX || min_cost >= 4);
         step++) {
        const size_t positions[] = {origin - step, origin + step};
        for (size_t i = 0; i < COUNT_OF(positions); i++) {
            int cost = positions[i] < count
                           ? compute_partner_cost(rounds, rounds->topology_order[position],
                                                  rounds->topology_order[positions[i]])
                           : COST_UNUSABLE;
            found = cost < min_cost ? rounds->topology_order[positions[i]] : found;
            min_cost = cost < min_cost ? cost : min_cost;
        }
    }
    return found;
}

static void schedule_retest(struct network_rounds *rounds, size_t gpu_index, size_t partner) {
    add_pair(rounds, gpu_index, partner, REACH_NEAR);
    if (is_known_good(rounds, partner)) {
        rounds->round.reaches[gpu_index] = REACH_AGAIN;
        /* An endpoint's first round does not count as a retest. */
        const struct endpoint_stats *stats = get_endpoint_stats(rounds, gpu_index);
        rounds->retests[gpu_index].attempt_count +=
            stats->success_count || stats->failure_count || stats->is_faulty;
    }
}

/* Nodes behind a dead uplink fail with every known-good partner but still reach each other, so an
 * endpoint first retries its last successful partner. */
static bool should_retry_last_partner(const struct network_rounds *rounds, size_t gpu_index) {
    const struct endpoint_stats *stats = get_endpoint_stats(rounds, gpu_index);
    return stats->failure_count && stats->last_partner >= 0 &&
           !rounds->retests[gpu_index].retried_last_partner &&
           rounds->is_available[stats->last_partner];
}

static void pair_retest_candidates(struct network_rounds *rounds) {
    size_t count = rounds->survey->gpu_count, known_good_count = 0;
    for (size_t gpu_index = 0; gpu_index < count; gpu_index++) {
        size_t last = (size_t)get_endpoint_stats(rounds, gpu_index)->last_partner;
        if (is_unpaired(rounds, gpu_index) && should_retry_last_partner(rounds, gpu_index) &&
            is_unpaired(rounds, last)) {
            schedule_retest(rounds, gpu_index, last);
            rounds->retests[gpu_index].retried_last_partner = true;
        }
    }
    for (size_t gpu_index = 0; gpu_index < count; gpu_index++)
        known_good_count += is_unpaired(rounds, gpu_index) && is_known_good(rounds, gpu_index);
    for (size_t position = 0; position < count && known_good_count; position++) {
        size_t gpu_index = rounds->topology_order[position];
        if (!is_unpaired(rounds, gpu_index) || is_known_good(rounds, gpu_index) ||
            should_retry_last_partner(rounds, gpu_index) ||
            rounds->retests[gpu_index].attempt_count >= RETESTS_MAX ||
            endpoint_is_unreachable(&rounds->endpoints, gpu_index))
            continue;
        size_t partner = find_reference_partner(rounds, position);
        if (partner != SIZE_MAX) {
            schedule_retest(rounds, gpu_index, partner);
            known_good_count--;
        }
    }
}

/* ---- The order of the rounds ---- */

/* Returns whether the phase has another round after this one. */
static bool choose_pairs(struct network_rounds *rounds) {
    rounds->round.tests_switches =
        rounds->phase == ROUNDS_FAR || rounds->phase == ROUNDS_CROSS_RAIL;
    if (rounds->round.tests_switches && strcmp(rounds->series->name, "net_send") != 0)
        return false;
    if (rounds->phase == ROUNDS_RETEST || rounds->phase == ROUNDS_LATE_RETEST) {
        pair_retest_candidates(rounds);
        /* A node with many GPUs may need several rounds with a node that has few. */
        return rounds->pair_count && rounds->round_in_phase <= RETESTS_MAX * rounds->slot_count;
    }
    if (rounds->phase != ROUNDS_CROSS_RAIL)
        pair_rails(rounds);
    else if (rounds->allows_cross_rail)
        pair_across_rails(rounds);
    return rounds->phase == ROUNDS_NEAR ? rounds->round_in_phase + 1 < NEAR_ROUNDS
                                        : rounds->phase == ROUNDS_FAR && rounds->pair_count;
}

static void advance_phase(struct network_rounds *rounds) {
    rounds->phase++;
    rounds->round_in_phase = 0;
    for (size_t gpu_index = 0; gpu_index < rounds->survey->gpu_count; gpu_index++)
        if (get_endpoint_stats(rounds, gpu_index)->success_count &&
            !rounds->references[gpu_index].is_retest_candidate &&
            !endpoint_is_unreachable(&rounds->endpoints, gpu_index))
            rounds->retests[gpu_index] = (struct retests){};
}

const struct network_round *network_rounds_get_next(struct network_rounds *rounds) {
    rounds->endpoints = endpoint_make_table(rounds->survey, rounds->series, false);
    rounds->references = retest_fit_endpoints(&rounds->endpoints);
    memset(rounds->round.partners, -1, rounds->survey->gpu_count * sizeof *rounds->round.partners);
    for (rounds->pair_count = 0; !rounds->pair_count && rounds->phase != ROUNDS_DONE;)
        if (choose_pairs(rounds))
            rounds->round_in_phase++;
        else
            advance_phase(rounds);
    free(rounds->endpoints.items);
    free(rounds->references);
    return rounds->pair_count ? &rounds->round : nullptr;
}

bool network_rounds_is_past_near_phase(const struct network_rounds *rounds) {
    return rounds->phase != ROUNDS_NEAR;
}

int network_rounds_count(unsigned node_count, unsigned gpus_per_node) {
    int count = NEAR_ROUNDS + (gpus_per_node > 1);
    for (uint64_t distance = FIRST_FAR_DISTANCE; distance < node_count; distance *= 2)
        count++;
    return count;
}

/* ---- Time slots ---- */

/* Returns, by GPU index, a bit for each of its node's NICs that the GPU uses; all bits if they are
 * unknown. The caller frees the array. */
static uint64_t *build_nic_masks(const struct survey *survey, const struct network_round *round) {
    uint64_t *masks = alloc_zeroed(survey->gpu_count, sizeof *masks);
    struct gpu_partition node_count = gpu_partition_by_node(survey);
    for (size_t node = 0; node < survey->node_count; node++) {
        struct string_table names = {};
        struct index_span gpu_indices = gpu_partition_get(&node_count, node);
        for (const size_t *gpu_index = gpu_indices.items;
             gpu_index < gpu_indices.items + gpu_indices.count; gpu_index++) {
            const struct network_path *path = &survey->gpus[*gpu_index].network;
            masks[*gpu_index] = path->nic_count ? 0 : UINT64_MAX;
            for (int i = 0; i < path->nic_count; i++)
                masks[*gpu_index] |= UINT64_C(1)
                                     << string_table_add(&names, path->nics[i].name) % 64;
            if (round->reaches[*gpu_index] == REACH_NVLINK)
                masks[*gpu_index] = 0;
        }
        string_table_free(&names);
    }
    gpu_partition_free(&node_count);
    return masks;
}

int network_round_assign_time_slots(const struct survey *survey, const struct network_round *round,
                                    int *time_slots) {
    uint64_t *masks = build_nic_masks(survey, round);
    int time_slot = 0;
    memset(time_slots, -1, survey->gpu_count * sizeof *time_slots);
    for (bool has_pending_pairs = true; has_pending_pairs; time_slot++) {
        uint64_t *used_nics = alloc_zeroed(survey->node_count, sizeof *used_nics);
        has_pending_pairs = false;
        for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
            if (round->partners[gpu_index] < 0 || time_slots[gpu_index] >= 0)
                continue;
            size_t partner = (size_t)round->partners[gpu_index];
            uint64_t *local_nics = &used_nics[survey->gpus[gpu_index].node_index],
                     *remote_nics = &used_nics[survey->gpus[partner].node_index];
            if (*local_nics & masks[gpu_index] || *remote_nics & masks[partner]) {
                has_pending_pairs = true;
                continue;
            }
            *local_nics |= masks[gpu_index];
            *remote_nics |= masks[partner];
            time_slots[gpu_index] = time_slots[partner] = time_slot;
        }
        free(used_nics);
    }
    free(masks);
    return time_slot;
}
