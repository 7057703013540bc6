/* The assumptions of src/gpu about CUDA and NVML. The test is built against both the real libraries
 * and the simulator, which keeps the two consistent. CUDA initialises once per process, so each
 * case runs in a child process. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "gpu/gpu.h"
#include "gpu/nvml_calls.h"
#include "gpu/telemetry.h"
#include "kernels.h"
#include "unit/check.h"
#ifdef BWSURVEY_SIMULATED
#include "sim/sim.h"
#endif

#define EXPECT_RESULT(expected, call) check_result(expected, call, __LINE__, #call)
#define EXPECT_SUCCESS(call) EXPECT_RESULT(cudaSuccess, call)
#define NVML(function, ...) ((typeof(function) *)dlsym(nvml, #function))(__VA_ARGS__)

enum { SIZE = 2 << 20 };
static const struct content pattern = {CONTENT_PATTERN, 12345, 0};
static int gpu_count;
static struct gpu_list list;

static bool check_result(cudaError_t expected, cudaError_t result, int line, const char *call) {
    if (result != expected)
        fprintf(stderr, "the result is '%s'\n", cudaGetErrorString(result));
    return check_record_result(result == expected, __FILE__, line, call);
}

static pid_t start_process(void (*run)(void)) {
    fflush(nullptr);
    pid_t child = fork();
    if (child == 0) {
        failed_check_count = 0;
        run();
        fflush(nullptr);
        _exit(failed_check_count != 0);
    }
    return child;
}

static int wait_for_exit(pid_t child) {
    int wait_status = 0;
    waitpid(child, &wait_status, 0);
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 255;
}

static cudaStream_t create_stream(void) {
    cudaStream_t stream = nullptr;
    EXPECT_SUCCESS(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static cudaEvent_t create_event(unsigned flags) {
    cudaEvent_t event = nullptr;
    EXPECT_SUCCESS(cudaEventCreateWithFlags(&event, flags));
    return event;
}

static char *create_buffer(void) {
    void *memory = nullptr;
    EXPECT_SUCCESS(cudaMalloc(&memory, SIZE));
    return memory;
}

static bool has_pattern(const char *memory) {
    uint32_t word = 0;
    EXPECT_SUCCESS(cudaMemcpy(&word, memory + 4000, sizeof word, cudaMemcpyDefault));
    return word == content_get_word(pattern, 1000);
}

/* ---- Device visibility ---- */

static void exit_with_device_count(void) {
    int count = 0;
    _exit(cudaGetDeviceCount(&count) == cudaSuccess ? count : 0);
}

static void test_invalid_first_entry_hides_all_gpus(void) {
    int count = 0;
    setenv("CUDA_VISIBLE_DEVICES", "-1,0", 1);
    EXPECT_RESULT(cudaErrorNoDevice, cudaGetDeviceCount(&count));
    EXPECT_RESULT(cudaErrorNoDevice, cudaSetDevice(0));
    CHECK(cudaDriverGetVersion(&count) == cudaSuccess && count > 0);
}

static void test_cuda_is_unusable_after_fork(void) {
    void *memory = nullptr;
    EXPECT_RESULT(cudaErrorInitializationError, cudaMalloc(&memory, 1));
}

static void test_visible_devices_are_parsed_once(void) {
    int count = 0, can_access = 1;
    setenv("CUDA_VISIBLE_DEVICES", "0,999,1", 1);
    CHECK(cudaGetDeviceCount(&count) == cudaSuccess && count == 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    CHECK(cudaGetDeviceCount(&count) == cudaSuccess && count == 1);
    EXPECT_RESULT(cudaErrorInvalidDevice, cudaSetDevice(1));
    EXPECT_RESULT(cudaErrorInvalidDevice, cudaDeviceCanAccessPeer(&can_access, 0, 1));
    CHECK(cudaDeviceCanAccessPeer(&can_access, 0, 0) == cudaSuccess && !can_access);
    CHECK(wait_for_exit(start_process(test_cuda_is_unusable_after_fork)) == 0);
}

/* ---- One context ---- */

static void test_last_error_persists_until_read(cudaStream_t stream, char *buffer) {
    void *memory = nullptr;
    EXPECT_RESULT(cudaErrorMemoryAllocation, cudaMalloc(&memory, UINT64_C(1) << 50));
    EXPECT_SUCCESS(cudaStreamSynchronize(stream));
    EXPECT_RESULT(cudaErrorMemoryAllocation, kernel_fill_content(stream, buffer, SIZE, pattern));
    EXPECT_SUCCESS(cudaGetLastError());
    EXPECT_SUCCESS(cudaDeviceSynchronize());
    CHECK(has_pattern(buffer));
}

static void test_bounds_and_memory_kinds_are_checked(cudaStream_t stream, char *buffer) {
    void *pinned = nullptr;
    cudaIpcMemHandle_t handle;
    EXPECT_SUCCESS(cudaHostAlloc(&pinned, SIZE, cudaHostAllocMapped));
    EXPECT_RESULT(cudaErrorInvalidValue,
                  cudaMemcpyAsync(buffer + 16, pinned, SIZE, cudaMemcpyDefault, stream));
    EXPECT_RESULT(cudaErrorInvalidValue, cudaMemsetAsync(buffer + 16, 0, SIZE, stream));
    EXPECT_RESULT(cudaErrorInvalidValue, cudaFree(buffer + 256));
    EXPECT_RESULT(cudaErrorInvalidValue, cudaFreeHost(buffer));
    CHECK(cudaIpcGetMemHandle(&handle, pinned) != cudaSuccess);
    EXPECT_SUCCESS(cudaFreeHost(pinned));
    EXPECT_SUCCESS(cudaFree(nullptr));
    cudaGetLastError();
}

static void test_events_order_and_time_streams(cudaStream_t stream, char *buffer) {
    cudaEvent_t first = create_event(cudaEventDefault), last = create_event(cudaEventDefault),
                untimed = create_event(cudaEventDisableTiming);
    cudaStream_t other = create_stream();
    char *copy = create_buffer();
    float milliseconds = 0;
    EXPECT_SUCCESS(cudaEventQuery(first));
    EXPECT_RESULT(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&milliseconds, first, last));
    cudaGetLastError();
    EXPECT_SUCCESS(cudaMemsetAsync(buffer, 0, SIZE, stream));
    EXPECT_SUCCESS(cudaStreamSynchronize(stream));
    EXPECT_SUCCESS(cudaEventRecord(first, stream));
    for (int i = 0; i < 100; i++)
        EXPECT_SUCCESS(kernel_run_compute(stream, 1, (void *)copy));
    EXPECT_SUCCESS(kernel_fill_content(stream, buffer, SIZE, pattern));
    EXPECT_SUCCESS(cudaEventRecord(last, stream));
    EXPECT_SUCCESS(cudaEventRecord(untimed, stream));
    EXPECT_RESULT(cudaErrorNotReady, cudaEventElapsedTime(&milliseconds, first, last));
    /* cudaMemcpy does not wait for such a stream. */
    CHECK(!has_pattern(buffer));
    EXPECT_SUCCESS(cudaStreamWaitEvent(other, untimed, 0));
    EXPECT_SUCCESS(cudaMemcpyAsync(copy, buffer, SIZE, cudaMemcpyDefault, other));
    EXPECT_SUCCESS(cudaStreamSynchronize(other));
    CHECK(has_pattern(copy));
    CHECK(cudaEventElapsedTime(&milliseconds, first, last) == cudaSuccess && milliseconds > 10);
    EXPECT_RESULT(cudaErrorInvalidResourceHandle,
                  cudaEventElapsedTime(&milliseconds, first, untimed));
    cudaGetLastError();
}

static void test_ipc_handle_fails_in_exporting_process(char *buffer) {
    cudaIpcMemHandle_t handle;
    void *memory = nullptr;
    EXPECT_SUCCESS(cudaIpcGetMemHandle(&handle, buffer));
    EXPECT_RESULT(cudaErrorDeviceUninitialized,
                  cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess));
    EXPECT_SUCCESS(cudaDeviceSynchronize());
    cudaGetLastError();
}

static void test_nvml_finds_gpu_and_counts_processes(void) {
    struct error err;
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    nvmlDevice_t device = nullptr;
    unsigned count = 0;
    if (!CHECK(nvml && gpu_list_devices(&list, &err) == STATUS_OK))
        return;
    CHECK(NVML(nvmlDeviceGetHandleByPciBusId_v2, list.gpus->pci, &device) ==
          NVML_ERROR_UNINITIALIZED);
    CHECK(NVML(nvmlInitWithFlags, 0) == NVML_SUCCESS);
    CHECK(NVML(nvmlDeviceGetHandleByPciBusId_v2, "7fff:7f:00.0", &device) == NVML_ERROR_NOT_FOUND);
    CHECK(NVML(nvmlDeviceGetHandleByPciBusId_v2, list.gpus->pci, &device) == NVML_SUCCESS);
    CHECK(NVML(nvmlDeviceGetComputeRunningProcesses_v3, device, &count, nullptr) ==
          NVML_ERROR_INSUFFICIENT_SIZE);
    CHECK(count >= 1);
    nvmlFieldValue_t field = {.fieldId = NVML_FI_DEV_C2C_LINK_GET_STATUS, .scopeId = 999};
    CHECK(NVML(nvmlDeviceGetFieldValues, device, 1, &field) == NVML_SUCCESS);
    CHECK(field.nvmlReturn != NVML_SUCCESS || field.value.uiVal != 1);
    nvmlEnableState_t state = NVML_FEATURE_DISABLED;
    CHECK(NVML(nvmlDeviceGetNvLinkState, device, 999, &state) != NVML_SUCCESS);
}

/* The driver logs this as an application fault, with an Xid. It does not harm the GPU. */
static void test_kernel_fault_invalidates_context(cudaStream_t stream) {
    static struct gpu_record record;
    record = gpu_record_make_unknown();
    STRING_COPY(record.pci, list.gpus->pci);
    telemetry_open(&record);
    CHECK_STRING(record.health.xids, "");
    char *freed = create_buffer();
    void *memory = nullptr;
    EXPECT_SUCCESS(cudaFree(freed));
    EXPECT_SUCCESS(kernel_fill_content(stream, freed, 16, pattern));
    EXPECT_RESULT(cudaErrorIllegalAddress, cudaStreamSynchronize(stream));
    EXPECT_RESULT(cudaErrorIllegalAddress, cudaGetLastError());
    EXPECT_RESULT(cudaErrorIllegalAddress, cudaMalloc(&memory, 1));
    EXPECT_RESULT(cudaErrorIllegalAddress, cudaDeviceSynchronize());
    gpu_read_health(&record, true);
    CHECK_STRING(record.health.xids, "31");
}

static void test_single_context(void) {
    EXPECT_SUCCESS(cudaSetDevice(0));
    cudaStream_t stream = create_stream();
    char *buffer = create_buffer();
    test_last_error_persists_until_read(stream, buffer);
    test_bounds_and_memory_kinds_are_checked(stream, buffer);
    test_events_order_and_time_streams(stream, buffer);
    test_ipc_handle_fails_in_exporting_process(buffer);
    test_nvml_finds_gpu_and_counts_processes();
    test_kernel_fault_invalidates_context(stream);
}

/* ---- Memory of other processes ---- */

static int handles[2], release[2], exporter_device;

/* Exports a buffer on `exporter_device` until the pipe is closed. */
static void export_buffer(void) {
    cudaIpcMemHandle_t handle = {};
    close(release[1]);
    EXPECT_SUCCESS(cudaSetDevice(exporter_device));
    EXPECT_SUCCESS(cudaIpcGetMemHandle(&handle, create_buffer()));
    CHECK(write(handles[1], &handle, sizeof handle) == sizeof handle);
    CHECK(read(release[0], &handle, 1) == 0);
}

static void test_ipc_mappings_are_reference_counted(cudaIpcMemHandle_t handle) {
    void *memory = nullptr, *second_mapping = nullptr;
    EXPECT_SUCCESS(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess));
    EXPECT_SUCCESS(cudaIpcOpenMemHandle(&second_mapping, handle, cudaIpcMemLazyEnablePeerAccess));
    CHECK(memory == second_mapping);
    EXPECT_SUCCESS(cudaIpcCloseMemHandle(second_mapping));
    EXPECT_SUCCESS(kernel_fill_content(create_stream(), memory, SIZE, pattern));
    EXPECT_SUCCESS(cudaDeviceSynchronize());
    CHECK(has_pattern(memory));
    EXPECT_SUCCESS(cudaIpcCloseMemHandle(memory));
    CHECK(cudaIpcCloseMemHandle(memory) != cudaSuccess);
}

/* Mapping succeeds for every GPU with peer access, up to eight without NVSwitch. */
static void test_peer_mapping_limit(const cudaIpcMemHandle_t *exported_handles) {
    int opened = 0;
    for (int peer = 1; peer < gpu_count; peer++) {
        int can_access = 0;
        void *memory = nullptr;
        EXPECT_SUCCESS(cudaDeviceCanAccessPeer(&can_access, 0, peer));
        cudaError_t result =
            cudaIpcOpenMemHandle(&memory, exported_handles[peer], cudaIpcMemLazyEnablePeerAccess);
        if (opened < OPEN_PEERS_MAX || result != cudaErrorTooManyPeers)
            EXPECT_RESULT(can_access ? cudaSuccess : cudaErrorPeerAccessUnsupported, result);
        opened += result == cudaSuccess;
    }
    EXPECT_SUCCESS(cudaDeviceSynchronize());
#ifdef BWSURVEY_SIMULATED
    CHECK(opened == OPEN_PEERS_MAX);
#endif
    if (gpu_count == 1)
        puts("skipped: the contract's cases of peer access need several GPUs");
}

static void test_ipc(void) {
    static cudaIpcMemHandle_t exported_handles[NODE_GPUS_MAX];
    pid_t exporters[NODE_GPUS_MAX] = {};
    CHECK(pipe(handles) == 0 && pipe(release) == 0);
    for (exporter_device = 0; exporter_device < gpu_count; exporter_device++) {
        exporters[exporter_device] = start_process(export_buffer);
        CHECK(read(handles[0], &exported_handles[exporter_device], sizeof *exported_handles) ==
              sizeof *exported_handles);
    }
    EXPECT_SUCCESS(cudaSetDevice(0));
    test_ipc_mappings_are_reference_counted(exported_handles[0]);
    test_peer_mapping_limit(exported_handles);
    close(release[1]);
    for (exporter_device = 0; exporter_device < gpu_count; exporter_device++)
        CHECK(wait_for_exit(exporters[exporter_device]) == 0);
}

int main(void) {
#ifdef BWSURVEY_SIMULATED
    struct error err;
    if (!sim_start(&err))
        return error_print(&err);
#endif
    gpu_count = wait_for_exit(start_process(exit_with_device_count));
    if (!gpu_count) {
        puts("skipped: the contract tests need a GPU to run against CUDA");
        return CHECK_SKIPPED;
    }
    void (*const cases[])(void) = {test_invalid_first_entry_hides_all_gpus,
                                   test_visible_devices_are_parsed_once, test_single_context,
                                   test_ipc};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK(wait_for_exit(start_process(cases[i])) == 0);
    return check_report_results();
}
