/* The strategies of attribution. */
#include "verdict/attribute.h"

#include <string.h>

#include "verdict/detectors/loopback.h"
#include "verdict/fault_graph.h"
#include "verdict/metrics/counts.h"

/* Without link counts or other nodes, NVLink pairs fail only under this ratio: those of a healthy
 * HGX A100 have been published 21% apart. */
constexpr float UNKNOWN_LAYOUT_FAIL_RATIO = 0.7f;

static bool is_active(const struct deviation *deviation) {
    return deviation->severity && deviation->scope != SCOPE_FLEET;
}

/* ---- Within one node ---- */

/* A socket link slows every GPU that crosses it, so a severity requires a majority of them. */
static void attribute_to_host(const struct evaluation *evaluation, struct deviation_span node) {
    enum severity *severities = alloc_zeroed(node.count, sizeof *severities);
    VECTOR_FOR_EACH (deviation, &node) {
        const struct observation *observation_of_gpu = &deviation->observation;
        size_t counts[SEVERITY_FAIL + 1] = {};
        VECTOR_FOR_EACH (other, &node)
            if (is_active(other) && other->observation.series == observation_of_gpu->series &&
                other->observation.target == observation_of_gpu->target &&
                other->observation.metric == observation_of_gpu->metric &&
                other->reference.basis == deviation->reference.basis)
                counts[other->severity]++;
        severities[deviation - node.items] =
            2 * counts[SEVERITY_FAIL] > observation_of_gpu->sibling_count ? SEVERITY_FAIL
            : 2 * (counts[SEVERITY_FAIL] + counts[SEVERITY_WARN]) >
                    observation_of_gpu->sibling_count
                ? SEVERITY_WARN
                : SEVERITY_NONE;
    }
    VECTOR_FOR_EACH (deviation, &node)
        if (is_active(deviation)) {
            enum severity severity = severities[deviation - node.items];
            deviation->severity = severity < deviation->severity ? severity : deviation->severity;
            deviation->scope = SCOPE_NODE;
            deviation->owner = evaluation->survey->nodes[deviation->observation.node_index];
        }
    free(severities);
}

/* A failed link between two GPUs is down at both endpoints. The lost links are attributed to a GPU
 * that has lost more than any other, and at least as many as all others together. */
static void attribute_to_link_end(const struct evaluation *evaluation, struct deviation_span node) {
    size_t worst_index = NO_INDEX;
    float max_lost = 0, second_lost = 0, total_lost = 0;
    bool has_direct_links = false;
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node.items->observation.node_index) {
        float lost = 0;
        VECTOR_FOR_EACH (deviation, &node)
            if (deviation->owner == gpu_index && is_active(deviation))
                lost =
                    fmaxf(lost, deviation_get_expected(deviation) - deviation->observation.value);
        second_lost = fmaxf(second_lost, fminf(lost, max_lost));
        worst_index = lost > max_lost ? gpu_index : worst_index;
        max_lost = fmaxf(max_lost, lost);
        total_lost += lost;
        has_direct_links |= counts_has_link_to(&evaluation->survey->gpus[gpu_index], FAR_GPU);
    }
    VECTOR_FOR_EACH (deviation, &node)
        if (has_direct_links && max_lost > second_lost && 2 * max_lost >= total_lost &&
            deviation->owner != worst_index)
            deviation->severity = SEVERITY_NONE;
}

/* Where neither the hardware nor another node shows the layout, slow pairs may be longer paths, or
 * single links among double ones. Only a single pair, or all pairs of one GPU, are then reported.
 * They fail only where NVLink connects all of four or more GPUs, which no mesh does so unevenly. */
static void allow_for_unknown_layout(const struct evaluation *evaluation,
                                     struct deviation *deviation, bool is_only_pair) {
    const struct inventory *inventory = &evaluation->inventory;
    size_t partner_count = inventory_count_partners(inventory, deviation->owner);
    bool is_full_mesh =
        deviation->observation.metric == METRIC_NVLINK_UNCOUNTED &&
        partner_count >= MIN_MESH_GPUS &&
        partner_count + 1 ==
            inventory_count_node_gpus(inventory, (size_t)deviation->observation.node_index);
    if (!is_only_pair && deviation->pair_count < partner_count)
        deviation->severity = SEVERITY_NONE;
    else if (!is_full_mesh || deviation_get_loss(deviation) < -logf(UNKNOWN_LAYOUT_FAIL_RATIO))
        deviation->severity = SEVERITY_WARN;
}

static void attribute_by_degree(const struct evaluation *evaluation, struct deviation_span node) {
    size_t first_gpu = evaluation->survey->nodes[node.items->observation.node_index];
    fault_edge_vector edges = {};
    VECTOR_FOR_EACH (deviation, &node)
        if (is_active(deviation))
            VECTOR_PUSH(&edges,
                        (struct fault_edge){deviation->owner - first_gpu,
                                            (size_t)deviation->observation.partner - first_gpu,
                                            .item = (size_t)(deviation - node.items)});
    fault_graph_attribute(&edges, nullptr);
    bool is_only_pair = true;
    VECTOR_FOR_EACH (edge, &edges)
        is_only_pair &=
            (edge->source == edges.items->source && edge->target == edges.items->target) ||
            (edge->source == edges.items->target && edge->target == edges.items->source);
    VECTOR_FOR_EACH (edge, &edges) {
        struct deviation *deviation = &node.items[edge->item];
        /* A single faulty link is reported once, under its first GPU. */
        bool is_single_link = edge->is_tie && edge->pair_count == 1;
        deviation->owner =
            first_gpu +
            (is_single_link && edge->target < edge->source ? edge->target : edge->owner);
        deviation->pair_count = (uint16_t)edge->pair_count;
        deviation->cause = edge->pair_count > 1 ? CAUSE_PEER_GPU : CAUSE_PEER_LINK;
        if (!deviation->observation.has_known_layout && !deviation->reference.is_same_slot &&
            deviation->reference.basis != BASIS_FLOOR && deviation->reference.basis != BASIS_LIMIT)
            allow_for_unknown_layout(evaluation, deviation, is_only_pair);
    }
    VECTOR_FREE(&edges);
}

/* ---- Between nodes ---- */

/* The evidence of an endpoint's rounds for one deviation. */
struct round_evidence {
    int success_count;
    int reference_count;  /* rounds with a partner that reached the reference with others */
    bool is_retested;     /* one of those rounds was a retest */
    bool has_same_switch; /* one of those partners was under the same switch in Slurm's topology */
    bool has_healthy_partner; /* some round's partner has no finding */
};

static bool is_over_nvlink(const struct observation *observation) {
    return observation->target >= ENDPOINT_OVER_NVLINK;
}

static bool reaches_reference(const struct deviation *deviation, size_t gpu_index,
                              enum direction direction) {
    float best[DIRECTION_COUNT];
    network_get_best_rates(deviation->observation.series, gpu_index,
                           is_over_nvlink(&deviation->observation), best);
    return deviation->reference.typical -
               observation_to_log_rate(deviation->observation.series, best[direction]) <=
           fminf(deviation->reference.warn_loss, deviation_get_loss(deviation) / 2);
}

/* The switches may slow a far partner, so it is no reference. */
static struct round_evidence read_rounds(const struct evaluation *evaluation,
                                         const struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    const struct series *series = observation->series;
    const struct gpu_record *gpus = evaluation->survey->gpus;
    enum direction direction = (enum direction)(observation->target % DIRECTION_COUNT);
    struct round_evidence found = {};
    for (size_t round = 0; round < series->target_count; round++) {
        struct round_result result = network_get_round(series, observation->gpu_index, round,
                                                       observation->batch % series->size_count);
        if (isnan(result.medians[direction]) ||
            (result.reach == REACH_NVLINK) != is_over_nvlink(observation))
            continue;
        found.success_count++;
        found.has_healthy_partner |= result.partner < 0
                                         ? result.reference_partner < 0
                                         : !evaluation->gpus[result.partner].is_network_excluded;
        if (result.reach == REACH_FAR || result.reach == REACH_ACROSS ||
            !(result.partner < 0 ? result.reference_partner >= 0
                                 : reaches_reference(deviation, (size_t)result.partner,
                                                     (enum direction) !direction)))
            continue;
        found.reference_count++;
        found.is_retested |= result.reach == REACH_AGAIN || is_over_nvlink(observation);
        found.has_same_switch |=
            result.partner < 0 ||
            !strcmp(gpus[observation->gpu_index].switches, gpus[result.partner].switches);
    }
    return found;
}

/* Without Slurm's topology, the node may be alone under its switch. A slow uplink slows both
 * directions of all the node's endpoints. */
static bool may_be_uplink(const struct evaluation *evaluation, const struct deviation *deviation,
                          const struct round_evidence *rounds) {
    const struct observation *observation = &deviation->observation;
    if (is_over_nvlink(observation))
        return false;
    if (*evaluation->survey->gpus[observation->gpu_index].switches)
        return !rounds->has_same_switch;
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, observation->node_index)
        for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++)
            if (reaches_reference(deviation, gpu_index, direction))
                return false;
    return true;
}

static void attribute_endpoint(struct evaluation *evaluation, struct deviation *deviation,
                               struct deviation_span node) {
    const struct observation *observation = &deviation->observation;
    struct round_evidence rounds = read_rounds(evaluation, deviation);
    bool has_evidence = deviation->cause != deviation_get_rule(deviation)->cause;
    VECTOR_FOR_EACH (other, &node)
        if (is_active(other) && other->owner == deviation->owner &&
            other->observation.series == observation->series &&
            other->reference.basis == deviation->reference.basis &&
            is_over_nvlink(&other->observation) == is_over_nvlink(observation))
            deviation->directions |= (uint8_t)(1 << other->observation.target % DIRECTION_COUNT);
    deviation->reference_rounds = (uint16_t)rounds.reference_count;
    deviation->scope = rounds.reference_count || has_evidence ? SCOPE_GPU : SCOPE_GROUP;
    if (has_evidence || deviation->reference.basis == BASIS_FLOOR)
        return;
    if (rounds.success_count < 2)
        deviation->severity = SEVERITY_WARN;
    deviation->may_be_uplink =
        rounds.reference_count && may_be_uplink(evaluation, deviation, &rounds);
    if (deviation->may_be_uplink || rounds.reference_count < 2 || !rounds.is_retested)
        deviation->action = ACTION_SURVEY_AGAIN;
}

/* A loss that no reference partner confirms is attributed to the pair, unless the partner explains
 * it. */
static void resolve_unattributed(struct evaluation *evaluation, struct deviation_span deviations) {
    VECTOR_FOR_EACH (deviation, &deviations)
        evaluation->gpus[deviation->owner].is_network_excluded |=
            is_active(deviation) && deviation->scope == SCOPE_GPU;
    VECTOR_FOR_EACH (deviation, &deviations) {
        struct gpu_state *state = &evaluation->gpus[deviation->owner];
        if (!is_active(deviation) || deviation->scope != SCOPE_GROUP)
            continue;
        bool is_first_mode = deviation->observation.series == evaluation->endpoints.series;
        bool has_healthy_partner = read_rounds(evaluation, deviation).has_healthy_partner;
        if (!has_healthy_partner && is_first_mode)
            state->evaluated &= ~COMPONENT_BIT(NETWORK);
        if (state->is_network_excluded || !has_healthy_partner ||
            (!is_first_mode && !deviation_can_fail(deviation)))
            deviation->severity = SEVERITY_NONE;
    }
}

void attribute_deviations(struct evaluation *evaluation, struct deviation_span deviations) {
    enum attribution strategy =
        deviations.count ? deviation_get_rule(deviations.items)->attribution : ATTRIBUTION_GPU;
    for (struct deviation_span node = {deviations.items, 0};
         deviation_get_next_node(deviations, &node);) {
        if (strategy == ATTRIBUTION_NODE)
            attribute_to_host(evaluation, node);
        else if (strategy == ATTRIBUTION_LINK_END)
            attribute_to_link_end(evaluation, node);
        else if (strategy == ATTRIBUTION_DEGREE)
            attribute_by_degree(evaluation, node);
        else if (strategy == ATTRIBUTION_PORT)
            loopback_attribute(evaluation, node);
        VECTOR_FOR_EACH (deviation, &node)
            if (is_active(deviation) && strategy == ATTRIBUTION_REFERENCE_PARTNER)
                attribute_endpoint(evaluation, deviation, node);
            else if (is_active(deviation) && strategy == ATTRIBUTION_JOB)
                deviation->scope = SCOPE_GROUP;
    }
    if (strategy == ATTRIBUTION_REFERENCE_PARTNER)
        resolve_unattributed(evaluation, deviations);
}
