/* Replaces src/gpu/system.c: the node's /sys, /proc and kernel log. Each GPU has its own root port,
 * and optionally a switch. The device number in a PCI address is the endpoint's index. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "gpu/system.h"
#include "sim.h"

/* Link endpoints are numbered from the GPU upwards, so index / 2 is the hop. */
enum { ENDPOINT_GPU };

static bool is_hidden(const struct sim_gpu *gpu) {
    return sim_has_fault(gpu, FAULT_HIDDEN, "") || sim_has_fault(gpu, FAULT_VM, "");
}

static bool has_sysfs(void) {
    return !sim_has_fault(sim.queried_gpu, FAULT_NOSYSFS, "");
}

char *system_resolve_path(const char *path) {
    char *nic = has_sysfs() ? sim_nic_resolve_path(path) : nullptr;
    if (nic)
        return nic;
    const struct sim_gpu *gpu = sim_find_gpu(strrchr(path, '/') + 1);
    if (!gpu || !has_sysfs())
        return nullptr;
    char *directory = string_format("/sys/devices/pci%x:00", SIM_DOMAIN);
    for (int endpoint = is_hidden(gpu) ? ENDPOINT_GPU : 2 * sim_count_hops(gpu) - 1;
         endpoint >= ENDPOINT_GPU; endpoint--) {
        char *child = string_format("%s/%.7s:%02x.0", directory, gpu->pci, (unsigned)endpoint);
        free(directory);
        directory = child;
    }
    return directory;
}

/* The driver lists every card, including those that the process may not open. */
char *system_list_directory(const char *directory) {
    if (strcmp(directory, "/proc/driver/nvidia/gpus") != 0 || !has_sysfs())
        return has_sysfs() ? sim_nic_list_directory(directory) : nullptr;
    char *names = alloc_zeroed(NODE_GPUS_MAX, sizeof sim.local_gpu->pci), *cursor = names;
    for (int i = 0; i < sim.node_gpu_count; i++)
        if (!sim_has_fault(sim.node_gpus[i], FAULT_MISSING, "") &&
            !strstr(names, sim.node_gpus[i]->pci))
            cursor += sprintf(cursor, "%s\n", sim.node_gpus[i]->pci);
    return names;
}

/* The card reports its own capability, and its port that of the slot. */
static char *read_link_attribute(const struct sim_gpu *gpu, int endpoint, const char *name) {
    struct pcie_link link = {gpu->model->gen, gpu->model->width};
    if (strncmp(name, "current_", strlen("current_")) == 0)
        link = sim_get_current_link(gpu, endpoint / 2);
    else if (endpoint != ENDPOINT_GPU)
        link = sim_get_hop_capability(gpu, endpoint / 2);
    if (strstr(name, "_link_width"))
        return string_format("%d\n", link.width);
    return string_format("%.1f GT/s PCIe\n", link.gen < 3 ? 2.5 * link.gen : exp2(link.gen));
}

static char *read_attribute(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    char *nic_content = sim_nic_read_file(path);
    if (nic_content)
        return nic_content;
    if (strcmp(path, "/proc/cpuinfo") == 0)
        return string_format("flags\t\t: fpu%s\n", is_hidden(sim.queried_gpu) ? " hypervisor" : "");
    if (strcmp(name, "osrelease") == 0 || strcmp(name, "bios_version") == 0)
        return string_format("simulated\n");
    if (strcmp(name, "vendor") == 0)
        return string_format("0x%04x\n", SIM_DOMAIN);
    if (strstr(name, "_link_"))
        return read_link_attribute(sim.queried_gpu,
                                   (int)strtol(name - strlen("00.0/"), nullptr, 16), name);
    return string_format("%s", "");
}

/* A port's extended capability list: advanced error reporting, then ACS. */
static uint32_t read_config_register(size_t offset) {
    const uint32_t acs_redirect_bits = 0x1d;
    return offset == 0x100   ? 0x14810001
           : offset == 0x148 ? 0x0001000d
           : offset == 0x14c
               ? 0x1f |
                     (sim_has_fault(sim.queried_gpu, FAULT_ACS, "") ? acs_redirect_bits << 16 : 0)
               : 0;
}

size_t system_read_file(const char *path, size_t offset, void *bytes, size_t size) {
    if (!has_sysfs())
        return 0;
    if (strcmp(strrchr(path, '/'), "/config") == 0) {
        memcpy(bytes, &(uint32_t){read_config_register(offset)}, sizeof(uint32_t));
        return sizeof(uint32_t);
    }
    char *content = read_attribute(path);
    size_t length = strnlen(content, size);
    memcpy(bytes, content, length);
    free(content);
    return length;
}

/* The worker's main thread appends, and its Xid thread reads. */
static char *kernel_messages[LINE_FAULTS_MAX];
static atomic_uint logged_count, read_count;

void sim_log_kernel_message(char *message) {
    kernel_messages[logged_count] = message;
    logged_count++;
}

bool system_read_kernel_message(char *message, size_t capacity) {
    if (read_count == logged_count)
        return false;
    snprintf(message, capacity, "4,%u,0,-;%s\n", read_count, kernel_messages[read_count]);
    free(kernel_messages[read_count++]);
    return true;
}
