/* Environment variables, as launchers and Slurm set them. */
#pragma once

#include <stdlib.h>

/* Returns the leading integer of the variable `name`, or `fallback` if it is unset or empty. */
static inline int environment_get_int(const char *name, int fallback) {
    const char *value = getenv(name);
    return value && *value ? (int)strtol(value, nullptr, 10) : fallback;
}
