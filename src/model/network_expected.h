/* The line rates and expected rates of the NCCL modes, in GB/s per direction; NaN if unknown. */
#pragma once

#include "model/gpu_partition.h"

/* The line rate of an endpoint's NICs and PCIe links. */
double network_get_line_rate(const struct gpu_record *gpu);
/* The same with only the port `nic_index`. */
double network_get_port_line_rate(const struct gpu_record *gpu, int nic_index);

/* The index, among its GPU's NICs, of the port that a nic_loopback measurement tested; else -1. */
int network_get_nic_index(const struct series *series, size_t measurement);

/* Sets AUX_LIMIT and AUX_LINK_EXPECTED in a series of TARGET_ROUND. */
void network_set_expected_rates(const struct survey *survey, struct series *series);
