/* A map from strings to counters. A zeroed struct is empty. */
#pragma once

#include "base/string_table.h"

struct counter_map {
    struct string_table keys;
    size_t *counts; /* indexed like `keys` */
};

/* Adds `increment` to the counter of `key`, and returns the sum. Frees `key`. */
size_t counter_map_add(struct counter_map *map, char *key, size_t increment);
void counter_map_free(struct counter_map *map);
