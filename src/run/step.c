/* Runs a step on one rank: in sequential time slots, concurrently, or in pairs. */
#include "run/step.h"

#include <string.h>

#include "base/clock.h"
#include "run/pairings.h"
#include "run/report.h"
#include "run/soak_stage.h"

/* Seconds for the start time to reach every worker of a node. */
static constexpr double START_DELAY = 4e-3;

struct step_context {
    struct rank *rank;
    struct mailbox *mailbox;
    struct packet *report;
    bool is_selected;
};

static void run_command(const struct step_context *context, enum worker_command command) {
    if (context->is_selected)
        supervisor_run_command(&context->rank->supervisor, command);
}

static enum distance get_distance(const struct mailbox *mailbox, const struct numa_node *node) {
    const struct binding *binding = &mailbox->assignment.binding;
    if (!node->has_cpus)
        return DISTANCE_NO_CPUS;
    if (!mode_needs_gpu(&modes[mailbox->params.mode]) ||
        mask_contains(&binding->local_nodes, node->number))
        return DISTANCE_NEAR;
    if (binding->socket < 0 || node->socket < 0)
        return DISTANCE_UNKNOWN;
    return binding->socket == node->socket ? DISTANCE_SAME_SOCKET : DISTANCE_OTHER_SOCKET;
}

/* After a stop, other ranks may have ended their load early, so the samples are discarded. */
static void finish_measurement(struct step_context *context) {
    const struct measurement_params *params = &context->mailbox->params;
    run_command(context, WORKER_FINISH);
    if (!context->is_selected || messages_get_stop_cause())
        return;
    int target_id = params->partner;
    if (modes[params->mode].flags & MODE_NUMA) {
        const struct numa_node *node = &context->mailbox->assignment.numa.items[params->numa];
        target_id = node->number;
        context->mailbox->result.summary.aux_metrics[AUX_DISTANCE] =
            (float)get_distance(context->mailbox, node);
    }
    report_append_measurement(context->report, context->mailbox->record.slot, target_id,
                              &context->mailbox->result);
    enum status status = context->mailbox->result.summary.status;
    /* Faulty memory would also corrupt its peers' measurements. */
    if (modes[params->mode].path == PATH_DEVICE_MEMORY &&
        (status == STATUS_CORRUPT || status == STATUS_ERROR))
        context->rank->has_memory_fault = true;
}

static void take_samples(void *context) {
    run_command(context, WORKER_SAMPLE);
}

static void time_costs(void *context) {
    run_command(context, WORKER_MEASURE_COSTS);
}

static void run_all_stages(void *context) {
    run_command(context, WORKER_PREPARE);
    run_command(context, WORKER_SAMPLE);
    finish_measurement(context);
}

/* GPUs under different CPU sockets share no switch, root port, cache or memory, so their time slots
 * may overlap. Not so if the topology is incomplete, as in a virtual machine, or in a retest. */
static int32_t get_solo_group(const struct mailbox *mailbox) {
    bool is_topology_known = mailbox->record.path.is_complete == 1 &&
                             mailbox->record.remote_cpus == 0 &&
                             mailbox->record.remote_memory != 1 && !mailbox->params.retest;
    return is_topology_known ? mailbox->assignment.binding.socket : RANK_GROUP_EXCLUSIVE;
}

/* Filling and verification also use the link, so they run before and after all time slots. */
static void run_solo(struct step_context *context, int32_t group) {
    run_command(context, WORKER_PREPARE);
    if (rank_group_run_serially(&context->rank->world.node, group, take_samples, context))
        finish_measurement(context);
}

/* Each GPU starts with its own socket's NUMA nodes, so that those time slots overlap. A
 * cross-socket copy runs exclusively. */
static void run_numa(const struct step_context *all_rounds) {
    struct step_context context = *all_rounds;
    struct mailbox *mailbox = context.mailbox;
    const struct numa_nodes *nodes = &mailbox->assignment.numa;
    int32_t first = 0, socket = mailbox->assignment.binding.socket;
    while (first < nodes->count && nodes->items[first].socket != socket)
        first++;
    for (int32_t round = 0; round < nodes->count && !messages_get_stop_cause(); round++) {
        mailbox->params.numa = (first + round) % nodes->count;
        context.is_selected =
            all_rounds->is_selected && supervisor_has_worker(&context.rank->supervisor);
        run_solo(&context, nodes->items[mailbox->params.numa].socket == socket
                               ? get_solo_group(mailbox)
                               : RANK_GROUP_EXCLUSIVE);
    }
}

/* A barrier over the node or, if `is_job_wide`, the job. The ranks of a node then agree on a start
 * time by their common clock. Only node totals need START_DELAY, so pairs start immediately. */
static bool agree_on_start(struct step_context *context, bool is_job_wide, bool is_contended) {
    const struct world *world = &context->rank->world;
    struct packet packet = {};
    bool is_running = rank_group_gather(&world->node, &packet) &&
                      (!is_job_wide || !world->node.is_root || rank_group_barrier(&world->leaders));
    double start = clock_get_monotonic() + (is_job_wide && is_contended ? START_DELAY : 0);
    packet_append(&packet, &start, sizeof start);
    is_running = is_running && rank_group_broadcast(&world->node, &packet) &&
                 packet_read(&packet, &context->mailbox->start, sizeof start);
    packet_free(&packet);
    return is_running;
}

/* The load is sustained around the samples only if `is_contended`. */
static void run_concurrently(struct step_context *context, bool is_job_wide, bool is_contended) {
    run_command(context, WORKER_PREPARE);
    if (is_contended)
        run_command(context, WORKER_START_LOAD);
    if (!agree_on_start(context, is_job_wide, is_contended))
        return;
    run_command(context, WORKER_SAMPLE);
    if (rank_group_barrier(&context->rank->world.node))
        finish_measurement(context);
}

static void run_together(struct step_context *context) {
    context->mailbox->params.contender_count = context->mailbox->assignment.contender_count;
    run_concurrently(context, true, context->mailbox->params.contender_count > 1);
}

/* A worker that is lost while it accesses a peer may be faulty itself. After two such losses, the
 * peer is excluded. */
static void exclude_faulty_peers(struct peer_export exports[NODE_GPUS_MAX]) {
    int failure_counts[NODE_GPUS_MAX] = {};
    for (int slot = 0; slot < NODE_GPUS_MAX; slot++)
        if (exports[slot].has_failed_peer && ++failure_counts[exports[slot].failed_peer_slot] == 2)
            exports[exports[slot].failed_peer_slot].healthy = false;
}

/* Also a barrier. An unresponsive rank publishes no export, and so counts as faulty. */
static bool exchange_exports(struct step_context *context) {
    struct mailbox *mailbox = context->mailbox;
    const struct rank_group *node = &context->rank->world.node;
    struct packet packet = {};
    int32_t slot = mailbox->assignment.choice.slot;
    mailbox->export.healthy &=
        supervisor_has_worker(&context->rank->supervisor) && !context->rank->has_memory_fault;
    if (slot >= 0) {
        packet_append(&packet, &slot, sizeof slot);
        packet_append(&packet, &mailbox->export, sizeof mailbox->export);
    }
    bool is_running = rank_group_gather(node, &packet) && rank_group_broadcast(node, &packet);
    memset(mailbox->exports, 0, sizeof mailbox->exports);
    while (is_running && packet_read(&packet, &slot, sizeof slot))
        packet_read(&packet, &mailbox->exports[slot], sizeof mailbox->export);
    exclude_faulty_peers(mailbox->exports);
    packet_free(&packet);
    return is_running;
}

/* Disjoint pairs can share a switch, so all pairs of a round sustain their load until the round
 * ends. */
static void run_pairs(const struct step_context *all_rounds) {
    struct step_context context = *all_rounds;
    struct mailbox *mailbox = context.mailbox;
    int gpus = mailbox->assignment.gpu_count;
    for (int round = 0; round < pairings_count_rounds(gpus) && exchange_exports(&context);
         round++) {
        bool can_measure =
            all_rounds->is_selected && supervisor_has_worker(&context.rank->supervisor);
        mailbox->params.partner =
            can_measure ? pairings_get_partner(gpus, round, mailbox->assignment.choice.slot) : -1;
        context.is_selected = mailbox->params.partner >= 0;
        run_concurrently(&context, false, gpus >= 4);
        if (mailbox->params.partner >= 0 && !supervisor_has_worker(&context.rank->supervisor) &&
            mailbox->record.status != STATUS_UNMEASURED) {
            mailbox->export.has_failed_peer = true;
            mailbox->export.failed_peer_slot = mailbox->params.partner;
        }
    }
}

/* All samples are complete by now, and a profiler error or crash is not a GPU fault. Only a hang is
 * reported, since it may leave the GPU unusable. */
static void run_under_cupti(struct step_context *context, bool reads_counters) {
    struct mailbox *mailbox = context->mailbox;
    run_command(context, reads_counters ? WORKER_COUNT_MIGRATION : WORKER_MIGRATE);
    if (reads_counters && context->is_selected && !messages_get_stop_cause() &&
        mailbox->result.summary.status == STATUS_OK)
        report_append_measurement(context->report, mailbox->record.slot, -1, &mailbox->result);
    if (mailbox->record.status != STATUS_HUNG)
        memcpy(&mailbox->record, &context->rank->reported, sizeof mailbox->record);
}

/* The result is reported by the measurement's STEP_TOGETHER, unless the worker is lost now. */
static void start_background(struct step_context *context) {
    if (context->is_selected &&
        !supervisor_run_command(&context->rank->supervisor, WORKER_START_BACKGROUND))
        finish_measurement(context);
}

static void run_on_node(struct step_context *context, enum step_kind kind) {
    const struct rank_group *node = &context->rank->world.node;
    if (kind == STEP_OPEN || kind == STEP_EXPORT)
        run_command(context, kind == STEP_OPEN ? WORKER_OPEN : WORKER_EXPORT);
    else if (kind == STEP_READ_HEALTH)
        run_command(context, WORKER_READ_HEALTH);
    else if (kind == STEP_COSTS)
        rank_group_run_serially(node, RANK_GROUP_EXCLUSIVE, time_costs, context);
    else if (kind == STEP_BACKGROUND)
        start_background(context);
    else if (kind == STEP_NUMA)
        run_numa(context);
    else if (kind == STEP_PAIRS)
        run_pairs(context);
    else if (kind == STEP_MIGRATE || kind == STEP_COUNT_MIGRATION)
        run_under_cupti(context, kind == STEP_COUNT_MIGRATION);
    else if (modes[context->mailbox->params.mode].path != PATH_PEER_LINK)
        run_solo(context, get_solo_group(context->mailbox));
    else if (exchange_exports(context))
        rank_group_run_serially(node, RANK_GROUP_EXCLUSIVE, run_all_stages, context);
}

void step_run_on_rank(struct rank *rank, const struct step *step, struct packet *report) {
    struct mailbox *mailbox = rank->supervisor.mailbox;
    const struct rank_group *node = &rank->world.node;
    int slot = mailbox->assignment.choice.slot;
    struct step_context context = {rank, mailbox, report,
                                   slot >= 0 && step->is_selected[slot] &&
                                       supervisor_has_worker(&rank->supervisor)};
    mailbox->params = step->params;
    if (step->kind == STEP_TOGETHER)
        run_together(&context);
    else if (step->kind == STEP_SOAK && context.is_selected)
        soak_stage_run_step(rank, step, report);
    else if (step->kind != STEP_SOAK && memchr(step->is_selected, true, sizeof step->is_selected))
        run_on_node(&context, step->kind);
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it travels as these bytes */
    bool changed = memcmp(&rank->reported, &mailbox->record, sizeof mailbox->record) != 0;
    if (changed && slot >= 0 && !messages_get_stop_cause()) {
        memcpy(&rank->reported, &mailbox->record, sizeof mailbox->record);
        report_append_record(report, &mailbox->record);
    }
    rank_group_gather_reports(node, report);
    for (size_t i = 1; i < node->count; i++)
        if (messages_is_unresponsive(node->ranks[i]))
            report_append_unresponsive(report, node->ranks[i]);
}
