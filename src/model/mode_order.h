/* The canonical order of a survey's series. */
#pragma once

#include <string.h>

#include "model/modes.h"

/* Like strcmp(): known modes in the order in which a run measures them, then the rest by name. */
static inline int mode_compare_names(const char *left, const char *right) {
    const struct mode *a = mode_find(left), *b = mode_find(right);
    if (a && b)
        return (a > b) - (a < b);
    return a || b ? !a - !b : strcmp(left, right);
}
