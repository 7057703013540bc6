/* The all-reduce and all-to-all modes, within each node and over the job. */
#pragma once

#include "run/network/endpoints.h"

/* Measures the planned collectives. Call it last: it may leave communicators open. */
void collectives_measure_modes(struct network_stage *stage);

/* Whether the GPU's latest pair between nodes moved no data. It would block a collective over the
 * job, so it is excluded from those. */
bool collectives_has_failed_last_pair(const struct network_stage *stage, size_t gpu_index);
