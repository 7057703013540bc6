/* The time, memory and file size of large and long-lived surveys, on synthetic fleets.
 * Usage: bench_scale [DIRECTORY [history]]. DIRECTORY holds the temporary file; `history` measures
 * only merged files. Exits with 1 if a target is missed. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/string_util.h"
#include "bench/fleet.h"
#include "file/file.h"
#include "history/merge.h"
#include "model/stats.h"
#include "model/summary.h"

constexpr size_t REPEATS = 21;
constexpr int PROJECTED_GPUS = 100000;
constexpr size_t WEEK_COUNT = 52;

struct duration {
    double wall, cpu;
};

struct results {
    struct duration summarize, checkpoint, write, read, summarize_after_read;
    double peak_bytes, file_bytes;
};

static struct duration read_clocks(void) {
    return (struct duration){clock_get_monotonic(), (double)clock() / CLOCKS_PER_SEC};
}

/* Returns the time since `*start`, and resets that to the present. */
static struct duration take_lap_time(struct duration *start) {
    struct duration previous = *start;
    *start = read_clocks();
    return (struct duration){start->wall - previous.wall, start->cpu - previous.cpu};
}

static struct duration add_durations(struct duration a, struct duration b) {
    return (struct duration){a.wall + b.wall, a.cpu + b.cpu};
}

static void exit_unless(bool is_successful, const struct error *err) {
    if (!is_successful)
        exit(error_print(err));
}

static double get_file_size(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (double)status.st_size : NAN;
}

static void write_fleet(size_t gpu_count, const char *path, struct results *results) {
    struct error err;
    struct fleet fleet =
        fleet_make(&(struct fleet_spec){.seed = 1,
                                        .gpu_count = gpu_count,
                                        .type = "h100",
                                        .fabric = &(struct fabric_spec){.hashed = true}});
    struct duration start = read_clocks();
    survey_summarize(fleet.survey);
    results->summarize = take_lap_time(&start);
    fleet.survey->complete = false;
    exit_unless(survey_write(fleet.survey, path, true, &err), &err);
    results->checkpoint = take_lap_time(&start);
    fleet.survey->complete = true;
    exit_unless(survey_write(fleet.survey, path, true, &err), &err);
    results->write = take_lap_time(&start);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    results->peak_bytes = (double)usage.ru_maxrss * 1024;
    results->file_bytes = get_file_size(path);
}

static void read_fleet(size_t gpu_count, const char *path, struct results *results) {
    struct error err = {"the file holds other GPUs than were written"};
    struct duration start = read_clocks();
    struct survey *survey = survey_read(path, &err);
    exit_unless(survey && survey->gpu_count == gpu_count, &err);
    results->read = take_lap_time(&start);
    survey_summarize(survey);
    results->summarize_after_read = take_lap_time(&start);
}

/* So that each step starts cold and has its own peak of memory. */
static void run_in_child(void (*step)(size_t, const char *, struct results *), size_t gpu_count,
                         const char *path, struct results *shared) {
    int status = 0;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        step(gpu_count, path, shared);
        _exit(0);
    }
    exit_unless(child > 0 && waitpid(child, &status, 0) == child && status == 0,
                &(struct error){"a step of the benchmark failed"});
}

static struct duration sum_rank_zero_time(const struct results *results) {
    return add_durations(results->summarize, add_durations(results->checkpoint, results->write));
}

static void print_row(size_t gpu_count, const struct results *results) {
    const struct duration durations[] = {
        results->summarize, results->checkpoint, results->write, sum_rank_zero_time(results),
        add_durations(results->read, results->summarize_after_read)};
    printf("%6zu", gpu_count);
    for (size_t i = 0; i < COUNT_OF(durations); i++)
        printf("  %6.2f (%5.2f)", durations[i].wall, durations[i].cpu);
    printf("  %8.0f  %7.0f\n", results->peak_bytes / (double)MIB, results->file_bytes / 1e6);
}

static bool check_target(const char *label, double measured, double limit) {
    printf("%-58s %7.2f, at most %-5g %s\n", label, measured, limit,
           measured <= limit ? "met" : "MISSED");
    return measured <= limit;
}

static bool measure_large_fleets(const char *path) {
    static const size_t counts[] = {1600, 4096, 8192, 16384};
    struct results *results_by_count =
        mmap(nullptr, COUNT_OF(counts) * sizeof *results_by_count, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    exit_unless(results_by_count != MAP_FAILED, &(struct error){"out of memory"});
    printf("Simulated figures of 8-GPU nodes. Seconds of wall time (and of CPU time).\n");
    printf("%6s  %14s  %14s  %14s  %14s  %14s  %8s  %7s\n", "GPUs", "summarize", "checkpoint",
           "write", "all three", "read+summarize", "peak MiB", "file MB");
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        run_in_child(write_fleet, counts[i], path, &results_by_count[i]);
        run_in_child(read_fleet, counts[i], path, &results_by_count[i]);
        print_row(counts[i], &results_by_count[i]);
    }
    const struct results *last = &results_by_count[COUNT_OF(counts) - 1];
    size_t largest = counts[COUNT_OF(counts) - 1];
    double gpu_count = (double)largest;
    double growth = gpu_count / (double)counts[0];
    printf("Projected for %d GPUs: %.0f s for all three, %.1f GiB of memory, a file of %.1f GB\n\n",
           PROJECTED_GPUS, sum_rank_zero_time(last).wall * PROJECTED_GPUS / gpu_count,
           last->peak_bytes / (double)GIB * PROJECTED_GPUS / gpu_count,
           last->file_bytes / 1e9 * PROJECTED_GPUS / gpu_count);
    bool is_met = check_target("16,384 GPUs: summarize, checkpoint and write, s",
                               sum_rank_zero_time(last).wall, 10);
    is_met &= check_target("16,384 GPUs: peak memory, GiB", last->peak_bytes / (double)GIB, 2);
    is_met &= check_target("16,384 GPUs: read and summarize, s",
                           add_durations(last->read, last->summarize_after_read).wall, 2);
    is_met &= check_target(
        "CPU time a GPU, 16,384 against 1,600",
        sum_rank_zero_time(last).cpu / sum_rank_zero_time(results_by_count).cpu / growth, 1.25);
    is_met &= check_target("memory a GPU, 16,384 against 1,600",
                           last->peak_bytes / results_by_count->peak_bytes / growth, 1.25);
    return is_met;
}

/* Prints the median times of a small file. */
static void measure_small_file(const char *label, struct fleet_spec spec, const char *path) {
    struct error err;
    struct fleet fleet = fleet_make(&spec);
    survey_summarize(fleet.survey);
    float times[4][REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        struct duration start = read_clocks();
        exit_unless(survey_write(fleet.survey, path, true, &err), &err);
        struct duration write = take_lap_time(&start);
        struct survey *survey = survey_read(path, &err);
        exit_unless(survey, &err);
        survey_free(survey);
        struct duration read = take_lap_time(&start);
        const double seconds[] = {write.wall, write.cpu, read.wall, read.cpu};
        for (size_t k = 0; k < COUNT_OF(seconds); k++)
            times[k][i] = (float)(1e3 * seconds[k]);
    }
    printf("%-24s write %5.1f (%5.1f) ms, read %5.1f (%5.1f) ms, %4.0f kB\n", label,
           stats_select_median(times[0], REPEATS), stats_select_median(times[1], REPEATS),
           stats_select_median(times[2], REPEATS), stats_select_median(times[3], REPEATS),
           get_file_size(path) / 1e3);
    fleet_free(&fleet);
}

/* Merges a year of weekly surveys one by one, and compares the file with that of the largest
 * survey. Every `full_interval`th survey has the default profile, and the others, or all with 0,
 * the quick one. */
static bool measure_history(size_t gpu_count, size_t full_interval, const char *path) {
    struct error err;
    struct survey *merged = nullptr;
    double single_bytes = 0;
    for (size_t week = 0; week < WEEK_COUNT; week++) {
        bool is_quick = !full_interval || week % full_interval;
        struct fleet fleet = fleet_make(&(struct fleet_spec){
            .seed = 1,
            .run = week,
            .gpu_count = gpu_count,
            .type = "h100",
            .quick = is_quick,
            .fabric =
                gpu_count > 8 && !is_quick ? &(struct fabric_spec){.hashed = true} : nullptr});
        char created[32];
        strftime(created, sizeof created, "%FT%TZ", gmtime(&(time_t){(time_t)week * 7 * 86400}));
        survey_set_attribute(fleet.survey, "created", created);
        if (!week) {
            survey_summarize(fleet.survey);
            exit_unless(survey_write(fleet.survey, path, true, &err), &err);
            single_bytes = get_file_size(path);
        }
        struct merge_input inputs[] = {{.name = "week", .survey = fleet.survey},
                                       {.name = "merged", .survey = merged}};
        merged = survey_merge(
            &(struct merge_request){.inputs = inputs, .input_count = week ? 2 : 1}, &err);
        exit_unless(merged, &err);
        survey_free(inputs[1].survey);
        fleet_free(&fleet);
    }
    survey_summarize(merged);
    exit_unless(survey_write(merged, path, true, &err), &err);
    survey_free(merged);
    char *label = string_format("%zu GPUs, %s: %.2f MB over %.2f MB", gpu_count,
                                !full_interval       ? "quick"
                                : full_interval == 1 ? "default"
                                                     : "mixed",
                                get_file_size(path) / 1e6, single_bytes / 1e6);
    bool is_met = check_target(label, get_file_size(path) / single_bytes, 3);
    free(label);
    return is_met;
}

static bool measure_histories(const char *path) {
    static const size_t gpu_counts[] = {1, 8, 512}, full_intervals[] = {1, 0, 4};
    printf("The size of %zu weekly surveys merged, over that of one.\n", WEEK_COUNT);
    bool is_met = true;
    for (size_t i = 0; i < COUNT_OF(gpu_counts); i++)
        for (size_t k = 0; k < COUNT_OF(full_intervals); k++)
            is_met &= measure_history(gpu_counts[i], full_intervals[k], path);
    return is_met;
}

int main(int argc, char **argv) {
    char *path = string_format("%s/bench_scale-%d.h5", argc > 1 ? argv[1] : ".", (int)getpid());
    bool is_met = measure_histories(path);
    if (argc < 3 || strcmp(argv[2], "history") != 0) {
        putchar('\n');
        is_met &= measure_large_fleets(path);
        putchar('\n');
        measure_small_file("1 GPU, quick profile",
                           (struct fleet_spec){.gpu_count = 1, .quick = true}, path);
        measure_small_file("1 GPU, default profile", (struct fleet_spec){.gpu_count = 1}, path);
        measure_small_file("8 GPUs, default profile", (struct fleet_spec){.gpu_count = 8}, path);
    }
    unlink(path);
    free(path);
    return !is_met;
}
