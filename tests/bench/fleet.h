/* Seeded synthetic fleets with injected faults, for tests and benchmarks. Their surveys are marked
 * `simulated`. */
#pragma once

#include "bench/fabric.h"

enum fleet_fault : unsigned {
    FAULT_NONE,
    FAULT_ONE_MODE, /* slow in one hardware-limited mode, without telemetry evidence */
    FAULT_LINK_WIDTH,
    FAULT_LINK_GEN,
    FAULT_REMOTE_NUMA,
    FAULT_THROTTLED,
    FAULT_REPLAYS,
    FAULT_BUSY,
    FAULT_UNSTEADY,
    FAULT_CONTENTION,
    FAULT_UNCACHED,
    FAULT_PEER_LINK, /* the P2P link to one partner is slow */
    FAULT_PEER_GPU,  /* the P2P links to all partners are slow */
    FAULT_HUNG,
    FAULT_MISSING,
    FAULT_COUNT
};

/* The expected cause name for each fault. */
extern const char *const fleet_causes[FAULT_COUNT];

/* Every member except `gpu_count` may be zero, which selects its default. */
struct fleet_spec {
    uint64_t seed;
    uint64_t run; /* selects the noise; the hardware and faults depend only on `seed` */
    size_t gpu_count;
    size_t first_node;   /* the first node's number, which determines its name, type and rates */
    const char *type;    /* "v100", "a100", "h100", "l40s" or "gh200"; nullptr for a mixture */
    double spread;       /* relative standard deviation of healthy GPUs; 0 for 0.5 to 2% by type */
    double fault_ratio;  /* the probability that a GPU is faulty */
    unsigned fault_mask; /* bit (1 << fault) for each fault to inject; 0 for all */
    double loss_ratio;   /* the loss of FAULT_ONE_MODE; 0 for 6 to 50%, log-uniform */
    bool quick;          /* use the quick profile instead of the default profile */
    size_t sample_count; /* 0 for 30 in the quick profile's modes and 10 in the others */
    bool omits_aux_metrics;           /* omit the sample times and aux metrics */
    const struct fabric_spec *fabric; /* the inter-node network, or nullptr */
    bool only_fabric;                 /* omit the intra-node modes */
};

struct fleet_truth {
    enum fleet_fault fault;
    const char *mode;  /* of FAULT_ONE_MODE and FAULT_HUNG */
    double loss_ratio; /* the fraction of the rate that is lost */
    size_t partner;    /* the index of the other GPU of FAULT_PEER_LINK */
    double spread;     /* relative standard deviation of healthy GPUs of its type */
};

struct fleet {
    struct survey *survey;            /* its nodes are indexed, but it is not summarized */
    struct fleet_truth *ground_truth; /* [gpu] */
    struct fabric_truth fabric;
};

/* Generates the fleet that `spec` describes. The caller frees it with fleet_free. */
[[nodiscard]] struct fleet fleet_make(const struct fleet_spec *spec);

/* Frees the survey and the ground truth. A zeroed fleet is valid. */
void fleet_free(struct fleet *fleet);
