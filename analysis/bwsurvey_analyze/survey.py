"""A survey file, as docs/format.md describes it. Datasets are read on first use."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from .endpoint_series import EndpointSeries
from .errors import SurveyError
from .gpu_properties import format_properties
from .numa_series import NumaSeries
from .progress import Progress, ignore_progress
from .reader import Array, FileCache, Group, decode_text
from .series import ABSENT, NAN, OK, Series
from .stored_verdict import Columns, add_gpu_fields, read_findings, read_not_judged

FORMAT_VERSION = 1
MAX_GPUS = 1 << 20
FilePath = str | os.PathLike[str]

_RESULT_GROUPS = ("modes", "latencies", "numa", "pairs", "network", "sustained")
_REQUIRED_GPU_STRINGS = ("node", "model", "cpu_model", "reason")


class Survey:
    """A GPU index is a position in the file's `gpu` axis. A cohort is one of its `peer_group`s."""

    def __init__(self, root: Group) -> None:
        self.root = root
        self.path = root.path
        self.name = decode_text(os.path.basename(root.path))
        _check_version(root)
        if max(root.get_shape("gpu"), default=0) > MAX_GPUS:
            raise root.make_error("gpu", f"exceeds the limit of {MAX_GPUS:,} GPUs")
        self.uuids = root.read_strings("gpu")
        self.gpu_count = len(self.uuids)
        if not self.gpu_count:
            raise root.make_error("gpu", "is empty")
        if "quantile" not in root.names:
            raise SurveyError(
                f"{self.path} holds samples only; add the statistics and the verdict with: "
                f"bwsurvey merge -o judged.h5 {shlex.quote(self.path)}"
            )
        self.is_complete, self.is_simulated, self.has_shared_gpus = (
            root.read_attribute(name) == "1" for name in ("complete", "simulated", "shared_gpus")
        )
        self.has_verdict = "findings" in root.names
        self.label = root.read_attribute("label")
        self.levels = root.read_numbers("quantile", (None,)).astype(float).round(6)
        if 0.5 not in self.levels or not (abs(self.levels - 0.5) <= 0.5).all():
            raise root.make_error("quantile", "must hold levels from 0 to 1, including 0.5")
        self.nodes: list[str] = list(root.read_strings("node"))
        self._gpu_columns: Columns = {}
        # Read now, while the file is open: every command needs these of every input.
        self._mode_parents = {
            name: parent
            for parent in (root.open_group(name) for name in _RESULT_GROUPS if name in root.names)
            for name in parent.names
        }
        self.gpu_times = self._read_gpu_times()

    @cached_property
    def attributes(self) -> dict[str, str]:
        return {name: self.root.read_attribute(name) for name in self.root.list_attributes()}

    @property
    def mode_names(self) -> list[str]:
        return list(self._mode_parents)

    def open_series(self, mode: str) -> Series:
        """Returns a new Series, so that its cached datasets are freed with it."""
        group = self._mode_parents[mode].open_group(mode)
        series = Series(mode, group, self.gpu_count, self.levels)
        if series.is_numa and "group_quantiles" in group.names and self.cohorts:
            series = NumaSeries(series, self.cohort_indices, len(self.cohorts))
        return EndpointSeries(series) if series.is_network else series

    @cached_property
    def series(self) -> list[Series]:
        return [self.open_series(mode) for mode in self._mode_parents]

    def get_gpu_column(self, name: str) -> Array:
        """Returns the dataset /gpu_`name`, with enumeration values replaced by their names."""
        if name not in self._gpu_columns:
            self._gpu_columns[name] = self.root.read_column(f"gpu_{name}", (self.gpu_count,))
        return self._gpu_columns[name]

    def get_gpu_strings(self, name: str) -> Array:
        """Returns the string dataset /gpu_`name`; all empty if it is optional and absent."""
        if f"gpu_{name}" not in self.root.names and name not in _REQUIRED_GPU_STRINGS:
            return np.full(self.gpu_count, "", object)
        if self.get_gpu_column(name).dtype != object:
            raise self.root.make_error(f"gpu_{name}", "does not hold text")
        return self.get_gpu_column(name)

    def read_gpu_integers(self, name: str, default: int) -> Array:
        if f"gpu_{name}" not in self.root.names:
            return np.full(self.gpu_count, default)
        return self.root.read_indices(f"gpu_{name}", (self.gpu_count,), 1 << 31, minimum=-1)

    @property
    def gpu_nodes(self) -> Array:
        """[gpu]: the host name."""
        return self.get_gpu_strings("node")

    @cached_property
    def slots(self) -> Array:
        return self.root.read_indices("gpu_slot", (self.gpu_count,), 1 << 31, minimum=-1)

    @cached_property
    def node_indices(self) -> Array:
        """[gpu]: an index into `nodes`."""
        indices = {name: index for index, name in enumerate(self.nodes)}
        if len(indices) != len(self.nodes) or indices.keys() != set(self.gpu_nodes):
            raise self.root.make_error("node", "does not list the hosts of /gpu_node")
        return np.array([indices[name] for name in self.gpu_nodes])

    @cached_property
    def node_gpus(self) -> list[Array]:
        """[node]: its GPU indices, in slot order."""
        order = np.lexsort((self.slots, self.node_indices))
        return np.split(order, np.cumsum(np.bincount(self.node_indices))[:-1])

    @cached_property
    def node_types(self) -> list[str]:
        """[node]: the names of its GPUs' cohorts."""
        names = self.gpu_cohorts
        return [" + ".join(sorted({*names[gpus]} - {""})) or "no GPU" for gpus in self.node_gpus]

    def _read_gpu_times(self) -> Array:
        """Returns when each GPU was measured, as datetime64 in UTC; NaT if unknown."""
        created = self.root.read_attribute("created")
        strings = [string or created for string in self.get_gpu_strings("created")]
        times = {string: parse_time(string) for string in set(strings)}
        return np.array([times[string] for string in strings], "datetime64[s]")

    @cached_property
    def run_times(self) -> Array:
        """[run]: when each run of a merged file began."""
        strings = self.root.open_group("runs").read_strings("created")
        return np.array([*map(parse_time, strings)], "datetime64[s]")

    @property
    def is_merged(self) -> bool:
        return "runs" in self.root.names

    def get_measurement_times(self, series: Series) -> Array:
        """Returns [measurement]. After a partial rerun, a GPU's modes are of different runs."""
        times = np.broadcast_to(self.gpu_times[:, None, None], series.shape)
        if not self.is_merged or "run" not in series.group.names:
            return times
        runs = series.group.read_indices("run", series.stored.shape, len(self.run_times), -1)
        runs = series.select_stored(runs)
        return np.where(runs >= 0, np.append(self.run_times, self.time)[runs], times)

    @cached_property
    def node_times(self) -> Array:
        """[node]: when the node's latest run began."""
        times = np.full(len(self.nodes), "NaT", "datetime64[s]")
        np.fmax.at(times, self.node_indices, self.gpu_times)
        return times

    @cached_property
    def time(self) -> np.datetime64:
        """When the survey began; for a merged file, when its latest run began."""
        return np.datetime64(np.fmax.reduce(self.gpu_times))

    @cached_property
    def reasons(self) -> list[str]:
        return list(self.root.read_strings("reason_text"))

    def read_reason_codes(self, series: Series) -> Array:
        """Returns [measurement]: an index into `reasons`."""
        if "reason" not in series.group.names or series.has_status(OK, ABSENT).all():
            return np.zeros(series.shape, np.int32)
        codes = series.group.read_indices("reason", series.stored.shape, len(self.reasons))
        return series.select_stored(codes)

    def read_node_totals(self, series: Series, dataset: str = "node_total") -> Array:
        """Returns [node, size] as stored; NaN where there is no total."""
        shape = (len(self.nodes), len(series.sizes))
        if dataset not in series.group.names:
            return np.full(shape, NAN)
        # Release 0.1.0 also stored a total for a node on which a GPU was skipped.
        is_partial = np.zeros(shape, bool)
        np.logical_or.at(is_partial, self.node_indices, ~series.measured[:, -1])
        return np.where(is_partial, NAN, series.group.read_numbers(dataset, shape))

    @cached_property
    def smi_indices(self) -> Array:
        """[gpu]: the index in nvidia-smi, or -1."""
        return self.read_gpu_integers("index", -1)

    @cached_property
    def gpu_numbers(self) -> Array:
        """[gpu]: the 6 of "GPU 6", which is the nvidia-smi index or, if unknown, the slot."""
        return np.where(self.smi_indices >= 0, self.smi_indices, self.slots)

    @cached_property
    def _ranks_per_gpu(self) -> Array:
        return self.read_gpu_integers("sharers", 1).clip(1)

    @cached_property
    def gpu_names(self) -> Array:
        """[gpu]: "GPU 6", with the rank of a shared GPU or the slot of a MIG slice."""
        names = np.array([f"GPU {number}" for number in self.gpu_numbers], object)
        ranks = self.read_gpu_integers("rank", -1)
        is_shared = (self._ranks_per_gpu > 1) & (ranks >= 0)
        is_slice = (self.get_gpu_strings("mig_profile") != "") & (self.smi_indices >= 0)
        for gpu in np.flatnonzero(is_shared | is_slice):
            names[gpu] += f" rank {ranks[gpu]}" if is_shared[gpu] else f" slot {self.slots[gpu]}"
        return names

    def count_gpus(self, gpu_indices: Array | slice = slice(None)) -> int:
        """Counts physical GPUs: a shared GPU once, and a missing one not at all."""
        is_present = self.get_gpu_strings("status")[gpu_indices] != "missing"
        return int(np.ceil((is_present / self._ranks_per_gpu[gpu_indices]).sum() - 1e-6))

    def read_optional_strings(self, dataset: str) -> list[str]:
        return list(self.root.read_strings(dataset)) if dataset in self.root.names else []

    @cached_property
    def cohorts(self) -> list[str]:
        return self.read_optional_strings("peer_group")

    @cached_property
    def cohort_indices(self) -> Array:
        """[gpu]: an index into `cohorts`, or -1."""
        return self.root.read_indices("gpu_peer_group", (self.gpu_count,), len(self.cohorts), -1)

    @cached_property
    def gpu_cohorts(self) -> Array:
        """[gpu]: the cohort's name, or ""."""
        return np.asarray(np.array([*self.cohorts, ""], object)[self.cohort_indices])

    @cached_property
    def gpu_properties(self) -> Columns:
        """Every /gpu_ column, and summaries of each GPU's PCIe hops, NVLinks and NICs."""
        columns = {name: self.get_gpu_strings(name) for name in _REQUIRED_GPU_STRINGS}
        names = [name.removeprefix("gpu_") for name in self.root.names if name.startswith("gpu_")]
        columns |= {name: self.get_gpu_column(name) for name in names}
        return format_properties(self.root, columns) | {"peer_group": self.gpu_cohorts}

    @property
    def nic_names(self) -> Array:
        """[gpu]: the NICs that it used, joined by "+"."""
        if "nic_name" not in self.root.names:
            return np.full(self.gpu_count, "", object)
        return self.gpu_properties["nic"]

    @cached_property
    def findings(self) -> Columns:
        findings = read_findings(self.root)
        gpu_indices = self.find_gpus(findings["node"], findings["gpu"])

        def select_column(name: str) -> Array:
            if name in ("index", "slot"):
                return np.append(self.slots if name == "slot" else self.smi_indices, -1)[
                    gpu_indices
                ]
            return np.append(self.get_gpu_strings(name), "")[gpu_indices]

        return add_gpu_fields(findings, select_column)

    def find_gpus(self, nodes: Array, uuids: Array) -> Array:
        """Returns the first GPU index of each (node, UUID), or -1."""
        keys = list(enumerate(zip(self.gpu_nodes, self.uuids, strict=True)))
        indices = {key: index for index, key in reversed(keys) if key[1]}
        return np.array([indices.get(key, -1) for key in zip(nodes, uuids, strict=True)], int)

    @cached_property
    def not_judged(self) -> Columns:
        """The components that the verdict could not evaluate."""
        return read_not_judged(self.root)

    @cached_property
    def unevaluated_components(self) -> str:
        return ", ".join(dict.fromkeys(self.not_judged["part"]))

    @property
    def failure_count(self) -> int:
        return int((self.findings["severity"] == "fail").sum())

    @property
    def has_passed(self) -> bool:
        return self.is_complete and self.has_verdict and not self.failure_count


def parse_time(string: str) -> np.datetime64:
    """Converts ISO 8601 to UTC, which is also the default time zone. Returns NaT if invalid."""
    try:
        time = datetime.fromisoformat(string.strip().upper())
        if time.tzinfo:
            time = time.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return np.datetime64("NaT", "s")
    return np.datetime64(time, "s")


@contextmanager
def open_surveys(
    paths: FilePath | Iterable[FilePath], progress: Progress = ignore_progress
) -> Iterator[list[Survey]]:
    """Yields a Survey for each distinct file, in the order given. One file is open at a time."""
    path_list = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    distinct = {os.path.realpath(path): path for path in map(os.path.expanduser, path_list)}
    if not distinct:
        raise SurveyError("no survey file was specified")
    with closing(FileCache()) as cache:
        surveys = [Survey(Group(cache, path)) for path in progress([*distinct.values()], "opening")]
        if len({survey.name for survey in surveys}) < len(surveys):
            for survey in surveys:
                survey.name = decode_text(survey.path)
        yield surveys


def sort_by_time(surveys: Sequence[Survey]) -> list[Survey]:
    """Returns the oldest first, or the given order if any survey is undated."""
    if any(np.isnat(survey.time) for survey in surveys):
        return list(surveys)
    return sorted(surveys, key=lambda survey: int(survey.time.astype(int)))


def reject_mixed_simulation(surveys: Sequence[Survey]) -> None:
    """Raises SurveyError if some surveys are simulated and others are not."""
    simulated = [survey for survey in surveys if survey.is_simulated]
    if 0 < len(simulated) < len(surveys):
        raise SurveyError(f"{simulated[0].path} is simulated and cannot be combined with real data")


def _check_version(root: Group) -> None:
    version = root.read_attribute("format_version")
    if not version.isdecimal() or int(version) < 1:
        raise SurveyError(f"{root.path}: not a bwsurvey file: it has no valid format_version")
    if int(version) > FORMAT_VERSION:
        raise SurveyError(
            f"{root.path} has format version {version}, and this bwsurvey-analyze reads up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
