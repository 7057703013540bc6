/* Compares an endpoint's NIC path with a reference path. */
#include "verdict/nic_evidence.h"

#include <string.h>

#include "model/limits.h"
#include "verdict/detectors/loopback.h"

/* A link that carries this ratio of its rate is the endpoint's bottleneck; TCP reached 0.95. */
constexpr double SATURATED_RATIO = 0.7;
/* InfiniBand allows a bit error rate of 1e-12, which is under one error in a run. */
constexpr int64_t MIN_NIC_ERRORS = 8;

/* NOLINTBEGIN(bugprone-macro-parentheses): `nic_name` is a declarator */
#define FOR_EACH_NIC(nic_name, path)                                                               \
    for (const struct nic *nic_name = (path)->nics; nic_name < (path)->nics + (path)->nic_count;   \
         nic_name++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The reference for an endpoint's path. `path` is nullptr if it is unknown. */
struct reference_path {
    const struct network_path *path;
    int32_t node_nic_count;
    enum basis basis;
};

static struct reference_path get_reference_path(const struct evaluation *evaluation,
                                                size_t gpu_index, enum basis basis) {
    const struct inventory *inventory =
        basis == BASIS_BASELINE ? &evaluation->baseline_inventory : &evaluation->inventory;
    int32_t index = evaluation->inventory.gpus[gpu_index].typical_endpoint;
    if (basis == BASIS_BASELINE)
        index = evaluation_get_baseline_gpu(evaluation, gpu_index)
                    ? (int32_t)evaluation->match.gpus[gpu_index].baseline_index
                    : -1;
    if (index < 0 || !inventory->survey->gpus[index].network.transport)
        return (struct reference_path){};
    return (struct reference_path){&inventory->survey->gpus[index].network,
                                   inventory->gpus[index].node_nic_count, basis};
}

static bool is_in_list(const char *list, const char *name) {
    size_t length = strlen(name);
    for (const char *match = list; length && (match = strstr(match, name)); match++)
        if ((match == list || match[-1] == ',') && (!match[length] || match[length] == ','))
            return true;
    return false;
}

/* Names shift when an adapter drops off the bus, so the PCI address takes precedence. */
static bool is_used_on_node(const struct evaluation *evaluation, int32_t node_index,
                            const struct nic *expected) {
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index)
        FOR_EACH_NIC (nic, &evaluation->survey->gpus[gpu_index].network)
            if (*expected->pci ? !strcmp(nic->pci, expected->pci)
                               : !strcmp(nic->name, expected->name))
                return true;
    return false;
}

/* A GPU that did not participate leaves its NIC unused. */
static bool did_all_gpus_participate(const struct evaluation *evaluation, int32_t node_index) {
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index)
        if (!evaluation->survey->gpus[gpu_index].network.nic_count)
            return false;
    return true;
}

/* NCCL silently skips a port that is down, and shares a neighbor's. Nodes have unused ports too, so
 * one counts only if the node is left with fewer than it should use. */
static struct evidence find_lost_nic(const struct evaluation *evaluation, size_t gpu_index,
                                     enum basis basis) {
    struct reference_path reference = get_reference_path(evaluation, gpu_index, basis);
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    const struct gpu_cohorts *cohorts = &evaluation->inventory.gpus[gpu_index];
    const struct network_path *path = &gpu->network;
    if (!reference.path || path->infiniband < 0 ||
        (cohorts->node_nic_count >= reference.node_nic_count &&
         path->transport >= reference.path->transport))
        return (struct evidence){};
    bool is_same_transport = path->transport == reference.path->transport,
         is_baseline = basis == BASIS_BASELINE;
    FOR_EACH_NIC (nic, reference.path) {
        if (is_same_transport && is_used_on_node(evaluation, gpu->node_index, nic))
            continue;
        struct evidence evidence = {EVIDENCE_PORT_DOWN,
                                    SEVERITY_FAIL,
                                    basis,
                                    .values = {cohorts->node_nic_count, reference.node_nic_count},
                                    .names = {nic->name, nic->pci},
                                    .nic = nic->name};
        if (is_in_list(path->ports_down, nic->name)) {
            evidence.severity =
                is_baseline || !cohorts->has_common_nic_path ? SEVERITY_FAIL : SEVERITY_WARN;
            return evidence;
        }
        if (path->nic_count && is_same_transport && gpu->is_partial_allocation != 1 &&
            (is_baseline || (!cohorts->has_common_nic_path &&
                             did_all_gpus_participate(evaluation, gpu->node_index)))) {
            evidence.kind = EVIDENCE_NIC_MISSING;
            evidence.severity = is_baseline ? SEVERITY_FAIL : SEVERITY_WARN;
            return evidence;
        }
    }
    return (struct evidence){};
}

static struct evidence find_outage(const struct evaluation *evaluation, size_t gpu_index) {
    FOR_EACH_NIC (nic, &evaluation->survey->gpus[gpu_index].network)
        if (nic->up == 0)
            return (struct evidence){EVIDENCE_PORT_LOST, SEVERITY_FAIL, .names = {nic->name},
                                     .nic = nic->name};
    struct evidence evidence = find_lost_nic(evaluation, gpu_index, BASIS_BASELINE);
    return evidence.kind ? evidence : find_lost_nic(evaluation, gpu_index, BASIS_COHORT);
}

/* A slow link fails if it is the endpoint's bottleneck. `rate` is that of one NIC's, in GB/s. */
static enum severity grade_slow_link(const struct evaluation *evaluation, size_t gpu_index,
                                     double rate) {
    const struct endpoint_table *endpoints = &evaluation->endpoints;
    return endpoints->items && !endpoints->series->latency &&
                   endpoints->items[gpu_index].best[DIRECTION_SEND] >=
                       SATURATED_RATIO * rate *
                           evaluation->survey->gpus[gpu_index].network.nic_count
               ? SEVERITY_FAIL
               : SEVERITY_WARN;
}

/* A port does not report its maximum rate, so the reference is the same adapter elsewhere. */
struct evidence nic_evidence_find_low_rate(const struct evaluation *evaluation, size_t gpu_index,
                                           enum basis basis) {
    const struct network_path *reference = get_reference_path(evaluation, gpu_index, basis).path;
    if (!reference)
        return (struct evidence){};
    double expected = NAN;
    FOR_EACH_NIC (nic, reference)
        expected = fmin(expected, nic->rate);
    FOR_EACH_NIC (nic, &evaluation->survey->gpus[gpu_index].network)
        if (nic->rate < expected && !strcmp(nic->adapter, reference->nics->adapter))
            return (struct evidence){EVIDENCE_NIC_RATE,
                                     grade_slow_link(evaluation, gpu_index, nic->rate / 8),
                                     basis,
                                     true,
                                     (float)(nic->rate / expected),
                                     {nic->rate, expected},
                                     .names = {nic->name},
                                     .nic = nic->name};
    return (struct evidence){};
}

/* A rate that the nodes of its type share is left to the detector of shared faults. */
static struct evidence find_slow_link(const struct evaluation *evaluation, size_t gpu_index) {
    struct evidence by_cohort = nic_evidence_find_low_rate(evaluation, gpu_index, BASIS_COHORT);
    struct evidence by_baseline = nic_evidence_find_low_rate(evaluation, gpu_index, BASIS_BASELINE);
    bool is_common = evaluation->inventory.gpus[gpu_index].has_common_nic_path;
    if (by_cohort.kind && !is_common)
        return by_cohort;
    if (by_baseline.kind && (by_cohort.kind || !is_common))
        return by_baseline;
    FOR_EACH_NIC (nic, &evaluation->survey->gpus[gpu_index].network) {
        double rate = limits_get_pcie_rate(nic->gen, nic->width);
        double max_rate = fmin(limits_get_pcie_rate(nic->gen_max, nic->width_max), nic->rate / 8);
        if (rate < max_rate && nic->rate > 0)
            return (struct evidence){EVIDENCE_NIC_PCIE,
                                     grade_slow_link(evaluation, gpu_index, rate),
                                     .confirms_loss = true,
                                     .explained_ratio = (float)(rate / max_rate),
                                     .values = {nic->gen, nic->width, nic->gen_max, nic->width_max},
                                     .names = {nic->name},
                                     .nic = nic->name};
    }
    return (struct evidence){};
}

static struct evidence find_errors(const struct network_path *path) {
    FOR_EACH_NIC (nic, path)
        if (nic->link_down_count > 0 || nic->errors >= MIN_NIC_ERRORS)
            return (struct evidence){
                nic->link_down_count > 0 ? EVIDENCE_NIC_FLAPS : EVIDENCE_NIC_ERRORS,
                SEVERITY_WARN,
                .confirms_loss = true,
                .values = {(double)(nic->link_down_count > 0 ? nic->link_down_count : nic->errors)},
                .names = {nic->name},
                .nic = nic->name};
    return *path->saturated_counter ? (struct evidence){EVIDENCE_NIC_SATURATED, SEVERITY_WARN,
                                                        .names = {path->saturated_counter}}
                                    : (struct evidence){};
}

static struct evidence find_between_nodes(const struct evaluation *evaluation, size_t gpu_index,
                                          enum cause cause) {
    const struct network_path *path = &evaluation->survey->gpus[gpu_index].network;
    const struct network_path *typical =
        get_reference_path(evaluation, gpu_index, BASIS_COHORT).path;
    if (cause == CAUSE_NIC_DOWN)
        return find_outage(evaluation, gpu_index);
    if (cause == CAUSE_NIC_LINK)
        return find_slow_link(evaluation, gpu_index);
    if (cause == CAUSE_NIC_ERRORS)
        return find_errors(path);
    if (cause == CAUSE_NO_GPUDIRECT && typical && typical->gpudirect == 1 && path->gpudirect == 0)
        return (struct evidence){EVIDENCE_NO_GPUDIRECT, SEVERITY_WARN, BASIS_COHORT,
                                 .confirms_loss = true};
    if (cause == CAUSE_SOCKETS && typical && typical->transport == NET_RDMA &&
        path->transport == NET_SOCKETS) {
        bool is_design = !nic_evidence_has_rdma_ports(path) &&
                         evaluation->inventory.gpus[gpu_index].has_common_nic_path;
        return (struct evidence){EVIDENCE_SOCKETS, is_design ? SEVERITY_WARN : SEVERITY_FAIL,
                                 .basis = BASIS_COHORT};
    }
    return (struct evidence){};
}

struct evidence nic_evidence_find(const struct evaluation *evaluation, size_t gpu_index,
                                  enum cause cause) {
    struct evidence evidence = find_between_nodes(evaluation, gpu_index, cause);
    return evidence.kind ? evidence : loopback_find_evidence(evaluation, gpu_index, cause);
}
