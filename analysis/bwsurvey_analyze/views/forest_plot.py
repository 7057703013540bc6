"""The result of `compare` as a forest plot."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from ..comparison import CONFIDENCE_LEVEL, Comparison
from ..formatting import format_size
from .chart import BLUE, DARK_RED, FOREGROUND, GREY, Chart

_MAX_ROWS_PER_CHART = 48


def _build_chart(hardware: str, rows: Sequence[Comparison], x_range: tuple[float, float]) -> Chart:
    has_intervals = any(row.resampled for row in rows)
    interval = f", with {CONFIDENCE_LEVEL:.0%} interval" if has_intervals else ""
    chart = Chart(
        hardware, f"after / before{interval}", row_height=17, x_scale="fit", x_range=x_range
    )
    chart.row_labels = [
        f"{row.mode}, {row.phase}, {'time' if row.unit == 'ns' else format_size(row.size)}"
        for row in rows
    ]
    chart.row_annotations = [f"{row.ratio:.3f}" for row in rows]
    chart.add_mark("line", [1, 1], [-0.5, len(rows) - 0.5], FOREGROUND, size=1)
    styles = {
        "better": (BLUE, "circle"),
        "worse": (DARK_RED, "diamond"),
        "not significant": (GREY, "circle"),
        "no interval": (FOREGROUND, "circle-open"),
    }
    for name, (colour, symbol) in styles.items():
        if y := [index for index, row in enumerate(rows) if classify_change(row) == name]:
            x = [value for i in y for value in (rows[i].ratio_low, rows[i].ratio_high, np.nan)]
            chart.add_mark("line", x, np.repeat(y, 3), colour, size=2)
            chart.add_mark("points", [rows[i].ratio for i in y], y, colour, name, 6, symbol)
    return chart


def classify_change(row: Comparison) -> str:
    if not row.significant:
        return "not significant" if row.resampled else "no interval"
    return "better" if (row.ratio > 1) != (row.unit == "ns") else "worse"


def build_forest_plots(rows: Sequence[Comparison]) -> Iterator[Chart]:
    """Yields charts with a common axis, for each node type and for up to 48 rows each."""
    values = [1, *(value for row in rows for value in (row.ratio, row.ratio_low, row.ratio_high))]
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = max(0.05 * (high - low), 0.002)
    for hardware, group in groupby(rows, lambda row: row.hardware):
        type_rows = list(group)
        chart_count = -(-len(type_rows) // _MAX_ROWS_PER_CHART)
        chart_count += chart_count > 1 and chart_count % 2  # Fills both columns of the figure.
        for indices in np.array_split(np.arange(len(type_rows)), chart_count):
            chart_rows = [type_rows[index] for index in indices]
            yield _build_chart(hardware, chart_rows, (low - margin, high + margin))
