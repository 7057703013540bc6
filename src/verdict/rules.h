/* The rule table: how each metric is grouped, compared, graded, attributed and suppressed. */
#pragma once

#include "verdict/causes.h"

/* What a metric describes, in the order of diagnosis: a finding can suppress only later ones. */
enum component : uint8_t {
    COMPONENT_NONE,
    COMPONENT_NUMA_MEMORY,
    COMPONENT_SOCKET_LINK,
    COMPONENT_MEMORY,
    COMPONENT_HOST_LINK,
    COMPONENT_CONTENTION,
    COMPONENT_ADVISORY, /* modes of one GPU that are not hardware-limited */
    COMPONENT_SOAK,
    COMPONENT_SOAK_LINK,
    COMPONENT_SLOT,
    COMPONENT_NVLINK,
    COMPONENT_C2C,
    COMPONENT_PEER_ACCESS,
    COMPONENT_PEER,
    COMPONENT_PEER_FAN,
    COMPONENT_LOOPBACK,
    COMPONENT_NETWORK,
    COMPONENT_NODE_COLLECTIVE,
    COMPONENT_COLLECTIVE,
    COMPONENT_COUNT
};
#define COMPONENT_BIT(name) (1u << COMPONENT_##name)

enum metric : uint8_t {
    METRIC_NONE,
    METRIC_HBM,
    METRIC_GDDR,
    METRIC_HOST_COPY,
    METRIC_HOST_KERNEL,
    METRIC_CONTENDED_COPY,
    METRIC_CONTENDED_KERNEL,
    METRIC_ADVISORY_GPU,
    METRIC_ADVISORY_CPU,
    METRIC_NVLINK_COPY,
    METRIC_NVLINK_KERNEL,
    METRIC_NVLINK_UNCOUNTED,
    METRIC_PCIE_PAIR,
    METRIC_ADVISORY_PAIR,
    METRIC_PEER_FAN,
    METRIC_NUMA_MEMORY,
    METRIC_NUMA_MEMORY_VM,
    METRIC_NUMA_CAPACITY,
    METRIC_NUMA_LOCAL_COPY,
    METRIC_SOCKET_LINK,
    METRIC_SOCKET_LINK_VM,
    METRIC_SOAK_FADE,
    METRIC_SOAK_LEVEL,
    METRIC_SOAK_POWER_LIMITED,
    METRIC_SOAK_DIP,
    METRIC_SOAK_LINK_FADE,
    METRIC_SOAK_LINK_DIP,
    METRIC_SOAK_LINK_STALL,
    METRIC_SLOT_WIDTH,
    METRIC_SLOT_GEN,
    METRIC_NVLINK_COUNT,
    METRIC_C2C_COUNT,
    METRIC_PEER_ACCESS,
    METRIC_LOOPBACK_RDMA,
    METRIC_LOOPBACK_SOCKETS,
    METRIC_LOOPBACK_SAME_NIC,
    METRIC_NET_RDMA,
    METRIC_NET_SOCKETS,
    METRIC_NET_ADVISORY,
    METRIC_NET_LATENCY,
    METRIC_NODE_NVLINK,
    METRIC_NODE_NVLS,
    METRIC_NODE_ADVISORY,
    METRIC_COLLECTIVE,
    METRIC_COUNT
};

/* How healthy observations of a cohort vary. Ratios are of the reference. */
struct noise_model {
    float deviations; /* the margin is at least this many standard deviations of the cohort */
    /* A small cohort may by chance miss a shared host's slow periods. The minimum reported loss is
     * then `small_cohort_loss` over the cohort's size, and at most `small_cohort_max_loss`. */
    float small_cohort_loss, small_cohort_max_loss;
    float max_margin_ratio; /* an observation under this is reported, whatever the dispersion */
    float outlier_ratio;    /* one under this ratio of the fastest is left out of the statistics */
    bool is_steady;         /* other work on the host cannot lower it */
    bool is_shared_link;    /* it is multimodal, and fails against the highest cluster */
    bool varies_by_slot;    /* slots differ by design, so outliers are found within a slot only */
    bool is_exact;          /* a count: the reference is the highest, and any deficit is reported */
};

enum attribution : uint8_t {
    ATTRIBUTION_GPU,
    ATTRIBUTION_NODE,              /* the host, if most of its GPUs show the loss */
    ATTRIBUTION_DEGREE,            /* the endpoint that has more faulty pairs */
    ATTRIBUTION_LINK_END,          /* the GPU whose lost links account for those of its neighbors */
    ATTRIBUTION_REFERENCE_PARTNER, /* an endpoint that was slow with a reference partner */
    ATTRIBUTION_PORT,              /* the same among one node's ports; else the node */
    ATTRIBUTION_JOB,               /* no node */
};

/* The findings that make a deviation secondary: those of the same GPU, its partner or its host. */
struct suppression {
    unsigned components;
    cause_mask causes;
    enum : uint8_t { SUPPRESS_ON_GPU, SUPPRESS_ON_NODE, SUPPRESS_ON_SURVEY } range;
};

/* A ratio of 0 disables its threshold. */
struct rule {
    const char *name;
    enum component component;
    enum cause cause; /* without evidence */
    const struct noise_model *noise;
    float warn_ratio, fail_ratio; /* of the cohort's, the baseline's or the local reference */
    float evidence_ratio;         /* with evidence it fails under this, or wherever it warns */
    struct {
        float typical, warn, fail, retest;
    } limit_ratios;          /* of the theoretical peak */
    unsigned bases;          /* bit (1 << basis) for each reference that applies */
    uint8_t min_slot_nodes;  /* a slot that differs on this many nodes differs by design */
    uint8_t min_cohort_size; /* under which the cohort alone does not count as an evaluation */
    uint8_t rank;            /* of two deviations that are as severe, the lower rank is reported */
    enum attribution attribution;
    cause_mask evidence;              /* the causes that can explain a loss */
    enum evidence_kind evidence_kind; /* of a metric that is itself evidence, such as a count */
    struct suppression suppressed_by;
    const char *advice; /* for `cause`; nullptr for the catalogue's */
};
extern const struct rule rule_table[METRIC_COUNT];

/* Returns whether a loss in this metric can fail a component, with or without evidence. */
static inline bool rule_can_fail(const struct rule *rule) {
    return rule->fail_ratio > 0 || rule->evidence_ratio > 0;
}

/* ---- Thresholds that several stages share ---- */

/* The smallest loss that is reported. Device memory holds within 0.1% on one machine, and two H200
 * machines differed by 1.6%; a loss of 5% must fail. */
#define MIN_LOSS 0.04f
/* A loss of 25% in a hardware-limited mode is always reported; this leaves 2% for noise. */
#define GROSS_LOSS_RATIO 0.77f
/* On a shared host, pinned uploads fell to 0.72 of their best while other modes kept their rates.
 * One mode alone fails under this ratio. */
#define SINGLE_MODE_FAIL_RATIO 0.67f
/* A narrow or slow link slows all four one-way modes. On the recorded hosts, the best of the four
 * was never under 0.93 in a healthy run, and at most 0.90 with the link 15% slower. */
#define ALL_MODES_WARN_RATIO 0.915f
#define ALL_MODES_FAIL_RATIO 0.83f
/* A rate this far above a link's theoretical peak shows that the link differs from its telemetry.
 */
#define IMPLAUSIBLE_RATIO 1.05f
/* Smaller transfers show overheads: 16 MiB is within 1.3% of 256 MiB. */
#define MIN_STEADY_BYTES 16e6
/* Fewer nodes than this may have the same fault by chance. */
#define MIN_FLEET_NODES 3
/* An NVLink clique of fewer GPUs than this may exclude one more GPU by design. */
#define MIN_MESH_GPUS 3
/* Memory with a lower peak, in GB/s, may be GDDR, where ECC costs bandwidth and capacity. */
#define MIN_HBM_PEAK 1500.0
