/* Reads PCIe paths from mock sysfs trees of physical and virtual machines. */

#include <stdlib.h>

#include "base/string_util.h"
#include "gpu/pcie.h"
#include "gpu/system.h"
#include "mock_sysfs.h"
#include "unit/check.h"

enum { INTEL = 0x8086, BROADCOM = 0x1000, NVIDIA = 0x10de, QEMU = 0x1b36, AMAZON = 0x1d0f };
static const struct pcie_link unknown = {}, gen5_x16 = {5, 16};

static char directory[1024]; /* of the device that was added last */
static struct gpu_record gpu;

static void create_machine(const char *cpu_flags, const char *root_bus) {
    mock_sysfs_reset();
    mock_sysfs_write_line("/proc", "cpuinfo", "%s", cpu_flags);
    snprintf(directory, sizeof directory, "/sys/devices/%s", root_bus);
    gpu = gpu_record_make_unknown();
}

static void set_state(const char *speed, int width) {
    mock_sysfs_write_line(directory, "current_link_speed", "%s", speed);
    mock_sysfs_write_line(directory, "current_link_width", "%d", width);
}

/* Adds a device below the previous one, with its link trained to its capability. */
static void add_device(const char *address, int vendor, const char *speed, int width) {
    size_t length = strlen(directory);
    snprintf(directory + length, sizeof directory - length, "/%s", address);
    mock_sysfs_write_line(directory, "vendor", "0x%04x", vendor);
    mock_sysfs_write_line(directory, "max_link_speed", "%s", speed);
    mock_sysfs_write_line(directory, "max_link_width", "%d", width);
    set_state(speed, width);
}

static void open_gpu(struct pcie_link card) {
    STRING_COPY(gpu.pci, strrchr(directory, '/') + 1);
    mock_sysfs_create_link("/sys/bus/pci/devices", gpu.pci, directory);
    pcie_open_path(&gpu, card);
}

static bool has_hop_values(int hop_index, int gen, int width, int gen_max, int width_max) {
    const struct pcie_hop *hop = &gpu.path.hops[hop_index];
    const struct telemetry *telemetry = &gpu.telemetry;
    return hop->gen == gen && hop->width == width && hop->gen_max == gen_max &&
           hop->width_max == width_max &&
           (hop_index ||
            (telemetry->link_gen == gen && telemetry->link_width == width &&
             telemetry->link_gen_max == gen_max && telemetry->link_width_max == width_max));
}

static void test_narrow_switch_uplink_without_nvml(void) {
    uint32_t config[1024] = {
        [0x100 / 4] = 0x14810001, [0x148 / 4] = 0x0001000d, [0x14c / 4] = 0x001d001f};
    create_machine("flags : fpu sse\n", "pci0000:15");
    add_device("0000:15:01.0", INTEL, "16.0 GT/s PCIe", 8);
    mock_sysfs_write_bytes(directory, "config", config,
                           64); /* the bytes that an unprivileged user may read */
    add_device("0000:16:00.0", BROADCOM, "32.0 GT/s PCIe", 16);
    set_state("16.0 GT/s PCIe", 4);
    add_device("0000:17:00.0", BROADCOM, "32.0 GT/s PCIe", 16);
    mock_sysfs_write_bytes(directory, "config", config, sizeof config);
    add_device("0000:18:00.0", NVIDIA, "32.0 GT/s PCIe", 16);
    set_state("2.5 GT/s PCIe", 16);
    open_gpu(unknown);
    CHECK(gpu.path.hop_count == 2 && gpu.path.is_complete == 1);
    CHECK(has_hop_values(0, 0, 0, 5, 16) && has_hop_values(1, 0, 0, 4, 8));
    CHECK(gpu.path.hops[0].acs == 1 && gpu.path.hops[1].acs == -1);
    CHECK_STRING(gpu.path.hops[1].pci, "0000:16:00.0");
    set_state("32.0 GT/s PCIe", 16);
    pcie_sample_path(&gpu, unknown, 7.1);
    CHECK(has_hop_values(0, 5, 16, 5, 16) && has_hop_values(1, 4, 4, 4, 8));
    /* The link dropped to its idle state before it was read. */
    set_state("2.5 GT/s PCIe", 16);
    pcie_sample_path(&gpu, unknown, 7.1);
    CHECK(has_hop_values(0, 5, 16, 5, 16));
}

static void test_acs_state(uint32_t first_header, int expected) {
    uint32_t config[1024] = {[0x100 / 4] = first_header, [0x104 / 4] = 0x0001001f};
    create_machine("", "pci0000:00");
    add_device("0000:00:01.0", INTEL, "8 GT/s", 8);
    mock_sysfs_write_bytes(directory, "config", config, sizeof config);
    add_device("0000:01:00.0", NVIDIA, "16 GT/s", 16);
    open_gpu((struct pcie_link){4, 16});
    CHECK(gpu.path.hops[0].acs == expected && has_hop_values(0, 0, 0, 3, 8));
}

static void test_refuted_internal_link_is_discarded(void) {
    create_machine("", "pci0000:00/0000:00:0e.0/pci10000:e0");
    add_device("10000:e0:06.0", INTEL, "32.0 GT/s PCIe", 16);
    add_device("10000:e1:00.0", BROADCOM, "32.0 GT/s PCIe", 16);
    add_device("10000:e2:00.0", BROADCOM, "8.0 GT/s PCIe", 16);
    add_device("10000:e3:00.0", BROADCOM, "8.0 GT/s PCIe", 16);
    add_device("10000:e4:00.0", BROADCOM, "Unknown", 255);
    add_device("10000:e5:00.0", NVIDIA, "32.0 GT/s PCIe", 16);
    open_gpu(gen5_x16);
    pcie_sample_path(&gpu, gen5_x16, 55);
    pcie_sample_path(&gpu, gen5_x16, 12);
    CHECK(gpu.path.hop_count == 3 && gpu.path.is_complete == 1);
    CHECK(has_hop_values(0, 5, 16, 5, 16) && has_hop_values(1, 0, 0, 0, 0) &&
          has_hop_values(2, 5, 16, 5, 16));
}

/* The card trained down to x8. The emulated port's x8 must not become its capability. */
static void test_emulated_ports_are_ignored(const char *cpu_flags, int vendor) {
    create_machine(cpu_flags, "pci0000:00");
    add_device("0000:00:02.0", vendor, "2.5 GT/s PCIe", 1);
    add_device("0000:01:00.0", vendor, "2.5 GT/s PCIe", 1);
    add_device("0000:02:00.0", vendor, "32.0 GT/s PCIe", 8);
    add_device("0000:03:00.0", NVIDIA, "2.5 GT/s PCIe", 1);
    open_gpu(gen5_x16);
    pcie_sample_path(&gpu, (struct pcie_link){5, 8}, 0);
    CHECK(gpu.path.hop_count == 1 && gpu.path.is_complete == 0 && has_hop_values(0, 5, 8, 5, 16));
}

static void test_amazon_ports_describe_physical_links(void) {
    create_machine("flags : fpu hypervisor\n", "pci0000:44");
    add_device("0000:44:00.0", AMAZON, "16.0 GT/s PCIe", 8);
    add_device("0000:45:00.0", AMAZON, "16.0 GT/s PCIe", 8);
    add_device("0000:46:01.4", AMAZON, "32.0 GT/s PCIe", 16);
    add_device("0000:53:00.0", NVIDIA, "32.0 GT/s PCIe", 16);
    open_gpu(gen5_x16);
    pcie_sample_path(&gpu, gen5_x16, 14.2);
    CHECK(gpu.path.hop_count == 2 && gpu.path.is_complete == 0 && has_hop_values(1, 4, 8, 4, 8));
}

static void test_gpu_on_root_bus_has_incomplete_path(void) {
    create_machine("", "pci0000:00");
    add_device("0000:00:06.0", NVIDIA, "2.5 GT/s PCIe", 1);
    open_gpu(unknown);
    pcie_sample_path(&gpu, unknown, 55);
    CHECK(gpu.path.hop_count == 1 && gpu.path.is_complete == 0 && has_hop_values(0, 0, 0, 0, 0));
}

static void test_nvml_values_without_sysfs(void) {
    create_machine("", "");
    STRING_COPY(gpu.pci, "0000:01:00.0");
    pcie_open_path(&gpu, gen5_x16);
    pcie_sample_path(&gpu, (struct pcie_link){4, 16}, 26);
    CHECK(gpu.path.hop_count == 0 && gpu.path.is_complete == 0 && has_hop_values(0, 4, 16, 5, 16));
}

static void test_overlong_path_is_incomplete(void) {
    create_machine("", "pci0000:00");
    for (int i = 0; i < 2 * PCIE_HOPS_MAX + 2; i++) {
        char address[32];
        snprintf(address, sizeof address, "0000:%02x:00.0", (unsigned)i);
        add_device(address, BROADCOM, "32.0 GT/s PCIe", 16);
    }
    open_gpu(unknown);
    CHECK(gpu.path.hop_count == PCIE_HOPS_MAX && gpu.path.is_complete == 0);
    char *names = system_list_directory("/");
    CHECK(names && strcmp(names, "proc\nsys\n") == 0 &&
          !system_list_directory("/no/such/directory"));
    free(names);
}

int main(void) {

    test_narrow_switch_uplink_without_nvml();
    test_acs_state(0x0001000d, 0);  /* source validation only */
    test_acs_state(0, 0);           /* no capabilities */
    test_acs_state(0x10010001, -1); /* a cyclic list */
    test_acs_state(0xffffffff, -1);
    test_refuted_internal_link_is_discarded();
    test_emulated_ports_are_ignored("flags : fpu hypervisor\n", INTEL);
    test_emulated_ports_are_ignored("Features : fp asimd\n", QEMU);
    test_amazon_ports_describe_physical_links();
    test_gpu_on_root_bus_has_incomplete_path();
    test_nvml_values_without_sysfs();
    test_overlong_path_is_incomplete();

    return check_report_results();
}
