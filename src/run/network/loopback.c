/* Each port is paired with another port of its node, through the switch. A port that is slow or
 * unreachable is retested with a known-good one. A port that reaches no other, as on isolated
 * rails, then carries both GPUs of a pair, so that the data turns around inside the NIC. */
#include "run/network/loopback.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "model/network.h"
#include "mpi/messages.h"
#include "run/network/port_list.h"
#include "run/network/ports.h"
#include "run/network/results.h"

/* A port is retested below these ratios to its node's fastest port and to its own line rate. Both
 * are above the ratios at which the verdict names it. */
constexpr float NODE_RATIO_MIN = 0.96F;
constexpr float LINE_RATIO_MIN = 0.85F;
constexpr int ATTEMPTS_MAX = 2;

/* The port that a GPU tests in the current pass. */
struct port_test {
    bool is_active;
    struct nic nic;
    int attempt_count, reference_attempt_count, success_count;
    int32_t failed_partners[2 * ATTEMPTS_MAX];
    int same_nic_count;
    float same_nic_rate; /* GB/s of the slower direction in its best such round; else 0 */
    float best_rates[DIRECTION_COUNT]; /* GB/s with other ports; NaN before the first success */
};

struct loopback {
    struct network_stage *stage;
    size_t mode_index;
    int32_t nic_index;       /* of the current pass, among each GPU's NICs */
    struct port_test *tests; /* [gpu] */
};

/* The GPUs of one node, and the state of their tests before a round. */
struct node_state {
    size_t first, end, active_count;
    float best_rate, best_same_nic_rate;
    bool has_known_good;
};

static struct node_state get_node_range(const struct network_stage *stage, size_t node) {
    const size_t *first_gpu = stage->dispatcher.collector->first_gpu;
    return (struct node_state){.first = first_gpu[node], .end = first_gpu[node + 1]};
}

static bool is_unpaired(const struct network_stage *stage, size_t gpu_index) {
    return stage->endpoints[gpu_index].state == ENDPOINT_IDLE &&
           stage->round.partners[gpu_index] < 0;
}

static void add_pair(struct network_stage *stage, size_t first, size_t second, enum reach reach) {
    stage->round.partners[first] = (int32_t)second;
    stage->round.partners[second] = (int32_t)first;
    stage->round.reaches[first] = reach;
    stage->round.reaches[second] = reach == REACH_AGAIN ? REACH_NEAR : reach;
}

/* Clears the round, and restricts each GPU with several ports to that of the current pass. */
static void reset_round(const struct loopback *loopback) {
    struct network_stage *stage = loopback->stage;
    stage->is_retest = false;
    FOR_EACH_GPU (gpu_index, stage) {
        const struct port_test *test = &loopback->tests[gpu_index];
        bool has_several_ports = stage->survey->gpus[gpu_index].network.nic_count > 1;
        stage->round.partners[gpu_index] = -1;
        stage->tasks[gpu_index].record_scope = RECORD_PATH;
        stage->tasks[gpu_index].config =
            (struct nccl_config){.purpose = NCCL_FOR_LOOPBACK,
                                 .disables_mnnvl = true,
                                 .ports = test->is_active && has_several_ports
                                              ? port_list_from_nics(&test->nic, 1)
                                              : stage->endpoints[gpu_index].assigned_ports};
    }
}

/* ---- Discovery ---- */

/* Pairs a node's idle endpoints in order. With `only_last`, pairs only the unpaired last endpoint.
 */
static void pair_for_discovery(struct network_stage *stage, size_t node, bool only_last) {
    struct node_state range = get_node_range(stage, node);
    size_t idle[NODE_GPUS_MAX], count = 0;
    for (size_t gpu_index = range.first; gpu_index < range.end; gpu_index++)
        if (is_unpaired(stage, gpu_index))
            idle[count++] = gpu_index;
    for (size_t i = 1; !only_last && i < count; i += 2)
        add_pair(stage, idle[i - 1], idle[i], REACH_NEAR);
    if (only_last && count > 1 && !stage->endpoints[idle[count - 1]].has_worker)
        add_pair(stage, idle[count - 1], idle[count - 2], REACH_NEAR);
}

/* NCCL logs its choice of NICs while it connects, even if the connection then fails. */
static void discover_ports(const struct loopback *loopback) {
    struct network_stage *stage = loopback->stage;
    for (int only_last = 0; only_last < 2; only_last++) {
        reset_round(loopback);
        for (size_t node = 0; node < stage->survey->node_count; node++)
            pair_for_discovery(stage, node, only_last);
        endpoints_connect_pairs(stage);
        FOR_EACH_GPU (gpu_index, stage)
            if (endpoint_is_member(&stage->endpoints[gpu_index]) &&
                !stage->survey->gpus[gpu_index].network.nic_count)
                results_explain_absence(
                    stage, loopback->mode_index, gpu_index,
                    stage->endpoints[gpu_index].failure.status
                        ? stage->endpoints[gpu_index].failure
                        : (struct command_outcome){
                              STATUS_SKIPPED,
                              survey_add_reason(stage->survey, "NCCL's log names no NIC")});
        endpoints_disconnect(stage);
    }
    if (ports_update_assignments(stage))
        ports_apply_assignments(stage);
}

/* ---- The ports of a pass ---- */

/* Of the GPUs that share a port, one with GPUDirect tests it, since that GPU is nearest. */
static void deactivate_duplicates(const struct loopback *loopback, struct node_state *node) {
    const struct gpu_record *gpus = loopback->stage->survey->gpus;
    struct port_test *tests = loopback->tests;
    for (size_t first = node->first; first < node->end; first++)
        for (size_t second = first + 1; tests[first].is_active && second < node->end; second++)
            if (tests[second].is_active && !strcmp(tests[first].nic.name, tests[second].nic.name))
                tests[gpus[second].network.gpudirect > gpus[first].network.gpudirect ? first
                                                                                     : second]
                    .is_active = false;
}

/* Returns whether any GPU has a port with this pass's index. */
static bool begin_pass(struct loopback *loopback) {
    struct network_stage *stage = loopback->stage;
    bool has_port = false;
    FOR_EACH_GPU (gpu_index, stage) {
        const struct network_path *path = &stage->survey->gpus[gpu_index].network;
        /* No filter selects one of several interfaces without also moving NCCL's bootstrap. */
        bool is_active = loopback->nic_index < path->nic_count &&
                         (path->transport == NET_RDMA || path->nic_count == 1);
        loopback->tests[gpu_index] = (struct port_test){.is_active = is_active,
                                                        .nic = path->nics[loopback->nic_index],
                                                        .best_rates = {NAN, NAN}};
        has_port |= is_active;
    }
    for (size_t node = 0; node < stage->survey->node_count; node++) {
        struct node_state range = get_node_range(stage, node);
        deactivate_duplicates(loopback, &range);
    }
    return has_port;
}

/* ---- Scheduling ---- */

/* Returns the GB/s of the slower direction, or NaN. */
static float get_rate(const struct port_test *test) {
    return fminf(test->best_rates[DIRECTION_SEND], test->best_rates[DIRECTION_RECEIVE]);
}

static bool is_below_line_rate(const struct port_test *test) {
    return get_rate(test) < LINE_RATIO_MIN * test->nic.rate / 8;
}

static bool is_known_good(const struct node_state *node, const struct port_test *test) {
    return test->is_active && get_rate(test) >= NODE_RATIO_MIN * node->best_rate &&
           (!is_below_line_rate(test) || test->attempt_count >= ATTEMPTS_MAX);
}

static bool needs_round(const struct node_state *node, const struct port_test *test) {
    if (!test->is_active || is_known_good(node, test))
        return false;
    if (!node->has_known_good)
        return test->attempt_count < ATTEMPTS_MAX;
    return test->reference_attempt_count < (test->success_count >= 2 ? 1 : ATTEMPTS_MAX);
}

static struct node_state get_node_state(const struct loopback *loopback, size_t node_index) {
    struct node_state node = get_node_range(loopback->stage, node_index);
    for (size_t gpu_index = node.first; gpu_index < node.end; gpu_index++) {
        struct port_test *test = &loopback->tests[gpu_index];
        test->is_active &= loopback->stage->endpoints[gpu_index].state == ENDPOINT_IDLE;
        node.active_count += test->is_active;
        node.best_rate = fmaxf(node.best_rate, get_rate(test));
        node.best_same_nic_rate = fmaxf(node.best_same_nic_rate, test->same_nic_rate);
    }
    for (size_t gpu_index = node.first; gpu_index < node.end; gpu_index++)
        node.has_known_good |= is_known_good(&node, &loopback->tests[gpu_index]);
    return node;
}

static bool has_failed_with(const struct port_test *test, size_t partner) {
    for (int i = 0; i < test->attempt_count - test->success_count; i++)
        if (test->failed_partners[(size_t)i % COUNT_OF(test->failed_partners)] == (int32_t)partner)
            return true;
    return false;
}

/* Prefers a partner other than that of the latest round. Returns SIZE_MAX if there is none. */
static size_t find_partner(const struct loopback *loopback, const struct node_state *node,
                           size_t gpu_index) {
    const struct series *series = loopback->stage->survey->series[loopback->mode_index];
    const struct port_test *test = &loopback->tests[gpu_index];
    int32_t latest_partner =
        *series_get_target(series, (struct subject){gpu_index, series->target_count - 1});
    size_t found = SIZE_MAX;
    for (size_t other = node->first; other < node->end; other++) {
        const struct port_test *candidate = &loopback->tests[other];
        if (other == gpu_index || !is_unpaired(loopback->stage, other) ||
            has_failed_with(test, other) ||
            !(node->has_known_good ? is_known_good(node, candidate) : needs_round(node, candidate)))
            continue;
        if (!test->attempt_count || (int32_t)other != latest_partner)
            return other;
        found = other;
    }
    return found;
}

/* Returns whether it added a pair. */
static bool pair_different_ports(const struct loopback *loopback, const struct node_state *node) {
    bool has_pair = false;
    for (size_t gpu_index = node->first; gpu_index < node->end; gpu_index++) {
        struct port_test *test = &loopback->tests[gpu_index];
        if (!is_unpaired(loopback->stage, gpu_index) || !needs_round(node, test))
            continue;
        size_t partner = find_partner(loopback, node, gpu_index);
        if (partner == SIZE_MAX)
            continue;
        add_pair(loopback->stage, gpu_index, partner,
                 test->attempt_count ? REACH_AGAIN : REACH_NEAR);
        test->reference_attempt_count += node->has_known_good;
        has_pair = true;
    }
    return has_pair;
}

/* Of only two ports, a slow pair does not show which one is slow. A round that was slower
 * than those of the other ports is repeated. */
static bool needs_same_nic_round(const struct node_state *node, const struct port_test *test) {
    if (test->same_nic_count)
        return test->is_active && test->same_nic_count < ATTEMPTS_MAX &&
               test->same_nic_rate < LINE_RATIO_MIN * node->best_same_nic_rate;
    return test->is_active &&
           (!test->success_count || (node->active_count == 2 && is_below_line_rate(test)));
}

/* The partner borrows the port. It is in the other half of the node if possible, so that every port
 * has an equally long path to its partner. */
static bool pair_same_port(const struct loopback *loopback, const struct node_state *node,
                           size_t gpu_index) {
    struct network_stage *stage = loopback->stage;
    size_t count = node->end - node->first;
    for (size_t step = count / 2; step < count / 2 + count; step++) {
        size_t partner = node->first + (gpu_index - node->first + step) % count;
        if (partner == gpu_index || !is_unpaired(stage, partner))
            continue;
        add_pair(stage, gpu_index, partner, REACH_SAME_NIC);
        stage->is_retest |= loopback->tests[gpu_index].same_nic_count++ > 0;
        stage->tasks[partner].config.ports =
            port_list_from_nics(&loopback->tests[gpu_index].nic, 1);
        stage->tasks[partner].record_scope = RECORD_NOTHING;
        return true;
    }
    return false;
}

/* Returns whether the node has a pair in this round. */
static bool schedule_node(const struct loopback *loopback, size_t node_index) {
    struct network_stage *stage = loopback->stage;
    struct node_state node = get_node_state(loopback, node_index);
    bool has_pair = false;
    if (stage->allows_cross_rail && pair_different_ports(loopback, &node))
        return true;
    for (size_t gpu_index = node.first; gpu_index < node.end; gpu_index++)
        if (is_unpaired(stage, gpu_index) &&
            stage->survey->gpus[gpu_index].network.transport == NET_RDMA &&
            needs_same_nic_round(&node, &loopback->tests[gpu_index]))
            has_pair |= pair_same_port(loopback, &node, gpu_index);
    return has_pair;
}

/* ---- Rounds ---- */

static void update_test(const struct loopback *loopback, size_t gpu_index) {
    struct series *series = loopback->stage->survey->series[loopback->mode_index];
    struct port_test *test = &loopback->tests[gpu_index];
    struct round_result result =
        network_get_round(series, gpu_index, series->target_count - 1, series->size_count - 1);
    for (size_t size = 0; size < series->size_count; size++)
        series_set_aux(series, AUX_NIC, results_get_latest_index(series, gpu_index, size),
                       (float)loopback->nic_index);
    test->is_active &= result.status != STATUS_SKIPPED;
    if (result.reach == REACH_SAME_NIC) {
        test->same_nic_rate = fmaxf(test->same_nic_rate, fminf(result.medians[DIRECTION_SEND],
                                                               result.medians[DIRECTION_RECEIVE]));
        return;
    }
    size_t failure_count = (size_t)(test->attempt_count++ - test->success_count);
    if (result.status == STATUS_OK)
        test->success_count++;
    else
        test->failed_partners[failure_count % COUNT_OF(test->failed_partners)] = result.partner;
    for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++)
        test->best_rates[direction] = fmaxf(test->best_rates[direction], result.medians[direction]);
}

/* Returns false if no port of the current pass needs another round. */
static bool run_round(const struct loopback *loopback) {
    struct network_stage *stage = loopback->stage;
    bool has_pair = false;
    reset_round(loopback);
    for (size_t node = 0; node < stage->survey->node_count; node++)
        has_pair |= schedule_node(loopback, node);
    if (!has_pair || messages_get_stop_cause())
        return false;
    endpoints_connect_pairs(stage);
    results_measure_round(stage, loopback->mode_index);
    FOR_EACH_GPU (gpu_index, stage) {
        if (!endpoint_is_member(&stage->endpoints[gpu_index]))
            continue;
        if (stage->tasks[gpu_index].record_scope == RECORD_PATH)
            update_test(loopback, gpu_index);
        else
            results_discard_latest(stage, loopback->mode_index, gpu_index);
    }
    endpoints_disconnect(stage);
    return true;
}

static void explain_untested(const struct loopback *loopback) {
    struct network_stage *stage = loopback->stage;
    FOR_EACH_GPU (gpu_index, stage) {
        const struct network_path *path = &stage->survey->gpus[gpu_index].network;
        const char *reason = path->transport == NET_SOCKETS
                                 ? LOOPBACK_OVER_SOCKETS
                                 : "another GPU of the node uses the same NIC";
        if (stage->endpoints[gpu_index].state == ENDPOINT_IDLE && path->nic_count)
            results_explain_absence(
                stage, loopback->mode_index, gpu_index,
                (struct command_outcome){STATUS_SKIPPED, survey_add_reason(stage->survey, reason)});
    }
}

void loopback_measure_mode(struct network_stage *stage, size_t mode_index) {
    struct loopback loopback = {stage, mode_index, 0,
                                alloc_zeroed(stage->survey->gpu_count, sizeof *loopback.tests)};
    stage->buffers.size = 0;
    results_reserve_buffers(stage, MODE_WITHIN_NODE);
    discover_ports(&loopback);
    for (; loopback.nic_index < NICS_MAX && begin_pass(&loopback); loopback.nic_index++)
        while (run_round(&loopback))
            continue;
    if (!messages_get_stop_cause())
        explain_untested(&loopback);
    free(loopback.tests);
}
