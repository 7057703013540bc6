/* Creates a record for each GPU and a series for each planned mode. */
#include "run/empty_survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "run/report.h"

static size_t count_records(struct packet report) {
    struct report_item item;
    struct gpu_record record;
    size_t count = 0;
    while (report_read_item(&report, &item, &record, nullptr))
        count++;
    return count;
}

static void read_records(struct collector *collector, size_t node, struct packet *report) {
    struct gpu_record *record = &collector->survey->gpus[collector->first_gpu[node]];
    struct report_item item;
    for (; report_read_item(report, &item, record, nullptr); record++) {
        collector->rank_counts[node] += record->rank >= 0;
        collector->survey->shared_gpus |= record->sharing_rank_count > 1;
    }
}

/* Appends a number to duplicate host names, so that two machines stay two nodes. */
static void disambiguate_node_names(struct collector *collector) {
    struct survey *survey = collector->survey;
    survey_index_nodes(survey);
    for (size_t node = 0; node < collector->node_count; node++) {
        size_t first = collector->first_gpu[node];
        if (survey->nodes[survey->gpus[first].node_index] == first)
            continue;
        char *name = string_format("%.200s#%zu", survey->gpus[first].node, node + 1);
        for (size_t gpu_index = first; gpu_index < collector->first_gpu[node + 1]; gpu_index++)
            STRING_COPY(survey->gpus[gpu_index].node, name);
        free(name);
    }
    survey_index_nodes(survey);
}

static size_t count_node_gpus(const struct collector *collector, size_t node) {
    size_t count = 0;
    for (size_t gpu_index = collector->first_gpu[node]; gpu_index < collector->first_gpu[node + 1];
         gpu_index++)
        count += collector->survey->gpus[gpu_index].uuid[0] != '\0';
    return count;
}

static void set_status(struct series *series, struct subject subject, enum status status,
                       int32_t reason) {
    for (size_t size = 0; size < series->size_count; size++) {
        series->status[series_get_index(series, subject, 0, size)] = (uint8_t)status;
        series->reason[series_get_index(series, subject, 0, size)] = reason;
    }
}

static void mark_partners(struct collector *collector, struct series *series, size_t node) {
    size_t first = collector->first_gpu[node], gpus = count_node_gpus(collector, node);
    bool is_single_gpu = collector->rank_counts[node] < 2;
    for (size_t gpu_index = first; gpu_index < collector->first_gpu[node + 1]; gpu_index++) {
        for (size_t target_index = 0; series->target_kind && target_index < series->target_count;
             target_index++)
            if (!is_single_gpu && target_index < gpus && gpu_index < first + gpus &&
                first + target_index != gpu_index)
                *series_get_target(series, (struct subject){gpu_index, target_index}) =
                    (int32_t)(first + target_index);
            else
                set_status(series, (struct subject){gpu_index, target_index}, STATUS_ABSENT, 0);
        if (is_single_gpu && collector->survey->gpus[gpu_index].status == STATUS_OK)
            set_status(
                series, (struct subject){gpu_index, series->target_kind ? gpu_index - first : 0},
                STATUS_SKIPPED,
                survey_add_reason(collector->survey, "no other GPU of the node is measured"));
    }
}

static struct mask list_numa_nodes(const struct survey *survey) {
    struct mask all = {};
    for (const struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++)
        for (int32_t i = 0; i < gpu->numa_count; i++)
            mask_add(&all, gpu->numa_nodes[i]);
    return all;
}

/* The node's first GPU that has a rank, preferring one with STATUS_OK. */
static size_t find_host_gpu_index(const struct collector *collector, size_t node) {
    const struct gpu_record *gpus = collector->survey->gpus;
    size_t found = collector->first_gpu[node];
    for (size_t gpu_index = found; gpu_index < collector->first_gpu[node + 1]; gpu_index++)
        if (gpus[gpu_index].rank >= 0 &&
            (gpus[found].rank < 0 ||
             (gpus[found].status != STATUS_OK && gpus[gpu_index].status == STATUS_OK)))
            found = gpu_index;
    return found;
}

/* Unless `each_gpu`, the mode is measured once per host. */
static void mark_numa_nodes(struct collector *collector, struct series *series,
                            const struct mask *all, bool each_gpu) {
    memset(series->status, STATUS_ABSENT, series_count_measurements(series));
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++) {
        const struct gpu_record *gpu = &collector->survey->gpus[gpu_index];
        if (!each_gpu && gpu_index != find_host_gpu_index(collector, (size_t)gpu->node_index))
            continue;
        for (int32_t i = 0; i < gpu->numa_count; i++) {
            struct subject subject = {gpu_index, (size_t)mask_count_below(all, gpu->numa_nodes[i])};
            *series_get_target(series, subject) = gpu->numa_nodes[i];
            set_status(series, subject, STATUS_UNMEASURED, 0);
        }
        if (!gpu->numa_count && gpu->status == STATUS_OK)
            set_status(series, subject_from_gpu(gpu_index), STATUS_SKIPPED,
                       survey_add_reason(collector->survey, "the system shows no NUMA node"));
    }
}

static void add_series(struct collector *collector, struct planned_mode *planned,
                       size_t max_node_gpus) {
    const struct mode *mode = planned->mode;
    struct series shape = mode_get_series_shape(mode);
    struct mask numa_nodes = {};
    if (shape.target_kind == TARGET_NUMA_NODE)
        numa_nodes = list_numa_nodes(collector->survey);
    int numa_count = mask_count_below(&numa_nodes, MASK_BITS);
    shape.target_count = shape.target_kind == TARGET_PEER ? max_node_gpus
                         : numa_count                     ? (size_t)numa_count
                                                          : 1;
    shape.size_count = planned->size_count;
    shape.sizes = planned->sizes;
    shape.sample_count = planned->samples;
    struct series *series = survey_add_series(collector->survey, &shape);
    for (size_t node = 0; mode->path == PATH_PEER_LINK && node < collector->node_count; node++)
        mark_partners(collector, series, node);
    if (shape.target_kind == TARGET_NUMA_NODE)
        mark_numa_nodes(collector, series, &numa_nodes, mode_needs_gpu(mode));
}

void empty_survey_create(struct collector *collector, const struct request *request,
                         struct packet *reports, size_t node_count) {
    size_t nodes = collector->node_count = node_count, max_node_gpus = 1;
    collector->first_gpu = alloc_zeroed(nodes + 1, sizeof *collector->first_gpu);
    collector->rank_counts = alloc_zeroed(nodes, sizeof *collector->rank_counts);
    collector->scratch = alloc_zeroed(1, sizeof *collector->scratch);
    for (size_t node = 0; node < nodes; node++)
        collector->first_gpu[node + 1] = collector->first_gpu[node] + count_records(reports[node]);
    struct survey *survey = collector->survey = survey_new(collector->first_gpu[nodes]);
    survey->simulated = gpu_is_simulated;
    for (size_t node = 0; node < nodes; node++) {
        read_records(collector, node, &reports[node]);
        if (count_node_gpus(collector, node) > max_node_gpus)
            max_node_gpus = count_node_gpus(collector, node);
    }
    disambiguate_node_names(collector);
    uint64_t min_memory_bytes = 0, max_memory_bytes = 0;
    for (const struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count;
         gpu++) {
        uint64_t rank_bytes = (uint64_t)gpu->memory_bytes / (uint64_t)gpu->sharing_rank_count;
        if (rank_bytes && (!min_memory_bytes || rank_bytes < min_memory_bytes))
            min_memory_bytes = rank_bytes;
        if (rank_bytes > max_memory_bytes)
            max_memory_bytes = rank_bytes;
    }
    plan_build(request, min_memory_bytes, nodes, max_node_gpus, &collector->plan);
    plan_set_max_memory(&collector->plan, max_memory_bytes);
    for (size_t i = 0; i < collector->plan.count; i++)
        add_series(collector, &collector->plan.modes[i], max_node_gpus);
    collector_mark_faulty_gpus(collector);
}
