/* Builds the views of a survey as shallow copies, which own only what differs. */
#include "history/views.h"

#include <math.h>
#include <string.h>

#include "history/assemble.h"
#include "history/strength.h"
#include "model/summary.h"

struct view {
    struct survey survey; /* first, so that its address is the view's */
    const struct survey *original;
    struct survey
        *displaced; /* owns the records, reasons and series of a further view; or nullptr */
    VECTOR(void *) allocations; /* freed with the view */
};

static void *copy_bytes(struct view *view, const void *bytes, size_t size) {
    return *VECTOR_PUSH(&view->allocations,
                        memcpy(alloc_zeroed(size + 1, 1), bytes ? bytes : "", size));
}

static struct view *make_view(const struct survey *base, const struct survey *original) {
    struct view *view = alloc_zeroed(1, sizeof *view);
    *view = (struct view){.survey = *base, .original = original};
    view->survey.series =
        copy_bytes(view, base->series, base->series_count * sizeof(struct series *));
    return view;
}

/* Whether a later run has a result at a larger size of the same subject and phase. */
static bool is_superseded(const struct survey *survey, const struct series *series,
                          size_t measurement) {
    int32_t run = survey_get_run(survey, series, measurement);
    for (size_t larger_index = measurement + 1; larger_index % series->size_count; larger_index++)
        if (history_is_result(series->status[larger_index]) &&
            survey_get_run(survey, series, larger_index) > run)
            return series->status[measurement] != STATUS_ABSENT;
    return false;
}

static void hide_superseded(struct view *view, size_t series_index) {
    const struct survey *survey = view->original;
    const struct series *series = survey->series[series_index];
    struct series *copy = nullptr;
    for (size_t batch = 0; series->run && batch < series->batch_count; batch++) {
        size_t measurement = series_get_batch_measurement(series, batch);
        if (!is_superseded(survey, series, measurement))
            continue;
        if (!copy) {
            copy = view->survey.series[series_index] = copy_bytes(view, series, sizeof *series);
            copy->status = copy_bytes(view, series->status, series->batch_count);
            copy->quantiles = copy_bytes(view, series->quantiles,
                                         series->batch_count * QUANTILE_COUNT * sizeof(float));
        }
        copy->status[batch] = STATUS_ABSENT;
        for (size_t i = 0; i < QUANTILE_COUNT; i++)
            copy->quantiles[batch * QUANTILE_COUNT + i] = NAN;
        if (series->status[batch] != STATUS_CORRUPT)
            continue;
        if (view->survey.gpus == survey->gpus)
            view->survey.gpus =
                copy_bytes(view, survey->gpus, survey->gpu_count * sizeof *survey->gpus);
        history_record_corruption(
            &view->survey.gpus[series_get_key(series, measurement).subject.gpu_index], survey,
            series, measurement);
    }
}

/* The view of the results at `depth`, based on view 0; nullptr if none is that deep. */
static struct view *make_further_view(struct gpu_registry *registry, const struct view *latest,
                                      size_t depth) {
    const struct survey *base = &latest->survey, *earlier = base->earlier_results;
    struct survey *displaced = survey_new(base->gpu_count);
    memcpy(displaced->gpus, base->gpus, base->gpu_count * sizeof *base->gpus);
    for (size_t i = 0; i < base->reasons.count; i++)
        survey_add_reason(displaced, base->reasons.strings[i]);
    for (size_t i = 0; i < earlier->series_count; i++) {
        struct selection selection = history_select_results(registry, earlier->series[i]->name,
                                                            depth, displaced->gpus, nullptr);
        /* Only a damaged file can exceed a limit, and its series is then left out. */
        if (selection.depth_count > depth)
            (void)history_assemble_series(displaced, &selection.visible, base->gpu_count,
                                          &(double){INFINITY}, &(struct error){});
        history_free_selection(&selection);
    }
    if (!displaced->series_count) {
        survey_free(displaced);
        return nullptr;
    }
    survey_summarize(displaced);
    struct view *view = make_view(base, latest->original);
    view->displaced = displaced;
    view->survey.gpus = displaced->gpus;
    view->survey.reasons = displaced->reasons;
    for (size_t i = 0; i < base->gpu_count; i++)
        displaced->gpus[i].peer_group = base->gpus[i].peer_group;
    for (size_t i = 0; i < base->series_count; i++)
        view->survey.series[i] =
            survey_find_series(displaced, base->series[i]->name) ?: base->series[i];
    return view;
}

survey_views history_make_views(const struct survey *survey) {
    survey_views views = {};
    struct view *latest = make_view(survey, survey);
    for (size_t i = 0; i < survey->series_count; i++)
        hide_superseded(latest, i);
    VECTOR_PUSH(&views, &latest->survey);
    if (!survey->earlier_results)
        return views;
    /* With a single input, building the registry and selecting results only read it. */
    struct merge_request request = {
        .inputs = &(struct merge_input){.survey = (struct survey *)survey}, .input_count = 1};
    struct gpu_registry registry = history_build_registry(&request, nullptr);
    /* The file's layout takes precedence, even if it has been edited. */
    const struct source *source = &registry.sources.items[registry.sources.count - 1];
    VECTOR_FOR_EACH (identity, &registry.identities)
        identity->gpu_index = -1;
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (source->identities[i] >= 0)
            registry.identities.items[source->identities[i]].gpu_index = (int32_t)i;
    for (struct view *view; (view = make_further_view(&registry, latest, views.count));)
        VECTOR_PUSH(&views, &view->survey);
    history_free_registry(&registry);
    return views;
}

void history_free_views(survey_views *views) {
    VECTOR_FOR_EACH (survey, views) {
        struct view *view = (struct view *)*survey;
        VECTOR_FOR_EACH (allocation, &view->allocations)
            free(*allocation);
        VECTOR_FREE(&view->allocations);
        survey_free(view->displaced);
        free(view);
    }
    VECTOR_FREE(views);
}
