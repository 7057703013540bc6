/* Reads one mode's group, and rejects invalid shapes and indices. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "file/layout.h"
#include "file/survey_reader.h"
#include "model/modes.h"

/* A known mode is recognized in any letter case. Other names stay as they are. */
static bool set_series_name(struct series *shape, const struct survey *survey, const char *name,
                            struct error *err) {
    if (strlen(name) >= MODE_NAME_MAX)
        return error_set(err, "the mode name '%.80s' is longer than the limit of %d bytes", name,
                         MODE_NAME_MAX - 1);
    STRING_COPY(shape->name, name);
    for (size_t i = 0; i < mode_count; i++)
        if (strcasecmp(modes[i].name, name) == 0)
            STRING_COPY(shape->name, modes[i].name);
    if (survey->series_count == READ_MODES_MAX)
        return error_set(err, "more than the limit of %zu modes", READ_MODES_MAX);
    return !survey_find_series(survey, shape->name) ||
           error_set(err, "the mode %s is there twice", shape->name);
}

static bool check_axis_length(const struct h5_dataset *array, int axis, const char *axis_name,
                              size_t max_count, struct error *err) {
    hsize_t length = array->shape.lengths[axis];
    return (length >= 1 && length <= max_count) ||
           error_set(err, "%s%s declares %llu %s; there must be from 1 to %zu", array->group->path,
                     array->name, (unsigned long long)length, axis_name, max_count);
}

static bool check_sizes(const struct h5_group *group, const struct series *shape,
                        struct error *err) {
    uint64_t *sizes = file_sort_sizes(shape);
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < shape->size_count; i++)
        if (sizes[i] == 0 || sizes[i] > UINT64_C(1) << 53)
            is_valid =
                error_set(err, "%ssize holds the impossible size %" PRIu64, group->path, sizes[i]);
        else if (i && sizes[i - 1] == sizes[i])
            is_valid = error_set(err, "%ssize holds %" PRIu64 " twice", group->path, sizes[i]);
    free(sizes);
    return is_valid;
}

static bool read_sizes(const struct h5_group *group, struct series *shape, struct error *err) {
    struct h5_dataset array;
    if (!h5_dataset_open(&array, group, "size", (struct h5_shape){1, {ANY_LENGTH}}, err))
        return false;
    bool is_read = check_axis_length(&array, 0, "sizes", READ_SIZES_MAX, err);
    if (is_read) {
        shape->size_count = array.shape.lengths[0];
        shape->sizes = alloc_zeroed(shape->size_count, sizeof *shape->sizes);
        is_read = h5_dataset_read(&array, H5T_NATIVE_UINT64, shape->sizes, err);
    }
    h5_dataset_close(&array);
    return is_read && check_sizes(group, shape, err);
}

static bool read_phases(const struct h5_group *group, struct series *shape, struct error *err) {
    string_vector names;
    bool is_read = h5_group_read_strings(group, "phase", ANY_LENGTH, PHASE_COUNT, &names, err) &&
                   (names.count || error_set(err, "%sphase is empty", group->path));
    for (size_t i = 0; is_read && i < names.count; i++) {
        enum phase phase = 0;
        while (phase < PHASE_COUNT && strcasecmp(names.items[i], phase_names[phase]) != 0)
            phase++;
        if (phase == PHASE_COUNT)
            is_read = error_set(err, "%sphase holds '%.80s'; the phases are solo and together",
                                group->path, names.items[i]);
        else if (i && phase == shape->phases[0])
            is_read = error_set(err, "%sphase holds %s twice", group->path, phase_names[phase]);
        shape->phases[i] = phase;
    }
    shape->phase_count = names.count;
    h5_free_strings(&names);
    return is_read;
}

static struct series *read_values(struct survey *survey, const struct h5_group *group,
                                  struct series *shape, struct error *err) {
    struct h5_shape expected = {4,
                                {survey->gpu_count,
                                 shape->target_kind ? ANY_LENGTH : shape->phase_count,
                                 shape->size_count, ANY_LENGTH}};
    struct h5_dataset array;
    if (!h5_dataset_open(&array, group, series_get_quantity(shape), expected, err))
        return nullptr;
    shape->target_count = array.shape.lengths[1];
    shape->sample_count = array.shape.lengths[3];
    double measurement_count =
        (double)survey->gpu_count * (double)array.shape.lengths[1] * (double)shape->size_count;
    struct series *series = nullptr;
    if (check_axis_length(&array, 1, "peers", READ_TARGETS_MAX, err) &&
        check_axis_length(&array, 3, "samples", READ_SAMPLES_MAX, err) &&
        h5_group_reserve(group, array.name,
                         measurement_count *
                             (BYTES_PER_MEASUREMENT + sizeof(float) * (double)shape->sample_count),
                         err))
        series = survey_add_series(survey, shape);
    bool is_read = series && h5_dataset_read(&array, H5T_NATIVE_FLOAT, series->values, err);
    h5_dataset_close(&array);
    return is_read ? series : nullptr;
}

/* The shape of an array of `rank` 2 [subject], 3 [measurement] or 4 [measurement, sample]. */
static struct h5_shape get_array_shape(const struct series *series, int rank) {
    return (struct h5_shape){rank,
                             {series->gpu_count, series->target_count * series->phase_count,
                              series->size_count, series->sample_count}};
}

/* Reads an array's entries from index `first` on, if the file has the dataset `name`. */
static bool read_entries(const struct h5_group *group, const char *name, struct h5_shape shape,
                         const struct array *array, struct series *series, size_t first,
                         struct error *err) {
    size_t width = array_get_entry_bytes(array, series);
    if (!h5_group_has(group, name))
        return true;
    if (!array_get_data(array, series) &&
        !h5_group_reserve(group, name, (double)(series->batch_capacity * width), err))
        return false;
    char *data = array_allocate(array, series);
    if (!(array->flags & ARRAY_FLOAT_IN_FILE))
        return h5_group_read(group, name, shape, layout_get_type(array->element),
                             data + first * width, err);
    size_t count = first ? series->batch_count - first : series_count_measurements(series);
    float *values = alloc_nans(count);
    bool is_read = h5_group_read(group, name, shape, H5T_NATIVE_FLOAT, values, err);
    for (size_t i = 0; i < count; i++)
        if (!array->meanings || values[i] <= (float)array->meanings->count - 1)
            array_set_value(array, series, first + i, values[i]);
    free(values);
    return is_read;
}

/* Reads all measured arrays but the samples, statuses and reasons. */
static bool read_batch_arrays(const struct h5_group *group, struct series *series,
                              struct error *err) {
    for (const struct array *array = arrays + 1; array < arrays + array_count; array++)
        if ((layout_has_later_batches(array) || array->offset == offsetof(struct series, run)) &&
            !read_entries(group, array->name, get_array_shape(series, array->entry ? 4 : 3), array,
                          series, 0, err))
            return false;
    return true;
}

/* Without a status dataset, every measurement is STATUS_OK unless it has no sample. */
static bool read_statuses(const struct h5_group *group, struct series *series, struct error *err) {
    size_t measurement_count = series_count_measurements(series);
    memset(series->status, STATUS_OK, measurement_count);
    if (h5_group_has(group, "status") && !h5_group_read(group, "status", get_array_shape(series, 3),
                                                        H5T_NATIVE_UINT8, series->status, err))
        return false;
    for (size_t measurement = 0; measurement < measurement_count; measurement++)
        if (series->status[measurement] >= STATUS_COUNT)
            return error_set(err, "%sstatus holds the unknown status %d", group->path,
                             series->status[measurement]);
    return true;
}

static bool has_unmeasured(const struct series *series) {
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++)
        if (series->status[measurement] != STATUS_OK &&
            series->status[measurement] != STATUS_ABSENT)
            return true;
    return false;
}

/* Only a measurement without samples has a reason, and each dataset not opened saves a tenth of the
 * time to read a small file. */
static bool read_reasons(const struct h5_group *group, struct series *series,
                         const struct survey_reader *reader, struct error *err) {
    if (!has_unmeasured(series) || !h5_group_has(group, "reason"))
        return true;
    if (!h5_group_read(group, "reason", get_array_shape(series, 3), H5T_NATIVE_INT32,
                       series->reason, err))
        return false;
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++) {
        int32_t number = series->reason[measurement];
        if (number < 0 || (size_t)number >= reader->reasons.count)
            return error_set(err, "%sreason holds %d, which /reason_text lacks", group->path,
                             number);
        series->reason[measurement] = reader->reasons.items[number];
    }
    return true;
}

static bool check_numa_nodes(const struct h5_group *group, const struct series *series,
                             struct error *err) {
    for (size_t i = 0; i < series->gpu_count * series->target_count; i++) {
        int32_t number = series->target_ids[i];
        if (number < -1 || number >= (int32_t)READ_TARGETS_MAX ||
            (number >= 0 && series_find_target(series, i / series->target_count, number) !=
                                i % series->target_count))
            return error_set(err, "%snuma_node holds %d, which is out of range or there twice",
                             group->path, number);
    }
    return true;
}

static bool read_targets(const struct survey_reader *reader, const struct h5_group *group,
                         struct series *series, struct error *err) {
    if (!h5_group_read(group, series_get_section(series)->target_dataset,
                       get_array_shape(series, 2), H5T_NATIVE_INT32, series->target_ids, err))
        return false;
    if (series->target_kind == TARGET_NUMA_NODE)
        return check_numa_nodes(group, series, err);
    const struct survey *survey = reader->survey;
    for (size_t i = 0; i < series->gpu_count * series->target_count; i++) {
        int32_t partner = series->partner_indices[i];
        /* A nested survey may have one node under two spellings. */
        bool needs_same_node = series->target_kind == TARGET_PEER && !*reader->axis_prefix;
        if (partner != -1 &&
            ((size_t)partner >= series->gpu_count ||
             (needs_same_node && survey->gpus[partner].node_index !=
                                     survey->gpus[i / series->target_count].node_index)))
            return error_set(err, "%spartner holds %d, which is not the index of a GPU%s",
                             group->path, partner, needs_same_node ? " of the same node" : "");
    }
    return true;
}

/* Adds each later batch's offset along the axis `key` to its entry in `measurements`. */
static bool read_later_key(const struct h5_group *group, const struct series *series,
                           struct later_key key, size_t count, size_t *measurements,
                           struct error *err) {
    struct h5_name name = layout_get_later_name(series, key.name);
    uint32_t *indices = alloc_zeroed(count, sizeof *indices);
    bool is_read = h5_group_read(group, name.string, (struct h5_shape){1, {count}},
                                 H5T_NATIVE_UINT32, indices, err);
    for (size_t i = 0; is_read && i < count; i++) {
        measurements[i] += indices[i] * key.stride;
        if (indices[i] >= key.length)
            is_read = error_set(err, "%s%s holds %u, which is out of range", group->path,
                                name.string, indices[i]);
    }
    free(indices);
    return is_read;
}

static bool add_later_batches(const struct h5_group *group, struct series *series, size_t count,
                              struct error *err) {
    size_t *measurements = alloc_zeroed(count, sizeof *measurements);
    bool is_read = true;
    for (size_t k = 0; is_read && k < LATER_KEY_COUNT; k++)
        is_read = read_later_key(group, series, layout_get_later_key(series, k), count,
                                 measurements, err);
    arrays_extend(series, series->batch_count + count);
    for (size_t i = 0; is_read && i < count; i++)
        series_add_batch(series, measurements[i]);
    free(measurements);
    return is_read;
}

static bool read_later_batches(const struct h5_group *group, struct series *series,
                               struct error *err) {
    struct h5_name name = layout_get_later_name(series, arrays->name);
    struct h5_shape shape = {2, {ANY_LENGTH, series->sample_count}};
    if (!h5_group_has(group, name.string))
        return true;
    if (!h5_group_read_shape(group, name.string, &shape, err))
        return false;
    double bytes_per_batch = BYTES_PER_MEASUREMENT;
    FOR_EACH_ARRAY (array)
        bytes_per_batch +=
            array_get_data(array, series) ? (double)array_get_entry_bytes(array, series) : 0;
    bool is_read =
        h5_group_reserve(group, name.string, (double)shape.lengths[0] * bytes_per_batch, err) &&
        add_later_batches(group, series, shape.lengths[0], err);
    FOR_EACH_ARRAY (array) {
        shape.rank = array->entry ? 2 : 1;
        if (is_read && layout_has_later_batches(array))
            is_read = read_entries(group, layout_get_later_name(series, array->name).string, shape,
                                   array, series, series_count_measurements(series), err);
    }
    return is_read;
}

static bool read_group(struct survey *survey, const struct h5_group *group, struct series *shape,
                       const struct survey_reader *reader, struct error *err) {
    if (!read_sizes(group, shape, err) || (!shape->target_kind && !read_phases(group, shape, err)))
        return false;
    struct series *series = read_values(survey, group, shape, err);
    if (!series || !read_statuses(group, series, err) ||
        !read_reasons(group, series, reader, err) || !read_batch_arrays(group, series, err) ||
        !read_later_batches(group, series, err) ||
        (series->target_kind && !read_targets(reader, group, series, err)))
        return false;
    file_sanitize_series(survey, series);
    return true;
}

bool file_read_series(const struct survey_reader *reader, const struct h5_group *section_group,
                      const struct section *section, const char *name, struct error *err) {
    struct survey *survey = reader->survey;
    struct series shape = {.target_kind = section->target_kind, .sustained = section->sustained};
    struct h5_group group;
    bool is_read = h5_group_open(&group, section_group, name, err) &&
                   set_series_name(&shape, survey, name, err);
    shape.latency = section->latency || (shape.target_kind && h5_group_has(&group, "latency"));
    is_read = is_read && read_group(survey, &group, &shape, reader, err);
    h5_group_close(&group);
    free(shape.sizes);
    return is_read;
}
