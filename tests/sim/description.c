/* Parses the description of a simulated cluster. */
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/lines.h"
#include "base/string_util.h"
#include "base/vector.h"
#include "model/limits.h"
#include "model/modes.h"
#include "sim.h"

#define WHITESPACE " \t\r\n"
#define FILE_BYTES_MAX (8 * MIB)
enum { GPUS_MAX = 100000 };

/* NVLink counts are from NVIDIA's data sheets, and their wire rates from nvidia-smi. */
/* clang-format off */
static const struct model models[] = {
    {"v100", "Tesla V100-SXM2-32GB", "Simulated Xeon Gold", "",
     LINK_PCIE, 3, 16, 32, 6, 12.4, 42, 898, 9, 300, BEFORE_AMPERE,
     {NVLINK_TOPOLOGY_QUAD_MESH, 6, 25781, 48.0 / 2}},
    {"dgx1", "Tesla V100-SXM2-32GB", "Simulated Xeon E5", "",
     LINK_PCIE, 3, 16, 32, 6, 12.4, 48, 898, 9, 300, BEFORE_AMPERE,
     {NVLINK_TOPOLOGY_CUBE_MESH, 6, 25781, 24.2}},
    {"a100", "NVIDIA A100-SXM4-80GB", "Simulated EPYC", "",
     LINK_PCIE, 4, 16, 80, 40, 26, 96, 2039, 14, 400, AMPERE_TO_HOPPER,
     {NVLINK_TOPOLOGY_SWITCH, 12, 25000, 275.0 / 12}},
    {"h100", "NVIDIA H100 80GB HBM3", "Simulated Xeon Platinum", "",
     LINK_PCIE, 5, 16, 80, 50, 55.4, 280, 3352, 12, 700, AMPERE_TO_HOPPER,
     {NVLINK_TOPOLOGY_SWITCH, 18, 26562, 370.0 / 18}},
    {"h200", "NVIDIA H200", "Simulated Xeon Platinum", "",
     LINK_PCIE, 5, 16, 140, 60, 55.4, 280, 4814, 12, 700, AMPERE_TO_HOPPER,
     {NVLINK_TOPOLOGY_SWITCH, 18, 26562, 370.0 / 18}},
    {"b200", "NVIDIA B200", "Simulated Xeon Platinum", "",
     LINK_PCIE, 5, 16, 179, 126, 55.4, 280, 7672, 12, 1000, BLACKWELL,
     {NVLINK_TOPOLOGY_SWITCH, 18, 53125, 740.0 / 18}},
    {"gh200", "NVIDIA GH200 480GB", "Simulated Grace", "",
     LINK_NVLINK, 4, 1, 96, 60, 365, 1500, 4023, 25, 900, AMPERE_TO_HOPPER,
     {NVLINK_TOPOLOGY_QUAD_MESH, 18, 26562, 130.0 / 6}},
    {"a6000", "NVIDIA RTX A6000", "Simulated EPYC", "",
     LINK_PCIE, 4, 16, 48, 6, 26, 96, 768, 14, 300, AMPERE_TO_HOPPER,
     {NVLINK_TOPOLOGY_BRIDGE, 4, 14062, 13.1}},
    {"rtx3090", "NVIDIA GeForce RTX 3090", "Simulated Ryzen", "",
     LINK_PCIE, 4, 16, 24, 6, 26, 48, 936, 14, 350, AMPERE_TO_HOPPER,
     {NVLINK_TOPOLOGY_BRIDGE, 4, 14062, 13.1}},
    {"l40s", "NVIDIA L40S", "Simulated EPYC", "",
     LINK_PCIE, 4, 16, 45, 96, 26, 96, 864, 14, 350, AMPERE_TO_HOPPER, {0}},
    {"t1000", "NVIDIA T1000", "Simulated Core", "",
     LINK_PCIE, 3, 16, 4, 1, 12.4, 24, 160, 12, 50, BEFORE_AMPERE, {0}},
    {"mig", "NVIDIA A100-SXM4-80GB MIG 1g.10gb", "Simulated EPYC", "1g.10gb",
     LINK_PCIE, 4, 16, 9.5, 5, 26, 26, 240, 14, 400, AMPERE_TO_HOPPER, {0}},
    {"jetson", "Orin", "Simulated Cortex-A78AE", "",
     LINK_SAME_CHIP, 0, 0, 30, 4, 35, 35, 204, 8, 60, AMPERE_TO_HOPPER, {0}},
};
/* clang-format on */

static const struct keyword {
    const char *name;
    enum {
        VALUE_NONE,
        VALUE_MODE,
        VALUE_OPTIONAL_MODE,
        VALUE_NUMBER,
        VALUE_PCIE_LINK,
        VALUE_VERSION,
        VALUE_NODE,
        VALUE_SWITCH
    } value_type;
} keywords[FAULT_COUNT] = {
    [FAULT_HANG] = {"hang", VALUE_MODE},
    [FAULT_CRASH] = {"crash", VALUE_MODE},
    [FAULT_CORRUPT] = {"corrupt", VALUE_MODE},
    [FAULT_ERROR] = {"error", VALUE_MODE},
    [FAULT_FATAL] = {"fatal", VALUE_MODE},
    [FAULT_OOM] = {"oom", VALUE_MODE},
    [FAULT_THROTTLE] = {"throttle", VALUE_OPTIONAL_MODE},
    [FAULT_SLOW] = {"slow", VALUE_NUMBER},
    [FAULT_BLIP] = {"blip", VALUE_NUMBER},
    [FAULT_DIPS] = {"dips", VALUE_NUMBER},
    [FAULT_LAUNCH] = {"launch", VALUE_NUMBER},
    [FAULT_WIDTH] = {"width", VALUE_NUMBER},
    [FAULT_GEN] = {"gen", VALUE_NUMBER},
    [FAULT_SLOT] = {"slot", VALUE_NUMBER},
    [FAULT_UPLINK_GEN] = {"uplink_gen", VALUE_NUMBER},
    [FAULT_UPLINK_WIDTH] = {"uplink_width", VALUE_NUMBER},
    [FAULT_BADLINK] = {"badlink", VALUE_NUMBER},
    [FAULT_NVLINKS_DOWN] = {"nvlinks_down", VALUE_NUMBER},
    [FAULT_C2C_DOWN] = {"c2c_down", VALUE_NUMBER},
    [FAULT_XID] = {"xid", VALUE_NUMBER},
    [FAULT_SLOT_GEN] = {"slot_gen", VALUE_NUMBER},
    [FAULT_FABRIC_DEGRADED] = {"fabric_degraded", VALUE_NONE},
    [FAULT_FABRIC_UNHEALTHY] = {"fabric_unhealthy", VALUE_NONE},
    [FAULT_FABRIC_MISCONFIGURED] = {"fabric_misconfigured", VALUE_NONE},
    [FAULT_FABRIC_RECOVERING] = {"fabric_recovering", VALUE_NONE},
    [FAULT_NVLINK_SYMBOL_ERRORS] = {"nvlink_symbol_errors", VALUE_NONE},
    [FAULT_NVLINK_BER] = {"nvlink_ber", VALUE_NUMBER},
    [FAULT_C2C_ERRORS] = {"c2c_errors", VALUE_NONE},
    [FAULT_RECOVERY] = {"recovery", VALUE_NUMBER},
    [FAULT_UNREPAIRABLE] = {"unrepairable", VALUE_NONE},
    [FAULT_XID_FATAL] = {"xid_fatal", VALUE_NUMBER},
    [FAULT_XID_NONFATAL] = {"xid_nonfatal", VALUE_NONE},
    [FAULT_SLOW_REGION] = {"slowregion", VALUE_NUMBER},
    [FAULT_BAD_BIT] = {"badbit", VALUE_NUMBER},
    [FAULT_UPLINK] = {"uplink", VALUE_PCIE_LINK},
    [FAULT_DRIVER] = {"driver", VALUE_VERSION},
    [FAULT_VBIOS] = {"vbios", VALUE_VERSION},
    [FAULT_FROM] = {"from", VALUE_NODE},
    [FAULT_MISSING] = {"missing", VALUE_NONE},
    [FAULT_NUMA] = {"numa", VALUE_NONE},
    [FAULT_REPLAYS] = {"replays", VALUE_NONE},
    [FAULT_UNSTEADY] = {"unsteady", VALUE_NONE},
    [FAULT_BUSY] = {"busy", VALUE_NONE},
    [FAULT_UNCACHED] = {"uncached", VALUE_NONE},
    [FAULT_CONTENTION] = {"contention", VALUE_NONE},
    [FAULT_ACS] = {"acs", VALUE_NONE},
    [FAULT_HIDDEN] = {"hidden", VALUE_NONE},
    [FAULT_VM] = {"vm", VALUE_NONE},
    [FAULT_NOPEER] = {"nopeer", VALUE_NONE},
    [FAULT_NONVLINK] = {"nonvlink", VALUE_NONE},
    [FAULT_NVLINK_ERRORS] = {"nvlink_errors", VALUE_NONE},
    [FAULT_BRIDGE] = {"bridge", VALUE_NONE},
    [FAULT_FABRIC] = {"fabric", VALUE_NONE},
    [FAULT_HANGS_PEERS] = {"hangs_peers", VALUE_NONE},
    [FAULT_CORRUPTS_PEERS] = {"corrupts_peers", VALUE_NONE},
    [FAULT_ECC] = {"ecc", VALUE_NONE},
    [FAULT_ECC_CORRECTED] = {"ecc_corrected", VALUE_NONE},
    [FAULT_REMAP_PENDING] = {"remap_pending", VALUE_NONE},
    [FAULT_REMAP_FAILED] = {"remap_failed", VALUE_NONE},
    [FAULT_FENCED] = {"fenced", VALUE_NONE},
    [FAULT_NONVML] = {"nonvml", VALUE_NONE},
    [FAULT_NOSYSFS] = {"nosysfs", VALUE_NONE},
    [FAULT_FADE] = {"fade", VALUE_NUMBER},
    [FAULT_DIP] = {"dip", VALUE_NUMBER},
    [FAULT_LINK_DIP] = {"link_dip", VALUE_NUMBER},
    [FAULT_CAP] = {"cap", VALUE_NUMBER},
    [FAULT_WATTS] = {"watts", VALUE_NUMBER},
    [FAULT_AT] = {"at", VALUE_NUMBER},
    [FAULT_LASTS] = {"lasts", VALUE_NUMBER},
    [FAULT_SIGNLESS] = {"signless", VALUE_NONE},
    [FAULT_MISCOMPUTE] = {"miscompute", VALUE_NONE},
    [FAULT_NUMA_NODES] = {"numa_nodes", VALUE_NUMBER},
    [FAULT_SOCKET_LINK] = {"socket_link", VALUE_NUMBER},
    [FAULT_DIMM] = {"dimm", VALUE_NUMBER},
    [FAULT_NUMA_FULL] = {"numa_full", VALUE_NUMBER},
    [FAULT_NUMA_DENIED] = {"numa_denied", VALUE_NUMBER},
    [FAULT_WSL] = {"wsl", VALUE_NONE},
    [FAULT_LEAF] = {"leaf", VALUE_SWITCH},
    [FAULT_NIC] = {"nic", VALUE_NUMBER},
    [FAULT_NIC_SHARED] = {"nic_shared", VALUE_NUMBER},
    [FAULT_ETHERNET] = {"ethernet", VALUE_NUMBER},
    [FAULT_SLOW_SEND] = {"slow_send", VALUE_NUMBER},
    [FAULT_SLOW_RECEIVE] = {"slow_receive", VALUE_NUMBER},
    [FAULT_NIC_PULLED] = {"nic_pulled", VALUE_NUMBER},
    [FAULT_NIC_RATE] = {"nic_rate", VALUE_NUMBER},
    [FAULT_NIC_WIDTH] = {"nic_width", VALUE_NUMBER},
    [FAULT_LEAF_SLOW] = {"leaf_slow", VALUE_NUMBER},
    [FAULT_UNMAPPED] = {"unmapped", VALUE_NONE},
    [FAULT_RAILS] = {"rails", VALUE_NONE},
    [FAULT_MNNVL] = {"mnnvl", VALUE_NONE},
    [FAULT_NONCCL] = {"nonccl", VALUE_NONE},
    [FAULT_NIC_DOWN] = {"nic_down", VALUE_NONE},
    [FAULT_NIC_DEAD] = {"nic_dead", VALUE_NONE},
    [FAULT_NIC_ERRORS] = {"nic_errors", VALUE_NONE},
    [FAULT_NOGDR] = {"nogdr", VALUE_NONE},
    [FAULT_SOCKETS] = {"sockets", VALUE_NONE},
    [FAULT_LEAF_CUT] = {"leaf_cut", VALUE_NONE},
    [FAULT_NCCL_STUCK] = {"nccl_stuck", VALUE_NONE},
    [FAULT_NCCL_VERSION] = {"nccl_version", VALUE_NUMBER},
    [FAULT_NCCL_CONNECT] = {"nccl_connect", VALUE_NUMBER},
    [FAULT_NIC_SWITCH] = {"nic_switch", VALUE_NUMBER},
    [FAULT_NIC_PORTS] = {"nic_ports", VALUE_NUMBER},
    [FAULT_NIC_UNFILTERED] = {"nic_unfiltered", VALUE_NONE},
    [FAULT_EFA] = {"efa", VALUE_NONE},
    [FAULT_SLINGSHOT] = {"slingshot", VALUE_NONE},
    [FAULT_ROCE] = {"roce", VALUE_NONE},
    [FAULT_IMEX_DOWN] = {"imex_down", VALUE_NONE},
    [FAULT_MULTICAST_BROKEN] = {"multicast_broken", VALUE_NONE},
    [FAULT_MULTICAST_MISSING] = {"multicast_missing", VALUE_NONE},
};

uint64_t sim_hash_string(uint64_t hash, const char *string) {
    for (; *string; string++)
        hash = (hash + (unsigned char)*string) * 0x9e3779b97f4a7c15 ^ hash >> 29;
    return hash;
}

bool sim_matches_mode(const char *pattern, const char *mode) {
    return fnmatch(pattern, mode, FNM_CASEFOLD) == 0;
}

static bool matches_injection_point(const char *pattern) {
    for (size_t i = 0; i < mode_count; i++)
        if (sim_matches_mode(pattern, modes[i].name))
            return true;
    return sim_matches_mode(pattern, "init") || sim_matches_mode(pattern, "open");
}

static bool allows_zero(enum fault kind) {
    return kind == FAULT_BADLINK || kind == FAULT_AT || kind == FAULT_DIMM ||
           kind == FAULT_NUMA_FULL || kind == FAULT_NUMA_DENIED || kind == FAULT_XID_FATAL ||
           kind == FAULT_BAD_BIT;
}

/* Advances `*value` to the mode pattern that follows the value, which may be empty. */
static bool parse_value(struct sim_gpu *gpu, enum fault kind, char **value, double *number,
                        struct error *err) {
    const char *name = keywords[kind].name, *string = *value;
    struct pcie_link *uplink = &gpu->uplink;
    int end = 0;
    switch (keywords[kind].value_type) {
    case VALUE_NUMBER:
        *number = strtod(string, value);
        return (*value != string && *number <= 1e6 && *number >= (allows_zero(kind) ? 0 : 1e-6) &&
                (!**value || *(*value)++ == '@')) ||
               error_set(err, "%s needs a positive number, not '%s'", name, string);
    case VALUE_PCIE_LINK:
        sscanf(string, "%1d%*1[xX]%2d%n", &uplink->gen, &uplink->width, &end);
        *value += end;
        return (end && !**value && !isnan(limits_get_pcie_rate(uplink->gen, uplink->width))) ||
               error_set(err, "%s needs a generation and a width, such as 4x8, not '%s'", name,
                         string);
    case VALUE_VERSION:
        string_copy_sanitized(kind == FAULT_DRIVER ? gpu->driver : gpu->vbios, sizeof gpu->driver,
                              string);
        *value += strlen(string);
        return *string || error_set(err, "%s needs a version", name);
    case VALUE_NODE:
        gpu->origin = sim_hash_string(0, string);
        *value += strlen(string);
        return *string || error_set(err, "%s needs a node", name);
    case VALUE_SWITCH:
        STRING_COPY(gpu->leaf, string);
        *value += strlen(string);
        return (*string && !strchr(string, '.')) ||
               error_set(err, "%s needs a name without a dot", name);
    case VALUE_MODE:
        return *string || error_set(err, "%s needs a mode", name);
    case VALUE_NONE:
        return !*string || error_set(err, "%s takes no value", name);
    default:
        return true;
    }
}

static bool is_supported_by(const struct model *model, enum fault kind, double number) {
    switch (kind) {
    case FAULT_NVLINKS_DOWN:
    case FAULT_NVLINK_ERRORS:
        return model->nvlinks.count && number <= model->nvlinks.count;
    case FAULT_NVLINK_SYMBOL_ERRORS:
    case FAULT_NVLINK_BER:
    case FAULT_XID_FATAL:
    case FAULT_XID_NONFATAL:
        return model->family == BLACKWELL;
    case FAULT_C2C_ERRORS:
    case FAULT_C2C_DOWN:
        return model->host_link == LINK_NVLINK && number < C2C_LINKS;
    case FAULT_NUMA_NODES:
        return number >= 1 && number <= NUMA_NODES_MAX;
    case FAULT_BRIDGE:
        return model->nvlinks.topology == NVLINK_TOPOLOGY_BRIDGE;
    case FAULT_REMAP_FAILED:
        return model->family != BEFORE_AMPERE;
    default:
        return true;
    }
}

static bool parse_fault(struct sim_gpu *gpu, char *token, struct error *err) {
    char *value = token + strcspn(token, "=");
    if (*value)
        *value++ = '\0';
    enum fault kind = 0;
    while (kind < FAULT_COUNT && strcasecmp(token, keywords[kind].name) != 0)
        kind++;
    if (kind == FAULT_COUNT)
        return error_set(err, "unknown fault '%s'", token);
    if (gpu->fault_count == LINE_FAULTS_MAX)
        return error_set(err, "more than %d faults", LINE_FAULTS_MAX);
    double number = 0;
    char *pattern = value;
    if (!parse_value(gpu, kind, &pattern, &number, err))
        return false;
    if (!is_supported_by(gpu->model, kind, number))
        return error_set(err, "%s lacks the hardware for %s%s%s", gpu->model->key, token,
                         *value ? "=" : "", value);
    if (*pattern && kind >= FAULT_NIC)
        return error_set(err, "%s takes no mode; slow=F@MODE does", token);
    if (*pattern && !matches_injection_point(pattern))
        return error_set(err, "no mode matches '%s'", pattern);
    gpu->faults[gpu->fault_count].kind = kind;
    gpu->faults[gpu->fault_count].number = number;
    STRING_COPY(gpu->faults[gpu->fault_count].pattern, *pattern ? pattern : "*");
    gpu->fault_count++;
    return true;
}

static void assign_identity(struct sim_gpu *gpu) {
    for (const struct sim_gpu *previous = gpu; previous-- > sim.gpus && !gpu->position;)
        if (strcmp(previous->node, gpu->node) == 0)
            gpu->position = previous->position + 1;
    snprintf(gpu->uuid, sizeof gpu->uuid, "%s-%08x-0000-0000-0000-%012" PRIx64,
             gpu->model->mig_profile[0] ? "MIG" : "GPU", (unsigned)gpu->position,
             gpu->origin >> 16);
    /* No real machine has SIM_DOMAIN. MIG slices share their card's address. */
    snprintf(gpu->pci, sizeof gpu->pci, "%04x:%02x:00.0", SIM_DOMAIN,
             gpu->model->mig_profile[0] ? 0 : (unsigned)gpu->position % 256);
}

/* Makes "slow = 2" a single token. */
static void remove_spaces_around_equals(char *line) {
    char *out = line;
    for (const char *in = line; *in; in++) {
        const char *next = in + strspn(in, WHITESPACE);
        if (next == in || (*next != '=' && (out == line || out[-1] != '=')))
            *out++ = *in;
    }
    *out = '\0';
}

static bool parse_line(char *line, void *unused, struct error *err) {
    (void)unused;
    remove_spaces_around_equals(line);
    char *token_state = nullptr, *node = strtok_r(line, WHITESPACE, &token_state),
         *key = strtok_r(nullptr, WHITESPACE, &token_state);
    if (sim.gpu_count == GPUS_MAX)
        return error_set(err, "more than %d GPUs", GPUS_MAX);
    if (!key)
        return error_set(err, "expected NODE MODEL [FAULT...], in UTF-8");
    static VECTOR(struct sim_gpu) gpus;
    struct sim_gpu *gpu =
        VECTOR_PUSH(&gpus, (struct sim_gpu){.driver = "simulated", .vbios = "simulated"});
    sim.gpus = gpus.items;
    sim.gpu_count = gpus.count;
    STRING_COPY(gpu->node, node);
    gpu->origin = sim_hash_string(0, gpu->node);
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (strcasecmp(key, models[i].key) == 0)
            gpu->model = &models[i];
    if (!gpu->model)
        return error_set(err, "unknown model '%s'; try v100, a100 or h100", key);
    for (char *token; (token = strtok_r(nullptr, WHITESPACE, &token_state));)
        if (!parse_fault(gpu, token, err))
            return false;
    assign_identity(gpu);
    return gpu->position < NODE_GPUS_MAX ||
           error_set(err, "more than %d GPUs on one node", NODE_GPUS_MAX);
}

bool sim_read_description(const char *path, struct error *err) {
    return lines_read(path, FILE_BYTES_MAX, parse_line, nullptr, err) &&
           (sim.gpu_count || error_set(err, "%s describes no GPU", path));
}

static int find_fault(const struct sim_gpu *gpu, enum fault kind, const char *mode) {
    for (int i = 0; gpu && i < gpu->fault_count; i++)
        if (gpu->faults[i].kind == kind && sim_matches_mode(gpu->faults[i].pattern, mode) &&
            !sim_soak_is_fault_deferred(gpu, kind, mode))
            return i;
    return -1;
}

bool sim_has_fault(const struct sim_gpu *gpu, enum fault kind, const char *mode) {
    return find_fault(gpu, kind, mode) >= 0;
}

double sim_get_fault_value(const struct sim_gpu *gpu, enum fault kind, const char *mode) {
    int found = find_fault(gpu, kind, mode);
    return found < 0 ? 0 : gpu->faults[found].number;
}

int sim_get_fault_value_or(const struct sim_gpu *gpu, enum fault kind, int default_value) {
    return sim_has_fault(gpu, kind, "") ? (int)sim_get_fault_value(gpu, kind, "") : default_value;
}

bool sim_is_fault_active(enum fault kind) {
    return sim_has_fault(sim.open_gpu, kind, sim.activity.mode);
}
