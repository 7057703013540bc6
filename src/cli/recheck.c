/* `bwsurvey recheck`: decides whether a drained node may return to service. */
#include <stdlib.h>
#include <string.h>

#include "cli/check.h"
#include "cli/commands.h"
#include "cli/requirements.h"
#include "file/file.h"
#include "history/baseline.h"
#include "history/merge.h"
#include "model/summary.h"
#include "print/drain_reasons.h"
#include "print/findings.h"
#include "verdict/verdict.h"

/* Owns its surveys, each of which may be nullptr. */
struct recheck {
    const struct options *options;
    struct survey *survey, *fleet, *baseline;
    struct survey *merged; /* `fleet` with `survey` */
    struct requirements requirements;
};

/* Adds the requirements of the drain reason that the fleet's verdict gives for the node. */
static void add_fleet_requirements(struct recheck *recheck) {
    const char *node = recheck->options->node;
    char *reasons = nullptr, *save_pointer = nullptr;
    size_t length = 0;
    FILE *out = open_memstream(&reasons, &length);
    struct error other_node; /* Slurm cannot have a name that is invalid in a host list */
    (void)print_drain_reasons(out, recheck->fleet, &other_node);
    fclose(out);
    for (char *line = strtok_r(reasons, "\n", &save_pointer); line;
         line = strtok_r(nullptr, "\n", &save_pointer))
        if (!strncmp(line, node, strlen(node)) && line[strlen(node)] == ' ')
            requirements_parse_reason(line + strlen(node), &recheck->requirements);
    free(reasons);
}

[[nodiscard]] static bool load_requirements(struct recheck *recheck, struct error *err) {
    const struct options *options = recheck->options;
    if (options->reason)
        requirements_parse_reason(options->reason, &recheck->requirements);
    if (!options->fleet)
        return true;
    recheck->fleet = survey_read_with_log(options->fleet, err);
    if (!recheck->fleet || !check_survey(recheck->fleet, &(struct options){}, err))
        return false;
    add_fleet_requirements(recheck);
    return true;
}

[[nodiscard]] static bool load_survey(struct recheck *recheck, struct error *err) {
    const struct options *options = recheck->options;
    recheck->survey = survey_read(options->files[0], err);
    if (!recheck->survey || !check_survey(recheck->survey, options, err))
        return false;
    if (!check_has_node(recheck->survey, options->node))
        return error_set(err, "%s has no node called '%s'", options->files[0], options->node);
    if (options->baseline) {
        recheck->baseline = survey_read(options->baseline, err);
        if (!recheck->baseline)
            return false;
    }
    if (!recheck->fleet)
        return true;
    struct merge_input inputs[] = {{.name = options->fleet, .survey = recheck->fleet},
                                   {.name = options->files[0], .survey = recheck->survey}};
    recheck->merged =
        survey_merge(&(struct merge_request){.inputs = inputs, .input_count = 2}, err);
    if (recheck->merged && recheck->baseline) {
        survey_summarize(recheck->baseline);
        history_attach_baseline(recheck->merged, recheck->baseline);
    }
    struct options merged_options = {.rules = options->rules, .strict = options->strict};
    return recheck->merged && check_survey(recheck->merged, &merged_options, err) &&
           (!options->output ||
            survey_write(recheck->merged, options->output, options->force, err));
}

static bool is_listed(const struct survey *survey, const char *node, enum action action) {
    struct string_table nodes = print_list_action_nodes(survey, action);
    bool is_found = string_table_find(&nodes, node) >= 0;
    string_table_free(&nodes);
    return is_found;
}

/* Prints the decision, and returns the command's exit status. */
static int print_decision(const struct recheck *recheck) {
    const char *node = recheck->options->node;
    const struct survey *survey = recheck->survey;
    const struct survey *evaluated = recheck->merged ? recheck->merged : survey;
    bool must_drain = is_listed(evaluated, node, ACTION_DRAIN);
    bool failed_again = is_listed(survey, node, ACTION_DRAIN);
    struct recheck_inputs inputs = {node, survey, recheck->fleet, recheck->baseline};
    struct error deficit;
    /* The failure of a weaker test is conclusive, but its pass is not. */
    if (!(must_drain && failed_again) &&
        !requirements_are_met(&recheck->requirements, &inputs, &deficit)) {
        printf("%s could not be checked: %s.\n", node, deficit.message);
        return EXIT_ERROR;
    }
    if (must_drain) {
        print_findings(stdout, evaluated, false);
        printf("\n%s must stay out of service.\n", node);
        return EXIT_FINDINGS;
    }
    /* A failure that names no node, or only a partner, may be caused by the node under test. */
    bool is_inconclusive = is_listed(survey, node, ACTION_SURVEY_AGAIN) ||
                           (!verdict_has_passed(survey) && !failed_again);
    if (is_inconclusive || is_listed(evaluated, node, ACTION_SURVEY_AGAIN)) {
        print_findings(stdout, is_inconclusive ? survey : evaluated, false);
        printf("\n%s could not be shown to be healthy.\n", node);
        return EXIT_ERROR;
    }
    /* The summary line lists the components that this survey did not evaluate. */
    printf("%s: ", node);
    print_verdict_line(stdout, survey);
    return EXIT_PASSED;
}

int command_recheck(const struct options *options) {
    struct recheck recheck = {.options = options};
    struct error err;
    int status = EXIT_PASSED;
    if (!load_requirements(&recheck, &err) || (options->file_count && !load_survey(&recheck, &err)))
        status = error_print(&err);
    else if (options->file_count)
        status = print_decision(&recheck);
    else
        requirements_print_run_options(stdout, &recheck.requirements);
    survey_free(recheck.survey);
    survey_free(recheck.fleet);
    survey_free(recheck.baseline);
    survey_free(recheck.merged);
    requirements_free(&recheck.requirements);
    return status;
}
