/* Collectives run with the site's NCCL settings, so that they show what a job would get. */
#include "run/network/collectives.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "model/network.h"
#include "model/network_expected.h"
#include "model/stats.h"
#include "mpi/messages.h"
#include "run/network/results.h"

constexpr unsigned NODE_MODES = MODE_COLLECTIVE | MODE_WITHIN_NODE;
constexpr unsigned JOB_MODES = MODE_COLLECTIVE;

/* A node's collectives are measured again below this ratio to their expected rate, or to the median
 * of the job. Both are above the ratios at which the verdict names a node. */
constexpr float EXPECTED_RATIO_MIN = 0.85F;
constexpr float MEDIAN_RATIO_MIN = 0.95F;

struct collective_phase {
    struct network_stage *stage;
    bool *is_included; /* [gpu]: participates in the next round */
    bool is_within_node;
    bool disables_mnnvl;
};

static bool has_imex_failure(const struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage)
        if (stage->survey->gpus[gpu_index].network.imex_failed)
            return true;
    return false;
}

/* ---- Communicators ---- */

/* Selects the included endpoints, with one root for each node or for the job. A communicator needs
 * two GPUs and, over the job, two nodes. */
static void select_communicators(const struct collective_phase *phase) {
    struct network_stage *stage = phase->stage;
    const struct gpu_record *gpus = stage->survey->gpus;
    bool *is_valid_root = alloc_zeroed(stage->survey->gpu_count, sizeof *is_valid_root);
    size_t root = SIZE_MAX;
    FOR_EACH_GPU (gpu_index, stage) {
        stage->is_selected[gpu_index] =
            phase->is_included[gpu_index] && stage->endpoints[gpu_index].state != ENDPOINT_EXCLUDED;
        if (!stage->is_selected[gpu_index])
            continue;
        bool is_other_node =
            root != SIZE_MAX && gpus[root].node_index != gpus[gpu_index].node_index;
        if (root == SIZE_MAX || (phase->is_within_node && is_other_node))
            root = gpu_index;
        stage->endpoints[gpu_index].root = root;
        is_valid_root[root] = phase->is_within_node ? root != gpu_index : is_other_node;
    }
    FOR_EACH_GPU (gpu_index, stage)
        stage->is_selected[gpu_index] &= is_valid_root[stage->endpoints[gpu_index].root];
    free(is_valid_root);
}

static void connect_communicators(const struct collective_phase *phase) {
    FOR_EACH_GPU (gpu_index, phase->stage)
        phase->stage->tasks[gpu_index].config.disables_mnnvl = phase->disables_mnnvl;
    select_communicators(phase);
    endpoints_start_workers(phase->stage);
    select_communicators(phase);
    endpoints_connect(phase->stage);
}

/* Without IMEX, NCCL creates a communicator only if NVLink between nodes is disabled. */
static void connect_with_imex_fallback(struct collective_phase *phase) {
    connect_communicators(phase);
    if (phase->disables_mnnvl || !has_imex_failure(phase->stage))
        return;
    phase->disables_mnnvl = true;
    endpoints_disconnect(phase->stage);
    connect_communicators(phase);
}

static void measure_modes(const struct collective_phase *phase) {
    FOR_EACH_MODE (mode_index, phase->stage, phase->is_within_node ? NODE_MODES : JOB_MODES)
        results_measure_round(phase->stage, mode_index);
}

/* ---- Within nodes ---- */

/* Marks the GPUs whose latest round of the series is slow. */
static void find_slow_nodes(const struct collective_phase *phase, struct series *series) {
    const struct survey *survey = phase->stage->survey;
    float *rates = alloc_nans(survey->gpu_count), *scratch = alloc_nans(survey->gpu_count);
    network_set_expected_rates(survey, series);
    FOR_EACH_GPU (gpu_index, phase->stage)
        rates[gpu_index] = scratch[gpu_index] =
            network_get_round(series, gpu_index, series->target_count - 1, series->size_count - 1)
                .medians[DIRECTION_SEND];
    float median = stats_select_median(scratch, survey->gpu_count);
    FOR_EACH_GPU (gpu_index, phase->stage) {
        size_t index = results_get_latest_index(series, gpu_index, series->size_count - 1);
        if (rates[gpu_index] < MEDIAN_RATIO_MIN * median ||
            rates[gpu_index] <
                EXPECTED_RATIO_MIN * series_get_aux(series, AUX_LINK_EXPECTED, index))
            phase->is_included[phase->stage->endpoints[gpu_index].root] = true;
    }
    free(rates);
    free(scratch);
}

/* Includes the nodes that are slow, and those whose communicator failed with multicast enabled. The
 * latter are retested without it. Returns whether there are any. */
static bool choose_node_retests(const struct collective_phase *phase) {
    struct network_stage *stage = phase->stage;
    bool has_retest = false;
    memset(phase->is_included, 0, stage->survey->gpu_count);
    FOR_EACH_MODE (mode_index, stage, NODE_MODES)
        find_slow_nodes(phase, stage->survey->series[mode_index]);
    FOR_EACH_GPU (gpu_index, stage) {
        const struct endpoint *endpoint = &stage->endpoints[gpu_index];
        if (endpoint->state == ENDPOINT_FAULTY)
            phase->is_included[endpoint->root] = false;
    }
    FOR_EACH_GPU (gpu_index, stage)
        if (endpoint_is_member(&stage->endpoints[gpu_index]))
            has_retest |= phase->is_included[gpu_index] =
                phase->is_included[stage->endpoints[gpu_index].root];
    return has_retest;
}

static bool may_have_failed_in_multicast(const struct network_stage *stage, size_t root) {
    enum multicast multicast = stage->endpoints[root].multicast;
    for (size_t gpu_index = root;
         gpu_index < stage->survey->gpu_count &&
         stage->survey->gpus[gpu_index].node_index == stage->survey->gpus[root].node_index;
         gpu_index++)
        if (stage->endpoints[gpu_index].state == ENDPOINT_FAULTY)
            return false;
    return stage->endpoints[root].state == ENDPOINT_BROKEN && multicast != MULTICAST_UNKNOWN &&
           multicast != MULTICAST_UNAVAILABLE;
}

/* A collective that fails with multicast and works without it shows that multicast is broken. */
static void mark_broken_multicast(struct network_stage *stage, struct series *series) {
    FOR_EACH_GPU (gpu_index, stage)
        for (size_t size = 0; size < series->size_count; size++) {
            size_t index = results_get_latest_index(series, gpu_index, size);
            if (stage->tasks[gpu_index].config.disables_nvls && series->status[index] == STATUS_OK)
                series_set_aux(series, AUX_MULTICAST, index, MULTICAST_BROKEN);
        }
}

static void measure_within_nodes(struct collective_phase *phase) {
    struct network_stage *stage = phase->stage;
    size_t gpu_count = stage->survey->gpu_count;
    bool *needs_nvls_off = alloc_zeroed(gpu_count, sizeof *needs_nvls_off);
    phase->is_within_node = true;
    memset(phase->is_included, true, gpu_count);
    connect_with_imex_fallback(phase);
    measure_modes(phase);
    bool has_retest = choose_node_retests(phase);
    FOR_EACH_GPU (gpu_index, stage) {
        const struct endpoint *endpoint = &stage->endpoints[gpu_index];
        needs_nvls_off[gpu_index] =
            endpoint_is_member(endpoint) && may_have_failed_in_multicast(stage, endpoint->root);
        has_retest |= phase->is_included[gpu_index] |= needs_nvls_off[gpu_index];
    }
    endpoints_disconnect(stage);
    FOR_EACH_GPU (gpu_index, stage)
        stage->tasks[gpu_index].config.disables_nvls = needs_nvls_off[gpu_index];
    free(needs_nvls_off);
    if (!has_retest || messages_get_stop_cause())
        return;
    stage->is_retest = true;
    connect_communicators(phase);
    measure_modes(phase);
    stage->is_retest = false;
    FOR_EACH_MODE (mode_index, stage, NODE_MODES)
        mark_broken_multicast(stage, stage->survey->series[mode_index]);
    endpoints_disconnect(stage);
}

/* ---- Over the job ---- */

bool collectives_has_failed_last_pair(const struct network_stage *stage, size_t gpu_index) {
    size_t mode_index = results_find_mode(stage, 0);
    if (mode_index == SIZE_MAX)
        return false;
    const struct series *series = stage->survey->series[mode_index];
    for (size_t round = series->target_count; round--;) {
        struct subject subject = {gpu_index, round};
        const uint8_t *statuses = &series->status[series_get_index(series, subject, 0, 0)];
        int32_t partner = *series_get_target(series, subject);
        /* A pair of different transports cannot connect, which is no fault of either. */
        if (partner >= 0 && stage->survey->gpus[partner].network.transport !=
                                stage->survey->gpus[gpu_index].network.transport)
            continue;
        if (memchr(statuses, STATUS_UNREACHABLE, series->size_count))
            return true;
        if (*statuses == STATUS_OK)
            return false;
    }
    return false;
}

static bool uses_sockets(const struct network_stage *stage, size_t gpu_index) {
    return stage->survey->gpus[gpu_index].network.transport == NET_SOCKETS;
}

/* Includes the working endpoints that use sockets, or the others. Returns how many nodes they span.
 */
static size_t include_transport(const struct collective_phase *phase, bool is_sockets) {
    const struct network_stage *stage = phase->stage;
    size_t node_count = 0;
    int32_t last_node = -1;
    FOR_EACH_GPU (gpu_index, stage) {
        int32_t node = stage->survey->gpus[gpu_index].node_index;
        phase->is_included[gpu_index] = stage->endpoints[gpu_index].state >= ENDPOINT_IDLE &&
                                        uses_sockets(stage, gpu_index) == is_sockets &&
                                        !collectives_has_failed_last_pair(stage, gpu_index);
        if (phase->is_included[gpu_index] && node != last_node) {
            node_count++;
            last_node = node;
        }
    }
    return node_count;
}

/* A single Ethernet node in an RDMA job gets one RDMA node as its partner, over sockets. A node
 * that has RDMA ports and fell back to sockets is faulty, and gets none. */
static void include_socket_partner(const struct collective_phase *phase) {
    struct network_stage *stage = phase->stage;
    int32_t partner_node = -1;
    FOR_EACH_GPU (gpu_index, stage)
        if (phase->is_included[gpu_index] && stage->survey->gpus[gpu_index].network.infiniband > 0)
            return;
    FOR_EACH_GPU (gpu_index, stage) {
        int32_t node = stage->survey->gpus[gpu_index].node_index;
        if (uses_sockets(stage, gpu_index) || stage->endpoints[gpu_index].state != ENDPOINT_IDLE ||
            collectives_has_failed_last_pair(stage, gpu_index) ||
            (partner_node >= 0 && node != partner_node))
            continue;
        partner_node = node;
        phase->is_included[gpu_index] = true;
        stage->tasks[gpu_index].config.uses_sockets = true;
        stage->tasks[gpu_index].record_scope = RECORD_NOTHING;
    }
}

static bool has_broken_member(const struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage)
        if (stage->endpoints[gpu_index].state > ENDPOINT_CONNECTED)
            return true;
    return false;
}

static bool has_sockets_member(const struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage)
        if (endpoint_is_member(&stage->endpoints[gpu_index]) && uses_sockets(stage, gpu_index))
            return true;
    return false;
}

/* Returns whether it measured a round. Without pair modes, the transports are unknown until this
 * first connection. */
static bool measure_rdma_nodes(struct collective_phase *phase) {
    if (include_transport(phase, false) < 2)
        return false;
    connect_with_imex_fallback(phase);
    if (has_sockets_member(phase->stage)) {
        endpoints_disconnect(phase->stage);
        if (include_transport(phase, false) < 2)
            return false;
        connect_communicators(phase);
    }
    measure_modes(phase);
    return true;
}

/* NCCL cannot mix RDMA and sockets in a communicator, so each transport has its own round. */
static void measure_over_job(struct collective_phase *phase) {
    struct network_stage *stage = phase->stage;
    bool disables_nvls = false;
    phase->is_within_node = false;
    FOR_EACH_GPU (gpu_index, stage)
        disables_nvls |= stage->tasks[gpu_index].config.disables_nvls;
    FOR_EACH_GPU (gpu_index, stage) {
        stage->tasks[gpu_index].config.disables_nvls = disables_nvls;
        stage->tasks[gpu_index].record_scope = RECORD_TRANSPORT;
    }
    bool has_rdma_round = measure_rdma_nodes(phase);
    if (include_transport(phase, true) && !messages_get_stop_cause()) {
        endpoints_disconnect(stage);
        if (include_transport(phase, true) == 1)
            include_socket_partner(phase);
        connect_with_imex_fallback(phase);
        if (has_sockets_member(stage))
            measure_modes(phase);
        FOR_EACH_GPU (gpu_index, stage)
            FOR_EACH_MODE (mode_index, stage, JOB_MODES)
                if (has_rdma_round && stage->tasks[gpu_index].config.uses_sockets &&
                    has_sockets_member(stage))
                    results_discard_latest(stage, mode_index, gpu_index);
    }
    /* Disconnecting reads the NICs, which may show the cause. */
    if (has_broken_member(stage))
        endpoints_disconnect(stage);
}

void collectives_measure_modes(struct network_stage *stage) {
    bool has_job_modes =
        stage->survey->node_count > 1 && results_find_mode(stage, JOB_MODES) != SIZE_MAX;
    struct collective_phase phase = {
        .stage = stage,
        .is_included = alloc_zeroed(stage->survey->gpu_count, sizeof *phase.is_included),
        .disables_mnnvl = !has_job_modes || has_imex_failure(stage)};
    stage->buffers.size = 0;
    results_reserve_buffers(stage, NODE_MODES);
    results_reserve_buffers(stage, JOB_MODES);
    FOR_EACH_GPU (gpu_index, stage) {
        stage->round.partners[gpu_index] = -1;
        stage->round.reaches[gpu_index] = REACH_ALL;
        stage->tasks[gpu_index].config = (struct nccl_config){.purpose = NCCL_FOR_COLLECTIVES};
        stage->tasks[gpu_index].record_scope = RECORD_NOTHING;
    }
    if (results_find_mode(stage, NODE_MODES) != SIZE_MAX && !messages_get_stop_cause())
        measure_within_nodes(&phase);
    if (has_job_modes && !messages_get_stop_cause())
        measure_over_job(&phase);
    free(phase.is_included);
}
