/* Builds nodes of four GPUs. A fault is injected into GPU 0, or in NUMA node 1. */
#include "unit/metric_cluster.h"

#include <stdio.h>
#include <string.h>

#include "bench/fabric.h"
#include "bench/random.h"
#include "model/modes.h"
#include "model/soak.h"
#include "model/summary.h"

enum {
    SAMPLE_COUNT = 3,
    NUMA_NODE_COUNT = 2,
    NVLINK_COUNT = 18,
    SOAK_BATCH_COUNT = 30,
    SOAK_BATCH_SECONDS = 20
};

const struct metric_case metric_cases[METRIC_COUNT] = {
    [METRIC_HBM] = {"device_read", 0},
    [METRIC_GDDR] = {"device_read", CASE_GDDR},
    [METRIC_HOST_COPY] = {"pinned_h2d", 0},
    [METRIC_HOST_KERNEL] = {"zerocopy_h2d", 0},
    [METRIC_CONTENDED_COPY] = {"pinned_d2h", CASE_TOGETHER},
    [METRIC_CONTENDED_KERNEL] = {"zerocopy_d2h", CASE_TOGETHER},
    [METRIC_ADVISORY_GPU] = {"duplex_h2d", CASE_NEEDS_MAJORITY},
    [METRIC_ADVISORY_CPU] = {"pageable_h2d", CASE_NEEDS_MAJORITY},
    [METRIC_NVLINK_COPY] = {"peer_copy_read", 0},
    [METRIC_NVLINK_KERNEL] = {"peer_kernel_read", 0},
    [METRIC_NVLINK_UNCOUNTED] = {"peer_copy_read", CASE_NO_LINK_COUNTS},
    [METRIC_PCIE_PAIR] = {"peer_copy_read", CASE_PCIE_PAIRS},
    [METRIC_ADVISORY_PAIR] = {"peer_latency", CASE_NEEDS_MAJORITY},
    [METRIC_PEER_FAN] = {"peer_all_to_one", CASE_NEEDS_MAJORITY},
    [METRIC_NUMA_MEMORY] = {"numa_memory", 0},
    [METRIC_NUMA_MEMORY_VM] = {"numa_memory", CASE_VIRTUAL_MACHINE | CASE_NEEDS_MAJORITY},
    [METRIC_NUMA_CAPACITY] = {"numa_memory", 0},
    [METRIC_NUMA_LOCAL_COPY] = {"numa_h2d", CASE_HAS_FLOOR},
    [METRIC_SOCKET_LINK] = {"numa_h2d", 0},
    [METRIC_SOCKET_LINK_VM] = {"numa_h2d", CASE_VIRTUAL_MACHINE},
    [METRIC_SOAK_FADE] = {"soak", 0},
    [METRIC_SOAK_LEVEL] = {"soak", 0},
    [METRIC_SOAK_POWER_LIMITED] = {"soak", 0},
    [METRIC_SOAK_DIP] = {"soak", 0},
    [METRIC_SOAK_LINK_FADE] = {"soak", 0},
    [METRIC_SOAK_LINK_DIP] = {"soak", 0},
    [METRIC_SOAK_LINK_STALL] = {"soak", 0},
    [METRIC_SLOT_WIDTH] = {"device_read", CASE_NEEDS_MAJORITY},
    [METRIC_SLOT_GEN] = {"device_read", CASE_NEEDS_MAJORITY},
    [METRIC_NVLINK_COUNT] = {"device_read", 0},
    [METRIC_C2C_COUNT] = {"device_read", 0},
    [METRIC_PEER_ACCESS] = {"peer_copy_read", 0},
    [METRIC_LOOPBACK_RDMA] = {"nic_loopback", 0},
    [METRIC_LOOPBACK_SOCKETS] = {"nic_loopback", CASE_SOCKETS},
    [METRIC_LOOPBACK_SAME_NIC] = {"nic_loopback", 0},
    [METRIC_NET_RDMA] = {"net_send", 0},
    [METRIC_NET_SOCKETS] = {"net_send", CASE_SOCKETS},
    [METRIC_NET_ADVISORY] = {"net_duplex", CASE_NEEDS_MAJORITY},
    [METRIC_NET_LATENCY] = {"net_latency", CASE_NEEDS_MAJORITY},
    [METRIC_NODE_NVLINK] = {"node_alltoall", 0},
    [METRIC_NODE_NVLS] = {"node_allreduce", 0},
    [METRIC_NODE_ADVISORY] = {"node_allreduce", CASE_PCIE_PAIRS | CASE_NEEDS_MAJORITY},
    [METRIC_COLLECTIVE] = {"net_allreduce", 0},
};

struct builder {
    const struct cluster_spec *spec;
    unsigned flags;
    struct survey *survey;
    struct series *series;
};

static int get_id(const struct builder *builder, size_t gpu_index) {
    return builder->spec->ids[gpu_index / CLUSTER_NODE_GPUS];
}

static float get_node_ratio(const struct builder *builder, size_t gpu_index) {
    float ratio = builder->spec->ratios[get_id(builder, gpu_index)];
    return ratio > 0 ? ratio : 1;
}

static float get_gpu_ratio(const struct builder *builder, size_t gpu_index) {
    return gpu_index % CLUSTER_NODE_GPUS ? 1 : get_node_ratio(builder, gpu_index);
}

/* Returns the ratio if the cluster is of that metric, else 1. */
static float get_injected_ratio(const struct builder *builder, enum metric metric, float ratio) {
    return builder->spec->metric == metric ? ratio : 1;
}

static float draw_noise(const struct builder *builder, size_t gpu_index, size_t position) {
    uint64_t state = random_derive_seed(
        random_derive_seed(builder->spec->seed, (uint64_t)builder->spec->run),
        ((size_t)get_id(builder, gpu_index) * CLUSTER_NODE_GPUS + gpu_index % CLUSTER_NODE_GPUS)
                << 16 |
            position);
    return (float)(1 + 0.004 * random_draw_normal(&state));
}

static void describe_gpu(const struct builder *builder, size_t gpu_index) {
    struct gpu_record *gpu = &builder->survey->gpus[gpu_index];
    int id = get_id(builder, gpu_index), slot = (int)(gpu_index % CLUSTER_NODE_GPUS);
    float ratio = get_gpu_ratio(builder, gpu_index);
    snprintf(gpu->node, sizeof gpu->node, "n%02d-%d",
             builder->spec->reverses_names ? CLUSTER_MAX_NODES - id : id, id);
    snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%016d-%016d", id, slot);
    snprintf(gpu->pci, sizeof gpu->pci, "0000:%02x:00.0", 16 + slot);
    STRING_COPY(gpu->model, builder->spec->metric == METRIC_C2C_COUNT ? "GH200" : "H100");
    gpu->slot = gpu->index = slot;
    gpu->rank = (int32_t)gpu_index;
    gpu->host_link = LINK_PCIE;
    gpu->memory_peak = builder->flags & CASE_GDDR ? 864 : 3352;
    gpu->power_limit = 700 * get_injected_ratio(builder, METRIC_SOAK_POWER_LIMITED, ratio);
    gpu->path.is_complete = !(builder->flags & CASE_VIRTUAL_MACHINE);
    gpu->telemetry.link_gen = gpu->telemetry.link_gen_max =
        (int32_t)(5 * get_injected_ratio(builder, METRIC_SLOT_GEN, ratio));
    gpu->telemetry.link_width = gpu->telemetry.link_width_max =
        (int32_t)(16 * get_injected_ratio(builder, METRIC_SLOT_WIDTH, ratio));
    gpu->nvlinks.c2c_links = 10;
    gpu->nvlinks.c2c_links_up =
        (int32_t)(10 * get_injected_ratio(builder, METRIC_C2C_COUNT, ratio));
    gpu->nvlinks.count = builder->flags & CASE_NO_LINK_COUNTS ? -1
                         : builder->flags & CASE_PCIE_PAIRS   ? 0
                                                              : NVLINK_COUNT;
    gpu->nvlinks.rate = 25;
    for (int i = 0; i < gpu->nvlinks.count; i++) {
        gpu->nvlinks.links[i].up =
            (float)(i + 1) <=
            NVLINK_COUNT * get_injected_ratio(builder, METRIC_NVLINK_COUNT, ratio);
        gpu->nvlinks.links[i].far_end = FAR_SWITCH;
    }
}

/* These return a measurement's value, or NaN if it has none. */
static float fill_pair(const struct builder *builder, size_t measurement, struct subject subject) {
    size_t partner =
        subject.gpu_index / CLUSTER_NODE_GPUS * CLUSTER_NODE_GPUS + subject.target_index;
    float ratio = fminf(get_gpu_ratio(builder, subject.gpu_index), get_gpu_ratio(builder, partner));
    bool is_pcie = builder->flags & CASE_PCIE_PAIRS ||
                   get_injected_ratio(builder, METRIC_PEER_ACCESS, ratio) < 1;
    if (partner == subject.gpu_index)
        return NAN;
    *series_get_target(builder->series, subject) = (int32_t)partner;
    series_set_aux(builder->series, AUX_LINK, measurement, is_pcie ? LINK_PCIE : LINK_NVLINK);
    if (builder->spec->metric == METRIC_PEER_ACCESS)
        ratio = 1;
    return builder->series->latency ? 700 / ratio : (is_pcie ? 50.0f : 390.0f) * ratio;
}

static float fill_numa_copy(const struct builder *builder, size_t measurement,
                            struct subject subject) {
    bool is_local = subject.gpu_index % CLUSTER_NODE_GPUS / 2 == subject.target_index;
    series_set_aux(builder->series, AUX_DISTANCE, measurement,
                   is_local ? DISTANCE_NEAR : DISTANCE_OTHER_SOCKET);
    if (builder->spec->metric == METRIC_NUMA_LOCAL_COPY)
        return (is_local ? 55.0f : 42.0f) * get_gpu_ratio(builder, subject.gpu_index);
    return is_local ? 55 : 42 * get_node_ratio(builder, subject.gpu_index);
}

/* A loss of bandwidth fails only with a missing module, which is one of eight. */
static float fill_numa_memory(const struct builder *builder, size_t measurement,
                              struct subject subject) {
    float ratio = subject.target_index ? get_node_ratio(builder, subject.gpu_index) : 1;
    if (subject.gpu_index % CLUSTER_NODE_GPUS)
        return NAN;
    series_set_aux(builder->series, AUX_NUMA_BYTES, measurement, ratio < 1 ? 0.875e12f : 1e12f);
    series_set_aux(builder->series, AUX_THREADS, measurement, 32);
    return builder->spec->metric == METRIC_NUMA_CAPACITY ? 200 : 200 * ratio;
}

/* Each of the two rounds has another partner. */
static float fill_loopback(const struct builder *builder, size_t measurement,
                           struct subject subject) {
    struct network_path *path = &builder->survey->gpus[subject.gpu_index].network;
    size_t partner = subject.gpu_index ^ (1 + subject.target_index);
    bool is_same_nic = builder->spec->metric == METRIC_LOOPBACK_SAME_NIC;
    float rate = (builder->flags & CASE_SOCKETS ? 2.4f : 48.0f) *
                 fminf(get_gpu_ratio(builder, subject.gpu_index),
                       is_same_nic ? 1 : get_gpu_ratio(builder, partner));
    path->transport = builder->flags & CASE_SOCKETS ? NET_SOCKETS : NET_RDMA;
    path->gpudirect = path->transport == NET_RDMA;
    path->nic_count = 1;
    path->nics->rate = path->gpudirect ? 400 : 25;
    snprintf(path->nics->name, sizeof path->nics->name, "nic%zu",
             subject.gpu_index % CLUSTER_NODE_GPUS);
    *series_get_target(builder->series, subject) = (int32_t)partner;
    series_set_aux(builder->series, AUX_REACH, measurement,
                   is_same_nic ? REACH_SAME_NIC : REACH_NEAR);
    series_set_aux(builder->series, AUX_NIC, measurement, 0);
    series_set_aux(builder->series, AUX_RECEIVED, measurement, rate);
    return rate;
}

static float fill_node_collective(const struct builder *builder, size_t measurement,
                                  struct subject subject) {
    bool is_pcie = builder->flags & CASE_PCIE_PAIRS;
    series_set_aux(builder->series, AUX_REACH, measurement, REACH_ALL);
    series_set_aux(builder->series, AUX_PARTNERS, measurement, CLUSTER_NODE_GPUS - 1);
    series_set_aux(builder->series, AUX_LINK, measurement, is_pcie ? LINK_PCIE : LINK_NVLINK);
    if (builder->spec->metric == METRIC_NODE_NVLS)
        series_set_aux(builder->series, AUX_MULTICAST, measurement, MULTICAST_USED);
    return (is_pcie ? 30.0f : 370.0f) * get_node_ratio(builder, subject.gpu_index);
}

static float fill_transfer(const struct builder *builder, const struct mode *mode,
                           struct measurement_key key) {
    float ratio = get_gpu_ratio(builder, key.subject.gpu_index);
    bool is_together = builder->series->phases[key.phase] == PHASE_TOGETHER;
    if (rule_table[builder->spec->metric].evidence_kind ||
        (builder->flags & CASE_TOGETHER && !is_together))
        ratio = 1;
    return ratio * (mode->path == PATH_DEVICE_MEMORY
                        ? 0.96f * (float)builder->survey->gpus->memory_peak
                        : 54);
}

static void fill_soak(const struct builder *builder, size_t gpu_index) {
    float ratio = get_gpu_ratio(builder, gpu_index);
    for (size_t i = 0; i < SOAK_BATCH_COUNT; i++) {
        float final_ratio = i >= SOAK_BATCH_COUNT / 2 ? ratio : 1,
              dip_ratio = i >= 8 && i < 18 ? ratio : 1;
        float on_gpu = get_injected_ratio(builder, METRIC_SOAK_FADE, final_ratio) *
                       get_injected_ratio(builder, METRIC_SOAK_DIP, dip_ratio) *
                       get_injected_ratio(builder, METRIC_SOAK_LEVEL, ratio) *
                       get_injected_ratio(builder, METRIC_SOAK_POWER_LIMITED, ratio);
        float on_link = get_injected_ratio(builder, METRIC_SOAK_LINK_FADE, final_ratio) *
                        get_injected_ratio(builder, METRIC_SOAK_LINK_DIP, dip_ratio);
        struct soak_batch batch = {.start_time = NAN};
        for (enum aux_metric metric = 0; metric < AUX_COUNT; metric++)
            batch.aux_metrics[metric] = NAN;
        batch.aux_metrics[AUX_ELAPSED] = (float)(i * SOAK_BATCH_SECONDS);
        batch.aux_metrics[AUX_LENGTH] = SOAK_BATCH_SECONDS;
        batch.aux_metrics[AUX_THROTTLE_REASONS] = 0;
        for (enum soak_component component = 0; component < SOAK_COMPONENT_COUNT; component++) {
            bool is_link = soak_uses_host_link(component);
            float rate = (is_link ? 40 * on_link : 2000 * on_gpu) *
                         draw_noise(builder, gpu_index, 4 * i + component);
            soak_batch_set_mean(&batch, component, rate);
            batch.aux_metrics[soak_components[component].lowest] =
                rate * (is_link && i == 9
                            ? get_injected_ratio(builder, METRIC_SOAK_LINK_STALL, ratio)
                            : 1);
            batch.aux_metrics[soak_components[component].lowest_at] =
                batch.aux_metrics[AUX_ELAPSED];
        }
        soak_store(builder->series, series_add_batch(builder->series, gpu_index), &batch);
    }
}

static void add_series(struct builder *builder, const struct mode *mode) {
    struct series shape = mode_get_series_shape(mode);
    shape.target_count = shape.target_kind == TARGET_PEER ? CLUSTER_NODE_GPUS : NUMA_NODE_COUNT;
    shape.size_count = 1;
    shape.sample_count = shape.sustained ? 1 : SAMPLE_COUNT;
    shape.sizes = &(uint64_t){mode_get_full_size(mode)};
    struct series *series = builder->series = survey_add_series(builder->survey, &shape);
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++) {
        struct measurement_key key = series_get_key(series, measurement);
        if (series->target_kind == TARGET_NUMA_NODE)
            *series_get_target(series, key.subject) = (int32_t)key.subject.target_index;
        float value =
            series->target_kind == TARGET_PEER   ? fill_pair(builder, measurement, key.subject)
            : series->target_kind == TARGET_NONE ? fill_transfer(builder, mode, key)
            : mode->flags & MODE_COLLECTIVE
                ? fill_node_collective(builder, measurement, key.subject)
            : mode->flags & MODE_WITHIN_NODE ? fill_loopback(builder, measurement, key.subject)
            : mode->path == PATH_HOST_MEMORY ? fill_numa_memory(builder, measurement, key.subject)
                                             : fill_numa_copy(builder, measurement, key.subject);
        value *= draw_noise(builder, key.subject.gpu_index,
                            measurement % series_count_gpu_measurements(series));
        series->status[measurement] = isnan(value) ? STATUS_ABSENT : STATUS_OK;
        for (size_t i = 0; i < series->sample_count; i++)
            series->values[measurement * series->sample_count + i] = value;
    }
    for (size_t gpu_index = 0; series->sustained && gpu_index < series->gpu_count; gpu_index++)
        fill_soak(builder, gpu_index);
}

static void add_network(const struct builder *builder, const char *mode) {
    float ratios[CLUSTER_MAX_NODES * CLUSTER_NODE_GPUS];
    for (size_t i = 0; i < builder->survey->gpu_count; i++)
        ratios[i] = get_gpu_ratio(builder, i);
    struct fabric_spec spec = {
        builder->spec->seed,       (uint64_t)builder->spec->run,
        .spread = 0.003,           .uses_sockets = builder->flags & CASE_SOCKETS,
        .injected_ratios = ratios, .injected_mode = mode};
    free(fabric_add(builder->survey, &spec).losses);
}

struct survey *metric_cluster_make(const struct cluster_spec *spec) {
    const struct mode *mode = mode_find(metric_cases[spec->metric].mode);
    struct builder builder = {spec, metric_cases[spec->metric].flags,
                              survey_new(spec->node_count * CLUSTER_NODE_GPUS), nullptr};
    struct survey *survey = builder.survey;
    char created[32];
    snprintf(created, sizeof created, "2027-01-%02dT00:00:00Z", 1 + spec->run);
    survey_set_attribute(survey, "created", created);
    survey->complete = survey->simulated = true;
    for (size_t i = 0; i < survey->gpu_count; i++)
        describe_gpu(&builder, i);
    survey_index_nodes(survey);
    if (builder.flags & CASE_HAS_FLOOR)
        string_table_add(&survey->rules, "floor * numa_h2d 50");
    if (mode->path == PATH_NETWORK && !(mode->flags & MODE_WITHIN_NODE))
        add_network(&builder, mode->name);
    else
        add_series(&builder, mode);
    survey_summarize(survey);
    return survey;
}

int metric_cluster_get_id(const char *node) {
    return (int)strtol(strchr(node, '-') + 1, nullptr, 10);
}
