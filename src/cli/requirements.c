/* Parses drain reasons into typed requirements, and compares a survey with them. */
#include "cli/requirements.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/string_util.h"
#include "cli/values.h"
#include "model/network.h"

/* One pair of nodes cannot identify which endpoint is slow. */
constexpr size_t NETWORK_NODES_MIN = 3;

static const char TOKEN_CHARACTERS[] = "abcdefghijklmnopqrstuvwxyz0123456789_";

/* The requirements of each cause, for drain reasons that name no mode or requirement list. */
static const struct {
    const char *token, *mode;
    unsigned counters;
    bool needs_network;
} cause_requirements[] = {
    {"fade", .mode = "soak"},
    {"dip", .mode = "soak"},
    {"host_memory", .mode = "numa_memory"},
    {"socket_link", .mode = "numa_h2d"},
    {"xid", .counters = COUNTER_XID},
    {"ecc", .counters = COUNTER_ECC},
    {"remap", .counters = COUNTER_REMAP},
    {"nic_down", .needs_network = true},
    {"nic_link", .needs_network = true},
    {"nic_errors", .needs_network = true},
    {"no_gpudirect", .needs_network = true},
    {"net_slow", .needs_network = true},
};

static struct test_strength *require_mode(struct requirements *requirements,
                                          const struct mode *mode) {
    requirements->needs_network |= mode->path == PATH_NETWORK && !(mode->flags & MODE_WITHIN_NODE);
    VECTOR_FOR_EACH (test, &requirements->tests)
        if (test->mode == mode->name)
            return test;
    return VECTOR_PUSH(&requirements->tests, (struct test_strength){.mode = mode->name});
}

/* Parses " at SIZE", which ends a list item or precedes " gave". Returns 0 if `suffix` starts with
 * anything else. */
static uint64_t parse_size_suffix(const char *suffix) {
    char size[32] = "";
    struct request request = {};
    sscanf(suffix, " at %31[^,;:([]", size);
    char *verb = strstr(size, " gave");
    if (verb)
        *verb = '\0';
    return values_parse_sizes(size, &request, &(struct error){}) && request.size_count == 1
               ? request.sizes[0]
               : 0;
}

/* Parses " for SECONDS s". Returns 0 if `suffix` starts with anything else. */
static double parse_duration_suffix(const char *suffix) {
    char digits[8] = "";
    int length = 0;
    sscanf(suffix, " for %7[0-9] s%n", digits, &length);
    return length ? fmin(strtod(digits, nullptr), DURATION_MAX) : 0;
}

/* `suffix` is the rest of the reason after `token`. */
static void parse_token(const char *token, const char *suffix, struct requirements *requirements) {
    const struct mode *mode = mode_find(token);
    if (mode) {
        struct test_strength *test = require_mode(requirements, mode);
        uint64_t size = parse_size_suffix(suffix);
        if (mode->flags & MODE_SOAK)
            test->duration_s = fmax(test->duration_s, parse_duration_suffix(suffix));
        else if (size > test->size_bytes)
            test->size_bytes = size;
    }
    for (size_t i = 0; i < COUNT_OF(cause_requirements); i++) {
        if (strcmp(token, cause_requirements[i].token) != 0)
            continue;
        if (cause_requirements[i].mode)
            require_mode(requirements, mode_find(cause_requirements[i].mode));
        requirements->counters |= cause_requirements[i].counters;
        requirements->needs_network |= cause_requirements[i].needs_network;
    }
}

/* Returns a lower-case copy in which each run of white space is one space. The caller frees it. */
static char *normalize_reason(const char *reason) {
    char *normalized = alloc_zeroed(strlen(reason) + 1, 1), *end = normalized;
    for (; *reason; reason++)
        if (!isspace((unsigned char)*reason))
            *end++ = (char)tolower((unsigned char)*reason);
        else if (end > normalized && end[-1] != ' ')
            *end++ = ' ';
    return normalized;
}

void requirements_parse_reason(const char *reason, struct requirements *requirements) {
    char *normalized = normalize_reason(reason);
    for (const char *cursor = normalized; *(cursor += strcspn(cursor, TOKEN_CHARACTERS));) {
        int length = (int)strspn(cursor, TOKEN_CHARACTERS);
        char *token = string_format("%.*s", length, cursor);
        cursor += length;
        parse_token(token, cursor, requirements);
        free(token);
    }
    requirements->needs_rules |= strstr(normalized, "violates 'require ") != nullptr;
    const char *list = strstr(normalized, "recheck needs ");
    requirements->needs_other_nodes |= list && strstr(list, "other nodes");
    /* If Xid events were read, so were all other counters that the GPU has. */
    requirements->counters |= list && strstr(list, "health counters") ? COUNTER_XID : 0;
    requirements->needs_network |= strstr(normalized, "the network") ||
                                   strstr(normalized, "sockets on") ||
                                   strstr(normalized, "unreachable on");
    free(normalized);
}

void requirements_free(struct requirements *requirements) {
    VECTOR_FREE(&requirements->tests);
}

/* The size at which a survey tests `test`: the mode's default, unless more is required. */
static uint64_t get_test_size(const struct test_strength *test) {
    uint64_t default_size = mode_get_full_size(mode_find(test->mode));
    return test->size_bytes > default_size ? test->size_bytes : default_size;
}

void requirements_print_run_options(FILE *out, const struct requirements *requirements) {
    bool has_soak = false, has_custom_size = false;
    VECTOR_FOR_EACH (test, &requirements->tests) {
        const struct mode *mode = mode_find(test->mode);
        has_custom_size |= test->size_bytes > mode_get_full_size(mode);
        if (!(mode->flags & MODE_SOAK))
            continue;
        has_soak = true;
        fputs("--profile=soak\n", out);
        if (test->duration_s > 0)
            fprintf(out, "--duration=%.0f\n", test->duration_s);
    }
    if (!has_custom_size) {
        fputs(has_soak ? "--modes=all\n" : "", out);
        return;
    }
    /* --sizes applies to every mode, and a large size may not fit the unrelated ones. */
    fputs(requirements->needs_network ? "--modes=net_send\n" : "", out);
    VECTOR_FOR_EACH (test, &requirements->tests) {
        fprintf(out, "--modes=%s\n", test->mode);
        if (!(mode_find(test->mode)->flags & MODE_FIXED_SIZE))
            fprintf(out, "--sizes=%" PRIu64 "\n", get_test_size(test));
    }
}

static bool is_gpu_of_node(const struct recheck_inputs *inputs, size_t gpu_index) {
    const struct gpu_record *gpu = &inputs->survey->gpus[gpu_index];
    return *gpu->uuid && !strcmp(gpu->node, inputs->node);
}

static bool has_coverage_gap(const struct survey *survey, const char *component) {
    for (size_t i = 0; i < survey->coverage_gap_count; i++)
        if (!strcmp(survey->coverage_gaps[i].component, component))
            return true;
    return false;
}

/* Returns the weakest result of the node's GPUs in a mode. GPUs to which the mode does not apply
 * are ignored, and so are the sizes of GPUs with less memory, whose defaults are smaller. */
static enum strength_deficit find_node_deficit(const struct recheck_inputs *inputs,
                                               struct test_strength required) {
    const struct survey *survey = inputs->survey;
    const struct series *series = survey_find_series(survey, required.mode);
    int64_t max_memory_bytes = 0;
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (is_gpu_of_node(inputs, i) && survey->gpus[i].memory_bytes > max_memory_bytes)
            max_memory_bytes = survey->gpus[i].memory_bytes;
    bool has_result = false;
    for (size_t i = 0; series && i < survey->gpu_count; i++) {
        if (!is_gpu_of_node(inputs, i))
            continue;
        enum strength_deficit deficit =
            history_find_deficit(history_get_strength(survey, series, i), required);
        bool is_exempt =
            (deficit == DEFICIT_MODE && !series->sustained) ||
            (deficit == DEFICIT_SIZE && survey->gpus[i].memory_bytes < max_memory_bytes);
        if (deficit && !is_exempt)
            return deficit;
        has_result |= !deficit;
    }
    return has_result ? DEFICIT_NONE : DEFICIT_MODE;
}

[[nodiscard]] static bool is_test_met(const struct recheck_inputs *inputs,
                                      struct test_strength required, struct error *deficit) {
    unsigned flags = mode_find(required.mode)->flags;
    enum strength_deficit kind = find_node_deficit(inputs, required);
    if (kind && flags & MODE_SOAK)
        return required.duration_s > 0
                   ? error_set(deficit, "it needs a soak: add --profile soak --duration %.0f",
                               required.duration_s)
                   : error_set(deficit, "it needs a soak: add --profile soak");
    if (kind == DEFICIT_SIZE)
        return error_set(deficit, "%s was not measured at %s or more; add that size to --sizes",
                         required.mode, string_format_bytes(required.size_bytes).string);
    if (kind)
        return error_set(deficit, "%s was not measured; add it to --modes", required.mode);
    return !(flags & MODE_NUMA && has_coverage_gap(inputs->survey, "NUMA nodes")) ||
           error_set(deficit, "pages could not be placed on all of its NUMA nodes");
}

static bool were_counters_read(const struct recheck_inputs *inputs, unsigned counters) {
    for (size_t i = 0; i < inputs->survey->gpu_count; i++)
        if (is_gpu_of_node(inputs, i) &&
            !history_is_as_strong(
                history_get_strength(inputs->survey, nullptr, i),
                (struct test_strength){.counters = counters,
                                       .paths = counters & COUNTER_XID ? XID_PATHS : 0}))
            return false;
    return true;
}

static bool was_network_tested(const struct recheck_inputs *inputs) {
    const struct survey *survey = inputs->survey;
    if (survey->node_count < NETWORK_NODES_MIN || has_coverage_gap(survey, "network"))
        return false;
    for (size_t i = 0; i < survey->series_count; i++)
        if (network_has_pairs(survey->series[i]) &&
            !find_node_deficit(inputs, (struct test_strength){.mode = survey->series[i]->name}))
            return true;
    return false;
}

/* Whether `reference`, which may be nullptr, has results of every required mode. */
static bool has_required_modes(const struct survey *reference,
                               const struct requirements *requirements) {
    VECTOR_FOR_EACH (test, &requirements->tests)
        if (reference && !survey_find_series(reference, test->mode))
            return false;
    return reference;
}

static bool has_reference(const struct recheck_inputs *inputs,
                          const struct requirements *requirements) {
    const struct survey *fleet = inputs->fleet;
    bool is_fleet_reference = fleet && (fleet->node_count > 1 || fleet->baseline);
    return inputs->survey->node_count > 1 || has_required_modes(inputs->baseline, requirements) ||
           has_required_modes(inputs->survey->baseline, requirements) ||
           (is_fleet_reference && has_required_modes(fleet, requirements));
}

bool requirements_are_met(const struct requirements *requirements,
                          const struct recheck_inputs *inputs, struct error *deficit) {
    if (requirements->needs_network && !was_network_tested(inputs))
        return error_set(deficit,
                         "its network was not tested; survey it together with two or more healthy "
                         "nodes (jobs/recheck --with), in the default profile");
    VECTOR_FOR_EACH (test, &requirements->tests)
        if (!is_test_met(inputs, *test, deficit))
            return false;
    if (!were_counters_read(inputs, requirements->counters))
        return error_set(deficit,
                         "its health counters (Xid, ECC, row remapping) were not read under load; "
                         "use a whole profile at its "
                         "default sizes, and check that nvidia-smi -q reports them on the node");
    if (requirements->needs_rules && !inputs->survey->rules.count)
        return error_set(deficit, "it violated a require rule; give the rules file with --rules");
    if (requirements->needs_rules && has_coverage_gap(inputs->survey, "requirements"))
        return error_set(deficit, "a field that the rules require was not read; nic_rate and "
                                  "gpudirect need a test of the network (jobs/recheck --with)");
    return !requirements->needs_other_nodes || has_reference(inputs, requirements) ||
           error_set(deficit,
                     "its fault shows only in comparison with other nodes; give a --fleet or "
                     "--baseline that has its modes, or use jobs/recheck --with");
}
