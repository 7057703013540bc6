/* The table of a GPU record's fields. */
#include "model/columns.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

const struct meanings status_meanings = {status_names, STATUS_COUNT};
const struct meanings link_meanings = {link_names, LINK_COUNT};

static const struct meanings far_end_meanings = {far_end_names, FAR_COUNT};
static const struct meanings fabric_meanings = {fabric_names, FABRIC_COUNT};
static const struct meanings recovery_meanings = {recovery_action_names, RECOVERY_COUNT};
static const struct meanings transport_meanings = {net_transport_names, NET_TRANSPORT_COUNT};

const struct repetition repetitions[REPETITION_COUNT] = {
    {"hop", offsetof(struct gpu_record, path.hop_count), sizeof(struct pcie_hop), PCIE_HOPS_MAX},
    {"nvlink", offsetof(struct gpu_record, nvlinks.count), sizeof(struct nvlink), NVLINKS_MAX},
    {"nic", offsetof(struct gpu_record, network.nic_count), sizeof(struct nic), NICS_MAX}};

#define MEMBER(field) (((struct gpu_record *)0)->field)
/* clang-format off */
#define COLUMN(dataset, field)                                                                     \
    .name = (dataset), .offset = offsetof(struct gpu_record, field), .size = sizeof MEMBER(field), \
    .type = _Generic(MEMBER(field), char *: COLUMN_STRING, int32_t: COLUMN_INT32,                    \
                     int64_t: COLUMN_INT64, double: COLUMN_REAL)
/* clang-format on */

const struct column gpu_columns[] = {
    {COLUMN("gpu", uuid), .flags = COLUMN_CORE | COLUMN_IDENTITY},
    {COLUMN("gpu_node", node), .flags = COLUMN_CORE | COLUMN_IDENTITY},
    {COLUMN("gpu_model", model), .flags = COLUMN_CORE},
    {COLUMN("gpu_cpu_model", cpu_model), .flags = COLUMN_CORE},
    {COLUMN("gpu_pci", pci), .flags = COLUMN_CORE},
    {COLUMN("gpu_link_gen", telemetry.link_gen), .flags = COLUMN_CORE | COLUMN_KEPT},
    {COLUMN("gpu_link_width", telemetry.link_width), .flags = COLUMN_CORE | COLUMN_KEPT},
    {COLUMN("gpu_link_gen_max", telemetry.link_gen_max), .flags = COLUMN_CORE | COLUMN_KEPT},
    {COLUMN("gpu_link_width_max", telemetry.link_width_max), .flags = COLUMN_CORE | COLUMN_KEPT},
    {COLUMN("gpu_slot", slot)},
    {COLUMN("gpu_rank", rank)},
    {COLUMN("gpu_sharers", sharing_rank_count)},
    {COLUMN("gpu_status", status), .meanings = &status_meanings},
    {COLUMN("gpu_reason", reason)},
    {COLUMN("gpu_silent", is_unresponsive)},
    {COLUMN("gpu_peer_group", peer_group), .flags = COLUMN_DERIVED},
    {COLUMN("gpu_mig_profile", mig_profile)},
    {COLUMN("gpu_driver", driver)},
    {COLUMN("gpu_created", created)},
    {COLUMN("gpu_host_link", host_link), .meanings = &link_meanings, .flags = COLUMN_KEPT},
    {COLUMN("gpu_memory_peak", memory_peak), .units = "GB/s", .flags = COLUMN_KEPT},
    {COLUMN("gpu_memory_bytes", memory_bytes), .units = "bytes"},
    {COLUMN("gpu_cache_bytes", cache_bytes), .units = "bytes", .flags = COLUMN_KEPT},
    {COLUMN("gpu_cpu_cache_bytes", cpu_cache_bytes), .units = "bytes"},
    {COLUMN("gpu_cpus", cpus)},
    {COLUMN("gpu_numa_near", numa_near)},
    {COLUMN("gpu_numa_memory", numa_memory), .flags = COLUMN_KEPT},
    {COLUMN("gpu_remote_cpus", remote_cpus)},
    {COLUMN("gpu_remote_memory", remote_memory), .flags = COLUMN_KEPT},
    {COLUMN("gpu_threads", threads), .flags = COLUMN_KEPT},
    {COLUMN("gpu_throttle_reasons", telemetry.throttle_reasons), .flags = COLUMN_KEPT},
    {COLUMN("gpu_sm_mhz", telemetry.sm_mhz), .units = "MHz", .flags = COLUMN_KEPT},
    {COLUMN("gpu_sm_mhz_max", telemetry.sm_mhz_max), .units = "MHz", .flags = COLUMN_KEPT},
    {COLUMN("gpu_memory_mhz", telemetry.memory_mhz), .units = "MHz", .flags = COLUMN_KEPT},
    {COLUMN("gpu_memory_mhz_max", telemetry.memory_mhz_max), .units = "MHz", .flags = COLUMN_KEPT},
    {COLUMN("gpu_temperature", telemetry.temperature), .units = "degC", .flags = COLUMN_KEPT},
    {COLUMN("gpu_replays", telemetry.replays), .flags = COLUMN_KEPT},
    {COLUMN("gpu_other_processes", telemetry.other_processes), .flags = COLUMN_KEPT},
    {COLUMN("gpu_cost_bytes", cost_bytes), .units = "bytes"},
    {COLUMN("gpu_cost_context", costs[COST_CONTEXT]), .units = "s"},
    {COLUMN("gpu_cost_device_alloc", costs[COST_DEVICE_ALLOC]), .units = "s"},
    {COLUMN("gpu_cost_pin", costs[COST_PIN]), .units = "s"},
    {COLUMN("gpu_cost_first_touch", costs[COST_FIRST_TOUCH]), .units = "s"},
    {COLUMN("gpu_cost_first_copy", costs[COST_FIRST_COPY]), .units = "s"},
    {COLUMN("gpu_cost_steady_copy", costs[COST_STEADY_COPY]), .units = "s"},
    {COLUMN("gpu_cost_pinned_copy", costs[COST_PINNED_COPY]), .units = "s"},
    {COLUMN("gpu_cost_pinned_touch", costs[COST_PINNED_TOUCH]), .units = "s"},
    {COLUMN("gpu_cost_register", costs[COST_REGISTER]), .units = "s"},
    {COLUMN("gpu_cost_first_launch", costs[COST_FIRST_LAUNCH]), .units = "s"},
    {COLUMN("gpu_index", index)},
    {COLUMN("gpu_serial", serial)},
    {COLUMN("gpu_vbios", vbios)},
    {COLUMN("gpu_part_number", part_number)},
    {COLUMN("gpu_module_id", module_id)},
    {COLUMN("gpu_power_limit", power_limit), .units = "W"},
    {COLUMN("gpu_kernel", kernel)},
    {COLUMN("gpu_bios", bios)},
    {COLUMN("gpu_hops", path.hop_count)},
    {COLUMN("gpu_path_whole", path.is_complete)},
    {COLUMN("gpu_nvlinks", nvlinks.count)},
    {COLUMN("gpu_nvlink_rate", nvlinks.rate), .units = "GB/s"},
    {COLUMN("gpu_fabric", nvlinks.fabric), .meanings = &fabric_meanings},
    {COLUMN("gpu_c2c_links", nvlinks.c2c_links)},
    {COLUMN("gpu_c2c_links_up", nvlinks.c2c_links_up)},
    {COLUMN("gpu_c2c_rate", nvlinks.c2c_rate), .units = "GB/s"},
    {COLUMN("gpu_c2c_errors", nvlinks.c2c_errors), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_nvlink_ber", nvlinks.bit_error_rate), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_fabric_clique", nvlinks.fabric_clique), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_ecc_corrected", health.ecc_corrected)},
    {COLUMN("gpu_ecc_uncorrected", health.ecc_uncorrected)},
    {COLUMN("gpu_remap_pending", health.remap_pending)},
    {COLUMN("gpu_remap_failed", health.remap_failed)},
    {COLUMN("gpu_xids", health.xids)},
    {COLUMN("gpu_xid_subcodes", health.xid_subcodes), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_xids_watched", health.xids_watched), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_memory_unrepairable", health.memory_unrepairable), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_recovery_action", health.recovery_action), .meanings = &recovery_meanings,
     .flags = COLUMN_SPARSE},
    {COLUMN("gpu_switches", switches), .flags = COLUMN_KEPT},
    {COLUMN("gpu_net_transport", network.transport), .meanings = &transport_meanings},
    {COLUMN("gpu_net_gpudirect", network.gpudirect)},
    {COLUMN("gpu_net_infiniband", network.infiniband)},
    {COLUMN("gpu_net_roce", network.roce_port_count), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_net_ports_down", network.ports_down)},
    {COLUMN("gpu_net_saturated_counter", network.saturated_counter), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_net_ports_unused", network.ports_unused)},
    {COLUMN("gpu_net_imex_failed", network.imex_failed)},
    {COLUMN("gpu_nics", network.nic_count)},
    {COLUMN("gpu_not_seen", not_seen)},
    {COLUMN("gpu_earlier_fault", earlier_fault)},
    {COLUMN("gpu_run", run), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_ordinal", ordinal), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_soak_duration", soak_duration), .units = "s", .flags = COLUMN_SPARSE},
    {COLUMN("gpu_loaded_paths", loaded_paths), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_earlier_xids", earlier_xids), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_earlier_ecc", earlier_ecc), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_is_sample", is_sample), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_partial_allocation", is_partial_allocation), .flags = COLUMN_SPARSE},
    {COLUMN("gpu_installed_count", installed_gpu_count), .flags = COLUMN_SPARSE},
    {COLUMN("hop_pci", path.hops[0].pci), .repetition = &repetitions[0]},
    {COLUMN("hop_gen", path.hops[0].gen), .repetition = &repetitions[0], .flags = COLUMN_KEPT},
    {COLUMN("hop_width", path.hops[0].width), .repetition = &repetitions[0], .flags = COLUMN_KEPT},
    {COLUMN("hop_gen_max", path.hops[0].gen_max), .repetition = &repetitions[0]},
    {COLUMN("hop_width_max", path.hops[0].width_max), .repetition = &repetitions[0]},
    {COLUMN("hop_acs", path.hops[0].acs), .repetition = &repetitions[0]},
    {COLUMN("nvlink_up", nvlinks.links[0].up), .repetition = &repetitions[1]},
    {COLUMN("nvlink_far_end", nvlinks.links[0].far_end), .repetition = &repetitions[1],
     .meanings = &far_end_meanings},
    {COLUMN("nvlink_far_pci", nvlinks.links[0].far_pci), .repetition = &repetitions[1]},
    {COLUMN("nvlink_errors", nvlinks.links[0].errors), .repetition = &repetitions[1]},
    {COLUMN("nic_name", network.nics[0].name), .repetition = &repetitions[2]},
    {COLUMN("nic_pci", network.nics[0].pci), .repetition = &repetitions[2]},
    {COLUMN("nic_adapter", network.nics[0].adapter), .repetition = &repetitions[2]},
    {COLUMN("nic_up", network.nics[0].up), .repetition = &repetitions[2]},
    {COLUMN("nic_rate", network.nics[0].rate), .repetition = &repetitions[2], .units = "Gbit/s"},
    {COLUMN("nic_gen", network.nics[0].gen), .repetition = &repetitions[2]},
    {COLUMN("nic_width", network.nics[0].width), .repetition = &repetitions[2]},
    {COLUMN("nic_gen_max", network.nics[0].gen_max), .repetition = &repetitions[2]},
    {COLUMN("nic_width_max", network.nics[0].width_max), .repetition = &repetitions[2]},
    {COLUMN("nic_errors", network.nics[0].errors), .repetition = &repetitions[2]},
    {COLUMN("nic_downs", network.nics[0].link_down_count), .repetition = &repetitions[2]},

};
const size_t gpu_column_count = COUNT_OF(gpu_columns);

char *column_get_field(const struct column *column, const struct gpu_record *gpu, size_t item) {
    return (char *)gpu + column->offset + (item ? item * column->repetition->stride : 0);
}

size_t repetition_count_items(const struct repetition *repetition, const struct gpu_record *gpu) {
    int32_t count = *(const int32_t *)(const void *)((const char *)gpu + repetition->count_offset);
    return count < 0                               ? 0
           : (size_t)count < repetition->max_count ? (size_t)count
                                                   : repetition->max_count;
}

double column_get_number(const struct column *column, const struct gpu_record *gpu, size_t item) {
    const void *field = column_get_field(column, gpu, item);
    if (column->type == COLUMN_INT32)
        return *(const int32_t *)field;
    return column->type == COLUMN_INT64 ? (double)*(const int64_t *)field : *(const double *)field;
}

bool column_is_equal(const struct column *column, const struct gpu_record *a,
                     const struct gpu_record *b, size_t item) {
    if (column->type == COLUMN_STRING)
        return !strcmp(column_get_field(column, a, item), column_get_field(column, b, item));
    double x = column_get_number(column, a, item), y = column_get_number(column, b, item);
    return x == y || (isnan(x) && isnan(y));
}

void column_set_number(const struct column *column, struct gpu_record *gpu, size_t item,
                       double number) {
    void *field = column_get_field(column, gpu, item);
    if (column->type == COLUMN_INT32)
        *(int32_t *)field = (int32_t)number;
    else if (column->type == COLUMN_INT64)
        *(int64_t *)field = (int64_t)number;
    else
        *(double *)field = number;
}
