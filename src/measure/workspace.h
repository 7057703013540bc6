/* The worker's state that persists across measurements. */
#pragma once

#include <stdatomic.h>

#include "gpu/numa.h"

enum { BUFFER_BLOCKS = 32 };

enum block_state : uint8_t {
    BLOCK_IDLE,
    BLOCK_ACQUIRED,   /* by the current measurement */
    BLOCK_BACKGROUND, /* by the background measurement */
    BLOCK_PERSISTENT, /* until the worker exits */
};

struct buffer_block {
    enum memory_kind kind; /* MEMORY_NONE for a free entry */
    char *memory;
    uint64_t size;
    enum block_state state;
};

/* The state that a GPU publishes to the other GPUs of its node. */
struct peer_export {
    bool healthy; /* false if the GPU has a fault, which its measurements record */
    bool exported;
    bool has_failed_peer; /* its worker was lost while accessing `failed_peer_slot` */
    int32_t failed_peer_slot;
    struct gpu_handle handle;
};

struct peer_mapping {
    bool is_import_attempted;
    enum status status;
    struct error reason;
    void *memory;
    enum link link;
};

struct workspace {
    struct gpu_record *record;
    struct gpu_capabilities capabilities;
    atomic_uint *progress; /* heartbeat counter that the supervisor monitors */
    uint32_t next_key;
    unsigned passes;
    unsigned threads, fill_threads; /* for staged copies; for CPU fills and verification */
    uint64_t min_slice_bytes;       /* for sliced host memory operations */
    bool link_observed, peers_observed;

    uint64_t host_budget;
    struct buffer_block blocks[BUFFER_BLOCKS];

    const struct numa_nodes *numa;
    struct soak_state *soak; /* see operations/soak.h */

    const struct peer_export *exports; /* by slot */
    struct peer_mapping peers[NODE_GPUS_MAX];
};
