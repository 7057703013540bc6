/* Both endpoints of a pair see the same failure, so it is attributed by evidence, and by each
 * endpoint's results with other partners. */
#include "verdict/detectors/connectivity.h"

#include <string.h>

#include "verdict/detectors/loopback.h"
#include "verdict/detectors/switches.h"
#include "verdict/fault_graph.h"
#include "verdict/nic_evidence.h"

/* The same NIC failing on this many adjacent nodes is not a coincidence. */
constexpr size_t MIN_SHARED_OUTAGE_NODES = 4;
/* NCCL over sockets has been published at 5 GB/s on Slingshot NICs of 200 Gbit/s. */
constexpr double MIN_RDMA_GIGABITS = 100;
constexpr double SOCKET_LIMITED_RATIO = 0.5;

static const char *get_reason(const struct survey *survey, const struct series *series,
                              size_t measurement) {
    return survey->reasons.strings[series->reason[measurement]];
}

static void add_node(index_vector *nodes, const struct survey *survey, size_t gpu_index) {
    VECTOR_PUSH(nodes, (size_t)survey->gpus[gpu_index].node_index);
}

static void exclude_endpoint(struct evaluation *evaluation, size_t gpu_index) {
    evaluation->gpus[gpu_index].has_network_fault =
        evaluation->gpus[gpu_index].is_network_excluded = true;
}

static struct pending_finding *report_fault(struct evaluation *evaluation, size_t gpu_index,
                                            const struct series *series, struct evidence evidence) {
    exclude_endpoint(evaluation, gpu_index);
    return evaluation_report_endpoint(evaluation, gpu_index, series, evidence);
}

/* ---- Corruption ---- */

/* Returns each endpoint's number of distinct partners in a series. A partner that a merge has
 * dropped is a vertex from `gpu_count` on. The caller frees the counts. */
static size_t *count_partners(const struct series *series, size_t vertex_count) {
    size_t *counts = alloc_zeroed(vertex_count, sizeof *counts);
    for (size_t i = 0; i < vertex_count; i++)
        for (size_t round = 0; round < series->target_count; round++) {
            int32_t partner =
                i < series->gpu_count ? series_get_partner(series, (struct subject){i, round}) : 0;
            bool is_new =
                partner >= 0 ||
                series->status[series_get_index(series, (struct subject){i, round}, 0, 0)] !=
                    STATUS_ABSENT;
            for (size_t previous_round = 0;
                 i < series->gpu_count && partner >= 0 && previous_round < round; previous_round++)
                is_new &=
                    series_get_partner(series, (struct subject){i, previous_round}) != partner;
            counts[i] += is_new;
        }
    return counts;
}

static void detect_corrupt_pairs(struct evaluation *evaluation, const struct series *series) {
    const struct survey *survey = evaluation->survey;
    fault_edge_vector edges = {};
    struct string_table dropped_partners = {};
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++) {
        if (series->status[measurement] != STATUS_CORRUPT)
            continue;
        struct measurement_key key = series_get_key(series, measurement);
        struct round_result result =
            network_get_round(series, key.subject.gpu_index, key.subject.target_index, key.size);
        size_t partner =
            result.partner >= 0
                ? (size_t)result.partner
                : survey->gpu_count +
                      (size_t)string_table_add_owned(
                          &dropped_partners,
                          string_format("%zu %d", key.subject.gpu_index, result.reference_partner));
        VECTOR_PUSH(&edges,
                    (struct fault_edge){key.subject.gpu_index, partner, .item = measurement});
    }
    size_t *partner_counts = count_partners(series, survey->gpu_count + dropped_partners.count);
    fault_graph_attribute(&edges, partner_counts);
    VECTOR_FOR_EACH (edge, &edges) {
        struct evidence evidence = {
            edge->is_tie ? EVIDENCE_CORRUPT_PAIR : EVIDENCE_CORRUPT_ENDPOINT, SEVERITY_FAIL,
            .names = {get_reason(survey, series, edge->item)}};
        struct pending_finding *finding = report_fault(evaluation, edge->owner, series, evidence);
        finding->peer = edge->is_tie && edge->target < survey->gpu_count
                            ? &survey->gpus[edge->target]
                            : nullptr;
    }
    free(partner_counts);
    string_table_free(&dropped_partners);
    VECTOR_FREE(&edges);
}

/* In a collective, one faulty rank corrupts the result of all. */
static void detect_corrupt_collective(struct evaluation *evaluation, const struct series *series) {
    index_vector nodes = {};
    size_t last = 0;
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++)
        if (series->status[measurement] == STATUS_CORRUPT)
            add_node(&nodes, evaluation->survey,
                     series_get_key(series, last = measurement).subject.gpu_index);
    if (nodes.count && nodes.items[0] == nodes.items[nodes.count - 1])
        report_fault(evaluation, series_get_key(series, last).subject.gpu_index, series,
                     (struct evidence){EVIDENCE_CORRUPT_PAIR, SEVERITY_FAIL,
                                       .names = {get_reason(evaluation->survey, series, last)}});
    else
        evaluation_report_group(
            evaluation, &nodes, series,
            (struct evidence){EVIDENCE_CORRUPT_COLLECTIVE, .severity = SEVERITY_FAIL});
    VECTOR_FREE(&nodes);
}

/* ---- Outages ---- */

/* Adjacent nodes that are all down share a failed switch. With Slurm's topology, all nodes of that
 * switch must be down. */
static void find_shared_outages(struct evaluation *evaluation, const bool *is_down,
                                struct index_span rail, index_vector *nodes) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    for (size_t first = 0, end = 0; first < rail.count; first = end) {
        const char *switches = gpus[rail.items[first]].switches;
        bool are_all_down = true;
        for (; end < rail.count && !strcmp(gpus[rail.items[end]].switches, switches) &&
               (*switches || is_down[rail.items[end]] == is_down[rail.items[first]]);
             end++)
            are_all_down &= is_down[rail.items[end]];
        for (size_t i = first; are_all_down && end - first >= MIN_SHARED_OUTAGE_NODES && i < end;
             i++) {
            add_node(nodes, evaluation->survey, rail.items[i]);
            exclude_endpoint(evaluation, rail.items[i]);
        }
    }
}

static void detect_outages(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    const struct endpoint_table *endpoints = &evaluation->endpoints;
    bool *is_down = alloc_zeroed(survey->gpu_count, sizeof *is_down);
    for (size_t i = 0; i < survey->gpu_count; i++)
        is_down[i] = nic_evidence_find(evaluation, i, CAUSE_NIC_DOWN).kind ||
                     (endpoints->items && endpoint_is_unreachable(endpoints, i) &&
                      !nic_evidence_find(evaluation, i, CAUSE_SOCKETS).kind);
    size_t *rails = network_sort_by_rail(survey);
    index_vector nodes = {};
    for (size_t first = 0; first < survey->gpu_count;
         first += network_get_rail(survey, rails, first).count)
        find_shared_outages(evaluation, is_down, network_get_rail(survey, rails, first), &nodes);
    evaluation_report_group(evaluation, &nodes, nullptr,
                            (struct evidence){EVIDENCE_SHARED_OUTAGE, .severity = SEVERITY_FAIL});
    for (size_t i = 0; i < survey->gpu_count; i++) {
        if (evaluation->gpus[i].has_network_fault && survey->gpus[i].status == STATUS_OK)
            continue;
        struct evidence evidence = nic_evidence_find(evaluation, i, CAUSE_NIC_DOWN);
        evidence = evidence.kind ? evidence : nic_evidence_find(evaluation, i, CAUSE_SOCKETS);
        if (evidence.kind)
            report_fault(evaluation, i, endpoints->series, evidence);
    }
    free(rails);
    free(is_down);
}

/* ---- Rounds without a connection ---- */

/* Returns whether several pairs of one rail failed, although both endpoints later reached others.
 */
static bool is_fabric_split(const struct endpoint_table *table) {
    const struct gpu_record *gpus = table->survey->gpus;
    size_t round_count = table->series->target_count, pair_count = 0;
    for (size_t i = 0; i < table->survey->gpu_count * round_count; i++) {
        size_t gpu_index = i / round_count;
        struct round_result result = endpoint_get_round(table, gpu_index, i % round_count);
        pair_count += result.status == STATUS_UNREACHABLE && result.partner > (int32_t)gpu_index &&
                      gpus[result.partner].slot == gpus[gpu_index].slot &&
                      !table->items[gpu_index].failure_count &&
                      !table->items[result.partner].failure_count;
    }
    return pair_count > 1;
}

static void detect_unreachable(struct evaluation *evaluation, const struct endpoint_table *table) {
    const struct survey *survey = evaluation->survey;
    bool has_any_success = false, is_split = is_fabric_split(table);
    for (size_t i = 0; i < survey->gpu_count; i++)
        has_any_success |= table->items[i].success_count > 0;
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const struct gpu_record *gpu = &survey->gpus[i];
        if (!table->items[i].failure_count || evaluation->gpus[i].has_network_fault)
            continue;
        struct round_result last_failure = {};
        bool has_failed_under_same_switch = false;
        for (size_t round = 0; round < table->series->target_count; round++) {
            struct round_result result = endpoint_get_round(table, i, round);
            if (result.status != STATUS_UNREACHABLE)
                continue;
            last_failure = result;
            has_failed_under_same_switch |=
                result.partner < 0 || !strcmp(gpu->switches, survey->gpus[result.partner].switches);
        }
        /* A failure without a partner occurred during NCCL's initialization. */
        bool did_not_start = has_any_success && !gpu->network.transport && last_failure.partner < 0;
        bool may_be_uplink =
            !table->is_over_nvlink && (*gpu->switches ? !has_failed_under_same_switch : is_split);
        if (did_not_start || endpoint_is_unreachable(table, i))
            report_fault(evaluation, i, table->series,
                         (struct evidence){
                             did_not_start   ? EVIDENCE_NCCL_START
                             : may_be_uplink ? EVIDENCE_UNREACHABLE_UPLINK
                                             : EVIDENCE_UNREACHABLE,
                             SEVERITY_FAIL, .values = {table->items[i].failure_count},
                             .names = {get_reason(survey, table->series, last_failure.measurement),
                                       table->is_over_nvlink ? "NVLink" : ""}});
    }
}

/* Without a partner, NCCL did not start, or the partner has been surveyed again. */
static bool is_failure_explained(const struct evaluation *evaluation,
                                 const struct endpoint_table *table, size_t gpu_index,
                                 int32_t partner) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    if (evaluation->gpus[gpu_index].is_network_excluded)
        return true;
    if (partner < 0)
        return table->items[gpu_index].success_count ||
               table->series != evaluation->endpoints.series || table->is_over_nvlink;
    return evaluation->gpus[partner].is_network_excluded ||
           !endpoint_transports_match(&gpus[gpu_index], &gpus[partner]);
}

/* `is_explained` marks the measurements that a finding on a switch covers, or is nullptr. */
static void detect_failed_pairs(struct evaluation *evaluation, const struct endpoint_table *table,
                                const bool *is_explained) {
    const struct survey *survey = evaluation->survey;
    size_t round_count = table->series->target_count;
    for (int is_cross_rail = 0; is_cross_rail < 2; is_cross_rail++) {
        index_vector nodes = {};
        size_t pair_count = 0;
        const char *reason = nullptr;
        for (size_t i = 0; i < survey->gpu_count * round_count; i++) {
            size_t gpu_index = i / round_count;
            struct round_result result = endpoint_get_round(table, gpu_index, i % round_count);
            if (result.status != STATUS_UNREACHABLE ||
                (is_explained && is_explained[result.measurement]) ||
                is_failure_explained(evaluation, table, gpu_index, result.partner) ||
                is_cross_rail != (result.partner >= 0 && survey->gpus[result.partner].slot !=
                                                             survey->gpus[gpu_index].slot))
                continue;
            reason = reason ? reason : get_reason(survey, table->series, result.measurement);
            pair_count += result.partner < 0 ? 2 : gpu_index < (size_t)result.partner;
            add_node(&nodes, survey, gpu_index);
        }
        evaluation_report_group(
            evaluation, &nodes, table->series,
            (struct evidence){is_cross_rail ? EVIDENCE_FAILED_CROSS_RAIL : EVIDENCE_FAILED_PAIRS,
                              !is_cross_rail && pair_count > 1 ? SEVERITY_FAIL : SEVERITY_WARN,
                              .names = {reason}});
    }
}

static void detect_failed_collective(struct evaluation *evaluation, const struct series *series) {
    const uint8_t *failure =
        memchr(series->status, STATUS_UNREACHABLE, series_count_measurements(series));
    VECTOR_FOR_EACH (finding, &evaluation->findings)
        if (cause_catalogue[finding->cause].flags & CAUSE_FLAG_NETWORK &&
            finding->severity == SEVERITY_FAIL)
            return;
    if (!failure)
        return;
    struct evidence evidence = {
        EVIDENCE_FAILED_COLLECTIVE, SEVERITY_FAIL,
        .names = {get_reason(evaluation->survey, series, (size_t)(failure - series->status))}};
    string_table_add(&evaluation_report(evaluation, NO_INDEX, evidence)->modes, series->name);
}

/* ---- NIC states that many nodes share ---- */

static bool has_site_chosen_sockets(const struct survey *survey) {
    const char *settings = survey_get_attribute(survey, "nccl_settings");
    return strstr(settings, "NCCL_IB_DISABLE=1") || strcasestr(settings, "NCCL_NET=Socket");
}

static void detect_shared_low_rate(struct evaluation *evaluation, enum basis basis) {
    index_vector nodes = {};
    struct evidence worst = {};
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++) {
        struct evidence evidence = nic_evidence_find_low_rate(evaluation, i, basis);
        if (!evidence.kind || evaluation->gpus[i].is_network_excluded)
            continue;
        add_node(&nodes, evaluation->survey, i);
        worst = evidence.severity > worst.severity ? evidence : worst;
    }
    /* Without a baseline, their cables or switches may be slower by design. */
    worst.kind = EVIDENCE_SHARED_NIC_RATE;
    worst.severity = basis == BASIS_BASELINE ? worst.severity : SEVERITY_WARN;
    evaluation_report_group(evaluation, &nodes, nullptr, worst);
}

/* A network this fast is built for RDMA, even if the job sees no RDMA port. */
static bool is_limited_by_sockets(const struct evaluation *evaluation, size_t gpu_index) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    const struct endpoint_table *endpoints = &evaluation->endpoints;
    return gpu->network.nics->rate >= MIN_RDMA_GIGABITS &&
           evaluation->gpus[gpu_index].measured & COMPONENT_BIT(NETWORK) && endpoints->items &&
           !endpoints->series->latency &&
           endpoints->items[gpu_index].best[DIRECTION_SEND] <
               SOCKET_LIMITED_RATIO * gpu->network.nics->rate / 8;
}

static void detect_shared_states(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    index_vector on_sockets = {}, socket_limited = {}, staged = {};
    bool has_any_gpudirect = false;
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const struct network_path *path = &survey->gpus[i].network;
        has_any_gpudirect |= path->gpudirect == 1;
        if (evaluation->gpus[i].is_network_excluded || path->gpudirect == 1)
            continue;
        if (path->transport == NET_SOCKETS && nic_evidence_has_rdma_ports(path))
            add_node(&on_sockets, survey, i);
        else if (path->transport == NET_SOCKETS && is_limited_by_sockets(evaluation, i))
            add_node(&socket_limited, survey, i);
        /* An integrated GPU's memory is the host's, so it needs no GPUDirect. */
        if (path->transport == NET_RDMA && path->gpudirect == 0 &&
            survey->gpus[i].host_link != LINK_SAME_CHIP)
            add_node(&staged, survey, i);
    }
    evaluation_report_group(
        evaluation, &on_sockets, nullptr,
        (struct evidence){EVIDENCE_SHARED_SOCKETS, .severity = has_site_chosen_sockets(survey)
                                                                   ? SEVERITY_WARN
                                                                   : SEVERITY_FAIL});
    evaluation_report_group(evaluation, &socket_limited, nullptr,
                            (struct evidence){EVIDENCE_SOCKET_LIMITED, .severity = SEVERITY_WARN});
    if (!has_any_gpudirect)
        evaluation_report_group(
            evaluation, &staged, nullptr,
            (struct evidence){EVIDENCE_SHARED_NO_GPUDIRECT, .severity = SEVERITY_WARN});
    VECTOR_FREE(&staged);
    detect_shared_low_rate(evaluation, BASIS_BASELINE);
    detect_shared_low_rate(evaluation, BASIS_COHORT);
}

/* ---- Entry points ---- */

static bool has_network_series(const struct survey *survey) {
    for (size_t i = 0; i < survey->series_count; i++)
        if (survey->series[i]->target_kind == TARGET_ROUND)
            return true;
    return false;
}

/* An endpoint's own errors, crashes and hangs are reported as in any other mode. */
static void detect_data_faults(struct evaluation *evaluation, const struct series *series) {
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++) {
        enum status status = series->status[measurement];
        if (status == STATUS_MISSING || status == STATUS_ERROR || status == STATUS_CRASHED ||
            status == STATUS_HUNG)
            exclude_endpoint(evaluation, series_get_key(series, measurement).subject.gpu_index);
    }
    unsigned flags = metrics_find_mode(series)->flags;
    if (!memchr(series->status, STATUS_CORRUPT, series_count_measurements(series)))
        return;
    if (!(flags & MODE_COLLECTIVE))
        detect_corrupt_pairs(evaluation, series);
    else if (!(flags & MODE_WITHIN_NODE))
        detect_corrupt_collective(evaluation, series);
}

static bool has_failed_rounds(const struct series *series) {
    return network_has_pairs(series) &&
           memchr(series->status, STATUS_UNREACHABLE, series_count_measurements(series));
}

void connectivity_detect_endpoints(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    if (!has_network_series(survey))
        return;
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (survey->gpus[i].status != STATUS_OK)
            exclude_endpoint(evaluation, i);
    for (size_t i = 0; i < survey->series_count; i++)
        if (survey->series[i]->target_kind == TARGET_ROUND)
            detect_data_faults(evaluation, survey->series[i]);
    detect_outages(evaluation);
    for (size_t i = 0; i < 2 * survey->series_count; i++)
        if (has_failed_rounds(survey->series[i / 2])) {
            struct endpoint_table table = endpoint_make_table(survey, survey->series[i / 2], i % 2);
            detect_unreachable(evaluation, &table);
            free(table.items);
        }
    loopback_detect_dead_ports(evaluation);
    for (size_t i = 0; i < survey->gpu_count; i++)
        for (enum cause cause = CAUSE_NIC_LINK;
             !evaluation->gpus[i].is_network_excluded && cause <= CAUSE_NIC_ERRORS; cause++) {
            struct evidence evidence = nic_evidence_find(evaluation, i, cause);
            if (evidence.kind)
                evaluation_report_endpoint(evaluation, i, nullptr, evidence);
        }
}

void connectivity_detect_fabric(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    if (!has_network_series(survey))
        return;
    bool *is_explained = switches_detect_slow_uplinks(evaluation);
    for (size_t i = 0; i < 2 * survey->series_count; i++)
        if (has_failed_rounds(survey->series[i / 2])) {
            struct endpoint_table table = endpoint_make_table(survey, survey->series[i / 2], i % 2);
            detect_failed_pairs(evaluation, &table,
                                table.series == evaluation->endpoints.series ? is_explained
                                                                             : nullptr);
            free(table.items);
        }
    free(is_explained);
    detect_shared_states(evaluation);
    for (size_t i = 0; i < survey->series_count; i++)
        if ((metrics_find_mode(survey->series[i])->flags & (MODE_COLLECTIVE | MODE_WITHIN_NODE)) ==
            MODE_COLLECTIVE)
            detect_failed_collective(evaluation, survey->series[i]);
}
