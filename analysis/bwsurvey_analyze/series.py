"""One mode's results. Datasets are read on first use.

A measurement is one [gpu, variant, size]. A variant is a phase, the partner's slot in a pair mode,
a round in a network mode, or a NUMA node. A category is what measurements are pooled by: the phase,
the link type of a pair, or the NUMA distance.
"""

from functools import cached_property

import numpy as np

from .reader import Array, Group, Shape

OK, SKIPPED, ABSENT = "ok", "skipped", "absent"
SWEEP_FITS = ("overhead", "half_size")  # [gpu, variant]: one value for all sizes
SAMPLE_TIMES = ("event_time", "host_time")
_AGGREGATE_PREFIXES = ("node_", "group_", "retest_", "batch_")
_NOT_AUX_METRICS = {
    *("phase", "peer", "round", "end", "size", "sample", "partner", "numa_node"),
    *("bandwidth", "latency", "quantiles", "status", "reason", *SAMPLE_TIMES, *SWEEP_FITS),
}
# For each variant axis, the name of the category column and of the dataset that holds it.
_CATEGORY_NAMES = {"peer": "link", "numa_node": "distance", "round": "reach"}
NAN = np.float32("nan")


class Series:
    def __init__(self, name: str, group: Group, gpu_count: int, levels: Array) -> None:
        """`levels` are the survey's quantile levels."""
        self.name = name
        self.group = group
        self.gpu_count = gpu_count
        self.levels = levels
        self.is_latency = "latency" in group.names
        self.is_network = "round" in group.names
        self.is_pair = "partner" in group.names and not self.is_network
        self.is_numa = "numa_node" in group.names
        self.is_soak = group.location.startswith("/sustained/")
        axes = {"round": self.is_network, "peer": self.is_pair, "numa_node": self.is_numa}
        self.axis = next((axis for axis, is_present in axes.items() if is_present), "phase")
        self.values_name = "latency" if self.is_latency else "bandwidth"
        self.unit = "ns" if self.is_latency else "GB/s"
        self._datasets: dict[str, Array] = {}

    @property
    def stored(self) -> "Series":
        """The measurements as the file stores them. It differs from `self` in EndpointSeries."""
        return self

    def select_stored(self, values: Array) -> Array:
        """Maps an array of the shape of `stored` to the shape of this series."""
        return values

    @cached_property
    def description(self) -> str:
        return self.group.read_attribute("description")

    @cached_property
    def family(self) -> str:
        return self.group.read_attribute("family") or "other"

    @cached_property
    def sizes(self) -> Array:
        return self.group.read_indices("size", (None,), 1 << 62).astype(np.int64)

    @cached_property
    def variants(self) -> list[str]:
        if self.axis == "phase":
            # The format defines the order of two phases, and strings are slow to read.
            has_both = self.group.get_shape("status")[1:2] == (2,)
            return ["solo", "together"] if has_both else list(self.group.read_strings("phase"))
        if self.is_numa:
            nodes = self.group.read_indices("numa_node", (self.gpu_count, None), 1 << 31, -1)
            return [str(number) for number in nodes.max(axis=0)]
        return [str(number) for number in self.group.read_indices(self.axis, (None,), 1 << 31)]

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        # Reading the variants last leaves `status` open, which is read next.
        size_count = len(self.sizes)
        shape = (self.gpu_count, len(self.variants), size_count)
        if 0 in shape:
            raise self.group.make_error(self.values_name, "has no measurements")
        return shape

    @cached_property
    def _status_flags(self) -> tuple[Array, list[str]]:
        return self.group.read_flags("status", self.shape)

    @property
    def status(self) -> Array:
        """[measurement]: an index into `status_names`."""
        return self._status_flags[0]

    @property
    def status_names(self) -> list[str]:
        return self._status_flags[1]

    def has_status(self, *names: str) -> Array:
        return np.asarray(np.array([name in names for name in self.status_names])[self.status])

    @cached_property
    def measured(self) -> Array:
        return self.has_status(OK)

    @cached_property
    def requested(self) -> Array:
        return ~self.has_status(ABSENT)

    @cached_property
    def unmeasured(self) -> Array:
        """Mask of the measurements that should have a result and have none."""
        return ~self.has_status(OK, SKIPPED, ABSENT)

    @cached_property
    def partners(self) -> Array:
        """[gpu, variant]: the partner's GPU index, or -1."""
        return self.group.read_indices("partner", self.shape[:2], self.gpu_count, minimum=-1)

    @property
    def category_name(self) -> str:
        return _CATEGORY_NAMES.get(self.axis, self.axis)

    @cached_property
    def categories(self) -> tuple[Array, list[str]]:
        """Each measurement's category code, and the names that the codes index."""
        if self.axis not in _CATEGORY_NAMES:
            codes = np.arange(len(self.variants), dtype=np.uint8)[:, None]
            return np.broadcast_to(codes, self.shape), self.variants
        if self.category_name not in self.group.names:
            return np.zeros(self.shape, np.uint8), ["unknown"]
        codes, names = self.group.read_flags(self.category_name, self.shape)
        # As in the file's pooled quantiles, a measurement without a category is in the first.
        return codes % (len(names) - 1), names[:-1]

    @cached_property
    def median_index(self) -> int:
        return list(self.levels).index(0.5)

    def read_quantiles(self) -> Array:
        """Returns [measurement, quantile], with NaN where the status is not `ok`."""
        values = self.group.read_numbers("quantiles", (*self.shape, len(self.levels)))
        return np.where(self.measured[..., None], values, NAN)

    @cached_property
    def medians(self) -> Array:
        return self.read_quantiles()[..., self.median_index].copy()

    @cached_property
    def expected(self) -> Array:
        """[measurement]: the cohort's median, as the verdict stored it."""
        return self.read_aux("expected")

    def compute_ratios(self) -> Array:
        """Returns each median relative to `expected`. Under 1 is worse, also for a latency."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = self.medians / self.expected
            return np.asarray(1 / ratios if self.is_latency else ratios)

    def find_duplicates(self, quantiles: Array) -> Array:
        """Returns a mask of the `together` results in `quantiles` that are copies of `solo`.

        A node's only GPU is measured once, and the file stores the result under both phases.
        """
        duplicates = np.zeros(quantiles.shape[:3], bool)
        if self.axis == "phase" and len(self.variants) == 2:
            duplicates[:, 1] = (quantiles[:, 0] == quantiles[:, 1]).all(axis=-1)
        return duplicates

    def select_largest_size(self, values: Array) -> Array:
        """Reduces [measurement] to [gpu, variant], at the largest size that was measured."""
        size_indices = self.shape[2] - 1 - self.measured[..., ::-1].argmax(axis=2, keepdims=True)
        return np.take_along_axis(values, size_indices, axis=2)[..., 0]

    @cached_property
    def sample_count(self) -> int:
        first_row = self.group.read_numbers(self.values_name, (*self.shape, None), slice(0, 1))
        return int(first_row.shape[-1])

    def read_samples(self, name: str = "", gpus: slice | None = None) -> Array:
        """Returns [measurement, sample]: the values, or the dataset `name` of SAMPLE_TIMES."""
        shape = (*self.shape, self.sample_count)
        return self.group.read_numbers(name or self.values_name, shape, gpus)

    @cached_property
    def samples(self) -> Array:
        return self.read_samples()

    def list_aux_candidates(self) -> list[str]:
        """Returns the datasets that are aux metrics if they have the shape of the series."""
        names = (name for name in self.group.names if name not in _NOT_AUX_METRICS)
        return [name for name in names if not name.startswith(_AGGREGATE_PREFIXES)]

    def is_per_gpu(self, name: str) -> bool:
        if name.startswith(_AGGREGATE_PREFIXES):
            return False
        return self.group.get_shape(name)[:2] == self.shape[:2]

    def read_cached(self, name: str, shape: Shape) -> Array:
        if name not in self._datasets:
            self._datasets[name] = self.group.read_numbers(name, shape)
        return self._datasets[name]

    def read_aux(self, name: str) -> Array:
        """Returns [measurement] of an aux metric; all NaN if the mode does not have it."""
        if name not in self.group.names:
            return np.broadcast_to(NAN, self.shape)
        if name in SWEEP_FITS:
            return np.broadcast_to(self.read_cached(name, self.shape[:2])[..., None], self.shape)
        return self.read_cached(name, self.shape)

    def read_pooled(self, dataset: str, pool_count: int | None) -> Array | None:
        """Returns a `node_` or `group_` dataset as [pool, category, size], or None if absent.

        A dataset of quantiles has a fourth axis.
        """
        if dataset not in self.group.names:
            return None
        quantile_axis = (len(self.levels),) if dataset.endswith("quantiles") else ()
        values = self.read_cached(dataset, (pool_count, None, self.shape[2], *quantile_axis))
        category_count = len(self.categories[1])
        if values.shape[1] < category_count:
            raise self.group.make_error(dataset, f"has fewer than {category_count} categories")
        return values[:, :category_count]

    @cached_property
    def retests(self) -> tuple[Array, Array, Array]:
        """The flat index of each measurement that was repeated, its samples and their median."""
        if "retest_gpu" not in self.group.names or self.stored is not self:
            return np.empty(0, np.int64), np.empty((0, 0), np.float32), np.empty(0, np.float32)
        medians = self.group.read_numbers("retest_median", (None,))
        indices = [
            self.group.read_indices(f"retest_{axis}", medians.shape, length)
            for axis, length in zip(("gpu", "lane", "size"), self.shape, strict=True)
        ]
        samples = self.group.read_numbers("retest_values", (len(medians), None))
        return np.asarray(np.ravel_multi_index(indices, self.shape)), samples, medians
