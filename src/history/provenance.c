/* Joins attributes and rules in an order that does not depend on that of the inputs. */
#include "history/provenance.h"

#include <string.h>

#include "base/order.h"
#include "model/modes.h"

constexpr size_t ATTRIBUTES_MAX = 256;
constexpr size_t ATTRIBUTE_VALUES_MAX = 8;
static const char SEPARATOR[] = " | ";

const char *history_get_passes(const struct survey *survey) {
    for (size_t i = 0; i < survey->series_count; i++)
        if (mode_depends_on_passes(mode_find(survey->series[i]->name)))
            return survey_get_attribute(survey, "passes");
    return "";
}

static int compare_strings(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void merge_attribute(const struct merge_request *request, struct survey *merged,
                            const char *name) {
    struct string_table values = {};
    for (size_t i = 0; i < request->input_count; i++) {
        const struct survey *survey = request->inputs[i].survey;
        bool is_passes = !strcmp(name, "passes") && merged->runs.count;
        /* Values are split first, so that a repeated merge does not duplicate them. */
        for (const char *value = is_passes ? history_get_passes(survey)
                                           : survey_get_attribute(survey, name);
             *value;) {
            const char *end = strstr(value, SEPARATOR) ?: strchr(value, '\0');
            string_table_add_owned(&values, string_format("%.*s", (int)(end - value), value));
            value = *end ? end + strlen(SEPARATOR) : end;
        }
    }
    if (values.count) {
        qsort(values.strings, values.count, sizeof(char *), compare_strings);
        char *joined = string_table_join(&values, SEPARATOR, ATTRIBUTE_VALUES_MAX);
        survey_set_attribute(merged, name, strcmp(name, "created") ? joined : values.strings[0]);
        free(joined);
    }
    string_table_free(&values);
}

void history_merge_attributes(const struct merge_request *request, struct survey *merged) {
    static const char *const single_run_names[] = {"stopped",         "duration",   "network_time",
                                                   "checkpoint_time", "start_time", "command"};
    struct string_table names = {}, files = {};
    string_table_add(&names, "merged_from");
    for (size_t i = 0; merged->runs.count && i < COUNT_OF(single_run_names); i++)
        string_table_add(&names, single_run_names[i]);
    size_t excluded_count = names.count;
    for (size_t i = 0; i < request->input_count; i++) {
        const struct survey *survey = request->inputs[i].survey;
        for (size_t k = 0; k < survey->attributes.count && names.count < ATTRIBUTES_MAX; k++)
            if (strcmp(survey->attributes.items[k].name, "stopped") != 0)
                string_table_add(&names, survey->attributes.items[k].name);
        string_table_add(&files, request->inputs[i].name);
        merged->simulated |= survey->simulated;
        merged->shared_gpus |= survey->shared_gpus;
    }
    for (size_t i = excluded_count; i < names.count; i++)
        merge_attribute(request, merged, names.strings[i]);
    char *list = string_table_join(&files, ", ", SIZE_MAX);
    if (!request->is_baseline)
        survey_set_attribute(merged, "merged_from", list);
    free(list);
    string_table_free(&names);
    string_table_free(&files);
}

struct scoped_rule {
    const char *line;
    struct rule_scope scope;
};

static int compare_rules(const void *left, const void *right) {
    const struct scoped_rule *a = left, *b = right;
    ORDER_BY(a->scope.run, b->scope.run);
    ORDER_BY(a->scope.position, b->scope.position);
    return strcmp(a->line, b->line);
}

/* Extends `rule` by the nodes that rule `index` of `source` covers, and moves it to that rule's
 * position if that is later. */
static void extend_rule(struct scoped_rule *rule, const struct gpu_registry *registry,
                        const struct source *source, size_t index) {
    const struct survey *survey = source->survey;
    struct scoped_rule other = {
        rule->line, {.run = (int32_t)survey->runs.count - 1, .position = (int32_t)index}};
    if (index < survey->rule_scopes.count)
        other.scope = survey->rule_scopes.items[index];
    other.scope.run = history_map_run(source, other.scope.run);
    other.scope.nodes = rule->scope.nodes;
    if (compare_rules(&other, rule) > 0)
        *rule = other;
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (source->identities[i] >= 0 &&
            survey_rule_covers_node(survey, index, (size_t)survey->gpus[i].node_index))
            string_table_add(
                &rule->scope.nodes,
                registry->nodes.strings[registry->identities.items[source->identities[i]].node]);
}

void history_merge_rules(const struct merge_request *request, const struct gpu_registry *registry,
                         struct survey *merged) {
    struct string_table lines = {};
    for (size_t i = 0; i < request->input_count; i++)
        for (size_t k = 0; k < request->inputs[i].survey->rules.count; k++)
            string_table_add(&lines, request->inputs[i].survey->rules.strings[k]);
    if (!registry) {
        survey_set_rules(merged, lines);
        return;
    }
    VECTOR(struct scoped_rule) rules = {};
    for (size_t i = 0; i < lines.count; i++) {
        struct scoped_rule *rule =
            VECTOR_PUSH(&rules, (struct scoped_rule){lines.strings[i], {.run = -1}});
        VECTOR_FOR_EACH (source, &registry->sources) {
            int32_t index = string_table_find(&source->survey->rules, rule->line);
            if (index >= 0)
                extend_rule(rule, registry, source, (size_t)index);
        }
    }
    VECTOR_SORT(&rules, compare_rules);
    VECTOR_FOR_EACH (rule, &rules)
        if (rule->scope.nodes.count) {
            string_table_add(&merged->rules, rule->line);
            VECTOR_PUSH(&merged->rule_scopes, rule->scope);
        }
    VECTOR_FREE(&rules);
    string_table_free(&lines);
}
