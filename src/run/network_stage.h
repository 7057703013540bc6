/* The coordination of the NCCL modes on rank 0. The directory run/network has their phases. */
#pragma once

#include "run/network/dispatcher.h"

/* Fills the series of the plan's network modes. */
void network_stage_run(struct step_dispatcher dispatcher);
