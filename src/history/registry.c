/* Collects the runs and records of the inputs, and decides which GPUs are in the latest view. */
#include "history/registry.h"

#include <string.h>

#include "base/order.h"
#include "base/string_util.h"
#include "file/read_limits.h"
#include "history/annotate.h"

/* Another tool's shorter names, such as "GPU-0", may recur on every node. */
constexpr size_t UNIQUE_UUID_LENGTH = 32;

struct input_run {
    const struct run_info *info;
    size_t priority;
    int32_t *mapped_index;
};

static int compare_runs(const void *left, const void *right) {
    const struct input_run *a = left, *b = right;
    ORDER_BY(a->priority, b->priority);
    ORDER_BY(run_info_compare(a->info, b->info), 0);
    return strcmp(b->info->attributes[1], a->info->attributes[1]); /* a copy may have a label */
}

static void collect_runs(struct gpu_registry *registry) {
    const struct merge_request *request = registry->request;
    VECTOR(struct input_run) runs = {};
    for (size_t input = 0; input < request->input_count; input++) {
        struct survey *survey = request->inputs[input].survey;
        int32_t *run_map = registry->run_maps[input] =
            alloc_zeroed(survey->runs.count, sizeof(int32_t));
        for (size_t i = 0; i < survey->runs.count; i++)
            VECTOR_PUSH(&runs,
                        (struct input_run){&survey->runs.items[i],
                                           request->prefers_later_input ? input : 0, &run_map[i]});
        struct survey *surveys[] = {survey->earlier_records, survey->earlier_results, survey};
        for (size_t i = 0; i < COUNT_OF(surveys); i++)
            if (surveys[i])
                VECTOR_PUSH(
                    &registry->sources,
                    (struct source){surveys[i], input, surveys[i] != survey, run_map, nullptr});
    }
    VECTOR_SORT(&runs, compare_runs);
    VECTOR_FOR_EACH (run, &runs) {
        if (run == runs.items || run_info_compare(run[-1].info, run->info))
            VECTOR_PUSH(&registry->runs, run_info_copy(run->info));
        *run->mapped_index = (int32_t)registry->runs.count - 1;
    }
    VECTOR_FREE(&runs);
}

static char *make_identity_key(const struct gpu_record *gpu) {
    if (history_is_anonymous(gpu))
        return string_format("%s\t\t%d\t%d", gpu->node, gpu->ordinal, gpu->is_partial_allocation);
    /* A unique UUID shows that two spellings of a host name are one node. */
    char *node = strlen(gpu->uuid) < UNIQUE_UUID_LENGTH ? string_format("%s", gpu->node)
                                                        : node_name_fold(gpu->node, true);
    char *key = string_format("%s\t%s.\t%d\t%d", node, *gpu->uuid ? gpu->uuid : gpu->pci,
                              gpu->sharing_rank_count, gpu->ordinal);
    free(node);
    return key;
}

/* Placeholders come second, and only for nodes that are not known under any spelling. */
static void collect_records(struct gpu_registry *registry) {
    struct node_set known_nodes = {};
    struct string_table placeholder_nodes = {};
    for (int is_placeholder = 0; is_placeholder < 2; is_placeholder++)
        VECTOR_FOR_EACH (source, &registry->sources)
            for (size_t i = 0; i < source->survey->gpu_count; i++) {
                struct gpu_record *gpu = &source->survey->gpus[i];
                if ((gpu->run < 0 && history_is_anonymous(gpu)) != is_placeholder ||
                    (source->run_map && node_set_contains(&registry->discarded, gpu->node)) ||
                    (is_placeholder && string_table_find(&placeholder_nodes, gpu->node) < 0 &&
                     node_set_contains(&known_nodes, gpu->node)))
                    continue;
                node_set_add(&known_nodes, gpu->node);
                if (is_placeholder)
                    string_table_add(&placeholder_nodes, gpu->node);
                VECTOR_PUSH(&registry->records,
                            (struct record){make_identity_key(gpu), gpu,
                                            history_map_run(source, gpu->run),
                                            (size_t)(source - registry->sources.items), false, -1});
            }
    string_table_free(&placeholder_nodes);
    node_set_free(&known_nodes);
}

static int compare_records(const void *left, const void *right) {
    const struct record *a = left, *b = right;
    ORDER_BY(strcmp(a->key, b->key), 0);
    ORDER_BY(b->run, a->run);
    ORDER_BY(a->source, b->source);
    return 0;
}

/* Groups the records by identity, and keeps one copy of each: an input's first, which is as
 * measured. Copies in other inputs may add what earlier merges have learnt. */
static void group_records(struct gpu_registry *registry) {
    VECTOR_SORT(&registry->records, compare_records);
    struct record *last = nullptr;
    size_t count = 0, previous_input = 0;
    VECTOR_FOR_EACH (record, &registry->records) {
        struct source *source = &registry->sources.items[record->source];
        bool is_new_identity = !last || strcmp(last->key, record->key) != 0;
        if (is_new_identity)
            VECTOR_PUSH(
                &registry->identities,
                (struct identity){.records = registry->records.items + count, .gpu_index = -1});
        source->identities[record->gpu - source->survey->gpus] =
            (int32_t)registry->identities.count - 1;
        if (is_new_identity || last->run != record->run) {
            last = &registry->records.items[count++];
            *last = *record;
            registry->identities.items[registry->identities.count - 1].record_count++;
        } else {
            if (source->input != previous_input &&
                strcmp(record->gpu->earlier_fault, last->gpu->earlier_fault) > 0)
                STRING_COPY(last->gpu->earlier_fault, record->gpu->earlier_fault);
            if (source->input != previous_input)
                last->gpu->is_sample &= record->gpu->is_sample;
            free(record->key);
        }
        previous_input = source->input;
    }
    registry->records.count = count;
}

struct record *history_find_record(const struct identity *identity, int32_t run) {
    for (size_t i = 0; i < identity->record_count; i++)
        if (identity->records[i].run == run)
            return &identity->records[i];
    return identity->current;
}

struct record *history_select_record(const struct identity *identity,
                                     bool (*is_match)(const struct gpu_record *)) {
    for (size_t i = 0; i < identity->record_count; i++)
        if (is_match(identity->records[i].gpu)) {
            identity->records[i].is_needed = true;
            return &identity->records[i];
        }
    return nullptr;
}

bool history_is_conclusive(const struct gpu_record *gpu) {
    return gpu->status != STATUS_UNMEASURED && !gpu->is_unresponsive;
}

/* Whether its run tried to measure the GPU; one without a rank is no evidence about it. */
static bool is_attempted(const struct gpu_record *gpu) {
    return gpu->status != STATUS_UNMEASURED || gpu->rank >= 0;
}

static bool covers_all_gpus(const struct gpu_record *gpu) {
    return !gpu->is_partial_allocation && (*gpu->uuid || gpu->status != STATUS_UNMEASURED);
}

/* A node whose GPUs have since appeared under another spelling of its name takes that spelling. */
static void assign_nodes(struct gpu_registry *registry) {
    struct node_alias {
        int32_t latest_run, successor;
    } *aliases = alloc_zeroed(registry->records.count, sizeof *aliases);
    VECTOR_FOR_EACH (record, &registry->records) {
        struct node_alias *alias = &aliases[string_table_add(&registry->nodes, record->gpu->node)];
        *alias = (struct node_alias){
            record->run > alias->latest_run ? record->run : alias->latest_run, -1};
    }
    VECTOR_FOR_EACH (identity, &registry->identities) {
        struct record *newest = identity->records;
        identity->node = string_table_find(&registry->nodes, newest->gpu->node);
        newest->is_needed = true;
        identity->current = history_select_record(identity, is_attempted) ?: newest;
        for (struct record *record = newest + 1; record < newest + identity->record_count;
             record++) {
            struct node_alias *alias =
                &aliases[string_table_find(&registry->nodes, record->gpu->node)];
            record->is_needed |= strcmp(record->gpu->node, record[-1].gpu->node) != 0;
            if (newest->run > alias->latest_run)
                alias->successor = identity->node;
        }
    }
    registry->by_node = alloc_zeroed(registry->nodes.count, sizeof(identity_list));
    registry->by_device = alloc_zeroed(registry->identities.count, sizeof(identity_list));
    VECTOR_FOR_EACH (identity, &registry->identities) {
        const struct record *newest = identity->records;
        while (aliases[identity->node].successor >= 0)
            identity->node = aliases[identity->node].successor;
        const char *uuid = newest->gpu->uuid, *scope = *uuid ? newest->gpu->node : newest->key;
        identity->device = string_table_add_owned(
            &registry->devices,
            string_format("%s\t%s", strlen(uuid) < UNIQUE_UUID_LENGTH ? scope : "", uuid));
        VECTOR_PUSH(&registry->by_node[identity->node], identity);
        VECTOR_PUSH(&registry->by_device[identity->device], identity);
    }
    free(aliases);
}

/* Whether a later run shows that the GPU has moved, has been replaced, or is missing. */
static bool is_removed(const struct gpu_registry *registry, const struct identity *identity,
                       int32_t node_run) {
    const struct gpu_record *gpu = identity->records->gpu;
    int32_t run = identity->records->run;
    VECTOR_FOR_EACH (other, &registry->by_device[identity->device])
        if ((*other)->records->run > run)
            return true;
    const identity_list *node = &registry->by_node[identity->node];
    for (size_t i = 0; run < node_run && i < node->count; i++) {
        const struct record *other = node->items[i]->records;
        if (history_is_anonymous(other->gpu)) {
            other = history_select_record(node->items[i], history_is_conclusive);
            if (other && other->run > run && !other->gpu->is_partial_allocation)
                return true;
        } else if (other->run > run && *gpu->pci && !strcmp(gpu->pci, other->gpu->pci) &&
                   (strncmp(gpu->uuid, "MIG-", 4) != 0 ||
                    strncmp(other->gpu->uuid, "MIG-", 4) != 0)) {
            return true;
        }
    }
    return false;
}

/* The number of GPUs in `layout[first..]` that were found in `min_run` or later. */
static int32_t count_found(const identity_list *layout, size_t first, int32_t min_run) {
    int32_t count = 0;
    for (size_t i = first; i < layout->count; i++) {
        const struct record *newest = layout->items[i]->records;
        count += !history_is_anonymous(newest->gpu) && newest->run >= min_run &&
                 (!newest->gpu->ordinal || newest->gpu->sharing_rank_count <= 1);
    }
    return count;
}

static void lay_out_node(struct gpu_registry *registry, const identity_list *node) {
    identity_list *layout = &registry->layout;
    const struct record *newest = nullptr;
    int32_t whole_run = -1; /* the latest run that could see all of the node's GPUs */
    VECTOR_FOR_EACH (identity, node) {
        const struct record *complete_record = history_select_record(*identity, covers_all_gpus);
        whole_run =
            complete_record && complete_record->run > whole_run ? complete_record->run : whole_run;
        newest = !newest || (*identity)->records->run > newest->run ? (*identity)->records : newest;
    }
    if (!newest) /* an obsolete spelling of another node's name */
        return;
    size_t first = layout->count;
    VECTOR_FOR_EACH (identity, node)
        if (!history_is_anonymous((*identity)->records->gpu) &&
            !is_removed(registry, *identity, newest->run))
            VECTOR_PUSH(layout, *identity);
    int32_t found_count = count_found(layout, first, -1);
    /* Even a partial allocation shows that a GPU is missing, by the driver's count. */
    bool lacks_gpu = !*newest->gpu->mig_profile && newest->gpu->installed_gpu_count > 0 &&
                     newest->gpu->installed_gpu_count < found_count;
    for (size_t i = first; i < layout->count; i++)
        layout->items[i]->is_unseen =
            layout->items[i]->records->run < (lacks_gpu ? newest->run : whole_run);
    /* A GPU stays missing until the node has as many as were expected. A partial allocation does
     * not show which of the node's GPUs it lacked, so all of them must be found again. */
    VECTOR_FOR_EACH (identity, node) {
        const struct record *record = (*identity)->records;
        const struct gpu_record *gpu = record->gpu;
        if (history_is_anonymous(gpu) &&
            (gpu->is_partial_allocation && gpu->status != STATUS_UNMEASURED
                 ? record->run > whole_run &&
                       (count_found(layout, first, record->run) <= gpu->ordinal ||
                        count_found(layout, first, record->run) < gpu->installed_gpu_count)
                 : found_count <= gpu->ordinal))
            VECTOR_PUSH(layout, *identity);
    }
}

static int compare_positions(const void *left, const void *right, void *nodes) {
    const struct identity *a = *(struct identity *const *)left,
                          *b = *(struct identity *const *)right;
    const struct gpu_record *x = a->current->gpu, *y = b->current->gpu;
    ORDER_BY(strverscmp(((char **)nodes)[a->node], ((char **)nodes)[b->node]), 0);
    ORDER_BY(!*x->pci, !*y->pci);
    ORDER_BY(strcasecmp(x->pci, y->pci), 0);
    ORDER_BY(x->slot, y->slot);
    ORDER_BY(a, b);
    return 0;
}

/* Slots stay as they were, unless GPUs from different runs claim the same one. */
static void assign_positions(identity_list *layout) {
    for (size_t first = 0, end = 0; first < layout->count; first = end) {
        bool is_taken[READ_TARGETS_MAX] = {}, is_valid = true;
        for (; end < layout->count && layout->items[end]->node == layout->items[first]->node;
             end++) {
            size_t slot = (size_t)layout->items[end]->current->gpu->slot;
            is_valid = is_valid && slot < READ_TARGETS_MAX && !is_taken[slot];
            is_taken[is_valid ? slot : 0] = true;
        }
        for (size_t i = first; i < end; i++) {
            layout->items[i]->gpu_index = (int32_t)i;
            layout->items[i]->slot =
                is_valid ? layout->items[i]->current->gpu->slot : (int32_t)(i - first);
        }
    }
}

struct gpu_registry history_build_registry(struct merge_request *request,
                                           struct survey *placeholders) {
    struct gpu_registry registry = {
        .request = request, .run_maps = alloc_zeroed(request->input_count, sizeof(int32_t *))};
    for (size_t i = 0; i < request->discarded.count; i++)
        node_set_add(&registry.discarded, request->discarded.strings[i]);
    collect_runs(&registry);
    if (placeholders)
        VECTOR_PUSH(&registry.sources, (struct source){.survey = placeholders, .input = SIZE_MAX});
    VECTOR_FOR_EACH (source, &registry.sources) {
        size_t size = source->survey->gpu_count * sizeof *source->identities;
        source->identities = memset(alloc_zeroed(size, 1), -1, size);
    }
    collect_records(&registry);
    group_records(&registry);
    assign_nodes(&registry);
    for (size_t node = 0; node < registry.nodes.count; node++)
        lay_out_node(&registry, &registry.by_node[node]);
    if (registry.layout.count)
        qsort_r(registry.layout.items, registry.layout.count, sizeof(struct identity *),
                compare_positions, registry.nodes.strings);
    assign_positions(&registry.layout);
    return registry;
}

void history_free_registry(struct gpu_registry *registry) {
    for (size_t i = 0; i < registry->request->input_count; i++)
        free(registry->run_maps[i]);
    VECTOR_FOR_EACH (source, &registry->sources)
        free(source->identities);
    VECTOR_FOR_EACH (record, &registry->records)
        free(record->key);
    for (size_t i = 0; i < registry->nodes.count; i++)
        VECTOR_FREE(&registry->by_node[i]);
    for (size_t i = 0; i < registry->devices.count; i++)
        VECTOR_FREE(&registry->by_device[i]);
    void *arrays[] = {registry->run_maps,         registry->sources.items, registry->records.items,
                      registry->identities.items, registry->by_node,       registry->by_device,
                      registry->layout.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    runs_free(&registry->runs);
    node_set_free(&registry->discarded);
    string_table_free(&registry->nodes);
    string_table_free(&registry->devices);
}
