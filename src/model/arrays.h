/* The table of a series' arrays. It drives allocating, writing, reading and merging them, so a new
 * quantity is a member of `struct series` and an entry in arrays.c. */
#pragma once

#include "model/columns.h"
#include "model/series.h"

enum element : uint8_t {
    ELEMENT_FLOAT,
    ELEMENT_DOUBLE,
    ELEMENT_INT32,
    ELEMENT_INT64,
    ELEMENT_UINT8
};

/* The axes along which an array has entries. */
enum extent : uint8_t {
    PER_BATCH,
    PER_SUBJECT,
    PER_CURVE,        /* subject and phase */
    PER_DIRECTION,    /* GPU and direction */
    PER_NODE_VARIANT, /* node, variant and size */
    PER_NODE_SIZE,
    PER_GROUP_VARIANT,   /* peer group, phase or value of the section's `variant`, and size */
    PER_GROUP_DIRECTION, /* peer group, direction and size */
};

/* The content of one entry. */
enum entry_kind : uint8_t { ENTRY_NUMBER, ENTRY_SAMPLES, ENTRY_QUANTILES };

enum array_flag : uint8_t {
    ARRAY_ALWAYS = 1 << 0,        /* is never nullptr */
    ARRAY_DERIVED = 1 << 1,       /* recomputed from the samples, so never read or merged */
    ARRAY_POOLED = 1 << 2,        /* each peer group's median is stored too, as group_NAME */
    ARRAY_FIRST_BATCH = 1 << 3,   /* describes the measurement; not stored for later batches */
    ARRAY_FLOAT_IN_FILE = 1 << 4, /* integers that the file stores as floats, with NaN for -1 */
};

struct array {
    const char *name;
    size_t offset; /* of its pointer in `struct series` */
    enum element element;
    const char *units; /* "" for the units of the mode's values; nullptr for none */
    enum extent extent;
    enum entry_kind entry;
    unsigned flags;
    double unset; /* the initial value of an integer; that of a real number is NaN */
    const struct meanings *meanings;
};

/* The first array holds the samples; series_get_quantity names its dataset. */
extern const struct array arrays[];
extern const size_t array_count;
#define FOR_EACH_ARRAY(entry)                                                                      \
    for (const struct array *(entry) = arrays; (entry) < arrays + array_count; (entry)++)

const struct array *array_find_aux(enum aux_metric metric);
/* `name` must be in the table. */
const struct array *array_find(const char *name);
/* Whether the array has an entry for each batch that is measured, not derived. */
bool array_is_measured(const struct array *array);

/* nullptr if `series` has no value in `array`. */
void *array_get_data(const struct array *array, const struct series *series);
size_t array_get_entry_bytes(const struct array *array, const struct series *series);
/* The number of entries in use of a PER_BATCH or PER_SUBJECT array. */
size_t array_get_length(const struct array *array, const struct series *series);
/* The data of a PER_BATCH or PER_SUBJECT array, which is allocated if it is nullptr. */
void *array_allocate(const struct array *array, struct series *series);
/* Element `index`, converted; NaN if it is unset. */
double array_get_value(const struct array *array, const struct series *series, size_t index);
/* NaN, or a value that an integer element cannot hold, unsets it. Not for ELEMENT_UINT8. */
void array_set_value(const struct array *array, struct series *series, size_t index, double value);

/* Raises the capacity of every PER_BATCH array to `batch_capacity`. */
void arrays_extend(struct series *series, size_t batch_capacity);

struct array_list {
    const struct array *items[ARRAYS_MAX];
    size_t count;
};
/* The measured arrays in which `series` has values. */
struct array_list arrays_list_measured(const struct series *series);
/* Copies a batch's entries in the arrays of `list`, all of which `source` must have, to a batch
 * that is still unset. Samples past the destination's `sample_count` are dropped. */
void arrays_copy_batch(const struct array_list *list, struct series *destination,
                       size_t destination_batch, const struct series *source, size_t source_batch);

/* The HDF5 group that holds one kind of series, and the names of its axes. */
struct section {
    const char *name;
    enum target_kind target_kind;
    bool latency;           /* only with TARGET_NONE; other sections hold both kinds */
    const char *later_axis; /* the axis of later batches, and the prefix of their datasets */
    /* The next four apply to a series with targets. */
    const char *target_axis, *target_dataset;
    enum aux_metric variant;  /* an enum; measurements are pooled only if they agree in it */
    const char *variant_axis; /* the axis of that enum's names */

    bool sustained; /* it holds soaks */
};
constexpr size_t SECTION_COUNT = 6;
extern const struct section sections[SECTION_COUNT];
const struct section *series_get_section(const struct series *series);

static inline const struct meanings *section_get_variants(const struct section *section) {
    return array_find_aux(section->variant)->meanings;
}
