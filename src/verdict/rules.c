/* Each metric's thresholds, with the evidence for them. tests/bench/bench_recorded.py and
 * bench_verdict.c show what a change does. Only the thresholds of single GPUs are derived from
 * recordings; the others are derived from published measurements, and are conservative. */
#include "verdict/rules.h"

/* clang-format off */

/* ---- Noise models ----
 * Normal noise exceeds 5 deviations once in three million, and a GPU has about a hundred results.
 * The few that can fail a component take 4.5, so that a loss of 6% shows. */

static const struct noise_model steady = {
    .deviations = 4.5f, .max_margin_ratio = ALL_MODES_FAIL_RATIO, .outlier_ratio = 0.91f, .is_steady = true};
/* Recorded runs of the hardware-limited modes lie at most 19% apart on one shared host. */
#define SHARED_HOST .deviations = 4.5f, .small_cohort_loss = 0.75f, .small_cohort_max_loss = 0.2f, \
    .max_margin_ratio = GROSS_LOSS_RATIO
/* A healthy H200's zero-copy kernels ran at 0.60 to 0.68 of their rate for 70 ms, and seven GPUs of a
 * healthy HGX H800 have been published at 0.67 to 0.74 of the eighth. */
#define KERNEL_FAIL_RATIO 0.55f
static const struct noise_model host_copy = {SHARED_HOST, .outlier_ratio = GROSS_LOSS_RATIO, .is_shared_link = true};
static const struct noise_model host_kernel = {SHARED_HOST, .outlier_ratio = KERNEL_FAIL_RATIO, .is_shared_link = true};
static const struct noise_model contended_copy = {SHARED_HOST, .outlier_ratio = GROSS_LOSS_RATIO};
static const struct noise_model contended_kernel = {SHARED_HOST, .outlier_ratio = KERNEL_FAIL_RATIO};
static const struct noise_model pcie_pair = {SHARED_HOST, .outlier_ratio = GROSS_LOSS_RATIO, .varies_by_slot = true};
static const struct noise_model advisory = {
    .deviations = 5, .small_cohort_loss = 3, .small_cohort_max_loss = 0.33f, .max_margin_ratio = SINGLE_MODE_FAIL_RATIO};
/* Where the CPU does the work, healthy runs have lost 40%. */
static const struct noise_model cpu_bound = {
    .deviations = 5, .small_cohort_loss = 3, .small_cohort_max_loss = 0.5f, .max_margin_ratio = 0.5f};
static const struct noise_model network = {
    .deviations = 5, .max_margin_ratio = 0.78f, .outlier_ratio = GROSS_LOSS_RATIO, .is_steady = true};
static const struct noise_model latency = {.deviations = 5};
/* With no recordings of their dispersion, the margin is the rule's `warn_ratio` alone. */
static const struct noise_model fixed = {.outlier_ratio = GROSS_LOSS_RATIO, .is_steady = true};
static const struct noise_model exact = {.is_exact = true};

/* ---- Thresholds of several metrics ---- */

#define BASIS_BIT(name) (1u << BASIS_##name)
#define ALL_BASES (BASIS_BIT(FLOOR) | BASIS_BIT(BASELINE) | BASIS_BIT(COHORT) | BASIS_BIT(LOCAL) | BASIS_BIT(LIMIT))
#define PCIE_EVIDENCE (CAUSE_BIT(LINK_WIDTH) | CAUSE_BIT(LINK_GEN) | CAUSE_BIT(BUSY) | CAUSE_BIT(REPLAYS))
#define HOST_LINK_EVIDENCE (PCIE_EVIDENCE | CAUSE_BIT(REMOTE_NUMA) | CAUSE_BIT(UNSTEADY))
#define GPU_COMPONENTS (COMPONENT_BIT(MEMORY) | COMPONENT_BIT(HOST_LINK))

/* Copies reach 0.82 (V100) to 0.91 of the peak, and writes 0.94 to 0.99. H100 and H200 read and write
 * at 0.96 to 0.99, so a GPU under the retest ratio might fail beside healthy ones. */
#define DEVICE_MEMORY(min_limit_ratio) COMPONENT_MEMORY, CAUSE_SLOW, &steady, 1 - MIN_LOSS, 1 - MIN_LOSS, ALL_MODES_FAIL_RATIO, \
    {0.85f, 0, (min_limit_ratio), 0.935f}, ALL_BASES, \
    .evidence = CAUSE_BIT(BUSY) | CAUSE_BIT(THROTTLED) | CAUSE_BIT(UNSTEADY), \
    .advice = "Compare clocks, ECC mode and remapped rows (nvidia-smi -q) with a healthy GPU; then reset it and survey again."

/* Published healthy ratios of the line rate: PCIe 3, 0.76 to 0.85; PCIe 4, 0.82; PCIe 5, 0.88, and 0.63
 * on a busy virtual machine; NVLink, 0.81 (H800) to 0.97 (V100); C2C, 0.8. A link at half its width or
 * generation reaches at most 0.5. Zero-copy kernels have been published at 0.56 on healthy H100s. */
#define COPY_LIMITS {0.85f, 0, 0.55f, 0.72f}
#define KERNEL_LIMITS {0.85f, 0, 0.3f, 0.72f}

#define HOST_LINK(noise_model, fail) COMPONENT_HOST_LINK, CAUSE_SLOW, &(noise_model), 1 - MIN_LOSS, (fail), ALL_MODES_FAIL_RATIO, \
    .bases = ALL_BASES, .min_slot_nodes = MIN_FLEET_NODES, .evidence = HOST_LINK_EVIDENCE, \
    .advice = "Check the links above the GPU with lspci -vv, and compare BIOS, IOMMU and memory settings with a healthy node."
#define CONTENDED(noise_model, fail) COMPONENT_CONTENTION, CAUSE_CONTENTION, &(noise_model), 1 - MIN_LOSS, (fail), ALL_MODES_FAIL_RATIO, \
    .bases = ALL_BASES & ~BASIS_BIT(LIMIT), .min_slot_nodes = 2, .evidence = HOST_LINK_EVIDENCE, \
    .suppressed_by = {.components = COMPONENT_BIT(HOST_LINK) | COMPONENT_BIT(NUMA_MEMORY)}
#define ADVISORY(noise_model) COMPONENT_ADVISORY, CAUSE_SLOW, &(noise_model), 1 - MIN_LOSS, .bases = ALL_BASES, \
    .min_slot_nodes = MIN_FLEET_NODES, .evidence = PCIE_EVIDENCE | CAUSE_BIT(THROTTLED) | CAUSE_BIT(REMOTE_NUMA) | CAUSE_BIT(UNCACHED), \
    .suppressed_by = {.components = GPU_COMPONENTS | COMPONENT_BIT(CONTENTION)}

#define PAIR(suppressing_components) .bases = ALL_BASES, .min_slot_nodes = 2, .attribution = ATTRIBUTION_DEGREE, \
    .suppressed_by = {.components = (suppressing_components), .causes = CAUSE_BIT(BUSY)}
/* Healthy NVSwitch pairs have been published 7% apart, in files that give no link counts. */
#define UNCOUNTED_WARN_RATIO 0.9f

#define SOAK_EVIDENCE .evidence = (CAUSE_BIT(BUSY) | CAUSE_BIT(THROTTLED))
#define SOAK_LINK .bases = BASIS_BIT(LOCAL), .evidence = PCIE_EVIDENCE, \
    .advice = "Look for other work on the host at that time, and for PCIe errors in the kernel log."

#define COUNT(kind) .noise = &exact, .warn_ratio = 1, .evidence_kind = (kind)

/* Each endpoint gives two observations, and the two endpoints of a single pair are not independent. */
#define ENDPOINT .bases = ALL_BASES, .min_slot_nodes = MIN_FLEET_NODES, .min_cohort_size = 5, \
    .attribution = ATTRIBUTION_REFERENCE_PARTNER, \
    .evidence = CAUSE_BIT(NIC_LINK) | CAUSE_BIT(NO_GPUDIRECT) | CAUSE_BIT(NIC_ERRORS), \
    .suppressed_by = {.components = GPU_COMPONENTS, .causes = CAUSE_BIT(BUSY) | CAUSE_BIT(LINK_WIDTH) | CAUSE_BIT(LINK_GEN)}

#define LOOPBACK .bases = ALL_BASES, .min_slot_nodes = MIN_FLEET_NODES, .min_cohort_size = 5, .attribution = ATTRIBUTION_PORT, \
    .evidence = CAUSE_BIT(NIC_LINK) | CAUSE_BIT(NO_GPUDIRECT) | CAUSE_BIT(NIC_ERRORS), .suppressed_by = {.components = GPU_COMPONENTS, \
    .causes = CAUSE_BIT(BUSY) | CAUSE_BIT(LINK_WIDTH) | CAUSE_BIT(LINK_GEN) | CAUSE_BIT(NIC_DOWN) | CAUSE_BIT(SOCKETS)}
/* A collective is limited by its slowest GPU or link. */
#define NODE_COLLECTIVE(noise_model) COMPONENT_NODE_COLLECTIVE, CAUSE_SLOW, &(noise_model), .bases = ALL_BASES, .attribution = ATTRIBUTION_NODE, \
    .suppressed_by = {~(COMPONENT_BIT(LOOPBACK) | COMPONENT_BIT(NETWORK) | COMPONENT_BIT(ADVISORY)), 0, SUPPRESS_ON_NODE}, \
    .advice = "Check nvidia-smi nvlink -s, the fabric manager's log and the NCCL_ settings, and compare all_reduce_perf with a healthy node."

/* name, component, cause, noise model, warn ratio, fail ratio, evidence ratio, limit ratios, ... */
const struct rule rule_table[METRIC_COUNT] = {
    [METRIC_HBM] = {"device memory, HBM", DEVICE_MEMORY(0.7f)},
    [METRIC_GDDR] = {"device memory, GDDR", DEVICE_MEMORY(0.6f)},
    [METRIC_HOST_COPY] = {"host link, pinned copy", HOST_LINK(host_copy, SINGLE_MODE_FAIL_RATIO), .limit_ratios = COPY_LIMITS},
    [METRIC_HOST_KERNEL] = {"host link, zero-copy kernel", HOST_LINK(host_kernel, KERNEL_FAIL_RATIO), .limit_ratios = KERNEL_LIMITS},
    [METRIC_CONTENDED_COPY] = {"pinned copy, all GPUs at once", CONTENDED(contended_copy, SINGLE_MODE_FAIL_RATIO)},
    [METRIC_CONTENDED_KERNEL] = {"zero-copy kernel, all GPUs at once", CONTENDED(contended_kernel, KERNEL_FAIL_RATIO)},
    [METRIC_ADVISORY_GPU] = {"other modes, and small sizes", ADVISORY(advisory)},
    [METRIC_ADVISORY_CPU] = {"CPU-bound modes", ADVISORY(cpu_bound)},

    [METRIC_NVLINK_COPY] = {"NVLink pair, copy engine", COMPONENT_PEER, CAUSE_PEER_LINK, &steady, 1 - MIN_LOSS, ALL_MODES_FAIL_RATIO,
        .limit_ratios = COPY_LIMITS, PAIR(COMPONENT_BIT(MEMORY))},
    [METRIC_NVLINK_KERNEL] = {"NVLink pair, kernel", COMPONENT_PEER, CAUSE_PEER_LINK, &steady, 1 - MIN_LOSS, ALL_MODES_FAIL_RATIO,
        .limit_ratios = KERNEL_LIMITS, PAIR(COMPONENT_BIT(MEMORY))},
    [METRIC_NVLINK_UNCOUNTED] = {"NVLink pair, link count unknown", COMPONENT_PEER, CAUSE_PEER_LINK, &steady, UNCOUNTED_WARN_RATIO,
        ALL_MODES_FAIL_RATIO, PAIR(COMPONENT_BIT(MEMORY))},
    /* Copies reached 0.57 of the line rate across sockets, 0.40 with ACS on, and 0.32 on a platform that its vendor called faulty. The path between the two cards' links is unknown, so that only warns. */
    [METRIC_PCIE_PAIR] = {"PCIe pair", COMPONENT_PEER, CAUSE_PEER_LINK, &pcie_pair, UNCOUNTED_WARN_RATIO, SINGLE_MODE_FAIL_RATIO,
        .limit_ratios = {0.85f, 0.45f, 0, 0.56f}, PAIR(GPU_COMPONENTS),
        .advice = "Check PCIe ACS (ACSCtl in lspci -vv) and the IOMMU, which send P2P copies through the CPU; then nvidia-smi topo -m."},
    [METRIC_ADVISORY_PAIR] = {"pair latency, and small sizes", COMPONENT_PEER, CAUSE_PEER_LINK, &advisory, UNCOUNTED_WARN_RATIO,
        PAIR(GPU_COMPONENTS)},
    [METRIC_PEER_FAN] = {"copies with all other GPUs at once", COMPONENT_PEER_FAN, CAUSE_PEER_GPU, &advisory, 1 - MIN_LOSS,
        .bases = ALL_BASES, .min_slot_nodes = 2, .suppressed_by = {~0u, ~(cause_mask)0, SUPPRESS_ON_NODE}},

    /* One thread's copies on the recorded hosts fell to 0.71 of their best, so without evidence a loss
     * only warns. One channel of 12 is 8% of the rate. */
    [METRIC_NUMA_MEMORY] = {"memory of a NUMA node", COMPONENT_NUMA_MEMORY, CAUSE_HOST_MEMORY, &fixed, 0.8f, 0, 0.94f,
        .bases = ALL_BASES, .min_slot_nodes = MIN_FLEET_NODES, .attribution = ATTRIBUTION_NODE, .evidence = CAUSE_BIT(HOST_MEMORY)},
    [METRIC_NUMA_MEMORY_VM] = {"the same, in a virtual machine", COMPONENT_NUMA_MEMORY, CAUSE_HOST_MEMORY, &cpu_bound, 0.5f,
        .bases = ALL_BASES, .min_slot_nodes = MIN_FLEET_NODES, .attribution = ATTRIBUTION_NODE},
    /* Firmware and the kernel reserve a few GiB of the first node. One module of 16 is 6%. */
    [METRIC_NUMA_CAPACITY] = {"capacity of a NUMA node", COMPONENT_NUMA_MEMORY, CAUSE_HOST_MEMORY, &fixed, 0.95f,
        .bases = BASIS_BIT(BASELINE) | BASIS_BIT(COHORT), .min_slot_nodes = MIN_FLEET_NODES, .attribution = ATTRIBUTION_NODE,
        .evidence_kind = EVIDENCE_NUMA_CAPACITY},
    /* The host link's own modes evaluate this path, so it is only compared with a site's floor. */
    [METRIC_NUMA_LOCAL_COPY] = {"copy from a local NUMA node", COMPONENT_ADVISORY, CAUSE_SLOW, &advisory, 0,
        .bases = BASIS_BIT(FLOOR) | BASIS_BIT(COHORT)},
    /* As a ratio of the same GPU's local rate. Peer copies across sockets reached 0.57. */
    [METRIC_SOCKET_LINK] = {"copy across sockets", COMPONENT_SOCKET_LINK, CAUSE_SOCKET_LINK, &fixed, 0.85f, SINGLE_MODE_FAIL_RATIO,
        .limit_ratios = {0.4f, 0.4f, 0, 0.6f}, .bases = ALL_BASES, .attribution = ATTRIBUTION_NODE,
        .suppressed_by = {.components = COMPONENT_BIT(NUMA_MEMORY)}},
    [METRIC_SOCKET_LINK_VM] = {"the same, in a virtual machine", COMPONENT_SOCKET_LINK, CAUSE_SOCKET_LINK, &fixed, SINGLE_MODE_FAIL_RATIO,
        .limit_ratios = {.typical = 0.4f, .warn = 0.4f}, .bases = ALL_BASES, .attribution = ATTRIBUTION_NODE,
        .suppressed_by = {.components = COMPONENT_BIT(NUMA_MEMORY)}},

    /* In two minutes at its power cap, a healthy H200 ended within 0.3% of its start, and its slowest
     * second was 0.9% under its median. No GPU that overheats has been recorded. */
    [METRIC_SOAK_FADE] = {"soak, end against start", COMPONENT_SOAK, CAUSE_FADE, &fixed, 0.93f, 0.83f, 0.83f,
        .bases = BASIS_BIT(LOCAL), SOAK_EVIDENCE},
    /* At their power cap, chips of one type differ: Sinha and others (2022, arXiv:2208.11035) found 8% on
     * average in large clusters, and outliers 1.5 times slower. */
    [METRIC_SOAK_LEVEL] = {"soak, rate at the end", COMPONENT_SOAK, CAUSE_SLOW, &fixed, 0.88f, 0.75f, 0.83f,
        .bases = ALL_BASES, .min_slot_nodes = MIN_FLEET_NODES, .rank = 1, SOAK_EVIDENCE, .suppressed_by = {.components = COMPONENT_BIT(MEMORY)},
        .advice = "Compare its temperatures, clocks and power with a healthy GPU's in the report; check its cooling."},
    [METRIC_SOAK_POWER_LIMITED] = {"soak, with a reduced power limit", COMPONENT_SOAK, CAUSE_THROTTLED, &fixed, 0.88f, 0, 0.83f,
        .bases = BASIS_BIT(COHORT), .rank = 1, SOAK_EVIDENCE, .suppressed_by = {.components = COMPONENT_BIT(MEMORY)}},
    [METRIC_SOAK_DIP] = {"soak, slowest second", COMPONENT_SOAK, CAUSE_DIP, &fixed, 0.88f, 0.83f, 0.83f,
        .bases = BASIS_BIT(LOCAL), .rank = 2, SOAK_EVIDENCE},
    /* On the recorded shared hosts, duplex copies fell to 0.72 of their best for up to a minute, and single
     * copies to 0.64. A link that loses half its width has 0.5. */
    [METRIC_SOAK_LINK_FADE] = {"soak, host link at the end", COMPONENT_SOAK_LINK, CAUSE_FADE, &fixed, 0.6f, 0.55f, 0.6f, SOAK_LINK},
    [METRIC_SOAK_LINK_DIP] = {"soak, dip of the host link", COMPONENT_SOAK_LINK, CAUSE_DIP, &fixed, 0.6f, 0.55f, 0.6f, .rank = 2, SOAK_LINK},
    [METRIC_SOAK_LINK_STALL] = {"the same, for under 10 s", COMPONENT_SOAK_LINK, CAUSE_DIP, &fixed, 0.5f, 0, 0.5f, .rank = 2, SOAK_LINK},

    [METRIC_SLOT_WIDTH] = {"lanes that the slot supports", COMPONENT_SLOT, CAUSE_LINK_WIDTH, COUNT(EVIDENCE_SLOT_WIDTH),
        .bases = BASIS_BIT(COHORT), .min_slot_nodes = MIN_FLEET_NODES, .suppressed_by = {.components = COMPONENT_BIT(HOST_LINK)}},
    [METRIC_SLOT_GEN] = {"generation that the slot supports", COMPONENT_SLOT, CAUSE_LINK_GEN, COUNT(EVIDENCE_SLOT_GEN),
        .bases = BASIS_BIT(COHORT), .min_slot_nodes = MIN_FLEET_NODES, .rank = 1, .suppressed_by = {.components = COMPONENT_BIT(HOST_LINK)}},
    [METRIC_NVLINK_COUNT] = {"NVLinks that are up", COMPONENT_NVLINK, CAUSE_NVLINK_DOWN, COUNT(EVIDENCE_NVLINK_COUNT), .fail_ratio = 1,
        .limit_ratios = {.typical = 1, .fail = 1}, .bases = ALL_BASES, .attribution = ATTRIBUTION_LINK_END},
    [METRIC_C2C_COUNT] = {"C2C links that are up", COMPONENT_C2C, CAUSE_C2C_DOWN, COUNT(EVIDENCE_C2C_COUNT), .fail_ratio = 1,
        .limit_ratios = {.typical = 1, .fail = 1}, .bases = ALL_BASES},
    [METRIC_PEER_ACCESS] = {"link between two GPUs: NVLink, PCIe or none", COMPONENT_PEER_ACCESS, CAUSE_PEER_LINK, COUNT(EVIDENCE_PEER_ACCESS),
        .fail_ratio = 1, .limit_ratios = {.typical = 1, .fail = 1}, .bases = ALL_BASES, .attribution = ATTRIBUTION_DEGREE,
        .suppressed_by = {.causes = CAUSE_BIT(NVLINK_DOWN) | CAUSE_BIT(FABRIC)}},

    /* These have the thresholds of the endpoints below. */
    [METRIC_LOOPBACK_RDMA] = {"loopback between two ports, RDMA", COMPONENT_LOOPBACK, CAUSE_NET_SLOW, &network, 0.95f, 0.78f, 0.78f,
        {0.95f, 0.74f, 0.55f, 0}, LOOPBACK},
    [METRIC_LOOPBACK_SOCKETS] = {"loopback between two ports, sockets", COMPONENT_LOOPBACK, CAUSE_NET_SLOW, &network, 0.92f,
        SINGLE_MODE_FAIL_RATIO, 0.78f, LOOPBACK},
    /* The partner is far from the port, so the data also crosses host memory. */
    [METRIC_LOOPBACK_SAME_NIC] = {"loopback within one port", COMPONENT_LOOPBACK, CAUSE_NET_SLOW, &fixed, GROSS_LOSS_RATIO, 0.55f, 0.78f, LOOPBACK},
    /* Passes over a shaped link agreed within 0.1%, and a loss of 10% must be reported. Published healthy
     * pairs reach 0.97 (24.2 GB/s on 200 Gbit/s) and 0.98 (392 on 400) of the line rate, and a link that has
     * lost one of its four lanes has 0.75. No RDMA fabric has been recorded. */
    [METRIC_NET_RDMA] = {"endpoint, RDMA", COMPONENT_NETWORK, CAUSE_NET_SLOW, &network, 0.95f, 0.78f, 0.78f,
        {0.95f, 0.74f, 0.55f, 0}, ENDPOINT},
    /* Sockets, and transfers in both directions at once, also depend on the CPU. */
    [METRIC_NET_SOCKETS] = {"endpoint, sockets", COMPONENT_NETWORK, CAUSE_NET_SLOW, &network, 0.92f, SINGLE_MODE_FAIL_RATIO, 0.78f, ENDPOINT},
    [METRIC_NET_ADVISORY] = {"endpoint, duplex and small sizes", COMPONENT_NETWORK, CAUSE_NET_SLOW, &network, 0.92f, ENDPOINT},
    /* A partner under another switch adds hops, and the time of a kernel launch counts too. */
    [METRIC_NET_LATENCY] = {"endpoint, latency", COMPONENT_NETWORK, CAUSE_NET_SLOW, &latency, SINGLE_MODE_FAIL_RATIO, ENDPOINT},
    /* 8 x H100 have been published at 0.82 of the line rate by ring, and at 0.69 of the limit with NVLS. Other
     * GPUs differ, so against the limit only half of that fails. */
    [METRIC_NODE_NVLINK] = {"collective within a node, NVLink", NODE_COLLECTIVE(fixed), .warn_ratio = 0.9f, .fail_ratio = GROSS_LOSS_RATIO,
        .limit_ratios = {0.82f, 0.55f, 0.43f, 0}},
    [METRIC_NODE_NVLS] = {"collective within a node, NVLS", NODE_COLLECTIVE(fixed), .warn_ratio = 0.9f, .fail_ratio = GROSS_LOSS_RATIO,
        .limit_ratios = {0.69f, 0.45f, 0.36f, 0}},
    [METRIC_NODE_ADVISORY] = {"the same over PCIe, and small sizes", NODE_COLLECTIVE(advisory), .warn_ratio = 0.9f},
    /* Published all-reduces reach 0.8 and more of what the nodes' links carry; an oversubscribed fabric
     * gives less by design. */
    [METRIC_COLLECTIVE] = {"collective over the job", COMPONENT_COLLECTIVE, CAUSE_NET_SLOW, &fixed, SINGLE_MODE_FAIL_RATIO,
        .limit_ratios = {.typical = 1, .warn = 0.42f}, .bases = ALL_BASES & ~BASIS_BIT(COHORT), .attribution = ATTRIBUTION_JOB,
        .suppressed_by = {GPU_COMPONENTS | COMPONENT_BIT(PEER) | COMPONENT_BIT(LOOPBACK) | COMPONENT_BIT(NETWORK) | COMPONENT_BIT(NODE_COLLECTIVE),
            CAUSE_BIT(FABRIC), .range = SUPPRESS_ON_SURVEY},
        .advice = "Check the switches' uplinks and NCCL's settings, and run nccl-tests on halves of the job."},
};
/* clang-format on */
