/* Host modes whose samples each process one slice of the buffer. It runs on the real CPU, without a
 * GPU. */
#include "base/string_util.h"
#include "measure/lifecycle.h"
#include "measure/sampling.h"
#include "unit/check.h"

/* Not a multiple of the page size or of the slice count. */
#define SIZE (7 * MIB + 4099)

static struct gpu_record record;
static atomic_uint progress;
static struct workspace workspace = {
    .record = &record, .progress = &progress, .fill_threads = 2, .host_budget = GIB};

static void test_slices_cover_every_byte(const char *mode, uint64_t min_slice_bytes,
                                         unsigned sample_count, bool is_user_size,
                                         unsigned expected_slice_count) {
    static struct measurement measurement;
    static struct measurement_result result;
    struct measurement_params params = {.mode = (int32_t)(mode_find(mode) - modes),
                                        .size = SIZE,
                                        .is_user_size = is_user_size,
                                        .is_default_size = !is_user_size,
                                        .samples = sample_count,
                                        .contender_count = 1};
    workspace.min_slice_bytes = min_slice_bytes;
    lifecycle_prepare_measurement(&measurement, &workspace, &params, &result);
    sampling_warm_up(&measurement);
    sampling_take_samples(&measurement);
    lifecycle_verify_measurement(&measurement);
    lifecycle_release_measurement(&measurement);
    CHECK(measurement.slice_count == expected_slice_count);
    CHECK(result.summary.status == STATUS_OK && result.summary.samples == sample_count);

    /* `host_time` is scaled to the whole buffer, so the rate that includes the gaps between samples
     * cannot be higher. */
    double seconds = 0;
    for (unsigned i = 0; i < sample_count; i++)
        seconds += result.host_time[i];
    CHECK(result.summary.aux_metrics[AUX_BUSY_BANDWIDTH] <=
          1.001 * sample_count * SIZE / seconds / 1e9);
}

int main(void) {
    record = gpu_record_make_unknown();
    const char *mode_names[] = {"host_copy_pageable", "host_set_pageable"};
    for (size_t i = 0; i < 2; i++) {
        test_slices_cover_every_byte(mode_names[i], MIB, 10, false, 3);
        test_slices_cover_every_byte(mode_names[i], 3 * MIB, 10, false, 2);
        test_slices_cover_every_byte(mode_names[i], MIB, 1, false, 1);
        test_slices_cover_every_byte(mode_names[i], MIB, 10, true, 1);
        test_slices_cover_every_byte(mode_names[i], UINT64_MAX, 10, false, 1);
    }
    return check_report_results();
}
