/* A P2P fault is recorded at the GPU that ran the transfer, and may be caused by its partner. */
#include "verdict/detectors/faults.h"

#include "verdict/fault_graph.h"

#define STATUS_BIT(name) (1u << STATUS_##name)
constexpr unsigned FAULT_STATUSES = STATUS_BIT(MISSING) | STATUS_BIT(ERROR) | STATUS_BIT(CORRUPT) |
                                    STATUS_BIT(CRASHED) | STATUS_BIT(HUNG);

struct gpu_statuses {
    unsigned all;           /* bit (1 << status) for the GPU's record and its measurements */
    unsigned outside_peers; /* the same, of its measurements in modes without a P2P partner */
    bool is_victim;         /* its faults in P2P modes were a partner's */
    bool has_local_pair_fault;
};

/* Returns a measurement's status, excluding faults that may be another GPU's. */
static enum status get_local_status(const struct series *series, size_t measurement) {
    enum status status = series->status[measurement];
    /* Per-host measurements are stored under one of the host's GPUs. */
    if (series->target_kind == TARGET_NUMA_NODE && status == STATUS_ABSENT)
        return STATUS_SKIPPED;
    /* Between nodes, these may be the other endpoint's; see connectivity.c. */
    bool is_mutual =
        status == STATUS_LOST || status == STATUS_CORRUPT || status == STATUS_UNREACHABLE;
    return series->target_kind == TARGET_ROUND && is_mutual ? STATUS_OK : status;
}

static enum cause get_status_cause(enum status status) {
    return cause_find(status_names[status]);
}

static void add_fault_mode(struct pending_finding *finding, const struct series *series,
                           size_t measurement) {
    uint64_t size = series->sizes[measurement % series->size_count];
    if (string_table_add(&finding->modes, series->name) == 0 && size > finding->fault_size_bytes &&
        size > mode_get_full_size(metrics_find_mode(series)))
        finding->fault_size_bytes = size;
}

/* A measurement with a fault of a P2P pair. */
struct pair_fault {
    const struct series *series;
    size_t measurement;
};

static void attribute_pair_faults(struct evaluation *evaluation, struct gpu_statuses *statuses,
                                  fault_edge_vector *edges, const struct pair_fault *faults) {
    fault_graph_attribute(edges, nullptr);
    VECTOR_FOR_EACH (edge, edges) {
        const struct pair_fault *fault = &faults[edge->item];
        statuses[edge->source].has_local_pair_fault |= edge->owner == edge->source;
        statuses[edge->source].is_victim |= edge->owner != edge->source;
        if (edge->owner == edge->source)
            continue;
        struct pending_finding finding = {
            get_status_cause(fault->series->status[fault->measurement]), SEVERITY_FAIL,
            .gpu_index = edge->owner,
            .evidence = {EVIDENCE_PARTNER_FAULTS,
                         .names = {evaluation->survey->reasons
                                       .strings[fault->series->reason[fault->measurement]]}}};
        add_fault_mode(&finding, fault->series, fault->measurement);
        evaluation_add_finding(evaluation, finding);
    }
}

/* The caller frees the result, which has an entry for each GPU. */
static struct gpu_statuses *collect_statuses(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    struct gpu_statuses *statuses = alloc_zeroed(survey->gpu_count, sizeof *statuses);
    VECTOR(struct pair_fault) faults = {};
    fault_edge_vector edges = {};
    for (size_t i = 0; i < survey->series_count; i++) {
        const struct series *series = survey->series[i];
        bool has_peers = metrics_find_mode(series)->path == PATH_PEER_LINK;
        size_t per_gpu = series_count_gpu_measurements(series);
        for (size_t gpu_index = 0, measurement = 0; gpu_index < survey->gpu_count; gpu_index++)
            for (; measurement < (gpu_index + 1) * per_gpu; measurement++) {
                unsigned bit = 1u << get_local_status(series, measurement);
                statuses[gpu_index].all |= bit;
                statuses[gpu_index].outside_peers |= has_peers ? 0 : bit;
                int32_t partner =
                    bit & FAULT_STATUSES && series->target_kind == TARGET_PEER
                        ? series_get_partner(series, series_get_key(series, measurement).subject)
                        : -1;
                if (partner < 0)
                    continue;
                VECTOR_PUSH(&edges,
                            (struct fault_edge){gpu_index, (size_t)partner, .item = faults.count});
                VECTOR_PUSH(&faults, (struct pair_fault){series, measurement});
            }
    }
    for (size_t i = 0; i < survey->gpu_count; i++)
        statuses[i].all |= survey->gpus[i].status == STATUS_OK ? 0 : 1u << survey->gpus[i].status;
    if (faults.count)
        attribute_pair_faults(evaluation, statuses, &edges, faults.items);
    VECTOR_FREE(&edges);
    VECTOR_FREE(&faults);
    return statuses;
}

/* Adds the modes in which one record has any of `statuses`, and sets the first reason. */
static void trace_record(const struct survey *survey, size_t gpu_index, unsigned statuses,
                         struct pending_finding *finding) {
    const struct gpu_record *gpu = &survey->gpus[gpu_index];
    const char **reason = &finding->evidence.names[0];
    if (statuses >> gpu->status & 1 && !**reason) {
        *reason = gpu->reason;
        /* A rank can be stopped or disconnected on healthy hardware. */
        finding->evidence.kind =
            gpu->is_unresponsive ? EVIDENCE_UNRESPONSIVE : finding->evidence.kind;
    }
    /* If the record's status explains the gap, the modes are not listed. */
    for (size_t i = 0; gpu->status != STATUS_UNMEASURED && i < survey->series_count; i++) {
        const struct series *series = survey->series[i];
        size_t per_gpu = series_count_gpu_measurements(series);
        for (size_t measurement = gpu_index * per_gpu; measurement < (gpu_index + 1) * per_gpu;
             measurement++)
            if (statuses >> get_local_status(series, measurement) & 1) {
                add_fault_mode(finding, series, measurement);
                *reason = **reason ? *reason : survey->reasons.strings[series->reason[measurement]];
            }
    }
}

static bool has_driver(const struct evaluation *evaluation, int32_t node_index) {
    FOR_EACH_NODE_GPU (gpu_index, &evaluation->inventory, node_index)
        if (*evaluation->survey->gpus[gpu_index].driver ||
            *evaluation->survey->gpus[gpu_index].uuid)
            return true;
    return false;
}

static void report_status(struct evaluation *evaluation, size_t primary, enum status status) {
    static const enum evidence_kind kinds[STATUS_COUNT] = {
        [STATUS_UNMEASURED] = EVIDENCE_UNMEASURED, [STATUS_MISSING] = EVIDENCE_MISSING,
        [STATUS_ERROR] = EVIDENCE_ERROR,           [STATUS_CORRUPT] = EVIDENCE_CORRUPTION,
        [STATUS_CRASHED] = EVIDENCE_CRASH,         [STATUS_HUNG] = EVIDENCE_HANG};
    struct pending_finding finding = {get_status_cause(status), SEVERITY_FAIL, .gpu_index = primary,
                                      .evidence = {kinds[status], .names = {""}}};
    if (status == STATUS_MISSING &&
        !has_driver(evaluation, evaluation->survey->gpus[primary].node_index))
        finding.evidence.kind = EVIDENCE_NO_DRIVER;
    size_t gpu_index = primary;
    do
        trace_record(evaluation->survey, gpu_index,
                     1u << status | (status == STATUS_UNMEASURED ? STATUS_BIT(LOST) : 0), &finding);
    while ((gpu_index = evaluation->inventory.gpus[gpu_index].next_record_index));
    evaluation_add_finding(evaluation, finding);
}

/* Returns whether a record lacks results that no fault on its node accounts for. */
static bool has_gap(const struct gpu_record *gpu, unsigned local_statuses, unsigned on_node) {
    if (FAULT_STATUSES >> gpu->status & 1)
        return false;
    bool is_empty = !(local_statuses & (STATUS_BIT(OK) | STATUS_BIT(SKIPPED) | FAULT_STATUSES));
    bool is_unexplained =
        local_statuses & STATUS_BIT(LOST) && !(on_node & (FAULT_STATUSES | STATUS_BIT(UNMEASURED)));
    return is_empty || is_unexplained ||
           local_statuses & (STATUS_BIT(UNMEASURED) | STATUS_BIT(UNREACHABLE));
}

/* An interruption leaves gaps on healthy GPUs, so those are counted and not reported. */
struct gap_counts {
    size_t reported, interrupted;
};

static void report_node(struct evaluation *evaluation, size_t node_index,
                        struct gpu_statuses *statuses, struct gap_counts *gaps) {
    const struct inventory *inventory = &evaluation->inventory;
    unsigned on_node = 0;
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_index)
        on_node |= statuses[gpu_index].all;
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_index) {
        const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
        struct gpu_statuses *local_statuses = &statuses[gpu_index];
        bool is_gap = has_gap(gpu, local_statuses->all, on_node);
        bool is_reported =
            is_gap && (evaluation->survey->complete || gpu->status == STATUS_UNMEASURED);
        gaps->reported += is_reported;
        gaps->interrupted += is_gap && !is_reported;
        local_statuses->all = (local_statuses->is_victim && !local_statuses->has_local_pair_fault
                                   ? local_statuses->outside_peers
                                   : local_statuses->all) &
                              FAULT_STATUSES;
        statuses[inventory->gpus[gpu_index].primary].all |=
            local_statuses->all | (is_reported ? STATUS_BIT(UNMEASURED) : 0);
    }
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_index) {
        if (inventory->gpus[gpu_index].primary != gpu_index ||
            (evaluation->baseline && evaluation->match.gpus[gpu_index].is_identified))
            continue;
        for (enum status status = 0; status < STATUS_COUNT; status++)
            if (statuses[gpu_index].all >> status & 1)
                report_status(evaluation, gpu_index, status);
    }
}

void faults_detect_from_statuses(struct evaluation *evaluation) {
    const struct survey *survey = evaluation->survey;
    struct gpu_statuses *statuses = collect_statuses(evaluation);
    struct gap_counts gaps = {};
    unsigned in_survey = 0;
    for (size_t i = 0; i < survey->gpu_count; i++)
        in_survey |= statuses[i].all & ~STATUS_BIT(ABSENT);
    for (size_t node_index = 0; node_index < survey->node_count; node_index++)
        report_node(evaluation, node_index, statuses, &gaps);
    free(statuses);
    enum evidence_kind kind =
        !survey->gpu_count                                          ? EVIDENCE_NO_GPUS
        : survey->complete && in_survey == STATUS_BIT(SKIPPED)      ? EVIDENCE_ALL_SKIPPED
        : !survey->complete && (gaps.interrupted || !gaps.reported) ? EVIDENCE_INCOMPLETE
                                                                    : EVIDENCE_NONE;
    if (kind)
        evaluation_report(evaluation, NO_INDEX,
                          (struct evidence){kind, SEVERITY_FAIL,
                                            .values = {(double)gaps.interrupted},
                                            .names = {survey_get_attribute(survey, "stopped")}});
}
