/* Detects groups of nodes that are fast among themselves and slow with the rest. */
#pragma once

#include "verdict/evaluation.h"

/* Run it once the endpoints have their findings. Returns, for each measurement of the evaluation's
 * `endpoints`, whether a finding explains it; or nullptr if those are not of net_send. The caller
 * frees the result. */
bool *switches_detect_slow_uplinks(struct evaluation *evaluation);
