/* The properties of a node that a `require` rule or a comparison with its node type can check. */
#pragma once

#include "base/error.h"
#include "verdict/inventory.h"

enum spec_field : uint8_t {
    SPEC_GPU_MODEL,
    SPEC_GPU_COUNT,
    SPEC_DRIVER,
    SPEC_VBIOS,
    SPEC_POWER_LIMIT,
    SPEC_LINK_GEN,
    SPEC_LINK_WIDTH,
    SPEC_NIC_RATE,
    SPEC_GPUDIRECT,
    SPEC_CPU_MODEL,
    SPEC_BIOS,
    SPEC_KERNEL,
    SPEC_FIELD_COUNT
};

enum spec_comparison : uint8_t { SPEC_GLOB, SPEC_BOOLEAN, SPEC_EQUAL, SPEC_MINIMUM, SPEC_MAXIMUM };

struct spec_field_info {
    const char *name, *unit, *meaning;
    enum spec_comparison comparison; /* of a rule without an operator */
    bool is_per_node;                /* else each GPU has its own value */
    bool is_uniform;                 /* within a node type, so that a difference warns */
};
extern const struct spec_field_info spec_fields[SPEC_FIELD_COUNT];

constexpr size_t SPEC_VALUE_LENGTH_MAX = 256;

/* A field's value as it is printed: a string, "yes", "no" or a number. Empty if unknown. */
struct spec_value {
    char string[SPEC_VALUE_LENGTH_MAX];
};

struct spec_requirement {
    enum spec_field field;
    enum spec_comparison comparison;
    struct spec_value value; /* for SPEC_GLOB, comma-separated alternatives */
};

/* Parses the FIELD and VALUE of a `require` rule. The error names the invalid one. */
[[nodiscard]] bool specification_parse(const char *field, const char *value,
                                       struct spec_requirement *requirement, struct error *err);

/* Returns a field's value for a GPU, or for its node. */
struct spec_value specification_get_value(const struct inventory *inventory, size_t gpu_index,
                                          enum spec_field field);

/* Returns whether `value`, which must be known, satisfies the requirement. */
bool specification_is_met(const struct spec_requirement *requirement, const char *value);

/* Returns whether a record is the one to check for a field: the first of its physical GPU, or for a
 * field of the node the first of its node. */
bool specification_is_subject(const struct inventory *inventory, size_t gpu_index,
                              enum spec_field field);
