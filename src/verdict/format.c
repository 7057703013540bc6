/* Formats typed findings with the catalogue's message templates. */
#include "verdict/format.h"

#include <stdio.h>
#include <string.h>

#include "base/hostlist.h"
#include "verdict/metrics/soak.h"

enum { MAX_HOSTLIST_LENGTH = 200, MAX_LISTED_MODES = 3 };

struct formatter {
    const struct evaluation *evaluation;
    const struct pending_finding *finding;
    FILE *out;
};

/* With three significant digits, or all of an integer's. */
static struct short_string format_number(double value) {
    struct short_string result;
    snprintf(result.string, sizeof result.string, value >= 100 && value < 1e15 ? "%.0f" : "%.3g",
             value);
    return result;
}

static char *format_nodes(const struct formatter *formatter) {
    const struct survey *survey = formatter->evaluation->survey;
    struct string_table names = {};
    VECTOR_FOR_EACH (node_index, &formatter->finding->nodes)
        string_table_add(&names, survey->gpus[survey->nodes[*node_index]].node);
    char *list = hostlist_compress(&names), *summary = nullptr;
    if (names.count == survey->node_count && names.count > 2)
        summary = string_format("all %zu nodes", names.count);
    else if (names.count && strlen(list) > MAX_HOSTLIST_LENGTH)
        summary = string_format("%s and %zu more nodes", *names.strings, names.count - 1);
    string_table_free(&names);
    if (summary)
        free(list);
    return summary ? summary : list;
}

/* ---- Templates ---- */

/* Returns the expansion of the placeholder that starts at `name`; it is empty if the value is
 * unknown. */
static char *format_placeholder(const struct formatter *formatter, const char *name) {
    static const char *const reference_phrases[BASIS_COUNT] = {
        [BASIS_NONE] = "",
        [BASIS_FLOOR] = "the site's rules require",
        [BASIS_BASELINE] = "in the baseline it had",
        [BASIS_COHORT] = "in this slot, nodes of the same type have",
        [BASIS_LOCAL] = "other GPUs of its node have",
        [BASIS_LIMIT] = "this hardware should have"};
    const struct pending_finding *finding = formatter->finding;
    const struct evidence *evidence = &finding->evidence;
    if (*name >= '0' && *name <= '9') {
        double value = evidence->values[*name - '0'];
        return string_format("%s", value >= 0 ? format_number(value).string : "");
    }
    if (name[1] == '}' && *name == 't')
        return string_format(
            "%s", evidence->seconds >= 0 ? soak_format_duration(evidence->seconds).string : "");
    if (name[1] == '}' && *name >= 'a' && *name < 'a' + (int)COUNT_OF(evidence->names))
        return string_format("%s",
                             evidence->names[*name - 'a'] ? evidence->names[*name - 'a'] : "");
    if (*name == 'b')
        return string_format("%s", reference_phrases[evidence->basis]);
    if (*name == 'n')
        return format_nodes(formatter);
    return *name == 'm' ? string_table_join(&finding->modes, ", ", MAX_LISTED_MODES)
                        : string_table_join(&finding->slots, ", ", SIZE_MAX);
}

static bool has_unknown_placeholder(const struct formatter *formatter, const char *segment) {
    bool is_unknown = false;
    for (; *segment != ']'; segment++)
        if (*segment == '{') {
            char *value = format_placeholder(formatter, segment + 1);
            is_unknown |= !*value;
            free(value);
        }
    return is_unknown;
}

static void print_template(const struct formatter *formatter, const char *message) {
    for (; *message; message++)
        if (*message == '{') {
            char *value = format_placeholder(formatter, message + 1);
            fputs(value, formatter->out);
            free(value);
            message = strchr(message, '}');
        } else if (*message == '[' && has_unknown_placeholder(formatter, message)) {
            message = strchr(message, ']');
        } else if (*message != '[' && *message != ']') {
            fputc(*message, formatter->out);
        }
}

/* ---- Deviations ---- */

static bool is_through_nic(enum component component) {
    return component == COMPONENT_NETWORK || component == COMPONENT_LOOPBACK;
}

/* Returns the port that a loopback tested, or else all ports of the GPU. */
static struct nic_names get_nic_names(const struct gpu_record *gpu,
                                      const struct observation *observation) {
    int index =
        observation->series ? network_get_nic_index(observation->series, observation->batch) : -1;
    struct nic_names names = network_format_nic_names(gpu);
    if (index >= 0)
        snprintf(names.string, sizeof names.string, "%s", gpu->network.nics[index].name);
    return names;
}

static const char *get_unit(const struct observation *observation) {
    return observation->series->sustained ? soak_components[observation->target].units
                                          : series_get_units(observation->series);
}

static uint64_t get_size(const struct observation *observation) {
    const struct series *series = observation->series;
    return series
        ->sizes[series_get_batch_measurement(series, observation->batch) % series->size_count];
}

/* Prints where the value was measured, such as " with GPU 3". */
static void print_subject(const struct formatter *formatter, const struct deviation *deviation) {
    static const char *const directions[] = {"", " when sending", " when receiving",
                                             " in both directions"};
    const struct observation *observation = &deviation->observation;
    const struct series *series = observation->series;
    const struct gpu_record *gpus = formatter->evaluation->survey->gpus,
                            *gpu = &gpus[observation->gpu_index];
    FILE *out = formatter->out;
    if (observation->partner >= 0)
        fprintf(out, " with GPU %d",
                gpu_record_get_number(deviation->owner == observation->gpu_index
                                          ? &gpus[observation->partner]
                                          : gpu));
    else if (series->sustained)
        fprintf(out, " in %s", soak_components[observation->target].label);
    else if (series->target_kind == TARGET_NUMA_NODE && observation->mode->path == PATH_HOST_MEMORY)
        fprintf(out, " on NUMA node %d", observation->target);
    else if (series->target_kind == TARGET_NUMA_NODE)
        fprintf(out, " between NUMA node %d and GPU %d", observation->target,
                gpu_record_get_number(gpu));
    else if (series->target_kind == TARGET_NONE && series_get_key(series, observation->batch).phase)
        fputs(" with all GPUs busy", out);
    if (!is_through_nic(deviation_get_rule(deviation)->component))
        return;
    fputs(observation->mode->flags & MODE_LIMITED ? directions[deviation->directions] : "", out);
    if (observation->target >= ENDPOINT_OVER_NVLINK)
        fputs(" over NVLink", out);
    else if (gpu->network.nic_count && deviation->scope == SCOPE_GPU)
        fprintf(out, " through %s", get_nic_names(gpu, observation).string);
}

static void print_reference(FILE *out, const struct deviation *deviation) {
    static const char *const limits[COMPONENT_COUNT] = {
        [COMPONENT_MEMORY] = "the memory's theoretical peak",
        [COMPONENT_HOST_LINK] = "the host link's line rate",
        [COMPONENT_PEER] = "the line rate between them",
        [COMPONENT_SOCKET_LINK] = "its rate from a local NUMA node, which is the typical minimum",
        [COMPONENT_NETWORK] = "the NICs' line rate",
        [COMPONENT_LOOPBACK] = "the ports' line rate",
        [COMPONENT_NODE_COLLECTIVE] = "what its NVLinks allow",
        [COMPONENT_COLLECTIVE] = "what healthy links give"};
    const struct reference *reference = &deviation->reference;
    const struct rule *rule = deviation_get_rule(deviation);
    const char *subjects = deviation->observation.partner >= 0            ? "pairs"
                           : rule->component == COMPONENT_NUMA_MEMORY     ? "NUMA nodes"
                           : rule->component == COMPONENT_NODE_COLLECTIVE ? "nodes"
                                                                          : "GPUs";
    size_t count =
        is_through_nic(rule->component) ? reference->count / DIRECTION_COUNT : reference->count;
    if (reference->basis == BASIS_FLOOR)
        fputs("the floor in the site's rules", out);
    else if (reference->basis == BASIS_LIMIT)
        fprintf(out, "%.0f%% of %s", 100 * rule->limit_ratios.typical,
                limits[rule->component] ? limits[rule->component] : "its limit");
    else if (reference->basis == BASIS_LOCAL)
        fputs(rule->cause == CAUSE_FADE ? "its own start" : "its usual rate", out);
    else if (!reference->count)
        fputs(reference->is_same_gpu    ? "its result in the baseline"
              : reference->is_same_slot ? "the baseline's result in this slot"
                                        : "the baseline",
              out);
    else if (reference->is_upper || count <= 2)
        fprintf(out, "the rate of the faster %s of this type", subjects);
    else
        fprintf(out, "the median of %zu %s of this type", count, subjects);
    if (reference->basis == BASIS_BASELINE && reference->count)
        fputs(" in the baseline", out);
}

static void print_soak_course(FILE *out, const struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    bool is_dip = deviation_get_rule(deviation)->cause == CAUSE_DIP;
    if (deviation->reference.basis != BASIS_LOCAL) {
        fputs(" That was in the last fifth of the soak.", out);
        return;
    }
    struct soak_drop drop = soak_find_drop(observation->series, observation->gpu_index,
                                           (enum soak_component)observation->target, is_dip);
    fprintf(out, is_dip ? " It dipped %s into the soak" : " It faded from %s into the soak on",
            soak_format_duration(drop.start).string);
    if (is_dip && drop.duration >= 2)
        fprintf(out, ", and lasted about %s", soak_format_duration(drop.duration).string);
    if (drop.count > 1)
        fprintf(out, ", in %u dips", drop.count);
    fputc('.', out);
}

/* "pinned_h2d gave 27.6 GB/s, expected 55 (the median of 8 GPUs of this type). Measured once." */
static void print_deviation(const struct formatter *formatter, const struct deviation *deviation) {
    const struct observation *observation = &deviation->observation;
    const struct series *series = observation->series;
    FILE *out = formatter->out;
    fputs(series->name, out);
    if (!observation->mode->name || get_size(observation) != mode_get_full_size(observation->mode))
        fprintf(out, " at %s", string_format_bytes(get_size(observation)).string);
    fprintf(out, " gave %s %s", format_number(observation->value * observation->scale).string,
            get_unit(observation));
    print_subject(formatter, deviation);
    fprintf(out, ", expected %s (",
            format_number(deviation_get_expected(deviation) * observation->scale).string);
    print_reference(out, deviation);
    fputs(formatter->finding->has_residual_loss ? ", reduced for the accepted cause)." : ").", out);
    if (series->sustained)
        print_soak_course(out, deviation);
    else if (deviation->reference_rounds > 1)
        fprintf(out, " %d rounds with partners that are fast with others confirmed it.",
                deviation->reference_rounds);
    else if (deviation->reference_rounds)
        fputs(" Measured once with a partner that is fast with others.", out);
    else if (series->target_kind != TARGET_ROUND && deviation->scope != SCOPE_FLEET)
        fputs(metrics_count_batches(series, observation->batch) > 1
                  ? " A second measurement confirmed it."
                  : " Measured once.",
              out);
    if (deviation->may_be_uplink)
        fputs(" No such partner is known to be under its switch, whose uplink may be the cause.",
              out);
}

/* ---- Findings ---- */

static bool has_rate(const struct pending_finding *finding) {
    return finding->primary.observation.metric &&
           !deviation_get_rule(&finding->primary)->evidence_kind;
}

static void print_context(const struct formatter *formatter) {
    const struct evaluation *evaluation = formatter->evaluation;
    const struct pending_finding *finding = formatter->finding;
    const struct gpu_record *gpu = &evaluation->survey->gpus[finding->gpu_index];
    const char *majority_driver = evaluation->inventory.gpus[finding->gpu_index].majority_driver;
    FILE *out = formatter->out;
    if (finding->primary.scope == SCOPE_FLEET && finding->primary.reference.basis == BASIS_COHORT)
        fprintf(
            out,
            " The GPU in slot %d is as slow on every node of that type, which may be their design.",
            gpu->slot);
    else if (finding->primary.scope == SCOPE_FLEET)
        fputs(" All GPUs of that type are slower, so no node is singled out.", out);
    else if (finding->scope == SCOPE_GROUP && finding->component == COMPONENT_NETWORK)
        print_template(formatter, " GPUs of {nodes} (slots: {slots}) are slow, and so are their "
                                  "partners, so no node is singled out.");
    struct version_change changes[MAX_VERSION_CHANGES];
    size_t change_count =
        finding->primary.reference.basis == BASIS_BASELINE
            ? evaluation_list_version_changes(evaluation, finding->gpu_index, changes)
            : 0;
    for (size_t i = 0; i < change_count; i++)
        fprintf(out, " The %s changed from %s to %s.", changes[i].name, changes[i].previous,
                changes[i].current);
    if (finding->is_below_cohort && majority_driver)
        fprintf(out, " Its driver is %s, where most have %s.", gpu->driver, majority_driver);
    if (finding->has_hidden_hops) {
        fprintf(out,
                " Every such GPU is equally slow (%zu x %s), and the PCIe hops above them are "
                "hidden, so one of those may be narrower by design.",
                finding->shared_count, gpu->model);
    } else if (finding->shared_count) {
        print_template(
            formatter,
            " Every node of this type with that driver has this[, in the slots {slots}]");
        fprintf(out,
                " (%zu x %s), so it comes from their design, software, settings or environment.",
                finding->shared_count, gpu->model);
    }
}

static char *format_evidence(const struct evaluation *evaluation,
                             const struct pending_finding *finding) {
    char *message = nullptr;
    size_t length = 0;
    struct formatter formatter = {evaluation, finding, open_memstream(&message, &length)};
    if (!formatter.out)
        abort();
    if (has_rate(finding))
        print_deviation(&formatter, &finding->primary);
    if (finding->secondary.observation.series &&
        !deviation_get_rule(&finding->secondary)->evidence_kind) {
        fputc(' ', formatter.out);
        print_deviation(&formatter, &finding->secondary);
    }
    if (has_rate(finding) && finding->evidence.kind)
        fputc(' ', formatter.out);
    else if (has_rate(finding) && finding->primary.observation.series->sustained &&
             finding->scope == SCOPE_GPU)
        fputs(" The GPU reported nothing that explains it.", formatter.out);
    print_template(&formatter, evidence_catalogue[finding->evidence.kind].message);
    if (finding->gpu_index != NO_INDEX)
        print_context(&formatter);
    if (finding->is_escalated)
        fputs(" This warning fails the survey because of --strict.", formatter.out);
    fclose(formatter.out);
    return message;
}

static const char *get_advice(const struct pending_finding *finding) {
    const struct deviation *primary = &finding->primary;
    const struct rule *rule = deviation_get_rule(primary);
    if (finding->has_hidden_hops)
        return "Ask what the platform should give, and state that as a floor in a file for "
               "--rules.";
    if (evidence_catalogue[finding->evidence.kind].advice && !finding->has_residual_loss)
        return evidence_catalogue[finding->evidence.kind].advice;
    if (rule->component == COMPONENT_NETWORK && finding->cause == CAUSE_NET_SLOW) {
        if (primary->observation.target >= ENDPOINT_OVER_NVLINK)
            return cause_catalogue[CAUSE_PEER_GPU].advice;
        if (finding->scope != SCOPE_GPU)
            return "Check what they share: switches, PCIe ACS and NCCL's settings. A survey with "
                   "more nodes can identify the slow endpoint of a pair.";
        if (primary->may_be_uplink)
            return "Check that NIC's cable and switch port, and the switch's uplinks. Survey it "
                   "again with nodes under the same switch, and with Slurm's topology configured.";
    }
    bool is_rules_cause = finding->cause == rule->cause || finding->cause == CAUSE_PEER_GPU;
    return is_rules_cause && rule->advice ? rule->advice : cause_catalogue[finding->cause].advice;
}

static void set_string(char **field, const char *value) {
    free(*field);
    *field = string_format("%s", value);
}

static void set_subject(const struct evaluation *evaluation, const struct pending_finding *pending,
                        struct finding *finding) {
    const struct gpu_record *gpu = pending->gpu_index == NO_INDEX
                                       ? pending->lost_gpu
                                       : &evaluation->survey->gpus[pending->gpu_index];
    if (!gpu || pending->scope > SCOPE_NODE)
        return;
    set_string(&finding->node, gpu->node);
    finding->action = pending->severity == SEVERITY_FAIL ? pending->action : ACTION_NONE;
    set_string(&finding->action_name, action_names[finding->action]);
    gpu = pending->lost_gpu ? pending->lost_gpu : gpu;
    if (pending->scope == SCOPE_NODE)
        return;
    set_string(&finding->gpu, gpu->uuid);
    set_string(&finding->pci, gpu->pci);
    set_string(&finding->serial, gpu->serial);
    finding->index = gpu->index >= 0 ? (double)gpu->index : NAN;
    if (is_through_nic(pending->component) &&
        pending->primary.observation.target < ENDPOINT_OVER_NVLINK)
        set_string(&finding->nic, pending->evidence.nic
                                      ? pending->evidence.nic
                                      : get_nic_names(gpu, &pending->primary.observation).string);
}

static bool is_only_within_node(const struct string_table *mode_names) {
    for (size_t i = 0; i < mode_names->count; i++) {
        const struct mode *mode = mode_find(mode_names->strings[i]);
        if (!mode || !(mode->flags & MODE_WITHIN_NODE))
            return false;
    }
    return mode_names->count;
}

static void set_values(const struct pending_finding *pending, struct finding *finding) {
    static const char *const basis_names[BASIS_COUNT] = {"",      "rule",  "baseline",
                                                         "peers", "peers", "physics"};
    static const char *const directions[] = {"", "send", "receive", "both"};
    const struct deviation *primary = &pending->primary;
    const struct observation *observation = &primary->observation;
    enum basis basis = observation->metric ? primary->reference.basis : pending->evidence.basis;
    const char *unit =
        has_rate(pending) ? get_unit(observation) : evidence_catalogue[pending->evidence.kind].unit;
    if (unit) {
        finding->measured = has_rate(pending) ? observation->value * observation->scale
                                              : pending->evidence.values[0];
        finding->expected = has_rate(pending) ? deviation_get_expected(primary) * observation->scale
                                              : pending->evidence.values[1];
        set_string(&finding->unit, unit);
        set_string(&finding->basis,
                   basis == BASIS_LOCAL && has_rate(pending) ? "itself" : basis_names[basis]);
    }
    if (has_rate(pending) && !observation->series->sustained)
        finding->size = (double)get_size(observation);
    if (primary->directions && pending->scope == SCOPE_GPU)
        set_string(&finding->direction,
                   directions[observation->mode->flags & MODE_LIMITED ? primary->directions : 3]);
    unsigned flags = cause_catalogue[pending->cause].flags;
    finding->recheck = (struct recheck_requirements){
        .needs_network = (flags & CAUSE_FLAG_NETWORK || pending->component == COMPONENT_NETWORK ||
                          pending->evidence.kind == EVIDENCE_IMEX) &&
                         !is_only_within_node(&pending->modes),
        .needs_health_counters = flags & CAUSE_FLAG_COUNTER,
        .needs_other_nodes = basis == BASIS_BASELINE || pending->cause == CAUSE_CONTENTION ||
                             (basis == BASIS_COHORT && pending->scope == SCOPE_NODE),
        .fault_size_bytes = pending->fault_size_bytes,
        .needs_other_gpus = basis == BASIS_COHORT || (basis == BASIS_LOCAL && !has_rate(pending))};
}

struct finding format_finding(const struct evaluation *evaluation,
                              const struct pending_finding *pending) {
    struct finding finding = finding_new(pending->severity);
    set_subject(evaluation, pending, &finding);
    set_values(pending, &finding);
    set_string(&finding.cause, cause_catalogue[pending->cause].name);
    set_string(&finding.peer, pending->peer ? pending->peer->uuid : "");
    set_string(&finding.accepted, pending->accepted_by ? pending->accepted_by : "");
    set_string(&finding.advice, get_advice(pending));
    free(finding.modes);
    free(finding.evidence);
    finding.modes = string_table_join(&pending->modes, ",", SIZE_MAX);
    finding.evidence = format_evidence(evaluation, pending);
    return finding;
}
