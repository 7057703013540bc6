/* Evaluates a node's ports against each other, without a second node. */
#pragma once

#include "verdict/evaluation.h"

/* Reports the ports through which nic_loopback passed no data. */
void loopback_detect_dead_ports(struct evaluation *evaluation);

/* Attributes one node's losses in nic_loopback to a port or, failing that, to the node. */
void loopback_attribute(const struct evaluation *evaluation, struct deviation_span node);

/* Returns evidence of `cause` from comparing a GPU's NICs with those of its node's other GPUs. */
struct evidence loopback_find_evidence(const struct evaluation *evaluation, size_t gpu_index,
                                       enum cause cause);

/* Returns why a GPU's ports were not evaluated one at a time, or nullptr. The caller frees it. */
char *loopback_find_gap(const struct evaluation *evaluation, size_t gpu_index, enum component);
/* The same for the ports of its node that no GPU uses. */
char *loopback_find_unused_ports(const struct evaluation *evaluation, size_t gpu_index,
                                 enum component);
