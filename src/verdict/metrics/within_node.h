/* Observations of the NCCL modes that need no second node. */
#pragma once

#include "model/network.h"
#include "verdict/metrics/metrics.h"

/* One port's rounds in nic_loopback, at its GPU's largest size. */
struct port_stats {
    float best[DIRECTION_COUNT]; /* GB/s with other ports; NaN without a success */
    size_t best_measurements[DIRECTION_COUNT];
    int success_count, failure_count;
    size_t last_failure;          /* the measurement, if there is a failure of either kind */
    int same_nic_count;           /* of its successful single-port rounds */
    struct round_result same_nic; /* its best single-port round; STATUS_ABSENT if there was none */
};

struct port_stats within_node_get_port(const struct series *series, size_t gpu_index,
                                       int nic_index);

/* Returns the round of a GPU's best result in a collective; its status is STATUS_ABSENT if there is
 * none. Sets `*success_count` to the number of rounds with a result. */
struct round_result within_node_get_best_round(const struct series *series, size_t gpu_index,
                                               size_t size, int *success_count);

/* Appends one observation for each node of a collective. In nic_loopback, it appends one for each
 * direction of each GPU, which is that of its slowest port. */
void within_node_extract(const struct measurement_config *config, observation_vector *observations);
