/* Text tables with aligned columns, and number formatting for their entries. */
#pragma once

#include <stdio.h>

#include "base/string_util.h"
#include "base/vector.h"

struct table {
    VECTOR(char *) entries; /* in row-major order; the first row is the header */
    size_t column_count;
};

/* Headers are separated by '|'. A column is aligned left if its header starts with '<'. */
struct table table_create(const char *headers);

/* Appends a column. Call it only before the first entry is added. */
void table_add_column(struct table *table, const char *header);

/* These two append the next entry, in row-major order. */
void table_add_formatted(struct table *table, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void table_add_string(struct table *table, const char *string);

/* Prints the table under the formatted title, and frees it. Empty columns are omitted, and a table
 * without rows prints nothing. */
void table_print(struct table *table, FILE *out, const char *title, ...)
    __attribute__((format(printf, 3, 4)));

/* Each returns an empty string for NaN. */
struct short_string format_number(double number); /* "3301", "55.4", "0.251" */
struct short_string format_integer(double number);
struct short_string format_duration(double seconds);
struct short_string format_rounded_bytes(double bytes); /* rounded, unlike string_format_bytes */
struct short_string format_percent(double ratio);       /* "88%", "0.3%" */

/* "1 GPU", "2 GPUs". */
struct short_string format_count(size_t count, const char *noun);
