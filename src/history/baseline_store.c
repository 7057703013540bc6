/* Prunes a baseline to the evidence that the verdict needs. */
#include "base/counter_map.h"
#include "history/annotate.h"
#include "history/baseline.h"
#include "history/merge.h"
#include "model/subset.h"
#include "model/summary.h"

/* The number of nodes kept per type, as the cohort for GPUs without baseline results. */
constexpr size_t SAMPLE_NODE_COUNT = 8;

enum node_use : uint8_t { USE_NONE, USE_SAMPLE, USE_ABSENT, USE_MATCHED };

static bool lacks_baseline_results(const struct survey *survey, size_t gpu_index,
                                   const struct survey *baseline, struct gpu_match match) {
    for (size_t i = 0; match.kind != MATCH_NONE && i < survey->series_count; i++) {
        const struct series *old = survey_find_series(baseline, survey->series[i]->name);
        if (old && !series_has_result(old, match.baseline_index) &&
            series_has_result(survey->series[i], gpu_index))
            return true;
    }
    return match.kind == MATCH_NONE;
}

/* [baseline node]. The caller frees the array. */
static enum node_use *select_nodes(const struct survey *survey, const struct survey *baseline) {
    enum node_use *uses = alloc_zeroed(baseline->node_count, sizeof *uses);
    struct baseline_match match = history_match_baseline(survey, baseline);
    struct string_table sampled_models = {};
    for (size_t i = 0; i < survey->gpu_count; i++) {
        if (lacks_baseline_results(survey, i, baseline, match.gpus[i]))
            string_table_add(&sampled_models, survey->gpus[i].model);
        if (match.gpus[i].kind != MATCH_NONE)
            uses[baseline->gpus[match.gpus[i].baseline_index].node_index] = USE_MATCHED;
        if (match.gpus[i].replaced_index != SIZE_MAX)
            uses[baseline->gpus[match.gpus[i].replaced_index].node_index] = USE_MATCHED;
    }
    VECTOR_FOR_EACH (lost, &match.lost)
        uses[baseline->gpus[lost->baseline_index].node_index] =
            lost->node_index == SIZE_MAX ? USE_ABSENT : USE_MATCHED;
    struct counter_map type_counts = {};
    size_t used_count = 0;
    for (size_t node = 0; node < baseline->node_count; node++) {
        const struct gpu_record *gpu = &baseline->gpus[baseline->nodes[node]];
        if (!uses[node] && string_table_find(&sampled_models, gpu->model) >= 0 &&
            counter_map_add(&type_counts, string_format("%d", gpu->peer_group), 1) <=
                SAMPLE_NODE_COUNT)
            uses[node] = USE_SAMPLE;
        used_count += uses[node] != USE_NONE;
    }
    /* The verdict reports a baseline that has nothing to compare with, so it must be stored. */
    if (!used_count && baseline->node_count)
        uses[0] = USE_SAMPLE;
    counter_map_free(&type_counts);
    string_table_free(&sampled_models);
    history_free_match(&match);
    return uses;
}

/* The nodes whose use is under `min_reported_use` are kept only as samples. */
static struct survey *prune_baseline(const struct survey *survey, const struct survey *baseline,
                                     enum node_use min_reported_use) {
    enum node_use *uses = select_nodes(survey, baseline);
    bool *is_kept = alloc_zeroed(baseline->gpu_count, sizeof *is_kept);
    for (size_t i = 0; i < baseline->gpu_count; i++)
        is_kept[i] = uses[baseline->gpus[i].node_index];
    struct survey *pruned = subset_copy_survey(
        baseline,
        (struct subset_options){.is_kept = is_kept, .mode_filter = survey, .is_summary = true});
    pruned->complete = true;
    history_annotate(pruned, baseline);
    pruned->source_node_count = baseline->source_node_count ?: baseline->node_count;
    for (size_t i = 0, pruned_index = 0; i < baseline->gpu_count; i++)
        if (is_kept[i])
            pruned->gpus[pruned_index++].is_sample =
                uses[baseline->gpus[i].node_index] < min_reported_use;
    free(is_kept);
    free(uses);
    return pruned;
}

static bool has_matched_node(const struct survey *pruned) {
    for (size_t i = 0; i < pruned->gpu_count; i++)
        if (!pruned->gpus[i].is_sample)
            return true;
    return false;
}

void history_attach_baseline(struct survey *survey, const struct survey *baseline) {
    if (!survey->nodes)
        survey_index_nodes(survey);
    struct survey *stored = prune_baseline(survey, baseline, USE_ABSENT);
    if (survey->baseline) {
        /* A new baseline of these nodes determines the expected nodes; an unrelated baseline does
         * not. */
        bool is_related = has_matched_node(stored);
        survey_summarize(survey->baseline);
        struct merge_input inputs[] = {
            {.name = "",
             .survey =
                 prune_baseline(survey, survey->baseline, is_related ? USE_MATCHED : USE_ABSENT)},
            {.name = "", .survey = stored}};
        struct survey *joined = survey_merge(&(struct merge_request){.inputs = inputs,
                                                                     .input_count = 2,
                                                                     .is_baseline = true,
                                                                     .prefers_later_input = true},
                                             &(struct error){});
        /* Baselines whose modes are incompatible cannot be joined, so only the new one is kept. */
        if (joined) {
            joined->source_node_count = inputs[is_related].survey->source_node_count;
            survey_free(stored);
            stored = joined;
        }
        survey_free(inputs[0].survey);
    }
    survey_summarize(stored);
    survey_free(survey->baseline);
    survey->baseline = stored;
}
