/* The local node's ports in sysfs. Next to each RDMA port there is an Ethernet interface, which is
 * always up. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "network.h"

/* Returns the port that `path` is about, or -1. */
static int find_port(const char *path) {
    static const struct {
        const char *prefix;
        int base;
    } patterns[] = {{"/infiniband/mlx5_", 10},
                    {"/infiniband/rdmap", 10},
                    {"/cxi/cxi", 10},
                    {"/net/eth", 10},
                    {"/5152:", 16}};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        const char *match = strstr(path, patterns[i].prefix);
        int port =
            match ? (int)strtol(match + strlen(patterns[i].prefix), nullptr, patterns[i].base) : -1;
        if (port >= 0 && port < sim_count_ports(sim.local_gpu))
            return port;
    }
    return -1;
}

char *sim_nic_resolve_path(const char *path) {
    int port = find_port(path);
    struct short_string pci = sim_get_port_pci(port);
    /* Each NIC has one PCI function. */
    bool is_other_function = strstr(path, "/5152:") && !strstr(path, ".0");
    return port < 0 || is_other_function
               ? nullptr
               : string_format("/sys/devices/pci5152:00/%.8s01.0/%s", pci.string, pci.string);
}

static char *list_ports(enum port_kind kind) {
    int count = sim_count_ports(sim.local_gpu);
    char *names = alloc_zeroed((size_t)count + 1, sizeof(struct short_string)), *end = names;
    for (int port = 0; port < count; port++)
        end += sprintf(end, "%s\n", sim_get_port_name(kind, port).string);
    return names;
}

char *sim_nic_list_directory(const char *directory) {
    enum port_kind kind = sim_get_port_kind(sim.local_gpu);
    const char *name = strrchr(directory, '/') + 1;
    int port = find_port(directory);
    if (port >= 0 && strcmp(name, "ports") == 0)
        return string_format("1\n");
    if (port >= 0 && strcmp(name, "net") == 0)
        return string_format("%s%d\n", kind == PORT_SLINGSHOT ? "hsn" : "ens", port);
    if (strcmp(directory, "/sys/class/net") == 0)
        return list_ports(PORT_ETHERNET);
    const char *class_directory =
        kind == PORT_SLINGSHOT ? "/sys/class/cxi" : "/sys/class/infiniband";
    return kind != PORT_ETHERNET && strcmp(directory, class_directory) == 0 ? list_ports(kind)
                                                                            : nullptr;
}

static char *read_pcie_file(int port, const char *name) {
    const struct sim_gpu *node = sim.local_gpu;
    int generation = sim_get_port_generation(node);
    if (strstr(name, "_link_speed"))
        return string_format("%.1f GT/s PCIe\n", exp2(generation));
    if (strstr(name, "_link_width"))
        return string_format(
            "%g\n", *name == 'c' ? sim_get_port_value(node, port, FAULT_NIC_WIDTH, 16) : 16);
    if (strcmp(name, "device") == 0)
        return string_format("0x%04x\n", (int)sim_get_node_value(node, FAULT_NIC, generation));
    if (strcmp(name, "vendor") == 0)
        return string_format("%s\n", sim_get_port_kind(node) == PORT_EFA ? "0x1d0f" : "0x5152");
    return string_format("%s", "");
}

/* Each kind of port counts its errors in a different file. */
static char *read_counter_file(int port, const char *name) {
    static const char *const error_counters[] = {[PORT_INFINIBAND] = "symbol_error",
                                                 [PORT_ROCE] = "packet_seq_err",
                                                 [PORT_EFA] = "rx_drops",
                                                 [PORT_SLINGSHOT] = "rx_crc_errors",
                                                 [PORT_ETHERNET] = "rx_crc_errors"};
    enum port_kind kind = sim_get_port_kind(sim.local_gpu);
    bool has_errors = sim_find_port_fault(sim.local_gpu, port, FAULT_NIC_ERRORS);
    if (strcmp(name, error_counters[kind]) == 0)
        return string_format("%d\n", 3 + (has_errors ? 500 * sim_get_communicator_count() : 0));
    if (strcmp(name, kind == PORT_INFINIBAND ? "link_downed" : "carrier_down_count") == 0)
        return string_format("%d\n", 1 + sim_is_port_pulled(port));
    return read_pcie_file(port, name);
}

char *sim_nic_read_file(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    int port = find_port(path);
    if (port < 0)
        return nullptr;
    enum port_kind kind = sim_get_port_kind(sim.local_gpu);
    double rate = sim_get_port_rate(sim.local_gpu, port);
    bool is_up =
        (!sim_find_port_fault(sim.local_gpu, port, FAULT_NIC_DOWN) && !sim_is_port_pulled(port)) ||
        (kind != PORT_ETHERNET && strstr(path, "/class/net/"));
    if (strcmp(name, "state") == 0)
        return string_format("%s\n", is_up ? "4: ACTIVE" : "1: DOWN");
    if (strcmp(name, "operstate") == 0)
        return string_format("%s\n", is_up ? "up" : "down");
    if (strcmp(name, "rate") == 0)
        return string_format("%g Gb/sec (4X)\n", is_up ? rate : 10);
    if (strcmp(name, "speed") == 0)
        return string_format("%.0f\n", is_up ? 1000 * rate : -1);
    if (strcmp(name, "link_layer") == 0)
        return string_format("%s\n", kind == PORT_ROCE  ? "Ethernet"
                                     : kind == PORT_EFA ? "Unknown"
                                                        : "InfiniBand");
    return read_counter_file(port, name);
}
