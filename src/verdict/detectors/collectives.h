/* Faults that only NCCL's collectives show. */
#pragma once

#include "verdict/evaluation.h"

/* Reports broken or missing NVLink multicast, a missing IMEX service, and collectives within a node
 * that failed or gave wrong data. It must follow the diagnosis of the GPUs' links. */
void collectives_detect(struct evaluation *evaluation);

/* Returns why the collectives of a GPU's node were not evaluated, or nullptr. The caller frees it.
 */
char *collectives_find_gap(const struct evaluation *evaluation, size_t gpu_index, enum component);
