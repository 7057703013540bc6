/* Prints the verdict for a terminal. */
#include "print/findings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hostlist.h"
#include "model/gpu_partition.h"
#include "verdict/verdict.h"

enum { MAX_GROUPS = 20, MAX_LISTED_GPUS = 16, MAX_HOSTLIST_LENGTH = 120, LINE_WIDTH = 100 };

/* Findings that are printed as one: those of a node with one cause, or equal ones on several nodes.
 */
struct finding_group {
    const struct finding *worst;
    size_t count;
    struct string_table nodes, gpus;
};

struct finding_listing {
    const struct survey *survey;
    struct finding_group *groups;
    size_t group_count;
    struct string_table keys;
    struct gpu_partition nodes;
    struct string_table uuids;
    size_t *gpu_indices; /* [uuid] */
};

static const char *get_plural_suffix(size_t count) {
    return count == 1 ? "" : "s";
}

static double get_loss(const struct finding *finding) {
    return fabs(log(finding->measured / finding->expected));
}

static const struct gpu_record *find_gpu(const struct finding_listing *listing, const char *node,
                                         const char *uuid) {
    int32_t index = string_table_find(&listing->uuids, uuid);
    const struct gpu_record *gpu =
        index < 0 ? nullptr : &listing->survey->gpus[listing->gpu_indices[index]];
    return gpu && !strcmp(gpu->node, node) ? gpu : nullptr;
}

static void add_to_group(struct finding_listing *listing, const struct finding *finding) {
    bool has_values = !isnan(finding->measured);
    char *key =
        string_format("%d %d %s %d %s", finding->severity, !*finding->accepted, finding->cause,
                      has_values, has_values && *finding->node ? finding->node : finding->evidence);
    size_t index = (size_t)string_table_add_owned(&listing->keys, key);
    struct finding_group *group = &listing->groups[index];
    listing->group_count += index == listing->group_count;
    if (!group->count++ || get_loss(finding) > get_loss(group->worst))
        group->worst = finding;
    if (*finding->node)
        string_table_add(&group->nodes, finding->node);
    string_table_add(&group->gpus, finding->gpu);
}

static struct finding_listing make_listing(const struct survey *survey) {
    struct finding_listing listing = {
        .survey = survey,
        .nodes = gpu_partition_by_node(survey),
        .groups = alloc_zeroed(survey->finding_count, sizeof *listing.groups),
        .gpu_indices = alloc_zeroed(survey->gpu_count, sizeof *listing.gpu_indices)};
    for (size_t gpu_index = survey->gpu_count; survey->finding_count && gpu_index--;)
        if (*survey->gpus[gpu_index].uuid)
            listing.gpu_indices[string_table_add(&listing.uuids, survey->gpus[gpu_index].uuid)] =
                gpu_index;
    for (size_t i = 0; i < survey->finding_count; i++)
        add_to_group(&listing, &survey->findings[i]);
    return listing;
}

static void free_listing(struct finding_listing *listing) {
    for (size_t i = 0; i < listing->group_count; i++) {
        string_table_free(&listing->groups[i].nodes);
        string_table_free(&listing->groups[i].gpus);
    }
    string_table_free(&listing->keys);
    string_table_free(&listing->uuids);
    gpu_partition_free(&listing->nodes);
    free(listing->groups);
    free(listing->gpu_indices);
}

static void print_hosts(FILE *out, const struct string_table *nodes, bool prints_all) {
    char *list = hostlist_compress(nodes);
    char *truncation = !prints_all && strlen(list) > MAX_HOSTLIST_LENGTH
                           ? memrchr(list, ',', MAX_HOSTLIST_LENGTH)
                           : nullptr;
    if (truncation)
        *truncation = '\0';
    fprintf(out, "%s%s", list, truncation ? ",..." : "");
    free(list);
}

static int compare_numbers(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Prints the numbers of several GPUs on one node. */
static void print_gpu_numbers(FILE *out, const struct finding_listing *listing,
                              const struct finding_group *group) {
    int32_t numbers[MAX_LISTED_GPUS];
    size_t known_count = 0, node_gpu_count = 0;
    for (size_t i = 0; i < group->gpus.count && known_count < MAX_LISTED_GPUS; i++) {
        const struct gpu_record *gpu =
            find_gpu(listing, group->worst->node, group->gpus.strings[i]);
        if (gpu) {
            numbers[known_count++] = gpu_record_get_number(gpu);
            node_gpu_count = gpu_partition_get(&listing->nodes, (size_t)gpu->node_index).count;
        }
    }
    if (known_count < group->count || node_gpu_count == group->count) {
        fprintf(out, ", %s%zu GPUs", node_gpu_count == group->count ? "all " : "", group->count);
        return;
    }
    qsort(numbers, known_count, sizeof *numbers, compare_numbers);
    for (size_t i = 0; i < known_count; i++)
        fprintf(out, "%s%d", i ? ", " : ", GPUs ", numbers[i]);
}

static void print_heading(FILE *out, const struct finding_listing *listing,
                          const struct finding_group *group, bool prints_all) {
    const struct finding *worst = group->worst;
    const struct gpu_record *gpu = find_gpu(listing, worst->node, worst->gpu);
    fprintf(out, "%s  %s  ", worst->severity == SEVERITY_FAIL ? "fail" : "warn", worst->cause);
    print_hosts(out, &group->nodes, prints_all);
    if (!group->nodes.count)
        fputs("the whole survey", out);
    else if (group->nodes.count > 1)
        fprintf(out, ", %zu nodes", group->nodes.count);
    else if (group->count > 1)
        print_gpu_numbers(out, listing, group);
    else if (gpu)
        fprintf(out, ", GPU %d%s%s, %s", gpu_record_get_number(gpu), *gpu->pci ? " at " : "",
                gpu->pci, gpu->uuid);
    else if (*worst->gpu)
        fprintf(out, ", %s", worst->gpu);
    if (group->count == 1 && *worst->nic)
        fprintf(out, ", NIC %s", worst->nic);
    if (group->count == 1 && *worst->serial)
        fprintf(out, ", serial %s", worst->serial);
    if (group->nodes.count > 1 && group->count > group->nodes.count)
        fprintf(out, ", %zu GPUs", group->count);
    fputc('\n', out);
}

static void print_wrapped_paragraph(FILE *out, char *paragraph) {
    static const char indent[] = "      ";
    const size_t max_length = LINE_WIDTH - strlen(indent);
    for (const char *remaining = paragraph; *remaining; remaining += strspn(remaining, " ")) {
        const char *space =
            strlen(remaining) > max_length ? memrchr(remaining, ' ', max_length + 1) : nullptr;
        size_t length = space ? (size_t)(space - remaining) : strlen(remaining);
        fprintf(out, "%s%.*s\n", indent, (int)length, remaining);
        remaining += length;
    }
    free(paragraph);
}

static void print_group(FILE *out, const struct finding_listing *listing,
                        const struct finding_group *group, bool prints_all) {
    const struct finding *worst = group->worst;
    const struct gpu_record *gpu = find_gpu(listing, worst->node, worst->gpu);
    print_heading(out, listing, group, prints_all);
    size_t other_mode_count = 0;
    for (const char *c = worst->modes; !isnan(worst->measured) && (c = strchr(c, ',')); c++)
        other_mode_count++;
    char prefix[32] = "", suffix[48] = "";
    if (group->count > 1 && !isnan(worst->measured) && gpu)
        snprintf(prefix, sizeof prefix, "Worst, GPU %d: ", gpu_record_get_number(gpu));
    if (other_mode_count)
        snprintf(suffix, sizeof suffix, " Also slow in %zu more mode%s.", other_mode_count,
                 get_plural_suffix(other_mode_count));
    print_wrapped_paragraph(out, string_format("%s%s%s", prefix, worst->evidence, suffix));
    print_wrapped_paragraph(out, *worst->accepted
                                     ? string_format("Accepted by the rule: %s", worst->accepted)
                                     : string_format("Next: %s", worst->advice));
}

/* Such as "3 slow on n[1-2], 1 hung on n7". */
static void print_causes(FILE *out, const struct survey *survey, enum severity severity) {
    struct string_table causes = {};
    struct {
        size_t count;
        struct string_table nodes;
    } *totals = alloc_zeroed(survey->finding_count, sizeof *totals);
    for (const struct finding *finding = survey->findings;
         finding < survey->findings + survey->finding_count; finding++) {
        if (finding->severity != severity)
            continue;
        auto total = &totals[string_table_add(&causes, finding->cause)];
        total->count++;
        if (*finding->node)
            string_table_add(&total->nodes, finding->node);
    }
    for (size_t i = 0; i < causes.count; i++) {
        fprintf(out, "%s%zu %s%s", i ? ", " : "", totals[i].count, causes.strings[i],
                totals[i].nodes.count ? " on " : "");
        print_hosts(out, &totals[i].nodes, false);
        string_table_free(&totals[i].nodes);
    }
    free(totals);
    string_table_free(&causes);
}

struct string_table print_list_failed_nodes(const struct survey *survey, enum action action) {
    struct string_table nodes = {};
    for (const struct finding *finding = survey->findings;
         finding < survey->findings + survey->finding_count; finding++)
        if (finding->severity == SEVERITY_FAIL && *finding->node &&
            (!action || finding->action == action))
            string_table_add(&nodes, finding->node);
    return nodes;
}

struct string_table print_list_action_nodes(const struct survey *survey, enum action action) {
    struct string_table nodes = print_list_failed_nodes(survey, action);
    /* An interrupted run neither fails nor passes its nodes. Merged records carry their own status.
     */
    for (size_t gpu_index = 0; !survey->complete && gpu_index < survey->gpu_count; gpu_index++)
        if (action == ACTION_SURVEY_AGAIN && !*survey->gpus[gpu_index].created)
            string_table_add(&nodes, survey->gpus[gpu_index].node);
    return nodes;
}

struct string_table print_list_passed_nodes(const struct survey *survey) {
    struct string_table passed = {};
    for (size_t i = 0; i < survey->finding_count; i++)
        if (survey->findings[i].severity == SEVERITY_FAIL && !*survey->findings[i].node)
            return passed;
    struct string_table failed = print_list_failed_nodes(survey, ACTION_NONE);
    struct string_table incomplete = print_list_action_nodes(survey, ACTION_SURVEY_AGAIN);
    for (size_t i = 0; i < survey->node_count; i++) {
        const char *node = survey->gpus[survey->nodes[i]].node;
        if (string_table_find(&failed, node) < 0 && string_table_find(&incomplete, node) < 0)
            string_table_add(&passed, node);
    }
    string_table_free(&failed);
    string_table_free(&incomplete);
    return passed;
}

/* Prints each component once, with its number of GPUs if others were evaluated. */
static void print_coverage_gaps(FILE *out, const struct survey *survey, size_t total_gpu_count) {
    for (size_t i = 0; i < survey->coverage_gap_count; i++) {
        const struct coverage_gap *gap = &survey->coverage_gaps[i];
        size_t gpus = gap->gpus;
        while (i + 1 < survey->coverage_gap_count &&
               !strcmp(gap->component, survey->coverage_gaps[i + 1].component))
            gpus += survey->coverage_gaps[++i].gpus;
        fprintf(out, "%s%s", gap == survey->coverage_gaps ? "; not judged: " : ", ",
                gap->component);
        if (gpus && gpus < total_gpu_count)
            fprintf(out, " of %zu GPU%s", gpus, get_plural_suffix(gpus));
        if (!strcmp(gap->component, "baseline"))
            fputs(" in some modes", out);
    }
}

static size_t count_gpus(const struct survey *survey) {
    double count = 0;
    for (const struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++)
        if (*gpu->uuid || gpu->status == STATUS_OK)
            count += gpu->sharing_rank_count > 1 ? 1.0 / gpu->sharing_rank_count : 1;
    return (size_t)lround(count);
}

void print_verdict_line(FILE *out, const struct survey *survey) {
    size_t warning_count = 0, gpus = count_gpus(survey);
    for (size_t i = 0; i < survey->finding_count; i++)
        warning_count += survey->findings[i].severity == SEVERITY_WARN;
    fprintf(out, "%s%s%s: ", verdict_has_passed(survey) ? "PASS" : "FAIL",
            survey->simulated ? " (simulated)" : "", survey->complete ? "" : " (incomplete)");
    if (warning_count < survey->finding_count) {
        print_causes(out, survey, SEVERITY_FAIL);
        fputs("; ", out);
    }
    fprintf(out, "%zu GPU%s on %zu node%s checked", gpus, get_plural_suffix(gpus),
            survey->node_count, get_plural_suffix(survey->node_count));
    if (warning_count) {
        fprintf(out, "; warning%s: ", get_plural_suffix(warning_count));
        print_causes(out, survey, SEVERITY_WARN);
    }
    print_coverage_gaps(out, survey, gpus);
    fputc('\n', out);
}

void print_findings(FILE *out, const struct survey *survey, bool prints_all) {
    struct finding_listing listing = make_listing(survey);
    size_t shown_count =
        prints_all || listing.group_count < MAX_GROUPS ? listing.group_count : MAX_GROUPS;
    for (size_t i = 0; i < shown_count; i++)
        print_group(out, &listing, &listing.groups[i], prints_all);
    if (shown_count < listing.group_count)
        fprintf(out, "... and %zu more; check --all prints every one.\n",
                listing.group_count - shown_count);
    if (shown_count)
        fputc('\n', out);
    if (*survey_get_attribute(survey, "not_surveyed"))
        fprintf(out, "Not surveyed: %s\n", survey_get_attribute(survey, "not_surveyed"));
    for (size_t i = 0; i < survey->coverage_gap_count; i++)
        fprintf(out, "Not judged: %s (%s).\n", survey->coverage_gaps[i].component,
                survey->coverage_gaps[i].reason);
    print_verdict_line(out, survey);
    free_listing(&listing);
}
