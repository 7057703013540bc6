/* Parses NCCL log lines in the formats of its versions and plugins. */
#include <stdlib.h>

#include "base/alloc.h"
#include "mock_sysfs.h"
#include "model/network.h"
#include "run/nccl_log.h"
#include "unit/check.h"

static struct nccl_log parser;

static struct gpu_record read_lines(const char *const *lines) {
    struct gpu_record gpu = gpu_record_make_unknown();
    parser = (struct nccl_log){};
    for (; *lines; lines++) {
        char *line = string_format("gpu07:4711:4720 [3] NCCL %s\n", *lines);
        nccl_log_read_line(&parser, line, &gpu.network);
        free(line);
    }
    return gpu;
}

#define READ_LINES(...) read_lines((const char *const[]){__VA_ARGS__, nullptr})

static void test_infiniband(void) {
    struct gpu_record gpu =
        READ_LINES("INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_3:1/IB [RO]; OOB eth0:192.0.2.1<0>",
                   "INFO Using network IB",
                   "INFO Channel 00/1 : 0[3b000] -> 1[3b000] [send] via NET/IB/1/Shared",
                   "INFO Channel 00/1 : 1[3b000] -> 0[3b000] [receive] via NET/IB/1/GDRDMA/Shared");
    CHECK_STRING(network_format_nic_names(&gpu).string, "mlx5_3");
    CHECK(gpu.network.transport == NET_RDMA && gpu.network.gpudirect == 1 && !parser.over_nvlink);
}

static void test_fused_nics_and_plugins(void) {
    struct gpu_record gpu = READ_LINES(
        "INFO Using network IBext_v9",
        "INFO NET/IBext_v9 : GPU Direct RDMA Enabled for HCA 8 'mlx5_0+mlx5_1'",
        "INFO NET/IBext_v9 : GPU Direct RDMA Enabled for HCA 9 'mlx5_1_dma'",
        "INFO GPU Direct RDMA Disabled for GPU 0 / HCA 8 (distance 7 > 4)",
        "INFO Channel 00/1 : 1[0] -> 0[0] [receive] via NET/IBext_v9/8/Shared",
        "INFO Channel 01/1 : 1[0] -> 0[0] [receive] via NET/IBext_v9/9/GDRDMA(PCI)/Shared");
    CHECK_STRING(network_format_nic_names(&gpu).string, "mlx5_0+mlx5_1");
    CHECK(gpu.network.gpudirect == 0);
    gpu = READ_LINES("INFO Using network AWS Libfabric",
                     "INFO NET/AWS Libfabric : GPU Direct RDMA Enabled for HCA 2 'rdmap79s0'",
                     "INFO Channel 00/1 : 1[0] -> 0[0] [receive] via NET/AWS Libfabric/2/GDRDMA");
    CHECK_STRING(network_format_nic_names(&gpu).string, "rdmap79s0");
}

static void test_failure_before_any_connection(void) {
    struct gpu_record gpu =
        READ_LINES("INFO Bootstrap: Using data:10.216.0.14<0>",
                   "INFO NET/Socket : Using [0]data:10.216.0.14<0>", "INFO Using network Socket",
                   "WARN socketPollConnect: No route to host", "WARN a later one via NET/Socket/0");
    CHECK(gpu.network.transport == NET_SOCKETS && gpu.network.nic_count == 0);
    CHECK_STRING(parser.warning.message, "socketPollConnect: No route to host");
    nccl_log_assume_only_device(&parser, &gpu.network);
    CHECK_STRING(network_format_nic_names(&gpu).string, "data");
}

static void test_nvlink_and_malformed_lines(void) {
    struct gpu_record gpu =
        READ_LINES("INFO Channel 00/1 : 0[0] -> 1[0] via P2P/MNNVL", "INFO  via NET/",
                   "INFO x for HCA 4096 'a'", "INFO y : Using [", "INFO z via NET/IB/-1");
    CHECK(parser.over_nvlink && gpu.network.nic_count == 0);
}

#define RECEIVE_VIA(route) ("INFO Channel 00/1 : 1[0] -> 0[0] [receive] via NET/" route)

static void check_listed_ports(const char *expected) {
    struct string_table ports = {};
    nccl_log_list_ports(&parser, &ports);
    char *names = string_table_join(&ports, ",", SIZE_MAX);
    CHECK_STRING(names, expected);
    free(names);
    string_table_free(&ports);
}

static void test_merged_port_spellings(void) {
    struct gpu_record gpu =
        READ_LINES(("INFO NET/IB : Using [0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB} [1]={[2] "
                    "mlx5_2:1/IB, [3] mlx5_3:1/IB} [2]mlx5_4:1/IB [RO]; OOB eth0:192.0.2.1<0>"),
                   "INFO NET/IB : GPU Direct RDMA (DMABUF) enabled for HCA 1 'mlx5_1",
                   "INFO Using network IBext_v8", RECEIVE_VIA("IBext_v8/1/GDRDMA"));
    CHECK_STRING(network_format_nic_names(&gpu).string, "mlx5_2+mlx5_3");
    check_listed_ports("mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_4");
    gpu =
        READ_LINES("INFO NET/IB : Made virtual device [70] name=mlx5_0+mlx5_1 speed=400000 ndevs=2",
                   "INFO Using network IB", RECEIVE_VIA("IB/70/GDRDMA"));
    CHECK_STRING(network_format_nic_names(&gpu).string, "mlx5_0+mlx5_1");
    gpu = READ_LINES(
        "INFO NET/IB : Using [0]={[0] mlx4_0:1/IB, [1] mlx4_0:2/IB} ; OOB eth0:192.0.2.1<0>",
        "INFO Using network IB", "INFO NET/IB : GPU Direct RDMA Enabled for HCA 0 'mlx4_0+mlx4_0'",
        RECEIVE_VIA("IB/0"));
    CHECK_STRING(network_format_nic_names(&gpu).string, "mlx4_0+mlx4_0:2");
}

static void test_other_plugins_do_not_rename_devices(void) {
    struct gpu_record gpu = READ_LINES(
        "INFO NET/Socket : Using [0]eth0:2001:db8::1<0>",
        "INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:192.0.2.1<0>",
        "INFO Using network Socket", "INFO NET/Socket : GPU Direct RDMA Disabled for HCA 0 'eth0'",
        "INFO NET/SHARP : GPU Direct RDMA Enabled for HCA 0 'mlx5_0'", RECEIVE_VIA("Socket/0"));
    CHECK_STRING(network_format_nic_names(&gpu).string, "eth0");
    check_listed_ports("eth0");
    gpu = READ_LINES("INFO NET/Socket : Using [0]eth0:2001:db8::1<0>", RECEIVE_VIA("Socket/0"));
    CHECK_STRING(network_format_nic_names(&gpu).string, "eth0");
}

static void test_libfabric_providers(void) {
    CHECK(READ_LINES("INFO NET/OFI Selected Provider is tcp;ofi_rxm (found 2 nics)",
                     "INFO Using network AWS Libfabric")
              .network.transport == NET_SOCKETS);
    CHECK(READ_LINES(
              "INFO NET/OFI Selected provider is verbs;ofi_rxm, fabric is IB-0xfe80 (found 2 nics)",
              "INFO Using network OFI")
              .network.transport == NET_RDMA);
    CHECK(READ_LINES("INFO NET/OFI Selected provider is tcp, fabric is 192.0.2.0/24 (found 1 nics)",
                     "INFO Using network IB")
              .network.transport == NET_RDMA);
}

static void test_efa_groups_expand_to_their_rails(void) {
    mock_sysfs_add_rdma_port("efa_a", 1, "Unknown", 100, "0000:4f:00.0", 0x1d0f);
    mock_sysfs_add_rdma_port("efa_b", 1, "Unknown", 100, "0000:50:00.0", 0x1d0f);
    mock_sysfs_add_rdma_port("efa_c", 1, "Unknown", 100, "0000:60:00.0", 0x1d0f);
    mock_sysfs_add_rdma_port("efa_d", 1, "Unknown", 100, "0000:61:00.0", 0x1d0f);
    struct gpu_record gpu = READ_LINES(
        "INFO NET/OFI NIC group 0 device #0 0000:61:00.0",
        "INFO NET/OFI NIC group 0 device #1 0000:60:00.0",
        "INFO NET/OFI NIC group 1 device #0 0000:50:00.0",
        "INFO NET/OFI NIC group 1 device #1 0000:4f:00.0", "INFO Using network Libfabric",
        "INFO NET/Libfabric : GPU Direct RDMA Enabled for HCA 0 'efa_b-rdm'",
        "INFO NET/Libfabric : GPU Direct RDMA Enabled for HCA 1 'efa_d'",
        RECEIVE_VIA("Libfabric/0/GDRDMA"));
    CHECK_STRING(network_format_nic_names(&gpu).string, "efa_b+efa_a");
    check_listed_ports("efa_b,efa_a,efa_d,efa_c");
}

int main(void) {
    mock_sysfs_reset();
    test_merged_port_spellings();
    test_other_plugins_do_not_rename_devices();
    test_libfabric_providers();
    test_efa_groups_expand_to_their_rails();
    test_infiniband();
    test_fused_nics_and_plugins();
    test_failure_before_any_connection();
    test_nvlink_and_malformed_lines();
    return check_report_results();
}
