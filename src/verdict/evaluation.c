/* Creates an evaluation, and records its findings. */
#include "verdict/evaluation.h"

#include <string.h>

void evaluation_init(struct evaluation *evaluation, const struct survey *survey,
                     const struct survey *baseline) {
    *evaluation = (struct evaluation){
        .survey = survey,
        .site_rules = site_rules_make(survey),
        .gpus = alloc_zeroed(survey->gpu_count, sizeof *evaluation->gpus),
        .baseline = baseline,
        .expected = alloc_zeroed(survey->series_count, sizeof *evaluation->expected)};
    evaluation->inventory = inventory_make(survey, &evaluation->cohort_ids);
    for (size_t i = 0; !evaluation->endpoints.items && i < survey->series_count; i++)
        if (network_has_pairs(survey->series[i]))
            evaluation->endpoints = endpoint_make_table(survey, survey->series[i], false);
    if (baseline) {
        evaluation->baseline_inventory = inventory_make(baseline, &evaluation->cohort_ids);
        evaluation->match = history_match_baseline(survey, baseline);
    }
}

void evaluation_free_finding(struct pending_finding *finding) {
    VECTOR_FREE(&finding->nodes);
    string_table_free(&finding->modes);
    string_table_free(&finding->slots);
}

void evaluation_free(struct evaluation *evaluation) {
    if (evaluation->baseline) {
        inventory_free(&evaluation->baseline_inventory);
        history_free_match(&evaluation->match);
    }
    VECTOR_FOR_EACH (finding, &evaluation->findings)
        evaluation_free_finding(finding);
    for (size_t i = 0; evaluation->expected && i < evaluation->survey->series_count; i++)
        free(evaluation->expected[i]);
    free(evaluation->expected);
    free(evaluation->gpus);
    free(evaluation->endpoints.items);
    VECTOR_FREE(&evaluation->findings);
    VECTOR_FREE(&evaluation->deviations);
    string_table_free(&evaluation->compared_modes);
    string_table_free(&evaluation->uncompared_modes);
    site_rules_free(&evaluation->site_rules);
    inventory_free(&evaluation->inventory);
    string_table_free(&evaluation->cohort_ids);
}

const struct gpu_record *evaluation_get_baseline_gpu(const struct evaluation *evaluation,
                                                     size_t gpu_index) {
    return evaluation->baseline && evaluation->match.gpus[gpu_index].kind
               ? &evaluation->baseline->gpus[evaluation->match.gpus[gpu_index].baseline_index]
               : nullptr;
}

size_t evaluation_list_version_changes(const struct evaluation *evaluation, size_t gpu_index,
                                       struct version_change changes[MAX_VERSION_CHANGES]) {
    const struct gpu_record *current = &evaluation->survey->gpus[gpu_index];
    const struct gpu_record *previous = evaluation_get_baseline_gpu(evaluation, gpu_index);
    if (!previous)
        return 0;
    const struct version_change versions[MAX_VERSION_CHANGES] = {
        {"driver", previous->driver, current->driver},
        {"VBIOS", previous->vbios, current->vbios},
        {"kernel", previous->kernel, current->kernel},
        {"BIOS", previous->bios, current->bios}};
    size_t count = 0;
    for (const struct version_change *version = versions; version < versions + MAX_VERSION_CHANGES;
         version++)
        if (*version->previous && *version->current &&
            strcmp(version->previous, version->current) != 0)
            changes[count++] = *version;
    return count;
}

struct pending_finding *evaluation_add_finding(struct evaluation *evaluation,
                                               struct pending_finding finding) {
    const struct evidence_info *info = &evidence_catalogue[finding.evidence.kind];
    bool has_node = finding.gpu_index != NO_INDEX && finding.scope <= SCOPE_NODE;
    size_t node_index =
        has_node ? (size_t)evaluation->survey->gpus[finding.gpu_index].node_index : 0;
    finding.cause = finding.cause ? finding.cause : info->cause;
    finding.action = finding.action ? finding.action
                     : info->action ? info->action
                                    : cause_catalogue[finding.cause].action;
    finding.accepted_by = site_rules_find_acceptance(
        &evaluation->site_rules, finding.cause,
        has_node ? (struct index_span){&node_index, 1}
                 : (struct index_span){finding.nodes.items, finding.nodes.count});
    finding.severity = finding.accepted_by ? SEVERITY_WARN : finding.severity;
    if (has_node && !finding.lost_gpu) {
        struct gpu_state *state = &evaluation->gpus[finding.gpu_index];
        finding.next_number = state->first_finding_number;
        state->first_finding_number = evaluation->findings.count + 1;
        state->is_network_excluded |= finding.component == COMPONENT_NETWORK;
    }
    return VECTOR_PUSH(&evaluation->findings, finding);
}

static struct pending_finding make_finding(size_t gpu_index, const struct series *series,
                                           struct evidence evidence) {
    struct pending_finding finding = {.severity = evidence.severity,
                                      .scope = gpu_index == NO_INDEX ? SCOPE_FLEET : SCOPE_GPU,
                                      .gpu_index = gpu_index,
                                      .evidence = evidence};
    if (series)
        string_table_add(&finding.modes, series->name);
    return finding;
}

struct pending_finding *evaluation_report(struct evaluation *evaluation, size_t gpu_index,
                                          struct evidence evidence) {
    return evaluation_add_finding(evaluation, make_finding(gpu_index, nullptr, evidence));
}

struct pending_finding *evaluation_report_endpoint(struct evaluation *evaluation, size_t gpu_index,
                                                   const struct series *series,
                                                   struct evidence evidence) {
    struct pending_finding finding = make_finding(gpu_index, series, evidence);
    finding.component = COMPONENT_NETWORK;
    return evaluation_add_finding(evaluation, finding);
}

struct pending_finding *evaluation_report_group(struct evaluation *evaluation, index_vector *nodes,
                                                const struct series *series,
                                                struct evidence evidence) {
    if (!nodes->count)
        return nullptr;
    struct pending_finding finding = make_finding(NO_INDEX, series, evidence);
    finding.scope = SCOPE_GROUP;
    finding.component = COMPONENT_NETWORK;
    finding.nodes = *nodes;
    *nodes = (index_vector){};
    return evaluation_add_finding(evaluation, finding);
}
