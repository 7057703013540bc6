/* The values that are derived from samples: pools, totals, limits and fits. */
#include "base/alloc.h"
#include "base/string_util.h"
#include "model/limits.h"
#include "model/summary.h"
#include "model/sweep.h"
#include "unit/check.h"

enum { SAMPLES = 3, SWEEP_SIZES = 11 };

/* A GPU for each letter, which names its node. */
static struct survey *make_survey(const char *nodes) {
    struct survey *survey = survey_new(strlen(nodes));
    for (size_t gpu_index = 0; nodes[gpu_index]; gpu_index++) {
        struct gpu_record *gpu = &survey->gpus[gpu_index];
        gpu->node[0] = nodes[gpu_index];
        gpu->telemetry.link_gen = gpu->telemetry.link_gen_max = 4;
        gpu->telemetry.link_width = gpu->telemetry.link_width_max = 16;
        gpu->memory_peak = 2000;
        gpu->cache_bytes = 40 * MIB;
    }
    survey_index_nodes(survey);
    return survey;
}

static struct series *add_series(struct survey *survey, const char *name, uint64_t *sizes,
                                 size_t count) {
    struct series shape = {.phase_count = 1,
                           .phases = {PHASE_TOGETHER},
                           .sizes = sizes,
                           .size_count = count,
                           .sample_count = SAMPLES};
    STRING_COPY(shape.name, name);
    return survey_add_series(survey, &shape);
}

static struct series *add_single_size_series(struct survey *survey, const char *name,
                                             uint64_t size) {
    return add_series(survey, name, &size, 1);
}

static void set_samples(struct series *series, size_t measurement, double median) {
    series->status[measurement] = STATUS_OK;
    for (size_t i = 0; i < SAMPLES; i++)
        series->values[measurement * SAMPLES + i] = (float)(median * (0.9 + 0.1 * (double)i));
}

static void test_pools_only_successful_measurements(void) {
    struct survey *survey = make_survey("abab");
    struct series *series = add_single_size_series(survey, "pinned_h2d", MIB);
    for (size_t gpu_index = 0; gpu_index < 4; gpu_index++)
        set_samples(series, gpu_index, 10.0 * (double)(gpu_index + 1));
    series->status[3] = STATUS_CORRUPT;
    survey_summarize(survey);
    CHECK(!series->node_quantiles && !series->group_quantiles);
    survey_pool_samples(survey);
    CHECK_NEAR(series->group_quantiles[QUANTILE_MEDIAN], 20, 1e-4);
    CHECK_NEAR(series->node_quantiles[QUANTILE_MEDIAN], (11 + 27) / 2.0, 1e-4);
    CHECK_NEAR(series->node_quantiles[QUANTILE_COUNT + QUANTILE_MEDIAN], 20, 1e-4);
    CHECK(isnan(series->quantiles[3 * QUANTILE_COUNT + QUANTILE_MEDIAN]));
    CHECK(!series->node_total && !series->overhead);

    set_samples(series, 1, 50);
    survey_summarize(survey);
    CHECK_NEAR(series->quantiles[QUANTILE_COUNT + QUANTILE_MEDIAN], 20, 1e-4);
    series->is_summarized = false;
    survey_summarize(survey);
    CHECK_NEAR(series->quantiles[QUANTILE_COUNT + QUANTILE_MEDIAN], 50, 1e-4);
    STRING_COPY(survey->gpus[1].model, "another");
    survey_pool_samples(survey);
    survey_summarize(survey);
    survey_pool_samples(survey);
    CHECK_NEAR(series->group_quantiles[QUANTILE_COUNT + QUANTILE_MEDIAN], 50, 1e-4);
    survey_free(survey);
}

static void test_node_total_needs_every_gpu(void) {
    struct survey *survey = make_survey("aabbcc");
    struct series *series = add_single_size_series(survey, "pinned_h2d", MIB);
    for (size_t gpu_index = 0; gpu_index < 4; gpu_index++)
        set_samples(series, gpu_index, 20);
    for (size_t gpu_index = 0; gpu_index < 3; gpu_index++)
        series_set_aux(series, AUX_BUSY_BANDWIDTH, gpu_index, 19);
    set_samples(series, 5, 20);
    series_set_aux(series, AUX_BUSY_BANDWIDTH, 5, 19);
    series->status[4] = STATUS_SKIPPED;
    survey_summarize(survey);
    CHECK(series->node_total[0] == 38);
    CHECK(isnan(series->node_total[1]));
    CHECK(isnan(series->node_total[2]));
    survey_free(survey);
}

static void test_pcie_rates(void) {
    CHECK_NEAR(limits_get_pcie_rate(1, 16), 4, 1e-9);
    CHECK_NEAR(limits_get_pcie_rate(3, 16), 15.754, 1e-3);
    CHECK_NEAR(limits_get_pcie_rate(4, 8), 15.754, 1e-3);
    CHECK_NEAR(limits_get_pcie_rate(5, 16), 63.015, 1e-3);
    CHECK(isnan(limits_get_pcie_rate(0, 16)) && isnan(limits_get_pcie_rate(4, 0)) &&
          isnan(limits_get_pcie_rate(99, 16)));
}

static void test_host_link_limit_applies_only_to_pcie(void) {
    struct survey *survey = make_survey("abcde");
    survey->gpus[1].telemetry.link_width = 4;
    survey->gpus[2].host_link = LINK_NVLINK;
    STRING_COPY(survey->gpus[3].model, "NVIDIA GH200 480GB");
    survey->gpus[4].telemetry = gpu_record_make_unknown().telemetry;
    struct series *copy = add_single_size_series(survey, "pinned_h2d", MIB);
    struct series *unlimited[] = {add_single_size_series(survey, "roundtrip_pinned", MIB),
                                  add_single_size_series(survey, "host_set_pinned", MIB),
                                  add_single_size_series(survey, "another_tool", MIB)};
    survey_summarize(survey);
    for (size_t gpu_index = 0; gpu_index < 5; gpu_index++)
        CHECK(gpu_index < 2 ? fabs(series_get_aux(copy, AUX_LIMIT, gpu_index) - 31.508) < 1e-3
                            : isnan(series_get_aux(copy, AUX_LIMIT, gpu_index)));
    for (size_t i = 0; i < COUNT_OF(unlimited); i++)
        CHECK(!unlimited[i]->aux_metrics[AUX_LIMIT]);
    survey_free(survey);
}

static void test_memory_limit_applies_only_beyond_the_cache(void) {
    struct survey *survey = make_survey("abcd");
    STRING_COPY(survey->gpus[1].mig_profile, "1g.10gb");
    survey->gpus[2].cache_bytes = 0;
    struct series *series = add_series(survey, "device_write", (uint64_t[]){16 * MIB, 4 * GIB}, 2);
    series_set_aux(series, AUX_CACHE_RESIDENT, 6, 0);
    survey_summarize(survey);
    const float expected_flags[] = {1, 0, 1, 0, NAN, NAN, 0, 0};
    const bool has_limit[] = {false, true, false, false, false, true, true, true};
    for (size_t measurement = 0; measurement < COUNT_OF(expected_flags); measurement++) {
        float flag = series_get_aux(series, AUX_CACHE_RESIDENT, measurement);
        CHECK(flag == expected_flags[measurement] ||
              (isnan(flag) && isnan(expected_flags[measurement])));
        CHECK((series_get_aux(series, AUX_LIMIT, measurement) == 2000) == has_limit[measurement]);
    }
    survey_free(survey);
}

/* Sizes from 4 KiB in factors of 4, with an overhead of 5 us and `peak` bytes a second; the rate is
 * `cache_factor` times that up to 64 MiB. */
static struct sweep_fit fit_synthetic_sweep(const char *name, size_t count, double peak,
                                            double cache_factor) {
    struct survey *survey = make_survey("a");
    uint64_t sizes[SWEEP_SIZES];
    for (size_t i = 0; i < count; i++)
        sizes[i] = 4 * KIB << 2 * i;
    struct series *series = add_series(survey, name, sizes, count);
    for (size_t i = 0; i < count; i++) {
        double bytes = (double)sizes[i] * series_get_byte_multiplier(series);
        set_samples(series, i,
                    1e-9 * bytes /
                        (5e-6 + bytes / (peak * (sizes[i] <= 64 * MIB ? cache_factor : 1))));
    }
    survey_summarize(survey);
    struct sweep_fit result = {series->overhead[0], series->half_size[0], series->peak[0]};
    survey_free(survey);
    return result;
}

static void test_sweep_fit(void) {
    struct sweep_fit link = fit_synthetic_sweep("pinned_h2d", SWEEP_SIZES, 25e9, 1);
    CHECK_NEAR(link.overhead, 5e-6, 1e-9);
    CHECK_NEAR(link.half_size, 125000, 100);
    CHECK_NEAR(link.peak, 25, 0.01);
    /* A copy counts each byte twice, so half as many reach the same rate. */
    CHECK_NEAR(fit_synthetic_sweep("device_copy", SWEEP_SIZES, 1e12, 1).half_size, 2.5e6, 1e4);
}

static void test_peak_ignores_cached_sizes(void) {
    struct sweep_fit flagged = fit_synthetic_sweep("device_write", SWEEP_SIZES, 1e12, 3);
    CHECK_NEAR(flagged.peak, 1000, 5);
    CHECK_NEAR(flagged.overhead, 5e-6, 1e-9);
    CHECK_NEAR(fit_synthetic_sweep("pageable_h2d", 9, 7e9, 3).peak, 7, 0.01);
}

static void test_no_peak_without_a_plateau(void) {
    struct sweep_fit cached = fit_synthetic_sweep("device_write", 8, 1e12, 3);
    struct sweep_fit rising = fit_synthetic_sweep("pinned_h2d", 4, 25e9, 1);
    CHECK(isnan(cached.peak) && isnan(cached.half_size));
    CHECK(isnan(rising.peak) && isnan(rising.half_size));
    CHECK_NEAR(rising.overhead, 5e-6, 1e-9);
}

/* Two GPUs on different nodes meet in round 0; in round 1 the first has a slower partner. */
static void test_network_rate_is_the_best_round(void) {
    struct survey *survey = make_survey("abc");
    struct series shape = {.name = "net_send",
                           .target_kind = TARGET_ROUND,
                           .target_count = 2,
                           .sizes = (uint64_t[]){MIB},
                           .size_count = 1,
                           .sample_count = SAMPLES};
    struct series *series = survey_add_series(survey, &shape);
    const struct {
        struct subject subject;
        int32_t partner;
        float sent, received;
    } rounds[] = {
        {{0, 0}, 1, 48, 46}, {{1, 0}, 0, 46, 48}, {{0, 1}, 2, 24, 23}, {{2, 1}, 0, 23, 24}};
    for (size_t i = 0; i < COUNT_OF(rounds); i++) {
        size_t measurement = series_get_index(series, rounds[i].subject, 0, 0);
        *series_get_target(series, rounds[i].subject) = rounds[i].partner;
        set_samples(series, measurement, rounds[i].sent);
        series_set_aux(series, AUX_RECEIVED, measurement, rounds[i].received);
    }
    survey_summarize(survey);
    survey_pool_samples(survey);
    const float *received = series->node_quantiles + DIRECTION_RECEIVE * QUANTILE_COUNT;
    CHECK_NEAR(series->node_quantiles[QUANTILE_MEDIAN], 48, 1e-4);
    CHECK_NEAR(received[QUANTILE_MEDIAN], 46, 1e-4);
    CHECK_NEAR(received[0], 0.9 * 46, 1e-4);
    survey_free(survey);
}

static void test_near_and_far_numa_nodes_are_not_pooled(void) {
    struct survey *survey = make_survey("a");
    struct series shape = {.name = "numa_h2d",
                           .target_kind = TARGET_NUMA_NODE,
                           .target_count = 2,
                           .sizes = (uint64_t[]){MIB},
                           .size_count = 1,
                           .sample_count = SAMPLES};
    struct series *series = survey_add_series(survey, &shape);
    set_samples(series, 0, 50);
    set_samples(series, 1, 30);
    series_set_aux(series, AUX_DISTANCE, 0, DISTANCE_NEAR);
    series_set_aux(series, AUX_DISTANCE, 1, DISTANCE_OTHER_SOCKET);
    survey_summarize(survey);
    survey_pool_samples(survey);
    const float *medians = series->node_quantiles + QUANTILE_MEDIAN;
    CHECK_NEAR(medians[DISTANCE_NEAR * QUANTILE_COUNT], 50, 1e-4);
    CHECK_NEAR(medians[DISTANCE_OTHER_SOCKET * QUANTILE_COUNT], 30, 1e-4);
    CHECK(isnan(medians[DISTANCE_SAME_SOCKET * QUANTILE_COUNT]));
    survey_free(survey);
}

int main(void) {
    test_network_rate_is_the_best_round();
    test_near_and_far_numa_nodes_are_not_pooled();
    test_pools_only_successful_measurements();
    test_node_total_needs_every_gpu();
    test_pcie_rates();
    test_host_link_limit_applies_only_to_pcie();
    test_memory_limit_applies_only_beyond_the_cache();
    test_sweep_fit();
    test_peak_ignores_cached_sizes();
    test_no_peak_without_a_plateau();
    return check_report_results();
}
