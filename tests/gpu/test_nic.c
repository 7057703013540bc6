/* Reads InfiniBand, RoCE, EFA and Slingshot ports from a mock sysfs. */
#include <stdlib.h>

#include "base/alloc.h"
#include "gpu/nic.h"
#include "mock_sysfs.h"
#include "unit/check.h"

#define PORT_DIRECTORY(device) "/sys/class/infiniband/" device "/ports/1"
constexpr int MELLANOX = 0x15b3;
constexpr int AMAZON = 0x1d0f;
constexpr int HPE = 0x17db;

static struct network_path path;
static struct nic_counters initial[NICS_MAX];
static const struct nic *const nic = path.nics;

static void start_case(const char *port_name) {
    mock_sysfs_reset();
    path = gpu_record_make_unknown().network;
    memset(initial, 0, sizeof initial);
    path.nic_count = 1;
    STRING_COPY(path.nics[0].name, port_name);
}

static void set_counter_and_read(const char *directory, const char *name, int value) {
    mock_sysfs_write_line(directory, name, "%d", value);
    nic_read_network_path(&path, initial);
}

static void test_infiniband_counters_saturate() {
    const char *port = PORT_DIRECTORY("mlx5_0");
    start_case("mlx5_0");
    mock_sysfs_add_rdma_port("mlx5_0", 1, "InfiniBand", 400, "0000:18:00.0", MELLANOX);
    mock_sysfs_write_line(port, "counters/link_error_recovery", "0");
    mock_sysfs_write_line(port, "counters/symbol_error", "65535");
    mock_sysfs_write_line(port, "hw_counters/packet_seq_err", "0");
    set_counter_and_read(port, "counters/link_downed", 253);
    CHECK(nic->up == 1 && nic->rate == 400 && nic->link_down_count == 0 && nic->errors == -1);
    CHECK_STRING(path.saturated_counter, "mlx5_0/symbol_error");
    CHECK_STRING(nic->pci, "0000:18:00.0");
    set_counter_and_read(port, "counters/link_downed", 255);
    CHECK(nic->link_down_count == 2);
    CHECK_STRING(path.saturated_counter, "mlx5_0/link_downed");
    /* A reset counter counts from 0, and a remote port's faults are not this one's. */
    mock_sysfs_write_line(port, "hw_counters/packet_seq_err", "900");
    set_counter_and_read(port, "counters/symbol_error", 7);
    CHECK(nic->errors == 7);
}

static void test_roce_counts_in_hw_counters_and_its_interface() {
    const char *port = PORT_DIRECTORY("mlx5_0");
    const char *interface = "/sys/class/infiniband/mlx5_0/device/net/ens1";
    start_case("mlx5_0");
    mock_sysfs_add_rdma_port("mlx5_0", 1, "Ethernet", 200, "0000:18:00.0", MELLANOX);
    mock_sysfs_add_rdma_port("mlx5_1", 1, "Ethernet", 25, "0000:19:00.0", MELLANOX);
    mock_sysfs_write_line(interface, "carrier_down_count", "4");
    mock_sysfs_write_line(port, "counters/link_downed", "4");
    set_counter_and_read(port, "hw_counters/packet_seq_err", 70000);
    CHECK(path.infiniband == 0 && path.roce_port_count == 1);
    mock_sysfs_write_line(interface, "carrier_down_count", "5");
    mock_sysfs_write_line(port, "counters/link_downed", "5");
    set_counter_and_read(port, "hw_counters/packet_seq_err", 70500);
    CHECK(nic->errors == 500 && nic->link_down_count == 1 && !*path.saturated_counter);
}

static void test_efa_counts_in_hw_counters() {
    start_case("rdmap79s0");
    mock_sysfs_add_rdma_port("rdmap79s0", 1, "Unknown", 100, "0000:4f:00.0", AMAZON);
    set_counter_and_read(PORT_DIRECTORY("rdmap79s0"), "hw_counters/rx_drops", 10);
    set_counter_and_read(PORT_DIRECTORY("rdmap79s0"), "hw_counters/rx_drops", 310);
    CHECK(nic->errors == 300 && nic->link_down_count == -1 && path.infiniband == 1);
}

static void test_slingshot_with_and_without_its_interface() {
    const char *device = "/sys/class/cxi/cxi0/device";
    start_case("cxi0");
    mock_sysfs_add_pci_device("/sys/class/cxi/cxi0", "0000:41:00.0", HPE);
    mock_sysfs_write_line(device, "properties/speed", "200000");
    set_counter_and_read(device, "properties/link", 1);
    CHECK(nic->up == 1 && nic->rate == 200 && nic->link_down_count == -1 && path.infiniband == 1);
    memset(initial, 0, sizeof initial);
    set_counter_and_read(device, "net/hsn0/carrier_down_count", 1);
    mock_sysfs_write_line(device, "properties/link", "0");
    mock_sysfs_write_line(device, "properties/speed", "0");
    set_counter_and_read(device, "net/hsn0/carrier_down_count", 2);
    CHECK(nic->up == 0 && nic->rate == 200 && nic->link_down_count == 1 && path.infiniband == 0);
    CHECK_STRING(path.ports_down, "cxi0");
}

static void test_second_port_of_a_device() {
    start_case("mlx4_0:2");
    mock_sysfs_add_rdma_port("mlx4_0", 1, "InfiniBand", 10, "0000:18:00.0", MELLANOX);
    mock_sysfs_add_rdma_port("mlx4_0", 2, "InfiniBand", 56, nullptr, 0);
    set_counter_and_read(PORT_DIRECTORY("mlx4_0"), "state", 1);
    CHECK(nic->up == 1 && nic->rate == 56 && path.infiniband == 1);
    CHECK_STRING(path.ports_down, "mlx4_0");
}

static void add_four_functions(const char *name_prefix, const char *slot) {
    for (int function = 0; function < 4; function++) {
        char *name = string_format("%s%d", name_prefix, function);
        char *pci = string_format("%s.%d", slot, function);
        mock_sysfs_add_rdma_port(name, 1, "InfiniBand", 100, pci, MELLANOX);
        free(pci);
        free(name);
    }
}

static void test_nvswitch_management_ports_are_not_compute_ports() {
    static const char vpd[] = "\x82\x10\0ConnectX7 mezz\0VAMLX:SMDL=SW_MNG:MODL=C7010Z";
    start_case("eth0");
    add_four_functions("bridge", "0000:05:00");
    mock_sysfs_add_rdma_port("passed_through", 1, "InfiniBand", 100, "0000:06:00.0", MELLANOX);
    mock_sysfs_write_bytes("/sys/class/infiniband/passed_through/device", "vpd", vpd, sizeof vpd);
    nic_read_network_path(&path, initial);
    CHECK(path.infiniband == 0 && nic_is_management_port("bridge2"));
    /* An EDR adapter with three virtual functions. */
    add_four_functions("edr", "0000:07:00");
    mock_sysfs_create_link("/sys/class/infiniband/edr3/device", "physfn",
                           "/sys/bus/pci/devices/0000:07:00.0");
    struct string_table ports = {};
    nic_list_compute_ports(&ports);
    CHECK(ports.count == 4 && string_table_find(&ports, "edr0") == 0);
    string_table_free(&ports);
}

int main() {
    test_infiniband_counters_saturate();
    test_roce_counts_in_hw_counters_and_its_interface();
    test_efa_counts_in_hw_counters();
    test_slingshot_with_and_without_its_interface();
    test_second_port_of_a_device();
    test_nvswitch_management_ports_are_not_compute_ports();
    return check_report_results();
}
