/* Selects the endpoints, and runs the loopback, the pairs and the collectives in that order. */
#include "run/network_stage.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "mpi/messages.h"
#include "run/network/collectives.h"
#include "run/network/loopback.h"
#include "run/network/pairs.h"
#include "run/network/ports.h"
#include "run/network/results.h"

/* Returns why NCCL cannot use the GPU, or nullptr. */
static const char *find_unsupported_reason(const struct survey *survey, size_t gpu_index) {
    const struct gpu_record *gpu = &survey->gpus[gpu_index];
    if (*gpu->mig_profile)
        return "NCCL does not support MIG";
    /* NCCL accepts several ranks on one GPU if their host ids differ. */
    for (const struct gpu_record *other = gpu;
         !getenv("NCCL_HOSTID") && other-- > survey->gpus && other->node_index == gpu->node_index;)
        if (strcmp(other->uuid, gpu->uuid) == 0)
            return "NCCL supports only one rank on a GPU";
    return nullptr;
}

static void initialise_endpoints(struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage) {
        const struct gpu_record *gpu = &stage->survey->gpus[gpu_index];
        const char *reason = find_unsupported_reason(stage->survey, gpu_index);
        if (gpu->rank < 0 || gpu->status != STATUS_OK)
            continue;
        if (reason)
            stage->endpoints[gpu_index].exclusion =
                (struct command_outcome){STATUS_SKIPPED, survey_add_reason(stage->survey, reason)};
        else
            stage->endpoints[gpu_index].state = ENDPOINT_IDLE;
    }
}

static bool spans_nodes(const struct network_stage *stage) {
    int32_t node = -1;
    FOR_EACH_GPU (gpu_index, stage) {
        if (stage->endpoints[gpu_index].state != ENDPOINT_IDLE)
            continue;
        if (node >= 0 && node != stage->survey->gpus[gpu_index].node_index)
            return true;
        node = stage->survey->gpus[gpu_index].node_index;
    }
    return false;
}

static struct command_outcome describe_absence(const struct network_stage *stage, size_t mode_index,
                                               size_t gpu_index) {
    const struct endpoint *endpoint = &stage->endpoints[gpu_index];
    bool is_within_node = stage->plan->modes[mode_index].mode->flags & MODE_WITHIN_NODE;
    struct survey *survey = stage->survey;
    if (!is_within_node && survey->node_count == 1)
        return (struct command_outcome){STATUS_SKIPPED,
                                        survey_add_reason(survey, "the job has one node")};
    if (endpoint->exclusion.status != STATUS_OK)
        return endpoint->exclusion;
    if (endpoint->state < ENDPOINT_IDLE ||
        (!is_within_node && collectives_has_failed_last_pair(stage, gpu_index)))
        return (struct command_outcome){
            STATUS_LOST, survey_add_reason(survey, "it was excluded after an earlier failure")};
    return (struct command_outcome){
        STATUS_SKIPPED,
        survey_add_reason(survey, is_within_node ? "no other GPU of the node is measured"
                                                 : "no other node has a working GPU with the same "
                                                   "network transport")};
}

static void explain_absences(struct network_stage *stage) {
    for (size_t mode_index = plan_count_node_modes(stage->plan); mode_index < stage->plan->count;
         mode_index++)
        FOR_EACH_GPU (gpu_index, stage)
            results_explain_absence(stage, mode_index, gpu_index,
                                    describe_absence(stage, mode_index, gpu_index));
}

static void free_stage(struct network_stage *stage) {
    for (size_t node = 0; node < stage->survey->node_count; node++)
        string_table_free(&stage->offered_ports[node]);
    void *arrays[] = {stage->endpoints,      stage->tasks,         stage->is_selected,
                      stage->round.partners, stage->round.reaches, stage->offered_ports};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}

void network_stage_run(struct step_dispatcher dispatcher) {
    struct survey *survey = dispatcher.collector->survey;
    struct network_stage stage = {
        .dispatcher = dispatcher,
        .survey = survey,
        .plan = &dispatcher.collector->plan,
        .endpoints = alloc_zeroed(survey->gpu_count, sizeof *stage.endpoints),
        .tasks = alloc_zeroed(survey->gpu_count, sizeof *stage.tasks),
        .is_selected = alloc_zeroed(survey->gpu_count, sizeof *stage.is_selected),
        .round = {.partners = alloc_zeroed(survey->gpu_count, sizeof *stage.round.partners),
                  .reaches = alloc_zeroed(survey->gpu_count, sizeof *stage.round.reaches)},
        .offered_ports = alloc_zeroed(survey->node_count, sizeof *stage.offered_ports),
        .allows_cross_rail = true,
        .key = (uint32_t)clock_get_realtime(),
        .max_gpus_per_nic = 1};
    initialise_endpoints(&stage);
    FOR_EACH_MODE (mode_index, &stage, MODE_WITHIN_NODE)
        loopback_measure_mode(&stage, mode_index);
    if (results_find_mode(&stage, 0) != SIZE_MAX && spans_nodes(&stage))
        pairs_measure_modes(&stage);
    collectives_measure_modes(&stage);
    if (!messages_get_stop_cause())
        explain_absences(&stage);
    ports_record_unused(&stage);
    free_stage(&stage);
}
