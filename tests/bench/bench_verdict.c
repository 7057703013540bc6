/* Measures how accurately the verdict detects injected faults, compared with two simple rules, and
 * the run time of `check` and `merge`. All fleets are synthetic. See docs/figures.md. */
#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/string_table.h"
#include "bench/fleet.h"
#include "file/file.h"
#include "model/summary.h"

#include "verdict/verdict.h"

constexpr size_t FLEET_GPU_COUNT = 4096;
constexpr size_t LARGE_GPU_COUNT = 16384;
constexpr size_t MERGED_FILE_COUNT = 2000;
constexpr uint64_t QUICK_SEED = 1;

enum rule : int { RULE_VERDICT, RULE_FLOOR, RULE_MEAN, RULE_COUNT };

struct hit_counter {
    size_t hits[RULE_COUNT], total;
};

struct score {
    struct hit_counter healthy, faulty;
    struct hit_counter low_spread; /* slow in one mode, where healthy GPUs differ by less than 1% */
    struct hit_counter link_cause,
        cause; /* link faults and all faults; a hit has the expected cause */
};

static bool targets_met = true;

/* Records whether a target is met, and returns the label to print. */
static const char *record_target(bool is_met) {
    targets_met &= is_met;
    return is_met ? "met" : "MISSED";
}

/* The floors of Azure's health checks for pinned copies. The floors of the L40S and GH200, which it
 * lacks, are the same fraction of their healthy rate. */
static void apply_floors(const struct survey *survey, bool *failed) {
    static const struct {
        const char *model;
        float floor;
    } floors[] = {{"V100", 10}, {"A100", 21}, {"H100", 48}, {"L40S", 21}, {"GH200", 290}};
    const struct series *pinned[] = {survey_find_series(survey, "pinned_h2d"),
                                     survey_find_series(survey, "pinned_d2h")};
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        for (size_t i = 0; i < COUNT_OF(floors); i++)
            for (size_t k = 0; k < 2 && strstr(survey->gpus[gpu_index].model, floors[i].model); k++)
                failed[gpu_index] |=
                    series_get_median(
                        pinned[k], series_get_index(pinned[k], subject_from_gpu(gpu_index), 0, 0)) <
                    floors[i].floor;
}

/* Sets `failed` for each GPU that is 5% below its cohort's mean in any phase and size of `series`.
 * The rule uses the verdict's cohorts. */
static void apply_mean_rule(const struct survey *survey, const struct series *series,
                            bool *failed) {
    size_t measurements_per_gpu = series_count_gpu_measurements(series);
    size_t count = survey->peer_groups.count * measurements_per_gpu;
    double *sums = alloc_zeroed(2 * count, sizeof *sums), *counts = sums + count;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t measurement = 0; measurement < series_count_measurements(series);
             measurement++) {
            if (series->status[measurement] != STATUS_OK)
                continue;
            size_t index = (size_t)survey->gpus[measurement / measurements_per_gpu].peer_group *
                               measurements_per_gpu +
                           measurement % measurements_per_gpu;
            double rate = series->latency ? 1 / series_get_median(series, measurement)
                                          : series_get_median(series, measurement);
            if (pass) {
                failed[measurement / measurements_per_gpu] |=
                    rate < 0.95 * sums[index] / counts[index];
            } else {
                sums[index] += rate;
                counts[index]++;
            }
        }
    }
    free(sums);
}

static void count_hits(struct hit_counter *hit_counter, bool *const failed[RULE_COUNT],
                       size_t gpu_index) {
    hit_counter->total++;
    for (int rule = 0; rule < RULE_COUNT; rule++)
        hit_counter->hits[rule] += failed[rule][gpu_index];
}

/* Sets `failed` for each GPU with a finding, and `has_correct_cause` if it has the injected fault's
 * cause. */
static void read_findings(const struct fleet *fleet, bool *failed, bool *has_correct_cause) {
    const struct survey *survey = fleet->survey;
    struct string_table uuids = {};
    size_t *gpu_indices = alloc_zeroed(survey->gpu_count, sizeof *gpu_indices);
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++)
        gpu_indices[string_table_add(&uuids, survey->gpus[gpu_index].uuid)] = gpu_index;
    for (const struct finding *finding = survey->findings;
         finding < survey->findings + survey->finding_count; finding++) {
        if (!*finding->gpu)
            continue;
        size_t gpu_index = gpu_indices[string_table_find(&uuids, finding->gpu)];
        /* A P2P link fault is injected at one endpoint and may be reported at the other. */
        size_t partner_index =
            *finding->peer ? gpu_indices[string_table_find(&uuids, finding->peer)] : gpu_index;
        if (fleet->ground_truth[partner_index].fault == FAULT_PEER_LINK &&
            fleet->ground_truth[partner_index].partner == gpu_index) {
            failed[partner_index] = has_correct_cause[partner_index] = true;
            continue;
        }
        failed[gpu_index] = true;
        has_correct_cause[gpu_index] |=
            !strcmp(finding->cause, fleet_causes[fleet->ground_truth[gpu_index].fault]);
    }
    free(gpu_indices);
    string_table_free(&uuids);
}

/* Hung and missing GPUs are injected but not scored, because their status alone identifies them. */
static void score_fleet(const struct fleet_spec *spec, bool with_baseline, struct score *score) {
    struct fleet_spec baseline_spec = *spec;
    baseline_spec.run++;
    baseline_spec.fault_ratio = 0;
    struct fleet fleet = fleet_make(spec),
                 baseline = with_baseline ? fleet_make(&baseline_spec) : (struct fleet){};
    struct survey *survey = fleet.survey;
    survey_summarize(survey);
    if (with_baseline)
        survey_summarize(baseline.survey);
    verdict_update_survey(survey, baseline.survey);
    size_t count = survey->gpu_count;
    bool *flags = alloc_zeroed(4 * count, sizeof *flags), *has_correct_cause = flags + 3 * count;
    bool *const failed[RULE_COUNT] = {flags, flags + count, flags + 2 * count};
    read_findings(&fleet, failed[RULE_VERDICT], has_correct_cause);
    apply_floors(survey, failed[RULE_FLOOR]);
    for (size_t i = 0; i < survey->series_count; i++)
        if (!survey->series[i]->target_kind)
            apply_mean_rule(survey, survey->series[i], failed[RULE_MEAN]);
    for (size_t gpu_index = 0; gpu_index < count; gpu_index++) {
        enum fleet_fault fault = fleet.ground_truth[gpu_index].fault;
        if (fault == FAULT_HUNG || fault == FAULT_MISSING)
            continue;
        count_hits(fault ? &score->faulty : &score->healthy, failed, gpu_index);
        if (fault == FAULT_ONE_MODE && fleet.ground_truth[gpu_index].spread < 0.01)
            count_hits(&score->low_spread, failed, gpu_index);
        bool *const cause_hits[RULE_COUNT] = {has_correct_cause, has_correct_cause,
                                              has_correct_cause};
        if (fault)
            count_hits(&score->cause, cause_hits, gpu_index);
        if (fault == FAULT_LINK_WIDTH || fault == FAULT_LINK_GEN)
            count_hits(&score->link_cause, cause_hits, gpu_index);
    }
    free(flags);
    fleet_free(&fleet);
    fleet_free(&baseline);
}

static struct score score_fleets(struct fleet_spec spec, size_t total_gpu_count,
                                 bool with_baseline) {
    struct score score = {};
    spec.omits_aux_metrics = true;
    for (size_t scored_count = 0; scored_count < total_gpu_count;
         scored_count += spec.gpu_count, spec.seed += 1000003)
        score_fleet(&spec, with_baseline, &score);
    return score;
}

static double get_hit_ratio(const struct hit_counter *hit_counter) {
    return (double)hit_counter->hits[RULE_VERDICT] / (double)hit_counter->total;
}

static void print_hit_ratios(const char *name, const struct hit_counter *hit_counter,
                             int rule_count, const char *target) {
    printf("  %-46s %7zu", name, hit_counter->total);
    for (int rule = 0; rule < RULE_COUNT; rule++) {
        if (rule < rule_count)
            printf(" %8.3f%%", 100 * (double)hit_counter->hits[rule] / (double)hit_counter->total);
        else
            printf(" %9s", "-");
    }
    printf("  %s\n", target);
    fflush(stdout);
}

static void print_score(const char *title, struct score score, bool has_targets) {
    printf("%s\n", title);
    if (score.low_spread.total)
        print_hit_ratios("detected: one mode, spread under 1%", &score.low_spread, RULE_COUNT,
                         has_targets ? record_target(get_hit_ratio(&score.low_spread) >= 0.99)
                                     : "");
    if (score.faulty.total > score.low_spread.total)
        print_hit_ratios("detected: all faults", &score.faulty, RULE_COUNT, "");
    print_hit_ratios("false positives", &score.healthy, RULE_COUNT,
                     has_targets ? record_target(get_hit_ratio(&score.healthy) <= 1.0 / 5000) : "");
    if (!score.link_cause.total)
        return;
    print_hit_ratios("correct cause: link width and generation", &score.link_cause, 1,
                     has_targets ? record_target(get_hit_ratio(&score.link_cause) == 1) : "");
    print_hit_ratios("correct cause: all faults", &score.cause, 1, "");
}

/* `is_quick` scores fewer fleets, and omits the cases that have no target. */
static void bench_accuracy(uint64_t seed, bool is_quick) {
    size_t rare_fault_gpu_count = is_quick ? 2 * FLEET_GPU_COUNT : 200000;
    size_t frequent_fault_gpu_count = is_quick ? FLEET_GPU_COUNT : 40000;
    printf("Simulated fleets, seed %llu; no retests.\n  %-46s %7s %9s %9s %9s\n",
           (unsigned long long)seed, "", "GPUs", "verdict", "floors", "mean-5%");
    struct fleet_spec mixed = {.seed = seed, .gpu_count = FLEET_GPU_COUNT, .fault_ratio = 0.01};
    print_score("4,096 GPUs, 1% with faults of all kinds",
                score_fleets(mixed, rare_fault_gpu_count, false), true);
    struct fleet_spec spec = mixed;
    spec.fault_mask = 1u << FAULT_ONE_MODE;
    print_score("4,096 GPUs, 1% slow by 6 to 50% in one mode",
                score_fleets(spec, rare_fault_gpu_count, false), true);
    spec.loss_ratio = 0.06;
    spec.fault_ratio = 0.05;
    print_score("4,096 GPUs, 5% slow by exactly 6% in one mode",
                score_fleets(spec, frequent_fault_gpu_count, false), true);
    if (is_quick)
        return;
    print_score("The same, with a baseline", score_fleets(spec, frequent_fault_gpu_count, true),
                false);
    spec.loss_ratio = 0;
    spec.gpu_count = 100;
    print_score("100 GPUs, 5% slow by 6 to 50% in one mode",
                score_fleets(spec, frequent_fault_gpu_count, false), false);
    spec.gpu_count = 8;
    spec.type = "a100";
    spec.quick = true;
    print_score("One node of 8, quick profile, the same faults",
                score_fleets(spec, frequent_fault_gpu_count, false), false);
}

struct usage {
    double wall_seconds, cpu_seconds, peak_gib;
};

/* Runs `argv` and returns its resource usage, or NaNs if its exit status exceeds `max_exit_status`.
 */
static struct usage time_program(char **argv, int max_exit_status) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    double start = clock_get_monotonic();
    struct rusage resource_usage = {};
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, argv[0], &actions, nullptr, argv, environ) == 0)
        wait4(child, &status, 0, &resource_usage);
    posix_spawn_file_actions_destroy(&actions);
    if (!WIFEXITED(status) || WEXITSTATUS(status) > max_exit_status)
        return (struct usage){NAN, NAN, NAN};
    struct timeval cpu = {resource_usage.ru_utime.tv_sec + resource_usage.ru_stime.tv_sec,
                          resource_usage.ru_utime.tv_usec + resource_usage.ru_stime.tv_usec};
    return (struct usage){clock_get_monotonic() - start,
                          (double)cpu.tv_sec + 1e-6 * (double)cpu.tv_usec,
                          (double)resource_usage.ru_maxrss / 0x1p20};
}

static void print_usage(const char *description, size_t count, struct usage usage, double target) {
    printf("  %-28s %6zu %7.2f s %7.2f s", description, count, usage.wall_seconds,
           usage.cpu_seconds);
    if (usage.peak_gib > 0)
        printf(" %6.2f GiB", usage.peak_gib);
    printf("  %s\n",
           target || isnan(usage.wall_seconds) ? record_target(usage.wall_seconds <= target) : "");
    fflush(stdout);
}

/* Runs in a child process, because a spawned program inherits its parent's peak RSS. */
static void write_fleets(struct fleet_spec spec, char **paths, size_t count) {
    fflush(stdout);
    pid_t child = fork();
    for (size_t i = 0; child == 0 && i < count; i++, spec.first_node++) {
        struct error error;
        struct fleet fleet = fleet_make(&spec);
        survey_summarize(fleet.survey);
        double start = clock_get_monotonic(), cpu = (double)clock();
        verdict_update_survey(fleet.survey, nullptr);
        if (spec.gpu_count == LARGE_GPU_COUNT && !spec.run)
            print_usage("verdict only, GPUs", spec.gpu_count,
                        (struct usage){clock_get_monotonic() - start,
                                       ((double)clock() - cpu) / CLOCKS_PER_SEC, 0},
                        0);
        if (!survey_write(fleet.survey, paths[i], true, &error))
            _exit(error_print(&error));
        fleet_free(&fleet);
    }
    if (child == 0)
        _exit(0);
    waitpid(child, nullptr, 0);
}

static void bench_check(char *program, uint64_t seed) {
    char *files[] = {"current.h5", "baseline.h5"};
    for (size_t gpu_count = 8; gpu_count <= LARGE_GPU_COUNT;
         gpu_count = gpu_count == 8 ? LARGE_GPU_COUNT / 8 : gpu_count * 8) {
        for (size_t run = 0; run < 2; run++)
            write_fleets(
                (struct fleet_spec){
                    seed, run, gpu_count, .fault_ratio = 0.01,
                    .fabric = &(struct fabric_spec){seed, run, .slow_ratio = 0.01, .hashed = true}},
                files + run, 1);
        print_usage("check, GPUs", gpu_count,
                    time_program((char *[]){program, "check", files[0], nullptr}, 1),
                    gpu_count == LARGE_GPU_COUNT ? 3 : 0);
        print_usage("check --baseline, GPUs", gpu_count,
                    time_program(
                        (char *[]){program, "check", files[0], "--baseline", files[1], nullptr}, 1),
                    0);
    }
    unlink(files[0]);
    unlink(files[1]);
}

static void bench_merge(char *program, uint64_t seed, bool quick) {
    constexpr size_t FIXED_ARGUMENT_COUNT = 5;
    char *argv[FIXED_ARGUMENT_COUNT + MERGED_FILE_COUNT + 1] = {program, "merge", "--force", "-o",
                                                                "merged.h5"};
    char **files = argv + FIXED_ARGUMENT_COUNT;
    for (size_t i = 0; i < MERGED_FILE_COUNT; i++)
        files[i] = string_format("node%zu.h5", i);
    write_fleets(
        (struct fleet_spec){seed, 0, 8, .type = "h100", .fault_ratio = 0.01, .quick = quick}, files,
        MERGED_FILE_COUNT);
    for (size_t count = MERGED_FILE_COUNT; count >= MERGED_FILE_COUNT / 4; count /= 2) {
        print_usage(quick ? "merge, quick files" : "merge, default files", count,
                    time_program(argv, 0), count == MERGED_FILE_COUNT ? 30 : 0);
        for (size_t i = count == MERGED_FILE_COUNT / 4 ? 0 : count / 2; i < count; i++) {
            unlink(files[i]);
            free(files[i]);
            files[i] = nullptr;
        }
    }
    unlink("merged.h5");
}

[[nodiscard]] static bool bench_speed(const char *name, uint64_t seed) {
    char *program = realpath(name, nullptr);
    char *directory =
        string_format("%s/bench_verdict.XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    bool is_ready = program && mkdtemp(directory) && chdir(directory) == 0;
    if (is_ready) {
        printf("Simulated files, seed %llu.\n  %-35s %9s %9s %10s\n", (unsigned long long)seed, "",
               "wall", "CPU", "memory");
        bench_check(program, seed);
        bench_merge(program, seed, true);
        bench_merge(program, seed, false);
        rmdir(directory);
    } else {
        perror(program ? directory : name);
    }
    free(program);
    free(directory);
    return is_ready;
}

int main(int argc, char **argv) {
    if (argc == 3 && !strcmp(argv[1], "accuracy")) {
        bench_accuracy(strtoull(argv[2], nullptr, 10), false);
    } else if (argc == 2 && !strcmp(argv[1], "quick")) {
        bench_accuracy(QUICK_SEED, true);
    } else if (argc != 4 || strcmp(argv[1], "speed") != 0 ||
               !bench_speed(argv[3], strtoull(argv[2], nullptr, 10))) {
        fputs("usage: bench_verdict accuracy SEED\n       bench_verdict quick\n"
              "       bench_verdict speed SEED PROGRAM\n",
              stderr);
        return EXIT_ERROR;
    }
    return !targets_met;
}
