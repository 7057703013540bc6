/* The operations that the mode table refers to. They are defined in operations/. */
#pragma once

#include "measure/measurement.h"

extern const struct operation operation_copy_async, operation_copy_sync, operation_copy_kernel,
    operation_copy_staged, operation_copy_host, operation_duplex_copy, operation_duplex_kernel,
    operation_overlap, operation_fan, operation_write, operation_write_naive, operation_memset,
    operation_set_host, operation_read, operation_fault, operation_prefetch,
    operation_roundtrip_copy, operation_roundtrip_mapped, operation_roundtrip_prefetch,
    operation_chase, operation_launch, operation_numa_copy, operation_numa_memory, operation_soak,
    operation_copy_tma, operation_copy_registered, operation_chunked, operation_scan;
extern const struct operation operation_net_send, operation_net_duplex, operation_net_echo,
    operation_net_allreduce, operation_net_alltoall;

const struct operation *operations_get_by_mode(const struct mode *mode);
