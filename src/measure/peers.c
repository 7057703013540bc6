/* Exports this GPU's buffer and maps the buffers of its peers. */
#include "measure/peers.h"

#include "measure/buffers.h"

void peers_export_buffer(struct workspace *workspace, uint64_t size, struct peer_export *export) {
    struct peer_mapping *self = &workspace->peers[workspace->record->slot];
    struct error err;
    char *memory = nullptr;
    /* Persistent, because the peers' mappings must not outlive the allocation. */
    self->status = buffers_acquire_persistent(workspace, LOAD_BYTES + 2 * buffers_align_size(size),
                                              true, &memory, &self->reason);
    if (memory)
        gpu_export_memory(memory, &export->handle);
    export->healthy = memory;
    export->exported = memory && !gpu_take_error(&err);
}

static void evict_mappings(struct workspace *workspace) {
    int mapped = 0;
    for (int slot = 0; slot < NODE_GPUS_MAX; slot++)
        mapped += workspace->peers[slot].memory != nullptr;
    for (int slot = 0; slot < NODE_GPUS_MAX && mapped >= OPEN_PEERS_MAX; slot++) {
        if (workspace->peers[slot].memory)
            gpu_close_imported_memory(workspace->peers[slot].memory);
        if (slot != workspace->record->slot)
            workspace->peers[slot] = (struct peer_mapping){};
    }
}

static const struct peer_mapping *map_peer(struct workspace *workspace, int slot) {
    static const struct peer_mapping faulty_peer = {
        .status = STATUS_LOST, .reason = {"the peer GPU is faulty or was not measured"}};
    static const struct peer_mapping no_ipc_peer = {
        .status = STATUS_SKIPPED, .reason = {"the peer GPU does not support CUDA IPC"}};
    struct peer_mapping *peer = &workspace->peers[slot],
                        *self = &workspace->peers[workspace->record->slot];
    if (self->status != STATUS_OK)
        return self;
    if (!workspace->exports[slot].healthy || !workspace->exports[slot].exported)
        return workspace->exports[slot].healthy ? &no_ipc_peer : &faulty_peer;
    if (!peer->is_import_attempted)
        peer->status = gpu_import_memory(&workspace->exports[slot].handle, &peer->memory,
                                         &peer->link, &peer->reason);
    peer->is_import_attempted = true;
    ++*workspace->progress;
    return peer;
}

enum status peers_acquire_buffer(struct measurement *measurement, uint64_t size, char **memory,
                                 struct error *err) {
    if (!measurement->workspace->peers[measurement->params.partner].memory)
        evict_mappings(measurement->workspace);
    const struct peer_mapping *peer = map_peer(measurement->workspace, measurement->params.partner);
    measurement->result->summary.aux_metrics[AUX_LINK] = (float)peer->link;
    *err = peer->reason;
    if (peer->status == STATUS_OK)
        *memory = (char *)peer->memory + measurement->peer_bytes_used;
    measurement->peer_bytes_used += buffers_align_size(size);
    return peer->status;
}

size_t peers_map_all(struct measurement *measurement, char *buffers[NODE_GPUS_MAX]) {
    const struct peer_mapping *failed_peer = nullptr;
    size_t count = 0;
    for (int slot = 0; slot < NODE_GPUS_MAX; slot++) {
        if (slot == measurement->workspace->record->slot)
            continue;
        const struct peer_mapping *peer = map_peer(measurement->workspace, slot);
        if (peer->status == STATUS_OK)
            buffers[count++] = peer->memory;
        else if (!failed_peer || failed_peer->status == STATUS_LOST)
            failed_peer = peer;
    }
    if (!count && failed_peer)
        measurement_abort_result(measurement->result, failed_peer->status,
                                 failed_peer->reason.message);
    return count;
}
