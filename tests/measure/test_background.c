/* A background measurement on a real thread, beside a measurement on the main thread. It needs no
 * GPU. */
#include <sched.h>

#include "base/string_util.h"
#include "measure/background.h"
#include "measure/lifecycle.h"
#include "measure/sampling.h"
#include "unit/check.h"

enum { CPU_TOTAL = 8, SAMPLE_COUNT = 20 };

/* Reports enough CPUs for host_start_thread on any machine. */
int __wrap_sched_getaffinity(pid_t process, size_t size, cpu_set_t *cpus);
int __wrap_sched_getaffinity(pid_t process, size_t size, cpu_set_t *cpus) {
    (void)process;
    CPU_ZERO_S(size, cpus);
    for (size_t cpu = 0; cpu < CPU_TOTAL; cpu++)
        CPU_SET_S(cpu, size, cpus);
    return 0;
}

static struct measurement_params make_params(const char *mode) {
    return (struct measurement_params){.mode = (int32_t)(mode_find(mode) - modes),
                                       .size = 4 * MIB,
                                       .is_default_size = true,
                                       .samples = SAMPLE_COUNT,
                                       .contender_count = 1};
}

static void test_overlap(struct workspace *workspace, bool has_wrong_bit) {
    static struct background background;
    static struct measurement measurement;
    static struct measurement_result result;
    struct measurement_params params = make_params("host_copy_pageable");
    background_start_measurement(&background, workspace, &params);
    CHECK(background.measurement.background_progress);

    /* Neither pass may be given the background measurement's buffers. */
    params = make_params("host_set_pageable");
    for (int pass = 0; pass < 2; pass++) {
        lifecycle_prepare_measurement(&measurement, workspace, &params, &result);
        sampling_warm_up(&measurement);
        sampling_take_samples(&measurement);
        lifecycle_verify_measurement(&measurement);
        lifecycle_release_measurement(&measurement);
        CHECK(result.summary.status == STATUS_OK);
    }

    background_join_measurement(&background, &measurement, &result);
    CHECK(result.summary.samples == SAMPLE_COUNT && result.host_time[SAMPLE_COUNT - 1] > 0);
    if (has_wrong_bit)
        measurement.transfers->target.memory[MIB] ^= 1;
    lifecycle_verify_measurement(&measurement);
    lifecycle_release_measurement(&measurement);
    CHECK(result.summary.status == (has_wrong_bit ? STATUS_CORRUPT : STATUS_OK));
    for (size_t i = 0; i < BUFFER_BLOCKS; i++)
        CHECK(workspace->blocks[i].state == BLOCK_IDLE);
}

int main(void) {
    static struct gpu_record record;
    static atomic_uint progress;
    static struct workspace workspace = {.record = &record,
                                         .progress = &progress,
                                         .fill_threads = 1,
                                         .min_slice_bytes = MIB,
                                         .host_budget = GIB};
    record = gpu_record_make_unknown();
    test_overlap(&workspace, false);
    test_overlap(&workspace, true);
    return check_report_results();
}
