"""Prometheus's text format, in base units and without timestamps, for a textfile collector."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ..progress import Progress
from ..reader import Array
from ..selection import Selection
from ..series import Series
from ..stored_verdict import format_gpu_numbers
from ..survey import Survey
from .text_columns import write_lines

Samples = Iterable[tuple[str, float]]  # labels, value
_GPU_LABELS = ("model", "pci", "status", "serial", "driver", "vbios")
_FINDING_LABELS = (
    "node",
    "gpu",
    "severity",
    "cause",
    "action",
    "pci",
    "serial",
    "nic",
    "direction",
)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": " "})


def _format_labels(*formatted: str, **labels: object) -> str:
    pairs = (f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in labels.items())
    return ",".join(filter(None, [*formatted, *pairs]))


class _Source:
    """One survey, the selection that applies to it, and the labels of all its series."""

    def __init__(self, survey: Survey, selection: Selection, add_file_label: bool) -> None:
        self.survey = survey
        self.selection = selection
        self.gpu_mask = selection.get_gpu_mask(survey)
        self.node_mask = selection.get_node_mask(survey)
        self.labels = _format_labels(
            _format_labels(file=survey.name) if add_file_label else "",
            _format_labels(simulated="true") if survey.is_simulated else "",
        )
        self.node_labels = [_format_labels(self.labels, node=node) for node in survey.nodes]

    @cached_property
    def gpu_labels(self) -> list[str]:
        """[gpu]: a unique label set. The label `sharer` distinguishes the ranks of one GPU."""
        counts: Counter[str] = Counter()
        labels = []
        survey = self.survey
        for node, slot, uuid in zip(survey.gpu_nodes, survey.slots, survey.uuids, strict=True):
            key = _format_labels(self.labels, node=node, slot=slot, gpu=uuid)
            labels.append(_format_labels(key, sharer=counts[key]) if counts[key] else key)
            counts[key] += 1
        return labels


def _collect_gpu_info(source: _Source) -> Samples:
    survey = source.survey
    columns = {name: survey.get_gpu_strings(name) for name in _GPU_LABELS}
    columns = {"index": survey.gpu_numbers, **columns, "nic": survey.nic_names}
    for gpu in np.flatnonzero(source.gpu_mask):
        labels = {name: values[gpu] for name, values in columns.items()}
        yield _format_labels(source.gpu_labels[gpu], **labels), 1


def _collect_findings(source: _Source) -> Samples:
    # Using --modes to reduce the number of series must not suppress an alert.
    mask = source.selection.get_finding_mask(source.survey, ignore_modes=True)
    findings = source.survey.findings
    columns = {name: findings[name] for name in _FINDING_LABELS}
    columns["index"] = format_gpu_numbers(findings)
    columns["accepted"] = np.where(findings["accepted"] != "", "true", "")
    return Counter(
        _format_labels(source.labels, **dict(zip(columns, row, strict=True)))
        for row in zip(*(values[mask] for values in columns.values()), strict=True)
    ).items()


def _collect_not_surveyed(source: _Source) -> Samples:
    nodes = source.survey.root.read_attribute("not_surveyed")
    return [(_format_labels(source.labels, nodes=nodes), int(bool(nodes)))]


def _collect_not_judged(source: _Source) -> Samples:
    columns = source.survey.not_judged
    return {
        _format_labels(source.labels, part=component, reason=reason): 1
        for component, reason in zip(columns["part"], columns["reason"], strict=True)
    }.items()


def _collect_unmeasured(source: _Source) -> Samples:
    counts = np.zeros(source.survey.gpu_count, int)
    for series in source.selection.get_series(source.survey):
        counts += series.unmeasured.sum(axis=(1, 2))
    return ((source.gpu_labels[gpu], counts[gpu]) for gpu in np.flatnonzero(source.gpu_mask))


def _collect_node_totals(source: _Source) -> Samples:
    for series in source.selection.get_series(source.survey):
        totals = source.survey.read_node_totals(series)
        size_labels = [_format_labels(mode=series.name, size=size) for size in series.sizes]
        for node, size in np.argwhere(np.isfinite(totals) & source.node_mask[:, None]).tolist():
            labels = f"{source.node_labels[node]},{size_labels[size]}"
            yield labels, float(f"{totals[node, size]:.7g}e9")


def _collect_start_time(source: _Source) -> Samples:
    time = source.survey.time
    return [] if np.isnat(time) else [(source.labels, int(time.astype(int)))]


def _collect_node_start_times(source: _Source) -> Samples:
    times = source.survey.node_times
    nodes = np.flatnonzero(source.node_mask & ~np.isnat(times))
    return ((source.node_labels[node], int(times[node].astype(int))) for node in nodes)


_SURVEY_METRICS: dict[str, tuple[str, Callable[[_Source], Samples]]] = {
    "passed": (
        "1 if the survey is complete, has a verdict and has no failure",
        lambda source: [(source.labels, int(source.survey.has_passed))],
    ),
    "complete": (
        "1 if the survey ran to completion",
        lambda source: [(source.labels, int(source.survey.is_complete))],
    ),
    "info": (
        "The survey's label",
        lambda source: [(_format_labels(source.labels, label=source.survey.label), 1)],
    ),
    "start_timestamp_seconds": ("When the latest run in the file began", _collect_start_time),
    "node_start_timestamp_seconds": ("When a node's latest run began", _collect_node_start_times),
    "findings": ("Findings of the verdict", _collect_findings),
    "not_surveyed": ("1 if some nodes were excluded intentionally", _collect_not_surveyed),
    "not_judged": ("A component that the verdict could not evaluate", _collect_not_judged),
    "gpu_info": ("A GPU's hardware, driver and status", _collect_gpu_info),
    "unmeasured_cells": ("Measurements of a GPU that have no result", _collect_unmeasured),
    "node_bandwidth_bytes_per_second": ("A node's total with all GPUs busy", _collect_node_totals),
}


def _make_soak_reader(aux_metric: str, scale: float = 1) -> Callable[[Series], Array | None]:
    return lambda series: series.read_aux(aux_metric) * scale if series.is_soak else None


_MEASUREMENT_METRICS: dict[str, tuple[str, Callable[[Series], Array | None]]] = {
    "bandwidth_bytes_per_second": (
        "Median bandwidth",
        lambda series: None if series.is_latency else series.medians * 1e9,
    ),
    "latency_seconds": (
        "Median latency",
        lambda series: series.medians / 1e9 if series.is_latency else None,
    ),
    "peer_ratio": (
        "The median relative to the cohort's; under 1 is worse, also for a latency",
        Series.compute_ratios,
    ),
    "soak_arithmetic_flops": (
        "A soak's mean tensor throughput",
        _make_soak_reader("arithmetic", 1e12),
    ),
    "soak_lowest_arithmetic_flops": (
        "A soak's tensor throughput in its slowest second",
        _make_soak_reader("arithmetic_lowest", 1e12),
    ),
    "soak_power_watts": ("A soak's mean power", _make_soak_reader("power")),
    "soak_temperature_celsius": ("A soak's maximum temperature", _make_soak_reader("temperature")),
}


def _write_header(stream: BinaryIO, name: str, description: str) -> None:
    stream.write(f"# HELP bwsurvey_{name} {description}.\n# TYPE bwsurvey_{name} gauge\n".encode())


def write_metrics(
    stream: BinaryIO, surveys: list[Survey], selection: Selection, progress: Progress
) -> None:
    sources = [_Source(survey, selection, len(surveys) > 1) for survey in surveys]
    for name, (description, collect_samples) in _SURVEY_METRICS.items():
        _write_header(stream, name, description)
        for labels, value in (sample for source in sources for sample in collect_samples(source)):
            stream.write(f"bwsurvey_{name}{labels and f'{{{labels}}}'} {value:.12g}\n".encode())
    tasks = [
        (source, series) for source in sources for series in selection.get_series(source.survey)
    ]
    gpu_labels = {source: pa.array(source.gpu_labels) for source in sources}
    for name, (description, compute_values) in _MEASUREMENT_METRICS.items():
        _write_header(stream, name, description)
        for source, series in progress(tasks, name):
            values = compute_values(series)
            if values is not None:
                values = np.where(source.gpu_mask[:, None, None], values, np.nan)
                _write_measurements(stream, name, gpu_labels[source], series, values)


def _write_measurements(
    stream: BinaryIO, name: str, gpu_labels: Any, series: Series, values: Array
) -> None:
    column_labels = [
        _format_labels(mode=series.name, **{series.axis: variant}, size=size)
        for variant in series.variants
        for size in series.sizes
    ]
    values = values.reshape(len(values), -1).astype(np.float32)
    rows, columns = np.nonzero(np.isfinite(values))
    numbers = pa.array(values[rows, columns]).cast(pa.string())
    labels = (gpu_labels.take(rows), ",", pa.array(column_labels).take(columns))
    write_lines(stream, f"bwsurvey_{name}{{", *labels, "} ", numbers, "\n")
