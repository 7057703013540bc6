/* Executes a task of the network stage through the rank's NCCL worker, and builds the reply. */
#include "run/network_step.h"

#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_table.h"
#include "base/string_util.h"
#include "gpu/system.h"
#include "model/limits.h"
#include "run/network/port_list.h"
#include "run/network/supervisor.h"
#include "run/report.h"

static struct measurement_result *get_result(const struct network_supervisor *supervisor) {
    return &supervisor->mailbox->base.result;
}

static struct network_path *get_path(const struct network_supervisor *supervisor) {
    return &supervisor->mailbox->base.record.network;
}

/* Preserves the result of the previous command. */
static void read_nics(struct network_supervisor *supervisor) {
    struct measurement_result *result = get_result(supervisor);
    struct measurement_summary summary = result->summary;
    struct error reason = result->reason;
    network_supervisor_run_command(supervisor, NETWORK_READ_NICS, 0);
    result->summary = summary;
    result->reason = reason;
}

static void restart_worker(struct network_supervisor *supervisor, uint64_t buffer_size) {
    struct error err;
    if (!network_supervisor_spawn_worker(supervisor)) {
        error_set(&err, "cannot start the NCCL worker process: %s", strerror(errno));
        measurement_abort_result(get_result(supervisor), STATUS_UNMEASURED, err.message);
        return;
    }
    enum status status = network_supervisor_run_command(supervisor, NETWORK_START, buffer_size);
    /* The GPU has just passed other modes, and its previous worker may still be blocking it. */
    if (status == STATUS_HUNG || status == STATUS_CRASHED)
        get_result(supervisor)->summary.status = STATUS_UNMEASURED;
    if (status != STATUS_SKIPPED)
        read_nics(supervisor);
}

/* The caller frees the table. */
static struct string_table list_offered_ports(const struct network_supervisor *supervisor) {
    struct string_table ports = {};
    nccl_log_list_ports(&supervisor->log, &ports);
    return ports;
}

/* A network plugin that has none of the known device filters still offers all its ports. */
static bool is_port_filter_ignored(const struct network_supervisor *supervisor) {
    const struct port_list *filter = &supervisor->mailbox->task.config.ports;
    struct string_table ports = list_offered_ports(supervisor);
    bool is_ignored = false;
    for (size_t i = 0; *filter->names && i < ports.count; i++)
        is_ignored |= !port_list_contains(filter, ports.strings[i]);
    string_table_free(&ports);
    return is_ignored;
}

static void connect_communicator(struct network_supervisor *supervisor) {
    const struct network_task *task = &supervisor->mailbox->task;
    struct network_path *path = get_path(supervisor);
    int32_t previous_count = path->nic_count;
    supervisor->communicator = (struct communicator_log){};
    enum status status = network_supervisor_run_command(supervisor, NETWORK_CONNECT, 0);
    if (status != STATUS_OK && task->record_scope == RECORD_PATH)
        nccl_log_assume_only_device(&supervisor->log, path);
    /* The error counters of a new NIC need their initial values before any traffic. */
    if (path->nic_count > previous_count)
        read_nics(supervisor);
}

/* Returns the bytes that a network interface has transmitted, or 0 if that is unknown. */
static uint64_t read_transmitted_bytes(const char *interface) {
    char *path = string_format("/sys/class/net/%s/statistics/tx_bytes", interface), line[32];
    system_read_line(path, line, sizeof line);
    free(path);
    return strtoull(line, nullptr, 10);
}

/* A loopback result is valid only if the data went through the intended port. The kernel normally
 * routes between two local addresses without using an interface. */
static void measure_loopback(struct network_supervisor *supervisor,
                             const struct measurement_params *params) {
    const struct network_params *network = &supervisor->mailbox->task.params;
    const struct network_path *path = get_path(supervisor);
    uint64_t initial_bytes = read_transmitted_bytes(path->nics->name);
    if (network_supervisor_run_command(supervisor, NETWORK_MEASURE, params->size) != STATUS_OK)
        return;
    if (is_port_filter_ignored(supervisor))
        measurement_abort_result(get_result(supervisor), STATUS_SKIPPED,
                                 "NCCL's network plugin cannot be restricted to one port");
    else if (path->transport == NET_SOCKETS && network->rank == network->sender &&
             read_transmitted_bytes(path->nics->name) - initial_bytes <
                 params->size * params->samples / 2)
        measurement_abort_result(get_result(supervisor), STATUS_SKIPPED, LOOPBACK_OVER_SOCKETS);
}

static void assign_ports(const struct network_supervisor *supervisor) {
    struct network_mailbox *mailbox = supervisor->mailbox;
    struct network_path *path = get_path(supervisor);
    int32_t kept_count = 0;
    for (int32_t i = 0; i < path->nic_count; i++)
        if (port_list_contains(&mailbox->task.config.ports, path->nics[i].name)) {
            mailbox->initial_counters[kept_count] = mailbox->initial_counters[i];
            path->nics[kept_count++] = path->nics[i];
        }
    for (; path->nic_count > kept_count; path->nic_count--) {
        mailbox->initial_counters[path->nic_count - 1] = (struct nic_counters){};
        path->nics[path->nic_count - 1] = gpu_record_make_unknown().network.nics[0];
    }
    measurement_reset_result(get_result(supervisor));
}

static void run_task(struct network_supervisor *supervisor, const struct network_task *task,
                     const struct measurement_params *params) {
    if (task->command == NETWORK_START ||
        (task->command == NETWORK_DISCONNECT &&
         (task->needs_restart ||
          network_supervisor_run_command(supervisor, NETWORK_DISCONNECT, 0) != STATUS_OK)))
        restart_worker(supervisor, params->size);
    else if (task->command == NETWORK_DISCONNECT)
        read_nics(supervisor);
    else if (task->command == NETWORK_CONNECT)
        connect_communicator(supervisor);
    else if (task->command == NETWORK_ASSIGN_PORTS)
        assign_ports(supervisor);
    else if (task->command == NETWORK_MEASURE && task->config.purpose == NCCL_FOR_LOOPBACK)
        measure_loopback(supervisor, params);
    else
        network_supervisor_run_command(supervisor, task->command, params->size);
}

/* Adds the links that the communicator has used so far to the result. */
static void describe_communicator(const struct network_supervisor *supervisor) {
    const struct communicator_log *log = &supervisor->communicator;
    float *aux_metrics = get_result(supervisor)->summary.aux_metrics;
    if (supervisor->mailbox->task.config.purpose != NCCL_FOR_COLLECTIVES) {
        if (log->has_direct_connection || log->has_imex_error)
            aux_metrics[AUX_REACH] = REACH_NVLINK;
        return;
    }
    bool has_nvlink = limits_get_nvlink_rate(&supervisor->mailbox->base.record) > 0;
    aux_metrics[AUX_MULTICAST] = (float)log->multicast;
    enum link link = log->has_staged_connection    ? LINK_NONE
                     : !log->has_direct_connection ? LINK_UNKNOWN
                     : has_nvlink                  ? LINK_NVLINK
                                                   : LINK_PCIE;
    aux_metrics[AUX_LINK] = (float)link;
}

/* Takes "spine1.leaf3" from the address "spine1.leaf3.gpu07" with the pattern "switch.switch.node".
 */
static void read_slurm_switches(struct gpu_record *record) {
    const char *address = getenv("SLURM_TOPOLOGY_ADDR"),
               *pattern = getenv("SLURM_TOPOLOGY_ADDR_PATTERN"), *end = address;
    for (; address && pattern && (pattern = strchr(pattern, '.')) && strchr(end, '.'); pattern++)
        end = strchr(end, '.') + 1;
    if (end != address)
        snprintf(record->switches, sizeof record->switches, "%.*s", (int)(end - address - 1),
                 address);
}

static void update_record(const struct network_supervisor *supervisor, struct gpu_record *record) {
    record->network = *get_path(supervisor);
    read_slurm_switches(record);
    gpu_record_copy_health(record, &supervisor->mailbox->worker_record);
}

static void append_attachment(const struct network_supervisor *supervisor,
                              const struct network_task *task, struct packet *report) {
    const struct network_mailbox *mailbox = supervisor->mailbox;
    if (task->command == NETWORK_CREATE_ID) {
        report_append_attachment(report, &mailbox->task.id, sizeof task->id);
    } else if (task->command == NETWORK_START) {
        report_append_attachment(report, &mailbox->setup,
                                 offsetof(struct nccl_setup, settings) +
                                     strlen(mailbox->setup.settings));
    } else if (task->command == NETWORK_CONNECT && task->record_scope == RECORD_PATH) {
        struct string_table ports = list_offered_ports(supervisor);
        char *names = string_table_join(&ports, ",", SIZE_MAX);
        report_append_attachment(report, names, strlen(names));
        free(names);
        string_table_free(&ports);
    }
}

static void answer_task(struct rank *rank, const struct step *step, const struct network_task *task,
                        struct packet *report) {
    static struct network_supervisor supervisor;
    struct mailbox *first_mailbox = rank->supervisor.mailbox;
    int slot = first_mailbox->record.slot;
    if (rank->has_memory_fault ||
        (!supervisor.mailbox && !network_supervisor_init(&supervisor, rank))) {
        measurement_abort_result(
            &first_mailbox->result, rank->has_memory_fault ? STATUS_LOST : STATUS_UNMEASURED,
            rank->has_memory_fault ? "its memory is faulty"
                                   : "cannot create the NCCL worker's shared memory");
        report_append_measurement(report, slot, -1, &first_mailbox->result);
        return;
    }
    supervisor.mailbox->task = *task;
    supervisor.mailbox->base.params = step->params;
    run_task(&supervisor, task, &step->params);
    describe_communicator(&supervisor);
    update_record(&supervisor, &first_mailbox->record);
    append_attachment(&supervisor, task, report);
    if (!messages_get_stop_cause())
        report_append_measurement(report, slot, -1, get_result(&supervisor));
}

void network_step_run(struct rank *rank, const struct step *step, struct packet *tasks,
                      struct packet *report) {
    int local_slot = rank->supervisor.mailbox->assignment.choice.slot;
    struct network_task task;
    for (int slot = 0; slot <= local_slot; slot++)
        if (step->is_selected[slot] && packet_read(tasks, &task, sizeof task) && slot == local_slot)
            answer_task(rank, step, &task, report);
    /* An empty step gathers the replies, the changed records and the unresponsive ranks. */
    step_run_on_rank(rank, &(struct step){}, report);
}
