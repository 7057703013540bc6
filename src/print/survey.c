/* Defines the order of the printed survey's sections. */
#include "print/survey.h"

#include "base/alloc.h"
#include "model/soak.h"
#include "print/advice.h"
#include "print/sections.h"

enum {
    /* Above this many table lines, several node types share one overview. */
    DETAILED_LINES_MAX = 140,
    DETAILED_TYPES_MAX = 8,
    OVERVIEW_TYPES_MAX = 6,
    ADVISED_TYPES_MAX = 2,
    MEMBER_MODES = 8,
    OVERVIEW_MEMBER_MODES = 4,
};

/* A new type of result needs a section here, or only a family in the table list of modes.c. */
static print_section *const tables[] = {print_modes, print_sweeps,  print_fits, print_numa,
                                        print_pairs, print_network, print_soak, print_costs};

static void print_tables(FILE *out, const struct gpu_set *set, bool show_all) {
    print_title(out, set, "\n== ");
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        tables[i](out, set, show_all);
    print_members(out, set, show_all ? SIZE_MAX : MEMBER_MODES, show_all);
}

static void print_node_type(FILE *out, const struct gpu_set *type, bool show_all) {
    print_tables(out, type, show_all);
    if (!show_all || gpu_set_count_nodes(type) == 1)
        return;
    for (size_t first = 0; first < type->gpu_indices.count;) {
        struct gpu_set node = gpu_set_slice_node(type, first);
        print_tables(out, &node, show_all);
        first += node.gpu_indices.count;
    }
}

static void print_numbered_title(FILE *out, const struct node_types *types, size_t k,
                                 const char *prefix) {
    char tag[48];
    snprintf(tag, sizeof tag, "%s[%zu] ", prefix, k + 1);
    print_title(out, &types->items[k], tag);
}

static bool has_sweep(const struct survey *survey) {
    for (size_t i = 0; i < survey->series_count; i++)
        if (survey->series[i]->overhead)
            return true;
    return false;
}

static void print_condensed(FILE *out, const struct node_types *types) {
    size_t shown_count =
        types->measured_count < OVERVIEW_TYPES_MAX ? types->measured_count : OVERVIEW_TYPES_MAX;
    fputc('\n', out);
    for (size_t k = 0; k < shown_count; k++)
        print_numbered_title(out, types, k, "");
    if (shown_count < types->measured_count)
        fprintf(out, "and %s; --all shows them\n",
                format_count(types->measured_count - shown_count, "smaller node type").string);
    print_overview(out, types, shown_count);
    for (size_t k = 0; k < shown_count; k++)
        if (types->items[k].gpu_indices.count > 1 || has_sweep(types->items->survey) ||
            soak_find(types->items->survey)) {
            print_numbered_title(out, types, k, "\n== ");
            print_fits(out, &types->items[k], false);
            print_soak(out, &types->items[k], false);
            print_members(out, &types->items[k], OVERVIEW_MEMBER_MODES, false);
        }
}

static bool needs_condensing(const struct survey *survey, size_t type_count) {
    size_t line_count = 0;
    for (size_t i = 0; i < survey->series_count; i++)
        line_count += survey->series[i]->size_count;
    return type_count > DETAILED_TYPES_MAX ||
           (type_count > 1 && type_count * line_count > DETAILED_LINES_MAX);
}

static void print_legend(FILE *out, const struct survey *survey, bool is_condensed) {
    fputs("\nFigures are medians; bandwidths are in GB/s of 10^9 bytes. spread: the interquartile "
          "range.\nlimit: the link's line rate or the memory's theoretical peak, which a "
          "cache-resident size "
          "(*) can exceed.\n",
          out);
    if (survey_find_series(survey, "device_copy"))
        fputs("device_copy counts reads and writes, so each byte that it copies counts twice.\n",
              out);
    if (survey->gpu_count > survey->node_count)
        fputs("Modes that cross the host link run solo, on one GPU of a node at a time, and then "
              "together.\nnode total: the sum over a node's GPUs while all of them were busy.\n",
              out);
    if (survey->gpu_count > 1)
        fputs("worst: a GPU's lowest ratio to its expected value among that table's modes.\n", out);
    else
        fputs("host clock: the duration seen by the caller, for modes timed with CUDA events.\n",
              out);
    if (is_condensed)
        fputs("--all shows every node, mode and size.\n", out);
}

static void print_advice(FILE *out, const struct node_types *types, size_t max_type_count) {
    for (size_t k = 0; k < types->measured_count && k < max_type_count; k++) {
        struct advice advice = advice_generate_lines(&types->items[k]);
        if (advice.count)
            print_title(out, &types->items[k], "\n== Advice for ");
        for (size_t i = 0; i < advice.count; i++)
            fprintf(out, "  %s\n", advice.lines[i]);
    }
}

void print_survey(FILE *out, const struct survey *survey, bool show_all) {
    struct gpu_partition nodes = gpu_partition_by_node(survey);
    struct node_types types = node_types_create(survey, &nodes);
    bool is_condensed = !show_all && needs_condensing(survey, types.measured_count);
    print_heading(out, survey, show_all);
    if (is_condensed)
        print_condensed(out, &types);
    for (size_t k = 0; !is_condensed && k < types.measured_count; k++)
        print_node_type(out, &types.items[k], show_all);
    if (types.measured_count)
        print_legend(out, survey, !show_all && (survey->gpu_count > 1 || has_sweep(survey)));
    else
        fputs("\nNothing was measured.\n", out);
    print_gaps(out, survey, show_all);
    print_advice(out, &types, show_all ? SIZE_MAX : is_condensed ? 1 : ADVISED_TYPES_MAX);
    node_types_free(&types);
    gpu_partition_free(&nodes);
}

void print_survey_summary(FILE *out, const struct survey *survey) {
    struct gpu_partition nodes = gpu_partition_by_node(survey);
    struct node_types types = node_types_create(survey, &nodes);
    print_heading(out, survey, false);
    print_node_types(out, &types);
    print_allreduce(out, survey);
    print_soak_line(out, survey);
    node_types_free(&types);
    gpu_partition_free(&nodes);
}
