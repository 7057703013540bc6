/* Device enumeration and context creation. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "gpu/cuda_state.h"
#include "gpu/telemetry.h"
#include "gpu/visible.h"

/* The CUDA version that introduced cudaMemcpyBatchAsync. */
enum { BATCH_COPY_VERSION = 12080 };

struct cuda_state cuda;
const bool gpu_is_simulated = BWSURVEY_SIMULATED;
const int gpu_toolkit_version = CUDART_VERSION;
static bool has_limited_connections;

void gpu_restrict_visible_devices(int local_rank) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int count = list ? visible_devices_count(list) : 0;
    for (int skipped = 0; count && skipped < local_rank % count; skipped++)
        list = strchr(list, ',') + 1;
    char *entry = list ? string_format("%.*s", (int)strcspn(list, ","), list)
                       : string_format("%d", local_rank);
    setenv("CUDA_VISIBLE_DEVICES", entry, 1);
    free(entry);
}

void gpu_init_environment(int local_rank) {
    /* These variables serialise streams, so the duplex modes would measure only one direction. */
    unsetenv("CUDA_LAUNCH_BLOCKING");
    unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
    unsetenv("CUDA_DEVICE_MAX_COPY_CONNECTIONS");
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    cuda.list.assigned_count = visible_devices_count(visible);
    cuda.list.is_assigned = cuda.list.assigned_count;
    /* A process sees only the first MIG slice of a list. */
    if (visible && strstr(visible, "MIG-"))
        gpu_restrict_visible_devices(local_rank);
}

void gpu_limit_work_queues(void) {
    /* Each of the default eight work queues takes over 10 ms to create and destroy. The third queue
     * is for the default stream. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "3", 1);
    has_limited_connections = true;
}

/* Only cuDeviceGetUuid_v2 returns a distinct UUID for each MIG slice. */
static void read_slice_uuid(int device, cudaUUID_t *uuid) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*get)(int *, int) = driver ? dlsym(driver, "cuDeviceGet") : nullptr;
    int (*get_uuid)(cudaUUID_t *, int) = driver ? dlsym(driver, "cuDeviceGetUuid_v2") : nullptr;
    int handle = 0;
    if (get && get_uuid && get(&handle, device) == 0)
        get_uuid(uuid, handle);
}

static bool read_identity(int device, struct gpu_identity *gpu) {
    struct cudaDeviceProp properties;
    if (!CUDA(cudaGetDeviceProperties, &properties, device))
        return false;
    const char *slice = strstr(properties.name, " MIG ");
    if (slice)
        read_slice_uuid(device, &properties.uuid);
    char *out = stpcpy(gpu->uuid, slice ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++)
        out += sprintf(out, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                       (unsigned char)properties.uuid.bytes[i]);
    STRING_COPY(gpu->model, properties.name);
    STRING_COPY(gpu->mig_profile, slice ? slice + strlen(" MIG ") : "");
    snprintf(gpu->pci, sizeof gpu->pci, "%04x:%02x:%02x.0", (unsigned)properties.pciDomainID,
             (unsigned)properties.pciBusID, (unsigned)properties.pciDeviceID);
    gpu->memory_bytes = (int64_t)properties.totalGlobalMem;
    return true;
}

enum status gpu_list_devices(struct gpu_list *list, struct error *err) {
    int count = 0, driver = 0;
    *list = cuda.list;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess) {
        cudaDriverGetVersion(&driver);
        cuda_check_result(result, "cudaGetDeviceCount");
        gpu_take_error(err);
        bool absent = (!driver && result != cudaErrorStubLibrary) || result == cudaErrorNoDevice;
        error_set(err, "%s%s", absent ? "" : "CUDA did not start: ",
                  absent && !driver ? "no NVIDIA driver is installed" : cudaGetErrorString(result));
        return absent ? STATUS_MISSING : gpu_get_error_status();
    }
    for (; cuda.list.count < count && cuda.list.count < NODE_GPUS_MAX; cuda.list.count++)
        if (!read_identity(cuda.list.count, &cuda.list.gpus[cuda.list.count]))
            break;
    if (gpu_take_error(err))
        return STATUS_ERROR;
    *list = cuda.list;
    return STATUS_OK;
}

/* Returns 0 for an unsupported attribute. */
static int get_attribute(enum cudaDeviceAttr attribute) {
    int value = 0;
    if (cudaDeviceGetAttribute(&value, attribute, cuda.device) != cudaSuccess)
        cudaGetLastError();
    return value;
}

static void describe_device(struct gpu_record *record, struct gpu_capabilities *capabilities) {
    bool integrated = get_attribute(cudaDevAttrIntegrated);
    /* Double data rate. A MIG slice or an integrated GPU gets only a fraction of this. */
    double peak = 2e3 * get_attribute(cudaDevAttrMemoryClockRate) *
                  get_attribute(cudaDevAttrGlobalMemoryBusWidth) / 8 / 1e9;
    record->memory_peak = peak > 0 && !record->mig_profile[0] && !integrated ? peak : NAN;
    record->cache_bytes = get_attribute(cudaDevAttrL2CacheSize);
    /* PCIe lacks native atomics; NVLink to a Grace or POWER CPU has them. */
    record->host_link = integrated                                            ? LINK_SAME_CHIP
                        : get_attribute(cudaDevAttrHostNativeAtomicSupported) ? LINK_NVLINK
                                                                              : LINK_PCIE;
    capabilities->managed = get_attribute(cudaDevAttrManagedMemory);
    capabilities->has_demand_paging = get_attribute(cudaDevAttrConcurrentManagedAccess);
    capabilities->has_duplex_engines = get_attribute(cudaDevAttrAsyncEngineCount) >= 2;
    int driver_version = 0;
    cudaDriverGetVersion(&driver_version);
    capabilities->has_batch_copy =
        gpu_toolkit_version >= BATCH_COPY_VERSION && driver_version >= BATCH_COPY_VERSION;
    cuda.multiprocessors = get_attribute(cudaDevAttrMultiProcessorCount);
}

static void *start_telemetry(void *record) {
    telemetry_open(record);
    return nullptr;
}

bool gpu_open(int index, struct gpu_record *record, struct gpu_capabilities *capabilities,
              struct error *err) {
    cuda.device = index;
    describe_device(record, capabilities);
    /* Initialising NVML concurrently with context creation hides half of NVML's time. */
    pthread_t thread;
    bool has_thread =
        has_limited_connections && pthread_create(&thread, nullptr, start_telemetry, record) == 0;
    if (!has_thread)
        telemetry_open(record);
    double start = host_get_time();
    if (CUDA(cudaSetDevice, index) &&
        CUDA(cudaMalloc, (void **)&cuda.mismatch, sizeof *cuda.mismatch)) {
        gpu_set_bytes(cuda.mismatch, 0, sizeof *cuda.mismatch);
        gpu_sync_stream(STREAM_MAIN);
    }
    if (has_thread)
        pthread_join(thread, nullptr);
    struct error cause;
    if (gpu_take_error(&cause))
        return error_set(err, "cannot open the GPU: %s", cause.message);
    record->costs[COST_CONTEXT] = has_limited_connections ? NAN : host_get_time() - start;
    return true;
}
