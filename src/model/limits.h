/* The theoretical peak of a measurement; see "Physical limits" in docs/format.md. */
#pragma once

#include "model/modes.h"
#include "model/survey.h"

/* The one-way payload rate of a PCIe link in GB/s; NaN if `generation` or `width` is unknown. */
double limits_get_pcie_rate(int generation, int width);

/* The PCIe links between a GPU and its host; index 0 is the GPU's own. There are none if the host
 * link is not PCIe. */
size_t limits_count_host_hops(const struct gpu_record *gpu);
struct pcie_hop limits_get_host_hop(const struct gpu_record *gpu, size_t hop_index);
/* The hop with the lowest supported rate; all 0 if unknown. */
struct pcie_hop limits_get_slowest_hop(const struct gpu_record *gpu);

/* Whether the GPU's link trained below the card's capability under a port that a virtual machine
 * hides. The port may support no more, so the hop's capability is then taken to be its state. */
bool limits_is_link_capped_by_hidden_port(const struct gpu_record *gpu);
/* The one-way rate in GB/s of that hop, or of the C2C link to a Grace CPU; NaN if unknown. */
double limits_get_host_link_rate(const struct gpu_record *gpu);

/* The number of active NVLinks between two GPUs, direct or through switches; 0 if unknown. */
int32_t limits_count_nvlinks(const struct gpu_record *first, const struct gpu_record *second);
/* The one-way GB/s of all NVLinks of a GPU that are up; 0 if it has none or they are unknown. */
double limits_get_nvlink_rate(const struct gpu_record *gpu);

/* Whether a cache may have served much of a measurement of device memory. */
bool limits_may_be_cached(const struct mode *mode, const struct series *series, size_t measurement);

/* GB/s of the GPU's memory; NaN if that is unknown, as for a MIG slice. */
double limits_get_memory_rate(const struct gpu_record *gpu);

/* An upper bound in GB/s for reads of uncached memory. Some hosts, including virtual machines,
 * cache write-combined memory. */
#define UNCACHED_RATE_MAX 3.0

/* Recomputes AUX_LIMIT, and sets AUX_CACHE_RESIDENT where it is unset. Needs the quantiles. */
void limits_update_series(const struct survey *survey, struct series *series);
