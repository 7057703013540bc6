/* Formats the tables of commands and options as --help, man pages, completion and Markdown. */
#include "cli/help.h"

#include <string.h>

constexpr int LINE_WIDTH = 80;
constexpr int OPTION_COLUMN_WIDTH = 28;

static const char PROGRAM_SUMMARY[] = "Survey the bandwidth of GPUs, their links and their NICs";

/* Returns the first option of `command` at or after `option`, or nullptr. */
static const struct option_spec *find_option_from(const struct option_spec *option,
                                                  enum command command) {
    while (option->name && !options_applies_to(option, command))
        option++;
    return option->name ? option : nullptr;
}

static bool is_global(const struct option_spec *option) {
    return option->command_mask == ALL_COMMANDS;
}

/* Prints "-o, --output FILE", and returns its length. */
static int print_option_syntax(FILE *out, const struct option_spec *option) {
    return fprintf(out, "%s%s%s%s%s", option->short_name, *option->short_name ? ", " : "",
                   option->name, *option->value_name ? " " : "", option->value_name);
}

/* Prints `paragraph` wrapped at LINE_WIDTH. The cursor is at `column`; each line's text starts at
 * `indent` or later. */
static void print_wrapped(FILE *out, const char *paragraph, int column, int indent) {
    while (*paragraph) {
        int length = (int)strcspn(paragraph, " ");
        if (column > indent && column + 1 + length > LINE_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        int padding = column < indent ? indent - column : column > 0;
        column += fprintf(out, "%*s%.*s", padding, "", length, paragraph);
        paragraph += length + (paragraph[length] == ' ');
    }
    fputc('\n', out);
}

static void print_examples(FILE *out, const struct command_spec *spec, const char *indent) {
    for (auto example = spec->examples; example->arguments; example++)
        fprintf(out, "%s# %s\n%sbwsurvey %s\n", indent, example->description, indent,
                example->arguments);
}

static void print_overview(FILE *out) {
    fprintf(out, "Usage: bwsurvey COMMAND [OPTION...]\n%s.\n\n", PROGRAM_SUMMARY);
    for (enum command command = 0; command < COMMAND_NONE; command++)
        print_wrapped(out, options_commands[command].summary,
                      fprintf(out, "  %s", options_commands[command].name), 13);
    fputs("\nExamples:\n", out);
    print_examples(out, &options_commands[COMMAND_RUN], "  ");
    print_examples(out, &options_commands[COMMAND_CHECK], "  ");
    fputs("\n`bwsurvey COMMAND --help` lists a command's options.\n", out);
}

void help_print(FILE *out, enum command command) {
    if (command == COMMAND_NONE) {
        print_overview(out);
        return;
    }
    const struct command_spec *spec = &options_commands[command];
    fprintf(out, "Usage: bwsurvey %s [OPTION...]%s\n%s.\n\n", spec->name, spec->operands,
            spec->summary);
    for (auto option = options_table; (option = find_option_from(option, command)); option++) {
        int column = fprintf(out, "%*s", *option->short_name ? 2 : 6, "");
        column += print_option_syntax(out, option);
        print_wrapped(out, option->help, column, OPTION_COLUMN_WIDTH);
    }
    fputs("\nExamples:\n", out);
    print_examples(out, spec, "  ");
    fputc('\n', out);
    print_wrapped(out, spec->exit_status, fprintf(out, "Exit status:"), 0);
}

void help_print_option_names(FILE *out, enum command command) {
    for (auto option = options_table; (option = find_option_from(option, command)); option++)
        if (!is_global(option))
            fprintf(out, "%s%s%s\n", option->name, *option->value_name ? " " : "",
                    option->value_name);
}

/* Prints `prefix` verbatim and then `line`, escaped so that its ASCII characters render as typed.
 */
static void print_roff_line(FILE *out, const char *prefix, const char *line) {
    fputs(prefix, out);
    for (; *line; line++)
        if (strchr("-'\\", *line))
            fputs(*line == '-' ? "\\-" : *line == '\'' ? "\\(aq" : "\\e", out);
        else
            fputc(*line, out);
    fputc('\n', out);
}

static void print_man_examples(FILE *out, const struct command_spec *spec) {
    for (auto example = spec->examples; example->arguments; example++) {
        print_roff_line(out, ".TP\n", example->description);
        print_roff_line(out, ".B bwsurvey ", example->arguments);
    }
}

static void print_man_overview(FILE *out) {
    print_roff_line(out, ".SH NAME\nbwsurvey \\- ", PROGRAM_SUMMARY);
    fputs(".SH SYNOPSIS\n.B bwsurvey\nCOMMAND [OPTION...]\n.SH COMMANDS\n", out);
    for (enum command command = 0; command < COMMAND_NONE; command++) {
        fprintf(out, ".TP\n.BR bwsurvey\\-%s (1)\n", options_commands[command].name);
        print_roff_line(out, "", options_commands[command].summary);
    }
    fputs(".SH EXAMPLES\n", out);
    print_man_examples(out, &options_commands[COMMAND_RUN]);
    print_man_examples(out, &options_commands[COMMAND_CHECK]);
}

void help_print_man_page(FILE *out, enum command command) {
    const char *name = command == COMMAND_NONE ? "" : options_commands[command].name;
    fprintf(out, ".TH bwsurvey%s%s 1 \"\" \"bwsurvey %s\"\n.nh\n.ad l\n", *name ? "\\-" : "", name,
            BWSURVEY_VERSION);
    if (command == COMMAND_NONE) {
        print_man_overview(out);
        return;
    }
    const struct command_spec *spec = &options_commands[command];
    fprintf(out, ".SH NAME\nbwsurvey\\-%s", name);
    print_roff_line(out, " \\- ", spec->summary);
    fprintf(out, ".SH SYNOPSIS\n.B bwsurvey %s\n", name);
    print_roff_line(out, "[OPTION...]", spec->operands);
    fputs(".SH OPTIONS\n", out);
    for (auto option = options_table; (option = find_option_from(option, command)); option++) {
        char syntax[64];
        FILE *buffer = fmemopen(syntax, sizeof syntax, "w");
        print_option_syntax(buffer, option);
        fclose(buffer);
        print_roff_line(out, ".TP\n.B ", syntax);
        print_roff_line(out, "", option->help);
    }
    print_roff_line(out, ".SH EXIT STATUS\n", spec->exit_status);
    fputs(".SH EXAMPLES\n", out);
    print_man_examples(out, spec);
    fputs(".SH SEE ALSO\n.BR bwsurvey (1)\n", out);
}

/* Prints the case of the completion function for the value of `option`. */
static void print_value_completion(FILE *out, const struct option_spec *option) {
    fprintf(out, "    %s%s%s) ", option->name, *option->short_name ? " | " : "",
            option->short_name);
    if (!strcmp(option->value_name, "FILE")) {
        fputs("return ;;\n", out);
        return;
    }
    fputs("compopt +o default 2>/dev/null; candidates='", out);
    for (size_t i = 0; option->type == OPTION_PROFILE && i < PROFILE_COUNT; i++)
        fprintf(out, "%s ", profile_names[i]);
    for (size_t i = 0; option->type == OPTION_MODES && i < mode_count; i++)
        fprintf(out, "%s ", modes[i].name);
    fputs("' ;;\n", out);
}

void help_print_completion(FILE *out) {
    fputs("# bash completion for bwsurvey. Where it offers nothing, bash completes file names.\n"
          "_bwsurvey() {\n"
          "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}\n"
          "    local candidates='' prefix=''\n"
          "    COMPREPLY=()\n"
          "    # bash splits --option=value at the equals sign.\n"
          "    [[ $current != = ]] || current=''\n"
          "    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
          "    [[ $current != *,* ]] || prefix=${current%,*},\n"
          "    case $previous in\n",
          out);
    for (const struct option_spec *option = options_table; option->name; option++)
        if (option->type != OPTION_FLAG)
            print_value_completion(out, option);
    fputs("    *)\n        case $COMP_CWORD:${COMP_WORDS[1]}:$current in\n"
          "        1:*) candidates='--help --version",
          out);
    for (enum command command = 0; command < COMMAND_NONE; command++)
        fprintf(out, " %s", options_commands[command].name);
    for (enum command command = 0; command < COMMAND_NONE; command++) {
        fprintf(out, "' ;;\n        *:%s:-*) candidates='", options_commands[command].name);
        for (auto option = options_table; (option = find_option_from(option, command)); option++)
            fprintf(out, "%s ", option->name);
    }
    fputs("' ;;\n        esac\n        ;;\n    esac\n"
          "    mapfile -t COMPREPLY < <(compgen -P \"$prefix\" -W \"$candidates\" -- "
          "\"${current##*,}\")\n"
          "}\n"
          "complete -o default -F _bwsurvey bwsurvey bwsurvey-sim\n",
          out);
}

/* Prints the global options for COMMAND_NONE. For `estimate`, omits the options of `run`. */
static void print_markdown_options(FILE *out, enum command command) {
    bool has_header = false;
    for (auto option = options_table; (option = find_option_from(option, command)); option++) {
        if (is_global(option) != (command == COMMAND_NONE) ||
            (command == COMMAND_ESTIMATE && options_applies_to(option, COMMAND_RUN)))
            continue;
        fputs(has_header ? "| `" : "\n| Option | Meaning |\n|---|---|\n| `", out);
        has_header = true;
        print_option_syntax(out, option);
        fprintf(out, "` | %s |\n", option->help);
    }
}

void help_print_markdown(FILE *out) {
    fputs("Every command accepts these options.\n", out);
    print_markdown_options(out, COMMAND_NONE);
    for (enum command command = 0; command < COMMAND_NONE; command++) {
        const struct command_spec *spec = &options_commands[command];
        fprintf(out, "\n## %s\n\n`bwsurvey %s [OPTION...]%s`\n\n%s.%s\n", spec->name, spec->name,
                spec->operands, spec->summary,
                command == COMMAND_ESTIMATE ? " It also accepts every option of `run`." : "");
        print_markdown_options(out, command);
        fprintf(out, "\nExit status: %s\n\n```sh\n", spec->exit_status);
        print_examples(out, spec, "");
        fputs("```\n", out);
    }
}
