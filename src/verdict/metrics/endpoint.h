/* Observations between nodes. A pair is limited by its slower endpoint, so an endpoint is observed
 * by its best round in each direction. None of this needs a summarized series. */
#pragma once

#include "model/network.h"
#include "verdict/metrics/metrics.h"

/* An endpoint observation's `target` is its direction, plus this for the rounds over NVLink. */
enum { ENDPOINT_OVER_NVLINK = DIRECTION_COUNT };

/* One endpoint's rounds at its largest size. */
struct endpoint_stats {
    size_t size; /* see network_find_largest_size */
    float best[DIRECTION_COUNT];
    int success_count;
    int failure_count;    /* rounds without a connection since the last success */
    int32_t last_partner; /* of that success, or -1 */
    bool is_faulty;       /* it hung, crashed, had an error or received corrupt data */
};

struct endpoint_table {
    const struct survey *survey;
    const struct series *series;
    bool is_over_nvlink;          /* it holds the rounds over NVLink, and not those through NICs */
    bool do_rails_connect;        /* some pair of different slots has had a success */
    struct endpoint_stats *items; /* [gpu]; the caller frees them */
};

struct endpoint_table endpoint_make_table(const struct survey *survey, const struct series *series,
                                          bool is_over_nvlink);

/* Returns one round of an endpoint; its status is STATUS_ABSENT if the table does not hold it. */
struct round_result endpoint_get_round(const struct endpoint_table *table, size_t gpu_index,
                                       size_t round);

/* Returns whether an endpoint has failed to reach two partners that others reach. */
bool endpoint_is_unreachable(const struct endpoint_table *table, size_t gpu_index);

/* Returns whether a transfer of `bytes` at `rate` GB/s is long enough to show that rate. */
bool endpoint_shows_rate(float bytes, float rate);
/* Returns whether a site's floor applies to a result of `rate` GB/s. */
bool endpoint_takes_floor(const struct measurement_config *config, float rate);

/* NCCL cannot connect an endpoint that uses sockets to one that uses RDMA. */
static inline bool endpoint_transports_match(const struct gpu_record *a,
                                             const struct gpu_record *b) {
    return !a->network.transport || !b->network.transport ||
           a->network.transport == b->network.transport;
}

/* Appends an observation for each direction of each endpoint whose largest size is the
 * configuration's. In a collective, it appends one for each node. */
void endpoint_extract(const struct measurement_config *config, observation_vector *observations);
