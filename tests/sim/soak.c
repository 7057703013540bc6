/* A simulated GPU under a soak: its kernel, and its temperature and rate over simulated time. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "gpu/nvml_types.h"
#include "kernels.h"
#include "sim.h"

#define WARMING_SECONDS 60
#define DIP_SECONDS 5
/* Floating-point operations for each byte of the memory's peak. */
#define OPERATIONS_PER_BYTE 160

static struct soak_model {
    bool running, is_injected;
    double start; /* on the modelled clock */
    double passes, pace;
} soak;

void sim_soak_begin(double pace) {
    soak = (struct soak_model){.running = true, .start = sim.clock, .pace = pace};
}

void sim_soak_end(void) {
    soak.running = false;
}

static double get_number_or(enum fault kind, double otherwise) {
    return sim_has_fault(sim.open_gpu, kind, "") ? sim_get_fault_value(sim.open_gpu, kind, "")
                                                 : otherwise;
}

/* Seconds since the fault's onset; negative before it. */
static double get_time_since_onset(void) {
    return sim.clock - soak.start -
           get_number_or(FAULT_AT, floor(fmin(300, sim.soak_get_duration / 2)));
}

bool sim_soak_is_fault_deferred(const struct sim_gpu *gpu, enum fault kind, const char *mode) {
    bool timed = kind == FAULT_HANG || kind == FAULT_CRASH || kind == FAULT_CORRUPT ||
                 kind == FAULT_ERROR || kind == FAULT_FATAL || kind == FAULT_XID ||
                 kind == FAULT_MISCOMPUTE;
    return timed && strcmp(mode, "soak") == 0 && sim_has_fault(gpu, FAULT_AT, "") &&
           (!soak.running || get_time_since_onset() < 0 ||
            get_time_since_onset() >= get_number_or(FAULT_LASTS, INFINITY));
}

/* Each pass advances the simulated clock by 1 s, to keep long soaks cheap. */
void sim_soak_end_pass(void) {
    if (!soak.running)
        return;
    sim.clock = fmax(sim.clock, soak.start + ++soak.passes);
    if (soak.pace > 0)
        clock_sleep(soak.pace);
    if (!soak.is_injected && get_time_since_onset() >= 0 &&
        sim_has_fault(sim.open_gpu, FAULT_AT, "")) {
        soak.is_injected = true;
        sim_inject_measurement_faults();
    }
}

/* The remaining ratio of the rate under a fault that ramps up over 1/20 of the soak. */
static double get_ramp_ratio(enum fault kind) {
    double progress =
        fmax(0, fmin(1, get_time_since_onset() / fmin(60, sim.soak_get_duration / 20)));
    return soak.running ? 1 - (1 - sim_get_fault_ratio(kind)) * progress : 1;
}

static double get_transient_ratio(enum fault kind) {
    bool is_in_fault_window = soak.running && get_time_since_onset() >= 0 &&
                              get_time_since_onset() < get_number_or(FAULT_LASTS, DIP_SECONDS);
    return is_in_fault_window ? sim_get_fault_ratio(kind) : 1;
}

double sim_soak_get_link_ratio(void) {
    return get_transient_ratio(FAULT_LINK_DIP);
}

static double get_warm_up_fraction(void) {
    return 1 - exp((soak.start - sim.clock) / WARMING_SECONDS);
}

static double get_fault_ratio(void) {
    return get_ramp_ratio(FAULT_FADE) * get_transient_ratio(FAULT_DIP);
}

/* Leakage rises with temperature, which lowers the clock under the power cap. */
static double get_healthy_clock_ratio(void) {
    double limit =
        get_number_or(FAULT_WATTS, sim.open_gpu->model->watts) / sim.open_gpu->model->watts;
    return (0.95 - 0.02 * get_warm_up_fraction()) * get_ramp_ratio(FAULT_CAP) *
           sqrt(fmin(1, limit));
}

void sim_soak_get_state(struct sim_state *state) {
    if (!soak.running)
        return;
    bool has_evidence = !sim_has_fault(sim.open_gpu, FAULT_SIGNLESS, "");
    bool is_hot = has_evidence && get_ramp_ratio(FAULT_FADE) < 1,
         braked = has_evidence && get_transient_ratio(FAULT_DIP) < 1;
    double ratio = has_evidence ? get_fault_ratio() : 1;
    *state = (struct sim_state){.clock_ratio = get_healthy_clock_ratio() * ratio,
                                .power_ratio = 0.99 * ratio,
                                .degrees = is_hot ? 90 : 41 + 31 * get_warm_up_fraction(),
                                .reasons = braked   ? nvmlClocksThrottleReasonHwPowerBrakeSlowdown
                                           : is_hot ? nvmlClocksThrottleReasonSwThermalSlowdown
                                                    : nvmlClocksThrottleReasonSwPowerCap};
}

static double run_soak(const struct sim_job *job, double start) {
    struct soak_counters counters;
    sim_find_buffer(job->result, sizeof counters)->is_corruption_exempt = true;
    sim_copy_data(&counters, job->result, sizeof counters);
    struct mismatch found =
        sim_compare_data(sim_load_data(job->target, job->size), job->size, job->content);
    if (!counters.mismatch.bytes)
        counters.mismatch = found;
    sim_store_data(job->target, job->size,
                   (struct sim_data){.content = {CONTENT_PATTERN, (uint32_t)job->number, 0}});
    const struct sim_buffer *buffer = sim_find_buffer(job->target, job->size);
    double seconds =
        sim_get_transfer_time(buffer, buffer, job->size, true, false) / get_fault_ratio();
    double rate = OPERATIONS_PER_BYTE * 1e9 * sim.open_gpu->model->memory_peak *
                  get_healthy_clock_ratio() * get_fault_ratio() * sim_get_fault_ratio(FAULT_SLOW) *
                  (sim_is_fault_active(FAULT_THROTTLE) ? 0.5 : 1);
    counters.operations += (unsigned long long)(seconds * rate);
    counters.wrong_results += soak.running && sim_is_fault_active(FAULT_MISCOMPUTE);
    sim_copy_data(job->result, &counters, sizeof counters);
    return start + seconds;
}

cudaError_t kernel_run_soak(cudaStream_t stream, int multiprocessors, void *memory, uint64_t size,
                            struct content from, struct content to,
                            struct soak_counters *counters) {
    REQUIRE(multiprocessors > 0 && size % SOAK_CLAIM_BYTES == 0, cudaErrorInvalidValue);
    return sim_launch_kernel(stream, (struct sim_job){.run = run_soak,
                                                      .target = memory,
                                                      .size = size,
                                                      .content = from,
                                                      .number = to.key,
                                                      .result = counters});
}
