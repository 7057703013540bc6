/* Each rail is searched alone, as it may have its own switches. Its pairs are the edges of a graph
 * whose nodes are in topology order, so a switch's nodes are a range. A range is reported if far
 * more of the edges that leave it are slow than chance explains. Hashed routing slows many far
 * pairs of a healthy fabric, so no single edge or cable is ever reported. */
#include "verdict/detectors/switches.h"

#include <string.h>

#include "model/stats.h"

/* A range needs at least this fraction of slow leaving edges. Rounds that send few pairs across its
 * border do not fill an uplink, and a range around one slow node has half. */
constexpr double MIN_SLOW_EDGE_FRACTION = 0.6;
/* Its log-likelihood ratio must exceed this, plus the logarithm of the number of nodes. */
constexpr double MIN_SCORE = 12;
constexpr double MIN_SLOW_EDGE_PROBABILITY = 0.02;
/* A range that this fraction of the long edges leave is one of only two switches. */
constexpr double TWO_SWITCH_FRACTION = 0.85;
/* The maximum size of a range: in switches with Slurm's topology, else in nodes. A leaf has up to
 * 64 downlinks. */
constexpr size_t MAX_RANGE_UNITS = 64;
/* A fabric may be oversubscribed by design, but no ratio up to 8 to 1 explains less than this. */
constexpr float GROUP_FAIL_RATIO = 0.12f;

struct edge {
    size_t positions[2];    /* of its nodes in topology order, the lower first */
    size_t measurements[2]; /* at each endpoint */
    float ratio;            /* relative to the best rate of its slower endpoint */
    bool is_far;
    bool is_long; /* it is known to cross switches, so it is a reference for such edges */
    bool is_slow, is_removed;
};

struct group {
    size_t first, end; /* positions */
    double score;
    float ratio, normal_ratio;
    bool is_one_of_two; /* the other nodes may all be under one other switch */
    struct string_table slots;
};

struct search {
    struct evaluation *evaluation;
    const struct endpoint_table *endpoints;
    size_t node_count;
    size_t *first_gpus, *positions; /* [position]: that node's first GPU; [node]: its position */
    bool has_topology;              /* Slurm names more than one switch */
    bool *continues_switch;         /* [position]: it has the switches of the position before */
    bool *is_explained;             /* [measurement] */
    VECTOR(struct group) groups;
    /* Of the current rail: */
    VECTOR(struct edge) edges;
    size_t *offsets, *incident_edges; /* [position + 1] into the indices of its edges */
};

static const struct gpu_record *get_node(const struct search *search, size_t position) {
    return &search->evaluation->survey->gpus[search->first_gpus[position]];
}

static size_t get_position(const struct search *search, size_t gpu_index) {
    return search->positions[search->evaluation->survey->gpus[gpu_index].node_index];
}

static bool is_healthy(const struct search *search, size_t gpu_index) {
    return !search->evaluation->gpus[gpu_index].is_network_excluded &&
           search->endpoints->items[gpu_index].success_count;
}

/* Returns the ratio of the slower direction. */
static float get_round_ratio(const struct endpoint_table *endpoints, size_t gpu_index,
                             struct round_result result) {
    const float *best_rates = endpoints->items[gpu_index].best,
                *other = endpoints->items[result.partner].best;
    float ratio = result.status == STATUS_UNREACHABLE ? 0 : NAN;
    for (int direction = 0; direction < DIRECTION_COUNT; direction++)
        ratio = fminf(ratio,
                      result.medians[direction] / fminf(best_rates[direction], other[!direction]));
    return ratio;
}

static void add_edges(struct search *search, size_t gpu_index) {
    const struct endpoint_table *endpoints = search->endpoints;
    const struct gpu_record *gpus = endpoints->survey->gpus;
    for (size_t round = 0; round < endpoints->series->target_count; round++) {
        struct round_result result = endpoint_get_round(endpoints, gpu_index, round);
        size_t partner = (size_t)result.partner;
        if (result.partner < 0 || get_position(search, partner) < get_position(search, gpu_index) ||
            gpus[partner].slot != gpus[gpu_index].slot || !is_healthy(search, partner) ||
            !endpoint_transports_match(&gpus[gpu_index], &gpus[partner]) ||
            isnan(get_round_ratio(endpoints, gpu_index, result)))
            continue;
        VECTOR_PUSH(&search->edges,
                    (struct edge){{get_position(search, gpu_index), get_position(search, partner)},
                                  {result.measurement,
                                   endpoint_get_round(endpoints, partner, round).measurement},
                                  .ratio = get_round_ratio(endpoints, gpu_index, result),
                                  .is_far = result.reach == REACH_FAR});
    }
}

static void index_edges(struct search *search) {
    search->offsets = alloc_zeroed(search->node_count + 1, sizeof *search->offsets);
    search->incident_edges = alloc_zeroed(2 * search->edges.count, sizeof *search->incident_edges);
    for (size_t i = 0; i < 2 * search->edges.count; i++)
        search->offsets[search->edges.items[i / 2].positions[i % 2]]++;
    for (size_t position = 0; position < search->node_count; position++)
        search->offsets[position + 1] += search->offsets[position];
    for (size_t i = 0; i < 2 * search->edges.count; i++)
        search->incident_edges[--search->offsets[search->edges.items[i / 2].positions[i % 2]]] =
            i / 2;
}

/* The longest edges span half of the nodes, and two thirds of that is more than one of three
 * switches has. Returns the upper quartile of the long edges' ratios. */
static float mark_long_edges(struct search *search) {
    float *ratios = alloc_nans(search->edges.count), quantiles[QUANTILE_COUNT];
    size_t max_span = 0;
    VECTOR_FOR_EACH (edge, &search->edges)
        if (edge->is_far && edge->positions[1] - edge->positions[0] > max_span)
            max_span = edge->positions[1] - edge->positions[0];
    VECTOR_FOR_EACH (edge, &search->edges) {
        edge->is_long =
            edge->is_far && 3 * (edge->positions[1] - edge->positions[0]) >= 2 * max_span &&
            (!search->has_topology || strcmp(get_node(search, edge->positions[0])->switches,
                                             get_node(search, edge->positions[1])->switches) != 0);
        ratios[edge - search->edges.items] = edge->is_long ? edge->ratio : NAN;
    }
    stats_compute_quantiles(ratios, search->edges.count, quantiles);
    free(ratios);
    return quantiles[QUANTILE_MEDIAN + 1];
}

/* ---- Ranges ---- */

struct edge_counts {
    double all, slow, all_long, slow_long;
};

static void count_edge(struct edge_counts *counts, const struct edge *edge, double step) {
    step = edge->is_removed ? 0 : step;
    counts->all += step;
    counts->slow += step * edge->is_slow;
    counts->all_long += step * edge->is_long;
    counts->slow_long += step * (edge->is_long && edge->is_slow);
}

static double get_log_likelihood(double slow_count, double count, double probability) {
    return (slow_count > 0 ? slow_count * log(probability) : 0) +
           (slow_count < count ? (count - slow_count) * log(1 - probability) : 0);
}

/* Returns the log-likelihood ratio of the edges with a slow uplink and without. */
typedef double range_scorer(struct edge_counts cut_edges, struct edge_counts total);

static double score_against_others(struct edge_counts cut_edges, struct edge_counts total) {
    double count = total.all_long - cut_edges.all_long,
           slow_count = total.slow_long - cut_edges.slow_long;
    if (!(cut_edges.slow / cut_edges.all > slow_count / count))
        return 0;
    return get_log_likelihood(cut_edges.slow, cut_edges.all, cut_edges.slow / cut_edges.all) +
           get_log_likelihood(slow_count, count, slow_count / count) -
           get_log_likelihood(cut_edges.slow + slow_count, cut_edges.all + count,
                              (cut_edges.slow + slow_count) / (cut_edges.all + count));
}

static double score_as_only_cause(struct edge_counts cut_edges, struct edge_counts total) {
    if (total.slow - cut_edges.slow > MIN_SLOW_EDGE_PROBABILITY * (total.all - cut_edges.all))
        return 0;
    return get_log_likelihood(cut_edges.slow, cut_edges.all, cut_edges.slow / cut_edges.all) -
           get_log_likelihood(cut_edges.slow, cut_edges.all, MIN_SLOW_EDGE_PROBABILITY);
}

static bool is_border(const struct search *search, size_t position) {
    return !search->has_topology || !search->continues_switch[position];
}

static void score_ranges_from(const struct search *search, size_t first, struct edge_counts total,
                              range_scorer *score_range, struct group *best) {
    struct edge_counts cut_edges = {};
    for (size_t last = first, unit_count = 0;
         last < search->node_count && unit_count < MAX_RANGE_UNITS; last++) {
        for (size_t i = search->offsets[last]; i < search->offsets[last + 1]; i++) {
            const struct edge *edge = &search->edges.items[search->incident_edges[i]];
            count_edge(&cut_edges, edge,
                       edge->positions[1] == last && edge->positions[0] >= first ? -1 : 1);
        }
        if (!is_border(search, last + 1))
            continue;
        size_t length = last + 1 - first;
        if (!cut_edges.slow || (unit_count++ && 2 * length > search->node_count))
            return;
        /* Nearly all long edges leave one of two switches, which has the first nodes or the last.
         * They also leave the middle half of any fabric. */
        bool is_one_of_two = cut_edges.all_long >= TWO_SWITCH_FRACTION * total.all_long;
        if (cut_edges.slow < MIN_SLOW_EDGE_FRACTION * cut_edges.all ||
            (!search->has_topology && length == 1) ||
            (is_one_of_two && first && last + 1 < search->node_count))
            continue;
        /* Of a range and its complement, which have the same edges, the smaller is reported. */
        double score = score_range(cut_edges, total);
        if (score > best->score || (score == best->score && length < best->end - best->first))
            *best = (struct group){first, last + 1, .score = score, .is_one_of_two = is_one_of_two};
    }
}

static struct group find_best_range(const struct search *search, range_scorer *score_range) {
    struct edge_counts total = {};
    struct group best = {};
    VECTOR_FOR_EACH (edge, &search->edges)
        count_edge(&total, edge, 1);
    for (size_t first = 0; total.slow && first < search->node_count; first++)
        if (is_border(search, first))
            score_ranges_from(search, first, total, score_range, &best);
    return best;
}

static bool contains_position(const struct group *group, size_t position) {
    return position >= group->first && position < group->end;
}

/* Returns the median ratio of the slow edges. */
static float remove_leaving_edges(struct search *search, const struct group *group) {
    float *ratios = alloc_nans(search->edges.count);
    VECTOR_FOR_EACH (edge, &search->edges)
        if (!edge->is_removed && contains_position(group, edge->positions[0]) !=
                                     contains_position(group, edge->positions[1])) {
            edge->is_removed = search->is_explained[edge->measurements[0]] =
                search->is_explained[edge->measurements[1]] = true;
            ratios[edge - search->edges.items] = edge->is_slow ? edge->ratio : NAN;
        }
    float median = stats_select_median(ratios, search->edges.count);
    free(ratios);
    return median;
}

/* Ranges of several rails that mostly overlap are one group. */
static void add_group(struct search *search, struct group found, int32_t slot) {
    struct group *overlapping_group = nullptr;
    VECTOR_FOR_EACH (group, &search->groups)
        if (!overlapping_group && contains_position(group, (found.first + found.end) / 2) &&
            contains_position(&found, (group->first + group->end) / 2))
            overlapping_group = group;
    overlapping_group = overlapping_group ? overlapping_group : VECTOR_PUSH(&search->groups, found);
    found.slots = overlapping_group->slots;
    *overlapping_group = found.score > overlapping_group->score ? found : *overlapping_group;
    string_table_add_owned(&overlapping_group->slots, string_format("%d", slot));
}

/* Returns whether it found any. */
static bool find_groups(struct search *search, int32_t slot, float normal_ratio,
                        range_scorer *score_range) {
    double min_score = MIN_SCORE + log((double)search->node_count);
    bool has_found = false;
    VECTOR_FOR_EACH (edge, &search->edges)
        edge->is_slow = edge->ratio < SINGLE_MODE_FAIL_RATIO * normal_ratio;
    for (struct group found; (found = find_best_range(search, score_range)).score > min_score;
         has_found = true) {
        found.normal_ratio = normal_ratio;
        found.ratio = remove_leaving_edges(search, &found);
        add_group(search, found, slot);
    }
    return has_found;
}

/* With few switches there are too few other edges to compare with, so it also looks for a range
 * that explains nearly every slow edge. */
static void search_rail(struct search *search, struct index_span rail) {
    int32_t slot = search->evaluation->survey->gpus[*rail.items].slot;
    for (size_t i = 0; i < rail.count; i++)
        if (is_healthy(search, rail.items[i]))
            add_edges(search, rail.items[i]);
    index_edges(search);
    if (!find_groups(search, slot, mark_long_edges(search), score_against_others))
        find_groups(search, slot, 1, score_as_only_cause);
    free(search->offsets);
    free(search->incident_edges);
    VECTOR_FREE(&search->edges);
}

/* ---- Findings ---- */

static void report_group(struct search *search, const struct group *group) {
    index_vector nodes = {};
    for (size_t position = group->first; position < group->end; position++)
        VECTOR_PUSH(&nodes, (size_t)get_node(search, position)->node_index);
    const char *switches = get_node(search, group->first)->switches;
    bool is_one_switch =
        search->has_topology && !strcmp(switches, get_node(search, group->end - 1)->switches);
    struct evidence evidence = {
        group->ratio > 0 ? EVIDENCE_SLOW_UPLINK : EVIDENCE_DEAD_UPLINK,
        group->ratio < GROUP_FAIL_RATIO * group->normal_ratio ? SEVERITY_FAIL : SEVERITY_WARN,
        BASIS_COHORT,
        .values = {roundf(100 * group->ratio), roundf(100 * group->normal_ratio),
                   group->is_one_of_two ? (double)(search->node_count - nodes.count) : NAN},
        .names = {is_one_switch ? switches : ""}};
    struct pending_finding *finding =
        evaluation_report_group(search->evaluation, &nodes, search->endpoints->series, evidence);
    if (finding)
        finding->slots = group->slots;
}

/* If a switch's nodes are not adjacent by name, they measure slow until they are paired together.
 */
static void report_scattered_groups(struct search *search) {
    const struct endpoint_table *endpoints = search->endpoints;
    index_vector nodes = {};
    for (size_t i = 0; i < endpoints->survey->gpu_count; i++) {
        int slow_count = 0;
        for (size_t round = 0; is_healthy(search, i) && round < endpoints->series->target_count;
             round++) {
            struct round_result result = endpoint_get_round(endpoints, i, round);
            slow_count += result.reach == REACH_AGAIN && result.status == STATUS_OK &&
                          result.partner >= 0 && !search->is_explained[result.measurement] &&
                          get_round_ratio(endpoints, i, result) < SINGLE_MODE_FAIL_RATIO;
        }
        if (slow_count > 1)
            VECTOR_PUSH(&nodes, (size_t)endpoints->survey->gpus[i].node_index);
    }
    evaluation_report_group(search->evaluation, &nodes, endpoints->series,
                            (struct evidence){EVIDENCE_SCATTERED_GROUP, .severity = SEVERITY_WARN});
}

static void order_nodes(struct search *search) {
    const struct survey *survey = search->evaluation->survey;
    size_t *sorted_gpus = network_sort_by_topology(survey), count = 0;
    for (size_t i = 0; i < survey->gpu_count; i++) {
        int32_t node_index = survey->gpus[sorted_gpus[i]].node_index;
        if (count && node_index == get_node(search, count - 1)->node_index)
            continue;
        search->positions[node_index] = count;
        search->first_gpus[count] = survey->nodes[node_index];
        const char *switches = get_node(search, count)->switches;
        search->continues_switch[count] =
            count && !strcmp(get_node(search, count - 1)->switches, switches);
        search->has_topology |=
            *get_node(search, 0)->switches && strcmp(get_node(search, 0)->switches, switches) != 0;
        count++;
    }
    free(sorted_gpus);
}

bool *switches_detect_slow_uplinks(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    const struct series *series = evaluation->endpoints.series;
    if (!series || !(metrics_find_mode(series)->flags & MODE_LIMITED))
        return nullptr;
    struct search search = {evaluation,
                            &evaluation->endpoints,
                            survey->node_count,
                            .first_gpus = alloc_zeroed(survey->node_count, sizeof(size_t)),
                            .positions = alloc_zeroed(survey->node_count, sizeof(size_t)),
                            .continues_switch = alloc_zeroed(survey->node_count + 1, sizeof(bool)),
                            .is_explained =
                                alloc_zeroed(series_count_measurements(series), sizeof(bool))};
    order_nodes(&search);
    size_t *rails = network_sort_by_rail(survey);
    for (size_t first = 0; first < survey->gpu_count;
         first += network_get_rail(survey, rails, first).count)
        search_rail(&search, network_get_rail(survey, rails, first));
    VECTOR_FOR_EACH (group, &search.groups)
        report_group(&search, group);
    report_scattered_groups(&search);
    free(rails);
    free(search.first_gpus);
    free(search.positions);
    free(search.continues_switch);
    VECTOR_FREE(&search.groups);
    return search.is_explained;
}
