/* The state of one evaluation: one view of a survey against at most one baseline. */
#pragma once

#include "history/baseline.h"
#include "verdict/metrics/endpoint.h"
#include "verdict/site_rules.h"

typedef VECTOR(size_t) index_vector;

/* A finding before it is aggregated and formatted. */
struct pending_finding {
    enum cause cause;
    enum severity severity;
    enum action action;
    enum scope scope;
    enum component component;
    size_t gpu_index;                  /* with SCOPE_NODE, the node's first; or NO_INDEX */
    const struct gpu_record *lost_gpu; /* of the baseline, if it is about one */
    const struct gpu_record *peer;     /* the other endpoint of a faulty link, or nullptr */
    index_vector nodes;                /* with SCOPE_GROUP; an index may repeat */
    struct string_table modes, slots;
    /* Either is absent if its metric is METRIC_NONE. The second is of another component. */
    struct deviation primary, secondary;
    struct evidence evidence;
    bool has_residual_loss;  /* an accepted cause explains only part of the loss */
    bool is_below_cohort;    /* comparable GPUs do not have it */
    bool has_hidden_hops;    /* its only reference is the theoretical peak, which may be too high */
    bool is_escalated;       /* a warning that --strict made a failure */
    const char *accepted_by; /* the line of a site's rule, or nullptr */
    size_t shared_count;     /* with SCOPE_FLEET: the GPUs or hosts that have it, or 0 */
    uint64_t fault_size_bytes; /* see struct recheck_requirements */
    size_t next_number;        /* 1 + the index of the GPU's next finding, or 0 */
};

struct gpu_state {
    unsigned measured, evaluated; /* bit (1 << component) */
    float max_link_rate;          /* GB/s that its host link carried */
    size_t first_finding_number;  /* 1 + an index into `findings`, or 0 */
    bool has_network_fault;       /* an outage or error, which makes its rates meaningless */
    bool is_network_excluded; /* that, or a finding: its pairs are no evidence about their partners
                               */
};

struct evaluation {
    const struct survey *survey;
    struct string_table cohort_ids;
    struct inventory inventory;
    struct site_rules site_rules;
    struct gpu_state *gpus; /* [gpu] */
    /* The NIC rounds of the first mode between pairs of nodes; `items` is nullptr without one. */
    struct endpoint_table endpoints;

    const struct survey *baseline; /* or nullptr, and then the next three are empty */
    struct inventory baseline_inventory;
    struct baseline_match match;
    struct string_table compared_modes, uncompared_modes;

    deviation_vector deviations;
    VECTOR(struct pending_finding) findings;
    float **expected; /* [series][measurement], or between nodes [series][gpu][direction] */
};

/* Both surveys must be summarized and outlive the evaluation. `baseline` may be nullptr. */
void evaluation_init(struct evaluation *evaluation, const struct survey *survey,
                     const struct survey *baseline);
void evaluation_free(struct evaluation *evaluation);

/* Returns the baseline's record of a GPU, or of the one that it replaced; or nullptr. */
const struct gpu_record *evaluation_get_baseline_gpu(const struct evaluation *evaluation,
                                                     size_t gpu_index);

/* One kind of software or firmware whose version differs from the baseline's. */
struct version_change {
    const char *name, *previous, *current;
};
enum { MAX_VERSION_CHANGES = 4 };
/* Fills `changes` for a GPU, and returns their number. */
size_t evaluation_list_version_changes(const struct evaluation *evaluation, size_t gpu_index,
                                       struct version_change changes[MAX_VERSION_CHANGES]);

/* Takes ownership of a finding, gives it the catalogue's cause and action where it has none, and
 * applies the site's rules to it. The result is valid until the next finding is added. */
struct pending_finding *evaluation_add_finding(struct evaluation *evaluation,
                                               struct pending_finding finding);

/* Adds a finding that has evidence but no deviation: about a GPU or, with NO_INDEX, about the
 * survey. */
struct pending_finding *evaluation_report(struct evaluation *evaluation, size_t gpu_index,
                                          struct evidence evidence);

/* The same about an endpoint, in the mode of `series`, which may be nullptr. */
struct pending_finding *evaluation_report_endpoint(struct evaluation *evaluation, size_t gpu_index,
                                                   const struct series *series,
                                                   struct evidence evidence);

/* The same about a group of nodes, which it takes from `*nodes`. Returns nullptr if it is empty. */
struct pending_finding *evaluation_report_group(struct evaluation *evaluation, index_vector *nodes,
                                                const struct series *series,
                                                struct evidence evidence);

void evaluation_free_finding(struct pending_finding *finding);

/* Declares `finding` as each finding so far of a GPU, and of its host if it is the node's first. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `finding` is a declarator */
#define FOR_EACH_GPU_FINDING(finding, evaluation, gpu_index)                                       \
    for (auto finding = evaluation_get_finding(                                                    \
             evaluation, (evaluation)->gpus[gpu_index].first_finding_number);                      \
         finding; finding = evaluation_get_finding(evaluation, finding->next_number))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct pending_finding *evaluation_get_finding(const struct evaluation *evaluation,
                                                             size_t number) {
    return number ? &evaluation->findings.items[number - 1] : nullptr;
}
