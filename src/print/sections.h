/* The sections of the output that `run` and `show` print, in the order that survey.c defines. A
 * section without data prints nothing. `show_all` is --all. */
#pragma once

#include "print/gpu_set.h"
#include "print/json.h"
#include "print/table.h"

/* A mode with more sizes is shown as a size sweep, and the other tables list only its main size. */
enum { LISTED_SIZES_MAX = 6 };

static inline bool size_is_listed(const struct pool *main_pool, size_t size, bool show_all) {
    return show_all || main_pool->series->size_count <= LISTED_SIZES_MAX || size == main_pool->size;
}

/* The survey's size and provenance, and warnings about its validity. */
void print_heading(FILE *out, const struct survey *survey, bool show_all);

/* One line: `tag`, then the set's nodes and hardware. */
void print_title(FILE *out, const struct gpu_set *set, const char *tag);

/* One line for each node type, with its headline medians. */
void print_node_types(FILE *out, const struct node_types *types);

/* One line, if the survey has an all-reduce. */
void print_allreduce(FILE *out, const struct survey *survey);

/* One line, if the survey has a soak. */
void print_soak_line(FILE *out, const struct survey *survey);
/* Writes the member "soaks" of the soak mode; with `show_all`, it includes every batch. */
void print_soak_json(struct json *json, const struct survey *survey, const struct series *series,
                     bool show_all);

/* Prints tables for the GPUs of one node type, or of one node. */
typedef void print_section(FILE *out, const struct gpu_set *set, bool show_all);
print_section print_modes, print_sweeps, print_fits, print_pairs, print_network, print_numa,
    print_soak, print_costs;

/* Calls `add_row` for each listed size and each variant below `variant_count` that has a result. */
void table_add_pool_rows(struct table *table, const struct gpu_set *set,
                         const struct pool *main_pool, int variant_count, bool show_all,
                         void (*add_row)(struct table *, const struct gpu_set *,
                                         const struct pool *));

/* Appends six entries: mode, size, `type`, median, spread and the ratio to the limit. */
void table_add_pair_columns(struct table *table, const struct gpu_set *set, const struct pool *pool,
                            const char *type);

/* A table of the set's nodes, or of one node's GPUs, against at most `mode_limit` modes. */
void print_members(FILE *out, const struct gpu_set *set, size_t mode_limit, bool show_all);

/* A table of every mode against the first `count` node types, numbered from 1. */
void print_overview(FILE *out, const struct node_types *types, size_t count);

void print_gaps(FILE *out, const struct survey *survey, bool show_all);

/* "node07 GPU 3", or "GPU 3" without `with_node`. */
struct gpu_name {
    char string[NODE_NAME_MAX + 48];
};

struct gpu_name format_gpu_name(const struct survey *survey, size_t gpu_index, bool with_node);
