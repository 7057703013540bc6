/* The links between a communicator's ranks, and the rates that they give. */
#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/environment.h"
#include "nccl_communicator.h"

/* GB/s between nodes over NVLink, and between GPUs without peer access. */
constexpr double MNNVL_RATE = 700;
constexpr double HOST_STAGED_RATE = 8;
/* nccl-tests on 8 x H100: 480 GB/s with NVLS, 370 by ring. */
constexpr double NVLS_SPEEDUP = 480.0 / 370;
constexpr int NCCL_CUDA_ERROR = 1;

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator */
#define FOR_EACH_MEMBER(item, communicator)                                                        \
    for (const struct member *item = (communicator)->members;                                      \
         item < (communicator)->members + (communicator)->rank_count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct sim_gpu *get_gpu(const struct member *member) {
    return &sim.gpus[member->gpu_index];
}

static const struct member *get_local_member(const struct nccl_communicator *communicator) {
    return &communicator->members[communicator->rank];
}

static int count_host_members(const struct nccl_communicator *communicator,
                              const struct member *member) {
    int count = 0;
    FOR_EACH_MEMBER (other, communicator)
        count += other->host_hash == member->host_hash;
    return count;
}

static bool uses_mnnvl(const struct nccl_communicator *communicator) {
    FOR_EACH_MEMBER (member, communicator)
        if (!member->allows_mnnvl || !sim_find_node_fault(get_gpu(member), FAULT_MNNVL))
            return false;
    return true;
}

static bool uses_nics(const struct nccl_communicator *communicator) {
    return count_host_members(communicator, communicator->members) < communicator->rank_count &&
           !uses_mnnvl(communicator);
}

/* ---- NVLink and PCIe ---- */

static enum link get_link(const struct sim_gpu *gpu, const struct sim_gpu *peer) {
    return sim_has_fault(gpu, FAULT_FENCED, "") ? LINK_NONE : sim_get_peer_link(gpu, peer);
}

/* Returns the bus bandwidth among the local rank's node in GB/s, and its slowest kind of link. */
static double get_node_rate(const struct nccl_communicator *communicator, enum link *worst_link) {
    uint64_t host_hash = get_local_member(communicator)->host_hash;
    double rate = INFINITY;
    *worst_link = LINK_NVLINK;
    FOR_EACH_MEMBER (member, communicator) {
        const struct sim_gpu *gpu = get_gpu(member);
        double egress = 0;
        FOR_EACH_MEMBER (peer, communicator) {
            if (peer == member || member->host_hash != host_hash || peer->host_hash != host_hash)
                continue;
            enum link link = get_link(gpu, get_gpu(peer));
            double nvlink_rate = sim_get_nvlink_rate(gpu, get_gpu(peer));
            egress = gpu->model->nvlinks.topology == NVLINK_TOPOLOGY_SWITCH
                         ? fmax(egress, nvlink_rate)
                         : egress + nvlink_rate;
            /* In a cube mesh, rings avoid the pairs that have no link. */
            if (link == LINK_NVLINK || gpu->model->nvlinks.topology == NVLINK_TOPOLOGY_CUBE_MESH)
                continue;
            *worst_link = *worst_link == LINK_NONE ? LINK_NONE : link;
            rate = fmin(rate, link == LINK_NONE ? HOST_STAGED_RATE : 0.7 * gpu->model->link_rate);
        }
        if (egress)
            rate = fmin(rate, fmin(egress, gpu->model->nvlinks.count * gpu->model->nvlinks.rate));
    }
    return rate;
}

/* Multicast needs Hopper or later on NVSwitches. */
static bool supports_multicast(const struct sim_gpu *gpu) {
    return gpu->model->nvlinks.topology == NVLINK_TOPOLOGY_SWITCH && gpu->model->gen >= 5 &&
           sim_nvlink_is_up(gpu, 0) && !sim_find_node_fault(gpu, FAULT_MULTICAST_MISSING);
}

int sim_nccl_init_nvlink(struct nccl_communicator *communicator) {
    const struct member *local = get_local_member(communicator);
    enum link link;
    if (uses_mnnvl(communicator) && sim_find_node_fault(sim.open_gpu, FAULT_IMEX_DOWN)) {
        sim_nccl_log(
            "WARN MNNVL (cliqueSize %d) is available but not working on this system. Check "
            "the IMEX configuration (nvidia-imex-ctl -N).",
            communicator->rank_count);
        return NCCL_SYSTEM_ERROR;
    }
    if (!local->allows_nvls || count_host_members(communicator, local) <= 2)
        return NCCL_SUCCESS;
    bool is_supported = supports_multicast(sim.open_gpu);
    sim_nccl_log("INFO NVLS multicast support is %savailable on dev 0", is_supported ? "" : "not ");
    get_node_rate(communicator, &link);
    communicator->uses_nvls = is_supported && link == LINK_NVLINK;
    if (!communicator->uses_nvls || !sim_find_node_fault(sim.open_gpu, FAULT_MULTICAST_BROKEN))
        return NCCL_SUCCESS;
    sim_nccl_log("WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA "
                 "error 401 'the operation cannot be performed in the present state'.");
    return NCCL_CUDA_ERROR;
}

void sim_nccl_publish_route(struct nccl_communicator *communicator) {
    struct member *local = &communicator->members[communicator->rank];
    int switch_gpu_count = 0;
    enum link link;
    FOR_EACH_MEMBER (member, communicator)
        switch_gpu_count += member->host_hash == local->host_hash &&
                            sim_get_gpu_switch(get_gpu(member)) == sim_get_gpu_switch(sim.open_gpu);
    local->route = sim_nccl_choose_route(switch_gpu_count, uses_nics(communicator));
    get_node_rate(communicator, &link);
    if (uses_mnnvl(communicator) || count_host_members(communicator, local) > 1)
        sim_nccl_log("INFO Channel 00/1 : 0[0] -> 1[0] via %s",
                     link == LINK_NONE          ? "SHM/direct/direct"
                     : uses_mnnvl(communicator) ? "P2P/MNNVL"
                                                : "P2P/CUMEM");
}

/* ---- NICs ---- */

/* Verbs report an error once their retries are exhausted, which by default takes longer than the
 * tests' timeouts. The other networks wait forever. */
static int fail_connection(const struct sim_route *route) {
    enum port_kind kind = sim_get_port_kind(sim.open_gpu);
    while (route->uses_sockets || (kind != PORT_INFINIBAND && kind != PORT_ROCE) ||
           environment_get_int("NCCL_IB_TIMEOUT", 20) > 16)
        pause();
    sim_nccl_log("WARN NET/IB: Got completion from peer with status=12 (retry count exceeded)");
    return NCCL_REMOTE_ERROR;
}

static const struct member *find_next_host(const struct nccl_communicator *communicator,
                                           const struct member *member) {
    const struct member *next = member;
    while (next->host_hash == member->host_hash)
        next = next + 1 < communicator->members + communicator->rank_count ? next + 1
                                                                           : communicator->members;
    return next;
}

/* Returns the GB/s that `member`'s host sends if all its ports are as fast as that member's. */
static double get_host_rate(const struct nccl_communicator *communicator,
                            const struct member *member) {
    struct sim_route from = member->route, to = find_next_host(communicator, member)->route;
    int route_count = 0, previous_port = -1;
    FOR_EACH_MEMBER (other, communicator)
        if (other->host_hash == member->host_hash && *other->route.ports != previous_port) {
            previous_port = *other->route.ports;
            route_count++;
        }
    /* Collectives have many channels. */
    from.channel_count = to.channel_count = 32;
    return route_count * sim_get_route_rate(&from, &to);
}

static int connect_nics(struct nccl_communicator *communicator) {
    const struct member *local = get_local_member(communicator);
    double rank_count = communicator->rank_count;
    FOR_EACH_MEMBER (member, communicator) {
        const struct member *next = find_next_host(communicator, member);
        if (member->uses_sockets != next->uses_sockets) {
            sim_nccl_log("WARN socketFinalizeAccept: wrong type");
            return NCCL_SYSTEM_ERROR;
        }
        if (!sim_routes_connect(&member->route, &next->route, communicator->rank_count > 2))
            return fail_connection(&local->route);
        double host_rate = get_host_rate(communicator, member),
               host_members = count_host_members(communicator, member);
        communicator->allreduce_rate = fmin(communicator->allreduce_rate, host_rate);
        communicator->alltoall_rate =
            fmin(communicator->alltoall_rate,
                 0.9 * host_rate / host_members * (rank_count - 1) / (rank_count - host_members));
    }
    const struct sim_route *remote = &find_next_host(communicator, local)->route;
    communicator->send_rate = sim_get_route_rate(&local->route, remote);
    communicator->receive_rate = sim_get_route_rate(remote, &local->route);
    communicator->latency = sim_get_route_latency(&local->route, remote);
    return NCCL_SUCCESS;
}

int sim_nccl_connect_links(struct nccl_communicator *communicator) {
    bool is_single_host =
        count_host_members(communicator, communicator->members) == communicator->rank_count;
    enum link link;
    double rate = get_node_rate(communicator, &link);
    if (communicator->rank_count > 2)
        clock_sleep(sim_get_node_value(sim.open_gpu, FAULT_NCCL_CONNECT, 0));
    if (!is_single_host && uses_mnnvl(communicator)) {
        rate = MNNVL_RATE;
        FOR_EACH_MEMBER (member, communicator) {
            const struct sim_gpu *gpu = get_gpu(member);
            double down_ratio = (double)sim_get_fault_value_or(gpu, FAULT_NVLINKS_DOWN, 0) /
                                fmax(1, gpu->model->nvlinks.count);
            rate = fmin(rate, MNNVL_RATE * fmax(0.01, 1 - down_ratio));
        }
    }
    communicator->latency = is_single_host ? 4e-6 : 12e-6;
    communicator->send_rate = communicator->receive_rate = rate;
    communicator->alltoall_rate = 0.93 * rate;
    communicator->allreduce_rate = rate;
    /* The gain of NVLS grows with the number of GPUs; see docs/network.md. */
    if (communicator->uses_nvls && is_single_host)
        communicator->allreduce_rate *= NVLS_SPEEDUP * (9.0 / 7) * (communicator->rank_count - 1) /
                                        (communicator->rank_count + 1);
    return uses_nics(communicator) ? connect_nics(communicator) : NCCL_SUCCESS;
}
