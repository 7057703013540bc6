/* Writes a merged survey's table of runs and the log of their summaries. */
#include <string.h>

#include "file/layout.h"
#include "file/survey_writer.h"

static void write_run_table(struct h5_writer *h5, hid_t parent, const run_vector *runs) {
    hid_t group = h5_write_group(h5, parent, "runs");
    struct h5_axis *axis = h5_write_index_axis(h5, group, "run", runs->count);
    const char **strings = alloc_zeroed(runs->count, sizeof *strings);
    double *times = alloc_zeroed(runs->count, sizeof *times);
    uint8_t *flags = alloc_zeroed(runs->count, sizeof *flags);
    for (size_t i = 0; i < runs->count; i++) {
        strings[i] = runs->items[i].id;
        times[i] = runs->items[i].time;
        flags[i] = runs->items[i].is_complete;
    }
    h5_write_variable(h5, group, H5_VARIABLE("id", H5T_C_S1, strings, axis));
    struct h5_variable time = H5_VARIABLE("time", H5T_NATIVE_DOUBLE, times, axis);
    time.units = "s";
    h5_write_variable(h5, group, time);
    h5_write_variable(h5, group, H5_VARIABLE("complete", H5T_NATIVE_UINT8, flags, axis));
    for (size_t attribute = 0; attribute < RUN_ATTRIBUTE_COUNT; attribute++) {
        for (size_t i = 0; i < runs->count; i++)
            strings[i] = runs->items[i].attributes[attribute];
        h5_write_variable(h5, group,
                          H5_VARIABLE(run_attribute_names[attribute], H5T_C_S1, strings, axis));
    }
    free(flags);
    free(times);
    free(strings);
    H5Gclose(group);
}

/* Writes a dataset for each tab-separated field of `keys`. The field "size" is an integer. */
static void write_key_fields(struct h5_writer *h5, hid_t group, struct h5_axis *axis,
                             const struct string_table *keys, const char *const *names,
                             size_t field_count) {
    size_t *offsets = alloc_zeroed(keys->count, sizeof *offsets);
    int64_t *numbers = alloc_zeroed(keys->count, sizeof *numbers);
    for (size_t field = 0; field < field_count; field++) {
        string_vector values = {};
        for (size_t i = 0; i < keys->count; i++) {
            const char *start = keys->strings[i] + offsets[i];
            offsets[i] += strcspn(start, "\t") + 1;
            VECTOR_PUSH(&values, string_format("%.*s", (int)strcspn(start, "\t"), start));
            numbers[i] = strtoll(start, nullptr, 10);
        }
        h5_write_variable(h5, group,
                          strcmp(names[field], "size") == 0
                              ? H5_VARIABLE(names[field], H5T_NATIVE_INT64, numbers, axis)
                              : H5_VARIABLE(names[field], H5T_C_S1, values.items, axis));
        h5_free_strings(&values);
    }
    free(numbers);
    free(offsets);
}

static void write_run_log(struct h5_writer *h5, hid_t parent, const struct run_log *log) {
    size_t count = log->entries.count;
    hid_t group = h5_write_group(h5, parent, "history");
    struct h5_axis *entry = h5_write_index_axis(h5, group, "entry", count);
    struct h5_axis *device = h5_write_index_axis(h5, group, "device", log->devices.count);
    struct h5_axis *column = h5_write_index_axis(h5, group, "column", log->columns.count);
    write_key_fields(h5, group, device, &log->devices, log_device_fields,
                     COUNT_OF(log_device_fields));
    write_key_fields(h5, group, column, &log->columns, log_column_fields,
                     COUNT_OF(log_column_fields));
    int32_t *indices = alloc_zeroed(2 * count, sizeof *indices);
    for (size_t i = 0; i < count; i++) {
        indices[i] = log->entries.items[i].device;
        indices[count + i] = log->entries.items[i].run;
    }
    h5_write_variable(h5, group, H5_VARIABLE("device_index", H5T_NATIVE_INT32, indices, entry));
    h5_write_variable(h5, group, H5_VARIABLE("run", H5T_NATIVE_INT32, indices + count, entry));
    h5_write_variable(h5, group,
                      H5_VARIABLE("median", H5T_NATIVE_FLOAT, log->medians, entry, column));
    free(indices);
    H5Gclose(group);
}

void file_write_runs(const struct survey_writer *writer) {
    const struct survey *survey = writer->survey;
    if (survey->runs.count)
        write_run_table(writer->h5, writer->group, &survey->runs);
    if (survey->run_log && survey->run_log->entries.count)
        write_run_log(writer->h5, writer->group, survey->run_log);
}
