/* The grouping stage: which GPUs, pairs and endpoints are comparable. A cohort id comes from a
 * dictionary that a survey shares with its baseline, so equal ids mean the same in both. */
#pragma once

#include "base/counter_map.h"
#include "model/gpu_partition.h"

struct gpu_cohorts {
    int32_t memory;    /* the same card in any host; -1 for a record that describes no GPU */
    int32_t link;      /* the same card, CPU and host link */
    int32_t host;      /* `link`, narrowed to nodes with the same working GPU count */
    int32_t slot;      /* the same card and CPU, in the same slot of nodes with as many GPUs */
    int32_t link_slot; /* `link` and `host`, narrowed to that slot */
    int32_t host_slot;
    int32_t endpoint, endpoint_slot; /* the same card, NICs and PCIe link; and in that slot */
    const char *majority_driver; /* that of most such cards, if this one has another; or nullptr */
    size_t primary;              /* this GPU's first record, which differs with --share-gpus */
    size_t next_record_index;    /* its next record, or 0 */

    int32_t typical_endpoint; /* a GPU in that slot with the best of the common NIC paths; or -1 */
    int32_t node_nic_count;   /* that the GPUs of its node use */
    bool has_common_nic_path; /* enough nodes have it in that slot that it counts as their design */
};

/* The cohorts of an ordered P2P pair. */
struct pair_cohorts {
    int32_t partner, link;
    int32_t cohort,
        slot_cohort;     /* the same cards and link type; and additionally the same two slots */
    bool has_link_count; /* the number of NVLinks between them is known */
};

struct inventory {
    const struct survey *survey;
    struct string_table *cohort_ids;
    struct gpu_cohorts *gpus; /* [gpu] */
    struct gpu_partition nodes;
    size_t peer_count;              /* the longest peer axis of any series */
    struct pair_cohorts *pairs;     /* [gpu][peer]: a cache */
    struct counter_map max_nvlinks; /* between two slots, if only some GPUs report theirs */
};

/* The survey's nodes must be indexed. It and `cohort_ids` must outlive the inventory. */
struct inventory inventory_make(const struct survey *survey, struct string_table *cohort_ids);
void inventory_free(struct inventory *inventory);

/* Returns the id of the cohort that `tag` and three numbers, such as other ids, define. */
int32_t inventory_get_cohort(const struct inventory *inventory, char tag, int64_t first,
                             int64_t second, int64_t third);

/* Returns the cohorts of a measurement of a pair mode; nullptr unless it joins two GPUs. */
const struct pair_cohorts *inventory_get_pair(const struct inventory *inventory,
                                              const struct series *series, size_t measurement);

/* Returns whether the record describes a GPU, and is that GPU's first. */
static inline bool inventory_is_gpu(const struct inventory *inventory, size_t gpu_index) {
    return inventory->gpus[gpu_index].memory >= 0 &&
           inventory->gpus[gpu_index].primary == gpu_index;
}

size_t inventory_count_node_gpus(const struct inventory *inventory, size_t node_index);

/* Returns the number of a GPU's partners in the pair modes that have been extracted so far. */
size_t inventory_count_partners(const struct inventory *inventory, size_t gpu_index);

/* Declares `gpu_index` as each record of a node in turn. */
#define FOR_EACH_NODE_GPU(gpu_index, inventory, node_index)                                        \
    for (size_t position_of_##gpu_index = 0, gpu_index; inventory_get_node_gpu(                    \
             inventory, (size_t)(node_index), position_of_##gpu_index, &(gpu_index));              \
         position_of_##gpu_index++)

/* Sets `gpu_index` to a node's record at `position`; returns false past its last one. */
static inline bool inventory_get_node_gpu(const struct inventory *inventory, size_t node_index,
                                          size_t position, size_t *gpu_index) {
    struct index_span gpus = gpu_partition_get(&inventory->nodes, node_index);
    *gpu_index = position < gpus.count ? gpus.items[position] : 0;
    return position < gpus.count;
}
