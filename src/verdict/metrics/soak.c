/* Finds where each component's rate fell during a soak. */
#include "verdict/metrics/soak.h"

#include "verdict/cohort.h"

/* Without evidence, a dip must last this many seconds to fail: a short stall can come from the
 * host. The host link of a shared host is slow for up to a minute. */
constexpr float MIN_DIP_SECONDS = 10;
constexpr float MIN_LINK_LOSS_SECONDS = 120;
/* Without a dip, a batch's mean can fall to this ratio of the previous one's. */
constexpr float BATCH_VARIATION_RATIO = 0.99f;
constexpr float LINK_BATCH_VARIATION_RATIO = 0.75f;
/* A GPU is assumed to be at its final temperature after this many seconds. */
constexpr double WARM_SECONDS = 300;

size_t soak_find_slowdown(const struct series *series, struct index_span batches) {
    for (size_t i = 0; i < batches.count; i++) {
        int64_t reasons = series_get_throttle_reasons(series, batches.items[i]);
        if (reasons > 0 && reasons & THROTTLE_SLOWDOWNS)
            return batches.items[i];
    }
    return NO_INDEX;
}

bool soak_is_too_short(double seconds, double other_seconds) {
    return seconds < fmin(WARM_SECONDS, other_seconds / 2);
}

float soak_get_power_limit(const struct survey *survey, const struct series *series,
                           size_t gpu_index) {
    struct index_span batches = soak_get_batches(series, gpu_index);
    float limit = batches.count ? series_get_aux(series, AUX_POWER_LIMIT, batches.items[0]) : NAN;
    return isnan(limit) ? (float)survey->gpus[gpu_index].power_limit : limit;
}

/* A fade starts after the last batch whose loss is under a quarter of the final loss. */
static struct soak_drop find_fade(const struct series *series, struct index_span batches,
                                  enum soak_component component) {
    struct index_span start = soak_get_start_batches(series, batches);
    struct index_span end = soak_get_end_batches(series, batches);
    size_t slowdown = soak_find_slowdown(series, end);
    struct soak_drop drop = {.rate = soak_get_median_rate(series, end, component),
                             .reference_rate = soak_get_median_rate(series, start, component),
                             .batch = slowdown != NO_INDEX ? slowdown : end.items[end.count / 2],
                             .clock_loss = logf(soak_get_median_aux(series, start, AUX_SM_MHZ) /
                                                soak_get_end_clock(series, batches))};
    float threshold = drop.reference_rate - (drop.reference_rate - drop.rate) / 4;
    size_t first = batches.count - (end.count + 1) / 2;
    while (first > 0 && soak_get_mean(series, component, batches.items[first - 1]) < threshold)
        first--;
    drop.start = series_get_aux(series, AUX_ELAPSED, batches.items[first]);
    drop.duration = (float)soak_get_duration(series, batches) - drop.start;
    return drop;
}

/* Returns the minimum time that a batch spent in a dip, given its mean and the rate before it. */
static float estimate_dip_seconds(const struct series *series, enum soak_component component,
                                  size_t batch, float previous_rate) {
    float high = previous_rate * (soak_uses_host_link(component) ? LINK_BATCH_VARIATION_RATIO
                                                                 : BATCH_VARIATION_RATIO);
    float low = series_get_aux(series, soak_components[component].lowest, batch);
    float fraction =
        high > low ? (high - soak_get_mean(series, component, batch)) / (high - low) : 0;
    return fminf(1, fmaxf(0, fraction)) * series_get_aux(series, AUX_LENGTH, batch);
}

/* A batch belongs to a dip if its slowest second is more than half as deep as the soak's. Depth
 * counts from the rate at the end, so that a fade is not classified as a dip. */
static struct soak_drop find_dip(const struct series *series, struct index_span batches,
                                 enum soak_component component) {
    const struct soak_component_info *info = &soak_components[component];
    size_t min_batch = soak_find_min_batch(series, batches, info->lowest);
    float end_rate = soak_get_median_rate(series, soak_get_end_batches(series, batches), component);
    float start_rate =
        soak_get_median_rate(series, soak_get_start_batches(series, batches), component);
    /* The median is itself low if a dip fills half of the soak. A link can also gain at the end,
     * when a GPU that shared it has stopped. */
    struct soak_drop drop = {
        .rate = series_get_aux(series, info->lowest, min_batch),
        .reference_rate =
            fmaxf(soak_uses_host_link(component) ? fminf(start_rate, end_rate) : end_rate,
                  soak_get_median_rate(series, batches, component)),
        .batch = min_batch,
        .clock_loss = logf(fmaxf(soak_get_median_aux(series, batches, AUX_SM_MHZ),
                                 soak_get_end_clock(series, batches)) /
                           series_get_aux(series, AUX_SM_MHZ, min_batch))};
    float threshold = (drop.rate + fmaxf(drop.rate, end_rate)) / 2,
          previous_rate = drop.reference_rate;
    bool was_in_dip = false;
    for (const size_t *batch = batches.items; batch < batches.items + batches.count; batch++) {
        bool is_in_dip = series_get_aux(series, info->lowest, *batch) <= threshold;
        if (is_in_dip && !drop.count)
            drop.start = series_get_aux(series, info->lowest_at, *batch);
        drop.count += is_in_dip && !was_in_dip;
        if (is_in_dip)
            drop.duration += estimate_dip_seconds(series, component, *batch, previous_rate);
        else
            previous_rate = fminf(drop.reference_rate, soak_get_mean(series, component, *batch));
        was_in_dip = is_in_dip;
    }
    return drop;
}

struct soak_drop soak_find_drop(const struct series *series, size_t gpu_index,
                                enum soak_component component, bool is_dip) {
    return (is_dip ? find_dip : find_fade)(series, soak_get_batches(series, gpu_index), component);
}

/* The statistics of a GPU type's soaks, which are the reference for each GPU. */
struct soak_context {
    const struct measurement_config *config;
    observation_vector *observations;
    double max_duration;
    struct cohort_stats *power_limits, *clocks; /* [the id of a GPU's `memory` cohort] */
};

static struct observation *add_drop(const struct soak_context *context, enum metric metric,
                                    size_t gpu_index, enum soak_component component,
                                    const struct soak_drop *drop) {
    const struct measurement_config *config = context->config;
    const struct inventory *inventory = config->inventory;
    float watts = soak_get_power_limit(inventory->survey, config->series, gpu_index);
    int32_t cohort = inventory_get_cohort(
        inventory, 'W', inventory->gpus[gpu_index].memory,
        metric * SOAK_COMPONENT_COUNT + component,
        metric != METRIC_SOAK_POWER_LIMITED && watts > 0 ? lroundf(fminf(watts, 1e9f)) : 0);
    struct observation observation =
        metrics_make_observation(config, metric, gpu_index, drop->batch, drop->rate, cohort);
    observation.target = (int32_t)component;
    observation.clock_loss = drop->clock_loss;
    if (soak_is_too_short(
            soak_get_duration(config->series, soak_get_batches(config->series, gpu_index)),
            context->max_duration))
        observation.control_log_rate = NAN;
    return VECTOR_PUSH(context->observations, observation);
}

static void extract_drop(const struct soak_context *context, size_t gpu_index,
                         enum soak_component component, const struct soak_drop *drop, bool is_dip) {
    bool is_link = soak_uses_host_link(component), is_brief = drop->duration < MIN_DIP_SECONDS;
    enum metric metric = !is_link   ? is_dip ? METRIC_SOAK_DIP : METRIC_SOAK_FADE
                         : is_brief ? METRIC_SOAK_LINK_STALL
                         : is_dip   ? METRIC_SOAK_LINK_DIP
                                    : METRIC_SOAK_LINK_FADE;
    if (!(drop->rate > 0 && drop->reference_rate > 0) ||
        (metric == METRIC_SOAK_LINK_STALL && !is_dip))
        return;
    struct observation *observation = add_drop(context, metric, gpu_index, component, drop);
    observation->local =
        (struct prior){drop->reference_rate,
                       is_link ? drop->duration <= MIN_LINK_LOSS_SECONDS : is_dip && is_brief};
    /* A power cap explains a loss up to the clock reduction. A GPU that reports no throttle reasons
     * may be at its cap, up to the smallest reported loss. */
    int64_t reasons = series_get_throttle_reasons(context->config->series, drop->batch);
    if (!is_link && reasons < 0)
        observation->max_shared_loss = -logf(rule_table[METRIC_SOAK_FADE].warn_ratio);
    else if (!is_link && reasons & THROTTLE_POWER_CAP && !(reasons & THROTTLE_SLOWDOWNS))
        observation->max_shared_loss = fmaxf(0, drop->clock_loss);
}

static void extract_final_rate(const struct soak_context *context, size_t gpu_index,
                               enum soak_component component, struct soak_drop end) {
    const struct inventory *inventory = context->config->inventory;
    const struct series *series = context->config->series;
    const struct gpu_cohorts *cohorts = &inventory->gpus[gpu_index];
    const struct cohort_stats *limits = &context->power_limits[cohorts->memory];
    float clock = soak_get_end_clock(series, soak_get_batches(series, gpu_index));
    end.clock_loss = fmaxf(end.clock_loss, context->clocks[cohorts->memory].upper - logf(clock));
    struct observation *final_rate =
        add_drop(context, METRIC_SOAK_LEVEL, gpu_index, component, &end);
    final_rate->slot_cohort =
        inventory_get_cohort(inventory, 't', final_rate->cohort, cohorts->slot, 0);
    final_rate->is_full_size = component == SOAK_MEMORY;
    /* Where power limits differ, the GPUs with the highest are the reference for the others. */
    if (limits->top_count < limits->count) {
        bool is_reduced =
            logf(soak_get_power_limit(inventory->survey, series, gpu_index)) < limits->top;
        final_rate = add_drop(context, METRIC_SOAK_POWER_LIMITED, gpu_index, component, &end);
        final_rate->max_severity = is_reduced ? SEVERITY_WARN : SEVERITY_NONE;
        final_rate->control_log_rate = is_reduced ? NAN : final_rate->control_log_rate;
        final_rate->local.value = expf(limits->top);
    }
}

/* Ranks that share a GPU split its throughput unpredictably. */
static bool is_comparable(const struct measurement_config *config, size_t gpu_index) {
    return inventory_is_gpu(config->inventory, gpu_index) &&
           soak_get_batches(config->series, gpu_index).count &&
           config->inventory->survey->gpus[gpu_index].sharing_rank_count <= 1;
}

static struct cohort_stats *fit_by_gpu_type(const struct measurement_config *config,
                                            bool of_clocks) {
    const struct inventory *inventory = config->inventory;
    observation_vector values = {};
    for (size_t i = 0; i < config->series->gpu_count; i++) {
        float value = !is_comparable(config, i) ? NAN
                      : of_clocks
                          ? soak_get_end_clock(config->series, soak_get_batches(config->series, i))
                          : soak_get_power_limit(inventory->survey, config->series, i);
        /* This needs only a metric whose noise model excludes no outliers. */
        if (value > 0)
            VECTOR_PUSH(&values, metrics_make_observation(config, METRIC_ADVISORY_GPU, i, 0, value,
                                                          inventory->gpus[i].memory));
    }
    struct cohort_stats *stats = cohort_fit(&values, inventory->cohort_ids->count);
    VECTOR_FREE(&values);
    return stats;
}

void soak_extract_observations(const struct measurement_config *config,
                               observation_vector *observations) {
    const struct series *series = config->series;
    struct soak_context context = {config, observations, 0, fit_by_gpu_type(config, false),
                                   fit_by_gpu_type(config, true)};
    for (size_t i = 0; i < series->gpu_count; i++)
        context.max_duration =
            fmax(context.max_duration, soak_get_duration(series, soak_get_batches(series, i)));
    for (size_t i = 0; i < series->gpu_count; i++)
        for (enum soak_component component = 0;
             is_comparable(config, i) && component < SOAK_COMPONENT_COUNT; component++) {
            struct soak_drop fade = soak_find_drop(series, i, component, false);
            struct soak_drop dip = soak_find_drop(series, i, component, true);
            extract_drop(&context, i, component, &fade, false);
            extract_drop(&context, i, component, &dip, true);
            if (!soak_uses_host_link(component) && fade.rate > 0)
                extract_final_rate(&context, i, component, fade);
        }
    free(context.power_limits);
    free(context.clocks);
}
