/* ECC errors, row remaps, Xid events, link errors, the fabric, evidence without a loss, and lost
 * GPUs. */
#include "verdict/detectors/health.h"

#include "model/xid.h"
#include "verdict/evidence.h"
#include "verdict/metrics/soak.h"

/* Ethernet and InfiniBand, whose signalling NVLink 5 shares, allow this bit error rate after error
 * correction. A healthy link reports 0. */
constexpr double MAX_BIT_ERROR_RATE = 1e-12;

/* The evidence is that of the most severe event. */
static struct evidence find_xids(const struct health *health) {
    struct xid_events events = xid_list_events(health);
    const struct xid_event *worst = events.items;
    for (const struct xid_event *event = events.items; event < events.items + events.count; event++)
        worst = xid_classify(*event) > xid_classify(*worst) ? event : worst;
    enum xid_action action = xid_classify(*worst);
    return (struct evidence){action == XID_ACTION_REBOOT_NODE ? EVIDENCE_XID_REBOOT
                             : action == XID_ACTION_RESET_GPU ? EVIDENCE_XID_RESET
                                                              : EVIDENCE_XID,
                             action >= XID_ACTION_RESET_GPU ? SEVERITY_FAIL : SEVERITY_WARN,
                             .values = {worst->code, worst->has_subcode ? worst->subcode : -1},
                             .names = {health->xids, xid_get_description(worst->code)}};
}

/* The severities of these two tables are DCGM's. */
static const struct evidence fabric_evidence[FABRIC_COUNT] = {
    [FABRIC_STARTING] = {EVIDENCE_FABRIC_STARTING, .severity = SEVERITY_WARN},
    [FABRIC_FAILED] = {EVIDENCE_FABRIC_FAILED, .severity = SEVERITY_FAIL},
    [FABRIC_DEGRADED] = {EVIDENCE_FABRIC_HEALTH, SEVERITY_FAIL, .names = {"degraded bandwidth"}},
    [FABRIC_UNHEALTHY] = {EVIDENCE_FABRIC_HEALTH, SEVERITY_FAIL, .names = {"an unhealthy route"}},
    [FABRIC_MISCONFIGURED] = {EVIDENCE_FABRIC_HEALTH, SEVERITY_FAIL,
                              .names = {"an incorrect configuration"}},
    [FABRIC_RECOVERING] = {EVIDENCE_FABRIC_HEALTH, SEVERITY_FAIL,
                           .names = {"a recovery in progress"}},
};

static const struct evidence recovery_evidence[RECOVERY_COUNT] = {
    [RECOVERY_GPU_RESET] = {EVIDENCE_RECOVERY, SEVERITY_FAIL, .names = {"a GPU reset"}},
    [RECOVERY_NODE_REBOOT] = {EVIDENCE_RECOVERY, SEVERITY_FAIL, .names = {"a reboot of the node"}},
    [RECOVERY_DRAIN_P2P] = {EVIDENCE_RECOVERY, SEVERITY_WARN,
                            .names = {"that all P2P traffic stops"}},
    [RECOVERY_DRAIN_AND_RESET] = {EVIDENCE_RECOVERY, SEVERITY_FAIL,
                                  .names = {"a GPU reset once its jobs have ended"}},
    [RECOVERY_IMEX_DOMAIN] = {EVIDENCE_IMEX_RECOVERY, .severity = SEVERITY_FAIL},
    [RECOVERY_OTHER] = {EVIDENCE_RECOVERY, SEVERITY_WARN,
                        .names = {"an action that bwsurvey does not know"}},
};

static double count_nvlink_errors(const struct nvlinks *nvlinks) {
    double count = 0;
    for (int i = 0; i < nvlinks->count; i++)
        count += fmax(0, (double)nvlinks->links[i].errors);
    return count;
}

static void detect_counters(struct evaluation *evaluation, size_t gpu_index) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    const struct health *health = &gpu->health;
    double nvlink_errors = count_nvlink_errors(&gpu->nvlinks);
    const struct {
        bool is_present;
        struct evidence evidence;
    } checks[] = {
        {health->ecc_uncorrected > 0,
         {EVIDENCE_ECC, SEVERITY_FAIL, .values = {(double)health->ecc_uncorrected}}},
        {health->remap_failed > 0, {EVIDENCE_REMAP_FAILED, .severity = SEVERITY_FAIL}},
        {health->remap_pending > 0, {EVIDENCE_REMAP_PENDING, .severity = SEVERITY_WARN}},
        {health->memory_unrepairable > 0, {EVIDENCE_UNREPAIRABLE, .severity = SEVERITY_FAIL}},
        {*health->xids, find_xids(health)},
        {health->recovery_action > RECOVERY_NONE, recovery_evidence[health->recovery_action]},
        {nvlink_errors > 0, {EVIDENCE_NVLINK_ERRORS, SEVERITY_WARN, .values = {nvlink_errors}}},
        {gpu->nvlinks.bit_error_rate > MAX_BIT_ERROR_RATE,
         {EVIDENCE_NVLINK_BER, SEVERITY_WARN,
          .values = {gpu->nvlinks.bit_error_rate, MAX_BIT_ERROR_RATE}}},
        {gpu->nvlinks.c2c_errors > 0,
         {EVIDENCE_C2C_ERRORS, SEVERITY_WARN, .values = {(double)gpu->nvlinks.c2c_errors}}},
        {fabric_evidence[gpu->nvlinks.fabric].kind, fabric_evidence[gpu->nvlinks.fabric]},
        {gpu->earlier_ecc > 0,
         {EVIDENCE_CLEARED_ECC, SEVERITY_WARN, .values = {(double)gpu->earlier_ecc}}},
        {*gpu->earlier_xids, {EVIDENCE_CLEARED_XID, SEVERITY_WARN, .names = {gpu->earlier_xids}}},
        {*gpu->earlier_fault,
         {EVIDENCE_CLEARED_CORRUPTION, SEVERITY_WARN, .names = {gpu->earlier_fault}}},
        {gpu->not_seen > 0, {EVIDENCE_NOT_SEEN, .severity = SEVERITY_WARN}},
    };
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (checks[i].is_present)
            evaluation_report(evaluation, gpu_index, checks[i].evidence);
}

/* Evidence that gives a warning even at full bandwidth. */
static void detect_conditions(struct evaluation *evaluation, size_t gpu_index,
                              const struct series *soak) {
    for (enum cause cause = CAUSE_LINK_WIDTH; cause <= CAUSE_UNCACHED; cause++) {
        struct evidence evidence = evidence_find(evaluation, gpu_index, cause, nullptr);
        if (evidence.severity)
            evaluation_report(evaluation, gpu_index, evidence);
    }
    size_t batch = soak ? soak_find_slowdown(soak, soak_get_batches(soak, gpu_index)) : NO_INDEX;
    if (batch != NO_INDEX) {
        struct evidence evidence =
            evidence_make_from_soak_batch(&evaluation->survey->gpus[gpu_index], soak, batch);
        string_table_add(&evaluation_report(evaluation, gpu_index, evidence)->modes, soak->name);
    }
}

static void report_lost_gpu(struct evaluation *evaluation, const struct lost_gpu *lost) {
    const struct gpu_record *gpu = &evaluation->baseline->gpus[lost->baseline_index];
    bool is_node_absent = lost->node_index == NO_INDEX;
    evaluation_add_finding(
        evaluation,
        (struct pending_finding){
            .severity = is_node_absent ? SEVERITY_WARN : SEVERITY_FAIL,
            .scope = lost->is_ambiguous ? SCOPE_NODE : SCOPE_GPU,
            .gpu_index = is_node_absent ? NO_INDEX : evaluation->survey->nodes[lost->node_index],
            .lost_gpu = lost->is_ambiguous ? nullptr : gpu,
            .evidence = {is_node_absent       ? EVIDENCE_ABSENT_NODE
                         : lost->is_ambiguous ? EVIDENCE_FEWER_GPUS
                                              : EVIDENCE_LOST_GPU,
                         .names = {gpu->model, gpu->pci}}});
}

static void detect_inventory_changes(struct evaluation *evaluation) {
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++) {
        size_t replaced_index = evaluation->match.gpus[i].replaced_index;
        const struct gpu_record *replaced =
            replaced_index == NO_INDEX ? nullptr : &evaluation->baseline->gpus[replaced_index];
        if (replaced)
            evaluation_report(evaluation, i,
                              (struct evidence){EVIDENCE_REPLACED, SEVERITY_WARN,
                                                .names = {replaced->uuid, replaced->model}});
    }
    VECTOR_FOR_EACH (lost, &evaluation->match.lost)
        report_lost_gpu(evaluation, lost);
    if (!evaluation->compared_modes.count)
        evaluation_report(evaluation, NO_INDEX,
                          (struct evidence){EVIDENCE_NO_BASELINE, .severity = SEVERITY_WARN});
}

void health_detect_faults(struct evaluation *evaluation) {
    const struct series *soak = soak_find(evaluation->survey);
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++)
        if (inventory_is_gpu(&evaluation->inventory, i)) {
            detect_counters(evaluation, i);
            detect_conditions(evaluation, i, soak);
        }
    if (evaluation->baseline)
        detect_inventory_changes(evaluation);
}

/* If other nodes of its type have a better link in that slot, the platform is not the limit. */
static void detect_hidden_port(struct evaluation *evaluation, size_t gpu_index, enum cause cause) {
    struct evidence evidence =
        evidence_find_hidden_port(&evaluation->survey->gpus[gpu_index], cause);
    if (!evidence.kind)
        return;
    FOR_EACH_GPU_FINDING (finding, evaluation, gpu_index)
        if (finding->cause == cause && finding->component == COMPONENT_SLOT) {
            evidence = finding->evidence;
            evidence.kind = cause == CAUSE_LINK_WIDTH ? EVIDENCE_CARD_WIDTH : EVIDENCE_CARD_GEN;
            evidence.severity = SEVERITY_FAIL;
        }
    evaluation_report(evaluation, gpu_index, evidence);
}

void health_detect_hidden_ports(struct evaluation *evaluation) {
    for (size_t i = 0; i < evaluation->survey->gpu_count; i++)
        if (inventory_is_gpu(&evaluation->inventory, i)) {
            detect_hidden_port(evaluation, i, CAUSE_LINK_WIDTH);
            detect_hidden_port(evaluation, i, CAUSE_LINK_GEN);
        }
}
