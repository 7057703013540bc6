/* In sysfs, a device's directory is inside that of its parent port:
 *
 *     pci0000:00/ROOT PORT/SWITCH'S UPSTREAM PORT/SWITCH'S DOWNSTREAM PORT/GPU
 *
 * From the GPU upwards, each pair of directories is therefore one link. */
#include "gpu/pcie.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "gpu/sysfs.h"
#include "gpu/system.h"
#include "model/limits.h"

enum { FIRST_EXTENDED_CAPABILITY = 0x100, EXTENDED_CAPABILITIES_MAX = 960 };
enum { ACS_CAPABILITY = 0x0d, ACS_REDIRECT_REQUESTS = 1 << 2, ACS_REDIRECT_COMPLETIONS = 1 << 3 };
/* Tolerance for a measured rate above the line rate. */
constexpr double RATE_TOLERANCE = 1.05;

/* The sysfs directories at the two ports of each hop. */
static struct hop_directories {
    char *device;
    char *port;      /* nullptr if missing or emulated */
    bool is_refuted; /* a measured rate exceeded the hop's reported capability */
} hop_directories[PCIE_HOPS_MAX];
static struct pcie_link card_capability;

/* 0 unless the attribute is a number; Linux writes "Unknown" for some speeds. */
static double read_number(const char *directory, const char *name) {
    return fmax(0, sysfs_read_number(directory, name));
}

static int32_t read_generation(const char *directory, const char *name) {
    double gigatransfers = read_number(directory, name); /* GT/s: 2.5, 5, 8, 16 and so on */
    return (int32_t)lround(gigatransfers < 8 ? gigatransfers / 2.5 : log2(gigatransfers));
}

/* Linux reports an unknown width as 255. */
static int32_t read_width(const char *directory, const char *name) {
    double width = read_number(directory, name);
    return width <= 32 ? (int32_t)width : 0;
}

/* Reads the current or maximum link, for those members of `known` that are 0. */
static struct pcie_link read_link(const char *directory, bool current, struct pcie_link known) {
    if (directory && !known.gen)
        known.gen = read_generation(directory, current ? "current_link_speed" : "max_link_speed");
    if (directory && !known.width)
        known.width = read_width(directory, current ? "current_link_width" : "max_link_width");
    return known;
}

static bool read_register(const char *config, size_t offset, uint32_t *value) {
    return system_read_file(config, offset, value, sizeof *value) == sizeof *value && ~*value;
}

/* Returns 1 if ACS redirects peer traffic, else 0, or -1 if the extended configuration space is
 * unreadable, as it is for all users but root. */
static int32_t read_acs(const char *port) {
    char *config = string_format("%s/config", port);
    uint32_t header = 0, control = 0;
    size_t offset = FIRST_EXTENDED_CAPABILITY;
    bool is_readable = read_register(config, offset, &header);
    for (int i = 0; is_readable && (header & 0xffff) != ACS_CAPABILITY && header >> 20; i++) {
        offset = header >> 20 & ~3U;
        is_readable = i < EXTENDED_CAPABILITIES_MAX && read_register(config, offset, &header);
    }
    if (is_readable && (header & 0xffff) == ACS_CAPABILITY)
        is_readable = read_register(config, offset + 4, &control);
    free(config);
    return is_readable ? (control >> 16 & (ACS_REDIRECT_REQUESTS | ACS_REDIRECT_COMPLETIONS)) != 0
                       : -1;
}

/* Detects a hypervisor by the x86 CPU flag, or on any CPU by the port's vendor. */
static bool is_virtual(const char *port) {
    static const int hypervisor_vendors[] = {0x1b36 /* QEMU */, 0x15ad /* VMware */,
                                             0x1414 /* Microsoft */, 0x1ae0 /* Google */,
                                             PCI_VENDOR_AMAZON};
    char cpuinfo[4096];
    cpuinfo[system_read_file("/proc/cpuinfo", 0, cpuinfo, sizeof cpuinfo - 1)] = '\0';
    int vendor = (int)read_number(port, "vendor");
    bool is_found = strstr(cpuinfo, " hypervisor");
    for (size_t i = 0; i < COUNT_OF(hypervisor_vendors); i++)
        is_found |= vendor == hypervisor_vendors[i];
    return is_found;
}

/* The directory of the parent PCI device, or nullptr on a root bus. The caller frees it. */
static char *get_parent_device(const char *directory) {
    char *parent = string_format("%.*s", (int)(strrchr(directory, '/') - directory), directory);
    const char *name = strrchr(parent, '/');
    if (name && sysfs_is_pci_address(name + 1))
        return parent;
    free(parent);
    return nullptr;
}

/* Takes ownership of `gpu`, the device's directory. A hypervisor's ports report arbitrary links, so
 * they and the hops above them are omitted. Only Amazon's are known to describe the physical links.
 */
static void find_hops(char *gpu, struct pcie_path *path) {
    char *device = gpu;
    bool is_physical = true;
    while (device && path->hop_count < PCIE_HOPS_MAX) {
        char *port = get_parent_device(device);
        is_physical = is_physical && port && !is_virtual(port);
        if (port && !is_physical && read_number(port, "vendor") != PCI_VENDOR_AMAZON) {
            free(port);
            port = nullptr;
        }
        if (!port && device != gpu)
            break;
        struct pcie_hop *hop = &path->hops[path->hop_count];
        STRING_COPY(hop->pci, strrchr(device, '/') + 1);
        hop->acs = port ? read_acs(port) : -1;
        hop_directories[path->hop_count++] = (struct hop_directories){device, port, false};
        device = port ? get_parent_device(port) : nullptr;
    }
    path->is_complete = is_physical && !device;
    free(device);
}

/* The lower capability of the two ports. A port that reports less than the current state is
 * ignored; if the device does, the capability is unknown (0). */
static int32_t get_common_capability(int32_t device, int32_t port, int32_t current) {
    if (!device || device < current)
        return 0;
    return port && port >= current && port < device ? port : device;
}

static void read_capability(struct pcie_hop *hop, const struct hop_directories *directories,
                            struct pcie_link known) {
    struct pcie_link device = read_link(directories->device, false, known),
                     port = read_link(directories->port, false, (struct pcie_link){});
    hop->gen_max = get_common_capability(device.gen, port.gen, hop->gen);
    hop->width_max = get_common_capability(device.width, port.width, hop->width);
}

/* Without sysfs, hop_count is 0, but the first hop still holds NVML's values. */
static void copy_first_hop(struct gpu_record *record) {
    const struct pcie_hop *gpu_link = record->path.hops;
    record->telemetry.link_gen = gpu_link->gen;
    record->telemetry.link_width = gpu_link->width;
    record->telemetry.link_gen_max = gpu_link->gen_max;
    record->telemetry.link_width_max = gpu_link->width_max;
}

void pcie_open_path(struct gpu_record *record, struct pcie_link reported_capability) {
    struct pcie_path *path = &record->path;
    for (struct hop_directories *directories = hop_directories;
         directories < hop_directories + PCIE_HOPS_MAX; directories++) {
        free(directories->device);
        free(directories->port);
        *directories = (struct hop_directories){};
    }
    char *link = string_format("/sys/bus/pci/devices/%s", record->pci),
         *gpu = system_resolve_path(link);
    free(link);
    card_capability = reported_capability;
    if (gpu)
        find_hops(gpu, path);
    for (int i = 0; i == 0 || i < path->hop_count; i++)
        read_capability(&path->hops[i], &hop_directories[i],
                        i ? (struct pcie_link){} : card_capability);
    copy_first_hop(record);
}

/* Links inside a switch or a card may report arbitrary values. These are discarded once the
 * measured rate exceeds them. */
static void update_hop(struct pcie_hop *hop, struct hop_directories *directories,
                       struct pcie_link state, struct pcie_link capability, double rate) {
    if (!(rate > RATE_TOLERANCE * limits_get_pcie_rate(state.gen, state.width))) {
        hop->gen = state.gen;
        hop->width = state.width;
    }
    /* Some GPUs report a lower capability while idle. */
    read_capability(hop, directories, capability);
    directories->is_refuted |=
        rate > RATE_TOLERANCE * limits_get_pcie_rate(hop->gen_max, hop->width_max);
    if (directories->is_refuted)
        hop->gen = hop->width = hop->gen_max = hop->width_max = 0;
}

void pcie_sample_path(struct gpu_record *record, struct pcie_link gpu_link, double rate) {
    const struct pcie_link unknown = {};
    struct pcie_link states[PCIE_HOPS_MAX];
    int count = record->path.hop_count ? record->path.hop_count : 1;
    /* The states are read first, before the load ends. */
    for (int i = 0; i < count; i++)
        states[i] = read_link(hop_directories[i].device, true, i ? unknown : gpu_link);
    for (int i = 0; i < count; i++)
        update_hop(&record->path.hops[i], &hop_directories[i], states[i],
                   i ? unknown : card_capability, rate);
    copy_first_hop(record);
}
