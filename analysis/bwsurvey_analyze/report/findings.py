"""The findings as the page lists them."""

import math
import re
import shlex
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formatting import format_number, format_size
from ..soak_batches import SoakBatches
from ..stored_verdict import format_gpu_numbers
from ..survey import Survey

MAX_ROWS_PER_CAUSE = 200
_MAX_COMMAND_MODES = 4
# For the causes that match a pattern, the GPU properties that are their evidence.
_EVIDENCE_PROPERTIES = {
    "link_.*|replays": {"pcie_path": "PCIe path", "replays": "PCIe replays"},
    "nvlink_.*|peer_.*": {"nvlinks_up": "NVLinks up", "nvlink_errors": "NVLink errors"},
    "ecc|remap": {"ecc_uncorrected": "Uncorrected ECC errors", "remap_failed": "Row remap failed"},
    "xid": {"xids": "Xids"},
    "throttled": {"sm_mhz": "SM clock in MHz", "temperature": "Temperature in °C"},
    "(net|nic)_.*": {"nic_state": "NIC"},
}
_FIELDS = (
    *("node", "gpu", "peer", "pci", "serial", "nic", "direction", "severity", "cause", "modes"),
    *("size", "measured", "expected", "unit", "basis", "evidence", "advice", "action", "accepted"),
)
_BASIS_LABELS = {
    "peers": "cohort median",
    "physics": "from the hardware's specification",
    "baseline": "in the baseline",
    "rule": "the site's floor",
    "itself": "earlier in the same soak",
}


@dataclass
class CauseGroup:
    severity: str
    cause: str
    finding_count: int
    node_count: int
    advice: str  # the most common
    rows: list[dict[str, Any]]


def format_observation(finding: dict[str, Any]) -> str:
    """Returns what was measured and expected, from the typed fields alone; empty if unknown."""
    mode = finding["modes"].split(",")[0]
    if not math.isfinite(finding["measured"]):
        return f"In {mode}" if mode else ""
    is_rate = finding["unit"] == "GB/s" and 0 < finding["size"] < math.inf
    direction = "in both directions" if finding["direction"] == "both" else finding["direction"]
    subject = [mode, direction, is_rate and f"at {format_size(finding['size'])}"]

    def format_value(value: float) -> str:
        return f"{value:,.0f}" if value % 1 == 0 else format_number(value)

    text = f"{format_value(finding['measured'])} {finding['unit']}".strip()
    if math.isfinite(finding["expected"]):
        basis = _BASIS_LABELS.get(finding["basis"], finding["basis"])
        text += f", expected {format_value(finding['expected'])}" + (basis and f" ({basis})")
    return ": ".join(filter(None, [" ".join(map(str, filter(None, subject))), text]))


def _format_typed_evidence(survey: Survey, finding: dict[str, Any], gpu_index: int) -> str:
    sentences = [format_observation(finding)]
    for pattern, labels in _EVIDENCE_PROPERTIES.items():
        if gpu_index >= 0 and re.fullmatch(pattern, finding["cause"]):
            for name in filter(survey.gpu_properties.__contains__, labels):
                value = survey.gpu_properties[name][gpu_index]
                if value is not np.ma.masked and value != "":
                    sentences.append(f"{labels[name]}: {value}")
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def format_reproduction_command(survey: Survey, finding: dict[str, Any]) -> str:
    """Returns a shell command that repeats the measurement behind a finding on its node."""
    mode, node = finding["modes"].split(",")[0], finding["node"] or survey.nodes[0]
    gpu_count = int((survey.gpu_nodes == node).sum())
    command = ["bwsurvey", "run"]
    if mode not in survey.mode_names:
        command += ["--profile", "quick", "--expect-gpus", str(max(gpu_count, 1))]
    elif (series := survey.open_series(mode)).is_soak:
        batches = SoakBatches(series)
        end_times = np.nan_to_num(
            batches.get_column("elapsed") + batches.get_column("length"), posinf=0
        )
        command += ["--profile", "soak", "--duration", f"{end_times.max(initial=60):.0f}s"]
    else:
        # The verdict needs several modes for some causes: a narrow link slows both directions.
        modes = [name for name in finding["modes"].split(",") if name in survey.mode_names]
        command += ["--modes", ",".join(modes[:_MAX_COMMAND_MODES])]
        if len(modes) == 1 and not series.is_latency and finding["size"] in series.sizes:
            command += ["--sizes", str(int(finding["size"]))]
        if mode.startswith("net_"):  # The other NCCL modes run within one node.
            hosts = f"{node}:{gpu_count},HEALTHY_NODE:{gpu_count}"
            command = ["mpirun", "-n", str(2 * gpu_count), "--host", hosts, *command]
    return shlex.join(command)


def describe_findings(survey: Survey, for_vendor: bool) -> list[dict[str, Any]]:
    """Returns each finding's fields, with display strings for its GPU and its action.

    For a vendor, the evidence is built from typed fields, and a command replaces the advice.
    """
    columns = survey.findings
    partners = survey.find_gpus(columns["node"], columns["peer"])
    gpu_indices = survey.find_gpus(columns["node"], columns["gpu"])
    descriptions = []
    for index, (number, partner) in enumerate(
        zip(format_gpu_numbers(columns), partners, strict=True)
    ):
        finding = {name: columns[name][index] for name in _FIELDS}
        name = f"GPU {number}" if number else finding["gpu"]
        if finding["peer"]:
            name += f" with {finding['peer'] if partner < 0 else survey.gpu_names[partner]}"
        identifiers = [
            finding["pci"],
            finding["nic"] and f"NIC {finding['nic']}",
            finding["serial"] and f"serial {finding['serial']}",
        ]
        accepted = finding["accepted"] and f"Accepted by the rule: {finding['accepted']}"
        finding |= {
            "name": name,
            "identity": ", ".join(filter(None, identifiers)),
            "remark": accepted or finding["action"].replace("_", " ").capitalize(),
            "command": format_reproduction_command(survey, finding) if for_vendor else "",
        }
        if for_vendor:
            finding["evidence"] = _format_typed_evidence(survey, finding, gpu_indices[index])
        descriptions.append(finding)
    return descriptions


def group_by_cause(survey: Survey, findings: list[dict[str, Any]]) -> list[CauseGroup]:
    """Returns failures first, and then the most frequent cause first."""
    node_indices = {name: index for index, name in enumerate(survey.nodes)}
    members: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for finding in findings:
        row = finding | {"node_index": node_indices.get(finding["node"])}
        members[finding["severity"], finding["cause"]].append(row)
    groups = []
    for (severity, cause), rows in members.items():
        advice = statistics.mode(row["advice"] for row in rows)
        node_count = len({row["node"] for row in rows} - {""})
        groups.append(
            CauseGroup(severity, cause, len(rows), node_count, advice, rows[:MAX_ROWS_PER_CAUSE])
        )
    return sorted(groups, key=lambda group: (group.severity != "fail", -group.finding_count))
