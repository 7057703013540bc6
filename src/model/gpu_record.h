/* The inventory, telemetry and health of one GPU. An unknown real number is NaN. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NODE_NAME_MAX = 256, UUID_MAX = 64, REASON_MAX = 256 };

/* The status of a measurement or of a GPU. The numbers are stored in the file. */
enum status {
    STATUS_OK,         /* measured and verified */
    STATUS_SKIPPED,    /* does not apply to this hardware; no finding */
    STATUS_UNMEASURED, /* should have been measured and was not */
    STATUS_LOST,       /* a consequence of a fault that is recorded elsewhere */
    STATUS_MISSING,
    STATUS_ERROR,
    STATUS_CORRUPT,
    STATUS_CRASHED,
    STATUS_HUNG,
    STATUS_ABSENT, /* not requested: padding of a merged survey, or of a smaller node's pairs */
    STATUS_UNREACHABLE, /* no data passed between two nodes; an endpoint or a switch is at fault */
    STATUS_COUNT
};
extern const char *const status_names[STATUS_COUNT];

/* The link from a GPU to its host or to another GPU. The numbers are stored in the file. */
enum link { LINK_UNKNOWN, LINK_PCIE, LINK_NVLINK, LINK_SAME_CHIP, LINK_NONE, LINK_COUNT };
extern const char *const link_names[LINK_COUNT];

/* One-off costs, in seconds. All but the first are for a buffer of `cost_bytes`. */
enum cost {
    COST_CONTEXT,
    COST_DEVICE_ALLOC,
    COST_PIN,
    COST_FIRST_TOUCH,
    COST_FIRST_COPY,   /* the process's first cudaMemcpy, from pageable memory */
    COST_STEADY_COPY,  /* the same copy, repeated */
    COST_PINNED_COPY,  /* a repeated copy from pinned memory */
    COST_PINNED_TOUCH, /* the first write to new pinned memory */
    COST_REGISTER,     /* cudaHostRegister of a touched pageable buffer */
    COST_FIRST_LAUNCH, /* the first kernel launch; independent of `cost_bytes` */
    COST_COUNT
};

/* Read while the GPU is under load. -1 where unknown, except as noted. */
struct telemetry {
    int32_t link_gen, link_width, link_gen_max, link_width_max; /* 0 if unknown */
    /* The next six are from one sample: the one in which the GPU was throttled most. */
    int64_t throttle_reasons; /* NVML's clock event bits */
    int32_t sm_mhz, sm_mhz_max, memory_mhz, memory_mhz_max;
    int32_t temperature; /* degrees Celsius */
    int64_t replays;     /* PCIe replays during the run */

    int32_t other_processes; /* on this GPU, beyond the survey's own workers */
};

enum { NUMA_NODES_MAX = 64, PCIE_HOPS_MAX = 8, NVLINKS_MAX = 36 };

/* One PCIe link on the path from a GPU to the root port. */
struct pcie_hop {
    char pci[16];               /* the downstream device */
    int32_t gen, width;         /* under load; 0 if unknown */
    int32_t gen_max, width_max; /* the maximum that both ports support; 0 if unknown */
    int32_t acs; /* 1 if ACS redirects P2P traffic to the root complex, 0 if not, -1 if unknown */
};

struct pcie_path {
    int32_t hop_count;
    int32_t is_complete; /* 1 if the hops end at a root port of the real machine; 0 if some may be
                            hidden */
    struct pcie_hop hops[PCIE_HOPS_MAX]; /* the GPU's own link first */
};

/* The numbers of these two are stored in the file. */
enum far_end { FAR_UNKNOWN, FAR_GPU, FAR_SWITCH, FAR_CPU, FAR_COUNT };
extern const char *const far_end_names[FAR_COUNT];
enum fabric {
    FABRIC_UNKNOWN,
    FABRIC_NONE,
    FABRIC_STARTING,
    FABRIC_READY,
    FABRIC_FAILED,
    /* The GPU is registered with the fabric, whose health mask reports one of these. */
    FABRIC_DEGRADED,
    FABRIC_UNHEALTHY,
    FABRIC_MISCONFIGURED,
    FABRIC_RECOVERING,
    FABRIC_COUNT
};
extern const char *const fabric_names[FABRIC_COUNT];

struct nvlink {
    int32_t up;                 /* 1 or 0; -1 if unknown */
    int32_t far_end;            /* enum far_end */
    char far_pci[16];           /* of the GPU at the remote endpoint; else empty */
    int64_t errors;             /* during the run; -1 if unknown */
    int64_t last_error_reading; /* the cumulative counter; not stored in the file */
};

struct nvlinks {
    int32_t count;                   /* links that the GPU has, up or down; -1 if not reported */
    int32_t fabric;                  /* enum fabric */
    double rate;                     /* GB/s that one link carries per direction */
    double c2c_rate;                 /* GB/s per direction of all active links to a Grace CPU */
    int32_t c2c_links, c2c_links_up; /* -1 if unknown */
    int64_t c2c_errors;              /* CRC errors and replays during the run; -1 if unknown */
    int64_t last_c2c_error_reading;  /* the cumulative counter; not stored in the file */
    double bit_error_rate;           /* after error correction, of the worst NVLink */
    char fabric_clique[48]; /* "CLUSTER_UUID.CLIQUE_ID" of a multi-node NVLink domain; else empty */
    struct nvlink links[NVLINKS_MAX];
};

/* The action that the driver requires after a fault, possibly one of an earlier job. The numbers
 * are stored in the file. */
enum recovery_action {
    RECOVERY_UNKNOWN,
    RECOVERY_NONE,
    RECOVERY_GPU_RESET,
    RECOVERY_NODE_REBOOT,
    RECOVERY_DRAIN_P2P,
    RECOVERY_DRAIN_AND_RESET,
    RECOVERY_IMEX_DOMAIN,
    RECOVERY_OTHER, /* newer than this program */
    RECOVERY_COUNT
};
extern const char *const recovery_action_names[RECOVERY_COUNT];

/* -1 where unknown. */
struct health {
    int64_t ecc_corrected, ecc_uncorrected; /* since the driver was loaded, read at the end */
    int32_t remap_pending, remap_failed;    /* 1 or 0; on older GPUs, of retired pages */
    char xids[64];                          /* Xid events during the run, such as "48,63" */
    char xid_subcodes[64];       /* from the kernel log, such as "149.4 fatal"; see model/xid.h */
    int32_t xids_watched;        /* 1 if the worker was subscribed to Xid events, else 0 */
    int32_t memory_unrepairable; /* 1 or 0 */
    int32_t recovery_action;     /* enum recovery_action */
    int64_t last_replay_reading; /* the cumulative PCIe replay counter; not stored in the file */
};

enum { NICS_MAX = 8 };

/* The numbers are stored in the file. */
enum net_transport { NET_UNKNOWN, NET_SOCKETS, NET_RDMA, NET_TRANSPORT_COUNT };
extern const char *const net_transport_names[NET_TRANSPORT_COUNT];

/* A NIC's state at the end of its GPU's last round. */
struct nic {
    char name[32], pci[16];
    char adapter[16];                       /* its PCI vendor and device, such as "15b3:1021" */
    int32_t up;                             /* 1 or 0; -1 if unknown */
    int32_t gen, width, gen_max, width_max; /* of its slowest PCIe hop; 0 if unknown */
    double rate;                            /* Gbit/s that its link has trained to */
    /* Symbol and packet errors, and link-down events, during the run; -1 if unknown. */
    int64_t errors, link_down_count;
};

/* The network path that NCCL used to other nodes. */
struct network_path {
    int32_t transport; /* enum net_transport */
    int32_t gpudirect; /* 1 if the NIC reaches the GPU's memory, 0 if not, -1 if unknown */
    int32_t
        infiniband; /* its node's active InfiniBand, EFA or Slingshot ports; -1 if not queried */
    int32_t roce_port_count; /* likewise, RoCE ports of 100 Gbit/s or more */
    char ports_down[160];    /* of its node, such as "mlx5_3,eno2". Many are unused by design */
    /* An error counter of `nics` that is stuck at its maximum, such as "mlx5_1/link_downed". */
    char saturated_counter[56];
    char ports_unused[160]; /* RDMA ports of its node that NCCL offers but gives to no GPU */
    int32_t imex_failed;    /* 1 if NCCL found NVLink between nodes, but no working IMEX service */
    int32_t nic_count;
    struct nic nics[NICS_MAX];
};

/* One entry of the `gpu` axis. Plain data, which is sent between processes as bytes. */
struct gpu_record {
    char uuid[UUID_MAX]; /* empty for a GPU that was expected and not found */
    char node[NODE_NAME_MAX];
    char model[128], cpu_model[128], pci[32];
    char mig_profile[32]; /* "1g.10gb"; empty for a whole GPU */
    char driver[32];
    /* For an RMA request. Empty, -1 or NaN where unknown. */
    int32_t index; /* the number that nvidia-smi gives it */
    char serial[32], vbios[32], part_number[80], kernel[80], bios[80];
    int32_t module_id;
    double power_limit;         /* W */
    char created[32];           /* when this record's run started; set by merge, else empty */
    int32_t slot;               /* position on its node, by PCI address */
    int32_t rank;               /* -1 if no rank measured it */
    int32_t sharing_rank_count; /* ranks on this GPU; above 1 only with --share-gpus, with a record
                                   for each */

    /* A fault that ended or prevented this GPU's measurements. A fault of one measurement is
     * recorded there alone. An unresponsive rank is STATUS_HUNG here, with `is_unresponsive` set.
     */
    int32_t status;
    int32_t is_unresponsive;
    char reason[REASON_MAX];

    int32_t host_link;                                  /* enum link */
    double memory_peak;                                 /* GB/s; NaN for a MIG slice */
    int64_t memory_bytes, cache_bytes, cpu_cache_bytes; /* 0 if unknown */

    char cpus[128];                     /* the CPUs that the worker ran on, such as "0-7,64-71" */
    char numa_near[64];                 /* NUMA nodes next to the GPU; empty if unknown */
    int32_t numa_memory;                /* the NUMA node of its host buffers; -1 if unknown */
    int32_t remote_cpus, remote_memory; /* 1 if remote from the GPU, 0 if local, -1 if unknown */
    /* The NUMA nodes that the job may use, ascending. Set only during a run; the series store them.
     */
    int32_t numa_count;
    int16_t numa_nodes[NUMA_NODES_MAX];
    int32_t threads; /* of the staged modes; 0 if unused */

    struct telemetry telemetry;
    struct pcie_path path;
    struct nvlinks nvlinks;
    struct health health;
    struct network_path network;
    char switches[96]; /* the switches above its node in Slurm's topology, such as "spine1.leaf3";
                          or empty */

    /* Set by merge. */
    int32_t run; /* the run of this record, as an index into survey.runs; else -1 */
    /* Distinguishes the records of one UUID on a node. Without a UUID: the record represents the
     * node's GPU number `ordinal`, from 0, where the GPUs that were found are counted first. */
    int32_t ordinal;
    int32_t soak_duration; /* s of its run's soak, which is needed to clear its Xids; or 0 */
    int32_t loaded_paths;  /* bit (1 << path) for each path that its run loaded; likewise needed */
    int32_t not_seen;      /* 1 if a later run of its node did not see it */
    char earlier_fault[REASON_MAX]; /* data corruption that a later, equal test did not reproduce */
    char earlier_xids[64];          /* Xid events that a later, equal test did not show again */
    int64_t earlier_ecc;            /* uncorrectable ECC errors, likewise; 0 if there were none */
    /* In a stored baseline: 1 if the GPU is kept only as a sample of its node type. */
    int32_t is_sample;

    /* 1 if the job's settings hid some of the node's GPUs, whose absence is then no fault. */
    int32_t is_partial_allocation;
    int32_t installed_gpu_count; /* whole GPUs that the node's kernel driver lists; 0 if unknown */

    int64_t cost_bytes;
    double costs[COST_COUNT];

    int32_t node_index; /* set by survey_index_nodes */
    int32_t peer_group; /* set by survey_summarize; -1 for a record without a GPU */
};

/* The number in "GPU 6" in all output: nvidia-smi's index, or the slot if that is unknown. */
static inline int32_t gpu_record_get_number(const struct gpu_record *gpu) {
    return gpu->index >= 0 ? gpu->index : gpu->slot;
}

/* Copies the health state and the error counters, which a later worker process has updated. */
void gpu_record_copy_health(struct gpu_record *target, const struct gpu_record *source);

/* A record in which everything is unknown. */
struct gpu_record gpu_record_make_unknown(void);
