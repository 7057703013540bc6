"""A soak's rates, temperatures, clocks and power over time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..formatting import format_count, format_number
from ..reader import Array
from ..soak_batches import SoakBatches
from .chart import COLOURS, FOREGROUND, GREY, Chart, View, add_band
from .fleet import Cohort, Fleet

_METRIC_TITLES = {
    "arithmetic": ("Tensor throughput", "TFLOP/s"),
    "memory": ("Device memory", "GB/s"),
    "h2d": ("Uploads", "GB/s"),
    "d2h": ("Downloads", "GB/s"),
    "temperature": ("Temperature", "°C"),
    "memory_temperature": ("Memory temperature", "°C"),
    "sm_mhz": ("SM clock", "MHz"),
    "memory_mhz": ("Memory clock", "MHz"),
    "power": ("Power", "W"),
}
_MAX_LINES = 8
_TIME_BIN_COUNT = 150
# A batch's slowest second is marked if its rate is under this fraction of the batch's mean.
_DIP_RATIO = 0.95
# The y axis spans at least this fraction of the maximum, so that noise does not look like a fade.
_MIN_AXIS_FRACTION = 0.1


@dataclass
class _SoakPlot:
    fleet: Fleet
    batches: SoakBatches
    gpu_indices: Array
    line_gpus: Array  # the GPU indices that are drawn individually
    seconds_per_unit: float
    time_unit: str

    def compute_midpoints(self, rows: slice) -> Array:
        elapsed, length = (self.batches.get_column(name)[rows] for name in ("elapsed", "length"))
        return np.asarray((elapsed + length / 2) / self.seconds_per_unit)


def _select_line_gpus(fleet: Fleet, batches: SoakBatches, gpu_indices: Array) -> Array:
    """Returns all of a few GPUs; else those with a finding, or that with the slowest second."""
    if len(gpu_indices) <= _MAX_LINES:
        return gpu_indices
    min_rates = np.full(fleet.survey.gpu_count, np.inf)
    np.fmin.at(min_rates, batches.gpu_indices, batches.get_column("arithmetic_lowest"))
    is_flagged = fleet.flagged_gpus[batches.series.name][gpu_indices]
    line_count = np.clip(is_flagged.sum(), 1, _MAX_LINES)
    return np.asarray(gpu_indices[np.lexsort((min_rates[gpu_indices], ~is_flagged))[:line_count]])


def _add_cohort_band(chart: Chart, plot: _SoakPlot, values: Array) -> None:
    """The GPUs' batches are not aligned in time, so they are pooled in equal time bins."""
    mask = np.isin(plot.batches.gpu_indices, plot.gpu_indices) & np.isfinite(values)
    times, values = plot.compute_midpoints(slice(None))[mask], values[mask]
    order = np.argsort(times)
    bin_indices = np.floor(times[order] / times.max() * _TIME_BIN_COUNT)
    bins = np.split(order, np.flatnonzero(np.diff(bin_indices)) + 1)
    x = [float(times[members].mean()) for members in bins]
    # Interpolating towards one slow GPU would make the band jump wherever a bin's count changes.
    quantiles = [
        np.quantile(values[members], (0.05, 0.5, 0.95), method="nearest") for members in bins
    ]
    low, medians, high = np.array(quantiles).T
    add_band(chart, x, low, high, GREY)
    name = f"median of {format_count(len(plot.gpu_indices), 'GPU')}"
    chart.add_mark("line", x, medians, GREY, name)


def _add_gpu_line(chart: Chart, plot: _SoakPlot, metric: str, line_index: int) -> None:
    gpu_index, colour = int(plot.line_gpus[line_index]), COLOURS[line_index % len(COLOURS)]
    rows, name = plot.batches.get_gpu_slice(gpu_index), plot.fleet.format_gpu_name(gpu_index)
    x, values = plot.compute_midpoints(rows), plot.batches.get_column(metric)[rows]
    chart.add_mark("line", x, values, colour, name, 1.5, is_dashed=line_index >= len(COLOURS))
    minima = plot.batches.get_column(f"{metric}_lowest")[rows]
    is_dip = minima < _DIP_RATIO * values
    if is_dip.any():
        x = plot.batches.get_column(f"{metric}_lowest_at")[rows][is_dip] / plot.seconds_per_unit
        text = [f"{name}, slowest second: {format_number(value)}" for value in minima[is_dip]]
        chart.add_mark("points", x, minima[is_dip], colour, "", 7, "triangle-down", text=text)


def _build_chart(plot: _SoakPlot, metric: str) -> Chart:
    title, unit = _METRIC_TITLES[metric]
    chart = Chart(title, f"{plot.time_unit} into the soak", unit)
    if len(plot.line_gpus) < len(plot.gpu_indices):
        _add_cohort_band(chart, plot, plot.batches.get_column(metric))
    for line_index in range(len(plot.line_gpus)):
        _add_gpu_line(chart, plot, metric, line_index)
    survey = plot.fleet.survey
    if metric == "power" and "gpu_power_limit" in survey.root.names:
        limits = survey.root.read_numbers("gpu_power_limit", (survey.gpu_count,))[plot.line_gpus]
        x = [0, max(float(np.nanmax(list(mark.x))) for mark in chart.marks)]
        for limit in np.unique(limits[limits > 0]):
            chart.add_mark("line", x, [limit] * 2, FOREGROUND, "power limit", 1, is_dashed=True)
    y = np.concatenate([np.array(list(mark.y), float) for mark in chart.marks])
    low, high = np.nanmin(y), np.nanmax(y)
    margin = max(0.05 * (high - low), (_MIN_AXIS_FRACTION * high - (high - low)) / 2)
    chart.y_range = (max(low - margin, 0), high + margin)
    return chart


def _build_view(fleet: Fleet, batches: SoakBatches, cohort: Cohort) -> View | None:
    has_time = np.isfinite(batches.get_column("elapsed") + batches.get_column("length"))
    gpu_indices = batches.filter_gpus(cohort.gpu_indices)
    mask = np.isin(batches.gpu_indices, gpu_indices)
    if not len(gpu_indices) or not has_time[mask].all():
        return None
    seconds = batches.get_column("elapsed")[mask].max()
    unit = (3600, "hours") if seconds > 7200 else (60, "minutes") if seconds > 120 else (1, "s")
    line_gpus = _select_line_gpus(fleet, batches, gpu_indices)
    plot = _SoakPlot(fleet, batches, gpu_indices, line_gpus, *unit)
    metrics = [name for name in _METRIC_TITLES if np.isfinite(batches.get_column(name)[mask]).any()]
    return View(cohort.title, [_build_chart(plot, metric) for metric in metrics])


def build_soak_views(fleet: Fleet) -> Iterator[View]:
    for series in fleet.series:
        if series.is_soak:
            batches = SoakBatches(series)
            cohorts = (c for c in fleet.cohorts if (c.name, series.name) not in fleet.excluded)
            yield from filter(None, (_build_view(fleet, batches, cohort) for cohort in cohorts))
