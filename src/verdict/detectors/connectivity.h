/* Detects faults between nodes other than a loss of bandwidth: outages, corruption and NIC states.
 */
#pragma once

#include "verdict/evaluation.h"

/* The faults of single endpoints. Run it before their rates are diagnosed. */
void connectivity_detect_endpoints(struct evaluation *evaluation);

/* Reports switches, failed pairs and fleet-wide NIC states that no endpoint finding explains. */
void connectivity_detect_fabric(struct evaluation *evaluation);
