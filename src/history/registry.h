/* The runs and GPUs of a merge's inputs, and which GPUs each node has now. Every decision here
 * depends only on the set of records, never on the order of the inputs. */
#pragma once

#include "history/merge_request.h"
#include "model/node_set.h"

/* An input, or one of its nested surveys. */
struct source {
    struct survey *survey;
    size_t input;
    bool is_earlier; /* nested: its data are as measured, while a latest view's are derived */
    const int32_t *run_map; /* from its run indices to the registry's */
    int32_t *identities;    /* [gpu]: into registry.identities; -1 if it is discarded */
};

/* One GPU in one run. */
struct record {
    char *key; /* of its identity */
    struct gpu_record *gpu;
    int32_t run; /* into registry.runs; -1 for a placeholder */
    size_t source;
    bool is_needed;       /* a later merge needs it to derive the same result */
    int32_t result_index; /* its GPU index in `earlier_results`, or -1 */
};

/* One GPU on one node, over all runs; or the position of a GPU that was not found. */
struct identity {
    struct record *records; /* newest first */
    size_t record_count;
    struct record *current; /* the newest record whose run assigned the GPU a rank, if any did */
    int32_t node, device;   /* into registry.nodes and registry.devices */
    int32_t gpu_index;      /* in the latest view; -1 if the node no longer has it */
    int32_t slot;
    bool is_unseen; /* by the latest run that could see all of the node's GPUs */
};

typedef VECTOR(struct record *) record_list;
typedef VECTOR(struct identity *) identity_list;

struct gpu_registry {
    struct merge_request *request;
    VECTOR(struct source) sources;
    int32_t **run_maps; /* [input] */
    run_vector runs;    /* oldest first */
    VECTOR(struct record) records;
    VECTOR(struct identity) identities;
    struct node_set discarded;
    struct string_table nodes, devices; /* host names, and UUIDs */
    identity_list *by_node, *by_device;
    identity_list layout; /* the GPUs of the latest view, node by node */
};

/* The inputs of `request` must be annotated, and outlive the registry. `placeholders`, which may
 * be nullptr, has a record for each expected node. */
struct gpu_registry history_build_registry(struct merge_request *request,
                                           struct survey *placeholders);
void history_free_registry(struct gpu_registry *registry);

static inline int32_t history_map_run(const struct source *source, int32_t run) {
    return run < 0 ? -1 : source->run_map[run];
}

/* The record of `run` or, if there is none, as in a pruned baseline, the current one. */
struct record *history_find_record(const struct identity *identity, int32_t run);
/* The newest record for which `is_match` is true, which is then needed; or nullptr. */
struct record *history_select_record(const struct identity *identity,
                                     bool (*is_match)(const struct gpu_record *));

/* Whether a record's status is a finding about the GPU, rather than about its run. */
bool history_is_conclusive(const struct gpu_record *gpu);
