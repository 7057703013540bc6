"""The modes and nodes that --modes and --nodes select."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

import numpy as np

from .errors import SurveyError
from .hostlist import expand_hostlist
from .reader import Array
from .series import Series
from .survey import Survey

Patterns = str | Iterable[str] | None

# The modes of `bwsurvey run`'s summary line: one for each component, limited by hardware alone.
_HEADLINE_MODES = ("pinned_h2d", "pinned_d2h", "device_write", "peer_copy_read", "net_send")


class Selection:
    """Patterns are case-insensitive names, globs or Slurm host lists.

    They are given as a list, or separated by commas or spaces. None selects all. A pattern that
    matches nothing raises SurveyError, and so does a selection without any measurement.
    """

    def __init__(self, surveys: Sequence[Survey], modes: Patterns = None, nodes: Patterns = None):
        all_modes = dict.fromkeys(name for survey in surveys for name in survey.mode_names)
        self.modes = _match_names("mode", modes, set(all_modes))
        self.nodes = _match_names("node", nodes, {n for survey in surveys for n in survey.nodes})
        self.ordered_modes = [name for name in all_modes if name in self.modes]
        self.has_mode_filter, self.has_node_filter = modes is not None, nodes is not None
        if (
            self.has_mode_filter
            and self.has_node_filter
            and not any(
                series.requested[self.get_gpu_mask(survey)].any()
                for survey in surveys
                for series in self.open_series(survey)
            )
        ):
            raise SurveyError("none of the selected modes ran on the selected nodes")

    @property
    def headline_modes(self) -> list[str]:
        """The modes of a summary: those selected explicitly, else one for each component."""
        defaults = [name for name in _HEADLINE_MODES if name in self.modes]
        if self.has_mode_filter:
            return self.ordered_modes
        return defaults or self.ordered_modes[: len(_HEADLINE_MODES)]

    def get_series(self, survey: Survey) -> list[Series]:
        """Returns the survey's own Series objects, which cache what they read."""
        return [series for series in survey.series if series.name in self.modes]

    def open_series(self, survey: Survey) -> Iterator[Series]:
        """Yields new Series objects, for one pass over many files in bounded memory."""
        return (survey.open_series(name) for name in survey.mode_names if name in self.modes)

    def get_node_mask(self, survey: Survey) -> Array:
        return np.array([node in self.nodes for node in survey.nodes])

    def get_gpu_mask(self, survey: Survey) -> Array:
        return np.asarray(self.get_node_mask(survey)[survey.node_indices])

    def get_finding_mask(self, survey: Survey, ignore_modes: bool = False) -> Array:
        """A finding that names no node, or no mode, matches every node or mode."""
        ignore_modes = ignore_modes or not self.has_mode_filter
        mask = [
            (not self.has_node_filter or not node or node in self.nodes)
            and (ignore_modes or not modes or bool(self.modes & {*modes.split(",")}))
            for node, modes in zip(survey.findings["node"], survey.findings["modes"], strict=True)
        ]
        return np.array(mask, bool)


def _match_names(noun: str, patterns: Patterns, names: set[str]) -> set[str]:
    if patterns is None:
        return names
    # Slurm prints short host names, so a node also matches without its domain.
    names_by_key = defaultdict(set)
    for name in names:
        for key in (name.lower(), name.lower().partition(".")[0]):
            names_by_key[key].add(name)
    selected: set[str] = set()
    for argument in [patterns] if isinstance(patterns, str) else patterns:
        entries = [argument] if argument in names else re.findall(r"(?:\[.*?]|[^,\s])+", argument)
        for pattern in entries:
            matches = {pattern} if pattern in names else _match_pattern(noun, pattern, names_by_key)
            if not matches:
                raise SurveyError(f"no {noun} matches {pattern!r}")
            selected |= matches
    if not selected:
        raise SurveyError(f"the list of {noun}s is empty")
    return selected


def _match_pattern(noun: str, pattern: str, names_by_key: dict[str, set[str]]) -> set[str]:
    pattern = pattern.lower()
    matches: set[str] = set()
    for glob in [pattern.replace("-", "_")] if noun == "mode" else expand_hostlist(pattern):
        is_glob = not {"*", "?", "["}.isdisjoint(glob)
        for key in [key for key in names_by_key if fnmatchcase(key, glob)] if is_glob else [glob]:
            matches |= names_by_key.get(key, set())
    return matches
