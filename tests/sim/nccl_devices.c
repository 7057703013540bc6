/* NCCL's network devices and its choice among them, after ncclTopoGetLocalNet in graph/topo.cc. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/vector.h"
#include "network.h"

/* The usable ports of one NIC, which NCCL merges, or of one EFA group. */
struct device {
    int port_count, ports[NICS_MAX];
};

/* NCCL lists its devices once in a process. */
static struct {
    bool is_initialised, uses_sockets;
    VECTOR(struct device) devices;
} network;

void sim_nccl_log(const char *format, ...) {
    static FILE *log;
    const char *path = getenv("NCCL_DEBUG_FILE");
    va_list arguments;
    log = log || !path ? log : fopen(path, "we");
    if (!log)
        return;
    fprintf(log, "%s:%d:%d [0] NCCL ", sim.local_gpu->node, getpid(), getpid());
    va_start(arguments, format);
    vfprintf(log, format, arguments);
    va_end(arguments);
    fputc('\n', log);
    fflush(log);
}

int sim_nccl_get_version(void) {
    return (int)sim_get_node_value(sim.local_gpu, FAULT_NCCL_VERSION, 22803);
}

/* Each network has its own filter variable. NCCL_IB_HCA is supported in its exact form, "=A,B". */
static bool passes_filter(enum port_kind kind, int port) {
    const char *filter = getenv(kind == PORT_EFA         ? "FI_EFA_IFACE"
                                : kind == PORT_SLINGSHOT ? "FI_CXI_DEVICE_NAME"
                                                         : "NCCL_IB_HCA");
    if (!filter || kind == PORT_ETHERNET ||
        sim_find_node_fault(sim.local_gpu, FAULT_NIC_UNFILTERED))
        return true;
    char *list = string_format(",%s,", filter + (*filter == '=')),
         *entry = string_format(",%s,", sim_get_port_name(kind, port).string);
    bool is_listed = strstr(list, entry);
    free(list);
    free(entry);
    return is_listed;
}

static void add_devices(enum port_kind kind) {
    const struct sim_gpu *node = sim.local_gpu;
    int ports_per_nic = sim_count_ports_per_nic(node);
    bool is_fallback = kind != sim_get_port_kind(node);
    for (int first = 0; first < sim_count_ports(node); first += ports_per_nic) {
        struct device device = {};
        for (int port = first; port < first + (kind == PORT_ETHERNET ? 1 : ports_per_nic); port++)
            if (passes_filter(kind, port) &&
                (is_fallback || !sim_find_port_fault(node, port, FAULT_NIC_DOWN)))
                device.ports[device.port_count++] = port;
        if (device.port_count)
            VECTOR_PUSH(&network.devices, device);
    }
}

static void initialise_network(void) {
    const char *selected = getenv("NCCL_NET");
    enum port_kind kind = sim_get_port_kind(sim.local_gpu);
    if (network.is_initialised)
        return;
    network.is_initialised = true;
    if (kind != PORT_ETHERNET && !sim_find_node_fault(sim.local_gpu, FAULT_SOCKETS) &&
        !(selected && strcasecmp(selected, "Socket") == 0))
        add_devices(kind);
    network.uses_sockets = !network.devices.count;
    if (network.uses_sockets)
        add_devices(PORT_ETHERNET);
}

bool sim_nccl_has_interface(void) {
    for (int port = 0; port < sim_count_ports(sim.local_gpu); port++)
        if (!sim_find_port_fault(sim.local_gpu, port, FAULT_NIC_DOWN))
            return true;
    return sim_get_port_kind(sim.local_gpu) != PORT_ETHERNET;
}

static enum port_kind get_device_kind(void) {
    return network.uses_sockets ? PORT_ETHERNET : sim_get_port_kind(sim.local_gpu);
}

static const char *get_network_name(void) {
    static const char *const names[] = {[PORT_INFINIBAND] = "IB",
                                        [PORT_ROCE] = "IB",
                                        [PORT_EFA] = "Libfabric",
                                        [PORT_SLINGSHOT] = "OFI",
                                        [PORT_ETHERNET] = "Socket"};
    return names[get_device_kind()];
}

/* An EFA group is named after its first port, and merged ports after all of them. */
static void log_device(size_t index) {
    const struct device *device = &network.devices.items[index];
    enum port_kind kind = get_device_kind();
    char name[NICS_MAX * sizeof(struct short_string)], *end = name;
    for (int i = 0; i < device->port_count; i++) {
        if (kind == PORT_EFA)
            sim_nccl_log("INFO NET/OFI NIC group %zu device #%d %s", index, i,
                         sim_get_port_pci(device->ports[i]).string);
        if (kind != PORT_EFA || !i)
            end += sprintf(end, "%s%s", i ? "+" : "",
                           sim_get_port_name(kind, device->ports[i]).string);
    }
    bool has_gpudirect = !network.uses_sockets && !sim_has_fault(sim.open_gpu, FAULT_NOGDR, "");
    sim_nccl_log("INFO NET/%s : GPU Direct RDMA %s for HCA %zu '%s'", get_network_name(),
                 has_gpudirect ? "Enabled" : "Disabled", index, name);
}

void sim_nccl_log_devices(void) {
    static bool is_logged;
    initialise_network();
    enum port_kind kind = get_device_kind();
    if (kind == PORT_EFA || kind == PORT_SLINGSHOT)
        sim_nccl_log("INFO NET/OFI Selected provider is %s (found %zu nics)",
                     kind == PORT_EFA ? "efa" : "cxi", network.devices.count);
    sim_nccl_log("INFO Using network %s", get_network_name());
    for (size_t i = 0; !is_logged && i < network.devices.count; i++)
        log_device(i);
    is_logged = true;
}

/* ---- The choice ---- */

/* Returns the range of devices under the GPU's PCIe switch or, if it has none, under the next. */
static size_t find_local_devices(size_t *count) {
    const struct sim_gpu *gpu = sim.open_gpu;
    const struct device *devices = network.devices.items;
    size_t first = 0;
    while (first < network.devices.count &&
           sim_get_port_switch(gpu, *devices[first].ports) < sim_get_gpu_switch(gpu))
        first++;
    first = first < network.devices.count ? first : 0;
    for (*count = 0; first + *count < network.devices.count &&
                     sim_get_port_switch(gpu, *devices[first + *count].ports) ==
                         sim_get_port_switch(gpu, *devices[first].ports);)
        ++*count;
    return first;
}

/* aws-ofi-nccl sets max:1 unless the variable is set. */
static size_t count_devices_per_gpu(size_t device_count, size_t switch_gpu_count) {
    const char *policy = getenv("NCCL_NETDEVS_POLICY");
    policy = policy ? policy : get_device_kind() == PORT_EFA ? "max:1" : "auto";
    if (strcasecmp(policy, "all") == 0)
        return device_count;
    if (strncasecmp(policy, "max:", strlen("max:")) == 0)
        return (size_t)fmax(1,
                            fmin((double)device_count, strtod(policy + strlen("max:"), nullptr)));
    return (device_count + switch_gpu_count - 1) / switch_gpu_count;
}

/* NCCL 2.30 first reduces the GPU's index, so every GPU that is alone starts at device 0. */
static size_t choose_first_device(size_t device_count, size_t switch_gpu_count) {
    size_t index = (size_t)sim.open_gpu->position, mirrored = 0;
    if (sim_nccl_get_version() / 100 == 230)
        index %= switch_gpu_count;
    if (device_count & (device_count - 1))
        return index;
    for (size_t bit = 1; bit < device_count; bit *= 2)
        mirrored = 2 * mirrored + !!(index & bit);
    return mirrored;
}

/* The default is 2 before NCCL 2.29.2, and then follows the NICs' rate. */
static int count_channels(void) {
    double rate = sim_get_port_rate(sim.open_gpu, 0) * sim_count_ports_per_nic(sim.open_gpu) / 8;
    return environment_get_int("NCCL_NCHANNELS_PER_NET_PEER",
                               sim_nccl_get_version() < 22902 ? 2 : (int)fmax(2, ceil(rate / 14)));
}

static int compare_ports(const void *first, const void *second) {
    return *(const int *)first - *(const int *)second;
}

struct sim_route sim_nccl_choose_route(int switch_gpu_count, bool should_log) {
    const struct sim_gpu *gpu = sim.open_gpu;
    size_t device_count = 0, first = find_local_devices(&device_count);
    struct sim_route route = {.gpu_index = (size_t)(gpu - sim.gpus),
                              .channel_count = count_channels(),
                              .uses_sockets = network.uses_sockets};
    if (!device_count)
        return route;
    /* A GPU whose own port is down keeps GPUDirect, as if all NICs were under one root complex. */
    bool is_far =
        getenv("NCCL_IB_HCA") &&
        sim_get_port_switch(gpu, *network.devices.items[first].ports) != sim_get_gpu_switch(gpu) &&
        !sim_has_fault(gpu, FAULT_NIC_DOWN, "");
    route.has_gpudirect = !network.uses_sockets && !is_far && !sim_has_fault(gpu, FAULT_NOGDR, "");
    size_t used_count = count_devices_per_gpu(device_count, (size_t)switch_gpu_count),
           offset = choose_first_device(device_count, (size_t)switch_gpu_count);
    for (size_t channel = 0; channel < used_count && (int)channel < route.channel_count;
         channel++) {
        size_t index = first + (offset + channel) % device_count;
        const struct device *device = &network.devices.items[index];
        for (int i = 0; i < device->port_count && route.port_count < ROUTE_PORTS_MAX; i++) {
            route.ports[route.port_count++] = device->ports[i];
            route.is_pulled |= sim_is_port_pulled(device->ports[i]);
        }
        for (int is_send = 0; should_log && is_send < 2; is_send++)
            sim_nccl_log("INFO Channel %02zu/1 : 0[0] -> 1[0] [%s] via NET/%s/%zu%s/Shared",
                         channel, is_send ? "send" : "receive", get_network_name(), index,
                         route.has_gpudirect ? "/GDRDMA" : "");
    }
    qsort(route.ports, (size_t)route.port_count, sizeof *route.ports, compare_ports);
    return route;
}
