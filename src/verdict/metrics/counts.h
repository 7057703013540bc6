/* Observations that are counts: lanes, links that are up, and the kind of link within a pair. */
#pragma once

#include "verdict/metrics/metrics.h"

/* The values of METRIC_PEER_ACCESS, from the worst. */
enum peer_access : uint8_t {
    PEER_ACCESS_UNKNOWN,
    PEER_ACCESS_NONE,
    PEER_ACCESS_PCIE,
    PEER_ACCESS_NVLINK
};

/* Appends the counts of each GPU and ordered pair. `config` has no series. */
void counts_extract_observations(const struct measurement_config *config,
                                 observation_vector *observations);

/* Returns whether a link that is up leads from the GPU to that kind of device. */
bool counts_has_link_to(const struct gpu_record *gpu, enum far_end far_end);
