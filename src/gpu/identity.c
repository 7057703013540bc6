/* The identifiers of a GPU and its host that an RMA needs, and its index in nvidia-smi. */
#include <math.h>

#include "base/string_util.h"
#include "gpu/nvml_library.h"
#include "gpu/sysfs.h"
#include "gpu/system.h"
#include "gpu/telemetry.h"

/* NVML rejects a buffer that is smaller than the longest possible string. */
constexpr size_t STRING_BUFFER_SIZE = 96;

#define READ_STRING(array, function, ...)                                                          \
    do {                                                                                           \
        char buffer[STRING_BUFFER_SIZE] = "";                                                      \
        STRING_COPY(array, NVML(function, __VA_ARGS__ __VA_OPT__(, ) buffer, sizeof buffer)        \
                               ? buffer                                                            \
                               : "");                                                              \
    } while (0)

static void read_sanitized_line(const char *path, char *line, size_t capacity) {
    system_read_line(path, line, capacity);
    string_copy_sanitized(line, capacity, line);
}

/* nvidia-smi shows NVML's index, which CUDA_VISIBLE_DEVICES does not change. But if a cgroup denies
 * this process some GPUs, NVML renumbers the rest from 0. The driver's list in /proc is complete
 * and in PCI order. */
static int32_t read_gpu_index(const char *pci) {
    struct string_table addresses = sysfs_list_entries("/proc/driver/nvidia", "gpus");
    int32_t installed_count = (int32_t)addresses.count,
            position = string_table_find(&addresses, pci);
    string_table_free(&addresses);
    unsigned visible_count = 0;
    bool is_all_visible =
        NVML(nvmlDeviceGetCount_v2, &visible_count) && (int32_t)visible_count >= installed_count;
    return is_all_visible ? (int32_t)NVML_NUMBER(nvmlDeviceGetIndex, nvml_device) : position;
}

void identity_read(struct gpu_record *record) {
    record->index = read_gpu_index(record->pci);
    READ_STRING(record->driver, nvmlSystemGetDriverVersion);
    READ_STRING(record->serial, nvmlDeviceGetSerial, nvml_device);
    READ_STRING(record->vbios, nvmlDeviceGetVbiosVersion, nvml_device);
    READ_STRING(record->part_number, nvmlDeviceGetBoardPartNumber, nvml_device);
    record->module_id = (int32_t)NVML_NUMBER(nvmlDeviceGetModuleId, nvml_device);
    int64_t milliwatts = NVML_NUMBER(nvmlDeviceGetEnforcedPowerLimit, nvml_device);
    record->power_limit = milliwatts > 0 ? (double)milliwatts / 1e3 : NAN;
    read_sanitized_line("/proc/sys/kernel/osrelease", record->kernel, sizeof record->kernel);
    read_sanitized_line("/sys/class/dmi/id/bios_version", record->bios, sizeof record->bios);
}
