/* Finds the rules that apply to each node. */
#include "verdict/site_rules.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/hostlist.h"

bool site_rules_cover_node(const struct site_rules *rules, size_t rule_index, size_t node_index) {
    const struct survey *survey = rules->survey;
    return rules->items[rule_index].nodes &&
           survey_rule_covers_node(survey, rule_index, node_index) &&
           hostlist_matches(rules->items[rule_index].nodes,
                            survey->gpus[survey->nodes[node_index]].node);
}

/* A later rule replaces an earlier one. */
static void set_floors(struct site_rules *rules, size_t rule_index) {
    const struct survey *survey = rules->survey;
    const struct site_rule *rule = &rules->items[rule_index];
    bool *is_named = alloc_zeroed(survey->series_count, sizeof *is_named);
    for (size_t i = 0; i < survey->series_count; i++)
        is_named[i] =
            !survey->series[i]->latency && site_rule_has_mode(rule, survey->series[i]->name);
    if (!rules->floors)
        rules->floors = alloc_zeroed(survey->node_count * survey->series_count, sizeof(float));
    for (size_t node_index = 0; node_index < survey->node_count; node_index++) {
        if (!site_rules_cover_node(rules, rule_index, node_index))
            continue;
        for (size_t i = 0; i < survey->series_count; i++)
            if (is_named[i])
                rules->floors[node_index * survey->series_count + i] = (float)rule->floor;
    }
    free(is_named);
}

static void set_requirement(struct site_rules *rules, size_t rule_index) {
    size_t node_count = rules->survey->node_count;
    enum spec_field field = rules->items[rule_index].requirement->field;
    if (!rules->requirements)
        rules->requirements = alloc_zeroed(node_count * SPEC_FIELD_COUNT, sizeof(int32_t));
    for (size_t node_index = 0; node_index < node_count; node_index++)
        if (site_rules_cover_node(rules, rule_index, node_index))
            rules->requirements[node_index * SPEC_FIELD_COUNT + field] = (int32_t)rule_index + 1;
}

struct site_rules site_rules_make(const struct survey *survey) {
    struct site_rules rules = {.survey = survey,
                               .items = alloc_zeroed(survey->rules.count, sizeof *rules.items)};
    for (size_t i = 0; i < survey->rules.count; i++) {
        struct error ignored;
        if (!site_rule_parse(survey->rules.strings[i], &rules.items[i], &ignored))
            site_rule_free(&rules.items[i]);
        else if (rules.items[i].modes)
            set_floors(&rules, i);
        else if (rules.items[i].requirement)
            set_requirement(&rules, i);
    }
    return rules;
}

void site_rules_free(struct site_rules *rules) {
    for (size_t i = 0; i < rules->survey->rules.count; i++)
        site_rule_free(&rules->items[i]);
    free(rules->items);
    free(rules->floors);
    free(rules->requirements);
}

float site_rules_get_floor(const struct site_rules *rules, size_t node_index, size_t series_index) {
    return rules->floors ? rules->floors[node_index * rules->survey->series_count + series_index]
                         : 0;
}

int32_t site_rules_find_requirement(const struct site_rules *rules, size_t node_index,
                                    enum spec_field field) {
    return rules->requirements ? rules->requirements[node_index * SPEC_FIELD_COUNT + field] - 1
                               : -1;
}

const char *site_rules_find_acceptance(const struct site_rules *rules, enum cause cause,
                                       struct index_span nodes) {
    size_t node_count = nodes.count ? nodes.count : rules->survey->node_count;
    for (size_t i = 0; i < rules->survey->rules.count; i++) {
        bool is_accepted = rules->items[i].causes >> cause & 1;
        for (size_t k = 0; is_accepted && k < node_count; k++)
            is_accepted = site_rules_cover_node(rules, i, nodes.count ? nodes.items[k] : k);
        if (is_accepted)
            return rules->survey->rules.strings[i];
    }
    return nullptr;
}
