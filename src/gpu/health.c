/* ECC errors, row remapping, the pending recovery action and Xid events. A query that fails leaves
 * the previous value. */
#include <pthread.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "gpu/nvml_library.h"
#include "gpu/system.h"
#include "gpu/telemetry.h"
#include "model/xid.h"

constexpr double POLL_INTERVAL_SECONDS = 0.25;
/* The driver may deliver an Xid event shortly after CUDA has returned the error. */
constexpr unsigned AFTER_ERROR_TIMEOUT_MS = 200;
/* Bounds one poll during an event storm. */
constexpr int EVENTS_PER_POLL_MAX = 1000;

static nvmlEventSet_t event_set;
static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;

static void read_nvml_events(struct health *health, unsigned timeout_ms) {
    nvmlEventData_t event;
    for (int i = 0; event_set && i < EVENTS_PER_POLL_MAX &&
                    NVML(nvmlEventSetWait_v2, event_set, &event, i ? 0 : timeout_ms);
         i++)
        if (event.eventType == nvmlEventTypeXidCriticalError)
            xid_record_event(health, (struct xid_event){.code = (int)event.eventData});
}

/* Only the kernel log has the subcodes of NVLink 5's Xids. */
static void read_kernel_events(struct gpu_record *record) {
    char message[8192]; /* /dev/kmsg fails a read that is shorter than the record */
    struct xid_event event;
    for (int i = 0; i < EVENTS_PER_POLL_MAX && system_read_kernel_message(message, sizeof message);
         i++)
        if (xid_parse_kernel_message(message, record->pci, &event))
            xid_record_event(&record->health, event);
}

static void collect_xids(struct gpu_record *record, unsigned timeout_ms) {
    pthread_mutex_lock(&events_lock);
    read_nvml_events(&record->health, timeout_ms);
    read_kernel_events(record);
    pthread_mutex_unlock(&events_lock);
}

static void *poll_xids(void *record) {
    for (;;) {
        clock_sleep(POLL_INTERVAL_SECONDS);
        collect_xids(record, 0);
    }
    return nullptr;
}

void health_watch_xids(struct gpu_record *record) {
    pthread_t thread;
    record->health.xids_watched =
        NVML(nvmlEventSetCreate, &event_set) &&
        NVML(nvmlDeviceRegisterEvents, nvml_device, nvmlEventTypeXidCriticalError, event_set);
    if (!record->health.xids_watched)
        event_set = nullptr;
    else if (pthread_create(&thread, nullptr, poll_xids, record) == 0)
        pthread_detach(thread);
}

static void read_ecc_count(nvmlMemoryErrorType_t type, int64_t *error_count) {
    unsigned long long count = 0;
    if (NVML(nvmlDeviceGetTotalEccErrors, nvml_device, type, NVML_VOLATILE_ECC, &count))
        *error_count = (int64_t)count;
}

/* GPUs before Ampere retire pages instead, and do not report a failure to do so. */
static void read_row_remapping(struct health *health) {
    unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
    nvmlEnableState_t retirement_pending = NVML_FEATURE_DISABLED;
    nvmlUnrepairableMemoryStatus_v1_t memory_status = {};
    if (NVML(nvmlDeviceGetRemappedRows, nvml_device, &corrected, &uncorrected, &pending, &failed)) {
        health->remap_pending = pending != 0;
        health->remap_failed = failed != 0;
    } else if (NVML(nvmlDeviceGetRetiredPagesPendingStatus, nvml_device, &retirement_pending)) {
        health->remap_pending = retirement_pending == NVML_FEATURE_ENABLED;
    }
    if (NVML(nvmlDeviceGetUnrepairableMemoryFlag_v1, nvml_device, &memory_status))
        health->memory_unrepairable = memory_status.bUnrepairableMemory != 0;
}

static void read_recovery_action(struct health *health) {
    static const int32_t actions[] = {
        [NVML_GPU_RECOVERY_ACTION_NONE] = RECOVERY_NONE,
        [NVML_GPU_RECOVERY_ACTION_GPU_RESET] = RECOVERY_GPU_RESET,
        [NVML_GPU_RECOVERY_ACTION_NODE_REBOOT] = RECOVERY_NODE_REBOOT,
        [NVML_GPU_RECOVERY_ACTION_DRAIN_P2P] = RECOVERY_DRAIN_P2P,
        [NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET] = RECOVERY_DRAIN_AND_RESET,
        [NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN] = RECOVERY_IMEX_DOMAIN,
        [NVML_GPU_RECOVERY_ACTION_BUS_RESET] = RECOVERY_GPU_RESET,
        [NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT] = RECOVERY_NODE_REBOOT};
    int64_t action = nvml_read_field(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0);
    if (action >= 0)
        health->recovery_action =
            (size_t)action < COUNT_OF(actions) ? actions[action] : RECOVERY_OTHER;
}

void health_read(struct gpu_record *record, bool after_error) {
    struct health *health = &record->health;
    collect_xids(record, after_error ? AFTER_ERROR_TIMEOUT_MS : 0);
    read_ecc_count(NVML_MEMORY_ERROR_TYPE_CORRECTED, &health->ecc_corrected);
    read_ecc_count(NVML_MEMORY_ERROR_TYPE_UNCORRECTED, &health->ecc_uncorrected);
    read_row_remapping(health);
    read_recovery_action(health);
}
