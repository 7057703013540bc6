/* Lays out tables, and rounds the numbers in them. */
#include "print/table.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

struct table table_create(const char *headers) {
    struct table table = {};
    for (const char *header = headers; header; table.column_count++) {
        const char *end = strchrnul(header, '|');
        VECTOR_PUSH(&table.entries, string_format("%.*s", (int)(end - header), header));
        header = *end ? end + 1 : nullptr;
    }
    return table;
}

void table_add_column(struct table *table, const char *header) {
    table_add_string(table, header);
    table->column_count++;
}

void table_add_formatted(struct table *table, const char *format, ...) {
    char string[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(string, sizeof string, format, args);
    va_end(args);
    table_add_string(table, string);
}

void table_add_string(struct table *table, const char *string) {
    VECTOR_PUSH(&table->entries, string_format("%s", string));
}

static int count_characters(const char *string) {
    int count = 0;
    for (; *string; string++)
        count += (*string & 0xc0) != 0x80;
    return count;
}

static const char *get_entry(const struct table *table, size_t index) {
    return table->entries.items[index] +
           (index < table->column_count && table->entries.items[index][0] == '<');
}

static int get_column_width(const struct table *table, size_t column) {
    int width = 0;
    for (size_t i = column + table->column_count; i < table->entries.count;
         i += table->column_count)
        width = count_characters(get_entry(table, i)) > width
                    ? count_characters(get_entry(table, i))
                    : width;
    int header = count_characters(get_entry(table, column));
    return width && header > width ? header : width;
}

static void print_row(const struct table *table, FILE *out, size_t first, const int *widths) {
    int pending_spaces = 0; /* deferred, so that no line has trailing spaces */
    for (size_t column = 0; column < table->column_count; column++) {
        const char *string = get_entry(table, first + column);
        if (!widths[column])
            continue;
        int padding = widths[column] - count_characters(string);
        bool is_left_aligned = table->entries.items[column][0] == '<';
        pending_spaces += 2 + (is_left_aligned ? 0 : padding);
        int length = (int)strlen(string);
        int trimmed_length = length;
        while (trimmed_length && string[trimmed_length - 1] == ' ')
            trimmed_length--;
        if (trimmed_length) {
            fprintf(out, "%*s%.*s", pending_spaces, "", trimmed_length, string);
            pending_spaces = 0;
        }
        pending_spaces += length - trimmed_length;
        pending_spaces += is_left_aligned ? padding : 0;
    }
    fputc('\n', out);
}

void table_print(struct table *table, FILE *out, const char *title, ...) {
    bool has_rows = table->entries.count > table->column_count;
    int *widths = alloc_zeroed(table->column_count, sizeof *widths);
    for (size_t column = 0; column < table->column_count; column++)
        widths[column] = get_column_width(table, column);
    if (has_rows) {
        va_list args;
        va_start(args, title);
        fputc('\n', out);
        vfprintf(out, title, args);
        fputc('\n', out);
        va_end(args);
    }
    for (size_t first = 0; has_rows && first < table->entries.count; first += table->column_count)
        print_row(table, out, first, widths);
    for (size_t i = 0; i < table->entries.count; i++)
        free(table->entries.items[i]);
    VECTOR_FREE(&table->entries);
    free(widths);
}

static struct short_string format_unless_nan(const char *format, double number,
                                             const char *suffix) {
    struct short_string out = {""};
    if (!isnan(number))
        snprintf(out.string, sizeof out.string, format, number, suffix);
    return out;
}

static const char *get_three_digit_format(double number) {
    if (number >= 99.95)
        return "%.0f%s";
    return number >= 9.995 ? "%.1f%s" : number >= 0.9995 ? "%.2f%s" : "%.3g%s";
}

struct short_string format_number(double number) {
    return format_unless_nan(get_three_digit_format(number), number, "");
}

struct short_string format_integer(double number) {
    return format_unless_nan("%.0f%s", number, "");
}

struct short_string format_duration(double seconds) {
    return isnan(seconds) ? (struct short_string){""} : string_format_seconds(seconds);
}

struct short_string format_rounded_bytes(double bytes) {
    static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB"};
    size_t i = 0;
    for (; i + 1 < COUNT_OF(units) && bytes >= 1024; i++)
        bytes /= 1024;
    return format_unless_nan(bytes == trunc(bytes) ? "%.0f%s" : get_three_digit_format(bytes),
                             bytes, units[i]);
}

struct short_string format_percent(double ratio) {
    return format_unless_nan(ratio < 0.0995 ? "%.1f%s" : "%.0f%s", 100 * ratio, "%");
}

struct short_string format_count(size_t count, const char *noun) {
    struct short_string out;
    snprintf(out.string, sizeof out.string, "%zu %s%s", count, noun, count == 1 ? "" : "s");
    return out;
}
