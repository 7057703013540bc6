/* The catalogue of causes, and of the kinds of evidence for them. */
#pragma once

#include <stdint.h>

#include "model/finding.h"

enum cause : uint8_t {
    CAUSE_NONE,
    /* Causes that can explain a loss of bandwidth, in the order in which they are tried. */
    CAUSE_LINK_WIDTH,
    CAUSE_LINK_GEN,
    CAUSE_BUSY,
    CAUSE_THROTTLED,
    CAUSE_REMOTE_NUMA,
    CAUSE_REPLAYS,
    CAUSE_UNCACHED,
    CAUSE_UNSTEADY,
    CAUSE_HOST_MEMORY,
    CAUSE_NIC_LINK,
    CAUSE_NO_GPUDIRECT,
    CAUSE_NIC_ERRORS,
    /* Losses without evidence. */
    CAUSE_SLOW,
    CAUSE_REGRESSED,
    CAUSE_CONTENTION,
    CAUSE_PEER_GPU,
    CAUSE_PEER_LINK,
    CAUSE_FADE,
    CAUSE_DIP,
    CAUSE_SOCKET_LINK,
    CAUSE_NET_SLOW,
    CAUSE_SWITCH,
    /* Faults at any bandwidth. */
    CAUSE_NVLINK_DOWN,
    CAUSE_FABRIC,
    CAUSE_MULTICAST,
    CAUSE_NVLINK_ERRORS,
    CAUSE_C2C_DOWN,
    CAUSE_C2C_ERRORS,
    CAUSE_ECC,
    CAUSE_REMAP,
    CAUSE_XID,
    CAUSE_RECOVERY,
    CAUSE_NIC_DOWN,
    CAUSE_SOCKETS,
    CAUSE_UNREACHABLE,
    CAUSE_UNMEASURED,
    CAUSE_MISSING,
    CAUSE_ERROR,
    CAUSE_CORRUPT,
    CAUSE_CRASHED,
    CAUSE_HUNG,
    CAUSE_REPLACED,
    CAUSE_NO_BASELINE,
    CAUSE_MISMATCH,
    CAUSE_REQUIREMENT,
    CAUSE_COUNT
};

typedef uint64_t cause_mask;
static_assert(CAUSE_COUNT <= 64, "a cause_mask has one bit for each cause");
#define CAUSE_BIT(name) ((cause_mask)1 << CAUSE_##name)

enum cause_flag : uint8_t {
    CAUSE_FLAG_SYSTEMIC = 1 << 0, /* design or configuration can cause it on all nodes of a type */
    CAUSE_FLAG_NETWORK = 1 << 1,  /* only an inter-node survey can detect it */
    CAUSE_FLAG_COUNTER = 1 << 2,  /* read from the health counters, under any load */
};

struct cause_info {
    const char *name;
    enum action action; /* of a failure that names a node */
    unsigned flags;
    const char *meaning, *advice;
};
extern const struct cause_info cause_catalogue[CAUSE_COUNT];

/* Returns the cause with that name, in any letter case, or CAUSE_NONE. */
enum cause cause_find(const char *name);

/* Where an expected value comes from, in order of precedence. */
enum basis : uint8_t {
    BASIS_NONE,
    BASIS_FLOOR,
    BASIS_BASELINE,
    BASIS_COHORT,
    BASIS_LOCAL, /* the subject's initial value, or the other GPUs of its node */
    BASIS_LIMIT,
    BASIS_COUNT
};

/* evidence_catalogue defines the values and names of each kind. */
enum evidence_kind : uint8_t {
    EVIDENCE_NONE,
    EVIDENCE_LINK_WIDTH,
    EVIDENCE_LINK_GEN,
    EVIDENCE_SLOT_WIDTH,
    EVIDENCE_SLOT_GEN,
    EVIDENCE_CARD_WIDTH,
    EVIDENCE_CARD_GEN,
    EVIDENCE_HIDDEN_PORT_WIDTH,
    EVIDENCE_HIDDEN_PORT_GEN,
    EVIDENCE_OTHER_PROCESSES,
    EVIDENCE_THROTTLING,
    EVIDENCE_POWER_LIMIT,
    EVIDENCE_REMOTE_MEMORY,
    EVIDENCE_REPLAYS,
    EVIDENCE_UNCACHED,
    EVIDENCE_DISPERSION,
    EVIDENCE_ACS,
    EVIDENCE_NUMA_CAPACITY,
    EVIDENCE_NVLINK_COUNT,
    EVIDENCE_C2C_COUNT,
    EVIDENCE_PEER_ACCESS,
    EVIDENCE_NVLINK_ERRORS,
    EVIDENCE_NVLINK_BER,
    EVIDENCE_C2C_ERRORS,
    EVIDENCE_FABRIC_FAILED,
    EVIDENCE_FABRIC_STARTING,
    EVIDENCE_FABRIC_HEALTH,
    EVIDENCE_SHARED_FABRIC,
    EVIDENCE_IMEX_RECOVERY,
    EVIDENCE_ECC,
    EVIDENCE_REMAP_FAILED,
    EVIDENCE_REMAP_PENDING,
    EVIDENCE_UNREPAIRABLE,
    EVIDENCE_SLOW_REGION,
    EVIDENCE_XID,
    EVIDENCE_XID_RESET,
    EVIDENCE_XID_REBOOT,
    EVIDENCE_SECONDARY_XID,
    EVIDENCE_SHARED_XID,
    EVIDENCE_RECOVERY,
    EVIDENCE_CLEARED_ECC,
    EVIDENCE_CLEARED_XID,
    EVIDENCE_CLEARED_CORRUPTION,
    EVIDENCE_UNMEASURED,
    EVIDENCE_MISSING,
    EVIDENCE_NO_DRIVER,
    EVIDENCE_ERROR,
    EVIDENCE_CORRUPTION,
    EVIDENCE_CRASH,
    EVIDENCE_HANG,
    EVIDENCE_UNRESPONSIVE,
    EVIDENCE_PARTNER_FAULTS,
    EVIDENCE_NO_GPUS,
    EVIDENCE_ALL_SKIPPED,
    EVIDENCE_INCOMPLETE,
    EVIDENCE_NOT_SEEN,
    EVIDENCE_LOST_GPU,
    EVIDENCE_FEWER_GPUS,
    EVIDENCE_ABSENT_NODE,
    EVIDENCE_REPLACED,
    EVIDENCE_NO_BASELINE,
    EVIDENCE_MISMATCH,
    EVIDENCE_VIOLATION,
    EVIDENCE_SHARED_VIOLATION,
    EVIDENCE_STRICT_GAPS,
    EVIDENCE_PORT_LOST,
    EVIDENCE_PORT_DOWN,
    EVIDENCE_NIC_MISSING,
    EVIDENCE_NIC_RATE,
    EVIDENCE_NIC_PCIE,
    EVIDENCE_NIC_FLAPS,
    EVIDENCE_NIC_ERRORS,
    EVIDENCE_NIC_SATURATED,
    EVIDENCE_NO_GPUDIRECT,
    EVIDENCE_SOCKETS,
    EVIDENCE_SHARED_SOCKETS,
    EVIDENCE_SOCKET_LIMITED,
    EVIDENCE_SHARED_NO_GPUDIRECT,
    EVIDENCE_SHARED_NIC_RATE,
    EVIDENCE_SHARED_OUTAGE,
    EVIDENCE_NCCL_START,
    EVIDENCE_UNREACHABLE,
    EVIDENCE_UNREACHABLE_UPLINK,
    EVIDENCE_FAILED_PAIRS,
    EVIDENCE_FAILED_CROSS_RAIL,
    EVIDENCE_FAILED_COLLECTIVE,
    EVIDENCE_CORRUPT_ENDPOINT,
    EVIDENCE_CORRUPT_PAIR,
    EVIDENCE_CORRUPT_COLLECTIVE,
    EVIDENCE_DEAD_PORT,
    EVIDENCE_ISOLATED_PORT,
    EVIDENCE_NO_LOOPBACK,
    EVIDENCE_UNEQUAL_PORTS,
    EVIDENCE_MULTICAST_BROKEN,
    EVIDENCE_MULTICAST_MISSING,
    EVIDENCE_FAILED_NODE_COLLECTIVE,
    EVIDENCE_IMEX,
    EVIDENCE_SHARED_IMEX,
    EVIDENCE_SLOW_UPLINK,
    EVIDENCE_DEAD_UPLINK,
    EVIDENCE_SCATTERED_GROUP,
    EVIDENCE_COUNT
};

/* In `message`, {0} to {4} are replaced by an evidence's values, {t} for its time, {a} to {d} for
 * its names, and {basis}, {modes}, {nodes} and {slots} for those of the finding. Text in square
 * brackets is omitted if a placeholder in it is unknown: NaN, negative or empty. */
struct evidence_info {
    enum cause cause; /* CAUSE_NONE if the finding has its cause from elsewhere */
    const char *message;
    const char *advice; /* nullptr for the cause's */
    enum action action; /* ACTION_NONE for the cause's */
    const char *unit;   /* if set, values 0 and 1 are the finding's measured and expected */
};
extern const struct evidence_info evidence_catalogue[EVIDENCE_COUNT];

/* What the hardware, the driver or a failed call reported. The names are borrowed. */
struct evidence {
    enum evidence_kind kind;
    enum severity severity; /* its severity without a loss of bandwidth */
    enum basis basis;
    bool confirms_loss;    /* any reported loss fails, in a metric that can fail */
    float explained_ratio; /* the fraction of its bandwidth that a component keeps; 0 if unknown */
    double values[5];
    double seconds; /* seconds since the start of a soak */
    const char *names[4];
    const char *nic; /* the affected NIC, unless all of the GPU's NICs are affected */
};
