/* The setup and run callbacks of a plain copy, which other operations reuse. */
#pragma once

#include "measure/data.h"

void copy_setup_buffers(struct measurement *measurement);
void copy_run_async(struct measurement *measurement);
