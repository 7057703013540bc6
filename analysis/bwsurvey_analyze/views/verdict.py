"""The stored verdict, formatted for display."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..formatting import format_count
from ..survey import Survey


@dataclass(frozen=True)
class Verdict:
    css_class: str  # pass, warn, fail or unknown
    title: str
    summary: str


def format_verdict(survey: Survey) -> Verdict:
    findings = survey.findings
    failed_nodes = {*findings["node"][findings["severity"] == "fail"]} - {""}
    warning_count = len(findings["severity"]) - survey.failure_count
    phrases = [format_count(survey.failure_count, "failure")] if survey.failure_count else []
    if failed_nodes:
        phrases[0] += f" on {len(failed_nodes):,} of {format_count(len(survey.nodes), 'node')}"
    if warning_count:
        phrases.append(format_count(warning_count, "warning"))
    counts = ", ".join(phrases)
    suffix = survey.unevaluated_components and f"; not evaluated: {survey.unevaluated_components}"
    if not survey.is_complete:
        return Verdict("unknown", "Incomplete", (counts or "there is no verdict") + suffix)
    if not survey.has_verdict:
        return Verdict("unknown", "Not evaluated", "bwsurvey merge adds a verdict")
    if survey.failure_count:
        return Verdict("fail", "Fail", counts + suffix)
    return Verdict("warn" if warning_count else "pass", "Pass", (counts or "no findings") + suffix)


def list_warning_labels(surveys: Iterable[Survey]) -> list[str]:
    """Returns the labels that every page and figure of these surveys must show."""
    surveys = list(surveys)
    conditions = {
        "SIMULATED": any(survey.is_simulated for survey in surveys),
        "INCOMPLETE": not all(survey.is_complete for survey in surveys),
        "SHARED GPUS": any(survey.has_shared_gpus for survey in surveys),
    }
    return [label for label, applies in conditions.items() if applies]
