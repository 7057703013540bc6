/* Checks that surveys can be merged, and builds the latest view and its nested surveys. */
#include "history/merge.h"

#include <math.h>
#include <string.h>

#include "file/read_limits.h"
#include "history/annotate.h"
#include "history/assemble.h"
#include "history/provenance.h"
#include "history/records.h"
#include "model/columns.h"
#include "model/mode_order.h"
#include "model/run_identity.h"
#include "model/run_log.h"
#include "model/soak.h"
#include "model/subset.h"

/* Modes and sizes that few GPUs have are padded for all. The result may take this many times the
 * memory of its inputs, plus this many bytes. */
constexpr double GROWTH_MAX = 4;
constexpr double PADDING_BYTES_MAX = 1e9;

static bool check_inputs(const struct merge_request *request, struct error *err) {
    const struct merge_input *first = nullptr, *first_with_passes = nullptr;
    for (size_t i = 0; i < request->input_count && !request->is_baseline; i++) {
        const struct merge_input *input = &request->inputs[i];
        bool is_simulated = input->survey->simulated;
        /* A file that only names nodes that never ran is neither simulated nor real. */
        if (!input->survey->series_count && !is_simulated)
            continue;
        first = first ? first : input;
        if (is_simulated != first->survey->simulated)
            return error_set(
                err, "%s is simulated and %s is real; simulated and real figures are never mixed",
                is_simulated ? input->name : first->name, is_simulated ? first->name : input->name);
        const char *passes = history_get_passes(input->survey);
        first_with_passes = first_with_passes || !*passes ? first_with_passes : input;
        if (*passes && strcmp(passes, history_get_passes(first_with_passes->survey)) != 0)
            return error_set(
                err,
                "%s was run with --passes %s and %s with %s, so their managed modes and "
                "round trips are not comparable",
                first_with_passes->name, history_get_passes(first_with_passes->survey), input->name,
                passes);
    }
    return true;
}

/* Whether all inputs are the same file of one run, which then needs no table of runs. */
static bool is_single_run(const struct merge_request *request) {
    if (!request->input_count || request->expected || request->discarded.count)
        return false;
    const struct survey *first = request->inputs[0].survey;
    for (size_t i = 1; i < request->input_count; i++) {
        const struct survey *survey = request->inputs[i].survey;
        if (survey->runs.count ||
            strcmp(survey_get_attribute(survey, "created"),
                   survey_get_attribute(first, "created")) != 0 ||
            fmax(run_find_start_time(survey), 0) != fmax(run_find_start_time(first), 0) ||
            run_hash_content(survey) != run_hash_content(first))
            return false;
    }
    return !first->runs.count;
}

static struct survey *copy_single_run(const struct merge_request *request) {
    const struct survey *original = request->inputs[0].survey;
    struct survey *copy = subset_copy_survey(original, (struct subset_options){});
    history_merge_rules(request, nullptr, copy);
    /* The copy's file is newer, and must keep the original's position among other runs. */
    if (run_find_start_time(original) == original->file_time) {
        char *time = string_format("%.9f", original->file_time);
        survey_set_attribute(copy, "start_time", time);
        free(time);
    }
    return copy;
}

typedef VECTOR(const struct series *) series_list;

static int compare_modes(const void *left, const void *right) {
    return mode_compare_names((*(const struct series *const *)left)->name,
                              (*(const struct series *const *)right)->name);
}

/* Lists one series of each mode, in canonical order, and adds the inputs' allowance to `*budget`.
 */
static bool list_modes(const struct gpu_registry *registry, series_list *list, double *budget,
                       struct error *err) {
    struct string_table names = {};
    bool is_valid = true;
    VECTOR_FOR_EACH (source, &registry->sources)
        for (size_t i = 0; is_valid && i < source->survey->series_count; i++) {
            struct series *series = source->survey->series[i];
            size_t index = (size_t)string_table_add(&names, series->name);
            const struct series *first = list->items && index < list->count
                                             ? list->items[index]
                                             : *VECTOR_PUSH(list, series);
            *budget += GROWTH_MAX * history_estimate_bytes(series);
            if (series->sustained)
                soak_sort_batches(series);
            if (series->target_kind != first->target_kind || series->latency != first->latency ||
                series->sustained != first->sustained)
                is_valid =
                    error_set(err, "%s: %s is another kind of result than in the files before it",
                              registry->request->inputs[source->input].name, series->name);
        }
    string_table_free(&names);
    VECTOR_SORT(list, compare_modes);
    return is_valid &&
           (list->count <= READ_MODES_MAX ||
            error_set(err, "the files hold more than the limit of %zu modes", READ_MODES_MAX));
}

/* nullptr if there is no record. */
static struct survey *copy_records(const record_list *records) {
    struct survey *survey = records->count ? survey_new(records->count) : nullptr;
    for (size_t i = 0; i < records->count; i++) {
        survey->gpus[i] = *records->items[i]->gpu;
        survey->gpus[i].run = records->items[i]->run;
    }
    if (survey)
        survey_index_nodes(survey);
    return survey;
}

static bool merge_results(struct gpu_registry *registry, struct survey *merged, struct error *err) {
    series_list modes_to_merge = {};
    double budget = PADDING_BYTES_MAX;
    bool is_valid = list_modes(registry, &modes_to_merge, &budget, err);
    VECTOR(struct selection) selections = {};
    record_list records = {};
    for (size_t i = 0; is_valid && i < modes_to_merge.count; i++) {
        struct selection *selection =
            VECTOR_PUSH(&selections, history_select_results(registry, modes_to_merge.items[i]->name,
                                                            0, merged->gpus, &records));
        is_valid =
            history_assemble_series(merged, &selection->visible, merged->gpu_count, &budget, err);
        VECTOR_FREE(&selection->visible);
    }
    merged->earlier_results = copy_records(&records);
    VECTOR_FOR_EACH (selection, &selections) {
        is_valid =
            is_valid && history_assemble_series(merged->earlier_results, &selection->retained,
                                                merged->gpu_count, &budget, err);
        history_free_selection(selection);
    }
    VECTOR_FREE(&records);
    VECTOR_FREE(&selections);
    VECTOR_FREE(&modes_to_merge);
    return is_valid;
}

static bool is_record_equal(const struct gpu_record *a, const struct gpu_record *b) {
    for (const struct column *column = gpu_columns; column < gpu_columns + gpu_column_count;
         column++)
        for (size_t i = 0;
             i < (column->repetition ? repetition_count_items(column->repetition, a) : 1); i++)
            if (!(column->flags & COLUMN_DERIVED) &&
                column->offset != offsetof(struct gpu_record, run) &&
                !column_is_equal(column, a, b, i))
                return false;
    return true;
}

/* Completes the latest view's records, and stores the source records that cannot be derived from
 * them. */
static void retain_records(struct gpu_registry *registry, struct survey *merged) {
    VECTOR_FOR_EACH (identity, &registry->identities) {
        const char *trace = history_find_corruption_trace(registry, identity);
        if (identity->gpu_index >= 0)
            STRING_COPY(merged->gpus[identity->gpu_index].earlier_fault, trace);
        else /* A removed GPU may return. */
            history_derive_record(registry, identity);
    }
    record_list records = {};
    VECTOR_FOR_EACH (identity, &registry->identities) {
        registry->request->repeated_gpu_count +=
            identity->gpu_index >= 0 && identity->record_count > 1;
        for (struct record *record = identity->records;
             record < identity->records + identity->record_count; record++)
            if (record->is_needed && record->result_index < 0 && record->run >= 0 &&
                (record != identity->current || identity->gpu_index < 0 ||
                 !is_record_equal(record->gpu, &merged->gpus[identity->gpu_index])))
                VECTOR_PUSH(&records, record);
    }
    merged->earlier_records = copy_records(&records);
    VECTOR_FREE(&records);
    VECTOR_FOR_EACH (source, &registry->sources)
        for (size_t i = 0; source->run_map && !source->is_earlier && i < source->survey->gpu_count;
             i++)
            registry->request->inputs[source->input].removed_gpu_count +=
                *source->survey->gpus[i].uuid && source->identities[i] >= 0 &&
                registry->identities.items[source->identities[i]].gpu_index < 0;
}

static void set_completeness(struct survey *merged) {
    size_t pending_count = 0;
    int32_t last_node = -1;
    for (const struct gpu_record *gpu = merged->gpus; gpu < merged->gpus + merged->gpu_count; gpu++)
        if (!history_is_conclusive(gpu) && gpu->node_index != last_node) {
            last_node = gpu->node_index;
            pending_count++;
        }
    merged->complete = !pending_count;
    char *reason =
        string_format("%zu of %zu nodes have no finished run", pending_count, merged->node_count);
    if (pending_count)
        survey_set_attribute(merged, "stopped", reason);
    free(reason);
}

static struct survey *make_placeholders(const struct string_table *nodes) {
    struct survey *placeholders = survey_new(nodes->count);
    for (size_t i = 0; i < nodes->count; i++) {
        STRING_COPY(placeholders->gpus[i].node, nodes->strings[i]);
        STRING_COPY(placeholders->gpus[i].reason,
                    "the node is in --expect-nodes, and no survey holds it");
        placeholders->gpus[i].status = STATUS_UNMEASURED;
    }
    history_annotate(placeholders, placeholders);
    return placeholders;
}

static void merge_run_logs(const struct gpu_registry *registry, struct survey *merged) {
    const struct merge_request *request = registry->request;
    struct run_log_input *logs = alloc_zeroed(request->input_count, sizeof *logs);
    for (size_t i = 0; i < request->input_count; i++)
        logs[i] = (struct run_log_input){request->inputs[i].survey->run_log, registry->run_maps[i]};
    merged->run_log = run_log_join(logs, request->input_count, &registry->discarded);
    free(logs);
}

static struct survey *merge_runs(struct merge_request *request, struct error *err) {
    for (size_t i = 0; i < request->input_count; i++) {
        struct survey *survey = request->inputs[i].survey;
        if (history_annotate(survey, survey) && !request->is_baseline && !survey->run_log)
            survey->run_log = run_log_summarize(survey);
    }
    struct survey *placeholders =
        request->expected ? make_placeholders(request->expected) : nullptr;
    struct gpu_registry registry = history_build_registry(request, placeholders);
    bool is_valid =
        registry.layout.count <= READ_GPUS_MAX ||
        error_set(err, "the result would have more than the limit of %zu GPUs", READ_GPUS_MAX);
    struct survey *merged = survey_new(is_valid ? registry.layout.count : 0);
    for (size_t i = 0; i < merged->gpu_count; i++)
        merged->gpus[i] = history_derive_record(&registry, registry.layout.items[i]);
    survey_index_nodes(merged);
    is_valid = is_valid && merge_results(&registry, merged, err);
    if (is_valid) {
        retain_records(&registry, merged);
        history_merge_rules(request, &registry, merged);
        merge_run_logs(&registry, merged);
        merged->runs = registry.runs;
        registry.runs = (run_vector){};
        survey_drop_unused_runs(merged);
        set_completeness(merged);
    }
    history_free_registry(&registry);
    survey_free(placeholders);
    if (!is_valid)
        survey_free(merged);
    return is_valid ? merged : nullptr;
}

/* Stored baselines are merged like any other surveys, so the newest wins for each measurement. */
static bool merge_baselines(const struct merge_request *request, struct survey *merged,
                            struct error *err) {
    struct merge_request baselines = {
        .inputs = alloc_zeroed(request->input_count, sizeof *request->inputs),
        .discarded = request->discarded,
        .is_baseline = true};
    size_t node_count = 0;
    for (size_t i = 0; i < request->input_count; i++) {
        struct survey *baseline = request->inputs[i].survey->baseline;
        if (baseline)
            baselines.inputs[baselines.input_count++] =
                (struct merge_input){.name = request->inputs[i].name, .survey = baseline};
        node_count = baseline && baseline->source_node_count > node_count
                         ? baseline->source_node_count
                         : node_count;
    }
    merged->baseline = baselines.input_count ? survey_merge(&baselines, err) : nullptr;
    free(baselines.inputs);
    if (!merged->baseline)
        return !baselines.input_count;
    merged->baseline->source_node_count = node_count;
    if (!merged->baseline->gpu_count) {
        survey_free(merged->baseline);
        merged->baseline = nullptr;
    }
    return true;
}

struct survey *survey_merge(struct merge_request *request, struct error *err) {
    if (!check_inputs(request, err))
        return nullptr;
    struct survey *merged =
        is_single_run(request) ? copy_single_run(request) : merge_runs(request, err);
    if (!merged || !merge_baselines(request, merged, err)) {
        survey_free(merged);
        return nullptr;
    }
    history_merge_attributes(request, merged);
    return merged;
}
