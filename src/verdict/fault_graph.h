/* Attributes the faults of pairs to single GPUs, by the degrees of the graph that they form. */
#pragma once

#include <stdint.h>

#include "base/vector.h"

/* A faulty ordered pair. The same pair may occur several times. */
struct fault_edge {
    size_t source, target; /* the GPU that did the work, or received the data; and its partner */
    size_t item;           /* the caller's index for it */
    /* Set by fault_graph_attribute. */
    size_t owner;
    size_t pair_count; /* the distinct partners of the edges that `owner` has */
    bool is_tie;       /* neither endpoint could be identified, and `owner` is `source` */
};
typedef VECTOR(struct fault_edge) fault_edge_vector;

/* Attributes each edge to the endpoint that is faulty, in that role, with a greater fraction of its
 * partners and with at least two. `partner_counts` has each vertex's partners, healthy ones
 * included; with nullptr, all have equally many. Reorders the edges. */
void fault_graph_attribute(fault_edge_vector *edges, const size_t *partner_counts);
