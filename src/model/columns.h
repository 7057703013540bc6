/* The table of a GPU record's fields, for the writer, the reader, merge and `show --json`. */
#pragma once

#include "model/gpu_record.h"

enum column_type : uint8_t { COLUMN_STRING, COLUMN_INT32, COLUMN_INT64, COLUMN_REAL };

enum column_flag : uint8_t {
    COLUMN_CORE = 1 << 0,     /* every file has it */
    COLUMN_IDENTITY = 1 << 1, /* a string that must not be truncated, and has a checksum */
    COLUMN_DERIVED = 1 << 2,  /* recomputed, so never read */
    COLUMN_KEPT = 1 << 3,     /* in a merge, an earlier run's value replaces an unknown one */
    COLUMN_SPARSE = 1 << 4,   /* not written if every GPU has the default value */
};

/* The names of an enum's values, for the attribute flag_meanings. */
struct meanings {
    const char *const *names;
    size_t count;
};

extern const struct meanings status_meanings, link_meanings;

/* An array of structs within the record, which the file gives an axis. */
struct repetition {
    const char *axis;
    size_t count_offset; /* of the int32_t that says how many a GPU has */
    size_t stride, max_count;
};
enum { REPETITION_COUNT = 3 };
extern const struct repetition repetitions[REPETITION_COUNT];
size_t repetition_count_items(const struct repetition *repetition, const struct gpu_record *gpu);

/* A field of `struct gpu_record`, and the dataset that holds it for every GPU. */
struct column {
    const char *name;
    size_t offset, size;
    enum column_type type;
    unsigned flags;
    const char *units;
    const struct meanings *meanings;
    const struct repetition *repetition; /* or nullptr */
};

/* The first column is the `gpu` axis itself. */
extern const struct column gpu_columns[];
extern const size_t gpu_column_count;

/* `item` indexes the column's repetition, and is 0 if it has none. */
char *column_get_field(const struct column *column, const struct gpu_record *gpu, size_t item);
double column_get_number(const struct column *column, const struct gpu_record *gpu, size_t item);
bool column_is_equal(const struct column *column, const struct gpu_record *a,
                     const struct gpu_record *b, size_t item);
void column_set_number(const struct column *column, struct gpu_record *gpu, size_t item,
                       double number);
