"""A summary of each node's history, and the ranking of nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from .decay import Trend, compute_trends
from .timeline import Record, Timeline

DEFAULT_STALE_DAYS = 30.0
_VERDICT_PRECEDENCE = ("superseded", "pass", "warn", "unmeasured", "fail")
_DAY = np.timedelta64(1, "D")


@dataclass
class NodeHistory:
    name: str
    former_names: list[str]
    runs: list[list[Record]]  # chronological
    failure_episodes: int
    # (mode, record of the GPU, its trend), for each installed GPU
    trends: list[tuple[str, Record, Trend]]
    score: float = np.nan  # its worst GPU and mode, relative to the median of its node type
    type_score: float = 0  # the mean log rate of its node type

    @property
    def hardware(self) -> str:
        cohorts = ({record.cohort for record in run} - {""} for run in reversed(self.runs))
        return " + ".join(sorted(next(filter(None, cohorts), ())))

    @property
    def verdicts(self) -> list[str]:
        return [max((r.verdict for r in run), key=_VERDICT_PRECEDENCE.index) for run in self.runs]

    @property
    def last_surveyed(self) -> np.datetime64:
        """The time of the latest run that reached a verdict on the node, or NaT."""
        pairs = zip(self.runs, self.verdicts, strict=True)
        times = [run[0].time for run, verdict in pairs if verdict != "unmeasured"]
        return times[-1] if times else np.datetime64("NaT", "s")

    def get_age_days(self, now: np.datetime64) -> float:
        return float((now - self.last_surveyed) / _DAY)

    def is_stale(self, now: np.datetime64, days: float = DEFAULT_STALE_DAYS) -> bool:
        return not self.get_age_days(now) < days

    @property
    def is_intermittent(self) -> bool:
        return self.failure_episodes >= 2

    def find_steepest_loss(self) -> tuple[str, Record, Trend] | None:
        """Returns the entry of `trends` with the steepest significant loss, if any."""
        losses = [entry for entry in self.trends if entry[2].is_significant_loss]
        return min(losses, key=lambda entry: entry[2].weekly_change, default=None)

    def is_decaying(self, *percent: float) -> bool:
        return any(trend.is_decaying(*percent) for _, _, trend in self.trends)


def _count_failure_episodes(timeline: Timeline, runs: list[list[Record]]) -> int:
    """Counts failures that are separated by a pass.

    They are those of the node itself and of the GPUs that it has now, wherever those were
    installed. A pass counts only if its survey ran the modes that failed.
    """
    observations = [
        (record, [failure for failure in record.failures if not failure.names_gpu])
        for run in runs
        for record in run
    ]
    for device in {record.device for record in runs[-1]} - {-1}:
        for record in (timeline.records[index] for index in timeline.device_records[device]):
            observations.append((record, [f for f in record.failures if f.names_gpu]))
    if not any(failures for _, failures in observations):
        return 0
    episode_count, failed_modes = 0, None
    observations.sort(key=lambda observation: observation[0].run_key)
    for (_, survey_index), group in groupby(observations, lambda item: item[0].run_key):
        records, failure_lists = zip(*group, strict=True)
        if failures := [failure for failure_list in failure_lists for failure in failure_list]:
            episode_count += failed_modes is None
            failed_modes = {failure.modes[0] for failure in failures} - {""}
        elif (
            failed_modes is not None
            and all(record.is_evaluated for record in records)
            and failed_modes <= set(timeline.surveys[survey_index].mode_names)
        ):
            failed_modes = None
    return episode_count


def _add_scores(timeline: Timeline, nodes: list[NodeHistory]) -> None:
    def get_rate(mode: str, trend: Trend) -> float:
        return 1 / trend.recent_value if timeline.modes[mode].is_latency else trend.recent_value

    rates = defaultdict(list)
    for mode, record, trend in (entry for node in nodes for entry in node.trends):
        rates[record.cohort, mode, trend.size].append(get_rate(mode, trend))
    medians = {key: float(np.median(values)) for key, values in rates.items()}
    type_rates: dict[str, dict[str, float]] = defaultdict(dict)
    for (cohort, mode, _), median in medians.items():
        type_rates[cohort][mode] = max(median, type_rates[cohort].get(mode, 0))
    common_modes = [m for m in timeline.modes if all(m in known for known in type_rates.values())]
    type_scores = {
        cohort: float(np.log([known[mode] for mode in common_modes]).sum())
        for cohort, known in type_rates.items()
    }
    for node in nodes:
        if node.trends:
            node.score = min(
                get_rate(mode, trend) / medians[record.cohort, mode, trend.size]
                for mode, record, trend in node.trends
            )
            node.type_score = min(type_scores[record.cohort] for _, record, _ in node.trends)


def summarise_nodes(timeline: Timeline) -> list[NodeHistory]:
    """Returns a summary for each node, under its current name and sorted by it."""
    records_by_host = defaultdict(list)
    for record in (timeline.records[index] for index in timeline.order):
        records_by_host[record.host].append(record)
    trends = {mode: compute_trends(timeline, mode) for mode in timeline.modes}
    nodes = []
    for host, records in sorted(records_by_host.items()):
        runs = [list(run) for _, run in groupby(records, lambda record: record.run_key)]
        former_names = list(dict.fromkeys(r.node for r in records if r.node != host))
        node_trends = [
            (mode, record, by_device[record.device])
            for mode, by_device in trends.items()
            for record in runs[-1]
            if record.device in by_device
        ]
        episodes = _count_failure_episodes(timeline, runs)
        nodes.append(NodeHistory(host, former_names, runs, episodes, node_trends))
    _add_scores(timeline, nodes)
    return nodes


def rank_healthy_nodes(nodes: Sequence[NodeHistory], newest: np.datetime64) -> list[NodeHistory]:
    """Returns the eligible nodes: the fastest node type first, and within it by score.

    A node is eligible if its latest run passed without a warning, within DEFAULT_STALE_DAYS of
    `newest`, and it is neither intermittent nor decaying.
    """
    eligible = [
        node
        for node in nodes
        if node.verdicts[-1] == "pass"
        and node.trends
        and not (node.is_stale(newest) or node.is_intermittent or node.is_decaying())
    ]
    return sorted(eligible, key=lambda node: (-node.type_score, -node.score, node.name))
