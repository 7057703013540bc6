/* Gives each deviation its cause, drops the secondary ones, and makes one finding for each subject.
 */
#include "verdict/diagnose.h"

#include "base/order.h"
#include "verdict/attribute.h"
#include "verdict/evidence.h"
#include "verdict/grade.h"

/* The lowest ratio of the reference that an accepted cause excuses if its evidence gives no ratio,
 * as an error counter does not. Data that is staged through host memory keeps about this much. */
constexpr float MIN_EXPLAINED_RATIO = 0.25f;

/* ---- Diagnosis ---- */

static enum cause get_default_cause(const struct deviation *deviation) {
    enum cause cause = deviation_get_rule(deviation)->cause;
    bool is_regression = deviation->reference.basis == BASIS_BASELINE &&
                         (cause == CAUSE_SLOW || deviation->scope == SCOPE_FLEET ||
                          deviation_get_rule(deviation)->component == COMPONENT_COLLECTIVE);
    return is_regression ? CAUSE_REGRESSED : cause;
}

static void find_cause(const struct evaluation *evaluation, struct deviation *deviation,
                       struct deviation_span node) {
    deviation->cause = get_default_cause(deviation);
    bool may_fail = grade_fails_with_evidence(deviation);
    if (deviation->scope == SCOPE_FLEET || deviation_get_rule(deviation)->evidence_kind ||
        !(deviation->severity || may_fail))
        return;
    struct evidence evidence = evidence_explain(evaluation, deviation, node);
    if (evidence_catalogue[evidence.kind].cause)
        deviation->cause = evidence_catalogue[evidence.kind].cause;
    if (may_fail && evidence.confirms_loss)
        deviation->severity = SEVERITY_FAIL;
}

/* ---- Suppression ---- */

/* Returns the largest loss that a finding's evidence explains, allowing for noise. */
static float get_explained_loss(const struct pending_finding *finding) {
    if (finding->evidence.explained_ratio > 0)
        return -logf(finding->evidence.explained_ratio * SINGLE_MODE_FAIL_RATIO);
    bool is_rate = finding->primary.observation.metric &&
                   !deviation_get_rule(&finding->primary)->evidence_kind;
    return is_rate && finding->cause != CAUSE_BUSY ? 2 * deviation_get_loss(&finding->primary)
                                                   : INFINITY;
}

/* A finding suppresses a more severe deviation only as far as it explains that loss. So does a
 * warning against a loss of the whole survey, since a large fleet always has some warning. */
static bool does_suppress(const struct pending_finding *finding,
                          const struct deviation *deviation) {
    const struct suppression *suppression = &deviation_get_rule(deviation)->suppressed_by;
    bool is_listed_cause = suppression->causes >> finding->cause & 1;
    if (!is_listed_cause && !(suppression->components >> finding->component & 1))
        return false;
    /* Other warnings, such as that of a cleared Xid, say nothing about a rate. */
    bool affects_rate = is_listed_cause || finding->component || finding->cause == CAUSE_BUSY ||
                        finding->evidence.explained_ratio > 0;
    enum severity min_severity = affects_rate && suppression->range != SUPPRESS_ON_SURVEY
                                     ? deviation->severity
                                     : SEVERITY_FAIL;
    return finding->severity >= min_severity ||
           (affects_rate && deviation_get_loss(deviation) <= get_explained_loss(finding));
}

static struct pending_finding *find_suppressor(const struct evaluation *evaluation,
                                               const struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    auto range = deviation_get_rule(deviation)->suppressed_by.range;
    if (range == SUPPRESS_ON_SURVEY)
        VECTOR_FOR_EACH (finding, &evaluation->findings)
            if (does_suppress(finding, deviation))
                return finding;
    /* A fault of one GPU cannot explain a cohort-wide loss. */
    if (deviation->scope == SCOPE_FLEET)
        return nullptr;
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, observation->node_index) {
        bool is_involved = range == SUPPRESS_ON_NODE || gpu_index == observation->gpu_index ||
                           (int32_t)gpu_index == observation->partner;
        FOR_EACH_GPU_FINDING (finding, evaluation, gpu_index)
            if ((is_involved || finding->scope == SCOPE_NODE) && does_suppress(finding, deviation))
                return finding;
    }
    return nullptr;
}

/* A site's floor is never suppressed. The suppressing finding lists the modes of its own GPU. */
static void suppress(struct evaluation *evaluation, struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    enum component component = deviation_get_rule(deviation)->component;
    struct gpu_state *state = &evaluation->gpus[observation->gpu_index];
    if (component == COMPONENT_NETWORK && deviation->scope != SCOPE_FLEET &&
        state->has_network_fault)
        deviation->severity = SEVERITY_NONE;
    struct pending_finding *suppressor =
        deviation->severity && deviation->reference.basis != BASIS_FLOOR
            ? find_suppressor(evaluation, deviation)
            : nullptr;
    if (!suppressor)
        return;
    deviation->severity = SEVERITY_NONE;
    state->is_network_excluded |= component == COMPONENT_NETWORK;
    if (component <= COMPONENT_ADVISORY && suppressor->scope == SCOPE_GPU)
        string_table_add(&suppressor->modes, observation->series->name);
}

/* ---- Findings ---- */

/* The deviations of a fleet, and those of a group that are equally severe, are one subject. */
static int compare_subjects(const struct deviation *a, const struct deviation *b) {
    ORDER_BY(!a->severity, !b->severity);
    ORDER_BY(b->scope, a->scope);
    if (a->scope == SCOPE_GROUP)
        ORDER_BY(b->severity, a->severity);
    else if (a->scope != SCOPE_FLEET)
        ORDER_BY(a->owner, b->owner);
    return 0;
}

static int compare_for_reporting(const void *first, const void *second) {
    int order = compare_subjects(first, second);
    return order ? order : grade_compare_precedence(first, second);
}

/* Where a virtual machine hides the hops above a GPU, one of them may be narrower by design. */
static bool has_hidden_hops(const struct evaluation *evaluation,
                            const struct deviation *deviation) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[deviation->owner];
    return deviation_get_rule(deviation)->component == COMPONENT_HOST_LINK &&
           deviation->cause == CAUSE_SLOW && deviation->reference.basis == BASIS_LIMIT &&
           gpu->path.is_complete != 1 && gpu->host_link != LINK_NVLINK;
}

static struct pending_finding make_finding(const struct evaluation *evaluation,
                                           struct deviation_span subject) {
    const struct deviation *primary = subject.items;
    const struct observation *observation = &primary->observation;
    const struct gpu_record *gpus = evaluation->survey->gpus;
    struct pending_finding finding = {.cause = primary->cause,
                                      .severity = primary->severity,
                                      .action = primary->action,
                                      .scope = primary->scope,
                                      .component = deviation_get_rule(primary)->component,
                                      .gpu_index = primary->owner,
                                      .primary = *primary,
                                      .has_hidden_hops = has_hidden_hops(evaluation, primary)};
    if (primary->scope <= SCOPE_NODE)
        finding.evidence = evidence_explain(evaluation, primary, subject);
    if (primary->cause == CAUSE_PEER_LINK)
        finding.peer = &gpus[primary->owner == observation->gpu_index ? (size_t)observation->partner
                                                                      : observation->gpu_index];
    VECTOR_FOR_EACH (deviation, &subject) {
        const struct observation *member = &deviation->observation;
        if (member->mode)
            string_table_add(&finding.modes, member->series       ? member->series->name
                                             : member->mode->name ? member->mode->name
                                                                  : "");
        if (primary->scope == SCOPE_GROUP)
            VECTOR_PUSH(&finding.nodes, (size_t)member->node_index);
        if (primary->scope == SCOPE_GROUP && finding.component == COMPONENT_NETWORK)
            string_table_add_owned(&finding.slots,
                                   string_format("%d", gpus[member->gpu_index].slot));
        /* A cohort that is far faster shows that no hidden hop is narrower by design. */
        if (deviation->reference.basis == BASIS_COHORT &&
            deviation->reference.upper - member->log_rate > -logf(GROSS_LOSS_RATIO))
            finding.has_hidden_hops = false;
        finding.is_below_cohort |=
            deviation->reference.basis == BASIS_COHORT && deviation->severity == primary->severity;
    }
    return finding;
}

/* An accepted cause suppresses only the loss that it explains. */
static void report_residual_loss(struct evaluation *evaluation,
                                 const struct pending_finding *accepted,
                                 struct deviation_span subject) {
    float ratio = accepted->evidence.explained_ratio;
    /* Other processes can take any fraction of a healthy GPU. */
    if (!(ratio > 0) && accepted->cause == evidence_catalogue[accepted->evidence.kind].cause &&
        accepted->cause != CAUSE_BUSY)
        ratio = MIN_EXPLAINED_RATIO;
    VECTOR_FOR_EACH (deviation, &subject) {
        if (deviation->severity != SEVERITY_FAIL || deviation_get_rule(deviation)->evidence_kind ||
            !(ratio > 0) || deviation_get_loss(deviation) <= -logf(ratio * SINGLE_MODE_FAIL_RATIO))
            continue;
        struct deviation residual = *deviation;
        residual.cause = get_default_cause(deviation);
        residual.reference.typical += logf(ratio);
        struct pending_finding finding =
            make_finding(evaluation, (struct deviation_span){&residual, 1});
        finding.has_residual_loss = true;
        finding.has_hidden_hops = false;
        evaluation_add_finding(evaluation, finding);
        return;
    }
}

static void report_subject(struct evaluation *evaluation, struct deviation_span subject) {
    struct pending_finding added =
        *evaluation_add_finding(evaluation, make_finding(evaluation, subject));
    if (added.accepted_by)
        report_residual_loss(evaluation, &added, subject);
    /* A link can have both a reduced width and a reduced generation. */
    struct evidence generation =
        added.evidence.kind == EVIDENCE_LINK_WIDTH
            ? evidence_find(evaluation, added.gpu_index, CAUSE_LINK_GEN, subject.items)
            : (struct evidence){};
    if (generation.kind) {
        struct pending_finding finding = make_finding(evaluation, subject);
        finding.cause = CAUSE_LINK_GEN;
        finding.evidence = generation;
        evaluation_add_finding(evaluation, finding);
    }
}

void diagnose_component(struct evaluation *evaluation, enum component component) {
    struct deviation_span all = {};
    VECTOR_FOR_EACH (deviation, &evaluation->deviations)
        if (deviation_get_rule(deviation)->component == component)
            all = (struct deviation_span){all.count ? all.items : deviation, all.count + 1};
    for (struct deviation_span node = {all.items, 0}; deviation_get_next_node(all, &node);)
        VECTOR_FOR_EACH (deviation, &node)
            find_cause(evaluation, deviation, node);
    VECTOR_FOR_EACH (deviation, &all)
        suppress(evaluation, deviation);
    attribute_deviations(evaluation, all);
    VECTOR_SORT(&all, compare_for_reporting);
    enum severity fleet_severity = SEVERITY_NONE;
    for (size_t first = 0, end = 0; first < all.count && all.items[first].severity; first = end) {
        const struct deviation *primary = &all.items[first];
        while (end < all.count && !compare_subjects(primary, &all.items[end]))
            end++;
        /* A group's deviation from the theoretical peak duplicates the fleet-wide deviation. */
        if (primary->scope != SCOPE_GROUP || primary->reference.basis != BASIS_LIMIT ||
            primary->severity > fleet_severity)
            report_subject(evaluation, (struct deviation_span){all.items + first, end - first});
        fleet_severity = primary->scope == SCOPE_FLEET ? primary->severity : fleet_severity;
    }
}
