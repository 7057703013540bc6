"""The GPUs of many surveys, as one table with a record for each GPU of each run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..formatting import truncate_text
from ..progress import Progress, ignore_progress
from ..reader import Array
from ..series import NAN, Series
from ..survey import Survey
from .run_log import read_run_log

# /gpu_ columns and their display names. All but the VBIOS belong to the host.
SOFTWARE = {"driver": "driver", "vbios": "VBIOS", "bios": "BIOS", "kernel": "kernel"}


class Finding(NamedTuple):
    severity: str
    cause: str
    modes: tuple[str, ...]
    names_gpu: bool  # false if it applies to the whole node


@dataclass(slots=True)
class Record:
    """One GPU in one run."""

    survey_index: int
    time: np.datetime64
    node: str
    slot: int
    uuid: str
    serial: str
    cohort: str
    software: tuple[str, ...]  # a version for each key of SOFTWARE
    findings: tuple[Finding, ...]  # of the hardware, not of the job
    is_evaluated: bool  # false if the run was incomplete or has no verdict for this node
    is_superseded: bool = False  # from a merged file's /history, which has no verdicts
    device: int = -1  # identifies the physical GPU across runs; -1 for a missing GPU
    host: str = ""  # the node's current name

    @property
    def run_key(self) -> tuple[int, int]:
        """Identifies the run, and sorts runs chronologically."""
        return int(self.time.astype(int)), self.survey_index

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "fail"]

    @property
    def verdict(self) -> str:
        if self.failures:
            return "fail"
        if self.is_superseded:
            return "superseded"
        if not self.is_evaluated:
            return "unmeasured"
        return "warn" if self.findings else "pass"


@dataclass
class ModeHistory:
    is_latency: bool
    unit: str
    description: str  # what each GPU's value is, such as "solo"; empty for a mode with one phase
    # For each size in bytes: the first record index and the values of each survey that has it.
    blocks: dict[int, list[tuple[int, Array]]] = field(default_factory=lambda: defaultdict(list))


class Timeline:
    def __init__(
        self,
        surveys: Sequence[Survey],
        modes: Iterable[str],
        progress: Progress = ignore_progress,
        include_superseded: bool = False,
    ) -> None:
        """`surveys` are in chronological order. Only the medians of `modes` are read.

        With `include_superseded`, the earlier runs that a merged file summarises get records too.
        """
        self.surveys = surveys
        self.records: list[Record] = []
        self.modes: dict[str, ModeHistory] = {}
        mode_set = set(modes)
        for survey_index in progress(range(len(surveys)), "files"):
            survey = surveys[survey_index]
            for mode in survey.mode_names:
                if mode in mode_set:
                    self._add_medians(survey, survey.open_series(mode), include_superseded)
            self.records += _read_records(survey, survey_index)
            if include_superseded and survey.is_merged and "history" in survey.root.names:
                self._add_superseded_runs(survey, self.records[-survey.gpu_count :])
        self.times = np.array([record.time for record in self.records], "datetime64[s]")
        self.survey_indices = np.array([record.survey_index for record in self.records])
        # The indices of the records that are distinct runs, in chronological order.
        self.order = self._sort_distinct_records()
        _identify_devices(self.records)
        _identify_hosts([self.records[index] for index in self.order], self.records)
        self.device_records: dict[int, list[int]] = defaultdict(list)
        for index in self.order:
            if self.records[index].device >= 0:
                self.device_records[self.records[index].device].append(index)

    def _add_medians(self, survey: Survey, series: Series, latest_run_only: bool) -> None:
        description, medians = _read_gpu_medians(series)
        if latest_run_only and "run" in series.group.names:
            is_latest = survey.get_measurement_times(series) == survey.gpu_times[:, None, None]
            medians = np.where((is_latest & series.measured).any(axis=1), medians, NAN)
        history = ModeHistory(series.is_latency, series.unit, description)
        history = self.modes.setdefault(series.name, history)
        if history.description == description:
            for size, values in zip(series.sizes.tolist(), medians.T, strict=True):
                history.blocks[size].append((len(self.records), values.copy()))

    def _add_superseded_runs(self, survey: Survey, latest_records: list[Record]) -> None:
        log = read_run_log(survey)
        by_uuid = {record.uuid: record for record in latest_records}
        by_node = {record.node: record for record in latest_records}
        entries = []
        for entry, (time, node, uuid) in enumerate(
            zip(log.times, log.nodes, log.uuids, strict=True)
        ):
            latest = by_uuid.get(uuid)
            if (
                uuid
                and not np.isnat(time)
                and not (latest and (latest.time, latest.node) == (time, node))
            ):
                slot = latest.slot if latest and latest.node == node else -1
                cohort = source.cohort if (source := latest or by_node.get(node)) else ""
                identity = (latest_records[0].survey_index, time, node, slot, uuid, "", cohort)
                self.records.append(Record(*identity, ("",) * len(SOFTWARE), (), False, True))
                entries.append(entry)
        for (mode, size), medians in log.medians.items():
            if mode in self.modes and entries:
                self.modes[mode].blocks[size].append(
                    (len(self.records) - len(entries), medians[entries])
                )

    def _sort_distinct_records(self) -> list[int]:
        """A merged file repeats the records of its inputs. The newest file's verdict is kept."""
        is_merged = [bool(s.get_gpu_strings("created").any()) for s in self.surveys]
        runs: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for index, record in enumerate(self.records):
            runs[record.time.item(), record.node, record.uuid or record.slot].append(index)
        distinct = []
        for indices in runs.values():
            has_copies = any(is_merged[self.records[index].survey_index] for index in indices)
            complete = [index for index in indices if not self.records[index].is_superseded]
            newest_survey = self.records[(complete or indices)[-1]].survey_index
            distinct += [
                index
                for index in complete or indices
                if not has_copies or self.records[index].survey_index == newest_survey
            ]
        if np.isnat(self.times).any():
            return sorted(distinct)
        seconds = self.times.astype(int).tolist()
        return sorted(distinct, key=lambda index: (seconds[index], index))

    def get_medians(self, mode: str) -> tuple[list[int], Array]:
        """Returns the mode's sizes in ascending order, and [size, record] medians or NaN."""
        blocks = self.modes[mode].blocks
        sizes = sorted(blocks)
        medians = np.full((len(sizes), len(self.records)), NAN)
        for size_index, size in enumerate(sizes):
            for start, values in blocks[size]:
                medians[size_index, start : start + len(values)] = values
        return sizes, np.where(np.isfinite(medians) & (medians > 0), medians, NAN)


def _read_gpu_medians(series: Series) -> tuple[str, Array]:
    """Returns a description and [gpu, size]: one median for each GPU."""
    if series.is_network:
        return "best round", series.medians[:, 0]
    # Only successful measurements have quantiles, so `status` and `phase` need not be read.
    shape = (series.gpu_count, None, len(series.sizes), len(series.levels))
    medians = series.group.read_numbers("quantiles", shape)[..., series.median_index]
    if not medians.size or (series.is_numa and medians.shape != series.shape):
        raise series.group.make_error("quantiles", f"does not match the axis {series.axis}")
    if series.axis == "phase":
        return "solo" if medians.shape[1] == 2 else "", medians[:, 0]
    if series.is_numa:
        codes, names = series.categories
        is_near = np.array([name in ("near", "unknown") for name in names])[codes]
        return "near", _compute_median_over_variants(np.where(is_near, medians, NAN))
    return "median partner", _compute_median_over_variants(medians)


def _compute_median_over_variants(values: Array) -> Array:
    """Like numpy.nanmedian over axis 1, which is slow for small arrays."""
    ordered, counts = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1, keepdims=True)
    lower, upper = (
        np.take_along_axis(ordered, i, axis=1) for i in ((counts - 1) // 2, counts // 2)
    )
    return np.asarray(lower[:, 0] / 2 + upper[:, 0] / 2)


def _read_records(survey: Survey, survey_index: int) -> list[Record]:
    findings = defaultdict(list)
    unevaluated_nodes = set()
    fields = ("node", "gpu", "severity", "cause", "modes", "action")
    for node, uuid, severity, cause, modes, action in zip(
        *(survey.findings[name] for name in fields), strict=True
    ):
        if action == "survey_again" or cause == "unmeasured":
            unevaluated_nodes.add(node)
        elif node or severity == "fail":
            # A missing GPU has no record, so its finding is attributed to the node.
            key = uuid if uuid and uuid in survey.uuids else ""
            findings[node, key].append(Finding(severity, cause, (*modes.split(","),), bool(key)))
    has_verdict = survey.is_complete and survey.has_verdict and not findings["", ""]
    software = zip(*map(survey.get_gpu_strings, SOFTWARE), strict=True)
    columns = (survey.gpu_times, survey.gpu_nodes, survey.slots.tolist(), survey.uuids)
    return [
        Record(
            *(survey_index, time, node, slot, uuid, serial, cohort, versions),
            findings=(*findings[node, ""], *(findings.get((node, uuid), ()) if uuid else ())),
            is_evaluated=has_verdict and node not in unevaluated_nodes,
        )
        for time, node, slot, uuid, serial, cohort, versions in zip(
            *columns, survey.get_gpu_strings("serial"), survey.gpu_cohorts, software, strict=True
        )
    ]


def _identify_devices(records: list[Record]) -> None:
    """Sets `device`. Records are of one device if they share a UUID or an unambiguous serial.

    A serial is ambiguous if several UUIDs have it in one survey, as MIG slices do.
    """
    serials = {record.uuid: record.serial for record in records if record.uuid and record.serial}
    counts = Counter(
        (i, serial) for i, serial, _ in {(r.survey_index, r.serial, r.uuid) for r in records}
    )
    ambiguous = {serial for (_, serial), count in counts.items() if count > 1}
    devices: dict[str, int] = {}
    for record in records:
        record.serial = record.serial or serials.get(record.uuid, "")
        serial = serials.get(record.uuid, "")
        if record.uuid:
            key = serial if serial and serial not in ambiguous else record.uuid
            record.device = devices.setdefault(key, len(devices))


def _identify_hosts(chronological: list[Record], records: list[Record]) -> None:
    """Sets `host`. A node was renamed if its name never occurs again, and the first run of a new
    name has more than half of its GPUs from that node."""
    last_positions = {record.node: position for position, record in enumerate(chronological)}
    first_runs: dict[str, tuple[int, Record]] = {}
    origins: dict[str, list[str]] = defaultdict(list)
    device_nodes: dict[int, str] = {}
    for position, record in enumerate(chronological):
        first = first_runs.setdefault(record.node, (position, record))[1]
        if record.device >= 0:
            if first.run_key == record.run_key:
                origins[record.node].append(device_nodes.get(record.device, ""))
            device_nodes[record.device] = record.node
    current_names: dict[str, str] = {}
    for node, (position, _) in reversed(first_runs.items()):
        for old_name, count in Counter(origins[node]).items():
            if old_name and 2 * count > len(origins[node]) and last_positions[old_name] < position:
                current_names[old_name] = current_names.get(node, node)
    for record in records:
        record.host = current_names.get(record.node, record.node)


def list_software_changes(timeline: Timeline, record_mask: Array | None = None) -> list[list[str]]:
    """Returns, for each survey, its new versions, such as "VBIOS 96.02 on 8 of 32 GPUs".

    The total counts the GPUs whose previous version is known. A host's software is compared with
    that of the same node, so that a replaced GPU counts too.
    """
    changes: list[list[str]] = [[] for _ in timeline.surveys]
    by_survey = defaultdict(list)
    for index, record in enumerate(timeline.records):
        if record_mask is None or record_mask[index]:
            by_survey[record.survey_index].append(record)
    for column, (key, label) in enumerate(SOFTWARE.items()):
        previous: dict[object, str] = {}
        for survey_index, records in by_survey.items():
            current = [
                (record.device if key == "vbios" else record.host, record.software[column])
                for record in records
                if record.software[column] and record.device >= 0
            ]
            comparable = [(previous[owner], new) for owner, new in current if owner in previous]
            changed = [new for old, new in comparable if new != old]
            previous.update(current)
            if changed:
                is_partial = len(changed) < len(comparable)
                extent = f" on {len(changed):,} of {len(comparable):,} GPUs" if is_partial else ""
                versions = truncate_text(", ".join(sorted({*changed})), 32)
                changes[survey_index].append(f"{label} {versions}{extent}")
    return changes
