/* The topology of a node's GPUs: their PCIe paths and their NVLinks. */
#include <math.h>

#include "sim.h"

static bool has_fault(const struct sim_gpu *gpu, enum fault kind) {
    return sim_has_fault(gpu, kind, "");
}

int sim_count_hops(const struct sim_gpu *gpu) {
    bool has_switch = has_fault(gpu, FAULT_UPLINK) || has_fault(gpu, FAULT_UPLINK_GEN) ||
                      has_fault(gpu, FAULT_UPLINK_WIDTH);
    return gpu->model->host_link == LINK_SAME_CHIP ? 0 : 1 + has_switch;
}

struct pcie_link sim_get_hop_capability(const struct sim_gpu *gpu, int hop) {
    const struct model *model = gpu->model;
    if (hop && has_fault(gpu, FAULT_UPLINK))
        return gpu->uplink;
    return (struct pcie_link){
        hop ? model->gen : sim_get_fault_value_or(gpu, FAULT_SLOT_GEN, model->gen),
        hop ? model->width : sim_get_fault_value_or(gpu, FAULT_SLOT, model->width)};
}

struct pcie_link sim_get_trained_link(const struct sim_gpu *gpu, int hop) {
    struct pcie_link capability = sim_get_hop_capability(gpu, hop);
    return (struct pcie_link){
        sim_get_fault_value_or(gpu, hop ? FAULT_UPLINK_GEN : FAULT_GEN, capability.gen),
        sim_get_fault_value_or(gpu, hop ? FAULT_UPLINK_WIDTH : FAULT_WIDTH, capability.width)};
}

struct pcie_link sim_get_current_link(const struct sim_gpu *gpu, int hop) {
    struct pcie_link link = sim_get_trained_link(gpu, hop);
    if (!hop && !(sim.activity.mode[0] && sim_has_queued_job(nullptr, nullptr)))
        link.gen = 1;
    return link;
}

/* nullptr for a GPU that the description omits, as a partial allocation does. */
static const struct sim_gpu *find_node_gpu(int position) {
    return position >= 0 && position < sim.node_gpu_count ? sim.node_gpus[position] : nullptr;
}

int sim_get_nvlink_remote(const struct sim_gpu *gpu, int link) {
    /* The hybrid cube mesh: each GPU's four neighbours, then the two that have a second link. */
    static const int dgx1[8][6] = {{1, 2, 3, 4, 3, 4}, {0, 2, 3, 5, 2, 5}, {0, 1, 3, 6, 1, 3},
                                   {0, 1, 2, 7, 0, 2}, {0, 5, 6, 7, 0, 7}, {1, 4, 6, 7, 1, 6},
                                   {2, 4, 5, 7, 5, 7}, {3, 4, 5, 6, 4, 6}};
    const struct sim_gpu *adjacent = find_node_gpu(gpu->position ^ 1);
    switch (gpu->model->nvlinks.topology) {
    case NVLINK_TOPOLOGY_SWITCH:
        return REMOTE_SWITCH;
    case NVLINK_TOPOLOGY_QUAD_MESH:
        return gpu->position ^ (1 + link % 3);
    case NVLINK_TOPOLOGY_CUBE_MESH:
        return gpu->position / 8 * 8 + dgx1[gpu->position % 8][link];
    default:
        return adjacent && (has_fault(gpu, FAULT_BRIDGE) || has_fault(adjacent, FAULT_BRIDGE))
                   ? adjacent->position
                   : REMOTE_NONE;
    }
}

/* `nvlinks_down=N` disables the GPU's last N links. */
static bool is_link_functional(const struct sim_gpu *gpu, int link) {
    return !has_fault(gpu, FAULT_NONVLINK) && !has_fault(gpu, FAULT_VM) &&
           link < gpu->model->nvlinks.count - sim_get_fault_value_or(gpu, FAULT_NVLINKS_DOWN, 0);
}

/* A link between two GPUs needs both endpoints. A GPU's n-th link to a peer is the peer's n-th link
 * to it. */
bool sim_nvlink_is_up(const struct sim_gpu *gpu, int link) {
    int remote = sim_get_nvlink_remote(gpu, link), ordinal = 0;
    const struct sim_gpu *peer = find_node_gpu(remote);
    for (int i = 0; i < link; i++)
        ordinal += sim_get_nvlink_remote(gpu, i) == remote;
    for (int i = 0; peer && i < peer->model->nvlinks.count; i++)
        if (sim_get_nvlink_remote(peer, i) == gpu->position && ordinal-- == 0)
            return is_link_functional(gpu, link) && is_link_functional(peer, i);
    return remote != REMOTE_NONE && is_link_functional(gpu, link);
}

/* If a node has more than four GPUs of a quad-mesh model, those of other boards are treated as if
 * they were on the same board. */
static bool is_link_to_peer(const struct sim_gpu *gpu, int link, const struct sim_gpu *peer) {
    int remote = sim_get_nvlink_remote(gpu, link), distance = (gpu->position ^ peer->position) % 4;
    if (gpu->model->nvlinks.topology == NVLINK_TOPOLOGY_QUAD_MESH)
        return remote == (gpu->position ^ (distance ? distance : 1));
    return remote == REMOTE_SWITCH || remote == peer->position;
}

static double get_rate_to_peer(const struct sim_gpu *gpu, const struct sim_gpu *peer) {
    int count = 0;
    for (int link = 0; link < gpu->model->nvlinks.count; link++)
        count += is_link_to_peer(gpu, link, peer) && sim_nvlink_is_up(gpu, link);
    return count * gpu->model->nvlinks.rate;
}

double sim_get_nvlink_rate(const struct sim_gpu *gpu, const struct sim_gpu *peer) {
    return fmin(get_rate_to_peer(gpu, peer), get_rate_to_peer(peer, gpu));
}

enum link sim_get_peer_link(const struct sim_gpu *gpu, const struct sim_gpu *peer) {
    bool is_reachable = gpu->model->nvlinks.topology != NVLINK_TOPOLOGY_CUBE_MESH;
    for (int link = 0; !is_reachable && link < gpu->model->nvlinks.count; link++)
        is_reachable = is_link_to_peer(gpu, link, peer);
    if (gpu == peer)
        return LINK_SAME_CHIP;
    if (!is_reachable || has_fault(gpu, FAULT_NOPEER) || has_fault(peer, FAULT_NOPEER))
        return LINK_NONE;
    return sim_get_nvlink_rate(gpu, peer) > 0 ? LINK_NVLINK : LINK_PCIE;
}
