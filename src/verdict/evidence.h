/* Finds the evidence for a cause in a GPU's telemetry and samples. */
#pragma once

#include "verdict/evaluation.h"

/* Returns a GPU's evidence of one cause; its kind is EVIDENCE_NONE if there is none. `deviation` is
 * the loss to explain, or nullptr. */
struct evidence evidence_find(const struct evaluation *evaluation, size_t gpu_index,
                              enum cause cause, const struct deviation *deviation);

/* Returns the first evidence that can explain a deviation. `neighbors` are the deviations of its
 * component on its node. */
struct evidence evidence_explain(const struct evaluation *evaluation,
                                 const struct deviation *deviation,
                                 struct deviation_span neighbors);

/* Converts a deviation of a count or a capacity to evidence. */
struct evidence evidence_make_from_deviation(const struct evaluation *evaluation,
                                             const struct deviation *deviation);

/* Returns evidence of a thermal or hardware slowdown in one batch of a GPU's soak. */
struct evidence evidence_make_from_soak_batch(const struct gpu_record *gpu,
                                              const struct series *series, size_t batch);

/* Returns the most severe of NVML's clock event reasons as a phrase, or nullptr. */
const char *evidence_get_throttle_name(int64_t reasons);

/* Returns whether the CPU's rates of reading pinned and pageable memory show the first uncached. */
bool evidence_is_uncached(double pinned_rate, double pageable_rate);

/* Samples, or two measurements, under this ratio of each other are unsteady. A healthy batch's
 * lower quartile was at worst 0.77 of its upper one. */
#define UNSTEADY_RATIO 0.75f

/* Returns whether more than a few samples of a batch are far under its upper quartile. */
bool evidence_has_dispersion(const struct series *series, size_t batch);

/* For CAUSE_LINK_WIDTH or CAUSE_LINK_GEN: a link below the card's capability whose port is hidden,
 * which may be by design. */
struct evidence evidence_find_hidden_port(const struct gpu_record *gpu, enum cause cause);
