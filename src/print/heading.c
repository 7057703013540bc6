/* The headings of a survey and of its tables. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hostlist.h"
#include "model/modes.h"
#include "print/sections.h"

enum { ATTRIBUTE_SHOWN_MAX = 200, HOST_LIST_SHOWN_MAX = 32, TYPES_SHOWN_MAX = 12 };

struct gpu_name format_gpu_name(const struct survey *survey, size_t gpu_index, bool with_node) {
    const struct gpu_record *gpu = &survey->gpus[gpu_index];
    struct gpu_name name;
    char qualifier[32] = "";
    /* Ranks that share a GPU, and MIG slices of one, have the same GPU number. */
    if (gpu->sharing_rank_count > 1 && gpu->rank >= 0)
        snprintf(qualifier, sizeof qualifier, " rank %d", gpu->rank);
    else if (*gpu->mig_profile && gpu->index >= 0)
        snprintf(qualifier, sizeof qualifier, " slot %d", gpu->slot);
    snprintf(name.string, sizeof name.string, "%s%sGPU %d%s", with_node ? gpu->node : "",
             with_node ? " " : "", gpu_record_get_number(gpu), qualifier);
    return name;
}

/* A shared GPU has a record for each of its ranks. */
static size_t count_gpus(const struct survey *survey, struct index_span gpu_indices) {
    double gpu_count = 0;
    for (size_t i = 0; i < gpu_indices.count; i++) {
        const struct gpu_record *gpu = &survey->gpus[gpu_indices.items ? gpu_indices.items[i] : i];
        gpu_count += gpu->status == STATUS_MISSING
                         ? 0
                         : 1.0 / (gpu->sharing_rank_count > 1 ? gpu->sharing_rank_count : 1);
    }
    return (size_t)ceil(gpu_count - 1e-6);
}

static void print_survey_size(FILE *out, const struct survey *survey) {
    size_t gpu_count = count_gpus(survey, (struct index_span){nullptr, survey->gpu_count}),
           missing_count = 0;
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        missing_count += survey->gpus[gpu_index].status == STATUS_MISSING;
    fprintf(out, "Survey of %s", format_count(gpu_count, "GPU").string);
    if (missing_count)
        fprintf(out, " (and %zu missing)", missing_count);
    fprintf(out, " on %s, %s\n", format_count(survey->node_count, "node").string,
            format_count(survey->series_count, "mode").string);
}

/* Prints one line. Each entry is an attribute's name, a prefix and a suffix; absent attributes are
 * omitted. */
static void print_attributes(FILE *out, const struct survey *survey,
                             const char *const (*attributes)[3], bool show_all) {
    bool has_output = false;
    for (; (*attributes)[0]; attributes++) {
        const char *value = survey_get_attribute(survey, (*attributes)[0]);
        char prefix[ATTRIBUTE_SHOWN_MAX];
        STRING_COPY(prefix, value);
        bool is_truncated = !show_all && strlen(prefix) < strlen(value);
        if (*value)
            fprintf(out, "%s%s%s%s", has_output ? ", " : "  ", (*attributes)[1],
                    is_truncated ? prefix : value, is_truncated ? "..." : (*attributes)[2]);
        has_output |= *value != '\0';
    }
    if (has_output)
        fputc('\n', out);
}

static void print_provenance(FILE *out, const struct survey *survey, bool show_all) {
    static const char *const lines[][5][3] = {
        {{"label", "label: ", ""}},
        {{"created", "started ", ""},
         {"duration", "took ", " s"},
         {"profile", "profile ", ""},
         {"slurm_job_id", "Slurm job ", ""}},
        {{"command", "command: ", ""}},
        {{"bwsurvey_version", "bwsurvey ", ""},
         {"cuda_version", "CUDA ", ""},
         {"nccl_version", "NCCL ", ""},
         {"hdf5_version", "HDF5 ", ""}},
        {{"merged_from", "merged from: ", ""}},
        {{"baseline", "baseline: ", ""}},
        {{"not_surveyed", "NOT SURVEYED: ", ""}},
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        print_attributes(out, survey, lines[i], show_all);
}

void print_heading(FILE *out, const struct survey *survey, bool show_all) {
    const char *stopped = survey_get_attribute(survey, "stopped");
    print_survey_size(out, survey);
    print_provenance(out, survey, show_all);
    if (survey->simulated)
        fputs("SIMULATED: these results come from a model and say nothing about any hardware.\n",
              out);
    if (!survey->complete)
        fprintf(out, "INCOMPLETE: %s\n", *stopped ? stopped : "the run did not finish.");
    if (survey->shared_gpus)
        fputs("SHARED GPUS: several ranks used each GPU, so only the node totals of the together "
              "phase are valid.\n",
              out);
}

/* A host list if it is short, else "n1 and 5 more". */
static struct gpu_name format_node_names(const struct gpu_set *set) {
    struct string_table nodes = {};
    bool are_plain = true;
    for (size_t i = 0; i < set->gpu_indices.count;
         i += gpu_set_slice_node(set, i).gpu_indices.count) {
        string_table_add(&nodes, gpu_set_get_record(set, i)->node);
        are_plain = are_plain && hostlist_name_is_plain(gpu_set_get_record(set, i)->node);
    }
    char *list = are_plain ? hostlist_compress(&nodes) : nullptr;
    struct gpu_name name;
    if (nodes.count > 1 && !(list && strlen(list) <= HOST_LIST_SHOWN_MAX))
        snprintf(name.string, sizeof name.string, "%s and %zu more",
                 gpu_set_get_record(set, 0)->node, nodes.count - 1);
    else
        STRING_COPY(name.string, list ? list : gpu_set_get_record(set, 0)->node);
    free(list);
    string_table_free(&nodes);
    return name;
}

static const char *get_hardware_description(const struct gpu_set *set) {
    return set->survey->peer_groups.strings[gpu_set_get_record(set, 0)->peer_group];
}

void print_title(FILE *out, const struct gpu_set *set, const char *tag) {
    fprintf(out, "%s%s%s%s: %s, %s\n", tag, set->survey->simulated ? "SIMULATED " : "",
            set->survey->complete ? "" : "INCOMPLETE ", format_node_names(set).string,
            format_count(count_gpus(set->survey, set->gpu_indices), "GPU").string,
            get_hardware_description(set));
}

/* The size is printed if it is too small to reach the hardware's rate. For network modes, the
 * default size may be as small as 1 MiB. */
static void add_median(struct table *table, const struct gpu_set *type, const char *mode) {
    const struct series *series = survey_find_series(type->survey, mode);
    struct pool pool;
    if (!series || !gpu_set_find_main_pool(type, series, &pool)) {
        table_add_string(table, "");
        return;
    }
    pool = pool_select_headline(pool);
    if (pool_get_bytes(&pool) <
        (series->target_kind == TARGET_ROUND ? MIB : mode_get_full_size(mode_find(mode))))
        table_add_formatted(table, "%s at %s", format_number(pool_compute_median(&pool)).string,
                            string_format_bytes(pool_get_bytes(&pool)).string);
    else
        table_add_string(table, format_number(pool_compute_median(&pool)).string);
}

void print_node_types(FILE *out, const struct node_types *types) {
    static const char *const headline_modes[] = {"pinned_h2d", "pinned_d2h", "device_write",
                                                 "peer_copy_read", "net_send"};
    struct table table =
        table_create("GPUs|upload|download|memory|peer copy|network|<nodes: hardware");
    for (size_t k = 0; k < types->count && k < TYPES_SHOWN_MAX; k++) {
        const struct gpu_set *type = &types->items[k];
        table_add_formatted(&table, "%zu", count_gpus(type->survey, type->gpu_indices));
        for (size_t i = 0; i < COUNT_OF(headline_modes); i++)
            add_median(&table, type, headline_modes[i]);
        table_add_formatted(&table, "%s: %s", format_node_names(type).string,
                            get_hardware_description(type));
    }
    table_print(&table, out, "Median GB/s of each node type");
    if (types->count > TYPES_SHOWN_MAX)
        fprintf(out, "  and %s\n",
                format_count(types->count - TYPES_SHOWN_MAX, "smaller node type").string);
}
