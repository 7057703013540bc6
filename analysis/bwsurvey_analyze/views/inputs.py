"""The surveys of one report or figure."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..history.timeline import Timeline
from ..progress import Progress, ignore_progress
from ..selection import Selection
from ..survey import Survey, reject_mixed_simulation, sort_by_time
from .fleet import Fleet


class Inputs:
    def __init__(
        self,
        surveys: Sequence[Survey],
        selection: Selection,
        progress: Progress = ignore_progress,
        newest_only: bool = False,
    ) -> None:
        """With `newest_only`, each cohort and mode is drawn from the newest file that has it."""
        reject_mixed_simulation(surveys)
        self.surveys = [s for s in sort_by_time(surveys) if selection.get_node_mask(s).any()]
        self.selection = selection
        self.newest_only = newest_only
        self.is_dated = not any(np.isnat(survey.time) for survey in self.surveys)
        self._progress = progress

    @cached_property
    def fleets(self) -> list[Fleet]:
        """The surveys to draw: all, oldest first, or with `newest_only`, newest first."""
        if not self.newest_only:
            return [Fleet(survey, self.selection) for survey in self.surveys]
        fleets: list[Fleet] = []
        covered: set[tuple[str, str]] = set()
        for survey in reversed(self.surveys):
            pairs = {(cohort, mode) for cohort in survey.cohorts for mode in survey.mode_names}
            if not fleets or pairs - covered:
                fleets.append(Fleet(survey, self.selection, frozenset(covered)))
            covered |= pairs
        return fleets

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.surveys, self.selection.ordered_modes, self._progress)

    def get_file_prefix(self, fleet: Fleet) -> str:
        """Returns what a title must start with to identify the fleet's file, if anything."""
        is_implicit = len(self.fleets) == 1 or (self.newest_only and fleet is self.fleets[0])
        return "" if is_implicit else f"{fleet.survey.name}: "
