/* Compares an endpoint's NIC and NCCL state with its node type and the baseline. */
#pragma once

#include "verdict/evaluation.h"

/* Returns an endpoint's evidence of a network cause; its kind is EVIDENCE_NONE if there is none. */
struct evidence nic_evidence_find(const struct evaluation *evaluation, size_t gpu_index,
                                  enum cause cause);

/* Returns evidence of a port whose rate is lower than that of the same adapter in the baseline or,
 * with BASIS_COHORT, in that slot of other nodes. The number of nodes with that rate is ignored. */
struct evidence nic_evidence_find_low_rate(const struct evaluation *evaluation, size_t gpu_index,
                                           enum basis basis);

/* Whether the node has active InfiniBand, EFA, Slingshot or fast RoCE ports. */
static inline bool nic_evidence_has_rdma_ports(const struct network_path *path) {
    return path->infiniband > 0 || path->roce_port_count > 0;
}
