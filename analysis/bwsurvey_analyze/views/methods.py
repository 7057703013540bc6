"""Comparisons for CUDA programmers: transfer methods, round trips and one-off costs."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..formatting import format_duration, format_number, format_size
from ..series import Series
from .chart import BLUE, COLOURS, GREY, SKY_BLUE, Chart, View, add_limits
from .distributions import get_family_title
from .fleet import Cohort, Fleet, Pool, compute_median

_DIRECTION_TITLES = {"h2d": "Host to device", "d2h": "Device to host"}
_ROUNDTRIP_STAGES = ("upload", "kernel", "download", "host_work")
_COST_LABELS = {
    "context": "create the context",
    "device_alloc": "allocate on the device",
    "pin": "pin host memory",
    "first_touch": "first touch of host pages",
    "first_copy": "first copy, pageable",
    "steady_copy": "repeated copy, pageable",
    "pinned_copy": "repeated copy, pinned",
}


def get_panel_title(series: Series) -> str:
    """Modes with the same title are alternatives to each other."""
    return _DIRECTION_TITLES.get(series.name.rpartition("_")[2], get_family_title(series))


def _format_labels(pools: list[Pool]) -> tuple[str, list[str]]:
    """Returns a title suffix and row labels. The size is in the suffix if all pools share it."""
    sizes = [format_size(pool.size_bytes) for pool in pools]
    if len(set(sizes)) == 1:
        return f", {sizes[0]}", [pool.series.name for pool in pools]
    return "", [f"{pool.series.name}, {size}" for pool, size in zip(pools, sizes, strict=True)]


def _format_tooltip(pool: Pool) -> str:
    migrated_bytes = pool.get_aux_median("migrated_h2d") + pool.get_aux_median("migrated_d2h")
    fault_count = pool.get_aux_median("gpu_faults") + pool.get_aux_median("cpu_faults")
    resident_time = pool.get_aux_median("resident_time")
    phrases = [
        pool.series.description,
        f"{format_size(migrated_bytes)} migrated" if migrated_bytes >= 0 else "",
        f"{fault_count:,.0f} faults" if fault_count >= 0 else "",
        f"{format_duration(resident_time)} on resident pages" if resident_time > 0 else "",
    ]
    return "; ".join(filter(None, phrases))


def _align_sizes(fleet: Fleet, pools: list[Pool]) -> Iterator[Pool]:
    """Replaces each pool by that at the most common size, if its mode has that size."""
    common_size = statistics.mode(pool.size_bytes for pool in pools)
    for pool in pools:
        candidates = (
            candidate
            for size_index in np.flatnonzero(pool.series.sizes == common_size).tolist()
            for candidate in fleet.list_pools_at(pool.series, pool.cohort, size_index)
        )
        yield next((other for other in candidates if other.category == pool.category), pool)


def _build_ranking_chart(fleet: Fleet, title: str, pools: list[Pool]) -> Chart:
    pools = sorted(_align_sizes(fleet, pools), key=lambda pool: -pool.median)
    title_suffix, labels = _format_labels(pools)
    chart = Chart(title + title_suffix, pools[0].series.unit, row_labels=labels)
    chart.row_annotations = [
        format_number(pool.median) + (" (in cache)" if pool.is_cache_resident else "")
        for pool in pools
    ]
    medians, tooltips = [pool.median for pool in pools], [*map(_format_tooltip, pools)]
    chart.add_mark("bars", medians, range(len(pools)), BLUE, size=0.7, text=tooltips)
    add_limits(chart, [pool.get_aux_median("limit") for pool in pools])
    return chart


def build_method_views(fleet: Fleet) -> Iterator[View]:
    for cohort in fleet.cohorts:
        panels: dict[str, list[Pool]] = defaultdict(list)
        for series in fleet.series:
            if not series.is_latency and series.family not in ("roundtrip", "peer", "numa", "soak"):
                panels[get_panel_title(series)] += fleet.get_pools(series, cohort)[:1]
        titles = sorted(panels, key=lambda title: title not in _DIRECTION_TITLES.values())
        charts = [_build_ranking_chart(fleet, t, panels[t]) for t in titles if len(panels[t]) > 1]
        if charts:
            yield View(cohort.title, charts)


def _build_roundtrip_chart(pools: list[Pool]) -> Chart:
    # The bandwidth of a round trip counts the bytes of both directions.
    totals = np.array([2e-9 * pool.size_bytes for pool in pools]) / [pool.median for pool in pools]
    order = np.argsort(totals)
    pools, totals = [pools[index] for index in order], totals[order]
    title_suffix, labels = _format_labels(pools)
    chart = Chart(f"Round trip{title_suffix}", "ms", row_labels=labels, row_height=28, is_wide=True)
    chart.row_annotations = [*map(format_duration, totals)]
    y, elapsed = range(len(pools)), np.zeros(len(pools))
    for stage, colour in zip(_ROUNDTRIP_STAGES, COLOURS, strict=False):
        times = np.nan_to_num([pool.get_aux_median(f"{stage}_time") for pool in pools])
        name, start = stage.replace("_", " "), list(1e3 * elapsed)
        text = [f"{name}: {format_duration(time)}" for time in times]
        if times.any():
            chart.add_mark("bars", 1e3 * times, y, colour, name, 0.7, start=start, text=text)
        elapsed += times
    remainders = np.maximum(totals - elapsed, 0)
    if (remainders > 0.02 * totals).any():
        chart.add_mark("bars", 1e3 * remainders, y, GREY, "other", 0.7, start=list(1e3 * elapsed))
    return chart


def build_roundtrip_views(fleet: Fleet) -> Iterator[View]:
    modes = [series for series in fleet.series if series.family == "roundtrip"]
    for cohort in fleet.cohorts:
        if pools := [pool for series in modes for pool in fleet.get_pools(series, cohort)[:1]]:
            yield View(cohort.title, [_build_roundtrip_chart([*_align_sizes(fleet, pools)])])


def _read_cost(fleet: Fleet, cohort: Cohort, name: str) -> float:
    """Returns the stored median, or else that of the GPUs that timed the largest buffer."""
    survey, root = fleet.survey, fleet.survey.root
    if cohort.is_complete and f"group_cost_{name}" in root.names:
        return float(root.read_numbers(f"group_cost_{name}", (len(survey.cohorts),))[cohort.index])
    if f"gpu_cost_{name}" not in root.names:
        return np.nan
    sizes, values = (
        root.read_numbers(f"gpu_cost_{column}", (survey.gpu_count,))[cohort.gpu_indices]
        for column in ("bytes", name)
    )
    return compute_median(values[sizes == sizes.max()])


def build_cost_views(fleet: Fleet) -> Iterator[View]:
    for cohort in fleet.cohorts:
        costs = {label: _read_cost(fleet, cohort, name) for name, label in _COST_LABELS.items()}
        costs = {label: seconds for label, seconds in costs.items() if seconds >= 0}
        if not costs:
            continue
        size = _read_cost(fleet, cohort, "bytes")
        title = f"For a buffer of {format_size(size)}" if size > 0 else "One-off costs"
        chart = Chart(title, "ms", row_labels=list(costs), is_wide=True)
        chart.row_annotations = [*map(format_duration, costs.values())]
        milliseconds = 1e3 * np.array(list(costs.values()))
        is_repeated = np.array([label.startswith("repeated") for label in costs])
        for mask, colour in ((~is_repeated, BLUE), (is_repeated, SKY_BLUE)):
            chart.add_mark("bars", milliseconds * mask, range(len(costs)), colour, size=0.7)
        yield View(cohort.title, [chart])
