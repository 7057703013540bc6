/* An approximate timing model. It is not evidence about hardware. */
#include <math.h>
#include <stdlib.h>

#include "sim.h"

static constexpr double START_TIME = 4e-6;
/* Includes enqueuing and synchronisation. */
static constexpr double LAUNCH_TIME = 7e-6;

static uint64_t noise_state, operations;

static double draw_uniform(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (double)(*state >> 11) / 0x1p53;
}

/* Samples depend on the seed, the GPU and the mode, and not on the number of preceding load passes.
 */
void sim_reseed(void) {
    const char *seed = getenv("BWSURVEY_SIM_SEED");
    operations = 0;
    noise_state = sim_hash_string((uint64_t)sim.activity.contender_count * 2 + sim.activity.retest,
                                  sim.open_gpu ? sim.open_gpu->uuid : "");
    noise_state =
        sim_hash_string(sim_hash_string(noise_state, sim.activity.mode), seed ? seed : "");
}

double sim_normalize_ratio(double number) {
    return number > 1 ? 1 / number : number ? number : 1;
}

double sim_get_fault_ratio(enum fault kind) {
    return sim_normalize_ratio(sim_get_fault_value(sim.open_gpu, kind, sim.activity.mode));
}

static double get_factor_if(enum fault kind, double factor) {
    return sim_is_fault_active(kind) ? factor : 1;
}

static double get_time_at_rate(double gigabytes_per_second, uint64_t size) {
    uint64_t identity = sim_hash_string(1, sim.open_gpu ? sim.open_gpu->uuid : "");
    double rate = gigabytes_per_second * 1e9 * (1 - 0.004 * draw_uniform(&identity));
    if (sim.activity.stage == STAGE_SAMPLES)
        rate *= 1 - 0.004 * draw_uniform(&noise_state);
    return (double)size / rate;
}

/* The duration of GPU work, including the GPU's active faults. */
static double get_gpu_time(double rate, uint64_t size) {
    rate *= sim_get_fault_ratio(FAULT_SLOW) * get_factor_if(FAULT_BUSY, 0.5) /
            (sim.activity.sharing_rank_count ? sim.activity.sharing_rank_count : 1);
    if (sim.activity.stage == STAGE_SAMPLES && operations++ % 5 >= 3)
        rate *= sim_get_fault_ratio(FAULT_DIPS);
    return START_TIME + LAUNCH_TIME * (1 / sim_get_fault_ratio(FAULT_LAUNCH) - 1) +
           get_time_at_rate(rate * (sim.activity.retest ? 1 : sim_get_fault_ratio(FAULT_BLIP)),
                            size);
}

/* GB/s of the slowest hop. */
static double get_path_rate(const struct sim_gpu *gpu) {
    const struct model *model = gpu->model;
    double ratio = 1;
    for (int hop = 0; hop < sim_count_hops(gpu); hop++) {
        struct pcie_link link = sim_get_trained_link(gpu, hop);
        ratio =
            fmin(hop ? ratio : INFINITY, exp2(link.gen - model->gen) * link.width / model->width);
    }
    return model->link_rate * ratio *
           (1 - sim_get_fault_value(gpu, FAULT_C2C_DOWN, "") / C2C_LINKS);
}

static double get_link_rate(void) {
    const struct sim_gpu *gpu = sim.open_gpu;
    double rate = get_path_rate(gpu);
    rate *= get_factor_if(FAULT_NUMA, 0.7) * get_factor_if(FAULT_REPLAYS, 0.8) *
            sim_soak_get_link_ratio();
    if (sim.activity.contender_count > 1)
        rate = fmin(rate, gpu->model->node_link_rate *
                              sim_get_numa_memory_ratio(sim_get_near_numa_node(gpu->position)) *
                              sim.activity.sharing_rank_count / sim.activity.contender_count) *
               get_factor_if(FAULT_CONTENTION, 0.5);
    if (sim.activity.stage == STAGE_SAMPLES && sim_is_fault_active(FAULT_UNSTEADY))
        rate *= 1 - 0.6 * draw_uniform(&noise_state);
    return rate;
}

static double get_peer_rate(const struct sim_buffer *peer) {
    const struct sim_gpu *gpu = sim.open_gpu, *other = peer->owner;
    enum link link = sim_get_peer_link(gpu, other);
    bool redirected = sim_has_fault(gpu, FAULT_ACS, "") || sim_has_fault(other, FAULT_ACS, "");
    double rate = link == LINK_SAME_CHIP ? gpu->model->memory_peak / 2.4
                  : link == LINK_NVLINK  ? sim_get_nvlink_rate(gpu, other)
                                         : (redirected ? 0.5 : 1) * 0.95 *
                                               fmin(get_path_rate(gpu), get_path_rate(other));
    bool is_faulty_link = (sim_has_fault(gpu, FAULT_BADLINK, "") &&
                           (int)sim_get_fault_value(gpu, FAULT_BADLINK, "") == other->position) ||
                          (sim_has_fault(other, FAULT_BADLINK, "") &&
                           (int)sim_get_fault_value(other, FAULT_BADLINK, "") == gpu->position);
    double slow = other == gpu ? 0 : sim_get_fault_value(other, FAULT_SLOW, sim.activity.mode);
    return rate * (is_faulty_link ? 0.5 : 1) * sim_normalize_ratio(slow);
}

static bool is_kind(const struct sim_buffer *a, const struct sim_buffer *b, enum memory_kind kind) {
    return (a && a->kind == kind) || (b && b->kind == kind);
}

double sim_get_transfer_time(const struct sim_buffer *target, const struct sim_buffer *source,
                             uint64_t size, bool by_kernel, bool is_duplex) {
    const struct model *model = sim.open_gpu->model;
    double ratio = (by_kernel ? 0.93 : 1) * (is_duplex ? 0.9 : 1);
    if (is_kind(target, source, MEMORY_PEER))
        return get_gpu_time(
            ratio * get_peer_rate(source && source->kind == MEMORY_PEER ? source : target), size);
    if (is_kind(target, source, MEMORY_PAGEABLE))
        return get_gpu_time(fmin(get_link_rate(), model->host_memory_rate * 0.7), size);
    if (is_kind(target, source, MEMORY_PINNED) || is_kind(target, source, MEMORY_COMBINED))
        return get_gpu_time(ratio * get_link_rate() * sim_get_numa_link_ratio(target) *
                                sim_get_numa_link_ratio(source),
                            size);
    double efficiency = target && source ? 0.9 : 0.97;
    return get_gpu_time(model->memory_peak * efficiency * get_factor_if(FAULT_THROTTLE, 0.7),
                        target && source ? 2 * size : size);
}

double sim_get_staged_time(uint64_t size) {
    return 50e-6 +
           get_gpu_time(fmin(0.85 * get_link_rate(), 4 * sim.open_gpu->model->host_memory_rate),
                        size);
}

double sim_get_migration_time(uint64_t size, bool to_device, bool prefetched) {
    double max_rate = !prefetched ? (to_device ? 7.5 : 3.7) : to_device ? INFINITY : 12;
    return 30e-6 + get_gpu_time(fmin(0.9 * get_link_rate(), max_rate), size);
}

double sim_get_host_time(const struct sim_buffer *source, uint64_t size) {
    double rate = sim.local_gpu ? sim.local_gpu->model->host_memory_rate : 10;
    if (source && source->kind == MEMORY_COMBINED)
        rate = 0.15;
    if (source && source->kind == MEMORY_PINNED)
        rate *= get_factor_if(FAULT_UNCACHED, 0.2);
    return 50e-9 + get_time_at_rate(source ? 0.8 * rate : rate, size);
}

double sim_get_chase_hop_time(const struct sim_buffer *chain) {
    bool near = chain->owner && sim_get_peer_link(sim.open_gpu, chain->owner) != LINK_PCIE;
    return get_time_at_rate(1, near ? 550 : 900) / sim_get_fault_ratio(FAULT_SLOW);
}
