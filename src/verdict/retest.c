/* Lists the measurements that are retested before they can cause a failure. */
#include "verdict/retest.h"

#include "verdict/cohort.h"
#include "verdict/grade.h"
#include "verdict/metrics/transfer.h"
#include "verdict/reference.h"

/* An endpoint gets a reference partner from this fraction of the margin on, so that noise in the
 * retest cannot leave a loss unconfirmed. */
constexpr float RETEST_MARGIN_FRACTION = 0.75f;
/* With at most this many nodes, or if most of a slot has a gross loss, faulty endpoints can be all
 * the near partners that a healthy one has. */
constexpr size_t MAX_SMALL_SLOT_NODES = 4;

/* One slow mode of the host link is common on a shared host, and matters only if it could fail
 * alone. */
static bool needs_retest(const struct evaluation *evaluation, const struct deviation *deviation) {
    const struct rule *rule = deviation_get_rule(deviation);
    const struct observation *observation = &deviation->observation;
    if (deviation->severity || grade_fails_with_evidence(deviation))
        return deviation_can_fail(deviation) || rule->attribution == ATTRIBUTION_NODE;
    return grade_is_retest_candidate(deviation) &&
           (rule->component != COMPONENT_HOST_LINK ||
            evaluation->gpus[observation->gpu_index].max_link_rate <
                rule->limit_ratios.retest * observation->limit.value ||
            observation->value <
                rule->fail_ratio * (1 + MIN_LOSS) * deviation_get_expected(deviation));
}

/* A transient slowdown of one mode may also affect the others on its path, and one finding may
 * hide another, so all hardware-limited modes of that path are measured again. Sets a bit for each
 * path in `paths`, and marks the deviating measurements themselves in `marks`. */
static void mark_deviations(const struct evaluation *evaluation, unsigned *paths, bool **marks) {
    const struct survey *survey = evaluation->survey;
    VECTOR_FOR_EACH (deviation, &evaluation->deviations) {
        const struct observation *observation = &deviation->observation;
        const struct series *series = observation->series;
        if (!series || series->sustained || series->target_kind == TARGET_ROUND ||
            !needs_retest(evaluation, deviation))
            continue;
        size_t series_index = 0;
        while (survey->series[series_index] != series)
            series_index++;
        marks[series_index][observation->batch] = true;
        unsigned bit =
            1u << (series->target_kind == TARGET_NUMA_NODE ? PATH_NONE : observation->mode->path);
        paths[observation->gpu_index] |= bit;
        /* A shared loss is listed under one GPU, and a host's under its first. */
        for (size_t i = 0; deviation->scope == SCOPE_FLEET && i < survey->gpu_count; i++)
            paths[i] |= bit;
    }
}

retest_vector retest_list_measurements(const struct survey *survey, const struct survey *baseline) {
    struct evaluation evaluation;
    evaluation_init(&evaluation, survey, baseline ? baseline : survey->baseline);
    reference_compare_observations(&evaluation);
    unsigned *paths = alloc_zeroed(survey->gpu_count, sizeof *paths);
    bool **marks = alloc_zeroed(survey->series_count, sizeof *marks);
    for (size_t i = 0; i < survey->series_count; i++)
        marks[i] = alloc_zeroed(series_count_measurements(survey->series[i]), sizeof **marks);
    mark_deviations(&evaluation, paths, marks);
    retest_vector retests = {};
    for (size_t i = 0; i < survey->series_count; i++) {
        const struct series *series = survey->series[i];
        const struct mode *mode = metrics_find_mode(series);
        bool is_numa = series->target_kind == TARGET_NUMA_NODE;
        size_t per_gpu = series_count_gpu_measurements(series);
        for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++)
            if (marks[i][measurement] ||
                (paths[measurement / per_gpu] >> (is_numa ? PATH_NONE : mode->path) & 1 &&
                 (is_numa ? series->status[measurement] == STATUS_OK
                          : transfer_is_hardware_limited(series, mode, measurement))))
                VECTOR_PUSH(&retests, (struct retest){i, measurement});
        free(marks[i]);
    }
    free(marks);
    free(paths);
    evaluation_free(&evaluation);
    return retests;
}

static void update_reference(const struct cohort_stats *stats,
                             const struct observation *observation,
                             struct endpoint_reference *endpoint) {
    const struct cohort_stats *cohort = &stats[observation->cohort];
    struct reference reference = cohort_get_reference(stats, observation, true);
    struct reference limit = reference_make_from_limit(observation);
    if (!reference.basis)
        reference =
            cohort_make_reference(observation, BASIS_COHORT, observation->log_rate, cohort, 1);
    float max_log_rate = reference.typical;
    if (stats[observation->slot_cohort].node_count <= MAX_SMALL_SLOT_NODES ||
        max_log_rate - cohort->median < logf(GROSS_LOSS_RATIO))

        max_log_rate = fmaxf(max_log_rate, cohort->median);
    bool is_under_limit = limit.basis && limit.typical - observation->log_rate > limit.warn_loss;
    endpoint->expected = cohort->count > DIRECTION_COUNT
                             ? observation_from_log_rate(observation->series, reference.typical)
                             : NAN;
    endpoint->max_expected = observation_from_log_rate(observation->series, max_log_rate);
    endpoint->margin = reference.warn_loss;
    endpoint->is_retest_candidate |=
        is_under_limit ||
        max_log_rate - observation->log_rate > RETEST_MARGIN_FRACTION * reference.warn_loss;
}

struct endpoint_reference *retest_fit_endpoints(const struct endpoint_table *table) {
    struct endpoint_reference *endpoints =
        alloc_zeroed(table->survey->gpu_count, sizeof *endpoints);
    for (size_t i = 0; i < table->survey->gpu_count; i++)
        endpoints[i] = (struct endpoint_reference){NAN, NAN, NAN, false};
    struct string_table cohort_ids = {};
    struct inventory inventory = inventory_make(table->survey, &cohort_ids);
    struct measurement_config config = {&inventory, table->series,
                                        .mode = metrics_find_mode(table->series)};
    for (; config.size < table->series->size_count; config.size++) {
        observation_vector observations = {};
        endpoint_extract(&config, &observations);
        struct cohort_stats *stats = cohort_fit(&observations, cohort_ids.count);
        VECTOR_FOR_EACH (observation, &observations)
            if (observation->target < ENDPOINT_OVER_NVLINK)
                update_reference(stats, observation, &endpoints[observation->gpu_index]);
        free(stats);
        VECTOR_FREE(&observations);
    }
    inventory_free(&inventory);
    string_table_free(&cohort_ids);
    return endpoints;
}
