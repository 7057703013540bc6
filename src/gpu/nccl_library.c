/* Loads NCCL, sets its environment variables, and wraps its calls. */
#include "gpu/nccl_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "gpu/cuda_state.h"
#include "gpu/nccl_calls.h"

static struct nccl_calls nccl;
static struct nccl_communicator *communicator;
static int local_rank, communicator_size;
static struct error first_error;

static void record_error(int result, const char *function_name) {
    if (result != NCCL_SUCCESS && !*first_error.message)
        error_set(&first_error, "%s: %s", function_name, nccl.GetErrorString(result));
}

#define NCCL(function, ...)                                                                        \
    record_error(*first_error.message ? NCCL_SUCCESS : nccl.function(__VA_ARGS__), "ncc"           \
                                                                                   "l" #function)
#define RESOLVE(library, function) (nccl.function = dlsym(library, "nccl" #function))

bool nccl_get_error(struct error *err) {
    *err = first_error;
    return *first_error.message;
}

[[nodiscard]] static bool resolve_symbols(void *library) {
    return RESOLVE(library, GetVersion) && RESOLVE(library, GetErrorString) &&
           RESOLVE(library, GetUniqueId) && RESOLVE(library, CommInitRank) &&
           RESOLVE(library, CommGetAsyncError) && RESOLVE(library, CommDestroy) &&
           RESOLVE(library, GroupStart) && RESOLVE(library, GroupEnd) && RESOLVE(library, Send) &&
           RESOLVE(library, Recv) && RESOLVE(library, AllReduce);
}

/* Replaces the variable `name` by `prefix` followed by `value`. */
static void set_prefixed_variable(const char *name, const char *prefix, const char *value) {
    char *joined = string_format("%s%s", prefix, value);
    setenv(name, joined, 1);
    free(joined);
}

/* Only NCCL's log shows the transport, the NICs and the algorithm that it chose. */
static void redirect_log(int log_fd, enum nccl_purpose purpose) {
    char descriptor[16];
    snprintf(descriptor, sizeof descriptor, "%d", log_fd);
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_SUBSYS", purpose == NCCL_FOR_COLLECTIVES ? "INIT,NET,TUNING" : "INIT,NET",
           1);
    set_prefixed_variable("NCCL_DEBUG_FILE", "/proc/self/fd/", descriptor);
}

static void read_setup(struct nccl_setup *setup) {
    int code = 0;
    nccl.GetVersion(&code);
    int major_unit = code < 10000 ? 1000 : 10000;
    snprintf(setup->version, sizeof setup->version, "%d.%d.%d", code / major_unit % 100,
             code % major_unit / 100, code % 100);
    *setup->settings = '\0';
    for (char **entry = environ; *entry; entry++) {
        size_t length = strlen(setup->settings);
        if (strstr(*entry, "NCCL_") == *entry && strstr(*entry, "NCCL_DEBUG") != *entry)
            snprintf(setup->settings + length, sizeof setup->settings - length, "%s%s",
                     length ? " " : "", *entry);
    }
}

static void configure_pair(const struct port_list *ports) {
    /* NCCL budgets 14 GB/s for a channel, so 8 fill 800 Gbit/s. Before 2.29.2 a pair gets 2. */
    setenv("NCCL_NCHANNELS_PER_NET_PEER", "8", 0);
    setenv("NCCL_MIN_P2P_NCHANNELS", "8", 0);
    /* aws-ofi-nccl's default, max:1, would hide all but one of the NICs next to the GPU. */
    setenv("NCCL_NETDEVS_POLICY", "ALL", 1);
    if (!*ports->names)
        return;
    /* The device filters of verbs, and of libfabric's EFA and Slingshot providers. */
    set_prefixed_variable("NCCL_IB_HCA", "=", ports->names);
    setenv("FI_EFA_IFACE", ports->names, 1);
    setenv("FI_CXI_DEVICE_NAME", ports->names, 1);
}

/* Ranks with different host ids connect through the network. */
static void configure_loopback(void) {
    char pid[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    set_prefixed_variable("NCCL_HOSTID", "bwsurvey-loopback-", pid);
    /* Isolated rails are healthy, so give up after about 1 s (4.096 us x 2^15, 7 retries). */
    setenv("NCCL_IB_TIMEOUT", "15", 1);
}

static void apply_config(const struct nccl_config *config) {
    /* NCCL's RAS subsystem would stay connected to every previous partner. */
    setenv("NCCL_RAS_ENABLE", "0", 0);
    /* A non-blocking communicator returns from calls before they have completed. */
    setenv("NCCL_COMM_BLOCKING", "1", 1);
    if (config->disables_mnnvl)
        setenv("NCCL_MNNVL_ENABLE", "0", 1);
    if (config->disables_nvls)
        setenv("NCCL_NVLS_ENABLE", "0", 1);
    if (config->uses_sockets)
        setenv("NCCL_NET", "Socket", 1);
    if (config->purpose != NCCL_FOR_COLLECTIVES)
        configure_pair(&config->ports);
    if (config->purpose == NCCL_FOR_LOOPBACK)
        configure_loopback();
}

enum status nccl_load(int log_fd, const struct nccl_config *config, struct nccl_setup *setup,
                      struct error *err) {
    redirect_log(log_fd, config->purpose);
    /* It would give every communicator the same id. */
    unsetenv("NCCL_COMM_ID");
    void *library = dlopen(NCCL_LIBRARY, RTLD_NOW);
    if (!library || !resolve_symbols(library)) {
        error_set(err, library ? NCCL_LIBRARY " is older than the required version, 2.7"
                               : "NCCL was not found; put " NCCL_LIBRARY " on LD_LIBRARY_PATH");
        return STATUS_SKIPPED;
    }
    /* This makes NCCL find its bootstrap interface and add nccl.conf to the environment. */
    nccl_create_id(&(struct nccl_id){});
    read_setup(setup);
    apply_config(config);
    return nccl_get_error(err) ? STATUS_UNREACHABLE : STATUS_OK;
}

void nccl_create_id(struct nccl_id *id) {
    NCCL(GetUniqueId, id);
}

void nccl_connect(const struct nccl_id *id, int rank, int rank_count) {
    local_rank = rank;
    communicator_size = rank_count;
    NCCL(CommInitRank, &communicator, rank_count, *id, rank);
}

void nccl_disconnect(void) {
    if (communicator)
        NCCL(CommDestroy, communicator);
    communicator = nullptr;
}

static void queue_exchange(void *target, const void *source, uint64_t size, int peer) {
    if (source)
        NCCL(Send, source, size, NCCL_UINT8, peer, communicator, cuda_get_main_stream());
    if (target)
        NCCL(Recv, target, size, NCCL_UINT8, peer, communicator, cuda_get_main_stream());
}

void nccl_queue_transfer(void *target, const void *source, uint64_t size) {
    NCCL(GroupStart);
    queue_exchange(target, source, size, 1 - local_rank);
    NCCL(GroupEnd);
}

void nccl_queue_allreduce(void *target, const void *source, uint64_t size) {
    NCCL(AllReduce, source, target, size / 4, NCCL_UINT32, NCCL_SUM, communicator,
         cuda_get_main_stream());
}

void nccl_queue_alltoall(void *target, const void *source, uint64_t chunk_size) {
    NCCL(GroupStart);
    for (int peer = 0; peer < communicator_size; peer++) {
        uint64_t offset = (uint64_t)peer * chunk_size;
        queue_exchange((char *)target + offset, (const char *)source + offset, chunk_size, peer);
    }
    NCCL(GroupEnd);
}

/* After a network error NCCL's kernel never ends, so synchronising the stream would block. */
void nccl_wait_for_event(int event) {
    for (bool is_complete = false; !is_complete && !*first_error.message;) {
        int result = NCCL_SUCCESS;
        is_complete = gpu_is_event_complete(event);
        NCCL(CommGetAsyncError, communicator, &result);
        record_error(result, "NCCL");
    }
}
