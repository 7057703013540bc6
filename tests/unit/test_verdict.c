/* The verdict on synthetic fleets: injected faults, retests and baselines. */
#include <stdlib.h>

#include "base/alloc.h"
#include "bench/fleet.h"
#include "check.h"
#include "model/summary.h"

#include "verdict/retest.h"
#include "verdict/verdict.h"

static void add_retest(struct series *series, size_t measurement, const float *values) {
    size_t bytes = series->sample_count * sizeof *values;
    float *copy = memcpy(alloc_zeroed(bytes, 1), values, bytes);
    size_t batch = series_add_batch(series, measurement);
    memcpy(series->values + batch * series->sample_count, copy, bytes);
    free(copy);
}

static void evaluate_survey(struct survey *survey, const struct survey *baseline) {
    for (size_t i = 0; i < survey->series_count; i++)
        survey->series[i]->is_summarized = false;
    survey_summarize(survey);
    verdict_update_survey(survey, baseline);
}

static struct fleet make_healthy_fleet(const char *type, size_t gpu_count) {
    return fleet_make(&(struct fleet_spec){.seed = 7,
                                           .gpu_count = gpu_count,
                                           .type = type,
                                           .spread = 0.005,
                                           .omits_aux_metrics = true});
}

static float *get_samples(const struct series *series, size_t measurement) {
    return &series->values[measurement * series->sample_count];
}

static void scale_measurement(struct series *series, size_t measurement, float factor) {
    for (size_t i = 0; i < series->sample_count; i++)
        get_samples(series, measurement)[i] *= series->latency ? 1 / factor : factor;
}

static void scale_link(struct survey *survey, size_t first_gpu, size_t second_gpu, float factor) {
    for (size_t i = 0; i < survey->series_count; i++) {
        struct series *series = survey->series[i];
        if (series->target_kind == TARGET_PEER) {
            scale_measurement(
                series,
                series_get_index(series,
                                 (struct subject){first_gpu, (size_t)survey->gpus[second_gpu].slot},
                                 0, 0),
                factor);
            scale_measurement(
                series,
                series_get_index(series,
                                 (struct subject){second_gpu, (size_t)survey->gpus[first_gpu].slot},
                                 0, 0),
                factor);
        }
    }
}

static bool has_finding(const struct survey *survey, size_t gpu_index, enum severity severity,
                        const char *cause) {
    for (const struct finding *finding = survey->findings;
         finding < survey->findings + survey->finding_count; finding++)
        if (!strcmp(finding->gpu, survey->gpus[gpu_index].uuid) &&
            !strcmp(finding->node, survey->gpus[gpu_index].node) && finding->severity == severity &&
            !strcmp(finding->cause, cause))
            return true;
    return false;
}

static bool has_only_finding(const struct survey *survey, size_t gpu_index, enum severity severity,
                             const char *cause) {
    return survey->finding_count == 1 && has_finding(survey, gpu_index, severity, cause);
}

static void test_each_fault_gets_its_cause_without_false_positives(void) {
    for (enum fleet_fault fault = FAULT_ONE_MODE; fault < FAULT_COUNT; fault++) {
        struct fleet fleet = fleet_make(&(struct fleet_spec){.seed = 100 + fault,
                                                             .gpu_count = 600,
                                                             .fault_ratio = 0.015,
                                                             .fault_mask = 1u << fault,
                                                             .loss_ratio = 0.4,
                                                             .omits_aux_metrics = true});
        evaluate_survey(fleet.survey, nullptr);
        size_t injected_count = 0;
        for (size_t gpu_index = 0; gpu_index < fleet.survey->gpu_count; gpu_index++) {
            const struct fleet_truth *ground_truth = &fleet.ground_truth[gpu_index];
            size_t reported_gpu = fault == FAULT_PEER_LINK && ground_truth->partner < gpu_index
                                      ? ground_truth->partner
                                      : gpu_index;
            injected_count += ground_truth->fault != FAULT_NONE;
            /* Without evidence, only a large link deviation fails, and a CPU-bound one never does.
             */
            bool may_warn = fault >= FAULT_UNSTEADY && fault <= FAULT_PEER_GPU;
            /* A transient slowdown of a healthy host has reduced a zero-copy rate by this ratio. */
            bool is_zerocopy =
                ground_truth->fault == FAULT_ONE_MODE && strstr(ground_truth->mode, "zerocopy");
            enum severity expected_severity = is_zerocopy ? SEVERITY_WARN : SEVERITY_FAIL;
            if (ground_truth->fault &&
                !CHECK(has_finding(fleet.survey, reported_gpu, expected_severity,
                                   fleet_causes[fault]) ||
                       (may_warn && has_finding(fleet.survey, reported_gpu, SEVERITY_WARN,
                                                fleet_causes[fault]))))
                fprintf(stderr, "  %s on GPU %zu\n", fleet_causes[fault], gpu_index);
        }
        if (!CHECK(injected_count > 2 && fleet.survey->finding_count == injected_count))
            fprintf(stderr, "  %s: %zu findings for %zu faults\n", fleet_causes[fault],
                    fleet.survey->finding_count, injected_count);
        fleet_free(&fleet);
    }
}

static void test_healthy_fleets_of_any_size_pass(void) {
    static const size_t sizes[] = {1, 2, 3, 5, 8, 13, 40, 100, 300};
    for (uint64_t seed = 0; seed < 5 * COUNT_OF(sizes); seed++) {
        struct fleet_spec spec = {seed, 0, sizes[seed % COUNT_OF(sizes)], 4 * seed,
                                  .omits_aux_metrics = true};
        struct fleet current = fleet_make(&spec);
        spec.run = 1;
        struct fleet baseline = fleet_make(&spec);
        survey_summarize(baseline.survey);
        evaluate_survey(current.survey, baseline.survey);
        if (!CHECK(verdict_has_passed(current.survey)))
            fprintf(stderr, "  %s: %s\n", current.survey->findings->node,
                    current.survey->findings->evidence);
        fleet_free(&current);
        fleet_free(&baseline);
    }
}

static void test_slow_measurement_is_retested_before_it_fails(void) {
    for (int recovers = 0; recovers < 2; recovers++) {
        struct fleet fleet = make_healthy_fleet("h100", 16);
        struct series *series = survey_find_series(fleet.survey, "pinned_d2h");
        size_t measurement = series_get_index(series, subject_from_gpu(5), 0, 0), count = 0;
        scale_measurement(series, measurement, 0.5f);
        survey_summarize(fleet.survey);
        retest_vector retests = retest_list_measurements(fleet.survey, nullptr);
        count = retests.count;
        /* The four unidirectional modes, in both phases, of GPU 5 only. */
        CHECK(count == 8);
        for (size_t i = 0; i < count; i++)
            CHECK(series_get_key(fleet.survey->series[retests.items[i].series_index],
                                 retests.items[i].measurement)
                      .subject.gpu_index == 5);
        VECTOR_FREE(&retests);

        add_retest(series, measurement, get_samples(series, recovers ? 0 : measurement));
        evaluate_survey(fleet.survey, nullptr);
        CHECK(verdict_has_passed(fleet.survey) == recovers);
        CHECK(recovers ? has_only_finding(fleet.survey, 5, SEVERITY_WARN, "unsteady")
                       : has_only_finding(fleet.survey, 5, SEVERITY_FAIL, "slow"));
        CHECK_NEAR(fleet.survey->findings->measured, 27.7, 0.6);
        CHECK_NEAR(fleet.survey->findings->expected, 55.4, 0.6);
        fleet_free(&fleet);
    }
}

static void test_retest_without_samples_keeps_the_failure(void) {
    struct fleet fleet = make_healthy_fleet("h100", 8);
    struct series *series = survey_find_series(fleet.survey, "device_read");
    float *nan_samples = alloc_nans(series->sample_count);
    scale_measurement(series, 3, 0.5f);
    add_retest(series, 3, nan_samples);
    evaluate_survey(fleet.survey, nullptr);
    CHECK(has_only_finding(fleet.survey, 3, SEVERITY_FAIL, "slow"));
    free(nan_samples);
    fleet_free(&fleet);
}

static void test_single_node_distinguishes_link_fault_from_gpu_fault(void) {
    for (size_t gpu_count = 4; gpu_count <= 8; gpu_count++) {
        struct fleet fleet = make_healthy_fleet("h100", gpu_count);
        scale_link(fleet.survey, 1, 2, 0.6f);
        evaluate_survey(fleet.survey, nullptr);
        CHECK(has_only_finding(fleet.survey, 1, SEVERITY_FAIL, "peer_link"));
        CHECK_STRING(fleet.survey->findings->peer, fleet.survey->gpus[2].uuid);
        for (size_t partner_index = 0; partner_index < gpu_count; partner_index++)
            if (partner_index != 1 && partner_index != 2)
                scale_link(fleet.survey, partner_index, 2, 0.6f);
        evaluate_survey(fleet.survey, nullptr);
        if (!CHECK(has_only_finding(fleet.survey, 2, SEVERITY_FAIL, "peer_gpu")))
            fprintf(stderr, "  of %zu GPUs\n", gpu_count);
        fleet_free(&fleet);
    }
}

static void test_partners_of_two_faulty_gpus_pass(void) {
    struct fleet fleet = make_healthy_fleet("v100", 24);
    static const size_t links[][2] = {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}};
    for (size_t i = 0; i < COUNT_OF(links); i++)
        scale_link(fleet.survey, links[i][0], links[i][1], 0.5f);
    evaluate_survey(fleet.survey, nullptr);
    CHECK(fleet.survey->finding_count == 2 &&
          has_finding(fleet.survey, 0, SEVERITY_FAIL, "peer_gpu") &&
          has_finding(fleet.survey, 1, SEVERITY_FAIL, "peer_gpu"));
    fleet_free(&fleet);
}

/* Each GPU has single links to three partners and double links to four. */
static void test_topology_with_single_and_double_nvlinks_passes(void) {
    for (size_t node_count = 1; node_count <= 4; node_count++) {
        struct fleet fleet = make_healthy_fleet("h100", 8 * node_count);
        for (size_t gpu_index = 0; gpu_index < 8 * node_count; gpu_index++)
            for (size_t bit = 1; bit < 8; bit *= 2)
                if (gpu_index & bit)
                    scale_link(fleet.survey, gpu_index, gpu_index ^ bit, 0.5f);
        evaluate_survey(fleet.survey, nullptr);
        CHECK(fleet.survey->finding_count == 0);
        scale_link(fleet.survey, 0, 3, 0.5f);
        evaluate_survey(fleet.survey, nullptr);
        CHECK(node_count == 1 || has_only_finding(fleet.survey, 0, SEVERITY_FAIL, "peer_link"));
        fleet_free(&fleet);
    }
}

static void test_slow_pcie_pair_on_a_single_node_only_warns(void) {
    for (size_t gpu_count = 3; gpu_count <= 16; gpu_count += 13) {
        struct fleet fleet = make_healthy_fleet("l40s", gpu_count);
        scale_link(fleet.survey, 0, 2, 0.4f);
        evaluate_survey(fleet.survey, nullptr);
        CHECK(has_only_finding(fleet.survey, 0, gpu_count == 3 ? SEVERITY_WARN : SEVERITY_FAIL,
                               "peer_link"));
        fleet_free(&fleet);
    }
}

static void test_link_slower_than_baseline_fails(void) {
    struct fleet current = make_healthy_fleet("h100", 2), baseline = make_healthy_fleet("h100", 2);
    survey_summarize(baseline.survey);
    scale_link(current.survey, 0, 1, 0.6f);
    evaluate_survey(current.survey, nullptr);
    CHECK(verdict_has_passed(current.survey));
    evaluate_survey(current.survey, baseline.survey);
    CHECK(has_only_finding(current.survey, 0, SEVERITY_FAIL, "peer_link"));
    fleet_free(&current);
    fleet_free(&baseline);
}

static void test_interrupted_survey_gives_one_finding_without_node(void) {
    struct fleet fleet = make_healthy_fleet(nullptr, 100);
    struct survey *survey = fleet.survey;
    for (size_t i = 10; i < survey->series_count; i++)
        memset(survey->series[i]->status, STATUS_UNMEASURED,
               series_count_measurements(survey->series[i]));
    survey->complete = false;
    evaluate_survey(survey, nullptr);
    CHECK(survey->finding_count == 1 && !*survey->findings->node && !verdict_has_passed(survey));
    survey->gpus[9].status = STATUS_HUNG;
    survey->gpus[9].is_unresponsive = true;
    evaluate_survey(survey, nullptr);
    CHECK(survey->finding_count == 2 && has_finding(survey, 9, SEVERITY_FAIL, "hung"));
    survey->complete = true;
    evaluate_survey(survey, nullptr);
    CHECK(survey->finding_count == 100 && has_finding(survey, 0, SEVERITY_FAIL, "unmeasured"));
    fleet_free(&fleet);
}

static void test_lost_measurement_without_a_fault_fails_as_unmeasured(void) {
    struct fleet fleet = make_healthy_fleet("a100", 8);
    struct series *series = survey_find_series(fleet.survey, "device_read");
    series->status[2] = STATUS_SKIPPED;
    series->status[3] = STATUS_LOST;
    evaluate_survey(fleet.survey, nullptr);
    CHECK(has_only_finding(fleet.survey, 3, SEVERITY_FAIL, "unmeasured"));
    series->status[4] = STATUS_CORRUPT;
    evaluate_survey(fleet.survey, nullptr);
    CHECK(has_only_finding(fleet.survey, 4, SEVERITY_FAIL, "corrupt"));
    CHECK_STRING(fleet.survey->findings->modes, "device_read");
    fleet_free(&fleet);
}

int main(void) {
    test_each_fault_gets_its_cause_without_false_positives();
    test_healthy_fleets_of_any_size_pass();
    test_slow_measurement_is_retested_before_it_fails();
    test_retest_without_samples_keeps_the_failure();
    test_single_node_distinguishes_link_fault_from_gpu_fault();
    test_partners_of_two_faulty_gpus_pass();
    test_topology_with_single_and_double_nvlinks_passes();
    test_slow_pcie_pair_on_a_single_node_only_warns();
    test_link_slower_than_baseline_fails();
    test_interrupted_survey_gives_one_finding_without_node();
    test_lost_measurement_without_a_fault_fails_as_unmeasured();
    return check_report_results();
}
