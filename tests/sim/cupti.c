/* The migration of managed pages, and CUPTI's counters of it. */
#include <cupti.h>
#include <math.h>

#include "sim.h"

#define CUPTI(...) EXPORTED(BWSURVEY_CUPTI, CUptiResult, __VA_ARGS__)
#define KIND(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name
/* Bytes migrated per page fault. */
enum { FAULT_BYTES = 1 << 18 };

static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;
static unsigned configured, enabled; /* a bit for each kind of counter */
static uint8_t *records;
static size_t capacity, used;
static uint64_t ticks; /* CUPTI's clock, which only orders events here */

CUPTI(cuptiActivityRegisterCallbacks, CUpti_BuffersCallbackRequestFunc request,
      CUpti_BuffersCallbackCompleteFunc complete) {
    request_buffer = request;
    complete_buffer = complete;
    return CUPTI_SUCCESS;
}

CUPTI(cuptiActivityConfigureUnifiedMemoryCounter,
      CUpti_ActivityUnifiedMemoryCounterConfig *counters, uint32_t count) {
    if (!sim.open_gpu || !sim_has_demand_paging(sim.open_gpu))
        return CUPTI_ERROR_NOT_SUPPORTED;
    for (uint32_t i = 0; i < count; i++)
        configured |= (counters[i].enable ? 1U : 0U) << counters[i].kind;
    return CUPTI_SUCCESS;
}

CUPTI(cuptiActivityEnable, CUpti_ActivityKind kind) {
    enabled = request_buffer && kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER ? configured : 0;
    return CUPTI_SUCCESS;
}

CUPTI(cuptiGetTimestamp, uint64_t *now) {
    *now = ++ticks;
    return CUPTI_SUCCESS;
}

CUPTI(cuptiActivityFlushAll, uint32_t flags) {
    (void)flags;
    if (records)
        complete_buffer(nullptr, 0, records, capacity, used);
    records = nullptr;
    capacity = used = 0;
    return CUPTI_SUCCESS;
}

CUPTI(cuptiActivityGetNextRecord, uint8_t *buffer, size_t size, CUpti_Activity **record) {
    *record = *record ? *record + 1 : (void *)buffer;
    return (uint8_t *)*record < buffer + size ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUPTI(cuptiActivityGetNumDroppedRecords, CUcontext context, uint32_t stream, size_t *dropped) {
    (void)context, (void)stream;
    *dropped = 0;
    return CUPTI_SUCCESS;
}

static void add_record(CUpti_ActivityUnifiedMemoryCounterKind kind, uint64_t value,
                       double seconds) {
    CUpti_Activity record = {CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, kind, value, ticks,
                             ticks + (uint64_t)llround(1e9 * seconds)};
    if (!(enabled >> kind & 1))
        return;
    if (used + sizeof record > capacity) {
        cuptiActivityFlushAll(0);
        request_buffer(&records, &capacity, &(size_t){});
    }
    memcpy(records + used, &record, sizeof record);
    used += sizeof record;
}

double sim_migrate_pages(struct sim_buffer *buffer, uint64_t size, bool to_device,
                         bool prefetched) {
    if (buffer->kind != MEMORY_MANAGED || buffer->on_device == to_device)
        return 0;
    buffer->on_device = to_device;
    double seconds = sim_get_migration_time(size, to_device, prefetched);
    uint64_t faults = prefetched || !enabled ? 0 : size / FAULT_BYTES + 1;
    add_record(to_device ? KIND(BYTES_TRANSFER_HTOD) : KIND(BYTES_TRANSFER_DTOH), size,
               prefetched ? seconds : seconds / 4);
    for (uint64_t i = 0; i < faults; i++)
        add_record(to_device ? KIND(GPU_PAGE_FAULT) : KIND(CPU_PAGE_FAULT_COUNT), 1, 0);
    return seconds;
}
