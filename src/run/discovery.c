/* Discovers a node's GPUs, and assigns a rank and CPUs to each. */
#include "run/discovery.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/string_util.h"
#include "placement/driver_inventory.h"
#include "placement/host_memory.h"
#include "placement/topology.h"
#include "run/report.h"

enum { VIEW_HEADER_BYTES = offsetof(struct gpu_view, list.gpus) };

struct discovery {
    struct rank *rank;
    hwloc_topology_t topology;
    size_t count;
    struct gpu_view *views; /* in the order of the node's ranks */
    struct mask allowed;
    struct gpu_selection *choices;
    struct gpu_record records[NODE_GPUS_MAX];
    struct binding bindings[NODE_GPUS_MAX];
    size_t record_count;
};

static void load_topology(void *context) {
    struct discovery *discovery = context;
    discovery->topology = topology_create();
    if (hwloc_topology_load(discovery->topology) != 0) {
        /* Without a topology, ranks keep all allowed CPUs. */
        hwloc_topology_destroy(discovery->topology);
        discovery->topology = nullptr;
        return;
    }
    topology_describe_cpu(discovery->topology, &discovery->rank->host);
}

static struct gpu_view *list_gpus(struct supervisor *supervisor, enum worker_command command) {
    struct mailbox *mailbox = supervisor->mailbox;
    if (!supervisor_run_command(supervisor, command)) {
        mailbox->view.status = (enum status)mailbox->record.status;
        STRING_COPY(mailbox->view.reason, mailbox->record.reason);
    }
    if (mailbox->view.status != STATUS_OK)
        mailbox->view.list.count = 0;
    return &mailbox->view;
}

/* One faulty GPU can make CUDA initialisation fail in every process that sees it. The standby
 * worker then retries with only the rank's GPU visible. */
static struct gpu_view *list_gpus_with_fallback(struct rank *rank) {
    struct gpu_view *first = list_gpus(&rank->supervisor, WORKER_LIST), *second = nullptr;
    if (first->status > STATUS_MISSING && supervisor_has_worker(&rank->standby))
        second = list_gpus(&rank->standby, WORKER_LIST_LOCAL);
    if (second && second->list.count) {
        struct supervisor failed = rank->supervisor;
        rank->supervisor = rank->standby;
        rank->standby = failed;
        second->status = first->status;
        STRING_COPY(second->reason, first->reason);
    }
    supervisor_close_socket(&rank->standby);
    messages_set_progress_counter(&rank->supervisor.mailbox->rank_progress);
    return &rank->supervisor.mailbox->view;
}

/* Whether the job's cgroup or CUDA_VISIBLE_DEVICES accounts for every GPU that the rank does not
 * see. */
static bool is_confined(const struct rank *rank, const struct gpu_view *view) {
    struct driver_inventory inventory = driver_inventory_count_gpus("");
    int visible_count = view->list.count;
    bool is_cgroup_limited = inventory.reachable < inventory.installed;
    if (view->status > STATUS_MISSING || (!visible_count && !inventory.installed))
        return false;
    /* A process sees one MIG slice. The expected count is known only if the user lists all slices.
     */
    if (visible_count && view->list.gpus[0].mig_profile[0])
        return is_cgroup_limited || !view->list.assigned_count || !rank->request->expect_gpus;
    if (inventory.installed && inventory.installed < view->expected)
        return false;
    return (is_cgroup_limited && visible_count >= inventory.reachable) ||
           (rank->has_visible_devices && visible_count >= view->list.assigned_count);
}

static void pack_view(struct rank *rank, struct packet *packet) {
    struct gpu_view *view = list_gpus_with_fallback(rank);
    view->rank = rank->world.rank;
    view->expected = rank->request->expect_gpus
                         ? (int)rank->request->expect_gpus
                         : environment_get_int("SLURM_GPUS_ON_NODE", view->list.assigned_count);
    view->confined = is_confined(rank, view);
    struct mask allowed = binding_get_allowed_cpus();
    packet_append(packet, view,
                  VIEW_HEADER_BYTES + (size_t)view->list.count * sizeof(struct gpu_identity));
    packet_append(packet, &allowed, sizeof allowed);
}

static void unpack_views(struct discovery *discovery, struct packet *packet) {
    struct mask allowed = {};
    discovery->views = alloc_zeroed(discovery->rank->world.node.count, sizeof *discovery->views);
    for (struct gpu_view *next = discovery->views; packet_read(packet, next, VIEW_HEADER_BYTES);
         next++) {
        packet_read(packet, next->list.gpus, (size_t)next->list.count * sizeof *next->list.gpus);
        packet_read(packet, &allowed, sizeof allowed);
        for (size_t word = 0; word < MASK_WORDS; word++)
            discovery->allowed.words[word] |= allowed.words[word];
        discovery->count++;
    }
}

/* Whether the job's settings hide some of the node's GPUs, which is then no fault of the node. */
static bool is_partial_allocation(const struct discovery *discovery,
                                  struct driver_inventory driver) {
    const struct rank *rank = discovery->rank;
    const struct gpu_record *records = discovery->records;
    bool is_restricted = driver.reachable < driver.installed || rank->has_visible_devices ||
                         environment_get_int("SLURM_GPUS_ON_NODE", 0) > 0;
    /* The driver's count does not include MIG slices, and is unknown under WSL. */
    if (*records[0].mig_profile || !driver.installed)
        return is_restricted && *records[0].uuid && !rank->request->expect_gpus;
    int32_t gpu_count = 0;
    for (size_t i = 0; i < discovery->record_count; i++)
        gpu_count += !i || !*records[i].uuid || strcmp(records[i].uuid, records[i - 1].uuid) != 0;
    return is_restricted && gpu_count < driver.installed;
}

static void assign_and_bind(struct discovery *discovery) {
    const struct host *host = &discovery->rank->host;
    discovery->choices = alloc_zeroed(discovery->count, sizeof *discovery->choices);
    bool allow_sharing = discovery->rank->request->share_gpus && !discovery->rank->world.can_spawn;
    discovery->record_count = assignment_match_gpus(
        discovery->views, discovery->count, allow_sharing, discovery->records, discovery->choices);
    struct driver_inventory driver = driver_inventory_count_gpus("");
    bool is_partial = is_partial_allocation(discovery, driver);
    for (size_t i = 0; i < discovery->record_count; i++) {
        discovery->records[i].is_partial_allocation = is_partial;
        discovery->records[i].installed_gpu_count = is_partial ? driver.installed : 0;
        STRING_COPY(discovery->records[i].node, host->name);
        STRING_COPY(discovery->records[i].cpu_model, host->cpu_model);
        discovery->records[i].cpu_cache_bytes = host->cpu_cache_bytes;
        discovery->bindings[i] =
            (struct binding){.cpus = discovery->allowed, .memory_node = -1, .socket = -1};
    }
    if (discovery->topology)
        topology_plan_bindings(discovery->topology, &discovery->allowed, discovery->records,
                               discovery->record_count, discovery->bindings);
}

static void list_numa_nodes(struct discovery *discovery, struct numa_nodes *nodes) {
    if (discovery->topology)
        topology_list_numa_nodes(discovery->topology, &discovery->allowed, nodes);
    for (struct gpu_record *record = discovery->records;
         record < discovery->records + discovery->record_count; record++)
        for (record->numa_count = 0; record->numa_count < nodes->count; record->numa_count++)
            record->numa_nodes[record->numa_count] =
                (int16_t)nodes->items[record->numa_count].number;
}

/* Sends each rank its assignment, and stores the leader's in `leader_packet`. */
static void send_assignments(struct discovery *discovery, struct packet *leader_packet) {
    struct rank_group *node = &discovery->rank->world.node;
    struct assignment common = {};
    for (size_t i = 0; i < discovery->record_count; i++) {
        common.gpu_count += discovery->records[i].uuid[0] != '\0';
        common.contender_count += discovery->records[i].rank >= 0;
    }
    common.host_budget =
        host_memory_get_budget(host_memory_get_available(""),
                               common.contender_count ? (unsigned)common.contender_count : 1);
    list_numa_nodes(discovery, &common.numa);
    for (size_t i = 0, member = 0; i < discovery->count; i++) {
        struct packet packet = {};
        struct assignment assignment = common;
        assignment.choice = discovery->choices[i];
        size_t gpu_index = assignment.choice.slot < 0 ? 0 : (size_t)assignment.choice.slot;
        assignment.binding = discovery->bindings[gpu_index];
        packet_append(i ? &packet : leader_packet, &assignment, sizeof assignment);
        packet_append(i ? &packet : leader_packet, &discovery->records[gpu_index],
                      sizeof discovery->records[gpu_index]);
        while (node->ranks[member] != discovery->views[i].rank)
            member++;
        node->is_idle[member] = i && assignment.choice.slot < 0;
        if (i)
            messages_send(node->ranks[member], CHANNEL_WORK, &packet);
        packet_free(&packet);
    }
}

/* Records a CUDA initialisation failure even if the job was stopped, since a hang may have
 * exhausted its time limit. */
static void record_leader_fault(struct discovery *discovery) {
    const struct gpu_view *view = &discovery->rank->supervisor.mailbox->view;
    if (view->status <= STATUS_MISSING)
        return;
    struct gpu_record *record = &discovery->records[discovery->record_count++];
    *record = gpu_record_make_unknown();
    record->status = view->status;
    STRING_COPY(record->node, discovery->rank->host.name);
    STRING_COPY(record->reason, view->reason);
}

static bool run_leader(struct rank *rank, struct packet *leader_packet, struct packet *report) {
    struct discovery *discovery = alloc_zeroed(1, sizeof *discovery);
    struct packet views = {};
    discovery->rank = rank;
    world_spawn_ranks(&rank->world, rank->estimated_gpu_count);
    /* Overlaps with CUDA initialisation in the workers. */
    messages_run_blocking_task(load_topology, discovery);
    pack_view(rank, &views);
    if (!messages_get_stop_cause())
        world_spawn_ranks(&rank->world, rank->supervisor.mailbox->view.list.count);
    bool is_running = rank_group_gather(&rank->world.node, &views);
    if (is_running) {
        unpack_views(discovery, &views);
        assign_and_bind(discovery);
        send_assignments(discovery, leader_packet);
    } else {
        record_leader_fault(discovery);
    }
    for (size_t i = 0; i < discovery->record_count; i++)
        report_append_record(report, &discovery->records[i]);
    if (discovery->topology)
        hwloc_topology_destroy(discovery->topology);
    packet_free(&views);
    free(discovery->views);
    free(discovery->choices);
    free(discovery);
    return is_running;
}

bool discovery_assign_gpus(struct rank *rank, struct packet *report) {
    struct rank_group *node = &rank->world.node;
    struct packet packet = {};
    if (!node->is_root)
        pack_view(rank, &packet);
    bool is_running = node->is_root
                          ? run_leader(rank, &packet, report)
                          : rank_group_gather(node, &packet) && rank_group_broadcast(node, &packet);
    struct mailbox *mailbox = rank->supervisor.mailbox;
    if (is_running) {
        packet_read(&packet, &mailbox->assignment, sizeof mailbox->assignment);
        packet_read(&packet, &mailbox->record, sizeof mailbox->record);
        memcpy(&rank->reported, &mailbox->record, sizeof mailbox->record);
    }
    if (!is_running || mailbox->assignment.choice.slot < 0)
        supervisor_close_socket(&rank->supervisor);
    packet_free(&packet);
    return is_running;
}
