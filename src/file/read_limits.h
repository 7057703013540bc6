/* The limits on what a survey file may hold, as stated in docs/format.md. */
#pragma once

#include <stddef.h>

constexpr size_t READ_GPUS_MAX = 1000000;
constexpr size_t READ_MODES_MAX = 1024;
constexpr size_t READ_SIZES_MAX = 4096;
constexpr size_t READ_SAMPLES_MAX = 10000000;
constexpr size_t READ_TARGETS_MAX = 4096;
constexpr size_t READ_REASONS_MAX = 10000000;
constexpr size_t READ_ATTRIBUTES_MAX = 1024;
constexpr size_t READ_RULES_MAX = 10000;
constexpr size_t READ_RUNS_MAX = 100000000;

/* Memory for a measurement's status, reason, quantiles and other derived values. */
constexpr size_t BYTES_PER_MEASUREMENT = 80;
