/* Samples clocks, temperature, power and the host link under load, and sequences the other queries.
 */
#include "gpu/telemetry.h"

#include <math.h>

#include "gpu/gpu.h"
#include "gpu/nvml_library.h"
#include "gpu/pcie.h"

enum {
    SLOWDOWN_REASONS =
        nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonSwThermalSlowdown |
        nvmlClocksThrottleReasonHwThermalSlowdown | nvmlClocksThrottleReasonHwPowerBrakeSlowdown
};

static struct pcie_link make_pcie_link(int64_t gen, int64_t width) {
    return (struct pcie_link){gen > 0 ? (int32_t)gen : 0, width > 0 ? (int32_t)width : 0};
}

void telemetry_open(struct gpu_record *record) {
    struct telemetry *telemetry = &record->telemetry;
    nvml_open(record->pci);
    health_watch_xids(record);
    identity_read(record);
    /* An integrated GPU's PCI address may belong to another device. */
    if (record->host_link != LINK_SAME_CHIP)
        pcie_open_path(record,
                       make_pcie_link(NVML_NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, nvml_device),
                                      NVML_NUMBER(nvmlDeviceGetMaxPcieLinkWidth, nvml_device)));

    telemetry->sm_mhz_max =
        (int32_t)NVML_NUMBER(nvmlDeviceGetMaxClockInfo, nvml_device, NVML_CLOCK_SM);
    telemetry->memory_mhz_max =
        (int32_t)NVML_NUMBER(nvmlDeviceGetMaxClockInfo, nvml_device, NVML_CLOCK_MEM);
    gpu_read_health(record, false);
}

void gpu_read_health(struct gpu_record *record, bool after_error) {
    health_read(record, after_error);
    nvlinks_read(&record->nvlinks);
    nvml_update_counter(NVML_NUMBER(nvmlDeviceGetPcieReplayCounter, nvml_device),
                        &record->health.last_replay_reading, &record->telemetry.replays);
}

void gpu_sample_host_link(struct gpu_record *record, double rate) {
    if (record->host_link != LINK_SAME_CHIP)
        pcie_sample_path(
            record,
            make_pcie_link(NVML_NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, nvml_device),
                           NVML_NUMBER(nvmlDeviceGetCurrPcieLinkWidth, nvml_device)),
            record->host_link == LINK_PCIE ? rate : 0);
}

static double get_clock_deficit(int32_t mhz, int32_t max_mhz) {
    return mhz > 0 && max_mhz > mhz ? 1 - (double)mhz / max_mhz : 0;
}

/* Orders samples by throttling: a thermal or hardware slowdown scores 2, the power cap 1, and the
 * relative clock deficit is added to break ties. */
static double get_throttle_score(const struct telemetry *telemetry) {
    int64_t reasons = telemetry->throttle_reasons > 0 ? telemetry->throttle_reasons : 0;
    return (reasons & SLOWDOWN_REASONS                     ? 2
            : reasons & nvmlClocksThrottleReasonSwPowerCap ? 1
                                                           : 0) +
           fmax(get_clock_deficit(telemetry->sm_mhz, telemetry->sm_mhz_max),
                get_clock_deficit(telemetry->memory_mhz, telemetry->memory_mhz_max));
}

static float convert_to_aux(int64_t number) {
    return number < 0 ? NAN : (float)number;
}

static void read_clocks(struct telemetry *worst, float aux_metrics[AUX_COUNT]) {
    struct telemetry current = *worst;
    unsigned long long reasons = 0;
    current.throttle_reasons =
        NVML(nvmlDeviceGetCurrentClocksThrottleReasons, nvml_device, &reasons) ? (int64_t)reasons
                                                                               : -1;
    current.sm_mhz = (int32_t)NVML_NUMBER(nvmlDeviceGetClockInfo, nvml_device, NVML_CLOCK_SM);
    current.memory_mhz = (int32_t)NVML_NUMBER(nvmlDeviceGetClockInfo, nvml_device, NVML_CLOCK_MEM);
    current.temperature =
        (int32_t)NVML_NUMBER(nvmlDeviceGetTemperature, nvml_device, NVML_TEMPERATURE_GPU);
    aux_metrics[AUX_THROTTLE_REASONS] = convert_to_aux(current.throttle_reasons);
    aux_metrics[AUX_SM_MHZ] = convert_to_aux(current.sm_mhz);
    aux_metrics[AUX_MEMORY_MHZ] = convert_to_aux(current.memory_mhz);
    aux_metrics[AUX_TEMPERATURE] = convert_to_aux(current.temperature);
    aux_metrics[AUX_POWER] =
        convert_to_aux(NVML_NUMBER(nvmlDeviceGetPowerUsage, nvml_device)) / 1e3F;
    /* A GPU that no longer responds keeps its previous sample. */
    if (get_throttle_score(&current) >= get_throttle_score(worst) &&
        (current.sm_mhz >= 0 || worst->sm_mhz < 0))
        *worst = current;
}

/* Process ids cannot be compared across PID namespaces, so processes are only counted. */
static unsigned count_compute_processes() {
    unsigned count = 0;
    /* With an empty list the call fails, but still stores the count. */
    (void)NVML(nvmlDeviceGetComputeRunningProcesses_v3, nvml_device, &count, nullptr);
    return count;
}

int32_t gpu_count_other_processes() {
    unsigned compute_count = count_compute_processes(), graphics_count = 0;
    (void)NVML(nvmlDeviceGetGraphicsRunningProcesses_v3, nvml_device, &graphics_count, nullptr);
    /* This process has a context, so a count of 0 means that the query failed. */
    return compute_count ? (int32_t)(compute_count - 1 + graphics_count) : -1;
}

static void update_other_processes(struct gpu_record *record) {
    unsigned count = count_compute_processes();
    int32_t other_count = (int32_t)fmax(0, (double)count - record->sharing_rank_count);
    if (count && !record->mig_profile[0] && other_count > record->telemetry.other_processes)
        record->telemetry.other_processes = other_count;
}

void gpu_sample_telemetry(struct gpu_record *record, float aux_metrics[AUX_COUNT]) {
    read_clocks(&record->telemetry, aux_metrics);
    update_other_processes(record);
}

void gpu_sample_soak_telemetry(struct gpu_record *record, struct telemetry *worst,
                               float aux_metrics[AUX_COUNT]) {
    read_clocks(worst, aux_metrics);
    /* A GPU without a memory temperature sensor may report 0. */
    int64_t temperature = nvml_read_field(NVML_FI_DEV_MEMORY_TEMP, 0);
    aux_metrics[AUX_MEMORY_TEMPERATURE] = temperature > 0 ? (float)temperature : NAN;
    update_other_processes(record);
}

enum link telemetry_get_peer_link(const char *pci) {
    nvmlDevice_t peer = nullptr;
    nvmlGpuP2PStatus_t status = NVML_P2P_STATUS_NOT_SUPPORTED;
    if (!NVML(nvmlDeviceGetHandleByPciBusId_v2, pci, &peer) || peer == nvml_device ||
        !NVML(nvmlDeviceGetP2PStatus, nvml_device, peer, NVML_P2P_CAPS_INDEX_NVLINK, &status))
        return LINK_UNKNOWN;
    return status == NVML_P2P_STATUS_OK ? LINK_NVLINK : LINK_PCIE;
}
