"""Each GPU's recent median and rate of change in one mode."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..reader import Array
from .timeline import Timeline

DEFAULT_DECAY_PERCENT = 1.0
_WEEK = np.timedelta64(7, "D")
_WINDOW_WEEKS = 12
_MIN_RUNS, _MAX_RUNS, _MIN_SPAN_WEEKS = 5, 90, 2
_RECENT_RUNS = 3
# One-sided Mann-Kendall test at 1%. Five runs reach it only if each is worse than all before it.
_CRITICAL_Z = 2.33
# An estimate within this fraction of the threshold counts, since it has a sampling error.
_THRESHOLD_TOLERANCE = 0.1
_DEVICES_PER_BATCH = 256


class Trend(NamedTuple):
    size: int  # bytes
    recent_value: float  # the median of the latest runs
    weekly_change: float  # per cent; negative is worse, also for a latency. NaN with too few runs
    is_significant_loss: bool

    def is_decaying(self, percent: float = DEFAULT_DECAY_PERCENT) -> bool:
        threshold = (1 - _THRESHOLD_TOLERANCE) * percent
        return self.is_significant_loss and -self.weekly_change >= threshold


def _select_runs(timeline: Timeline, medians: Array) -> Iterator[tuple[int, int, Array]]:
    """Yields (device, size index, record indices): the runs comparable with the device's latest.

    They are within the window, on the same node type, and at the latest run's largest size.
    """
    has_value = np.isfinite(medians)
    has_any_value: Array = np.asarray(has_value.any(axis=0))
    cohorts = np.array([record.cohort for record in timeline.records], object)
    for device, record_list in timeline.device_records.items():
        indices = np.array(record_list)
        indices = indices[has_any_value[indices]]
        if len(indices):
            latest = indices[-1]
            size_index = len(medians) - 1 - int(has_value[::-1, latest].argmax())
            is_old = timeline.times[latest] - timeline.times[indices] > _WINDOW_WEEKS * _WEEK
            mask = has_value[size_index, indices] & (cohorts[indices] == cohorts[latest]) & ~is_old
            yield device, size_index, indices[mask][-_MAX_RUNS:]


def _fit_slopes(weeks: Array, log_values: Array) -> tuple[Array, Array]:
    """Returns the Theil-Sen slope of each row, or NaN, and whether its decline is significant."""
    row_count, run_count = weeks.shape
    slopes, is_declining = np.full(row_count, np.nan), np.zeros(row_count, bool)
    has_span = weeks[:, -1] - weeks[:, 0] >= _MIN_SPAN_WEEKS
    if run_count >= _MIN_RUNS and has_span.any():
        first, second = np.triu_indices(run_count, 1)
        intervals, changes = (
            (a[has_span][:, second] - a[has_span][:, first]) for a in (weeks, log_values)
        )
        intervals[intervals <= 0] = np.nan
        slopes[has_span] = np.nanmedian(changes / intervals, axis=1)
        deviation = np.sqrt(run_count * (run_count - 1) * (2 * run_count + 5) / 18)
        is_declining[has_span] = np.sign(changes).sum(axis=1) <= -_CRITICAL_Z * deviation
    return slopes, is_declining


def compute_trends(timeline: Timeline, mode: str) -> dict[int, Trend]:
    """Returns the Trend of each device that has a result in `mode`."""
    sizes, medians = timeline.get_medians(mode)
    sign = -1 if timeline.modes[mode].is_latency else 1
    by_shape = defaultdict(list)
    for device, size_index, indices in _select_runs(timeline, medians):
        by_shape[size_index, len(indices)].append((device, indices))
    trends = {}
    for (size_index, _), members in by_shape.items():
        for start in range(0, len(members), _DEVICES_PER_BATCH):
            devices, rows = zip(*members[start : start + _DEVICES_PER_BATCH], strict=True)
            times, values = timeline.times[np.array(rows)], medians[size_index][np.array(rows)]
            slopes, is_declining = _fit_slopes(
                (times - times[:, :1]) / _WEEK, sign * np.log(values)
            )
            recent = np.median(values[:, -_RECENT_RUNS:], axis=1)
            columns = (recent.tolist(), (100 * np.expm1(slopes)).tolist(), is_declining.tolist())
            for device, *fields in zip(devices, *columns, strict=True):
                trends[device] = Trend(sizes[size_index], *fields)
    return trends
