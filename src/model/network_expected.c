/* The line rate and the expected rate of each NCCL result; docs/network.md has the formulas. */
#include "model/network_expected.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "model/limits.h"
#include "model/modes.h"

/* The ratio of a healthy result to its link's line rate, from published measurements. */
/* 24.2 GB/s on 200 Gbit/s, and 392 Gbit/s on 400. */
constexpr double NIC_EFFICIENCY = 0.97;
/* 55 GB/s of 63 on PCIe 5. */
constexpr double PCIE_EFFICIENCY = 0.85;
/* 8 x H100 with 450 GB/s each: 370 GB/s by ring, and 480 of a possible 700 with NVLS. */
constexpr double NVLINK_EFFICIENCY = 370.0 / 450;
constexpr double NVLS_EFFICIENCY = 480.0 / 700;
/* GB/s above which the CPU, and not the NIC, limits sockets. */
constexpr double SOCKETS_RATE_MAX = 2.5;

/* Both are in GB/s, and NaN if unknown. */
struct link_rates {
    double limit, expected;
};

static const struct link_rates UNKNOWN_RATES = {NAN, NAN}, UNLIMITED_RATES = {INFINITY, INFINITY};

/* Unlike fmin, it returns NaN if either value is unknown. */
static double get_known_min(double first, double second) {
    return isnan(first + second) ? NAN : fmin(first, second);
}

static struct link_rates get_min_rates(struct link_rates first, struct link_rates second) {
    return (struct link_rates){get_known_min(first.limit, second.limit),
                               get_known_min(first.expected, second.expected)};
}

static struct link_rates scale_rates(struct link_rates rates, double factor) {
    return (struct link_rates){rates.limit * factor, rates.expected * factor};
}

static struct link_rates make_nvlink_rates(double limit) {
    return limit > 0 ? (struct link_rates){limit, NVLINK_EFFICIENCY * limit} : UNKNOWN_RATES;
}

/* ---- Endpoints ---- */

/* Of the NIC `nic_index` of the GPU or, if that is negative, of all its NICs. */
static struct link_rates get_endpoint_rates(const struct gpu_record *gpu, int nic_index) {
    struct link_rates sum = {};
    for (int i = 0; i < gpu->network.nic_count; i++) {
        const struct nic *nic = &gpu->network.nics[i];
        double slot_rate = limits_get_pcie_rate(nic->gen_max, nic->width_max);
        if (nic_index >= 0 && i != nic_index)
            continue;
        if (!(nic->rate > 0))
            return UNKNOWN_RATES;
        sum.limit += fmin(nic->rate / 8, slot_rate);
        sum.expected += fmin(NIC_EFFICIENCY * nic->rate / 8, PCIE_EFFICIENCY * slot_rate);
    }
    if (!sum.limit)
        return UNKNOWN_RATES;
    /* A NIC is usually under the GPU's own PCIe switch, so the hops above it do not apply. */
    struct pcie_hop hop = limits_get_host_hop(gpu, 0);
    double gpu_rate =
        limits_count_host_hops(gpu) ? limits_get_pcie_rate(hop.gen_max, hop.width_max) : NAN;
    sum = (struct link_rates){fmin(sum.limit, gpu_rate),
                              fmin(sum.expected, PCIE_EFFICIENCY * gpu_rate)};
    if (gpu->network.transport == NET_SOCKETS && sum.expected > SOCKETS_RATE_MAX)
        sum.expected = NAN;
    return sum;
}

double network_get_line_rate(const struct gpu_record *gpu) {
    return get_endpoint_rates(gpu, -1).limit;
}

double network_get_port_line_rate(const struct gpu_record *gpu, int nic_index) {
    return get_endpoint_rates(gpu, nic_index).limit;
}

int network_get_nic_index(const struct series *series, size_t measurement) {
    float index = series_get_aux(series, AUX_NIC, measurement);
    return index >= 0 && index < NICS_MAX ? (int)index : -1;
}

static struct link_rates get_pair_rates(const struct survey *survey, const struct series *series,
                                        size_t measurement) {
    struct subject subject = series_get_key(series, measurement).subject;
    int32_t partner_index = series_get_partner(series, subject);
    enum reach reach = series_get_reach(series, measurement);
    if (partner_index < 0 || reach == REACH_SAME_NIC)
        return UNKNOWN_RATES;
    const struct gpu_record *gpu = &survey->gpus[subject.gpu_index],
                            *partner = &survey->gpus[partner_index];
    if (reach == REACH_NVLINK)
        return make_nvlink_rates(
            fmin(limits_get_nvlink_rate(gpu), limits_get_nvlink_rate(partner)));
    int nic_index = network_get_nic_index(series, measurement);
    return get_min_rates(get_endpoint_rates(gpu, nic_index),
                         get_endpoint_rates(partner, nic_index));
}

/* ---- Collectives ---- */

constexpr size_t MEMBERS_MAX = 256; /* NODE_GPUS_MAX */

/* The GPUs of one node that participated in a round of a collective. */
struct node_members {
    const struct gpu_record *gpus[MEMBERS_MAX];
    size_t measurements[MEMBERS_MAX], count;
    bool uses_nvlink_only, uses_nvls;
};

/* Returns the GB/s that each member can send to the others at once, or 0 unless NVLink joins every
 * pair of them. Through a switch, all of a GPU's links serve any peer. */
static double get_nvlink_egress(const struct node_members *members) {
    double egress = INFINITY;
    for (size_t i = 0; i < members->count; i++) {
        const struct gpu_record *gpu = members->gpus[i];
        double pair_rate = INFINITY;
        for (size_t k = 0; k < members->count; k++)
            if (k != i)
                pair_rate = fmin(pair_rate,
                                 limits_count_nvlinks(gpu, members->gpus[k]) * gpu->nvlinks.rate);
        if (!(limits_get_nvlink_rate(gpu) > 0))
            return 0;
        egress = fmin(egress, members->count == 1 ? limits_get_nvlink_rate(gpu)
                                                  : fmin(limits_get_nvlink_rate(gpu),
                                                         pair_rate * (double)(members->count - 1)));
    }
    return egress;
}

/* With NVLS, a GPU sends (n + 1) / n of the size, where the bus bandwidth counts 2 (n - 1) / n. */
static struct link_rates get_node_rates(const struct node_members *members) {
    double count = (double)members->count;
    struct link_rates ring =
        members->uses_nvlink_only ? make_nvlink_rates(get_nvlink_egress(members)) : UNKNOWN_RATES;
    double nvls_limit = ring.limit * 2 * (count - 1) / (count + 1);
    return members->uses_nvls ? (struct link_rates){nvls_limit, NVLS_EFFICIENCY * nvls_limit}
                              : ring;
}

/* The sum over the members' NICs. GPUs that share a NIC count it once. */
static struct link_rates get_node_nic_rates(const struct node_members *members) {
    struct link_rates sum = {};
    for (size_t i = 0; i < members->count; i++) {
        size_t first = 0;
        while (strcmp(members->gpus[first]->network.nics->name,
                      members->gpus[i]->network.nics->name) != 0)
            first++;
        struct link_rates rates = get_endpoint_rates(members->gpus[i], -1);
        if (first == i)
            sum = (struct link_rates){sum.limit + rates.limit, sum.expected + rates.expected};
    }
    return sum;
}

/* Returns the rate limit that one node imposes on an inter-node collective of `rank_count` GPUs. */
static struct link_rates get_job_rates(const struct node_members *members, const struct mode *mode,
                                       double rank_count) {
    double count = (double)members->count;
    struct link_rates nvlink = make_nvlink_rates(get_nvlink_egress(members));
    if (members->uses_nvlink_only)
        return nvlink;
    struct link_rates rates = get_node_nic_rates(members);
    if (mode->operation == OP_NET_ALLTOALL)
        rates = scale_rates(rates, (rank_count - 1) / (rank_count - count) / count);
    return members->count > 1 ? get_min_rates(rates, nvlink) : rates;
}

static struct node_members list_members(const struct survey *survey, const struct series *series,
                                        struct index_span gpu_indices, size_t round, size_t size) {
    struct node_members members = {.uses_nvlink_only = true};
    for (size_t i = 0; i < gpu_indices.count && members.count < MEMBERS_MAX; i++) {
        size_t measurement =
            series_get_index(series, (struct subject){gpu_indices.items[i], round}, 0, size);
        if (series->status[measurement] != STATUS_OK)
            continue;
        members.uses_nvlink_only &= series_get_aux(series, AUX_LINK, measurement) == LINK_NVLINK;
        members.uses_nvls |= series_get_aux(series, AUX_MULTICAST, measurement) == MULTICAST_USED;
        members.measurements[members.count] = measurement;
        members.gpus[members.count++] = &survey->gpus[gpu_indices.items[i]];
    }
    return members;
}

static void store_rates(struct series *series, size_t measurement, struct link_rates rates) {
    series_set_aux(series, AUX_LIMIT, measurement, (float)rates.limit);
    series_set_aux(series, AUX_LINK_EXPECTED, measurement, (float)rates.expected);
}

/* Over the job, trees and switches that reduce can exceed the ring's formula, so it is no limit. */
static void set_collective_rates(const struct survey *survey, struct series *series,
                                 const struct gpu_partition *nodes, size_t round, size_t size) {
    const struct mode *mode = mode_find(series->name);
    struct link_rates job_rates = UNLIMITED_RATES;
    for (size_t node = 0; !(mode->flags & MODE_WITHIN_NODE) && node < survey->node_count; node++) {
        struct node_members members =
            list_members(survey, series, gpu_partition_get(nodes, node), round, size);
        if (members.count)
            job_rates = get_min_rates(
                job_rates,
                get_job_rates(&members, mode,
                              1 + series_get_aux(series, AUX_PARTNERS, *members.measurements)));
    }
    job_rates.limit = NAN;
    for (size_t node = 0; node < survey->node_count; node++) {
        struct node_members members =
            list_members(survey, series, gpu_partition_get(nodes, node), round, size);
        for (size_t i = 0; i < members.count; i++)
            store_rates(series, members.measurements[i],
                        mode->flags & MODE_WITHIN_NODE ? get_node_rates(&members) : job_rates);
    }
}

void network_set_expected_rates(const struct survey *survey, struct series *series) {
    const struct mode *mode = mode_find(series->name);
    free(series->aux_metrics[AUX_LINK_EXPECTED]);
    series->aux_metrics[AUX_LINK_EXPECTED] = nullptr;
    if (series->latency)
        return;
    if (mode && mode->flags & MODE_COLLECTIVE) {
        struct gpu_partition nodes = gpu_partition_by_node(survey);
        for (size_t i = 0; i < series->target_count * series->size_count; i++)
            set_collective_rates(survey, series, &nodes, i / series->size_count,
                                 i % series->size_count);
        gpu_partition_free(&nodes);
        return;
    }
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++)
        if (series->status[measurement] == STATUS_OK)
            store_rates(series, measurement, get_pair_rates(survey, series, measurement));
}
