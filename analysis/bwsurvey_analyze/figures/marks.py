"""Renders the charts of views/chart.py with Matplotlib."""

import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..formatting import truncate_text
from ..views.chart import Chart, Mark

_POINTS_PER_PIXEL = 0.75
_MARKERS = {"circle": "o", "square": "s", "diamond": "D"}
_MARKERS |= {"triangle-up": "^", "triangle-down": "v", "triangle-left": "<", "triangle-right": ">"}
_TITLE_CHARACTERS_PER_INCH = 11
DEFAULT_FONT_POINTS, _MIN_FONT_POINTS = 9, 5


def _get_scale() -> float:
    return float(matplotlib.rcParams["font.size"]) / DEFAULT_FONT_POINTS


def create_figure(natural_size: tuple[float, float], size: tuple[float, float] | None) -> Figure:
    """Sizes are in inches. For a `size` well under the natural one, it reduces the font size."""
    width, height = size or natural_size
    scale = min(1, 1.3 * width / natural_size[0], 1.1 * height / natural_size[1])
    matplotlib.rcParams["font.size"] = max(DEFAULT_FONT_POINTS * scale, _MIN_FONT_POINTS)
    return Figure(figsize=(width, height), layout="constrained")


def has_overlapping_rows(figure: Figure) -> bool:
    """Whether any axes are too short for their y labels. The figure must have been rendered."""
    min_row_pixels = 0.8 * matplotlib.rcParams["font.size"] * figure.dpi / 72
    return any(
        axes.yaxis_inverted() and axes.bbox.height < min_row_pixels * len(axes.get_yticks())
        for axes in figure.axes
    )


def _draw_mark(axes: Axes, mark: Mark) -> None:
    x, y = list(mark.x), list(mark.y)
    style: dict[str, Any] = {"color": mark.colour, "label": truncate_text(mark.name, 80)}
    size = mark.size * _POINTS_PER_PIXEL * _get_scale()
    if mark.kind == "line":
        axes.plot(x, y, "--" if mark.is_dashed else "-", lw=size, solid_capstyle="butt", **style)
    elif mark.kind == "points":
        symbol = mark.symbol.removesuffix("-open")
        face = mark.colour if symbol == mark.symbol else "none"
        axes.plot(x, y, ls="", marker=_MARKERS.get(symbol, symbol), ms=size, mfc=face, **style)
    elif mark.kind == "bars":
        axes.barh(y, x, mark.size, mark.start or 0, **style)
    elif mark.kind == "band":
        axes.fill(x, y, color=mark.colour, alpha=0.19, lw=0)
    else:
        alignment = "left" if mark.symbol == "right" else "right"
        for text_x, text_y, text in zip(x, y, mark.text or [], strict=True):
            axes.text(
                text_x,
                text_y,
                f" {text} ",
                color=mark.colour,
                size="small",
                ha=alignment,
                va="center",
            )


def _configure_axes(axes: Axes, chart: Chart) -> None:
    axes.set(xlabel=truncate_text(chart.x_label, 60), ylabel=truncate_text(chart.y_label, 60))
    if chart.x_scale == "log":
        axes.set_xscale("log")
        axes.minorticks_off()
    elif chart.x_range:
        axes.set_xlim(*chart.x_range)
    elif chart.x_scale == "zero":
        axes.set_xlim(left=0)
    if chart.x_ticks:
        axes.set_xticks(*zip(*chart.x_ticks, strict=True))
    if chart.row_labels:
        rows = range(len(chart.row_labels))
        labels = [
            "\n".join(truncate_text(line, 64) for line in label.split("\n", 1))
            for label in chart.row_labels
        ]
        axes.set_yticks(rows, labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        right_axis = axes.secondary_yaxis("right")
        right_axis.set_ticks(rows, chart.row_annotations)
        right_axis.tick_params(length=0)
        right_axis.spines[:].set_visible(False)
    elif chart.y_range:
        axes.set_ylim(*chart.y_range)
    elif not chart.fit_y_axis:
        axes.set_ylim(bottom=0)
    axes.grid(color="#e8ebee")
    axes.set_axisbelow(True)


def _draw_chart(axes: Axes, chart: Chart, title: str, width_inches: float) -> None:
    for mark in chart.marks:
        _draw_mark(axes, mark)
    _configure_axes(axes, chart)
    handles, names = axes.get_legend_handles_labels()
    entries = dict(zip(names, handles, strict=True))
    column_count = 1 if max(map(len, names), default=0) > 36 else max(int(width_inches / 2.1), 2)
    if entries:
        position: dict[str, Any] = {
            "loc": "lower left",
            "bbox_to_anchor": (0, 1),
            "borderaxespad": 0,
        }
        axes.legend(
            entries.values(),
            entries,
            ncols=column_count,
            frameon=False,
            fontsize="small",
            **position,
        )
    # The title starts at the axes, to the right of the row labels.
    label_length = max(map(len, "\n".join(chart.row_labels or ["0" * 8]).splitlines()))
    line_length = max(int(_TITLE_CHARACTERS_PER_INCH * width_inches) - min(label_length, 64), 20)
    padding = (6 + 12.5 * -(-len(entries) // column_count)) * _get_scale()
    title = textwrap.fill(truncate_text(title, 200), line_length)
    axes.set_title(title, loc="left", size="medium", weight="bold", pad=padding)


def _estimate_height(chart: Chart) -> float:
    """Returns inches."""
    if chart.row_labels:
        return 1.3 + len(chart.row_labels) * chart.row_height / 110
    legend_entry_count = len({mark.name for mark in chart.marks})
    return (4.6 if chart.is_wide else 3.2) + 0.17 * max(legend_entry_count - 4, 0)


def draw_panels(panels: list[tuple[str, Chart]], size: tuple[float, float] | None) -> Figure:
    """Each panel is a title and a chart. `size` is in inches; None fits it to the content."""
    is_wide = any(chart.is_wide for _, chart in panels)
    column_count = 1 if is_wide or len(panels) == 1 or (size and size[0] < 6) else 2
    heights = [
        max(_estimate_height(chart) for _, chart in panels[start : start + column_count])
        for start in range(0, len(panels), column_count)
    ]
    figure = create_figure((11 if is_wide else 6.5 * column_count, sum(heights) + 0.6), size)
    grid = figure.add_gridspec(len(heights), column_count, height_ratios=np.array(heights) - 1.2)
    for index, (title, chart) in enumerate(panels):
        axes = figure.add_subplot(grid[divmod(index, column_count)])
        _draw_chart(axes, chart, title, figure.get_figwidth() / column_count / _get_scale())
    return figure
