/* The CUDA runtime's allocations, and IPC. */
#include <unistd.h>

#include "base/string_util.h"
#include "sim.h"

#define CONTEXT_BYTES (400 * MIB)
#define WSL_PIN_LIMIT (400 * MIB)
/* The maximum number of peer connections without NVSwitch. */
enum { PEERS_MAX = 8 };

/* The content of an IPC handle. The importer gets a separate buffer, since exporter and importer
 * share no data. */
struct export {
    uint64_t process, line, size;
    void *start;
};

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) {
    REQUIRE_CONTEXT();
    *total = (size_t)(sim.open_gpu->model->memory_gib * GIB);
    *free_bytes = *total - CONTEXT_BYTES;
    for (const struct sim_buffer *buffer = sim_buffers; buffer; buffer = buffer->next)
        *free_bytes -= buffer->kind == MEMORY_DEVICE ? buffer->size : 0;
    return cudaSuccess;
}

static cudaError_t allocate_buffer(void **memory, enum memory_kind kind, size_t size) {
    size_t free_bytes = 0, total = 0;
    bool pinning = kind == MEMORY_PINNED || kind == MEMORY_COMBINED;
    REQUIRE_CONTEXT();
    cudaMemGetInfo(&free_bytes, &total);
    REQUIRE(kind != MEMORY_DEVICE || size <= free_bytes, cudaErrorMemoryAllocation);
    REQUIRE(!pinning || size <= WSL_PIN_LIMIT || !sim_is_fault_active(FAULT_WSL),
            cudaErrorMemoryAllocation);
    sim.clock += 200e-6 + (pinning ? (double)size / 2.2e9 : 0);
    *memory = sim_map_buffer(kind, size)->start;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size) {
    return allocate_buffer(memory, MEMORY_DEVICE, size);
}

cudaError_t cudaMallocManaged(void **memory, size_t size, unsigned flags) {
    REQUIRE(flags == cudaMemAttachGlobal, cudaErrorInvalidValue);
    return allocate_buffer(memory, MEMORY_MANAGED, size);
}

cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags) {
    return allocate_buffer(
        memory, flags & cudaHostAllocWriteCombined ? MEMORY_COMBINED : MEMORY_PINNED, size);
}

cudaError_t cudaHostRegister(void *memory, size_t size, unsigned flags) {
    REQUIRE_CONTEXT();
    struct sim_buffer *buffer = sim_find_buffer(memory, size);
    REQUIRE(!flags && buffer && buffer->kind == MEMORY_PAGEABLE, cudaErrorInvalidValue);
    REQUIRE(sim.open_gpu->model->host_link != LINK_SAME_CHIP, cudaErrorNotSupported);
    buffer->kind = MEMORY_PINNED;
    sim.clock += (double)size / 8e9;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *memory) {
    REQUIRE_CONTEXT();
    struct sim_buffer *buffer = sim_find_buffer(memory, 1);
    REQUIRE(buffer && buffer->kind == MEMORY_PINNED, cudaErrorInvalidValue);
    buffer->kind = MEMORY_PAGEABLE;
    return cudaSuccess;
}

/* Frees a buffer of `kind` or `other_kind`, after all queued work is complete. */
static cudaError_t free_buffer(void *memory, enum memory_kind kind, enum memory_kind other_kind) {
    REQUIRE_CONTEXT();
    struct sim_buffer *buffer = sim_find_buffer(memory, 1);
    REQUIRE(buffer && buffer->start == memory &&
                (buffer->kind == kind || buffer->kind == other_kind),
            cudaErrorInvalidValue);
    cudaError_t result =
        sim_has_queued_job(nullptr, nullptr) ? cudaDeviceSynchronize() : cudaSuccess;
    if (--buffer->open_count <= 0)
        sim_unmap_buffer(buffer);
    return result;
}

cudaError_t cudaFree(void *memory) {
    return memory ? free_buffer(memory, MEMORY_DEVICE, MEMORY_MANAGED) : cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) {
    return memory ? free_buffer(memory, MEMORY_PINNED, MEMORY_COMBINED) : cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *memory) {
    return free_buffer(memory, MEMORY_PEER, MEMORY_PEER);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *memory) {
    REQUIRE_CONTEXT();
    REQUIRE(sim.open_gpu->model->host_link != LINK_SAME_CHIP, cudaErrorNotSupported);
    const struct sim_buffer *buffer = sim_find_buffer(memory, 1);
    REQUIRE(buffer && buffer->kind == MEMORY_DEVICE, cudaErrorInvalidValue);
    struct export export = {(uint64_t)getpid(), (uint64_t)(sim.open_gpu - sim.gpus), buffer->size,
                            buffer->start};
    *handle = (cudaIpcMemHandle_t){};
    memcpy(handle, &export, sizeof export);
    return cudaSuccess;
}

/* IPC needs the owner's device file. Under Slurm, only the visible GPUs' files may be opened. */
static bool is_accessible(const struct sim_gpu *owner) {
    bool found = false;
    for (int i = 0; i < (sim.uses_host_name ? sim.visible_gpu_count : sim.present_count); i++)
        found |= (sim.uses_host_name ? sim.visible : sim.present)[i] == owner;
    return found;
}

static bool can_map_peer(const struct sim_gpu *owner) {
    bool mapped[NODE_GPUS_MAX] = {false};
    int count = 0;
    for (const struct sim_buffer *buffer = sim_buffers; buffer; buffer = buffer->next)
        if (buffer->owner && buffer->owner != sim.open_gpu && !mapped[buffer->owner->position]) {
            mapped[buffer->owner->position] = true;
            count++;
        }
    return count < PEERS_MAX || mapped[owner->position] ||
           sim_get_peer_link(sim.open_gpu, owner) != LINK_PCIE;
}

cudaError_t cudaIpcOpenMemHandle(void **memory, cudaIpcMemHandle_t handle, unsigned flags) {
    struct export export;
    memcpy(&export, &handle, sizeof export);
    REQUIRE_CONTEXT();
    REQUIRE(flags == cudaIpcMemLazyEnablePeerAccess && export.process, cudaErrorInvalidValue);
    REQUIRE(export.process != (uint64_t)getpid(), cudaErrorDeviceUninitialized);
    const struct sim_gpu *owner = &sim.gpus[export.line];
    REQUIRE(is_accessible(owner), cudaErrorInvalidValue);
    REQUIRE(owner == sim.open_gpu ||
                !(sim_is_fault_active(FAULT_FENCED) || owner->model->mig_profile[0]),
            cudaErrorNotSupported);
    REQUIRE(sim_get_peer_link(sim.open_gpu, owner) != LINK_NONE, cudaErrorPeerAccessUnsupported);
    REQUIRE(can_map_peer(owner), cudaErrorTooManyPeers);
    struct sim_buffer *buffer = sim_buffers;
    while (buffer && memcmp(&buffer->handle, &handle, sizeof handle) != 0)
        buffer = buffer->next;
    buffer = buffer ? buffer : sim_map_buffer(MEMORY_PEER, export.size);
    buffer->owner = owner;
    buffer->handle = handle;
    buffer->open_count++;
    *memory = buffer->start;
    return cudaSuccess;
}
