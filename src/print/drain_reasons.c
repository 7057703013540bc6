/* Selects each node's worst finding, and prints it in one line with what a recheck needs. */
#include "print/drain_reasons.h"

#include <math.h>
#include <string.h>

#include "base/hostlist.h"
#include "model/soak.h"

/* The recheck of a soak that ended in a fault must run this many seconds longer. */
enum { SECONDS_PAST_FAULT = 60 };

/* The failures of one node. */
struct drain_reason {
    const struct finding *worst;
    size_t finding_count, below_cohort_count;
    struct index_span gpus;
    struct string_table tests; /* each finding's first mode, with its size */
    struct recheck_requirements node_requirements;
    bool has_soak_failure;
};

static void add_requirements(struct drain_reason *reason, const struct finding *finding) {
    int length = (int)strcspn(finding->modes, ",");
    bool is_soak =
        length == (int)strlen("soak") && !strncmp(finding->modes, "soak", (size_t)length);
    reason->has_soak_failure |= is_soak;
    uint64_t size = finding->size > 0 ? (uint64_t)finding->size : finding->recheck.fault_size_bytes;
    if (length && !is_soak)
        string_table_add_owned(&reason->tests,
                               string_format("%.*s%s%s", length, finding->modes, size ? " at " : "",
                                             size ? string_format_bytes(size).string : ""));
    reason->node_requirements.needs_network |= finding->recheck.needs_network;
    reason->node_requirements.needs_health_counters |= finding->recheck.needs_health_counters;
    reason->node_requirements.needs_other_nodes |= finding->recheck.needs_other_nodes;
    reason->below_cohort_count += finding->recheck.needs_other_gpus;
}

/* A finding without a value, such as a hang, is worse than any loss. */
static double get_loss(const struct finding *finding) {
    return isnan(finding->measured) ? INFINITY : fabs(log(finding->measured / finding->expected));
}

/* Returns nvidia-smi's number or else the slot; -1 if the finding names none of the node's GPUs. */
static int find_gpu_number(const struct survey *survey, const struct drain_reason *reason) {
    if (!isnan(reason->worst->index))
        return (int)reason->worst->index;
    for (size_t i = 0; *reason->worst->gpu && i < reason->gpus.count; i++)
        if (!strcmp(survey->gpus[reason->gpus.items[i]].uuid, reason->worst->gpu))
            return gpu_record_get_number(&survey->gpus[reason->gpus.items[i]]);
    return -1;
}

/* Returns the soak duration that a recheck of those GPUs requires; 0 if they had no soak. */
static double get_required_soak_seconds(const struct survey *survey, struct index_span gpus) {
    const struct series *soak = soak_find(survey);
    double seconds = 0;
    for (size_t i = 0; soak && i < gpus.count; i++) {
        enum status status = soak->status[gpus.items[i] * series_count_gpu_measurements(soak)];
        if (status != STATUS_ABSENT)
            seconds = fmax(seconds, soak_get_duration(soak, soak_get_batches(soak, gpus.items[i])) +
                                        (status == STATUS_OK ? 0 : SECONDS_PAST_FAULT));
    }
    return floor(seconds);
}

/* The evidence of a single finding names its mode and, unless it is a fault, its size. */
static void print_requirements(FILE *out, const struct survey *survey,
                               const struct drain_reason *reason) {
    struct string_table node_requirements = {};
    double seconds = get_required_soak_seconds(survey, reason->gpus);
    /* A counted error may have come from any load. */
    if (seconds && (reason->node_requirements.needs_health_counters || reason->has_soak_failure))
        string_table_add_owned(&node_requirements, string_format("soak for %.0f s", seconds));
    bool lists_tests = reason->finding_count > 1 || reason->worst->recheck.fault_size_bytes;
    for (size_t i = 0; lists_tests && i < reason->tests.count; i++)
        string_table_add(&node_requirements, reason->tests.strings[i]);
    if (reason->node_requirements.needs_health_counters)
        string_table_add(&node_requirements, "health counters");
    if (reason->node_requirements.needs_network)
        string_table_add(&node_requirements, "the network");
    else if (reason->node_requirements.needs_other_nodes ||
             (reason->gpus.count && reason->below_cohort_count >= reason->gpus.count))
        string_table_add(&node_requirements, "other nodes");
    char *list = string_table_join(&node_requirements, ", ", SIZE_MAX);
    if (node_requirements.count)
        fprintf(out, "; a recheck needs %s", list);
    free(list);
    string_table_free(&node_requirements);
}

static void print_reason(FILE *out, const struct survey *survey,
                         const struct drain_reason *reason) {
    const struct finding *worst = reason->worst;
    int number = find_gpu_number(survey, reason);
    fprintf(out, "%s %s", worst->node, worst->cause);
    if (number >= 0)
        fprintf(out, " on GPU %d", number);
    if (*worst->pci)
        fprintf(out, " at %s", worst->pci);
    if (reason->finding_count > 1)
        fprintf(out, " (the worst of %zu findings)", reason->finding_count);
    /* The first sentence has the value. scontrol parses a double quote as the end of the reason. */
    fputs(": ", out);
    for (const char *c = worst->evidence; *c && !(*c == '.' && (!c[1] || c[1] == ' ')); c++)
        fputc(*c == '"' ? '\'' : *c, out);
    print_requirements(out, survey, reason);
    fputc('\n', out);
}

bool print_drain_reasons(FILE *out, const struct survey *survey, struct error *err) {
    struct string_table nodes = {};
    struct drain_reason *reasons = alloc_zeroed(survey->finding_count, sizeof *reasons);
    for (size_t i = 0; i < survey->finding_count; i++) {
        const struct finding *finding = &survey->findings[i];
        if (finding->action != ACTION_DRAIN)
            continue;
        struct drain_reason *reason = &reasons[string_table_add(&nodes, finding->node)];
        if (!reason->finding_count++ || get_loss(finding) > get_loss(reason->worst))
            reason->worst = finding;
        add_requirements(reason, finding);
    }
    struct gpu_partition partition = gpu_partition_by_node(survey);
    for (size_t node_index = 0; node_index < survey->node_count; node_index++) {
        int32_t i = string_table_find(&nodes, survey->gpus[survey->nodes[node_index]].node);
        if (i >= 0)
            reasons[i].gpus = gpu_partition_get(&partition, node_index);
    }
    bool is_complete = true;
    for (size_t i = 0; i < nodes.count; i++) {
        /* A name with a space or a comma would drain another node. */
        if (hostlist_name_is_plain(nodes.strings[i]))
            print_reason(out, survey, &reasons[i]);
        else
            is_complete = error_set(err, "--reasons cannot list the failing node '%s'; use --json",
                                    nodes.strings[i]);
        string_table_free(&reasons[i].tests);
    }
    gpu_partition_free(&partition);
    free(reasons);
    string_table_free(&nodes);
    return is_complete;
}
