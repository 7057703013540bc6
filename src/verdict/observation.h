/* The engine's data: observations, the references that they are compared with, and deviations. */
#pragma once

#include <math.h>

#include "base/vector.h"
#include "model/modes.h"
#include "verdict/rules.h"

#define NO_INDEX SIZE_MAX

/* A reference that an extractor derives from the hardware or from the subject itself. */
struct prior {
    float value; /* in the observation's unit; 0 or NaN if there is none */
    bool only_warns;
};

/* One value of one metric, for one subject. */
struct observation {
    const struct series *series; /* nullptr for a count that is read from the GPU's record */
    const struct mode *mode;
    size_t gpu_index, batch; /* the batch that gave the value, or that has its telemetry */
    int32_t node_index;
    int32_t partner; /* the other GPU of a P2P pair, or -1 */
    int32_t
        target; /* distinguishes a GPU's observations: a NUMA node, direction or soak component */
    int32_t cohort, slot_cohort; /* the second lies within the first, or is -1 */
    uint16_t sibling_count;      /* the GPUs of its host that observe the same NUMA node */
    enum metric metric;
    enum metric limit_metric;   /* whose limit ratios apply, if not those of `metric` */
    enum severity max_severity; /* without evidence */
    float value;
    float scale;    /* value times this is in the series' unit, where the value is a ratio */
    float log_rate; /* the logarithm of a rate, or minus that of a latency: higher is better */
    /* Where a neighbor's fault can raise the value, the logarithm of a rate that it cannot raise,
     * such as the node's total; else `log_rate`. NaN if it must not set the cohort's reference. */
    float control_log_rate;
    float relative_spread; /* of its samples */
    float transfer_bytes;  /* of one sample; 0 if start-up costs do not matter */
    struct prior limit, local;
    float max_shared_loss; /* the maximum loss against `local` that is tolerated if the cohort has
                              it too */
    float clock_loss;      /* of the SM clock during a soak, as a logarithm */
    bool is_contended;     /* the node's GPUs compete, so only the same slot is comparable */
    bool is_full_size;     /* a site's floor applies */
    bool has_known_layout; /* a pair that cannot be slower than others by design */
    bool has_minority_driver;
};
typedef VECTOR(struct observation) observation_vector;

/* Logarithms of rates, and differences of those. */
struct reference {
    enum basis basis; /* BASIS_NONE if there is no reference */
    enum severity max_severity;
    bool is_same_slot; /* it is computed from the same slot, of other nodes or of the baseline */
    bool is_same_gpu;
    bool is_upper;  /* `typical` is the upper reference, because most of the cohort is slow */
    uint32_t count; /* of the observations that it is computed from */
    float typical, upper;
    float warn_loss, fail_loss; /* from `typical` */
};

enum scope : uint8_t {
    SCOPE_GPU,
    SCOPE_NODE,
    SCOPE_GROUP, /* several nodes, without evidence against any single one */
    SCOPE_FLEET, /* all nodes of a type, or the survey itself */
};

/* An observation that is below a reference by more than a threshold, or may be after grading. */
struct deviation {
    struct observation observation;
    struct reference reference;
    enum severity severity;
    /* Set by attribution. */
    enum scope scope;
    enum cause cause;
    enum action action;        /* ACTION_NONE for the cause's */
    size_t owner;              /* the GPU that it is attributed to */
    uint16_t pair_count;       /* the owner's faulty P2P pairs */
    uint16_t reference_rounds; /* with a partner that reached the reference with others */
    uint8_t directions;        /* bit (1 << direction) for each slow direction of an endpoint */
    bool may_be_uplink;
};
typedef VECTOR(struct deviation) deviation_vector;

/* Consecutive items of a deviation_vector. */
struct deviation_span {
    struct deviation *items;
    size_t count;
};

/* Returns the logarithm of a rate, clamped to finite values; of a latency, its negative. */
static inline float observation_to_log_rate(const struct series *series, float value) {
    float log_rate = logf(value < 1e-20f ? 1e-20f : value > 1e20f ? 1e20f : value);
    return series && series->latency ? -log_rate : log_rate;
}

/* The inverse of observation_to_log_rate. */
static inline float observation_from_log_rate(const struct series *series, float log_rate) {
    return expf(series && series->latency ? -log_rate : log_rate);
}

static inline const struct rule *deviation_get_rule(const struct deviation *deviation) {
    return &rule_table[deviation->observation.metric];
}

/* Returns the logarithm of how many times worse the observation is than its reference. */
static inline float deviation_get_loss(const struct deviation *deviation) {
    return deviation->reference.typical - deviation->observation.log_rate;
}

/* Returns the reference, in the unit of the observation's value. */
static inline float deviation_get_expected(const struct deviation *deviation) {
    float expected =
        observation_from_log_rate(deviation->observation.series, deviation->reference.typical);
    return deviation_get_rule(deviation)->noise->is_exact ? roundf(expected) : expected;
}

static inline bool deviation_can_fail(const struct deviation *deviation) {
    return rule_can_fail(deviation_get_rule(deviation)) ||
           deviation->reference.basis == BASIS_FLOOR;
}

/* Advances `*node` to the next node's deviations in `all`, which is sorted by node. Start with an
 * empty span at `all.items`. Returns false after the last node. */
static inline bool deviation_get_next_node(struct deviation_span all, struct deviation_span *node) {
    if (!all.count)
        return false;
    *node = (struct deviation_span){node->items + node->count, 0};
    while (node->items + node->count < all.items + all.count &&
           node->items[node->count].observation.node_index == node->items->observation.node_index)
        node->count++;
    return node->count;
}
