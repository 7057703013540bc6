/* Compares the program's declarations of NVML with NVIDIA's nvml.h. */
#include <stddef.h>

#include "base/alloc.h"
#include "unit/check.h"

#define ABI_VALUES                                                                                 \
    NVML_SUCCESS, NVML_ERROR_UNINITIALIZED, NVML_ERROR_INVALID_ARGUMENT, NVML_ERROR_NOT_SUPPORTED, \
        NVML_ERROR_NOT_FOUND, NVML_ERROR_INSUFFICIENT_SIZE, NVML_ERROR_TIMEOUT,                    \
        NVML_FEATURE_DISABLED, NVML_FEATURE_ENABLED, NVML_CLOCK_SM, NVML_CLOCK_MEM,                \
        NVML_TEMPERATURE_GPU, NVML_P2P_CAPS_INDEX_NVLINK, NVML_P2P_STATUS_OK,                      \
        NVML_P2P_STATUS_NOT_SUPPORTED, NVML_VOLATILE_ECC, NVML_MEMORY_ERROR_TYPE_CORRECTED,        \
        NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_NVLINK_DEVICE_TYPE_GPU,                           \
        NVML_NVLINK_DEVICE_TYPE_IBMNPU, NVML_NVLINK_DEVICE_TYPE_SWITCH,                            \
        NVML_NVLINK_DEVICE_TYPE_UNKNOWN, NVML_NVLINK_ERROR_DL_REPLAY,                              \
        NVML_NVLINK_ERROR_DL_CRC_DATA, nvmlClocksThrottleReasonSwPowerCap,                         \
        nvmlClocksThrottleReasonHwSlowdown, nvmlClocksThrottleReasonSwThermalSlowdown,             \
        nvmlClocksThrottleReasonHwThermalSlowdown, nvmlClocksThrottleReasonHwPowerBrakeSlowdown,   \
        nvmlEventTypeXidCriticalError, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED,                        \
        NVML_GPU_FABRIC_STATE_COMPLETED, NVML_NVLINK_STATE_SLEEP, NVML_FI_DEV_MEMORY_TEMP,         \
        NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,                  \
        NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, NVML_FI_DEV_NVLINK_ERROR_DL_CRC,                     \
        NVML_FI_DEV_NVLINK_GET_SPEED, NVML_FI_DEV_NVLINK_GET_STATE, NVML_FI_DEV_C2C_LINK_COUNT,    \
        NVML_FI_DEV_C2C_LINK_GET_STATUS, NVML_FI_DEV_C2C_LINK_GET_MAX_BW,                          \
        NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,        \
        NVML_VALUE_TYPE_UNSIGNED_INT, NVML_VALUE_TYPE_UNSIGNED_LONG,                               \
        NVML_VALUE_TYPE_UNSIGNED_LONG_LONG, NVML_ERROR_ARGUMENT_VERSION_MISMATCH,                  \
        nvmlGpuFabricInfo_v2, nvmlGpuFabricInfo_v3, NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW, \
        NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_DEGRADED_BW,                                             \
        NVML_GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_TRUE,                                              \
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY,                                          \
        NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_ROUTE_RECOVERY,                                          \
        NVML_GPU_FABRIC_HEALTH_MASK_ROUTE_RECOVERY_TRUE,                                           \
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY,                                         \
        NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_ROUTE_UNHEALTHY,                                         \
        NVML_GPU_FABRIC_HEALTH_MASK_ROUTE_UNHEALTHY_TRUE,                                          \
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY,                                 \
        NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_ACCESS_TIMEOUT_RECOVERY,                                 \
        NVML_GPU_FABRIC_HEALTH_MASK_ACCESS_TIMEOUT_RECOVERY_TRUE,                                  \
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION,                                 \
        NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION,                                 \
        NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE,                                  \
        NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY, NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY, \
        NVML_GPU_RECOVERY_ACTION_NONE, NVML_GPU_RECOVERY_ACTION_GPU_RESET,                         \
        NVML_GPU_RECOVERY_ACTION_NODE_REBOOT, NVML_GPU_RECOVERY_ACTION_DRAIN_P2P,                  \
        NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET, NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN,    \
        NVML_GPU_RECOVERY_ACTION_BUS_RESET, NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT,                \
        NVML_NVLINK_BER_MANTISSA_SHIFT, NVML_NVLINK_BER_MANTISSA_WIDTH, NVML_NVLINK_BER_EXP_SHIFT, \
        NVML_NVLINK_BER_EXP_WIDTH, NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,               \
        NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,                                            \
        NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS,                                               \
        NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,                                      \
        NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS, NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER,         \
        NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS, NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER,               \
        NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_C2C_LINK_ERROR_INTR,                      \
        NVML_FI_DEV_C2C_LINK_ERROR_REPLAY, NVML_FI_DEV_C2C_LINK_ERROR_REPLAY_B2B,                  \
        sizeof(nvmlGpuFabricInfoV_t), offsetof(nvmlGpuFabricInfoV_t, clusterUuid),                 \
        offsetof(nvmlGpuFabricInfoV_t, status), offsetof(nvmlGpuFabricInfoV_t, cliqueId),          \
        offsetof(nvmlGpuFabricInfoV_t, state), offsetof(nvmlGpuFabricInfoV_t, healthMask),         \
        offsetof(nvmlGpuFabricInfoV_t, healthSummary), sizeof(nvmlUnrepairableMemoryStatus_v1_t),  \
        sizeof(nvmlPciInfo_t), offsetof(nvmlPciInfo_t, domain), offsetof(nvmlPciInfo_t, bus),      \
        offsetof(nvmlPciInfo_t, device), sizeof(nvmlEventData_t),                                  \
        offsetof(nvmlEventData_t, eventType), offsetof(nvmlEventData_t, eventData),                \
        sizeof(nvmlGpuFabricInfo_t), offsetof(nvmlGpuFabricInfo_t, status),                        \
        offsetof(nvmlGpuFabricInfo_t, state), sizeof(nvmlFieldValue_t),                            \
        offsetof(nvmlFieldValue_t, scopeId), offsetof(nvmlFieldValue_t, valueType),                \
        offsetof(nvmlFieldValue_t, nvmlReturn), offsetof(nvmlFieldValue_t, value)

/* Included in function scope, so that nvml.h can declare the same names afterwards. */
static long long get_local_value(size_t index) {
#include "gpu/nvml_types.h"
    const long long values[] = {ABI_VALUES};
    return values[index];
}

#include <nvml.h>

/* A prototype that differs from NVIDIA's is a compile error. */
#include "gpu/nvml_calls.h"

int main(void) {
    const long long values[] = {ABI_VALUES};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (!CHECK(get_local_value(i) == values[i]))
            fprintf(stderr, "value %zu is %lld in nvml.h and %lld in nvml_types.h\n", i, values[i],
                    get_local_value(i));
    return check_report_results();
}
