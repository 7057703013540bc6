/* Fits each cohort. Interference and faults only lower a rate, so the fastest observations anchor
 * the fit, and outliers far below them set neither the reference nor its margin. */
#include "verdict/cohort.h"

constexpr float MAD_TO_DEVIATION = 1.4826f;
/* The fraction of a cohort whose rate counts as attainable for all. */
constexpr double UPPER_FRACTION = 0.1;
/* Rates on a shared host are multimodal, with little dispersion in each cluster. If more than this
 * fraction of a cohort is in a lower cluster, the distance to it counts as dispersion. */
constexpr double TAIL_FRACTION = 0.15;
/* Small-sample correction: dispersion is multiplied by 1 + SMALL_SAMPLE_FACTOR / cohort_size. */
constexpr float SMALL_SAMPLE_FACTOR = 8;
/* Timers and launches add about this many nanoseconds of jitter to a sample. */
constexpr float JITTER_NS = 2000;
/* A count that this fraction of a slot's nodes lack is lower by design. */
constexpr double DESIGN_FRACTION = 0.34;
constexpr float COUNT_TOLERANCE = 1e-4f;

/* Returns the value that sorting would put at `rank`, by Hoare's selection. Reorders `values`. */
static float select_rank(float *values, size_t count, size_t rank) {
    ptrdiff_t low = 0, high = (ptrdiff_t)count - 1, target = (ptrdiff_t)rank;
    while (low < high) {
        float pivot = values[target];
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot)
                i++;
            while (pivot < values[j])
                j--;
            if (i <= j) {
                float swapped = values[i];
                values[i++] = values[j];
                values[j--] = swapped;
            }
        }
        if (j < target)
            low = i;
        if (target < i)
            high = j;
    }
    return values[rank];
}

static float select_upper(float *values, size_t count) {
    return select_rank(values, count, count - 1 - (size_t)(UPPER_FRACTION * (double)count));
}

static float find_max(const float *values, size_t count) {
    float max = -INFINITY;
    for (size_t i = 0; i < count; i++)
        max = values[i] > max ? values[i] : max;
    return max;
}

/* The observations of one cohort or slot, and a scratch value for each. */
struct members {
    const struct observation **items;
    size_t count;
    float *scratch;
};

static bool is_implausible(const struct observation *observation) {
    return observation->limit.value > 0 &&
           observation->value > IMPLAUSIBLE_RATIO * observation->limit.value;
}

/* Moves the observations that may set the reference to the front, and returns their number. A
 * minority that exceeds the theoretical peak has different hardware than its telemetry reports. */
static size_t partition_eligible(struct members members) {
    size_t implausible_count = 0, count = 0;
    for (size_t i = 0; i < members.count; i++)
        implausible_count += is_implausible(members.items[i]);
    for (size_t i = 0; i < members.count; i++) {
        const struct observation *observation = members.items[i];
        if (isnan(observation->control_log_rate) ||
            (2 * implausible_count < members.count && is_implausible(observation)))
            continue;
        members.items[i] = members.items[count];
        members.items[count++] = observation;
    }
    return count;
}

static float find_control(struct members members, float log_rate) {
    size_t i = 0;
    while (members.items[i]->log_rate != log_rate)
        i++;
    return members.items[i]->control_log_rate;
}

/* The anchor is the fastest tenth or, if even those have a gross loss, the fastest one. */
static void set_cutoffs(struct cohort_stats *stats, struct members members, float outlier_ratio) {
    for (size_t i = 0; i < members.count; i++)
        members.scratch[i] = members.items[i]->log_rate;
    float upper = select_upper(members.scratch, members.count);
    float top = find_max(members.scratch, members.count);
    float anchor = upper - top < logf(fminf(GROSS_LOSS_RATIO, outlier_ratio)) ? top : upper;
    stats->cutoff = anchor + logf(outlier_ratio);
    stats->control_cutoff = find_control(members, anchor) - MIN_LOSS;
}

static bool is_outlier(const struct cohort_stats *stats, const struct observation *observation) {
    return observation->log_rate < stats->cutoff &&
           observation->control_log_rate < stats->control_cutoff;
}

static void fit_center(struct cohort_stats *stats, struct members members, bool is_slot_cohort) {
    const struct noise_model *noise = rule_table[members.items[0]->metric].noise;
    stats->cutoff = -INFINITY;
    if (noise->outlier_ratio > 0 && (is_slot_cohort || !noise->varies_by_slot))
        set_cutoffs(stats, members, noise->outlier_ratio);
    size_t count = 0;
    for (size_t i = 0; i < members.count; i++)
        if (!is_outlier(stats, members.items[i]))
            members.scratch[count++] = members.items[i]->log_rate;
    /* With an even count the median is the higher central value, so half of a cohort may be faulty.
     */
    stats->median = select_rank(members.scratch, count, count / 2);
    stats->upper = select_upper(members.scratch, count);
    stats->top = find_max(members.scratch, count);
    stats->control = find_control(members, stats->median);
    for (size_t i = 0; i < count; i++)
        stats->top_count += members.scratch[i] == stats->top;
}

static const struct cohort_stats *find_known_slot(const struct cohort_stats *stats,
                                                  const struct observation *observation) {
    size_t min_nodes =
        observation->is_contended ? 2 : rule_table[observation->metric].min_slot_nodes;
    return observation->slot_cohort >= 0 && stats[observation->slot_cohort].node_count >= min_nodes
               ? &stats[observation->slot_cohort]
               : nullptr;
}

/* Returns the slot's statistics where it differs from its cohort by design; else the cohort's. */
static const struct cohort_stats *find_center(const struct cohort_stats *stats,
                                              const struct observation *observation) {
    const struct cohort_stats *cohort = &stats[observation->cohort];
    const struct cohort_stats *slot = find_known_slot(stats, observation);
    return slot && fabsf(slot->median - cohort->median) > MIN_LOSS ? slot : cohort;
}

static void fit_dispersion(struct cohort_stats *stats, struct members members) {
    struct cohort_stats *cohort = &stats[members.items[0]->cohort];
    float *offsets = members.scratch;
    size_t count = 0;
    for (size_t i = 0; i < members.count; i++) {
        const struct cohort_stats *center = find_center(stats, members.items[i]);
        float offset = members.items[i]->log_rate - center->median;
        /* A slot that differs by design is excluded from the upper reference of the other slots. */
        if (!is_outlier(center, members.items[i]))
            offsets[count++] = center == cohort ? offset : -fabsf(offset);
    }
    if (!count)
        return;
    cohort->headroom = select_upper(offsets, count);
    cohort->tail = -select_rank(offsets, count, (size_t)ceil(TAIL_FRACTION * (double)(count - 1)));
    for (size_t i = 0; i < count; i++)
        offsets[i] = fabsf(offsets[i]);
    cohort->deviation = MAD_TO_DEVIATION * select_rank(offsets, count, (count - 1) / 2);
    if (!rule_table[members.items[0]->metric].noise->is_shared_link || members.count <= 2)
        return;
    /* On a shared host, the dispersion between runs is about the median dispersion between samples.
     */
    for (size_t i = 0; i < members.count; i++)
        members.scratch[i] = members.items[i]->relative_spread;
    cohort->sample_spread = select_rank(members.scratch, members.count, members.count / 2);
}

struct cohort_stats *cohort_fit(const observation_vector *observations, size_t id_count) {
    struct cohort_stats *stats = alloc_zeroed(id_count, sizeof *stats);
    struct members *bins = alloc_zeroed(id_count, sizeof *bins);
    const struct observation **sorted = alloc_zeroed(2 * observations->count, sizeof *sorted);
    float *scratch = alloc_zeroed(observations->count, sizeof *scratch);
    VECTOR_FOR_EACH (observation, observations) {
        stats[observation->cohort].count++;
        if (observation->slot_cohort >= 0)
            stats[observation->slot_cohort].count++;
    }
    for (size_t id = 0, start = 0; id < id_count; start += stats[id++].count)
        bins[id] = (struct members){sorted + start, 0, scratch};
    VECTOR_FOR_EACH (observation, observations) {
        const int32_t ids[] = {observation->cohort, observation->slot_cohort};
        for (size_t i = 0; i < COUNT_OF(ids) && ids[i] >= 0; i++) {
            struct members *bin = &bins[ids[i]];
            stats[ids[i]].node_count +=
                !bin->count || bin->items[bin->count - 1]->node_index != observation->node_index;
            bin->items[bin->count++] = observation;
        }
    }
    for (size_t id = 0; id < id_count; id++) {
        bins[id].count = partition_eligible(bins[id]);
        stats[id].count = bins[id].count;
        stats[id].node_count = bins[id].count ? stats[id].node_count : 0;
        if (bins[id].count)
            fit_center(&stats[id], bins[id], bins[id].items[0]->cohort != (int32_t)id);
    }
    for (size_t id = 0; id < id_count; id++)
        if (bins[id].count && bins[id].items[0]->cohort == (int32_t)id)
            fit_dispersion(stats, bins[id]);
    free(scratch);
    free(sorted);
    free(bins);
    return stats;
}

static float compute_margin(const struct observation *observation,
                            const struct cohort_stats *cohort, size_t count) {
    const struct rule *rule = &rule_table[observation->metric];
    const struct noise_model *noise = rule->noise;
    if (noise->is_exact)
        return COUNT_TOLERANCE;
    float small_cohort_loss =
        fminf(noise->small_cohort_max_loss, noise->small_cohort_loss / (float)count);
    /* A lower rate that coincides with another driver is not noise. */
    float dispersion = noise->is_steady || observation->has_minority_driver
                           ? cohort->deviation
                           : fmaxf(cohort->deviation, cohort->tail);
    dispersion =
        fmaxf(dispersion * (1 + SMALL_SAMPLE_FACTOR / (float)count), cohort->sample_spread);
    float margin = fmaxf(-logf(fminf(rule->warn_ratio, 1 - small_cohort_loss)),
                         fminf(-logf(noise->max_margin_ratio), noise->deviations * dispersion));
    return observation->transfer_bytes > 0
               ? fmaxf(margin, log1pf(JITTER_NS * observation->value / observation->transfer_bytes))
               : margin;
}

struct reference cohort_make_reference(const struct observation *observation, enum basis basis,
                                       float typical, const struct cohort_stats *cohort,
                                       size_t count) {
    float margin = compute_margin(observation, cohort, count);
    return (struct reference){.basis = basis,
                              .max_severity = observation->max_severity,
                              .typical = typical,
                              .upper = typical,
                              .warn_loss = margin,
                              .fail_loss =
                                  fmaxf(margin, -logf(rule_table[observation->metric].fail_ratio))};
}

/* A count fails where at least half of the cohort has more. Under a rule with `min_slot_nodes`, a
 * lower count that many nodes have is their design. */
static struct reference get_count_reference(const struct cohort_stats *cohort,
                                            const struct observation *observation) {
    struct reference reference =
        cohort_make_reference(observation, BASIS_COHORT, cohort->top, cohort, cohort->count);
    size_t lower_count = cohort->count - cohort->top_count;
    size_t min_nodes = rule_table[observation->metric].min_slot_nodes;
    bool is_majority = lower_count > cohort->top_count;
    bool is_common =
        lower_count >= min_nodes && (double)lower_count >= DESIGN_FRACTION * (double)cohort->count;
    if (min_nodes && (is_majority || is_common))
        return (struct reference){};
    reference.max_severity = is_majority ? SEVERITY_WARN : reference.max_severity;
    return reference;
}

struct reference cohort_get_reference(const struct cohort_stats *stats,
                                      const struct observation *observation, bool is_member) {
    const struct noise_model *noise = rule_table[observation->metric].noise;
    const struct cohort_stats *cohort = &stats[observation->cohort];
    const struct cohort_stats *center = find_center(stats, observation);
    const struct cohort_stats *known_slot = find_known_slot(stats, observation);
    size_t member_count = is_member && !isnan(observation->control_log_rate);
    size_t slot_count = observation->slot_cohort < 0 ? 0 : stats[observation->slot_cohort].count;
    /* The GPUs of one node are not independent observations of what they share. */
    size_t count = observation->is_contended ? slot_count : cohort->count;
    if (count <= member_count)
        return (struct reference){};
    if (noise->is_exact)
        return get_count_reference(cohort, observation);

    struct reference reference =
        cohort_make_reference(observation, BASIS_COHORT, center->median, cohort, count);
    reference.count = (uint32_t)center->count;
    reference.is_same_slot = slot_count > member_count;
    reference.upper =
        fmaxf(center->median + cohort->headroom, known_slot ? known_slot->upper : -INFINITY);
    if (!is_implausible(observation) && observation->limit.value > 0) {
        /* A cohort that exceeds this GPU's theoretical peak has different hardware, and is no
         * reference. */
        float log_limit = logf(IMPLAUSIBLE_RATIO * observation->limit.value);
        if (reference.typical > log_limit)
            return (struct reference){};
        reference.upper = center->top > log_limit ? reference.typical : reference.upper;
    }
    reference.is_upper =
        center->cutoff > -INFINITY && center->median == center->top && center->count > 2;
    if (noise->is_steady && reference.upper - reference.typical > reference.warn_loss) {
        reference.typical = reference.upper;
        reference.is_upper = true;
    }
    if (noise->is_shared_link)
        reference.fail_loss -= reference.upper - reference.typical;
    /* Of two subjects, either may be the outlier, so `control_log_rate` must show the loss too. */
    if (count <= 2 && observation->control_log_rate != observation->log_rate &&
        center->control - observation->control_log_rate < MIN_LOSS)
        reference.max_severity = SEVERITY_NONE;
    return reference;
}
