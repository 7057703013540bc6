/* The verdict's properties, for every row of the rule table, on seeded random clusters. */
#include "bench/random.h"
#include "history/merge.h"
#include "model/modes.h"
#include "model/summary.h"
#include "unit/check.h"
#include "unit/metric_cluster.h"
#include "verdict/retest.h"
#include "verdict/verdict.h"

enum { TRIAL_COUNT = 6, MAX_RANDOM_NODES = 8 };
/* A ratio below the thresholds of every rule. */
constexpr float DEEP_RATIO = 0.3f;

/* Sets of nodes have one bit for each id. */
struct outcome {
    uint64_t drained, failed, reported;
    enum severity unattributed; /* of the worst finding that names no node */
};

static struct outcome get_outcome(struct survey *survey, const struct survey *baseline) {
    struct outcome outcome = {};
    verdict_update_survey(survey, baseline);
    for (const struct finding *finding = survey->findings;
         finding < survey->findings + survey->finding_count; finding++) {
        uint64_t node = *finding->node ? UINT64_C(1) << metric_cluster_get_id(finding->node) : 0;
        outcome.reported |= node;
        outcome.failed |= finding->severity == SEVERITY_FAIL ? node : 0;
        outcome.drained |= finding->action == ACTION_DRAIN ? node : 0;
        if (!node && finding->severity > outcome.unattributed)
            outcome.unattributed = finding->severity;
    }
    return outcome;
}

/* Frees the survey. */
static struct outcome consume_survey(struct survey *survey) {
    struct outcome outcome = get_outcome(survey, nullptr);
    survey_free(survey);
    return outcome;
}

static struct outcome evaluate_cluster(const struct cluster_spec *spec) {
    return consume_survey(metric_cluster_make(spec));
}

static bool are_equal(struct outcome a, struct outcome b) {
    return a.drained == b.drained && a.failed == b.failed && a.reported == b.reported &&
           a.unattributed == b.unattributed;
}

static uint64_t get_faulty_nodes(const struct cluster_spec *spec) {
    uint64_t nodes = 0;
    for (size_t i = 0; i < spec->node_count; i++)
        nodes |= (uint64_t)(spec->ratios[spec->ids[i]] > 0) << spec->ids[i];
    return nodes;
}

static void check_property(bool is_satisfied, const char *property,
                           const struct cluster_spec *spec) {
    if (CHECK(is_satisfied))
        return;
    fprintf(stderr, "  %s: violated for '%s' with seed %llu and the ratios", property,
            rule_table[spec->metric].name, (unsigned long long)spec->seed);
    for (size_t i = 0; i < spec->node_count; i++)
        fprintf(stderr, " %.2f", spec->ratios[spec->ids[i]]);
    fputc('\n', stderr);
}

static struct cluster_spec make_spec(enum metric metric, uint64_t seed, size_t node_count,
                                     size_t faulty_count, float ratio) {
    struct cluster_spec spec = {metric, seed, .node_count = node_count};
    for (int id = 0; id < CLUSTER_MAX_NODES; id++)
        spec.ids[id] = id;
    while (faulty_count) {
        float *chosen_ratio = &spec.ratios[random_draw_bits(&seed) % node_count];
        faulty_count -= *chosen_ratio == 0 ? 1u : 0u;
        *chosen_ratio = ratio;
    }
    return spec;
}

static bool needs_majority(enum metric metric) {
    return metric_cases[metric].flags & CASE_NEEDS_MAJORITY;
}

static bool can_fail(enum metric metric) {
    return metric_cases[metric].flags & CASE_HAS_FLOOR || rule_table[metric].fail_ratio > 0 ||
           metric == METRIC_NUMA_MEMORY;
}

static bool is_between_nodes(enum metric metric) {
    return mode_find(metric_cases[metric].mode)->path == PATH_NETWORK;
}

static void test_healthy_minority_sets_reference(enum metric metric) {
    static const size_t node_counts[] = {2, 3, 4, 5, 7, 24};
    for (size_t i = 0; i < COUNT_OF(node_counts); i++)
        for (size_t count = node_counts[i], faulty_count = 0; faulty_count < count;
             faulty_count += count > 7 && faulty_count ? 11 : 1) {
            if (needs_majority(metric) && faulty_count && (count < 3 || 3 * faulty_count > count))
                break;
            struct cluster_spec spec =
                make_spec(metric, count * 100 + faulty_count, count, faulty_count, DEEP_RATIO);
            struct outcome outcome = evaluate_cluster(&spec),
                           expected = {.reported = get_faulty_nodes(&spec)};
            expected.drained = expected.failed = can_fail(metric) ? expected.reported : 0;
            if (rule_table[metric].attribution == ATTRIBUTION_JOB)
                expected =
                    (struct outcome){.unattributed = faulty_count ? SEVERITY_WARN : SEVERITY_NONE};
            check_property(are_equal(outcome, expected), "exactly the faulty nodes are named",
                           &spec);
        }
}

/* With any mix of faults, none is attributed to a healthy node, and a severe one fails the survey.
 */
static void test_mixed_faults(struct cluster_spec spec, uint64_t *state) {
    for (size_t i = 0; i < spec.node_count; i++)
        if (spec.ratios[i] == 0 && i && random_draw_uniform(state) < 0.4)
            spec.ratios[i] = (float)(DEEP_RATIO + 0.69 * random_draw_uniform(state));
    struct outcome outcome = evaluate_cluster(&spec);
    check_property(!(outcome.failed & ~get_faulty_nodes(&spec)), "no healthy node fails", &spec);
    for (size_t i = 0;
         can_fail(spec.metric) && get_faulty_nodes(&spec) + 1 != UINT64_C(1) << spec.node_count &&
         i < spec.node_count;
         i++)
        if (spec.ratios[i] == DEEP_RATIO)
            check_property(outcome.drained >> i & 1 || outcome.unattributed == SEVERITY_FAIL,
                           "a faulty node is drained, or the survey fails", &spec);
}

static void test_renaming(struct cluster_spec spec, struct outcome outcome) {
    spec.reverses_names = true;
    for (size_t i = 0; i < spec.node_count; i++)
        spec.ids[i] = (int)((i + 1) % spec.node_count);
    check_property(are_equal(evaluate_cluster(&spec), outcome),
                   "renaming and reordering change nothing", &spec);
}

static void test_adding_node(struct cluster_spec spec, struct outcome outcome) {
    size_t added = spec.node_count++;
    struct outcome with_healthy = evaluate_cluster(&spec);
    check_property(!(outcome.drained & ~with_healthy.drained) &&
                       !(outcome.reported & ~with_healthy.reported),
                   "a healthy node clears no fault", &spec);
    spec.ratios[added] = DEEP_RATIO;
    struct outcome with_faulty = evaluate_cluster(&spec);
    check_property(needs_majority(spec.metric) || (!(outcome.drained & ~with_faulty.drained) &&
                                                   !(outcome.reported & ~with_faulty.reported)),
                   "a faulty node hides no fault", &spec);
}

static void test_monotonic_grading(enum metric metric, uint64_t seed) {
    struct cluster_spec spec = make_spec(metric, seed, 5, 0, 0);
    struct outcome previous = {};
    for (int percent = 98; percent >= 25; percent -= 6) {
        spec.ratios[2] = (float)percent / 100;
        struct outcome outcome = evaluate_cluster(&spec);
        check_property(outcome.drained >= previous.drained && outcome.reported >= previous.reported,
                       "a worse fault never grades better", &spec);
        bool is_limited = rule_table[metric].fail_ratio > 0 &&
                          rule_table[metric].component != COMPONENT_SOAK_LINK;
        check_property(percent > 75 || !is_limited || outcome.reported, "a loss of 25% is reported",
                       &spec);
        previous = outcome;
    }
}

/* The retests that the verdict requests return the healthy values. */
static void test_transient_loss(struct cluster_spec spec) {
    struct survey *survey = metric_cluster_make(&spec);
    struct cluster_spec healthy_spec = make_spec(spec.metric, spec.seed, spec.node_count, 0, 0);
    struct survey *healthy = metric_cluster_make(&healthy_spec);
    retest_vector retests = retest_list_measurements(survey, nullptr);
    VECTOR_FOR_EACH (retest, &retests) {
        struct series *series = survey->series[retest->series_index];
        size_t batch = series_add_batch(series, retest->measurement), count = series->sample_count;
        memcpy(series->values + batch * count,
               healthy->series[retest->series_index]->values + retest->measurement * count,
               count * sizeof(float));
    }
    survey_summarize(survey);
    struct outcome outcome = consume_survey(survey);
    check_property(!outcome.failed && outcome.unattributed != SEVERITY_FAIL,
                   "a transient loss fails nothing", &spec);
    VECTOR_FREE(&retests);
    survey_free(healthy);
}

static void test_baseline_only_adds(struct cluster_spec spec, struct outcome outcome,
                                    uint64_t *state) {
    struct cluster_spec baseline_spec =
        make_spec(spec.metric, random_draw_bits(state), spec.node_count,
                  random_draw_bits(state) % (spec.node_count + 1), DEEP_RATIO);
    struct survey *survey = metric_cluster_make(&spec),
                  *baseline = metric_cluster_make(&baseline_spec);
    struct outcome compared = get_outcome(survey, baseline);
    check_property(!(outcome.drained & ~compared.drained) &&
                       !(outcome.reported & ~compared.reported),
                   "a baseline only adds findings", &spec);
    check_property(!(compared.failed & ~get_faulty_nodes(&spec)),
                   "a baseline fails no healthy node", &spec);
    survey_free(survey);
    survey_free(baseline);
}

/* Frees the inputs. */
static struct survey *merge_surveys(struct survey **surveys, size_t count) {
    struct merge_input inputs[CLUSTER_MAX_NODES];
    for (size_t i = 0; i < count; i++)
        inputs[i] = (struct merge_input){.name = "input", .survey = surveys[i]};
    struct error err;
    struct survey *merged =
        survey_merge(&(struct merge_request){.inputs = inputs, .input_count = count}, &err);
    if (!merged)
        exit(error_print(&err));
    survey_summarize(merged);
    for (size_t i = 0; i < count; i++)
        survey_free(surveys[i]);
    return merged;
}

static struct survey *merge_two(struct survey *first, struct survey *second) {
    return merge_surveys((struct survey *[]){first, second}, 2);
}

static void test_merging_jobs(struct cluster_spec spec, struct outcome outcome) {
    struct survey *jobs[CLUSTER_MAX_NODES] = {metric_cluster_make(&spec)};
    check_property(are_equal(consume_survey(merge_surveys(jobs, 1)), outcome), "merge A equals A",
                   &spec);
    if (is_between_nodes(spec.metric))
        return;
    struct cluster_spec job = spec;
    job.node_count = 1;
    for (size_t i = 0; i < spec.node_count; i++) {
        job.ids[0] = (int)i;
        jobs[i] = metric_cluster_make(&job);
    }
    check_property(are_equal(consume_survey(merge_surveys(jobs, spec.node_count)), outcome),
                   "jobs of one node equal one job", &spec);
}

/* The second and third runs are reruns of some nodes, with other faults. */
static void test_merging_reruns(struct cluster_spec spec, uint64_t *state) {
    struct cluster_spec runs[3] = {spec};
    for (int run = 1; run < 3; run++) {
        size_t count = 2 + random_draw_bits(state) % (spec.node_count - 1);
        runs[run] = make_spec(spec.metric, random_draw_bits(state), count,
                              random_draw_bits(state) % count, DEEP_RATIO);
        runs[run].run = run;
    }
    struct survey *all[] = {metric_cluster_make(&runs[0]), metric_cluster_make(&runs[1]),
                            metric_cluster_make(&runs[2])};
    struct outcome at_once = consume_survey(merge_surveys(all, 3));
    for (size_t last = 0; last < 3; last++) {
        struct survey *others = merge_two(metric_cluster_make(&runs[(last + 2) % 3]),
                                          metric_cluster_make(&runs[(last + 1) % 3]));
        check_property(
            are_equal(consume_survey(merge_two(others, metric_cluster_make(&runs[last]))), at_once),
            "merge is associative and commutative", &spec);
    }
}

static void test_metric(enum metric metric, uint64_t seed) {
    test_healthy_minority_sets_reference(metric);
    test_monotonic_grading(metric, seed);
    uint64_t state = random_derive_seed(seed, metric);
    for (int trial = 0; trial < TRIAL_COUNT; trial++) {
        size_t node_count = 3 + random_draw_bits(&state) % (MAX_RANDOM_NODES - 2);
        size_t faulty_count = 1 + random_draw_bits(&state) %
                                      (needs_majority(metric) ? node_count / 3 : node_count - 1);
        struct cluster_spec spec =
            make_spec(metric, random_draw_bits(&state), node_count, faulty_count, DEEP_RATIO);
        struct outcome outcome = evaluate_cluster(&spec);
        test_mixed_faults(spec, &state);
        test_renaming(spec, outcome);
        test_adding_node(spec, outcome);
        test_baseline_only_adds(spec, outcome, &state);
        test_merging_jobs(spec, outcome);
        test_merging_reruns(spec, &state);
        /* A count cannot be transient, and a soak or the network's rounds are their own retests. */
        if (!rule_table[metric].evidence_kind && !is_between_nodes(metric) &&
            strcmp(metric_cases[metric].mode, "soak") != 0)
            test_transient_loss(spec);
    }
}

/* An argument replaces the seed. */
int main(int argc, char **argv) {
    for (enum metric metric = METRIC_NONE + 1; metric < METRIC_COUNT; metric++)
        if (CHECK(metric_cases[metric].mode))
            test_metric(metric, argc > 1 ? strtoull(argv[1], nullptr, 10) : 1);
        else
            fprintf(stderr, "  '%s' needs a case in metric_cluster.c\n", rule_table[metric].name);
    return check_report_results();
}
