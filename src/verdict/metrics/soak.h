/* Observations of a soak: each component's fade, its rate at the end, and its deepest dip. */
#pragma once

#include "model/soak.h"
#include "verdict/metrics/metrics.h"

/* NVML's clock event reasons. A busy GPU reaches its power cap in normal use; the others are
 * thermal and hardware slowdowns, and the power brake. */
enum : int64_t { THROTTLE_POWER_CAP = 0x04, THROTTLE_SLOWDOWNS = 0x08 | 0x20 | 0x40 | 0x80 };

/* Appends the observations of each GPU that has batches. Their `target` is the soak component. */
void soak_extract_observations(const struct measurement_config *config,
                               observation_vector *observations);

/* A period in which one component's rate was reduced. */
struct soak_drop {
    float rate, reference_rate;
    float start, duration; /* seconds into the soak; and seconds, at least */
    unsigned count;        /* of separate dips */
    size_t batch;          /* the batch that has its telemetry */
    float clock_loss;      /* of the SM clock meanwhile, as a logarithm; NaN if unknown */
};

/* Returns the deepest dip of a GPU, which must have a batch; or else its end against its start. */
struct soak_drop soak_find_drop(const struct series *series, size_t gpu_index,
                                enum soak_component component, bool is_dip);

/* Returns the first of `batches` with a thermal or hardware slowdown, or NO_INDEX. */
size_t soak_find_slowdown(const struct series *series, struct index_span batches);

/* Returns whether a soak of `seconds` ended too cold to be the reference for one of
 * `other_seconds`. */
bool soak_is_too_short(double seconds, double other_seconds);

/* Returns the power limit, in watts, under which a GPU was soaked; NaN if it is unknown. */
float soak_get_power_limit(const struct survey *survey, const struct series *series,
                           size_t gpu_index);
