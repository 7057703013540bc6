"""Bandwidth against transfer size."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..formatting import format_duration, format_number, format_size
from .chart import COLOURS, FOREGROUND, Chart, View, add_band, get_series_style
from .fleet import Fleet, Pool
from .methods import get_panel_title


def _build_curve(fleet: Fleet, main_pool: Pool) -> list[Pool]:
    """Returns the pools of the same mode, cohort and category at every size."""
    return [
        pool
        for size_index in np.flatnonzero(main_pool.series.sizes > 0).tolist()
        for pool in fleet.list_pools_at(main_pool.series, main_pool.cohort, size_index)
        if pool.category == main_pool.category
    ]


def _format_fit(pool: Pool) -> str:
    overhead, half_size = pool.get_aux_median("overhead"), pool.get_aux_median("half_size")
    if not (overhead >= 0 and half_size > 0):
        return ""
    return f" ({format_duration(overhead)} overhead, half peak at {format_size(half_size, 3)})"


def _add_curve(chart: Chart, curve: list[Pool], index: int) -> None:
    series, style = curve[0].series, get_series_style(index)
    x = [pool.size_bytes for pool in curve]
    low, medians, high = np.array([pool.get_quantiles(0.05, 0.5, 0.95) for pool in curve]).T
    add_band(chart, x, low, high, style["colour"])
    chart.add_mark("line", x, medians, style["colour"])
    style["text"] = [
        f"{series.name}, {format_size(size)}: {format_number(median, 4)} {series.unit}"
        for size, median in zip(x, medians, strict=True)
    ]
    is_cached = np.array([pool.is_cache_resident for pool in curve])
    name = series.name + _format_fit(curve[-1])
    chart.add_mark("points", x, np.where(is_cached, np.nan, medians), name=name, size=7, **style)
    style["symbol"] += "-open"
    chart.add_mark("points", x, np.where(is_cached, medians, np.nan), size=9, **style)


def _build_chart(title: str, curves: list[list[Pool]]) -> Chart:
    sizes = sorted({pool.size_bytes for curve in curves for pool in curve})
    ticks = [(float(size), format_size(size)) for size in sizes[:: -(-len(sizes) // 6)]]
    chart = Chart(title, "size", curves[0][0].series.unit, x_scale="log", x_ticks=ticks)
    for index, curve in enumerate(curves):
        _add_curve(chart, curve, index)
    limits = {limit for curve in curves if (limit := curve[-1].get_aux_median("limit")) > 0}
    for limit in sorted(limits):
        x = [sizes[0], sizes[-1]]
        chart.add_mark("line", x, [limit] * 2, FOREGROUND, "physical limit", is_dashed=True)
    return chart


def build_size_views(fleet: Fleet) -> Iterator[View]:
    for cohort in fleet.cohorts:
        panels = defaultdict(list)
        for series in fleet.series:
            for main_pool in fleet.get_pools(series, cohort)[:1]:
                if len(series.sizes) > 1 and len(curve := _build_curve(fleet, main_pool)) > 1:
                    panels[get_panel_title(series)].append(curve)
        charts = [
            _build_chart(title + ", continued" * (start > 0), curves[start : start + len(COLOURS)])
            for title, curves in panels.items()
            for start in range(0, len(curves), len(COLOURS))
        ]
        if charts:
            yield View(cohort.title, charts)
