/* Writes a survey as docs/format.md describes it. */
#include <stdio.h>
#include <string.h>

#include "base/string_util.h"
#include "file/atomic_write.h"
#include "file/checksum.h"
#include "file/file.h"
#include "file/layout.h"
#include "file/survey_writer.h"
#include "model/pool.h"
#include "model/summary.h"

static void write_attributes(const struct survey_writer *writer) {
    const struct survey *survey = writer->survey;
    h5_write_int_attribute(writer->h5, writer->group, "format_version", FORMAT_VERSION);
    h5_write_int_attribute(writer->h5, writer->group, "complete", survey->complete);
    h5_write_int_attribute(writer->h5, writer->group, "simulated", survey->simulated);
    h5_write_int_attribute(writer->h5, writer->group, "shared_gpus", survey->shared_gpus);
    if (survey->source_node_count)
        h5_write_int_attribute(writer->h5, writer->group, "source_node_count",
                               (int32_t)survey->source_node_count);
    unsigned major = 0, minor = 0, release = 0;
    char version[48];
    H5get_libversion(&major, &minor, &release);
    snprintf(version, sizeof version, "%u.%u.%u", major, minor, release);
    h5_write_string_attribute(writer->h5, writer->group, "hdf5_version", version);
    VECTOR_FOR_EACH (attribute, &survey->attributes)
        if (strcmp(attribute->name, "hdf5_version") != 0)
            h5_write_string_attribute(writer->h5, writer->group, attribute->name, attribute->value);
}

static bool is_column_omitted(const struct survey_writer *writer, const struct column *column) {
    bool is_nested = *writer->axis_prefix;
    if (column->flags & COLUMN_CORE || column->repetition ||
        !(is_nested || column->flags & COLUMN_SPARSE))
        return false;
    const struct gpu_record unknown = gpu_record_make_unknown();
    for (size_t i = 0; !(column->flags & COLUMN_DERIVED) && i < writer->survey->gpu_count; i++)
        if (!column_is_equal(column, &writer->survey->gpus[i], &unknown, 0))
            return false;
    return true;
}

/* A repeated column has `item_count` items along `item_axis`. The first column becomes the axis. */
static void write_column(struct survey_writer *writer, const struct column *column,
                         struct h5_axis *item_axis, size_t item_count) {
    const hid_t types[] = {[COLUMN_STRING] = H5T_C_S1,
                           [COLUMN_INT32] = H5T_NATIVE_INT32,
                           [COLUMN_INT64] = H5T_NATIVE_INT64,
                           [COLUMN_REAL] = H5T_NATIVE_DOUBLE};
    size_t gpu_count = writer->survey->gpu_count;
    size_t width = column->type == COLUMN_STRING ? sizeof(char *) : column->size;
    void *data = alloc_zeroed(gpu_count * item_count, width);
    for (size_t i = 0; i < gpu_count * item_count; i++) {
        const char *field =
            column_get_field(column, &writer->survey->gpus[i / item_count], i % item_count);
        memcpy((char *)data + i * width, column->type == COLUMN_STRING ? (void *)&field : field,
               width);
    }
    struct h5_name name = h5_join_name(writer->gpu ? "" : writer->axis_prefix, column->name);
    bool has_checksum = column->flags & COLUMN_IDENTITY && gpu_count;
    struct h5_variable variable = {name.string,   types[column->type], data,
                                   column->units, column->meanings,    {writer->gpu, item_axis},
                                   has_checksum};
    if (writer->gpu)
        h5_write_variable(writer->h5, writer->group, variable);
    else
        writer->gpu = h5_write_axis(writer->h5, writer->group, variable, gpu_count);
    if (has_checksum)
        checksum_write(writer->h5, writer->group, writer->axis_prefix, name.string, data,
                       writer->gpu, &writer->checksum_word);
    free(data);
}

/* Writes the columns of `repetition` or, with nullptr, those that have none. */
static void write_columns(struct survey_writer *writer, const struct repetition *repetition) {
    size_t item_count = repetition ? 0 : 1;
    for (size_t i = 0; repetition && i < writer->survey->gpu_count; i++)
        if (repetition_count_items(repetition, &writer->survey->gpus[i]) > item_count)
            item_count = repetition_count_items(repetition, &writer->survey->gpus[i]);
    struct h5_axis *axis = nullptr;
    if (repetition && item_count)
        axis = h5_write_index_axis(writer->h5, writer->group,
                                   h5_join_name(writer->axis_prefix, repetition->axis).string,
                                   item_count);
    for (size_t i = 0; item_count && i < gpu_column_count; i++)
        if (gpu_columns[i].repetition == repetition && !is_column_omitted(writer, &gpu_columns[i]))
            write_column(writer, &gpu_columns[i], axis, item_count);
}

static struct h5_axis *write_string_axis(const struct survey_writer *writer, const char *name,
                                         const void *strings, size_t count) {
    return h5_write_axis(
        writer->h5, writer->group,
        H5_VARIABLE(h5_join_name(writer->axis_prefix, name).string, H5T_C_S1, strings), count);
}

static void write_root_axes(struct survey_writer *writer) {
    const struct survey *survey = writer->survey;
    const char **names = alloc_zeroed(survey->node_count, sizeof *names);
    for (size_t node = 0; node < survey->node_count; node++)
        names[node] = survey->gpus[survey->nodes[node]].node;
    writer->node = write_string_axis(writer, "node", names, survey->node_count);
    free(names);
    writer->quantile =
        h5_write_axis(writer->h5, writer->group,
                      H5_VARIABLE("quantile", H5T_NATIVE_DOUBLE, quantile_levels), QUANTILE_COUNT);
    for (size_t i = 0; i < SECTION_COUNT; i++) {
        const struct meanings *variants =
            sections[i].target_kind ? section_get_variants(&sections[i]) : nullptr;
        if (variants)
            writer->variants[i] = write_string_axis(writer, sections[i].variant_axis,
                                                    variants->names, variants->count);
    }
    writer->peer_group = write_string_axis(writer, "peer_group", survey->peer_groups.strings,
                                           survey->peer_groups.count);
    if (survey->group_advice.count == survey->peer_groups.count)
        h5_write_variable(
            writer->h5, writer->group,
            H5_VARIABLE("group_advice", H5T_C_S1, survey->group_advice.items, writer->peer_group));
}

static void write_rules(const struct survey_writer *writer) {
    const struct survey *survey = writer->survey;
    size_t count = survey->rules.count;
    struct h5_axis *axis =
        count ? write_string_axis(writer, "rule", survey->rules.strings, count) : nullptr;
    if (!count || survey->rule_scopes.count != count)
        return;
    int32_t *indices = alloc_zeroed(2 * count, sizeof *indices);
    uint8_t *covers = alloc_zeroed(count, survey->node_count);
    for (size_t rule = 0; rule < count; rule++) {
        indices[rule] = survey->rule_scopes.items[rule].run;
        indices[count + rule] = survey->rule_scopes.items[rule].position;
        for (size_t node = 0; node < survey->node_count; node++)
            covers[rule * survey->node_count + node] = survey_rule_covers_node(survey, rule, node);
    }
    h5_write_variable(writer->h5, writer->group,
                      H5_VARIABLE("rule_run", H5T_NATIVE_INT32, indices, axis));
    h5_write_variable(writer->h5, writer->group,
                      H5_VARIABLE("rule_position", H5T_NATIVE_INT32, indices + count, axis));
    h5_write_variable(
        writer->h5, writer->group,
        H5_VARIABLE("rule_covers_node", H5T_NATIVE_UINT8, covers, axis, writer->node));
    free(covers);
    free(indices);
}

/* Each column of one-off costs, gpu_cost_X, has its groups' medians in group_cost_X. */
static void write_group_costs(const struct survey_writer *writer) {
    size_t count = writer->survey->peer_groups.count;
    struct gpu_partition groups = gpu_partition_by_group(writer->survey);
    struct gpu_record *medians = alloc_zeroed(count, sizeof *medians);
    for (size_t group = 0; group < count; group++) {
        struct costs costs = pool_compute_costs(writer->survey, gpu_partition_get(&groups, group));
        medians[group].cost_bytes = costs.bytes;
        memcpy(medians[group].costs, costs.seconds, sizeof costs.seconds);
    }
    double *values = alloc_zeroed(count, sizeof *values);
    for (const struct column *column = gpu_columns; column < gpu_columns + gpu_column_count;
         column++) {
        if (!strstr(column->name, "gpu_cost_"))
            continue;
        for (size_t group = 0; group < count; group++)
            values[group] = column_get_number(column, &medians[group], 0);
        struct h5_name name = h5_join_name("group", strchr(column->name, '_'));
        struct h5_variable variable =
            H5_VARIABLE(name.string, H5T_NATIVE_DOUBLE, values, writer->peer_group);
        variable.units = column->units;
        h5_write_variable(writer->h5, writer->group, variable);
    }
    free(values);
    free(medians);
    gpu_partition_free(&groups);
}

static void write_findings(const struct survey_writer *writer) {
    struct finding *findings = writer->survey->findings;
    size_t count = writer->survey->finding_count;
    hid_t group = h5_write_group(writer->h5, writer->group, "findings");
    struct h5_axis *axis = h5_write_index_axis(writer->h5, group, "finding", count);
    const char **strings = alloc_zeroed(count, sizeof *strings);
    for (size_t k = 0; k < FINDING_STRING_COUNT; k++) {
        for (size_t i = 0; i < count; i++)
            strings[i] = *finding_get_string(&findings[i], k);
        h5_write_variable(writer->h5, group,
                          H5_VARIABLE(finding_string_names[k], H5T_C_S1, strings, axis));
    }
    for (size_t i = 0; i < count; i++)
        strings[i] = findings[i].severity == SEVERITY_FAIL ? "fail" : "warn";
    h5_write_variable(writer->h5, group, H5_VARIABLE("finding_severity", H5T_C_S1, strings, axis));
    double *numbers = alloc_zeroed(count, sizeof *numbers);
    for (size_t k = 0; k < FINDING_NUMBER_COUNT; k++) {
        for (size_t i = 0; i < count; i++)
            numbers[i] = *finding_get_number(&findings[i], k);
        h5_write_variable(writer->h5, group,
                          H5_VARIABLE(finding_number_names[k], H5T_NATIVE_DOUBLE, numbers, axis));
    }
    H5Gclose(group);
    free(numbers);
    free(strings);
}

static void write_coverage_gaps(const struct survey_writer *writer) {
    size_t count = writer->survey->coverage_gap_count;
    const char **strings = alloc_zeroed(2 * count, sizeof *strings);
    int32_t *gpu_counts = alloc_zeroed(count, sizeof *gpu_counts);
    for (size_t i = 0; i < count; i++) {
        strings[i] = writer->survey->coverage_gaps[i].component;
        strings[count + i] = writer->survey->coverage_gaps[i].reason;
        gpu_counts[i] = (int32_t)writer->survey->coverage_gaps[i].gpus;
    }
    hid_t group = h5_write_group(writer->h5, writer->group, "not_judged");
    struct h5_axis *axis = h5_write_index_axis(writer->h5, group, "item", count);
    h5_write_variable(writer->h5, group, H5_VARIABLE("part", H5T_C_S1, strings, axis));
    h5_write_variable(writer->h5, group, H5_VARIABLE("reason", H5T_C_S1, strings + count, axis));
    h5_write_variable(writer->h5, group, H5_VARIABLE("gpus", H5T_NATIVE_INT32, gpu_counts, axis));
    H5Gclose(group);
    free(strings);
    free(gpu_counts);
}

static void write_survey(struct h5_writer *h5, hid_t group, const struct survey *survey,
                         const char *axis_prefix) {
    struct survey_writer writer = {
        .survey = survey, .h5 = h5, .group = group, .axis_prefix = axis_prefix};
    write_attributes(&writer);
    write_columns(&writer, nullptr);
    for (size_t i = 0; i < REPETITION_COUNT; i++)
        write_columns(&writer, &repetitions[i]);
    write_string_axis(&writer, "reason_text", survey->reasons.strings, survey->reasons.count);
    if (!*axis_prefix) {
        write_root_axes(&writer);
        write_rules(&writer);
        write_group_costs(&writer);
    }
    file_write_series(&writer);
    if (survey->has_verdict && !*axis_prefix) {
        write_findings(&writer);
        write_coverage_gaps(&writer);
    }
    file_write_runs(&writer);
    for (size_t i = 0; i < COUNT_OF(nested_surveys); i++) {
        const struct survey *nested = *layout_get_nested(survey, &nested_surveys[i]);
        if (!nested || !nested->gpu_count)
            continue;
        hid_t nested_group = h5_write_group(h5, group, nested_surveys[i].group);
        write_survey(h5, nested_group, nested, nested_surveys[i].axis_prefix);
        H5Gclose(nested_group);
    }
}

bool survey_write(const struct survey *survey, const char *path, bool replace, struct error *err) {
    struct h5_writer *h5 = h5_writer_new(256 * KIB + survey->gpu_count * KIB);
    survey_pool_samples(survey);
    write_survey(h5, h5_get_root(h5), survey, "");
    size_t size = 0;
    void *bytes = h5_writer_finish(h5, &size, err);
    bool is_written = bytes ? atomic_write_file(path, bytes, size, replace, err)
                            : error_set(err, "cannot write %s: %s", path, err->message);
    free(bytes);
    return is_written;
}

bool survey_check_output_path(const char *path, bool replace, struct error *err) {
    return atomic_write_check_path(path, replace, err);
}
