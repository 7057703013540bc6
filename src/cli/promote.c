/* `bwsurvey promote`: copies nodes that passed a survey into a baseline. */
#include <stdlib.h>
#include <unistd.h>

#include "base/hostlist.h"
#include "cli/check.h"
#include "cli/commands.h"
#include "file/file.h"
#include "history/merge.h"
#include "print/findings.h"

/* Owns its members. */
struct promotion {
    const struct options *options;
    struct survey *survey;
    struct survey *old_baseline; /* nullptr if --into does not exist yet */
    struct survey *new_baseline;
    struct string_table selected_nodes, other_nodes; /* of `survey` */
};

/* Partitions the survey's nodes by --nodelist. A name in it that the survey lacks is an error. */
[[nodiscard]] static bool select_nodes(struct promotion *promotion, struct error *err) {
    const struct survey *survey = promotion->survey;
    const char *patterns = promotion->options->nodelist ? promotion->options->nodelist : "*";
    if (!hostlist_is_valid(patterns))
        return error_set(err, "--nodelist: '%s' is not a host list, such as gpu[01-04],fat*",
                         patterns);
    for (size_t i = 0; i < survey->node_count; i++) {
        const char *node = survey->gpus[survey->nodes[i]].node;
        string_table_add(hostlist_matches(patterns, node) ? &promotion->selected_nodes
                                                          : &promotion->other_nodes,
                         node);
    }
    struct string_table names = {};
    hostlist_expand(patterns, &names);
    bool is_found = true;
    for (size_t i = 0; is_found && i < names.count; i++) {
        is_found = string_table_find(&promotion->selected_nodes, names.strings[i]) >= 0;
        for (size_t j = 0; !is_found && j < promotion->selected_nodes.count; j++)
            is_found = hostlist_matches(names.strings[i], promotion->selected_nodes.strings[j]);
        if (!is_found)
            error_set(err, "%s has no node that matches '%s'", promotion->options->files[0],
                      names.strings[i]);
    }
    string_table_free(&names);
    return is_found;
}

[[nodiscard]] static bool load_inputs(struct promotion *promotion, struct error *err) {
    const struct options *options = promotion->options;
    promotion->survey = survey_read(options->files[0], err);
    if (!promotion->survey || !check_survey(promotion->survey, options, err) ||
        !select_nodes(promotion, err) || !survey_check_output_path(options->into, true, err))
        return false;
    if (access(options->into, F_OK) != 0)
        return true;
    promotion->old_baseline = survey_read_with_log(options->into, err);
    return promotion->old_baseline;
}

/* Returns a copy of `survey` without `nodes`. The caller frees it. */
[[nodiscard]] static struct survey *copy_without_nodes(const char *path, struct survey *survey,
                                                       struct string_table nodes,
                                                       struct error *err) {
    struct merge_input input = {.name = path, .survey = survey};
    return survey_merge(
        &(struct merge_request){.inputs = &input, .input_count = 1, .discarded = nodes}, err);
}

static bool are_all_nodes_selected(const struct promotion *promotion, const struct survey *survey) {
    for (size_t i = 0; i < survey->node_count; i++)
        if (string_table_find(&promotion->selected_nodes, survey->gpus[survey->nodes[i]].node) < 0)
            return false;
    return true;
}

/* The selected nodes' results replace all that the old baseline has of them, also in modes that
 * they do not cover: those may describe hardware that has been replaced. */
[[nodiscard]] static bool build_baseline(struct promotion *promotion, struct error *err) {
    const struct options *options = promotion->options;
    struct merge_input inputs[] = {{.name = options->files[0]}, {.name = options->into}};
    size_t input_count =
        promotion->old_baseline && !are_all_nodes_selected(promotion, promotion->old_baseline) ? 2
                                                                                               : 1;
    inputs[0].survey =
        copy_without_nodes(inputs[0].name, promotion->survey, promotion->other_nodes, err);
    if (inputs[0].survey && input_count == 2)
        inputs[1].survey = copy_without_nodes(inputs[1].name, promotion->old_baseline,
                                              promotion->selected_nodes, err);
    if (inputs[input_count - 1].survey)
        promotion->new_baseline = survey_merge(
            &(struct merge_request){.inputs = inputs, .input_count = input_count}, err);
    survey_free(inputs[0].survey);
    survey_free(inputs[1].survey);
    /* --strict applied to the survey. A baseline of several surveys has gaps between them. */
    if (promotion->new_baseline && *survey_get_attribute(promotion->new_baseline, "strict"))
        survey_set_attribute(promotion->new_baseline, "strict", "");
    if (promotion->new_baseline && options->label)
        survey_set_attribute(promotion->new_baseline, "label", options->label);
    return promotion->new_baseline &&
           check_survey(promotion->new_baseline, &(struct options){}, err);
}

/* Returns the selected nodes that are in `nodes`, or with `is_member` false those that are not, as
 * a host list. The caller frees it. */
static char *filter_selected_nodes(const struct promotion *promotion,
                                   const struct string_table *nodes, bool is_member) {
    struct string_table matches = {};
    for (size_t i = 0; i < promotion->selected_nodes.count; i++)
        if ((string_table_find(nodes, promotion->selected_nodes.strings[i]) >= 0) == is_member)
            string_table_add(&matches, promotion->selected_nodes.strings[i]);
    char *hostlist = hostlist_compress(&matches);
    string_table_free(&matches);
    return hostlist;
}

/* Prints the refusal and returns true unless `rejected_nodes`, which it frees, is empty. */
static bool print_refusal(const struct promotion *promotion, const struct survey *survey,
                          char *rejected_nodes, const char *explanation) {
    bool is_refused = *rejected_nodes;
    if (is_refused) {
        print_findings(stdout, survey, false);
        printf("\nRefused: %s %s. %s is unchanged; select other nodes with --nodelist.\n",
               rejected_nodes, explanation, promotion->options->into);
    }
    free(rejected_nodes);
    return is_refused;
}

static int promote_nodes(struct promotion *promotion) {
    const struct options *options = promotion->options;
    struct error err;
    if (!load_inputs(promotion, &err))
        return error_print(&err);

    struct string_table nodes = print_list_passed_nodes(promotion->survey);
    bool is_refused =
        print_refusal(promotion, promotion->survey, filter_selected_nodes(promotion, &nodes, false),
                      "did not pass");
    string_table_free(&nodes);
    if (is_refused)
        return EXIT_FINDINGS;
    if (!build_baseline(promotion, &err))
        return error_print(&err);

    /* A node that was surveyed alone may be slow only in comparison with the baseline's nodes. */
    nodes = print_list_action_nodes(promotion->new_baseline, ACTION_DRAIN);
    is_refused = print_refusal(promotion, promotion->new_baseline,
                               filter_selected_nodes(promotion, &nodes, true),
                               "did not pass among the baseline's other nodes");
    string_table_free(&nodes);
    if (is_refused)
        return EXIT_FINDINGS;
    if (!survey_write(promotion->new_baseline, options->into, true, &err))
        return error_print(&err);
    char *hostlist = hostlist_compress(&promotion->selected_nodes);
    size_t node_count = promotion->new_baseline->node_count;
    printf("Promoted %s into %s, which now has %zu node%s.\n", hostlist, options->into, node_count,
           node_count == 1 ? "" : "s");
    free(hostlist);
    return EXIT_PASSED;
}

int command_promote(const struct options *options) {
    struct promotion promotion = {.options = options};
    int status = promote_nodes(&promotion);
    survey_free(promotion.survey);
    survey_free(promotion.old_baseline);
    survey_free(promotion.new_baseline);
    string_table_free(&promotion.selected_nodes);
    string_table_free(&promotion.other_nodes);
    return status;
}
