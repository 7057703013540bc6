/* A faulty GPU is incident to all faulty edges, and each of its partners to only one. */
#include "verdict/fault_graph.h"

#include "base/order.h"

struct vertex {
    size_t out_degree, in_degree, pair_count;
    bool is_faulty;
};

static int compare_ends(const void *first, const void *second) {
    const struct fault_edge *a = first, *b = second;
    ORDER_BY(a->source, b->source);
    ORDER_BY(a->target, b->target);
    return 0;
}

static int compare_owners(const void *first, const void *second) {
    const struct fault_edge *a = first, *b = second;
    ORDER_BY(a->owner, b->owner);
    ORDER_BY(a->source + a->target, b->source + b->target);
    return 0;
}

void fault_graph_attribute(fault_edge_vector *edges, const size_t *partner_counts) {
    size_t max_vertex = 0;
    VECTOR_FOR_EACH (edge, edges)
        max_vertex =
            edge->source + edge->target > max_vertex ? edge->source + edge->target : max_vertex;
    struct vertex *vertices = alloc_zeroed(max_vertex + 1, sizeof *vertices);
    VECTOR_SORT(edges, compare_ends);
    VECTOR_FOR_EACH (edge, edges)
        if (edge == edges->items || compare_ends(edge - 1, edge)) {
            vertices[edge->source].out_degree++;
            vertices[edge->target].in_degree++;
        }
    VECTOR_FOR_EACH (edge, edges) {
        size_t out_degree = vertices[edge->source].out_degree,
               in_degree = vertices[edge->target].in_degree;
        size_t source_score = out_degree * (partner_counts ? partner_counts[edge->target] : 1);
        size_t target_score = in_degree * (partner_counts ? partner_counts[edge->source] : 1);
        bool is_target = target_score > source_score && in_degree > 1;
        edge->is_tie = !is_target && !(source_score > target_score && out_degree > 1);
        edge->owner = is_target ? edge->target : edge->source;
        vertices[edge->owner].is_faulty |= !edge->is_tie;
    }
    /* A tie goes to the endpoint to which other edges have been attributed. */
    VECTOR_FOR_EACH (edge, edges)
        if (edge->is_tie &&
            (vertices[edge->source].is_faulty || vertices[edge->target].is_faulty)) {
            edge->owner = vertices[edge->source].is_faulty ? edge->source : edge->target;
            edge->is_tie = false;
        }
    VECTOR_SORT(edges, compare_owners);
    VECTOR_FOR_EACH (edge, edges)
        vertices[edge->owner].pair_count += edge == edges->items || compare_owners(edge - 1, edge);
    VECTOR_FOR_EACH (edge, edges)
        edge->pair_count = vertices[edge->owner].pair_count;
    free(vertices);
}
