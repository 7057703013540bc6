/* Runs the stages on each view of a survey, and forms the union of their findings. */
#include "verdict/verdict.h"

#include <string.h>

#include "base/order.h"
#include "history/views.h"
#include "verdict/aggregate.h"
#include "verdict/coverage.h"
#include "verdict/detectors/acceptance.h"
#include "verdict/detectors/collectives.h"
#include "verdict/detectors/connectivity.h"
#include "verdict/detectors/faults.h"
#include "verdict/detectors/health.h"
#include "verdict/detectors/nvlink_domain.h"
#include "verdict/detectors/scan.h"
#include "verdict/detectors/unsteady.h"
#include "verdict/diagnose.h"
#include "verdict/format.h"
#include "verdict/reference.h"

static void run_stages(struct evaluation *evaluation) {
    reference_compare_observations(evaluation);
    /* These detectors find causes, which suppress the losses that they explain. */
    health_detect_faults(evaluation);
    faults_detect_from_statuses(evaluation);
    scan_detect_slow_regions(evaluation);
    connectivity_detect_endpoints(evaluation);
    for (enum component component = 0; component < COMPONENT_NODE_COLLECTIVE; component++)
        diagnose_component(evaluation, component);
    /* These detectors find faults that no single GPU explains. */
    unsteady_detect_dispersion(evaluation);
    collectives_detect(evaluation);
    connectivity_detect_fabric(evaluation);
    for (enum component component = COMPONENT_NODE_COLLECTIVE; component < COMPONENT_COUNT;
         component++)
        diagnose_component(evaluation, component);
    health_detect_hidden_ports(evaluation);
    nvlink_domain_attribute_faults(evaluation);
    aggregate_findings(evaluation);
    acceptance_detect_violations(evaluation);
}

/* The findings of all evaluations so far, with the index of the first for each subject and cause.
 */
struct finding_union {
    finding_vector findings;
    struct string_table keys;
    index_vector indices; /* [key] */
};

/* A loss without evidence is the same finding whatever it was compared with. */
static char *format_union_key(const struct pending_finding *pending,
                              const struct finding *finding) {
    return string_format("%s\t%s\t%d", finding->node, finding->gpu,
                         pending->cause == CAUSE_REGRESSED && *finding->node ? CAUSE_SLOW
                                                                             : pending->cause);
}

static void add_to_union(struct finding_union *all, const struct evaluation *evaluation) {
    size_t previous_key_count = all->keys.count;
    VECTOR_FOR_EACH (pending, &evaluation->findings) {
        struct finding finding = format_finding(evaluation, pending);
        size_t key =
            (size_t)string_table_add_owned(&all->keys, format_union_key(pending, &finding));
        if (key == all->indices.count)
            VECTOR_PUSH(&all->indices, all->findings.count);
        if (key >= previous_key_count) {
            VECTOR_PUSH(&all->findings, finding);
            continue;
        }
        struct finding *existing = &all->findings.items[all->indices.items[key]], dropped = finding;
        if (finding.severity > existing->severity ||
            (finding.action == ACTION_DRAIN && existing->action != ACTION_DRAIN)) {
            dropped = *existing;
            *existing = finding;
        }
        finding_free(&dropped);
    }
}

static int compare_findings(const void *first, const void *second) {
    const struct finding *a = first, *b = second;
    ORDER_BY(b->severity, a->severity);
    int order = strverscmp(a->node, b->node);
    order = order ? order : strcmp(a->cause, b->cause);
    order = order ? order : strcmp(a->gpu, b->gpu);
    return order ? order : strcmp(a->evidence, b->evidence);
}

struct verdict verdict_evaluate(const struct survey *survey, const struct survey *baseline) {
    /* A further baseline only adds findings. */
    const struct survey *baselines[] = {survey->baseline ? survey->baseline : baseline, baseline};
    size_t baseline_count = survey->baseline && baseline ? 2 : 1;
    survey_views views = history_make_views(survey);
    struct finding_union all = {};
    struct verdict verdict = {};
    for (size_t view = 0; view < views.count; view++)
        for (size_t i = 0; i < baseline_count; i++) {
            struct evaluation evaluation;
            evaluation_init(&evaluation, views.items[view], baselines[i]);
            run_stages(&evaluation);
            if (view == 0 && i + 1 == baseline_count) {
                coverage_list_gaps(&evaluation, &verdict.coverage_gaps);
                verdict.expected = evaluation.expected;
                evaluation.expected = nullptr;
            }
            acceptance_apply_strict(&evaluation, &verdict.coverage_gaps);
            add_to_union(&all, &evaluation);
            evaluation_free(&evaluation);
        }
    history_free_views(&views);
    verdict.findings = all.findings;
    VECTOR_SORT(&verdict.findings, compare_findings);
    string_table_free(&all.keys);
    VECTOR_FREE(&all.indices);
    return verdict;
}

void verdict_update_survey(struct survey *survey, const struct survey *baseline) {
    struct verdict verdict = verdict_evaluate(survey, baseline);
    survey_clear_verdict(survey);
    survey->findings = verdict.findings.items;
    survey->finding_count = verdict.findings.count;
    survey->coverage_gaps = verdict.coverage_gaps.items;
    survey->coverage_gap_count = verdict.coverage_gaps.count;
    survey->has_verdict = true;
    for (size_t i = 0; verdict.expected && i < survey->series_count; i++) {
        struct series *series = survey->series[i];
        bool is_per_endpoint = series->target_kind == TARGET_ROUND;
        float **expected =
            is_per_endpoint ? &series->best_expected : &series->aux_metrics[AUX_EXPECTED];
        free(*expected);
        *expected = verdict.expected[i];
    }
    free(verdict.expected);
}

bool verdict_has_passed(const struct survey *survey) {
    for (size_t i = 0; i < survey->finding_count; i++)
        if (survey->findings[i].severity == SEVERITY_FAIL)
            return false;
    return survey->has_verdict && survey->complete;
}

bool verdict_validate_baseline(bool is_simulated, const struct survey *baseline,
                               struct error *err) {
    return baseline->simulated == is_simulated ||
           error_set(err,
                     "the baseline is %s and the survey is %s; simulated and real results are "
                     "never mixed",
                     is_simulated ? "real" : "simulated", is_simulated ? "simulated" : "real");
}
