/* Only hardware-limited measurements are evaluated for dispersion. */
#include "verdict/detectors/unsteady.h"

#include "verdict/evidence.h"
#include "verdict/metrics/transfer.h"

/* A GPU's widest range. */
struct rate_range {
    const struct series *series;
    size_t measurement;
    float low, high;   /* a batch's slow and fast samples, or the medians of two batches */
    size_t pair_count; /* how many of the GPU's pairs are unsteady */
};

static bool should_be_steady(const struct survey *survey, const struct series *series,
                             const struct mode *mode, size_t measurement) {
    struct measurement_key key = series_get_key(series, measurement);
    if (!transfer_is_hardware_limited(series, mode, measurement))
        return false;
    if (mode->path == PATH_HOST_LINK)
        return series->phases[key.phase] == PHASE_SOLO;
    return survey->gpus[key.subject.gpu_index].sharing_rank_count == 1 &&
           (!series->target_kind || series_get_link(series, measurement) == LINK_NVLINK);
}

static void scan_series(const struct survey *survey, const struct series *series,
                        struct rate_range *ranges) {
    const struct mode *mode = metrics_find_mode(series);
    for (size_t batch = 0;
         mode->flags & MODE_LIMITED && mode->path != PATH_NETWORK && batch < series->batch_count;
         batch++) {
        size_t measurement = series_get_batch_measurement(series, batch);
        bool has_dispersion = evidence_has_dispersion(series, batch);
        float first_median = series_get_median(series, measurement);
        float low = fminf(first_median,
                          series_get_quantile(series, batch, has_dispersion ? 1 : QUANTILE_MEDIAN));
        float high = fmaxf(first_median,
                           series_get_quantile(series, batch, QUANTILE_MEDIAN + has_dispersion));
        if (!(low < UNSTEADY_RATIO * high) || !should_be_steady(survey, series, mode, measurement))
            continue;
        struct rate_range *widest_range =
            &ranges[series_get_key(series, measurement).subject.gpu_index];
        /* A GPU has so many pairs that one of them may have several outliers by chance. */
        widest_range->pair_count += series->target_kind != TARGET_NONE;
        if (series->target_kind && has_dispersion && widest_range->pair_count < 2)
            continue;
        if (!widest_range->series || low / high < widest_range->low / widest_range->high)
            *widest_range =
                (struct rate_range){series, measurement, low, high, widest_range->pair_count};
    }
}

void unsteady_detect_dispersion(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    struct rate_range *ranges = alloc_zeroed(survey->gpu_count, sizeof *ranges);
    for (size_t i = 0; i < survey->series_count; i++)
        scan_series(survey, survey->series[i], ranges);
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const struct rate_range *range = &ranges[i];
        bool has_failed = false;
        FOR_EACH_GPU_FINDING (finding, evaluation, i)
            has_failed |= finding->severity == SEVERITY_FAIL && finding->scope == SCOPE_GPU;
        if (!range->series || has_failed || !inventory_is_gpu(&evaluation->inventory, i))
            continue;
        size_t batch_count = metrics_count_batches(range->series, range->measurement);
        struct evidence evidence = {
            EVIDENCE_DISPERSION, SEVERITY_WARN,
            .values = {range->low, range->high, batch_count > 1 ? (double)batch_count : NAN},
            .names = {range->series->name}};
        string_table_add(&evaluation_report(evaluation, i, evidence)->modes, range->series->name);
    }
    free(ranges);
}
