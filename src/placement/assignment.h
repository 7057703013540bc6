/* Assigns the GPUs of a node to its ranks. */
#pragma once

#include "gpu/gpu.h"

/* The result of one rank's GPU enumeration. */
struct gpu_view {
    int32_t rank;
    enum status status; /* with a non-empty `list`, a failure refers to a GPU outside the list */
    char reason[REASON_MAX];
    int32_t expected; /* the node's expected GPU count; 0 if unknown */
    bool confined;    /* the job's settings hide every GPU of the node that is not in `list` */
    struct gpu_list list;
};

struct gpu_selection {
    int32_t slot; /* the index of the rank's record; -1 for an idle rank */
    int32_t gpu;  /* an index into the rank's `list`; -1 if it measures only the host */
};

/* Assigns one rank each to as many GPUs as possible, and with `allow_sharing` distributes the
 * remaining ranks over the GPUs. Writes one of `selections` for each view, and one of `records` for
 * each assigned rank, each GPU without a rank, and each expected GPU that is missing. Returns the
 * number of records, at least 1. */
size_t assignment_match_gpus(const struct gpu_view *views, size_t view_count, bool allow_sharing,
                             struct gpu_record records[NODE_GPUS_MAX],
                             struct gpu_selection *selections);
