/* The soak's output: tables for `show`, a summary line for `run`, and its batches as JSON. */
#include "model/soak.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/order.h"
#include "model/stats.h"
#include "print/sections.h"
#include "verdict/evidence.h"
#include "verdict/metrics/soak.h"

enum { GPUS_SHOWN = 16, SLOWEST_SHOWN = 6 };

/* The completed batches of one GPU's soak. */
struct soak_summary {
    size_t gpu_index;
    struct soak_batch aggregate;
    float power_limit; /* W, during the soak */
    float start[SOAK_COMPONENT_COUNT], end[SOAK_COMPONENT_COUNT];
};

struct soak_summaries {
    struct soak_summary *items;
    size_t count;
};

/* Summarises the GPUs that have at least one batch. If `gpu_indices.items` is nullptr, the span is
 * the survey's first GPUs. The caller frees the result's items. */
static struct soak_summaries summarize_soaks(const struct survey *survey,
                                             const struct series *series,
                                             struct index_span gpu_indices) {
    struct soak_summaries summaries = {alloc_zeroed(gpu_indices.count, sizeof *summaries.items), 0};
    for (size_t i = 0; series && i < gpu_indices.count; i++) {
        size_t gpu_index = gpu_indices.items ? gpu_indices.items[i] : i;
        struct index_span batches = soak_get_batches(series, gpu_index);
        if (!batches.count)
            continue;
        struct soak_summary *summary = &summaries.items[summaries.count++];
        *summary =
            (struct soak_summary){.gpu_index = gpu_index,
                                  .power_limit = soak_get_power_limit(survey, series, gpu_index),
                                  .aggregate = soak_aggregate_batches(series, batches)};
        for (enum soak_component component = 0; component < SOAK_COMPONENT_COUNT; component++) {
            summary->start[component] =
                soak_get_median_rate(series, soak_get_start_batches(series, batches), component);
            summary->end[component] =
                soak_get_median_rate(series, soak_get_end_batches(series, batches), component);
        }
    }
    return summaries;
}

/* A quantile of one float member over all summaries. `member` points into the first of them. */
static float get_quantile(struct soak_summaries summaries, const float *member, int quantile) {
    float *values = alloc_nans(summaries.count), quantiles[QUANTILE_COUNT];
    ptrdiff_t offset = (const char *)member - (const char *)summaries.items;
    for (size_t i = 0; i < summaries.count; i++)
        memcpy(&values[i], (const char *)&summaries.items[i] + offset, sizeof *values);
    stats_compute_quantiles(values, summaries.count, quantiles);
    free(values);
    return quantiles[quantile];
}

static struct short_string format_median_duration(struct soak_summaries summaries) {
    return soak_format_duration(get_quantile(
        summaries, &summaries.items->aggregate.aux_metrics[AUX_LENGTH], QUANTILE_MEDIAN));
}

static void add_component_row(struct table *table, const struct gpu_set *set,
                              struct soak_summaries summaries, enum soak_component component) {
    const struct soak_component_info *info = &soak_components[component];
    const struct soak_summary *slowest = summaries.items;
    for (const struct soak_summary *summary = summaries.items;
         summary < summaries.items + summaries.count; summary++)
        slowest = summary->aggregate.aux_metrics[info->lowest] <
                          slowest->aggregate.aux_metrics[info->lowest]
                      ? summary
                      : slowest;
    double start = get_quantile(summaries, &summaries.items->start[component], QUANTILE_MEDIAN);
    double end = get_quantile(summaries, &summaries.items->end[component], QUANTILE_MEDIAN);
    double slowest_time = slowest->aggregate.aux_metrics[info->lowest_at];
    table_add_string(table, info->label);
    table_add_string(table, info->units);
    table_add_string(table, format_number(start).string);
    table_add_string(table, format_number(end).string);
    table_add_string(table, format_percent(end / start).string);
    table_add_string(table, format_number(slowest->aggregate.aux_metrics[info->lowest]).string);
    table_add_string(table, isnan(slowest_time) ? "" : soak_format_duration(slowest_time).string);
    table_add_string(
        table,
        summaries.count > 1
            ? format_gpu_name(set->survey, slowest->gpu_index, gpu_set_count_nodes(set) > 1).string
            : "");
}

static void add_gpu_row(struct table *table, const struct gpu_set *set,
                        const struct soak_summary *summary) {
    const float *aux_metrics = summary->aggregate.aux_metrics;
    double reasons = aux_metrics[AUX_THROTTLE_REASONS];
    const char *throttle_reason = evidence_get_throttle_name(reasons < 1e9 ? (int64_t)reasons : -1);
    table_add_string(
        table,
        format_gpu_name(set->survey, summary->gpu_index, gpu_set_count_nodes(set) > 1).string);
    table_add_string(table, soak_format_duration(aux_metrics[AUX_LENGTH]).string);
    for (enum soak_component component = 0; component < SOAK_COMPONENT_COUNT; component++)
        table_add_string(table, format_number(summary->end[component]).string);
    table_add_string(table, format_integer(aux_metrics[AUX_POWER]).string);
    table_add_string(table, format_percent(aux_metrics[AUX_POWER] / summary->power_limit).string);
    table_add_string(table, format_integer(aux_metrics[AUX_TEMPERATURE]).string);
    table_add_string(table, format_integer(aux_metrics[AUX_MEMORY_TEMPERATURE]).string);
    table_add_string(table, format_integer(aux_metrics[AUX_SM_MHZ]).string);
    table_add_string(table, throttle_reason ? throttle_reason : "");
}

static int compare_end_throughput(const void *left, const void *right) {
    const struct soak_summary *a = left, *b = right;
    ORDER_BY(fmaxf(0, a->end[SOAK_ARITHMETIC]), fmaxf(0, b->end[SOAK_ARITHMETIC]));
    ORDER_BY(a->gpu_index, b->gpu_index);
    return 0;
}

static void print_gpus(FILE *out, const struct gpu_set *set, struct soak_summaries summaries,
                       bool show_all) {
    struct table table = table_create("<|duration|memory|tensor|uploads|downloads|mean W|of limit|"
                                      "max C|memory C|min MHz|<throttled by");
    bool shows_every_gpu =
        summaries.count <= GPUS_SHOWN || (show_all && gpu_set_count_nodes(set) == 1);
    if (!shows_every_gpu)
        qsort(summaries.items, summaries.count, sizeof *summaries.items, compare_end_throughput);
    for (size_t i = 0; i < (shows_every_gpu ? summaries.count : SLOWEST_SHOWN); i++)
        add_gpu_row(&table, set, &summaries.items[i]);
    if (shows_every_gpu)
        table_print(&table, out, "Each GPU's rates at the end of its soak");
    else
        table_print(&table, out, "The %d slowest of %zu GPUs at the end of the soak", SLOWEST_SHOWN,
                    summaries.count);
}

void print_soak(FILE *out, const struct gpu_set *set, bool show_all) {
    struct soak_summaries summaries =
        summarize_soaks(set->survey, soak_find(set->survey), set->gpu_indices);
    if (summaries.count) {
        struct table table = table_create("<component|<|start|end|of start|slowest second|at|<");
        for (enum soak_component component = 0; component < SOAK_COMPONENT_COUNT; component++)
            add_component_row(&table, set, summaries, component);
        table_print(&table, out, "Soak of %s, with all components under load",
                    format_median_duration(summaries).string);
        print_gpus(out, set, summaries, show_all);
    }
    free(summaries.items);
}

void print_soak_line(FILE *out, const struct survey *survey) {
    struct soak_summaries summaries =
        summarize_soaks(survey, soak_find(survey), (struct index_span){nullptr, survey->gpu_count});
    if (summaries.count) {
        double max_temperature =
            get_quantile(summaries, &summaries.items->aggregate.aux_metrics[AUX_TEMPERATURE],
                         QUANTILE_COUNT - 1);
        /* Ratios, since the GPUs may be of different models. */
        for (struct soak_summary *summary = summaries.items;
             summary < summaries.items + summaries.count; summary++) {
            summary->end[SOAK_ARITHMETIC] /= summary->start[SOAK_ARITHMETIC];
            summary->aggregate.aux_metrics[AUX_POWER] /= summary->power_limit;
        }
        double power_ratio = get_quantile(
            summaries, &summaries.items->aggregate.aux_metrics[AUX_POWER], QUANTILE_MEDIAN);
        fprintf(out,
                "  Soak of %s: tensor throughput ended at %s of its start, the worst GPU's at %s",
                format_median_duration(summaries).string,
                format_percent(get_quantile(summaries, &summaries.items->end[SOAK_ARITHMETIC],
                                            QUANTILE_MEDIAN))
                    .string,
                format_percent(get_quantile(summaries, &summaries.items->end[SOAK_ARITHMETIC], 0))
                    .string);
        if (power_ratio > 0 && max_temperature > 0)
            fprintf(out, "; %s of the power limit, up to %.0f C",
                    format_percent(power_ratio).string, max_temperature);
        fputc('\n', out);
    }
    free(summaries.items);
}

static void write_batch(struct json *json, const struct series *series, size_t batch) {
    json_open(json, nullptr, '{');
    json_write_number(json, "memory", soak_get_mean(series, SOAK_MEMORY, batch));
    for (enum aux_metric aux_metric = 0; aux_metric < AUX_COUNT; aux_metric++)
        if (array_is_measured(array_find_aux(aux_metric)) &&
            !isnan(series_get_aux(series, aux_metric, batch)))
            json_write_number(json, array_find_aux(aux_metric)->name,
                              series_get_aux(series, aux_metric, batch));
    json_close(json, '}');
}

void print_soak_json(struct json *json, const struct survey *survey, const struct series *series,
                     bool show_all) {
    struct soak_summaries summaries =
        summarize_soaks(survey, series, (struct index_span){nullptr, series->gpu_count});
    json_open(json, "soaks", '[');
    for (const struct soak_summary *summary = summaries.items;
         summary < summaries.items + summaries.count; summary++) {
        json_open(json, nullptr, '{');
        json_write_number(json, "gpu", (double)summary->gpu_index);
        json_write_number(json, "length", summary->aggregate.aux_metrics[AUX_LENGTH]);
        for (enum soak_component component = 0; component < SOAK_COMPONENT_COUNT; component++) {
            json_open(json, soak_components[component].key, '{');
            json_write_number(json, "start", summary->start[component]);
            json_write_number(json, "end", summary->end[component]);
            json_write_number(json, "lowest",
                              summary->aggregate.aux_metrics[soak_components[component].lowest]);
            json_write_number(json, "lowest_at",
                              summary->aggregate.aux_metrics[soak_components[component].lowest_at]);
            json_close(json, '}');
        }
        if (show_all) {
            struct index_span batches = soak_get_batches(series, summary->gpu_index);
            json_open(json, "batches", '[');
            for (size_t i = 0; i < batches.count; i++)
                write_batch(json, series, batches.items[i]);
            json_close(json, ']');
        }
        json_close(json, '}');
    }
    json_close(json, ']');
    free(summaries.items);
}
