/* The GPU interface of the measurement modes. Only a worker process calls these functions, except
 * for gpu_init_environment.
 *
 * Work is enqueued on a stream, STREAM_MAIN unless the function takes one, and is complete once
 * that stream has been synchronised. A function that returns no status stores its first error for
 * gpu_take_error. Sizes are in bytes. */
#pragma once

#include "base/error.h"
#include "gpu/cuda_chunks.h"
#include "gpu/cuda_counters.h"
#include "model/memory_kind.h"
#include "model/survey.h"

enum { NODE_GPUS_MAX = 256 };
enum { STREAM_MAIN, STREAM_LOAD, STREAM_FAN, STREAM_COUNT = STREAM_FAN + 16 };
/* Events below EVENT_UNTIMED form three start and end pairs with timing enabled. The others are
 * created without timing, which makes them cheaper to record. */
enum { EVENT_START, EVENT_END, EVENT_UNTIMED = 6, EVENT_COUNT = 68 };

extern const bool gpu_is_simulated;
/* CUDART_VERSION of the build, such as 13000 for CUDA 13.0. */
extern const int gpu_toolkit_version;

/* ---- Device enumeration and context ---- */

/* Prepares the CUDA environment variables. The rank calls it before it forks its worker. It does
 * not initialise CUDA. `local_rank` is the rank's index on its node. */
void gpu_init_environment(int local_rank);

/* Reduces CUDA_VISIBLE_DEVICES to the entry at `local_rank`. Call it before gpu_list_devices. */
void gpu_restrict_visible_devices(int local_rank);

/* Shortens context creation and teardown for a worker that uses only STREAM_MAIN and STREAM_LOAD.
 * Call it before gpu_list_devices. COST_CONTEXT is then not representative, and stays NaN. */
void gpu_limit_work_queues(void);

struct gpu_identity {
    char uuid[UUID_MAX], model[128], pci[32], mig_profile[32];
    int64_t memory_bytes;
};

struct gpu_list {
    bool is_assigned;       /* CUDA_VISIBLE_DEVICES lists at least one GPU */
    int32_t assigned_count; /* the number of GPUs that it lists */
    int32_t count;
    struct gpu_identity gpus[NODE_GPUS_MAX];
};

/* Lists the GPUs that are visible to this process, without creating a context. Returns STATUS_OK,
 * STATUS_MISSING if there are none, or STATUS_ERROR; `err` describes the last two. */
enum status gpu_list_devices(struct gpu_list *list, struct error *err);

struct gpu_capabilities {
    bool managed;            /* cudaMallocManaged is supported */
    bool has_demand_paging;  /* managed pages migrate on demand and can be prefetched */
    bool has_batch_copy;     /* cudaMemcpyBatchAsync is supported */
    bool has_duplex_engines; /* there is a copy engine for each direction */
};

/* Creates a context on the GPU at `index` of the list. Stores the GPU's properties and the context
 * creation time in `record`. Returns false and sets `err` on failure. */
[[nodiscard]] bool gpu_open(int index, struct gpu_record *record,
                            struct gpu_capabilities *capabilities, struct error *err);

/* Reads clocks, temperature and power into `aux_metrics`, and updates `record->telemetry`. Call it
 * while work is in flight. */
void gpu_sample_telemetry(struct gpu_record *record, float aux_metrics[AUX_COUNT]);
/* Reads the state of the PCIe path into `record`. Call it while a copy crosses the host link.
 * `rate` is the GB/s that such copies have just reached, or 0 if unknown. */
void gpu_sample_host_link(struct gpu_record *record, double rate);
/* As gpu_sample_telemetry, and also reads the memory temperature. The sample with the strongest
 * throttling is kept in `worst`, so that the record's clocks still describe the short
 * measurements. */
void gpu_sample_soak_telemetry(struct gpu_record *record, struct telemetry *worst,
                               float aux_metrics[AUX_COUNT]);

/* Updates the record's health, NVLink and PCIe replay counters. With `after_error`, it waits up to
 * 200 ms for the driver to deliver an Xid event. */
void gpu_read_health(struct gpu_record *record, bool after_error);

/* The number of other compute and graphics processes on the open GPU, or -1 if unknown. */
int32_t gpu_count_other_processes();

/* Open and close an NVTX range, for profilers. Ranges nest. */
void gpu_push_range(const char *name);
void gpu_pop_range(void);

/* If an error occurred since the last call, stores the first in `err`, clears it and returns
 * true. */
bool gpu_take_error(struct error *err);
/* Classifies the error that gpu_take_error last returned: STATUS_UNMEASURED if the job or its
 * software caused it, else STATUS_ERROR. */
enum status gpu_get_error_status(void);
/* False once an error has invalidated the context. */
bool gpu_is_usable(void);

/* ---- Memory ---- */

/* Allocates memory that is aligned to at least 256 bytes, for the caller to release with gpu_free.
 * Returns nullptr and sets `err` on failure. */
[[nodiscard]] void *gpu_alloc(enum memory_kind kind, uint64_t size, struct error *err);
void gpu_free(enum memory_kind kind, void *memory);
/* The unallocated device memory, in bytes. */
uint64_t gpu_get_free_bytes(void);
/* Page-locks pageable memory until gpu_unpin. Returns false and sets `err` on failure. */
[[nodiscard]] bool gpu_pin(void *memory, uint64_t size, struct error *err);
void gpu_unpin(void *memory);

/* ---- Work on the GPU. Addresses are aligned to 16 bytes; sizes are arbitrary. ---- */

/* Copies with a copy engine. */
void gpu_copy(int stream, void *target, const void *source, uint64_t size);
/* Copies with a kernel. `remote` means that the source or the target is across a link. */
void gpu_copy_kernel(void *target, const void *source, uint64_t size, bool remote);
/* Copies `size` bytes in each direction across a link of type `link`, with one kernel. */
void gpu_copy_bidirectional(void *target, const void *source, void *other_target,
                            const void *other_source, uint64_t size, enum link link);
/* Copies with the Tensor Memory Accelerator, which needs gpu_has_tma. */
bool gpu_has_tma(void);
void gpu_copy_tma(void *target, const void *source, uint64_t size);
/* Copies the chunks of `layout` between pinned `host` memory and `device` memory. */
void gpu_copy_chunks(enum chunk_method method, void *device, void *host, struct chunk_layout layout,
                     bool to_device);
/* These two block until the copy is complete. gpu_copy_staged needs gpu_start_staging. */
void gpu_copy_sync(void *target, const void *source, uint64_t size);
void gpu_copy_staged(void *target, const void *source, uint64_t size, bool to_device);

#define STAGING_BYTES (UINT64_C(32) << 20)
/* Starts the threads of gpu_copy_staged, unless they are running. `pinned` is a buffer of
 * STAGING_BYTES that the caller still owns. Returns false and sets `err` on failure. */
[[nodiscard]] bool gpu_start_staging(void *pinned, unsigned threads, struct error *err);

/* Write `content` with the tuned kernel, and with one word per thread in blocks of `block_threads`.
 */
void gpu_fill(void *target, uint64_t size, struct content content);
void gpu_fill_naive(void *target, uint64_t size, struct content content, unsigned block_threads);
void gpu_set_bytes(void *target, uint8_t byte, uint64_t size);
/* Compares `source` with `content`; gpu_take_mismatch returns the result. */
void gpu_verify_content(const void *source, uint64_t size, struct content content);
/* Waits for STREAM_MAIN, and returns the combined result of all comparisons since the last call. */
struct mismatch gpu_take_mismatch(void);
/* Adds 1 to each float. */
void gpu_increment_floats(void *data, uint64_t size);
void gpu_prefetch(void *managed, uint64_t size, bool to_device);
/* Loads the arithmetic units for about 1 ms. */
void gpu_launch_compute_load(int stream);
/* Verifies the pattern `from` and overwrites it with `to`, while it loads the arithmetic units.
 * `counters` is in device memory. */
void gpu_launch_soak(void *memory, uint64_t size, struct content from, struct content to,
                     struct soak_counters *counters);
/* Blocks STREAM_MAIN for about 15 us, measured by the GPU's clock. */
void gpu_delay_stream(void);
/* Follows `hops` pointers of a chain with `links` elements. `cursor` points to the index of the
 * first element, and receives the index of the last. */
void gpu_chase_pointers(const void *chain, uint32_t links, void *cursor, uint32_t hops);

/* ---- Synchronous work on the CPU. Pointer chains are not supported as content. ---- */

/* Allocates pageable memory, for the caller to release with host_free. Returns nullptr and sets
 * `err` on failure. */
[[nodiscard]] void *host_alloc(uint64_t size, struct error *err);
void host_free(void *memory);
/* These two use at most `threads` threads. */
void host_fill(void *target, uint64_t size, struct content content, unsigned threads);
struct mismatch host_verify_content(const void *source, uint64_t size, struct content content,
                                    unsigned threads);
void host_set_bytes(void *target, uint8_t byte, uint64_t size);
void host_copy(void *target, const void *source, uint64_t size);
/* The size from which host_set_bytes and host_copy use the same method as at any larger size. */
uint64_t host_get_streaming_size(void);
/* Adds 1 to each float. */
void host_increment_floats(void *data, uint64_t size);
/* The NUMA node of the page at `address`, or -1 if unknown. */
int host_get_numa_node(const void *address);
/* Runs `function(argument)` on a second thread, one at a time. Returns false, without running it,
 * if the process has no spare CPU. */
[[nodiscard]] bool host_start_thread(void *(*function)(void *), void *argument);
/* Waits for that thread, if there is one. Returns false if it still runs after the timeout. */
[[nodiscard]] bool host_join_thread(double timeout_seconds);
/* The clock that times samples, in seconds. */
double host_get_time(void);

/* ---- Events and synchronisation ---- */

void gpu_record_event(int stream, int event);
/* Does not block. Also true for an event that was never recorded, and after an error. */
bool gpu_is_event_complete(int event);
/* Makes later work on `stream` wait for `event`. */
void gpu_wait_for_event(int stream, int event);
void gpu_sync_stream(int stream);
double gpu_get_elapsed_seconds(int first_event, int last_event);

/* ---- Peer access within the node ---- */

struct gpu_handle {
    char uuid[UUID_MAX], pci[32];
    char bytes[64]; /* a cudaIpcMemHandle_t */
};

/* CUDA's limit on simultaneous peer connections of a GPU without NVSwitch. */
enum { OPEN_PEERS_MAX = 8 };

/* Creates an IPC handle. `memory` is the start of a MEMORY_DEVICE allocation. */
void gpu_export_memory(void *memory, struct gpu_handle *handle);
/* Maps another process's allocation at `*memory`, and stores the type of link to it in `*link`.
 * Returns STATUS_OK, STATUS_SKIPPED if the GPUs have no peer access, or STATUS_ERROR; `err`
 * describes the last two. */
[[nodiscard]] enum status gpu_import_memory(const struct gpu_handle *handle, void **memory,
                                            enum link *link, struct error *err);
void gpu_close_imported_memory(void *memory);

/* ---- CUPTI's counters of managed memory migration ---- */

struct migration {
    double bytes_h2d, bytes_d2h, gpu_faults, cpu_faults, seconds;
};

/* Returns false without CUPTI. Counting slows the process, so no timed sample may follow. */
[[nodiscard]] bool gpu_migration_enable(void);
/* Migrations between these two calls are counted under `tag`, and discarded unless `is_valid`.
 * Call both while the GPU is idle. */
void gpu_migration_begin(uint64_t tag);
void gpu_migration_end(bool is_valid);
/* Returns false if `tag` has no count or an incomplete one. It flushes CUPTI's buffers, so it is
 * cheapest after the last gpu_migration_end. */
[[nodiscard]] bool gpu_migration_read(uint64_t tag, struct migration *migration);
