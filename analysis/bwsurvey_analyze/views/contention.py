"""A node's total with all its GPUs busy, against the sum of their solo rates."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..formatting import format_count, format_number, format_size, truncate_text
from ..reader import Array
from ..series import Series
from .chart import BLUE, DARK_RED, GREY, ORANGE, Chart, View
from .fleet import MAX_COHORTS, Fleet

_MAX_BARS = 16


class _Totals(NamedTuple):
    """The nodes with several GPUs, all of them measured, each at its largest size."""

    nodes: Array
    sizes: Array
    solo: Array
    together: Array

    def filter_nodes(self, nodes: Array) -> "_Totals":
        return _Totals(*(values[np.isin(self.nodes, nodes)] for values in self))

    def format_sizes(self) -> str:
        return ", ".join(map(format_size, np.unique(self.sizes)))


def _read_totals(fleet: Fleet, series: Series) -> _Totals:
    survey = fleet.survey
    together = survey.read_node_totals(series)
    solo = survey.read_node_totals(series, "node_solo_total")
    if "node_solo_total" not in series.group.names:  # as in files of release 0.1.0
        solo = np.zeros(together.shape)
        np.add.at(solo, survey.node_indices, series.medians[:, series.variants.index("solo")])
    is_valid = (solo > 0) & np.isfinite(together)
    is_included = np.array(
        [(name, series.name) not in fleet.excluded for name in survey.gpu_cohorts]
    )
    is_multi_gpu = np.bincount(survey.node_indices, fleet.gpu_mask & is_included) > 1
    nodes = np.flatnonzero(is_multi_gpu & is_valid.any(axis=1))
    sizes = is_valid.shape[1] - 1 - is_valid[nodes, ::-1].argmax(axis=1)
    return _Totals(nodes, series.sizes[sizes], solo[nodes, sizes], together[nodes, sizes])


def _build_bar_chart(fleet: Fleet, series: Series, totals: _Totals) -> Chart:
    nodes, _, solo, together = totals
    chart = Chart(f"{series.name} at {totals.format_sizes()}", "GB/s", row_height=34, is_wide=True)
    chart.row_labels = [truncate_text(fleet.survey.nodes[node]) for node in nodes]
    chart.row_annotations = [
        f"{format_number(total)} of {format_number(solo_sum)} GB/s ({total / solo_sum:.0%})"
        for solo_sum, total in zip(solo, together, strict=True)
    ]
    y = np.arange(len(nodes))
    chart.add_mark("bars", solo, y - 0.19, BLUE, "sum of solo", size=0.36, nodes=list(nodes))
    chart.add_mark("bars", together, y + 0.19, ORANGE, "together", size=0.36, nodes=list(nodes))
    return chart


def _build_scatter_chart(fleet: Fleet, series: Series, node_type: str, totals: _Totals) -> Chart:
    nodes, _, solo, together = totals
    title = f"{node_type} ({format_count(len(nodes), 'node')}) at {totals.format_sizes()}"
    chart = Chart(title, "sum of solo, GB/s", "together, GB/s", x_scale="fit", fit_y_axis=True)
    ratio, x = np.median(together / solo), np.array([0.95 * solo.min(), 1.05 * solo.max()])
    chart.add_mark("line", x, ratio * x, GREY, f"median ratio, {ratio:.0%}", 1, is_dashed=True)
    is_flagged = np.isin(nodes, fleet.survey.node_indices[fleet.flagged_gpus[series.name]])
    for mask, style in (
        (~is_flagged, (BLUE, "node", 5, "circle")),
        (is_flagged, (DARK_RED, "with a finding", 7, "x")),
    ):
        if mask.any():
            chart.add_mark("points", solo[mask], together[mask], *style, nodes=list(nodes[mask]))
    return chart


def build_contention_views(fleet: Fleet) -> Iterator[View]:
    for series in fleet.series:
        if series.is_latency or not {"solo", "together"} <= set(series.variants):
            continue
        totals = _read_totals(fleet, series)
        if len(totals.nodes) > _MAX_BARS:
            charts = [
                _build_scatter_chart(fleet, series, node_type, type_totals)
                for node_type, nodes in islice(fleet.nodes_by_type.items(), MAX_COHORTS)
                if len((type_totals := totals.filter_nodes(nodes)).nodes)
            ]
            yield View(series.name, charts)
        elif len(totals.nodes):
            yield View(series.name, [_build_bar_chart(fleet, series, totals)])
