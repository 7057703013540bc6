/* A partition of a survey's GPUs, such as by node. A node's GPUs need not be adjacent. */
#pragma once

#include "model/survey.h"

struct gpu_partition {
    size_t *gpu_indices; /* GPU indices, subset by subset */
    size_t *first;       /* [subset count + 1]: where each subset begins in `gpu_indices` */
};

/* The nodes must be indexed. Each node's GPUs keep the survey's order. */
struct gpu_partition gpu_partition_by_node(const struct survey *survey);
void gpu_partition_free(struct gpu_partition *partition);

/* A list of indices, not owned. */
struct index_span {
    const size_t *items;
    size_t count;
};

static inline struct index_span gpu_partition_get(const struct gpu_partition *partition,
                                                  size_t subset_index) {
    return (struct index_span){partition->gpu_indices + partition->first[subset_index],
                               partition->first[subset_index + 1] - partition->first[subset_index]};
}
