/* Reads the fields of a specification from GPU records, and parses and checks requirements. */
#include "verdict/specification.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/string_util.h"
#include "model/limits.h"

/* clang-format off */
const struct spec_field_info spec_fields[SPEC_FIELD_COUNT] = {
    [SPEC_GPU_MODEL] = {"gpu_model", "", "the GPU's name, as nvidia-smi prints it", SPEC_GLOB, .is_uniform = true},
    [SPEC_GPU_COUNT] = {"gpu_count", "", "the node's physical GPUs", SPEC_EQUAL, .is_per_node = true, .is_uniform = true},
    [SPEC_DRIVER] = {"driver", "", "the NVIDIA driver's version", SPEC_GLOB, .is_per_node = true},
    [SPEC_VBIOS] = {"vbios", "", "the GPU's firmware version", SPEC_GLOB, .is_uniform = true},
    [SPEC_POWER_LIMIT] = {"power_limit", "W", "the GPU's enforced power limit", SPEC_EQUAL, .is_uniform = true},
    /* The rule table compares the next four within a node type. */
    [SPEC_LINK_GEN] = {"link_gen", "", "the lowest PCIe generation between GPU and host, under load", SPEC_MINIMUM},
    [SPEC_LINK_WIDTH] = {"link_width", "", "the fewest PCIe lanes between GPU and host", SPEC_MINIMUM},
    [SPEC_NIC_RATE] = {"nic_rate", "Gbit/s", "the link rate of the slowest NIC that the GPU uses", SPEC_MINIMUM},
    [SPEC_GPUDIRECT] = {"gpudirect", "", "whether the GPU's NIC uses GPUDirect RDMA", SPEC_BOOLEAN},
    [SPEC_CPU_MODEL] = {"cpu_model", "", "the CPU's name", SPEC_GLOB, .is_per_node = true},
    [SPEC_BIOS] = {"bios", "", "the host's firmware version", SPEC_GLOB, .is_per_node = true, .is_uniform = true},
    [SPEC_KERNEL] = {"kernel", "", "the Linux release", SPEC_GLOB, .is_per_node = true},
};
/* clang-format on */

static struct spec_value make_string_value(const char *string) {
    struct spec_value value;
    STRING_COPY(value.string, string);
    return value;
}

/* Zero, a negative number and NaN mean unknown. */
static struct spec_value make_number_value(double number) {
    struct spec_value value = {};
    if (number > 0)
        snprintf(value.string, sizeof value.string, "%g", number);
    return value;
}

/* ---- Values ---- */

/* MIG slices of one GPU share its PCI address. */
bool specification_is_subject(const struct inventory *inventory, size_t gpu_index,
                              enum spec_field field) {
    const struct gpu_record *gpus = inventory->survey->gpus, *gpu = &gpus[gpu_index];
    if (!inventory_is_gpu(inventory, gpu_index))
        return false;
    if (!spec_fields[field].is_per_node && !*gpu->mig_profile)
        return true;
    FOR_EACH_NODE_GPU (other, inventory, gpu->node_index)
        if (inventory_is_gpu(inventory, other) &&
            (spec_fields[field].is_per_node || !strcmp(gpus[other].pci, gpu->pci)))
            return other == gpu_index;
    return false;
}

/* Returns 0 if the count is unknown: a record without a GPU has its own finding, and a job with a
 * subset of the node's GPUs, or with MIG slices, knows only what the kernel driver lists. */
static int count_physical_gpus(const struct inventory *inventory, const struct gpu_record *gpu) {
    if (gpu->is_partial_allocation || *gpu->mig_profile)
        return gpu->installed_gpu_count;
    int count = 0;
    FOR_EACH_NODE_GPU (other, inventory, gpu->node_index) {
        if (!*inventory->survey->gpus[other].uuid)
            return 0;
        count += specification_is_subject(inventory, other, SPEC_VBIOS);
    }
    return count;
}

/* CUDA appends " MIG 1g.10gb" to the name of a slice. */
static struct spec_value get_gpu_model(const struct gpu_record *gpu) {
    struct spec_value value = make_string_value(gpu->model);
    char *suffix = strstr(value.string, " MIG ");
    if (suffix)
        *suffix = '\0';
    return value;
}

static double get_min_link_value(const struct gpu_record *gpu, enum spec_field field) {
    double minimum = NAN;
    for (size_t i = 0; i < limits_count_host_hops(gpu); i++) {
        struct pcie_hop hop = limits_get_host_hop(gpu, i);
        int value = field == SPEC_LINK_GEN ? hop.gen : hop.width;
        minimum = value > 0 ? fmin(minimum, value) : minimum;
    }
    return minimum;
}

static double get_min_nic_rate(const struct network_path *path) {
    double minimum = NAN;
    for (int i = 0; i < path->nic_count; i++)
        minimum = path->nics[i].rate > 0 ? fmin(minimum, path->nics[i].rate) : minimum;
    return minimum;
}

static const char *get_gpudirect(const struct network_path *path) {
    return path->gpudirect == 1                                     ? "yes"
           : path->gpudirect == 0 || path->transport == NET_SOCKETS ? "no"
                                                                    : "";
}

struct spec_value specification_get_value(const struct inventory *inventory, size_t gpu_index,
                                          enum spec_field field) {
    const struct gpu_record *gpu = &inventory->survey->gpus[gpu_index];
    switch (field) {
    case SPEC_GPU_MODEL:
        return get_gpu_model(gpu);
    case SPEC_GPU_COUNT:
        return make_number_value(count_physical_gpus(inventory, gpu));
    case SPEC_DRIVER:
        return make_string_value(gpu->driver);
    case SPEC_VBIOS:
        return make_string_value(gpu->vbios);
    case SPEC_POWER_LIMIT:
        return make_number_value(round(gpu->power_limit));
    case SPEC_LINK_GEN:
    case SPEC_LINK_WIDTH:
        return make_number_value(get_min_link_value(gpu, field));
    case SPEC_NIC_RATE:
        return make_number_value(get_min_nic_rate(&gpu->network));
    case SPEC_GPUDIRECT:
        return make_string_value(get_gpudirect(&gpu->network));
    case SPEC_CPU_MODEL:
        return make_string_value(gpu->cpu_model);
    case SPEC_BIOS:
        return make_string_value(gpu->bios);
    default:
        return make_string_value(gpu->kernel);
    }
}

/* ---- Requirements ---- */

/* Returns whether `token` is one of the space-delimited `tokens`, in any letter case. */
static bool contains_token(const char *token, const char *tokens) {
    char *delimited = string_format(" %s ", token);
    bool is_found = tokens && !strchr(token, ' ') && strcasestr(tokens, delimited);
    free(delimited);
    return is_found;
}

[[nodiscard]] static bool parse_boolean(const char *input, struct spec_requirement *requirement,
                                        struct error *err) {
    bool is_true = contains_token(input, " yes true on 1 ");
    requirement->value = make_string_value(is_true ? "yes" : "no");
    return is_true || contains_token(input, " no false off 0 ") ||
           error_set(err, "%s must be yes or no, not '%.40s'", spec_fields[requirement->field].name,
                     input);
}

/* Parses [=|>=|<=] NUMBER [UNIT], and the spellings "x16" and "Gen5". */
[[nodiscard]] static bool parse_number(const char *input, struct spec_requirement *requirement,
                                       struct error *err) {
    static const struct {
        const char *prefix, *units;
    } spellings[SPEC_FIELD_COUNT] = {
        [SPEC_GPU_COUNT] = {nullptr, " gpu gpus "},
        [SPEC_POWER_LIMIT] = {nullptr, " w watt watts "},
        [SPEC_LINK_GEN] = {"gen", ""},
        [SPEC_LINK_WIDTH] = {"x", " x lanes "},
        [SPEC_NIC_RATE] = {nullptr, " g gbit gbit/s gbps gb/s gb/sec "}};
    const struct spec_field_info *info = &spec_fields[requirement->field];
    const char *prefix = spellings[requirement->field].prefix, *cursor = input;
    if ((*cursor == '>' || *cursor == '<') && cursor[1] == '=')
        requirement->comparison = *cursor++ == '>' ? SPEC_MINIMUM : SPEC_MAXIMUM;
    else if (*cursor == '=')
        requirement->comparison = SPEC_EQUAL;
    cursor += strspn(cursor, "= ");
    if (prefix && !strncasecmp(cursor, prefix, strlen(prefix)))
        cursor += strlen(prefix);
    cursor += strspn(cursor, " ");
    char *unit = nullptr;
    double number = strtod(cursor, &unit);
    unit += strspn(unit, " ");
    if (!strncmp(unit, "GB", 2) && unit[2] == '/')
        return error_set(err, "%s is in Gbit/s, and '%.40s' may mean bytes", info->name, input);
    requirement->value = make_number_value(number);
    return (isdigit((unsigned char)*cursor) && number > 0 && number < 1e6 &&
            (!*unit || contains_token(unit, spellings[requirement->field].units))) ||
           error_set(err,
                     "%s must be a positive number%s%s, optionally after =, >= or <=, not '%.40s'",
                     info->name, *info->unit ? " of " : "", info->unit, input);
}

[[nodiscard]] static bool parse_field(const char *input, enum spec_field *field,
                                      struct error *err) {
    struct string_table names = {};
    for (*field = 0; *field < SPEC_FIELD_COUNT && strcasecmp(input, spec_fields[*field].name) != 0;
         ++*field)
        string_table_add(&names, spec_fields[*field].name);
    char *list = string_table_join(&names, ", ", SIZE_MAX);
    bool is_known = *field < SPEC_FIELD_COUNT ||
                    error_set(err, "unknown field '%.40s'; choose one of %s", input, list);
    free(list);
    string_table_free(&names);
    return is_known;
}

bool specification_parse(const char *field, const char *value, struct spec_requirement *requirement,
                         struct error *err) {
    if (!parse_field(field, &requirement->field, err))
        return false;
    if (strlen(value) >= SPEC_VALUE_LENGTH_MAX)
        return error_set(err, "the value is longer than %zu bytes", SPEC_VALUE_LENGTH_MAX - 1);
    /* Quotes are optional, since the value is the rest of the line. */
    struct spec_value unquoted = {};
    for (char *end = unquoted.string; *value; value++)
        if (*value != '"' && *value != '\'')
            *end++ = *value;
    requirement->comparison = spec_fields[requirement->field].comparison;
    if (requirement->comparison == SPEC_BOOLEAN)
        return parse_boolean(unquoted.string, requirement, err);
    if (requirement->comparison != SPEC_GLOB)
        return parse_number(unquoted.string, requirement, err);
    requirement->value = unquoted;
    return (*unquoted.string && !strchr("<>=", *unquoted.string)) ||
           error_set(err, "%s takes text with globs, such as 580.*, not '%.40s'",
                     spec_fields[requirement->field].name, unquoted.string);
}

static bool matches_any_glob(struct spec_value globs, const char *value) {
    char *save_pointer = nullptr;
    for (char *glob = strtok_r(globs.string, ",", &save_pointer); glob;
         glob = strtok_r(nullptr, ",", &save_pointer))
        if (fnmatch(glob, value, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

bool specification_is_met(const struct spec_requirement *requirement, const char *value) {
    double number = strtod(value, nullptr), required = strtod(requirement->value.string, nullptr);
    switch (requirement->comparison) {
    case SPEC_EQUAL:
        return number == required;
    case SPEC_MINIMUM:
        return number >= required;
    case SPEC_MAXIMUM:
        return number <= required;
    default:
        return matches_any_glob(requirement->value, value);
    }
}
