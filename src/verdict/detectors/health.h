/* Detects faults in a GPU's health counters, at any bandwidth, and inventory changes. */
#pragma once

#include "verdict/evaluation.h"

void health_detect_faults(struct evaluation *evaluation);

/* Reports links below the card's capability under a hidden port. A warning of one explains no loss,
 * so call it after the diagnosis. */
void health_detect_hidden_ports(struct evaluation *evaluation);
