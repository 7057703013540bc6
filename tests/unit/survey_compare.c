/* Finds the first difference between two surveys. */
#include "unit/survey_compare.h"

#include <math.h>
#include <string.h>

#include "model/arrays.h"

static bool is_number_equal(double a, double b) {
    return a == b || (isnan(a) && isnan(b));
}

static bool is_table_equal(const struct string_table *a, const struct string_table *b) {
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->strings[i], b->strings[i]) != 0)
            return false;
    return a->count == b->count;
}

static const char *compare_records(const struct gpu_record *a, const struct gpu_record *b) {
    for (const struct column *column = gpu_columns; column < gpu_columns + gpu_column_count;
         column++)
        for (size_t i = 0;
             i < (column->repetition ? repetition_count_items(column->repetition, a) : 1); i++)
            if (!(column->flags & COLUMN_DERIVED) && !column_is_equal(column, a, b, i))
                return column->name;
    return "";
}

static const char *compare_series(const struct survey *x, const struct survey *y, size_t index) {
    const struct series *a = x->series[index], *b = y->series[index];
    if (strcmp(a->name, b->name) != 0 || a->target_kind != b->target_kind ||
        a->latency != b->latency || a->size_count != b->size_count ||
        a->target_count != b->target_count || a->phase_count != b->phase_count ||
        a->sample_count != b->sample_count || a->batch_count != b->batch_count ||
        series_find_phase(a, PHASE_SOLO) != series_find_phase(b, PHASE_SOLO) ||
        memcmp(a->sizes, b->sizes, a->size_count * sizeof *a->sizes) != 0)
        return a->name;
    FOR_EACH_ARRAY (array) {
        size_t count =
            array_get_length(array, a) * (array->entry == ENTRY_SAMPLES ? a->sample_count : 1);
        bool is_compared = !(array->flags & ARRAY_DERIVED) &&
                           array_get_data(array, a) != a->reason &&
                           (array_get_data(array, a) || array_get_data(array, b));
        for (size_t i = 0; is_compared && i < count; i++)
            if (!is_number_equal(array_get_value(array, a, i), array_get_value(array, b, i)))
                return array->name;
    }
    for (size_t i = 0; i < a->batch_count; i++)
        if (series_get_batch_measurement(a, i) != series_get_batch_measurement(b, i) ||
            strcmp(x->reasons.strings[a->reason[i]], y->reasons.strings[b->reason[i]]) != 0)
            return "reason";
    return "";
}

static bool is_log_equal(const struct run_log *a, const struct run_log *b) {
    size_t count = a ? a->entries.count : 0;
    if (count != (b ? b->entries.count : 0))
        return false;
    if (count &&
        (!is_table_equal(&a->devices, &b->devices) || !is_table_equal(&a->columns, &b->columns) ||
         memcmp(a->entries.items, b->entries.items, count * sizeof *a->entries.items) != 0))
        return false;
    for (size_t i = 0; count && i < count * a->columns.count; i++)
        if (!is_number_equal(a->medians[i], b->medians[i]))
            return false;
    return true;
}

const char *survey_find_difference(const struct survey *a, const struct survey *b) {
    if (!a || !b)
        return a == b ? "" : "a nested survey";
    if (a->gpu_count != b->gpu_count || a->series_count != b->series_count ||
        a->runs.count != b->runs.count)
        return "a count";
    if (a->complete != b->complete || a->simulated != b->simulated ||
        a->shared_gpus != b->shared_gpus || a->source_node_count != b->source_node_count)
        return "a flag";
    const char *difference = is_log_equal(a->run_log, b->run_log) ? "" : "run_log";
    for (size_t i = 0; !*difference && i < a->runs.count; i++)
        difference = run_info_compare(&a->runs.items[i], &b->runs.items[i]) ? "runs" : "";
    for (size_t i = 0; !*difference && i < a->gpu_count; i++)
        difference = compare_records(&a->gpus[i], &b->gpus[i]);
    for (size_t i = 0; !*difference && i < a->series_count; i++)
        difference = compare_series(a, b, i);
    if (!*difference && !is_table_equal(&a->rules, &b->rules))
        difference = "rules";
    for (size_t i = 0; !*difference && i < a->rules.count * a->node_count; i++)
        if (survey_rule_covers_node(a, i / a->node_count, i % a->node_count) !=
            survey_rule_covers_node(b, i / a->node_count, i % a->node_count))
            difference = "rule_scopes";
    const struct survey *nested[][2] = {{a->earlier_records, b->earlier_records},
                                        {a->earlier_results, b->earlier_results},
                                        {a->baseline, b->baseline}};
    for (size_t i = 0; !*difference && i < COUNT_OF(nested); i++)
        difference = survey_find_difference(nested[i][0], nested[i][1]);
    return difference;
}
