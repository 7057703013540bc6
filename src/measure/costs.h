/* The one-off costs that precede a program's steady-state transfers. */
#pragma once

#include "measure/workspace.h"

/* Stores the one-off costs for a buffer of `size` bytes in the workspace's record. It must be the
 * worker's first use of memory and kernels. A cost whose call fails stays NaN; the modes then
 * report the fault. */
void costs_measure_startup(struct workspace *workspace, uint64_t size);
