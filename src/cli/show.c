/* `bwsurvey show`: prints the results in a file. */
#include "cli/commands.h"
#include "file/file.h"
#include "model/summary.h"
#include "print/findings.h"
#include "print/survey.h"
#include "print/survey_json.h"
#include "verdict/verdict.h"

static void print_with_verdict(const struct survey *survey, bool all) {
    print_survey(stdout, survey, all);
    fputs("\n== Verdict; `bwsurvey check` lists the findings\n", stdout);
    print_verdict_line(stdout, survey);
}

int command_show(const struct options *options) {
    struct error err;
    struct survey *survey = survey_read(options->files[0], &err);
    if (!survey)
        return error_print(&err);
    survey_summarize(survey);
    verdict_update_survey(survey, nullptr);
    if (options->json)
        print_survey_json(stdout, survey, options->all);
    else
        print_with_verdict(survey, options->all);
    survey_free(survey);
    return EXIT_PASSED;
}
