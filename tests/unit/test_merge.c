/* Properties of merging, on seeded random runs. An argument sets the number of seeds. */
#include <stdlib.h>
#include <unistd.h>

#include "file/file.h"
#include "history/baseline.h"
#include "history/merge.h"
#include "history/strength.h"
#include "history/views.h"
#include "model/summary.h"
#include "unit/check.h"
#include "unit/random_run.h"
#include "unit/survey_compare.h"

constexpr unsigned SEED_COUNT = 200;
constexpr size_t RUN_COUNT = 5;
constexpr unsigned FILE_SEED_INTERVAL = 50;

#define CHECK_EQUAL(a, b)                                                                          \
    check_record_result(!*survey_find_difference(a, b), __FILE__, __LINE__,                        \
                        survey_find_difference(a, b))

/* Frees the inputs. */
static struct survey *merge_surveys(struct survey **surveys, size_t count) {
    struct merge_input inputs[2 * RUN_COUNT] = {};
    for (size_t i = 0; i < count; i++)
        inputs[i] = (struct merge_input){.name = "input", .survey = surveys[i]};
    struct error err;
    struct survey *merged =
        survey_merge(&(struct merge_request){.inputs = inputs, .input_count = count}, &err);
    if (!merged)
        exit(error_print(&err));
    for (size_t i = 0; i < count; i++)
        survey_free(surveys[i]);
    return merged;
}

/* Every third run is given one of two baselines. */
static struct survey *create_run(unsigned seed, size_t index) {
    struct survey *run = random_run_create(seed * 16 + (unsigned)index);
    if ((seed + index) % 3 == 0) {
        struct survey *baseline = random_run_create(seed * 16 + 8 + index % 2);
        survey_summarize(baseline);
        history_attach_baseline(run, baseline);
        survey_free(baseline);
    }
    return run;
}

static struct survey *merge_all_runs(unsigned seed) {
    struct survey *runs[RUN_COUNT];
    for (size_t i = 0; i < RUN_COUNT; i++)
        runs[i] = create_run(seed, i);
    return merge_surveys(runs, RUN_COUNT);
}

static struct survey *write_and_read(struct survey *survey) {
    char path[] = "/tmp/bwsurvey-test-XXXXXX";
    struct error err;
    close(mkstemp(path));
    survey_summarize(survey);
    struct survey *copy =
        survey_write(survey, path, true, &err) ? survey_read_with_log(path, &err) : nullptr;
    unlink(path);
    if (!copy)
        exit(error_print(&err));
    CHECK_EQUAL(survey, copy);
    survey_free(survey);
    return copy;
}

/* Merges random pairs, in which some runs occur twice, until one survey is left. */
static void test_order_grouping_and_repetition_do_not_matter(unsigned seed,
                                                             const struct survey *expected) {
    struct survey *pending[2 * RUN_COUNT];
    unsigned state = seed;
    size_t count = 0;
    for (size_t i = 0; i < 2 * RUN_COUNT; i++)
        if (i < RUN_COUNT || rand_r(&state) % 4 == 0)
            pending[count++] = create_run(seed, i % RUN_COUNT);
    while (count > 1) {
        struct survey *pair[2];
        for (size_t i = 0; i < 2; i++) {
            size_t index = (size_t)rand_r(&state) % count;
            pair[i] = pending[index];
            pending[index] = pending[--count];
        }
        pending[count] = merge_surveys(pair, 2);
        if (seed % FILE_SEED_INTERVAL == 0)
            pending[count] = write_and_read(pending[count]);
        count++;
    }
    CHECK_EQUAL(pending[0], expected);
    survey_free(pending[0]);
}

static void test_merging_one_survey_changes_nothing(unsigned seed, const struct survey *merged) {
    struct survey *run = random_run_create(seed);
    struct survey *copy =
        merge_surveys((struct survey *[]){random_run_create(seed), random_run_create(seed)}, 2);
    struct survey *merged_again = merge_surveys((struct survey *[]){merge_all_runs(seed)}, 1);
    CHECK_EQUAL(copy, run);
    CHECK_EQUAL(merged_again, merged);
    survey_free(run);
    survey_free(copy);
    survey_free(merged_again);
}

static size_t find_gpu(const struct survey *survey, const struct gpu_record *gpu) {
    size_t index = 0;
    while (index < survey->gpu_count && (strcmp(survey->gpus[index].uuid, gpu->uuid) != 0 ||
                                         strcmp(survey->gpus[index].node, gpu->node) != 0))
        index++;
    return index;
}

/* For each test of a GPU that is still installed, some view has a test at least as strong. */
static void test_weaker_test_replaces_no_result(const struct survey *run,
                                                const survey_views *views) {
    for (size_t i = 0; i < run->series_count * run->gpu_count; i++) {
        const struct series *series = run->series[i / run->gpu_count];
        size_t gpu_index = find_gpu(views->items[0], &run->gpus[i % run->gpu_count]);
        struct test_strength required = history_get_strength(run, series, i % run->gpu_count);
        if (!required.mode || gpu_index == views->items[0]->gpu_count ||
            (series->target_kind && series->target_kind != TARGET_ROUND))
            continue;
        required.counters = 0;
        bool is_covered = false;
        VECTOR_FOR_EACH (view, views)
            is_covered |= history_is_as_strong(
                history_get_strength(*view, survey_find_series(*view, series->name), gpu_index),
                required);
        CHECK(is_covered);
    }
}

/* In the first series. */
static bool has_corruption(const struct survey *survey, size_t gpu_index) {
    size_t count = series_count_gpu_measurements(survey->series[0]);
    return memchr(survey->series[0]->status + gpu_index * count, STATUS_CORRUPT, count);
}

/* An Xid, an ECC error or corruption is either still in effect, or recorded as an earlier fault. */
static void test_every_event_is_retained(const struct survey *run, const survey_views *views) {
    const struct survey *latest = views->items[0];
    for (size_t i = 0; i < run->gpu_count; i++) {
        const struct health *original = &run->gpus[i].health;
        size_t gpu_index = find_gpu(latest, &run->gpus[i]);
        if (!*run->gpus[i].uuid || gpu_index == latest->gpu_count)
            continue;
        const struct gpu_record *gpu = &latest->gpus[gpu_index];
        CHECK(strstr(gpu->health.xids, original->xids) ||
              strstr(gpu->earlier_xids, original->xids));
        CHECK(original->ecc_uncorrected <= 0 || gpu->health.ecc_uncorrected > 0 ||
              gpu->earlier_ecc > 0);
        bool is_reported = *gpu->earlier_fault;
        VECTOR_FOR_EACH (view, views)
            is_reported |= has_corruption(*view, gpu_index);
        CHECK(is_reported || !has_corruption(run, i));
    }
}

static void test_views(unsigned seed, struct survey *merged) {
    survey_summarize(merged);
    survey_views views = history_make_views(merged);
    VECTOR_FOR_EACH (view, &views)
        CHECK((*view)->gpu_count == merged->gpu_count &&
              (*view)->series_count == merged->series_count);
    for (size_t i = 0; i < RUN_COUNT; i++) {
        struct survey *run = create_run(seed, i);
        survey_summarize(run);
        test_weaker_test_replaces_no_result(run, &views);
        test_every_event_is_retained(run, &views);
        survey_free(run);
    }
    history_free_views(&views);
}

int main(int argc, char **argv) {
    unsigned seed_count = argc > 1 ? (unsigned)strtoul(argv[1], nullptr, 10) : SEED_COUNT;
    for (unsigned seed = 0; seed < seed_count; seed++) {
        int previous_failures = failed_check_count;
        struct survey *merged = merge_all_runs(seed);
        test_order_grouping_and_repetition_do_not_matter(seed, merged);
        test_merging_one_survey_changes_nothing(seed, merged);
        test_views(seed, merged);
        survey_free(merged);
        if (failed_check_count > previous_failures)
            fprintf(stderr, "  with seed %u\n", seed);
    }
    return check_report_results();
}
