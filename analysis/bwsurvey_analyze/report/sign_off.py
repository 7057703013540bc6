"""The acceptance summary: accepted and rejected nodes by type, and their rates against limits."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formatting import format_number, truncate_text
from ..hostlist import abbreviate_hostlist
from ..reader import Array
from ..series import Series
from ..views.fleet import Fleet
from ..views.heat_map import HeatMap, NodeStatus
from .findings import format_observation

# These limits keep the summary on one printed page.
MAX_NODE_TYPES, MAX_REJECTION_ROWS, MAX_RULES = 6, 8, 4
_MAX_HOSTLIST_LENGTH = 110


@dataclass
class Rate:
    median: str  # of the node type
    fraction_of_limit: str  # empty if there is no limit
    limit: str
    slowest_accepted: str  # the worst measurement of an accepted node; empty if there is none


@dataclass
class TypeRow:
    name: str
    counts: dict[str, int]  # nodes, accepted, warned, rejected, undecided
    rates: list[Rate | None]  # for each of SignOff.modes; empty in the rows of sums


@dataclass
class Rejection:
    cause: str
    node_count: int
    hostlist: str
    observation: str  # of the worst finding


@dataclass
class SignOff:
    modes: list[str]  # column headings
    rows: list[TypeRow]
    rejections: list[Rejection]
    undecided_hostlist: str
    rules: list[str]


def _classify_nodes(fleet: Fleet, heat_map: HeatMap) -> dict[str, Array]:
    """Returns node masks. A node is undecided if the verdict neither passes nor drains it."""
    survey, findings = fleet.survey, fleet.survey.findings
    is_failure = findings["severity"] == "fail"
    is_job_failure = (findings["action"] == "survey_again") | (findings["cause"] == "unmeasured")
    rejected = np.isin(
        np.array(survey.nodes, object), findings["node"][is_failure & ~is_job_failure]
    )
    has_fleet_failure = (is_failure & (findings["node"] == "")).any()
    accepted = np.isin(heat_map.node_statuses, (NodeStatus.PASS, NodeStatus.WARN))
    accepted &= survey.is_complete and survey.has_verdict and not has_fleet_failure
    return {
        "nodes": np.ones(len(survey.nodes), bool),
        "accepted": accepted,
        "warned": accepted & (heat_map.node_statuses == NodeStatus.WARN),
        "rejected": rejected,
        "undecided": ~accepted & ~rejected,
    }


def _summarise_rate(fleet: Fleet, series: Series, nodes: Array, accepted: Array) -> Rate | None:
    """Uses the most common cohort of `nodes`, and its first category."""
    survey = fleet.survey
    cohort_indices = survey.cohort_indices[np.isin(survey.node_indices, nodes)]
    cohort = next((c for c in fleet.all_cohorts if c.index in cohort_indices), None)
    if not cohort or not (pools := fleet.get_pools(series, cohort)):
        return None
    pool = max(pools, key=lambda pool: pool.median) if series.is_pair else pools[0]
    medians = pool.medians[np.isin(survey.node_indices[pool.gpu_indices], nodes[accepted[nodes]])]
    worst = (medians.max() if series.is_latency else medians.min()) if len(medians) else None
    limit = pool.get_aux_median("limit")
    return Rate(
        format_number(pool.median),
        f"{pool.median / limit:.0%}" if limit > 0 else "",
        format_number(limit),
        "" if worst is None else format_number(worst),
    )


def _list_rejections(findings: list[dict[str, Any]], undecided_nodes: set[str]) -> list[Rejection]:
    def compute_ratio(finding: dict[str, Any]) -> float:
        is_known = finding["expected"] > 0 and finding["measured"] >= 0
        return float(finding["measured"] / finding["expected"]) if is_known else np.inf

    by_cause = defaultdict(list)
    for finding in findings:
        is_job_failure = finding["action"] == "survey_again" or finding["node"] in undecided_nodes
        if finding["severity"] == "fail" and not is_job_failure:
            by_cause[finding["cause"]].append(finding)
    rejections = []
    for cause, members in by_cause.items():
        nodes = {finding["node"] for finding in members} - {""}
        hostlist = abbreviate_hostlist(nodes, _MAX_HOSTLIST_LENGTH) or "the whole survey"
        observation = format_observation(min(members, key=compute_ratio))
        rejections.append(Rejection(cause, len(nodes), hostlist, observation))
    return sorted(rejections, key=lambda row: (row.node_count > 0, -row.node_count))


def build_sign_off(fleet: Fleet, heat_map: HeatMap, findings: list[dict[str, Any]]) -> SignOff:
    survey, masks = fleet.survey, _classify_nodes(fleet, heat_map)
    modes = [series for series in fleet.series if series.name in fleet.selection.headline_modes]

    def make_row(name: str, nodes: Array, has_rates: bool) -> TypeRow:
        counts = {key: int(mask[nodes].sum()) for key, mask in masks.items()}
        rates = [_summarise_rate(fleet, s, nodes, masks["accepted"]) for s in modes if has_rates]
        return TypeRow(name, counts, rates)

    node_types = list(fleet.nodes_by_type.items())
    rows = [make_row(name, nodes, True) for name, nodes in node_types[:MAX_NODE_TYPES]]
    if others := [nodes for _, nodes in node_types[MAX_NODE_TYPES:]]:
        rows.append(make_row(f"Other types: {len(others)}", np.concatenate(others), False))
    if len(node_types) > 1:
        rows.append(make_row("Total", np.arange(len(survey.nodes)), False))
    undecided = {survey.nodes[node] for node in np.flatnonzero(masks["undecided"])}
    return SignOff(
        [f"{series.name}, {series.unit}" for series in modes],
        rows,
        _list_rejections(findings, undecided),
        abbreviate_hostlist(undecided, 2 * _MAX_HOSTLIST_LENGTH),
        [truncate_text(rule, 120) for rule in survey.read_optional_strings("rule") if rule.strip()],
    )
