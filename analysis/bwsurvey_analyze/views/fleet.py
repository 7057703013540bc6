"""One survey as the charts partition it: into cohorts, and then into pools of measurements."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..formatting import format_count, truncate_text
from ..pooling import get_cohort_quantiles
from ..reader import Array
from ..selection import Selection
from ..series import Series
from ..survey import Survey

MAX_COHORTS = 40


@dataclass(frozen=True)
class Cohort:
    index: int
    name: str
    title: str  # the name and the number of GPUs
    gpu_indices: Array
    is_complete: bool  # false if --nodes selected a subset


@dataclass(frozen=True)
class Pool:
    """A cohort's successful measurements in one mode, category and size."""

    series: Series
    cohort: Cohort
    category_index: int
    size_index: int
    quantiles: Array  # of all its samples, at the survey's levels
    gpu_indices: Array  # with `variant_indices`, identifies each measurement
    variant_indices: Array

    @property
    def category(self) -> str:
        return self.series.categories[1][self.category_index]

    @property
    def size_bytes(self) -> int:
        return int(self.series.sizes[self.size_index])

    def select(self, values: Array) -> Array:
        return np.asarray(values[self.gpu_indices, self.variant_indices, self.size_index])

    def get_aux_median(self, aux_metric: str) -> float:
        """Returns the stored median of an aux metric; for a subset of a cohort, a computed one."""
        dataset = f"group_{aux_metric}"
        if self.cohort.is_complete and dataset in self.series.group.names:
            stored = self.series.read_pooled(dataset, None)
            if stored is not None and self.cohort.index < len(stored):
                return float(stored[self.cohort.index, self.category_index, self.size_index])
        return compute_median(self.select(self.series.read_aux(aux_metric)))

    def get_quantiles(self, *levels: float) -> Array:
        return np.asarray(np.interp(levels, self.series.levels, self.quantiles))

    @property
    def median(self) -> float:
        return float(self.quantiles[self.series.median_index])

    @cached_property
    def medians(self) -> Array:
        """The median of each measurement."""
        return self.select(self.series.medians)

    def get_samples(self) -> Array:
        samples = self.select(self.series.samples)
        return np.asarray(samples[np.isfinite(samples)], float)

    @property
    def is_cache_resident(self) -> bool:
        return self.get_aux_median("cache_resident") > 0


class Fleet:
    def __init__(
        self, survey: Survey, selection: Selection, excluded: Set[tuple[str, str]] = frozenset()
    ) -> None:
        """`excluded` has the (cohort name, mode) pairs to leave out of the charts."""
        self.survey = survey
        self.selection = selection
        self.excluded = excluded
        self.series = selection.get_series(survey)
        self.gpu_mask = selection.get_gpu_mask(survey)
        self._quantiles: dict[Series, Array] = {}
        self._pools: dict[tuple[Series, int], list[Pool]] = {}

    @cached_property
    def all_cohorts(self) -> list[Cohort]:
        """The cohorts that have a selected GPU, the largest first."""
        survey = self.survey
        members = defaultdict(list)
        for gpu in np.flatnonzero(self.gpu_mask & (survey.cohort_indices >= 0)).tolist():
            members[int(survey.cohort_indices[gpu])].append(gpu)
        full_sizes = np.bincount(survey.cohort_indices + 1)[1:]
        cohorts = []
        for index, gpu_list in members.items():
            name, gpus = survey.cohorts[index], np.array(gpu_list)
            title = f"{name} ({format_count(survey.count_gpus(gpus), 'GPU')})"
            cohorts.append(Cohort(index, name, title, gpus, len(gpus) == full_sizes[index]))
        return sorted(cohorts, key=lambda cohort: -len(cohort.gpu_indices))

    @property
    def cohorts(self) -> list[Cohort]:
        return self.all_cohorts[:MAX_COHORTS]

    @cached_property
    def nodes_by_type(self) -> dict[str, Array]:
        """The selected node indices of each node type, the most common type first."""
        members = defaultdict(list)
        for node in np.flatnonzero(self.selection.get_node_mask(self.survey)).tolist():
            members[self.survey.node_types[node]].append(node)
        return {
            name: np.array(members[name])
            for name in sorted(members, key=lambda n: -len(members[n]))
        }

    @cached_property
    def findings_by_node(self) -> dict[int, list[int]]:
        """Maps a node index to the indices of its findings."""
        node_indices = {name: index for index, name in enumerate(self.survey.nodes)}
        findings = defaultdict(list)
        for finding_index, node in enumerate(self.survey.findings["node"]):
            if node in node_indices:
                findings[node_indices[node]].append(finding_index)
        return dict(findings)

    @cached_property
    def flagged_gpus(self) -> dict[str, Array]:
        """For each mode, a mask of the GPUs that have a finding in it."""
        survey = self.survey
        masks = {series.name: np.zeros_like(self.gpu_mask) for series in self.series}
        for node, finding_indices in self.findings_by_node.items():
            gpus = survey.node_gpus[node]
            for index in finding_indices:
                uuid = survey.findings["gpu"][index]
                named_gpus = gpus[survey.uuids[gpus] == uuid] if uuid else gpus
                for mode in masks.keys() & survey.findings["modes"][index].split(","):
                    masks[mode][named_gpus] = True
        return masks

    def format_gpu_name(self, gpu_index: int) -> str:
        node = truncate_text(self.survey.gpu_nodes[gpu_index])
        return f"{node} {self.survey.gpu_names[gpu_index]}"

    def format_partner_number(self, gpu_index: int, slot: str) -> str:
        """Returns the number of the GPU in `slot` on the node of `gpu_index`."""
        survey = self.survey
        gpus = survey.node_gpus[survey.node_indices[gpu_index]]
        partners = gpus[survey.slots[gpus] == int(slot)]
        return str(survey.gpu_numbers[partners[0]]) if len(partners) else slot

    def get_pools(self, series: Series, cohort: Cohort) -> list[Pool]:
        """Returns a pool for each category, at the cohort's main size."""
        key = (series, cohort.index)
        if key not in self._pools:
            size_index = find_main_size(series, cohort.gpu_indices)
            self._pools[key] = list(self.list_pools_at(series, cohort, size_index))
        return self._pools[key]

    def list_pools_at(self, series: Series, cohort: Cohort, size_index: int) -> Iterator[Pool]:
        """Yields a pool for each category that has results at the size."""
        if (cohort.name, series.name) in self.excluded:
            return
        if series not in self._quantiles:
            self._quantiles[series] = get_cohort_quantiles(self.survey, series, self.gpu_mask)
        quantiles = self._quantiles[series][cohort.index]
        is_duplicate = series.find_duplicates(quantiles[None])[0, :, size_index]
        codes = series.categories[0][cohort.gpu_indices, :, size_index]
        has_result = np.isfinite(series.medians[cohort.gpu_indices, :, size_index])
        for category in np.flatnonzero(~is_duplicate).tolist():
            positions, variants = np.nonzero((codes == category) & has_result)
            if len(positions):
                pooled, gpus = quantiles[category, size_index], cohort.gpu_indices[positions]
                yield Pool(series, cohort, category, size_index, pooled, gpus, variants)


def find_main_size(series: Series, gpu_indices: Array) -> int:
    """Returns the index of the largest size that most of the GPUs ran, as `bwsurvey show` does."""
    has_results = series.measured[gpu_indices].any(axis=(0, 1))
    counts = series.requested[gpu_indices].sum(axis=(0, 1)) * has_results
    return len(counts) - 1 - int(counts[::-1].argmax())


def compute_median(values: Array) -> float:
    """Returns the median of the finite values, or NaN if there are none."""
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else np.nan
