/* Peer memory through CUDA IPC. Each GPU exports one buffer; the GPU that measures fills, uses and
 * verifies it. */
#pragma once

#include "measure/measurement.h"

/* Allocates and exports a buffer for measurements of up to `size` bytes. `export` records whether
 * that succeeded. */
void peers_export_buffer(struct workspace *workspace, uint64_t size, struct peer_export *export);

/* Maps the buffer of the GPU in `params.partner`, and stores the address of its next `size` bytes
 * in `*memory`. Sets `err` unless it returns STATUS_OK. */
[[nodiscard]] enum status peers_acquire_buffer(struct measurement *measurement, uint64_t size,
                                               char **memory, struct error *err);

/* Maps as many peers' buffers as can be open simultaneously, stores them in `buffers` and returns
 * their count. Aborts the measurement if there is none. */
size_t peers_map_all(struct measurement *measurement, char *buffers[NODE_GPUS_MAX]);
