"""A chart as a list of marks. report/assets/charts.js and figures/marks.py each render it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

import numpy as np

from ..reader import Array

# Okabe and Ito's palette, which is safe for colour-blind readers.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"
PURPLE, SKY_BLUE, RED = "#cc79a7", "#56b4e9", "#d55e00"
FOREGROUND, GREY, DARK_RED = "#1c2733", "#8a949e", "#a63603"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, RED, FOREGROUND)
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down")
BOX_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_CATEGORY_COLOURS = {
    **dict.fromkeys(("solo", "near", "send", "both"), BLUE),
    **dict.fromkeys(("together", "receive", "other_socket"), ORANGE),
    **dict.fromkeys(("nvlink", "same_socket"), GREEN),
}


@dataclass
class Mark:
    """A NaN interrupts a line. Bars are horizontal, and a band is a polygon."""

    kind: Literal["line", "points", "bars", "band", "labels"]
    x: Iterable[Any]
    y: Iterable[Any]
    colour: str = FOREGROUND
    name: str = ""  # legend entry
    size: float = 2  # line width or point diameter in pixels; bar thickness in rows
    symbol: str = "circle"  # point shape; for labels, the side: "left" or "right"
    is_dashed: bool = False
    start: list[float] | None = None  # x at which each bar begins
    text: list[str] | None = None  # label text; for other marks, the tooltip
    nodes: list[int] | None = None  # node index of each point


@dataclass
class Chart:
    title: str
    x_label: str
    y_label: str = ""
    marks: list[Mark] = field(default_factory=list)
    row_labels: list[str] | None = None  # of y = 0, 1, ..., from the top
    row_annotations: list[str] | None = None  # to the right of each row
    row_height: int = 22
    x_ticks: list[tuple[float, str]] | None = None
    x_scale: Literal["zero", "fit", "log", "date"] = "zero"
    x_range: tuple[float, float] | None = None
    fit_y_axis: bool = False  # otherwise the y axis starts at zero
    y_range: tuple[float, float] | None = None  # overrides fit_y_axis
    is_wide: bool = False

    def add_mark(self, *arguments: Any, **options: Any) -> None:
        self.marks.append(Mark(*arguments, **options))


@dataclass
class View:
    """The charts for one entry of a section's selector."""

    title: str
    charts: list[Chart]


def get_series_style(index: int) -> dict[str, Any]:
    """Returns a combination of colour and symbol that is unique for 35 indices."""
    return {"colour": COLOURS[index % len(COLOURS)], "symbol": SYMBOLS[index % len(SYMBOLS)]}


def get_category_colour(category: str) -> str:
    return _CATEGORY_COLOURS.get(category, PURPLE)


def add_band(chart: Chart, x: Iterable[Any], low: Array, high: Array, colour: str) -> None:
    x = list(x)
    chart.add_mark("band", [*x, *x[::-1]], np.append(low, high[::-1]), colour)


def add_boxes(chart: Chart, boxes: Array, y: Array, colour: str, **median_options: Any) -> None:
    """Adds a horizontal box plot for each row of `boxes`, which has the quantiles BOX_LEVELS."""
    separators = np.full((len(boxes), 1), np.nan)
    for columns, width in (((0, 4), 1.5), ((1, 3), 7)):
        x = np.hstack([boxes[:, columns], separators]).ravel()
        chart.add_mark("line", x, y.repeat(3), colour, size=width)
    chart.add_mark("points", boxes[:, 2], y, colour, size=9, **median_options)


def add_limits(chart: Chart, limits: list[float]) -> None:
    """`limits` has one value for each row, or NaN. Equal adjacent values share a line."""
    x: list[float] = []
    y: list[float] = []
    for limit, run in groupby(range(len(limits)), key=limits.__getitem__):
        rows = list(run)
        if limit > 0:
            x += [limit, limit, math.nan]
            y += [rows[0] - 0.5, rows[-1] + 0.5, math.nan]
    if x:
        chart.add_mark("line", x, y, FOREGROUND, "physical limit", is_dashed=True)
