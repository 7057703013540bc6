"""The tidy tables of `export` and the library, produced in batches to bound memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from . import columns
from .columns import Categorical, Chunk
from .errors import SurveyError
from .pooling import count_measurements, get_cohort_quantiles, get_node_quantiles, get_pool_times
from .progress import Progress, ignore_progress
from .reader import Array
from .selection import Selection
from .series import SAMPLE_TIMES, SWEEP_FITS, Series
from .soak_batches import SoakBatches
from .survey import Survey


@dataclass
class _Source:
    """One survey and the selection that applies to it."""

    survey: Survey
    selection: Selection

    @cached_property
    def gpu_mask(self) -> Array:
        return self.selection.get_gpu_mask(self.survey)

    @cached_property
    def _smi_indices(self) -> Array:
        indices = self.survey.smi_indices.astype(np.int32)
        return np.ma.masked_less(indices, 0) if (indices < 0).any() else indices

    def get_gpu_columns(self, gpu_indices: Array) -> Chunk:
        survey = self.survey
        return {
            "node": Categorical(survey.gpu_nodes, gpu_indices),
            "slot": survey.slots[gpu_indices].astype(np.int32),
            "gpu": Categorical(survey.uuids, gpu_indices),
            "row": gpu_indices.astype(np.int32),
            "model": Categorical(survey.get_gpu_strings("model"), gpu_indices),
            "index": self._smi_indices[gpu_indices],
        }

    def get_file_columns(self, times: Array | np.datetime64) -> Chunk:
        """Returns the provenance columns. `times` is when each row was measured."""
        survey = self.survey
        return {
            "file": survey.name,
            "created": times,
            "label": survey.label,
            "simulated": survey.is_simulated,
            "complete": survey.is_complete,
            "not_judged": survey.unevaluated_components,
        }

    def make_chunk(self, series: Series, flat_indices: Array, value_columns: Chunk) -> Chunk:
        """Returns a row for each of the measurements `flat_indices`: keys, values, provenance."""
        gpus, variants, sizes = np.unravel_index(flat_indices, series.shape)
        chunk = self.get_gpu_columns(gpus) | {"mode": series.name}
        if series.axis != "direction":
            chunk |= {"phase": "", "peer": _NULL_INTEGER}
        chunk |= {"size": series.sizes[sizes], "unit": series.unit}
        if series.axis in ("phase", "direction"):
            chunk[series.axis] = Categorical(series.variants, variants)
        else:
            chunk[series.axis] = np.array(series.variants, np.int32)[variants]
        if series.axis == "round":
            chunk |= self._get_partner_columns(series.partners[gpus, variants])
        times = self.survey.get_measurement_times(series)[gpus, variants, sizes]
        return chunk | value_columns | self.get_file_columns(times)

    @cached_property
    def _partner_names(self) -> list[Array]:
        """Node names and UUIDs, with "" at index -1."""
        return [np.append(names, "") for names in (self.survey.gpu_nodes, self.survey.uuids)]

    def _get_partner_columns(self, partners: Array) -> Chunk:
        slots = self.survey.slots[partners].astype(np.int32)
        return {
            "partner_node": Categorical(self._partner_names[0], partners),
            "partner_slot": np.ma.masked_array(slots, partners < 0),
            "partner_gpu": Categorical(self._partner_names[1], partners),
        }

    def find_requested(self, series: Series) -> Array:
        """Returns the flat indices of the selected GPUs' measurements that are not `absent`."""
        return np.flatnonzero(series.requested & self.gpu_mask[:, None, None])


_NULL_INTEGER = np.ma.masked_less(np.full(1, -1, np.int32), 0)


def _split_rows(indices: Array) -> Iterator[Array]:
    """Yields at least one chunk, so that an empty table still has its columns."""
    for start in range(0, max(len(indices), 1), columns.BATCH_ROWS):
        yield indices[start : start + columns.BATCH_ROWS]


def _name_quantiles(levels: Array, values: Array) -> Chunk:
    names = {0: "min", 0.5: "median", 1: "max"}
    return {
        names.get(level) or f"q{level * 100:02g}": values[:, index]
        for index, level in enumerate(levels.tolist())
    }


def _read_aux_columns(series: Series) -> Chunk:
    """Returns every aux metric of the mode, flattened, in the precision of the file."""
    group, aux_columns = series.group, Chunk()
    for name in series.list_aux_candidates():
        if group.get_shape(name) != series.shape:
            continue
        if group.has_flags(name):
            codes, names = group.read_flags(name, series.shape)
            aux_columns[name] = Categorical(names, codes.ravel())
        else:
            aux_columns[name] = series.read_aux(name).ravel()
    for name in SWEEP_FITS:
        if name in group.names:
            aux_columns[name] = series.read_aux(name).ravel()
    flat_indices, _, medians = series.retests
    if len(flat_indices):
        aux_columns["retest_median"] = np.full(series.status.size, np.nan, np.float32)
        aux_columns["retest_median"][flat_indices] = medians
    return aux_columns


def _take_rows(chunk: Chunk, indices: Array) -> Chunk:
    return {
        name: Categorical(column.names, column.codes[indices])
        if isinstance(column, Categorical)
        else column[indices]
        for name, column in chunk.items()
    }


def _build_summaries(source: _Source, series: Series) -> Iterator[Chunk]:
    survey, series = source.survey, series.stored
    quantiles = series.read_quantiles()
    value_columns = {
        "status": Categorical(series.status_names, series.status.ravel()),
        "reason": Categorical(survey.reasons, survey.read_reason_codes(series).ravel()),
        **_name_quantiles(survey.levels, quantiles.reshape(-1, len(survey.levels))),
        "duplicate": series.find_duplicates(quantiles).ravel(),
        **_read_aux_columns(series),
    }
    for indices in _split_rows(source.find_requested(series)):
        yield source.make_chunk(series, indices, _take_rows(value_columns, indices))


def _build_samples(source: _Source, series: Series) -> Iterator[Chunk]:
    series = series.stored
    per_gpu = series.status[0].size
    duplicates = series.find_duplicates(series.read_quantiles()).ravel()

    def make_chunk(flat_indices: Array, datasets: Chunk, is_retest: bool) -> Chunk:
        is_selected = source.gpu_mask[flat_indices // per_gpu]
        rows, samples = np.nonzero(np.isfinite(datasets["value"]) & is_selected[:, None])
        value_columns = {
            "retest": is_retest,
            "duplicate": duplicates[flat_indices[rows]],
            "sample": samples.astype(np.int32),
            **{name: values[rows, samples] for name, values in datasets.items()},
        }
        return source.make_chunk(series, flat_indices[rows], value_columns)

    gpus_per_chunk = max(columns.BATCH_ROWS // max(per_gpu * series.sample_count, 1), 1)
    for start in range(0, series.gpu_count, gpus_per_chunk):
        gpus = slice(start, start + gpus_per_chunk)
        if start == 0 or source.gpu_mask[gpus].any():
            values = series.read_samples(gpus=gpus)
            datasets = {"value": np.where(series.measured[gpus, ..., None], values, np.nan)}
            for name in SAMPLE_TIMES:
                if name in series.group.names:
                    datasets[name] = series.read_samples(name, gpus)
            shape = (len(values) * per_gpu, series.sample_count)
            datasets = {name: dataset.reshape(shape) for name, dataset in datasets.items()}
            yield make_chunk(start * per_gpu + np.arange(shape[0]), datasets, False)
    flat_indices, values, _ = series.retests
    if len(flat_indices):
        yield make_chunk(flat_indices, {"value": values}, True)


def _get_pool_columns(
    series: Series, quantiles: Array, pool_indices: Array, pool_mask: Array
) -> tuple[tuple[Array, ...], Chunk]:
    """Returns the (pool, category, size) indices of the selected rows, and their columns."""
    requested, unmeasured = (
        count_measurements(series, mask, pool_indices, len(quantiles))
        for mask in (series.requested, series.unmeasured)
    )
    indices = np.nonzero((requested > 0) & pool_mask[:, None, None])
    return indices, {
        "mode": series.name,
        "phase": "",
        series.category_name: Categorical(series.categories[1], indices[1]),
        "size": series.sizes[indices[2]],
        "unit": series.unit,
        "unmeasured_gpus": unmeasured[indices],
        **_name_quantiles(series.levels, quantiles[indices]),
        "duplicate": series.find_duplicates(quantiles)[indices],
    }


def _build_nodes(source: _Source, series: Series) -> Iterator[Chunk]:
    survey = source.survey
    node_mask = source.selection.get_node_mask(survey)
    (nodes, categories, sizes), pool_columns = _get_pool_columns(
        series, get_node_quantiles(survey, series), survey.node_indices, node_mask
    )
    times = get_pool_times(survey, series, survey.node_indices, len(survey.nodes))
    is_together = np.array(series.categories[1])[categories] == "together"
    yield {
        "node": Categorical(survey.nodes, nodes),
        **pool_columns,
        "total": np.where(is_together, survey.read_node_totals(series)[nodes, sizes], np.nan),
        "hardware": Categorical(survey.node_types, nodes),
        **source.get_file_columns(times[nodes, categories, sizes]),
    }


def _build_hardware(source: _Source, series: Series) -> Iterator[Chunk]:
    survey = source.survey
    cohort_count = len(survey.cohorts)
    pool_indices = np.where(source.gpu_mask, survey.cohort_indices, -1)
    quantiles = get_cohort_quantiles(survey, series, source.gpu_mask)
    indices, pool_columns = _get_pool_columns(
        series, quantiles, pool_indices, np.ones(cohort_count, bool)
    )
    cohorts, times = indices[0], get_pool_times(survey, series, pool_indices, cohort_count)
    gpu_counts = [survey.count_gpus(pool_indices == cohort) for cohort in range(cohort_count)]
    yield {
        "hardware": Categorical(survey.cohorts, cohorts),
        "gpus": np.array(gpu_counts, np.int32)[cohorts],
        **pool_columns,
        **source.get_file_columns(times[indices]),
    }


def _build_endpoints(source: _Source, series: Series) -> Iterator[Chunk]:
    if series.is_network:
        indices = source.find_requested(series)
        value_columns = {
            "nic": Categorical(source.survey.nic_names, indices // series.status[0].size),
            "status": Categorical(series.status_names, series.status.ravel()[indices]),
            "best": series.medians.ravel()[indices],
            "expected": series.expected.ravel()[indices],
            "limit": series.read_aux("limit").ravel()[indices],
        }
        yield source.make_chunk(series, indices, value_columns)


def _build_batches(source: _Source, series: Series) -> Iterator[Chunk]:
    if series.is_soak:
        batches = SoakBatches(series)
        for indices in _split_rows(np.flatnonzero(source.gpu_mask[batches.gpu_indices])):
            gpus = batches.gpu_indices[indices]
            yield {
                **source.get_gpu_columns(gpus),
                **{name: batches.get_column(name)[indices] for name in batches.names},
                **source.get_file_columns(source.survey.get_measurement_times(series)[gpus, 0, 0]),
            }


def _build_gpus(source: _Source) -> Chunk:
    gpus = np.flatnonzero(source.gpu_mask)
    identity = source.get_gpu_columns(gpus)
    provenance = source.get_file_columns(source.survey.gpu_times[gpus])
    properties = {
        name: values[gpus]
        for name, values in source.survey.gpu_properties.items()
        if name not in identity and name not in provenance
    }
    return identity | properties | provenance


def _require_verdict(survey: Survey) -> None:
    # An empty table would be mistaken for a pass.
    if not survey.has_verdict:
        raise SurveyError(f"{survey.path} holds no verdict; bwsurvey merge adds one")


def _build_findings(source: _Source) -> Chunk:
    survey = source.survey
    _require_verdict(survey)
    findings = _take_rows(survey.findings, source.selection.get_finding_mask(survey))
    node_times = dict(zip(survey.nodes, survey.node_times, strict=True))
    times = [node_times.get(node, survey.time) for node in findings["node"]]
    return findings | source.get_file_columns(np.array(times, "datetime64[s]"))


def _build_not_judged(source: _Source) -> Chunk:
    _require_verdict(source.survey)
    return source.survey.not_judged | source.get_file_columns(source.survey.time)


_MODE_BUILDERS: dict[str, Callable[[_Source, Series], Iterator[Chunk]]] = {
    "summaries": _build_summaries,
    "samples": _build_samples,
    "nodes": _build_nodes,
    "hardware": _build_hardware,
    "endpoints": _build_endpoints,
    "batches": _build_batches,
}
_SURVEY_BUILDERS = {
    "findings": _build_findings,
    "not_judged": _build_not_judged,
    "gpus": _build_gpus,
}


def build_table(
    name: str, surveys: Sequence[Survey], selection: Selection, progress: Progress = ignore_progress
) -> Iterator[Any]:
    """Yields the table `name` as one or more Arrow tables of the same schema, possibly empty."""
    sources = [_Source(survey, selection) for survey in surveys]
    if name in _SURVEY_BUILDERS:
        return columns.convert_chunks(map(_SURVEY_BUILDERS[name], progress(sources, "files")))
    build_chunks = _MODE_BUILDERS[name]
    tasks = [(s, mode) for s in sources for mode in s.survey.mode_names if mode in selection.modes]

    def generate_chunks() -> Iterator[Chunk]:
        is_empty = True
        for source, mode in progress(tasks, "modes"):
            for chunk in build_chunks(source, source.survey.open_series(mode)):
                is_empty = False
                yield chunk
        if is_empty:
            no_nodes = Categorical([], np.empty(0, int))
            yield {"node": no_nodes} | sources[0].get_file_columns(surveys[0].time)

    def list_layouts() -> Iterator[Chunk]:
        """Modes with the same datasets and quantile levels have the same columns."""
        seen = set()
        for source, mode in tasks:
            series = source.survey.open_series(mode)
            if (key := (*series.group.names, *series.levels)) not in seen:
                seen.add(key)
                if chunk := next(build_chunks(source, series), None):
                    yield chunk

    return columns.convert_chunks(generate_chunks(), list_layouts)
