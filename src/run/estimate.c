/* Sums the durations of a plan's measurements at the nominal rates of a PCIe 4 GPU. */
#include "run/estimate.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "run/network_rounds.h"
#include "run/pairings.h"

/* Fixed overhead in seconds of a time slot and of a sample. */
#define TIME_SLOT_SECONDS 0.01
#define SAMPLE_SECONDS 2e-4
/* Filling, warming up and checking take as long as this many samples. */
#define UNTIMED_PASSES 4
/* The time limit is RUNS_ALLOWED times the healthy duration, plus LAUNCH_SECONDS. */
#define RUNS_ALLOWED 4
#define LAUNCH_SECONDS 60
/* A soak's duration is fixed, regardless of the hardware's speed. */
#define SOAK_ALLOWANCE 1.01
/* The time limit allows for one hang per this many GPUs. */
#define GPUS_PER_HANG 50
/* Seconds to initialise NCCL, and to create and destroy a round's communicators. */
#define NCCL_START_SECONDS 2
#define ROUND_SECONDS 0.55
/* Bytes per second of a 100 Gbit/s NIC, and the number of network timeouts to allow for. The
 * all-reduce timeout is four times that of a pair. */
#define NIC_RATE 12e9
#define NETWORK_HANGS 10
/* On slow networks, sizes are reduced so that a sample takes about this long. */
#define SLOW_PASS_SECONDS 0.1

/* Equivalent bytes per pass of a chunked mode, and of a scan of 80 GB including its allocation. */
#define CHUNKED_PASS_BYTES 32e6
#define SCAN_PASS_BYTES 80e9

/* The assumed number of NUMA nodes per host. */
#define NUMA_NODES 4

static double get_nominal_rate(const struct mode *mode) {
    if (mode->operation == OP_NUMA_MEMORY)
        return 50e9;
    if (mode->path == PATH_DEVICE_MEMORY)
        return 800e9;
    if (mode->path == PATH_HOST_MEMORY)
        return mode->source == MEMORY_COMBINED ? 0.05e9 : 8e9;
    return mode->flags & MODE_HOST_CLOCK ? 10e9 : 24e9;
}

/* The number of sequential time slots per size on a node. `together` counts twice, since two GPUs
 * may share an uplink. */
static double count_time_slots(const struct mode *mode, unsigned gpu_count) {
    if (mode->flags & MODE_NUMA)
        return NUMA_NODES * (mode_needs_gpu(mode) ? gpu_count : 1);
    if (gpu_count == 1)
        return mode->path != PATH_PEER_LINK;
    if (mode->flags & MODE_PAIRS)
        return pairings_count_rounds((int)gpu_count);
    if (mode->flags & MODE_FAN)
        return gpu_count * (gpu_count - 1.0);
    return (mode_has_solo(mode) ? gpu_count : 0) + (mode_has_together(mode) ? 2 : 0);
}

static double estimate_mode_seconds(const struct planned_mode *planned, unsigned passes,
                                    unsigned gpu_count) {
    const struct mode *mode = planned->mode;
    double seconds = 0, work = mode_depends_on_passes(mode) ? 1 + passes / 20.0 : 1;
    for (size_t i = 0; i < planned->size_count; i++) {
        double bytes = (double)planned->sizes[i] * mode->counted * work;
        if (mode->flags & (MODE_CHUNKED | MODE_SCAN))
            bytes = mode->flags & MODE_SCAN ? SCAN_PASS_BYTES : CHUNKED_PASS_BYTES;
        seconds += TIME_SLOT_SECONDS + (planned->samples + UNTIMED_PASSES) *
                                           (SAMPLE_SECONDS + bytes / get_nominal_rate(mode));
    }
    return seconds * count_time_slots(mode, gpu_count);
}

/* Assumes one NIC per GPU or, if `slow`, one 10 Gbit/s NIC per node. */
static double estimate_network_seconds(const struct plan *plan, struct job_shape shape, bool slow) {
    if (plan_count_node_modes(plan) == plan->count)
        return 0;
    int rounds = network_rounds_count(shape.nodes, shape.node_gpus);
    double seconds = 0;
    unsigned phase_mask = 0; /* a bit for each kind of worker: loopback, pairs and collectives */
    for (const struct planned_mode *p = plan->modes + plan_count_node_modes(plan);
         p < plan->modes + plan->count; p++) {
        bool is_collective = p->mode->flags & MODE_COLLECTIVE,
             is_loopback = !is_collective && p->mode->flags & MODE_WITHIN_NODE;
        unsigned phase = is_collective ? 4 : is_loopback ? 2 : 1;
        int round_count = phase == 1 ? rounds : 2;
        int measurement_count = p->mode->operation == OP_NET_SEND ? 2 * round_count
                                : is_collective                   ? 1
                                                                  : network_rounds_count(2, 1);
        if (!(phase_mask & phase))
            seconds += NCCL_START_SECONDS + 0.3 * shape.node_gpus + round_count * ROUND_SECONDS;
        phase_mask |= phase;
        for (size_t i = 0; i < p->size_count; i++) {
            double pass = (double)p->sizes[i] / NIC_RATE * (slow ? 10 * shape.node_gpus : 1);
            pass = p->is_user_size || p->size_count > 1 ? pass : fmin(pass, SLOW_PASS_SECONDS);
            seconds += measurement_count * (p->samples + 1.0) * (SAMPLE_SECONDS + pass);
        }
    }
    return seconds;
}

struct estimate estimate_run(const struct request *request, struct job_shape shape) {
    struct plan *plan = alloc_zeroed(1, sizeof *plan);
    plan_build(request, UINT64_MAX, shape.nodes, shape.node_gpus, plan);
    double gpu_count = (double)shape.nodes * shape.node_gpus;
    /* Context creation, and rank 0's processing time per GPU. */
    double run = 1 + 0.3 * shape.node_gpus + gpu_count / 200;
    for (size_t i = 0; i < plan_count_node_modes(plan); i++)
        run += estimate_mode_seconds(&plan->modes[i], request->passes, shape.node_gpus) *
               (request->twice && plan->modes[i].mode->flags & MODE_CONFIRMED ? 2 : 1);
    double network = estimate_network_seconds(plan, shape, false),
           slow = estimate_network_seconds(plan, shape, true);
    free(plan);
    double soak = plan_get_soak_seconds(request);
    /* Each hang blocks the whole job. A dead node and a dead network rarely coincide, hence the
     * maximum. */
    double hang_count = fmax(shape.node_gpus + 1, network && shape.nodes > 1 ? NETWORK_HANGS : 0) +
                        floor(gpu_count / GPUS_PER_HANG);
    return (struct estimate){run + network + soak,
                             SOAK_ALLOWANCE * soak + RUNS_ALLOWED * (run + slow) +
                                 hang_count * request->timeout + LAUNCH_SECONDS};
}
