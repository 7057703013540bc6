#include "base/string_table.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

struct table_entry {
    const char *string;
    int32_t index;
};

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const struct table_entry *)a)->string, ((const struct table_entry *)b)->string);
}

int32_t string_table_find(const struct string_table *table, const char *string) {
    struct table_entry **found =
        tfind(&(struct table_entry){string, 0}, &table->tree, compare_entries);
    return found ? (*found)->index : -1;
}

int32_t string_table_add(struct string_table *table, const char *string) {
    int32_t index = string_table_find(table, string);
    if (index >= 0)
        return index;
    if (table->count == table->capacity) {
        table->capacity = 2 * table->capacity + 4;
        table->strings = alloc_resize(table->strings, table->capacity, sizeof(char *));
    }
    table->strings[table->count] = string_format("%s", string);
    struct table_entry *entry = alloc_zeroed(1, sizeof *entry);
    *entry = (struct table_entry){table->strings[table->count], (int32_t)table->count};
    tsearch(entry, &table->tree, compare_entries);
    return (int32_t)table->count++;
}

int32_t string_table_add_owned(struct string_table *table, char *string) {
    int32_t index = string_table_add(table, string);
    free(string);
    return index;
}

char *string_table_join(const struct string_table *table, const char *separator, size_t max_count) {
    size_t joined_count = table->count < max_count ? table->count : max_count;
    size_t capacity = sizeof " and 18446744073709551615 more";
    for (size_t i = 0; i < joined_count; i++)
        capacity += strlen(separator) + strlen(table->strings[i]);
    char *string = alloc_zeroed(capacity, 1);
    char *end = string;
    for (size_t i = 0; i < joined_count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), table->strings[i]);
    if (joined_count < table->count)
        snprintf(end, capacity - (size_t)(end - string), " and %zu more",
                 table->count - joined_count);
    return string;
}

void string_table_free(struct string_table *table) {
    tdestroy(table->tree, free);
    for (size_t i = 0; i < table->count; i++)
        free(table->strings[i]);
    free(table->strings);
    *table = (struct string_table){};
}
