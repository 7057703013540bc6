"""Each node's result in each mode, relative to its cohort."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..reader import Array
from ..series import ABSENT, OK, SKIPPED, Series
from .fleet import Fleet

# For each step: the minimum ratio, the background colour, the text colour and the legend entry.
COLOUR_SCALE = (
    (1.05, "#6baed6", "#1c2733", "over 5% better"),
    (0.95, "#d9e8f5", "#1c2733", "within 5%"),
    (0.90, "#fdd49e", "#1c2733", "5 to 10% worse"),
    (0.75, "#f58d3d", "#1c2733", "10 to 25% worse"),
    (0.0, "#a63603", "#ffffff", "over 25% worse"),
)


class State(IntEnum):
    """The class of a measurement's status. Several measurements have the maximum of theirs."""

    ABSENT = 0
    SKIPPED = 1
    MEASURED = 2
    UNMEASURED = 3
    FAULT = 4


class NodeStatus(IntEnum):
    PASS = 0
    NO_VERDICT = 1
    WARN = 2
    UNMEASURED = 3
    FAIL = 4


def classify_statuses(series: Series) -> Array:
    """Returns the State of each of `series.status_names`."""
    states = {ABSENT: State.ABSENT, SKIPPED: State.SKIPPED, OK: State.MEASURED}
    states |= dict.fromkeys(("unmeasured", "lost", ""), State.UNMEASURED)
    return np.array([states.get(name, State.FAULT) for name in series.status_names], np.uint8)


@dataclass
class HeatMap:
    modes: list[Series]
    ratios: Array  # [node, mode]: of the worst GPU and variant at its largest size; NaN if unknown
    states: Array  # [node, mode]
    has_finding: Array  # [node, mode]
    node_statuses: Array  # [node]
    order: Array  # the selected node indices, worst first


def build_heat_map(fleet: Fleet) -> HeatMap:
    survey = fleet.survey
    families = list(dict.fromkeys(series.family for series in fleet.series))
    modes = sorted(fleet.series, key=lambda series: families.index(series.family))
    shape = (len(survey.nodes), len(modes))
    ratios, states = np.full(shape, np.nan), np.zeros(shape, np.uint8)
    has_finding = np.zeros(shape, bool)
    for column, series in enumerate(modes):
        gpu_ratios = np.fmin.reduce(series.select_largest_size(series.compute_ratios()), axis=1)
        np.fmin.at(ratios[:, column], survey.node_indices, gpu_ratios)
        gpu_states = classify_statuses(series)[series.status].max(axis=(1, 2))
        np.maximum.at(states[:, column], survey.node_indices, gpu_states)
        has_finding[survey.node_indices[fleet.flagged_gpus[series.name]], column] = True
    statuses = _compute_node_statuses(fleet, states)
    order = np.lexsort((np.fmin.reduce(ratios, axis=1, initial=1), -statuses))
    order = order[fleet.selection.get_node_mask(survey)[order]]
    return HeatMap(modes, ratios, states, has_finding, statuses, order)


def _compute_node_statuses(fleet: Fleet, states: Array) -> Array:
    survey = fleet.survey
    statuses = np.full(
        len(states), NodeStatus.PASS if survey.has_verdict else NodeStatus.NO_VERDICT
    )
    statuses[states.max(axis=1, initial=0) != State.MEASURED] = NodeStatus.UNMEASURED
    for node, finding_indices in fleet.findings_by_node.items():
        has_failed = "fail" in survey.findings["severity"][finding_indices]
        statuses[node] = max(statuses[node], NodeStatus.FAIL if has_failed else NodeStatus.WARN)
    if not survey.is_complete:
        statuses[statuses == NodeStatus.PASS] = NodeStatus.NO_VERDICT
    return statuses
