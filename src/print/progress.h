/* The progress that a run prints on standard error. */
#pragma once

#include "run/coordinator.h"

/* Returns callbacks that redraw one line on a terminal, or append lines to a log. progress_end
 * erases the terminal's line. */
struct progress progress_start(void);
void progress_end(void);
