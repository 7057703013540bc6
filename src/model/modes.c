/* Every mode, in the order in which a run measures them. */
#include "model/modes.h"

#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"

/* The smallest sizes at which each path runs at its full rate. */
#define LINK_SIZE (64 * MIB)
#define DEVICE_SIZE (4 * GIB)
#define MANAGED_SIZE (32 * MIB)
#define HOST_SIZE (256 * MIB)
#define ROUNDTRIP_SIZE (16 * MIB)
#define CHASE_SIZE (2 * MIB)
/* From the blocks of a KV cache to the size at which a loop of copies becomes efficient. */
#define CHUNK_SIZES 4 * KIB, 32 * KIB, 256 * KIB
/* Within 1% of LINK_SIZE. These modes need a time slot for each GPU and NUMA node. */
#define NUMA_SIZE (32 * MIB)
/* For 400 Gbit/s. A run scales these down to slower NICs. */
#define NET_SIZE (128 * MIB)
#define COLLECTIVE_SIZE GIB

/* In the order of a run. Those with a partner come last: a faulty partner can invalidate a healthy
 * GPU's context. */
/* clang-format off */
const struct mode modes[] = {
    {"pinned_h2d", "cudaMemcpyAsync from pinned memory",
     OP_COPY_ASYNC, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_QUICK | MODE_AT_LIMIT | MODE_LIMITED, 1, {LINK_SIZE}},
    {"pinned_d2h", "cudaMemcpyAsync to pinned memory",
     OP_COPY_ASYNC, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_QUICK | MODE_AT_LIMIT | MODE_LIMITED, 1, {LINK_SIZE}},
    {"duplex_h2d", "pinned_h2d while a copy runs in the opposite direction",
     OP_DUPLEX_COPY, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_QUICK | MODE_DUPLEX, 1, {LINK_SIZE}},
    {"duplex_d2h", "pinned_d2h while a copy runs in the opposite direction",
     OP_DUPLEX_COPY, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_QUICK | MODE_DUPLEX, 1, {LINK_SIZE}},
    {"zerocopy_h2d", "a kernel reads mapped host memory",
     OP_COPY_KERNEL, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_QUICK | MODE_LIMITED, 1, {LINK_SIZE}},
    {"zerocopy_d2h", "a kernel writes mapped host memory",
     OP_COPY_KERNEL, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_QUICK | MODE_LIMITED, 1, {LINK_SIZE}},
    {"device_write", "the tuned kernel writes 16 bytes a thread",
     OP_WRITE, MEMORY_NONE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     MODE_QUICK | MODE_AT_LIMIT | MODE_LIMITED, 1, {4000000, 40000000, 400000000, DEVICE_SIZE}},
    {"device_copy", "a kernel copies; counts bytes read and written",
     OP_COPY_KERNEL, MEMORY_DEVICE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     MODE_QUICK | MODE_AT_LIMIT | MODE_LIMITED, 2, {DEVICE_SIZE / 2}},
    {"device_read", "a kernel reads and compares",
     OP_READ, MEMORY_DEVICE, MEMORY_NONE, PATH_DEVICE_MEMORY,
     MODE_AT_LIMIT | MODE_LIMITED, 1, {DEVICE_SIZE}},
    {"device_write_naive", "a kernel writes one int a thread, in blocks of 256 threads",
     OP_WRITE_NAIVE, MEMORY_NONE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     0, 1, {4000000, 40000000, 400000000, DEVICE_SIZE}},
    {"device_write_naive_1024", "the same in blocks of 1024 threads",
     OP_WRITE_NAIVE_1024, MEMORY_NONE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     0, 1, {DEVICE_SIZE}},
    {"device_memset", "cudaMemsetAsync",
     OP_MEMSET, MEMORY_NONE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     MODE_LIMITED, 1, {4000000, 40000000, 400000000, DEVICE_SIZE}},
    {"device_copy_engine", "cudaMemcpyAsync within device memory; counts bytes read and written",
     OP_COPY_ASYNC, MEMORY_DEVICE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     0, 2, {DEVICE_SIZE / 2}},
    {"device_copy_tma", "TMA copies within device memory; counts bytes read and written",
     OP_COPY_TMA, MEMORY_DEVICE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     0, 2, {DEVICE_SIZE / 2}},
    {"device_scan", "writes and verifies all free device memory; a sample for each GiB",
     OP_SCAN, MEMORY_DEVICE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     MODE_SCAN | MODE_HEALTH | MODE_FIXED_SIZE, 4, {GIB}},
    {"pinned_sync_h2d", "cudaMemcpy from pinned memory",
     OP_COPY_SYNC, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {LINK_SIZE}},
    {"pinned_sync_d2h", "cudaMemcpy to pinned memory",
     OP_COPY_SYNC, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {LINK_SIZE}},
    {"pageable_h2d", "cudaMemcpy from ordinary memory",
     OP_COPY_SYNC, MEMORY_PAGEABLE, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_COSTS, 1, {LINK_SIZE}},
    {"pageable_d2h", "cudaMemcpy to ordinary memory",
     OP_COPY_SYNC, MEMORY_DEVICE, MEMORY_PAGEABLE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_COSTS, 1, {LINK_SIZE}},
    {"pageable_async_h2d", "cudaMemcpyAsync from ordinary memory",
     OP_COPY_ASYNC, MEMORY_PAGEABLE, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {LINK_SIZE}},
    {"pageable_async_d2h", "cudaMemcpyAsync to ordinary memory",
     OP_COPY_ASYNC, MEMORY_DEVICE, MEMORY_PAGEABLE, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {LINK_SIZE}},
    {"combined_h2d", "cudaMemcpyAsync from write-combined memory",
     OP_COPY_ASYNC, MEMORY_COMBINED, MEMORY_DEVICE, PATH_HOST_LINK,
     0, 1, {LINK_SIZE}},
    {"zerocopy_duplex_h2d", "a kernel reads host memory and writes as much; counts the reads",
     OP_DUPLEX_KERNEL, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_DUPLEX, 1, {2 * LINK_SIZE}},
    {"zerocopy_duplex_d2h", "a kernel writes host memory and reads as much; counts the writes",
     OP_DUPLEX_KERNEL, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_DUPLEX, 1, {2 * LINK_SIZE}},
    {"staged_h2d", "threads pipe ordinary memory through pinned buffers",
     OP_COPY_STAGED, MEMORY_PAGEABLE, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {LINK_SIZE}},
    {"staged_d2h", "threads pipe pinned buffers into ordinary memory",
     OP_COPY_STAGED, MEMORY_DEVICE, MEMORY_PAGEABLE, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {LINK_SIZE}},
    {"overlap_h2d", "pinned_h2d while a kernel computes",
     OP_OVERLAP, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_OVERLAP, 1, {LINK_SIZE}},
    {"registered_h2d", "cudaMemcpyAsync from memory under cudaHostRegister",
     OP_COPY_REGISTERED, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     0, 1, {LINK_SIZE}},
    {"registered_d2h", "cudaMemcpyAsync to memory under cudaHostRegister",
     OP_COPY_REGISTERED, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     0, 1, {LINK_SIZE}},
    {"tma_h2d", "TMA reads mapped host memory",
     OP_COPY_TMA, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     0, 1, {LINK_SIZE}},
    {"tma_d2h", "TMA writes mapped host memory",
     OP_COPY_TMA, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     0, 1, {LINK_SIZE}},
    {"chunked_loop_h2d", "a cudaMemcpyAsync from each scattered chunk of pinned memory",
     OP_CHUNKED_LOOP, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"chunked_loop_d2h", "a cudaMemcpyAsync to each scattered chunk of pinned memory",
     OP_CHUNKED_LOOP, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"chunked_batch_h2d", "one cudaMemcpyBatchAsync from scattered chunks",
     OP_CHUNKED_BATCH, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"chunked_batch_d2h", "one cudaMemcpyBatchAsync to scattered chunks",
     OP_CHUNKED_BATCH, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"chunked_kernel_h2d", "one kernel gathers scattered chunks",
     OP_CHUNKED_KERNEL, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"chunked_kernel_d2h", "one kernel scatters chunks",
     OP_CHUNKED_KERNEL, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"strided_h2d", "cudaMemcpy2DAsync from chunks at a regular stride",
     OP_STRIDED, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"strided_d2h", "cudaMemcpy2DAsync to chunks at a regular stride",
     OP_STRIDED, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_CHUNKED | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 1, {CHUNK_SIZES}},
    {"managed_fault_h2d", "a kernel touches managed pages that are on the host",
     OP_FAULT, MEMORY_MANAGED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_PASSES, 1, {MANAGED_SIZE}},
    {"managed_fault_d2h", "the CPU touches managed pages that are on the GPU",
     OP_FAULT, MEMORY_DEVICE, MEMORY_MANAGED, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_PASSES, 1, {MANAGED_SIZE}},
    {"managed_prefetch_h2d", "cudaMemPrefetchAsync to the GPU",
     OP_PREFETCH, MEMORY_MANAGED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {MANAGED_SIZE, 2 * LINK_SIZE}},
    {"managed_prefetch_d2h", "cudaMemPrefetchAsync to the host",
     OP_PREFETCH, MEMORY_DEVICE, MEMORY_MANAGED, PATH_HOST_LINK,
     MODE_HOST_CLOCK, 1, {MANAGED_SIZE}},
    {"roundtrip_pageable", "add 1 on the GPU, then on the host; cudaMemcpy of ordinary memory",
     OP_ROUNDTRIP_COPY, MEMORY_PAGEABLE, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_ROUNDTRIP, 2, {ROUNDTRIP_SIZE}},
    {"roundtrip_pinned", "add 1 on the GPU, then on the host; copies of pinned memory",
     OP_ROUNDTRIP_COPY, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_ROUNDTRIP, 2, {ROUNDTRIP_SIZE}},
    {"roundtrip_zerocopy", "add 1 on the GPU, then on the host; the kernel works on mapped memory",
     OP_ROUNDTRIP_MAPPED, MEMORY_PINNED, MEMORY_NONE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_ROUNDTRIP, 2, {ROUNDTRIP_SIZE}},
    {"roundtrip_managed", "add 1 on the GPU, then on the host; managed pages move on demand",
     OP_ROUNDTRIP_MAPPED, MEMORY_MANAGED, MEMORY_NONE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_ROUNDTRIP, 2, {ROUNDTRIP_SIZE}},
    {"roundtrip_prefetch", "add 1 on the GPU, then on the host; managed pages are prefetched",
     OP_ROUNDTRIP_PREFETCH, MEMORY_MANAGED, MEMORY_NONE, PATH_HOST_LINK,
     MODE_HOST_CLOCK | MODE_ROUNDTRIP, 2, {ROUNDTRIP_SIZE}},
    /* First of its kind, so that the others reuse its pages. */
    {"host_copy_pageable", "memcpy within ordinary memory",
     OP_COPY_HOST, MEMORY_PAGEABLE, MEMORY_PAGEABLE, PATH_HOST_MEMORY,
     MODE_HOST_CLOCK, 1, {HOST_SIZE}},
    {"host_copy_to_pinned", "memcpy from ordinary to pinned memory",
     OP_COPY_HOST, MEMORY_PAGEABLE, MEMORY_PINNED, PATH_HOST_MEMORY,
     MODE_HOST_CLOCK, 1, {HOST_SIZE}},
    {"host_copy_from_pinned", "memcpy from pinned to ordinary memory",
     OP_COPY_HOST, MEMORY_PINNED, MEMORY_PAGEABLE, PATH_HOST_MEMORY,
     MODE_HOST_CLOCK, 1, {HOST_SIZE}},
    {"host_copy_from_combined", "memcpy from write-combined memory, which is uncached",
     OP_COPY_HOST, MEMORY_COMBINED, MEMORY_PAGEABLE, PATH_HOST_MEMORY,
     MODE_HOST_CLOCK, 1, {MIB}},
    {"host_set_pinned", "memset of pinned memory",
     OP_SET_HOST, MEMORY_NONE, MEMORY_PINNED, PATH_HOST_MEMORY,
     MODE_HOST_CLOCK, 1, {HOST_SIZE}},
    {"host_set_pageable", "memset of ordinary memory",
     OP_SET_HOST, MEMORY_NONE, MEMORY_PAGEABLE, PATH_HOST_MEMORY,
     MODE_HOST_CLOCK, 1, {HOST_SIZE}},
    {"numa_h2d", "cudaMemcpyAsync from pinned memory of each NUMA node",
     OP_NUMA_COPY, MEMORY_PINNED, MEMORY_DEVICE, PATH_HOST_LINK,
     MODE_NUMA, 1, {NUMA_SIZE}},
    {"numa_d2h", "cudaMemcpyAsync to pinned memory of each NUMA node",
     OP_NUMA_COPY, MEMORY_DEVICE, MEMORY_PINNED, PATH_HOST_LINK,
     MODE_NUMA, 1, {NUMA_SIZE}},
    {"numa_memory", "all CPUs of a NUMA node copy within its memory; counts bytes read and written",
     OP_NUMA_MEMORY, MEMORY_PAGEABLE, MEMORY_PAGEABLE, PATH_HOST_MEMORY,
     MODE_NUMA | MODE_HOST_CLOCK, 2, {HOST_SIZE / 2}},
    {"zerocopy_latency", "a kernel chases pointers through host memory",
     OP_CHASE, MEMORY_PINNED, MEMORY_NONE, PATH_HOST_LINK,
     MODE_LATENCY | MODE_FIXED_SIZE, 0, {CHASE_SIZE}},
    {"launch_latency", "a tiny kernel is launched and waited for",
     OP_LAUNCH, MEMORY_DEVICE, MEMORY_NONE, PATH_NONE,
     MODE_LATENCY | MODE_FIXED_SIZE | MODE_HOST_CLOCK, 0, {4}},
    {"peer_copy_read", "a copy engine reads another GPU's memory",
     OP_COPY_ASYNC, MEMORY_PEER, MEMORY_DEVICE, PATH_PEER_LINK,
     MODE_PAIRS | MODE_AT_LIMIT | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_copy_write", "a copy engine writes another GPU's memory",
     OP_COPY_ASYNC, MEMORY_DEVICE, MEMORY_PEER, PATH_PEER_LINK,
     MODE_PAIRS | MODE_AT_LIMIT | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_kernel_read", "a kernel reads another GPU's memory",
     OP_COPY_KERNEL, MEMORY_PEER, MEMORY_DEVICE, PATH_PEER_LINK,
     MODE_PAIRS | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_kernel_write", "a kernel writes another GPU's memory",
     OP_COPY_KERNEL, MEMORY_DEVICE, MEMORY_PEER, PATH_PEER_LINK,
     MODE_PAIRS | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_copy_read_duplex", "peer_copy_read with the opposite direction busy",
     OP_DUPLEX_COPY, MEMORY_PEER, MEMORY_DEVICE, PATH_PEER_LINK,
     MODE_PAIRS | MODE_DUPLEX | MODE_AT_LIMIT | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_copy_write_duplex", "peer_copy_write with the opposite direction busy",
     OP_DUPLEX_COPY, MEMORY_DEVICE, MEMORY_PEER, PATH_PEER_LINK,
     MODE_PAIRS | MODE_DUPLEX | MODE_AT_LIMIT | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_kernel_read_duplex", "peer_kernel_read with the opposite direction busy",
     OP_DUPLEX_KERNEL, MEMORY_PEER, MEMORY_DEVICE, PATH_PEER_LINK,
     MODE_PAIRS | MODE_DUPLEX | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_kernel_write_duplex", "peer_kernel_write with the opposite direction busy",
     OP_DUPLEX_KERNEL, MEMORY_DEVICE, MEMORY_PEER, PATH_PEER_LINK,
     MODE_PAIRS | MODE_DUPLEX | MODE_LIMITED, 1, {LINK_SIZE}},
    {"peer_tma_read", "TMA reads another GPU's memory",
     OP_COPY_TMA, MEMORY_PEER, MEMORY_DEVICE, PATH_PEER_LINK,
     MODE_PAIRS, 1, {LINK_SIZE}},
    {"peer_tma_write", "TMA writes another GPU's memory",
     OP_COPY_TMA, MEMORY_DEVICE, MEMORY_PEER, PATH_PEER_LINK,
     MODE_PAIRS, 1, {LINK_SIZE}},
    {"peer_latency", "a kernel chases pointers through another GPU's memory",
     OP_CHASE, MEMORY_PEER, MEMORY_NONE, PATH_PEER_LINK,
     MODE_PAIRS | MODE_LATENCY | MODE_FIXED_SIZE, 0, {CHASE_SIZE}},
    {"peer_all_to_one", "copies from other GPUs, as many at once as it reaches; counts them all",
     OP_FAN, MEMORY_PEER, MEMORY_DEVICE, PATH_PEER_LINK,
     MODE_FAN, 1, {LINK_SIZE}},
    {"peer_one_to_all", "copies to other GPUs, as many at once as it reaches; counts them all",
     OP_FAN, MEMORY_DEVICE, MEMORY_PEER, PATH_PEER_LINK,
     MODE_FAN, 1, {LINK_SIZE}},
    {"soak", "memory, arithmetic and host link at once, for --duration; counts the memory's bytes",
     OP_SOAK, MEMORY_DEVICE, MEMORY_DEVICE, PATH_DEVICE_MEMORY,
     MODE_SOAK | MODE_FIXED_SIZE, 2, {GIB}},
    {"net_send", "NCCL sends to a GPU of another node, each direction apart",
     OP_NET_SEND, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_LIMITED, 1, {NET_SIZE}},
    {"net_duplex", "NCCL sends and receives at once; counts one direction",
     OP_NET_DUPLEX, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_DUPLEX, 1, {NET_SIZE}},
    {"net_latency", "NCCL sends a few bytes to another node and back; half of that time",
     OP_NET_ECHO, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_LATENCY | MODE_FIXED_SIZE, 0, {8}},
    {"net_allreduce", "NCCL's all-reduce over every GPU of the job; the bus bandwidth",
     OP_NET_ALLREDUCE, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_COLLECTIVE, 1, {COLLECTIVE_SIZE}},
    {"net_alltoall", "NCCL's all-to-all over every GPU of the job; the bus bandwidth",
     OP_NET_ALLTOALL, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_COLLECTIVE, 1, {COLLECTIVE_SIZE}},
    {"nic_loopback", "NCCL sends through each NIC port to another GPU of the same node",
     OP_NET_SEND, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_LIMITED | MODE_WITHIN_NODE, 1, {NET_SIZE}},
    {"node_allreduce", "NCCL's all-reduce over the GPUs of each node; the bus bandwidth",
     OP_NET_ALLREDUCE, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_COLLECTIVE | MODE_WITHIN_NODE, 1, {COLLECTIVE_SIZE}},
    {"node_alltoall", "NCCL's all-to-all over the GPUs of each node; the bus bandwidth",
     OP_NET_ALLTOALL, MEMORY_DEVICE, MEMORY_DEVICE, PATH_NETWORK,
     MODE_HOST_CLOCK | MODE_COLLECTIVE | MODE_WITHIN_NODE, 1, {COLLECTIVE_SIZE}},
};
/* clang-format on */

const size_t mode_count = COUNT_OF(modes);
_Static_assert(COUNT_OF(modes) <= MODES_MAX, "raise MODES_MAX");

const struct mode *mode_find(const char *name) {
    for (size_t i = 0; i < mode_count; i++)
        if (strcmp(modes[i].name, name) == 0)
            return &modes[i];
    return nullptr;
}

bool mode_has_solo(const struct mode *mode) {
    return mode->path == PATH_HOST_LINK || mode->flags & (MODE_FAN | MODE_NUMA);
}

bool mode_has_together(const struct mode *mode) {
    return mode->path != PATH_PEER_LINK && mode->path != PATH_NETWORK &&
           !(mode->flags & (MODE_NUMA | MODE_CHUNKED));
}

struct series mode_get_series_shape(const struct mode *mode) {
    struct series shape = {.latency = mode->flags & MODE_LATENCY,
                           .target_kind = mode->path == PATH_NETWORK ? TARGET_ROUND
                                          : mode->flags & MODE_PAIRS ? TARGET_PEER
                                          : mode->flags & MODE_NUMA  ? TARGET_NUMA_NODE
                                                                     : TARGET_NONE,
                           .sustained = mode->flags & MODE_SOAK};
    STRING_COPY(shape.name, mode->name);
    if (mode_has_solo(mode))
        shape.phases[shape.phase_count++] = PHASE_SOLO;
    if (mode_has_together(mode))
        shape.phases[shape.phase_count++] = PHASE_TOGETHER;
    return shape;
}

bool mode_uses_memory(const struct mode *mode, enum memory_kind kind) {
    return mode->source == kind || mode->target == kind;
}

bool mode_needs_gpu(const struct mode *mode) {
    return mode->target != MEMORY_PAGEABLE ||
           (mode->source != MEMORY_PAGEABLE && mode->source != MEMORY_NONE);
}

bool mode_is_cache_resident(const struct mode *mode, uint64_t size, uint64_t gpu_cache,
                            uint64_t cpu_cache) {
    uint64_t footprint_bytes =
        mode->source != MEMORY_NONE && mode->target != MEMORY_NONE ? 2 * size : size;
    if (mode->path == PATH_DEVICE_MEMORY)
        return footprint_bytes <= 2 * gpu_cache;
    return mode->path == PATH_HOST_MEMORY && !mode_uses_memory(mode, MEMORY_COMBINED) &&
           footprint_bytes <= 2 * cpu_cache;
}

const char *mode_get_family(const struct mode *mode) {
    static const char *const by_path[] = {[PATH_HOST_LINK] = "link",
                                          [PATH_DEVICE_MEMORY] = "device",
                                          [PATH_HOST_MEMORY] = "host",
                                          [PATH_PEER_LINK] = "peer",
                                          [PATH_NETWORK] = "network"};
    if (mode->flags & MODE_LATENCY && mode->path != PATH_NETWORK)
        return "latency";
    if (mode->flags & (MODE_NUMA | MODE_SOAK))
        return mode->flags & MODE_NUMA ? "numa" : "soak";
    if (mode->flags & MODE_ROUNDTRIP)
        return "roundtrip";
    return mode_uses_memory(mode, MEMORY_MANAGED) ? "managed" : by_path[mode->path];
}

uint64_t mode_get_full_size(const struct mode *mode) {
    size_t last = MODE_SIZES_MAX - 1;
    while (!mode->sizes[last])
        last--;
    return mode->sizes[last];
}

bool mode_depends_on_passes(const struct mode *mode) {
    return mode && mode->flags & (MODE_PASSES | MODE_ROUNDTRIP);
}
