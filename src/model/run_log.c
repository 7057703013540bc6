/* Summarizes a run, and joins the summaries of several. */
#include "model/run_log.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/order.h"
#include "model/pool.h"

struct log_value {
    int32_t entry, column;
    float median;
};
typedef VECTOR(struct log_value) log_values;

/* Adds the median of each variant at its largest measured size. */
static void summarize_gpu(struct run_log *log, const struct series *series, size_t gpu_index,
                          log_values *values) {
    for (size_t variant = 0; variant < pool_count_variants(series); variant++)
        for (size_t size = series->size_count; size--;) {
            struct pool pool =
                pool_select_variant(series, (struct index_span){&gpu_index, 1}, variant, size);
            if (!pool_is_measured(&pool))
                continue;
            char *key = string_format("%s\t%s\t%s\t%" PRIu64, series->name,
                                      pool_get_variant_name(series, variant),
                                      series_get_units(series), series->sizes[size]);
            VECTOR_PUSH(values, (struct log_value){(int32_t)log->entries.count - 1,
                                                   string_table_add_owned(&log->columns, key),
                                                   (float)pool_compute_median(&pool)});
            break;
        }
}

struct run_log *run_log_summarize(const struct survey *survey) {
    struct run_log *log = alloc_zeroed(1, sizeof *log);
    log_values values = {};
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        const struct gpu_record *gpu = &survey->gpus[gpu_index];
        if (!*gpu->uuid || gpu->run < 0 || gpu->ordinal || !survey_has_result(survey, gpu_index))
            continue;
        int32_t device =
            string_table_add_owned(&log->devices, string_format("%s\t%s", gpu->node, gpu->uuid));
        VECTOR_PUSH(&log->entries, (struct run_log_entry){device, gpu->run});
        for (size_t i = 0; i < survey->series_count; i++)
            summarize_gpu(log, survey->series[i], gpu_index, &values);
    }
    log->medians = alloc_nans(log->entries.count * log->columns.count);
    VECTOR_FOR_EACH (value, &values)
        log->medians[(size_t)value->entry * log->columns.count + (size_t)value->column] =
            value->median;
    VECTOR_FREE(&values);
    return log;
}

struct entry_source {
    const char *device;
    int32_t run;
    size_t input;
    const float *medians;
};
typedef VECTOR(struct entry_source) entry_sources;

/* By device, and then newest first. */
static int compare_entries(const void *left, const void *right) {
    const struct entry_source *a = left, *b = right;
    ORDER_BY(strcmp(a->device, b->device), 0);
    ORDER_BY(b->run, a->run);
    return 0;
}

/* Sorts `sources`, adds the entries to keep to `log`, and leaves only their sources. */
static void select_entries(entry_sources *sources, const struct node_set *discarded,
                           struct run_log *log) {
    VECTOR_SORT(sources, compare_entries);
    struct entry_source previous = {};
    size_t depth = 0;
    VECTOR_FOR_EACH (source, sources) {
        if (!previous.device || strcmp(previous.device, source->device) != 0) {
            char *node = string_format("%.*s", (int)strcspn(source->device, "\t"), source->device);
            depth = node_set_contains(discarded, node) ? RUN_LOG_DEPTH : 0;
            free(node);
        } else if (previous.run == source->run) {
            continue;
        }
        previous = *source;
        if (depth++ >= RUN_LOG_DEPTH)
            continue;
        sources->items[log->entries.count] = previous;
        VECTOR_PUSH(
            &log->entries,
            (struct run_log_entry){string_table_add(&log->devices, previous.device), previous.run});
    }
    sources->count = log->entries.count;
}

static int compare_strings(const void *left, const void *right) {
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

struct run_log *run_log_join(const struct run_log_input *inputs, size_t input_count,
                             const struct node_set *discarded) {
    struct run_log *joined = alloc_zeroed(1, sizeof *joined);
    entry_sources sources = {};
    int32_t **column_maps = alloc_zeroed(input_count, sizeof(int32_t *)); /* [input][its column] */
    for (size_t input = 0; input < input_count; input++) {
        const struct run_log *log = inputs[input].log;
        column_maps[input] = alloc_zeroed(log ? log->columns.count : 0, sizeof(int32_t));
        for (size_t i = 0; log && i < log->entries.count; i++)
            VECTOR_PUSH(&sources,
                        (struct entry_source){log->devices.strings[log->entries.items[i].device],
                                              inputs[input].run_map[log->entries.items[i].run],
                                              input, log->medians + i * log->columns.count});
    }
    select_entries(&sources, discarded, joined);
    VECTOR(const char *) used_columns = {};
    VECTOR_FOR_EACH (source, &sources) {
        const struct string_table *columns = &inputs[source->input].log->columns;
        for (size_t i = 0; i < columns->count; i++)
            if (!isnan(source->medians[i]) && !column_maps[source->input][i]++)
                VECTOR_PUSH(&used_columns, columns->strings[i]);
    }
    VECTOR_SORT(&used_columns, compare_strings);
    VECTOR_FOR_EACH (column, &used_columns)
        string_table_add(&joined->columns, *column);
    for (size_t input = 0; input < input_count; input++)
        for (size_t i = 0; inputs[input].log && i < inputs[input].log->columns.count; i++)
            column_maps[input][i] =
                string_table_find(&joined->columns, inputs[input].log->columns.strings[i]);
    float *medians = joined->medians = alloc_nans(sources.count * joined->columns.count);
    VECTOR_FOR_EACH (source, &sources) {
        for (size_t i = 0; i < inputs[source->input].log->columns.count; i++)
            if (!isnan(source->medians[i]))
                medians[column_maps[source->input][i]] = source->medians[i];
        medians += joined->columns.count;
    }
    for (size_t input = 0; input < input_count; input++)
        free(column_maps[input]);
    free(column_maps);
    VECTOR_FREE(&used_columns);
    VECTOR_FREE(&sources);
    return joined;
}
