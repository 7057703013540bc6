/* Compares losses with their thresholds. */
#include "verdict/grade.h"

#include "base/order.h"

/* Copies within device memory reach 0.89 to 0.90 of its peak, where reads and writes reach 0.96. */
constexpr float COPY_RETEST_FACTOR = 0.925f;

static float get_upper_loss(const struct deviation *deviation) {
    return deviation->reference.upper - deviation->observation.log_rate;
}

bool grade_fails_with_evidence(const struct deviation *deviation) {
    float ratio = deviation_get_rule(deviation)->evidence_ratio;
    return ratio > 0 && deviation->scope != SCOPE_FLEET &&
           (deviation->severity ||
            (deviation->reference.basis != BASIS_LIMIT && deviation->reference.max_severity &&
             get_upper_loss(deviation) > -logf(ratio)));
}

bool grade_is_retest_candidate(const struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    const struct rule *rule = deviation_get_rule(deviation);
    bool is_copy = rule->component == COMPONENT_MEMORY && observation->mode->counted == 2;
    return deviation->reference.basis == BASIS_LIMIT &&
           observation->value < rule->limit_ratios.retest * (is_copy ? COPY_RETEST_FACTOR : 1) *
                                    observation->limit.value;
}

/* Whether the deviation is used to grade a host link over all its modes. */
static bool is_link_mode(const struct deviation *deviation) {
    return deviation_get_rule(deviation)->noise->is_shared_link &&
           (deviation->reference.basis == BASIS_BASELINE ||
            deviation->reference.basis == BASIS_COHORT);
}

static enum severity limit_severity(enum severity severity, const struct reference *reference) {
    return severity < reference->max_severity ? severity : reference->max_severity;
}

void grade_observation(struct evaluation *evaluation, const struct observation *observation,
                       struct reference reference, enum scope scope) {
    struct deviation deviation = {*observation, reference, .scope = scope,
                                  .owner = observation->gpu_index};
    if (reference.basis == BASIS_LIMIT)
        deviation.observation.metric = observation->limit_metric;
    float loss = deviation_get_loss(&deviation);
    deviation.severity = limit_severity(loss > reference.fail_loss   ? SEVERITY_FAIL
                                        : loss > reference.warn_loss ? SEVERITY_WARN
                                                                     : SEVERITY_NONE,
                                        &reference);
    if (deviation.severity || is_link_mode(&deviation) || grade_fails_with_evidence(&deviation) ||
        grade_is_retest_candidate(&deviation))
        VECTOR_PUSH(&evaluation->deviations, deviation);
}

static uint64_t get_size(const struct deviation *deviation) {
    const struct series *series = deviation->observation.series;
    return series->sizes[deviation->observation.batch % series->size_count];
}

static bool are_comparable(const struct deviation *a, const struct deviation *b) {
    return is_link_mode(a) && is_link_mode(b) && a->reference.basis == b->reference.basis &&
           a->scope == b->scope && get_size(a) == get_size(b);
}

/* Returns the deviation's loss from the link's upper reference in its direction. A copy engine
 * should carry at least what a kernel does, so a kernel's reference also counts for it. */
static float get_link_loss(struct deviation_span link, const struct deviation *link_deviation) {
    float upper = link_deviation->reference.upper;
    VECTOR_FOR_EACH (other, &link)
        if (link_deviation->observation.metric == METRIC_HOST_COPY &&
            are_comparable(link_deviation, other) &&
            other->observation.mode->target == link_deviation->observation.mode->target)
            upper = fmaxf(upper, other->reference.upper);
    return upper - link_deviation->observation.log_rate;
}

/* Noise affects the modes unevenly, while a narrow or slow link affects them all, in both
 * directions. The link's loss is therefore the minimum over its modes. */
static enum severity grade_link_over_all_modes(struct deviation_span link,
                                               const struct deviation *link_deviation) {
    float min_loss = INFINITY;
    unsigned directions = 0;
    VECTOR_FOR_EACH (other, &link)
        if (are_comparable(link_deviation, other)) {
            min_loss = fminf(min_loss, get_link_loss(link, other));
            directions |= other->observation.mode->target == MEMORY_DEVICE ? 1 : 2;
        }
    if (directions != 3 || min_loss <= -logf(ALL_MODES_WARN_RATIO))
        return SEVERITY_NONE;
    return min_loss > -logf(ALL_MODES_FAIL_RATIO) ? SEVERITY_FAIL : SEVERITY_WARN;
}

static void grade_link(struct deviation_span link) {
    VECTOR_FOR_EACH (deviation, &link) {
        if (!is_link_mode(deviation) ||
            (!deviation->severity && get_link_loss(link, deviation) <= -logf(ALL_MODES_WARN_RATIO)))
            continue;
        enum severity severity =
            limit_severity(grade_link_over_all_modes(link, deviation), &deviation->reference);
        deviation->severity = severity > deviation->severity ? severity : deviation->severity;
        /* If most of the cohort is equally slow, the upper reference applies. */
        if (deviation->severity && deviation_get_loss(deviation) < get_upper_loss(deviation) / 2) {
            deviation->reference.typical = deviation->reference.upper;
            deviation->reference.is_upper = true;
        }
    }
}

int grade_compare_precedence(const void *first, const void *second) {
    const struct deviation *a = first, *b = second;
    ORDER_BY(b->severity, a->severity);
    ORDER_BY(deviation_can_fail(b), deviation_can_fail(a));
    ORDER_BY(a->action, b->action);
    ORDER_BY(deviation_get_rule(a)->rank, deviation_get_rule(b)->rank);
    ORDER_BY(a->reference.basis, b->reference.basis);
    ORDER_BY(deviation_get_loss(b), deviation_get_loss(a));
    ORDER_BY(a->observation.batch, b->observation.batch);
    ORDER_BY(a->observation.target, b->observation.target);
    return 0;
}

static int compare_subjects(const void *first, const void *second) {
    const struct deviation *a = first, *b = second;
    ORDER_BY(deviation_get_rule(a)->component, deviation_get_rule(b)->component);
    ORDER_BY(a->observation.node_index, b->observation.node_index);
    ORDER_BY(a->owner, b->owner);
    return 0;
}

void grade_finish_deviations(struct evaluation *evaluation) {
    deviation_vector *deviations = &evaluation->deviations;
    VECTOR_SORT(deviations, compare_subjects);
    for (size_t first = 0, end = 0; first < deviations->count; first = end) {
        while (end < deviations->count &&
               !compare_subjects(&deviations->items[first], &deviations->items[end]))
            end++;
        grade_link((struct deviation_span){deviations->items + first, end - first});
    }
}
