/* `bwsurvey merge`. */
#include "history/merge.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/hostlist.h"
#include "base/string_util.h"
#include "cli/check.h"
#include "cli/commands.h"
#include "file/file.h"
#include "file/parallel_read.h"
#include "history/baseline.h"
#include "model/summary.h"
#include "print/findings.h"
#include "print/group_advice.h"
#include "verdict/verdict.h"

constexpr size_t LISTED_INPUTS_MAX = 10;
constexpr size_t PROGRESS_STEP = 50;

static bool read_inputs(const struct options *options, struct merge_request *request,
                        struct error *err) {
    struct readers *readers =
        readers_start((const char *const *)options->files, options->file_count, err);
    bool shows_progress = options->file_count > PROGRESS_STEP && isatty(STDERR_FILENO),
         is_read = readers;
    for (size_t i = 0; is_read && i < options->file_count; i++) {
        if (shows_progress && i % PROGRESS_STEP == 0)
            fprintf(stderr, "\rReading file %zu of %zu", i + 1, options->file_count);
        request->inputs[i] =
            (struct merge_input){.name = options->files[i], .survey = readers_next(readers, err)};
        is_read = request->inputs[i].survey;
    }
    readers_stop(readers);
    if (shows_progress)
        fputs("\r\033[K", stderr);
    return is_read;
}

static void print_superseded(const struct merge_input *input) {
    char name[512];
    STRING_COPY(name, input->name);
    printf("  %s: %zu of its %zu results superseded", name, input->superseded_count,
           input->result_count);
    if (input->removed_gpu_count)
        printf("; GPUs that a later run shows to be replaced, moved or missing: %zu",
               input->removed_gpu_count);
    putchar('\n');
}

static void print_summary(const struct merge_request *request, const char *output) {
    char name[512];
    STRING_COPY(name, output);
    printf("Merged %zu file%s into %s.\n", request->input_count,
           request->input_count == 1 ? "" : "s", name);
    if (request->repeated_gpu_count)
        printf("GPUs seen more than once: %zu. A result stands until an equal or stronger test "
               "replaces it.\n",
               request->repeated_gpu_count);
    size_t affected_count = 0, unlisted_count = 0;
    for (size_t i = 0; i < request->input_count; i++) {
        const struct merge_input *input = &request->inputs[i];
        if (!input->superseded_count && !input->removed_gpu_count)
            continue;
        if (affected_count++ < LISTED_INPUTS_MAX)
            print_superseded(input);
        else
            unlisted_count += input->superseded_count;
    }
    if (affected_count > LISTED_INPUTS_MAX)
        printf("  and %zu results of %zu more files\n", unlisted_count,
               affected_count - LISTED_INPUTS_MAX);
    putchar('\n');
}

/* Frees the inputs' surveys as soon as they are joined. */
static struct survey *merge_files(const struct options *options, struct merge_request *request,
                                  struct error *err) {
    struct string_table expected = {};
    request->expected = options->expect_nodes ? &expected : nullptr;
    bool is_read =
        (!options->expect_nodes || hostlist_read(options->expect_nodes, &expected, err)) &&
        (!options->discard_nodes ||
         hostlist_read(options->discard_nodes, &request->discarded, err)) &&
        read_inputs(options, request, err);
    struct survey *merged = is_read ? survey_merge(request, err) : nullptr;
    for (size_t i = 0; i < request->input_count; i++)
        survey_free(request->inputs[i].survey);
    request->expected = nullptr;
    string_table_free(&expected);
    string_table_free(&request->discarded);
    return merged;
}

/* The file then has the same verdict without --baseline. */
static bool store_baseline(const char *path, struct survey *merged, struct error *err) {
    struct survey *baseline = survey_read(path, err);
    /* A survey without series has no values that could mix simulated and real results. */
    bool is_valid = baseline && (!merged->series_count ||
                                 verdict_validate_baseline(merged->simulated, baseline, err));
    if (is_valid) {
        survey_summarize(baseline);
        history_attach_baseline(merged, baseline);
    }
    survey_free(baseline);
    return is_valid;
}

static bool evaluate_and_write(const struct options *options, struct survey *merged,
                               struct error *err) {
    const char *attributes[][2] = {{"label", options->label},
                                   {"not_surveyed", options->not_surveyed},
                                   {"baseline", options->baseline}};
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (attributes[i][1])
            survey_set_attribute(merged, attributes[i][0], attributes[i][1]);
    if ((options->baseline && !store_baseline(options->baseline, merged, err)) ||
        !check_survey(merged, &(struct options){.rules = options->rules, .strict = options->strict},
                      err))
        return false;
    advice_store_in_survey(merged);
    return survey_write(merged, options->output, options->force, err);
}

int command_merge(const struct options *options) {
    struct error err;
    if (!survey_check_output_path(options->output, options->force, &err))
        return error_print(&err);
    struct merge_request request = {.inputs =
                                        alloc_zeroed(options->file_count, sizeof *request.inputs),
                                    .input_count = options->file_count};
    struct survey *merged = merge_files(options, &request, &err);
    bool is_written = merged && evaluate_and_write(options, merged, &err);
    if (is_written) {
        print_summary(&request, options->output);
        print_findings(stdout, merged, false);
    }
    survey_free(merged);
    free(request.inputs);
    return is_written ? EXIT_PASSED : error_print(&err);
}
