/* A soak (burn-in) is one measurement for each GPU, which loads memory, arithmetic units and host
 * link at once.
 *
 * Its later batches are consecutive time intervals. Each has the mean rate of every component, the
 * rate of its slowest second, and telemetry. Their number is bounded, however long the soak is. The
 * first batch aggregates them, and has values only if the soak finished. */
#pragma once

#include "base/string_util.h"
#include "model/gpu_partition.h"

enum { SOAK_BATCHES_MAX = 300 };

enum soak_component { SOAK_MEMORY, SOAK_ARITHMETIC, SOAK_H2D, SOAK_D2H, SOAK_COMPONENT_COUNT };

struct soak_component_info {
    const char *key, *label, *units;
    double scale;         /* bytes or operations per second that equal 1 of `units` */
    enum aux_metric mean; /* AUX_COUNT for the memory, whose mean is the batch's sample */
    enum aux_metric lowest, lowest_at;
};
extern const struct soak_component_info soak_components[SOAK_COMPONENT_COUNT];

static inline bool soak_uses_host_link(enum soak_component component) {
    return component == SOAK_H2D || component == SOAK_D2H;
}

/* The maximum number of batches for each GPU of a survey with `gpu_count` GPUs. */
unsigned soak_get_max_batches(size_t gpu_count);

struct soak_schedule {
    double seconds; /* a whole number */
    unsigned batches;
};
struct soak_schedule soak_schedule_make(double seconds, size_t gpu_count);
/* The end of `batch` in whole seconds from the start. Early batches are short, to resolve the
 * warm-up. */
double soak_get_batch_end(struct soak_schedule schedule, unsigned batch);

/* A batch outside a series. */
struct soak_batch {
    float memory_rate;
    double start_time; /* s since 1970 */
    float aux_metrics[AUX_COUNT];
};
void soak_batch_set_mean(struct soak_batch *batch, enum soak_component component, float rate);
void soak_store(struct series *series, size_t batch_index, const struct soak_batch *batch);

/* nullptr if the survey has none. */
const struct series *soak_find(const struct survey *survey);
float soak_get_mean(const struct series *series, enum soak_component component, size_t batch);

/* Gives each batch that lacks AUX_POWER_LIMIT the power limit in its GPU's record, if both are of
 * the same run. */
void soak_set_power_limits(const struct survey *survey, struct series *series);
/* Sets the series' `timeline`, as survey_summarize does. */
void soak_sort_batches(struct series *series);
/* The indices of a GPU's later batches, in order of time. */
static inline struct index_span soak_get_batches(const struct series *series, size_t gpu_index) {
    return gpu_partition_get(&(struct gpu_partition){series->timeline, series->timeline_first},
                             gpu_index);
}

/* Seconds from the start of the soak to the end of `batches`; 0 if that is empty. */
double soak_get_duration(const struct series *series, struct index_span batches);

/* Aggregates `batches`, which must not be empty: time-weighted means, the slowest seconds, the
 * maximum temperatures, and the telemetry of the batch with the lowest SM clock. */
struct soak_batch soak_aggregate_batches(const struct series *series, struct index_span batches);

/* The batches of a soak's first 20 s, or of its first fifth if that is less; and those of its last
 * fifth. Each has at least one, if there is any. */
struct index_span soak_get_start_batches(const struct series *series, struct index_span batches);
struct index_span soak_get_end_batches(const struct series *series, struct index_span batches);
/* The first batch with the minimum of `metric`. `batches` must not be empty. */
size_t soak_find_min_batch(const struct series *series, struct index_span batches,
                           enum aux_metric metric);
/* Medians over `batches`; NaN if none has a value. */
float soak_get_median_rate(const struct series *series, struct index_span batches,
                           enum soak_component component);
float soak_get_median_aux(const struct series *series, struct index_span batches,
                          enum aux_metric metric);
/* The median SM clock in MHz in the last fifth of a GPU's batches. */
float soak_get_end_clock(const struct series *series, struct index_span batches);

/* "40 s", "5 min 20 s", "3 h 12 min". */
struct short_string soak_format_duration(double seconds);
