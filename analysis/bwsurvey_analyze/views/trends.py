"""Each node type over several surveys, at equal mode, phase and size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formatting import format_count, format_number, format_size, truncate_text
from ..history.decay import compute_trends
from ..history.timeline import Record, list_software_changes
from ..reader import Array
from .chart import BLUE, FOREGROUND, GREY, Chart, View, add_band, get_series_style
from .fleet import MAX_COHORTS
from .inputs import Inputs

_MAX_GPU_LINES = 4
_MAX_CHANGE_LABELS = 8
# The y axis extends this fraction beyond the medians, however slow a single GPU is.
_AXIS_MARGIN = 0.06


@dataclass
class _CohortHistory:
    """The selected GPUs whose latest run was in one cohort."""

    title: str
    record_indices: Array  # [survey, gpu]; -1 where the survey does not have the GPU
    latest_records: list[Record]  # [gpu]
    flagged_modes: list[set[str]]  # [gpu]: the modes in which it ever had a finding
    changes: list[list[str]]  # [survey]: new software versions


def _group_by_cohort(inputs: Inputs) -> list[_CohortHistory]:
    timeline = inputs.timeline
    device_records = defaultdict(list)
    for index, record in enumerate(timeline.records):
        if record.device >= 0 and record.node in inputs.selection.nodes:
            device_records[record.device].append(index)
    members = defaultdict(list)
    for indices in device_records.values():
        members[timeline.records[indices[-1]].cohort].append(indices)
    cohorts = []
    for name, devices in sorted(members.items(), key=lambda item: -len(item[1]))[:MAX_COHORTS]:
        record_indices = np.full((len(inputs.surveys), len(devices)), -1)
        for column, indices in enumerate(devices):
            record_indices[timeline.survey_indices[indices], column] = indices
        record_mask = np.isin(np.arange(len(timeline.records)), record_indices)
        flagged_modes = [
            {
                mode
                for i in indices
                for finding in timeline.records[i].findings
                for mode in finding.modes
            }
            for indices in devices
        ]
        title = f"{name} ({format_count(len(devices), 'GPU')})"
        latest = [timeline.records[indices[-1]] for indices in devices]
        changes = list_software_changes(timeline, record_mask)
        cohorts.append(_CohortHistory(title, record_indices, latest, flagged_modes, changes))
    return cohorts


def _compute_x_values(inputs: Inputs) -> list[Any]:
    """Returns each survey's time, or its position if the times are unknown or not distinct."""
    times = [survey.time.item() for survey in inputs.surveys]
    return times if inputs.is_dated and len(set(times)) == len(times) else list(range(len(times)))


def _make_chart(inputs: Inputs, title: str, y_label: str, x: list[Any]) -> Chart:
    if not isinstance(x[0], int):
        return Chart(title, "UTC", y_label, x_scale="date")
    ticks = [(i, truncate_text(inputs.surveys[i].name, 16)) for i in x[:: -(-len(x) // 5)]]
    return Chart(title, "survey", y_label, x_scale="fit", x_ticks=ticks)


def _fit_axis_and_mark_changes(
    chart: Chart, x: list[Any], values: Array, changes: list[list[str]], add_labels: bool
) -> None:
    low, high = (1 - _AXIS_MARGIN) * np.nanmin(values), (1 + _AXIS_MARGIN) * np.nanmax(values)
    chart.y_range = (low, high)
    labels = [
        (position, text) for position, texts in zip(x, changes, strict=True) for text in texts
    ]
    for position in dict.fromkeys(position for position, _ in labels):
        chart.add_mark("line", [position] * 2, [low, high], GREY, size=1, is_dashed=True)
    for index, (position, text) in enumerate(labels[-_MAX_CHANGE_LABELS:] if add_labels else ()):
        side = "left" if position - x[0] > x[-1] - position else "right"
        y = high - (high - low) * (0.04 + 0.07 * (index % 4))
        chart.add_mark("labels", [position], [y], FOREGROUND, symbol=side, text=[text])


def _compute_row_quantiles(values: Array) -> Array:
    """Returns the 5th, 50th and 95th percentile of each row, as numpy.nanquantile does slowly."""
    ordered = np.sort(values, axis=1)
    positions = (np.isfinite(values).sum(axis=1, keepdims=True) - 1) * np.array([0.05, 0.5, 0.95])
    lower, upper = (
        np.take_along_axis(ordered, rounded(positions).astype(int), axis=1)
        for rounded in (np.floor, np.ceil)
    )
    return np.asarray((lower + (upper - lower) * (positions % 1)).T)


def _build_charts(
    inputs: Inputs, mode: str, cohort: _CohortHistory, all_x: list[Any], decaying: set[int]
) -> Iterator[Chart]:
    """Yields the median GPU's chart, and one of the notable GPUs, which need a wider axis."""
    history = inputs.timeline.modes[mode]
    sizes, all_medians = inputs.timeline.get_medians(mode)
    by_size = np.where(cohort.record_indices >= 0, all_medians[:, cohort.record_indices], np.nan)
    has_value = np.asarray(np.isfinite(by_size).any(axis=2))
    size_index = len(sizes) - 1 - int(has_value.sum(axis=1)[::-1].argmax())
    surveys = np.flatnonzero(has_value[size_index])
    if len(surveys) < 2:
        return
    x, values = [all_x[index] for index in surveys], by_size[size_index, surveys]
    size = "" if history.is_latency else f" at {format_size(sizes[size_index])}"
    y_label = ", ".join(filter(None, [history.unit + size, history.description]))
    low, medians, high = _compute_row_quantiles(values)
    text = [
        f"{truncate_text(inputs.surveys[index].name)}: {format_number(median, 4)} {history.unit}"
        for index, median in zip(surveys, medians, strict=True)
    ]
    point_size = 7 if len(x) < 50 else 3
    chart = _make_chart(inputs, cohort.title, y_label, all_x)
    add_band(chart, x, low, high, BLUE)
    chart.add_mark("line", x, medians, BLUE, size=point_size / 3)
    chart.add_mark("points", x, medians, BLUE, "median GPU", size=point_size, text=text)
    _fit_axis_and_mark_changes(chart, all_x, medians, cohort.changes, add_labels=True)
    yield chart

    ratios = medians[:, None] / values if history.is_latency else values / medians[:, None]
    flagged_gpus = [
        gpu
        for gpu in np.argsort(np.fmin.reduce(ratios)).tolist()
        if mode in cohort.flagged_modes[gpu] or cohort.latest_records[gpu].device in decaying
    ]
    if flagged_gpus and len(cohort.latest_records) > 1:
        subset = (
            f", worst {_MAX_GPU_LINES} of {len(flagged_gpus):,}"
            if flagged_gpus[_MAX_GPU_LINES:]
            else ""
        )
        chart = _make_chart(
            inputs, f"Decaying or with a finding{subset}: {cohort.title}", y_label, all_x
        )
        chart.add_mark("line", x, medians, BLUE, "median GPU", size=2.5)
        for line_index, gpu in enumerate(flagged_gpus[:_MAX_GPU_LINES], start=1):
            style, record = get_series_style(line_index), cohort.latest_records[gpu]
            name = f"{truncate_text(record.host)} slot {record.slot}"
            chart.add_mark("line", x, values[:, gpu], style["colour"], size=1.2)
            chart.add_mark("points", x, values[:, gpu], name=name, size=point_size, **style)
        plotted_values = np.append(medians, values[:, flagged_gpus[:_MAX_GPU_LINES]])
        _fit_axis_and_mark_changes(chart, all_x, plotted_values, cohort.changes, add_labels=False)
        yield chart


def build_trend_views(inputs: Inputs) -> Iterator[View]:
    if len(inputs.surveys) < 2:
        return
    cohorts, x = _group_by_cohort(inputs), _compute_x_values(inputs)
    for mode in inputs.timeline.modes:
        is_tracked = inputs.is_dated and mode in inputs.selection.headline_modes
        trends = compute_trends(inputs.timeline, mode) if is_tracked else {}
        decaying = {device for device, trend in trends.items() if trend.is_decaying()}
        charts = [c for cohort in cohorts for c in _build_charts(inputs, mode, cohort, x, decaying)]
        if charts:
            yield View(mode, charts)
