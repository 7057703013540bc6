/* The subcommands. Each returns an `enum exit_status`. */
#pragma once

#include "cli/options.h"

int command_run(const struct options *options);
int command_estimate(const struct options *options);
int command_show(const struct options *options);
int command_check(const struct options *options);
int command_merge(const struct options *options);
int command_recheck(const struct options *options);
int command_promote(const struct options *options);
int command_modes(const struct options *options);
int command_reference(const struct options *options);
