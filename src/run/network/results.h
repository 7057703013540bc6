/* Measures a mode on the current communicators, and stores the outcome as a round of its series.
 * `mode_index` is an index into both the plan's modes and the survey's series. */
#pragma once

#include "run/network/endpoints.h"

/* Whether the planned mode has exactly `flags` among MODE_COLLECTIVE and MODE_WITHIN_NODE. */
bool results_is_mode_of_kind(const struct network_stage *stage, size_t mode_index, unsigned flags);

/* Declares `mode_index` as each planned network mode of the kind `flags`. */
#define FOR_EACH_MODE(mode_index, stage, flags)                                                    \
    for (size_t mode_index = 0; (mode_index) < (stage)->plan->count; (mode_index)++)               \
        if (results_is_mode_of_kind(stage, mode_index, flags))

/* Returns the first planned mode of the kind `flags`, or SIZE_MAX. */
size_t results_find_mode(const struct network_stage *stage, unsigned flags);
/* Makes new workers allocate buffers that also suffice for the modes of the kind `flags`. */
void results_reserve_buffers(struct network_stage *stage, unsigned flags);

/* Adds a round to the mode's series and measures it at each size. A failure to connect is stored in
 * the first mode that is measured after it. */
void results_measure_round(struct network_stage *stage, size_t mode_index);

/* Returns the index of a GPU's measurement in the series' latest round. */
size_t results_get_latest_index(const struct series *series, size_t gpu_index, size_t size_index);

/* Removes the latest round of a GPU that only assisted others, unless it shows a fault of that GPU.
 */
void results_discard_latest(struct network_stage *stage, size_t mode_index, size_t gpu_index);

/* Gives `outcome` to a GPU that has no round in the mode's series. */
void results_explain_absence(struct network_stage *stage, size_t mode_index, size_t gpu_index,
                             struct command_outcome outcome);
