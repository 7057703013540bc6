/* The subset of CUPTI that cupti.c simulates. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CUPTI_API_VERSION 26
#define CUPTIAPI

typedef struct CUctx_st *CUcontext;
typedef enum {
    CUPTI_SUCCESS,
    CUPTI_ERROR_MAX_LIMIT_REACHED,
    CUPTI_ERROR_NOT_SUPPORTED
} CUptiResult;
typedef enum { CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER = 1 } CUpti_ActivityKind;
typedef enum {
    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH,
    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT,
    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT,
} CUpti_ActivityUnifiedMemoryCounterKind;
enum { CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES = 1 };
enum { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1 };

typedef struct {
    int scope;
    CUpti_ActivityUnifiedMemoryCounterKind kind;
    uint32_t enable;
} CUpti_ActivityUnifiedMemoryCounterConfig;

typedef struct {
    CUpti_ActivityKind kind;
    CUpti_ActivityUnifiedMemoryCounterKind counterKind;
    uint64_t value, start, end;
} CUpti_ActivityUnifiedMemoryCounter3, CUpti_Activity;

typedef void (*CUpti_BuffersCallbackRequestFunc)(uint8_t **, size_t *, size_t *);
typedef void (*CUpti_BuffersCallbackCompleteFunc)(CUcontext, uint32_t, uint8_t *, size_t, size_t);

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc,
                                           CUpti_BuffersCallbackCompleteFunc);
CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *,
                                                       uint32_t);
CUptiResult cuptiActivityEnable(CUpti_ActivityKind);
CUptiResult cuptiGetTimestamp(uint64_t *);
CUptiResult cuptiActivityFlushAll(uint32_t);
CUptiResult cuptiActivityGetNextRecord(uint8_t *, size_t, CUpti_Activity **);
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *);
