"""What happened to each physical GPU: moves, replacements, software changes and verdicts."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import SurveyError
from .timeline import SOFTWARE, Record, Timeline


class Event(NamedTuple):
    time: np.datetime64
    serial: str
    gpu: str
    node: str
    slot: int
    event: str
    detail: str
    file: str


def find_devices(timeline: Timeline, identifier: str) -> set[int]:
    """Returns the devices with that serial or UUID. Raises SurveyError if there is none."""
    key = identifier.strip().lower().removeprefix("gpu-")
    devices = {
        record.device
        for record in timeline.records
        if record.device >= 0
        and key in (record.serial.lower() or None, record.uuid.lower().removeprefix("gpu-"))
    }
    if not devices:
        raise SurveyError(f"no GPU has the serial or UUID {identifier!r}")
    return devices


def _format_causes(record: Record) -> str:
    return ", ".join(dict.fromkeys(f.cause for f in record.failures or record.findings))


def _compare_records(previous: Record, record: Record) -> Iterator[tuple[str, str]]:
    if previous.host != record.host or -1 != previous.slot != record.slot != -1:
        yield "moved", f"from {previous.node}" + f" slot {previous.slot}" * (previous.slot >= 0)
    elif previous.node != record.node:
        yield "node renamed", f"from {previous.node}"
    if previous.uuid != record.uuid:
        yield "UUID changed", f"from {previous.uuid}"
    for label, old, new in zip(SOFTWARE.values(), previous.software, record.software, strict=True):
        if old and new and old != new:
            yield f"{label} changed", f"from {old} to {new}"


def _find_removal(last: Record, slot_records: list[Record]) -> tuple[Record, str] | None:
    """Returns the next record of the slot if another GPU or none is in it, and a description."""
    for previous, record in pairwise(slot_records):
        if previous is last and last.slot >= 0 and record.device != last.device:
            successor = record.serial or record.uuid
            return record, f"replaced by {successor}" if successor else "the slot is empty"
    return None


def list_events(timeline: Timeline, devices: set[int]) -> list[Event]:
    """Returns the events of `devices` in chronological order. An unchanged run is no event."""
    by_slot = defaultdict(list)
    for record in (timeline.records[index] for index in timeline.order):
        by_slot[record.host, record.slot].append(record)
    events = []

    def add_event(subject: Record, run: Record, event: str, detail: str) -> None:
        identity = (subject.serial, subject.uuid, run.node, run.slot)
        events.append(
            Event(run.time, *identity, event, detail, timeline.surveys[run.survey_index].name)
        )

    for device in sorted(devices):
        records = [timeline.records[index] for index in timeline.device_records[device]]
        first, last = records[0], records[-1]
        add_event(first, first, "first seen", first.cohort)
        for previous, record in pairwise(records):
            for event, detail in _compare_records(previous, record):
                add_event(record, record, event, detail)
        previous_outcome = ("pass", "")
        for record in (record for record in records if not record.is_superseded):
            if (outcome := (record.verdict, _format_causes(record))) != previous_outcome:
                add_event(record, record, *outcome)
            previous_outcome = outcome
        add_event(last, last, "last seen", f"{last.verdict}, run {len(records)}")
        if removal := _find_removal(last, by_slot[last.host, last.slot]):
            add_event(last, removal[0], "removed", removal[1])
    return sorted(events, key=lambda event: int(event.time.astype(int)))
