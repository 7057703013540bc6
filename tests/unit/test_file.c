/* Writing surveys and reading them back. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "bench/fleet.h"
#include "file/file.h"
#include "file/parallel_read.h"
#include "file/serialize.h"
#include "model/summary.h"
#include "unit/check.h"
#include "unit/survey_compare.h"

static const char PATH[] = "survey.h5";

static struct fleet make_fleet(size_t gpu_count, bool is_quick) {
    struct fleet fleet = fleet_make(&(struct fleet_spec){
        .seed = 5, .gpu_count = gpu_count, .quick = is_quick, .fault_ratio = 0.2});
    survey_summarize(fleet.survey);
    return fleet;
}

static void check_round_trip(const struct survey *survey) {
    struct error err = {""};
    CHECK(survey_write(survey, PATH, true, &err));
    struct survey *copy = readers_read_file(PATH, &err);
    if (!check_record_result(copy, __FILE__, __LINE__, err.message))
        return;
    CHECK(copy->attributes.count == survey->attributes.count + 1);
    CHECK(*survey_get_attribute(copy, "hdf5_version"));
    for (size_t i = 0; i < survey->attributes.count; i++)
        CHECK_STRING(survey_get_attribute(copy, survey->attributes.items[i].name),
                     survey->attributes.items[i].value);
    CHECK_STRING(survey_find_difference(survey, copy), "");
    survey_free(copy);
    unlink(PATH);
}

/* The arrays of 8 GPUs are compact datasets; those of 2,500 are chunked or contiguous. */
static void test_round_trip(size_t gpu_count, bool is_quick) {
    struct fleet fleet = make_fleet(gpu_count, is_quick);
    struct survey *survey = fleet.survey;
    struct series *series = survey->series[0];
    char *long_attribute = memset(alloc_zeroed(300000, 1), 'x', 299999);
    survey->complete = false;
    survey->shared_gpus = true;
    survey_set_attribute(survey, "label",
                         "r\xc3\xa4"
                         "ck \"7\"");
    survey_set_attribute(survey, "merged_from", long_attribute);
    STRING_COPY(survey->gpus[1].created, "2027-01-01T00:00:00Z");
    survey->gpus[1].telemetry.throttle_reasons = INT64_C(1) << 40;
    series->status[4] = STATUS_SKIPPED;
    for (size_t i = 0; i < series->sample_count; i++)
        series->values[4 * series->sample_count + i] = NAN;
    series->reason[4] = survey_add_reason(survey, "a reason");
    series->is_summarized = false;
    size_t retest = series_add_batch(series, series_count_measurements(series) - 1);
    series->values[retest * series->sample_count] = 42;
    series_set_start_time(series, retest, 1.8e9 + 0.25);
    series_set_aux(series, AUX_THROTTLE_REASONS, retest, 0x48);
    series_set_aux(series, AUX_TEMPERATURE, retest, 71);
    survey_summarize(survey);
    check_round_trip(survey);
    free(long_attribute);
    fleet_free(&fleet);
}

static void test_truncated_stream_gives_no_survey(void) {
    struct fleet fleet = make_fleet(2, true);
    char *bytes = nullptr;
    size_t size = 0;
    FILE *output = open_memstream(&bytes, &size);
    CHECK(survey_send(output, fleet.survey));
    fclose(output);
    for (size_t truncated_bytes = 0; truncated_bytes < size;
         truncated_bytes += 1 + truncated_bytes / 40) {
        FILE *stream = fmemopen(bytes, size - truncated_bytes, "r");
        struct survey *survey = survey_receive(stream);
        CHECK(!survey == (truncated_bytes > 0));
        survey_free(survey);
        fclose(stream);
    }
    free(bytes);
    fleet_free(&fleet);
}

static void test_survey_without_modes(void) {
    struct survey *survey = survey_new(1);
    survey_summarize(survey);
    check_round_trip(survey);
    survey_free(survey);
}

static size_t count_files(void) {
    size_t count = 0;
    DIR *directory = opendir(".");
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    if (directory)
        closedir(directory);
    return count;
}

static bool has_label(const char *label) {
    struct error err;
    struct survey *survey = survey_read(PATH, &err);
    bool is_match = survey && strcmp(survey_get_attribute(survey, "label"), label) == 0;
    survey_free(survey);
    return is_match;
}

static void check_write_fails(const struct survey *survey, const char *path, bool replace,
                              const char *cause) {
    struct error check_error = {""};
    struct error written = {""};
    CHECK(!survey_check_output_path(path, replace, &check_error) &&
          strstr(check_error.message, cause));
    CHECK(!survey_write(survey, path, replace, &written) && strstr(written.message, cause));
}

static void test_failed_write_keeps_existing_file(struct survey *survey) {
    struct error err;
    CHECK(survey_check_output_path(PATH, false, &err) && count_files() == 0);
    survey_set_attribute(survey, "label", "first");
    CHECK(survey_write(survey, PATH, false, &err));
    survey_set_attribute(survey, "label", "second");
    check_write_fails(survey, PATH, false, "already exists");
    check_write_fails(survey, "absent/survey.h5", false, "No such file");
    check_write_fails(survey, "survey.h5/inner", true, "Not a directory");
    check_write_fails(survey, ".", true, "a directory");
    check_write_fails(survey, "", true, "empty");
    CHECK(mkfifo("pipe", 0600) == 0);
    check_write_fails(survey, "pipe", true, "not a regular file");
    CHECK(unlink("pipe") == 0 && symlink("nowhere", "dangling") == 0);
    check_write_fails(survey, "dangling", false, "already exists");
    CHECK(unlink("dangling") == 0);

    struct rlimit original_limit;
    getrlimit(RLIMIT_FSIZE, &original_limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, original_limit.rlim_max});
    bool written = survey_write(survey, PATH, true, &err);
    setrlimit(RLIMIT_FSIZE, &original_limit);
    CHECK(!written && strstr(err.message, "too large"));
    CHECK(has_label("first") && count_files() == 1);
    CHECK(survey_write(survey, PATH, true, &err) && has_label("second"));
    unlink(PATH);
}

static void test_one_concurrent_writer_succeeds(struct survey *survey) {
    static const char *const labels[] = {"a", "b", "c", "d", "e", "f"};
    size_t success_count = 0;
    const char *stored_label = "";
    pid_t children[COUNT_OF(labels)];
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        survey_set_attribute(survey, "label", labels[i]);
        children[i] = fork();
        if (children[i] == 0)
            _exit(!survey_write(survey, PATH, false, &(struct error){""}));
    }
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        int status = -1;
        if (waitpid(children[i], &status, 0) > 0 && status == 0) {
            success_count++;
            stored_label = labels[i];
        }
    }
    CHECK(success_count == 1 && has_label(stored_label) && count_files() == 1);
    unlink(PATH);
}

static void *write_checkpoint(void *survey) {
    return survey_write(survey, PATH, true, &(struct error){""}) ? survey : nullptr;
}

static void test_needs_no_lock_or_main_thread(struct survey *survey) {
    pthread_t thread;
    void *result = nullptr;
    survey_set_attribute(survey, "label", "thread");
    CHECK(pthread_create(&thread, nullptr, write_checkpoint, survey) == 0 &&
          pthread_join(thread, &result) == 0 && result);
    int fd = open(PATH, O_RDONLY);
    CHECK(flock(fd, LOCK_EX) == 0 && has_label("thread") && write_checkpoint(survey));
    close(fd);
    unlink(PATH);
}

int main(void) {
    char directory[] = "/tmp/bwsurvey-test-XXXXXX";
    if (!mkdtemp(directory) || chdir(directory) != 0)
        return 1;
    test_round_trip(8, false);
    test_round_trip(120, false);
    test_round_trip(2500, true);
    test_truncated_stream_gives_no_survey();
    test_survey_without_modes();
    struct fleet fleet = make_fleet(2, true);
    test_failed_write_keeps_existing_file(fleet.survey);
    test_one_concurrent_writer_succeeds(fleet.survey);
    test_needs_no_lock_or_main_thread(fleet.survey);
    fleet_free(&fleet);
    CHECK(rmdir(directory) == 0);
    return check_report_results();
}
