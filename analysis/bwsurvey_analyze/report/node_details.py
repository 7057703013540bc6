"""The data of the node dialog. Nodes are grouped in blocks, with one payload per block and mode."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formatting import format_size
from ..progress import Progress
from ..reader import Array
from ..series import Series
from ..survey import Survey
from ..views.distributions import get_family_title
from ..views.fleet import Fleet
from ..views.heat_map import HeatMap, NodeStatus, classify_statuses
from .packing import encode_four_digits, pack_integers, pack_json, quantise_samples

GPUS_PER_BLOCK = 1024
_FINE_LOG_STEP = 0.0005
# (maximum sample count of the survey, quantisation step for the samples of healthy nodes)
_LOG_STEPS = ((5_000_000, _FINE_LOG_STEP), (12_000_000, 0.001), (np.inf, 0.005))
_MAX_FINE_BLOCKS = 2

# A GPU property is listed under the first heading whose pattern matches its name.
_HEADING_PATTERNS = {
    "Identity": r"model|pci|serial|part_number|module_id|vbios|mig_profile|memory_bytes|slot",
    "Host": r"cpu_model|driver|kernel|bios|peer_group|created",
    "Health": r"status|reason|(ecc|remap)_\w+|xid\w+|replays|recovery_action|memory_unrepairable"
    r"|earlier_fault|not_seen|other_processes",
    "Links": r"host_link|hops|path_whole|pcie_path|fabric\w*|(link|nvlink|c2c)\w+",
    "Network": r"switches|net_\w+|nic\w*",
    "Under load": r"throttle_reasons|\w+_mhz\w*|temperature|power_limit",
    "One-off costs": r"cost_\w+",
    "Placement and other": r"(?s).*",
}
_ACRONYMS = (
    "BER BIOS C2C CPU CPUs ECC GPUDirect MHz MIG NIC NICs NUMA NVLink NVLinks"
    " PCI PCIe RoCE SM VBIOS Xid Xids"
)
_CAPITALISATIONS = {word.lower(): word for word in _ACRONYMS.split()}
_PROPERTY_LABELS = {
    "hops": "PCIe hops",
    "path_whole": "PCIe path visible to the root",
    "replays": "PCIe replays",
    "not_seen": "not seen by a later run",
    "net_infiniband": "active RDMA ports of the node",
    "net_ports_down": "ports of the node that are down",
    "silent": "rank unresponsive",
}


@dataclass
class Block:
    nodes: list[int]
    gpu_indices: Array
    log_step: float
    has_priority: bool  # its nodes have findings or unmeasured GPUs


def make_blocks(fleet: Fleet, heat_map: HeatMap) -> list[Block]:
    """Nodes with a finding or without a result come first, in separate blocks."""
    node_gpus = fleet.survey.node_gpus
    sample_count = sum(int(series.measured.sum()) * series.sample_count for series in fleet.series)
    default_step = next(step for max_count, step in _LOG_STEPS if sample_count <= max_count)
    is_priority = heat_map.node_statuses >= NodeStatus.WARN
    partitions = {
        True: heat_map.order[is_priority[heat_map.order]],
        False: np.flatnonzero(~is_priority),
    }
    blocks = []
    for has_priority, nodes in partitions.items():
        end_offsets = np.cumsum([len(node_gpus[node]) for node in nodes], dtype=int)
        block_indices = (end_offsets - 1) // GPUS_PER_BLOCK
        for block_index in np.unique(block_indices):
            members = nodes[block_indices == block_index].tolist()
            gpus = np.concatenate([node_gpus[node] for node in members])
            is_fine = has_priority and block_index < _MAX_FINE_BLOCKS
            blocks.append(
                Block(members, gpus, _FINE_LOG_STEP if is_fine else default_step, has_priority)
            )
    return blocks


def describe_mode(series: Series) -> dict[str, Any]:
    return {
        "name": series.name,
        "family": get_family_title(series),
        "description": series.description,
        "unit": series.unit,
        "isLatency": series.is_latency,
        "isPair": series.is_pair,
        "isNetwork": series.is_network,
        "variants": [f"NUMA node {name}" if series.is_numa else name for name in series.variants],
        "sizes": series.sizes,
        "sizeNames": [*map(format_size, series.sizes)],
        "statuses": series.status_names,
        "states": classify_statuses(series),
        "categories": series.categories[1],
    }


def list_properties(survey: Survey) -> list[tuple[str, list[tuple[str, str, str]]]]:
    """Returns each heading with the (name, label, unit) of its GPU properties."""
    sections = defaultdict(list)
    for name in survey.gpu_properties:
        if name not in ("node", "index", "run"):
            heading = next(
                h for h, pattern in _HEADING_PATTERNS.items() if re.fullmatch(pattern, name)
            )
            label = " ".join(_CAPITALISATIONS.get(word, word) for word in name.split("_"))
            is_stored = f"gpu_{name}" in survey.root.names
            unit = survey.root.read_attribute("units", f"gpu_{name}") if is_stored else ""
            sections[heading].append(
                (name, _PROPERTY_LABELS.get(name, label), unit * (unit != "1"))
            )
    return [(heading, sections[heading]) for heading in _HEADING_PATTERNS if sections[heading]]


def _describe_block(fleet: Fleet, block: Block, findings: list[dict[str, Any]]) -> dict[str, Any]:
    survey, gpus = fleet.survey, block.gpu_indices
    return {
        "columns": {name: column[gpus] for name, column in survey.gpu_properties.items()},
        "numbers": survey.gpu_numbers[gpus],
        "names": survey.gpu_names[gpus],
        "findings": {
            str(node): [findings[index] for index in fleet.findings_by_node[node]]
            for node in block.nodes
            if node in fleet.findings_by_node
        },
        "logStep": block.log_step,
    }


def _encode_measurements(fleet: Fleet, series: Series) -> Array:
    """Returns [field, gpu, variant, size], with the fields in the order of assets/data.js."""
    expected = encode_four_digits(series.expected)
    fields = (
        series.status,
        fleet.survey.read_reason_codes(series),
        expected,
        encode_four_digits(series.medians) - expected,
        encode_four_digits(series.read_aux("limit")),
        series.read_aux("cache_resident") > 0,
        series.categories[0] * series.is_pair,
        np.nan_to_num(series.read_aux("partners")).clip(0, 1 << 20),
    )
    return np.array(fields, np.int32)


def _select_retests(series: Series, block: Block) -> dict[str, Array]:
    """Maps "position in the block,offset within the GPU" to the samples of each retest."""
    flat_indices, samples, _ = series.retests
    if not len(flat_indices):
        return {}
    gpus, offsets = np.divmod(flat_indices, series.status[0].size)
    positions = {gpu: position for position, gpu in enumerate(block.gpu_indices.tolist())}
    return {
        f"{positions[gpu]},{offset}": values
        for gpu, offset, values in zip(gpus.tolist(), offsets, samples, strict=True)
        if gpu in positions
    }


def pack_blocks(
    fleet: Fleet,
    modes: list[Series],
    blocks: list[Block],
    findings: list[dict[str, Any]],
    progress: Progress,
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the required payloads, and the optional ones with samples in order of priority."""
    required = {
        f"properties-{index}": pack_json(_describe_block(fleet, block, findings))
        for index, block in enumerate(blocks)
    }
    samples_by_priority: dict[bool, dict[str, str]] = {True: {}, False: {}}
    for series in progress(fleet.series, "samples"):
        fields, samples = _encode_measurements(fleet, series), series.read_samples()
        for block_index, block in enumerate(blocks):
            key, gpus = f"{block_index}-{modes.index(series)}", block.gpu_indices
            # With the GPU as the last axis, equal values are adjacent and compress better.
            required[f"measurements-{key}"] = pack_integers(np.moveaxis(fields[:, gpus], 1, -1))
            if retests := _select_retests(series, block):
                required[f"retests-{key}"] = pack_json(retests)
            mask = np.isfinite(series.medians[gpus])
            steps = quantise_samples(
                samples[gpus][mask], series.medians[gpus][mask], block.log_step
            )
            payload = pack_integers(steps, is_noise=True)
            samples_by_priority[block.has_priority][f"samples-{key}"] = payload
    return required, samples_by_priority[True] | samples_by_priority[False]
