/* The survey in memory; docs/format.md describes it on disk. An unknown real number is NaN. */
#pragma once

#include "base/string_table.h"
#include "base/vector.h"
#include "model/finding.h"
#include "model/runs.h"
#include "model/series.h"

enum { FORMAT_VERSION = 1 };

/* Provenance: a root attribute of the file. */
struct attribute {
    char *name, *value;
};

/* The nodes that a stored rule applies to, and its position among the rules of all runs. */
struct rule_scope {
    struct string_table nodes;
    int32_t run;      /* the latest run that has the rule, as an index into survey.runs; or -1 */
    int32_t position; /* in that run's rules */
};

struct survey {
    bool complete, simulated, shared_gpus;
    bool has_verdict; /* `findings` holds a verdict */
    VECTOR(struct attribute) attributes;
    double file_time; /* when the file that it was read from was modified, in s since 1970; or 0 */
    struct gpu_record *gpus;
    size_t gpu_count;
    struct series **series;
    size_t series_count;
    struct string_table reasons; /* why measurements have no samples; entry 0 is "" */
    struct finding *findings;
    size_t finding_count;
    struct coverage_gap *coverage_gaps;
    size_t coverage_gap_count;
    struct string_table rules;             /* the lines of the site's rules */
    VECTOR(struct rule_scope) rule_scopes; /* [rule]; empty if all rules cover every node */
    struct string_table peer_groups;       /* a description of each; see groups.h */
    VECTOR(char *) group_advice;           /* [peer group], or empty; only written to the file */
    size_t *nodes; /* the first GPU index of each node; set by survey_index_nodes */
    size_t node_count;

    /* The stored baseline evidence, or nullptr; see history/baseline.h. Owned, and summarized
     * together with this survey. */
    struct survey *baseline;
    size_t source_node_count; /* of a stored baseline: its node count before pruning; else 0 */

    /* Only a merged survey has these. Its GPUs and series above are the latest view of its runs. */
    run_vector runs;         /* oldest first */
    struct run_log *run_log; /* owned, or nullptr */
    /* Owned, or nullptr. A "GPU" of these two is one GPU in one of `runs`: the records that the
     * latest view is derived from, and the results that are still in effect but are not in that
     * view. */
    struct survey *earlier_records, *earlier_results;
};

/* Creates a survey of `gpu_count` records in which everything is unknown. */
struct survey *survey_new(size_t gpu_count);
/* Accepts nullptr. */
void survey_free(struct survey *survey);

/* Numbers the nodes in order of first appearance. Call it once the records have their node names.
 */
void survey_index_nodes(struct survey *survey);

/* Stores a sanitized copy of `value`. */
void survey_set_attribute(struct survey *survey, const char *name, const char *value);
/* "" if there is none. */
const char *survey_get_attribute(const struct survey *survey, const char *name);

/* The index of `reason` in survey.reasons, to which it is added if new. */
int32_t survey_add_reason(struct survey *survey, const char *reason);

/* Frees the findings and the coverage gaps. */
void survey_clear_verdict(struct survey *survey);

/* The index in survey.runs of the run that made a measurement; -1 in a survey of one run. */
static inline int32_t survey_get_run(const struct survey *survey, const struct series *series,
                                     size_t measurement) {
    return series->run && series->run[measurement] >= 0
               ? series->run[measurement]
               : survey->gpus[measurement / series_count_gpu_measurements(series)].run;
}

/* Removes the runs that nothing in `survey` refers to, and renumbers the rest. */
void survey_drop_unused_runs(struct survey *survey);

/* Appends a series with the shape of `shape`; see series_new. */
struct series *survey_add_series(struct survey *survey, const struct series *shape);
struct series *survey_find_series(const struct survey *survey, const char *name);
/* Whether a GPU has a successful measurement in any series. */
bool survey_has_result(const struct survey *survey, size_t gpu_index);

/* Replaces all rules by `lines`, which then cover every node. Takes ownership of `lines`. */
void survey_set_rules(struct survey *survey, struct string_table lines);
/* Whether `survey->rules.strings[rule_index]` applies to a node. In a merged survey a rule applies
 * only to the nodes of the files that stored it. */
bool survey_rule_covers_node(const struct survey *survey, size_t rule_index, size_t node_index);
