/* The subset of the CUDA runtime that the cuda_*.c files simulate, so that the simulator builds
 * without a toolkit. The names are CUDA's; the values and layouts are not. */
#pragma once

#include <stddef.h>

#define CUDART_VERSION 13000

typedef enum {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInitializationError,
    cudaErrorStubLibrary,
    cudaErrorInsufficientDriver,
    cudaErrorSystemDriverMismatch,
    cudaErrorCompatNotSupportedOnDevice,
    cudaErrorNoKernelImageForDevice,
    cudaErrorUnsupportedPtxVersion,
    cudaErrorDevicesUnavailable,
    cudaErrorNoDevice,
    cudaErrorInvalidDevice,
    cudaErrorDeviceUninitialized,
    cudaErrorECCUncorrectable,
    cudaErrorPeerAccessUnsupported,
    cudaErrorInvalidResourceHandle,
    cudaErrorNotReady,
    cudaErrorIllegalAddress,
    cudaErrorTooManyPeers,
    cudaErrorMisalignedAddress,
    cudaErrorNotSupported,
    cudaErrorUnknown,
} cudaError_t;

enum cudaDeviceAttr {
    cudaDevAttrMultiProcessorCount,
    cudaDevAttrComputeMode,
    cudaDevAttrIntegrated,
    cudaDevAttrMemoryClockRate,
    cudaDevAttrGlobalMemoryBusWidth,
    cudaDevAttrL2CacheSize,
    cudaDevAttrAsyncEngineCount,
    cudaDevAttrManagedMemory,
    cudaDevAttrHostNativeAtomicSupported,
    cudaDevAttrConcurrentManagedAccess,
};

enum cudaMemcpyKind { cudaMemcpyDefault };
enum { cudaMemAttachGlobal = 1, cudaIpcMemLazyEnablePeerAccess = 1, cudaStreamNonBlocking = 1 };
enum { cudaHostRegisterDefault = 0, cudaHostAllocMapped = 2, cudaHostAllocWriteCombined = 4 };
enum { cudaEventDefault = 0, cudaEventDisableTiming = 2 };

struct cudaMemLocation {
    enum { cudaMemLocationTypeDevice = 1, cudaMemLocationTypeHost } type;
    int id;
};

typedef struct {
    char bytes[16];
} cudaUUID_t;

typedef struct {
    char reserved[64];
} cudaIpcMemHandle_t;

struct cudaDeviceProp {
    char name[256];
    cudaUUID_t uuid;
    size_t totalGlobalMem;
    int pciDomainID, pciBusID, pciDeviceID;
};

typedef struct sim_stream *cudaStream_t;
typedef struct sim_event *cudaEvent_t;
#define cudaStreamLegacy ((cudaStream_t)NULL)

const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError(void);
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device);
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device);
cudaError_t cudaDeviceCanAccessPeer(int *can_access, int device, int peer);
cudaError_t cudaSetDevice(int device);

cudaError_t cudaMalloc(void **memory, size_t size);
cudaError_t cudaMallocManaged(void **memory, size_t size, unsigned flags);
cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags);
cudaError_t cudaFree(void *memory);
cudaError_t cudaFreeHost(void *memory);
cudaError_t cudaHostRegister(void *memory, size_t size, unsigned flags);
cudaError_t cudaHostUnregister(void *memory);
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total);
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *memory);
cudaError_t cudaIpcOpenMemHandle(void **memory, cudaIpcMemHandle_t handle, unsigned flags);
cudaError_t cudaIpcCloseMemHandle(void *memory);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaDeviceSynchronize(void);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t first, cudaEvent_t last);

cudaError_t cudaMemcpy(void *target, const void *source, size_t size, enum cudaMemcpyKind kind);
cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *target, int byte, size_t size, cudaStream_t stream);
cudaError_t cudaMemPrefetchAsync(const void *managed, size_t size, struct cudaMemLocation location,
                                 unsigned flags, cudaStream_t stream);
