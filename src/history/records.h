/* Derives each GPU's record in the latest view from its records of all runs. */
#pragma once

#include "history/registry.h"

/* The current record, with the values that its run did not read, the events that no equal test has
 * cleared, and the traces of those that one has. Marks the records that it is derived from. */
struct gpu_record history_derive_record(const struct gpu_registry *registry,
                                        const struct identity *identity);

/* The device's latest `earlier_fault`, or "". Call it after the results are selected. */
const char *history_find_corruption_trace(const struct gpu_registry *registry,
                                          const struct identity *identity);
