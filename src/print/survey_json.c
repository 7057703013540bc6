/* Writes a survey as JSON. */
#include "print/survey_json.h"

#include <math.h>
#include <string.h>

#include "model/modes.h"
#include "print/advice.h"
#include "print/gaps.h"
#include "print/json.h"
#include "print/sections.h"

static void write_provenance(struct json *json, const struct survey *survey) {
    json_write_number(json, "format_version", FORMAT_VERSION);
    json_write_bool(json, "complete", survey->complete);
    json_write_bool(json, "simulated", survey->simulated);
    json_write_bool(json, "shared_gpus", survey->shared_gpus);
    json_open(json, "provenance", '{');
    for (size_t i = 0; i < survey->attributes.count; i++)
        json_write_string(json, survey->attributes.items[i].name,
                          survey->attributes.items[i].value);
    json_close(json, '}');
    json_open(json, "quantile_levels", '[');
    for (int q = 0; q < QUANTILE_COUNT; q++)
        json_write_number(json, nullptr, quantile_levels[q]);
    json_close(json, ']');
}

static void write_field(struct json *json, const struct column *column,
                        const struct gpu_record *gpu, size_t item) {
    const char *key = column == gpu_columns ? "uuid" : strchr(column->name, '_') + 1;
    if (column->type == COLUMN_STRING)
        json_write_string(json, key, column_get_field(column, gpu, item));
    else if (column->meanings)
        json_write_string(json, key,
                          column->meanings->names[(size_t)column_get_number(column, gpu, item)]);
    else
        json_write_number(json, key, column_get_number(column, gpu, item));
}

static void write_fields(struct json *json, const struct repetition *repetition,
                         const struct gpu_record *gpu, size_t item) {
    for (size_t i = 0; i < gpu_column_count; i++)
        if (gpu_columns[i].repetition == repetition)
            write_field(json, &gpu_columns[i], gpu, item);
}

static void write_gpu(struct json *json, const struct gpu_record *gpu) {
    json_open(json, nullptr, '{');
    write_fields(json, nullptr, gpu, 0);
    for (const struct repetition *list = repetitions; list < repetitions + REPETITION_COUNT;
         list++) {
        json_open(json, list->axis, '[');
        for (size_t item = 0; item < repetition_count_items(list, gpu); item++) {
            json_open(json, nullptr, '{');
            write_fields(json, list, gpu, item);
            json_close(json, '}');
        }
        json_close(json, ']');
    }
    json_close(json, '}');
}

static void write_aux_metrics(struct json *json, const struct pool *pool) {
    for (enum aux_metric aux_metric = 0; aux_metric < AUX_COUNT; aux_metric++) {
        double value = pool_compute_aux_median(pool, aux_metric);
        const struct meanings *meanings = array_find_aux(aux_metric)->meanings;
        if (isnan(value) || (meanings && pool->target_index == ALL_TARGETS))
            continue;
        if (meanings)
            json_write_string(json, array_find_aux(aux_metric)->name,
                              meanings->names[(size_t)value]);
        else if (aux_metric == AUX_CACHE_RESIDENT)
            json_write_bool(json, array_find_aux(aux_metric)->name, value > 0);
        else
            json_write_number(json, array_find_aux(aux_metric)->name, value);
    }
    FOR_EACH_ARRAY (array)
        if (array->extent == PER_CURVE && array_get_data(array, pool->series))
            json_write_number(json, array->name, pool_compute_array_median(pool, array));
}

static void write_statistics(struct json *json, const struct pool *pool) {
    struct sample_summary summary = pool_summarize(pool);
    if (!pool->series->target_kind)
        json_write_string(json, "phase", phase_names[pool->series->phases[pool->phase]]);
    json_write_number(json, "size", (double)pool_get_bytes(pool));
    json_write_number(json, "samples", (double)pool_count_samples(pool));
    json_write_number(json, "median", summary.median);
    json_write_number(json, "spread", summary.spread);
    json_open(json, "quantiles", '[');
    for (int q = 0; q < QUANTILE_COUNT; q++)
        json_write_number(json, nullptr, summary.quantiles[q]);
    json_close(json, ']');
    json_write_number(json, "best_time", pool_convert_to_seconds(pool, summary.best));
    json_write_number(json, "median_time", pool_convert_to_seconds(pool, summary.median));
    write_aux_metrics(json, pool);
}

/* For a series with targets. */
static const char *get_variant_key(const struct series *series) {
    return series->target_kind == TARGET_ROUND
               ? "direction"
               : array_find_aux(series_get_section(series)->variant)->name;
}

static void write_node(struct json *json, const struct gpu_set *node, const struct series *series) {
    for (size_t variant = 0; variant < pool_count_variants(series); variant++)
        for (size_t size = 0; size < series->size_count; size++) {
            struct pool pool = pool_select_variant(series, node->gpu_indices, variant, size);
            if (!pool_is_measured(&pool))
                continue;
            json_open(json, nullptr, '{');
            json_write_string(json, "node", gpu_set_get_record(node, 0)->node);
            if (series->target_kind)
                json_write_string(json, get_variant_key(series),
                                  pool_get_variant_name(series, variant));
            write_statistics(json, &pool);
            if (series->node_total && series->phases[pool.phase] == PHASE_TOGETHER)
                json_write_number(json, "node_total", gpu_set_get_node_total(node, &pool));
            json_close(json, '}');
        }
}

static void write_measurement(struct json *json, const struct survey *survey,
                              const struct series *series, size_t measurement) {
    struct measurement_key key = series_get_key(series, measurement);
    json_open(json, nullptr, '{');
    json_write_number(json, "gpu", (double)key.subject.gpu_index);
    if (series->target_kind) {
        int32_t target = *series_get_target(series, key.subject);
        json_write_number(json, series_get_section(series)->target_dataset,
                          target < 0 ? NAN : (double)target);
    }
    json_write_string(json, "status", status_names[series->status[measurement]]);
    json_write_string(json, "reason", survey->reasons.strings[series->reason[measurement]]);
    write_statistics(json, &(struct pool){series,
                                          {&key.subject.gpu_index, 1},
                                          key.phase,
                                          key.size,
                                          key.subject.target_index,
                                          ALL_VARIANTS,
                                          false,
                                          DIRECTION_SEND});
    json_close(json, '}');
}

static void write_endpoints(struct json *json, const struct series *series) {
    json_open(json, "endpoints", '[');
    for (size_t i = 0; i < series->gpu_count * DIRECTION_COUNT; i++) {
        if (isnan(series->best[i]))
            continue;
        size_t gpu_index = i / DIRECTION_COUNT;
        json_open(json, nullptr, '{');
        json_write_number(json, "gpu", (double)gpu_index);
        json_write_string(json, "direction", direction_names[i % DIRECTION_COUNT]);
        json_write_number(json, "best", series->best[i]);
        json_write_number(json, "expected", series->best_expected ? series->best_expected[i] : NAN);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void write_mode(struct json *json, const struct survey *survey,
                       const struct gpu_partition *nodes, const struct series *series,
                       bool show_all) {
    const struct mode *mode = mode_find(series->name);
    json_open(json, nullptr, '{');
    json_write_string(json, "name", series->name);
    json_write_string(json, "family", mode ? mode_get_family(mode) : nullptr);
    json_write_string(json, "units", series_get_units(series));
    json_open(json, "nodes", '[');
    for (size_t n = 0; n < survey->node_count; n++)
        write_node(json, &(struct gpu_set){survey, nodes, gpu_partition_get(nodes, n)}, series);
    json_close(json, ']');
    if (series->best)
        write_endpoints(json, series);
    if (series->sustained)
        print_soak_json(json, survey, series, show_all);
    if (show_all) {
        json_open(json, "cells", '[');
        for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++)
            if (series->status[measurement] != STATUS_ABSENT)
                write_measurement(json, survey, series, measurement);
        json_close(json, ']');
    }
    json_close(json, '}');
}

static void write_gpu_indices(struct json *json, const size_t *gpu_indices, size_t count) {
    json_open(json, "gpus", '[');
    for (size_t i = 0; i < count; i++)
        json_write_number(json, nullptr, (double)gpu_indices[i]);
    json_close(json, ']');
}

static void write_gaps(struct json *json, const struct survey *survey) {
    gap_vector gaps = gaps_collect(survey);
    json_open(json, "not_measured", '[');
    for (size_t i = 0; i < gaps.count; i++) {
        const struct gap *gap = gaps.items[i];
        json_open(json, nullptr, '{');
        json_write_string(json, "status", status_names[gap->status]);
        json_write_string(json, "reason", gap->reason);
        json_write_number(json, "cells", (double)gap->measurement_count);
        write_gpu_indices(json, gap->gpu_indices.items, gap->gpu_indices.count);
        json_open(json, "modes", '[');
        for (size_t k = 0; k < gap->mode_indices.count; k++)
            json_write_string(json, nullptr, survey->series[gap->mode_indices.items[k]]->name);
        json_close(json, ']');
        json_close(json, '}');
    }
    json_close(json, ']');
    gaps_free(&gaps);
}

static void write_coverage_gaps(struct json *json, const struct survey *survey) {
    json_open(json, "not_judged", '[');
    for (size_t i = 0; i < survey->coverage_gap_count; i++) {
        json_open(json, nullptr, '{');
        json_write_string(json, "part", survey->coverage_gaps[i].component);
        json_write_string(json, "reason", survey->coverage_gaps[i].reason);
        json_write_number(json, "gpus", (double)survey->coverage_gaps[i].gpus);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void write_advice(struct json *json, const struct survey *survey,
                         const struct gpu_partition *nodes) {
    struct node_types types = node_types_create(survey, nodes);
    json_open(json, "advice", '[');
    for (size_t k = 0; k < types.measured_count; k++) {
        struct advice advice = advice_generate_lines(&types.items[k]);
        json_open(json, nullptr, '{');
        write_gpu_indices(json, types.items[k].gpu_indices.items, types.items[k].gpu_indices.count);
        json_open(json, "lines", '[');
        for (size_t i = 0; i < advice.count; i++)
            json_write_string(json, nullptr, advice.lines[i]);
        json_close(json, ']');
        json_close(json, '}');
    }
    json_close(json, ']');
    node_types_free(&types);
}

void print_survey_json(FILE *out, const struct survey *survey, bool show_all) {
    struct json json = {.out = out};
    struct gpu_partition nodes = gpu_partition_by_node(survey);
    json_open(&json, nullptr, '{');
    write_provenance(&json, survey);
    json_open(&json, "gpus", '[');
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        write_gpu(&json, &survey->gpus[gpu_index]);
    json_close(&json, ']');
    json_open(&json, "modes", '[');
    for (size_t i = 0; i < survey->series_count; i++)
        write_mode(&json, survey, &nodes, survey->series[i], show_all);
    json_close(&json, ']');
    write_gaps(&json, survey);
    write_coverage_gaps(&json, survey);
    write_advice(&json, survey, &nodes);
    json_close(&json, '}');
    fputc('\n', out);
    gpu_partition_free(&nodes);
}
