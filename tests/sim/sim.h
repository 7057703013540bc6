/* The simulator's shared declarations. It replaces the layer below src/gpu: the CUDA runtime, NVML,
 * NCCL, CUPTI and sysfs. See docs/simulator.md. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/vector.h"
#include "gpu/numa.h"
#include "gpu/pcie.h"

/* The remote endpoints of a GPU's NVLinks. */
enum nvlink_topology {
    NVLINK_TOPOLOGY_NONE,
    NVLINK_TOPOLOGY_SWITCH,
    NVLINK_TOPOLOGY_QUAD_MESH, /* divided evenly among the three other GPUs of its board */
    NVLINK_TOPOLOGY_CUBE_MESH,
    NVLINK_TOPOLOGY_BRIDGE, /* to the adjacent GPU, if a bridge is installed */
};

struct model {
    const char *key, *name, *cpu_model, *mig_profile;
    enum link host_link;
    int gen, width;
    double memory_gib, cache_mib;
    double link_rate, node_link_rate, memory_peak, host_memory_rate; /* GB/s */
    int watts;
    enum { BEFORE_AMPERE, AMPERE_TO_HOPPER, BLACKWELL } family;
    struct {
        enum nvlink_topology topology;
        int count;
        int wire_rate_mb; /* MB/s of one link, as NVML reports it */
        double rate;      /* GB/s that a copy reaches over one link */
    } nvlinks;
};

/* The keywords of a description line. Some describe healthy hardware. description.c has the value
 * syntax of each. */
enum fault {
    FAULT_HANG,
    FAULT_CRASH,
    FAULT_CORRUPT,
    FAULT_ERROR,
    FAULT_FATAL,
    FAULT_OOM,
    FAULT_SLOW,
    FAULT_BLIP,
    FAULT_DIPS,
    FAULT_LAUNCH,
    FAULT_MISSING,
    FAULT_NUMA,
    FAULT_THROTTLE,
    FAULT_REPLAYS,
    FAULT_UNSTEADY,
    FAULT_BUSY,
    FAULT_UNCACHED,
    FAULT_CONTENTION,
    FAULT_WIDTH,
    FAULT_GEN,
    FAULT_SLOT,
    FAULT_UPLINK,
    FAULT_UPLINK_GEN,
    FAULT_UPLINK_WIDTH,
    FAULT_ACS,
    FAULT_HIDDEN,
    FAULT_VM,
    FAULT_BADLINK,
    FAULT_NOPEER,
    FAULT_NONVLINK,
    FAULT_NVLINKS_DOWN,
    FAULT_NVLINK_ERRORS,
    FAULT_C2C_DOWN,
    FAULT_BRIDGE,
    FAULT_FABRIC,
    FAULT_HANGS_PEERS,
    FAULT_CORRUPTS_PEERS,
    FAULT_ECC,
    FAULT_ECC_CORRECTED,
    FAULT_REMAP_PENDING,
    FAULT_REMAP_FAILED,
    FAULT_XID,
    FAULT_SLOT_GEN,
    FAULT_FABRIC_DEGRADED,
    FAULT_FABRIC_UNHEALTHY,
    FAULT_FABRIC_MISCONFIGURED,
    FAULT_FABRIC_RECOVERING,
    FAULT_NVLINK_SYMBOL_ERRORS,
    FAULT_NVLINK_BER,
    FAULT_C2C_ERRORS,
    FAULT_RECOVERY,
    FAULT_UNREPAIRABLE,
    FAULT_XID_FATAL,
    FAULT_XID_NONFATAL,
    FAULT_SLOW_REGION,
    FAULT_BAD_BIT,
    FAULT_DRIVER,
    FAULT_VBIOS,
    FAULT_FROM,
    FAULT_FENCED,
    FAULT_NONVML,
    FAULT_NOSYSFS,
    FAULT_WSL,
    FAULT_NIC,
    FAULT_NIC_SHARED,
    FAULT_ETHERNET,
    FAULT_LEAF,
    FAULT_UNMAPPED,
    FAULT_RAILS,
    FAULT_MNNVL,
    FAULT_NONCCL,
    FAULT_SLOW_SEND,
    FAULT_SLOW_RECEIVE,
    FAULT_NIC_DOWN,
    FAULT_NIC_PULLED,
    FAULT_NIC_DEAD,
    FAULT_NIC_RATE,
    FAULT_NIC_WIDTH,
    FAULT_NIC_ERRORS,
    FAULT_NOGDR,
    FAULT_SOCKETS,
    FAULT_LEAF_SLOW,
    FAULT_LEAF_CUT,
    FAULT_NCCL_STUCK,
    FAULT_NCCL_VERSION,
    FAULT_NCCL_CONNECT,
    FAULT_NIC_SWITCH,
    FAULT_NIC_PORTS,
    FAULT_NIC_UNFILTERED,
    FAULT_EFA,
    FAULT_SLINGSHOT,
    FAULT_ROCE,
    FAULT_IMEX_DOWN,
    FAULT_MULTICAST_BROKEN,
    FAULT_MULTICAST_MISSING,
    FAULT_FADE,
    FAULT_DIP,
    FAULT_LINK_DIP,
    FAULT_CAP,
    FAULT_WATTS,
    FAULT_AT,
    FAULT_LASTS,
    FAULT_SIGNLESS,
    FAULT_MISCOMPUTE,
    FAULT_NUMA_NODES,
    FAULT_SOCKET_LINK,
    FAULT_DIMM,
    FAULT_NUMA_FULL,
    FAULT_NUMA_DENIED,
    FAULT_COUNT
};

enum { LINE_FAULTS_MAX = 16, C2C_LINKS = 10, SIM_DOMAIN = 0x5151 };

/* One GPU: one line of the description. */
struct sim_gpu {
    char node[NODE_NAME_MAX];
    uint64_t origin; /* hash of the node name that seeds its UUID and serial number */
    int position;    /* index among its node's GPUs */
    const struct model *model;
    char uuid[UUID_MAX], pci[32], driver[32], vbios[32], leaf[32];
    struct pcie_link uplink; /* capability of its PCIe switch's upstream link */
    struct {
        enum fault kind;
        double number;
        char pattern[MODE_NAME_MAX];
    } faults[LINE_FAULTS_MAX];
    int fault_count;
};

/* The worker's current measurement, parsed from its NVTX ranges. */
struct activity {
    char mode[MODE_NAME_MAX];                /* empty between measurements */
    int contender_count, sharing_rank_count; /* active ranks on this node, and on this GPU */
    bool retest;
    enum { STAGE_BEFORE, STAGE_SAMPLES, STAGE_AFTER } stage;
};

/* The per-process state that the driver holds on real hardware. */
extern struct sim {
    struct sim_gpu *gpus;
    size_t gpu_count;
    const struct sim_gpu *local_gpu; /* determines this process's node; nullptr if there is none */
    const struct sim_gpu *queried_gpu;              /* see sim_find_gpu */
    const struct sim_gpu *open_gpu;                 /* the GPU that has a context */
    const struct sim_gpu *node_gpus[NODE_GPUS_MAX]; /* indexed by position */
    int node_gpu_count;
    /* The node's GPUs whose device files this process may open, and those visible to CUDA. */
    const struct sim_gpu *present[NODE_GPUS_MAX], *visible[NODE_GPUS_MAX];
    int present_count, visible_gpu_count;
    bool uses_host_name; /* BWSURVEY_SIM_SEES=host */
    struct activity activity;
    bool has_sampled;          /* sampling of the first measurement has started */
    cudaError_t pending_error; /* returned once, by the next synchronisation */
    cudaError_t sticky_error;  /* returned by every later call */
    double clock;
    double soak_get_duration;
} sim;

/* Declares a function that the linker wraps. CMakeLists.txt must list it too. */
#define WRAP(function) typeof(function) __wrap_##function, __real_##function

/* ---- description.c ---- */

bool sim_read_description(const char *path, struct error *err);
uint64_t sim_hash_string(uint64_t hash, const char *string);
/* Whether `gpu` has the fault `kind` in `mode`, and the fault's value, which is 0 if it has not. */
bool sim_has_fault(const struct sim_gpu *gpu, enum fault kind, const char *mode);
double sim_get_fault_value(const struct sim_gpu *gpu, enum fault kind, const char *mode);
/* The value of a fault that takes no mode, or `default_value` if `gpu` does not have it. */
int sim_get_fault_value_or(const struct sim_gpu *gpu, enum fault kind, int default_value);
bool sim_matches_mode(const char *pattern, const char *mode);
/* Whether the open GPU has the fault `kind` in the current mode. */
bool sim_is_fault_active(enum fault kind);

/* ---- node.c ---- */

/* Reads the description and assigns this process to its node. Call it before any other function. */
bool sim_start(struct error *err);
/* The node's GPU at the address `pci`, or nullptr. The first result, which is the worker's GPU, is
 * kept in `sim.queried_gpu` and determines what NVML and sysfs report. */
const struct sim_gpu *sim_find_gpu(const char *pci);

/* ---- links.c ---- */

/* Hop 0 is the GPU's PCIe link. Hop 1 is the upstream link of its switch, if it has one. */
int sim_count_hops(const struct sim_gpu *gpu);
struct pcie_link sim_get_hop_capability(const struct sim_gpu *gpu, int hop);
struct pcie_link sim_get_trained_link(const struct sim_gpu *gpu, int hop);
/* Includes power saving: an idle GPU's link drops to generation 1. */
struct pcie_link sim_get_current_link(const struct sim_gpu *gpu, int hop);

/* sim_get_nvlink_remote returns the position of the remote GPU, or one of these. */
enum { REMOTE_SWITCH = -1, REMOTE_NONE = -2 };
int sim_get_nvlink_remote(const struct sim_gpu *gpu, int link);
bool sim_nvlink_is_up(const struct sim_gpu *gpu, int link);
/* The type of link between two GPUs of a node, and the total GB/s of their NVLinks. */
enum link sim_get_peer_link(const struct sim_gpu *gpu, const struct sim_gpu *peer);
double sim_get_nvlink_rate(const struct sim_gpu *gpu, const struct sim_gpu *peer);

/* ---- nics.c; network.h has the rest ---- */

void sim_network_start(void);
/* The NIC paths of gpu/system.h. Each returns a string that the caller frees, or nullptr if the
 * path does not belong to a NIC. */
char *sim_nic_resolve_path(const char *path);
char *sim_nic_list_directory(const char *directory);
char *sim_nic_read_file(const char *path);

/* ---- nvml.c ---- */

/* Delivers an Xid event of the open GPU to NVML's event set and to the kernel log. */
void sim_raise_xid(unsigned xid);

/* ---- system.c ---- */

/* Appends a record to the kernel log, and takes ownership of `message`. */
void sim_log_kernel_message(char *message);

/* ---- libraries.c ---- */

/* Starts the definition of a function that the wrapped dlsym resolves in `library`. */
#define EXPORTED(library, type, function, ...)                                                     \
    type function(__VA_ARGS__);                                                                    \
    __attribute__((constructor)) static void export_##function(void) {                             \
        sim_export_symbol(library, #function, function);                                           \
    }                                                                                              \
    type function(__VA_ARGS__)
void sim_export_symbol(const char *library, const char *name, void *function);

/* ---- ranges.c ---- */

/* Hangs or crashes the process if `gpu` has such a fault at `point`: a mode, "init" or "open". */
void sim_inject_process_fault(const struct sim_gpu *gpu, const char *point);
/* Injects the open GPU's hangs, crashes, CUDA errors and Xid events for the current mode. */
void sim_inject_measurement_faults(void);

/* ---- cuda_device.c ---- */

/* Returns `result`, and stores it for cudaGetLastError if it is an error. */
cudaError_t sim_set_last_error(cudaError_t result);
/* Initialises CUDA and creates a context on first use. Fails once the context is invalid. */
cudaError_t sim_ensure_context(void);
/* The result of a synchronisation; clears the pending error. */
cudaError_t sim_take_sync_error(void);
/* Whether the GPU's managed pages move on demand. */
bool sim_has_demand_paging(const struct sim_gpu *gpu);

/* Each returns an error from a runtime function unless its condition holds. */
#define REQUIRE(condition, error)                                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return sim_set_last_error(error);                                                      \
    } while (0)
#define REQUIRE_CONTEXT() REQUIRE(sim_ensure_context() == cudaSuccess, sim_ensure_context())

/* ---- buffers.c: a buffer stores a description of its content, not the bytes ---- */

struct sim_data {
    struct content content;
    uint64_t
        bit_flip_position; /* 1 + the offset of a byte with a flipped bit; 0 if there is none */
};

struct extent {
    const char *start;
    uint64_t size;
    struct sim_data data;
};

struct sim_buffer {
    struct sim_buffer *next;
    char *start;
    uint64_t size;
    enum memory_kind kind;
    bool on_device;              /* also the residency of managed pages */
    bool is_corruption_exempt;   /* holds a verification result, so `corrupt` skips it */
    const struct sim_gpu *owner; /* this and the next two: peer memory only */
    cudaIpcMemHandle_t handle;
    int open_count;
    int numa_node;                 /* the NUMA node that it is bound to, or -1 */
    VECTOR(struct extent) extents; /* the ranges that have been written */
};
extern struct sim_buffer *sim_buffers;

struct sim_buffer *sim_map_buffer(enum memory_kind kind, uint64_t size);
void sim_unmap_buffer(struct sim_buffer *buffer);
/* The buffer that contains the range, or nullptr. The functions below require that one does. */
struct sim_buffer *sim_find_buffer(const void *address, uint64_t size);
/* Whether `address` is real memory of the process, such as its stack. */
bool sim_is_process_memory(const void *address);

/* Writes `data`, corrupted if the GPU has such a fault. */
void sim_store_data(void *target, uint64_t size, struct sim_data data);
/* Returns undefined content unless the range was written by a single store. */
struct sim_data sim_load_data(const void *source, uint64_t size);
/* `target` or `source` may be process memory if `size` is a few words. */
void sim_copy_data(void *target, const void *source, uint64_t size);
void sim_increment_floats(void *data, uint64_t size);
struct mismatch sim_compare_data(struct sim_data stored, uint64_t size, struct content content);

/* ---- cuda_streams.c ---- */

struct sim_job {
    /* Executes the job from the time `start`, and returns its completion time, in seconds. */
    double (*run)(const struct sim_job *job, double start);
    void *target;
    const void *source;
    uint64_t size;
    struct content content;
    void *result;    /* a few words that a kernel reads and writes */
    uint64_t number; /* a kernel's integer argument, such as the hop count */
    cudaEvent_t event;
    cudaStream_t stream; /* the stream that recorded `event` */
    double queued;
    struct sim_job *next;
};

cudaError_t sim_enqueue_job(cudaStream_t stream, struct sim_job job);
/* Delays the stream's next job by `seconds`. */
void sim_delay_stream(cudaStream_t stream, double seconds);
/* Whether the first job of any stream satisfies `predicate`. With nullptr, any job does. */
bool sim_has_queued_job(bool (*predicate)(const struct sim_job *queued, const struct sim_job *job),
                        const struct sim_job *job);

/* ---- cuda_work.c ---- */

/* An invalid address is detected when the kernel runs, and invalidates the context. */
cudaError_t sim_launch_kernel(cudaStream_t stream, struct sim_job job);

/* ---- host.c ---- */

/* Prepares the range for CPU access, and returns its buffer. */
struct sim_buffer *sim_access_from_host(const void *address, uint64_t size);

/* ---- numa.c ---- */

/* The socket and the nearest NUMA node of the GPU at `position` on this node. */
int sim_get_socket(int position);
int sim_get_near_numa_node(int position);
/* The NUMA node of the open GPU's unbound host buffers. */
int sim_get_default_numa_node(void);
/* Actual over nominal bandwidth: of a NUMA node's memory, and of a copy to or from `buffer`, which
 * may be nullptr. */
double sim_get_numa_memory_ratio(int node);
double sim_get_numa_link_ratio(const struct sim_buffer *buffer);

/* ---- soak.c ---- */

struct sim_state {
    double clock_ratio, power_ratio; /* relative to the maximum clock and to the power limit */
    double degrees;
    unsigned long long reasons;
};

/* `pace` is the wall-clock seconds per simulated second. */
void sim_soak_begin(double pace);
void sim_soak_end_pass(void);
void sim_soak_end(void);
/* Whether the fault is scheduled with `at=` and is inactive at the soak's current time. */
bool sim_soak_is_fault_deferred(const struct sim_gpu *gpu, enum fault kind, const char *mode);
/* Does not change `state` unless a soak is running. */
void sim_soak_get_state(struct sim_state *state);
double sim_soak_get_link_ratio(void);

/* ---- cupti.c ---- */

/* Migrates managed pages that are not yet at the destination, and returns the seconds taken. */
double sim_migrate_pages(struct sim_buffer *buffer, uint64_t size, bool to_device, bool prefetched);

/* ---- timing.c: durations in seconds ---- */

void sim_reseed(void);
/* Converts a fault's value to a ratio: 0.25 and 4 both give 0.25, and 0 gives 1. */
double sim_normalize_ratio(double number);
/* The normalised ratio of the open GPU's fault `kind` in the current mode. */
double sim_get_fault_ratio(enum fault kind);
/* `target` or `source` may be nullptr. `is_duplex` means that the opposite direction is busy. */
double sim_get_transfer_time(const struct sim_buffer *target, const struct sim_buffer *source,
                             uint64_t size, bool by_kernel, bool is_duplex);
double sim_get_staged_time(uint64_t size);
double sim_get_migration_time(uint64_t size, bool to_device, bool prefetched);
double sim_get_host_time(const struct sim_buffer *source, uint64_t size);
double sim_get_chase_hop_time(const struct sim_buffer *chain);
