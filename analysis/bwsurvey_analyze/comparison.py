"""The ratio between two sets of surveys in each mode, with a bootstrap confidence interval.

Samples within a run are strongly correlated, so only whole nodes or whole runs are resampled.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from .errors import SurveyError
from .hostlist import abbreviate_hostlist
from .pooling import get_node_quantiles, get_pool_times
from .progress import Progress, ignore_progress
from .reader import Array
from .selection import Selection
from .survey import Survey

CONFIDENCE_LEVEL = 0.99
# With fewer nodes or runs on a side, the interval cannot reach its coverage.
MIN_UNITS = 6
# The mean omits this fraction at each end, so that one faulty node or disturbed run has no effect.
_TRIM_FRACTION = 0.2
_RESAMPLE_COUNT = 2000
_MAX_BATCH_VALUES = 1 << 21


class Comparison(NamedTuple):
    mode: str
    phase: str  # or the link type, NUMA distance or direction
    size: int
    ratio: float  # after / before; for a latency, over 1 is slower
    ratio_low: float  # NaN without an interval
    ratio_high: float
    significant: bool  # whether the interval excludes 1
    after: float
    before: float
    unit: str
    resampled: str  # "paired nodes", "nodes", "runs", or "" without an interval
    after_count: int  # of the resampled units, or of runs if there is no interval
    before_count: int
    hardware: str


class _RowKey(NamedTuple):
    mode: str
    phase: str
    size: int
    unit: str


class _Observation(NamedTuple):
    """One node in one run."""

    node: str
    run: tuple[int, str]  # start time and file
    log_median: float
    is_duplicate: bool


class NodeMedians(NamedTuple):
    """The selected nodes of one survey, and their medians."""

    node_types: dict[str, str]
    rows: dict[_RowKey, list[_Observation]]

    @classmethod
    def read(cls, survey: Survey, selection: Selection) -> "NodeMedians":
        node_mask = selection.get_node_mask(survey)
        rows = {}
        for series in selection.open_series(survey):
            quantiles = get_node_quantiles(survey, series)
            medians, duplicates = (
                quantiles[..., series.median_index],
                series.find_duplicates(quantiles),
            )
            times = get_pool_times(survey, series, survey.node_indices, len(survey.nodes)).astype(
                int
            )
            is_valid = np.isfinite(medians) & (medians > 0) & node_mask[:, None, None]
            for category, size in np.argwhere(is_valid.any(axis=0)).tolist():
                nodes = np.flatnonzero(is_valid[:, category, size])
                values = np.log(medians[nodes, category, size], dtype=float).tolist()
                run_times = times[nodes, category, size].tolist()
                flags = duplicates[nodes, category, size].tolist()
                phase, size_bytes = series.categories[1][category], int(series.sizes[size])
                rows[_RowKey(series.name, phase, size_bytes, series.unit)] = [
                    _Observation(survey.nodes[node], (time, survey.path), value, is_duplicate)
                    for node, time, value, is_duplicate in zip(
                        nodes.tolist(), run_times, values, flags, strict=True
                    )
                ]
        return cls({survey.nodes[i]: survey.node_types[i] for i in np.flatnonzero(node_mask)}, rows)


class _Side:
    """The node medians of one set of surveys."""

    def __init__(self, surveys: Sequence[NodeMedians]) -> None:
        self.node_types: dict[str, str] = {}
        # Keyed by node, time and value, so that a run that is also in a merged file counts once.
        self.rows: dict[_RowKey, dict[tuple[str, int, float], _Observation]] = defaultdict(dict)
        for survey in surveys:
            self.node_types |= survey.node_types
            for key, observations in survey.rows.items():
                for item in observations:
                    self.rows[key].setdefault((item.node, item.run[0], item.log_median), item)


def _group_nodes(after: _Side, before: _Side) -> Iterator[tuple[str, set[str], set[str]]]:
    """Yields (hardware, nodes after, nodes before) for each comparison.

    Two homogeneous sides are compared whatever their types. Otherwise each type is compared with
    itself, since pooling types would measure the difference in their mix.
    """
    after_types, before_types = (
        set(side.node_types.values()) - {"no GPU"} for side in (after, before)
    )
    if len(after_types) == len(before_types) == 1:
        name = " against ".join(dict.fromkeys([*after_types, *before_types]))
        yield name, set(after.node_types), set(before.node_types)
        return
    # A firmware change can alter a node's type, so a node on both sides has its new type.
    previous_types = {
        node: after.node_types.get(node, name) for node, name in before.node_types.items()
    }
    common_types = after_types & set(previous_types.values())
    if not common_types:
        raise SurveyError(
            "the two sides have several node types and none in common; "
            "select one on each side with --nodes"
        )
    for name in sorted(common_types):
        yield (
            name,
            {node for node, node_type in after.node_types.items() if node_type == name},
            {node for node, node_type in previous_types.items() if node_type == name},
        )


def _compute_unit_medians(observations: list[_Observation], field: str) -> dict[Any, float]:
    """Returns the median log value of each distinct `field`, which is "node" or "run"."""
    values = defaultdict(list)
    for observation in observations:
        values[getattr(observation, field)].append(observation.log_median)
    return {unit: statistics.median(unit_values) for unit, unit_values in values.items()}


def _choose_units(after: list[_Observation], before: list[_Observation]) -> tuple[str, list[Array]]:
    """Returns what is resampled, or "", and each side's log values of those units."""
    by_node = [_compute_unit_medians(side, "node") for side in (after, before)]
    common = sorted(by_node[0].keys() & by_node[1].keys())
    if common and 2 * len(common) >= min(map(len, by_node)):
        # Most nodes are on both sides. The others would add their own differences to the ratio.
        if len(common) >= MIN_UNITS:
            return "paired nodes", [np.array([side[node] for node in common]) for side in by_node]
        after, before = ([o for o in side if o.node in common] for side in (after, before))
    elif min(map(len, by_node)) >= MIN_UNITS:
        return "nodes", [np.array(list(side.values())) for side in by_node]
    by_run = [np.array(list(_compute_unit_medians(s, "run").values())) for s in (after, before)]
    return "runs" if min(map(len, by_run)) >= MIN_UNITS else "", by_run


def _compute_trimmed_mean(values: Array, axis: int = -1) -> Array:
    count = values.shape[axis]
    trimmed_count = int(_TRIM_FRACTION * count)
    trimmed = np.sort(values, axis).take(range(trimmed_count, count - trimmed_count), axis)
    return np.asarray(trimmed.mean(axis))


def _compute_difference(*samples: Array, axis: int = -1) -> Array:
    """Returns the location of paired differences, or the difference of two samples' locations."""
    means = [_compute_trimmed_mean(sample, axis) for sample in samples]
    return means[0] - means[1] if len(means) == 2 else means[0]


def _compute_interval(samples: list[Array]) -> tuple[float, float]:
    """Returns the expanded percentile interval (Hesterberg, 2015) of `_compute_difference`.

    A plain percentile interval is too narrow for few units. The expansion widens its level by the
    factors that distinguish Student's t interval from a normal one.
    """
    count = min(map(len, samples))
    critical_value = special.stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2)
    expanded_level = 2 * special.ndtr(np.sqrt(count / (count - 1)) * critical_value) - 1
    interval = stats.bootstrap(
        samples,
        _compute_difference,
        n_resamples=_RESAMPLE_COUNT,
        batch=max(_MAX_BATCH_VALUES // max(map(len, samples)), 1),
        confidence_level=expanded_level,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(interval.low), float(interval.high)


def _compare_row(
    key: _RowKey, after: list[_Observation], before: list[_Observation], hardware: str
) -> Comparison:
    resampled, sides = _choose_units(after, before)
    samples = [sides[0] - sides[1]] if resampled == "paired nodes" else sides
    low, high = np.exp(_compute_interval(samples)).tolist() if resampled else (np.nan, np.nan)
    return Comparison(
        *key[:3],
        ratio=float(np.exp(_compute_difference(*samples))),
        ratio_low=low,
        ratio_high=high,
        significant=low > 1 or high < 1,
        after=float(np.exp(_compute_trimmed_mean(sides[0]))),
        before=float(np.exp(_compute_trimmed_mean(sides[1]))),
        unit=key.unit,
        resampled=resampled,
        after_count=len(sides[0]),
        before_count=len(sides[1]),
        hardware=hardware,
    )


def compare_medians(
    after_medians: Sequence[NodeMedians],
    before_medians: Sequence[NodeMedians],
    progress: Progress = ignore_progress,
) -> tuple[list[Comparison], list[str]]:
    """Returns a row for each node type, mode, phase and size that both sides have, and messages
    about what was omitted. Raises SurveyError if there is no such row."""
    after, before = _Side(after_medians), _Side(before_medians)
    if not after.node_types or not before.node_types:
        raise SurveyError("--nodes must select at least one node on each side")
    rows, compared_nodes = [], set()
    omitted_modes: dict[str, None] = {}
    for hardware, *node_sets in _group_nodes(after, before):
        compared_nodes |= node_sets[0] | node_sets[1]
        for key in progress(list(dict.fromkeys([*after.rows, *before.rows])), "rows"):
            sides = [
                [o for o in side.rows.get(key, {}).values() if o.node in nodes]
                for side, nodes in zip((after, before), node_sets, strict=True)
            ]
            if all(observation.is_duplicate for side in sides for observation in side):
                continue
            if all(sides):
                rows.append(_compare_row(key, sides[0], sides[1], hardware))
            else:
                omitted_modes[key.mode] = None
    if not rows:
        raise SurveyError("the two sides have no mode, phase and size in common")
    omissions = {
        "results on one side only, in": ", ".join(omitted_modes),
        "hardware on one side only:": abbreviate_hostlist(
            {*after.node_types, *before.node_types} - compared_nodes, 200
        ),
    }
    return rows, [
        f"not compared: {omission_kind} {names}"
        for omission_kind, names in omissions.items()
        if names
    ]
