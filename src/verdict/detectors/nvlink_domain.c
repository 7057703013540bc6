/* When one GPU or link fails, every GPU with traffic to it reports an Xid and loses its context. In
 * a published NVL72 failure, one GPU reported Xid 149 and the other 63 reported Xid 145. */
#include "verdict/detectors/nvlink_domain.h"

#include "model/xid.h"

constexpr cause_mask SECONDARY_CAUSES =
    CAUSE_BIT(XID) | CAUSE_BIT(ERROR) | CAUSE_BIT(CRASHED) | CAUSE_BIT(HUNG);

enum xid_role : uint8_t {
    ROLE_NONE,
    ROLE_SECONDARY,        /* a fault elsewhere can explain all of its Xids */
    ROLE_SECONDARY_NVLINK, /* the same, and one of them is an NVLink error */
    ROLE_SOURCE,           /* it has a local fault that can propagate */
};

/* Whether the GPUs that have some property are on more than one node. */
struct node_span {
    const struct gpu_record *first_gpu;
    bool has_several_nodes;
};

struct domain {
    const struct gpu_record *source; /* or nullptr */
    struct node_span nvlink_errors, fabric_faults;
    bool has_healthy_fabric; /* on any of its GPUs */
};

static void extend_span(struct node_span *span, const struct gpu_record *gpu) {
    span->first_gpu = span->first_gpu ? span->first_gpu : gpu;
    span->has_several_nodes |= span->first_gpu->node_index != gpu->node_index;
}

static bool has_cause(const struct evaluation *evaluation, size_t gpu_index, enum cause cause) {
    FOR_EACH_GPU_FINDING (finding, evaluation, gpu_index)
        if (finding->cause == cause)
            return true;
    return false;
}

static enum xid_role get_role(const struct evaluation *evaluation, size_t gpu_index) {
    struct xid_events events = xid_list_events(&evaluation->survey->gpus[gpu_index].health);
    bool are_all_secondary = events.count, has_nvlink_error = false;
    for (const struct xid_event *event = events.items; event < events.items + events.count;
         event++) {
        if (!xid_can_be_secondary(*event) && xid_classify(*event) >= XID_ACTION_RESET_GPU)
            return ROLE_SOURCE;
        are_all_secondary &= xid_can_be_secondary(*event);
        has_nvlink_error |= xid_is_nvlink_error(*event);
    }
    if (has_nvlink_error && has_cause(evaluation, gpu_index, CAUSE_NVLINK_DOWN))
        return ROLE_SOURCE;
    return !are_all_secondary ? ROLE_NONE
           : has_nvlink_error ? ROLE_SECONDARY_NVLINK
                              : ROLE_SECONDARY;
}

/* Events of different runs in a merged survey are unrelated. */
static struct domain *find_domain(struct string_table *keys, struct domain *domains,
                                  const struct gpu_record *gpu) {
    const char *name = *gpu->nvlinks.fabric_clique ? gpu->nvlinks.fabric_clique : gpu->node;
    return &domains[string_table_add_owned(keys, string_format("%d %s", gpu->run, name))];
}

static void attribute_finding(const struct evaluation *evaluation, const struct domain *domain,
                              struct pending_finding *finding) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[finding->gpu_index];
    if (finding->cause == CAUSE_FABRIC && domain->fabric_faults.has_several_nodes &&
        !domain->has_healthy_fabric) {
        VECTOR_PUSH(&finding->nodes, (size_t)gpu->node_index);
        finding->scope = SCOPE_GROUP;
        finding->gpu_index = NO_INDEX;
        finding->evidence.kind = EVIDENCE_SHARED_FABRIC;
        return;
    }
    if (!(SECONDARY_CAUSES >> finding->cause & 1) || finding->evidence.kind == EVIDENCE_CLEARED_XID)
        return;
    enum xid_role role = get_role(evaluation, finding->gpu_index);
    const struct gpu_record *source = domain->source;
    if (role == ROLE_NONE || role == ROLE_SOURCE ||
        !(source || (role == ROLE_SECONDARY_NVLINK && domain->nvlink_errors.has_several_nodes)))
        return;
    finding->action = ACTION_SURVEY_AGAIN;
    finding->evidence =
        (struct evidence){source ? EVIDENCE_SECONDARY_XID : EVIDENCE_SHARED_XID,
                          .values = {source ? gpu_record_get_number(source) : -1},
                          .names = {gpu->health.xids, source ? source->node : nullptr}};
}

void nvlink_domain_attribute_faults(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    struct string_table keys = {};
    struct domain *domains = alloc_zeroed(survey->gpu_count, sizeof *domains);
    for (size_t i = 0; evaluation->findings.count && i < survey->gpu_count; i++) {
        const struct gpu_record *gpu = &survey->gpus[i];
        if (gpu->nvlinks.count <= 0)
            continue;
        struct domain *domain = find_domain(&keys, domains, gpu);
        enum xid_role role = get_role(evaluation, i);
        if (role == ROLE_SOURCE && !domain->source)
            domain->source = gpu;
        if (role == ROLE_SECONDARY_NVLINK)
            extend_span(&domain->nvlink_errors, gpu);
        if (has_cause(evaluation, i, CAUSE_FABRIC))
            extend_span(&domain->fabric_faults, gpu);
        else
            domain->has_healthy_fabric = true;
    }
    VECTOR_FOR_EACH (finding, &evaluation->findings)
        if (finding->scope == SCOPE_GPU && finding->gpu_index != NO_INDEX && !finding->lost_gpu &&
            survey->gpus[finding->gpu_index].nvlinks.count > 0)
            attribute_finding(evaluation,
                              find_domain(&keys, domains, &survey->gpus[finding->gpu_index]),
                              finding);
    free(domains);
    string_table_free(&keys);
}
