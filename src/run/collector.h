/* Builds the survey on rank 0 from the nodes' reports. */
#pragma once

#include "run/report.h"
#include "run/step_types.h"

struct collector {
    struct survey *survey; /* series i is mode i of the plan */
    struct plan plan;
    size_t node_count;
    size_t *first_gpu;   /* [node + 1]: first GPU index, in the order of the leaders */
    size_t *rank_counts; /* [node]: number of GPUs that have a rank */
    struct measurement_result *scratch;
    char *timeout_message; /* names the first unresponsive rank, or nullptr */

    /* Called for each new fault; may be nullptr. */
    void (*on_fault)(const struct gpu_record *gpu, const char *reason);
};

/* Marks the measurements of every GPU whose status is not STATUS_OK as STATUS_LOST. */
void collector_mark_faulty_gpus(struct collector *collector);
/* Frees the collector's members, except for the survey. */
void collector_close(struct collector *collector);

/* The destination of a step's results. */
struct step_destination {
    const struct step *step;
    struct series *series; /* nullptr for a step without measurements */
    size_t size;           /* index into the series' sizes */
    /* If set, is called for each result instead of storing it. The result is in the collector's
     * `scratch`. */
    void (*take)(void *context, size_t gpu_index, struct attachment attachment);
    void *context;
};

void collector_add_report(struct collector *collector, size_t node,
                          const struct step_destination *destination, struct packet *report);

/* Stores the result in the collector's `scratch` as batch number `batch` of `series`. */
void collector_store_batch(struct collector *collector, const struct mode *mode,
                           struct series *series, size_t batch);

/* Marks all GPUs of `node` as lost, after rank `leader` timed out. */
void collector_mark_node_lost(struct collector *collector, size_t node, int leader);
