/* Reads the columns of GPU records, and infers those that a core-only file omits. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "file/checksum.h"
#include "file/survey_reader.h"

static bool store_strings(const struct survey_reader *reader, const struct column *column,
                          const char *name, const string_vector *strings, struct error *err) {
    struct survey *survey = reader->survey;
    size_t item_count = strings->count / survey->gpu_count;
    bool is_identity = column->flags & COLUMN_IDENTITY;
    for (size_t i = 0; i < strings->count; i++) {
        if (is_identity && strlen(strings->items[i]) >= column->size)
            return error_set(err, "%s%s[%zu] is longer than the limit of %zu bytes",
                             reader->group->path, name, i, column->size - 1);
        string_copy_sanitized(
            column_get_field(column, &survey->gpus[i / item_count], i % item_count), column->size,
            strings->items[i]);
    }
    return !is_identity || checksum_verify(reader->group, name, strings, err);
}

static bool read_string_column(const struct survey_reader *reader, const struct column *column,
                               struct h5_shape shape, struct error *err) {
    string_vector strings;
    bool is_read =
        h5_group_read_string_table(reader->group, column->name, shape, SIZE_MAX, &strings, err) &&
        store_strings(reader, column, column->name, &strings, err);
    h5_free_strings(&strings);
    return is_read;
}

static bool is_valid_value(const struct column *column, double number) {
    if (column->type == COLUMN_REAL)
        return number >= 0 && number <= 1e9;
    if (number != trunc(number))
        return false;
    if (column->meanings)
        return number >= 0 && number < (double)column->meanings->count;
    return number >= -1 && number <= (column->type == COLUMN_INT32 ? 1e9 : 0x1p62);
}

/* NaN leaves a value unknown, and so does -1 in a core column, whose default is 0. An impossible
 * value outside the core is unknown too, so that one faulty sensor does not invalidate the file. */
static bool read_number_column(struct survey *survey, const struct h5_group *group,
                               const struct column *column, struct h5_shape shape,
                               struct error *err) {
    size_t item_count = shape.lengths[1];
    double *numbers = alloc_zeroed(survey->gpu_count * item_count, sizeof *numbers);
    bool is_read = h5_group_read(group, column->name, shape, H5T_NATIVE_DOUBLE, numbers, err);
    for (size_t i = 0; is_read && i < survey->gpu_count * item_count; i++) {
        size_t gpu_index = i / item_count;
        double number = numbers[i];
        if ((isnan(number) && !column->meanings) || (number == -1 && column->flags & COLUMN_CORE))
            continue;
        if (is_valid_value(column, number))
            column_set_number(column, &survey->gpus[gpu_index], i % item_count, number);
        else if (column->meanings || column->flags & COLUMN_CORE)
            is_read = error_set(err, "%s%s[%zu] holds the impossible value %g", group->path,
                                column->name, gpu_index, number);
    }
    free(numbers);
    return is_read;
}

static bool read_column(const struct survey_reader *reader, const struct column *column,
                        struct error *err) {
    const struct h5_group *group = reader->group;
    if (column->flags & COLUMN_DERIVED ||
        !(column->flags & COLUMN_CORE || h5_group_has(group, column->name)))
        return true;
    struct h5_shape shape = {1, {reader->survey->gpu_count, 1}};
    if (column->repetition) {
        shape = (struct h5_shape){2, {reader->survey->gpu_count, ANY_LENGTH}};
        if (!h5_group_read_shape(group, column->name, &shape, err))
            return false;
        if (shape.lengths[1] > column->repetition->max_count)
            return error_set(err, "%s%s has more than the limit of %zu entries for each GPU",
                             group->path, column->name, column->repetition->max_count);
    }
    return column->type == COLUMN_STRING
               ? read_string_column(reader, column, shape, err)
               : read_number_column(reader->survey, group, column, shape, err);
}

static int compare_by_address(const void *left, const void *right) {
    const struct gpu_record *a = *(struct gpu_record *const *)left;
    const struct gpu_record *b = *(struct gpu_record *const *)right;
    if (a->node_index != b->node_index)
        return a->node_index - b->node_index;
    int order = strcasecmp(a->pci, b->pci);
    return order ? order : (a > b) - (a < b);
}

static void assign_slots(struct survey *survey) {
    struct gpu_record **gpus = alloc_zeroed(survey->gpu_count, sizeof(struct gpu_record *));
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        gpus[gpu_index] = &survey->gpus[gpu_index];
    qsort(gpus, survey->gpu_count, sizeof(struct gpu_record *), compare_by_address);
    for (size_t i = 1; i < survey->gpu_count; i++)
        if (gpus[i]->node_index == gpus[i - 1]->node_index)
            gpus[i]->slot = gpus[i - 1]->slot + 1;
    free(gpus);
}

static bool read_uuids(struct survey_reader *reader, struct error *err) {
    const struct h5_group *group = reader->group;
    struct h5_name name = h5_join_name(reader->axis_prefix, gpu_columns[0].name);
    string_vector uuids;
    bool is_read =
        h5_group_read_strings(group, name.string, ANY_LENGTH, READ_GPUS_MAX, &uuids, err) &&
        (uuids.count ||
         error_set(err, "%s%s is empty: the file holds no GPU", group->path, name.string)) &&
        h5_group_reserve(group, name.string, (double)(uuids.count * sizeof(struct gpu_record)),
                         err);
    if (is_read) {
        reader->survey = survey_new(uuids.count);
        is_read = store_strings(reader, &gpu_columns[0], name.string, &uuids, err);
    }
    h5_free_strings(&uuids);
    return is_read;
}

bool file_read_gpus(struct survey_reader *reader, struct error *err) {
    if (!read_uuids(reader, err))
        return false;
    for (size_t i = 1; i < gpu_column_count; i++)
        if (!read_column(reader, &gpu_columns[i], err))
            return false;
    struct survey *survey = reader->survey;
    for (struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++) {
        gpu->path.hop_count = (int32_t)repetition_count_items(&repetitions[0], gpu);
        gpu->network.nic_count = (int32_t)repetition_count_items(&repetitions[2], gpu);
        if (gpu->nvlinks.count > NVLINKS_MAX)
            gpu->nvlinks.count = NVLINKS_MAX;
    }
    survey_index_nodes(survey);
    if (!*reader->axis_prefix && !h5_group_has(reader->group, "gpu_slot"))
        assign_slots(survey);
    return true;
}
