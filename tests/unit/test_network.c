/* The scheduling and evaluation of network rounds, on synthetic fabrics of various topologies. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "bench/fleet.h"
#include "model/network.h"
#include "model/summary.h"
#include "run/network_rounds.h"
#include "unit/check.h"
#include "verdict/verdict.h"

/* Node k has 1 + k % `max_gpus_per_node` GPUs if `is_heterogeneous`, else `max_gpus_per_node`. */
static struct survey *make_survey(size_t node_count, size_t max_gpus_per_node,
                                  bool is_heterogeneous) {
    size_t gpu_count = 0;
    for (size_t node = 0; node < node_count; node++)
        gpu_count += is_heterogeneous ? 1 + node % max_gpus_per_node : max_gpus_per_node;
    struct survey *survey = survey_new(gpu_count);
    struct gpu_record *gpu = survey->gpus;
    for (size_t node = 0; node < node_count; node++)
        for (size_t slot = 0;
             slot < (is_heterogeneous ? 1 + node % max_gpus_per_node : max_gpus_per_node);
             slot++, gpu++) {
            snprintf(gpu->node, sizeof gpu->node, "n%zu", node);
            snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%zu-%zu", node, slot);
            STRING_COPY(gpu->model, "H100");
            gpu->slot = (int32_t)slot;
        }
    survey->complete = true;
    survey_index_nodes(survey);
    return survey;
}

static void evaluate_survey(struct survey *survey, const struct survey *baseline) {
    survey_summarize(survey);
    verdict_update_survey(survey, baseline);
}

static bool are_pairs_symmetric(const struct survey *survey) {
    const struct series *series = survey_find_series(survey, "net_send");
    for (size_t i = 0; i < series->gpu_count * series->target_count; i++) {
        struct subject subject = {i / series->target_count, i % series->target_count};
        int32_t partner = series->target_ids[i];
        if (partner >= 0 &&
            (survey->gpus[partner].node_index == survey->gpus[subject.gpu_index].node_index ||
             *series_get_target(series, (struct subject){(size_t)partner, subject.target_index}) !=
                 (int32_t)subject.gpu_index))
            return false;
    }
    return true;
}

static bool are_all_gpus_measured(const struct survey *survey) {
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        if (!series_has_result(survey_find_series(survey, "net_send"), gpu_index))
            return false;
    return true;
}

static void test_round_count_is_logarithmic_in_node_count(void) {
    const size_t node_counts[] = {2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 31, 33, 100, 257};
    for (size_t i = 0; i < 2 * COUNT_OF(node_counts); i++) {
        size_t node_count = node_counts[i / 2];
        bool is_heterogeneous = i % 2;
        struct survey *survey = make_survey(node_count, 4, is_heterogeneous);
        struct fabric_truth ground_truth =
            fabric_add(survey, &(struct fabric_spec){i, .spread = 0.002});
        evaluate_survey(survey, nullptr);
        CHECK(are_pairs_symmetric(survey) && are_all_gpus_measured(survey));
        /* A slot that exists on only one node needs an additional round. */
        CHECK(ground_truth.round_count <=
              (size_t)network_rounds_count((unsigned)node_count, 4) + is_heterogeneous);
        for (size_t k = 0; k < survey->finding_count; k++)
            CHECK(is_heterogeneous && !strcmp(survey->findings[k].cause, "mismatch"));
        free(ground_truth.losses);
        survey_free(survey);
    }
    CHECK(network_rounds_count(512, 8) == 11 && network_rounds_count(1024, 8) == 12);
}

static void test_gpus_on_one_nic_get_separate_time_slots(void) {
    struct survey *survey = make_survey(2, 4, false);
    int32_t partners[] = {4, 5, 6, 7, 0, 1, 2, 3};
    enum reach reaches[8] = {REACH_NEAR};
    struct network_round round = {partners, reaches, false};
    int time_slots[8];
    /* While the NICs are unknown, each pair gets a separate time slot. */
    CHECK(network_round_assign_time_slots(survey, &round, time_slots) == 4);
    for (size_t gpu_index = 0; gpu_index < 8; gpu_index++) {
        struct network_path *path = &survey->gpus[gpu_index].network;
        path->nic_count = 1;
        snprintf(path->nics->name, sizeof path->nics->name, "mlx5_%zu", gpu_index % 4);
    }
    CHECK(network_round_assign_time_slots(survey, &round, time_slots) == 1);
    STRING_COPY(survey->gpus[7].network.nics->name, "mlx5_2");
    CHECK(network_round_assign_time_slots(survey, &round, time_slots) == 2);
    CHECK(time_slots[2] != time_slots[3] && time_slots[2] == time_slots[6] &&
          time_slots[3] == time_slots[7]);
    survey_free(survey);
}

static bool has_finding(const struct survey *survey, size_t gpu_index, const char *direction) {
    for (size_t i = 0; i < survey->finding_count; i++)
        if (!strcmp(survey->findings[i].gpu, survey->gpus[gpu_index].uuid))
            return !strcmp(survey->findings[i].direction, direction);
    return false;
}

static void check_fabric(size_t node_count, struct fabric_spec spec, enum severity severity) {
    struct survey *survey = make_survey(node_count, 4, false);
    struct fabric_truth ground_truth = fabric_add(survey, &spec);
    size_t slow_count = 0, detected_count = 0, severity_match_count = 0;
    evaluate_survey(survey, nullptr);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        const float *losses = ground_truth.losses[gpu_index];
        slow_count += losses[0] || losses[1];
        detected_count +=
            (losses[0] || losses[1]) &&
            has_finding(survey, gpu_index,
                        losses[0] && losses[1] ? "both" : direction_names[!losses[0]]);
    }
    for (size_t i = 0; i < survey->finding_count; i++)
        severity_match_count += survey->findings[i].severity == severity;
    CHECK(slow_count > 0 && detected_count == slow_count && survey->finding_count == slow_count &&
          severity_match_count == slow_count);
    free(ground_truth.losses);
    survey_free(survey);
}

static void test_slow_endpoints_are_distinguished_from_their_partners(void) {
    check_fabric(128,
                 (struct fabric_spec){1, .spread = 0.007, .slow_ratio = 0.02, .loss_ratio = 0.1,
                                      .hashed = true},
                 SEVERITY_WARN);
    check_fabric(128,
                 (struct fabric_spec){2, .slow_ratio = 0.02, .loss_ratio = 0.4, .hashed = true,
                                      .uplink_count = 8},
                 SEVERITY_FAIL);
    check_fabric(32, (struct fabric_spec){3, .slow_ratio = 0.3, .loss_ratio = 0.5}, SEVERITY_FAIL);
    check_fabric(5, (struct fabric_spec){4, .slow_ratio = 0.15, .loss_ratio = 0.5}, SEVERITY_FAIL);
}

static void test_slow_uplink_is_attributed_to_the_switch(void) {
    for (int has_topology = 0; has_topology < 2; has_topology++) {
        struct survey *survey = make_survey(96, 2, false);
        struct fabric_spec spec = {5,
                                   .nodes_per_leaf = 12,
                                   .hashed = has_topology,
                                   .has_topology = has_topology,
                                   .slow_leaf = 3,
                                   .leaf_ratio = 0.3};
        free(fabric_add(survey, &spec).losses);
        evaluate_survey(survey, nullptr);
        const struct finding *finding = survey->findings;
        if (CHECK(survey->finding_count == 1))
            CHECK(!strcmp(finding->cause, "switch") && !*finding->node &&
                  strstr(finding->evidence, "n[24-35]") &&
                  !strstr(finding->evidence, "spine.leaf2") == !has_topology);
        survey_free(survey);
    }
}

static void test_oversubscribed_fabric_has_no_finding(void) {
    for (size_t i = 0; i < 16; i++) {
        struct survey *survey = make_survey(32 * (3 + i / 4), 1, false);
        struct fabric_spec spec = {i, .hashed = i % 2, .uplink_count = i % 2 ? 32 : 16,
                                   .has_topology = i & 2};
        free(fabric_add(survey, &spec).losses);
        evaluate_survey(survey, nullptr);
        CHECK(survey->finding_count == 0);
        survey_free(survey);
    }
}

static void test_fleet_wide_regression_gives_one_finding(void) {
    struct survey *surveys[2];
    for (int i = 0; i < 2; i++) {
        surveys[i] = make_survey(8, 2, false);
        free(fabric_add(surveys[i], &(struct fabric_spec){6, (uint64_t)i, .spread = 0.002}).losses);
    }
    struct series *series = survey_find_series(surveys[1], "net_send");
    for (size_t i = 0; i < series_count_measurements(series) * series->sample_count; i++)
        series->values[i] *= 0.6F;
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++)
        series->aux_metrics[AUX_RECEIVED][measurement] *= 0.6F;
    survey_summarize(surveys[0]);
    evaluate_survey(surveys[1], surveys[0]);
    const struct finding *finding = surveys[1]->findings;
    if (CHECK(surveys[1]->finding_count == 1))
        CHECK(!strcmp(finding->cause, "regressed") && !*finding->node &&
              finding->severity == SEVERITY_FAIL);
    survey_free(surveys[0]);
    survey_free(surveys[1]);
}

int main(void) {
    test_round_count_is_logarithmic_in_node_count();
    test_gpus_on_one_nic_get_separate_time_slots();
    test_slow_endpoints_are_distinguished_from_their_partners();
    test_slow_uplink_is_attributed_to_the_switch();
    test_oversubscribed_fabric_has_no_finding();
    test_fleet_wide_regression_gives_one_finding();
    return check_report_results();
}
