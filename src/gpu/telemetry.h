/* The open GPU's identity, links and health, from NVML and the kernel. A value that they do not
 * report stays unknown. The functions of gpu.h that sample telemetry are implemented here too. */
#pragma once

#include "model/gpu_record.h"

/* Finds the GPU at `record->pci` in NVML, and reads everything that needs no load. `record` must
 * stay valid until the process exits. If an earlier process has filled it, error counts continue
 * from that process's initial values. */
void telemetry_open(struct gpu_record *record);

/* The type of link to the GPU at the address `pci`, given that the two have peer access. */
enum link telemetry_get_peer_link(const char *pci);

/* ---- The steps of telemetry_open. All but the last may be repeated. ---- */

void identity_read(struct gpu_record *record);
void nvlinks_read(struct nvlinks *nvlinks);
/* With `after_error`, waits up to 200 ms for an Xid event. */
void health_read(struct gpu_record *record, bool after_error);
/* Starts a thread that adds Xid events to `record`, also while the worker hangs. */
void health_watch_xids(struct gpu_record *record);
