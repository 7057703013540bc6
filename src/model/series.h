/* One mode's results.
 *
 * A *subject* is a GPU and, in some modes, the target of its transfers.
 * A *measurement* is one subject, phase and size.
 * A *batch* is the consecutive samples of a measurement, with their time and telemetry. Batch i is
 * the first batch of measurement i; later batches, such as retests, follow all first ones. */
#pragma once

#include "model/gpu_record.h"

enum { MODE_NAME_MAX = 64, QUANTILE_COUNT = 7, QUANTILE_MEDIAN = 3, ARRAYS_MAX = 112 };
extern const double quantile_levels[QUANTILE_COUNT];

enum phase { PHASE_SOLO, PHASE_TOGETHER, PHASE_COUNT };
extern const char *const phase_names[PHASE_COUNT];

/* The kind of a subject's target. A mode with targets has a single phase. */
enum target_kind {
    TARGET_NONE,
    TARGET_PEER,      /* another GPU of the node; the target index is its slot */
    TARGET_ROUND,     /* a GPU of another node; the target index is the round. See network.h */
    TARGET_NUMA_NODE, /* a NUMA node; a target index has the same node for every GPU */
};

/* The distance from a GPU to a NUMA node. The numbers are stored in the file. */
enum distance {
    DISTANCE_UNKNOWN,
    DISTANCE_NEAR,
    DISTANCE_SAME_SOCKET,
    DISTANCE_OTHER_SOCKET,
    DISTANCE_NO_CPUS, /* such as a memory expander */
    DISTANCE_COUNT
};
extern const char *const distance_names[DISTANCE_COUNT];

/* How a round chose a GPU's partner on another node. The numbers are stored in the file. */
enum reach {
    REACH_NEAR,
    REACH_AGAIN,    /* a retest, with a known-good partner */
    REACH_FAR,      /* likely under another switch */
    REACH_ACROSS,   /* in another slot */
    REACH_NVLINK,   /* a near partner that NCCL reached over NVLink */
    REACH_ALL,      /* every GPU of the collective's communicator at once */
    REACH_SAME_NIC, /* a GPU of the same node, which borrows this GPU's port */
    REACH_COUNT
};
extern const char *const reach_names[REACH_COUNT];

/* The state of NVLink multicast (NVLS) in an all-reduce. Of its ranks' values, a communicator has
 * the highest. The numbers are stored in the file. */
enum multicast {
    MULTICAST_UNKNOWN,   /* NCCL did not consider it, as with two GPUs or NCCL_NVLS_ENABLE=0 */
    MULTICAST_AVAILABLE, /* NCCL chose another algorithm, or is too old to log its choice */
    MULTICAST_USED,
    MULTICAST_UNAVAILABLE,
    MULTICAST_BROKEN, /* NCCL failed to set it up, or worked only without it */
    MULTICAST_COUNT
};
extern const char *const multicast_names[MULTICAST_COUNT];

enum direction { DIRECTION_SEND, DIRECTION_RECEIVE, DIRECTION_COUNT };
extern const char *const direction_names[DIRECTION_COUNT];

struct subject {
    size_t gpu_index;
    size_t target_index; /* 0 in a mode without targets */
};

struct measurement_key {
    struct subject subject;
    size_t phase, size; /* indices into the series' `phases` and `sizes` */
};

/* Auxiliary metrics, which some modes record for each batch beside its samples. */
enum aux_metric {
    AUX_START_SKEW,     /* s after the node's first GPU began its samples; together only */
    AUX_BUSY_BANDWIDTH, /* GB/s over the time when the whole node was busy; together only */
    AUX_CACHE_RESIDENT, /* 1 where the buffers fit twice the cache, else 0 */
    AUX_RESIDENT_TIME,  /* s for the same work on pages that need not move */
    AUX_MIGRATED_H2D,   /* bytes, by CUPTI, in one untimed pass */
    AUX_MIGRATED_D2H,
    AUX_GPU_FAULTS,
    AUX_CPU_FAULTS,
    AUX_MIGRATION_TIME, /* s */
    AUX_UPLOAD_TIME,    /* median s of each stage of a round trip */
    AUX_KERNEL_TIME,
    AUX_DOWNLOAD_TIME,
    AUX_HOST_WORK_TIME,
    AUX_THROTTLE_REASONS, /* telemetry, read concurrently with the samples */
    AUX_SM_MHZ,
    AUX_MEMORY_MHZ,
    AUX_TEMPERATURE,
    AUX_POWER,
    AUX_PARTNERS,          /* the number of other GPUs in a collective copy */
    AUX_LINK,              /* enum link; pairs only */
    AUX_REACH,             /* enum reach; between nodes only, as are the next two */
    AUX_RECEIVED,          /* the median of the opposite direction, in the values' unit */
    AUX_REFERENCE_PARTNER, /* see struct round_result */
    AUX_NIC,         /* the index, among the GPU's NICs, of the port that nic_loopback tested */
    AUX_MULTICAST,   /* enum multicast; all-reduces only */
    AUX_DISTANCE,    /* enum distance; of the NUMA modes, as are the next four */
    AUX_PAGES_NODE,  /* the pages' NUMA node; if some were misplaced, one of theirs */
    AUX_PAGES_BOUND, /* the fraction of the pages on the requested node */
    AUX_NUMA_BYTES,
    AUX_THREADS,
    AUX_ELAPSED, /* s of load before a soak's batch; soak.h explains the rest */
    AUX_LENGTH,
    AUX_MEMORY_TEMPERATURE,
    AUX_ARITHMETIC,
    AUX_H2D,
    AUX_D2H,
    AUX_MEMORY_LOWEST,
    AUX_MEMORY_LOWEST_AT,
    AUX_ARITHMETIC_LOWEST,
    AUX_ARITHMETIC_LOWEST_AT,
    AUX_H2D_LOWEST,
    AUX_H2D_LOWEST_AT,
    AUX_D2H_LOWEST,
    AUX_D2H_LOWEST_AT,
    AUX_POWER_LIMIT,        /* W that the GPU was allowed during its soak */
    AUX_REQUESTED_DURATION, /* s; the --duration of the soak */
    AUX_SCANNED_BYTES,      /* of device_scan, as are the next two */
    AUX_SLOW_REGION_OFFSET, /* bytes; of the slowest region that stayed slow when remeasured */
    AUX_SLOW_REGION_RATIO,  /* its rate relative to a typical region */
    AUX_LIMIT,              /* theoretical peak in GB/s; set by survey_summarize */
    AUX_LINK_EXPECTED,      /* GB/s that healthy links of this kind give; set by survey_summarize */
    AUX_EXPECTED,           /* the cohort's median, in the values' unit; set by the verdict */
    AUX_COUNT
};

/* Every array has an entry in the table in arrays.c, and is nullptr if it holds no value. */
struct series {
    char name[MODE_NAME_MAX];
    bool latency;   /* values are ns, lower is better; else GB/s */
    bool sustained; /* a soak */
    enum target_kind target_kind;
    size_t gpu_count, target_count, phase_count, size_count, sample_count;
    enum phase phases[PHASE_COUNT]; /* [phase] */
    uint64_t *sizes;                /* [size], ascending */
    size_t batch_count, batch_capacity;
    size_t *later_measurements; /* [batch - measurement count]: the measurement of a later batch */

    /* [gpu][target], or -1. `target_kind` says which member is valid. */
    union {
        int32_t *partner_indices; /* TARGET_PEER and TARGET_ROUND: the partner's GPU index */
        int32_t *numa_nodes;      /* TARGET_NUMA_NODE: the NUMA node's number */
        int32_t *target_ids;      /* either, for code that only copies them */
    };
    float *values;                 /* [batch][sample] */
    float *event_time, *host_time; /* [batch][sample], s */
    double *start_time;            /* [batch], s since 1970 */
    uint8_t *status;               /* [batch]; later batches are always STATUS_OK */
    int32_t *reason;               /* [batch], into survey.reasons */
    int32_t *run;                  /* [batch], into survey.runs; see survey_get_run */
    /* [batch]. The aux metrics that are not real numbers have the integer arrays below instead. */
    float *aux_metrics[AUX_COUNT];
    int32_t *link, *reach, *distance; /* [batch], the enums of those names; -1 if unset */
    int32_t *reference_partner, *pages_node, *nic; /* [batch]; -1 if unset */
    int64_t *throttle_reasons;                     /* [batch], a bit mask; -1 if unset */

    /* Set by survey_summarize, which skips a series that is already summarized. */
    bool is_summarized;
    float *quantiles;                    /* [batch][quantile] */
    float *node_total, *node_solo_total; /* [node][size] */
    float *overhead, *half_size, *peak;  /* [gpu][target][phase]; s, bytes and GB/s of a sweep */
    size_t *timeline, *timeline_first;   /* of a soak; see soak_get_batches */
    float *best, *best_expected; /* [gpu][direction], between nodes; the verdict sets the second */

    /* Set by survey_pool_samples; pool.h defines the variants. */
    float *node_quantiles;       /* [node][variant][size][quantile] */
    float *group_quantiles;      /* [peer group][variant][size][quantile] */
    float *group_best_quantiles; /* [peer group][direction][size][quantile]; network modes only */
    float *group_medians[ARRAYS_MAX]; /* [peer group][variant][size] of each ARRAY_POOLED */
};

/* Creates a series with the name, kinds, counts, phases and sizes of `shape`. Each measurement has
 * one batch, which is STATUS_UNMEASURED. Free it with series_free. */
struct series *series_new(const struct series *shape, size_t gpu_count);
void series_free(struct series *series);

static inline struct subject subject_from_gpu(size_t gpu_index) {
    return (struct subject){gpu_index, 0};
}

/* A GPU's measurements are adjacent. */
static inline size_t series_count_gpu_measurements(const struct series *series) {
    return series->target_count * series->phase_count * series->size_count;
}

static inline size_t series_count_measurements(const struct series *series) {
    return series->gpu_count * series_count_gpu_measurements(series);
}

static inline size_t series_get_index(const struct series *series, struct subject subject,
                                      size_t phase, size_t size) {
    size_t subject_index = subject.gpu_index * series->target_count + subject.target_index;
    return (subject_index * series->phase_count + phase) * series->size_count + size;
}

static inline struct measurement_key series_get_key(const struct series *series,
                                                    size_t measurement) {
    size_t curve = measurement / series->size_count, subject = curve / series->phase_count;
    return (struct measurement_key){
        {subject / series->target_count, subject % series->target_count},
        curve % series->phase_count,
        measurement % series->size_count};
}

static inline size_t series_get_batch_measurement(const struct series *series, size_t batch) {
    size_t measurement_count = series_count_measurements(series);
    return batch < measurement_count ? batch
                                     : series->later_measurements[batch - measurement_count];
}

/* A subject's entry in `target_ids`, for writing. To read it, use series_get_partner or
 * series_get_numa_node. */
static inline int32_t *series_get_target(const struct series *series, struct subject subject) {
    return &series->target_ids[subject.gpu_index * series->target_count + subject.target_index];
}

/* NaN unless the batch was measured. The series must be summarized. */
static inline float series_get_quantile(const struct series *series, size_t batch, int quantile) {
    return series->quantiles[batch * QUANTILE_COUNT + (size_t)quantile];
}

static inline float series_get_median(const struct series *series, size_t batch) {
    return series_get_quantile(series, batch, QUANTILE_MEDIAN);
}

/* The index of the first size that is at least `bytes`; `size_count` if there is none. */
size_t series_find_size(const struct series *series, uint64_t bytes);
/* The index of a phase, or -1. */
int series_find_phase(const struct series *series, enum phase phase);
/* NaN if the batch has no value of `metric`. Integer metrics are converted. */
float series_get_aux(const struct series *series, enum aux_metric metric, size_t batch);
void series_set_aux(struct series *series, enum aux_metric metric, size_t batch, float value);
void series_set_start_time(struct series *series, size_t batch, double time);
/* Appends a batch without samples to `measurement` and returns its index. Reallocates the arrays.
 */
size_t series_add_batch(struct series *series, size_t measurement);
/* Appends a STATUS_ABSENT target to a series without later batches. Reallocates the arrays. */
void series_add_target(struct series *series);
/* The target index of `numa_node` for a GPU; `target_count` if it has none. */
size_t series_find_target(const struct series *series, size_t gpu_index, int32_t numa_node);
/* Whether a GPU has a successful measurement, or any batch of a soak. */
bool series_has_result(const struct series *series, size_t gpu_index);

/* The link between the two GPUs of a batch; LINK_UNKNOWN if none is recorded. */
enum link series_get_link(const struct series *series, size_t batch);
/* How the partner of a network batch was chosen; REACH_NEAR if that is not recorded. */
enum reach series_get_reach(const struct series *series, size_t batch);
/* The distance from the GPU to a batch's NUMA node; DISTANCE_UNKNOWN if none is recorded. */
enum distance series_get_distance(const struct series *series, size_t batch);
/* NVML's clock event bits during a batch; -1 if unknown. */
int64_t series_get_throttle_reasons(const struct series *series, size_t batch);
/* The GPU index of a subject's partner; -1 if it has none, or the targets are not GPUs. */
int32_t series_get_partner(const struct series *series, struct subject subject);
/* The number of a subject's NUMA node; -1 if it has none, or the targets are not NUMA nodes. */
int32_t series_get_numa_node(const struct series *series, struct subject subject);

/* "bandwidth" and "GB/s", or "latency" and "ns". */
const char *series_get_quantity(const struct series *series);
const char *series_get_units(const struct series *series);
