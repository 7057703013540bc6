/* Translates the user's request into the modes, sizes and sample counts of a run. */
#pragma once

#include "base/error.h"
#include "measure/measurement.h"

enum profile : uint8_t {
    PROFILE_QUICK,
    PROFILE_DEFAULT,
    PROFILE_SWEEP,
    PROFILE_SOAK,
    PROFILE_HEALTH,
    PROFILE_COUNT
};

extern const char *const profile_names[PROFILE_COUNT];

/* Upper limits of the options. */
enum { SIZES_MAX = 128, PASSES_MAX = 10000, THREADS_MAX = 64 };
enum { TIMEOUT_MAX = 86400, DURATION_MAX = 7 * 86400, SURVEY_SAMPLES_MAX = 500000000 };
#define SIZE_LIMIT (UINT64_C(1) << 40)

struct request {
    enum profile profile;
    bool modes[MODES_MAX];     /* by index into `modes`; all false selects the profile's modes */
    uint64_t sizes[SIZES_MAX]; /* ascending */
    size_t size_count;         /* 0 selects the profile's sizes */
    uint64_t chunk_sizes[SIZES_MAX]; /* ascending */
    size_t chunk_size_count;         /* 0 for the defaults */
    unsigned samples;                /* 0 selects the default */
    unsigned passes;                 /* --passes */
    unsigned threads;                /* --threads; 0 selects the default */
    unsigned expect_gpus;
    double timeout;
    double duration; /* --duration in seconds; 0 selects the default */
    bool share_gpus;
    bool twice; /* --twice: retest every MODE_CONFIRMED measurement */
};

struct planned_mode {
    const struct mode *mode;
    uint64_t sizes[SIZES_MAX];
    size_t size_count;
    bool is_user_size;  /* the sizes come from an option */
    unsigned samples;   /* the maximum count */
    double time_budget; /* see struct measurement_params */
    /* A sequence of device modes overlaps the host mode at `overlapped_index` of the plan. */
    bool starts_overlap, ends_overlap;
    size_t overlapped_index;
};

struct plan {
    struct planned_mode modes[MODES_MAX]; /* in the order of the mode table */
    size_t count;
    uint64_t cost_bytes; /* buffer size for costs_measure_startup, or 0 */
    uint64_t peer_bytes; /* the largest size of a peer mode, or 0 */
};

/* Fills `plan` for a job of `node_count` nodes. `min_memory_bytes` is the memory of its smallest
 * GPU, or 0 if it has none. */
void plan_build(const struct request *request, uint64_t min_memory_bytes, size_t node_count,
                size_t node_gpus, struct plan *plan);
/* Gives device_scan one sample for each region of the job's largest GPU. */
void plan_set_max_memory(struct plan *plan, uint64_t max_memory_bytes);
/* The number of intra-node modes. They precede the network modes in the plan. */
size_t plan_count_node_modes(const struct plan *plan);

/* Whether the health profile has the mode: it can fail a component of a single node. */
bool plan_is_health_mode(const struct mode *mode);

bool plan_has_soak(const struct request *request);
/* The soak's duration, or 0 if the request has no soak. */
double plan_get_soak_seconds(const struct request *request);

/* Returns false and sets `err` if a survey of `gpu_count` GPUs would exceed SURVEY_SAMPLES_MAX
 * samples.
 */
[[nodiscard]] bool plan_check_sample_limit(const struct request *request, size_t gpu_count,
                                           struct error *err);
