/* Writes the HDF5 group of each series. */
#include "file/layout.h"
#include "file/survey_writer.h"
#include "model/modes.h"

/* One series' group and its own axes. */
struct series_writer {
    const struct survey_writer *parent;
    const struct series *series;
    struct h5_writer *h5;
    hid_t group;
    bool has_derived;                       /* whether derived arrays are written */
    struct h5_axis *second, *size, *sample; /* the second axis is the phase or the target */
    struct h5_axis *direction;              /* or nullptr */
};

static void write_axes(struct series_writer *writer) {
    const struct series *series = writer->series;
    const char *phases[PHASE_COUNT] = {};
    for (size_t i = 0; i < series->phase_count; i++)
        phases[i] = phase_names[series->phases[i]];
    writer->second =
        series->target_kind
            ? h5_write_index_axis(writer->h5, writer->group,
                                  series_get_section(series)->target_axis, series->target_count)
            : h5_write_axis(writer->h5, writer->group, H5_VARIABLE("phase", H5T_C_S1, phases),
                            series->phase_count);
    struct h5_variable sizes = {
        .name = "size", .type = H5T_NATIVE_INT64, .data = series->sizes, .units = "bytes"};
    writer->size = h5_write_axis(writer->h5, writer->group, sizes, series->size_count);
    writer->sample = h5_write_index_axis(writer->h5, writer->group, "sample", series->sample_count);
    if (series->best && writer->has_derived)
        writer->direction =
            h5_write_axis(writer->h5, writer->group,
                          H5_VARIABLE("direction", H5T_C_S1, direction_names), DIRECTION_COUNT);
}

/* `variable` has the name, the data and the axes before that of the array's entries. */
static void write_array(const struct series_writer *writer, const struct array *array,
                        struct h5_variable variable) {
    size_t rank = 0;
    while (variable.axes[rank])
        rank++;
    struct h5_axis *entry_axes[] = {nullptr, writer->sample, writer->parent->quantile};
    variable.axes[rank] = entry_axes[array->entry];
    variable.type =
        array->flags & ARRAY_FLOAT_IN_FILE ? H5T_NATIVE_FLOAT : layout_get_type(array->element);
    variable.units =
        array->units && !*array->units ? series_get_units(writer->series) : array->units;
    variable.meanings = array->meanings;
    h5_write_variable(writer->h5, writer->group, variable);
}

/* Writes the entries [first, end) of an array, under the name and axes of `variable`. */
static void write_entries(const struct series_writer *writer, const struct array *array,
                          struct h5_variable variable, size_t first, size_t end) {
    const char *data = array_get_data(array, writer->series);
    if (!data)
        return;
    float *converted = array->flags & ARRAY_FLOAT_IN_FILE ? alloc_nans(end - first) : nullptr;
    for (size_t i = first; converted && i < end; i++)
        converted[i - first] = (float)array_get_value(array, writer->series, i);
    variable.data = converted ? (const void *)converted
                              : data + first * array_get_entry_bytes(array, writer->series);
    write_array(writer, array, variable);
    free(converted);
}

/* Writes the derived arrays, and the first batch of each measurement. */
static void write_arrays(const struct series_writer *writer) {
    const struct survey_writer *root = writer->parent;
    const struct series *series = writer->series;
    struct h5_axis *variant = series->target_kind
                                  ? root->variants[series_get_section(series) - sections]
                                  : writer->second;
    const struct h5_variable by_extent[] = {
        [PER_BATCH] = {.axes = {root->gpu, writer->second, writer->size}},
        [PER_SUBJECT] = {.axes = {root->gpu, writer->second}},
        [PER_CURVE] = {.axes = {root->gpu, writer->second}},
        [PER_DIRECTION] = {.axes = {root->gpu, writer->direction}},
        [PER_NODE_VARIANT] = {.axes = {root->node, writer->direction ? writer->direction : variant,
                                       writer->size}},
        [PER_NODE_SIZE] = {.axes = {root->node, writer->size}},
        [PER_GROUP_VARIANT] = {.axes = {root->peer_group, variant, writer->size}},
        [PER_GROUP_DIRECTION] = {.axes = {root->peer_group, writer->direction, writer->size}}};
    FOR_EACH_ARRAY (array) {
        struct h5_variable variable = by_extent[array->extent];
        variable.name = layout_get_name(array, series);
        if (writer->has_derived || !(array->flags & ARRAY_DERIVED))
            write_entries(writer, array, variable, 0, series_count_measurements(series));
        struct h5_name name = h5_join_name("group_", array->name);
        variable = by_extent[PER_GROUP_VARIANT];
        variable.name = name.string;
        variable.data = series->group_medians[array - arrays];
        if (writer->has_derived)
            write_array(writer, array, variable);
    }
}

static void write_later_batches(const struct series_writer *writer) {
    const struct series *series = writer->series;
    size_t first = series_count_measurements(series), count = series->batch_count - first;
    struct h5_axis *axis = h5_write_index_axis(writer->h5, writer->group,
                                               series_get_section(series)->later_axis, count);
    int32_t *indices = alloc_zeroed(count, sizeof *indices);
    for (size_t key_index = 0; key_index < LATER_KEY_COUNT; key_index++) {
        struct later_key key = layout_get_later_key(series, key_index);
        for (size_t i = 0; key.stride && key.length && i < count; i++)
            indices[i] = (int32_t)(series->later_measurements[i] / key.stride % key.length);
        h5_write_variable(writer->h5, writer->group,
                          H5_VARIABLE(layout_get_later_name(series, key.name).string,
                                      H5T_NATIVE_INT32, indices, axis));
    }
    free(indices);
    FOR_EACH_ARRAY (array)
        if (layout_has_later_batches(array))
            write_entries(
                writer, array,
                H5_VARIABLE(layout_get_later_name(series, array->name).string, 0, nullptr, axis),
                first, series->batch_count);
    if (!writer->has_derived)
        return;
    float *medians = alloc_zeroed(count, sizeof *medians);
    for (size_t i = 0; i < count; i++)
        medians[i] = series_get_median(series, first + i);
    struct h5_name name = layout_get_later_name(series, "median");
    struct h5_variable variable = H5_VARIABLE(name.string, H5T_NATIVE_FLOAT, medians, axis);
    variable.units = series_get_units(series);
    h5_write_variable(writer->h5, writer->group, variable);
    free(medians);
}

static void write_group(const struct survey_writer *parent, hid_t section_group,
                        const struct series *series) {
    const struct mode *mode = mode_find(series->name);
    struct series_writer writer = {.parent = parent,
                                   .series = series,
                                   .h5 = parent->h5,
                                   .group = h5_write_group(parent->h5, section_group, series->name),
                                   .has_derived = !*parent->axis_prefix};
    h5_write_string_attribute(writer.h5, writer.group, "description", mode ? mode->summary : "");
    h5_write_string_attribute(writer.h5, writer.group, "family", mode ? mode_get_family(mode) : "");
    write_axes(&writer);
    write_arrays(&writer);
    if (series->batch_count > series_count_measurements(series))
        write_later_batches(&writer);
    H5Gclose(writer.group);
}

void file_write_series(const struct survey_writer *writer) {
    const struct survey *survey = writer->survey;
    for (const struct section *section = sections; section < sections + SECTION_COUNT; section++) {
        size_t count = 0;
        for (size_t i = 0; i < survey->series_count; i++)
            count += series_get_section(survey->series[i]) == section;
        /* /modes is part of the core, so it is written even if it is empty. */
        if (!count && section != sections)
            continue;
        hid_t group = h5_write_group(writer->h5, writer->group, section->name);
        for (size_t i = 0; i < survey->series_count; i++)
            if (series_get_section(survey->series[i]) == section)
                write_group(writer, group, survey->series[i]);
        H5Gclose(group);
    }
}
