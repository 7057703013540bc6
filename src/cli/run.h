/* The input validation of `run`, which `estimate` shares. */
#pragma once

#include "cli/options.h"
#include "model/survey.h"

/* Validates the request for `gpu_count` GPUs, and reads --rules and --baseline. The caller frees
 * `rules` and `*baseline`, which is left unchanged without --baseline. */
[[nodiscard]] bool run_load_inputs(const struct options *options, size_t gpu_count,
                                   struct survey **baseline, struct string_table *rules,
                                   struct error *err);
