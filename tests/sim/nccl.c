/* NCCL's interface. The ranks of a communicator synchronise through a shared memory file, so they
 * must all run on one real machine. A rank that hangs blocks the others, and one that has exited
 * gives them an error. */
#include <fcntl.h>
#include <linux/futex.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "nccl_communicator.h"

#define NCCL(...) EXPORTED(NCCL_LIBRARY, int, __VA_ARGS__)

constexpr int NCCL_IN_PROGRESS = 7;

/* One rank's data for another, in the current operation. */
struct message {
    struct sim_data data;
    uint64_t size;
};

/* It is followed by two matrices of messages, [sender][receiver], which barriers use alternately.
 */
struct shared_state {
    atomic_uint arrival_count;
    struct member members[];
};

/* The calls of one group, by peer. */
struct exchange {
    void *target;
    const void *source;
    uint64_t receive_size, send_size;
};

/* The product has one communicator at a time. */
static struct nccl_communicator current;
static struct exchange *open_group;
static cudaStream_t group_stream;
static int id_fd = -1;

static size_t get_shared_size(void) {
    return sizeof(struct shared_state) +
           sim.gpu_count * (sizeof(struct member) + 2 * sim.gpu_count * sizeof(struct message));
}

/* `barrier` is the number of the barrier that publishes the message. */
static struct message *get_message(unsigned barrier, int sender, int receiver) {
    struct message *messages = (struct message *)(current.members + sim.gpu_count);
    return &messages[((barrier % 2) * sim.gpu_count + (size_t)sender) * sim.gpu_count +
                     (size_t)receiver];
}

static bool wait_at_barrier(void) {
    atomic_uint *arrival_count = &current.shared->arrival_count;
    unsigned expected = ++current.barrier_count * (unsigned)current.rank_count;
    if (++*arrival_count == expected)
        syscall(SYS_futex, arrival_count, FUTEX_WAKE, current.rank_count);
    for (unsigned seen; !current.error && (seen = *arrival_count) < expected;) {
        if (syscall(SYS_futex, arrival_count, FUTEX_WAIT, seen, &(struct timespec){0, 50000000}) ==
            0)
            continue;
        for (int rank = 0; rank < current.rank_count; rank++) {
            int pid = current.members[rank].pid;
            if (pid && kill(pid, 0) != 0 && *arrival_count < expected)
                current.error = NCCL_REMOTE_ERROR;
        }
    }
    return !current.error;
}

/* ---- Communicators ---- */

NCCL(ncclGetVersion, int *version) {
    *version = sim_nccl_get_version();
    return NCCL_SUCCESS;
}

EXPORTED(NCCL_LIBRARY, const char *, ncclGetErrorString, int result) {
    return result == NCCL_REMOTE_ERROR    ? "remote process exited or there was a network error"
           : result == NCCL_SYSTEM_ERROR  ? "unhandled system error"
           : result == NCCL_INVALID_USAGE ? "invalid usage"
                                          : "unhandled cuda error";
}

NCCL(ncclGetUniqueId, struct nccl_id *id) {
    if (!sim_nccl_has_interface()) {
        sim_nccl_log("WARN Bootstrap : no socket interface found");
        return NCCL_INVALID_USAGE;
    }
    if (id_fd >= 0)
        close(id_fd);
    id_fd = memfd_create("nccl", MFD_CLOEXEC);
    snprintf(id->bytes, sizeof id->bytes, "/proc/%d/fd/%d", getpid(), id_fd);
    return ftruncate(id_fd, (off_t)get_shared_size()) == 0 ? NCCL_SUCCESS : NCCL_SYSTEM_ERROR;
}

static void publish_member(struct member *member) {
    const char *host_id = getenv("NCCL_HOSTID");
    member->gpu_index = (size_t)(sim.open_gpu - sim.gpus);
    member->host_hash = sim_hash_string(0, host_id ? host_id : sim.open_gpu->node);
    member->uses_sockets = sim_nccl_choose_route(1, false).uses_sockets;
    member->allows_mnnvl = environment_get_int("NCCL_MNNVL_ENABLE", 1);
    member->allows_nvls = environment_get_int("NCCL_NVLS_ENABLE", 2);
    member->pid = getpid();
}

/* `nic_pulled` counts the communicators between nodes or, on a single node, all of them. */
static bool counts_as_round(void) {
    for (int rank = 0; rank < current.rank_count; rank++)
        if (strcmp(sim.gpus[current.members[rank].gpu_index].node, sim.open_gpu->node) != 0)
            return true;
    return (size_t)sim.node_gpu_count == sim.gpu_count;
}

NCCL(ncclCommInitRank, struct nccl_communicator **created, int rank_count, struct nccl_id id,
     int rank) {
    if (!sim.open_gpu || rank >= rank_count || (size_t)rank_count > sim.gpu_count)
        return NCCL_INVALID_USAGE;
    int fd = open(id.bytes, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NCCL_SYSTEM_ERROR;
    struct shared_state *shared =
        mmap(nullptr, get_shared_size(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    current = (struct nccl_communicator){shared, shared->members, rank, .rank_count = rank_count};
    *created = &current;
    sim_nccl_log_devices();
    publish_member(&current.members[rank]);
    if (!environment_get_int("NCCL_COMM_BLOCKING", 1))
        return NCCL_IN_PROGRESS;
    if (!wait_at_barrier())
        return current.error;
    if (counts_as_round())
        sim_count_communicator();
    current.error = sim_nccl_init_nvlink(&current);
    if (!current.error)
        wait_at_barrier();
    return current.error;
}

NCCL(ncclCommGetAsyncError, struct nccl_communicator *communicator, int *result) {
    *result = communicator->error;
    return NCCL_SUCCESS;
}

NCCL(ncclCommDestroy, struct nccl_communicator *communicator) {
    while (sim_has_fault(sim.open_gpu, FAULT_NCCL_STUCK, ""))
        pause();
    munmap(communicator->shared, get_shared_size());
    return NCCL_SUCCESS;
}

/* ---- Operations ---- */

static double get_fault_ratio(enum fault kind) {
    return sim_normalize_ratio(sim_get_fault_value(sim.open_gpu, kind, sim.activity.mode));
}

/* Includes noise that depends only on the seed, the GPU and the operation's number. */
static double compute_speed_ratio(void) {
    const char *seed = getenv("BWSURVEY_SIM_SEED");
    uint64_t noise = sim_hash_string(sim_hash_string(current.barrier_count, sim.open_gpu->uuid),
                                     seed ? seed : "");
    return get_fault_ratio(FAULT_SLOW) * (sim.activity.retest ? 1 : get_fault_ratio(FAULT_BLIP)) *
           (current.barrier_count % 5 >= 3 ? get_fault_ratio(FAULT_DIPS) : 1) *
           (1 - 0.004 * (double)(noise >> 11) / 0x1p53);
}

static void post_message(int receiver, const void *source, uint64_t size) {
    *get_message(current.barrier_count + 1, current.rank, receiver) =
        (struct message){size ? sim_load_data(source, size) : (struct sim_data){}, size};
}

/* Publishes the posted messages. Returns the lowest speed ratio of all ranks, or 0 after an error.
 */
static double synchronise_operation(void) {
    current.members[current.rank].speed_ratios[(current.barrier_count + 1) % 2] =
        compute_speed_ratio();
    double ratio = wait_at_barrier();
    for (int rank = 0; rank < current.rank_count; rank++)
        ratio = fmin(ratio, current.members[rank].speed_ratios[current.barrier_count % 2]);
    return ratio;
}

/* The host polls, so its clock advances to the end of the operation. */
static double complete_operation(double start, double seconds, double speed_ratio) {
    return sim.clock = fmax(sim.clock, start + seconds / speed_ratio);
}

static double get_exchange_seconds(const struct exchange *exchanges) {
    const struct exchange *peer = &exchanges[!current.rank];
    if (exchanges[current.rank].send_size)
        return current.latency +
               (double)peer->send_size * (current.rank_count - 1) / current.alltoall_rate / 1e9;
    double seconds = fmax((double)peer->send_size / current.send_rate,
                          (double)peer->receive_size / current.receive_rate);
    return current.latency + seconds / 1e9 / (peer->send_size && peer->receive_size ? 0.95 : 1);
}

/* Where two ranks disagree about a size, NCCL would hang or truncate. */
static double run_group(const struct sim_job *job, double start) {
    struct exchange *exchanges = job->result;
    for (int peer = 0; peer < current.rank_count; peer++)
        post_message(peer, exchanges[peer].source, exchanges[peer].send_size);
    double speed_ratio = synchronise_operation();
    for (int peer = 0; !current.error && peer < current.rank_count; peer++) {
        const struct message *message = get_message(current.barrier_count, peer, current.rank);
        if (message->size != exchanges[peer].receive_size)
            current.error = NCCL_INVALID_USAGE;
        else if (message->size)
            sim_store_data(exchanges[peer].target, message->size, message->data);
    }
    double seconds = get_exchange_seconds(exchanges);
    free(exchanges);
    return current.error ? start : complete_operation(start, seconds, speed_ratio);
}

/* A buffer can describe only the sum of constants and at most one pattern. */
static double run_allreduce(const struct sim_job *job, double start) {
    struct sim_data sum = {.content.kind = CONTENT_WORD};
    post_message(0, job->source, job->size);
    double speed_ratio = synchronise_operation();
    if (current.error)
        return start;
    for (int rank = 0; rank < current.rank_count; rank++) {
        struct sim_data term = get_message(current.barrier_count, rank, 0)->data;
        bool is_describable =
            term.content.kind == CONTENT_WORD ||
            (term.content.kind == CONTENT_PATTERN && sum.content.kind == CONTENT_WORD);
        sum.content.kind = term.content.kind == CONTENT_WORD ? sum.content.kind : term.content.kind;
        sum.content.key += term.content.key;
        sum.bit_flip_position =
            is_describable && !sum.bit_flip_position ? term.bit_flip_position : 1;
    }
    if (job->size)
        sim_store_data(job->target, job->size, sum);
    double step_seconds =
        current.latency / 4 + (double)job->size / current.rank_count / current.allreduce_rate / 1e9;
    return complete_operation(start, 2.0 * (current.rank_count - 1) * step_seconds, speed_ratio);
}

/* NCCL connects at the first operation. */
static int enqueue_operation(cudaStream_t stream, struct sim_job job) {
    if (!current.is_connected) {
        sim_nccl_publish_route(&current);
        if (wait_at_barrier())
            current.error = sim_nccl_connect_links(&current);
        current.is_connected = true;
    }
    if (current.error)
        return current.error;
    return sim_enqueue_job(stream, job) ? NCCL_SYSTEM_ERROR : NCCL_SUCCESS;
}

NCCL(ncclGroupStart, void) {
    open_group = alloc_zeroed((size_t)current.rank_count, sizeof *open_group);
    return NCCL_SUCCESS;
}

NCCL(ncclGroupEnd, void) {
    struct exchange *exchanges = open_group;
    open_group = nullptr;
    int result =
        enqueue_operation(group_stream, (struct sim_job){.run = run_group, .result = exchanges});
    if (result)
        free(exchanges);
    return result;
}

static bool is_valid_exchange(const void *buffer, size_t size, int type, int peer) {
    return open_group && type == NCCL_UINT8 && peer >= 0 && peer < current.rank_count &&
           sim_find_buffer(buffer, size);
}

NCCL(ncclSend, const void *source, size_t count, int type, int peer,
     struct nccl_communicator *communicator, cudaStream_t stream) {
    if (communicator != &current || !is_valid_exchange(source, count, type, peer))
        return NCCL_INVALID_USAGE;
    open_group[peer].source = source;
    open_group[peer].send_size = count;
    group_stream = stream;
    return NCCL_SUCCESS;
}

NCCL(ncclRecv, void *target, size_t count, int type, int peer,
     struct nccl_communicator *communicator, cudaStream_t stream) {
    if (communicator != &current || !is_valid_exchange(target, count, type, peer))
        return NCCL_INVALID_USAGE;
    open_group[peer].target = target;
    open_group[peer].receive_size = count;
    group_stream = stream;
    return NCCL_SUCCESS;
}

NCCL(ncclAllReduce, const void *source, void *target, size_t count, int type, int operation,
     struct nccl_communicator *communicator, cudaStream_t stream) {
    const char *subsystems = getenv("NCCL_DEBUG_SUBSYS");
    if (communicator != &current || type != NCCL_UINT32 || operation != NCCL_SUM ||
        !sim_find_buffer(source, 4 * count) || !sim_find_buffer(target, 4 * count))
        return NCCL_INVALID_USAGE;
    if (current.rank == 0 && subsystems && strstr(subsystems, "TUNING"))
        sim_nccl_log("INFO AllReduce: %zu Bytes -> Algo %s proto SIMPLE channel{Lo..Hi}={0..15}",
                     4 * count, current.uses_nvls ? "NVLS" : "RING");
    return enqueue_operation(
        stream, (struct sim_job){
                    .run = run_allreduce, .target = target, .source = source, .size = 4 * count});
}
