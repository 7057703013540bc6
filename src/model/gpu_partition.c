/* Partitions a survey's GPUs by node. */
#include "model/gpu_partition.h"

#include <stdlib.h>

#include "base/alloc.h"

struct gpu_partition gpu_partition_by_node(const struct survey *survey) {
    size_t *gpu_indices = alloc_zeroed(survey->gpu_count, sizeof *gpu_indices);
    size_t *offsets = alloc_zeroed(survey->node_count + 1, sizeof *offsets);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        offsets[survey->gpus[gpu_index].node_index]++;
    for (size_t node = 0; node < survey->node_count; node++)
        offsets[node + 1] += offsets[node];
    for (size_t gpu_index = survey->gpu_count; gpu_index-- > 0;)
        gpu_indices[--offsets[survey->gpus[gpu_index].node_index]] = gpu_index;
    return (struct gpu_partition){gpu_indices, offsets};
}

void gpu_partition_free(struct gpu_partition *partition) {
    free(partition->gpu_indices);
    free(partition->first);
}
