/* A synthetic network for a fleet. run/network_rounds schedules the pairs. Each GPU has a 200
 * Gbit/s NIC, and each slot has separate leaf switches (rail-optimized). */
#pragma once

#include "model/survey.h"

/* Every member may be zero, which selects its default. */
struct fabric_spec {
    uint64_t seed, run;    /* as in struct fleet_spec */
    double spread;         /* relative standard deviation of endpoints and of rounds; 0 for 1% */
    double slow_ratio;     /* of the endpoints; send, receive and both are equally likely */
    double loss_ratio;     /* of a slow endpoint's rate; 0 for 10 to 50%, log-uniform */
    size_t nodes_per_leaf; /* nodes per leaf switch; 0 for 32 */
    size_t uplink_count;   /* per leaf switch; 0 for one per node */
    bool hashed;           /* flows are hashed to uplinks; otherwise they are balanced evenly */
    bool has_topology;     /* the GPU records contain Slurm's switch topology */
    size_t slow_leaf;      /* 1 + the index of the leaf switch with slow uplinks, or 0 */
    double leaf_ratio;     /* the fraction of their rate that those uplinks keep */
    bool uses_sockets;
    /* [gpu]: the fraction of its rate that each endpoint keeps in `injected_mode`; or nullptr. */
    const float *injected_ratios;
    const char *injected_mode;
};

struct fabric_truth {
    float (*losses)[DIRECTION_COUNT]; /* [gpu]: the injected loss ratios; the caller frees them */
    size_t round_count;
};

/* Adds the four network modes to `survey`, whose nodes must be indexed. */
[[nodiscard]]
struct fabric_truth fabric_add(struct survey *survey, const struct fabric_spec *spec);
