/* Copies to and from pageable memory that cudaHostRegister has page-locked. */
#pragma once

#include "measure/data.h"

/* Registers the measurement's size of `host_memory`, acquires the device buffer and fills the
 * source. Skips the measurement if the system cannot register memory. */
void registered_setup_copy(struct measurement *measurement, char *host_memory);

/* Unregisters that memory, if registration succeeded. */
void registered_release_memory(struct measurement *measurement);
