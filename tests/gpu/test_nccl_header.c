/* Compares gpu/nccl_calls.h with NCCL's own header. */
#include <nccl.h>

#include "gpu/nccl_calls.h"
#include "unit/check.h"

#define HAS_TYPE(function, ...)                                                                    \
    __builtin_types_compatible_p(typeof(function), ncclResult_t(__VA_ARGS__))

int main(void) {
    CHECK(sizeof(struct nccl_id) == sizeof(ncclUniqueId));
    CHECK(sizeof(ncclResult_t) == sizeof(int) && sizeof(ncclDataType_t) == sizeof(int));
    CHECK((int)ncclSuccess == NCCL_SUCCESS && (int)ncclSystemError == NCCL_SYSTEM_ERROR);
    CHECK((int)ncclInvalidUsage == NCCL_INVALID_USAGE && (int)ncclRemoteError == NCCL_REMOTE_ERROR);
    CHECK((int)ncclUint8 == NCCL_UINT8 && (int)ncclUint32 == NCCL_UINT32 &&
          (int)ncclSum == NCCL_SUM);
    CHECK(HAS_TYPE(ncclGetUniqueId, ncclUniqueId *));
    CHECK(HAS_TYPE(ncclCommInitRank, ncclComm_t *, int, ncclUniqueId, int));
    CHECK(HAS_TYPE(ncclCommGetAsyncError, ncclComm_t, ncclResult_t *));
    CHECK(HAS_TYPE(ncclSend, const void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t));
    CHECK(HAS_TYPE(ncclRecv, void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t));
    CHECK(HAS_TYPE(ncclAllReduce, const void *, void *, size_t, ncclDataType_t, ncclRedOp_t,
                   ncclComm_t, cudaStream_t));
    return check_report_results();
}
