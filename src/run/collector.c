/* Stores the reported records, measurements and timeouts in the survey. */
#include "run/collector.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"

/* Marks a GPU's pending measurements STATUS_LOST. A rank without a GPU still runs the host modes.
 */
static void mark_measurements_lost(struct collector *collector, size_t gpu_index) {
    struct survey *survey = collector->survey;
    const struct gpu_record *gpu = &survey->gpus[gpu_index];
    bool has_host = gpu->status == STATUS_MISSING && gpu->rank >= 0;
    int32_t reason = survey_add_reason(survey, gpu->reason);
    for (size_t i = 0; i < survey->series_count; i++) {
        struct series *series = survey->series[i];
        if (has_host && !mode_needs_gpu(collector->plan.modes[i].mode))
            continue;
        size_t measurement_count = series_count_gpu_measurements(series);
        for (size_t index = gpu_index * measurement_count;
             index < (gpu_index + 1) * measurement_count; index++)
            if (series->status[index] == STATUS_UNMEASURED && !series->reason[index]) {
                series->status[index] = STATUS_LOST;
                series->reason[index] = reason;
            }
    }
}

void collector_mark_faulty_gpus(struct collector *collector) {
    for (size_t gpu_index = 0; gpu_index < collector->survey->gpu_count; gpu_index++)
        if (collector->survey->gpus[gpu_index].status != STATUS_OK)
            mark_measurements_lost(collector, gpu_index);
}

void collector_close(struct collector *collector) {
    free(collector->first_gpu);
    free(collector->rank_counts);
    free(collector->scratch);
    free(collector->timeout_message);
}

static void notify_fault(const struct collector *collector, size_t gpu_index, const char *reason) {
    if (collector->on_fault)
        collector->on_fault(&collector->survey->gpus[gpu_index], reason);
}

static void store_record(struct collector *collector, size_t gpu_index,
                         const struct gpu_record *record) {
    struct gpu_record *gpu = &collector->survey->gpus[gpu_index], previous = *gpu;
    *gpu = *record;
    memcpy(gpu->node, previous.node, sizeof gpu->node);
    gpu->node_index = previous.node_index;
    if (gpu->status != previous.status) {
        mark_measurements_lost(collector, gpu_index);
        notify_fault(collector, gpu_index, gpu->reason);
    }
    /* Limits and cache flags are derived from the record. */
    for (size_t i = 0; i < collector->survey->series_count; i++)
        collector->survey->series[i]->is_summarized = false;
}

static void mark_gpu_lost(struct collector *collector, size_t gpu_index, int unresponsive_rank) {
    struct gpu_record *gpu = &collector->survey->gpus[gpu_index];
    if (gpu->status != STATUS_OK)
        return;
    gpu->is_unresponsive = gpu->rank == unresponsive_rank;
    gpu->status = gpu->is_unresponsive ? STATUS_HUNG : STATUS_UNMEASURED;
    snprintf(gpu->reason, sizeof gpu->reason, "rank %d%s did not respond within --timeout",
             unresponsive_rank, gpu->is_unresponsive ? "" : ", through which this node reports,");
    mark_measurements_lost(collector, gpu_index);
    if (gpu->is_unresponsive)
        notify_fault(collector, gpu_index, gpu->reason);
}

static void store_unresponsive(struct collector *collector, size_t node, int rank,
                               bool is_entire_node) {
    const struct gpu_record *gpus = collector->survey->gpus;
    if (!collector->timeout_message)
        collector->timeout_message = string_format("rank %d on %s did not respond within --timeout",
                                                   rank, gpus[collector->first_gpu[node]].node);
    for (size_t gpu_index = collector->first_gpu[node]; gpu_index < collector->first_gpu[node + 1];
         gpu_index++)
        if (is_entire_node || gpus[gpu_index].rank == rank)
            mark_gpu_lost(collector, gpu_index, rank);
}

void collector_mark_node_lost(struct collector *collector, size_t node, int leader) {
    store_unresponsive(collector, node, leader, true);
}

static void compute_values(const struct mode *mode, const struct measurement_result *result,
                           float *values, size_t count) {
    const float *times = result->summary.by_host_clock ? result->host_time : result->event_time;
    double amount = result->summary.amount;
    for (size_t i = 0; i < count; i++)
        values[i] = i >= result->summary.samples || !(times[i] > 0) ? NAN
                    : mode->flags & MODE_LATENCY ? (float)(1e9 * times[i] / amount)
                                                 : (float)(amount / times[i] / 1e9);
}

static void store_times(struct series *series, float **array, size_t batch, const float *times,
                        size_t time_count) {
    size_t count = series->sample_count;
    if (!*array && times)
        *array = alloc_nans(series->batch_capacity * count);
    for (size_t i = 0; *array && i < count; i++)
        (*array)[batch * count + i] = times && i < time_count ? times[i] : NAN;
}

void collector_store_batch(struct collector *collector, const struct mode *mode,
                           struct series *series, size_t batch) {
    const struct measurement_result *result = collector->scratch;
    const struct measurement_summary *summary = &result->summary;
    bool measured = summary->status == STATUS_OK;
    for (enum aux_metric metric = 0; metric < AUX_COUNT; metric++)
        series_set_aux(series, metric, batch, summary->aux_metrics[metric]);
    series->status[batch] = (uint8_t)summary->status;
    series->reason[batch] = survey_add_reason(collector->survey, result->reason.message);
    compute_values(mode, result, series->values + batch * series->sample_count,
                   series->sample_count);
    store_times(series, &series->event_time, batch,
                summary->has_events ? result->event_time : nullptr, summary->samples);
    store_times(series, &series->host_time, batch, measured ? result->host_time : nullptr,
                summary->samples);
    series_set_start_time(series, batch, measured ? summary->start_time : NAN);
}

/* A fault in a retest replaces the first result. */
static void store_result(struct collector *collector, const struct step_destination *destination,
                         size_t index) {
    const struct measurement_summary *summary = &collector->scratch->summary;
    const struct mode *mode = &modes[destination->step->params.mode];
    struct series *series = destination->series;
    series->is_summarized = false;
    if (destination->step->kind == STEP_COUNT_MIGRATION) {
        for (enum aux_metric metric = 0; metric < AUX_COUNT; metric++)
            if (!isnan(summary->aux_metrics[metric]))
                series_set_aux(series, metric, index, summary->aux_metrics[metric]);
    } else if (!destination->step->params.retest || summary->status >= STATUS_ERROR) {
        collector_store_batch(collector, mode, series, index);
    } else if (summary->status == STATUS_OK && series->status[index] == STATUS_OK) {
        collector_store_batch(collector, mode, series, series_add_batch(series, index));
    }
}

static void store_measurement(struct collector *collector, size_t node,
                              const struct step_destination *destination,
                              const struct report_item *item, double node_start) {
    struct measurement_summary *summary = &collector->scratch->summary;
    const struct series *series = destination->series;
    enum step_kind kind = destination->step->kind;
    size_t gpu_index = collector->first_gpu[node] + (size_t)item->slot;
    summary->aux_metrics[AUX_START_SKEW] = (float)(summary->monotonic_start - node_start);
    struct subject subject = {gpu_index, series->target_kind ? (size_t)item->partner : 0};
    if (series->target_kind == TARGET_NUMA_NODE)
        subject.target_index = series_find_target(series, gpu_index, item->partner);
    /* Reverse order, because only the `together` phase keeps its start skew and busy bandwidth. */
    for (size_t phase = series->phase_count; phase--;) {
        bool together = series->phases[phase] == PHASE_TOGETHER;
        if (!together)
            summary->aux_metrics[AUX_START_SKEW] = summary->aux_metrics[AUX_BUSY_BANDWIDTH] = NAN;
        size_t index = series_get_index(series, subject, phase, destination->size);
        bool is_target = kind == STEP_COUNT_MIGRATION ? series->status[index] == STATUS_OK
                                                      : collector->rank_counts[node] == 1 ||
                                                            together == (kind == STEP_TOGETHER);
        if (is_target)
            store_result(collector, destination, index);
    }
}

static double find_earliest_start(struct collector *collector, struct packet report) {
    struct report_item item;
    struct gpu_record record;
    double start = NAN;
    while (report_read_item(&report, &item, &record, collector->scratch))
        if (item.kind == ITEM_MEASUREMENT)
            start = fmin(start, collector->scratch->summary.monotonic_start);
    return start;
}

void collector_add_report(struct collector *collector, size_t node,
                          const struct step_destination *destination, struct packet *report) {
    struct report_item item;
    struct gpu_record record;
    struct attachment attachment = {};
    double node_start = find_earliest_start(collector, *report);
    while (report_read_item(report, &item, &record, collector->scratch))
        if (item.kind == ITEM_RECORD)
            store_record(collector, collector->first_gpu[node] + (size_t)item.slot, &record);
        else if (item.kind == ITEM_UNRESPONSIVE)
            store_unresponsive(collector, node, item.rank, false);
        else if (item.kind == ITEM_ATTACHMENT)
            attachment = item.attachment;
        else if (destination && destination->take)
            destination->take(destination->context, collector->first_gpu[node] + (size_t)item.slot,
                              attachment);
        else if (destination && destination->series)
            store_measurement(collector, node, destination, &item, node_start);
}
