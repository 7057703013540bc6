/* The mode table. It is declarative: each entry names an operation in measure/operations/. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "model/memory_kind.h"
#include "model/series.h"

enum operation_number {
    OP_COPY_ASYNC,
    OP_COPY_SYNC,
    OP_COPY_KERNEL,
    OP_COPY_STAGED,
    OP_COPY_HOST,
    OP_COPY_TMA,
    OP_COPY_REGISTERED,
    OP_CHUNKED_LOOP,
    OP_CHUNKED_BATCH,
    OP_CHUNKED_KERNEL,
    OP_STRIDED,
    OP_DUPLEX_COPY,
    OP_DUPLEX_KERNEL,
    OP_OVERLAP,
    OP_FAN,
    OP_WRITE,
    OP_WRITE_NAIVE,
    OP_WRITE_NAIVE_1024,
    OP_MEMSET,
    OP_SET_HOST,
    OP_READ,
    OP_SCAN,
    OP_FAULT,
    OP_PREFETCH,
    OP_ROUNDTRIP_COPY,
    OP_ROUNDTRIP_MAPPED,
    OP_ROUNDTRIP_PREFETCH,
    OP_CHASE,
    OP_LAUNCH,
    OP_NUMA_COPY,
    OP_NUMA_MEMORY,
    OP_SOAK,
    OP_NET_SEND,
    OP_NET_DUPLEX,
    OP_NET_ECHO,
    OP_NET_ALLREDUCE,
    OP_NET_ALLTOALL,
    OP_COUNT
};

/* The path that the data crosses, which determines the theoretical peak. */
enum path {
    PATH_HOST_LINK,
    PATH_DEVICE_MEMORY,
    PATH_HOST_MEMORY,
    PATH_PEER_LINK,
    PATH_NETWORK,
    PATH_NONE,
};

enum mode_flag {
    MODE_QUICK = 1 << 0,        /* in the quick profile */
    MODE_AT_LIMIT = 1 << 1,     /* healthy hardware comes close to the path's limit */
    MODE_HOST_CLOCK = 1 << 2,   /* the CPU does work, so the host clock times the samples */
    MODE_DUPLEX = 1 << 3,       /* a concurrent copy runs in the opposite direction */
    MODE_OVERLAP = 1 << 4,      /* a compute kernel runs concurrently */
    MODE_PAIRS = 1 << 5,        /* a result for each pair of GPUs */
    MODE_LATENCY = 1 << 6,      /* results are times */
    MODE_FIXED_SIZE = 1 << 7,   /* --sizes and the sweep do not apply */
    MODE_FAN = 1 << 8,          /* with every other GPU of the node at once */
    MODE_ROUNDTRIP = 1 << 9,    /* to the GPU and back, with work on the GPU and the host */
    MODE_PASSES = 1 << 10,      /* processes its data --passes times */
    MODE_COSTS = 1 << 11,       /* the one-off costs are timed at its size */
    MODE_LIMITED = 1 << 12,     /* hardware-limited, so a low rate can fail a component */
    MODE_NUMA = 1 << 13,        /* a result for each NUMA node */
    MODE_SOAK = 1 << 14,        /* lasts for --duration; see soak.h */
    MODE_HEALTH = 1 << 15,      /* in the health profile although it is not MODE_CONFIRMED */
    MODE_CHUNKED = 1 << 16,     /* its sizes are those of a chunk, from --chunk-sizes; solo only */
    MODE_SCAN = 1 << 17,        /* its samples are the regions of device memory, not repetitions */
    MODE_COLLECTIVE = 1 << 18,  /* an NCCL collective over all GPUs of a node or of the job */
    MODE_WITHIN_NODE = 1 << 19, /* an NCCL mode that needs two GPUs but no second node */
    /* The modes whose rate can cause a failure, and which are therefore retested. */
    MODE_CONFIRMED = MODE_LIMITED | MODE_NUMA,
};

enum { MODES_MAX = 128, MODE_SIZES_MAX = 4 };

struct mode {
    const char *name;
    const char *summary;
    enum operation_number operation;
    /* Managed modes name the side that the pages leave or reach as MEMORY_MANAGED for the host and
     * MEMORY_DEVICE for the GPU. */
    enum memory_kind source, target;
    enum path path;
    unsigned flags;
    unsigned counted;               /* bytes counted for each byte of the size */
    uint64_t sizes[MODE_SIZES_MAX]; /* the defaults, ascending; zeros are unused */
};

extern const struct mode modes[];
extern const size_t mode_count;

/* Returns nullptr for a mode name that this version does not know, which a file may contain. */
const struct mode *mode_find(const char *name);

/* Whether it is measured on one GPU of a node at a time, and on all at once. */
bool mode_has_solo(const struct mode *mode);
bool mode_has_together(const struct mode *mode);

/* The name, kinds and phases of its series. The caller adds the counts and sizes. */
struct series mode_get_series_shape(const struct mode *mode);
bool mode_uses_memory(const struct mode *mode, enum memory_kind kind);
bool mode_needs_gpu(const struct mode *mode);

/* Whether a cache can serve much of this size, given the GPU's and the CPU's last-level caches. */
bool mode_is_cache_resident(const struct mode *mode, uint64_t size, uint64_t gpu_cache,
                            uint64_t cpu_cache);

/* "link", "device", "host", "managed", "roundtrip", "numa", "peer", "soak", "network" or "latency".
 */
const char *mode_get_family(const struct mode *mode);

/* The largest of its default sizes. */
uint64_t mode_get_full_size(const struct mode *mode);
/* Whether the mode's results depend on --passes, so that only equal settings may be compared. */
bool mode_depends_on_passes(const struct mode *mode);
