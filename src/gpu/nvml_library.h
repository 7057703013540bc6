/* NVML, loaded at run time, and the open GPU's handle in it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "gpu/nvml_calls.h"

extern nvmlDevice_t nvml_device;

/* Loads NVML and sets nvml_device to the GPU at the address `pci`. If that fails, every later call
 * fails too. */
void nvml_open(const char *pci);

/* The address of an NVML function, or nullptr if the library or the function is missing. */
[[nodiscard]] void *nvml_find_symbol(const char *name);

/* Calls an NVML function, and evaluates to whether it exists and succeeded. */
#define NVML(function, ...)                                                                        \
    (nvml_find_symbol(#function) &&                                                                \
     ((typeof(function) *)nvml_find_symbol(#function))(__VA_ARGS__) == NVML_SUCCESS)

/* The output of a function whose last parameter is an `unsigned *`, or -1 on failure. */
#define NVML_NUMBER(function, ...)                                                                 \
    __extension__({                                                                                \
        unsigned number_ = 0;                                                                      \
        NVML(function, __VA_ARGS__, &number_) ? (int64_t)number_ : -1;                             \
    })

/* The value of an NVML_FI_DEV field, or -1 if unsupported. `link` is the index for a per-link
 * field, else 0. */
int64_t nvml_read_field(unsigned field, unsigned link);

/* The sum of the supported ones of `count` fields, read in one call; -1 if none is supported. */
int64_t nvml_sum_fields(const unsigned *fields, size_t count, unsigned link);

/* Adds the increase of a cumulative counter since `*previous_value` to `*growth`. Both are -1
 * before the first read. A `current_value` that is negative or lower, which a failed field can
 * cause, is ignored. */
void nvml_update_counter(int64_t current_value, int64_t *previous_value, int64_t *growth);
