/* The relevant lines, as NCCL 2.12 to 2.32, its RDMA plugin and aws-ofi-nccl write them:
 *
 *     NET/IB : Using [0]mlx5_0:1/IB [1]={[1] mlx5_1:1/IB, [2] mlx5_2:1/IB} [RO]; OOB eth0:...
 *     NET/IB : Made virtual device [2] name=mlx5_0+mlx5_1 speed=400000 ndevs=2
 *     NET/IB : GPU Direct RDMA (DMABUF) enabled for HCA 0 'mlx5_0
 *     NET/OFI Selected provider is efa, fabric is efa-direct (found 32 nics)
 *     NET/OFI NIC group 0 device #1 0000:73:00.0
 *     Using network IB
 *     NET/IB : GPU Direct RDMA Enabled for HCA 2 'mlx5_0+mlx5_1'
 *     Channel 00/1 : 1[0] -> 0[0] [receive] via NET/IB/2/GDRDMA/Shared
 *     Channel 00/1 : 0[0] -> 1[0] via P2P/MNNVL */
#include "run/nccl_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "gpu/nic.h"

/* The rest of `line` after `phrase`, in any letter case, or nullptr. */
static char *skip_past(char *line, const char *phrase) {
    char *match = strcasestr(line, phrase);
    return match ? match + strlen(phrase) : nullptr;
}

/* Whether `line` contains `phrase`; `*remainder` is then what follows it. */
static bool match_phrase(char *line, const char *phrase, char **remainder) {
    *remainder = skip_past(line, phrase);
    return *remainder;
}

/* Parses a device index and advances `*cursor`. Returns nullptr if it is missing or too large. */
static struct nccl_device *parse_device_index(struct nccl_log *log, char **cursor) {
    const char *start = *cursor;
    long index = strtol(start, cursor, 10);
    return *cursor == start || index < 0 || index >= NCCL_DEVICES_MAX ? nullptr
                                                                      : &log->devices[index];
}

/* ---- Device names ---- */

/* Appends the port in an entry such as "mlx4_0:2/IB" or "eth0:192.0.2.1<0>". */
static void append_listed_port(struct nccl_device *device, const char *entry) {
    size_t length = strlen(device->ports);
    int name_length = (int)strcspn(entry, ": ,}");
    char *end = nullptr;
    long port = entry[name_length] == ':' ? strtol(entry + name_length + 1, &end, 10) : 0;
    /* An IPv6 address also starts with digits and a colon, but an address ends in "<PORT>". */
    bool has_port_number = port > 1 && entry[strcspn(entry, "< ")] != '<';
    snprintf(device->ports + length, sizeof device->ports - length, "%s%.*s", length ? "+" : "",
             has_port_number ? (int)(end - entry) : name_length, entry);
}

/* `cursor` follows the first '[' of the list. */
static void parse_device_list(struct nccl_log *log, char *cursor) {
    for (; cursor; cursor = skip_past(cursor, " [")) {
        struct nccl_device *device = parse_device_index(log, &cursor), listed = {};
        if (strncmp(cursor, "]={", strlen("]={")) == 0) {
            const char *end = strchrnul(cursor, '}');
            for (char *member; (member = skip_past(cursor + 1, "] ")) && member < end;)
                append_listed_port(&listed, cursor = member);
        } else if (*cursor == ']') {
            append_listed_port(&listed, cursor + 1);
        }
        if (device && !device->is_confirmed)
            *device = listed;
    }
}

/* Whether `ports` equals `names` once its port numbers are removed. */
static bool has_device_names(const char *ports, const char *names) {
    for (; *ports && *ports == *names; names++)
        if (*++ports == ':')
            ports += strcspn(ports, "+");
    return !*ports && !*names;
}

/* Only the selected network's own line is authoritative. CollNet and GIN plugins number their
 * devices separately, and the RDMA plugin's line, which lacks the closing quote, names a physical
 * device by the index of a merged one. */
static void parse_hca_line(struct nccl_log *log, char *line, char *cursor) {
    struct nccl_device *device = parse_device_index(log, &cursor);
    char *prefix = string_format("NET/%s : ", log->network), *names = cursor + strspn(cursor, " '");
    char *end = strchrnul(names, '\'');
    bool is_authoritative = *end && strstr(line, prefix);
    free(prefix);
    *end = '\0';
    if (!device || (*device->ports && !is_authoritative))
        return;
    if (!has_device_names(device->ports, names))
        STRING_COPY(device->ports, names);
    device->is_confirmed = is_authoritative;
}

static void parse_virtual_device(struct nccl_log *log, char *cursor) {
    struct nccl_device *device = parse_device_index(log, &cursor);
    char *names = skip_past(cursor, "name=");
    if (device && names && !*device->ports)
        snprintf(device->ports, sizeof device->ports, "%.*s", (int)strcspn(names, " "), names);
}

static void parse_rail(struct nccl_log *log, char *cursor) {
    struct nccl_rail rail = {.group_index = (int)strtol(cursor, &cursor, 10)};
    char pci[32];
    if (log->rail_count == NCCL_RAILS_MAX || sscanf(cursor, " device #%*d %31s", pci) != 1)
        return;
    STRING_COPY(rail.name, nic_find_by_pci(pci).string);
    if (*rail.name)
        log->rails[log->rail_count++] = rail;
}

/* ---- From devices to ports ---- */

/* sysfs has neither NCCL's suffix for Data Direct nor libfabric's for an EFA endpoint type. */
static void remove_name_suffix(char *name) {
    static const char *const suffixes[] = {"_dma", "-rdm", "-dgrm"};
    char *end = strchrnul(name, ':');
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        size_t length = strlen(suffixes[i]);
        if ((size_t)(end - name) > length && strncmp(end - length, suffixes[i], length) == 0) {
            memmove(end - length, end, strlen(end) + 1);
            return;
        }
    }
}

/* aws-ofi-nccl names a group of NICs after its first rail. */
static void add_group_rails(const struct nccl_log *log, const char *name,
                            struct string_table *ports) {
    for (const struct nccl_rail *named_rail = log->rails; named_rail < log->rails + log->rail_count;
         named_rail++)
        for (int i = 0; strcmp(named_rail->name, name) == 0 && i < log->rail_count; i++)
            if (log->rails[i].group_index == named_rail->group_index)
                string_table_add(ports, log->rails[i].name);
}

static void add_device_ports(const struct nccl_log *log, struct nccl_device device,
                             struct string_table *ports) {
    for (char *cursor = device.ports, *name; (name = strsep(&cursor, "+")) && *name;) {
        remove_name_suffix(name);
        string_table_add(ports, name);
        add_group_rails(log, name, ports);
    }
}

static void add_device_to_path(const struct nccl_log *log, const struct nccl_device *device,
                               struct network_path *path) {
    struct string_table ports = {};
    add_device_ports(log, *device, &ports);
    for (size_t k = 0; k < ports.count; k++) {
        int i = 0;
        while (i < path->nic_count &&
               strncmp(path->nics[i].name, ports.strings[k], sizeof path->nics->name - 1) != 0)
            i++;
        if (i == path->nic_count && i < NICS_MAX) {
            STRING_COPY(path->nics[i].name, ports.strings[k]);
            path->nic_count++;
        }
    }
    string_table_free(&ports);
}

void nccl_log_assume_only_device(const struct nccl_log *log, struct network_path *path) {
    if (!path->nic_count && !*log->devices[1].ports)
        add_device_to_path(log, &log->devices[0], path);
}

void nccl_log_list_ports(const struct nccl_log *log, struct string_table *ports) {
    struct string_table offered_ports = {};
    bool has_confirmed = false;
    for (int i = 0; i < NCCL_DEVICES_MAX; i++)
        has_confirmed |= log->devices[i].is_confirmed;
    for (int i = 0; i < NCCL_DEVICES_MAX; i++)
        if (log->devices[i].is_confirmed == has_confirmed)
            add_device_ports(log, log->devices[i], &offered_ports);
    for (size_t i = 0; i < offered_ports.count; i++)
        if (!nic_is_management_port(offered_ports.strings[i]))
            string_table_add(ports, offered_ports.strings[i]);
    string_table_free(&offered_ports);
}

/* ---- Transport and connections ---- */

/* `provider` starts with libfabric's core provider, as in "tcp;ofi_rxm". */
static bool is_socket_provider(char *provider) {
    static const char *const names[] = {"tcp", "sockets", "udp", "net"};
    const char *core = strsep(&provider, ";, ");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(core, names[i]) == 0)
            return true;
    return false;
}

/* The provider matters only if NCCL went on to select the libfabric plugin. */
static enum net_transport get_transport(const struct nccl_log *log) {
    const char *network = log->network;
    if (strcasestr(network, "libfabric") || strcasestr(network, "ofi"))
        return log->has_socket_provider ? NET_SOCKETS : NET_RDMA;
    return strcasestr(network, "socket") || strcasestr(network, "tcp") ? NET_SOCKETS : NET_RDMA;
}

/* `route` is such as "IB/2/GDRDMA". GPUs before Ampere send without GPUDirect by default, so only a
 * receiving connection shows whether it works. */
static void parse_connection(struct nccl_log *log, char *route, bool is_receiving,
                             struct network_path *path) {
    char *cursor = skip_past(route, "/");
    const struct nccl_device *device = cursor ? parse_device_index(log, &cursor) : nullptr;
    if (device)
        add_device_to_path(log, device, path);
    if (is_receiving && path->gpudirect != 0)
        path->gpudirect = strstr(route, "/GDRDMA") != nullptr;
}

void nccl_log_read_line(struct nccl_log *log, char *line, struct network_path *path) {
    line[strcspn(line, "\r\n")] = '\0';
    char *remainder = nullptr;
    if (match_phrase(line, "NCCL WARN ", &remainder)) {
        if (!*log->warning.message)
            STRING_COPY(log->warning.message, remainder);
    } else if (match_phrase(line, " : Using [", &remainder)) {
        parse_device_list(log, remainder);
    } else if (match_phrase(line, "Made virtual device [", &remainder)) {
        parse_virtual_device(log, remainder);
    } else if (match_phrase(line, " for HCA ", &remainder)) {
        parse_hca_line(log, line, remainder);
    } else if (match_phrase(line, " NIC group ", &remainder)) {
        parse_rail(log, remainder);
    } else if (match_phrase(line, "Selected provider is ", &remainder)) {
        log->has_socket_provider = is_socket_provider(remainder);
    } else if (match_phrase(line, "Using network ", &remainder)) {
        STRING_COPY(log->network, remainder);
    } else if (match_phrase(line, " via NET/", &remainder)) {
        parse_connection(log, remainder, strstr(line, "[receive]"), path);
    } else {
        log->over_nvlink |= strstr(line, " via P2P/") != nullptr;
    }
    if (*log->network)
        path->transport = get_transport(log);
}
