/* The command line of every subcommand, parsed by one table. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "run/estimate.h"

enum command : uint8_t {
    COMMAND_RUN,
    COMMAND_SHOW,
    COMMAND_CHECK,
    COMMAND_MERGE,
    COMMAND_RECHECK,
    COMMAND_PROMOTE,
    COMMAND_MODES,
    COMMAND_ESTIMATE,
    COMMAND_REFERENCE,
    COMMAND_NONE
};

constexpr int ALL_COMMANDS = -1;
constexpr size_t COMMAND_EXAMPLES_MAX = 3;

struct command_example {
    const char *description, *arguments;
};

struct command_spec {
    const char *name, *operands;
    size_t min_operands, max_operands;
    const char *summary, *exit_status;
    struct command_example examples[COMMAND_EXAMPLES_MAX + 1]; /* terminated by an empty entry */
};

/* A value of OPTION_TIMEOUT or a later type may span several arguments, as in `--sizes 64 MB`. */
enum option_type : uint8_t {
    OPTION_FLAG,
    OPTION_STRING,
    OPTION_COUNT,
    OPTION_TIMEOUT,
    OPTION_DURATION,
    OPTION_PROFILE,
    OPTION_MODES,
    OPTION_SIZES,
    OPTION_CHUNK_SIZES
};

struct option_spec {
    const char *name, *short_name, *value_name; /* the last two may be empty */
    int command_mask;                           /* bits by `enum command`, or ALL_COMMANDS */
    enum option_type type;
    size_t offset;      /* of its member in `struct options` */
    unsigned max_value; /* of an OPTION_COUNT */
    const char *help;
};

extern const struct command_spec options_commands[COMMAND_NONE];
extern const struct option_spec options_table[]; /* terminated by an entry without a name */

struct options {
    enum command command;
    bool help, version, mpi_version, list_options;
    int argc;
    char **argv;
    char **files; /* the operands; their count has been validated */
    size_t file_count;

    const char *output;       /* run, merge; nullptr if not given */
    const char *baseline;     /* run, check, merge; or nullptr */
    const char *rules;        /* run, check, merge; or nullptr */
    const char *label;        /* run, merge; or nullptr */
    bool force;               /* run, merge: replace the output */
    bool strict;              /* run, check, merge, recheck, promote */
    bool json;                /* show, check */
    bool all;                 /* run, show, check: do not abbreviate */
    bool reasons;             /* check: print the drain reasons */
    bool hostlist, resurvey;  /* check: print the nodes to drain, or to survey again */
    bool brief;               /* run, check: print only the summary line */
    const char *expect_nodes; /* merge: a file of the node names that should be there; or nullptr */
    const char *discard_nodes; /* merge: a file of the nodes whose results are stale; or nullptr */
    const char *not_surveyed;  /* run, merge: a note on skipped nodes; or nullptr */
    const char *node;          /* recheck */
    const char *reason;        /* recheck: the drain reason; or nullptr */
    const char *fleet;         /* recheck: the survey that the node failed; or nullptr */
    const char *into;          /* promote: the baseline to create or update */
    const char *nodelist;      /* promote: host list patterns; or nullptr for all nodes */

    struct request request; /* run, estimate */
    struct job_shape shape; /* estimate */
};

/* Parses and validates a command line. `options` points into `argv`, and needs options_free even
 * after a failure. */
[[nodiscard]] bool options_parse(int argc, char **argv, struct options *options, struct error *err);
void options_free(struct options *options);

/* Whether the command line asks for help, a version or the option list instead of a command. */
bool options_is_info_request(const struct options *options);

/* Whether `command` accepts `option`. */
bool options_applies_to(const struct option_spec *option, enum command command);
