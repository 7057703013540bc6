"""The distribution of a mode's results over the GPUs of a cohort."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..formatting import format_count, format_number, format_size
from ..series import Series
from .chart import (
    BOX_LEVELS,
    DARK_RED,
    FOREGROUND,
    Chart,
    View,
    add_boxes,
    add_limits,
    get_category_colour,
)
from .fleet import Cohort, Fleet, Pool
from .inputs import Inputs

_FAMILY_TITLES = {
    "link": "Host link",
    "device": "Device memory",
    "host": "Host memory",
    "roundtrip": "Round trips",
    "peer": "GPU to GPU",
    "numa": "NUMA nodes",
    "network": "Network and NCCL",
}
_MAX_OUTLIERS = 40
_MAX_OUTLIER_LABELS = 4
_BIN_COUNT = 80
# With fewer measurements, a histogram counts samples instead of medians.
_MIN_HISTOGRAM_MEDIANS = 16


class _Outlier(NamedTuple):
    pool: Pool
    position: int  # in the pool
    y: float

    @property
    def median(self) -> float:
        return float(self.pool.medians[self.position])


def get_family_title(series: Series) -> str:
    return _FAMILY_TITLES.get(series.family, series.family.capitalize())


def _find_outliers(fleet: Fleet, pool: Pool, y: float = 0) -> list[_Outlier]:
    """Returns the measurements over 5% worse than the median that have a finding or lie more
    than three interquartile ranges outside the quartiles, worst first."""
    sign = -1 if pool.series.is_latency else 1
    values = sign * pool.medians
    lower, median, upper = sorted(sign * pool.get_quantiles(0.25, 0.5, 0.75))
    is_extreme = values < lower - 3 * (upper - lower)
    is_flagged = fleet.flagged_gpus[pool.series.name][pool.gpu_indices]
    positions = np.flatnonzero((values < median - 0.05 * abs(median)) & (is_extreme | is_flagged))
    positions = positions[np.argsort(values[positions], kind="stable")][:_MAX_OUTLIERS]
    return [_Outlier(pool, position, y) for position in positions.tolist()]


def _format_outlier_name(fleet: Fleet, outlier: _Outlier) -> str:
    pool, position, _ = outlier
    gpu, variant = pool.gpu_indices[position], pool.series.variants[pool.variant_indices[position]]
    name = fleet.format_gpu_name(gpu)
    if pool.series.is_pair:
        return f"{name} with {fleet.format_partner_number(gpu, variant)}"
    return f"{name}, NUMA node {variant}" if pool.series.is_numa else name


def _add_outliers(chart: Chart, fleet: Fleet, outliers: list[_Outlier]) -> None:
    if outliers:
        text = [
            f"{_format_outlier_name(fleet, outlier)}, {outlier.pool.category}: "
            f"{format_number(outlier.median, 4)} {outlier.pool.series.unit}"
            for outlier in outliers
        ]
        nodes = [fleet.survey.node_indices[o.pool.gpu_indices[o.position]] for o in outliers]
        x, y = [outlier.median for outlier in outliers], [outlier.y for outlier in outliers]
        chart.add_mark("points", x, y, DARK_RED, "outlier", 5, "x", text=text, nodes=nodes)


def _format_pool_summary(fleet: Fleet, pools: list[Pool]) -> str:
    """Returns the median of each category, the fraction of the limit and the partner count."""
    first = pools[0]
    summary = " / ".join(format_number(pool.median) for pool in pools)
    if first.is_cache_resident:
        summary += "  (in cache)"
    elif (limit := first.get_aux_median("limit")) > 0:
        summary += f"  ({first.median / limit:.0%} of limit)"
    if (partner_count := first.get_aux_median("partners")) >= 0:
        node = fleet.survey.node_indices[first.gpu_indices[0]]
        local_count = len(fleet.survey.node_gpus[node]) - 1
        if first.series.is_network:  # The partners are those of the whole job.
            summary += f"  (over {format_count(int(partner_count) + 1, 'GPU')})"
        else:
            summary += f"  ({int(partner_count)} of {format_count(local_count, 'partner')})"
    return summary


def _add_pool_rows(chart: Chart, rows: list[list[Pool]]) -> list[tuple[Pool, float]]:
    """Adds a box for each pool of each row, and the limits. Returns each pool with its y."""
    boxes = [
        (pool, row + 0.7 * ((position + 0.5) / len(pools) - 0.5))
        for row, pools in enumerate(rows)
        for position, pool in enumerate(pools)
    ]
    chart.row_height = max(chart.row_height, 14 * max(map(len, rows)))
    add_limits(chart, [pools[0].get_aux_median("limit") for pools in rows])
    for category in dict.fromkeys(pool.category for pool, _ in boxes):
        pools, y = zip(*(box for box in boxes if box[0].category == category), strict=True)
        quantiles = np.array([pool.get_quantiles(*BOX_LEVELS) for pool in pools])
        text = [
            f"{pool.series.name}, {category}: {format_number(box[2], 4)} {pool.series.unit}, "
            f"5 to 95%: {format_number(box[0], 4)} to {format_number(box[4], 4)}"
            for pool, box in zip(pools, quantiles, strict=True)
        ]
        colour = get_category_colour(category)
        add_boxes(chart, quantiles, np.array(y), colour, name=category, text=text)
    return boxes


def _format_row_label(name: str, pool: Pool) -> str:
    return name if pool.series.is_latency else f"{name}, {format_size(pool.size_bytes)}"


def _build_family_chart(fleet: Fleet, rows: list[list[Pool]]) -> Chart:
    series = rows[0][0].series
    chart = Chart(get_family_title(series), series.unit, is_wide=True)
    chart.row_labels = [_format_row_label(pools[0].series.name, pools[0]) for pools in rows]
    outliers = [
        o for pool, y in _add_pool_rows(chart, rows) for o in _find_outliers(fleet, pool, y)
    ]
    _add_outliers(chart, fleet, outliers)
    worst = {outlier.pool.series: outlier for outlier in reversed(outliers)}
    chart.row_annotations = [_format_pool_summary(fleet, pools) for pools in rows]
    for row, pools in enumerate(rows):
        if outlier := worst.get(pools[0].series):
            chart.row_annotations[row] += f"  ✕ {_format_outlier_name(fleet, outlier)}"
    return chart


def _build_box_views(fleet: Fleet, is_latency: bool) -> Iterator[View]:
    for cohort in fleet.cohorts:
        families = defaultdict(list)
        for series in fleet.series:
            if series.is_latency == is_latency and (pools := fleet.get_pools(series, cohort)):
                families[series.family].append(pools)
        if families:
            yield View(cohort.title, [_build_family_chart(fleet, r) for r in families.values()])


def build_overview_views(fleet: Fleet) -> Iterator[View]:
    return _build_box_views(fleet, is_latency=False)


def build_latency_views(fleet: Fleet) -> Iterator[View]:
    return _build_box_views(fleet, is_latency=True)


def build_hardware_views(inputs: Inputs) -> Iterator[View]:
    """Yields, for each mode, one chart with a row for each cohort of each file."""
    if inputs.newest_only and sum(len(fleet.cohorts) for fleet in inputs.fleets) < 2:
        return
    for mode in inputs.selection.ordered_modes:
        rows = [
            (fleet, pools)
            for fleet in inputs.fleets
            for series in fleet.series
            if series.name == mode
            for cohort in fleet.cohorts
            if (pools := fleet.get_pools(series, cohort))
        ]
        if rows:
            chart = Chart(mode, rows[0][1][0].series.unit, row_height=42, is_wide=True)
            chart.row_labels = [
                # The GPU model goes on one line, and the host on the next.
                inputs.get_file_prefix(fleet) + pools[0].cohort.title.replace(" on ", "\non ", 1)
                for fleet, pools in rows
            ]
            chart.row_annotations = [
                _format_row_label(_format_pool_summary(fleet, pools), pools[0])
                for fleet, pools in rows
            ]
            _add_pool_rows(chart, [pools for _, pools in rows])
            yield View(mode, [chart])


def _build_histogram(fleet: Fleet, cohort: Cohort, pools: list[Pool]) -> Chart:
    first, series = pools[0], pools[0].series
    counts_samples = max(len(pool.medians) for pool in pools) < _MIN_HISTOGRAM_MEDIANS
    datasets = [p.get_samples() if counts_samples else p.medians.astype(float) for p in pools]
    limit = first.get_aux_median("limit")
    values = np.concatenate([*datasets, first.medians, [limit] if limit > 0 else []])
    margins = 0.02 * abs(values.min()), 0.02 * abs(values.max())
    edges = np.linspace(values.min() - margins[0], values.max() + margins[1], _BIN_COUNT + 1)
    size = "" if series.is_latency else f" at {format_size(first.size_bytes)}"
    chart = Chart(
        cohort.title,
        series.unit + size + (", in cache" if first.is_cache_resident else ""),
        "samples" if counts_samples else "pairs" if series.is_pair else "GPUs",
        x_scale="fit",
    )
    max_count = 1
    for pool, dataset in zip(pools, datasets, strict=True):
        counts = np.histogram(dataset, edges)[0]
        outline = (edges.repeat(2), np.pad(counts.repeat(2), 1))
        colour = get_category_colour(pool.category)
        chart.add_mark("band", *outline, colour)
        chart.add_mark("line", *outline, colour, pool.category, size=1.5)
        max_count = max(max_count, counts.max())
    if limit > 0:
        y = [0, 1.05 * max_count]
        chart.add_mark("line", [limit, limit], y, FOREGROUND, "physical limit", is_dashed=True)
    outliers = [o for pool in pools for o in _find_outliers(fleet, pool, 0.03 * max_count)]
    _add_outliers(chart, fleet, outliers)
    _label_outliers(chart, fleet, outliers, max_count, float(edges.mean()))
    return chart


def _label_outliers(
    chart: Chart, fleet: Fleet, outliers: list[_Outlier], max_count: int, centre: float
) -> None:
    """Each label has a leader line of a different height, so that labels do not overlap."""
    by_gpu: dict[int, _Outlier] = {}
    for outlier in outliers:
        if len(by_gpu) < _MAX_OUTLIER_LABELS:
            by_gpu.setdefault(outlier.pool.gpu_indices[outlier.position], outlier)
    for index, outlier in enumerate(sorted(by_gpu.values(), key=lambda o: -abs(o.median - centre))):
        x, y = outlier.median, max_count * (0.9 - 0.13 * index)
        text = [_format_outlier_name(fleet, outlier)]
        chart.add_mark("line", [x, x], [0, y], DARK_RED, size=0.6)
        side = "right" if x < centre else "left"
        chart.add_mark("labels", [x], [y], DARK_RED, symbol=side, text=text)


def build_histogram_views(fleet: Fleet) -> Iterator[View]:
    for series in fleet.series:
        charts = [
            _build_histogram(fleet, cohort, pools)
            for cohort in fleet.cohorts
            if (pools := fleet.get_pools(series, cohort))
        ]
        if charts:
            yield View(series.name, charts)
