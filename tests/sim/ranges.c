/* Simulated NVTX. The range names give the current mode and stage, which determine when a fault is
 * injected. */
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "sim.h"

static int depth;

void sim_inject_process_fault(const struct sim_gpu *gpu, const char *point) {
    if (sim_has_fault(gpu, FAULT_CRASH, point)) {
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    while (sim_has_fault(gpu, FAULT_HANG, point))
        pause();
}

static void begin_measurement(const char *name) {
    struct activity *activity = &sim.activity;
    int measurement = 0;
    if (sscanf(name, "%63s with %d on the node, %d on the GPU, measurement %d", activity->mode,
               &activity->contender_count, &activity->sharing_rank_count, &measurement) != 4)
        abort();
    activity->retest = measurement > 1;
    /* Buffers are reused, so a measurement may make no allocation that could fail. */
    if (sim_is_fault_active(FAULT_OOM))
        sim.pending_error = cudaErrorMemoryAllocation;
}

/* Raises each Xid event once. */
static void raise_xids(void) {
    static bool raised[LINE_FAULTS_MAX];
    for (int i = 0; sim.open_gpu && i < sim.open_gpu->fault_count; i++)
        if (sim.open_gpu->faults[i].kind == FAULT_XID && !raised[i] &&
            sim_matches_mode(sim.open_gpu->faults[i].pattern, sim.activity.mode) &&
            !sim_soak_is_fault_deferred(sim.open_gpu, FAULT_XID, sim.activity.mode)) {
            sim_raise_xid((unsigned)sim.open_gpu->faults[i].number);
            raised[i] = true;
        }
}

void sim_inject_measurement_faults(void) {
    raise_xids();
    sim_inject_process_fault(sim.open_gpu, sim.activity.mode);
    if (sim_is_fault_active(FAULT_FATAL))
        sim.sticky_error = cudaErrorECCUncorrectable;
    if (sim_is_fault_active(FAULT_ERROR))
        sim.pending_error = cudaErrorUnknown;
}

static double get_pace(void) {
    const char *pace = getenv("BWSURVEY_SIM_PACE"), *stop_file = getenv("BWSURVEY_SIM_PACE_UNTIL");
    return pace && !(stop_file && access(stop_file, F_OK) == 0) ? strtod(pace, nullptr) : 0;
}

static void begin_samples(void) {
    double pace = get_pace();
    sim.activity.stage = STAGE_SAMPLES;
    sim.has_sampled = true;
    sim_reseed();
    if (pace > 0)
        clock_sleep(pace);
    if (strcmp(sim.activity.mode, "soak") == 0)
        sim_soak_begin(pace);
    sim_inject_measurement_faults();
}

/* A simulated pass takes no real time, so a worker that sustains its load would spin. It sleeps
 * briefly in each load pass, and for longer when it polls for a command. */
int nvtxRangePushA(const char *name) {
    if (!depth)
        begin_measurement(name);
    else if (strcmp(name, "samples") == 0)
        begin_samples();
    else if (strcmp(name, "load") == 0)
        clock_sleep(500e-6);
    return depth++;
}

WRAP(poll);
int __wrap_poll(struct pollfd *files, nfds_t count, int milliseconds) {
    return __real_poll(files, count, depth && !milliseconds ? 50 : milliseconds);
}

int nvtxRangePop(void) {
    if (--depth == 0) {
        sim.activity = (struct activity){.contender_count = 1, .sharing_rank_count = 1};
        sim.pending_error = cudaSuccess;
    } else if (sim.activity.stage == STAGE_SAMPLES) {
        sim.activity.stage = STAGE_AFTER;
        sim_soak_end();
    }
    return depth;
}
