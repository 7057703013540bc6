/* Dead and slow ports of one node. Ports that reach no other are healthy on isolated rails. */
#include "verdict/detectors/loopback.h"

#include <string.h>

#include "verdict/metrics/within_node.h"

/* Of two ports whose pair is slow, one is named if it has at most this ratio of the other's rate in
 * its single-port round. */
constexpr float SAME_NIC_RATIO = 0.9f;

static const struct series *find_loopback(const struct survey *survey) {
    const struct series *series = survey_find_series(survey, "nic_loopback");
    return series && metrics_find_mode(series)->name ? series : nullptr;
}

/* ---- Dead ports ---- */

struct port_counts {
    size_t connected, isolated; /* ports that reached another; those that tried and did not */
};

static struct port_counts count_ports(const struct evaluation *evaluation,
                                      const struct series *series, int32_t node_index,
                                      int nic_index) {
    struct port_counts counts = {};
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index) {
        struct port_stats port = within_node_get_port(series, gpu_index, nic_index);
        counts.connected += port.success_count > 0;
        counts.isolated += !port.success_count && port.failure_count;
    }
    return counts;
}

/* If no loopback at all has worked, the job's settings are the more probable cause. */
static void detect_dead_port(struct evaluation *evaluation, const struct series *series,
                             size_t gpu_index, int nic_index) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    struct port_stats port = within_node_get_port(series, gpu_index, nic_index);
    bool is_dead = port.same_nic.status == STATUS_UNREACHABLE;
    if (port.success_count || (!is_dead && port.failure_count < 2))
        return;
    struct port_counts counts = count_ports(evaluation, series, gpu->node_index, nic_index);
    if (!is_dead && counts.isolated >= counts.connected)
        return;
    bool has_any_success = memchr(series->status, STATUS_OK, series_count_measurements(series));
    const char *name = gpu->network.nics[nic_index].name;
    evaluation->gpus[gpu_index].has_network_fault = has_any_success;
    evaluation_report_endpoint(
        evaluation, gpu_index, series,
        (struct evidence){
            !has_any_success ? EVIDENCE_NO_LOOPBACK
            : is_dead        ? EVIDENCE_DEAD_PORT
                             : EVIDENCE_ISOLATED_PORT,
            has_any_success ? SEVERITY_FAIL : SEVERITY_WARN,
            .names = {evaluation->survey->reasons.strings[series->reason[port.last_failure]], name},
            .nic = name});
}

void loopback_detect_dead_ports(struct evaluation *evaluation) {
    const struct series *series = find_loopback(evaluation->survey);
    for (size_t i = 0; series && i < evaluation->survey->gpu_count; i++) {
        /* A success with another node shows that its ports work. */
        if (evaluation->endpoints.items && evaluation->endpoints.items[i].success_count)
            continue;
        for (int k = 0; !evaluation->gpus[i].has_network_fault &&
                        k < evaluation->survey->gpus[i].network.nic_count;
             k++)
            detect_dead_port(evaluation, series, i, k);
    }
}

/* ---- Slow ports ---- */

static float get_same_nic_rate(const struct series *series, size_t gpu_index, int nic_index) {
    struct round_result result = within_node_get_port(series, gpu_index, nic_index).same_nic;
    return fminf(result.medians[DIRECTION_SEND], result.medians[DIRECTION_RECEIVE]);
}

/* A partner whose own GPU, host link or NIC has a finding explains the loss of their pair. */
static bool has_impaired_partner(const struct evaluation *evaluation,
                                 const struct deviation *deviation) {
    const struct series *series = deviation->observation.series;
    const struct suppression *suppression = &deviation_get_rule(deviation)->suppressed_by;
    if (!series->target_count)
        return false;
    int32_t partner =
        series_get_partner(series, series_get_key(series, deviation->observation.batch).subject);
    if (partner >= 0)
        FOR_EACH_GPU_FINDING (finding, evaluation, (size_t)partner)
            if (suppression->components >> finding->component & 1 ||
                (suppression->causes | deviation_get_rule(deviation)->evidence) >> finding->cause &
                    1)
                return true;
    return false;
}

static void attribute_port(const struct evaluation *evaluation, struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    const struct series *series = observation->series;
    int nic_index = network_get_nic_index(series, observation->batch);
    float port_rate = get_same_nic_rate(series, observation->gpu_index, nic_index),
          other_rate = NAN;
    for (size_t round = 0; round < series->target_count; round++) {
        struct round_result result = network_get_round(series, observation->gpu_index, round,
                                                       observation->batch % series->size_count);
        if (result.status != STATUS_OK || result.partner < 0 || result.reach == REACH_SAME_NIC ||
            network_get_nic_index(series, result.measurement) != nic_index)
            continue;
        float partner_best = within_node_get_port(series, (size_t)result.partner, nic_index)
                                 .best[!observation->target];
        if (deviation->reference.typical - logf(partner_best) <= deviation_get_loss(deviation) / 2)
            deviation->reference_rounds++;
        other_rate = get_same_nic_rate(series, (size_t)result.partner, nic_index);
    }
    if (!deviation->reference_rounds && deviation->cause == deviation_get_rule(deviation)->cause &&
        has_impaired_partner(evaluation, deviation))
        deviation->severity = SEVERITY_NONE;
    bool is_attributed = deviation->reference_rounds || port_rate < SAME_NIC_RATIO * other_rate ||
                         observation->metric == METRIC_LOOPBACK_SAME_NIC ||
                         deviation->cause != deviation_get_rule(deviation)->cause;
    if (is_attributed)
        return;
    if (other_rate < SAME_NIC_RATIO * port_rate)
        deviation->severity = SEVERITY_NONE;
    deviation->scope = SCOPE_NODE;
    deviation->owner = evaluation->survey->nodes[observation->node_index];
}

void loopback_attribute(const struct evaluation *evaluation, struct deviation_span node) {
    VECTOR_FOR_EACH (deviation, &node) {
        if (!deviation->severity || deviation->scope == SCOPE_FLEET)
            continue;
        VECTOR_FOR_EACH (other, &node)
            if (other->severity && other->reference.basis == deviation->reference.basis &&
                other->observation.gpu_index == deviation->observation.gpu_index)
                deviation->directions |= (uint8_t)(1 << other->observation.target);
    }
    VECTOR_FOR_EACH (deviation, &node)
        if (deviation->severity && deviation->scope != SCOPE_FLEET)
            attribute_port(evaluation, deviation);
}

/* ---- Evidence from the node's other GPUs ---- */

static bool have_same_port(const struct network_path *first, const struct network_path *second) {
    return !strcmp(first->nics->name, second->nics->name);
}

static size_t count_port_users(const struct evaluation *evaluation, size_t gpu_index) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    size_t count = 0;
    FOR_EACH_NODE_GPU (other, &evaluation->inventory, gpus[gpu_index].node_index)
        count += have_same_port(&gpus[gpu_index].network, &gpus[other].network);
    return count;
}

/* Returns the first port that is down and has the name prefix of the path's port, such as mlx5_. */
static const char *find_similar_down_port(const struct network_path *path) {
    size_t length = strcspn(path->nics->name, "0123456789");
    for (const char *name = path->ports_down; name; name = strchr(name, ',')) {
        name += *name == ',';
        if (!strncmp(name, path->nics->name, length))
            return name;
    }
    return nullptr;
}

/* If a GPU's port is down, NCCL assigns it a neighbor's port. Of the GPUs on one port, the
 * reassigned GPU is the one without GPUDirect, or else the one nearer to the port that is down. */
static bool is_borrower(const struct evaluation *evaluation, size_t gpu_index,
                        const char *down_port) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    const struct network_path *path = &gpus[gpu_index].network;
    bool is_first = strverscmp(down_port, path->nics->name) < 0;
    FOR_EACH_NODE_GPU (other, &evaluation->inventory, gpus[gpu_index].node_index)
        if (other != gpu_index && have_same_port(path, &gpus[other].network) &&
            (gpus[other].network.gpudirect == path->gpudirect
                 ? (other < gpu_index) == is_first
                 : gpus[other].network.gpudirect < path->gpudirect))
            return false;
    return true;
}

/* Many ports are down by design, so one counts only if the node's GPUs have unequal port counts per
 * GPU. */
static struct evidence find_lost_port(const struct evaluation *evaluation, size_t gpu_index) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    const struct network_path *path = &gpus[gpu_index].network;
    const char *down_port = find_similar_down_port(path);
    if (!down_port || gpus[gpu_index].is_partial_allocation == 1 ||
        !is_borrower(evaluation, gpu_index, down_port))
        return (struct evidence){};
    double ports_per_gpu = path->nic_count / (double)count_port_users(evaluation, gpu_index),
           max_ports_per_gpu = 0;
    FOR_EACH_NODE_GPU (other, &evaluation->inventory, gpus[gpu_index].node_index) {
        if (!gpus[other].network.nic_count)
            return (struct evidence){};
        max_ports_per_gpu =
            fmax(max_ports_per_gpu,
                 gpus[other].network.nic_count / (double)count_port_users(evaluation, other));
    }
    return (struct evidence){ports_per_gpu < max_ports_per_gpu ? EVIDENCE_UNEQUAL_PORTS
                                                               : EVIDENCE_NONE,
                             SEVERITY_FAIL,
                             BASIS_LOCAL,
                             .values = {ports_per_gpu, max_ports_per_gpu},
                             .names = {path->ports_down},
                             .nic = strchr(down_port, ',') ? "" : down_port};
}

struct evidence loopback_find_evidence(const struct evaluation *evaluation, size_t gpu_index,
                                       enum cause cause) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    const struct network_path *path = &gpus[gpu_index].network;
    if (!path->nic_count || path->transport != NET_RDMA ||
        evaluation->inventory.gpus[gpu_index].has_common_nic_path)
        return (struct evidence){};
    if (cause == CAUSE_NIC_DOWN)
        return find_lost_port(evaluation, gpu_index);
    const struct nic *slowest = path->nics;
    for (const struct nic *nic = path->nics; nic < path->nics + path->nic_count; nic++)
        slowest = nic->rate < slowest->rate ? nic : slowest;
    size_t count = 0, faster_count = 0, gpudirect_count = 0;
    double max_rate = 0;
    FOR_EACH_NODE_GPU (other, &evaluation->inventory, gpus[gpu_index].node_index) {
        const struct nic *nic = gpus[other].network.nics;
        bool is_faster = nic->rate > slowest->rate && !strcmp(nic->adapter, slowest->adapter);
        count++;
        faster_count += is_faster;
        max_rate = is_faster ? fmax(max_rate, nic->rate) : max_rate;
        gpudirect_count += gpus[other].network.gpudirect == 1;
    }
    if (cause == CAUSE_NIC_LINK && 2 * faster_count >= count)
        return (struct evidence){EVIDENCE_NIC_RATE,
                                 SEVERITY_WARN,
                                 BASIS_LOCAL,
                                 true,
                                 (float)(slowest->rate / max_rate),
                                 {slowest->rate, max_rate},
                                 .names = {slowest->name},
                                 .nic = slowest->name};
    /* A GPU that shares its port may be far from it by design. */
    if (cause == CAUSE_NO_GPUDIRECT && path->gpudirect == 0 && 2 * gpudirect_count > count &&
        count_port_users(evaluation, gpu_index) == 1)
        return (struct evidence){EVIDENCE_NO_GPUDIRECT, SEVERITY_WARN, BASIS_LOCAL,
                                 .confirms_loss = true};
    return (struct evidence){};
}

/* ---- Coverage ---- */

static bool is_port_tested(const struct series *series, size_t gpu_index, int nic_index) {
    struct port_stats port = within_node_get_port(series, gpu_index, nic_index);
    return port.success_count || port.same_nic.status == STATUS_OK;
}

/* Returns the GPU that has tested all the ports of `gpu_index` one at a time, or NO_INDEX. */
static size_t find_tester(const struct evaluation *evaluation, const struct series *series,
                          size_t gpu_index) {
    const struct gpu_record *gpus = evaluation->survey->gpus;
    FOR_EACH_NODE_GPU (other, &evaluation->inventory, gpus[gpu_index].node_index) {
        bool is_tester = series && gpus[other].network.nic_count &&
                         have_same_port(&gpus[gpu_index].network, &gpus[other].network);
        for (int i = 0; is_tester && i < gpus[other].network.nic_count; i++)
            is_tester = is_port_tested(series, other, i);
        if (is_tester)
            return other;
    }
    return NO_INDEX;
}

char *loopback_find_gap(const struct evaluation *evaluation, size_t gpu_index, enum component) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    const struct gpu_state *state = &evaluation->gpus[gpu_index];
    const struct series *series = find_loopback(evaluation->survey);
    size_t tester = find_tester(evaluation, series, gpu_index);
    if (state->has_network_fault ||
        (tester != NO_INDEX && evaluation->gpus[tester].evaluated & COMPONENT_BIT(LOOPBACK)))
        return nullptr;
    if (state->evaluated & COMPONENT_BIT(NETWORK))
        return gpu->network.nic_count > 1 && tester == NO_INDEX
                   ? string_format("the ports %s were tested only together",
                                   network_format_nic_names(gpu).string)
                   : nullptr;
    if (!series)
        return nullptr;
    return tester == NO_INDEX
               ? metrics_format_untested(evaluation->survey, series, gpu_index)
               : string_format(
                     "nic_loopback had no other node, baseline or known limit to compare with");
}

char *loopback_find_unused_ports(const struct evaluation *evaluation, size_t gpu_index,
                                 enum component) {
    const char *names = evaluation->survey->gpus[gpu_index].network.ports_unused;
    return *names ? string_format(
                        "NCCL gives the active ports %s to no GPU, so they were not tested", names)
                  : nullptr;
}
