/* Assertions for unit tests. main() calls the test cases and returns check_report_results(). */
#pragma once

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The exit status that CTest reports as a skipped test. */
constexpr int CHECK_SKIPPED = 77;

static int total_check_count, failed_check_count;

static inline bool check_record_result(bool passed, const char *file, int line,
                                       const char *expression) {
    total_check_count++;
    if (!passed) {
        failed_check_count++;
        fprintf(stderr, "%s:%d: failed: %s\n", file, line, expression);
    }
    return passed;
}

#define CHECK(condition) check_record_result(condition, __FILE__, __LINE__, #condition)
#define CHECK_STRING(actual, expected) CHECK(strcmp(actual, expected) == 0)
#define CHECK_NEAR(actual, expected, tolerance) CHECK(fabs((actual) - (expected)) <= (tolerance))

/* Prints the totals and returns the exit status. A test without any check fails. */
static inline int check_report_results(void) {
    printf("%d checks, %d failed\n", total_check_count, failed_check_count);
    return failed_check_count || !total_check_count;
}
