/* `bwsurvey run`. */
#include "cli/run.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/provenance.h"
#include "file/file.h"
#include "file/parallel_read.h"
#include "mpi/spawn.h"
#include "print/findings.h"
#include "print/group_advice.h"
#include "print/progress.h"
#include "print/survey.h"
#include "run/coordinator.h"
#include "run/network_worker.h"
#include "verdict/site_rule_parser.h"
#include "verdict/verdict.h"

/* The state of rank 0. */
struct run {
    const struct options *options;
    struct provenance provenance;
    struct checkpoint checkpoint;
    struct survey *baseline;
    char default_path[96];
};

static bool path_exists(const char *path) {
    return lstat(path, &(struct stat){0}) == 0;
}

static void set_default_path(struct run *run, int attempt) {
    char time[32], number[16] = "";
    strftime(time, sizeof time, "%Y%m%d-%H%M%S", localtime(&run->provenance.created));
    if (attempt > 1)
        snprintf(number, sizeof number, "-%d", attempt);
    snprintf(run->default_path, sizeof run->default_path, "bwsurvey-%s%s%s.h5",
             gpu_is_simulated ? "simulated-" : "", time, number);
}

/* Saving the placeholder reserves the name: of several concurrent runs, only one succeeds. */
static bool reserve_output_file(struct run *run, const struct rank *rank,
                                const struct launch *launch, struct error *err) {
    struct checkpoint *checkpoint = &run->checkpoint;
    for (int attempt = 1;; attempt++) {
        set_default_path(run, attempt);
        bool is_writable = survey_check_output_path(checkpoint->path, checkpoint->replace, err);
        if (is_writable) {
            coordinator_save_placeholder(rank, launch, checkpoint);
            *err = checkpoint->failure;
        }
        if (checkpoint->saved || checkpoint->replace || !path_exists(checkpoint->path))
            return is_writable;
        if (run->options->output)
            return false;
    }
}

bool run_load_inputs(const struct options *options, size_t gpu_count, struct survey **baseline,
                     struct string_table *rules, struct error *err) {
    if (!plan_check_sample_limit(&options->request, gpu_count, err) ||
        (options->rules && !site_rules_read(options->rules, rules, err)))
        return false;
    if (!options->baseline)
        return true;
    *baseline = readers_read_file(options->baseline, err);
    return *baseline && verdict_validate_baseline(gpu_is_simulated, *baseline, err);
}

/* Validates the inputs and the output path before anything is measured. */
static bool prepare_run(struct run *run, const struct rank *rank, const struct launch *launch,
                        struct error *err) {
    const struct options *options = run->options;
    int rank_count = launch->is_standalone ? rank->estimated_gpu_count : launch->size;
    if (!run_load_inputs(options, rank_count ? (size_t)rank_count : 1, &run->baseline,
                         &run->provenance.rules, err))
        return false;
    run->checkpoint = (struct checkpoint){
        .path = options->output ? options->output : run->default_path,
        .replace = options->force && options->output,
        .preserves_file = options->force && options->output && path_exists(options->output),
        .baseline = run->baseline,
        .add_advice = advice_store_in_survey,
        .annotate = provenance_annotate,
        .context = &run->provenance};
    return reserve_output_file(run, rank, launch, err);
}

/* If the file could not be saved, the tables are the only record of the survey. */
static bool should_print_tables(const struct run *run) {
    const struct survey *survey = run->checkpoint.survey;
    const bool *selected_modes = run->options->request.modes;
    bool one_gpu =
        survey->gpu_count <= 1 || survey->gpu_count <= (size_t)survey->gpus[0].sharing_rank_count;
    return one_gpu || run->options->all || memchr(selected_modes, true, MODES_MAX) ||
           !run->checkpoint.saved;
}

static int print_result(const struct run *run) {
    const struct checkpoint *checkpoint = &run->checkpoint;
    if (run->options->brief) {
        print_verdict_line(stdout, checkpoint->survey);
    } else {
        if (should_print_tables(run))
            print_survey(stdout, checkpoint->survey, run->options->all);
        else
            print_survey_summary(stdout, checkpoint->survey);
        if (checkpoint->saved)
            printf("\nSaved in %s%s\n", checkpoint->path,
                   should_print_tables(run) ? ""
                                            : "; `bwsurvey show` prints its tables and advice");
        putchar('\n');
        print_findings(stdout, checkpoint->survey, run->options->all);
    }
    if (!checkpoint->saved)
        return error_print(&checkpoint->failure);
    return verdict_has_passed(checkpoint->survey) ? EXIT_PASSED : EXIT_FINDINGS;
}

static int coordinate_run(struct run *run, struct rank *rank) {
    coordinator_run_survey(rank, &run->checkpoint,
                           run->options->brief ? (struct progress){nullptr, nullptr}
                                               : progress_start());
    progress_end();
    /* A launcher may report the status of rank_shut_down instead of that of main. */
    int status = output_finish(print_result(run));
    rank_broadcast_end(rank);
    return status;
}

static int abort_run(const struct run *run, const struct error *err) {
    if (run->checkpoint.saved)
        remove(run->checkpoint.path);
    return err->message[0] ? error_print(err) : EXIT_PASSED;
}

int command_run(const struct options *options) {
    network_worker_serve();
    struct launch launch = launcher_read_environment();
    struct run run = {.options = options, .provenance = provenance_start(options)};
    struct rank rank;
    struct error start_error, err;
    /* A closed pipe or a file size limit must not terminate the survey. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* An inherited SIG_IGN would discard the exit statuses of workers. */
    signal(SIGCHLD, SIG_DFL);
    spawn_save_command(options->argv);
    bool ready = rank_start_workers(&rank, &options->request, &launch, &start_error) &&
                 (launch.rank != 0 || prepare_run(&run, &rank, &launch, &start_error));
    int status = EXIT_PASSED;
    if (!world_join(&rank.world, &launch, rank.host.name, options->request.timeout,
                    ready ? nullptr : &start_error, &err))
        status = abort_run(&run, &err);
    else if (rank.world.rank == 0)
        status = coordinate_run(&run, &rank);
    else
        rank_serve_steps(&rank);
    survey_free(run.checkpoint.survey);
    survey_free(run.baseline);
    string_table_free(&run.provenance.rules);
    rank_shut_down(&rank, status);
    return status;
}
