"""A soak's time series: the consecutive batches of each GPU."""

from functools import cached_property

import numpy as np

from .reader import Array
from .series import Series

_KEY_DATASETS = ("gpu", "lane", "size", "values")


class SoakBatches:
    """All arrays are sorted by GPU index, and then by time."""

    def __init__(self, series: Series) -> None:
        self.series = series
        group = series.group
        stored = [name.removeprefix("batch_") for name in group.names if name.startswith("batch_")]
        # batch_median is the median of a batch's only sample, which is the device memory rate.
        self.names = ["memory" if n == "median" else n for n in stored if n not in _KEY_DATASETS]
        gpu_indices = elapsed = np.empty(0, int)
        if stored:
            gpu_indices = group.read_indices("batch_gpu", (None,), series.gpu_count)
            elapsed = group.read_numbers("batch_elapsed", gpu_indices.shape)
        self._order = np.lexsort((elapsed, gpu_indices))
        self.gpu_indices: Array = gpu_indices[self._order]
        self._columns: dict[str, Array] = {}

    def get_column(self, name: str) -> Array:
        """Returns [batch]; all NaN if the file does not have the metric."""
        if name not in self.names:
            return np.full(len(self.gpu_indices), np.nan, np.float32)
        if name not in self._columns:
            dataset = f"batch_{'median' if name == 'memory' else name}"
            values = self.series.group.read_numbers(dataset, self.gpu_indices.shape)
            self._columns[name] = values[self._order]
        return self._columns[name]

    @cached_property
    def _offsets(self) -> Array:
        return np.searchsorted(self.gpu_indices, np.arange(self.series.gpu_count + 1))

    def get_gpu_slice(self, gpu_index: int) -> slice:
        return slice(self._offsets[gpu_index], self._offsets[gpu_index + 1])

    def filter_gpus(self, gpu_indices: Array) -> Array:
        """Returns those of `gpu_indices` that have at least one batch."""
        return np.asarray(gpu_indices[np.diff(self._offsets)[gpu_indices] > 0])
