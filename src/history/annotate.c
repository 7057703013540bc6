/* Adds the table of runs to a survey of one run, or to a merged survey of version 0.2.0. */
#include "history/annotate.h"

#include <math.h>
#include <string.h>

#include "base/counter_map.h"
#include "history/strength.h"
#include "model/run_identity.h"
#include "model/soak.h"

/* The `created` of a merged record whose run had none. */
static const char UNDATED[] = "-";

static void assign_runs(struct survey *survey, const struct survey *origin) {
    uint64_t hash = run_hash_content(origin);
    bool is_merged = *origin->gpus[0].created;
    struct string_table times = {};
    for (struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++) {
        const char *created = is_merged ? gpu->created : survey_get_attribute(origin, "created");
        created = strcmp(created, UNDATED) ? created : "";
        /* A placeholder for a node that never ran belongs to no run. */
        if (history_is_anonymous(gpu) && gpu->status == STATUS_UNMEASURED &&
            (!origin->series_count || (is_merged && !*created)))
            continue;
        gpu->run = string_table_add(&times, created);
        if ((size_t)gpu->run == survey->runs.count) {
            struct run_info run = run_identify(origin, hash, created);
            VECTOR_PUSH(&survey->runs, run_info_copy(&run));
        }
    }
    for (struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++) {
        const char *created =
            gpu->run >= 0 && survey->runs.items ? survey->runs.items[gpu->run].attributes[0] : "";
        STRING_COPY(gpu->created, *created ? created : UNDATED);
    }
    string_table_free(&times);
}

static void assign_ordinals(struct survey *survey) {
    struct counter_map counts = {};
    int32_t *gpu_counts = alloc_zeroed(survey->node_count, sizeof *gpu_counts);
    for (struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++)
        if (!history_is_anonymous(gpu)) {
            char *key = string_format("%d %s", gpu->node_index, *gpu->uuid ? gpu->uuid : gpu->pci);
            gpu->ordinal = (int32_t)counter_map_add(&counts, key, 1) - 1;
            gpu_counts[gpu->node_index] += !gpu->ordinal || gpu->sharing_rank_count <= 1;
        }
    for (struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++)
        if (history_is_anonymous(gpu))
            gpu->ordinal = gpu_counts[gpu->node_index]++;
    free(gpu_counts);
    counter_map_free(&counts);
}

bool history_annotate(struct survey *survey, const struct survey *origin) {
    if (survey->runs.count || !survey->gpu_count)
        return false;
    bool is_unfinished = !survey->complete && !*origin->gpus[0].created;
    assign_runs(survey, origin);
    assign_ordinals(survey);
    struct series *soak = (struct series *)soak_find(survey);
    if (soak) {
        soak_sort_batches(soak);
        soak_set_power_limits(survey, soak);
    }
    const char *cause = survey_get_attribute(survey, "stopped");
    char *reason =
        string_format(*cause ? "its run did not finish (%s)" : "its run did not finish", cause);
    for (size_t i = 0; i < survey->gpu_count; i++) {
        struct gpu_record *gpu = &survey->gpus[i];
        gpu->loaded_paths = (int32_t)history_get_strength(survey, nullptr, i).paths;
        if (soak) /* An interrupted soak has no result, but only a soak of its duration clears its
                     Xids. */
            gpu->soak_duration =
                (int32_t)fmin(fmax(history_get_strength(survey, soak, i).duration_s,
                                   floor(soak_get_duration(soak, soak_get_batches(soak, i))) - 1),
                              1e9);
        if (is_unfinished && gpu->status == STATUS_OK && *gpu->uuid) {
            STRING_COPY(gpu->reason, reason);
            gpu->status = STATUS_UNMEASURED;
            gpu->rank = gpu->rank < 0 ? 0 : gpu->rank; /* a core-only file has no ranks */
        }
    }
    free(reason);
    return true;
}
