/* Compares the fields of verdict/specification.h with the site's rules and with the node type. */
#include "verdict/detectors/acceptance.h"

#include <string.h>

/* Returns a copy of `string` that lives as long as the evaluation, for an evidence to borrow. */
static const char *intern_string(struct evaluation *evaluation, const char *string) {
    int32_t id = string_table_add(&evaluation->cohort_ids, string);
    return evaluation->cohort_ids.strings[id];
}

static struct evidence make_evidence(struct evaluation *evaluation, enum evidence_kind kind,
                                     enum spec_field field, const char *value,
                                     const char *reference) {
    return (struct evidence){kind, kind == EVIDENCE_MISMATCH ? SEVERITY_WARN : SEVERITY_FAIL,
                             .names = {spec_fields[field].name, intern_string(evaluation, value),
                                       intern_string(evaluation, reference),
                                       spec_fields[field].unit}};
}

static void report_field(struct evaluation *evaluation, size_t gpu_index, enum spec_field field,
                         struct evidence evidence) {
    evaluation_add_finding(
        evaluation,
        (struct pending_finding){.severity = evidence.severity,
                                 .scope = spec_fields[field].is_per_node ? SCOPE_NODE : SCOPE_GPU,
                                 .gpu_index = gpu_index,
                                 .evidence = evidence});
}

/* Returns the value of a field; it is empty if unknown, or if the record is not its subject. */
static struct spec_value get_subject_value(const struct evaluation *evaluation, size_t gpu_index,
                                           enum spec_field field) {
    return specification_is_subject(&evaluation->inventory, gpu_index, field)
               ? specification_get_value(&evaluation->inventory, gpu_index, field)
               : (struct spec_value){};
}

/* ---- Requirements ---- */

/* A rule that all its nodes violate describes the delivery or is mistyped, and drains none. */
static void detect_violations(struct evaluation *evaluation, size_t rule_index) {
    const struct spec_requirement *requirement =
        evaluation->site_rules.items[rule_index].requirement;
    enum spec_field field = requirement->field;
    index_vector violators = {}, failed_nodes = {};
    size_t checked_node_count = 0;
    for (size_t node_index = 0; node_index < evaluation->survey->node_count; node_index++) {
        if (site_rules_find_requirement(&evaluation->site_rules, node_index, field) !=
            (int32_t)rule_index)
            continue;
        size_t previous_count = violators.count;
        bool is_checked = false;
        FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index) {
            struct spec_value value = get_subject_value(evaluation, gpu_index, field);
            is_checked |= *value.string != '\0';
            if (*value.string && !specification_is_met(requirement, value.string))
                VECTOR_PUSH(&violators, gpu_index);
        }
        checked_node_count += is_checked;
        if (violators.count > previous_count)
            VECTOR_PUSH(&failed_nodes, node_index);
    }
    bool is_shared =
        failed_nodes.count == checked_node_count && checked_node_count >= MIN_FLEET_NODES;
    VECTOR_FOR_EACH (gpu_index, &violators) {
        struct evidence evidence =
            make_evidence(evaluation, is_shared ? EVIDENCE_SHARED_VIOLATION : EVIDENCE_VIOLATION,
                          field, get_subject_value(evaluation, *gpu_index, field).string,
                          evaluation->survey->rules.strings[rule_index]);
        if (is_shared) {
            evaluation_report_group(evaluation, &failed_nodes, nullptr, evidence);
            break;
        }
        report_field(evaluation, *gpu_index, field, evidence);
    }
    VECTOR_FREE(&violators);
    VECTOR_FREE(&failed_nodes);
}

/* ---- Differences within a node type ---- */

struct group_majority {
    const char *value; /* borrowed */
    size_t count, total_count;
};

/* Counts values within groups, and keeps each group's most common one. */
struct value_counts {
    struct counter_map counts;     /* by group and value */
    struct group_majority *groups; /* by group id */
};

static struct value_counts make_counts(size_t max_group_count) {
    struct value_counts counts = {.groups = alloc_zeroed(max_group_count, sizeof *counts.groups)};
    for (size_t i = 0; i < max_group_count; i++)
        counts.groups[i].value = "";
    return counts;
}

static size_t add_count(struct value_counts *counts, int32_t group, const char *value,
                        size_t increment) {
    return counter_map_add(&counts->counts, string_format("%d %s", group, value), increment);
}

/* A tie goes to the higher number or version. `value` must outlive `counts`. */
static void add_value(struct value_counts *counts, int32_t group, const char *value) {
    struct group_majority *majority = &counts->groups[group];
    size_t count = add_count(counts, group, value, 1);
    if (count > majority->count ||
        (count == majority->count && strverscmp(value, majority->value) > 0))
        *majority = (struct group_majority){value, count, majority->total_count};
    majority->total_count++;
}

static void free_counts(struct value_counts *counts) {
    counter_map_free(&counts->counts);
    free(counts->groups);
}

/* Returns a field's value for each record, or nullptr where it has none. The caller frees the
 * array. */
static const char **list_values(struct evaluation *evaluation, enum spec_field field) {
    const char **values = alloc_zeroed(evaluation->survey->gpu_count, sizeof *values);
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++) {
        struct spec_value value = get_subject_value(evaluation, i, field);
        values[i] = *value.string ? intern_string(evaluation, value.string) : nullptr;
    }
    return values;
}

/* A node's type is its CPU model and its most common GPU model, so that neither a foreign GPU nor
 * an absent one changes it. Returns a type id for each node. The caller frees the array. */
static int32_t *assign_node_types(struct evaluation *evaluation, const char *const *models) {
    const struct survey *survey = evaluation->survey;
    struct value_counts counts = make_counts(survey->node_count + 1);
    struct string_table types = {};
    int32_t fleet_group = (int32_t)survey->node_count;
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (models[i]) {
            add_value(&counts, survey->gpus[i].node_index, models[i]);
            add_value(&counts, fleet_group, models[i]);
        }
    int32_t *type_ids = alloc_zeroed(survey->node_count, sizeof *type_ids);
    for (int32_t node_index = 0; node_index < fleet_group; node_index++) {
        struct group_majority majority = counts.groups[node_index];
        const char *cpu_model = "";
        /* Of two models that are equally common on a node, the more common in the survey counts. */
        FOR_EACH_NODE_GPU (i, &evaluation->inventory, node_index) {
            cpu_model = models[i] ? survey->gpus[i].cpu_model : cpu_model;
            if (models[i] && add_count(&counts, node_index, models[i], 0) == majority.count &&
                add_count(&counts, fleet_group, models[i], 0) >
                    add_count(&counts, fleet_group, majority.value, 0))
                majority.value = models[i];
        }
        type_ids[node_index] =
            string_table_add_owned(&types, string_format("%s\t%s", cpu_model, majority.value));
    }
    string_table_free(&types);
    free_counts(&counts);
    return type_ids;
}

/* A design can mix GPU models by slot, and can have GPU counts that differ by a factor of two or
 * more. `group` identifies the slot for SPEC_GPU_MODEL, and otherwise the node type. */
static bool is_by_design(struct value_counts *counts, int32_t group, enum spec_field field,
                         const char *value) {
    const char *common_value = counts->groups[group].value;
    bool is_frequent = add_count(counts, group, value, 0) >= MIN_FLEET_NODES;
    if (field != SPEC_GPU_COUNT)
        return field == SPEC_GPU_MODEL && is_frequent && !strcmp(value, common_value);
    double ratio = strtod(value, nullptr) / strtod(common_value, nullptr);
    return ratio >= 2 || (ratio <= 0.5 && is_frequent);
}

/* Whether a finding already reports the absent GPU of a node, or the replacement of a GPU. */
static bool is_reported(const struct evaluation *evaluation, size_t gpu_index,
                        enum spec_field field) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    if (field != SPEC_GPU_COUNT && field != SPEC_GPU_MODEL)
        return false;
    VECTOR_FOR_EACH (finding, &evaluation->findings)
        if (field == SPEC_GPU_MODEL
                ? finding->cause == CAUSE_REPLACED && finding->gpu_index == gpu_index
                : finding->cause == CAUSE_MISSING && finding->gpu_index != NO_INDEX &&
                      gpus[finding->gpu_index].node_index == gpus[gpu_index].node_index)
            return true;
    return false;
}

static void detect_mismatches(struct evaluation *evaluation, enum spec_field field,
                              const int32_t *type_ids, const char *const *models) {
    const struct survey *survey = evaluation->survey;
    const char **values = list_values(evaluation, field);
    struct {
        int32_t type, design_id;
    } *group_ids = alloc_zeroed(survey->gpu_count, sizeof *group_ids);
    struct string_table groups = {};
    struct value_counts counts = make_counts(2 * survey->gpu_count);
    bool is_per_model = !spec_fields[field].is_per_node && field != SPEC_GPU_MODEL;
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const struct gpu_record *gpu = &survey->gpus[i];
        if (!values[i] || site_rules_find_requirement(&evaluation->site_rules,
                                                      (size_t)gpu->node_index, field) >= 0) {
            values[i] = nullptr;
            continue;
        }
        int32_t type_id = type_ids[gpu->node_index];
        group_ids[i].type = group_ids[i].design_id = string_table_add_owned(
            &groups, string_format("%d %s", type_id, is_per_model && models[i] ? models[i] : ""));
        add_value(&counts, group_ids[i].type, values[i]);
        if (field != SPEC_GPU_MODEL)
            continue;
        group_ids[i].design_id =
            string_table_add_owned(&groups, string_format("%d/%d", type_id, gpu->slot));
        add_value(&counts, group_ids[i].design_id, values[i]);
    }
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const struct group_majority *majority = &counts.groups[group_ids[i].type];
        if (!values[i] || !strcmp(values[i], majority->value) ||
            is_by_design(&counts, group_ids[i].design_id, field, values[i]) ||
            is_reported(evaluation, i, field))
            continue;
        /* If no two GPUs are of one model, there is no model to differ from. */
        if (field == SPEC_GPU_MODEL && majority->count < 2)
            continue;
        struct evidence evidence =
            make_evidence(evaluation, EVIDENCE_MISMATCH, field, values[i], majority->value);
        evidence.values[0] = (double)majority->count;
        evidence.values[1] = (double)majority->total_count;
        report_field(evaluation, i, field, evidence);
    }
    free_counts(&counts);
    string_table_free(&groups);
    free(group_ids);
    free(values);
}

void acceptance_detect_violations(struct evaluation *evaluation) {
    for (size_t i = 0; i < evaluation->survey->rules.count; i++)
        if (evaluation->site_rules.items[i].requirement)
            detect_violations(evaluation, i);
    const char **models = list_values(evaluation, SPEC_GPU_MODEL);
    int32_t *type_ids = assign_node_types(evaluation, models);
    for (enum spec_field field = 0; field < SPEC_FIELD_COUNT; field++)
        if (spec_fields[field].is_uniform)
            detect_mismatches(evaluation, field, type_ids, models);
    free(type_ids);
    free(models);
}

/* ---- Strict evaluation ---- */

void acceptance_apply_strict(struct evaluation *evaluation, const coverage_gap_vector *gaps) {
    if (!*survey_get_attribute(evaluation->survey, "strict"))
        return;
    VECTOR_FOR_EACH (finding, &evaluation->findings)
        if (finding->severity == SEVERITY_WARN && !finding->accepted_by) {
            finding->severity = SEVERITY_FAIL;
            finding->action = ACTION_NONE;
            finding->is_escalated = true;
        }
    struct string_table components = {};
    VECTOR_FOR_EACH (gap, gaps)
        string_table_add(&components, gap->component);
    char *list = string_table_join(&components, ", ", SIZE_MAX);
    if (components.count)
        evaluation_report(evaluation, NO_INDEX,
                          (struct evidence){EVIDENCE_STRICT_GAPS, SEVERITY_FAIL,
                                            .names = {intern_string(evaluation, list)}});
    free(list);
    string_table_free(&components);
}
