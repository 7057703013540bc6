/* Reads a merged survey's table of runs and the log of their summaries. */
#include <inttypes.h>
#include <string.h>

#include "base/string_util.h"
#include "file/layout.h"
#include "file/survey_reader.h"

static bool read_run_table(const struct h5_group *group, run_vector *runs, struct error *err) {
    string_vector ids, attributes[RUN_ATTRIBUTE_COUNT] = {};
    bool is_read = h5_group_read_strings(group, "id", ANY_LENGTH, READ_RUNS_MAX, &ids, err) &&
                   h5_group_reserve(group, "id", (double)(ids.count * sizeof *runs->items), err);
    size_t count = is_read ? ids.count : 0;
    struct h5_shape shape = {1, {count}};
    double *times = alloc_zeroed(count, sizeof *times);
    uint8_t *flags = alloc_zeroed(count, sizeof *flags);
    is_read = is_read && h5_group_read(group, "time", shape, H5T_NATIVE_DOUBLE, times, err) &&
              h5_group_read(group, "complete", shape, H5T_NATIVE_UINT8, flags, err);
    for (size_t i = 0; is_read && i < RUN_ATTRIBUTE_COUNT; i++)
        is_read =
            h5_group_read_strings(group, run_attribute_names[i], count, count, &attributes[i], err);
    for (size_t i = 0; is_read && i < count; i++) {
        struct run_info run = {.time = times[i], .is_complete = flags[i]};
        STRING_COPY(run.id, ids.items[i]);
        for (size_t attribute = 0; attribute < RUN_ATTRIBUTE_COUNT; attribute++)
            run.attributes[attribute] = attributes[attribute].items[i];
        VECTOR_PUSH(runs, run_info_copy(&run));
    }
    for (size_t i = 0; i < RUN_ATTRIBUTE_COUNT; i++)
        h5_free_strings(&attributes[i]);
    h5_free_strings(&ids);
    free(flags);
    free(times);
    return is_read;
}

bool file_read_runs(const struct survey_reader *reader, struct error *err) {
    if (!h5_group_has(reader->group, "runs"))
        return true;
    struct h5_group group;
    bool is_read = h5_group_open(&group, reader->group, "runs", err) &&
                   read_run_table(&group, &reader->survey->runs, err);
    h5_group_close(&group);
    return is_read;
}

/* Appends a tab and the dataset `name` to each of `keys`. The field "size" is an integer. */
static bool append_key_field(const struct h5_group *group, const char *name, string_vector *keys,
                             struct error *err) {
    string_vector strings = {};
    uint64_t *sizes = alloc_zeroed(keys->count, sizeof *sizes);
    bool is_size = strcmp(name, "size") == 0;
    bool is_read =
        is_size ? h5_group_read(group, name, (struct h5_shape){1, {keys->count}}, H5T_NATIVE_UINT64,
                                sizes, err)
                : h5_group_read_strings(group, name, keys->count, keys->count, &strings, err);
    for (size_t i = 0; is_read && i < keys->count; i++) {
        char *key = is_size ? string_format("%s\t%" PRIu64, keys->items[i], sizes[i])
                            : string_format("%s\t%s", keys->items[i], strings.items[i]);
        free(keys->items[i]);
        keys->items[i] = key;
    }
    h5_free_strings(&strings);
    free(sizes);
    return is_read;
}

static bool read_keys(const struct h5_group *group, const char *const *names, size_t field_count,
                      struct string_table *table, struct error *err) {
    string_vector keys;
    bool is_read = h5_group_read_strings(group, names[0], ANY_LENGTH, READ_RUNS_MAX, &keys, err);
    for (size_t i = 1; is_read && i < field_count; i++)
        is_read = append_key_field(group, names[i], &keys, err);
    for (size_t i = 0; is_read && i < keys.count; i++)
        is_read = (size_t)string_table_add(table, keys.items[i]) == i ||
                  error_set(err, "%s%s[%zu] is a duplicate", group->path, names[0], i);
    h5_free_strings(&keys);
    return is_read;
}

static bool read_log_entries(const struct h5_group *group, struct run_log *log, size_t run_count,
                             struct error *err) {
    struct h5_shape shape = {2, {ANY_LENGTH, log->columns.count}};
    if (!h5_group_read_shape(group, "median", &shape, err) ||
        !h5_group_reserve(
            group, "median",
            (double)shape.lengths[0] * (double)(log->columns.count + 6) * sizeof(float), err))
        return false;
    size_t count = shape.lengths[0];
    struct h5_shape list_shape = {1, {count}};
    uint32_t *devices = alloc_zeroed(2 * count, sizeof *devices), *runs = devices + count;
    log->medians = alloc_nans(count * log->columns.count);
    bool is_read =
        h5_group_read(group, "median", shape, H5T_NATIVE_FLOAT, log->medians, err) &&
        h5_group_read(group, "device_index", list_shape, H5T_NATIVE_UINT32, devices, err) &&
        h5_group_read(group, "run", list_shape, H5T_NATIVE_UINT32, runs, err);
    for (size_t i = 0; is_read && i < count; i++) {
        VECTOR_PUSH(&log->entries, (struct run_log_entry){(int32_t)devices[i], (int32_t)runs[i]});
        if (devices[i] >= log->devices.count || runs[i] >= run_count)
            is_read = error_set(err, "%sdevice_index[%zu] or run[%zu] is out of range", group->path,
                                i, i);
    }
    free(devices);
    return is_read;
}

bool file_read_run_log(const struct survey_reader *reader, struct error *err) {
    struct survey *survey = reader->survey;
    if (!survey->runs.count || !h5_group_has(reader->group, "history"))
        return true;
    struct run_log *log = survey->run_log = alloc_zeroed(1, sizeof *log);
    struct h5_group group;
    bool is_read =
        h5_group_open(&group, reader->group, "history", err) &&
        read_keys(&group, log_device_fields, COUNT_OF(log_device_fields), &log->devices, err) &&
        read_keys(&group, log_column_fields, COUNT_OF(log_column_fields), &log->columns, err) &&
        read_log_entries(&group, log, survey->runs.count, err);
    h5_group_close(&group);
    return is_read;
}
