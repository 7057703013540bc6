/* A set of strings, indexed from 0 in insertion order. A zeroed struct is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct string_table {
    char **strings; /* owned copies */
    size_t count, capacity;
    void *tree; /* a tsearch() index of `strings` */
};

/* Returns the index of `string`, and inserts a copy if it is absent. */
int32_t string_table_add(struct string_table *table, const char *string);

/* Like string_table_add(), but frees `string`. */
int32_t string_table_add_owned(struct string_table *table, char *string);

/* Returns the index of `string`, or -1 if it is absent. */
[[nodiscard]] int32_t string_table_find(const struct string_table *table, const char *string);

/* Joins the first `max_count` strings with `separator`, and appends " and N more" for the rest. The
 * caller frees the result. */
[[nodiscard]] char *string_table_join(const struct string_table *table, const char *separator,
                                      size_t max_count);

/* Frees the strings and leaves the table empty. */
void string_table_free(struct string_table *table);
