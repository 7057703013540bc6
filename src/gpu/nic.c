#include "gpu/nic.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "gpu/pcie.h"
#include "gpu/sysfs.h"
#include "gpu/system.h"
#include "model/limits.h"

#define CLASS_DIRECTORY "/sys/class"
constexpr int PORT_STATE_ACTIVE = 4;
/* Gbit/s. Many adapters for plain Ethernet support RoCE; slower ones are not a compute fabric. */
constexpr double ROCE_MIN_RATE = 100;
/* Gbit/s of an NVSwitch management port. Faster ports are spared the slow read of their VPD. */
constexpr double MANAGEMENT_PORT_RATE = 100;

enum port_type { PORT_INTERFACE, PORT_INFINIBAND, PORT_ROCE, PORT_EFA, PORT_SLINGSHOT };

/* The sysfs directories of one port. Each is allocated, or nullptr if the port has none. */
struct port {
    enum port_type type;
    char *device;    /* the symbolic link to its PCI function */
    char *rdma;      /* /sys/class/infiniband/DEVICE/ports/N */
    char *interface; /* its Ethernet interface */
};

enum counter_source {
    SOURCE_PORT,      /* InfiniBand's PortCounters attribute */
    SOURCE_TRANSPORT, /* RoCE and EFA have only these; InfiniBand's count remote faults too */
    SOURCE_INTERFACE,
    SOURCE_COUNT
};

/* PortCounters stop at their maximum, which the InfiniBand specification's field widths give. */
static const struct counter {
    const char *name;
    enum counter_source source;
    bool counts_link_downs;
    double max_value;
} counters[] = {
    {"counters/link_downed", SOURCE_PORT, true, UINT8_MAX},
    {"counters/link_error_recovery", SOURCE_PORT, true, UINT8_MAX},
    {"counters/symbol_error", SOURCE_PORT, false, UINT16_MAX},
    {"counters/port_rcv_errors", SOURCE_PORT, false, UINT16_MAX},
    {"hw_counters/packet_seq_err", SOURCE_TRANSPORT, false, INFINITY},
    {"hw_counters/implied_nak_seq_err", SOURCE_TRANSPORT, false, INFINITY},
    {"hw_counters/local_ack_timeout_err", SOURCE_TRANSPORT, false, INFINITY},
    {"hw_counters/rx_icrc_encapsulated", SOURCE_TRANSPORT, false, INFINITY},
    {"hw_counters/rx_drops", SOURCE_TRANSPORT, false, INFINITY},
    {"hw_counters/retrans_timeout_events", SOURCE_TRANSPORT, false, INFINITY},
    {"carrier_down_count", SOURCE_INTERFACE, true, INFINITY},
    {"statistics/rx_crc_errors", SOURCE_INTERFACE, false, INFINITY},
    {"statistics/rx_frame_errors", SOURCE_INTERFACE, false, INFINITY},
};
static_assert(COUNT_OF(counters) <= NIC_COUNTERS_MAX);

/* ---- Locating a port ---- */

static bool has_entry(const char *directory, const char *subdirectory, const char *name) {
    struct string_table entries = sysfs_list_entries(directory, subdirectory);
    bool is_found = string_table_find(&entries, name) >= 0;
    string_table_free(&entries);
    return is_found;
}

/* The directory of the first network interface of a PCI function, or nullptr. */
static char *find_interface(const char *device) {
    struct string_table names = sysfs_list_entries(device, "net");
    char *directory = names.count ? string_format("%s/net/%s", device, names.strings[0]) : nullptr;
    string_table_free(&names);
    return directory;
}

static enum port_type get_rdma_type(const struct port *port) {
    if (sysfs_read_number(port->device, "vendor") == PCI_VENDOR_AMAZON)
        return PORT_EFA;
    return strcmp(sysfs_read_string(port->rdma, "link_layer").string, "Ethernet") == 0
               ? PORT_ROCE
               : PORT_INFINIBAND;
}

static struct port open_port(const char *name) {
    struct port port = {};
    const char *separator = strchrnul(name, ':');
    char *device_name = string_format("%.*s", (int)(separator - name), name);
    const char *class = has_entry(CLASS_DIRECTORY, "infiniband", device_name) ? "infiniband"
                        : has_entry(CLASS_DIRECTORY, "cxi", device_name)      ? "cxi"
                                                                              : "net";
    char *directory = string_format(CLASS_DIRECTORY "/%s/%s", class, device_name);
    port.device = string_format("%s/device", directory);
    if (strcmp(class, "infiniband") == 0) {
        port.rdma = string_format("%s/ports/%s", directory, *separator ? separator + 1 : "1");
        port.type = get_rdma_type(&port);
    } else if (strcmp(class, "cxi") == 0) {
        port.type = PORT_SLINGSHOT;
    } else {
        port.interface = string_format("%s", directory);
    }
    if (port.type == PORT_ROCE || port.type == PORT_SLINGSHOT)
        port.interface = find_interface(port.device);
    free(directory);
    free(device_name);
    return port;
}

static void close_port(struct port *port) {
    free(port->device);
    free(port->rdma);
    free(port->interface);
}

/* Returns an empty string for a virtual interface, which has no device or one that is not on PCI.
 */
static struct short_string read_pci_address(const char *device) {
    struct short_string address = {};
    char *canonical = system_resolve_path(device);
    if (canonical && sysfs_is_pci_address(strrchr(canonical, '/') + 1))
        STRING_COPY(address.string, strrchr(canonical, '/') + 1);
    free(canonical);
    return address;
}

struct short_string nic_find_by_pci(const char *pci) {
    struct short_string name = {};
    struct string_table devices = sysfs_list_entries(CLASS_DIRECTORY, "infiniband");
    for (size_t i = 0; i < devices.count && !*name.string; i++) {
        char *device = string_format(CLASS_DIRECTORY "/infiniband/%s/device", devices.strings[i]);
        if (strcasecmp(read_pci_address(device).string, pci) == 0)
            STRING_COPY(name.string, devices.strings[i]);
        free(device);
    }
    string_table_free(&devices);
    return name;
}

/* ---- Reading a port ---- */

/* 1 or 0; -1 if unknown. In a container, a Slingshot NIC may show no interface. */
static int32_t read_link_state(const struct port *port) {
    double state = sysfs_read_number(port->rdma, "state");
    if (!isnan(state))
        return state == PORT_STATE_ACTIVE;
    state = port->type == PORT_SLINGSHOT ? sysfs_read_number(port->device, "properties/link") : NAN;
    if (!isnan(state))
        return state != 0;
    struct short_string operstate = sysfs_read_string(port->interface, "operstate");
    return strstr(operstate.string, "down") ? 0 : strcmp(operstate.string, "up") == 0 ? 1 : -1;
}

/* Gbit/s, or NaN. */
static double read_link_rate(const struct port *port) {
    if (port->rdma)
        return sysfs_read_number(port->rdma, "rate");
    double megabits = sysfs_read_number(port->interface, "speed");
    if (port->type == PORT_SLINGSHOT && !(megabits > 0))
        megabits = sysfs_read_number(port->device, "properties/speed");
    return megabits / 1000;
}

static double read_counter(const struct port *port, const struct counter *counter) {
    if (counter->source == SOURCE_TRANSPORT && port->type == PORT_INFINIBAND)
        return NAN;
    return sysfs_read_number(counter->source == SOURCE_INTERFACE ? port->interface : port->rdma,
                             counter->name);
}

/* A RoCE port and its interface count some events twice, so the source with the highest sum is
 * used. The result is -1 if no counter exists, or if a saturated one hides whether there were any
 * events. */
static int64_t sum_growth(const double *initial, const double *current, bool counts_link_downs) {
    double sums[SOURCE_COUNT] = {}, total = -1;
    bool has_saturated = false;
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        if (counters[i].counts_link_downs != counts_link_downs || isnan(initial[i] + current[i]))
            continue;
        /* A counter that was reset during the run has counted from 0. */
        sums[counters[i].source] += current[i] >= initial[i] ? current[i] - initial[i] : current[i];
        total = fmax(total, sums[counters[i].source]);
        has_saturated |= current[i] == counters[i].max_value;
    }
    return has_saturated && total == 0 ? -1 : (int64_t)total;
}

static void read_counters(const struct port *port, struct network_path *path, struct nic *nic,
                          struct nic_counters *initial) {
    double current[COUNT_OF(counters)];

    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        current[i] = read_counter(port, &counters[i]);
        if (!initial->is_initialized)
            initial->values[i] = current[i];
        if (current[i] == counters[i].max_value && !*path->saturated_counter) {
            char name[sizeof path->saturated_counter];
            snprintf(name, sizeof name, "%s%.24s", nic->name, strchr(counters[i].name, '/'));
            STRING_COPY(path->saturated_counter, name);
        }
    }
    initial->is_initialized = true;
    nic->errors = sum_growth(initial->values, current, false);
    nic->link_down_count = sum_growth(initial->values, current, true);
}

/* Stores the hop with the lowest trained rate between the NIC and the root complex. */
static void read_slowest_hop(struct nic *nic) {
    struct gpu_record *device = alloc_zeroed(1, sizeof *device);
    STRING_COPY(device->pci, nic->pci);
    pcie_open_path(device, (struct pcie_link){});
    pcie_sample_path(device, (struct pcie_link){}, 0);
    const struct pcie_hop *slowest = device->path.hops;
    for (const struct pcie_hop *hop = slowest; hop < device->path.hops + device->path.hop_count;
         hop++)
        if (limits_get_pcie_rate(hop->gen, hop->width) <
            limits_get_pcie_rate(slowest->gen, slowest->width))
            slowest = hop;
    nic->gen = slowest->gen;
    nic->width = slowest->width;
    nic->gen_max = slowest->gen_max;
    nic->width_max = slowest->width_max;
    free(device);
}

static void read_nic(struct network_path *path, struct nic *nic, struct nic_counters *initial) {
    struct port port = open_port(nic->name);
    double rate = read_link_rate(&port);
    nic->up = read_link_state(&port);
    /* A link that is down reports no rate or a placeholder, so the previous rate is kept. */
    if (nic->up != 0 && rate > 0)
        nic->rate = rate;
    read_counters(&port, path, nic, initial);
    struct short_string pci = read_pci_address(port.device);
    if (*pci.string) {
        STRING_COPY(nic->pci, pci.string);
        snprintf(nic->adapter, sizeof nic->adapter, "%04x:%04x",
                 (unsigned)fmax(0, sysfs_read_number(port.device, "vendor")),
                 (unsigned)fmax(0, sysfs_read_number(port.device, "device")));
        read_slowest_hop(nic);
    }
    close_port(&port);
}

/* ---- The node's ports ---- */

/* NVIDIA's Fabric Manager identifies the bridge by this field. Only root can read it. */
static bool has_management_vpd(const char *device) {
    static const char marker[] = "SW_MNG";
    char vpd[4096], *path = string_format("%s/vpd", device);
    size_t size = system_read_file(path, 0, vpd, sizeof vpd);
    free(path);
    return memmem(vpd, size, marker, strlen(marker));
}

/* The bridge has four physical functions. InfiniBand adapters have one or two, and their further
 * functions are SR-IOV virtual functions, which have a `physfn` link. */
static bool has_four_physical_functions(const char *device) {
    struct short_string pci = read_pci_address(device);
    if (!*pci.string)
        return false;
    char *fourth_function_path =
        string_format("/sys/bus/pci/devices/%.*s3", (int)strlen(pci.string) - 1, pci.string);
    char *canonical = system_resolve_path(fourth_function_path);
    bool is_physical = canonical &&
                       strcmp(strrchr(canonical, '/'), strrchr(fourth_function_path, '/')) == 0 &&
                       !has_entry(fourth_function_path, ".", "physfn");
    free(canonical);
    free(fourth_function_path);
    return is_physical;
}

static bool is_management_port(const struct port *port) {
    return port->type == PORT_INFINIBAND && !(read_link_rate(port) > MANAGEMENT_PORT_RATE) &&
           (has_four_physical_functions(port->device) || has_management_vpd(port->device));
}

bool nic_is_management_port(const char *name) {
    struct port port = open_port(name);
    bool result = is_management_port(&port);
    close_port(&port);
    return result;
}

static void add_entries(struct string_table *names, const char *class) {
    struct string_table entries = sysfs_list_entries(CLASS_DIRECTORY, class);
    for (size_t i = 0; i < entries.count; i++)
        string_table_add(names, entries.strings[i]);
    string_table_free(&entries);
}

/* The names of all RDMA ports, in any state. The caller frees the table. */
static struct string_table list_rdma_ports() {
    struct string_table names = {};
    add_entries(&names, "infiniband");
    for (size_t i = 0, device_count = names.count; i < device_count; i++) {
        char *directory = string_format(CLASS_DIRECTORY "/infiniband/%s", names.strings[i]);
        struct string_table numbers = sysfs_list_entries(directory, "ports");
        for (size_t k = 1; k < numbers.count; k++)
            string_table_add_owned(&names,
                                   string_format("%s:%s", names.strings[i], numbers.strings[k]));
        string_table_free(&numbers);
        free(directory);
    }
    add_entries(&names, "cxi");
    return names;
}

static bool is_compute_port(const struct port *port) {
    return port->type != PORT_INTERFACE && read_link_state(port) == 1 &&
           (port->type != PORT_ROCE || read_link_rate(port) >= ROCE_MIN_RATE) &&
           !is_management_port(port);
}

void nic_list_compute_ports(struct string_table *ports) {
    struct string_table names = list_rdma_ports();
    for (size_t i = 0; i < names.count; i++) {
        struct port port = open_port(names.strings[i]);
        if (is_compute_port(&port))
            string_table_add(ports, names.strings[i]);
        close_port(&port);
    }
    string_table_free(&names);
}

static void append_down_port(struct network_path *path, const char *name) {
    size_t length = strlen(path->ports_down);
    if (length + strlen(name) + 1 < sizeof path->ports_down)
        sprintf(path->ports_down + length, "%s%s", length ? "," : "", name);
}

static void read_port_inventory(struct network_path *path) {
    struct string_table names = list_rdma_ports();
    add_entries(&names, "net");
    path->infiniband = path->roce_port_count = 0;
    memset(path->ports_down, 0, sizeof path->ports_down);
    for (size_t i = 0; i < names.count; i++) {
        struct port port = open_port(names.strings[i]);
        if (read_link_state(&port) == 0)
            append_down_port(path, names.strings[i]);
        else if (is_compute_port(&port))
            ++*(port.type == PORT_ROCE ? &path->roce_port_count : &path->infiniband);
        close_port(&port);
    }
    string_table_free(&names);
}

void nic_read_network_path(struct network_path *path, struct nic_counters initial[NICS_MAX]) {
    memset(path->saturated_counter, 0, sizeof path->saturated_counter);
    for (int i = 0; i < path->nic_count; i++)
        read_nic(path, &path->nics[i], &initial[i]);
    read_port_inventory(path);
}
