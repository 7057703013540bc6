/* Generates synthetic surveys of any size, with injected faults and their ground truth. */
#include "bench/fleet.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "bench/random.h"
#include "model/modes.h"

const char *const fleet_causes[FAULT_COUNT] = {
    "",          "slow",      "link_width", "link_gen", "remote_numa",
    "throttled", "replays",   "busy",       "unsteady", "contention",
    "uncached",  "peer_link", "peer_gpu",   "hung",     "missing"};

constexpr size_t MAX_GPUS_PER_NODE = 8;
constexpr size_t NODES_PER_RACK = 4;
constexpr int THERMAL_SLOWDOWN = 0x40;

struct node_type {
    const char *name, *model, *cpu;
    int gpu_count, pcie_generation;
    int narrow_slot; /* the slot that is x8 by design, or -1 */
    enum link host_link, peer_link;
    double pinned_rate;            /* GB/s in the solo phase */
    double together_ratio;         /* the together phase's rate divided by the solo phase's */
    double memory_peak, peer_rate; /* GB/s */
    double spread;                 /* relative standard deviation of healthy GPUs */
};

/* clang-format off */
static const struct node_type node_types[] = {
    {"h100", "NVIDIA H100 80GB HBM3", "Intel Xeon Platinum 8480C",
     8, 5, -1, LINK_PCIE, LINK_NVLINK, 55.4, 0.85, 3352, 370, 0.005},
    {"a100", "NVIDIA A100-SXM4-80GB", "AMD EPYC 7763",
     8, 4, -1, LINK_PCIE, LINK_NVLINK, 25.9, 0.5, 2039, 265, 0.008},
    {"v100", "Tesla V100-SXM2-32GB", "Intel Xeon Gold 6148",
     4, 3, -1, LINK_PCIE, LINK_NVLINK, 12.6, 0.97, 920, 48, 0.02},
    {"l40s", "NVIDIA L40S", "AMD EPYC 9354",
     4, 4, 3, LINK_PCIE, LINK_PCIE, 26.2, 0.93, 864, 24, 0.013},
    {"gh200", "NVIDIA GH200 480GB", "Neoverse-V2",
     1, 4, -1, LINK_NVLINK, LINK_NONE, 360, 1, 4023, 0, 0.009},
};
/* clang-format on */

/* The generator's state for one GPU. */
struct gpu_state {
    const struct node_type *type;
    uint64_t seed;
    size_t first_gpu_index, node_gpu_count; /* the index range of its node's GPUs */
};

struct generator {
    const struct fleet_spec *spec;
    struct fleet fleet;
    struct gpu_state *gpus;
};

static bool is_in_profile(const struct fleet_spec *spec, const struct mode *mode) {
    if (spec->only_fabric || mode->path == PATH_NETWORK || mode->flags & MODE_SOAK)
        return false;
    return !spec->quick || mode->flags & MODE_QUICK;
}

static const struct node_type *get_node_type(const struct fleet_spec *spec, size_t node) {
    for (size_t i = 0; spec->type && i < COUNT_OF(node_types); i++)
        if (strcmp(node_types[i].name, spec->type) == 0)
            return &node_types[i];
    return &node_types[node / NODES_PER_RACK % COUNT_OF(node_types)];
}

static void describe_gpu(struct gpu_record *gpu, const struct gpu_state *gpu_state, size_t node,
                         int slot) {
    const struct node_type *type = gpu_state->type;
    snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%08" PRIx64 "-5eed-4000-8000-%012zx",
             gpu_state->seed >> 32, node * MAX_GPUS_PER_NODE + (size_t)slot);
    snprintf(gpu->node, sizeof gpu->node, "%s-%05zu", type->name, node);
    snprintf(gpu->pci, sizeof gpu->pci, "0000:%02x:00.0", 0x18 + 0x18 * slot);
    gpu->numa_memory = 2 * slot / type->gpu_count;
    snprintf(gpu->numa_near, sizeof gpu->numa_near, "%d", gpu->numa_memory);
    snprintf(gpu->cpus, sizeof gpu->cpus, "%d-%d", 8 * slot, 8 * slot + 7);
    STRING_COPY(gpu->model, type->model);
    STRING_COPY(gpu->cpu_model, type->cpu);
    STRING_COPY(gpu->driver, "580.65.06");
    gpu->slot = slot;
    gpu->rank = (int32_t)gpu_state->first_gpu_index + slot;
    gpu->host_link = (int32_t)type->host_link;
    gpu->memory_peak = type->memory_peak;
    gpu->memory_bytes = 80 * GIB;
    gpu->cache_bytes = 40 * MIB;
    gpu->cpu_cache_bytes = 96 * MIB;
    gpu->remote_cpus = gpu->remote_memory = 0;
    gpu->threads = 8;
    int width = type->host_link != LINK_PCIE ? 1 : slot == type->narrow_slot ? 8 : 16;
    gpu->telemetry = (struct telemetry){type->pcie_generation,
                                        width,
                                        type->pcie_generation,
                                        width,
                                        0,
                                        1755,
                                        1755,
                                        1593,
                                        1593,
                                        48,
                                        0,
                                        0};
    double bytes = (double)(gpu->cost_bytes = 64 * MIB);
    const double costs[COST_COUNT] = {
        0.2, 3e-4, 0.032, 0.021, 0.014, bytes / 7e9, bytes / (1e9 * type->pinned_rate)};
    memcpy(gpu->costs, costs, sizeof costs);
}

static void create_nodes(struct generator *generator) {
    const struct fleet_spec *spec = generator->spec;
    for (size_t first = 0, node = spec->first_node; first < spec->gpu_count; node++) {
        const struct node_type *type = get_node_type(spec, node);
        size_t remaining_count = spec->gpu_count - first;
        size_t count =
            remaining_count < (size_t)type->gpu_count ? remaining_count : (size_t)type->gpu_count;
        for (size_t slot = 0; slot < count; slot++) {
            struct gpu_state *gpu_state = &generator->gpus[first + slot];
            *gpu_state = (struct gpu_state){
                type, random_derive_seed(spec->seed, node * MAX_GPUS_PER_NODE + slot), first,
                count};
            describe_gpu(&generator->fleet.survey->gpus[first + slot], gpu_state, node, (int)slot);
            generator->fleet.ground_truth[first + slot].spread =
                spec->spread ? spec->spread : type->spread;
        }
        first += count;
    }
}

static bool is_fault_applicable(const struct generator *generator,
                                const struct gpu_state *gpu_state, enum fleet_fault fault) {
    if (generator->spec->fault_mask && !(generator->spec->fault_mask & 1u << fault))
        return false;
    if (fault == FAULT_LINK_WIDTH || fault == FAULT_LINK_GEN || fault == FAULT_REPLAYS)
        return gpu_state->type->host_link == LINK_PCIE;
    if (fault == FAULT_PEER_LINK || fault == FAULT_PEER_GPU)
        return !generator->spec->quick && gpu_state->node_gpu_count > 2;
    if (fault == FAULT_UNCACHED)
        return !generator->spec->quick;
    return fault != FAULT_CONTENTION || gpu_state->node_gpu_count > 1;
}

static const struct mode *draw_mode(const struct fleet_spec *spec, uint64_t *state) {
    for (;;) {
        const struct mode *mode =
            &modes[random_draw_bits(state) % (size_t)(mode_find("net_send") - modes)];
        if (is_in_profile(spec, mode) && mode->flags & MODE_LIMITED && mode->path != PATH_PEER_LINK)
            return mode;
    }
}

static void mark_gpu_missing(struct gpu_record *gpu) {
    struct gpu_record placeholder = gpu_record_make_unknown();
    STRING_COPY(placeholder.node, gpu->node);
    STRING_COPY(placeholder.reason, "the node shows fewer GPUs than expected");
    placeholder.slot = gpu->slot;
    placeholder.status = STATUS_MISSING;
    *gpu = placeholder;
}

/* Writes the telemetry evidence of `fault` into `gpu`, and returns the fraction of the rate that is
 * lost. */
static double inject_evidence(struct gpu_record *gpu, enum fleet_fault fault, uint64_t *state) {
    struct telemetry *telemetry = &gpu->telemetry;
    int halving_count = 1 + (int)(random_draw_bits(state) % 2);
    switch (fault) {
    case FAULT_LINK_WIDTH:
        telemetry->link_width >>= halving_count;
        return 1 - 1.0 / (1 << halving_count);
    case FAULT_LINK_GEN:
        telemetry->link_gen -= halving_count;
        return 1 - 1.0 / (1 << halving_count);
    case FAULT_REMOTE_NUMA:
        gpu->remote_memory = 1;
        gpu->numa_memory ^= 1;
        break;
    case FAULT_THROTTLED:
        telemetry->throttle_reasons = THERMAL_SLOWDOWN;
        telemetry->sm_mhz = 705;
        telemetry->temperature = 91;
        break;
    case FAULT_REPLAYS:
        telemetry->replays = 500 + (int64_t)(random_draw_bits(state) % 50000);
        break;
    case FAULT_BUSY:
        telemetry->other_processes = 1;
        break;
    case FAULT_UNSTEADY:
        return 0.4;
    case FAULT_UNCACHED:
        return 0.8;
    case FAULT_HUNG:
        gpu->status = STATUS_HUNG;
        STRING_COPY(gpu->reason, "no answer for 30 s");
        break;
    case FAULT_MISSING:
        mark_gpu_missing(gpu);
        break;
    default:
        break;
    }
    return 0.2 + 0.3 * random_draw_uniform(state);
}

static void inject_fault(struct generator *generator, size_t gpu_index) {
    const struct fleet_spec *spec = generator->spec;
    const struct gpu_state *gpu_state = &generator->gpus[gpu_index];
    struct fleet_truth *ground_truth = &generator->fleet.ground_truth[gpu_index];
    uint64_t state = random_derive_seed(gpu_state->seed, 0xfa17);
    if (random_draw_uniform(&state) >= spec->fault_ratio)
        return;
    for (int attempt = 0; attempt < 200 && !ground_truth->fault; attempt++) {
        enum fleet_fault fault =
            (enum fleet_fault)(1 + random_draw_bits(&state) % (FAULT_COUNT - 1));
        if (is_fault_applicable(generator, gpu_state, fault))
            ground_truth->fault = fault;
    }
    ground_truth->loss_ratio =
        inject_evidence(&generator->fleet.survey->gpus[gpu_index], ground_truth->fault, &state);
    if (ground_truth->fault == FAULT_ONE_MODE || ground_truth->fault == FAULT_HUNG)
        ground_truth->mode = draw_mode(spec, &state)->name;
    if (ground_truth->fault == FAULT_ONE_MODE)
        ground_truth->loss_ratio = spec->loss_ratio
                                       ? spec->loss_ratio
                                       : 0.06 * pow(0.5 / 0.06, random_draw_uniform(&state));
    if (ground_truth->fault == FAULT_PEER_LINK && gpu_state->node_gpu_count > 1)
        ground_truth->partner = gpu_state->first_gpu_index +
                                (gpu_index - gpu_state->first_gpu_index + 1 +
                                 random_draw_bits(&state) % (gpu_state->node_gpu_count - 1)) %
                                    gpu_state->node_gpu_count;
}

/* Returns GB/s. The ratios to `pinned_rate` were measured on real hardware. */
static double compute_host_link_rate(const struct mode *mode, double pinned_rate) {
    bool is_h2d = mode->target == MEMORY_DEVICE;
    double cpu_bound = is_h2d ? 7.1 : 14.4;
    if (mode->operation == OP_COPY_STAGED)
        return fmin(0.72 * pinned_rate, 40);
    if (mode->operation == OP_PREFETCH)
        return is_h2d ? 0.9 * pinned_rate : fmin(0.8 * pinned_rate, 12);
    if (mode->counted == 2)
        return fmin(0.5 * pinned_rate, mode->source == MEMORY_PINNED ? 14 : 6.5);
    if (mode->operation == OP_FAULT || mode_uses_memory(mode, MEMORY_PAGEABLE))
        return fmin(0.8 * pinned_rate, cpu_bound);
    double kernel_ratio = mode->operation == OP_COPY_KERNEL ? (is_h2d ? 0.66 : 0.95) : 1;
    return pinned_rate * kernel_ratio * (mode->flags & MODE_DUPLEX ? (is_h2d ? 0.55 : 0.9) : 1);
}

static double compute_device_rate(const struct mode *mode, double peak, uint64_t size) {
    double efficiency = mode->operation == OP_WRITE_NAIVE ? 0.45 : mode->counted == 2 ? 0.89 : 0.96;
    double bytes = (double)(size * mode->counted);
    return bytes / (bytes / (efficiency * peak) + 3000);
}

/* Returns a healthy GPU's rate in GB/s or latency in ns. PCIe P2P is faster between adjacent slots,
 * which are under the same switch. */
static double compute_healthy_value(const struct mode *mode, const struct gpu_state *gpu_state,
                                    size_t slot, size_t target_or_phase, bool is_together,
                                    uint64_t size) {
    const struct node_type *type = gpu_state->type;
    double distance_ratio =
        type->peer_link == LINK_PCIE && slot / 2 != target_or_phase / 2 ? 0.7 : 1;
    if (mode->flags & MODE_LATENCY)
        return mode->path == PATH_NONE        ? 7500
               : mode->path == PATH_HOST_LINK ? 1100
                                              : 780 / distance_ratio;
    if (mode->path == PATH_DEVICE_MEMORY)
        return compute_device_rate(mode, type->memory_peak, size);
    if (mode->path == PATH_HOST_MEMORY)
        return mode->source == MEMORY_COMBINED ? 0.25 : mode->source == MEMORY_NONE ? 17 : 11;
    if (mode->path == PATH_PEER_LINK)
        return type->peer_rate * (mode->flags & MODE_PAIRS ? distance_ratio : 1) *
               (mode->flags & MODE_DUPLEX ? 0.96 : 1);
    double pinned_rate = type->pinned_rate * ((int)slot == type->narrow_slot ? 0.5 : 1);
    return compute_host_link_rate(
        mode,
        pinned_rate * (is_together && gpu_state->node_gpu_count > 1 ? type->together_ratio : 1));
}

static bool fault_affects_mode(const struct fleet_truth *ground_truth, const struct mode *mode,
                               bool is_together) {
    bool crosses_link = mode->path == PATH_HOST_LINK && !(mode->flags & MODE_LATENCY);
    switch (ground_truth->fault) {
    case FAULT_ONE_MODE:
        return ground_truth->mode == mode->name;
    case FAULT_LINK_WIDTH:
    case FAULT_LINK_GEN:
    case FAULT_REMOTE_NUMA:
    case FAULT_REPLAYS:
    case FAULT_UNSTEADY:
        return crosses_link;
    case FAULT_THROTTLED:
        return mode->path == PATH_DEVICE_MEMORY;
    case FAULT_BUSY:
        return crosses_link || mode->path == PATH_DEVICE_MEMORY;
    case FAULT_CONTENTION:
        return crosses_link && is_together;
    case FAULT_UNCACHED:
        return mode->path == PATH_HOST_MEMORY && mode->source == MEMORY_PINNED;
    case FAULT_PEER_GPU:
        return mode->path == PATH_PEER_LINK;
    default:
        return false;
    }
}

/* Returns the fraction of a P2P pair's rate that is lost to a fault of `gpu_index`. */
static double get_pair_loss(const struct fleet_truth *ground_truth, size_t gpu_index,
                            size_t partner_index) {
    enum fleet_fault fault = ground_truth[gpu_index].fault;
    bool is_affected =
        fault == FAULT_PEER_GPU ||
        (fault == FAULT_PEER_LINK && ground_truth[gpu_index].partner == partner_index);
    return is_affected ? ground_truth[gpu_index].loss_ratio : 0;
}

static enum status get_gpu_status(const struct fleet_truth *ground_truth, const struct mode *mode) {
    if (ground_truth->fault == FAULT_MISSING)
        return STATUS_LOST;
    if (ground_truth->fault != FAULT_HUNG || mode < mode_find(ground_truth->mode))
        return STATUS_OK;
    return mode->name == ground_truth->mode ? STATUS_HUNG : STATUS_LOST;
}

static enum status get_measurement_status(const struct generator *generator,
                                          const struct mode *mode, size_t gpu_index,
                                          size_t target_or_phase, size_t size) {
    const struct gpu_state *gpu_state = &generator->gpus[gpu_index];
    if (mode->flags & MODE_PAIRS && (target_or_phase >= gpu_state->node_gpu_count ||
                                     gpu_state->first_gpu_index + target_or_phase == gpu_index))
        return STATUS_ABSENT;
    enum status status = get_gpu_status(&generator->fleet.ground_truth[gpu_index], mode);
    if (status != STATUS_OK)
        return target_or_phase || size ? STATUS_LOST : status;
    if (mode->flags & MODE_PAIRS)
        return get_gpu_status(
                   &generator->fleet.ground_truth[gpu_state->first_gpu_index + target_or_phase],
                   mode)
                   ? STATUS_LOST
                   : STATUS_OK;
    return mode->path == PATH_PEER_LINK && gpu_state->node_gpu_count == 1 ? STATUS_SKIPPED
                                                                          : STATUS_OK;
}

static void add_aux_metrics(struct series *series, const struct mode *mode, size_t measurement,
                            bool is_together, double value, uint64_t *state) {
    double bytes = (double)series->sizes[measurement % series->size_count];
    float seconds = (float)(bytes * mode->counted / (1e9 * value));
    for (size_t i = measurement * series->sample_count;
         i < (measurement + 1) * series->sample_count; i++) {
        double duration_ns =
            series->latency ? series->values[i] : bytes * mode->counted / series->values[i];
        series->event_time[i] = (float)(1e-9 * duration_ns);
        series->host_time[i] = (float)(1e-9 * duration_ns + 6e-6);
    }
    if (is_together)
        series_set_aux(series, AUX_START_SKEW, measurement,
                       (float)(4e-5 * random_draw_uniform(state)));
    if (is_together && !series->latency)
        series_set_aux(series, AUX_BUSY_BANDWIDTH, measurement, (float)(0.99 * value));
    if (mode_uses_memory(mode, MEMORY_MANAGED)) {
        bool is_h2d = mode->source == MEMORY_MANAGED, is_d2h = !is_h2d || mode->counted == 2;
        series_set_aux(series, AUX_RESIDENT_TIME, measurement, 6e-5f);
        series_set_aux(series, AUX_MIGRATED_H2D, measurement, is_h2d ? (float)bytes : 0);
        series_set_aux(series, AUX_MIGRATED_D2H, measurement, is_d2h ? (float)bytes : 0);
        series_set_aux(series, AUX_GPU_FAULTS, measurement, is_h2d ? 190 : 0);
        series_set_aux(series, AUX_CPU_FAULTS, measurement, is_d2h ? 192 : 0);
        series_set_aux(series, AUX_MIGRATION_TIME, measurement, 0.4f * seconds);
    }
    static const float stage_ratios[] = {0.3f, 0.02f, 0.28f, 0.4f};
    for (int i = 0; mode->path == PATH_HOST_LINK && mode->counted == 2 && i < 4; i++)
        series_set_aux(series, AUX_UPLOAD_TIME + i, measurement, stage_ratios[i] * seconds);
}

/* One sample in 50 is an outlier, up to 60% slow. Every sample also loses a uniform fraction of up
 * to `max_sample_loss`. */
static void draw_samples(struct series *series, size_t measurement, double value, double noise,
                         double max_sample_loss, uint64_t *state) {
    for (size_t i = 0; i < series->sample_count; i++) {
        double factor = 1 + noise * random_draw_fast_normal(state);
        if (max_sample_loss)
            factor *= 1 - max_sample_loss * random_draw_uniform(state);
        if (random_draw_bits(state) % 50 == 0)
            factor *= 1 - 0.6 * random_draw_uniform(state);
        series->values[measurement * series->sample_count + i] =
            (float)(series->latency ? value / factor : value * factor);
    }
}

static void fill_measurement(struct generator *generator, struct series *series,
                             const struct mode *mode, size_t gpu_index, size_t target_or_phase,
                             size_t size) {
    const struct gpu_state *gpu_state = &generator->gpus[gpu_index];
    const struct fleet_truth *ground_truth = generator->fleet.ground_truth;
    size_t measurement = series_get_index(
               series, (struct subject){gpu_index, series->target_kind ? target_or_phase : 0},
               series->target_kind ? 0 : target_or_phase, size),
           partner_index = gpu_state->first_gpu_index + target_or_phase;
    series->status[measurement] =
        (uint8_t)get_measurement_status(generator, mode, gpu_index, target_or_phase, size);
    if (series->target_kind && series->status[measurement] != STATUS_ABSENT)
        series->target_ids[gpu_index * series->target_count + target_or_phase] =
            (int32_t)partner_index;
    if (series->status[measurement] != STATUS_OK)
        return;

    /* 90% of the variance is fixed for the GPU and mode; the rest varies between runs. */
    bool is_together = !series->target_kind && series->phases[target_or_phase] == PHASE_TOGETHER;
    uint64_t fixed_state =
        random_derive_seed(random_derive_seed(gpu_state->seed, (uint64_t)(mode - modes)),
                           series->target_kind ? target_or_phase : 0);
    uint64_t state =
        random_derive_seed(random_derive_seed(fixed_state, generator->spec->run),
                           (gpu_state->node_gpu_count > 1 ? target_or_phase : 0) * 8 + size);
    /* Recorded device memory differs by 1.6% between machines at most. */
    double spread =
        fmin(ground_truth[gpu_index].spread, mode->path == PATH_DEVICE_MEMORY ? 0.01 : 1);
    double factor = 1 + spread * 0.95 * random_draw_normal(&fixed_state);
    factor += spread * sqrt(1 - 0.95 * 0.95) * random_draw_normal(&state);
    double loss = fault_affects_mode(&ground_truth[gpu_index], mode, is_together)
                      ? ground_truth[gpu_index].loss_ratio
                      : 0;
    if (series->target_kind)
        loss = fmax(get_pair_loss(ground_truth, gpu_index, partner_index),
                    get_pair_loss(ground_truth, partner_index, gpu_index));
    double max_sample_loss = ground_truth[gpu_index].fault == FAULT_UNSTEADY ? 1.6 * loss : 0;
    factor *= max_sample_loss ? 1 : 1 - loss;

    double value = compute_healthy_value(mode, gpu_state, gpu_index - gpu_state->first_gpu_index,
                                         target_or_phase, is_together, series->sizes[size]);
    value = series->latency ? value / factor : value * factor;
    draw_samples(series, measurement, value, mode->flags & MODE_HOST_CLOCK ? 0.01 : 0.004,
                 max_sample_loss, &state);
    if (series->target_kind)
        series_set_aux(series, AUX_LINK, measurement, (float)gpu_state->type->peer_link);
    if (!generator->spec->omits_aux_metrics)
        add_aux_metrics(series, mode, measurement, is_together, value, &state);
}

/* Hosts have two sockets, except in a fleet of one GPU. Host-only modes are stored under the node's
 * first GPU. */
static void fill_numa_measurement(struct generator *generator, struct series *series,
                                  const struct mode *mode, struct subject subject) {
    const struct gpu_state *gpu_state = &generator->gpus[subject.gpu_index];
    const struct fleet_truth *ground_truth = &generator->fleet.ground_truth[subject.gpu_index];
    size_t measurement = series_get_index(series, subject, 0, 0),
           slot = subject.gpu_index - gpu_state->first_gpu_index;
    bool is_gpu_copy = mode_needs_gpu(mode);
    bool is_local =
        !is_gpu_copy || 2 * slot / (size_t)gpu_state->type->gpu_count == subject.target_index;
    series->status[measurement] =
        (uint8_t)(!is_gpu_copy && slot ? STATUS_ABSENT : get_gpu_status(ground_truth, mode));
    if (series->status[measurement] != STATUS_ABSENT)
        *series_get_target(series, subject) = (int32_t)subject.target_index;
    if (series->status[measurement] != STATUS_OK)
        return;
    uint64_t state =
        random_derive_seed(random_derive_seed(gpu_state->seed, (uint64_t)(mode - modes)),
                           generator->spec->run * 2 + subject.target_index);
    double value = is_gpu_copy
                       ? compute_healthy_value(mode, gpu_state, slot, 0, false, series->sizes[0])
                       : 240;
    value *= (is_local ? 1 : 0.75) * (1 + ground_truth->spread * random_draw_normal(&state));
    value *= fault_affects_mode(ground_truth, mode, false) ? 1 - ground_truth->loss_ratio : 1;
    draw_samples(series, measurement, value, is_gpu_copy ? 0.004 : 0.01, 0, &state);
    series_set_aux(series, AUX_DISTANCE, measurement,
                   is_local ? DISTANCE_NEAR : DISTANCE_OTHER_SOCKET);
    if (!is_gpu_copy)
        series_set_aux(series, AUX_THREADS, measurement, 56);
    if (!generator->spec->omits_aux_metrics)
        add_aux_metrics(series, mode, measurement, false, value, &state);
}

static void add_mode(struct generator *generator, const struct mode *mode) {
    const struct fleet_spec *spec = generator->spec;
    uint64_t sizes[MODE_SIZES_MAX];
    struct series shape = mode_get_series_shape(mode);
    shape.sample_count = mode->flags & MODE_QUICK ? 30 : 10;
    shape.sizes = sizes;
    if (spec->sample_count)
        shape.sample_count = spec->sample_count;
    for (size_t i = 0; i < MODE_SIZES_MAX && mode->sizes[i]; i++) {
        shape.size_count = spec->quick ? 1 : i + 1;
        sizes[shape.size_count - 1] = mode->sizes[i];
    }
    if (shape.target_kind == TARGET_NUMA_NODE)
        shape.target_count = spec->gpu_count > 1 ? 2 : 1;
    for (size_t gpu_index = 0; shape.target_kind == TARGET_PEER && gpu_index < spec->gpu_count;
         gpu_index++)
        if (generator->gpus[gpu_index].node_gpu_count > shape.target_count)
            shape.target_count = generator->gpus[gpu_index].node_gpu_count;
    if (shape.target_kind == TARGET_PEER && shape.target_count < 2)
        return;

    struct series *series = survey_add_series(generator->fleet.survey, &shape);
    if (!spec->omits_aux_metrics) {
        series->event_time = alloc_nans(series_count_measurements(series) * series->sample_count);
        series->host_time = alloc_nans(series_count_measurements(series) * series->sample_count);
    }
    for (size_t gpu_index = 0; gpu_index < spec->gpu_count; gpu_index++)
        for (size_t target_or_phase = 0;
             target_or_phase < series->target_count * series->phase_count; target_or_phase++)
            for (size_t size = 0; size < series->size_count; size++)
                if (shape.target_kind == TARGET_NUMA_NODE)
                    fill_numa_measurement(generator, series, mode,
                                          (struct subject){gpu_index, target_or_phase});
                else
                    fill_measurement(generator, series, mode, gpu_index, target_or_phase, size);
}

struct fleet fleet_make(const struct fleet_spec *spec) {
    struct survey *survey = survey_new(spec->gpu_count);
    struct generator generator = {
        spec,
        {survey, .ground_truth = alloc_zeroed(spec->gpu_count, sizeof(struct fleet_truth))},
        alloc_zeroed(spec->gpu_count, sizeof(struct gpu_state))};
    create_nodes(&generator);
    for (size_t gpu_index = 0; gpu_index < spec->gpu_count; gpu_index++)
        inject_fault(&generator, gpu_index);
    survey_index_nodes(survey);
    for (size_t i = 0; i < mode_count; i++)
        if (is_in_profile(spec, &modes[i]))
            add_mode(&generator, &modes[i]);
    free(generator.gpus);
    if (spec->fabric)
        generator.fleet.fabric = fabric_add(survey, spec->fabric);

    char created[32];
    snprintf(created, sizeof created, "%04" PRIu64 "-%02" PRIu64 "-01T00:00:00Z",
             2026 + spec->run / 12 % 1000, 1 + spec->run % 12);
    survey_set_attribute(survey, "created", created);
    survey_set_attribute(survey, "label", "synthetic fleet");
    survey_set_attribute(survey, "profile", spec->quick ? "quick" : "default");
    survey->complete = survey->simulated = true;
    return generator.fleet;
}

void fleet_free(struct fleet *fleet) {
    survey_free(fleet->survey);
    free(fleet->ground_truth);
    free(fleet->fabric.losses);
}
