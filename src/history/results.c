/* Selects the results that stay in effect, and their position in the output. */
#include "history/results.h"

#include <string.h>

#include "base/order.h"
#include "base/string_util.h"
#include "file/read_limits.h"
#include "history/strength.h"
#include "model/arrays.h"
#include "model/modes.h"
#include "model/network.h"

/* A partner that is this much faster in another round did not limit this one. */
constexpr float REFERENCE_PARTNER_RATIO = 1.03F;

/* A candidate replaces an older one of no higher precedence. */
enum precedence : uint8_t {
    PRECEDENCE_ABSENT,
    PRECEDENCE_GAP,
    PRECEDENCE_SKIPPED,
    PRECEDENCE_RESULT
};

/* What is replaced as a unit: one measurement, or all of a GPU's in a soak or a network mode, since
 * the rounds of two runs have nothing in common. */
struct candidate {
    int32_t owner, target; /* these four are the key; `target` is negative if there is none */
    enum phase phase;
    uint64_t size;
    enum precedence precedence;
    struct test_strength strength;
    int32_t run;
    const struct source *source;
    const struct series *series;
    struct identity *identity;
    size_t gpu_index, first, count; /* its GPU and measurements in `series` */
    int depth;                      /* among the results in effect; -1 if it is superseded */
    bool is_duplicate, is_selected;
};

struct selector {
    struct gpu_registry *registry;
    record_list *result_records;
    VECTOR(struct candidate) candidates;
    size_t *first_candidates; /* [owner] */
    struct selection selection;
};

static struct identity *get_identity(const struct selector *selector, const struct source *source,
                                     int32_t gpu_index) {
    int32_t index = gpu_index < 0 ? -1 : source->identities[gpu_index];
    return index < 0 ? nullptr : &selector->registry->identities.items[index];
}

static struct identity *get_partner(const struct selector *selector,
                                    const struct candidate *candidate, size_t measurement) {
    struct subject subject = series_get_key(candidate->series, measurement).subject;
    return get_identity(selector, candidate->source,
                        series_get_partner(candidate->series, subject));
}

/* Host memory is measured once for each node, and stored with whichever GPU the run had first. */
static bool is_host_series(const struct series *series) {
    const struct mode *mode =
        series->target_kind == TARGET_NUMA_NODE ? mode_find(series->name) : nullptr;
    return mode && !mode_needs_gpu(mode);
}

static void add_candidate(struct selector *selector, struct candidate candidate,
                          bool is_contended) {
    const struct series *series = candidate.series;
    for (size_t i = candidate.first; i < candidate.first + candidate.count; i++) {
        enum status status = series->status[i];
        if (status == STATUS_ABSENT)
            continue;
        candidate.run =
            history_map_run(candidate.source, survey_get_run(candidate.source->survey, series, i));
        /* A gap in a run that finished is itself a finding, which an older result must not hide. */
        bool is_finding =
            history_is_result(status) ||
            (status == STATUS_UNMEASURED && series->target_kind != TARGET_ROUND &&
             history_find_record(candidate.identity, candidate.run)->gpu->status == STATUS_OK);
        enum precedence precedence = is_finding                 ? PRECEDENCE_RESULT
                                     : status == STATUS_SKIPPED ? PRECEDENCE_SKIPPED
                                                                : PRECEDENCE_GAP;
        candidate.precedence =
            precedence > candidate.precedence ? precedence : candidate.precedence;
    }
    if (candidate.precedence == PRECEDENCE_ABSENT)
        return;
    if (series->sustained || series->target_kind == TARGET_ROUND) {
        candidate.strength =
            history_get_strength(candidate.source->survey, series, candidate.gpu_index);
        candidate.strength.counters = 0;
    } else {
        struct measurement_key key = series_get_key(series, candidate.first);
        const struct identity *partner = get_partner(selector, &candidate, candidate.first);
        int32_t numa_node = series_get_numa_node(series, key.subject);
        bool is_skipped = series->status[candidate.first] == STATUS_SKIPPED;
        candidate.target = partner ? (int32_t)(partner - selector->registry->identities.items)
                           : numa_node >= 0
                               ? numa_node
                               : -1 - (is_skipped ? 0 : (int32_t)key.subject.target_index);
        candidate.phase = series->target_kind ? PHASE_SOLO : series->phases[key.phase];
        candidate.size = series->sizes[key.size];
        candidate.strength.mode =
            history_is_result(series->status[candidate.first]) ? series->name : nullptr;
        candidate.strength.loads_all_gpus =
            candidate.strength.mode && candidate.phase == PHASE_TOGETHER && is_contended &&
            !history_find_record(candidate.identity, candidate.run)->gpu->is_partial_allocation;
    }
    VECTOR_PUSH(&selector->candidates, candidate);
}

static void collect_candidates(struct selector *selector, const struct source *source,
                               const struct series *series) {
    size_t gpu_size = series_count_gpu_measurements(series);
    size_t unit_size = series->sustained || series->target_kind == TARGET_ROUND ? gpu_size : 1;
    bool is_host = is_host_series(series);
    const struct mode *mode = mode_find(series->name);
    bool is_contended = mode && (mode->path == PATH_HOST_LINK || mode->path == PATH_HOST_MEMORY);
    for (size_t first = 0; first < series_count_measurements(series); first += unit_size) {
        struct identity *identity = get_identity(selector, source, (int32_t)(first / gpu_size));
        if (identity)
            add_candidate(selector,
                          (struct candidate){.owner = is_host
                                                          ? identity->node
                                                          : source->identities[first / gpu_size],
                                             .source = source,
                                             .series = series,
                                             .identity = identity,
                                             .gpu_index = first / gpu_size,
                                             .first = first,
                                             .count = unit_size},
                          is_contended);
    }
}

/* Those without a target come last, since they only fill unused targets. */
static int compare_keys(const struct candidate *a, const struct candidate *b) {
    ORDER_BY(a->owner, b->owner);
    ORDER_BY((uint32_t)a->target, (uint32_t)b->target);
    ORDER_BY(a->phase, b->phase);
    ORDER_BY(a->size, b->size);
    return 0;
}

static int compare_candidates(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    int order = compare_keys(a, b);
    ORDER_BY(order, 0);
    ORDER_BY(b->precedence, a->precedence);
    ORDER_BY(b->run, a->run);
    ORDER_BY(b->source->is_earlier, a->source->is_earlier);
    ORDER_BY(a->source, b->source);
    return 0;
}

/* Ranks the candidates [first, end) of one key, and selects that of `depth`. */
static void rank_candidates(struct selector *selector, struct candidate *first,
                            const struct candidate *end, size_t depth) {
    struct test_strength strongest = {};
    size_t count = 0;
    for (struct candidate *candidate = first; candidate < end; candidate++) {
        candidate->is_duplicate = candidate > first && candidate[-1].run == candidate->run;
        candidate->depth = candidate->is_duplicate ? candidate[-1].depth : -1;
        if (!candidate->is_duplicate &&
            (!count || !history_is_as_strong(strongest, candidate->strength))) {
            candidate->depth = (int)count++;
            strongest = candidate->strength;
        }
    }
    for (struct candidate *candidate = first; candidate < end; candidate++)
        candidate->is_selected = candidate->depth == (int)(depth < count ? depth : count - 1);
    if (count > selector->selection.depth_count)
        selector->selection.depth_count = count;
}

void history_record_corruption(struct gpu_record *gpu, const struct survey *survey,
                               const struct series *series, size_t measurement) {
    char *trace = string_format("in %s, %s", series->name,
                                survey->reasons.strings[series->reason[measurement]]);
    /* Ties are broken independently of the merge order. */
    if (strcmp(trace, gpu->earlier_fault) > 0)
        STRING_COPY(gpu->earlier_fault, trace);
    free(trace);
}

static void count_superseded(struct selector *selector, const struct candidate *candidate) {
    const struct series *series = candidate->series;
    struct merge_input *input = &selector->registry->request->inputs[candidate->source->input];
    for (size_t i = candidate->first; i < candidate->first + candidate->count; i++) {
        bool is_counted = history_is_result(series->status[i]) && !candidate->source->is_earlier;
        input->result_count += is_counted;
        input->superseded_count += is_counted && candidate->depth < 0;
        if (candidate->depth >= 0 || candidate->is_duplicate || series->status[i] != STATUS_CORRUPT)
            continue;
        struct gpu_record *gpu = history_find_record(candidate->identity, candidate->run)->gpu;
        history_record_corruption(gpu, candidate->source->survey, series, i);
    }
}

/* The rounds of the partner in a round of `candidate`; nullptr if no input has them. */
static const struct candidate *find_partner_rounds(const struct selector *selector,
                                                   const struct candidate *candidate,
                                                   int32_t partner_index) {
    int32_t owner = candidate->source->identities[partner_index];
    for (size_t i = owner < 0 ? SIZE_MAX : selector->first_candidates[owner];
         i < selector->candidates.count && selector->candidates.items[i].owner == owner; i++) {
        const struct candidate *partner = &selector->candidates.items[i];
        /* A merged file of version 0.2.0 does not show that two GPUs' rounds are of one run. */
        if (partner->run == candidate->run ||
            (partner->source == candidate->source && !partner->source->is_earlier))
            return partner;
    }
    return nullptr;
}

/* If the partner was faster with others, and so did not limit this round, an identifier for it;
 * else -1. Some fabrics join only equal slots. */
static int32_t find_reference_partner(const struct candidate *candidate, struct round_result round,
                                      const struct candidate *partner) {
    const struct gpu_record *gpu = history_find_record(candidate->identity, candidate->run)->gpu;
    const struct gpu_record *other = partner
                                         ? history_find_record(partner->identity, partner->run)->gpu
                                         : &candidate->source->survey->gpus[round.partner];
    float best[DIRECTION_COUNT];
    network_get_best_rates(partner ? partner->series : candidate->series,
                           partner ? partner->gpu_index : (size_t)round.partner,
                           round.reach == REACH_NVLINK, best);
    int slower = round.medians[DIRECTION_RECEIVE] < round.medians[DIRECTION_SEND];
    float ratio = best[!slower] / round.medians[slower];
    bool is_reference =
        round.reach == REACH_AGAIN ||
        (round.status == STATUS_OK
             ? (candidate->series->latency ? 1 / ratio : ratio) > REFERENCE_PARTNER_RATIO
             : best[DIRECTION_SEND] > 0 && gpu->slot == other->slot);
    return !is_reference ? -1 : other->rank >= 0 ? other->rank : round.partner;
}

/* The GPU index of `identity` in the view or, if `is_retained`, in `earlier_results`. */
static int32_t get_output_index(struct selector *selector, const struct identity *identity,
                                int32_t run, bool is_retained) {
    struct record *record = history_find_record(identity, run);
    if (is_retained && record->result_index < 0) {
        record->result_index = (int32_t)selector->result_records->count;
        VECTOR_PUSH(selector->result_records, record);
    }
    record->is_needed = true;
    return is_retained ? record->result_index : identity->gpu_index;
}

/* A partner whose own rounds are not in the same view may have been repaired since, so it is no
 * longer named. Returns false if its rounds are still in effect, in which case the link must be
 * retained. */
static bool link_round(struct selector *selector, const struct candidate *candidate,
                       struct placement *placement, bool is_retained) {
    struct measurement_key key = series_get_key(candidate->series, placement->measurement);
    int32_t partner_index = series_get_partner(candidate->series, key.subject);
    if (partner_index < 0)
        return true;
    const struct candidate *partner = find_partner_rounds(selector, candidate, partner_index);
    bool is_in_effect = partner && partner->depth >= 0;
    if (is_in_effect && (is_retained || partner->is_selected))
        placement->target_id =
            get_output_index(selector, partner->identity, partner->run, is_retained);
    if (placement->target_id < 0 &&
        key.size == network_find_largest_size(candidate->series, candidate->gpu_index))
        placement->reference_partner =
            find_reference_partner(candidate,
                                   network_get_round(candidate->series, candidate->gpu_index,
                                                     key.subject.target_index, key.size),
                                   partner);
    return placement->target_id >= 0 || !is_in_effect;
}

/* Emits a placement for each of a candidate's measurements, with the GPU `owner`. Returns false if
 * that loses anything. */
static bool emit_candidate(struct selector *selector, const struct candidate *candidate,
                           const struct identity *owner, bool is_retained) {
    const struct series *series = candidate->series;
    const struct identity *peer = series->target_kind == TARGET_PEER
                                      ? get_partner(selector, candidate, candidate->first)
                                      : nullptr;
    if (!is_retained &&
        (owner->gpu_index < 0 || (peer && (peer->gpu_index < 0 || peer->node != owner->node))))
        return false;
    bool is_complete = true;
    for (size_t i = candidate->first; i < candidate->first + candidate->count; i++) {
        if (series->status[i] == STATUS_ABSENT)
            continue;
        struct subject subject = series_get_key(series, i).subject;
        struct placement placement = {
            candidate->source,
            series,
            i,
            candidate->run,
            (size_t)(owner == candidate->identity
                         ? get_output_index(selector, owner, candidate->run, is_retained)
                         : owner->gpu_index),
            subject.target_index,
            series_get_numa_node(series, subject),
            -1};
        if (series->target_kind == TARGET_ROUND)
            is_complete &= link_round(selector, candidate, &placement, is_retained);
        if (peer)
            placement.target_id = get_output_index(selector, peer, candidate->run, is_retained);
        if (peer || (series->target_kind == TARGET_PEER && series->status[i] == STATUS_SKIPPED)) {
            const struct identity *target = peer ? peer : owner;
            size_t slot =
                (size_t)(is_retained ? history_find_record(target, candidate->run)->gpu->slot
                                     : target->slot);
            placement.target_index =
                slot < READ_TARGETS_MAX || !is_retained ? slot : subject.target_index;
        }
        VECTOR_PUSH(is_retained ? &selector->selection.retained : &selector->selection.visible,
                    placement);
    }
    return is_complete;
}

/* A later run without these modes reads little NIC state and no soak telemetry. */
static void copy_evidence(const struct candidate *candidate, struct gpu_record *gpu) {
    const struct gpu_record *original =
        history_find_record(candidate->identity, candidate->run)->gpu;
    if (candidate->strength.loads_all_gpus)
        gpu->is_partial_allocation = 0;
    if (network_has_pairs(candidate->series) ||
        (!gpu->network.nic_count && array_get_data(array_find_aux(AUX_NIC), candidate->series)))
        gpu->network = original->network;
    if (candidate->series->sustained && original->telemetry.other_processes > 0)
        gpu->telemetry.other_processes = original->telemetry.other_processes;
}

static void emit_candidates(struct selector *selector, size_t depth, struct gpu_record *gpus) {
    VECTOR_FOR_EACH (candidate, &selector->candidates) {
        if (selector->result_records)
            count_superseded(selector, candidate);
        if (candidate->depth < 0 || candidate->is_duplicate)
            continue;
        const struct identity *owner = candidate->identity;
        if (owner->gpu_index < 0 && candidate->strength.mode && is_host_series(candidate->series))
            VECTOR_FOR_EACH (sibling, &selector->registry->by_node[owner->node])
                owner = owner->gpu_index < 0 && (*sibling)->gpu_index >= 0 ? *sibling : owner;
        bool is_emitted =
            candidate->is_selected && emit_candidate(selector, candidate, owner, false);
        if ((!is_emitted || owner != candidate->identity) && selector->result_records)
            emit_candidate(selector, candidate, candidate->identity, true);
        if (candidate->is_selected && owner->gpu_index >= 0 && candidate->strength.mode &&
            (!depth || candidate->depth))
            copy_evidence(candidate, &gpus[owner->gpu_index]);
    }
}

struct selection history_select_results(struct gpu_registry *registry, const char *mode,
                                        size_t depth, struct gpu_record *gpus,
                                        record_list *result_records) {
    struct selector selector = {.registry = registry,
                                .result_records = result_records,
                                .first_candidates =
                                    alloc_zeroed(registry->records.count, sizeof(size_t))};
    VECTOR_FOR_EACH (source, &registry->sources) {
        const struct series *series = survey_find_series(source->survey, mode);
        if (series)
            collect_candidates(&selector, source, series);
    }
    VECTOR_SORT(&selector.candidates, compare_candidates);
    struct candidate *items = selector.candidates.items;
    for (size_t first = 0, end = 0; first < selector.candidates.count; first = end) {
        while (end < selector.candidates.count && !compare_keys(&items[first], &items[end]))
            end++;
        selector.first_candidates[items[first].owner] = first;
        rank_candidates(&selector, &items[first], &items[end], depth);
    }
    emit_candidates(&selector, depth, gpus);
    free(selector.first_candidates);
    VECTOR_FREE(&selector.candidates);
    return selector.selection;
}

void history_free_selection(struct selection *selection) {
    VECTOR_FREE(&selection->visible);
    VECTOR_FREE(&selection->retained);
}
