/* The simulated CUDA runtime's errors, initialisation and device queries. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/string_util.h"
#include "sim.h"

static _Thread_local cudaError_t last_error;
static cudaError_t start_error;

const char *cudaGetErrorString(cudaError_t error) {
    static const char *const messages[cudaErrorUnknown + 1] = {
        [cudaSuccess] = "no error (simulated)",
        [cudaErrorInvalidValue] = "invalid argument (simulated)",
        [cudaErrorMemoryAllocation] = "out of memory (simulated)",
        [cudaErrorInitializationError] = "initialization error (simulated)",
        [cudaErrorNoDevice] = "no CUDA-capable device is detected (simulated)",
        [cudaErrorInvalidDevice] = "invalid device ordinal (simulated)",
        [cudaErrorDeviceUninitialized] = "invalid device context (simulated)",
        [cudaErrorECCUncorrectable] = "uncorrectable ECC error encountered (simulated)",
        [cudaErrorPeerAccessUnsupported] = "peer access is not supported (simulated)",
        [cudaErrorInvalidResourceHandle] = "invalid resource handle (simulated)",
        [cudaErrorNotReady] = "device not ready (simulated)",
        [cudaErrorIllegalAddress] = "an illegal memory access was encountered (simulated)",
        [cudaErrorTooManyPeers] = "peer mapping resources exhausted (simulated)",
        [cudaErrorMisalignedAddress] = "misaligned address (simulated)",
        [cudaErrorNotSupported] = "operation not supported (simulated)"};
    return messages[error] ? messages[error] : "simulated error";
}

cudaError_t sim_set_last_error(cudaError_t result) {
    if (result != cudaSuccess && result != cudaErrorNotReady)
        last_error = result;
    return result;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t result = last_error;
    last_error = cudaSuccess;
    return result;
}

cudaError_t sim_take_sync_error(void) {
    cudaError_t result = sim.sticky_error ? sim.sticky_error : sim.pending_error;
    sim.pending_error = cudaSuccess;
    return result;
}

/* Parses indices or UUID prefixes, up to the first invalid entry. */
static void apply_visible_devices(const char *list) {
    bool is_listed[NODE_GPUS_MAX] = {false};
    sim.visible_gpu_count = 0;
    for (size_t length; (length = strcspn(list, ",")); list += length + (list[length] == ',')) {
        char *end = nullptr;
        long index = strtol(list, &end, 10);
        for (index = end == list + length ? index : -1; end == list && ++index < sim.present_count;)
            if (strncmp(sim.present[index]->uuid, list, length) == 0)
                break;
        if (index < 0 || index >= sim.present_count || is_listed[index])
            return;
        sim.visible[sim.visible_gpu_count++] = sim.present[index];
        is_listed[index] = true;
    }
}

static void invalidate_after_fork(void) {
    start_error = cudaErrorInitializationError;
}

/* The environment is read once. One GPU that fails to initialise makes initialisation fail for all
 * visible GPUs. */
static cudaError_t initialize_runtime(void) {
    static bool started;
    if (started)
        return start_error;
    started = true;
    pthread_atfork(nullptr, nullptr, invalidate_after_fork);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    memcpy(sim.visible, sim.present, sizeof sim.visible);
    sim.visible_gpu_count = sim.present_count;
    if (list)
        apply_visible_devices(list);
    start_error = sim.visible_gpu_count ? cudaSuccess : cudaErrorNoDevice;
    for (int i = 0; i < sim.visible_gpu_count && !start_error; i++) {
        sim_inject_process_fault(sim.visible[i], "init");
        start_error =
            sim_has_fault(sim.visible[i], FAULT_ERROR, "init") ? cudaErrorUnknown : cudaSuccess;
    }
    return start_error;
}

#define REQUIRE_DEVICE(device)                                                                     \
    REQUIRE(initialize_runtime() == cudaSuccess, start_error);                                     \
    REQUIRE((device) >= 0 && (device) < sim.visible_gpu_count, cudaErrorInvalidDevice)

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    REQUIRE_DEVICE(0);
    *count = sim.visible_gpu_count;
    return cudaSuccess;
}

static cudaUUID_t parse_uuid(const struct sim_gpu *gpu) {
    cudaUUID_t uuid;
    const char *digits = gpu->uuid + strlen("GPU");
    for (size_t i = 0; i < sizeof uuid.bytes; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", (unsigned char *)&uuid.bytes[i]);
    }
    return uuid;
}

/* The runtime reports one UUID for all MIG slices of a GPU; only the driver API distinguishes them.
 */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    REQUIRE_DEVICE(device);
    const struct sim_gpu *gpu = sim.visible[device];
    unsigned domain = 0, bus = 0;
    sscanf(gpu->pci, "%x:%x", &domain, &bus);
    *properties = (struct cudaDeviceProp){.uuid = gpu->model->mig_profile[0] ? (cudaUUID_t){{0}}
                                                                             : parse_uuid(gpu),
                                          .totalGlobalMem = (size_t)(gpu->model->memory_gib * GIB),
                                          .pciDomainID = (int)domain,
                                          .pciBusID = (int)bus};
    STRING_COPY(properties->name, gpu->model->name);
    return cudaSuccess;
}

EXPORTED("libcuda.so.1", int, cuDeviceGet, int *handle, int device) {
    *handle = device;
    return device < 0 || device >= sim.visible_gpu_count;
}

EXPORTED("libcuda.so.1", int, cuDeviceGetUuid_v2, cudaUUID_t *uuid, int handle) {
    *uuid = parse_uuid(sim.visible[handle]);
    return 0;
}

bool sim_has_demand_paging(const struct sim_gpu *gpu) {
    return gpu->model->host_link != LINK_SAME_CHIP && !sim_has_fault(gpu, FAULT_WSL, "");
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    REQUIRE_DEVICE(device);
    const struct model *model = sim.visible[device]->model;
    bool integrated = model->host_link == LINK_SAME_CHIP;
    const int values[] = {[cudaDevAttrMultiProcessorCount] = 100,
                          [cudaDevAttrIntegrated] = integrated,
                          /* On a bus of this width, the clock in kHz is the peak in MB/s. */
                          [cudaDevAttrGlobalMemoryBusWidth] = 4000,
                          [cudaDevAttrMemoryClockRate] = (int)(model->memory_peak * 1e3),
                          [cudaDevAttrL2CacheSize] = (int)(model->cache_mib * MIB),
                          [cudaDevAttrAsyncEngineCount] = integrated ? 1 : 3,
                          [cudaDevAttrManagedMemory] = 1,
                          [cudaDevAttrHostNativeAtomicSupported] = model->host_link != LINK_PCIE,
                          [cudaDevAttrConcurrentManagedAccess] =
                              sim_has_demand_paging(sim.visible[device])};
    *value = values[attribute];
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, int device, int peer) {
    REQUIRE_DEVICE(device);
    REQUIRE_DEVICE(peer);
    *can_access =
        device != peer && sim_get_peer_link(sim.visible[device], sim.visible[peer]) != LINK_NONE;
    return cudaSuccess;
}

/* Stricter than CUDA: a worker must never open a second GPU. */
cudaError_t cudaSetDevice(int device) {
    REQUIRE_DEVICE(device);
    const struct sim_gpu *gpu = sim.visible[device];
    REQUIRE(!sim.open_gpu || sim.open_gpu == gpu, cudaErrorNotSupported);
    sim_inject_process_fault(gpu, "open");
    REQUIRE(!sim_has_fault(gpu, FAULT_ERROR, "open"), cudaErrorUnknown);
    REQUIRE(!sim_has_fault(gpu, FAULT_OOM, "open"), cudaErrorMemoryAllocation);
    sim.clock += sim.open_gpu ? 0 : 0.15;
    sim.open_gpu = gpu;
    return cudaSuccess;
}

cudaError_t sim_ensure_context(void) {
    return !sim.open_gpu ? cudaSetDevice(0) : start_error ? start_error : sim.sticky_error;
}
