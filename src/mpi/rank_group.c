/* Gather, broadcast, barrier and serialised execution, all through the group's root. */
#include "mpi/rank_group.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

void rank_group_add(struct rank_group *group, int rank) {
    group->ranks = alloc_resize(group->ranks, group->count + 1, sizeof rank);
    group->is_idle = alloc_resize(group->is_idle, group->count + 1, sizeof *group->is_idle);
    group->is_idle[group->count] = false;
    group->ranks[group->count] = rank;
    if (group->count++ || !group->is_root)
        messages_add_neighbour(rank);
}

void rank_group_free(struct rank_group *group) {
    free(group->ranks);
    free(group->is_idle);
}

bool rank_group_is_active(const struct rank_group *group, size_t member_index) {
    return !group->is_idle[member_index] && !messages_is_unresponsive(group->ranks[member_index]);
}

static bool is_running(const struct rank_group *group) {
    return !messages_get_stop_cause() && !messages_is_unresponsive(group->ranks[0]);
}

static void append_received(int rank, enum channel channel, struct packet *packet) {
    struct packet received = {};
    messages_receive(rank, channel, INFINITY, &received);
    packet_append(packet, received.bytes, received.size);
    packet_free(&received);
}

static void gather_packets(const struct rank_group *group, enum channel channel,
                           struct packet *packet) {
    if (!group->is_root)
        messages_send(group->ranks[0], channel, packet);
    for (size_t i = 1; i < group->count; i++)
        if (rank_group_is_active(group, i))
            append_received(group->ranks[i], channel, packet);
}

bool rank_group_gather(const struct rank_group *group, struct packet *packet) {
    gather_packets(group, CHANNEL_WORK, packet);
    return is_running(group);
}

void rank_group_gather_reports(const struct rank_group *group, struct packet *report) {
    gather_packets(group, CHANNEL_REPORT, report);
}

bool rank_group_broadcast(const struct rank_group *group, struct packet *packet) {
    if (!group->is_root) {
        packet_free(packet);
        messages_receive(group->ranks[0], CHANNEL_WORK, INFINITY, packet);
    }
    for (size_t i = 1; i < group->count && is_running(group); i++)
        if (rank_group_is_active(group, i))
            messages_send(group->ranks[i], CHANNEL_WORK, packet);
    return is_running(group);
}

static bool enter_barrier(const struct rank_group *group) {
    return rank_group_gather(group, &(struct packet){});
}

static bool exit_barrier(const struct rank_group *group) {
    struct packet packet = {};
    bool is_running_now = rank_group_broadcast(group, &packet);
    packet_free(&packet);
    return is_running_now;
}

bool rank_group_barrier(const struct rank_group *group) {
    return enter_barrier(group) && exit_barrier(group);
}

/* Receives each member's resource id, and returns its time slot. The caller frees the array. */
static size_t *assign_time_slots(const struct rank_group *group, int32_t root_resource_id) {
    size_t *time_slots = alloc_zeroed(group->count, sizeof *time_slots);
    int32_t *resource_ids = alloc_zeroed(group->count, sizeof *resource_ids);
    bool allows_concurrency = (resource_ids[0] = root_resource_id) >= 0;
    for (size_t i = 1; i < group->count; i++) {
        struct packet packet = {};
        if (rank_group_is_active(group, i))
            append_received(group->ranks[i], CHANNEL_WORK, &packet);
        if (packet_read(&packet, &resource_ids[i], sizeof *resource_ids))
            allows_concurrency &= resource_ids[i] >= 0;
        else
            resource_ids[i] = -1;
        packet_free(&packet);
    }
    for (size_t i = 1; i < group->count; i++)
        for (size_t previous = 0; previous < i; previous++)
            time_slots[i] += !allows_concurrency || resource_ids[previous] == resource_ids[i];
    free(resource_ids);
    return time_slots;
}

static void dispatch_time_slots(const struct rank_group *group, int32_t resource_id,
                                void (*task)(void *), void *context) {
    size_t *time_slots = assign_time_slots(group, resource_id);
    for (size_t time_slot = 0; time_slot < group->count && is_running(group); time_slot++) {
        for (size_t i = 1; i < group->count; i++)
            if (time_slots[i] == time_slot && rank_group_is_active(group, i))
                messages_send(group->ranks[i], CHANNEL_WORK, &(struct packet){});
        if (time_slot == 0)
            task(context);
        for (size_t i = 1; i < group->count; i++)
            if (time_slots[i] == time_slot && rank_group_is_active(group, i))
                append_received(group->ranks[i], CHANNEL_WORK, &(struct packet){});
    }
    free(time_slots);
}

bool rank_group_run_serially(const struct rank_group *group, int32_t resource_id,
                             void (*task)(void *), void *context) {
    if (group->is_root) {
        dispatch_time_slots(group, resource_id, task, context);
        return exit_barrier(group);
    }
    struct packet packet = {};
    packet_append(&packet, &resource_id, sizeof resource_id);
    bool is_scheduled = rank_group_gather(group, &packet) && exit_barrier(group);
    packet_free(&packet);
    if (!is_scheduled)
        return false;
    task(context);
    enter_barrier(group);
    return exit_barrier(group);
}
