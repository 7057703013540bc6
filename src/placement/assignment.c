/* Bipartite matching of a node's ranks to its GPUs, and the status of each unmatched GPU. */
#include "placement/assignment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"

struct matching {
    const struct gpu_view *views;
    size_t view_count;
    const struct gpu_identity *gpus[NODE_GPUS_MAX];
    size_t gpu_count;
    int *assigned_gpus; /* for each view: an index into `gpus`, or -1 */
    bool *visited;      /* for each view */
    struct gpu_record *records;
    size_t record_count;
    size_t next_failure_index;
};

static int find_gpu_index(const struct gpu_list *list, const struct gpu_identity *gpu) {
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->gpus[i].uuid, gpu->uuid) == 0)
            return i;
    return -1;
}

static int compare_gpus(const void *a, const void *b) {
    const struct gpu_identity *x = *(void *const *)a, *y = *(void *const *)b;
    int address_order = strcmp(x->pci, y->pci);
    return address_order ? address_order : strcmp(x->uuid, y->uuid);
}

static void collect_gpus(struct matching *matching) {
    for (const struct gpu_view *view = matching->views;
         view < matching->views + matching->view_count; view++)
        for (int i = 0; i < view->list.count && matching->gpu_count < NODE_GPUS_MAX; i++) {
            size_t index = 0;
            while (index < matching->gpu_count &&
                   strcmp(matching->gpus[index]->uuid, view->list.gpus[i].uuid) != 0)
                index++;
            if (index == matching->gpu_count)
                matching->gpus[matching->gpu_count++] = &view->list.gpus[i];
        }
    qsort(matching->gpus, matching->gpu_count, sizeof(void *), compare_gpus);
}

/* Assigns `gpu` to an idle rank that sees it, or else to one whose GPU can be reassigned. */
static bool find_augmenting_path(struct matching *matching, int gpu) {
    for (int is_reassignment = 0; is_reassignment < 2; is_reassignment++)
        for (size_t view_index = 0; view_index < matching->view_count; view_index++) {
            if (matching->visited[view_index] ||
                (matching->assigned_gpus[view_index] >= 0) != is_reassignment ||
                find_gpu_index(&matching->views[view_index].list, matching->gpus[gpu]) < 0)
                continue;
            matching->visited[view_index] = true;
            if (!is_reassignment ||
                find_augmenting_path(matching, matching->assigned_gpus[view_index])) {
                matching->assigned_gpus[view_index] = gpu;
                return true;
            }
        }
    return false;
}

static int count_assigned_ranks(const struct matching *matching, int gpu) {
    int rank_count = 0;
    for (size_t view_index = 0; view_index < matching->view_count; view_index++)
        rank_count += matching->assigned_gpus[view_index] == gpu;
    return rank_count;
}

static void assign_spare_ranks(struct matching *matching) {
    size_t record_count = matching->gpu_count;
    for (size_t view_index = 0; view_index < matching->view_count && record_count < NODE_GPUS_MAX;
         view_index++) {
        int best_gpu = -1;
        for (int gpu = 0; gpu < (int)matching->gpu_count && matching->assigned_gpus[view_index] < 0;
             gpu++)
            if (find_gpu_index(&matching->views[view_index].list, matching->gpus[gpu]) >= 0 &&
                (best_gpu < 0 ||
                 count_assigned_ranks(matching, gpu) < count_assigned_ranks(matching, best_gpu)))
                best_gpu = gpu;
        if (best_gpu >= 0) {
            matching->assigned_gpus[view_index] = best_gpu;
            record_count++;
        }
    }
}

static struct gpu_record *add_record(struct matching *matching, const struct gpu_identity *gpu) {
    struct gpu_record *record = &matching->records[matching->record_count];
    *record = gpu_record_make_unknown();
    record->slot = (int32_t)matching->record_count++;
    if (gpu) {
        STRING_COPY(record->uuid, gpu->uuid);
        STRING_COPY(record->model, gpu->model);
        STRING_COPY(record->pci, gpu->pci);
        STRING_COPY(record->mig_profile, gpu->mig_profile);
        record->memory_bytes = gpu->memory_bytes;
    }
    return record;
}

/* Tests whether enumeration failed, or found no GPU although the job assigned one to the rank. */
static bool has_failed(const struct gpu_view *view) {
    return view->status != STATUS_OK && !view->list.count &&
           (view->status != STATUS_MISSING || (view->list.is_assigned && !view->confined));
}

static const struct gpu_view *peek_failure(struct matching *matching) {
    while (matching->next_failure_index < matching->view_count &&
           !has_failed(&matching->views[matching->next_failure_index]))
        matching->next_failure_index++;
    return matching->next_failure_index < matching->view_count
               ? &matching->views[matching->next_failure_index]
               : nullptr;
}

/* Copies the next failed rank's status to `record`. Returns false if no failed rank remains. */
static bool attribute_failure(struct matching *matching, struct gpu_record *record) {
    const struct gpu_view *failure = peek_failure(matching);
    if (failure) {
        record->status = failure->status;
        STRING_COPY(record->reason, failure->reason);
        matching->next_failure_index++;
    }
    return failure;
}

static void add_gpu_records(struct matching *matching, int gpu, struct gpu_selection *selections) {
    int rank_count = count_assigned_ranks(matching, gpu);
    for (size_t view_index = 0; view_index < matching->view_count; view_index++)
        if (matching->assigned_gpus[view_index] == gpu) {
            struct gpu_record *record = add_record(matching, matching->gpus[gpu]);
            record->rank = matching->views[view_index].rank;
            record->sharing_rank_count = rank_count;
            selections[view_index] = (struct gpu_selection){
                record->slot,
                find_gpu_index(&matching->views[view_index].list, matching->gpus[gpu])};
        }
    struct gpu_record *record = rank_count ? nullptr : add_record(matching, matching->gpus[gpu]);
    if (record && !attribute_failure(matching, record)) {
        record->status = STATUS_UNMEASURED;
        STRING_COPY(record->reason, "no rank was left for this GPU; start one rank for each");
    }
}

static void add_missing_records(struct matching *matching) {
    size_t expected_count = 1;
    bool is_node_visible = false; /* some rank is not restricted to a subset of the GPUs */
    for (const struct gpu_view *view = matching->views;
         view < matching->views + matching->view_count; view++) {
        expected_count =
            (size_t)view->expected > expected_count ? (size_t)view->expected : expected_count;
        is_node_visible |= !view->confined && view->status != STATUS_UNMEASURED;
    }
    for (size_t slot = matching->gpu_count; (slot < expected_count || peek_failure(matching)) &&
                                            matching->record_count < NODE_GPUS_MAX;
         slot++) {
        struct gpu_record *record = add_record(matching, nullptr);
        if (attribute_failure(matching, record))
            continue;
        record->status = is_node_visible ? STATUS_MISSING : STATUS_UNMEASURED;
        if (!is_node_visible)
            snprintf(
                record->reason, sizeof record->reason,
                "the job could reach only %zu of %zu GPUs; give it the whole node, with a task "
                "for each GPU and no --gpu-bind or CUDA_VISIBLE_DEVICES",
                matching->gpu_count, expected_count);
        else if (matching->gpu_count)
            snprintf(record->reason, sizeof record->reason, "the node shows %zu of %zu GPUs",
                     matching->gpu_count, expected_count);
        else
            STRING_COPY(record->reason, matching->views[0].reason);
    }
}

/* A GPU that made CUDA initialization fail is recorded even if no rank was assigned to it. */
static void add_hidden_failure_record(struct matching *matching) {
    const struct gpu_view *recovered = nullptr;
    for (const struct gpu_view *view = matching->views;
         view < matching->views + matching->view_count; view++) {
        if (has_failed(view))
            return;
        recovered = view->status > STATUS_MISSING ? view : recovered;
    }
    if (recovered && matching->record_count < NODE_GPUS_MAX) {
        struct gpu_record *record = add_record(matching, nullptr);
        record->status = recovered->status;
        STRING_COPY(record->reason, recovered->reason);
    }
}

size_t assignment_match_gpus(const struct gpu_view *views, size_t view_count, bool allow_sharing,
                             struct gpu_record records[NODE_GPUS_MAX],
                             struct gpu_selection *selections) {
    struct matching matching = {.views = views,
                                .view_count = view_count,
                                .assigned_gpus = alloc_zeroed(view_count, sizeof(int)),
                                .visited = alloc_zeroed(view_count, sizeof(bool)),
                                .records = records};
    for (size_t view_index = 0; view_index < view_count; view_index++) {
        matching.assigned_gpus[view_index] = -1;
        selections[view_index] = (struct gpu_selection){-1, -1};
    }
    collect_gpus(&matching);
    for (int gpu = 0; gpu < (int)matching.gpu_count; gpu++) {
        memset(matching.visited, 0, view_count * sizeof(bool));
        find_augmenting_path(&matching, gpu);
    }
    if (allow_sharing)
        assign_spare_ranks(&matching);
    for (int gpu = 0; gpu < (int)matching.gpu_count; gpu++)
        add_gpu_records(&matching, gpu, selections);
    add_missing_records(&matching);
    add_hidden_failure_record(&matching);
    /* The first rank of a node without a GPU still measures host memory. */
    if (!matching.gpu_count && views[0].status == STATUS_MISSING &&
        records[0].status == STATUS_MISSING) {
        selections[0].slot = 0;
        records[0].rank = views[0].rank;
    }
    free(matching.assigned_gpus);
    free(matching.visited);
    return matching.record_count;
}
