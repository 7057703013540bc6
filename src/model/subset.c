/* Copies some GPUs and modes of a survey, optionally with order statistics in place of samples. */
#include "model/subset.h"

#include <string.h>

#include "model/arrays.h"

/* Indices into quantile_levels. */
static const int order_statistics[] = {0, 2, QUANTILE_MEDIAN, 4, QUANTILE_COUNT - 1};

/* `indices` maps each GPU of `series` to its index in `subset`, or to -1. */
static void copy_series(struct survey *subset, const struct series *series, const int32_t *indices,
                        bool is_summary) {
    struct series shape = *series;
    if (is_summary)
        shape.event_time = shape.host_time = nullptr;
    if (is_summary && shape.sample_count > COUNT_OF(order_statistics))
        shape.sample_count = COUNT_OF(order_statistics);
    struct array_list list = arrays_list_measured(&shape);
    struct series *copy = survey_add_series(subset, &shape);
    memset(copy->status, STATUS_ABSENT, copy->batch_count);
    for (size_t batch = 0; batch < series->batch_count; batch++) {
        size_t measurement = series_get_batch_measurement(series, batch);
        struct measurement_key key = series_get_key(series, measurement);
        if (indices[key.subject.gpu_index] < 0)
            continue;
        struct subject subject = {(size_t)indices[key.subject.gpu_index], key.subject.target_index};
        size_t copy_batch = series_get_index(copy, subject, key.phase, key.size);
        if (batch != measurement)
            copy_batch = series_add_batch(copy, copy_batch);
        arrays_copy_batch(&list, copy, copy_batch, series, batch);
        for (size_t i = 0; copy->sample_count < series->sample_count && i < copy->sample_count; i++)
            copy->values[copy_batch * copy->sample_count + i] =
                series_get_quantile(series, batch, order_statistics[i]);
        int32_t partner = series_get_partner(series, key.subject);
        if (series->target_kind)
            *series_get_target(copy, subject) =
                partner >= 0 ? indices[partner] : series_get_numa_node(series, key.subject);
    }
}

struct survey *subset_copy_survey(const struct survey *survey, struct subset_options options) {
    int32_t *indices = alloc_zeroed(survey->gpu_count, sizeof *indices), count = 0;
    for (size_t i = 0; i < survey->gpu_count; i++)
        indices[i] = !options.is_kept || options.is_kept[i] ? count++ : -1;
    struct survey *subset = survey_new((size_t)count + options.extra_gpu_count);
    subset->complete = survey->complete;
    subset->simulated = survey->simulated;
    subset->shared_gpus = survey->shared_gpus;
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (indices[i] >= 0)
            subset->gpus[indices[i]] = survey->gpus[i];
    VECTOR_FOR_EACH (attribute, &survey->attributes)
        survey_set_attribute(subset, attribute->name, attribute->value);
    VECTOR_FOR_EACH (run, &survey->runs)
        VECTOR_PUSH(&subset->runs, run_info_copy(run));
    for (size_t i = 0; i < survey->reasons.count; i++)
        survey_add_reason(subset, survey->reasons.strings[i]);
    for (size_t i = 0; i < survey->series_count; i++)
        if (!options.mode_filter ||
            survey_find_series(options.mode_filter, survey->series[i]->name))
            copy_series(subset, survey->series[i], indices, options.is_summary);
    survey_index_nodes(subset);
    free(indices);
    return subset;
}
