/* `bwsurvey check`. */
#include "cli/check.h"

#include <stdlib.h>
#include <string.h>

#include "base/hostlist.h"
#include "cli/commands.h"
#include "file/file.h"
#include "model/summary.h"
#include "print/drain_reasons.h"
#include "print/findings.h"
#include "verdict/site_rule_parser.h"
#include "verdict/verdict.h"

bool check_survey(struct survey *survey, const struct options *options, struct error *err) {
    const char *path = options->baseline;
    if (options->strict)
        survey_set_attribute(survey, "strict", "yes");
    if (options->rules) {
        struct string_table rules = {};
        bool is_read = site_rules_read(options->rules, &rules, err);
        survey_set_rules(survey, rules);
        if (!is_read)
            return false;
    }
    struct survey *baseline = path ? survey_read(path, err) : nullptr;
    /* A survey without series has no values that could mix simulated and real results. */
    bool is_usable =
        !path || (baseline && (!survey->series_count ||
                               verdict_validate_baseline(survey->simulated, baseline, err)));
    if (is_usable) {
        survey_summarize(survey);
        if (baseline)
            survey_summarize(baseline);
        verdict_update_survey(survey, baseline);
    }
    survey_free(baseline);
    return is_usable;
}

bool check_has_node(const struct survey *survey, const char *node) {
    for (size_t i = 0; i < survey->node_count; i++)
        if (!strcmp(survey->gpus[survey->nodes[i]].node, node))
            return true;
    return false;
}

static bool print_hostlist(const struct survey *survey, enum action action, struct error *err) {
    struct string_table nodes = print_list_action_nodes(survey, action);
    bool are_names_valid = true;
    for (size_t i = 0; are_names_valid && i < nodes.count; i++)
        are_names_valid =
            hostlist_name_is_plain(nodes.strings[i]) ||
            error_set(err, "a host list cannot hold the failing node '%s'; use --json",
                      nodes.strings[i]);
    char *list = hostlist_compress(&nodes);
    if (are_names_valid && *list)
        puts(list);
    free(list);
    string_table_free(&nodes);
    return are_names_valid;
}

static bool print_verdict(const struct options *options, const struct survey *survey,
                          struct error *err) {
    bool list = options->hostlist || options->resurvey;
    if (list &&
        !print_hostlist(survey, options->hostlist ? ACTION_DRAIN : ACTION_SURVEY_AGAIN, err))
        return false;
    if (options->json)
        print_findings_json(stdout, survey);
    else if (options->reasons)
        return print_drain_reasons(stdout, survey, err);
    else if (options->brief)
        print_verdict_line(stdout, survey);
    else if (!list)
        print_findings(stdout, survey, options->all);
    return true;
}

int command_check(const struct options *options) {
    struct error err;
    struct survey *survey = survey_read(options->files[0], &err);
    bool succeeded =
        survey && check_survey(survey, options, &err) && print_verdict(options, survey, &err);
    int status = !succeeded                   ? error_print(&err)
                 : verdict_has_passed(survey) ? EXIT_PASSED
                                              : EXIT_FINDINGS;
    survey_free(survey);
    return status;
}
