/* The step loop of a rank, and the end-of-survey handshake. */
#include "run/rank_loop.h"

#include <math.h>

#include "run/discovery.h"
#include "run/network_step.h"
#include "run/report.h"
#include "run/step.h"

/* mpirun allows 1 s between SIGTERM and SIGKILL; rank 0's grace period is slightly longer than
 * this. */
static constexpr double REPLY_GRACE_SECONDS = 0.45;
static constexpr double SPARE_POLL_SECONDS = 0.02;

static void send_closing(const struct rank_group *group, const struct packet *packet) {
    for (size_t i = 1; i < group->count; i++)
        messages_send(group->ranks[i], CHANNEL_CLOSING, packet);
}

void rank_find_unresponsive(struct rank *rank, struct packet *report) {
    const struct rank_group *node = &rank->world.node;
    supervisor_close_socket(&rank->supervisor);
    for (size_t i = 1; i < node->count; i++) {
        struct packet reply = {};
        if (node->is_idle[i])
            messages_send(node->ranks[i], CHANNEL_WORK, &reply);
        if (!messages_receive(node->ranks[i], CHANNEL_CLOSING, REPLY_GRACE_SECONDS, &reply))
            report_append_unresponsive(report, node->ranks[i]);
        packet_free(&reply);
    }
}

void rank_broadcast_end(struct rank *rank) {
    struct packet packet = {};
    packet_append(&packet, &rank->all_responsive, sizeof rank->all_responsive);
    send_closing(&rank->world.leaders, &packet);
    send_closing(&rank->world.node, &packet);
    packet_free(&packet);
}

/* A launcher may abort the job when any rank exits, so all ranks wait until rank 0 has saved. */
static void await_release(struct rank *rank) {
    struct packet packet = {};
    rank_find_unresponsive(rank, &packet);
    messages_send(rank_get_parent(&rank->world), CHANNEL_CLOSING, &packet);
    packet_free(&packet);
    rank->all_responsive = false;
    messages_receive(rank_get_parent(&rank->world), CHANNEL_CLOSING, INFINITY, &packet);
    packet_read(&packet, &rank->all_responsive, sizeof rank->all_responsive);
    packet_free(&packet);
    rank_broadcast_end(rank);
}

bool rank_run_step(struct rank *rank, struct packet *message, struct packet *report) {
    struct step step;
    if (!packet_read(message, &step, sizeof step))
        return false;
    if (step.kind == STEP_NETWORK)
        network_step_run(rank, &step, message, report);
    else
        step_run_on_rank(rank, &step, report);
    return true;
}

void rank_serve_steps(struct rank *rank) {
    struct world *world = &rank->world;
    struct packet packet = {};
    bool is_running = discovery_assign_gpus(rank, &packet);
    if (is_running && !world->node.is_root && rank->supervisor.mailbox->assignment.choice.slot < 0)
        messages_set_poll_interval(SPARE_POLL_SECONDS);
    while (is_running) {
        if (world->node.is_root)
            messages_send(0, CHANNEL_REPORT, &packet);
        packet_free(&packet);
        /* An empty message ends the loop. */
        struct packet message = {};
        is_running = messages_receive(rank_get_parent(world), CHANNEL_WORK, INFINITY, &message) &&
                     (!world->node.is_root || rank_group_broadcast(&world->node, &message)) &&
                     rank_run_step(rank, &message, &packet);
        packet_free(&message);
    }
    packet_free(&packet);
    await_release(rank);
}
