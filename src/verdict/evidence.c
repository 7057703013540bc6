/* Reads evidence from a GPU's record. */
#include "verdict/evidence.h"

#include "model/limits.h"
#include "verdict/metrics/counts.h"
#include "verdict/metrics/soak.h"
#include "verdict/nic_evidence.h"

/* No recorded healthy run had a replay; a link that retrains has thousands. */
constexpr int64_t MIN_REPLAYS = 8;
/* A memory clock under this ratio of its maximum explains a loss. */
constexpr double REDUCED_CLOCK_RATIO = 0.9;
/* Healthy hosts copy pinned memory at 0.9 to 1.1 of the rate of pageable memory; uncached memory is
 * read at least five times slower. */
constexpr double UNCACHED_RATIO = 0.4;
/* Peer copies across sockets reached 0.57 of the line rate. */
constexpr float REMOTE_MEMORY_RATIO = 0.57f;
/* A NUMA node with under this ratio of the capacity has other modules, and does not lack some. */
constexpr float MIN_DEGRADED_CAPACITY_RATIO = 0.55f;
/* This many slow samples, or this fraction of a batch, are outliers and not dispersion. */
constexpr size_t MAX_OUTLIER_SAMPLES = 3;
constexpr double MAX_OUTLIER_FRACTION = 0.2;

static struct evidence find_trained_down_hop(const struct evaluation *evaluation, size_t gpu_index,
                                             enum cause cause) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    bool is_width = cause == CAUSE_LINK_WIDTH;
    for (size_t i = 0; i < limits_count_host_hops(gpu); i++) {
        struct pcie_hop hop = limits_get_host_hop(gpu, i);
        int current = is_width ? hop.width : hop.gen, max = is_width ? hop.width_max : hop.gen_max;
        /* A rate above the reported link's line rate means that the link state was read while idle.
         */
        if (current <= 0 || current >= max ||
            evaluation->gpus[gpu_index].max_link_rate >
                IMPLAUSIBLE_RATIO *
                    limits_get_pcie_rate(is_width ? hop.gen_max : hop.gen, hop.width))
            continue;
        return (struct evidence){
            is_width ? EVIDENCE_LINK_WIDTH : EVIDENCE_LINK_GEN,
            SEVERITY_WARN,
            .confirms_loss = true,
            .explained_ratio =
                (float)(limits_get_pcie_rate(hop.gen, hop.width) / limits_get_host_link_rate(gpu)),
            .values = {current, max},
            .names = {i ? "uplink" : "link", i ? gpu->path.hops[i].pci : ""}};
    }
    return (struct evidence){};
}

struct evidence evidence_find_hidden_port(const struct gpu_record *gpu, enum cause cause) {
    const struct telemetry *link = &gpu->telemetry;
    bool is_width = cause == CAUSE_LINK_WIDTH;
    int current = is_width ? link->link_width : link->link_gen,
        max = is_width ? link->link_width_max : link->link_gen_max;
    if (!limits_is_link_capped_by_hidden_port(gpu) || current >= max)
        return (struct evidence){};
    return (struct evidence){is_width ? EVIDENCE_HIDDEN_PORT_WIDTH : EVIDENCE_HIDDEN_PORT_GEN,
                             SEVERITY_WARN, .values = {current, max}};
}

/* A hidden port supports more than the trained link if the reference exceeds that link's rate. */
static struct evidence find_link_evidence(const struct evaluation *evaluation, size_t gpu_index,
                                          enum cause cause, const struct deviation *deviation) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    struct evidence evidence = evidence_find_hidden_port(gpu, cause);
    if (!evidence.kind)
        return find_trained_down_hop(evaluation, gpu_index, cause);
    double link_rate = limits_get_host_link_rate(gpu);
    if (!deviation || !(expf(deviation->reference.upper) > link_rate))
        return (struct evidence){};
    evidence.kind = cause == CAUSE_LINK_WIDTH ? EVIDENCE_CARD_WIDTH : EVIDENCE_CARD_GEN;
    evidence.basis = BASIS_LIMIT;
    evidence.confirms_loss = true;
    evidence.explained_ratio =
        (float)(link_rate /
                limits_get_pcie_rate(gpu->telemetry.link_gen_max, gpu->telemetry.link_width_max));
    return evidence;
}

const char *evidence_get_throttle_name(int64_t reasons) {
    static const struct {
        int64_t bit;
        const char *name;
    } names[] = {{0x40, "a hardware thermal slowdown"},
                 {0x80, "the power brake"},
                 {0x08, "a hardware slowdown"},
                 {0x20, "a software thermal slowdown"},
                 {THROTTLE_POWER_CAP, "its power cap"}};
    for (size_t i = 0; reasons > 0 && i < COUNT_OF(names); i++)
        if (reasons & names[i].bit)
            return names[i].name;
    return nullptr;
}

/* The power cap and a reduced memory clock are normal, so alone they are not reported. */
static struct evidence find_throttling(const struct telemetry *telemetry) {
    const char *name = evidence_get_throttle_name(telemetry->throttle_reasons);
    double memory_ratio =
        telemetry->memory_mhz > 0 ? (double)telemetry->memory_mhz / telemetry->memory_mhz_max : NAN;
    double sm_ratio =
        telemetry->sm_mhz > 0 ? (double)telemetry->sm_mhz / telemetry->sm_mhz_max : NAN;
    if (!name && !(memory_ratio > 0 && memory_ratio < REDUCED_CLOCK_RATIO))
        return (struct evidence){};
    return (struct evidence){
        EVIDENCE_THROTTLING,
        name && telemetry->throttle_reasons & THROTTLE_SLOWDOWNS ? SEVERITY_WARN : SEVERITY_NONE,
        .confirms_loss = true,
        .explained_ratio = (float)fmax(0, fmin(memory_ratio, sm_ratio)),
        .values = {telemetry->sm_mhz, telemetry->sm_mhz_max, telemetry->temperature},
        .seconds = NAN,
        .names = {name ? name : "a reduced memory clock"}};
}

static int32_t get_batch_integer(const struct series *series, enum aux_metric metric,
                                 size_t batch) {
    float value = series_get_aux(series, metric, batch);
    return value >= 0 && value < 1e9f ? (int32_t)value : -1;
}

static struct telemetry get_batch_telemetry(const struct gpu_record *gpu,
                                            const struct series *series, size_t batch) {
    struct telemetry telemetry = gpu->telemetry;
    telemetry.throttle_reasons = series_get_throttle_reasons(series, batch);
    telemetry.sm_mhz = get_batch_integer(series, AUX_SM_MHZ, batch);
    telemetry.memory_mhz = get_batch_integer(series, AUX_MEMORY_MHZ, batch);
    telemetry.temperature = get_batch_integer(series, AUX_TEMPERATURE, batch);
    return telemetry;
}

struct evidence evidence_make_from_soak_batch(const struct gpu_record *gpu,
                                              const struct series *series, size_t batch) {
    struct telemetry telemetry = get_batch_telemetry(gpu, series, batch);
    struct evidence evidence = find_throttling(&telemetry);
    evidence.seconds = series_get_aux(series, AUX_ELAPSED, batch);
    return evidence;
}

/* Every GPU is at its power cap in a soak, so that is a cause only where the clock fell with the
 * rate, and it confirms no loss. */
static struct evidence find_soak_throttling(const struct evaluation *evaluation,
                                            const struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    const struct gpu_record *gpu = &evaluation->survey->gpus[observation->gpu_index];
    const struct gpu_record *previous =
        evaluation_get_baseline_gpu(evaluation, observation->gpu_index);
    struct telemetry telemetry = get_batch_telemetry(gpu, observation->series, observation->batch);
    if (telemetry.throttle_reasons > 0 &&
        !(observation->clock_loss > deviation_get_loss(deviation) / 2))
        telemetry.throttle_reasons &= ~THROTTLE_POWER_CAP;
    struct evidence evidence = find_throttling(&telemetry);
    evidence.confirms_loss = evidence.severity != SEVERITY_NONE;
    double watts =
        soak_get_power_limit(evaluation->survey, observation->series, observation->gpu_index);
    double reference_watts =
        observation->metric == METRIC_SOAK_POWER_LIMITED ? roundf(observation->local.value)
        : deviation->reference.basis == BASIS_BASELINE && previous ? previous->power_limit
                                                                   : NAN;
    return !evidence.confirms_loss && watts + 1 < reference_watts
               ? (struct evidence){EVIDENCE_POWER_LIMIT, .values = {watts, reference_watts}}
               : evidence;
}

bool evidence_is_uncached(double pinned_rate, double pageable_rate) {
    return pinned_rate < UNCACHED_RATIO * pageable_rate;
}

/* Compares the CPU's copies from pinned and from pageable memory, at the largest common size. */
static struct evidence find_uncached_memory(const struct survey *survey, size_t gpu_index) {
    const struct series *pinned = survey_find_series(survey, "host_copy_from_pinned");
    const struct series *pageable =
        pinned ? survey_find_series(survey, "host_copy_pageable") : nullptr;
    for (size_t i = pageable && !pinned->latency && !pageable->latency ? pinned->size_count : 0;
         i--;) {
        size_t k = series_find_size(pageable, pinned->sizes[i]);
        if (k == pageable->size_count || pageable->sizes[k] != pinned->sizes[i] ||
            (double)pinned->sizes[i] < MIN_STEADY_BYTES)
            continue;
        double pinned_rate =
            series_get_median(pinned, series_get_index(pinned, subject_from_gpu(gpu_index), 0, i));
        double pageable_rate = series_get_median(
            pageable, series_get_index(pageable, subject_from_gpu(gpu_index), 0, k));
        if (evidence_is_uncached(pinned_rate, pageable_rate))
            return (struct evidence){EVIDENCE_UNCACHED, SEVERITY_WARN,
                                     .values = {pinned_rate, pageable_rate}};
        if (!isnan(pinned_rate + pageable_rate))
            break;
    }
    return (struct evidence){};
}

bool evidence_has_dispersion(const struct series *series, size_t batch) {
    float threshold = UNSTEADY_RATIO * series_get_quantile(series, batch, QUANTILE_MEDIAN + 1);
    if (!(series_get_quantile(series, batch, 1) < threshold))
        return false;
    size_t slow_count = 0, count = 0;
    for (size_t i = 0; i < series->sample_count; i++) {
        float value = series->values[batch * series->sample_count + i];
        slow_count += value < threshold;
        count += !isnan(value) ? 1u : 0u;
    }
    return (slow_count > MAX_OUTLIER_SAMPLES &&
            (double)slow_count > MAX_OUTLIER_FRACTION * (double)count) ||
           (slow_count > 1 && 3 * slow_count > count);
}

static struct evidence find_dispersion(const struct observation *observation) {
    const struct series *series = observation->series;
    if (!evidence_has_dispersion(series, observation->batch))
        return (struct evidence){};
    return (struct evidence){
        EVIDENCE_DISPERSION,
        .values = {series_get_quantile(series, observation->batch, 1),
                   series_get_quantile(series, observation->batch, QUANTILE_MEDIAN + 1), NAN},
        .names = {"Its samples"}};
}

struct evidence evidence_find(const struct evaluation *evaluation, size_t gpu_index,
                              enum cause cause, const struct deviation *deviation) {
    const struct gpu_record *gpu = &evaluation->survey->gpus[gpu_index];
    const struct telemetry *telemetry = &gpu->telemetry;
    if (cause == CAUSE_LINK_WIDTH || cause == CAUSE_LINK_GEN)
        return find_link_evidence(evaluation, gpu_index, cause, deviation);
    if (cause == CAUSE_THROTTLED)
        return deviation && deviation->observation.series->sustained
                   ? find_soak_throttling(evaluation, deviation)
                   : find_throttling(telemetry);
    if (cause == CAUSE_UNCACHED)
        return find_uncached_memory(evaluation->survey, gpu_index);
    if (cause == CAUSE_UNSTEADY && deviation)
        return find_dispersion(&deviation->observation);
    if (cause == CAUSE_BUSY && telemetry->other_processes > 0)
        return (struct evidence){EVIDENCE_OTHER_PROCESSES, SEVERITY_WARN, .confirms_loss = true,
                                 .values = {telemetry->other_processes}};
    if (cause == CAUSE_REMOTE_NUMA && gpu->remote_memory == 1)
        return (struct evidence){
            EVIDENCE_REMOTE_MEMORY,       SEVERITY_WARN,
            .confirms_loss = true,        .explained_ratio = REMOTE_MEMORY_RATIO,
            .values = {gpu->numa_memory}, .names = {gpu->numa_near}};
    if (cause == CAUSE_REPLAYS && telemetry->replays >= MIN_REPLAYS)
        return (struct evidence){EVIDENCE_REPLAYS, SEVERITY_WARN, .confirms_loss = true,
                                 .values = {(double)telemetry->replays}};
    return cause_catalogue[cause].flags & CAUSE_FLAG_NETWORK
               ? nic_evidence_find(evaluation, gpu_index, cause)
               : (struct evidence){};
}

struct evidence evidence_make_from_deviation(const struct evaluation *evaluation,
                                             const struct deviation *deviation) {
    static const char *const access_names[] = {[PEER_ACCESS_NONE] = "no peer access",
                                               [PEER_ACCESS_PCIE] = "peer access over PCIe",
                                               [PEER_ACCESS_NVLINK] = "NVLink"};
    const struct observation *observation = &deviation->observation;
    const struct gpu_record *gpus = evaluation->survey->gpus;
    float expected = deviation_get_expected(deviation);
    struct evidence evidence = {
        deviation_get_rule(deviation)->evidence_kind, .basis = deviation->reference.basis,
        .values = {observation->value, expected, gpus[observation->gpu_index].nvlinks.count}};
    if (observation->metric == METRIC_SLOT_WIDTH || observation->metric == METRIC_SLOT_GEN) {
        evidence.explained_ratio = observation->metric == METRIC_SLOT_WIDTH
                                       ? observation->value / expected
                                       : exp2f(observation->value - expected);
    } else if (observation->metric == METRIC_NUMA_CAPACITY) {
        evidence.values[2] = observation->target;
        evidence.explained_ratio = observation->value / expected;
        evidence.confirms_loss = evidence.explained_ratio > MIN_DEGRADED_CAPACITY_RATIO;
    } else if (observation->metric == METRIC_PEER_ACCESS) {
        size_t other = deviation->owner == observation->gpu_index ? (size_t)observation->partner
                                                                  : observation->gpu_index;
        int partner_count = (int)inventory_count_partners(&evaluation->inventory, deviation->owner);
        evidence.values[0] = fmax(0, partner_count - deviation->pair_count);
        evidence.values[1] = evidence.values[0] + deviation->pair_count;
        evidence.values[2] = gpu_record_get_number(&gpus[other]);
        evidence.values[3] = deviation->pair_count;
        evidence.names[0] = access_names[(int)observation->value];
        evidence.names[1] = access_names[(int)expected];
    }
    return evidence;
}

/* The path of an unknown mode is unknown, so every cause applies. */
static bool is_on_path(enum cause cause, const struct observation *observation) {
    const struct mode *mode = observation->mode;
    if (rule_table[observation->metric].component != COMPONENT_ADVISORY || cause == CAUSE_BUSY ||
        !mode->name)
        return true;
    if (cause == CAUSE_THROTTLED)
        return mode->path == PATH_DEVICE_MEMORY;
    if (cause == CAUSE_UNCACHED)
        return mode->flags & MODE_HOST_CLOCK && mode_uses_memory(mode, MEMORY_PINNED);
    return mode->path == PATH_HOST_LINK ||
           (cause == CAUSE_REMOTE_NUMA && mode->path == PATH_HOST_MEMORY);
}

struct evidence evidence_explain(const struct evaluation *evaluation,
                                 const struct deviation *deviation,
                                 struct deviation_span neighbors) {
    const struct observation *observation = &deviation->observation;
    const struct rule *rule = deviation_get_rule(deviation);
    const struct gpu_record *gpu = &evaluation->survey->gpus[deviation->owner];
    if (rule->evidence_kind)
        return evidence_make_from_deviation(evaluation, deviation);
    for (int i = 0; observation->metric == METRIC_PCIE_PAIR && i < gpu->path.hop_count; i++)
        if (gpu->path.hops[i].acs == 1)
            return (struct evidence){.kind = EVIDENCE_ACS};
    if (rule->component == COMPONENT_NETWORK && observation->target >= ENDPOINT_OVER_NVLINK)
        return (struct evidence){};
    for (enum cause cause = 0; rule->evidence >> cause; cause++) {
        struct evidence evidence =
            rule->evidence >> cause & 1 && is_on_path(cause, observation)
                ? evidence_find(evaluation, deviation->owner, cause, deviation)
                : (struct evidence){};
        if (evidence.kind)
            return evidence;
    }
    VECTOR_FOR_EACH (neighbor, &neighbors)
        if (neighbor->severity && deviation_get_rule(neighbor)->evidence_kind &&
            rule->evidence >> deviation_get_rule(neighbor)->cause & 1 &&
            neighbor->observation.target == observation->target)
            return evidence_make_from_deviation(evaluation, neighbor);
    return (struct evidence){};
}
