/* Creates and frees a survey, and manages its attributes, reasons, rules and series. */
#include "model/survey.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_table.h"
#include "base/string_util.h"

struct survey *survey_new(size_t gpu_count) {
    struct survey *survey = alloc_zeroed(1, sizeof *survey);
    survey->gpu_count = gpu_count;
    survey->gpus = alloc_zeroed(gpu_count, sizeof *survey->gpus);
    for (size_t i = 0; i < gpu_count; i++)
        survey->gpus[i] = gpu_record_make_unknown();
    survey_add_reason(survey, "");
    return survey;
}

void survey_free(struct survey *survey) {
    if (!survey)
        return;
    survey_clear_verdict(survey);
    for (size_t i = 0; i < survey->series_count; i++)
        series_free(survey->series[i]);
    VECTOR_FOR_EACH (attribute, &survey->attributes) {
        free(attribute->name);
        free(attribute->value);
    }
    VECTOR_FOR_EACH (advice, &survey->group_advice)
        free(*advice);
    VECTOR_FREE(&survey->group_advice);
    runs_free(&survey->runs);
    run_log_free(survey->run_log);
    survey_free(survey->earlier_records);
    survey_free(survey->earlier_results);
    survey_set_rules(survey, (struct string_table){});
    survey_free(survey->baseline);
    string_table_free(&survey->peer_groups);
    string_table_free(&survey->reasons);
    free(survey->series);
    VECTOR_FREE(&survey->attributes);
    free(survey->nodes);
    free(survey->gpus);
    free(survey);
}

void survey_index_nodes(struct survey *survey) {
    struct string_table node_names = {0};
    free(survey->nodes);
    survey->nodes = alloc_zeroed(survey->gpu_count, sizeof *survey->nodes);
    survey->node_count = 0;
    for (size_t i = 0; i < survey->gpu_count; i++) {
        struct gpu_record *gpu = &survey->gpus[i];
        gpu->node_index = string_table_add(&node_names, gpu->node);
        if ((size_t)gpu->node_index == survey->node_count)
            survey->nodes[survey->node_count++] = i;
    }
    string_table_free(&node_names);
}

static struct attribute *find_attribute(const struct survey *survey, const char *name) {
    VECTOR_FOR_EACH (attribute, &survey->attributes)
        if (strcmp(attribute->name, name) == 0)
            return attribute;
    return nullptr;
}

void survey_set_attribute(struct survey *survey, const char *name, const char *value) {
    char *copy = string_format("%s", value);
    string_copy_sanitized(copy, strlen(copy) + 1, copy);
    struct attribute *attribute = find_attribute(survey, name);
    if (!attribute)
        attribute =
            VECTOR_PUSH(&survey->attributes, (struct attribute){.name = string_format("%s", name)});
    free(attribute->value);
    attribute->value = copy;
}

const char *survey_get_attribute(const struct survey *survey, const char *name) {
    const struct attribute *attribute = find_attribute(survey, name);
    return attribute ? attribute->value : "";
}

int32_t survey_add_reason(struct survey *survey, const char *reason) {
    return string_table_add(&survey->reasons, reason);
}

void survey_clear_verdict(struct survey *survey) {
    for (size_t i = 0; i < survey->finding_count; i++)
        finding_free(&survey->findings[i]);
    for (size_t i = 0; i < survey->coverage_gap_count; i++) {
        free(survey->coverage_gaps[i].component);
        free(survey->coverage_gaps[i].reason);
    }
    free(survey->findings);
    free(survey->coverage_gaps);
    survey->findings = nullptr;
    survey->coverage_gaps = nullptr;
    survey->finding_count = survey->coverage_gap_count = 0;
    survey->has_verdict = false;
}

struct series *survey_add_series(struct survey *survey, const struct series *shape) {
    survey->series =
        alloc_resize(survey->series, survey->series_count + 1, sizeof(struct series *));
    return survey->series[survey->series_count++] = series_new(shape, survey->gpu_count);
}

struct series *survey_find_series(const struct survey *survey, const char *name) {
    for (size_t i = 0; i < survey->series_count; i++)
        if (strcmp(survey->series[i]->name, name) == 0)
            return survey->series[i];
    return nullptr;
}

bool survey_has_result(const struct survey *survey, size_t gpu_index) {
    for (size_t i = 0; i < survey->series_count; i++)
        if (series_has_result(survey->series[i], gpu_index))
            return true;
    return false;
}

void survey_set_rules(struct survey *survey, struct string_table lines) {
    VECTOR_FOR_EACH (scope, &survey->rule_scopes)
        string_table_free(&scope->nodes);
    VECTOR_FREE(&survey->rule_scopes);
    string_table_free(&survey->rules);
    survey->rules = lines;
}

bool survey_rule_covers_node(const struct survey *survey, size_t rule_index, size_t node_index) {
    return rule_index >= survey->rule_scopes.count ||
           string_table_find(&survey->rule_scopes.items[rule_index].nodes,
                             survey->gpus[survey->nodes[node_index]].node) >= 0;
}

/* If `new_indices` is still being built, marks the run as used; else renumbers `*run`. */
static void visit_run(int32_t *run, int32_t *new_indices, bool is_marking) {
    if (*run >= 0 && is_marking)
        new_indices[*run] = 1;
    else if (*run >= 0)
        *run = new_indices[*run];
}

static void visit_runs(struct survey *survey, int32_t *new_indices, bool is_marking) {
    if (!survey)
        return;
    for (size_t i = 0; i < survey->gpu_count; i++)
        visit_run(&survey->gpus[i].run, new_indices, is_marking);
    for (size_t i = 0; i < survey->series_count; i++)
        for (size_t batch = 0; survey->series[i]->run && batch < survey->series[i]->batch_count;
             batch++)
            visit_run(&survey->series[i]->run[batch], new_indices, is_marking);
    VECTOR_FOR_EACH (scope, &survey->rule_scopes)
        visit_run(&scope->run, new_indices, is_marking);
    for (size_t i = 0; survey->run_log && i < survey->run_log->entries.count; i++)
        visit_run(&survey->run_log->entries.items[i].run, new_indices, is_marking);
    visit_runs(survey->earlier_records, new_indices, is_marking);
    visit_runs(survey->earlier_results, new_indices, is_marking);
}

void survey_drop_unused_runs(struct survey *survey) {
    int32_t *new_indices = alloc_zeroed(survey->runs.count, sizeof *new_indices);
    visit_runs(survey, new_indices, true);
    run_vector used = {};
    for (size_t i = 0; i < survey->runs.count; i++)
        if (new_indices[i]) {
            new_indices[i] = (int32_t)used.count;
            VECTOR_PUSH(&used, run_info_copy(&survey->runs.items[i]));
        }
    runs_free(&survey->runs);
    survey->runs = used;
    visit_runs(survey, new_indices, false);
    free(new_indices);
}
