/* Results between nodes; see docs/network.md.
 *
 * An *endpoint* is a GPU with the NICs that NCCL gives it. In a *round*, endpoints of different
 * nodes are paired. A series of TARGET_ROUND has a target for each round, in order of time. A
 * measurement's samples are the rates at which its GPU sent, and AUX_RECEIVED is the median rate at
 * which it received, so a GPU's measurements describe its endpoint completely. */
#pragma once

#include "model/gpu_partition.h"
#include "model/network_expected.h"

/* Whether `series` is of a known mode between two GPUs of different nodes. */
bool network_has_pairs(const struct series *series);

/* One round of an endpoint, at one size. */
struct round_result {
    size_t measurement;
    enum status status;
    enum reach reach;
    int32_t partner;                /* its GPU index, or -1 */
    float medians[DIRECTION_COUNT]; /* medians; NaN where there is none */
    /* A merge unlinks a partner that has later results. If that partner was faster in another
     * round, this is an identifier for it, at or above `gpu_count`; else -1. */
    int32_t reference_partner;
};

struct round_result network_get_round(const struct series *series, size_t gpu_index, size_t round,
                                      size_t size);
/* The index of a GPU's largest measured size or, if none was measured, attempted size. */
size_t network_find_largest_size(const struct series *series, size_t gpu_index);

/* The best value of each direction at the largest size, through NICs or over NVLink; NaN if there
 * is none. One fast round shows that an endpoint is healthy, while a slow one may be due to the
 * partner. */
void network_get_best_rates(const struct series *series, size_t gpu_index, bool is_nvlink,
                            float best[DIRECTION_COUNT]);

/* The round of a GPU's best value in `direction` at one size, through its NICs or, if no round used
 * them, over NVLink. SIZE_MAX if it has no value. */
size_t network_find_best_round(const struct series *series, size_t gpu_index, size_t size,
                               enum direction direction);

/* All GPU indices, sorted by GPU model, switch, node name and slot. The caller frees them. */
size_t *network_sort_by_topology(const struct survey *survey);

/* The same, sorted by slot first. A *rail* is one slot of all nodes. */
size_t *network_sort_by_rail(const struct survey *survey);
/* The rail that begins at `rails[first]`, where `rails` is from network_sort_by_rail. */
struct index_span network_get_rail(const struct survey *survey, const size_t *rails, size_t first);

/* "mlx5_0+mlx5_1", or "". */
struct nic_names {
    char string[NICS_MAX * sizeof(((struct nic *)0)->name)];
};
struct nic_names network_format_nic_names(const struct gpu_record *gpu);

/* Sets `best`, AUX_LIMIT and AUX_LINK_EXPECTED. */
void network_summarize(const struct survey *survey, struct series *series);
