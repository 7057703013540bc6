/* Observations of the transfers within a node: device memory, the host link and P2P pairs. */
#pragma once

#include "verdict/metrics/metrics.h"

/* Appends one observation for each GPU or ordered pair that has a result. */
void transfer_extract_observations(const struct measurement_config *config,
                                   observation_vector *observations);

/* Returns whether a measurement's rate is limited only by the hardware. */
bool transfer_is_hardware_limited(const struct series *series, const struct mode *mode,
                                  size_t measurement);
