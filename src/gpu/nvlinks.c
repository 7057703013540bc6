/* The GPU's NVLinks, its C2C links to a Grace CPU, and its NVLink fabric. A query that fails leaves
 * the previous value. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "gpu/nvml_library.h"
#include "gpu/telemetry.h"

/* ---- NVLink ---- */

/* 1 or 0; -1 if the GPU does not have the link or does not report it. An idle link of a Blackwell
 * GPU may be in the sleep state, which counts as up. */
static int32_t read_link_state(unsigned link) {
    nvmlEnableState_t state = NVML_FEATURE_DISABLED;
    if (!NVML(nvmlDeviceGetNvLinkState, nvml_device, link, &state))
        return -1;
    return state != NVML_FEATURE_DISABLED ||
           nvml_read_field(NVML_FI_DEV_NVLINK_GET_STATE, link) == NVML_NVLINK_STATE_SLEEP;
}

/* The sum of a link's error counters, or -1. Ampere and Hopper have the first three fields. The
 * others are those that DCGM watches on NVLink 5, except for the count of packets that an earlier
 * hop marked as bad, which is not this link's fault. Older GPUs have a function instead. */
static int64_t read_error_count(unsigned link) {
    static const unsigned fields[] = {NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
                                      NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
                                      NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
                                      NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
                                      NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
                                      NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
                                      NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS,
                                      NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
                                      NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
                                      NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
                                      NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS};
    int64_t sum = nvml_sum_fields(fields, COUNT_OF(fields), link);
    if (sum >= 0)
        return sum;
    for (nvmlNvLinkErrorCounter_t counter = NVML_NVLINK_ERROR_DL_REPLAY;
         counter <= NVML_NVLINK_ERROR_DL_CRC_DATA; counter++) {
        unsigned long long count = 0;
        if (NVML(nvmlDeviceGetNvLinkErrorCounter, nvml_device, link, counter, &count))
            sum = (sum < 0 ? 0 : sum) + (int64_t)count;
    }
    return sum;
}

/* NaN if unsupported. A link without errors reports 15e-255. */
static double read_bit_error_rate(unsigned field, unsigned link) {
    int64_t value = nvml_read_field(field, link);
    if (value < 0)
        return NAN;
    int64_t mantissa = value >> NVML_NVLINK_BER_MANTISSA_SHIFT & NVML_NVLINK_BER_MANTISSA_WIDTH,
            exponent = value >> NVML_NVLINK_BER_EXP_SHIFT & NVML_NVLINK_BER_EXP_WIDTH;
    return exponent == NVML_NVLINK_BER_EXP_WIDTH ? 0
                                                 : (double)mantissa * pow(10, (double)-exponent);
}

static void read_remote_endpoint(unsigned index, struct nvlink *link) {
    nvmlIntNvLinkDeviceType_t type = NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    nvmlPciInfo_t pci;
    if (!NVML(nvmlDeviceGetNvLinkRemoteDeviceType, nvml_device, index, &type))
        return;
    link->far_end = type == NVML_NVLINK_DEVICE_TYPE_GPU      ? FAR_GPU
                    : type == NVML_NVLINK_DEVICE_TYPE_SWITCH ? FAR_SWITCH
                    : type == NVML_NVLINK_DEVICE_TYPE_IBMNPU ? FAR_CPU
                                                             : FAR_UNKNOWN;
    /* A GPU that is not passed through to this virtual machine has all address bits set. */
    if (link->far_end == FAR_GPU &&
        NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2, nvml_device, index, &pci) &&
        pci.domain <= 0xfffff && pci.device < 32)
        snprintf(link->far_pci, sizeof link->far_pci, "%04x:%02x:%02x.0", pci.domain,
                 pci.bus & 0xff, pci.device);
}

/* The payload rate in GB/s, or NaN. NVML reports the signalling rate, which from 25 GB/s includes
 * the line code (25.781, 26.562, 53.125); the payload rate is the multiple of 25 below it. */
static double read_payload_rate(unsigned link) {
    int64_t megabytes = nvml_read_field(NVML_FI_DEV_NVLINK_GET_SPEED, link);
    if (megabytes <= 0)
        megabytes = nvml_read_field(NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, link);
    double rate = (double)megabytes / 1e3, payload_rate = 25 * floor(rate / 25);
    return rate <= 0 ? NAN : rate < 1.1 * payload_rate ? payload_rate : rate;
}

static void enumerate_links(struct nvlinks *nvlinks) {
    for (unsigned i = 0; i < NVLINKS_MAX; i++) {
        struct nvlink *link = &nvlinks->links[i];
        link->up = read_link_state(i);
        nvlinks->count = link->up < 0 ? nvlinks->count : (int32_t)i + 1;
        if (link->up == 1)
            read_remote_endpoint(i, link);
        if (link->up == 1 && isnan(nvlinks->rate))
            nvlinks->rate = read_payload_rate(i);
    }
}

/* A link that was down in any sample stays down in the record. */
static void update_links(struct nvlinks *nvlinks, bool is_first_read) {
    for (unsigned i = 0; (int32_t)i < nvlinks->count; i++) {
        struct nvlink *link = &nvlinks->links[i];
        if (link->up != 1)
            continue;
        nvml_update_counter(read_error_count(i), &link->last_error_reading, &link->errors);
        if (is_first_read || !isnan(nvlinks->bit_error_rate))
            nvlinks->bit_error_rate =
                fmax(nvlinks->bit_error_rate,
                     fmax(read_bit_error_rate(NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER, i),
                          read_bit_error_rate(NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER, i)));
        if (!is_first_read && read_link_state(i) == 0)
            link->up = 0;
    }
}

/* ---- C2C ---- */

static void read_c2c_errors(struct nvlinks *nvlinks) {
    static const unsigned fields[] = {NVML_FI_DEV_C2C_LINK_ERROR_INTR,
                                      NVML_FI_DEV_C2C_LINK_ERROR_REPLAY,
                                      NVML_FI_DEV_C2C_LINK_ERROR_REPLAY_B2B};
    int64_t total = -1;
    for (unsigned i = 0; (int32_t)i < nvlinks->c2c_links; i++) {
        int64_t count = nvml_sum_fields(fields, COUNT_OF(fields), i);
        total = count < 0 ? total : (total < 0 ? 0 : total) + count;
    }
    nvml_update_counter(total, &nvlinks->last_c2c_error_reading, &nvlinks->c2c_errors);
}

static void read_c2c_links(struct nvlinks *nvlinks) {
    int64_t count = nvml_read_field(NVML_FI_DEV_C2C_LINK_COUNT, 0), megabytes = 0;
    int32_t up_count = 0;
    if (count <= 0 || count > NVLINKS_MAX)
        return;
    for (unsigned i = 0; i < count; i++) {
        int64_t status = nvml_read_field(NVML_FI_DEV_C2C_LINK_GET_STATUS, i),
                rate = status == 1 ? nvml_read_field(NVML_FI_DEV_C2C_LINK_GET_MAX_BW, i) : 0;
        if (status < 0 || rate < 0)
            return;
        up_count += status == 1;
        megabytes += rate;
    }
    nvlinks->c2c_links = (int32_t)count;
    nvlinks->c2c_links_up = up_count;
    nvlinks->c2c_rate = megabytes ? (double)megabytes / 1e3 : NAN;
    read_c2c_errors(nvlinks);
}

/* ---- Fabric ---- */

/* Version 3 of the structure adds the health summary to version 2, which adds the health mask to
 * the unversioned one. A driver rejects versions that are newer than itself. */
static bool query_fabric(nvmlGpuFabricInfoV_t *info) {
    static const unsigned versions[] = {nvmlGpuFabricInfo_v3, nvmlGpuFabricInfo_v2};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        *info = (nvmlGpuFabricInfoV_t){.version = versions[i]};
        if (NVML(nvmlDeviceGetGpuFabricInfoV, nvml_device, info))
            return true;
    }
    nvmlGpuFabricInfo_t unversioned;
    if (!NVML(nvmlDeviceGetGpuFabricInfo, nvml_device, &unversioned))
        return false;
    *info = (nvmlGpuFabricInfoV_t){.status = unversioned.status, .state = unversioned.state};
    return true;
}

#define HEALTH_FIELD(mask, name)                                                                   \
    ((mask) >> NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_##name & NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_##name)
#define HAS_HEALTH_FLAG(mask, name)                                                                \
    (HEALTH_FIELD(mask, name) == NVML_GPU_FABRIC_HEALTH_MASK_##name##_TRUE)

static enum fabric get_fabric_state(const nvmlGpuFabricInfoV_t *info) {
    unsigned mask = info->healthMask;
    if (info->state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED)
        return FABRIC_NONE;
    if (info->state != NVML_GPU_FABRIC_STATE_COMPLETED)
        return FABRIC_STARTING;
    if (info->status != NVML_SUCCESS)
        return FABRIC_FAILED;
    if (HEALTH_FIELD(mask, INCORRECT_CONFIGURATION) >
        NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE)
        return FABRIC_MISCONFIGURED;
    if (HAS_HEALTH_FLAG(mask, ROUTE_UNHEALTHY) ||
        info->healthSummary == NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY)
        return FABRIC_UNHEALTHY;
    if (HAS_HEALTH_FLAG(mask, DEGRADED_BW) ||
        info->healthSummary == NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY)
        return FABRIC_DEGRADED;
    if (HAS_HEALTH_FLAG(mask, ROUTE_RECOVERY) || HAS_HEALTH_FLAG(mask, ACCESS_TIMEOUT_RECOVERY))
        return FABRIC_RECOVERING;
    return FABRIC_READY;
}

/* The cluster UUID is zero unless the fabric spans several nodes. */
static void store_clique(const nvmlGpuFabricInfoV_t *info, struct nvlinks *nvlinks) {
    static const unsigned char zero_uuid[sizeof info->clusterUuid];
    if (memcmp(info->clusterUuid, zero_uuid, sizeof zero_uuid) == 0)
        return;
    char *end = nvlinks->fabric_clique;
    for (size_t i = 0; i < sizeof info->clusterUuid; i++)
        end += sprintf(end, "%02x", info->clusterUuid[i]);
    sprintf(end, ".%u", info->cliqueId);
}

static void read_fabric(struct nvlinks *nvlinks) {
    nvmlGpuFabricInfoV_t info;
    if (!query_fabric(&info))
        return;
    nvlinks->fabric = get_fabric_state(&info);
    if (info.state == NVML_GPU_FABRIC_STATE_COMPLETED)
        store_clique(&info, nvlinks);
}

/* Queries that the GPU did not support at this process's first read are not repeated. */
void nvlinks_read(struct nvlinks *nvlinks) {
    static bool is_repeated;
    bool is_first_read = !is_repeated && nvlinks->count < 0;
    if (is_first_read)
        enumerate_links(nvlinks);
    update_links(nvlinks, is_first_read);
    if (!is_repeated || nvlinks->c2c_links > 0)
        read_c2c_links(nvlinks);
    if (!is_repeated || nvlinks->fabric > FABRIC_NONE)
        read_fabric(nvlinks);
    is_repeated = true;
}
