/* Every rank of a collective sees the same failure, so these findings name a node. */
#include "verdict/detectors/collectives.h"

#include "verdict/metrics/counts.h"

/* Multicast needs NVSwitches and Hopper or later, whose GPUs have this many NVLinks. */
constexpr int32_t MULTICAST_NVLINK_COUNT = 18;

/* One node's measurements in one collective. */
struct node_outcome {
    enum multicast multicast;
    size_t success_count, corrupt_gpu_count, corrupt_gpu;
    const char *failure, *corruption; /* the first reason of each, or nullptr */
};

static bool is_node_collective(const struct series *series) {
    unsigned flags = series->target_kind == TARGET_ROUND ? metrics_find_mode(series)->flags : 0;
    return flags & MODE_COLLECTIVE && flags & MODE_WITHIN_NODE;
}

static struct node_outcome read_outcome(const struct inventory *inventory,
                                        const struct series *series, size_t node_index) {
    struct node_outcome outcome = {};
    size_t per_gpu = series_count_gpu_measurements(series);
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_index) {
        bool is_corrupt = false;
        for (size_t i = gpu_index * per_gpu; i < (gpu_index + 1) * per_gpu; i++) {
            const char *reason = inventory->survey->reasons.strings[series->reason[i]];
            float multicast = series_get_aux(series, AUX_MULTICAST, i);
            if (multicast > (float)outcome.multicast && multicast < (float)MULTICAST_COUNT)
                outcome.multicast = (enum multicast)multicast;
            outcome.success_count += series->status[i] == STATUS_OK;
            is_corrupt |= series->status[i] == STATUS_CORRUPT;
            if (series->status[i] == STATUS_CORRUPT && !outcome.corruption)
                outcome.corruption = reason;
            /* A worker that found no network interface never joined a round. */
            if (series->status[i] == STATUS_UNREACHABLE && !outcome.failure &&
                series_get_aux(series, AUX_REACH, i) == REACH_ALL)
                outcome.failure = reason;
        }
        outcome.corrupt_gpu_count += is_corrupt;
        outcome.corrupt_gpu = is_corrupt ? gpu_index : outcome.corrupt_gpu;
    }
    return outcome;
}

static void report_node_finding(struct evaluation *evaluation, size_t gpu_index, enum scope scope,
                                const struct series *series, struct evidence evidence) {
    struct pending_finding finding = {.severity = evidence.severity,
                                      .scope = scope,
                                      .component = COMPONENT_NODE_COLLECTIVE,
                                      .gpu_index = gpu_index,
                                      .evidence = evidence,
                                      .is_below_cohort = evidence.basis == BASIS_COHORT};
    if (series)
        string_table_add(&finding.modes, series->name);
    evaluation_add_finding(evaluation, finding);
}

/* Returns whether a GPU of the node has failed for one of `causes`. */
static bool has_failure(const struct evaluation *evaluation, size_t node_index, cause_mask causes) {
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index)
        FOR_EACH_GPU_FINDING (finding, evaluation, gpu_index)
            if (finding->severity == SEVERITY_FAIL && causes >> finding->cause & 1)
                return true;
    return false;
}

static bool has_multicast(const struct inventory *inventory, const struct series *series,
                          size_t node_index) {
    enum multicast multicast = read_outcome(inventory, series, node_index).multicast;
    return multicast == MULTICAST_AVAILABLE || multicast == MULTICAST_USED;
}

/* Returns the reference that has multicast: the baseline, the node's type, or only its hardware. */
static enum basis find_multicast_basis(const struct evaluation *evaluation,
                                       const struct series *series, size_t gpu_index) {
    const struct survey *survey = evaluation->survey;
    const struct gpu_record *gpu = &survey->gpus[gpu_index],
                            *previous = evaluation_get_baseline_gpu(evaluation, gpu_index);
    const struct series *previous_series =
        previous ? survey_find_series(evaluation->baseline, series->name) : nullptr;
    if (previous_series && is_node_collective(previous_series) &&
        has_multicast(&evaluation->baseline_inventory, previous_series,
                      (size_t)previous->node_index))
        return BASIS_BASELINE;
    if (gpu->nvlinks.count < MULTICAST_NVLINK_COUNT || !counts_has_link_to(gpu, FAR_SWITCH))
        return BASIS_NONE;
    for (size_t node_index = 0; node_index < survey->node_count; node_index++)
        if (evaluation->inventory.gpus[survey->nodes[node_index]].host ==
                evaluation->inventory.gpus[gpu_index].host &&
            has_multicast(&evaluation->inventory, series, node_index))
            return BASIS_COHORT;
    return BASIS_LIMIT;
}

static void detect_on_node(struct evaluation *evaluation, const struct series *series,
                           size_t node_index) {
    constexpr cause_mask LINK_CAUSES = CAUSE_BIT(FABRIC) | CAUSE_BIT(NVLINK_DOWN);
    size_t first_gpu = evaluation->survey->nodes[node_index];
    struct node_outcome outcome = read_outcome(&evaluation->inventory, series, node_index);
    if (outcome.corruption && !has_failure(evaluation, node_index, CAUSE_BIT(CORRUPT)))
        report_node_finding(
            evaluation, outcome.corrupt_gpu_count == 1 ? outcome.corrupt_gpu : first_gpu,
            outcome.corrupt_gpu_count == 1 ? SCOPE_GPU : SCOPE_NODE, series,
            (struct evidence){EVIDENCE_CORRUPTION, SEVERITY_FAIL, .names = {outcome.corruption}});
    if (has_failure(evaluation, node_index, LINK_CAUSES))
        return;
    enum basis basis = outcome.multicast == MULTICAST_UNAVAILABLE
                           ? find_multicast_basis(evaluation, series, first_gpu)
                           : BASIS_NONE;
    if (outcome.multicast == MULTICAST_BROKEN)
        report_node_finding(evaluation, first_gpu, SCOPE_NODE, series,
                            (struct evidence){EVIDENCE_MULTICAST_BROKEN, SEVERITY_FAIL,
                                              .names = {outcome.failure}});
    else if (basis)
        report_node_finding(evaluation, first_gpu, SCOPE_NODE, series,
                            (struct evidence){EVIDENCE_MULTICAST_MISSING,
                                              basis == BASIS_LIMIT ? SEVERITY_WARN : SEVERITY_FAIL,
                                              .basis = basis});
    if (outcome.failure && !outcome.success_count &&
        !has_failure(evaluation, node_index, ~(cause_mask)0))
        report_node_finding(evaluation, first_gpu, SCOPE_NODE, series,
                            (struct evidence){EVIDENCE_FAILED_NODE_COLLECTIVE, SEVERITY_FAIL,
                                              .names = {outcome.failure}});
}

static bool has_nvlink_round(const struct series *series, size_t gpu_index) {
    size_t per_gpu = series ? series_count_gpu_measurements(series) : 0;
    for (size_t i = gpu_index * per_gpu; i < (gpu_index + 1) * per_gpu; i++)
        if (series_get_reach(series, i) == REACH_NVLINK)
            return true;
    return false;
}

/* Some sites start IMEX only for the jobs that request it, so a node fails only if another node has
 * it. */
static void detect_missing_imex(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    index_vector nodes = {};
    bool has_working_node = false;
    for (size_t node_index = 0; node_index < survey->node_count; node_index++) {
        bool has_failed = false, has_tried = false;
        FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index) {
            has_failed |= survey->gpus[gpu_index].network.imex_failed == 1;
            has_tried |= has_nvlink_round(evaluation->endpoints.series, gpu_index);
        }
        has_working_node |= has_tried && !has_failed;
        if (has_failed)
            VECTOR_PUSH(&nodes, node_index);
    }
    for (size_t i = 0; has_working_node && i < nodes.count; i++)
        report_node_finding(evaluation, survey->nodes[nodes.items[i]], SCOPE_NODE, nullptr,
                            (struct evidence){EVIDENCE_IMEX, .severity = SEVERITY_FAIL});
    if (!has_working_node)
        evaluation_report_group(evaluation, &nodes, nullptr,
                                (struct evidence){EVIDENCE_SHARED_IMEX, .severity = SEVERITY_WARN});
    VECTOR_FREE(&nodes);
}

void collectives_detect(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    for (size_t i = 0; i < survey->series_count; i++)
        for (size_t node_index = 0;
             is_node_collective(survey->series[i]) && node_index < survey->node_count; node_index++)
            detect_on_node(evaluation, survey->series[i], node_index);
    detect_missing_imex(evaluation);
}

char *collectives_find_gap(const struct evaluation *evaluation, size_t gpu_index, enum component) {
    const struct survey *survey = evaluation->survey;
    size_t node_index = (size_t)survey->gpus[gpu_index].node_index;
    if (inventory_count_node_gpus(&evaluation->inventory, node_index) < 2 ||
        has_failure(evaluation, node_index, ~(cause_mask)0))
        return nullptr;
    for (size_t i = 0; i < survey->series_count; i++)
        if (is_node_collective(survey->series[i]))
            return series_has_result(survey->series[i], gpu_index)
                       ? nullptr
                       : metrics_format_untested(survey, survey->series[i], gpu_index);
    return nullptr;
}
