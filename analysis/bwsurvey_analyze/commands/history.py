"""The subcommand `history`."""

import math
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from ..errors import SurveyError
from ..export.records import format_text_table, write_records
from ..formatting import format_count, format_time
from ..history.decay import DEFAULT_DECAY_PERCENT
from ..history.events import Event, find_devices, list_events
from ..history.nodes import DEFAULT_STALE_DAYS, NodeHistory, rank_healthy_nodes, summarise_nodes
from ..history.timeline import Timeline
from ..hostlist import compress_hostlist
from ..output import open_output, print_message
from ..progress import Progress
from ..report.templates import render_template
from ..selection import Selection
from ..survey import open_surveys, parse_time, reject_mixed_simulation, sort_by_time

_PAGE_BEST_COUNT = 16
_MAX_PAGE_ROWS = 2000


class NodeRow(NamedTuple):
    node: str
    runs: int
    last_surveyed: np.datetime64
    days_ago: float
    verdict: str
    failed_runs: int
    intermittent: bool
    decaying: bool
    weekly_change: float  # per cent, of the steepest significant loss
    decay_mode: str
    decay_gpu: str  # serial, or else UUID
    score: float
    former_names: str
    hardware: str


def _make_node_row(node: NodeHistory, now: np.datetime64, decay_percent: float) -> NodeRow:
    loss = node.find_steepest_loss()
    return NodeRow(
        node=node.name,
        runs=len(node.runs),
        last_surveyed=node.last_surveyed,
        days_ago=round(node.get_age_days(now), 1),
        verdict=node.verdicts[-1],
        failed_runs=node.verdicts.count("fail"),
        intermittent=node.is_intermittent,
        decaying=node.is_decaying(decay_percent),
        weekly_change=round(loss[2].weekly_change, 2) if loss else math.nan,
        decay_mode=loss[0] if loss else "",
        decay_gpu=loss[1].serial or loss[1].uuid if loss else "",
        score=round(node.score, 4),
        former_names=",".join(node.former_names),
        hardware=node.hardware,
    )


def _format_remarks(row: NodeRow) -> str:
    decay = f"{row.decay_mode} {row.weekly_change:+.1f}% a week on {row.decay_gpu}"
    former_names = row.former_names and f"formerly {row.former_names}"
    remarks = ["intermittent" * row.intermittent, decay * row.decaying, former_names]
    return "; ".join(filter(None, remarks))


def _format_node_table(rows: list[NodeRow]) -> str:
    def format_row(row: NodeRow) -> list[str]:
        is_surveyed = not np.isnat(row.last_surveyed)
        return [
            *(row.node, str(row.runs), str(row.failed_runs), row.verdict),
            str(row.last_surveyed.astype("datetime64[D]")) if is_surveyed else "never",
            f"{row.days_ago:.0f}" if is_surveyed else "-",
            "-" if math.isnan(row.score) else f"{row.score:.3f}",
            _format_remarks(row),
        ]

    headings = "node >runs >failed_runs verdict last_surveyed >days_ago >score remarks"
    return format_text_table(headings, [*map(format_row, rows)])


def _format_event_table(events: list[Event]) -> str:
    rows = [
        (
            format_time(e.time),
            e.serial or e.gpu,
            e.node,
            str(e.slot) if e.slot >= 0 else "-",
            e.event,
            e.detail,
        )
        for e in events
    ]
    return format_text_table("time gpu node >slot event detail", rows)


def _filter_nodes(
    nodes: list[NodeHistory], options: Namespace, now: np.datetime64, newest: np.datetime64
) -> list[NodeHistory]:
    """Returns the nodes that match every filter of `options`."""
    nodes = [
        node
        for node in nodes
        if (options.stale is None or node.is_stale(now, options.stale))
        and (options.decaying is None or node.is_decaying(options.decaying))
        and (not options.intermittent or node.is_intermittent)
    ]
    if options.best is None:
        return nodes
    ranked = rank_healthy_nodes(nodes, newest)
    if len(ranked) < options.best:
        raise SurveyError(
            f"--best {options.best} exceeds the {format_count(len(ranked), 'node')} that recently "
            "passed without a warning and are neither intermittent nor decaying"
        )
    if len({node.hardware for node in ranked[: options.best]}) > 1:
        print_message("the best nodes are of several node types; select one with --nodes")
    return ranked[: options.best]


def _select_events(timeline: Timeline, nodes: list[NodeHistory], options: Namespace) -> list[Event]:
    if options.serial is not None:
        return list_events(timeline, find_devices(timeline, options.serial))
    devices = {record.device for node in nodes for run in node.runs for record in run}
    return list_events(timeline, devices - {-1})


def _render_page(
    timeline: Timeline, nodes: list[NodeHistory], options: Namespace, now: np.datetime64
) -> str:
    stale_days = options.stale or DEFAULT_STALE_DAYS
    decay_percent = options.decaying or DEFAULT_DECAY_PERCENT
    best = rank_healthy_nodes(nodes, timeline.times.max())[: options.best or _PAGE_BEST_COUNT]
    query_results = {
        "Failed in the latest run": [node for node in nodes if node.verdicts[-1] == "fail"],
        f"Not surveyed for {stale_days:g} days": [n for n in nodes if n.is_stale(now, stale_days)],
        "Intermittent": [node for node in nodes if node.is_intermittent],
        f"Decaying by {decay_percent:g}% a week": [
            n for n in nodes if n.is_decaying(decay_percent)
        ],
    }
    matched_nodes = {node.name for members in query_results.values() for node in members}
    nodes = sorted(nodes, key=lambda node: node.name not in matched_nodes)
    events = _select_events(timeline, nodes, options)
    if options.serial is None:
        # Every GPU has these events, and they would hide the others.
        routine = ("first seen", "last seen", "driver changed", "kernel changed", "BIOS changed")
        events = [event for event in events if event.event not in routine]
        # A rename is an event of each of the node's GPUs, and is listed once.
        renames = {(e.time, e.node): e for e in reversed(events) if e.event == "node renamed"}
        events = [e for e in events if e.event != "node renamed" or renames[e.time, e.node] is e]
    start, end = timeline.times.min(), max(timeline.times.max(), now)
    duration = max(end - start, np.timedelta64(1, "s"))

    def list_run_marks(node: NodeHistory) -> list[tuple[str, int]]:
        """Returns each distinct (verdict, position on the time axis in per cent)."""
        positions = (round(100 * ((run[0].time - start) / duration)) for run in node.runs)
        return list(dict.fromkeys(zip(node.verdicts, positions, strict=True)))

    variables: dict[str, Any] = {
        "answers": {
            query: (len(members), compress_hostlist(node.name for node in members))
            for query, members in (query_results | {"Best": best}).items()
        },
        "rows": [(n, _make_node_row(n, now, decay_percent)) for n in nodes[:_MAX_PAGE_ROWS]],
        "list_run_marks": list_run_marks,
        "format_remarks": _format_remarks,
        "events": events[::-1][:_MAX_PAGE_ROWS],
    }
    counts = {"node_count": len(nodes), "event_count": len(events)}
    times = {"now": now, "start": start, "end": end}
    return render_template(
        "history.html", timeline=timeline, serial=options.serial, **variables, **counts, **times
    )


def _parse_now(text: str | None) -> np.datetime64:
    now = np.datetime64("now", "s") if text is None else parse_time(text)
    if np.isnat(now):
        raise SurveyError(f"--now {text!r} is not an ISO 8601 date, such as 2027-01-31")
    return now


def run_command(options: Namespace, progress: Progress) -> None:
    now = _parse_now(options.now)
    table = options.table or ("nodes" if options.serial is None else "events")
    prints_hostlist = options.hostlist or (options.best is not None and options.table is None)
    with open_surveys(options.files, progress) as surveys:
        reject_mixed_simulation(surveys)
        for survey in surveys:
            if np.isnat(survey.gpu_times).any():
                raise SurveyError(f"{survey.path} has no valid `created` date, which history needs")
        selection = Selection(surveys, options.modes, options.nodes)
        timeline = Timeline(
            sort_by_time(surveys), selection.headline_modes, progress, include_superseded=True
        )
    nodes = summarise_nodes(timeline)
    if selection.has_node_filter:
        nodes = [node for node in nodes if selection.nodes & {node.name, *node.former_names}]
    if options.serial is not None:
        devices = find_devices(timeline, options.serial)
        hosts = {record.host for record in timeline.records if record.device in devices}
        nodes = [node for node in nodes if node.name in hosts]
    nodes = _filter_nodes(nodes, options, now, timeline.times.max())
    is_simulated = surveys[0].is_simulated
    with open_output(options.output) as stream:
        if options.format in ("html", "htm"):
            stream.write(_render_page(timeline, nodes, options, now).encode())
            return
        if prints_hostlist and options.format == "txt":
            if is_simulated:
                print_message("these surveys are simulated")
            stream.write(f"{compress_hostlist(n.name for n in nodes)}\n".encode() if nodes else b"")
            return
        records: list[Any]
        if table == "events":
            records = _select_events(timeline, nodes, options)
        else:
            decay_percent = options.decaying or DEFAULT_DECAY_PERCENT
            records = [_make_node_row(node, now, decay_percent) for node in nodes]
        if options.format == "txt":
            format_table: Any = _format_event_table if table == "events" else _format_node_table
            text = format_table(records) if records else "No node matches.\n"
            stream.write(("[SIMULATED]\n" * is_simulated + text).encode())
        else:
            record_type = Event if table == "events" else NodeRow
            write_records(stream, options.format, record_type, records, is_simulated)
