/* CUPTI's unified-memory counters, loaded at run time. */
#include "gpu/gpu.h"

#ifdef BWSURVEY_CUPTI

#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/vector.h"

#if CUPTI_API_VERSION >= 26
typedef CUpti_ActivityUnifiedMemoryCounter3 counter_record;
#else
typedef CUpti_ActivityUnifiedMemoryCounter2 counter_record;
#endif

#define KIND(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name
/* Whether the call succeeded. */
#define CUPTI(function, ...)                                                                       \
    (dlsym(library, #function) &&                                                                  \
     ((typeof(function) *)dlsym(library, #function))(__VA_ARGS__) == CUPTI_SUCCESS)

enum { BUFFER_BYTES = 4 << 20 };
/* Much larger than the skew between GPU and host timestamps. */
static constexpr double GUARD_SECONDS = 0.5e-3;

static void *library;
/* CUPTI calls complete_buffer from its own thread. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Flushing CUPTI takes 10 to 25 ms, so it is done once, and each record is assigned to the interval
 * that contains its start time. */
struct interval {
    uint64_t tag;
    uint64_t from, until; /* by CUPTI's clock */
    struct migration sum;
};
static VECTOR(struct interval) intervals;
static bool flushed, is_complete = true;

static void CUPTIAPI request_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
    *buffer = alloc_zeroed(BUFFER_BYTES, 1);
    *size = BUFFER_BYTES;
    *max_records = 0;
}

static void add_record(struct migration *sum, const counter_record *record) {
    bool is_h2d = record->counterKind == KIND(BYTES_TRANSFER_HTOD);
    if (is_h2d || record->counterKind == KIND(BYTES_TRANSFER_DTOH)) {
        *(is_h2d ? &sum->bytes_h2d : &sum->bytes_d2h) += (double)record->value;
        sum->seconds += 1e-9 * (double)(record->end - record->start);
    }
    if (record->counterKind == KIND(GPU_PAGE_FAULT))
        sum->gpu_faults += (double)record->value;
    if (record->counterKind == KIND(CPU_PAGE_FAULT_COUNT))
        sum->cpu_faults++;
}

static void assign_record(const counter_record *record) {
    size_t next_index = intervals.count;
    while (next_index && record->start < intervals.items[next_index - 1].from)
        next_index--;
    if (next_index && record->start < intervals.items[next_index - 1].until)
        add_record(&intervals.items[next_index - 1].sum, record);
}

static void CUPTIAPI complete_buffer(CUcontext context, uint32_t stream, uint8_t *buffer,
                                     size_t size, size_t used) {
    (void)context, (void)stream, (void)size;
    pthread_mutex_lock(&lock);
    for (CUpti_Activity *record = nullptr;
         CUPTI(cuptiActivityGetNextRecord, buffer, used, &record);)
        if (record->kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER)
            assign_record((const counter_record *)(const void *)record);
    pthread_mutex_unlock(&lock);
    free(buffer);
}

static bool start_cupti(void) {
    CUpti_ActivityUnifiedMemoryCounterKind kinds[] = {
        KIND(BYTES_TRANSFER_HTOD), KIND(BYTES_TRANSFER_DTOH), KIND(GPU_PAGE_FAULT),
        KIND(CPU_PAGE_FAULT_COUNT)};
    CUpti_ActivityUnifiedMemoryCounterConfig counters[COUNT_OF(kinds)];
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        counters[i] = (CUpti_ActivityUnifiedMemoryCounterConfig){
            .scope = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES,
            .kind = kinds[i],
            .enable = 1};
    library = dlopen(BWSURVEY_CUPTI, RTLD_NOW);
    return library && CUPTI(cuptiActivityRegisterCallbacks, request_buffer, complete_buffer) &&
           CUPTI(cuptiActivityConfigureUnifiedMemoryCounter, counters, COUNT_OF(counters)) &&
           CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
}

bool gpu_migration_enable(void) {
    static bool is_attempted, enabled;
    if (!is_attempted)
        enabled = start_cupti();
    is_attempted = true;
    return enabled;
}

static uint64_t get_boundary_time(void) {
    uint64_t now = 0;
    clock_sleep(GUARD_SECONDS);
    is_complete &= CUPTI(cuptiGetTimestamp, &now);
    clock_sleep(GUARD_SECONDS);
    return now;
}

void gpu_migration_begin(uint64_t tag) {
    struct interval interval = {.tag = tag, .from = get_boundary_time(), .until = UINT64_MAX};
    pthread_mutex_lock(&lock);
    VECTOR_PUSH(&intervals, interval);
    pthread_mutex_unlock(&lock);
}

void gpu_migration_end(bool is_valid) {
    uint64_t now = get_boundary_time();
    pthread_mutex_lock(&lock);
    intervals.items[intervals.count - 1].until = now;
    intervals.count -= !is_valid;
    pthread_mutex_unlock(&lock);
    flushed = false;
}

bool gpu_migration_read(uint64_t tag, struct migration *migration) {
    size_t dropped = 0;
    if (intervals.count && !flushed)
        is_complete &= CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) &&
                       CUPTI(cuptiActivityGetNumDroppedRecords, nullptr, 0, &dropped) && !dropped;
    flushed = true;
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < intervals.count; i++)
        if (intervals.items[i].tag == tag) {
            *migration = intervals.items[i].sum;
            found = true;
        }
    pthread_mutex_unlock(&lock);
    return found && is_complete;
}

#else

bool gpu_migration_enable(void) {
    return false;
}

void gpu_migration_begin(uint64_t tag) {
    (void)tag;
}

void gpu_migration_end(bool is_valid) {
    (void)is_valid;
}

bool gpu_migration_read(uint64_t tag, struct migration *migration) {
    (void)tag, (void)migration;
    return false;
}

#endif
