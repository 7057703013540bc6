/* Observations are built one configuration at a time, so memory does not grow with the modes. */
#include "verdict/reference.h"

#include <string.h>

#include "verdict/cohort.h"
#include "verdict/grade.h"
#include "verdict/metrics/counts.h"
#include "verdict/metrics/numa.h"
#include "verdict/metrics/soak.h"
#include "verdict/metrics/transfer.h"
#include "verdict/metrics/within_node.h"

/* Nanoseconds that starting a transfer can take. */
constexpr float STARTUP_NS = 15e3f;
/* The smallest loss against a baseline that is reported when a whole cohort shares it. */
constexpr float MIN_SHARED_LOSS = 0.03f;
/* The largest loss that new software or firmware explains. */
constexpr float MAX_SOFTWARE_LOSS = 0.08f;

static bool has_basis(enum metric metric, enum basis basis) {
    return rule_table[metric].bases & 1u << basis;
}

static void mark_evaluated(struct evaluation *evaluation, const struct observation *observation,
                           enum metric metric) {
    evaluation->gpus[observation->gpu_index].evaluated |=
        (unsigned)rule_can_fail(&rule_table[metric]) << rule_table[metric].component;
}

static void extract_observations(const struct measurement_config *config,
                                 observation_vector *observations) {
    const struct series *series = config->series;
    observations->count = 0;
    if (!series)
        counts_extract_observations(config, observations);
    else if (series->sustained)
        soak_extract_observations(config, observations);
    else if (series->target_kind == TARGET_NONE || series->target_kind == TARGET_PEER)
        transfer_extract_observations(config, observations);
    else if (config->mode->flags & MODE_WITHIN_NODE)
        within_node_extract(config, observations);
    else if (config->mode->name)
        (series->target_kind == TARGET_ROUND ? endpoint_extract
                                             : numa_extract_observations)(config, observations);
}

/* ---- The site's floor, and the theoretical peak ---- */

/* Returns the loss from `typical` at which a rate is under that ratio of the peak. */
static float get_limit_loss(const struct observation *observation, float typical, float ratio) {
    float rate = ratio * observation->limit.value, bytes = observation->transfer_bytes;
    return !(ratio > 0) ? INFINITY
                        : typical - logf(bytes > 0 ? bytes / (bytes / rate + STARTUP_NS) : rate);
}

struct reference reference_make_from_limit(const struct observation *observation) {
    auto ratios = &rule_table[observation->limit_metric].limit_ratios;
    if (!(observation->limit.value > 0 && ratios->typical > 0))
        return (struct reference){};
    float typical = logf(ratios->typical * observation->limit.value);
    return (struct reference){
        .basis = BASIS_LIMIT,
        .max_severity = observation->limit.only_warns ? SEVERITY_WARN : observation->max_severity,
        .typical = typical,
        .upper = typical,
        .warn_loss = get_limit_loss(observation, typical, ratios->warn),
        .fail_loss = get_limit_loss(observation, typical, ratios->fail)};
}

/* A floor replaces the theoretical peak. */
static void compare_with_bounds(struct evaluation *evaluation,
                                const struct observation *observation, float floor) {
    struct reference reference = {};
    if (!(floor > 0) && has_basis(observation->limit_metric, BASIS_LIMIT)) {
        reference = reference_make_from_limit(observation);
    } else if (floor > 0 && has_basis(observation->metric, BASIS_FLOOR) &&
               observation->is_full_size) {
        float typical = logf(floor / observation->scale);
        reference =
            (struct reference){BASIS_FLOOR, SEVERITY_FAIL, .typical = typical, .upper = typical};
    }
    if (!reference.basis)
        return;
    mark_evaluated(evaluation, observation, observation->limit_metric);
    grade_observation(evaluation, observation, reference, SCOPE_GPU);
}

/* ---- The cohort ---- */

static void store_expected(float **expected, const struct observation *observation,
                           float log_rate) {
    const struct series *series = observation->series;
    size_t count = series->batch_capacity, index = observation->batch;
    if (series->target_kind == TARGET_ROUND) {
        count = series->gpu_count * DIRECTION_COUNT;
        index = observation->target < DIRECTION_COUNT
                    ? observation->gpu_index * DIRECTION_COUNT + (size_t)observation->target
                    : NO_INDEX;
    } else if (series->sustained) {
        index = observation->metric == METRIC_SOAK_LEVEL && observation->target == SOAK_MEMORY
                    ? observation->gpu_index * series_count_gpu_measurements(series)
                    : NO_INDEX;
    }
    if (index == NO_INDEX || rule_table[observation->metric].evidence_kind)
        return;
    *expected = *expected ? *expected : alloc_nans(count);
    (*expected)[index] = observation_from_log_rate(series, log_rate) * observation->scale;
}

/* A slot that is slower on all nodes may be so by design, but a gross loss that its hardware does
 * not account for is still reported, as one warning, unless the limit fails it. */
static void compare_slot(struct evaluation *evaluation, const struct observation *observation,
                         const struct reference *slot, const struct cohort_stats *cohort) {
    const struct rule *rule = &rule_table[observation->metric];
    if (!(rule->limit_ratios.fail > 0 && observation->limit.value > 0) ||
        slot->typical < logf(rule->limit_ratios.fail * observation->limit.value) ||
        observation->partner >= 0 ||
        slot->typical - cohort->upper >= logf(fminf(GROSS_LOSS_RATIO, rule->noise->outlier_ratio)))
        return;
    struct reference reference =
        cohort_make_reference(observation, BASIS_COHORT, cohort->upper, cohort, cohort->count);
    reference.count = (uint32_t)cohort->count;
    reference.is_upper = true;
    reference.max_severity = reference.max_severity ? SEVERITY_WARN : SEVERITY_NONE;
    grade_observation(evaluation, observation, reference, SCOPE_FLEET);
}

static void compare_with_cohort(struct evaluation *evaluation,
                                const observation_vector *observations, size_t series_index) {
    struct cohort_stats *stats = cohort_fit(observations, evaluation->cohort_ids.count);
    VECTOR_FOR_EACH (observation, observations) {
        struct reference reference = has_basis(observation->metric, BASIS_COHORT)
                                         ? cohort_get_reference(stats, observation, true)
                                         : (struct reference){};
        if (!reference.basis)
            continue;
        /* The GPUs of one node may all have the same fault. */
        const struct cohort_stats *cohort = &stats[observation->cohort];
        if (cohort->node_count > 1 &&
            cohort->count >= rule_table[observation->metric].min_cohort_size)
            mark_evaluated(evaluation, observation, observation->metric);
        grade_observation(evaluation, observation, reference, SCOPE_GPU);
        compare_slot(evaluation, observation, &reference, cohort);
        if (observation->series)
            store_expected(&evaluation->expected[series_index], observation, reference.typical);
    }
    free(stats);
}

/* ---- Earlier values: a local reference, or the baseline ---- */

/* Returns an observation of the change from `previous_log_rate`, for fitting its cohort's changes.
 * A gain, as after a repair, is not a reference for the others. */
static struct observation make_change(const struct observation *observation,
                                      float previous_log_rate) {
    struct observation change = *observation;
    change.log_rate -= previous_log_rate;
    change.control_log_rate = isnan(change.control_log_rate) ? NAN : fminf(change.log_rate, 0);
    change.slot_cohort = -1;
    change.limit.value = 0;
    return change;
}

static bool has_local_reference(const struct observation *observation) {
    return observation->local.value > 0 && has_basis(observation->metric, BASIS_LOCAL);
}

static void compare_with_local(struct evaluation *evaluation,
                               const observation_vector *observations) {
    observation_vector changes = {};
    VECTOR_FOR_EACH (observation, observations)
        if (has_local_reference(observation))
            VECTOR_PUSH(&changes, make_change(observation, logf(observation->local.value)));
    if (!changes.count)
        return;
    struct cohort_stats *stats = cohort_fit(&changes, evaluation->cohort_ids.count);
    VECTOR_FOR_EACH (observation, observations) {
        if (!has_local_reference(observation))
            continue;
        const struct cohort_stats *cohort = &stats[observation->cohort];
        struct reference reference = cohort_make_reference(
            observation, BASIS_LOCAL, logf(observation->local.value), cohort, 1);
        float shared_loss = cohort->count ? fmaxf(0, -cohort->median) : INFINITY;
        shared_loss = fminf(shared_loss, observation->max_shared_loss);
        reference.warn_loss += shared_loss;
        reference.fail_loss += shared_loss;
        reference.upper -= shared_loss;
        if (observation->local.only_warns && reference.max_severity)
            reference.max_severity = SEVERITY_WARN;
        mark_evaluated(evaluation, observation, observation->metric);
        grade_observation(evaluation, observation, reference, SCOPE_GPU);
    }
    free(stats);
    VECTOR_FREE(&changes);
}

/* The baseline's observations of one configuration. */
struct baseline_observations {
    observation_vector all;
    size_t *first_numbers; /* [the baseline's GPU]: 1 + the index of its first, or 0 */
};

static double get_soak_seconds(const struct observation *observation) {
    return soak_get_duration(observation->series,
                             soak_get_batches(observation->series, observation->gpu_index));
}

/* A transfer's metric may have changed with its link; the other extractors give each subject
 * several. */
static bool have_same_conditions(const struct observation *current,
                                 const struct observation *previous) {
    const struct series *series = current->series;
    if (!series)
        return current->metric == previous->metric;
    if (series->sustained)
        return current->metric == previous->metric &&
               !soak_is_too_short(get_soak_seconds(previous), get_soak_seconds(current));
    if (series->target_kind == TARGET_NUMA_NODE)
        return current->cohort == previous->cohort;
    return !current->is_contended || current->slot_cohort == previous->slot_cohort;
}

/* Returns the same subject's observation in the baseline, or nullptr. */
static const struct observation *find_previous(const struct evaluation *evaluation,
                                               const struct baseline_observations *baseline,
                                               const struct observation *current) {
    const struct gpu_match *matches = evaluation->match.gpus, *match = &matches[current->gpu_index];
    if (!match->kind || (current->partner >= 0 && !matches[current->partner].kind))
        return nullptr;
    int32_t partner = current->partner < 0 ? -1 : (int32_t)matches[current->partner].baseline_index;
    for (size_t number = baseline->first_numbers[match->baseline_index];
         number && number <= baseline->all.count &&
         baseline->all.items[number - 1].gpu_index == match->baseline_index;
         number++) {
        const struct observation *previous = &baseline->all.items[number - 1];
        if (previous->partner == partner && previous->target == current->target &&
            have_same_conditions(current, previous))
            return previous;
    }
    return nullptr;
}

/* A repaired GPU increases the contention on its node. The subject's loss is therefore limited to
 * the loss of its `control_log_rate`. */
static float get_previous_log_rate(const struct observation *current,
                                   const struct observation *previous) {
    float control_loss = previous->control_log_rate - current->control_log_rate;
    return control_loss < MIN_LOSS ? fminf(previous->log_rate, current->log_rate + control_loss)
                                   : previous->log_rate;
}

/* Reports the loss that a cohort's fastest members also have, under its first observation, and
 * returns it. For a few nodes, this applies only to a small loss after a software change. */
static float grade_shared_loss(struct evaluation *evaluation, const struct observation *observation,
                               const struct cohort_stats *changes) {
    const struct rule *rule = &rule_table[observation->metric];
    struct version_change versions[MAX_VERSION_CHANGES];
    float loss = fmaxf(0, -changes->upper);
    bool is_software =
        loss < -log1pf(-MAX_SOFTWARE_LOSS) &&
        evaluation_list_version_changes(evaluation, observation->gpu_index, versions);
    bool is_fleet = changes->node_count >= MIN_FLEET_NODES && !evaluation->match.is_partial;
    if (rule->evidence_kind || (loss > 0 && !is_fleet && !is_software))
        return 0;
    struct reference reference = cohort_make_reference(
        observation, BASIS_BASELINE, observation->log_rate - changes->median,
        &(struct cohort_stats){}, observation->is_contended ? changes->node_count : changes->count);
    reference.upper = observation->log_rate - changes->upper;
    reference.fail_loss += reference.typical - reference.upper;
    reference.warn_loss =
        loss > MIN_LOSS / 2 ? reference.warn_loss - (MIN_LOSS - MIN_SHARED_LOSS) : INFINITY;
    reference.max_severity = is_software ? SEVERITY_WARN : reference.max_severity;
    grade_observation(evaluation, observation, reference, SCOPE_FLEET);
    return loss > MIN_LOSS / 2 ? loss : 0;
}

/* A power limit that has been reduced since is no fault of the hardware. */
static bool has_reduced_power_limit(const struct evaluation *evaluation,
                                    const struct observation *current,
                                    const struct observation *previous) {
    return current->series && current->series->sustained &&
           soak_get_power_limit(evaluation->survey, current->series, current->gpu_index) + 1 <
               soak_get_power_limit(evaluation->baseline, previous->series, previous->gpu_index);
}

/* Each subject is compared with its previous value, minus the cohort-wide loss. */
static void compare_with_previous(struct evaluation *evaluation,
                                  const observation_vector *observations,
                                  const struct observation *const *previous) {
    observation_vector changes = {};
    for (size_t i = 0; i < observations->count; i++)
        if (previous[i])
            VECTOR_PUSH(&changes,
                        make_change(&observations->items[i],
                                    get_previous_log_rate(&observations->items[i], previous[i])));
    struct cohort_stats *stats = cohort_fit(&changes, evaluation->cohort_ids.count);
    float *shared_losses = alloc_nans(evaluation->cohort_ids.count);
    for (size_t i = 0; i < observations->count; i++) {
        if (!previous[i])
            continue;
        struct observation observation = observations->items[i];
        const struct cohort_stats *cohort = &stats[observation.cohort];
        if (has_reduced_power_limit(evaluation, &observation, previous[i]))
            observation.max_severity = SEVERITY_WARN;
        if (isnan(shared_losses[observation.cohort]))
            shared_losses[observation.cohort] = grade_shared_loss(evaluation, &observation, cohort);
        /* Drift that a node's GPUs have in common does not show as dispersion among them. */
        size_t count =
            rule_table[observation.metric].noise->is_steady ? cohort->count : cohort->node_count;
        struct reference reference = cohort_make_reference(
            &observation, BASIS_BASELINE,
            get_previous_log_rate(&observation, previous[i]) - shared_losses[observation.cohort],
            cohort, count ? count : 1);
        reference.is_same_slot = true;
        reference.is_same_gpu = evaluation->match.gpus[observation.gpu_index].kind == MATCH_UUID;
        mark_evaluated(evaluation, &observation, observation.metric);
        grade_observation(evaluation, &observation, reference, SCOPE_GPU);
    }
    free(shared_losses);
    free(stats);
    VECTOR_FREE(&changes);
}

/* A subject that the baseline lacks is compared with the baseline's cohort. Returns whether any
 * observation was compared. */
static bool compare_with_baseline(struct evaluation *evaluation,
                                  const observation_vector *observations,
                                  const struct measurement_config *config) {
    struct baseline_observations baseline = {
        .first_numbers = alloc_zeroed(evaluation->baseline->gpu_count, sizeof(size_t))};
    extract_observations(config, &baseline.all);
    for (size_t number = baseline.all.count; number; number--)
        baseline.first_numbers[baseline.all.items[number - 1].gpu_index] = number;
    const struct observation **previous = alloc_zeroed(observations->count, sizeof *previous);
    struct cohort_stats *stats = nullptr;
    bool is_compared = false;
    for (size_t i = 0; i < observations->count; i++) {
        const struct observation *observation = &observations->items[i];
        if (!has_basis(observation->metric, BASIS_BASELINE))
            continue;
        previous[i] = find_previous(evaluation, &baseline, observation);
        is_compared |= previous[i] != nullptr;
        if (previous[i] || !observation->series || observation->series->sustained)
            continue;
        stats = stats ? stats : cohort_fit(&baseline.all, evaluation->cohort_ids.count);
        struct reference reference = cohort_get_reference(stats, observation, false);
        if (!reference.basis)
            continue;
        reference.basis = BASIS_BASELINE;
        is_compared = true;
        mark_evaluated(evaluation, observation, observation->metric);
        grade_observation(evaluation, observation, reference, SCOPE_GPU);
    }
    compare_with_previous(evaluation, observations, previous);
    free(stats);
    free(previous);
    free(baseline.first_numbers);
    VECTOR_FREE(&baseline.all);
    return is_compared;
}

/* ---- Iteration over configurations ---- */

/* Returns the baseline's series of the same mode and settings, or nullptr. */
static const struct series *find_baseline_series(const struct evaluation *evaluation,
                                                 const struct series *series) {
    const struct series *previous =
        evaluation->baseline ? survey_find_series(evaluation->baseline, series->name) : nullptr;
    if (!previous || previous->target_kind != series->target_kind ||
        previous->latency != series->latency || previous->sustained != series->sustained)
        return nullptr;
    const char *passes = survey_get_attribute(evaluation->survey, "passes");
    const char *previous_passes = survey_get_attribute(evaluation->baseline, "passes");
    return *passes && *previous_passes && strcmp(passes, previous_passes) != 0 &&
                   mode_depends_on_passes(metrics_find_mode(series))
               ? nullptr
               : previous;
}

/* Sets the phase and size of `previous`; returns false if its series lacks those of `config`. */
static bool find_baseline_config(const struct measurement_config *config,
                                 struct measurement_config *previous) {
    uint64_t bytes = config->series->sizes[config->size];
    int phase = config->series->target_kind
                    ? 0
                    : series_find_phase(previous->series, config->series->phases[config->phase]);
    previous->phase = (size_t)phase;
    previous->size = series_find_size(previous->series, bytes);
    return phase >= 0 && previous->size < previous->series->size_count &&
           previous->series->sizes[previous->size] == bytes;
}

static void compare_within_survey(struct evaluation *evaluation,
                                  const observation_vector *observations, size_t series_index,
                                  size_t phase) {
    VECTOR_FOR_EACH (observation, observations) {
        const struct rule *rule = &rule_table[observation->metric];
        struct gpu_state *state = &evaluation->gpus[observation->gpu_index];
        const struct mode *mode = observation->mode;
        state->measured |= (unsigned)rule_can_fail(rule) << rule->component;
        if (observation->series && mode->path == PATH_HOST_LINK &&
            !(mode->flags & (MODE_HOST_CLOCK | MODE_LATENCY)))
            state->max_link_rate =
                fmaxf(state->max_link_rate, observation->value * observation->scale);
        float floor = observation->series
                          ? site_rules_get_floor(&evaluation->site_rules,
                                                 (size_t)observation->node_index, series_index)
                          : 0;
        if (phase == 0 || !(floor > 0))
            compare_with_bounds(evaluation, observation, floor);
    }
    compare_with_cohort(evaluation, observations, series_index);
    compare_with_local(evaluation, observations);
}

static void compare_series(struct evaluation *evaluation, size_t series_index,
                           observation_vector *observations) {
    const struct series *series = evaluation->survey->series[series_index];
    const struct series *previous_series = find_baseline_series(evaluation, series);
    float *values = metrics_get_best_values(series);
    float *previous_values = previous_series ? metrics_get_best_values(previous_series) : nullptr;
    struct measurement_config config = {&evaluation->inventory, series, metrics_find_mode(series),
                                        .values = values};
    struct measurement_config previous = {&evaluation->baseline_inventory, previous_series,
                                          config.mode, .values = previous_values};
    for (config.phase = 0; config.phase < series->phase_count; config.phase++)
        for (config.size = 0; config.size < series->size_count; config.size++) {
            extract_observations(&config, observations);
            compare_within_survey(evaluation, observations, series_index, config.phase);
            bool takes_baseline = false;
            VECTOR_FOR_EACH (observation, observations)
                takes_baseline |= has_basis(observation->metric, BASIS_BASELINE);
            if (!evaluation->baseline || !takes_baseline)
                continue;
            bool is_compared = previous_series && find_baseline_config(&config, &previous) &&
                               compare_with_baseline(evaluation, observations, &previous);
            string_table_add(is_compared ? &evaluation->compared_modes
                                         : &evaluation->uncompared_modes,
                             series->name);
        }
    free(values);
    free(previous_values);
}

void reference_compare_observations(struct evaluation *evaluation) {
    observation_vector observations = {};
    for (size_t i = 0; i < evaluation->survey->series_count; i++)
        compare_series(evaluation, i, &observations);
    extract_observations(&(struct measurement_config){.inventory = &evaluation->inventory},
                         &observations);
    compare_within_survey(evaluation, &observations, NO_INDEX, 0);
    if (evaluation->baseline)
        compare_with_baseline(
            evaluation, &observations,
            &(struct measurement_config){.inventory = &evaluation->baseline_inventory});
    VECTOR_FREE(&observations);
    grade_finish_deviations(evaluation);
}
