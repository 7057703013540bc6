"""What a report does not cover: caveats, and measurements without a result."""

from collections import Counter, defaultdict

import numpy as np

from ..formatting import format_count, format_time, truncate_text
from ..hostlist import abbreviate_hostlist
from ..series import ABSENT, OK
from ..survey import Survey
from ..views.fleet import MAX_COHORTS, Fleet
from ..views.inputs import Inputs

Caveat = tuple[str, str]  # heading, sentence
# The same age as in the alert BwsurveyNodeStale.
_MAX_NODE_AGE = np.timedelta64(8, "D")
_MAX_FILE_CAVEATS = 4


def count_results(fleet: Fleet) -> Counter[str]:
    """Returns the numbers of `measured` and `unmeasured` measurements."""
    counts: Counter[str] = Counter()
    for series in (series.stored for series in fleet.series):
        counts["measured"] += int(series.measured.sum())
        counts["unmeasured"] += int(series.unmeasured.sum())
    return counts


def list_omissions(fleet: Fleet) -> list[tuple[str, str, int, list[str]]]:
    """Returns (status, reason, count, modes) of measurements without a result, by frequency."""
    counts: Counter[tuple[str, str]] = Counter()
    modes = defaultdict(list)
    for series in (series.stored for series in fleet.series):
        mask = ~series.has_status(OK, ABSENT)
        codes = fleet.survey.read_reason_codes(series)[mask].astype(np.int64) * 256
        codes, totals = np.unique(codes + series.status[mask], return_counts=True)
        for code, total in zip(codes.tolist(), totals.tolist(), strict=True):
            reason = fleet.survey.reasons[code // 256] if code >= 256 else ""
            key = (series.status_names[code % 256] or "unknown", reason)
            counts[key] += total
            modes[key].append(series.name)
    return [(*key, count, modes[key]) for key, count in sorted(counts.items(), key=lambda i: -i[1])]


def _list_survey_caveats(survey: Survey) -> list[Caveat]:
    caveats = []
    if survey.is_simulated:
        caveats.append(("Simulated.", "These results come from a model, not from hardware."))
    if not survey.is_complete:
        reason = survey.attributes.get("stopped", "").rstrip(".")
        stopped = f"The survey stopped early{reason and f': {reason}'}."
        caveats.append(("Incomplete.", f"{stopped} What was not measured has not passed."))
    if survey.has_shared_gpus:
        caveats.append(("Shared GPUs.", "Several ranks ran on one GPU. Each is shown separately."))
    if survey.attributes.get("not_surveyed"):
        caveats.append(("Not surveyed:", truncate_text(survey.attributes["not_surveyed"], 400)))
    for component, reason, gpu_count in zip(*survey.not_judged.values(), strict=True):
        extent = f" ({format_count(gpu_count, 'GPU')} of the survey)" if gpu_count else ""
        sentence = reason and f"{reason[:1].upper()}{reason[1:]}."
        caveats.append((f"Not evaluated: {component}{extent}.", sentence))
    old_nodes = np.flatnonzero(survey.time - survey.node_times > _MAX_NODE_AGE)
    if len(old_nodes):
        names = abbreviate_hostlist([survey.nodes[node] for node in old_nodes], 200)
        oldest = format_time(survey.node_times[old_nodes].min())
        heading = f"{format_count(len(old_nodes), 'node')} with results over 8 days older:"
        caveats.append((heading, f"{names}. The oldest are from {oldest}."))
    return caveats


def _list_file_caveats(inputs: Inputs) -> list[Caveat]:
    """Describes what only earlier files have."""
    newest, caveats = inputs.fleets[0].survey, []
    earlier_fleets = inputs.fleets[1:]
    for fleet in earlier_fleets[:_MAX_FILE_CAVEATS]:
        survey, covered = fleet.survey, fleet.excluded
        covered_cohorts = {cohort for cohort, _ in covered}
        names = [cohort for cohort in survey.cohorts if cohort not in covered_cohorts] + [
            mode
            for mode in survey.mode_names
            if any((cohort, mode) not in covered for cohort in covered_cohorts & {*survey.cohorts})
        ]
        sentence = f"{truncate_text('; '.join(names), 300)}. The verdict does not cover these."
        caveats.append((f"Charts drawn from {truncate_text(survey.name)}:", sentence))
    if omitted_fleets := earlier_fleets[_MAX_FILE_CAVEATS:]:
        heading = f"Charts drawn from {format_count(len(omitted_fleets), 'more earlier file')}."
        caveats.append((heading, "Their titles start with the file's name."))
    records = inputs.timeline.records if len(inputs.surveys) > 1 else []
    if nodes := {record.host for record in records} - set(newest.nodes):
        joined_names = abbreviate_hostlist(nodes, 200)
        sentence = f"{joined_names}. The verdict is the newest file's; bwsurvey merge joins files."
        caveats.append((f"{format_count(len(nodes), 'node')} only in earlier files:", sentence))
    return caveats


def list_caveats(inputs: Inputs) -> list[Caveat]:
    fleet = inputs.fleets[0]
    caveats = _list_survey_caveats(fleet.survey) + _list_file_caveats(inputs)
    if len(fleet.all_cohorts) > MAX_COHORTS:
        sentence = (
            f"Charts show the {MAX_COHORTS} most common; the heat map and findings cover all."
        )
        caveats.append((f"{len(fleet.all_cohorts):,} node types.", sentence))
    return caveats
