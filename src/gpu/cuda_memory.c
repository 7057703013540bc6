/* Memory allocation, and peer mappings through CUDA IPC. */
#include "base/string_util.h"
#include "gpu/cuda_state.h"
#include "gpu/telemetry.h"

void *gpu_alloc(enum memory_kind kind, uint64_t size, struct error *err) {
    void *memory = nullptr;
    if (kind == MEMORY_PAGEABLE)
        return host_alloc(size, err);
    if (kind == MEMORY_DEVICE)
        CUDA(cudaMalloc, &memory, size);
    else if (kind == MEMORY_MANAGED)
        CUDA(cudaMallocManaged, &memory, size, cudaMemAttachGlobal);
    else
        CUDA(cudaHostAlloc, &memory, size,
             cudaHostAllocMapped | (kind == MEMORY_COMBINED ? cudaHostAllocWriteCombined : 0U));
    return gpu_take_error(err) ? nullptr : memory;
}

void gpu_free(enum memory_kind kind, void *memory) {
    if (kind == MEMORY_PAGEABLE)
        host_free(memory);
    else if (kind == MEMORY_DEVICE || kind == MEMORY_MANAGED)
        CUDA(cudaFree, memory);
    else
        CUDA(cudaFreeHost, memory);
}

uint64_t gpu_get_free_bytes(void) {
    size_t free_bytes = 0, total = 0;
    CUDA(cudaMemGetInfo, &free_bytes, &total);
    return free_bytes;
}

bool gpu_pin(void *memory, uint64_t size, struct error *err) {
    CUDA(cudaHostRegister, memory, size, cudaHostRegisterDefault);
    return !gpu_take_error(err);
}

void gpu_unpin(void *memory) {
    CUDA(cudaHostUnregister, memory);
}

void gpu_export_memory(void *memory, struct gpu_handle *handle) {
    cudaIpcMemHandle_t ipc = {};
    static_assert(sizeof ipc == sizeof handle->bytes, "gpu_handle must hold a cudaIpcMemHandle_t");
    CUDA(cudaIpcGetMemHandle, &ipc, memory);
    memcpy(handle->bytes, &ipc, sizeof ipc);
    STRING_COPY(handle->uuid, cuda.list.gpus[cuda.device].uuid);
    STRING_COPY(handle->pci, cuda.list.gpus[cuda.device].pci);
}

static enum status report_no_peer_access(enum link *link, struct error *err) {
    *link = LINK_NONE;
    error_set(err, "the two GPUs have no peer access");
    return STATUS_SKIPPED;
}

enum status gpu_import_memory(const struct gpu_handle *handle, void **memory, enum link *link,
                              struct error *err) {
    int peer_device = cuda.list.count - 1, reachable = 1;
    while (peer_device >= 0 && strcmp(cuda.list.gpus[peer_device].uuid, handle->uuid) != 0)
        peer_device--;
    if (peer_device >= 0 && peer_device != cuda.device)
        CUDA(cudaDeviceCanAccessPeer, &reachable, cuda.device, peer_device);
    if (!reachable)
        return report_no_peer_access(link, err);
    *link = peer_device == cuda.device ? LINK_SAME_CHIP : telemetry_get_peer_link(handle->pci);
    cudaIpcMemHandle_t ipc;
    memcpy(&ipc, handle->bytes, sizeof ipc);
    cudaError_t result = cudaIpcOpenMemHandle(memory, ipc, cudaIpcMemLazyEnablePeerAccess);
    cuda_check_result(result, "cudaIpcOpenMemHandle");
    if (!gpu_take_error(err))
        return STATUS_OK;
    if (result == cudaErrorTooManyPeers)
        return STATUS_SKIPPED;
    if (!gpu_is_usable() || (peer_device >= 0 && result != cudaErrorNotSupported))
        return STATUS_ERROR;
    /* If NVML reports the link, the peer is accessible and only hidden by CUDA_VISIBLE_DEVICES. */
    if (result == cudaErrorPeerAccessUnsupported && *link != LINK_UNKNOWN)
        return report_no_peer_access(link, err);
    error_set(err,
              "CUDA IPC cannot open the peer GPU: it is fenced off by a Slurm cgroup or by MIG");
    return STATUS_SKIPPED;
}

void gpu_close_imported_memory(void *memory) {
    CUDA(cudaIpcCloseMemHandle, memory);
}
