/* The tables of commands and options, and the parser that they drive. --help, the man pages, the
 * bash completion and docs/reference are generated from the same tables. */
#include "cli/options.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cli/values.h"

enum {
    ESTIMATE = 1 << COMMAND_ESTIMATE,
    RUN = 1 << COMMAND_RUN | ESTIMATE, /* estimate accepts every option of run */
    SHOW = 1 << COMMAND_SHOW,
    CHECK = 1 << COMMAND_CHECK,
    MERGE = 1 << COMMAND_MERGE,
    RECHECK = 1 << COMMAND_RECHECK,
    PROMOTE = 1 << COMMAND_PROMOTE,
    ANY = ALL_COMMANDS
};

constexpr unsigned NODES_MAX = 1000000;

#define VERDICT_STATUS                                                                             \
    "0 if everything was measured and nothing failed; 1 if a component failed or was not "         \
    "measured; 2 on an error."
#define PLAIN_STATUS "0 on success, whatever the verdict; 2 on an error."
#define FIELD(member) offsetof(struct options, member)

/* clang-format off */
const struct command_spec options_commands[COMMAND_NONE] = {
    [COMMAND_RUN] = {"run", "", 0, 0,
     "Survey the GPUs of this machine or, under a launcher, of a job", VERDICT_STATUS,
     {{"Check every GPU of this machine in a few seconds", "run --profile quick -o quick.h5"},
      {"Measure chosen modes at chosen sizes", "run --modes 'pinned_*' --sizes 1M..64M -o sizes.h5"},
      {"Burn in for ten minutes", "run --profile soak --duration 10min -o soak.h5"}}},
    [COMMAND_SHOW] = {"show", " FILE", 1, 1,
     "Print the results in a survey", PLAIN_STATUS,
     {{"Print every node, mode and size", "show --all survey.h5"}}},
    [COMMAND_CHECK] = {"check", " FILE", 1, 1,
     "Print the verdict: which components are slow or faulty, and why", VERDICT_STATUS,
     {{"Compare a survey with an earlier one", "check --baseline accepted.h5 survey.h5"},
      {"List the nodes to drain", "check --hostlist survey.h5"},
      {"Sign off a delivery", "check --strict survey.h5"}}},
    [COMMAND_MERGE] = {"merge", " -o FILE FILE...", 0, SIZE_MAX,
     "Combine surveys into one file and evaluate them together", PLAIN_STATUS,
     {{"Add a new survey to an earlier one", "merge -o merged.h5 accepted.h5 survey.h5"}}},
    [COMMAND_RECHECK] = {"recheck", " --node NAME [FILE]", 0, 1,
     "Decide from the new survey FILE whether a drained node may return to service. Without FILE, "
     "print the options of run that such a survey needs",
     "0 if the node may return; 1 if it must stay out of service; 2 if the survey was too weak or "
     "inconclusive, or on an error.",
     {{"Print the options for a new survey of gpu01",
       "recheck --node gpu01 --reason 'fade; a recheck needs soak for 600 s'"},
      {"Decide on that survey", "recheck --node gpu01 --fleet accepted.h5 survey.h5"}}},
    [COMMAND_PROMOTE] = {"promote", " --into BASELINE FILE", 1, 1,
     "Copy nodes that passed the survey FILE into a baseline, replacing their earlier results",
     "0 if the baseline was written; 1 if a selected node did not pass; 2 on an error.",
     {{"Update the baseline after a repair of gpu01",
       "promote --into accepted.h5 --nodelist gpu01 survey.h5"}}},
    [COMMAND_MODES] = {"modes", "", 0, 0,
     "List the modes that can be measured", "0 on success; 2 on an error.",
     {{"List the modes", "modes"}}},
    [COMMAND_ESTIMATE] = {"estimate", "", 0, 0,
     "Print the run time and a job time limit for a survey with these options",
     "0 on success; 2 if run would reject the options.",
     {{"Estimate a survey of 16 nodes with 8 GPUs each", "estimate --nodes 16 --node-gpus 8"}}},
    [COMMAND_REFERENCE] = {"reference", " man|completion|markdown DIRECTORY", 2, 2,
     "Write the man pages, the bash completion or the reference pages into a directory",
     "0 on success; 2 on an error.",
     {{"Write the man pages", "reference man man1"}}},
};

const struct option_spec options_table[] = {
    {"--output", "-o", "FILE", RUN | MERGE | RECHECK, OPTION_STRING, FIELD(output), 0,
     "The file to write. The default of run is bwsurvey-DATE-TIME.h5. recheck writes the fleet's "
     "survey merged with the new one."},
    {"--force", "-f", "", RUN | MERGE | RECHECK, OPTION_FLAG, FIELD(force), 0,
     "Replace the output file if it exists."},
    {"--profile", "", "NAME", RUN, OPTION_PROFILE, FIELD(request.profile), 0,
     "The set of modes: quick (8 modes), health (every mode that can fail a component of one node), "
     "default (all but the soak), sweep (sizes from 4 KiB up) or soak (burn-in under full load)."},
    {"--duration", "", "TIME", RUN, OPTION_DURATION, FIELD(request.duration), 0,
     "The duration of the soak, such as 90s, 1h30m or 01:30:00, up to 7 days. Default: 10min."},
    {"--modes", "", "LIST", RUN, OPTION_MODES, FIELD(request), 0,
     "Measure these modes instead of the profile's: names, globs such as 'pinned_*', quick, health or all. "
     "A leading ^ removes modes, as in 'health,^numa_*'."},
    {"--sizes", "", "LIST", RUN, OPTION_SIZES, FIELD(request), 0,
     "Up to 128 transfer sizes, such as 64M,4e6,4K..1G; a range doubles. K, M, G, T and KiB, MiB "
     "are powers of 1024; kB, MB, GB and TB are powers of 1000. Default: each mode's own."},
    {"--chunk-sizes", "", "LIST", RUN, OPTION_CHUNK_SIZES, FIELD(request), 0,
     "Chunk sizes of the chunked_ and strided_ modes, written like --sizes: multiples of 16 B up "
     "to 16 MiB. Default: 4K,32K,256K."},
    {"--samples", "", "N", RUN, OPTION_COUNT, FIELD(request.samples), SAMPLES_MAX,
     "Samples per measurement, up to 100000. Default: as many as fit a time budget, 5 to 30."},
    {"--passes", "", "N", RUN, OPTION_COUNT, FIELD(request.passes), PASSES_MAX,
     "Passes over the data in each sample of the managed_fault_ modes. Default: 1."},
    {"--threads", "", "N", RUN, OPTION_COUNT, FIELD(request.threads), THREADS_MAX,
     "CPU threads of the staged_ modes. Default: the rank's CPUs minus one, up to 12."},
    {"--timeout", "", "SECONDS", RUN, OPTION_TIMEOUT, FIELD(request.timeout), 0,
     "The time without progress after which a GPU or rank counts as hung. Default: 30."},
    {"--expect-gpus", "", "N", RUN, OPTION_COUNT, FIELD(request.expect_gpus), NODE_GPUS_MAX,
     "Fail a node with fewer GPUs. Default: SLURM_GPUS_ON_NODE, else the number in "
     "CUDA_VISIBLE_DEVICES."},
    {"--share-gpus", "", "", RUN, OPTION_FLAG, FIELD(request.share_gpus), 0,
     "Let surplus ranks measure too, several on one GPU. By default they are idle."},
    {"--twice", "", "", RUN, OPTION_FLAG, FIELD(request.twice), 0,
     "Retest every measurement that could fail a GPU. Use it for runs that will be merged."},
    {"--baseline", "", "FILE", RUN | CHECK | MERGE | RECHECK, OPTION_STRING, FIELD(baseline), 0,
     "Also compare with this earlier survey."},
    {"--rules", "", "FILE", RUN | CHECK | MERGE | RECHECK | PROMOTE, OPTION_STRING, FIELD(rules), 0,
     "Apply the site's rules file, instead of any rules stored in the survey."},
    {"--strict", "", "", RUN | CHECK | MERGE | RECHECK | PROMOTE, OPTION_FLAG, FIELD(strict), 0,
     "Also fail on a warning that no rule accepts, and on a component that was not judged. This "
     "drains no node. It is stored in the file that the command writes."},
    {"--label", "", "TEXT", RUN | MERGE | PROMOTE, OPTION_STRING, FIELD(label), 0,
     "A label to store in the file."},
    {"--not-surveyed", "", "TEXT", RUN | MERGE, OPTION_STRING, FIELD(not_surveyed), 0,
     "A note to store in the file on nodes that were skipped deliberately."},
    {"--expect-nodes", "", "FILE", MERGE, OPTION_STRING, FIELD(expect_nodes), 0,
     "Fail each node listed in this file that is in none of the surveys."},
    {"--discard-nodes", "", "FILE", MERGE, OPTION_STRING, FIELD(discard_nodes), 0,
     "Discard the results of the nodes listed in this file."},
    {"--node", "", "NAME", RECHECK, OPTION_STRING, FIELD(node), 0, "The drained node."},
    {"--reason", "", "TEXT", RECHECK, OPTION_STRING, FIELD(reason), 0,
     "Why it was drained: a line of check --reasons, or any text that names a mode or a cause."},
    {"--fleet", "", "FILE", RECHECK, OPTION_STRING, FIELD(fleet), 0,
     "The survey that it failed. Its failures there must be retested, and it is evaluated among "
     "that survey's nodes."},
    {"--into", "", "FILE", PROMOTE, OPTION_STRING, FIELD(into), 0,
     "The baseline. It is created if it does not exist."},
    {"--nodelist", "-w", "HOSTS", PROMOTE, OPTION_STRING, FIELD(nodelist), 0,
     "The nodes to promote, such as 'gpu[01-04],fat*'. Default: all nodes of the survey."},
    {"--json", "", "", SHOW | CHECK, OPTION_FLAG, FIELD(json), 0, "Print JSON."},
    {"--hostlist", "", "", CHECK, OPTION_FLAG, FIELD(hostlist), 0,
     "Print only the nodes with a hardware failure, as a Slurm host list."},
    {"--resurvey", "", "", CHECK, OPTION_FLAG, FIELD(resurvey), 0,
     "Print only the nodes whose survey did not complete or has not run, as a Slurm host list."},
    {"--reasons", "", "", CHECK, OPTION_FLAG, FIELD(reasons), 0,
     "Print only a line for each node to drain: its name and the drain reason."},
    {"--brief", "", "", RUN | CHECK, OPTION_FLAG, FIELD(brief), 0,
     "Print only the verdict, in one line."},
    {"--all", "", "", RUN | SHOW | CHECK, OPTION_FLAG, FIELD(all), 0,
     "Print everything, instead of abbreviating long output."},
    {"--nodes", "", "N", ESTIMATE, OPTION_COUNT, FIELD(shape.nodes), NODES_MAX,
     "The job's node count. Default: 1."},
    {"--node-gpus", "", "N", ESTIMATE, OPTION_COUNT, FIELD(shape.node_gpus), NODE_GPUS_MAX,
     "The GPU count of the job's largest node. Default: 1."},
    {"--list-options", "", "", ANY, OPTION_FLAG, FIELD(list_options), 0,
     "Print the command's options and their value types, for scripts."},
    {"--help", "-h", "", ANY, OPTION_FLAG, FIELD(help), 0, "Print the help."},
    {"--version", "-V", "", ANY, OPTION_FLAG, FIELD(version), 0, "Print the version."},
    {"--mpi-version", "", "", ANY, OPTION_FLAG, FIELD(mpi_version), 0,
     "Print the name and version of the MPI library."},
    {},
};
/* clang-format on */

bool options_applies_to(const struct option_spec *option, enum command command) {
    return option->command_mask & (1 << command);
}

static const struct option_spec *find_option(const char *argument, size_t length) {
    for (const struct option_spec *option = options_table; option->name; option++)
        if ((strlen(option->name) == length && strncasecmp(option->name, argument, length) == 0) ||
            (strlen(option->short_name) == length &&
             strncmp(option->short_name, argument, length) == 0))
            return option;
    return nullptr;
}

[[nodiscard]] static bool store_value(const struct option_spec *option, const char *value,
                                      void *field, struct error *err) {
    switch (option->type) {
    case OPTION_FLAG:
        return *(bool *)field = true;
    case OPTION_STRING:
        *(const char **)field = value;
        return *value || strcmp(option->value_name, "FILE") != 0 ||
               error_set(err, "the file name is empty");
    case OPTION_COUNT:
        return values_parse_count(value, option->max_value, field, err);
    case OPTION_TIMEOUT:
        return values_parse_timeout(value, field, err);
    case OPTION_DURATION:
        return values_parse_duration(value, field, err);
    case OPTION_PROFILE:
        return values_parse_profile(value, field, err);
    case OPTION_MODES:
        return values_parse_modes(value, field, err);
    case OPTION_CHUNK_SIZES:
        return values_parse_chunk_sizes(value, field, err);
    default:
        return values_parse_sizes(value, field, err);
    }
}

/* `--sizes 64 mb` and `--modes a, b` reach the program as several arguments. */
[[nodiscard]] static bool store_joined_value(const struct option_spec *option, const char *value,
                                             char ***next, void *field, struct error *err) {
    char *joined = nullptr;
    size_t length = 0;
    FILE *out = open_memstream(&joined, &length);
    fputs(value, out);
    for (; **next && ***next != '-'; ++*next)
        fprintf(out, " %s", **next);
    fclose(out);
    bool stored = store_value(option, joined, field, err);
    free(joined);
    return stored;
}

[[nodiscard]] static bool parse_option(const char *argument, char ***next, struct options *options,
                                       struct error *err) {
    size_t length = argument[1] == '-' ? strcspn(argument, "=") : 2;
    const struct option_spec *option = find_option(argument, length);
    if (!option)
        return error_set(err, "unknown option '%s'; try --help", argument);
    if (!options_applies_to(option, options->command))
        return options->command == COMMAND_NONE
                   ? error_set(err, "name the command before %s; try --help", option->name)
                   : error_set(err, "%s has no option %s", options_commands[options->command].name,
                               option->name);
    const char *value = argument[length] ? argument + length + (argument[length] == '=') : nullptr;
    if (option->type == OPTION_FLAG && value)
        return error_set(err, "%s takes no value", option->name);
    if (option->type != OPTION_FLAG && !value) {
        if (!**next || find_option(**next, strlen(**next)))
            return error_set(err, "%s needs a value: %s", option->name, option->value_name);
        value = *(*next)++;
    }
    void *field = (char *)options + option->offset;
    struct error cause;
    bool stored = option->type >= OPTION_TIMEOUT
                      ? store_joined_value(option, value, next, field, &cause)
                      : store_value(option, value, field, &cause);
    return stored || error_set(err, "%s: %s", option->name, cause.message);
}

[[nodiscard]] static bool parse_command(const char *argument, struct options *options,
                                        struct error *err) {
    if (strcasecmp(argument, "help") == 0)
        return options->help = true;
    for (enum command command = 0; command < COMMAND_NONE; command++)
        if (strcasecmp(argument, options_commands[command].name) == 0) {
            options->command = command;
            return true;
        }
    return error_set(err, "unknown command '%s'; try --help", argument);
}

[[nodiscard]] static bool validate_options(const struct options *options, struct error *err) {
    if (options->command == COMMAND_NONE)
        return error_set(err, "missing command, such as run, show or check; try --help");
    const char *name = options_commands[options->command].name;
    size_t max_operands = options_commands[options->command].max_operands;
    if (options->file_count > max_operands)
        return error_set(err, "%s does not expect '%s'", name, options->files[max_operands]);
    if (options->file_count < options_commands[options->command].min_operands ||
        (options->command == COMMAND_MERGE && !options->file_count && !options->expect_nodes))
        return options->command == COMMAND_REFERENCE
                   ? error_set(err, "reference needs a format and a directory; try --help")
                   : error_set(err, "%s needs a survey file", name);
    if (options->command == COMMAND_MERGE && !options->output)
        return error_set(err, "merge needs -o FILE");
    if (options->command == COMMAND_RECHECK && !options->node)
        return error_set(err, "recheck needs --node NAME");
    if (options->command == COMMAND_RECHECK && options->output &&
        !(options->fleet && options->file_count))
        return error_set(err, "recheck writes --output only with --fleet and a survey file");
    if (options->command == COMMAND_PROMOTE && !options->into)
        return error_set(err, "promote needs --into BASELINE");
    if (options->request.duration && !plan_has_soak(&options->request))
        return error_set(err, "--duration is the length of a soak; add --profile soak");
    if (options->json + options->hostlist + options->resurvey + options->reasons + options->brief >
        1)
        return error_set(err,
                         "choose one of --json, --hostlist, --resurvey, --reasons and --brief");
    return true;
}

bool options_parse(int argc, char **argv, struct options *options, struct error *err) {
    *options = (struct options){
        .command = COMMAND_NONE,
        .argc = argc,
        .argv = argv,
        .files = alloc_zeroed((size_t)argc, sizeof(char *)),
        .request = {.profile = PROFILE_DEFAULT, .passes = 1, .timeout = 30},
        .shape = {1, 1},
    };
    bool options_ended = false, parsed = true;
    for (char **next = argv + 1; parsed && *next;) {
        char *argument = *next++;
        if (!options_ended && strcmp(argument, "--") == 0)
            options_ended = true;
        else if (!options_ended && argument[0] == '-' && argument[1])
            parsed = parse_option(argument, &next, options, err);
        else if (options->command == COMMAND_NONE)
            parsed = parse_command(argument, options, err);
        else
            options->files[options->file_count++] = argument;
    }
    return parsed && (options_is_info_request(options) || validate_options(options, err));
}

void options_free(struct options *options) {
    free(options->files);
}

bool options_is_info_request(const struct options *options) {
    return options->help || options->version || options->mpi_version || options->list_options;
}
