/* The strength of a test. Only an equal or stronger test clears a failure; `merge` and `recheck`
 * both decide that here. */
#pragma once

#include "model/modes.h"
#include "model/survey.h"

/* The health counters that a run read. */
enum health_counter : uint8_t {
    COUNTER_XID = 1 << 0,
    COUNTER_ECC = 1 << 1,
    COUNTER_REMAP = 1 << 2,
};

/* The paths whose load counts toward clearing an Xid. Every profile loads both. */
constexpr unsigned XID_PATHS = 1u << PATH_HOST_LINK | 1u << PATH_DEVICE_MEMORY;

/* What a test covered, or what a failure requires. A zeroed field requires nothing. */
struct test_strength {
    const char *mode;    /* not owned; nullptr if no particular mode */
    uint64_t size_bytes; /* the largest transfer size */
    double duration_s;   /* of a soak, in whole seconds */
    unsigned counters;   /* a mask of enum health_counter */
    unsigned paths;      /* bit (1 << path) for each path under load while they were read */
    bool loads_all_gpus; /* all of the node's GPUs ran concurrently */
};

/* The first field in which a test is weaker than required. */
enum strength_deficit : uint8_t {
    DEFICIT_NONE,
    DEFICIT_MODE, /* also if the mode ran on only a subset of the node's GPUs */
    DEFICIT_SIZE,
    DEFICIT_DURATION,
    DEFICIT_COUNTERS,
};

enum strength_deficit history_find_deficit(struct test_strength test,
                                           struct test_strength required);

/* Whether `test` is equal to or stronger than `required`. The relation is transitive. */
static inline bool history_is_as_strong(struct test_strength test, struct test_strength required) {
    return history_find_deficit(test, required) == DEFICIT_NONE;
}

/* The mask of enum health_counter that was read for a GPU. */
unsigned history_get_counters(const struct gpu_record *gpu);

/* What `survey` tested of one GPU in `series`, or with nullptr its counters and paths. `mode` is
 * nullptr if the GPU has no result there. A fault is a result, and a soak that ended in a fault
 * counts with its requested duration. A soak's batches must be sorted, as they are in a summarized
 * survey. */
struct test_strength history_get_strength(const struct survey *survey, const struct series *series,
                                          size_t gpu_index);

/* Whether a measurement with this status tested the hardware: it succeeded or found a fault. */
static inline bool history_is_result(enum status status) {
    return status != STATUS_ABSENT && status != STATUS_UNMEASURED && status != STATUS_LOST &&
           status != STATUS_SKIPPED;
}
