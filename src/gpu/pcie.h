/* The PCIe path from one device to the root complex, from sysfs. It fills the record's `path`, and
 * the device's own link in its `telemetry`. One path is open at a time. */
#pragma once

#include "model/gpu_record.h"

/* A member is 0 if unknown. */
struct pcie_link {
    int32_t gen, width;
};

/* Finds the hops from `record->pci` upwards, and the capability of each. `reported_capability` is
 * what NVML reports, which a virtual machine's sysfs may not show. */
void pcie_open_path(struct gpu_record *record, struct pcie_link reported_capability);

/* Reads the trained state of each hop. The path must be under load, since an idle link drops to
 * generation 1. `gpu_link` is the state that NVML reports, and `rate` the GB/s just measured over
 * the path, or 0. */
void pcie_sample_path(struct gpu_record *record, struct pcie_link gpu_link, double rate);
