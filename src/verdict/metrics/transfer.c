/* Chooses each transfer's metric, cohort and theoretical peak. */
#include "verdict/metrics/transfer.h"

#include <string.h>

#include "model/limits.h"

/* The distance between a normal distribution's quartiles, in standard deviations. */
constexpr float INTERQUARTILE_DEVIATIONS = 1.349f;
/* A transfer that takes fewer nanoseconds at the theoretical peak mostly shows its start-up cost.
 */
constexpr float MIN_LIMIT_DURATION_NS = 50e3f;

bool transfer_is_hardware_limited(const struct series *series, const struct mode *mode,
                                  size_t measurement) {
    return mode->flags & MODE_LIMITED && series->status[measurement] == STATUS_OK &&
           (double)series->sizes[measurement % series->size_count] >= MIN_STEADY_BYTES &&
           !(mode->path == PATH_DEVICE_MEMORY && limits_may_be_cached(mode, series, measurement)) &&
           metrics_is_full_size(series, mode, measurement);
}

/* An unknown mode with a single phase is assumed to be uncontended. */
static bool is_contended(const struct measurement_config *config) {
    const struct mode *mode = config->mode;
    if (mode->path == PATH_DEVICE_MEMORY || mode->path == PATH_PEER_LINK)
        return mode->flags & MODE_FAN;
    return mode->path == PATH_HOST_MEMORY || (config->series->phases[config->phase] != PHASE_SOLO &&
                                              (mode->name || config->series->phase_count > 1));
}

/* Other jobs' MIG slices may be using the link, so its limit applies only if it has trained down.
 */
static bool may_share_link(const struct gpu_record *gpu) {
    const struct telemetry *link = &gpu->telemetry;
    return (*gpu->mig_profile || strstr(gpu->model, "MIG")) &&
           link->link_width >= link->link_width_max && link->link_gen >= link->link_gen_max;
}

/* These set the cohorts, and `limit_metric` to the metric of a hardware-limited measurement. They
 * return false for a measurement that is comparable with none. */
static bool classify_pair(const struct measurement_config *config,
                          struct observation *observation) {
    const struct pair_cohorts *pair =
        inventory_get_pair(config->inventory, config->series, observation->batch);
    if (!pair)
        return false;
    observation->partner = pair->partner;
    observation->cohort = pair->cohort;
    observation->slot_cohort = pair->slot_cohort;
    observation->has_known_layout = pair->has_link_count;
    observation->metric = METRIC_ADVISORY_PAIR;
    bool is_copy = config->mode->flags & MODE_AT_LIMIT;
    observation->limit_metric = pair->has_link_count
                                    ? is_copy ? METRIC_NVLINK_COPY : METRIC_NVLINK_KERNEL
                                : pair->link == LINK_NVLINK ? METRIC_NVLINK_UNCOUNTED
                                                            : METRIC_PCIE_PAIR;
    if (!is_copy && !pair->has_link_count)
        observation->limit.value = 0;
    return true;
}

static bool classify_gpu(const struct measurement_config *config, struct observation *observation) {
    const struct inventory *inventory = config->inventory;
    const struct gpu_cohorts *cohorts = &inventory->gpus[observation->gpu_index];
    const struct gpu_record *gpu = &inventory->survey->gpus[observation->gpu_index];
    const struct mode *mode = config->mode;
    bool is_copy = mode->flags & MODE_AT_LIMIT, contended = is_contended(config);
    observation->metric = mode->flags & MODE_FAN          ? METRIC_PEER_FAN
                          : mode->flags & MODE_HOST_CLOCK ? METRIC_ADVISORY_CPU
                                                          : METRIC_ADVISORY_GPU;
    if (mode->path == PATH_DEVICE_MEMORY) {
        observation->cohort = cohorts->memory;
        observation->limit_metric = gpu->memory_peak < MIN_HBM_PEAK ? METRIC_GDDR : METRIC_HBM;
        if (gpu->host_link == LINK_SAME_CHIP) /* the CPU uses some of the memory bandwidth */
            observation->limit.value = 0;
        return true;
    }
    observation->is_contended = contended;
    observation->cohort = contended ? cohorts->host : cohorts->link;
    observation->slot_cohort = contended ? cohorts->host_slot : cohorts->link_slot;
    observation->limit_metric = contended
                                    ? is_copy ? METRIC_CONTENDED_COPY : METRIC_CONTENDED_KERNEL
                                : is_copy ? METRIC_HOST_COPY
                                          : METRIC_HOST_KERNEL;
    if (may_share_link(gpu))
        observation->limit.value = 0;
    /* A node's only GPU is measured once, and stored under both phases. */
    bool is_duplicate =
        config->phase && gpu_partition_get(&inventory->nodes, (size_t)gpu->node_index).count == 1;
    return !is_duplicate && (!contended || gpu->status == STATUS_OK);
}

static bool classify_transfer(const struct measurement_config *config,
                              struct observation *observation) {
    const struct series *series = config->series;
    const struct mode *mode = config->mode;
    size_t measurement = observation->batch;
    /* Ranks that share a GPU split its bandwidth unpredictably. */
    if (config->inventory->survey->gpus[observation->gpu_index].sharing_rank_count > 1 &&
        (series->phases[config->phase] == PHASE_TOGETHER || mode->path == PATH_PEER_LINK))
        return false;
    observation->limit.value = series_get_aux(series, AUX_LIMIT, measurement);
    if (!(series->target_kind ? classify_pair : classify_gpu)(config, observation))
        return false;
    observation->is_full_size = metrics_is_full_size(series, mode, measurement);
    if (transfer_is_hardware_limited(series, mode, measurement))
        observation->metric = observation->limit_metric;
    else if (!(mode->flags & MODE_AT_LIMIT) || !observation->is_full_size ||
             !(observation->transfer_bytes / observation->limit.value >= MIN_LIMIT_DURATION_NS))
        observation->limit_metric = observation->metric;
    return true;
}

/* A faulty GPU leaves more of a common uplink's bandwidth to its neighbors, but cannot raise the
 * total. */
static void set_node_totals(const struct survey *survey, observation_vector *observations) {
    float *totals = alloc_zeroed(survey->node_count, sizeof *totals);
    VECTOR_FOR_EACH (observation, observations)
        totals[observation->node_index] += observation->value;
    VECTOR_FOR_EACH (observation, observations)
        observation->control_log_rate =
            observation_to_log_rate(observation->series, totals[observation->node_index]);
    free(totals);
}

void transfer_extract_observations(const struct measurement_config *config,
                                   observation_vector *observations) {
    const struct series *series = config->series;
    float bytes =
        series->latency ? 0 : (float)series->sizes[config->size] * (float)config->mode->counted;
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++) {
        for (size_t target = 0;
             inventory_is_gpu(config->inventory, gpu_index) && target < series->target_count;
             target++) {
            size_t measurement = series_get_index(series, (struct subject){gpu_index, target},
                                                  config->phase, config->size);
            if (isnan(config->values[measurement]))
                continue;
            struct observation observation = metrics_make_observation(
                config, METRIC_NONE, gpu_index, measurement, config->values[measurement], -1);
            observation.transfer_bytes = bytes;
            observation.relative_spread =
                (series_get_quantile(series, measurement, QUANTILE_MEDIAN + 1) -
                 series_get_quantile(series, measurement, QUANTILE_MEDIAN - 1)) /
                INTERQUARTILE_DEVIATIONS / series_get_median(series, measurement);
            if (classify_transfer(config, &observation))
                VECTOR_PUSH(observations, observation);
        }
    }
    if (is_contended(config) && !series->latency && config->mode->path != PATH_PEER_LINK)
        set_node_totals(config->inventory->survey, observations);
}
