/* Help text, generated from the tables of cli/options.h. */
#pragma once

#include <stdio.h>

#include "cli/options.h"

/* Prints the --help text of `command`, or the list of commands for COMMAND_NONE. */
void help_print(FILE *out, enum command command);

/* Prints a line for each option of `command`: its long name and, unless a flag, its value type. */
void help_print_option_names(FILE *out, enum command command);

/* Prints the man page of `command`, or bwsurvey(1) for COMMAND_NONE. */
void help_print_man_page(FILE *out, enum command command);

/* Prints the bash completion script. */
void help_print_completion(FILE *out);

/* Prints the reference of all commands and options as Markdown, without a title. */
void help_print_markdown(FILE *out);
