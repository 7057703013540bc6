/* Assigns GPUs to peer groups by node type. */
#include "model/groups.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "model/gpu_partition.h"
#include "model/limits.h"

static struct short_string describe_link(const struct gpu_record *gpu) {
    const struct telemetry *telemetry = &gpu->telemetry;
    struct short_string link = {""};
    if (gpu->host_link == LINK_NVLINK || gpu->host_link == LINK_SAME_CHIP)
        STRING_COPY(link.string, gpu->host_link == LINK_NVLINK ? "NVLink" : "one chip");
    else if (telemetry->link_gen_max > 0 || telemetry->link_width_max > 0)
        snprintf(link.string, sizeof link.string, "PCIe %d x%d", telemetry->link_gen_max,
                 telemetry->link_width_max);
    struct pcie_hop slowest = limits_get_slowest_hop(gpu);
    size_t length = strlen(link.string);
    if (*slowest.pci)
        snprintf(link.string + length, sizeof link.string - length, " behind %d x%d",
                 slowest.gen_max, slowest.width_max);
    return link;
}

/* Fills in an unknown link if all other GPUs of that model and CPU, or those in that slot, have the
 * same one. */
static void infer_unknown_links(const struct survey *survey, struct short_string *links,
                                bool by_slot) {
    struct string_table keys = {0};
    struct link_group {
        const struct short_string *link;
        bool is_mixed;
    } *types = alloc_zeroed(survey->gpu_count, sizeof *types);
    int32_t *key_indices = alloc_zeroed(survey->gpu_count, sizeof *key_indices);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        const struct gpu_record *gpu = &survey->gpus[gpu_index];
        char key[sizeof gpu->model + sizeof gpu->cpu_model + 16];
        snprintf(key, sizeof key, "%s\t%s\t%d", gpu->model, gpu->cpu_model,
                 by_slot ? gpu->slot : 0);
        struct link_group *link_group =
            &types[key_indices[gpu_index] = string_table_add(&keys, key)];
        if (*links[gpu_index].string) {
            link_group->is_mixed |=
                link_group->link && strcmp(link_group->link->string, links[gpu_index].string) != 0;
            link_group->link = &links[gpu_index];
        }
    }
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        if (!*links[gpu_index].string && types[key_indices[gpu_index]].link &&
            !types[key_indices[gpu_index]].is_mixed)
            links[gpu_index] = *types[key_indices[gpu_index]].link;
    free(key_indices);
    free(types);
    string_table_free(&keys);
}

struct short_string *groups_describe_host_links(const struct survey *survey) {
    struct short_string *links = alloc_zeroed(survey->gpu_count, sizeof *links);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        links[gpu_index] = describe_link(&survey->gpus[gpu_index]);
    infer_unknown_links(survey, links, true);
    infer_unknown_links(survey, links, false);
    return links;
}

static char *describe_node_type(const struct gpu_record *gpu, const char *link) {
    char sharing_suffix[32] = "";
    if (gpu->sharing_rank_count > 1)
        snprintf(sharing_suffix, sizeof sharing_suffix, ", %d ranks a GPU",
                 gpu->sharing_rank_count);
    return string_format("%s%s%s on %s%s%s%s", *gpu->model ? gpu->model : "no GPU",
                         *gpu->mig_profile ? " MIG " : "", gpu->mig_profile,
                         *gpu->cpu_model ? gpu->cpu_model : "an unknown host", *link ? ", " : "",
                         link, sharing_suffix);
}

/* The GPUs per node affect contention. A description gives their number only if it varies. */
static void split_by_node_size(struct survey *survey, const struct string_table *types) {
    struct gpu_partition nodes = gpu_partition_by_node(survey);
    size_t *sizes = alloc_zeroed(types->count, sizeof *sizes);
    for (int pass = 0; pass < 2; pass++)
        for (struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++) {
            if (gpu->peer_group < 0 || !types->strings)
                continue;
            size_t size = gpu_partition_get(&nodes, (size_t)gpu->node_index).count;
            size_t *common_size = &sizes[gpu->peer_group];
            *common_size = !*common_size || *common_size == size ? size : SIZE_MAX;
            if (!pass)
                continue;
            char *description = string_format(*common_size == size ? "%s" : "%s, %zu a node",
                                              types->strings[gpu->peer_group], size);
            gpu->peer_group = string_table_add_owned(&survey->peer_groups, description);
        }
    free(sizes);
    gpu_partition_free(&nodes);
}

void groups_assign(struct survey *survey) {
    struct short_string *links = groups_describe_host_links(survey);
    struct string_table types = {0};
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        struct gpu_record *gpu = &survey->gpus[gpu_index];
        bool has_gpu = *gpu->uuid || *gpu->model || gpu->status == STATUS_OK ||
                       survey_has_result(survey, gpu_index);
        char *description = describe_node_type(gpu, links[gpu_index].string);
        gpu->peer_group = has_gpu ? string_table_add(&types, description) : -1;
        free(description);
    }
    string_table_free(&survey->peer_groups);
    split_by_node_size(survey, &types);
    string_table_free(&types);
    free(links);
}
