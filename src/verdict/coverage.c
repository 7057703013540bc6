/* The gaps of each component, of the baseline and of the site's floors. */
#include "verdict/coverage.h"

#include "history/strength.h"
#include "model/soak.h"
#include "verdict/detectors/collectives.h"
#include "verdict/detectors/loopback.h"

/* Returns why a working GPU's component was not evaluated, or nullptr. The caller frees it. */
typedef char *gap_finder(const struct evaluation *evaluation, size_t gpu_index,
                         enum component component);

/* Takes ownership of `reason`. `gpu_count` is 0 for a gap that is not one of particular GPUs. */
static void add_gap(coverage_gap_vector *gaps, const char *name, size_t gpu_count, char *reason) {
    VECTOR_PUSH(gaps, (struct coverage_gap){string_format("%s", name), reason, gpu_count});
}

static char *find_transfer_gap(const struct evaluation *evaluation, size_t gpu_index,
                               enum component component) {
    const struct gpu_state *state = &evaluation->gpus[gpu_index];
    size_t node_index = (size_t)evaluation->survey->gpus[gpu_index].node_index;
    if (state->evaluated >> component & 1 ||
        (component == COMPONENT_PEER &&
         inventory_count_node_gpus(&evaluation->inventory, node_index) < 2))
        return nullptr;
    return string_format(
        "%s", state->measured >> component & 1
                  ? "there was no node of the same type, baseline or known limit to compare with"
                  : "no mode for that component was measured at full size");
}

static char *find_health_gap(const struct evaluation *evaluation, size_t gpu_index,
                             enum component) {
    unsigned counters = history_get_counters(&evaluation->survey->gpus[gpu_index]);
    return counters & COUNTER_XID ? nullptr
           : counters
               ? string_format("NVML delivered no Xid events to this process")
               : string_format("ECC errors, row remaps, Xid events and NVLink states were not read "
                               "from NVML");
}

static char *find_numa_gap(const struct evaluation *evaluation, size_t gpu_index, enum component) {
    for (size_t i = 0; i < evaluation->survey->series_count; i++) {
        const struct series *series = evaluation->survey->series[i];
        size_t count =
            series->target_kind == TARGET_NUMA_NODE ? series_count_gpu_measurements(series) : 0;
        for (size_t measurement = gpu_index * count; measurement < (gpu_index + 1) * count;
             measurement++)
            if (series_get_aux(series, AUX_PAGES_BOUND, measurement) < 1)
                return string_format("pages could not be bound to some of them");
    }
    return nullptr;
}

static char *find_soak_gap(const struct evaluation *evaluation, size_t gpu_index,
                           enum component component) {
    return evaluation->gpus[gpu_index].evaluated >> component & 1
               ? nullptr
               : string_format("it left no results, or several ranks shared the GPU");
}

static char *find_network_gap(const struct evaluation *evaluation, size_t gpu_index,
                              enum component component) {
    const struct gpu_state *state = &evaluation->gpus[gpu_index];
    const struct series *series = evaluation->endpoints.series;
    const struct endpoint_stats *stats = &evaluation->endpoints.items[gpu_index];
    size_t measurement = series_get_index(series, subject_from_gpu(gpu_index), 0, stats->size);
    const char *reason = evaluation->survey->reasons.strings[series->reason[measurement]];
    if (state->evaluated >> component & 1 || state->is_network_excluded)
        return nullptr;
    if (stats->success_count)
        return string_format(
            "%s", state->measured >> component & 1
                      ? "there was no healthy partner, baseline or known limit to compare with"
                      : "net_send was not measured at a size that shows its rate");
    if (series->status[measurement] == STATUS_SKIPPED && *reason)
        return string_format("it was not tested: %s", reason);
    return string_format("%s", series_get_partner(series, subject_from_gpu(gpu_index)) >= 0 ||
                                       stats->failure_count
                                   ? "none of its partners worked"
                                   : "it was not tested");
}

static void list_gpu_gaps(const struct evaluation *evaluation, const char *name,
                          enum component component, gap_finder *find_gap,
                          coverage_gap_vector *gaps) {
    struct counter_map reasons = {};
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++) {
        char *reason = inventory_is_gpu(&evaluation->inventory, i) &&
                               evaluation->survey->gpus[i].status == STATUS_OK
                           ? find_gap(evaluation, i, component)
                           : nullptr;
        if (reason)
            counter_map_add(&reasons, reason, 1);
    }
    for (size_t i = 0; i < reasons.keys.count; i++)
        add_gap(gaps, name, reasons.counts[i], string_format("%s", reasons.keys.strings[i]));
    counter_map_free(&reasons);
}

static size_t find_root(size_t *parents, size_t node_index) {
    while (parents[node_index] != node_index)
        node_index = parents[node_index] = parents[parents[node_index]];
    return node_index;
}

/* Returns the number of sets of nodes that rounds connect: one for each job. */
static size_t count_connected_groups(const struct survey *survey, const struct series *series) {
    size_t *parents = alloc_zeroed(survey->node_count, sizeof *parents), count = 0;
    bool *is_paired = alloc_zeroed(survey->node_count, sizeof *is_paired);
    for (size_t i = 0; i < survey->node_count; i++)
        parents[i] = i;
    for (size_t i = 0; i < series->gpu_count * series->target_count; i++) {
        struct subject subject = {i / series->target_count, i % series->target_count};
        int32_t partner = series_get_partner(series, subject);
        size_t node_index = (size_t)survey->gpus[subject.gpu_index].node_index;
        is_paired[node_index] |= partner >= 0;
        if (partner >= 0)
            parents[find_root(parents, node_index)] =
                find_root(parents, (size_t)survey->gpus[partner].node_index);
    }
    for (size_t i = 0; i < survey->node_count; i++)
        count += is_paired[i] && parents[i] == i;
    free(parents);
    free(is_paired);
    return count;
}

static void list_network_gaps(const struct evaluation *evaluation, coverage_gap_vector *gaps) {
    const struct series *series = evaluation->endpoints.series;
    if (!series) {
        if (evaluation->survey->node_count > 1)
            add_gap(gaps, "network", 0, string_format("no mode between two nodes was measured"));
        return;
    }
    list_gpu_gaps(evaluation, "network", COMPONENT_NETWORK, find_network_gap, gaps);
    size_t group_count = count_connected_groups(evaluation->survey, series);
    if (group_count > 1)
        add_gap(gaps, "switches", 0,
                string_format("the nodes were measured in %zu groups, and not between those",
                              group_count));
    else if (group_count && !(metrics_find_mode(series)->flags & MODE_LIMITED))
        add_gap(gaps, "switches", 0, string_format("only net_send tests them"));
}

/* Frees `names`. */
static void add_list_gap(coverage_gap_vector *gaps, const char *name, const char *prefix,
                         struct string_table names) {
    char *list = string_table_join(&names, ", ", SIZE_MAX);
    if (names.count)
        add_gap(gaps, name, 0, string_format("%s %s", prefix, list));
    free(list);
    string_table_free(&names);
}

static bool has_floor_result(const struct evaluation *evaluation, const struct site_rule *rule,
                             size_t node_index) {
    for (size_t i = 0; i < evaluation->survey->series_count; i++) {
        const struct series *series = evaluation->survey->series[i];
        if (!(site_rules_get_floor(&evaluation->site_rules, node_index, i) > 0) ||
            !site_rule_has_mode(rule, series->name))
            continue;
        FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index)
            if (series_has_result(series, gpu_index))
                return true;
    }
    return false;
}

static void list_reference_gaps(const struct evaluation *evaluation, coverage_gap_vector *gaps) {
    struct string_table uncompared = {}, untested = {};
    for (size_t i = 0; i < evaluation->uncompared_modes.count; i++)
        if (string_table_find(&evaluation->compared_modes,
                              evaluation->uncompared_modes.strings[i]) < 0)
            string_table_add(&uncompared, evaluation->uncompared_modes.strings[i]);
    add_list_gap(gaps, "baseline", "it has nothing of this hardware and size for", uncompared);
    for (size_t i = 0; i < evaluation->survey->rules.count; i++) {
        const struct site_rule *rule = &evaluation->site_rules.items[i];
        for (size_t node_index = 0; rule->modes && node_index < evaluation->survey->node_count;
             node_index++)
            if (site_rules_cover_node(&evaluation->site_rules, i, node_index) &&
                !has_floor_result(evaluation, rule, node_index))
                string_table_add(&untested, rule->modes);
    }
    add_list_gap(gaps, "floors", "some of their nodes have no result for", untested);
}

static void list_rule_gaps(const struct evaluation *evaluation, coverage_gap_vector *gaps) {
    const struct survey *survey = evaluation->survey;
    struct string_table unknown_fields = {}, unmatched_rules = {};
    for (size_t i = 0; i < survey->gpu_count; i++)
        for (enum spec_field field = 0; field < SPEC_FIELD_COUNT; field++)
            if (site_rules_find_requirement(&evaluation->site_rules,
                                            (size_t)survey->gpus[i].node_index, field) >= 0 &&
                specification_is_subject(&evaluation->inventory, i, field) &&
                !*specification_get_value(&evaluation->inventory, i, field).string)
                string_table_add(&unknown_fields, spec_fields[field].name);
    add_list_gap(gaps, "requirements", "some of their nodes have no value for", unknown_fields);
    for (size_t i = 0; i < survey->rules.count; i++) {
        bool has_node = false;
        for (size_t node_index = 0; !has_node && node_index < survey->node_count; node_index++)
            has_node = site_rules_cover_node(&evaluation->site_rules, i, node_index);
        if (!has_node)
            string_table_add_owned(&unmatched_rules,
                                   string_format("'%s'", survey->rules.strings[i]));
    }
    add_list_gap(gaps, "rules", "no surveyed node matches", unmatched_rules);
}

void coverage_list_gaps(const struct evaluation *evaluation, coverage_gap_vector *gaps) {
    list_gpu_gaps(evaluation, "health counters", COMPONENT_NONE, find_health_gap, gaps);
    list_gpu_gaps(evaluation, "NUMA nodes", COMPONENT_NUMA_MEMORY, find_numa_gap, gaps);
    if (soak_find(evaluation->survey))
        list_gpu_gaps(evaluation, "soak", COMPONENT_SOAK, find_soak_gap, gaps);
    list_gpu_gaps(evaluation, "device memory", COMPONENT_MEMORY, find_transfer_gap, gaps);
    list_gpu_gaps(evaluation, "host link", COMPONENT_HOST_LINK, find_transfer_gap, gaps);
    list_gpu_gaps(evaluation, "GPU links", COMPONENT_PEER, find_transfer_gap, gaps);
    list_gpu_gaps(evaluation, "collectives", COMPONENT_NODE_COLLECTIVE, collectives_find_gap, gaps);
    list_gpu_gaps(evaluation, "NIC ports", COMPONENT_LOOPBACK, loopback_find_gap, gaps);
    list_gpu_gaps(evaluation, "NIC ports", COMPONENT_LOOPBACK, loopback_find_unused_ports, gaps);
    list_network_gaps(evaluation, gaps);
    list_reference_gaps(evaluation, gaps);
    list_rule_gaps(evaluation, gaps);
}
