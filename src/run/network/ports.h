/* Assigns disjoint ports to the GPUs.
 *
 * NCCL divides the NICs under a PCIe switch among the GPUs of the communicator. In a pair each GPU
 * is alone on its node, so it would stripe over all of them, and its PCIe link would hide a slow
 * one. */
#pragma once

#include "run/network/endpoints.h"

/* Call it after pairs have connected. Records the NICs that NCCL chose for new endpoints, and
 * divides those that several GPUs have in common. Returns whether any `assigned_ports` changed; the
 * pairs must then be connected again. */
bool ports_update_assignments(struct network_stage *stage);

/* Removes the NICs that are not assigned to an idle endpoint from its record. */
void ports_apply_assignments(struct network_stage *stage);

/* Stores in each node's records the RDMA ports that NCCL offers but gives to none of its GPUs. */
void ports_record_unused(struct network_stage *stage);
