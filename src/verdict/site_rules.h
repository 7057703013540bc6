/* A site's rules: floors and requirements from a contract, and causes that it accepts. See
 * docs/verdict.md. */
#pragma once

#include "model/gpu_partition.h"
#include "verdict/site_rule_parser.h"

/* The rules that a survey holds. */
struct site_rules {
    const struct survey *survey;
    struct site_rule *items; /* one for each of the survey's lines */
    float *floors;           /* [node][series]; nullptr if there is none */
    int32_t *requirements;   /* [node][spec_field]: 1 + a rule index, or 0; likewise */
};

/* A line that does not parse has no effect. `survey` must outlive the result. */
struct site_rules site_rules_make(const struct survey *survey);
void site_rules_free(struct site_rules *rules);

/* Returns whether a rule names the node, and came with a survey of it. */
bool site_rules_cover_node(const struct site_rules *rules, size_t rule_index, size_t node_index);

/* Returns a node's floor in a series, in GB/s, or 0. */
float site_rules_get_floor(const struct site_rules *rules, size_t node_index, size_t series_index);

/* Returns the index of the last `require` rule for a node's field, or -1. */
int32_t site_rules_find_requirement(const struct site_rules *rules, size_t node_index,
                                    enum spec_field field);

/* Returns the line of the first rule that accepts `cause` on all `nodes`, or nullptr. An empty
 * `nodes` means all nodes of the survey. */
const char *site_rules_find_acceptance(const struct site_rules *rules, enum cause cause,
                                       struct index_span nodes);
