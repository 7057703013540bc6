/* Each cause's name, what a failure of it asks for, and what to try next. */
#include "verdict/causes.h"

#include <strings.h>

#include "model/finding.h"

/* clang-format off */
const struct cause_row causes[CAUSE_COUNT] = {
    [CAUSE_NONE] = {"", "", ""},
    [CAUSE_LINK_WIDTH] = {"link_width", ACTION_DRAIN,
        "Power-cycle the node; if the link stays narrow, reseat the card, its riser and cables."},
    [CAUSE_LINK_GEN] = {"link_gen", ACTION_DRAIN,
        "Check the slot's speed in the BIOS and power-cycle the node; then reseat the card and its "
        "riser."},
    [CAUSE_BUSY] = {"busy", ACTION_SURVEY_AGAIN,
        "Find the other process with nvidia-smi, and survey again when the GPU is idle."},
    [CAUSE_THROTTLED] = {"throttled", ACTION_DRAIN,
        "Check cooling, power supply, power limit and locked clocks with nvidia-smi -q -d "
        "PERFORMANCE,CLOCK,POWER."},
    [CAUSE_REMOTE_NUMA] = {"remote_numa", ACTION_SURVEY_AGAIN,
        "Give the job CPUs and memory next to the GPU (the whole node, for example), and check "
        "that NUMA node's memory."},
    [CAUSE_REPLAYS] = {"replays", ACTION_DRAIN,
        "Look for PCIe errors in the kernel log; reseat the card, its riser and cables."},
    [CAUSE_UNCACHED] = {"uncached", ACTION_DRAIN,
        "Keep CPU work out of pinned buffers on this host; if like nodes differ, compare firmware "
        "and driver."},
    [CAUSE_UNSTEADY] = {"unsteady", ACTION_DRAIN,
        "Look for other work on the host (other guests, on a virtual machine), and survey again "
        "with more --samples."},
    [CAUSE_CONTENTION] = {"contention", ACTION_DRAIN,
        "Check the uplink of the GPU's PCIe switch (lspci -vv) and the host's memory channels."},
    [CAUSE_PEER_GPU] = {"peer_gpu", ACTION_DRAIN,
        "Check this GPU's links with nvidia-smi nvlink -s and topo -m; if the whole node is named, "
        "its switches and fabric manager."},
    [CAUSE_PEER_LINK] = {"peer_link", ACTION_DRAIN,
        "Check the NVLink, bridge or PCIe switch between these two GPUs with nvidia-smi nvlink -s "
        "and topo -m."},
    [CAUSE_REGRESSED] = {"regressed", ACTION_DRAIN,
        "Find what changed since the baseline: driver, firmware, BIOS, kernel options or other "
        "work on the host."},
    [CAUSE_SLOW] = {"slow", ACTION_DRAIN,
        "Compare driver, BIOS, CPU frequency, huge pages and memory modules with a healthy node."},
    [CAUSE_FADE] = {"fade", ACTION_DRAIN,
        "Compare its temperatures, clocks and power with a healthy GPU's in the report; check its "
        "cooling."},
    [CAUSE_DIP] = {"dip", ACTION_DRAIN,
        "Look in the kernel's and the BMC's logs, and for other work on the GPU, at that time; "
        "soak it again."},
    [CAUSE_HOST_MEMORY] = {"host_memory", ACTION_DRAIN,
        "Look for other work on the host; compare dmidecode -t memory with a healthy node, and "
        "read the BMC's log."},
    [CAUSE_SOCKET_LINK] = {"socket_link", ACTION_DRAIN,
        "Compare the BIOS settings and link states of UPI or xGMI with a healthy node; then reseat "
        "the CPUs."},
    [CAUSE_NVLINK_DOWN] = {"nvlink_down", ACTION_DRAIN,
        "Check nvidia-smi nvlink -s, the fabric manager and any bridges; then reset the node's "
        "GPUs or power-cycle it."},
    [CAUSE_FABRIC] = {"fabric", ACTION_DRAIN,
        "Check that the fabric manager runs and matches the driver, and read its log."},
    [CAUSE_NVLINK_ERRORS] = {"nvlink_errors", ACTION_DRAIN,
        "Watch nvidia-smi nvlink -e; if the counts keep rising, reseat the GPU or its bridge."},
    [CAUSE_ECC] = {"ecc", ACTION_DRAIN,
        "Reset the GPU so that it remaps the row, and survey it again; replace it if errors "
        "return."},
    [CAUSE_REMAP] = {"remap", ACTION_DRAIN,
        "A pending remap needs a reset of the GPU. After a failed one, ask the vendor to replace "
        "it."},
    [CAUSE_XID] = {"xid", ACTION_DRAIN,
        "Read the event in the kernel log, and look its number up in NVIDIA's Xid catalog."},
    [CAUSE_UNMEASURED] = {"unmeasured", ACTION_SURVEY_AGAIN, "Survey this node again."},
    [CAUSE_MISSING] = {"missing", ACTION_DRAIN,
        "Compare nvidia-smi -L with lspci, look for Xid errors in the kernel log, and power-cycle "
        "the node."},
    [CAUSE_ERROR] = {"error", ACTION_DRAIN,
        "Look for Xid errors in the kernel log; reset the GPU and survey it again."},
    [CAUSE_CORRUPT] = {"corrupt", ACTION_DRAIN,
        "Take the GPU out of service; check its ECC errors and remapped rows, and the host's "
        "memory."},
    [CAUSE_CRASHED] = {"crashed", ACTION_DRAIN,
        "Look for Xid errors and out-of-memory kills in the kernel log, and survey the GPU again."},
    [CAUSE_HUNG] = {"hung", ACTION_DRAIN,
        "Look for Xid errors in the kernel log; reset the GPU or reboot the node."},
    [CAUSE_REPLACED] = {"replaced", "", "If the change was intended, take a new baseline."},
    [CAUSE_NO_BASELINE] = {"no_baseline", "",
        "Use a baseline of this hardware, with the same profile and sizes."},
    [CAUSE_NIC_DOWN] = {"nic_down", ACTION_DRAIN,
        "Check the port with ibstat or ip link; then its cable, transceivers and switch port."},
    [CAUSE_NIC_LINK] = {"nic_link", ACTION_DRAIN,
        "Check the rate with ibstat or ethtool, and the slot with lspci -vv; reseat the cable or "
        "the adapter."},
    [CAUSE_NIC_ERRORS] = {"nic_errors", ACTION_DRAIN,
        "Watch the port's counters; if they keep rising, clean or replace its cable and "
        "transceivers."},
    [CAUSE_NO_GPUDIRECT] = {"no_gpudirect", ACTION_DRAIN,
        "Check that nvidia-peermem is loaded or DMA-BUF works, and compare nvidia-smi topo -m with "
        "a healthy node."},
    [CAUSE_SOCKETS] = {"sockets", ACTION_DRAIN,
        "Check that the job has libibverbs or NCCL's plugin and may open /dev/infiniband, and look "
        "at NCCL_IB_HCA."},
    [CAUSE_NET_SLOW] = {"net_slow", ACTION_DRAIN,
        "Check that NIC's cable and switch port, and compare its firmware and PCIe ACS with a "
        "healthy node."},
    [CAUSE_UNREACHABLE] = {"unreachable", ACTION_DRAIN,
        "Check the NIC's address, cable and switch port, and the node's firewall."},
    [CAUSE_SWITCH] = {"switch", "",
        "Check the switch of those nodes and its uplinks, unless it is oversubscribed by design."},
};
/* clang-format on */

enum cause cause_find(const char *name) {
    enum cause cause = CAUSE_COUNT - 1;
    while (cause && strcasecmp(name, causes[cause].name) != 0)
        cause--;
    return cause;
}
