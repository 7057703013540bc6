/* Reads a survey file: its version, attributes and nested surveys here, the rest in read_*.c. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "file/file.h"
#include "file/layout.h"
#include "file/survey_reader.h"
#include "model/mode_order.h"

static read_callback *on_read;

void survey_set_read_callback(read_callback *callback) {
    on_read = callback;
}

double survey_get_read_budget(double file_bytes) {
    return (double)(512 * MIB) + 32 * file_bytes;
}

static bool check_version(const struct h5_group *root, struct error *err) {
    char *attribute_value = nullptr;
    htri_t exists = H5Aexists(root->id, "format_version");
    if (exists == 0)
        return error_set(err, "an HDF5 file, but not a survey: it has no attribute format_version");
    if (!h5_group_read_attribute(root, "format_version", &attribute_value, err))
        return false;
    char *end = nullptr;
    double version = attribute_value ? strtod(attribute_value, &end) : NAN;
    bool is_valid = attribute_value && !*end && version >= 1 && isfinite(version);
    free(attribute_value);
    if (!is_valid)
        return error_set(err, "the attribute format_version is no version number; it should be %d",
                         FORMAT_VERSION);
    return version <= FORMAT_VERSION ||
           error_set(err,
                     "format version %g is newer than this bwsurvey, which reads version %d; "
                     "use a newer bwsurvey",
                     version, FORMAT_VERSION);
}

static bool parse_flag(const char *name, const char *attribute_value, bool *flag,
                       struct error *err) {
    static const char *const spellings[] = {"0", "1", "false", "true", "no", "yes"};
    for (size_t i = 0; attribute_value && i < COUNT_OF(spellings); i++)
        if (strcasecmp(attribute_value, spellings[i]) == 0) {
            *flag = i % 2;
            return true;
        }
    return error_set(err, "the attribute %s must be 0 or 1", name);
}

static bool store_attribute(struct survey *survey, char *name, const char *attribute_value,
                            struct error *err) {
    if (strcmp(name, "complete") == 0)
        return parse_flag(name, attribute_value, &survey->complete, err);
    if (strcmp(name, "simulated") == 0)
        return parse_flag(name, attribute_value, &survey->simulated, err);
    if (strcmp(name, "shared_gpus") == 0)
        return parse_flag(name, attribute_value, &survey->shared_gpus, err);
    if (strcmp(name, "source_node_count") == 0) {
        survey->source_node_count = attribute_value ? strtoul(attribute_value, nullptr, 10) : 0;
        return true;
    }
    string_copy_sanitized(name, strlen(name) + 1, name);
    /* Names with a leading underscore are netCDF's own. */
    if (attribute_value && name[0] && name[0] != '_' && strcmp(name, "format_version") != 0)
        survey_set_attribute(survey, name, attribute_value);
    return true;
}

static bool read_attributes(struct survey *survey, const struct h5_group *root, struct error *err) {
    string_vector names;
    bool is_read = h5_group_list_attributes(root, READ_ATTRIBUTES_MAX, &names, err);
    survey->complete = true;
    for (size_t i = 0; is_read && i < names.count; i++) {
        char *attribute_value = nullptr;
        is_read = h5_group_read_attribute(root, names.items[i], &attribute_value, err) &&
                  store_attribute(survey, names.items[i], attribute_value, err);
        free(attribute_value);
    }
    h5_free_strings(&names);
    return is_read;
}

static bool read_reasons(struct survey_reader *reader, struct error *err) {
    struct h5_name name = h5_join_name(reader->axis_prefix, "reason_text");
    string_vector strings = {};
    bool is_read = !h5_group_has(reader->group, name.string) ||
                   h5_group_read_strings(reader->group, name.string, ANY_LENGTH, READ_REASONS_MAX,
                                         &strings, err);
    VECTOR_FOR_EACH (reason, &strings)
        VECTOR_PUSH(&reader->reasons, survey_add_reason(reader->survey, *reason));
    if (!strings.count)
        VECTOR_PUSH(&reader->reasons, 0);
    h5_free_strings(&strings);
    return is_read;
}

static bool read_rule_scopes(struct survey *survey, const struct h5_group *root,
                             struct error *err) {
    size_t count = survey->rules.count, node_count = survey->node_count;
    if (!h5_group_reserve(root, "rule_covers_node", (double)count * (double)node_count, err))
        return false;
    struct h5_shape shape = {1, {count}};
    int32_t *runs = alloc_zeroed(2 * count, sizeof *runs), *positions = runs + count;
    uint8_t *covers = alloc_zeroed(count, node_count);
    bool is_read =
        h5_group_read(root, "rule_run", shape, H5T_NATIVE_INT32, runs, err) &&
        h5_group_read(root, "rule_position", shape, H5T_NATIVE_INT32, positions, err) &&
        h5_group_read(root, "rule_covers_node", (struct h5_shape){2, {count, node_count}},
                      H5T_NATIVE_UINT8, covers, err);
    for (size_t rule = 0; is_read && rule < count; rule++) {
        struct rule_scope scope = {.run = (size_t)runs[rule] < survey->runs.count ? runs[rule] : -1,
                                   .position = positions[rule]};
        for (size_t node = 0; node < node_count; node++)
            if (covers[rule * node_count + node])
                string_table_add(&scope.nodes, survey->gpus[survey->nodes[node]].node);
        VECTOR_PUSH(&survey->rule_scopes, scope);
    }
    free(covers);
    free(runs);
    return is_read;
}

static bool read_rules(struct survey *survey, const struct h5_group *root, struct error *err) {
    if (!h5_group_has(root, "rule"))
        return true;
    string_vector lines;
    bool is_read = h5_group_read_strings(root, "rule", ANY_LENGTH, READ_RULES_MAX, &lines, err);
    VECTOR_FOR_EACH (line, &lines)
        string_table_add(&survey->rules, *line);
    h5_free_strings(&lines);
    return is_read &&
           (!h5_group_has(root, "rule_covers_node") || read_rule_scopes(survey, root, err));
}

static bool read_section(const struct survey_reader *reader, const struct section *section,
                         struct error *err) {
    if (!h5_group_has(reader->group, section->name))
        return section != sections || error_set(err, "%smodes is missing", reader->group->path);
    struct h5_group group;
    bool is_read = h5_group_open(&group, reader->group, section->name, err);
    for (size_t i = 0; is_read && i < group.names.count; i++)
        is_read = file_read_series(reader, &group, section, group.names.items[i], err);
    h5_group_close(&group);
    return is_read;
}

static int compare_series(const void *left, const void *right) {
    return mode_compare_names((*(struct series *const *)left)->name,
                              (*(struct series *const *)right)->name);
}

static bool read_results(struct survey_reader *reader, struct error *err) {
    struct survey *survey = reader->survey;
    bool is_read = read_reasons(reader, err);
    for (size_t i = 0; is_read && i < SECTION_COUNT; i++)
        is_read = read_section(reader, &sections[i], err);
    VECTOR_FREE(&reader->reasons);
    if (is_read && survey->series_count)
        qsort(survey->series, survey->series_count, sizeof(struct series *), compare_series);
    return is_read;
}

/* Unsets the run indices that are out of range, as in a copy of a file without its /runs. */
static void unset_invalid_runs(struct survey *survey, size_t run_count) {
    for (size_t i = 0; i < survey->gpu_count; i++)
        if ((size_t)survey->gpus[i].run >= run_count)
            survey->gpus[i].run = -1;
    for (size_t i = 0; i < survey->series_count; i++) {
        struct series *series = survey->series[i];
        for (size_t batch = 0; series->run && batch < series->batch_count; batch++)
            if ((size_t)series->run[batch] >= run_count)
                series->run[batch] = -1;
    }
}

/* A core-only file indicates a missing GPU by an empty UUID. */
static void mark_missing(struct survey *survey) {
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        struct gpu_record *gpu = &survey->gpus[gpu_index];
        if (!gpu->uuid[0] && !survey_has_result(survey, gpu_index)) {
            gpu->status = STATUS_MISSING;
            STRING_COPY(gpu->reason, "the file gives it no UUID and no sample");
        }
    }
}

static bool read_survey(struct survey_reader *reader, const struct survey *run_owner,
                        struct error *err);

/* A baseline has no baseline of its own, which bounds the depth. */
static bool read_nested_surveys(const struct survey_reader *parent, struct error *err) {
    bool is_read = true;
    for (size_t i = 0; is_read && i < COUNT_OF(nested_surveys); i++) {
        const struct nested_survey *nested = &nested_surveys[i];
        if (!h5_group_has(parent->group, nested->group) ||
            (nested->has_run_table ? *parent->axis_prefix : !parent->survey->runs.count))
            continue;
        struct h5_group group;
        struct survey_reader reader = {.group = &group, .axis_prefix = nested->axis_prefix};
        is_read = h5_group_open(&group, parent->group, nested->group, err) &&
                  read_survey(&reader, nested->has_run_table ? nullptr : parent->survey, err);
        *layout_get_nested(parent->survey, nested) = reader.survey;
        h5_group_close(&group);
    }
    return is_read;
}

/* `run_owner` has the runs that the survey's run indices refer to; nullptr if it has its own. */
static bool read_survey(struct survey_reader *reader, const struct survey *run_owner,
                        struct error *err) {
    if (!file_read_gpus(reader, err) || !read_attributes(reader->survey, reader->group, err) ||
        !read_results(reader, err) ||
        (!run_owner && !(file_read_runs(reader, err) && read_nested_surveys(reader, err))))
        return false;
    unset_invalid_runs(reader->survey, (run_owner ? run_owner : reader->survey)->runs.count);
    return true;
}

static struct survey *read_root(const struct h5_group *root, bool has_log, struct error *err) {
    struct survey_reader reader = {.group = root, .axis_prefix = ""};
    if (!check_version(root, err) || !read_survey(&reader, nullptr, err) ||
        !read_rules(reader.survey, root, err) || (has_log && !file_read_run_log(&reader, err)) ||
        !file_migrate_findings(&reader, err)) {
        survey_free(reader.survey);
        return nullptr;
    }
    if (!h5_group_has(root, "gpu_status"))
        mark_missing(reader.survey);
    return reader.survey;
}

static struct survey *read_file(const char *path, double bytes, bool has_log, struct error *err) {
    struct h5_reader reader;
    struct h5_group root;
    if (!h5_reader_open(&reader, path, survey_get_read_budget(bytes), err))
        return nullptr;
    struct survey *survey =
        h5_group_open_root(&root, &reader, err) ? read_root(&root, has_log, err) : nullptr;
    h5_group_close(&root);
    h5_reader_close(&reader);
    return survey;
}

/* Opening a pipe would block indefinitely. */
static bool check_file(const char *path, struct stat *status, struct error *err) {
    if (stat(path, status) != 0 || access(path, R_OK) != 0)
        return error_set(err, "%s", strerror(errno));
    if (!S_ISREG(status->st_mode))
        return error_set(err, "%s, not a survey file",
                         S_ISDIR(status->st_mode) ? "a directory" : "a pipe or device");
    return status->st_size > 0 || error_set(err, "the file is empty");
}

static struct survey *read_path(const char *path, bool has_log, struct error *err) {
    struct stat status;
    struct survey *survey = nullptr;
    if (check_file(path, &status, err)) {
        if (on_read)
            on_read(path, (double)status.st_size);
        survey = read_file(path, (double)status.st_size, has_log, err);
        if (on_read)
            on_read(nullptr, 0);
    }
    if (survey)
        survey->file_time = (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec;
    else
        error_set(err, "%s: %s", path, err->message);
    return survey;
}

struct survey *survey_read(const char *path, struct error *err) {
    return read_path(path, false, err);
}

struct survey *survey_read_with_log(const char *path, struct error *err) {
    return read_path(path, true, err);
}
