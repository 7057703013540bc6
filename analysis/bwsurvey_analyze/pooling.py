"""The quantiles of each node's and each cohort's pooled samples.

They are read from the file. They are computed here, by the same definition, only for a file of an
earlier release that lacks them and for a subset of a cohort.
"""

import numpy as np

from .reader import Array
from .series import Series
from .survey import Survey


def compute_quantiles(series: Series, pool_indices: Array, pool_count: int) -> Array:
    """Returns [pool, category, size, quantile]. `pool_indices` has each GPU's pool, or -1."""
    shape = (pool_count, len(series.categories[1]), series.shape[2])
    included = series.measured & (pool_indices >= 0)[:, None, None]
    samples = series.samples[included]
    is_finite = np.isfinite(samples)
    keys = np.broadcast_to(_make_keys(series, pool_indices)[included][:, None], samples.shape)
    keys, samples = keys[is_finite], samples[is_finite]
    ordered = np.append(samples[np.lexsort((samples, keys))], np.nan)
    counts = np.bincount(keys, minlength=int(np.prod(shape)))[:, None]
    positions = np.cumsum(counts)[:, None] - counts + (counts - 1).clip(0) * series.levels
    lower, upper = ordered[np.floor(positions).astype(int)], ordered[np.ceil(positions).astype(int)]
    quantiles = np.where(counts > 0, lower + (upper - lower) * (positions % 1), np.nan)
    return quantiles.astype(np.float32).reshape(*shape, len(series.levels))


def _make_keys(series: Series, pool_indices: Array) -> Array:
    """Returns each measurement's flat index into [pool, category, size]."""
    codes, names = series.categories
    keys = (pool_indices.astype(np.int64)[:, None, None] * len(names) + codes) * series.shape[2]
    return np.asarray(keys + np.arange(series.shape[2]))


def count_measurements(series: Series, mask: Array, pool_indices: Array, pool_count: int) -> Array:
    """Returns [pool, category, size]: how many of its measurements are set in `mask`."""
    shape = (pool_count, len(series.categories[1]), series.shape[2])
    keys = _make_keys(series, pool_indices)[mask & (pool_indices >= 0)[:, None, None]]
    return np.bincount(keys, minlength=int(np.prod(shape))).astype(np.int32).reshape(shape)


def get_pool_times(survey: Survey, series: Series, pool_indices: Array, pool_count: int) -> Array:
    """Returns [pool, category, size]: when the latest run among its measurements began."""
    shape = (pool_count, len(series.categories[1]), series.shape[2])
    mask = series.requested & (pool_indices >= 0)[:, None, None]
    times = np.full(int(np.prod(shape)), "NaT", "datetime64[s]")
    np.fmax.at(
        times, _make_keys(series, pool_indices)[mask], survey.get_measurement_times(series)[mask]
    )
    return times.reshape(shape)


def get_node_quantiles(survey: Survey, series: Series) -> Array:
    """Returns [node, category, size, quantile]."""
    stored = series.read_pooled("node_quantiles", len(survey.nodes))
    if stored is None:
        return compute_quantiles(series, survey.node_indices, len(survey.nodes))
    return stored


def get_cohort_quantiles(survey: Survey, series: Series, gpu_mask: Array) -> Array:
    """Returns [cohort, category, size, quantile], over the GPUs that are set in `gpu_mask`."""
    stored = series.read_pooled("group_quantiles", len(survey.cohorts))
    if stored is None or not gpu_mask.all():
        pool_indices = np.where(gpu_mask, survey.cohort_indices, -1)
        return compute_quantiles(series, pool_indices, len(survey.cohorts))
    return stored
