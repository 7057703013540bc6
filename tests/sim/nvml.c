/* Simulated NVML. A device handle points to a `struct sim_gpu`. Counters grow when the worker
 * starts sampling, so only a second read shows the growth. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/alloc.h"
#include "gpu/nvml_calls.h"
#include "network.h"

#define NVML(...) EXPORTED("libnvidia-ml.so.1", nvmlReturn_t, __VA_ARGS__)
/* These define a function that returns a number or a string. The expression may use `gpu`. */
#define NUMBER_QUERY(function, type, expression)                                                   \
    NVML(function, nvmlDevice_t device, typeof(type) *result) {                                    \
        const struct sim_gpu *gpu = get_gpu(device);                                               \
        *result = (type)(expression);                                                              \
        return gpu ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;                                   \
    }
#define STRING_QUERY(function, ...)                                                                \
    NVML(function, nvmlDevice_t device, char *buffer, unsigned size) {                             \
        const struct sim_gpu *gpu = get_gpu(device);                                               \
        return gpu && snprintf(buffer, size, __VA_ARGS__) < (int)size                              \
                   ? NVML_SUCCESS                                                                  \
                   : NVML_ERROR_INSUFFICIENT_SIZE;                                                 \
    }

enum { SM_MHZ = 1800, MEMORY_MHZ = 2000, C2C_MEGABYTES = 44712 };
/* A counter's value before the run. */
enum { INITIAL_ERROR_COUNT = 17 };

static bool is_initialized;

static const struct sim_gpu *get_gpu(nvmlDevice_t device) {
    return (const void *)device;
}

static bool has_fault(const struct sim_gpu *gpu, enum fault kind) {
    return sim_has_fault(gpu, kind, sim.activity.mode);
}

static unsigned get_counter_growth(const struct sim_gpu *gpu, enum fault kind, unsigned growth) {
    return sim.has_sampled && has_fault(gpu, kind) ? growth : 0;
}

static int get_power_limit(const struct sim_gpu *gpu) {
    return sim_get_fault_value_or(gpu, FAULT_WATTS, gpu->model->watts);
}

static nvmlReturn_t succeed_if(bool is_supported) {
    return is_supported ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* ---- Enumeration: by device file permissions, regardless of CUDA_VISIBLE_DEVICES ---- */

NVML(nvmlInitWithFlags, unsigned flags) {
    is_initialized = true;
    return flags ? NVML_ERROR_INVALID_ARGUMENT : NVML_SUCCESS;
}

/* The index among the accessible cards, or -1. With nullptr, their count. */
static int get_nvml_index(const struct sim_gpu *gpu) {
    int card_count = 0;
    for (int i = 0; i < sim.present_count; i++) {
        if (gpu && strcmp(sim.present[i]->pci, gpu->pci) == 0)
            return card_count;
        card_count +=
            i + 1 == sim.present_count || strcmp(sim.present[i]->pci, sim.present[i + 1]->pci) != 0;
    }
    return gpu ? -1 : card_count;
}

NVML(nvmlDeviceGetCount_v2, unsigned *count) {
    *count = (unsigned)get_nvml_index(nullptr);
    return is_initialized ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

NVML(nvmlDeviceGetHandleByPciBusId_v2, const char *pci, nvmlDevice_t *device) {
    const struct sim_gpu *found = sim_find_gpu(pci);
    if (!is_initialized)
        return NVML_ERROR_UNINITIALIZED;
    if (!found || get_nvml_index(found) < 0 || found->model->host_link == LINK_SAME_CHIP ||
        has_fault(sim.queried_gpu, FAULT_NONVML) ||
        (found != sim.queried_gpu && has_fault(sim.queried_gpu, FAULT_FENCED)))
        return NVML_ERROR_NOT_FOUND;
    *device = (void *)found;
    return NVML_SUCCESS;
}

NVML(nvmlSystemGetDriverVersion, char *buffer, unsigned size) {
    snprintf(buffer, size, "%s", sim.queried_gpu->driver);
    return NVML_SUCCESS;
}

NUMBER_QUERY(nvmlDeviceGetIndex, unsigned, get_nvml_index(gpu))
NUMBER_QUERY(nvmlDeviceGetModuleId, unsigned, gpu->position + 1)
NUMBER_QUERY(nvmlDeviceGetEnforcedPowerLimit, unsigned, 1000 * get_power_limit(gpu))
STRING_QUERY(nvmlDeviceGetSerial, "SIM%010" PRIu64 "%.2s", gpu->origin % 10000000000, gpu->pci + 5)
STRING_QUERY(nvmlDeviceGetVbiosVersion, "%s", gpu->vbios)
STRING_QUERY(nvmlDeviceGetBoardPartNumber, "simulated-%s", gpu->model->key)

/* ---- Telemetry ---- */

NVML(nvmlDeviceGetComputeRunningProcesses_v3, nvmlDevice_t device, unsigned *count,
     nvmlProcessInfo_t *list) {
    *count = (unsigned)sim.activity.sharing_rank_count + has_fault(get_gpu(device), FAULT_BUSY);
    return list ? NVML_ERROR_NOT_SUPPORTED : NVML_ERROR_INSUFFICIENT_SIZE;
}

NVML(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDevice_t device, unsigned *count,
     nvmlProcessInfo_t *list) {
    (void)device, (void)list;
    *count = 0;
    return NVML_SUCCESS;
}

/* The maximum is the card's, even in a narrow slot. */
NUMBER_QUERY(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, gpu->model->gen)
NUMBER_QUERY(nvmlDeviceGetMaxPcieLinkWidth, unsigned, gpu->model->width)
NUMBER_QUERY(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, sim_get_current_link(gpu, 0).gen)
NUMBER_QUERY(nvmlDeviceGetCurrPcieLinkWidth, unsigned, sim_get_current_link(gpu, 0).width)
NUMBER_QUERY(nvmlDeviceGetPcieReplayCounter, unsigned,
             INITIAL_ERROR_COUNT + get_counter_growth(gpu, FAULT_REPLAYS, 4000))

static struct sim_state get_state(const struct sim_gpu *gpu) {
    struct sim_state state = {.clock_ratio = 1, .power_ratio = 0.4, .degrees = 41};
    if (has_fault(gpu, FAULT_THROTTLE))
        return (struct sim_state){0.5, 0.4, 92, nvmlClocksThrottleReasonHwThermalSlowdown};
    sim_soak_get_state(&state);
    return state;
}

NUMBER_QUERY(nvmlDeviceGetPowerUsage, unsigned,
             1000 * get_state(gpu).power_ratio * get_power_limit(gpu))
NUMBER_QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, get_state(gpu).reasons)

NVML(nvmlDeviceGetMaxClockInfo, nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz) {
    (void)device;
    *mhz = clock == NVML_CLOCK_SM ? SM_MHZ : MEMORY_MHZ;
    return NVML_SUCCESS;
}

NVML(nvmlDeviceGetClockInfo, nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz) {
    nvmlDeviceGetMaxClockInfo(device, clock, mhz);
    if (clock == NVML_CLOCK_SM)
        *mhz = (unsigned)(*mhz * get_state(get_gpu(device)).clock_ratio);
    return NVML_SUCCESS;
}

NVML(nvmlDeviceGetTemperature, nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
     unsigned *degrees) {
    *degrees = (unsigned)get_state(get_gpu(device)).degrees;
    return succeed_if(sensor == NVML_TEMPERATURE_GPU);
}

/* ---- NVLink ---- */

static bool has_link(const struct sim_gpu *gpu, unsigned link) {
    return link < (unsigned)gpu->model->nvlinks.count && !has_fault(gpu, FAULT_VM);
}

static bool is_up(const struct sim_gpu *gpu, unsigned link) {
    return has_link(gpu, link) && sim_nvlink_is_up(gpu, (int)link);
}

NVML(nvmlDeviceGetP2PStatus, nvmlDevice_t device, nvmlDevice_t peer,
     nvmlGpuP2PCapsIndex_t capability, nvmlGpuP2PStatus_t *status) {
    *status = sim_get_peer_link(get_gpu(device), get_gpu(peer)) == LINK_NVLINK
                  ? NVML_P2P_STATUS_OK
                  : NVML_P2P_STATUS_NOT_SUPPORTED;
    return succeed_if(capability == NVML_P2P_CAPS_INDEX_NVLINK);
}

NVML(nvmlDeviceGetNvLinkState, nvmlDevice_t device, unsigned link, nvmlEnableState_t *state) {
    *state = is_up(get_gpu(device), link) ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return succeed_if(has_link(get_gpu(device), link));
}

/* No real board has more than four GPUs in a quad mesh, so larger nodes report an unknown remote
 * type. */
NVML(nvmlDeviceGetNvLinkRemoteDeviceType, nvmlDevice_t device, unsigned link,
     nvmlIntNvLinkDeviceType_t *type) {
    enum nvlink_topology topology = get_gpu(device)->model->nvlinks.topology;
    *type = topology == NVLINK_TOPOLOGY_SWITCH ? NVML_NVLINK_DEVICE_TYPE_SWITCH
            : topology == NVLINK_TOPOLOGY_QUAD_MESH && sim.node_gpu_count > 4
                ? NVML_NVLINK_DEVICE_TYPE_UNKNOWN
                : NVML_NVLINK_DEVICE_TYPE_GPU;
    return succeed_if(is_up(get_gpu(device), link));
}

NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2, nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    int remote = is_up(get_gpu(device), link) ? sim_get_nvlink_remote(get_gpu(device), (int)link)
                                              : REMOTE_NONE;
    *pci = (nvmlPciInfo_t){.domain = SIM_DOMAIN, .bus = (unsigned)remote};
    return succeed_if(remote >= 0);
}

/* All errors occur on link 0. */
static unsigned count_link_errors(const struct sim_gpu *gpu, unsigned link,
                                  bool is_packet_counter) {
    return INITIAL_ERROR_COUNT +
           (link == 0 && is_packet_counter ? get_counter_growth(gpu, FAULT_NVLINK_ERRORS, 250) : 0);
}

NVML(nvmlDeviceGetNvLinkErrorCounter, nvmlDevice_t device, unsigned link,
     nvmlNvLinkErrorCounter_t counter, unsigned long long *count) {
    *count = count_link_errors(get_gpu(device), link, counter == NVML_NVLINK_ERROR_DL_CRC_DATA);
    return succeed_if(is_up(get_gpu(device), link) &&
                      get_gpu(device)->model->family == BEFORE_AMPERE);
}

/* A link without errors reports 15e-255. */
static int64_t encode_bit_error_rate(const struct sim_gpu *gpu, unsigned link) {
    if (link || !has_fault(gpu, FAULT_NVLINK_BER))
        return 15 << NVML_NVLINK_BER_MANTISSA_SHIFT | 255;
    return 1 << NVML_NVLINK_BER_MANTISSA_SHIFT | sim_get_fault_value_or(gpu, FAULT_NVLINK_BER, 0);
}

/* -1 if the GPU does not support the field. */
static int64_t get_field_value(const struct sim_gpu *gpu, unsigned field, unsigned link) {
    const struct model *model = gpu->model;
    int64_t errors =
        !is_up(gpu, link)
            ? -1
            : (int64_t)count_link_errors(gpu, link,
                                         field == NVML_FI_DEV_NVLINK_ERROR_DL_CRC ||
                                             field == NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS);
    bool has_c2c = model->host_link == LINK_NVLINK && link < C2C_LINKS;
    switch (field) {
    case NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON:
        return is_up(gpu, link) && model->family == BEFORE_AMPERE ? model->nvlinks.wire_rate_mb
                                                                  : -1;
    case NVML_FI_DEV_NVLINK_GET_SPEED:
        return is_up(gpu, link) && model->family != BEFORE_AMPERE ? model->nvlinks.wire_rate_mb
                                                                  : -1;
    case NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY:
    case NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY:
    case NVML_FI_DEV_NVLINK_ERROR_DL_CRC:
        return model->family == AMPERE_TO_HOPPER ? errors : -1;
    case NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS:
    case NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS:
    case NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS:
    case NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS:
    case NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS:
    case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS:
    case NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS:
        return model->family == BLACKWELL ? errors : -1;
    case NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS:
        return model->family == BLACKWELL && errors >= 0
                   ? errors + (link ? 0 : get_counter_growth(gpu, FAULT_NVLINK_SYMBOL_ERRORS, 40))
                   : -1;
    case NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER:
    case NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER:
        return model->family == BLACKWELL && errors >= 0 ? encode_bit_error_rate(gpu, link) : -1;
    case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
        return sim_get_fault_value_or(gpu, FAULT_RECOVERY, NVML_GPU_RECOVERY_ACTION_NONE);
    case NVML_FI_DEV_C2C_LINK_ERROR_INTR:
    case NVML_FI_DEV_C2C_LINK_ERROR_REPLAY:
    case NVML_FI_DEV_C2C_LINK_ERROR_REPLAY_B2B:
        return has_c2c ? INITIAL_ERROR_COUNT +
                             (int64_t)get_counter_growth(gpu, FAULT_C2C_ERRORS, link == 0 ? 10 : 0)
                       : -1;
    case NVML_FI_DEV_MEMORY_TEMP:
        return (int64_t)get_state(gpu).degrees + 4;
    case NVML_FI_DEV_C2C_LINK_COUNT:
        return has_c2c ? C2C_LINKS : -1;
    case NVML_FI_DEV_C2C_LINK_GET_STATUS:
        return has_c2c ? (int)link >= sim_get_fault_value_or(gpu, FAULT_C2C_DOWN, 0) : -1;
    case NVML_FI_DEV_C2C_LINK_GET_MAX_BW:
        return has_c2c ? C2C_MEGABYTES : -1;
    default:
        return -1;
    }
}

NVML(nvmlDeviceGetFieldValues, nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        int64_t value = get_field_value(get_gpu(device), field->fieldId, field->scopeId);
        field->nvmlReturn = succeed_if(value >= 0);
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = (unsigned long long)value;
    }
    return NVML_SUCCESS;
}

/* GPUs from Hopper on, which have 18 links, register with the NVSwitch fabric. */
NVML(nvmlDeviceGetGpuFabricInfo, nvmlDevice_t device, nvmlGpuFabricInfo_t *fabric) {
    const struct sim_gpu *gpu = get_gpu(device);
    bool is_failed = has_fault(gpu, FAULT_FABRIC),
         has_fabric = gpu->model->nvlinks.topology == NVLINK_TOPOLOGY_SWITCH && has_link(gpu, 17);
    *fabric = (nvmlGpuFabricInfo_t){.status = is_failed ? NVML_ERROR_TIMEOUT : NVML_SUCCESS,
                                    .state = is_failed || has_fabric
                                                 ? NVML_GPU_FABRIC_STATE_COMPLETED
                                                 : NVML_GPU_FABRIC_STATE_NOT_SUPPORTED};
    return NVML_SUCCESS;
}

/* Each two-bit flag is 1 for true and 2 for false. */
static unsigned get_fabric_health_mask(const struct sim_gpu *gpu) {
    const unsigned no_partition = 4;
    return (2U - has_fault(gpu, FAULT_FABRIC_DEGRADED))
               << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW |
           (2U - has_fault(gpu, FAULT_FABRIC_RECOVERING))
               << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY |
           (2U - has_fault(gpu, FAULT_FABRIC_UNHEALTHY))
               << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY |
           2U << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY |
           (has_fault(gpu, FAULT_FABRIC_MISCONFIGURED)
                ? no_partition
                : NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE)
               << NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION;
}

/* Blackwell's driver accepts version 3 of the structure, and older drivers only version 2. All
 * `mnnvl` nodes are in one clique. */
NVML(nvmlDeviceGetGpuFabricInfoV, nvmlDevice_t device, nvmlGpuFabricInfoV_t *fabric) {
    const struct sim_gpu *gpu = get_gpu(device);
    nvmlGpuFabricInfo_t registration;
    if (fabric->version != nvmlGpuFabricInfo_v2 &&
        (fabric->version != nvmlGpuFabricInfo_v3 || gpu->model->family != BLACKWELL))
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlDeviceGetGpuFabricInfo(device, &registration);
    fabric->state = registration.state;
    fabric->status = registration.status;
    fabric->healthMask = get_fabric_health_mask(gpu);
    fabric->cliqueId = 1;
    memset(fabric->clusterUuid, sim_find_node_fault(gpu, FAULT_MNNVL) ? 0x51 : 0,
           sizeof fabric->clusterUuid);
    return NVML_SUCCESS;
}

/* ---- Health ---- */

NVML(nvmlDeviceGetUnrepairableMemoryFlag_v1, nvmlDevice_t device,
     nvmlUnrepairableMemoryStatus_v1_t *status) {
    status->bUnrepairableMemory = has_fault(get_gpu(device), FAULT_UNREPAIRABLE);
    return succeed_if(get_gpu(device)->model->family != BEFORE_AMPERE);
}

NVML(nvmlDeviceGetTotalEccErrors, nvmlDevice_t device, nvmlMemoryErrorType_t type,
     nvmlEccCounterType_t counter_type, unsigned long long *count) {
    *count = type == NVML_MEMORY_ERROR_TYPE_CORRECTED
                 ? get_counter_growth(get_gpu(device), FAULT_ECC_CORRECTED, 5)
                 : get_counter_growth(get_gpu(device), FAULT_ECC, 2);
    return succeed_if(counter_type == NVML_VOLATILE_ECC);
}

NVML(nvmlDeviceGetRemappedRows, nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
     unsigned *pending, unsigned *failed) {
    *corrected = 0;
    *uncorrected = *pending = has_fault(get_gpu(device), FAULT_REMAP_PENDING);
    *failed = has_fault(get_gpu(device), FAULT_REMAP_FAILED);
    return succeed_if(get_gpu(device)->model->family != BEFORE_AMPERE);
}

NVML(nvmlDeviceGetRetiredPagesPendingStatus, nvmlDevice_t device, nvmlEnableState_t *pending) {
    *pending = has_fault(get_gpu(device), FAULT_REMAP_PENDING) ? NVML_FEATURE_ENABLED
                                                               : NVML_FEATURE_DISABLED;
    return succeed_if(get_gpu(device)->model->family == BEFORE_AMPERE);
}

/* Events are dropped unless an event set is registered. */
static struct nvmlEventSet_st {
    bool is_registered;
    atomic_uint raised_count, delivered_count;
    unsigned xids[2 * LINE_FAULTS_MAX]; /* a ring buffer */
} events;

/* Without `xid_fatal` or `xid_nonfatal`, the kernel log is unreadable, as it is for most users. */
static void log_xid_subcode(const struct sim_gpu *gpu, unsigned xid) {
    bool is_fatal = has_fault(gpu, FAULT_XID_FATAL);
    unsigned subcode = (unsigned)sim_get_fault_value_or(gpu, FAULT_XID_FATAL, 0);
    if (is_fatal || has_fault(gpu, FAULT_XID_NONFATAL))
        sim_log_kernel_message(string_format(
            "NVRM: Xid (PCI:%.10s): %u, SIMULATED %s XC0 i0 Link 00 (0x%08x 0x00000000)", gpu->pci,
            xid, is_fatal ? "Fatal" : "Nonfatal", subcode << 20));
}

void sim_raise_xid(unsigned xid) {
    log_xid_subcode(sim.open_gpu, xid);
    if (events.is_registered) {
        events.xids[events.raised_count % COUNT_OF(events.xids)] = xid;
        events.raised_count++;
    }
}

NVML(nvmlEventSetCreate, nvmlEventSet_t *set) {
    *set = &events;
    return NVML_SUCCESS;
}

NVML(nvmlDeviceRegisterEvents, nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    set->is_registered = device && types == nvmlEventTypeXidCriticalError;
    return succeed_if(set->is_registered);
}

/* Returns at once, since no event can occur while the worker waits. */
NVML(nvmlEventSetWait_v2, nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
    (void)milliseconds;
    if (set->delivered_count == set->raised_count)
        return NVML_ERROR_TIMEOUT;
    *event =
        (nvmlEventData_t){.eventType = nvmlEventTypeXidCriticalError,
                          .eventData = set->xids[set->delivered_count++ % COUNT_OF(set->xids)]};
    return NVML_SUCCESS;
}
