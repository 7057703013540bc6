"""A NUMA mode, in which a copy is compared with the cohort's copies at the same distance."""

from functools import cached_property

import numpy as np

from .reader import Array
from .series import NAN, Series


class NumaSeries(Series):
    def __init__(self, series: Series, cohort_indices: Array, cohort_count: int) -> None:
        super().__init__(series.name, series.group, series.gpu_count, series.levels)
        self._cohort_indices, self._cohort_count = cohort_indices, cohort_count

    @cached_property
    def expected(self) -> Array:
        """The cohort's stored median, where the cohort has at least one other measurement.

        The dataset `expected` scales a remote copy by the GPU's own local rate, to isolate the
        link between sockets. It would show a GPU that is slow at every distance as normal.
        """
        quantiles = self.read_pooled("group_quantiles", self._cohort_count)
        assert quantiles is not None
        cohorts = self._cohort_indices[:, None, None]
        pools = (cohorts, self.categories[0], np.arange(self.shape[2]))
        is_pooled = self.measured & (cohorts >= 0)
        counts = np.zeros(quantiles.shape[:3], int)
        np.add.at(counts, pools, is_pooled)
        return np.where(
            is_pooled & (counts[pools] > 1), quantiles[..., self.median_index][pools], NAN
        )
