/* The summary that a large run prints fits on one screen. */
#include <stdlib.h>

#include "bench/fleet.h"
#include "model/summary.h"
#include "print/findings.h"
#include "print/survey.h"
#include "unit/check.h"
#include "verdict/verdict.h"

enum { SUMMARY_LINES_MAX = 57 }; /* `run` adds three lines, with the file's name */

static size_t count_summary_lines(size_t gpu_count, size_t model_count) {
    struct fleet fleet = fleet_make(&(struct fleet_spec){.seed = 1,
                                                         .gpu_count = gpu_count,
                                                         .quick = true,
                                                         .spread = 0.001,
                                                         .omits_aux_metrics = true});
    struct survey *survey = fleet.survey;
    for (size_t i = 0; i < model_count; i++)
        snprintf(survey->gpus[i].model, sizeof survey->gpus[i].model, "model %zu", i);
    for (size_t i = 1; i <= 3; i++) {
        survey->gpus[gpu_count * i / 4].status = STATUS_CRASHED;
        snprintf(survey->gpus[gpu_count * i / 4].reason, REASON_MAX, "signal %zu", i);
    }
    survey_summarize(survey);
    verdict_update_survey(survey, nullptr);
    char *output = nullptr;
    size_t length = 0, line_count = 0;
    FILE *out = open_memstream(&output, &length);
    print_survey_summary(out, survey);
    print_findings(out, survey, false);
    fclose(out);
    for (size_t i = 0; i < length; i++)
        line_count += output[i] == '\n';
    CHECK(strstr(output, "crashed") && strstr(output, model_count ? "smaller node types" : "H100"));
    if (line_count > SUMMARY_LINES_MAX)
        fputs(output, stderr);
    free(output);
    fleet_free(&fleet);
    return line_count;
}

int main(void) {
    CHECK(count_summary_lines(32, 0) <= SUMMARY_LINES_MAX);
    CHECK(count_summary_lines(16384, 100) <= SUMMARY_LINES_MAX);
    return check_report_results();
}
