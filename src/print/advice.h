/* Advice for CUDA programmers. Every line is derived from a measurement. */
#pragma once

#include "print/gpu_set.h"

enum { ADVICE_LINES_MAX = 24 };

struct advice {
    char lines[ADVICE_LINES_MAX][256];
    size_t count;
};

/* Returns the advice that the results of the GPUs in `set` support, one sentence or two per line.
 */
struct advice advice_generate_lines(const struct gpu_set *set);
