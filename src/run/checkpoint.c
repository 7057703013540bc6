/* Summarises, evaluates and writes the survey at a rate-limited interval. */
#include "run/checkpoint.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "file/file.h"
#include "history/baseline.h"
#include "model/summary.h"
#include "mpi/messages.h"
#include "verdict/verdict.h"

static constexpr double MIN_INTERVAL_SECONDS = 1.0;
/* Minimum ratio of measurement time to save time, which keeps saving under 2% of a run. */
#define MEASURE_TO_SAVE_RATIO 50

static bool has_any_result(const struct survey *survey) {
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (survey_has_result(survey, i) ||
            (survey->gpus[i].status != STATUS_OK && survey->gpus[i].status != STATUS_UNMEASURED))
            return true;
    return false;
}

static void set_seconds_attribute(struct survey *survey, const char *name, double seconds) {
    char value[32];
    snprintf(value, sizeof value, "%.3f", seconds);
    survey_set_attribute(survey, name, value);
}

static void write_survey(void *context) {
    struct checkpoint *checkpoint = context;
    if (!checkpoint->start_time)
        checkpoint->start_time = clock_get_realtime();
    if (checkpoint->preserves_file && !has_any_result(checkpoint->survey))
        return;
    checkpoint->preserves_file = false;
    checkpoint->annotate(checkpoint->survey, checkpoint->context);
    set_seconds_attribute(checkpoint->survey, "start_time", checkpoint->start_time);
    set_seconds_attribute(checkpoint->survey, "checkpoint_time", checkpoint->total_seconds);
    /* What is stored of the baseline depends on the results so far. */
    survey_free(checkpoint->survey->baseline);
    checkpoint->survey->baseline = nullptr;
    survey_summarize(checkpoint->survey);
    if (checkpoint->baseline)
        history_attach_baseline(checkpoint->survey, checkpoint->baseline);
    verdict_update_survey(checkpoint->survey, nullptr);
    if (checkpoint->survey->complete && checkpoint->add_advice)
        checkpoint->add_advice(checkpoint->survey);
    checkpoint->saved = survey_write(checkpoint->survey, checkpoint->path, checkpoint->replace,
                                     &checkpoint->failure);
    /* Later saves may replace the file, since this run created it. */
    checkpoint->replace |= checkpoint->saved;
}

void checkpoint_save(struct checkpoint *checkpoint) {
    double start = clock_get_monotonic();
    messages_run_blocking_task(write_survey, checkpoint);
    double end = clock_get_monotonic();
    checkpoint->next_time = end + fmax(fmax(MIN_INTERVAL_SECONDS, checkpoint->min_interval),
                                       MEASURE_TO_SAVE_RATIO * (end - start));
    checkpoint->total_seconds += end - start;
    checkpoint->changed = false;
}

void checkpoint_save_if_due(struct checkpoint *checkpoint) {
    if (checkpoint->changed && clock_get_monotonic() >= checkpoint->next_time)
        checkpoint_save(checkpoint);
}
