/* The names of a record's enum values, and its default state. */
#include "model/gpu_record.h"

#include <math.h>

const char *const status_names[STATUS_COUNT] = {"ok",      "skipped", "unmeasured", "lost",
                                                "missing", "error",   "corrupt",    "crashed",
                                                "hung",    "absent",  "unreachable"};
const char *const link_names[LINK_COUNT] = {"unknown", "pcie", "nvlink", "same_chip", "none"};
const char *const far_end_names[FAR_COUNT] = {"unknown", "gpu", "switch", "cpu"};
const char *const fabric_names[FABRIC_COUNT] = {"unknown",   "none",          "starting",
                                                "ready",     "failed",        "degraded",
                                                "unhealthy", "misconfigured", "recovering"};
const char *const recovery_action_names[RECOVERY_COUNT] = {"unknown",
                                                           "none",
                                                           "gpu_reset",
                                                           "node_reboot",
                                                           "drain_p2p",
                                                           "drain_and_reset",
                                                           "recover_imex_domain",
                                                           "other"};
const char *const net_transport_names[NET_TRANSPORT_COUNT] = {"unknown", "sockets", "rdma"};

void gpu_record_copy_health(struct gpu_record *target, const struct gpu_record *source) {
    target->health = source->health;
    target->nvlinks = source->nvlinks;
    target->telemetry.replays = source->telemetry.replays;
}

struct gpu_record gpu_record_make_unknown(void) {
    struct gpu_record gpu = {
        .index = -1,
        .module_id = -1,
        .power_limit = NAN,
        .nvlinks = {.count = -1,
                    .rate = NAN,
                    .c2c_rate = NAN,
                    .c2c_links = -1,
                    .c2c_links_up = -1,
                    .c2c_errors = -1,
                    .last_c2c_error_reading = -1,
                    .bit_error_rate = NAN},
        .health = {.ecc_corrected = -1,
                   .ecc_uncorrected = -1,
                   .remap_pending = -1,
                   .remap_failed = -1,
                   .xids_watched = -1,
                   .memory_unrepairable = -1,
                   .last_replay_reading = -1},
        .network = {.gpudirect = -1, .infiniband = -1, .roce_port_count = -1},
        .rank = -1,
        .sharing_rank_count = 1,
        .memory_peak = NAN,
        .numa_memory = -1,
        .remote_cpus = -1,
        .remote_memory = -1,
        .telemetry = {.throttle_reasons = -1,
                      .sm_mhz = -1,
                      .sm_mhz_max = -1,
                      .memory_mhz = -1,
                      .memory_mhz_max = -1,
                      .temperature = -1,
                      .replays = -1,

                      .other_processes = -1},
        .run = -1,
        .peer_group = -1,
    };
    for (int i = 0; i < COST_COUNT; i++)
        gpu.costs[i] = NAN;
    for (int i = 0; i < PCIE_HOPS_MAX; i++)
        gpu.path.hops[i].acs = -1;
    for (int i = 0; i < NVLINKS_MAX; i++)
        gpu.nvlinks.links[i] = (struct nvlink){.up = -1, .errors = -1, .last_error_reading = -1};
    for (int i = 0; i < NICS_MAX; i++)
        gpu.network.nics[i] =
            (struct nic){.up = -1, .rate = NAN, .errors = -1, .link_down_count = -1};
    return gpu;
}
