/* The shared state of the CUDA implementation of gpu.h. */
#pragma once

#include <cuda_runtime_api.h>

#include "gpu/gpu.h"

extern struct cuda_state {
    int device, multiprocessors;
    struct gpu_list list;
    struct mismatch *mismatch; /* in device memory */
} cuda;

cudaStream_t cuda_get_main_stream(void);

/* Stores the first error for gpu_take_error. Returns whether `result` is cudaSuccess. */
bool cuda_check_result(cudaError_t result, const char *function_name);
#define CUDA(function, ...) cuda_check_result(function(__VA_ARGS__), #function)
