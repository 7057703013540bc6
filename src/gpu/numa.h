/* Host memory on a given NUMA node, and a streaming copy by all of that node's CPUs. */
#pragma once

#include "base/mask.h"
#include "gpu/gpu.h"

struct numa_node {
    int32_t number; /* the kernel's node number */
    int32_t socket; /* the CPU package that it belongs to; -1 if unknown */
    bool has_cpus;  /* false for a memory-only node, such as a CXL expander */
    uint64_t bytes;
    struct mask cpus; /* the node's CPUs that the job may use */
};

/* The NUMA nodes from which the job may allocate, in ascending order. */
struct numa_nodes {
    int32_t count;
    bool only_one; /* the host has a single NUMA node */
    struct numa_node items[NUMA_NODES_MAX];
};

/* Allocates `size` bytes, preferably on NUMA node `node`, and fills them with `content` using at
 * most `threads` threads. The caller frees them with numa_free_buffer. Returns nullptr and sets
 * `err` on failure. */
[[nodiscard]] void *numa_allocate_buffer(int node, uint64_t size, struct content content,
                                         unsigned threads, struct error *err);
void numa_free_buffer(void *memory, uint64_t size);

/* Returns the fraction of the pages that are resident on `node`, or NaN if move_pages fails.
 * `*other` receives a node that holds some of the rest. */
double numa_get_resident_fraction(const void *memory, uint64_t size, int node, int *other);

/* Binds the caller to the first of `cpus` and starts a thread on each of the others. The threads
 * spin until numa_pool_stop_threads. Returns the thread count including the caller, or 0 if no CPU
 * is usable. */
unsigned numa_pool_start_threads(const struct mask *cpus);
/* Writes each word of `source` plus 1 to `target`, which increments a pattern's key. Both are
 * aligned to 16 bytes. */
void numa_pool_increment_words(void *target, const void *source, uint64_t size);
void numa_pool_stop_threads(void);
/* Whether numa_pool_increment_words uses non-temporal stores. */
extern const bool numa_pool_bypasses_caches;
