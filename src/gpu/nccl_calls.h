/* The subset of NCCL's interface that is used, so that the build needs no nccl.h. It has not
 * changed since NCCL 2.7. tests/gpu/test_nccl_header.c compares it with the real header. */
#pragma once

#include <cuda_runtime_api.h>

#include "gpu/nccl_id.h"

#define NCCL_LIBRARY "libnccl.so.2"

enum { NCCL_SUCCESS = 0, NCCL_SYSTEM_ERROR = 2, NCCL_INVALID_USAGE = 5, NCCL_REMOTE_ERROR = 6 };
enum { NCCL_UINT8 = 1, NCCL_UINT32 = 3, NCCL_SUM = 0 };

struct nccl_communicator;

struct nccl_calls {
    int (*GetVersion)(int *version);
    const char *(*GetErrorString)(int result);
    int (*GetUniqueId)(struct nccl_id *id);
    int (*CommInitRank)(struct nccl_communicator **created, int rank_count, struct nccl_id id,
                        int rank);
    int (*CommGetAsyncError)(struct nccl_communicator *communicator, int *result);
    int (*CommDestroy)(struct nccl_communicator *communicator);
    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    int (*Send)(const void *source, size_t count, int type, int peer,
                struct nccl_communicator *communicator, cudaStream_t stream);
    int (*Recv)(void *target, size_t count, int type, int peer,
                struct nccl_communicator *communicator, cudaStream_t stream);
    int (*AllReduce)(const void *source, void *target, size_t count, int type, int operation,
                     struct nccl_communicator *communicator, cudaStream_t stream);
};
