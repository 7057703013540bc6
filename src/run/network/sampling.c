/* Times consecutive passes of an NCCL operation with the host clock. */
#include "run/network/sampling.h"

#include "base/clock.h"
#include "gpu/nccl_library.h"
#include "measure/lifecycle.h"

static int get_pass_event(uint32_t pass) {
    return EVENT_UNTIMED + (int)(pass % 2);
}

static void queue_pass(struct measurement *measurement, uint32_t pass) {
    measurement->operation->run(measurement);
    gpu_record_event(STREAM_MAIN, get_pass_event(pass));
}

/* Intermediate buffers fill while the receiver is idle, so a single pass would appear too fast. A
 * sample is therefore the interval between the ends of two consecutive passes, with the second
 * already queued. Pass 0 is the warm-up. */
[[nodiscard]] static bool take_samples(struct measurement *measurement, struct error *err) {
    struct measurement_result *result = measurement->result;
    double previous_end = 0;
    queue_pass(measurement, 0);
    for (uint32_t pass = 0; pass <= measurement->params.samples; pass++) {
        if (pass < measurement->params.samples)
            queue_pass(measurement, pass + 1);
        nccl_wait_for_event(get_pass_event(pass));
        double end_time = host_get_time();
        /* A CUDA error in NCCL's kernel can be caused by any rank. */
        if (nccl_get_error(err) || gpu_take_error(err))
            return false;
        ++*measurement->workspace->progress;
        if (pass)
            result->host_time[pass - 1] = (float)(end_time - previous_end);
        else
            result->summary.start_time = clock_get_realtime();
        previous_end = end_time;
    }
    result->summary.samples = measurement->params.samples;
    result->summary.amount = measurement->amount;
    result->summary.by_host_clock = true;
    return true;
}

void network_sample_measurement(struct workspace *workspace,
                                const struct measurement_params *params, volatile bool *is_in_nccl,
                                struct measurement_result *result) {
    struct measurement measurement;
    struct error err;
    lifecycle_prepare_measurement(&measurement, workspace, params, result);
    gpu_push_range("samples");
    gpu_sync_stream(STREAM_MAIN);
    *is_in_nccl = measurement_check_status(&measurement);
    /* After a failure a kernel may still be running, so the buffers are not released. */
    if (*is_in_nccl && !take_samples(&measurement, &err)) {
        measurement_abort_result(result, STATUS_UNREACHABLE, err.message);
        return;
    }
    *is_in_nccl = false;
    gpu_pop_range();
    lifecycle_verify_measurement(&measurement);
    lifecycle_release_measurement(&measurement);
}
