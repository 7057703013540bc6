/* A fault that all nodes of a type have is caused by their design, software or configuration. Such
 * findings are merged into one, which lists no host. */
#include "verdict/aggregate.h"

#include "verdict/grade.h"

static bool has_deviation(const struct pending_finding *finding) {
    return finding->primary.observation.metric != METRIC_NONE;
}

static bool takes_precedence(const struct pending_finding *a, const struct pending_finding *b) {
    if (a->severity != b->severity)
        return a->severity > b->severity;
    if (a->action != b->action)
        return a->action == ACTION_DRAIN;
    return has_deviation(a) &&
           (!has_deviation(b) || grade_compare_precedence(&a->primary, &b->primary) < 0);
}

/* Frees `other`. */
static void merge_into(struct pending_finding *merged, struct pending_finding other) {
    if (takes_precedence(&other, merged)) {
        struct pending_finding swapped = *merged;
        *merged = other;
        other = swapped;
    }
    for (size_t i = 0; i < other.modes.count; i++)
        string_table_add(&merged->modes, other.modes.strings[i]);
    for (size_t i = 0; i < other.slots.count; i++)
        string_table_add(&merged->slots, other.slots.strings[i]);
    VECTOR_FOR_EACH (node_index, &other.nodes)
        VECTOR_PUSH(&merged->nodes, *node_index);
    if (other.severity == SEVERITY_FAIL && has_deviation(&other) &&
        other.component != merged->component) {
        merged->secondary = other.primary;
        merged->has_hidden_hops = false;
    }
    merged->is_below_cohort |= other.is_below_cohort && other.severity == merged->severity;
    merged->shared_count += other.shared_count;
    evaluation_free_finding(&other);
}

/* Merges the findings whose keys are equal. `format_key` returns nullptr for one that is not
 * merged. */
static void merge_by_key(struct evaluation *evaluation,
                         char *(*format_key)(const struct evaluation *,
                                             const struct pending_finding *)) {
    struct string_table keys = {};
    size_t count = 0;
    VECTOR_FOR_EACH (finding, &evaluation->findings) {
        char *key = format_key(evaluation, finding);
        size_t index =
            (size_t)string_table_add_owned(&keys, key ? key : string_format("#%zu", count));
        if (index == count)
            evaluation->findings.items[count++] = *finding;
        else
            merge_into(&evaluation->findings.items[index], *finding);
    }
    evaluation->findings.count = count;
    string_table_free(&keys);
}

static char *format_subject_key(const struct evaluation *, const struct pending_finding *finding) {
    if (finding->lost_gpu || finding->cause == CAUSE_SWITCH)
        return nullptr;
    if (finding->scope <= SCOPE_NODE)
        return string_format("%d %d %zu", finding->scope, finding->cause, finding->gpu_index);
    return string_format("%d %d %d %d %d", finding->scope, finding->cause, finding->evidence.kind,
                         finding->scope == SCOPE_GROUP ? finding->component : 0,
                         finding->scope == SCOPE_GROUP ? finding->severity : 0);
}

/* ---- Fleet-wide findings ---- */

/* A site's floor applies to each node individually. */
static bool is_systemic(const struct pending_finding *finding) {
    return finding->scope <= SCOPE_NODE &&
           cause_catalogue[finding->cause].flags & CAUSE_FLAG_SYSTEMIC &&
           finding->primary.reference.basis != BASIS_FLOOR;
}

/* `key_kind` distinguishes the uses of a key. */
static char *format_fault_key(const struct evaluation *evaluation,
                              const struct pending_finding *finding, char key_kind, int64_t id) {
    return string_format("%c%lld %d %d %d %s", key_kind, (long long)id, finding->cause,
                         finding->severity, finding->accepted_by != nullptr,
                         evaluation->survey->gpus[finding->gpu_index].driver);
}

static char *format_population_key(const struct evaluation *evaluation, size_t gpu_index,
                                   char key_kind, int64_t id) {
    return string_format("%c%lld %s", key_kind, (long long)id,
                         evaluation->survey->gpus[gpu_index].driver);
}

/* Counts, for each driver, the GPUs in each slot and the nodes of each GPU type; and how many of
 * those have each finding. */
static struct counter_map count_populations(const struct evaluation *evaluation) {
    const struct gpu_cohorts *cohorts = evaluation->inventory.gpus;
    const struct gpu_record *gpus = evaluation->survey->gpus;
    struct counter_map counts = {};
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++) {
        if (!inventory_is_gpu(&evaluation->inventory, i))
            continue;
        counter_map_add(&counts, format_population_key(evaluation, i, 'S', cohorts[i].slot), 1);
        int64_t node_and_type = (int64_t)gpus[i].node_index << 32 | cohorts[i].memory;
        if (counter_map_add(&counts, format_population_key(evaluation, i, 'N', node_and_type), 1) ==
            1)
            counter_map_add(&counts, format_population_key(evaluation, i, 'T', cohorts[i].memory),
                            1);
    }
    VECTOR_FOR_EACH (finding, &evaluation->findings) {
        if (!is_systemic(finding))
            continue;
        const struct gpu_cohorts *finding_cohorts = &cohorts[finding->gpu_index];
        counter_map_add(&counts, format_fault_key(evaluation, finding, 's', finding_cohorts->slot),
                        1);
        int64_t node_and_type =
            (int64_t)gpus[finding->gpu_index].node_index << 32 | finding_cohorts->memory;
        if (counter_map_add(&counts, format_fault_key(evaluation, finding, 'n', node_and_type),
                            1) == 1)
            counter_map_add(&counts,
                            format_fault_key(evaluation, finding, 't', finding_cohorts->memory), 1);
    }
    return counts;
}

/* A loss against the cohort is fleet-wide only if every node with that card and driver has it. */
static bool is_shared(const struct evaluation *evaluation, const struct pending_finding *finding,
                      struct counter_map *counts) {
    const struct gpu_cohorts *cohorts = &evaluation->inventory.gpus[finding->gpu_index];
    size_t node_count = counter_map_add(
        counts, format_population_key(evaluation, finding->gpu_index, 'S', cohorts->slot), 0);
    if (node_count < MIN_FLEET_NODES || evaluation->match.is_partial ||
        counter_map_add(counts, format_fault_key(evaluation, finding, 's', cohorts->slot), 0) <
            node_count)
        return false;
    return !finding->is_below_cohort || cohorts->majority_driver ||
           counter_map_add(counts, format_fault_key(evaluation, finding, 't', cohorts->memory),
                           0) ==
               counter_map_add(
                   counts,
                   format_population_key(evaluation, finding->gpu_index, 'T', cohorts->memory), 0);
}

static float get_loss(const struct pending_finding *finding) {
    return has_deviation(finding) ? deviation_get_loss(&finding->primary) : 0;
}

/* A GPU whose loss far exceeds the smallest loss of a fleet-wide fault keeps a separate finding. */
static void mark_shared(struct evaluation *evaluation) {
    struct counter_map counts = count_populations(evaluation);
    struct string_table keys = {};
    int32_t *ids = alloc_zeroed(evaluation->findings.count, sizeof *ids);
    float *min_losses = alloc_nans(evaluation->findings.count);
    for (size_t i = 0; i < evaluation->findings.count; i++) {
        const struct pending_finding *finding = &evaluation->findings.items[i];
        ids[i] = -1;
        if (!is_systemic(finding) ||
            !(finding->has_hidden_hops || is_shared(evaluation, finding, &counts)))
            continue;
        ids[i] = string_table_add_owned(
            &keys, format_fault_key(evaluation, finding, 's',
                                    evaluation->inventory.gpus[finding->gpu_index].slot));
        min_losses[ids[i]] = fminf(min_losses[ids[i]], get_loss(finding));
    }
    for (size_t i = 0; i < evaluation->findings.count; i++) {
        struct pending_finding *finding = &evaluation->findings.items[i];
        if (ids[i] < 0 || (!finding->has_hidden_hops &&
                           get_loss(finding) - min_losses[ids[i]] > -logf(GROSS_LOSS_RATIO)))
            continue;
        if (finding->scope == SCOPE_GPU)
            string_table_add_owned(
                &finding->slots,
                string_format("%d", evaluation->survey->gpus[finding->gpu_index].slot));
        finding->scope = SCOPE_FLEET;
        finding->shared_count = 1;
        finding->peer = nullptr;
    }
    free(ids);
    free(min_losses);
    string_table_free(&keys);
    counter_map_free(&counts);
}

static char *format_fleet_key(const struct evaluation *evaluation,
                              const struct pending_finding *finding) {
    return finding->shared_count
               ? format_fault_key(evaluation, finding, 'f',
                                  evaluation->inventory.gpus[finding->gpu_index].memory)
               : nullptr;
}

/* Merging moves and removes findings, which invalidates the lists of FOR_EACH_GPU_FINDING. */
static void rebuild_gpu_lists(struct evaluation *evaluation) {
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++)
        evaluation->gpus[i].first_finding_number = 0;
    for (size_t i = 0; i < evaluation->findings.count; i++) {
        struct pending_finding *finding = &evaluation->findings.items[i];
        if (finding->gpu_index == NO_INDEX || finding->scope > SCOPE_NODE || finding->lost_gpu)
            continue;
        finding->next_number = evaluation->gpus[finding->gpu_index].first_finding_number;
        evaluation->gpus[finding->gpu_index].first_finding_number = i + 1;
    }
}

void aggregate_findings(struct evaluation *evaluation) {
    if (!evaluation->findings.count)
        return;
    merge_by_key(evaluation, format_subject_key);
    mark_shared(evaluation);
    merge_by_key(evaluation, format_fleet_key);
    rebuild_gpu_lists(evaluation);
}
