/* What the health readers assume of NVML's behaviour. It is built against both the simulator and
 * the real library, and needs a healthy GPU. */
#include "base/alloc.h"
#include "base/string_util.h"
#include "gpu/gpu.h"
#include "gpu/nvml_library.h"
#include "unit/check.h"

#ifdef BWSURVEY_SIMULATED
#include "sim/sim.h"
#endif

static struct gpu_record record;

/* One unsupported field must not fail the other fields of the same call. */
static void test_fields_fail_individually() {
    const unsigned fields[] = {
        NVML_FI_DEV_C2C_LINK_ERROR_INTR, NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
        NVML_FI_DEV_NVLINK_ERROR_DL_CRC, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
    bool is_any_supported = false;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        is_any_supported |= nvml_read_field(fields[i], 0) >= 0;
    CHECK((nvml_sum_fields(fields, COUNT_OF(fields), 0) >= 0) == is_any_supported);
}

static void test_fabric_info_versions_agree() {
    nvmlGpuFabricInfo_t unversioned;
    nvmlGpuFabricInfoV_t info = {.version = 99U << 24 | sizeof info};
    CHECK(!NVML(nvmlDeviceGetGpuFabricInfoV, nvml_device, &info));
    info.version = nvmlGpuFabricInfo_v2;
    if (NVML(nvmlDeviceGetGpuFabricInfoV, nvml_device, &info) &&
        NVML(nvmlDeviceGetGpuFabricInfo, nvml_device, &unversioned))
        CHECK(info.state == unversioned.state && info.healthSummary == 0);
}

static void test_healthy_gpu_reports_no_fault() {
    gpu_read_health(&record, false);
    const struct health *health = &record.health;
    const struct nvlinks *nvlinks = &record.nvlinks;
    printf("recovery action %s, unrepairable memory %d, Xids watched %d, fabric %s, %d NVLinks\n",
           recovery_action_names[health->recovery_action], health->memory_unrepairable,
           health->xids_watched, fabric_names[nvlinks->fabric], nvlinks->count);
    CHECK(health->recovery_action <= RECOVERY_NONE && health->memory_unrepairable <= 0);
    CHECK(health->xids_watched == 1 && !*health->xids && !*health->xid_subcodes);
    CHECK(nvlinks->fabric <= FABRIC_NONE || nvlinks->fabric == FABRIC_READY);
    CHECK(nvlinks->c2c_errors <= 0 && gpu_count_other_processes() >= 0);
    for (int i = 0; i < nvlinks->count; i++)
        CHECK(nvlinks->links[i].errors <= 0);
    CHECK(!(nvlinks->bit_error_rate > 1e-12));
}

int main() {
    static struct gpu_list list;
    struct gpu_capabilities capabilities;
    struct error error;
#ifdef BWSURVEY_SIMULATED
    if (!sim_start(&error))
        return error_print(&error);
#endif
    record = gpu_record_make_unknown();
    if (gpu_list_devices(&list, &error) != STATUS_OK)
        return CHECK_SKIPPED;
    STRING_COPY(record.pci, list.gpus[0].pci);
    if (!CHECK(gpu_open(0, &record, &capabilities, &error)))
        return error_print(&error);
    test_fields_fail_individually();
    test_fabric_info_versions_agree();
    test_healthy_gpu_reports_no_fault();
    return check_report_results();
}
