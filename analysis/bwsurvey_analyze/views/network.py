"""The endpoints of one network mode, by node and slot."""

import re
from dataclasses import dataclass

import numpy as np

from ..formatting import format_duration, format_number, format_size
from ..reader import Array
from ..series import Series
from .fleet import Fleet, Pool
from .heat_map import classify_statuses


@dataclass
class EndpointGrid:
    """The arrays are [node, slot, direction], each at the GPU's largest size."""

    series: Series
    medians: Array
    ratios: Array
    states: Array
    has_finding: Array
    order: Array  # the selected node indices, sorted by switch

    def sort_worst_first(self) -> Array:
        min_ratios = np.fmin.reduce(self.ratios[self.order], axis=(1, 2), initial=1)
        has_finding = self.has_finding[self.order].any(axis=(1, 2))
        return np.asarray(self.order[np.lexsort((min_ratios, ~has_finding))])


def _make_natural_sort_key(text: str) -> list[tuple[int, str]]:
    return [(len(token) if token.isdigit() else 0, token) for token in re.split(r"(\d+)", text)]


def build_endpoint_grid(fleet: Fleet) -> EndpointGrid | None:
    """Returns the grid of the first point-to-point network mode, or None if there is none."""
    survey = fleet.survey
    modes = (s for s in fleet.series if s.is_network and s.stored.partners.max() >= 0)
    if (series := next(modes, None)) is None:
        return None
    positions = np.zeros(survey.gpu_count, int)
    for gpus in survey.node_gpus:
        positions[gpus] = np.arange(len(gpus))

    def arrange_by_node(values: Array, fill_value: float) -> Array:
        shape = (len(survey.nodes), positions.max() + 1, series.shape[1])
        grid = np.full(shape, fill_value, values.dtype)
        grid[survey.node_indices, positions] = series.select_largest_size(values)
        return grid

    switches = survey.get_gpu_strings("switches")
    order = sorted(
        np.flatnonzero(fleet.selection.get_node_mask(survey)).tolist(),
        key=lambda node: [
            _make_natural_sort_key(switches[survey.node_gpus[node][0]]),
            _make_natural_sort_key(survey.nodes[node]),
        ],
    )
    has_finding = np.broadcast_to(fleet.flagged_gpus[series.name][:, None, None], series.shape)
    return EndpointGrid(
        series,
        arrange_by_node(series.medians, np.nan),
        arrange_by_node(series.compute_ratios(), np.nan),
        arrange_by_node(classify_statuses(series)[series.status], 0),
        arrange_by_node(has_finding, False),
        np.array(order, int),
    )


def _format_median(pool: Pool) -> str:
    if pool.series.is_latency:
        return format_duration(pool.median / 1e9)
    direction = f" {pool.category}" if len(pool.series.variants) > 1 else ""
    return f"{format_number(pool.median)} GB/s{direction}"


def list_network_medians(fleet: Fleet) -> list[tuple[str, str, str]]:
    """Returns (cohort title, mode and size, medians of the best rounds) for each network mode."""
    return [
        (
            cohort.title,
            f"{series.name}, {format_size(pools[0].size_bytes)}",
            "; ".join(map(_format_median, pools)),
        )
        for cohort in fleet.cohorts
        for series in fleet.series
        if series.is_network and (pools := fleet.get_pools(series, cohort))
    ]
