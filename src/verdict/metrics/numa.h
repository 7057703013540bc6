/* Observations of a host's NUMA nodes, and of the link between its sockets. */
#pragma once

#include "verdict/metrics/metrics.h"

/* Appends the observations of a NUMA mode. Their `target` is the NUMA node's number. */
void numa_extract_observations(const struct measurement_config *config,
                               observation_vector *observations);
