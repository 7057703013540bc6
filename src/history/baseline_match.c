/* Finds each GPU's record in the baseline, and the GPUs that were lost or replaced. */
#include <string.h>

#include "history/baseline.h"
#include "model/gpu_partition.h"
#include "model/node_set.h"

struct matcher {
    const struct survey *survey, *baseline;
    struct gpu_partition survey_nodes, baseline_nodes;
    struct baseline_match match;
    int32_t *node_map;  /* [baseline node]: the same node in the survey, or -1 */
    bool *is_surveyed;  /* [baseline GPU]: found anywhere in the survey */
    bool *is_accounted; /* [baseline GPU]: found on the same node, or replaced there */
    bool *is_assigned;  /* [survey GPU]: was on its node before, or replaces a GPU that was */
};

/* Whether a record is the first of a GPU on its node; with --share-gpus a GPU has several. */
static bool is_primary(const struct survey *survey, struct index_span node, size_t gpu_index) {
    const struct gpu_record *gpu = &survey->gpus[gpu_index];
    for (size_t i = 0; node.items[i] != gpu_index; i++)
        if (!strcmp(survey->gpus[node.items[i]].uuid, gpu->uuid))
            return false;
    return *gpu->uuid;
}

static size_t count_gpus(const struct survey *survey, struct index_span node) {
    size_t count = 0;
    for (size_t i = 0; i < node.count; i++)
        count += is_primary(survey, node, node.items[i]);
    return count;
}

/* Records the match if the two GPUs' results can be expected to agree. */
static void match_if_comparable(struct matcher *matcher, size_t gpu_index, size_t baseline_index,
                                enum match_kind kind) {
    const struct gpu_record *gpu = &matcher->survey->gpus[gpu_index];
    const struct gpu_record *old = &matcher->baseline->gpus[baseline_index];
    bool is_same_host = matcher->node_map[old->node_index] == gpu->node_index ||
                        (!strcmp(gpu->cpu_model, old->cpu_model) &&
                         gpu->telemetry.link_gen_max == old->telemetry.link_gen_max &&
                         gpu->telemetry.link_width_max == old->telemetry.link_width_max);
    if (is_same_host && !strcmp(gpu->model, old->model) &&
        !strcmp(gpu->mig_profile, old->mig_profile)) {
        matcher->match.gpus[gpu_index].kind = kind;
        matcher->match.gpus[gpu_index].baseline_index = baseline_index;
    }
}

static void match_uuids(struct matcher *matcher, bool is_same_node) {
    struct string_table keys = {};
    size_t *indices = alloc_zeroed(matcher->baseline->gpu_count, sizeof *indices);
    for (size_t i = 0; i < matcher->baseline->gpu_count; i++) {
        const struct gpu_record *old = &matcher->baseline->gpus[i];
        struct index_span node =
            gpu_partition_get(&matcher->baseline_nodes, (size_t)old->node_index);
        int32_t scope = is_same_node ? matcher->node_map[old->node_index] : 0;
        if (!matcher->is_accounted[i] && is_primary(matcher->baseline, node, i))
            indices[string_table_add_owned(&keys, string_format("%d %s", scope, old->uuid))] = i;
    }
    for (size_t i = 0; i < matcher->survey->gpu_count; i++) {
        const struct gpu_record *gpu = &matcher->survey->gpus[i];
        char *key = string_format("%d %s", is_same_node ? gpu->node_index : 0, gpu->uuid);
        int32_t key_index = matcher->is_assigned[i] ? -1 : string_table_find(&keys, key);
        free(key);
        if (key_index < 0)
            continue;
        matcher->is_surveyed[indices[key_index]] = true;
        matcher->is_assigned[i] = matcher->is_accounted[indices[key_index]] = is_same_node;
        match_if_comparable(matcher, i, indices[key_index], MATCH_UUID);
    }
    free(indices);
    string_table_free(&keys);
}

/* Slots shift when a GPU drops out, and mean nothing in a partial allocation, so the PCI address is
 * tried first. */
static bool find_replacement(struct matcher *matcher, struct index_span node, size_t baseline_index,
                             bool is_by_address) {
    const struct gpu_record *old = &matcher->baseline->gpus[baseline_index];
    for (const size_t *index = node.items; index < node.items + node.count; index++) {
        const struct gpu_record *gpu = &matcher->survey->gpus[*index];
        bool is_same_position = is_by_address
                                    ? *gpu->pci && !strcmp(gpu->pci, old->pci)
                                    : gpu->slot == old->slot && !gpu->is_partial_allocation &&
                                          !old->is_partial_allocation;
        if (!is_same_position || matcher->is_assigned[*index] ||
            !is_primary(matcher->survey, node, *index))
            continue;
        matcher->is_assigned[*index] = true;
        matcher->match.gpus[*index].replaced_index = baseline_index;
        if (matcher->match.gpus[*index].kind == MATCH_NONE)
            match_if_comparable(matcher, *index, baseline_index, MATCH_SLOT);
        return true;
    }
    return false;
}

/* A GPU is not lost if it was only partitioned into other MIG slices, and its state is unknown if a
 * rank of the node failed before it read its UUID. */
static bool is_lost(struct matcher *matcher, struct index_span node, const struct gpu_record *old) {
    bool is_explained = false;
    for (const size_t *index = node.items; index < node.items + node.count; index++) {
        const struct gpu_record *gpu = &matcher->survey->gpus[*index];
        bool *is_identified = &matcher->match.gpus[*index].is_identified;
        if (!*gpu->uuid && gpu->status == STATUS_MISSING && !*is_identified) {
            *is_identified = !gpu->is_partial_allocation;
            return *is_identified;
        }
        is_explained |= *gpu->uuid ? *gpu->pci && !strcmp(gpu->pci, old->pci) &&
                                         strcmp(gpu->mig_profile, old->mig_profile) != 0
                                   : gpu->status != STATUS_MISSING;
    }
    return !is_explained;
}

static void match_node(struct matcher *matcher, size_t node_index, struct index_span old_node) {
    const struct survey *baseline = matcher->baseline;
    struct index_span node = gpu_partition_get(&matcher->survey_nodes, node_index);
    for (int pass = 0; pass < 2; pass++)
        for (const size_t *old = old_node.items; old < old_node.items + old_node.count; old++)
            if (!matcher->is_accounted[*old] && is_primary(baseline, old_node, *old))
                matcher->is_accounted[*old] = find_replacement(matcher, node, *old, pass == 0);
    const struct gpu_record *first = &matcher->survey->gpus[node.items[0]];
    /* In a partial allocation, only the driver's GPU count can detect a missing GPU. */
    int64_t max_lost = INT64_MAX;
    if (first->is_partial_allocation)
        max_lost = first->installed_gpu_count > 0 && !*baseline->gpus[old_node.items[0]].mig_profile
                       ? (int64_t)count_gpus(baseline, old_node) - first->installed_gpu_count
                       : 0;
    for (const size_t *old = old_node.items; old < old_node.items + old_node.count; old++)
        if (!matcher->is_accounted[*old] && is_primary(baseline, old_node, *old) &&
            !baseline->gpus[*old].not_seen && max_lost-- > 0 &&
            is_lost(matcher, node, &baseline->gpus[*old]))
            VECTOR_PUSH(&matcher->match.lost,
                        (struct lost_gpu){*old, node_index, first->is_partial_allocation});
}

static void match_nodes(struct matcher *matcher) {
    const struct survey *baseline = matcher->baseline;
    size_t node_count = baseline->source_node_count ?: baseline->node_count, common_count = 0;
    for (size_t i = 0; i < baseline->node_count; i++)
        common_count += matcher->node_map[i] >= 0;
    matcher->match.is_partial = 2 * matcher->survey->node_count < node_count;
    for (size_t i = 0; i < baseline->node_count; i++) {
        struct index_span node = gpu_partition_get(&matcher->baseline_nodes, i);
        if (matcher->node_map[i] >= 0)
            match_node(matcher, (size_t)matcher->node_map[i], node);
        else if (2 * common_count >=
                 node_count) /* otherwise the survey deliberately covers a subset */
            for (const size_t *old = node.items; old < node.items + node.count; old++)
                if (!matcher->is_surveyed[*old] && !baseline->gpus[*old].is_sample &&
                    is_primary(baseline, node, *old))
                    VECTOR_PUSH(&matcher->match.lost, (struct lost_gpu){*old, SIZE_MAX, false});
    }
}

enum node_key_kind : uint8_t { KEY_NAME, KEY_UUID, KEY_SHORT_NAME, KEY_KIND_COUNT };

/* Empty if the record has no such key. The caller frees it. */
static char *make_node_key(const struct gpu_record *gpu, enum node_key_kind kind) {
    return kind == KEY_SHORT_NAME ? node_name_fold(gpu->node, true)
                                  : string_format("%s", kind == KEY_NAME ? gpu->node : gpu->uuid);
}

/* Pairs each unpaired node with the baseline node that owns the keys of most of its GPUs. */
static void pair_nodes(struct matcher *matcher, enum node_key_kind kind, bool *is_paired) {
    const struct survey *baseline = matcher->baseline;
    struct string_table keys = {};
    int32_t *owners = alloc_zeroed(baseline->gpu_count, sizeof *owners);
    for (const struct gpu_record *old = baseline->gpus; old < baseline->gpus + baseline->gpu_count;
         old++) {
        if (matcher->node_map[old->node_index] >= 0 || (kind == KEY_UUID && !*old->uuid))
            continue;
        size_t known_count = keys.count;
        int32_t key = string_table_add_owned(&keys, make_node_key(old, kind));
        owners[key] =
            keys.count > known_count || owners[key] == old->node_index ? old->node_index : -1;
    }
    size_t *votes = alloc_zeroed(baseline->node_count, sizeof *votes);
    for (size_t node_index = 0; node_index < matcher->survey->node_count; node_index++) {
        struct index_span node = gpu_partition_get(&matcher->survey_nodes, node_index);
        size_t gpu_count = count_gpus(matcher->survey, node);
        /* The second pass resets the votes. */
        for (size_t i = 0; i < 2 * node.count; i++) {
            char *key = make_node_key(&matcher->survey->gpus[node.items[i % node.count]], kind);
            int32_t key_index = string_table_find(&keys, key);
            int32_t owner = key_index < 0 ? -1 : owners[key_index];
            free(key);
            if (owner < 0)
                continue;
            votes[owner] = i < node.count ? votes[owner] + 1 : 0;
            if (!is_paired[node_index] && matcher->node_map[owner] < 0 &&
                2 * votes[owner] > gpu_count) {
                matcher->node_map[owner] = (int32_t)node_index;
                is_paired[node_index] = true;
            }
        }
    }
    free(votes);
    free(owners);
    string_table_free(&keys);
}

struct baseline_match history_match_baseline(const struct survey *survey,
                                             const struct survey *baseline) {
    struct matcher matcher = {.survey = survey,
                              .baseline = baseline,
                              .survey_nodes = gpu_partition_by_node(survey),
                              .baseline_nodes = gpu_partition_by_node(baseline),
                              .match.gpus =
                                  alloc_zeroed(survey->gpu_count, sizeof(struct gpu_match)),
                              .node_map = alloc_zeroed(baseline->node_count, sizeof(int32_t)),
                              .is_surveyed = alloc_zeroed(baseline->gpu_count, sizeof(bool)),
                              .is_accounted = alloc_zeroed(baseline->gpu_count, sizeof(bool)),
                              .is_assigned = alloc_zeroed(survey->gpu_count, sizeof(bool))};
    for (size_t i = 0; i < survey->gpu_count; i++)
        matcher.match.gpus[i].replaced_index = SIZE_MAX;
    for (size_t i = 0; i < baseline->node_count; i++)
        matcher.node_map[i] = -1;
    /* A node may have been renamed, or written with its domain or in another letter case. */
    bool *is_paired = alloc_zeroed(survey->node_count, sizeof *is_paired);
    for (enum node_key_kind kind = 0; kind < KEY_KIND_COUNT; kind++)
        pair_nodes(&matcher, kind, is_paired);
    match_uuids(&matcher, true);
    match_uuids(&matcher, false);
    match_nodes(&matcher);
    gpu_partition_free(&matcher.survey_nodes);
    gpu_partition_free(&matcher.baseline_nodes);
    free(is_paired);
    free(matcher.node_map);
    free(matcher.is_surveyed);
    free(matcher.is_accounted);
    free(matcher.is_assigned);
    return matcher.match;
}

void history_free_match(struct baseline_match *match) {
    free(match->gpus);
    VECTOR_FREE(&match->lost);
}
