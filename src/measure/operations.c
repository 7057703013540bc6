/* The dispatch table from enum operation_number to struct operation. */
#include "measure/operations.h"

const struct operation *operations_get_by_mode(const struct mode *mode) {
    static const struct operation *const operations[OP_COUNT] = {
        [OP_COPY_ASYNC] = &operation_copy_async,
        [OP_COPY_SYNC] = &operation_copy_sync,
        [OP_COPY_KERNEL] = &operation_copy_kernel,
        [OP_COPY_STAGED] = &operation_copy_staged,
        [OP_COPY_HOST] = &operation_copy_host,
        [OP_COPY_TMA] = &operation_copy_tma,
        [OP_COPY_REGISTERED] = &operation_copy_registered,
        [OP_CHUNKED_LOOP] = &operation_chunked,
        [OP_CHUNKED_BATCH] = &operation_chunked,
        [OP_CHUNKED_KERNEL] = &operation_chunked,
        [OP_STRIDED] = &operation_chunked,
        [OP_DUPLEX_COPY] = &operation_duplex_copy,
        [OP_DUPLEX_KERNEL] = &operation_duplex_kernel,
        [OP_OVERLAP] = &operation_overlap,
        [OP_FAN] = &operation_fan,
        [OP_WRITE] = &operation_write,
        [OP_WRITE_NAIVE] = &operation_write_naive,
        [OP_WRITE_NAIVE_1024] = &operation_write_naive,
        [OP_SCAN] = &operation_scan,
        [OP_MEMSET] = &operation_memset,
        [OP_SET_HOST] = &operation_set_host,
        [OP_READ] = &operation_read,
        [OP_FAULT] = &operation_fault,
        [OP_PREFETCH] = &operation_prefetch,
        [OP_ROUNDTRIP_COPY] = &operation_roundtrip_copy,
        [OP_ROUNDTRIP_MAPPED] = &operation_roundtrip_mapped,
        [OP_ROUNDTRIP_PREFETCH] = &operation_roundtrip_prefetch,
        [OP_NUMA_COPY] = &operation_numa_copy,
        [OP_NUMA_MEMORY] = &operation_numa_memory,
        [OP_SOAK] = &operation_soak,
        [OP_CHASE] = &operation_chase,
        [OP_LAUNCH] = &operation_launch,
        [OP_NET_SEND] = &operation_net_send,
        [OP_NET_DUPLEX] = &operation_net_duplex,
        [OP_NET_ECHO] = &operation_net_echo,
        [OP_NET_ALLREDUCE] = &operation_net_allreduce,
    };
    return operations[mode->operation];
}
