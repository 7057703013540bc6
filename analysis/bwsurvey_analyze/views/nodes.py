"""The distribution of each node's samples in one mode, sorted by median."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from ..formatting import format_count, format_number, format_size, truncate_text
from ..pooling import get_node_quantiles
from ..reader import Array
from ..series import Series
from .chart import (
    BOX_LEVELS,
    DARK_RED,
    FOREGROUND,
    GREY,
    Chart,
    View,
    add_band,
    add_boxes,
    get_category_colour,
)
from .fleet import MAX_COHORTS, Fleet, find_main_size

MAX_NAMED_NODES = 32
_WORST_NODE_COUNT = 10
# More nodes than a chart has pixel columns are drawn at evenly spaced ranks.
_MAX_RANKS = 300
# The axis omits a median that is further from the type's than both of these.
_AXIS_DEVIATIONS, _AXIS_FRACTION = 10, 0.05
# The axis extends at most this many typical 5 to 95% ranges beyond the medians.
_AXIS_WHISKERS = 1.5


@dataclass
class _Ranking:
    """The nodes of one type in one category and size, worst first."""

    fleet: Fleet
    series: Series
    nodes: Array
    boxes: Array  # [node, BOX_LEVELS]
    axis_label: str
    colour: str

    @cached_property
    def centre(self) -> float:
        return float(np.median(self.medians))

    @property
    def medians(self) -> Array:
        return self.boxes[:, 2]

    @property
    def tails(self) -> Array:
        """The end of each node's whisker on the worse side. One slow GPU shows only there."""
        return self.boxes[:, 4 if self.series.is_latency else 0]

    def compute_axis_range(self) -> tuple[float, float]:
        """Excludes extreme medians and whiskers, which would compress the other differences."""
        centre = self.centre
        deviations = abs(self.medians - centre)
        max_deviation = max(_AXIS_DEVIATIONS * np.median(deviations), _AXIS_FRACTION * abs(centre))
        boxes = self.boxes[deviations <= max_deviation]
        max_whisker = _AXIS_WHISKERS * np.median(boxes[:, 4] - boxes[:, 0])
        low = max(boxes[:, 0].min(), boxes[:, 2].min() - max_whisker)
        high = min(boxes[:, 4].max(), boxes[:, 2].max() + max_whisker)
        margin = max(0.06 * (high - low), 0.001 * abs(centre))
        return float(low - margin), float(high + margin)

    def format_annotation(self, rank: int, shows_tail: bool) -> str:
        median, centre = self.medians[rank], self.centre
        text = format_number(median, 4)
        if len(self.nodes) > 1 and centre > 0:
            text += f" ({median / centre - 1:+z.1%})"
        percentile = "95%" if self.series.is_latency else "5%"
        return f"{text}, {percentile}: {format_number(self.tails[rank])}" if shows_tail else text


def _add_clipped_nodes(
    chart: Chart, ranking: _Ranking, axis_range: tuple[float, float], is_horizontal: bool
) -> Array:
    """Marks each node whose median or tail is outside `axis_range`, and returns their mask."""
    low, high = axis_range
    inset = 0.02 * (high - low)
    symbols = ("left", "right") if is_horizontal else ("down", "up")
    is_below_range = np.minimum(ranking.medians, ranking.tails) < low
    is_above_range = np.maximum(ranking.medians, ranking.tails) > high
    for mask, edge, symbol in zip(
        (is_below_range, is_above_range), (low + inset, high - inset), symbols, strict=True
    ):
        ranks = np.flatnonzero(mask)
        ranks = ranks[:: len(ranks) // _MAX_RANKS + 1]
        if len(ranks):
            edges, nodes = np.full(len(ranks), edge), ranking.nodes[ranks]
            x, y = (edges, ranks) if is_horizontal else (ranks + 1, edges)
            text = [
                f"{ranking.fleet.survey.nodes[node]}: {ranking.format_annotation(rank, True)}"
                for node, rank in zip(nodes, ranks.tolist(), strict=True)
            ]
            style = (DARK_RED, "beyond the axis", 9, f"triangle-{symbol}")
            chart.add_mark("points", x, y, *style, text=text, nodes=list(nodes))
    return np.asarray(is_below_range | is_above_range)


def _build_box_chart(ranking: _Ranking, title: str, ranks: Array) -> Chart:
    """Returns a box plot for each of `ranks`. The axis of a subset covers every whisker."""
    nodes, boxes = ranking.nodes[ranks], ranking.boxes[ranks]
    chart = Chart(title, ranking.axis_label, x_scale="fit", row_height=19)
    chart.row_labels = [truncate_text(ranking.fleet.survey.nodes[node], 24) for node in nodes]
    if len(nodes) > 1:
        x, y = [ranking.centre] * 2, [-0.5, len(nodes) - 0.5]
        chart.add_mark("line", x, y, GREY, "median node", 1, is_dashed=True)
    if len(nodes) == len(ranking.nodes):
        chart.x_range = ranking.compute_axis_range()
        boxes[(boxes[:, 2] < chart.x_range[0]) | (boxes[:, 2] > chart.x_range[1]), 2] = np.nan
    add_boxes(chart, boxes, np.arange(len(nodes)), ranking.colour, nodes=list(nodes))
    chart.marks[-1].colour, chart.marks[-1].size = FOREGROUND, 6
    shows_tail = np.ones(len(nodes), bool)
    if chart.x_range:
        shows_tail = _add_clipped_nodes(chart, ranking, chart.x_range, is_horizontal=True)
    chart.row_annotations = list(map(ranking.format_annotation, ranks, shows_tail))
    return chart


def _build_rank_chart(ranking: _Ranking, title: str) -> Chart:
    """Returns the boxes of many nodes side by side, which merge into bands."""
    node_count = len(ranking.nodes)
    chart = Chart(title, "nodes by median, worst first", ranking.axis_label, x_scale="fit")
    chart.x_range = (0.5 - 0.01 * node_count, 0.5 + 1.01 * node_count)
    chart.y_range = low, high = ranking.compute_axis_range()
    in_range = np.flatnonzero((ranking.medians >= low) & (ranking.medians <= high))
    spaced = in_range[np.linspace(0, len(in_range) - 1, _MAX_RANKS).round().astype(int)]
    ranks = np.union1d(spaced, in_range[:MAX_NAMED_NODES])
    boxes = ranking.boxes[ranks]
    for lower, upper in ((0, 4), (1, 3)):
        add_band(chart, (ranks + 1).tolist(), boxes[:, lower], boxes[:, upper], ranking.colour)
    nodes = list(ranking.nodes[ranks])
    chart.add_mark("points", ranks + 1, boxes[:, 2], ranking.colour, "median", 4, nodes=nodes)
    _add_clipped_nodes(chart, ranking, chart.y_range, is_horizontal=False)
    return chart


def _build_type_charts(
    fleet: Fleet, series: Series, quantiles: Array, node_type: str
) -> Iterator[Chart]:
    """`quantiles` is [node, category, size, BOX_LEVELS]."""
    all_nodes = fleet.nodes_by_type[node_type]
    gpu_indices = np.flatnonzero(np.isin(fleet.survey.node_indices, all_nodes))
    size_index = find_main_size(series, gpu_indices)
    size = "" if series.is_latency else f" at {format_size(series.sizes[size_index])}"
    is_duplicate = series.find_duplicates(quantiles[all_nodes])[..., size_index]
    for category_index, category in enumerate(series.categories[1]):
        boxes = quantiles[all_nodes, category_index, size_index]
        has_result = np.isfinite(boxes).all(axis=1)
        if not (has_result & ~is_duplicate[:, category_index]).any():
            continue
        nodes, boxes = all_nodes[has_result], boxes[has_result]
        order = np.argsort(-boxes[:, 2] if series.is_latency else boxes[:, 2], kind="stable")
        label = f"{series.unit}{size}, {category.replace('_', ' ')}"
        colour = get_category_colour(category)
        ranking = _Ranking(fleet, series, nodes[order], boxes[order], label, colour)
        subset = f"{len(nodes):,} of " if len(nodes) < len(all_nodes) else ""
        title = f"{node_type} ({subset}{format_count(len(all_nodes), 'node')})"
        if len(nodes) <= MAX_NAMED_NODES:
            yield _build_box_chart(ranking, title, np.arange(len(nodes)))
        else:
            yield _build_rank_chart(ranking, title)
            ranks = np.argsort(
                -ranking.tails if series.is_latency else ranking.tails, kind="stable"
            )
            worst_title = f"Worst {_WORST_NODE_COUNT} whiskers of {title}"
            yield _build_box_chart(ranking, worst_title, ranks[:_WORST_NODE_COUNT])


def build_node_views(fleet: Fleet) -> Iterator[View]:
    levels = fleet.survey.levels
    level_indices = [int(abs(levels - percentile).argmin()) for percentile in BOX_LEVELS]
    for series in fleet.series:
        quantiles = get_node_quantiles(fleet.survey, series)[..., level_indices]
        charts = [
            chart
            for node_type in islice(fleet.nodes_by_type, MAX_COHORTS)
            if any((name, series.name) not in fleet.excluded for name in node_type.split(" + "))
            for chart in _build_type_charts(fleet, series, quantiles, node_type)
        ]
        if charts:
            yield View(series.name, charts)
