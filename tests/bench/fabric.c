/* Simulates the network rounds of a run on a synthetic fabric. */
#include "bench/fabric.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "bench/random.h"
#include "model/modes.h"
#include "model/network.h"
#include "model/stats.h"
#include "run/network_rounds.h"

constexpr size_t SAMPLE_COUNT = 10;
constexpr size_t MAX_SLOTS = 16;
constexpr double NIC_RATE = 24.2; /* GB/s */

/* Offsets from net_send in the mode table. */
enum fabric_mode : int { SEND, DUPLEX, LATENCY, ALLREDUCE, FABRIC_MODE_COUNT };

struct simulation {
    struct survey *survey;
    struct fabric_spec spec;
    struct fabric_truth fabric;
    struct series *series[FABRIC_MODE_COUNT];
    size_t round_counts[FABRIC_MODE_COUNT];
    float (*rates)[DIRECTION_COUNT]; /* [gpu] */
    size_t *leaf_indices;            /* [gpu] */
    uint64_t noise_state;
};

static void describe_nic(struct gpu_record *gpu) {
    gpu->network.transport = NET_RDMA;
    gpu->network.gpudirect = gpu->network.nic_count = 1;
    gpu->network.infiniband = 8;
    struct nic *nic = gpu->network.nics;
    *nic = (struct nic){"", "", "15b3:101b", 1, 4, 16, 4, 16, 200, 0, 0};
    snprintf(nic->name, sizeof nic->name, "mlx5_%d", gpu->slot);
    snprintf(nic->pci, sizeof nic->pci, "0000:%02x:00.0", 0x19 + 0x18 * gpu->slot);
}

static void make_endpoint(struct simulation *simulation, size_t gpu_index) {
    struct gpu_record *gpu = &simulation->survey->gpus[gpu_index];
    uint64_t state =
        random_derive_seed(random_derive_seed(simulation->spec.seed, 0x4e1c), gpu_index);
    describe_nic(gpu);
    if (simulation->spec.uses_sockets) {
        gpu->network.transport = NET_SOCKETS;
        gpu->network.gpudirect = gpu->network.infiniband = 0;
    }
    double rate = fmin(NIC_RATE, 0.97 * network_get_line_rate(gpu)) *
                  (1 + simulation->spec.spread * random_draw_normal(&state));
    bool is_slow = random_draw_uniform(&state) < simulation->spec.slow_ratio;
    double loss_ratio = simulation->spec.loss_ratio ? simulation->spec.loss_ratio
                                                    : 0.1 * pow(5, random_draw_uniform(&state));
    uint64_t direction_mask = 1 + random_draw_bits(&state) % 3;
    for (int direction = 0; direction < DIRECTION_COUNT; direction++) {
        simulation->fabric.losses[gpu_index][direction] =
            is_slow && direction_mask >> direction & 1 ? (float)loss_ratio : 0;
        simulation->rates[gpu_index][direction] =
            (float)rate * (1 - simulation->fabric.losses[gpu_index][direction]);
    }
}

static void assign_leaves(struct simulation *simulation) {
    size_t *sorted_gpus = network_sort_by_topology(simulation->survey), node_position = 0;
    for (size_t i = 0; i < simulation->survey->gpu_count; i++) {
        struct gpu_record *gpu = &simulation->survey->gpus[sorted_gpus[i]];
        node_position +=
            i && gpu->node_index != simulation->survey->gpus[sorted_gpus[i - 1]].node_index;
        simulation->leaf_indices[sorted_gpus[i]] = node_position / simulation->spec.nodes_per_leaf;
        if (simulation->spec.has_topology)
            snprintf(gpu->switches, sizeof gpu->switches, "spine.leaf%zu",
                     simulation->leaf_indices[sorted_gpus[i]]);
    }
    free(sorted_gpus);
}

/* Returns the fabric-wide index of the uplink that the flow from `sender` uses at the leaf switch
 * of `gpu_index`. */
static size_t get_uplink_index(const struct simulation *simulation, size_t gpu_index, size_t sender,
                               enum direction direction) {
    size_t leaf = simulation->leaf_indices[gpu_index] * MAX_SLOTS +
                  (size_t)simulation->survey->gpus[gpu_index].slot % MAX_SLOTS;
    size_t link = simulation->spec.hashed
                      ? random_derive_seed(random_derive_seed(sender, gpu_index),
                                           simulation->round_counts[SEND] + simulation->spec.run) %
                            simulation->spec.uplink_count
                      : 0;
    return (leaf * DIRECTION_COUNT + direction) * simulation->spec.uplink_count + link;
}

static bool crosses_spine(const struct simulation *simulation, size_t gpu_index, size_t partner) {
    return simulation->leaf_indices[gpu_index] != simulation->leaf_indices[partner] ||
           simulation->survey->gpus[gpu_index].slot != simulation->survey->gpus[partner].slot;
}

/* Returns each GPU's send rate limit from uplink contention, in GB/s, or NaN if its flow stays
 * within one leaf switch. The caller frees the array. */
static float *compute_uplink_rates(const struct simulation *simulation,
                                   const struct network_round *round) {
    size_t gpu_count = simulation->survey->gpu_count,
           leaf_count = simulation->survey->node_count / simulation->spec.nodes_per_leaf + 1;
    int *loads = alloc_zeroed(
        leaf_count * MAX_SLOTS * DIRECTION_COUNT * simulation->spec.uplink_count, sizeof *loads);
    float *rates = alloc_nans(gpu_count);
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < gpu_count * DIRECTION_COUNT; i++) {
            size_t gpu_index = i / DIRECTION_COUNT, partner = (size_t)round->partners[gpu_index];
            if (round->partners[gpu_index] < 0 || !crosses_spine(simulation, gpu_index, partner))
                continue;
            size_t endpoint = i % DIRECTION_COUNT ? partner : gpu_index;
            int *load =
                &loads[get_uplink_index(simulation, endpoint, gpu_index, i % DIRECTION_COUNT)];
            double capacity =
                1.03 * NIC_RATE *
                (simulation->spec.hashed ? 1 : (double)simulation->spec.uplink_count) *
                (simulation->leaf_indices[endpoint] + 1 == simulation->spec.slow_leaf
                     ? simulation->spec.leaf_ratio
                     : 1);
            *load += !pass;
            rates[gpu_index] = pass ? fminf(rates[gpu_index], (float)capacity / (float)*load) : NAN;
        }
    free(loads);
    return rates;
}

static size_t get_last_measurement(const struct series *series, size_t gpu_index) {
    return series_get_index(series, (struct subject){gpu_index, series->target_count - 1}, 0, 0);
}

/* A pair is limited by its slower endpoint, and a collective by its slowest rank. */
static double get_injected_ratio(const struct simulation *simulation, const struct series *series,
                                 size_t gpu_index) {
    int32_t partner =
        series_get_partner(series, (struct subject){gpu_index, series->target_count - 1});
    double ratio = 1;
    for (size_t i = 0;
         simulation->spec.injected_ratios &&
         !strcmp(series->name, simulation->spec.injected_mode) && i < series->gpu_count;
         i++)
        if (partner < 0 || i == gpu_index || i == (size_t)partner)
            ratio = fmin(ratio, simulation->spec.injected_ratios[i]);
    return series->latency ? 1 / ratio : ratio;
}

static void fill_measurement(struct simulation *simulation, struct series *series, size_t gpu_index,
                             double value, enum reach reach) {
    size_t measurement = get_last_measurement(series, gpu_index);
    value *= (1 + simulation->spec.spread * random_draw_normal(&simulation->noise_state)) *
             get_injected_ratio(simulation, series, gpu_index);
    if (!series->host_time)
        series->host_time = alloc_nans(series->batch_capacity * SAMPLE_COUNT);
    for (size_t i = measurement * SAMPLE_COUNT; i < (measurement + 1) * SAMPLE_COUNT; i++) {
        series->values[i] =
            (float)(value * (1 + 0.004 * random_draw_fast_normal(&simulation->noise_state)));
        series->host_time[i] =
            (float)(1e-9 * (series->latency ? 20 * series->values[i]
                                            : (double)*series->sizes / series->values[i]));
    }
    series->status[measurement] = STATUS_OK;
    series_set_aux(series, AUX_REACH, measurement, (float)reach);
}

static void simulate_mode(struct simulation *simulation, int mode,
                          const struct network_round *round, const float *uplink_rates) {
    struct series *series = simulation->series[mode];
    if (simulation->round_counts[mode]++)
        series_add_target(series);
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++) {
        int32_t partner = round->partners[gpu_index];
        if (partner < 0)
            continue;
        double send_rate =
            fminf(uplink_rates[gpu_index], fminf(simulation->rates[gpu_index][DIRECTION_SEND],
                                                 simulation->rates[partner][DIRECTION_RECEIVE]));
        double receive_rate =
            fminf(uplink_rates[partner], fminf(simulation->rates[partner][DIRECTION_SEND],
                                               simulation->rates[gpu_index][DIRECTION_RECEIVE]));
        *series_get_target(series, (struct subject){gpu_index, series->target_count - 1}) = partner;
        fill_measurement(simulation, series, gpu_index,
                         mode == SEND     ? send_rate
                         : mode == DUPLEX ? 0.95 * fmin(send_rate, receive_rate)
                                          : 12e3 + 600 * !isnan(uplink_rates[gpu_index]),
                         round->reaches[gpu_index]);
    }
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++)
        if (round->partners[gpu_index] >= 0)
            series_set_aux(series, AUX_RECEIVED, get_last_measurement(series, gpu_index),
                           stats_compute_median(
                               series->values + get_last_measurement(
                                                    series, (size_t)round->partners[gpu_index]) *
                                                    SAMPLE_COUNT,
                               SAMPLE_COUNT));
}

static void simulate_rounds(struct simulation *simulation) {
    bool *is_ready = alloc_zeroed(simulation->survey->gpu_count, sizeof *is_ready);
    for (size_t gpu_index = 0; gpu_index < simulation->survey->gpu_count; gpu_index++)
        is_ready[gpu_index] = simulation->survey->gpus[gpu_index].status == STATUS_OK;
    struct network_rounds *rounds =
        network_rounds_create(simulation->survey, simulation->series[SEND], is_ready, true);
    for (const struct network_round *round; (round = network_rounds_get_next(rounds));
         simulation->fabric.round_count++) {
        float *uplink_rates = compute_uplink_rates(simulation, round);
        for (int mode = SEND; mode <= (round->tests_switches ? SEND : LATENCY); mode++)
            simulate_mode(simulation, mode, round, uplink_rates);
        free(uplink_rates);
    }
    for (size_t gpu_index = 0; gpu_index < simulation->survey->gpu_count; gpu_index++)
        if (is_ready[gpu_index]) {
            fill_measurement(simulation, simulation->series[ALLREDUCE], gpu_index,
                             0.9 * NIC_RATE * (double)simulation->survey->gpu_count /
                                 (double)simulation->survey->node_count,
                             REACH_ALL);
            series_set_aux(simulation->series[ALLREDUCE], AUX_PARTNERS, gpu_index,
                           (float)simulation->survey->gpu_count - 1);
        }
    network_rounds_destroy(rounds);
    free(is_ready);
}

struct fabric_truth fabric_add(struct survey *survey, const struct fabric_spec *spec) {
    struct simulation simulation = {
        survey,
        *spec,
        {alloc_zeroed(survey->gpu_count, sizeof *simulation.fabric.losses), 0},
        .rates = alloc_zeroed(survey->gpu_count, sizeof *simulation.rates),
        .leaf_indices = alloc_zeroed(survey->gpu_count, sizeof *simulation.leaf_indices),
        .noise_state = random_derive_seed(spec->seed, spec->run)};
    simulation.spec.spread = spec->spread ? spec->spread : 0.01;
    simulation.spec.nodes_per_leaf = spec->nodes_per_leaf ? spec->nodes_per_leaf : 32;
    simulation.spec.uplink_count =
        spec->uplink_count ? spec->uplink_count : simulation.spec.nodes_per_leaf;
    for (int i = 0; i < FABRIC_MODE_COUNT; i++) {
        const struct mode *mode = mode_find("net_send") + i;
        struct series shape = mode_get_series_shape(mode);
        shape.target_count = shape.size_count = 1;
        shape.sample_count = SAMPLE_COUNT;
        shape.sizes = &(uint64_t){mode_get_full_size(mode)};
        simulation.series[i] = survey_add_series(survey, &shape);
        memset(simulation.series[i]->status, STATUS_ABSENT, survey->gpu_count);
    }
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        if (survey->gpus[gpu_index].status == STATUS_OK)
            make_endpoint(&simulation, gpu_index);
    assign_leaves(&simulation);
    simulate_rounds(&simulation);
    free(simulation.rates);
    free(simulation.leaf_indices);
    return simulation.fabric;
}
