"""The figures that are coloured tables: the heat map, pair matrices and network endpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch, Rectangle

from ..formatting import format_number, format_size, truncate_text
from ..reader import Array
from ..series import Series
from ..views.chart import FOREGROUND, GREY
from ..views.fleet import Fleet
from ..views.heat_map import COLOUR_SCALE, NodeStatus, State, build_heat_map, classify_statuses
from ..views.network import build_endpoint_grid

MAX_NODES = 40
_NO_COHORT_COLOUR = "#f1f3f5"
_STATE_SYMBOLS = {
    State.SKIPPED: "\N{EN DASH}",
    State.MEASURED: "•",
    State.UNMEASURED: "?",
    State.FAULT: "✕",
}


@dataclass
class Grid:
    """The subfigure of one survey."""

    title: str
    size: tuple[float, float]  # inches
    draw: Callable[[Figure | SubFigure], None]


def _get_colours(ratio: float, state: int) -> tuple[str, str]:
    """Returns the background and the text colour."""
    if state == State.FAULT:
        return FOREGROUND, "white"
    default = (_NO_COHORT_COLOUR if state == State.MEASURED else "white", FOREGROUND)
    return next((step[1:3] for step in COLOUR_SCALE if ratio >= step[0]), default)


def _draw_table(
    axes: Axes,
    ratios: Array,
    states: Array,
    texts: Array,
    labels: tuple[Sequence[str], Sequence[str]],
) -> None:
    """`labels` are those of the rows and the columns. A text of None shows the state's symbol."""
    squares, backgrounds = [], []
    for y, x in product(*map(range, ratios.shape)):
        background, colour = _get_colours(ratios[y, x], states[y, x])
        squares.append(Rectangle((x - 0.5, y - 0.5), 1, 1))
        backgrounds.append(background)
        text = _STATE_SYMBOLS.get(states[y, x], "") if texts[y, x] is None else texts[y, x]
        if text:
            axes.text(
                x, y, text, color=colour, size="x-small", ha="center", va="center", in_layout=False
            )
    axes.add_collection(PatchCollection(squares, facecolors=backgrounds, edgecolors="white"))
    hatched = [squares[index] for index in np.flatnonzero(states == State.UNMEASURED)]
    axes.add_collection(
        PatchCollection(hatched, facecolor="none", edgecolor=GREY, hatch="////", lw=0)
    )
    axes.set_yticks(range(len(labels[0])), labels[0])
    axes.set_xticks(range(len(labels[1])), labels[1])
    axes.set(xlim=(-0.5, ratios.shape[1] - 0.5), ylim=(ratios.shape[0] - 0.5, -0.5))
    axes.tick_params(length=0, labelsize="small", labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)


def add_legend(figure: Figure | SubFigure) -> None:
    handles = [Patch(color=colour, label=label) for _, colour, _, label in COLOUR_SCALE]
    handles += [
        Patch(color=FOREGROUND, label="fault"),
        Patch(facecolor="white", edgecolor=GREY, hatch="////", label="not all measured"),
        Patch(color=_NO_COHORT_COLOUR, label="no cohort"),
    ]
    location: Any = "center" if isinstance(figure, SubFigure) else "outside right center"
    figure.legend(handles=handles, loc=location, frameon=False, fontsize="small")


def _format_medians(medians: Array) -> Array:
    return np.array([[format_number(x) if x >= 0 else None for x in row] for row in medians])


def _format_subset(total_count: int) -> str:
    return f", worst {MAX_NODES} of {total_count:,}" if total_count > MAX_NODES else ""


def make_heat_map_grid(fleet: Fleet) -> Grid | None:
    heat_map = build_heat_map(fleet)
    nodes = heat_map.order[:MAX_NODES]
    if not len(nodes) or not heat_map.modes:
        return None
    ratios, states = heat_map.ratios[nodes], heat_map.states[nodes]
    texts = np.full(ratios.shape, None, object)
    for y, x in np.argwhere(np.isfinite(ratios) & (states == State.MEASURED)):
        texts[y, x] = f"{100 * (ratios[y, x] - 1):+.0f}" if abs(ratios[y, x] - 1) > 0.05 else ""
    row_labels = [
        f"{truncate_text(fleet.survey.nodes[node])} "
        f"({NodeStatus(heat_map.node_statuses[node]).name.lower().replace('_', ' ')})"
        for node in nodes
    ]

    def draw(figure: Figure | SubFigure) -> None:
        axes, modes = figure.add_subplot(), [truncate_text(s.name) for s in heat_map.modes]
        _draw_table(axes, ratios, states, texts, (row_labels, modes))
        axes.tick_params("x", labelrotation=90)

    title = f"Nodes against their cohort, in per cent{_format_subset(len(heat_map.order))}"
    return Grid(title, (max(4.5 + 0.25 * len(heat_map.modes), 8), 2.6 + 0.22 * len(nodes)), draw)


def _draw_pair_matrix(axes: Axes, fleet: Fleet, series: Series, gpu_indices: Array) -> None:
    states = classify_statuses(series)[series.status[gpu_indices]]
    size_index = int(np.flatnonzero(states.any(axis=(0, 1)))[-1])
    slots = [str(slot) for slot in fleet.survey.slots[gpu_indices]]
    variants = [
        index
        for index, slot in enumerate(series.variants)
        if slot in slots or states[:, index, size_index].any()
    ]
    medians, ratios = (
        values[gpu_indices][:, variants, size_index]
        for values in (series.medians, series.compute_ratios())
    )
    labels = (
        [str(number) for number in fleet.survey.gpu_numbers[gpu_indices]],
        [fleet.format_partner_number(gpu_indices[0], series.variants[i]) for i in variants],
    )
    _draw_table(axes, ratios, states[:, variants, size_index], _format_medians(medians), labels)
    size = "" if series.is_latency else f", {format_size(series.sizes[size_index])}"
    axes.set_title(
        truncate_text(f"{series.name}, {series.unit}{size}", 60), size="medium", weight="bold"
    )
    axes.set(ylabel="GPU", xlabel="partner")


def make_pair_grid(fleet: Fleet) -> Grid | None:
    """Returns the pair matrices of the selected node that has the worst pair."""
    heat_map = build_heat_map(fleet)
    is_pair = np.array([series.is_pair for series in heat_map.modes], bool)
    has_pairs = (heat_map.states[heat_map.order][:, is_pair] >= State.MEASURED).any(axis=1)
    nodes = heat_map.order[has_pairs]
    if not len(nodes):
        return None
    node = nodes[np.fmin.reduce(heat_map.ratios[nodes][:, is_pair], axis=1, initial=1).argmin()]
    gpus = fleet.survey.node_gpus[node]
    modes = [heat_map.modes[i] for i in np.flatnonzero(is_pair & (heat_map.states[node] > 0))]
    column_count = min(len(modes), 3)
    row_count = -(-len(modes) // column_count)

    def draw(figure: Figure | SubFigure) -> None:
        for position, series in enumerate(modes, start=1):
            axes = figure.add_subplot(row_count, column_count, position)
            _draw_pair_matrix(axes, fleet, series, gpus)

    width = 2.5 + column_count * max(0.42 * len(gpus), 3.4)
    title = f"GPU-to-GPU links of {truncate_text(fleet.survey.nodes[node])}"
    return Grid(title, (width, 0.6 + row_count * (1 + 0.24 * len(gpus))), draw)


def make_network_grid(fleet: Fleet) -> Grid | None:
    endpoints = build_endpoint_grid(fleet)
    if not endpoints or not len(endpoints.order):
        return None
    nodes, series = endpoints.sort_worst_first()[:MAX_NODES], endpoints.series
    medians, ratios, states = (
        values[nodes].reshape(len(nodes), -1)
        for values in (endpoints.medians, endpoints.ratios, endpoints.states)
    )
    slots = range(endpoints.states.shape[1])
    labels = (
        [truncate_text(fleet.survey.nodes[node]) for node in nodes],
        [f"slot {slot}\n{direction}" for slot in slots for direction in series.variants],
    )

    def draw(figure: Figure | SubFigure) -> None:
        _draw_table(figure.add_subplot(), ratios, states, _format_medians(medians), labels)

    title = f"{truncate_text(series.name)} with the best partner, {series.unit}"
    size = (max(4.5 + 0.55 * len(labels[1]), 8), 1.8 + 0.22 * len(nodes))
    return Grid(title + _format_subset(len(endpoints.order)), size, draw)
