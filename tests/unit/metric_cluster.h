/* Small synthetic clusters that exercise one row of the verdict's rule table. */
#pragma once

#include "model/survey.h"
#include "verdict/rules.h"

enum { CLUSTER_NODE_GPUS = 4, CLUSTER_MAX_NODES = 32 };

enum case_flag : uint16_t {
    CASE_GDDR = 1 << 0,
    CASE_VIRTUAL_MACHINE = 1 << 1,
    CASE_NO_LINK_COUNTS = 1 << 2,
    CASE_PCIE_PAIRS = 1 << 3,
    CASE_SOCKETS = 1 << 4,
    CASE_HAS_FLOOR = 1 << 5,
    CASE_TOGETHER = 1 << 6,       /* the fault shows only in that phase */
    CASE_NEEDS_MAJORITY = 1 << 7, /* the reference is the majority's value */
};

struct metric_case {
    const char *mode; /* the mode into which the fault is injected */
    unsigned flags;
};
extern const struct metric_case metric_cases[METRIC_COUNT];

/* A node's hardware and noise depend on its id alone. */
struct cluster_spec {
    enum metric metric;
    uint64_t seed;
    size_t node_count;
    int ids[CLUSTER_MAX_NODES];      /* in the survey's order */
    float ratios[CLUSTER_MAX_NODES]; /* [id]: the fraction of its value that the node keeps; 0 for a
                                        healthy node */
    bool reverses_names;             /* the names sort in descending order of id */
    int run; /* the run number, which selects the start time and the noise */
};

/* Returns a summarized survey. The caller frees it. */
struct survey *metric_cluster_make(const struct cluster_spec *spec);

/* Returns the id of the node with that name. */
int metric_cluster_get_id(const char *node);
