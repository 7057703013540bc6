/* The state of one measurement: one mode at one size on one GPU. */
#pragma once

#include "measure/workspace.h"
#include "model/modes.h"

enum { SAMPLES_MAX = 100000, ROUNDTRIP_STAGES = 4 };

/* Bytes of each opposite-direction copy in the duplex modes. */
#define LOAD_BYTES (UINT64_C(32) << 20)

struct measurement_params {
    int32_t mode; /* index into `modes` */
    uint64_t size;
    bool is_user_size;    /* the size comes from --sizes */
    bool is_default_size; /* a sample may then contain several operations, or a slice of one */
    uint32_t samples;     /* the maximum count */
    double time_budget;   /* seconds after which sampling stops early; 0 for no limit */
    int32_t partner;      /* the peer's slot in a pair mode, else -1 */
    int32_t numa;         /* index into the workspace's NUMA nodes, in a NUMA mode */
    int32_t contender_count;
    bool retest;
};

struct measurement_summary {
    enum status status;
    uint32_t samples; /* 0 unless STATUS_OK */
    bool has_events, by_host_clock;
    double amount;          /* bytes per operation, or steps per operation of a latency mode */
    double monotonic_start; /* clock_get_monotonic() at the first sample */
    double start_time;      /* the same time in seconds since the epoch */
    float aux_metrics[AUX_COUNT];
};

struct measurement_result {
    struct measurement_summary summary;
    struct error reason;
    float event_time[SAMPLES_MAX], host_time[SAMPLES_MAX]; /* seconds per operation */
};

struct buffer {
    char *memory;
    enum memory_kind kind;
};

struct buffer_pair {
    struct buffer source, target;
};

struct measurement {
    struct workspace *workspace;
    struct measurement_params params;
    const struct mode *mode;
    const struct operation *operation;
    struct measurement_result *result;
    atomic_uint *background_progress; /* set while a second thread takes the samples */
    double amount;                    /* see struct measurement_summary */

    struct buffer_pair transfers[NODE_GPUS_MAX]; /* only the fan modes use more than one */
    size_t transfer_count;
    struct buffer_pair load; /* the opposite direction of a duplex mode */
    uint64_t load_size;
    uint64_t peer_bytes_used; /* bytes acquired from the peer's exported buffer */
    char *numa_buffer;        /* host memory that this measurement owns, or nullptr */
    uint64_t numa_buffer_size;
    bool has_thread_pool;
    char *registered_memory; /* under cudaHostRegister, or nullptr */
    uint64_t scan_bytes;
    struct mismatch scan_mismatch;
    struct content content; /* the expected data after the passes so far */
    uint32_t cursor;        /* the expected position of a pointer chase */

    double stage_times[ROUNDTRIP_STAGES]; /* seconds, of the last round trip */
    unsigned repeat_count;                /* operations per pass */
    unsigned chunk_count;                 /* chunks per operation; sample times are per chunk */
    unsigned slice_count, slice_index;    /* passes per operation; the next slice */
    uint64_t passes;                      /* count since the first sample */
    double first_sample_time, last_pass_seconds;
};

enum { EVENT_LOAD = EVENT_UNTIMED, LOAD_DEPTH = 3, EVENT_FAN = EVENT_LOAD + LOAD_DEPTH };

struct operation {
    /* Acquires and fills the buffers, or aborts the measurement with a reason. */
    void (*setup)(struct measurement *measurement);
    void (*run)(struct measurement *measurement);
    /* Sets STATUS_CORRUPT unless the buffers hold the expected result of all passes so far. */
    void (*check)(struct measurement *measurement);

    /* The remaining members are optional. */
    void (*reset)(struct measurement *measurement);       /* untimed, before each pass */
    void (*refill_load)(struct measurement *measurement); /* refills the queue of STREAM_LOAD */
    void (*teardown)(struct measurement *measurement);    /* also called after a partial setup */
    /* Replaces the sampling loop: stores the times in the result, and returns their count. */
    uint32_t (*take_samples)(struct measurement *measurement);
    bool has_resident_time; /* is also timed without `reset` */
    bool is_sliced;         /* uses data_get_next_slice; `setup` touches every page */
};

/* Moves a pending GPU error into the result, and increments the progress counter. Returns whether
 * the status is still STATUS_OK. */
bool measurement_check_status(struct measurement *measurement);

/* Discards the samples in `result`, and sets its status and reason. */
void measurement_abort_result(struct measurement_result *result, enum status status,
                              const char *reason);

/* Aborts with STATUS_SKIPPED, for a mode that the system does not support. */
void measurement_mark_skipped(struct measurement *measurement, const char *reason);
void measurement_reset_result(struct measurement_result *result);
