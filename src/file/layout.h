/* The names and types of datasets, for both the writer and the reader. */
#pragma once

#include "file/h5.h"
#include "model/arrays.h"
#include "model/survey.h"

static inline hid_t layout_get_type(enum element element) {
    const hid_t types[] = {H5T_NATIVE_FLOAT, H5T_NATIVE_DOUBLE, H5T_NATIVE_INT32, H5T_NATIVE_INT64,
                           H5T_NATIVE_UINT8};
    return types[element];
}

static inline const char *layout_get_name(const struct array *array, const struct series *series) {
    if (array->extent == PER_SUBJECT)
        return series_get_section(series)->target_dataset;
    return array == arrays ? series_get_quantity(series) : array->name;
}

/* Whether the file stores an array's entries for later batches too. */
static inline bool layout_has_later_batches(const struct array *array) {
    return array_is_measured(array) && !(array->flags & ARRAY_FIRST_BATCH);
}

/* Such as "retest_values". */
static inline struct h5_name layout_get_later_name(const struct series *series, const char *name) {
    return h5_join_name(h5_join_name(series_get_section(series)->later_axis, "_").string, name);
}

/* A later batch identifies its measurement by an index along each of the file's three axes. */
constexpr size_t LATER_KEY_COUNT = 3;
struct later_key {
    const char *name;
    size_t stride, length; /* `stride` is in measurements */
};

static inline struct later_key layout_get_later_key(const struct series *series, size_t axis) {
    const struct later_key keys[LATER_KEY_COUNT] = {
        {"gpu", series_count_gpu_measurements(series), series->gpu_count},
        {"lane", series->size_count, series->target_count * series->phase_count},
        {"size", 1, series->size_count}};
    return keys[axis];
}

/* A survey inside another one, in a separate HDF5 group. It has no derived datasets. xarray
 * requires an axis to have one length throughout a branch, so its axes have a prefix. */
struct nested_survey {
    const char *group, *axis_prefix;
    size_t offset;      /* of its pointer in `struct survey` */
    bool has_run_table; /* else its run indices refer to its parent's runs, and it nests nothing */
};

static const struct nested_survey nested_surveys[] = {
    {"baseline", "baseline_", offsetof(struct survey, baseline), true},
    {"earlier_records", "record_", offsetof(struct survey, earlier_records), false},
    {"earlier_results", "result_", offsetof(struct survey, earlier_results), false}};

static inline struct survey **layout_get_nested(const struct survey *survey,
                                                const struct nested_survey *nested) {
    return (struct survey **)(void *)((char *)survey + nested->offset);
}

/* The datasets of /history that hold the tab-separated fields of run_log.devices and .columns. */
static const char *const log_device_fields[] = {"node_name", "uuid"};
static const char *const log_column_fields[] = {"mode", "variant", "units", "size"};
