/* Measures how accurately the network rounds and the verdict detect slow endpoints and switches in
 * synthetic fabrics of 4,096 GPUs. Exits 1 if a target is missed. `quick` uses 2 fleets of 2,048
 * GPUs per case instead of 25 of 4,096, and omits the cases that have no target.
 *
 * usage: bench_fabric [SEED | quick] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "bench/fleet.h"
#include "model/summary.h"
#include "verdict/verdict.h"

/* The number of fleets of each case, and of GPUs in each fleet. */
struct scale {
    size_t fleet_count, gpu_count;
};

static const struct scale full_scale = {25, 4096}, quick_scale = {2, 2048};

struct score {
    size_t slow_count, detected_count, correct_direction_count;
    size_t healthy_count, false_positive_count, false_failure_count;
    size_t detected_leaf_count, other_finding_count, max_round_count;
    double cpu_seconds; /* CPU time to schedule and store the rounds of one fleet */
};

static bool has_direction(const struct finding *finding, const float losses[DIRECTION_COUNT]) {
    bool is_bidirectional = losses[DIRECTION_SEND] && losses[DIRECTION_RECEIVE];
    return !strcmp(finding->direction,
                   is_bidirectional ? "both" : direction_names[!losses[DIRECTION_SEND]]);
}

static void score_findings(const struct fleet *fleet, const struct fabric_spec *spec,
                           struct score *score) {
    const struct survey *survey = fleet->survey;
    struct string_table uuids = {};
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        bool is_slow = fleet->fabric.losses[gpu_index][0] || fleet->fabric.losses[gpu_index][1];
        string_table_add(&uuids, survey->gpus[gpu_index].uuid);
        score->slow_count += is_slow;
        score->healthy_count += !is_slow;
    }
    char leaf_hostlist[64];
    size_t first_node = (spec->slow_leaf - 1) * 32;
    snprintf(leaf_hostlist, sizeof leaf_hostlist, "h100-[%05zu-%05zu]", first_node,
             first_node + 31);
    for (const struct finding *finding = survey->findings;
         finding < survey->findings + survey->finding_count; finding++) {
        int32_t gpu_index = string_table_find(&uuids, finding->gpu);
        const float *losses = gpu_index < 0 ? nullptr : fleet->fabric.losses[gpu_index];
        bool is_slow = losses && (losses[0] || losses[1]),
             names_leaf = !losses && strstr(finding->evidence, leaf_hostlist);
        score->detected_count += is_slow;
        score->correct_direction_count += is_slow && has_direction(finding, losses);
        score->false_positive_count += losses && !is_slow;
        score->false_failure_count += losses && !is_slow && finding->severity == SEVERITY_FAIL;
        score->detected_leaf_count += names_leaf;
        score->other_finding_count += !losses && !names_leaf;
    }
    string_table_free(&uuids);
}

static struct score score_fleets(struct fabric_spec spec, struct scale scale) {
    struct score score = {};
    for (size_t i = 0; i < scale.fleet_count; i++, spec.seed++) {
        clock_t start = clock();
        struct fleet fleet =
            fleet_make(&(struct fleet_spec){spec.seed, .gpu_count = scale.gpu_count, .type = "h100",
                                            .fabric = &spec, .only_fabric = true});
        score.cpu_seconds += (double)(clock() - start) / CLOCKS_PER_SEC / (double)scale.fleet_count;
        survey_summarize(fleet.survey);
        verdict_update_survey(fleet.survey, nullptr);
        score_findings(&fleet, &spec, &score);
        score.max_round_count = fleet.fabric.round_count > score.max_round_count
                                    ? fleet.fabric.round_count
                                    : score.max_round_count;
        fleet_free(&fleet);
    }
    return score;
}

int main(int argc, char **argv) {
    const struct {
        const char *description;
        bool has_target;
        struct fabric_spec spec;
    } cases[] = {
        {"10 to 50% slow", true, {0}},
        {"the same, under hashed routing", true, {.hashed = true}},
        {"the same, with half the uplinks", true, {.hashed = true, .uplink_count = 16}},
        {"all exactly 10% slow", true, {.loss_ratio = 0.1, .hashed = true}},
        {"10 to 50% slow; healthy spread 2%", false, {.spread = 0.02, .hashed = true}},
        {"a leaf's uplinks at half rate", true, {.slow_leaf = 6, .leaf_ratio = 0.5}},
        {"the same, hashed", true, {.hashed = true, .slow_leaf = 6, .leaf_ratio = 0.5}},
        {"the same, with Slurm's topology",
         true,
         {.hashed = true, .has_topology = true, .slow_leaf = 6, .leaf_ratio = 0.5}},
    };
    bool is_quick = argc > 1 && !strcmp(argv[1], "quick"), all_targets_met = true;
    struct scale scale = is_quick ? quick_scale : full_scale;
    uint64_t seed = argc > 1 && !is_quick ? strtoull(argv[1], nullptr, 10) : 1;
    printf("%zu synthetic fleets of %zu GPUs per case, with 1%% of the endpoints slow\n",
           scale.fleet_count, scale.gpu_count);
    puts("| Fabric | Slow endpoints detected | Correct direction | False positives; failures | "
         "Leaf detected | Other findings | Max rounds | CPU s |");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (is_quick && !cases[i].has_target)
            continue;
        struct fabric_spec spec = cases[i].spec;
        spec.seed = 1000 * seed + full_scale.fleet_count * i;
        spec.slow_ratio = 0.01;
        struct score score = score_fleets(spec, scale);
        bool is_target_met = 100 * score.detected_count >= 99 * score.slow_count &&
                             5000 * score.false_positive_count <= score.healthy_count;
        all_targets_met &= is_target_met || !cases[i].has_target;
        printf("| %s | %zu of %zu | %zu | %zu; %zu of %zu | %zu | %zu | %zu | %.2f |%s\n",
               cases[i].description, score.detected_count, score.slow_count,
               score.correct_direction_count, score.false_positive_count, score.false_failure_count,
               score.healthy_count, score.detected_leaf_count, score.other_finding_count,
               score.max_round_count, score.cpu_seconds,
               is_target_met || !cases[i].has_target ? "" : " missed");
    }
    return !all_targets_met;
}
