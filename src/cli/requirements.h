/* What a survey must test before it can clear a drained node. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "history/strength.h"

/* A zeroed struct requires nothing. */
struct requirements {
    VECTOR(struct test_strength) tests; /* one for each mode; `mode` points into the mode table */
    unsigned counters;                  /* a mask of enum health_counter */
    bool needs_network;                 /* a test between nodes */
    bool needs_other_nodes;             /* a comparison with other nodes or a baseline */
    bool needs_rules;                   /* an evaluation of the site's `require` rules */
};

/* Adds the requirements of a drain reason: a line of `check --reasons` of any version, or an
 * operator's own text that names a mode or a cause. Other text adds nothing. */
void requirements_parse_reason(const char *reason, struct requirements *requirements);

void requirements_free(struct requirements *requirements);

/* Prints, one per line, the options with which `run` meets the requirements on mode, size and
 * duration. Prints nothing if the default profile does. */
void requirements_print_run_options(FILE *out, const struct requirements *requirements);

/* The evaluated survey of a node under recheck, and the surveys that it is compared with. */
struct recheck_inputs {
    const char *node;
    const struct survey *survey;
    const struct survey *fleet, *baseline; /* or nullptr */
};

/* Whether the survey tested the node at least as strongly as required. If not, `deficit` says what
 * is missing and how to add it. */
[[nodiscard]] bool requirements_are_met(const struct requirements *requirements,
                                        const struct recheck_inputs *inputs, struct error *deficit);
