/* The setup of managed memory, shared with the round trips. */
#pragma once

#include "measure/data.h"

/* Acquires a managed buffer as the transfer's source and fills it with content of `kind`. Skips the
 * measurement if the GPU lacks managed memory or, with `needs_paging`, demand paging. */
void managed_setup_buffer(struct measurement *measurement, enum content_kind kind,
                          bool needs_paging);
