/* Parsing of sizes, counts, durations and mode names. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "cli/options.h"
#include "cli/values.h"
#include "unit/check.h"

static struct error err;

static uint64_t parse_single_size(const char *input) {
    struct request request = {0};
    return values_parse_sizes(input, &request, &err) && request.size_count == 1 ? request.sizes[0]
                                                                                : 0;
}

static bool rejects_sizes(const char *input, const char *expected_message) {
    return !values_parse_sizes(input, &(struct request){0}, &err) &&
           strstr(err.message, expected_message);
}

static void test_size_spellings(void) {
    const char *binary[] = {"64M", "64m", "64MiB", "64 mib", " 64Mi ", "65536K", "0.0625G", "64M,"};
    for (size_t i = 0; i < COUNT_OF(binary); i++)
        CHECK(parse_single_size(binary[i]) == 64 * MIB);
    const char *decimal[] = {"4e6", "4E+6", "4 mb", "4MB", "4000 kB", "4000000 bytes", "4e6,4MB\r"};
    for (size_t i = 0; i < COUNT_OF(decimal); i++)
        CHECK(parse_single_size(decimal[i]) == 4000000);
    CHECK(parse_single_size("1") == 1 && parse_single_size("4294967297") == 4 * GIB + 1);

    struct request request = {0};
    CHECK(values_parse_sizes("1G, 4K .. 20K 3 mb", &request, &err) && request.size_count == 6);
    const uint64_t expected[] = {4 * KIB, 8 * KIB, 16 * KIB, 20 * KIB, 3000000, GIB};
    CHECK(memcmp(request.sizes, expected, sizeof expected) == 0);
}

static void test_invalid_size_messages(void) {
    CHECK(rejects_sizes("64X", "'64X' is not a size") && rejects_sizes("-4", "'-4'"));
    CHECK(rejects_sizes("0", "between") && rejects_sizes("2T", "between"));
    CHECK(rejects_sizes("1e999", "between") && rejects_sizes("inf", "not a size"));
    CHECK(rejects_sizes("1.5", "whole number") && rejects_sizes("0x10", "not a size"));
    CHECK(rejects_sizes("1G..4K", "descending") && rejects_sizes("4K..", "not a size"));
    CHECK(rejects_sizes("1,048,576", "one size or several") && rejects_sizes(" ", "no size"));
    const char *ambiguous[] = {"1,5G", "1 024 K", "64,128M", "4K..2,25 gb", "1M,048"};
    for (size_t i = 0; i < COUNT_OF(ambiguous); i++)
        CHECK(rejects_sizes(ambiguous[i], "one size or several"));
    CHECK(values_parse_sizes("1,4099,1M 64B,128M,5G", &(struct request){0}, &err));
    CHECK(values_parse_chunk_sizes("16..16M", &(struct request){}, &err));
    CHECK(!values_parse_chunk_sizes("4K,24", &(struct request){}, &err) &&
          strstr(err.message, "24 B"));
    CHECK(!values_parse_chunk_sizes("17M", &(struct request){}, &err) &&
          strstr(err.message, "16 MiB"));
    CHECK(rejects_sizes("1..1T 3..1T 5..1T 7..1T", "more than 128"));
}

static size_t count_modes(const char *input) {
    struct request request = {0};
    size_t count = 0;
    if (!values_parse_modes(input, &request, &err))
        return 0;
    for (size_t i = 0; i < mode_count; i++)
        count += request.modes[i];
    return count;
}

static void test_mode_patterns(void) {
    CHECK(count_modes("PINNED_H2D") == 1 && count_modes("pinned-h2d, pinned_h2d") == 1);
    CHECK(count_modes("pinned_?2?") == 2 && count_modes("Roundtrip_* device_copy") == 6);
    CHECK(count_modes("Health,pinned_h2d") == count_modes("health") && count_modes("health") > 4);
    CHECK(count_modes("pinned_?2?,^*_d2h") == 1);
    CHECK(count_modes("^pinned_h2d") == 0 && strstr(err.message, "no mode is left"));
    CHECK(count_modes("all") == mode_count - 1 && count_modes("Soak*") == 1);
    CHECK(count_modes("pinned_h2d,pined_d2h") == 0 && strstr(err.message, "'pined_d2h'"));
}

static void test_counts_and_durations(void) {
    unsigned count = 0;
    double seconds = 0;
    CHECK(values_parse_count(" 1e3 ", 1000, &count, &err) && count == 1000);
    CHECK(!values_parse_count("1001", 1000, &count, &err) && strstr(err.message, "1 to 1000"));
    CHECK(!values_parse_count("2.5", 9, &count, &err) && !values_parse_count("", 9, &count, &err));
    CHECK(values_parse_timeout("2 Min", &seconds, &err) && seconds == 120);
    CHECK(values_parse_timeout("500ms", &seconds, &err) && seconds == 0.5);
    CHECK(!values_parse_timeout("0", &seconds, &err) &&
          !values_parse_timeout("nan", &seconds, &err));
    const char *valid[] = {"5400",        " 90 Min ", "1.5h",     "1h30m",
                           "1 hr 30 min", "01:30:00", "0-1:30:00"};
    for (size_t i = 0; i < COUNT_OF(valid); i++)
        CHECK(values_parse_duration(valid[i], &seconds, &err) && seconds == 5400);
    CHECK(values_parse_duration("7d", &seconds, &err) &&
          values_parse_duration("1-00:00:00", &seconds, &err));
    const char *invalid[] = {"",         "10:00", "1h30", "1 30min", "-5",
                             "-1:00:00", "0",     "8d",   "1:00:00x"};
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        CHECK(!values_parse_duration(invalid[i], &seconds, &err));
}

static uint64_t seed = 20270102;

static size_t get_random_index(size_t count) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (size_t)(seed >> 33) % count;
}

static void test_formatted_sizes_round_trip(void) {
    size_t mismatch_count = 0;
    for (int i = 0; i < 2000; i++) {
        uint64_t size =
            (1 + get_random_index(1000)) * (get_random_index(2)   ? 1U << get_random_index(31)
                                            : get_random_index(2) ? 1000000
                                                                  : 1000);
        mismatch_count += parse_single_size(string_format_bytes(size).string) != size;
    }
    CHECK(mismatch_count == 0);
}

static bool is_within_limits(const struct request *request) {
    for (size_t i = 0; i < request->size_count; i++)
        if (!request->sizes[i] || request->sizes[i] > SIZE_LIMIT ||
            (i && request->sizes[i] <= request->sizes[i - 1]))
            return false;
    return request->size_count <= SIZES_MAX && request->samples <= SAMPLES_MAX &&
           request->timeout > 0 && request->profile < PROFILE_COUNT;
}

/* Random command lines either fail with a message or leave a request within the limits. */
static void test_random_command_lines(void) {
    static const char *const prefixes[] = {"--sizes=",   "--sizes",   "--modes=", "--samples=",
                                           "--timeout=", "--profile", "-o",       "--",
                                           "-",          ""};
    static const char *const fragments[] = {"1", "64",   "0", "e",     "9",  ".", "..",
                                            ",", " ",    "K", "M",     "iB", "*", "[a-",
                                            "-", "\xff", "=", "quick", "ms"};
    size_t accepted_count = 0, violation_count = 0;
    for (int round = 0; round < 20000; round++) {
        char arguments[3][64], *argv[6] = {"bwsurvey", "run"};
        int argc = 3 + (int)get_random_index(3);
        for (int i = 2; i < argc; i++) {
            char *end =
                stpcpy(argv[i] = arguments[i - 2], prefixes[get_random_index(COUNT_OF(prefixes))]);
            for (size_t count = get_random_index(6); count--;)
                end = stpcpy(end, fragments[get_random_index(COUNT_OF(fragments))]);
        }
        struct options options;
        err.message[0] = '\0';
        bool parsed = options_parse(argc, argv, &options, &err);
        accepted_count += parsed;
        violation_count += parsed ? !is_within_limits(&options.request) : !err.message[0];
        options_free(&options);
    }
    CHECK(accepted_count > 500 && violation_count == 0);
}

int main(void) {
    test_size_spellings();
    test_invalid_size_messages();
    test_mode_patterns();
    test_counts_and_durations();
    test_formatted_sizes_round_trip();
    test_random_command_lines();
    return check_report_results();
}
