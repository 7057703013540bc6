/* A round creates a communicator for each pair, measures every mode on it, and closes it. A fault
 * therefore affects one pair, and NCCL cannot route through another GPU's NIC. */
#include "run/network/pairs.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "mpi/messages.h"
#include "run/network/ports.h"
#include "run/network/results.h"

struct pair_phase {
    struct network_stage *stage;
    bool *is_available; /* [gpu], for the scheduler */
    bool has_mnnvl;     /* NCCL has chosen NVLink for some pair */
    bool disables_mnnvl;
};

static void configure_tasks(const struct pair_phase *phase) {
    struct network_stage *stage = phase->stage;
    FOR_EACH_GPU (gpu_index, stage) {
        stage->tasks[gpu_index].record_scope = RECORD_PATH;
        stage->tasks[gpu_index].config =
            (struct nccl_config){.purpose = NCCL_FOR_PAIRS,
                                 .disables_mnnvl = phase->disables_mnnvl,
                                 .ports = stage->endpoints[gpu_index].assigned_ports};
    }
}

static void update_availability(const struct pair_phase *phase) {
    const struct network_stage *stage = phase->stage;
    FOR_EACH_GPU (gpu_index, stage)
        phase->is_available[gpu_index] =
            stage->endpoints[gpu_index].state == ENDPOINT_IDLE &&
            (phase->disables_mnnvl || !stage->survey->gpus[gpu_index].network.imex_failed);
}

/* Where NVLink joins the nodes, a pair that failed most likely tried NVLink too. Without IMEX the
 * link itself is untested; the GPU's record has that fault. */
static void mark_nvlink_pairs(struct pair_phase *phase) {
    struct network_stage *stage = phase->stage;
    FOR_EACH_GPU (gpu_index, stage)
        phase->has_mnnvl |= endpoint_is_member(&stage->endpoints[gpu_index]) &&
                            stage->endpoints[gpu_index].uses_nvlink;
    FOR_EACH_GPU (gpu_index, stage) {
        struct endpoint *endpoint = &stage->endpoints[gpu_index];
        if (!phase->has_mnnvl || phase->disables_mnnvl || !endpoint_is_member(endpoint))
            continue;
        if (endpoint->uses_nvlink || endpoint->state != ENDPOINT_CONNECTED)
            stage->round.reaches[gpu_index] = REACH_NVLINK;
        if (stage->survey->gpus[gpu_index].network.imex_failed ||
            stage->survey->gpus[stage->round.partners[gpu_index]].network.imex_failed)
            endpoint->failure = (struct command_outcome){
                STATUS_LOST,
                survey_add_reason(stage->survey, "IMEX does not work on a node of the pair")};
    }
}

static void run_round(struct pair_phase *phase, const struct network_round *round) {
    struct network_stage *stage = phase->stage;
    size_t gpu_count = stage->survey->gpu_count;
    memcpy(stage->round.partners, round->partners, gpu_count * sizeof *round->partners);
    memcpy(stage->round.reaches, round->reaches, gpu_count * sizeof *round->reaches);
    endpoints_connect_pairs(stage);
    if (ports_update_assignments(stage)) {
        endpoints_disconnect(stage);
        ports_apply_assignments(stage);
        configure_tasks(phase);
        endpoints_connect_pairs(stage);
    }
    mark_nvlink_pairs(phase);
    FOR_EACH_MODE (mode_index, stage, 0) {
        results_measure_round(stage, mode_index);
        if (round->tests_switches)
            break;
    }
    endpoints_disconnect(stage);
    update_availability(phase);
}

/* Over NVLink, only the near rounds are run. */
static void run_rounds(struct pair_phase *phase) {
    struct network_stage *stage = phase->stage;
    configure_tasks(phase);
    FOR_EACH_GPU (gpu_index, stage)
        stage->is_selected[gpu_index] = stage->endpoints[gpu_index].state == ENDPOINT_IDLE;
    endpoints_start_workers(stage);
    update_availability(phase);
    struct network_rounds *rounds =
        network_rounds_create(stage->survey, stage->survey->series[results_find_mode(stage, 0)],
                              phase->is_available, stage->allows_cross_rail);
    for (const struct network_round *round;
         !messages_get_stop_cause() && (round = network_rounds_get_next(rounds));) {
        if (phase->has_mnnvl && !phase->disables_mnnvl && network_rounds_is_past_near_phase(rounds))
            break;
        run_round(phase, round);
    }
    network_rounds_destroy(rounds);
}

void pairs_measure_modes(struct network_stage *stage) {
    struct pair_phase phase = {
        .stage = stage, .is_available = alloc_zeroed(stage->survey->gpu_count, sizeof(bool))};
    stage->buffers.size = 0;
    results_reserve_buffers(stage, 0);
    run_rounds(&phase);
    /* NCCL prefers NVLink between nodes, which leaves the NICs untested. */
    phase.disables_mnnvl = true;
    if (phase.has_mnnvl)
        run_rounds(&phase);
    free(phase.is_available);
}
