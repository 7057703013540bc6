/* Sends commands to the endpoints and applies the state transitions of endpoints.h. */
#include "run/network/endpoints.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

/* ---- Commands ---- */

struct reply_context {
    struct network_stage *stage;
    struct sample_handler handler;
};

static void record_setup(struct network_stage *stage, struct attachment attachment) {
    struct nccl_setup setup = {};
    memcpy(&setup, attachment.bytes, attachment.size);
    if (!*setup.version || *survey_get_attribute(stage->survey, "nccl_version"))
        return;
    survey_set_attribute(stage->survey, "nccl_version", setup.version);
    survey_set_attribute(stage->survey, "nccl_settings", setup.settings);
    stage->allows_cross_rail = !strstr(setup.settings, "NCCL_CROSS_NIC=0");
}

static void record_offered_ports(struct string_table *ports, struct attachment attachment) {
    char *names = string_format("%.*s", (int)attachment.size, (const char *)attachment.bytes),
         *remaining = names;
    while (remaining)
        string_table_add(ports, strsep(&remaining, ","));
    free(names);
}

static void handle_reply(void *reply_context, size_t gpu_index, struct attachment attachment) {
    const struct reply_context *context = reply_context;
    struct network_stage *stage = context->stage;
    const struct measurement_result *result = stage->dispatcher.collector->scratch;
    struct endpoint *endpoint = &stage->endpoints[gpu_index];
    struct network_task *task = &stage->tasks[gpu_index];
    endpoint->reply = (struct command_outcome){
        result->summary.status, survey_add_reason(stage->survey, result->reason.message)};
    endpoint->uses_nvlink = result->summary.aux_metrics[AUX_REACH] == REACH_NVLINK;
    endpoint->multicast = (enum multicast)fmaxf(result->summary.aux_metrics[AUX_MULTICAST], 0);
    if (task->command == NETWORK_MEASURE && endpoint->reply.status == STATUS_OK)
        context->handler.store(context->handler.context, gpu_index);
    if (!attachment.size)
        return;
    if (task->command == NETWORK_START)
        record_setup(stage, attachment);
    else if (task->command == NETWORK_CREATE_ID)
        memcpy(&task->id, attachment.bytes, attachment.size);
    else if (task->command == NETWORK_CONNECT)
        record_offered_ports(&stage->offered_ports[stage->survey->gpus[gpu_index].node_index],
                             attachment);
}

void endpoints_run_command(struct network_stage *stage, enum network_command command,
                           struct measurement_params params, struct sample_handler handler) {
    struct command_outcome no_reply = {STATUS_LOST,
                                       survey_add_reason(stage->survey, "its rank did not reply")};
    FOR_EACH_GPU (gpu_index, stage)
        if (stage->is_selected[gpu_index]) {
            stage->tasks[gpu_index].command = command;
            stage->endpoints[gpu_index].reply = no_reply;
        }
    params.partner = -1;
    params.contender_count = 1;
    stage->dispatcher.run(
        stage->dispatcher.context, (struct step){.kind = STEP_NETWORK, .params = params},
        stage->is_selected, stage->tasks, sizeof *stage->tasks,
        (struct step_destination){.take = handle_reply,
                                  .context = &(struct reply_context){stage, handler}});
}

static void run_control_command(struct network_stage *stage, enum network_command command,
                                uint64_t size) {
    struct measurement_params params = stage->buffers;
    params.size = size;
    endpoints_run_command(stage, command, params, (struct sample_handler){});
}

/* ---- Failures ---- */

static bool is_local_fault(enum status status) {
    return status != STATUS_OK && status != STATUS_UNREACHABLE && status != STATUS_SKIPPED;
}

/* The reply with the highest precedence explains a communicator's failure. */
static int get_precedence(enum status status) {
    return (status != STATUS_OK) + (status != STATUS_OK && status != STATUS_SKIPPED) +
           is_local_fault(status) + (is_local_fault(status) && status != STATUS_CORRUPT);
}

struct communicator_summary {
    struct command_outcome worst;
    bool is_broken;
    enum multicast multicast;
};

static void apply_summary(struct survey *survey, struct endpoint *endpoint,
                          const struct communicator_summary *summary) {
    enum status status = endpoint->reply.status;
    if (!is_local_fault(status) && is_local_fault(summary->worst.status))
        endpoint->failure = (struct command_outcome){
            STATUS_LOST, survey_add_reason(survey, "a partner had a fault")};
    else
        endpoint->failure = status == STATUS_OK ? summary->worst : endpoint->reply;
    endpoint->multicast = summary->multicast;
    if (is_local_fault(status) && network_breaks_communicator(status))
        endpoint->state = ENDPOINT_FAULTY;
    else if (summary->is_broken)
        endpoint->state = ENDPOINT_BROKEN;
}

void endpoints_propagate_replies(struct network_stage *stage) {
    struct communicator_summary *summaries =
        alloc_zeroed(stage->survey->gpu_count, sizeof *summaries);
    FOR_EACH_GPU (gpu_index, stage) {
        const struct endpoint *endpoint = &stage->endpoints[gpu_index];
        struct communicator_summary *summary = &summaries[endpoint->root];
        if (!stage->is_selected[gpu_index])
            continue;
        if (get_precedence(endpoint->reply.status) > get_precedence(summary->worst.status))
            summary->worst = endpoint->reply;
        if (endpoint->multicast > summary->multicast)
            summary->multicast = endpoint->multicast;
        summary->is_broken |= network_breaks_communicator(endpoint->reply.status);
    }
    FOR_EACH_GPU (gpu_index, stage)
        if (stage->is_selected[gpu_index])
            apply_summary(stage->survey, &stage->endpoints[gpu_index],
                          &summaries[stage->endpoints[gpu_index].root]);
    free(summaries);
}

/* ---- Workers ---- */

static bool are_configs_equal(const struct nccl_config *first, const struct nccl_config *second) {
    return first->purpose == second->purpose && first->disables_mnnvl == second->disables_mnnvl &&
           first->disables_nvls == second->disables_nvls &&
           first->uses_sockets == second->uses_sockets &&
           strcmp(first->ports.names, second->ports.names) == 0;
}

void endpoints_start_workers(struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage) {
        const struct endpoint *endpoint = &stage->endpoints[gpu_index];
        stage->is_selected[gpu_index] &=
            !endpoint->has_worker ||
            !are_configs_equal(&endpoint->worker_config, &stage->tasks[gpu_index].config);
    }
    run_control_command(stage, NETWORK_START, stage->buffers.size);
    FOR_EACH_GPU (gpu_index, stage) {
        struct endpoint *endpoint = &stage->endpoints[gpu_index];
        if (!stage->is_selected[gpu_index])
            continue;
        endpoint->has_worker = true;
        endpoint->worker_config = stage->tasks[gpu_index].config;
        if (endpoint->reply.status != STATUS_OK) {
            endpoint->state = ENDPOINT_EXCLUDED;
            endpoint->exclusion = endpoint->reply;
        }
    }
}

/* ---- Communicators ---- */

void endpoints_connect(struct network_stage *stage) {
    int32_t *rank_counts = alloc_zeroed(stage->survey->gpu_count, sizeof *rank_counts);
    FOR_EACH_GPU (gpu_index, stage) {
        struct endpoint *endpoint = &stage->endpoints[gpu_index];
        if (!stage->is_selected[gpu_index])
            continue;
        endpoint->state = ENDPOINT_CONNECTED;
        stage->tasks[gpu_index].params.rank = rank_counts[endpoint->root]++;
        stage->is_selected[gpu_index] = endpoint->root == gpu_index;
    }
    run_control_command(stage, NETWORK_CREATE_ID, 0);
    FOR_EACH_GPU (gpu_index, stage) {
        size_t root = stage->endpoints[gpu_index].root;
        stage->is_selected[gpu_index] = endpoint_is_member(&stage->endpoints[gpu_index]) &&
                                        stage->endpoints[root].reply.status == STATUS_OK;
        stage->tasks[gpu_index].id = stage->tasks[root].id;
        stage->tasks[gpu_index].params.rank_count = rank_counts[root];
    }
    free(rank_counts);
    run_control_command(stage, NETWORK_CONNECT, 0);
    FOR_EACH_GPU (gpu_index, stage)
        stage->is_selected[gpu_index] = endpoint_is_member(&stage->endpoints[gpu_index]);
    endpoints_propagate_replies(stage);
}

static void select_idle_pairs(struct network_stage *stage) {
    int32_t *partners = stage->round.partners;
    FOR_EACH_GPU (gpu_index, stage) {
        int32_t partner = partners[gpu_index];
        stage->is_selected[gpu_index] = partner >= 0 &&
                                        stage->endpoints[gpu_index].state == ENDPOINT_IDLE &&
                                        stage->endpoints[partner].state == ENDPOINT_IDLE;
        if (!stage->is_selected[gpu_index])
            partners[gpu_index] = -1;
        else
            stage->endpoints[gpu_index].root =
                (size_t)partner < gpu_index ? (size_t)partner : gpu_index;
    }
}

void endpoints_connect_pairs(struct network_stage *stage) {
    select_idle_pairs(stage);
    endpoints_start_workers(stage);
    select_idle_pairs(stage);
    endpoints_connect(stage);
}

static bool has_port_down(const struct gpu_record *gpu) {
    for (int i = 0; i < gpu->network.nic_count; i++)
        if (gpu->network.nics[i].up == 0)
            return true;
    return false;
}

void endpoints_disconnect(struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage) {
        const struct endpoint *endpoint = &stage->endpoints[gpu_index];
        stage->is_selected[gpu_index] = endpoint_is_member(endpoint);
        stage->tasks[gpu_index].needs_restart = endpoint->state != ENDPOINT_CONNECTED;
        /* A restart keeps the configuration, as `worker_config` assumes. */
        if (stage->is_selected[gpu_index])
            stage->tasks[gpu_index].config = endpoint->worker_config;
    }
    run_control_command(stage, NETWORK_DISCONNECT, stage->buffers.size);
    FOR_EACH_GPU (gpu_index, stage) {
        struct endpoint *endpoint = &stage->endpoints[gpu_index];
        const struct gpu_record *gpu = &stage->survey->gpus[gpu_index];
        endpoint->failure = (struct command_outcome){};
        if (gpu->status != STATUS_OK || endpoint->state == ENDPOINT_FAULTY ||
            (endpoint_is_member(endpoint) && endpoint->reply.status != STATUS_OK))
            endpoint->state = ENDPOINT_EXCLUDED;
        else if (endpoint_is_member(endpoint))
            endpoint->state = has_port_down(gpu) ? ENDPOINT_LINK_DOWN : ENDPOINT_IDLE;
    }
}
