"""The group /history of a merged file, which has each GPU's medians in each of its runs."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..reader import Array
from ..survey import Survey

# Of a mode's categories, the first of these that it has represents a GPU, as in the timeline.
_CATEGORY_PRECEDENCE = (
    "solo",
    "together",
    "send",
    "near",
    "nvlink",
    "same_chip",
    "pcie",
    "unknown",
)


class RunLog(NamedTuple):
    """The arrays have an entry for each GPU of each run."""

    times: Array
    nodes: Array
    uuids: Array
    medians: dict[tuple[str, int], Array]  # by mode and size


def read_run_log(survey: Survey) -> RunLog:
    group = survey.root.open_group("history")
    uuids, modes = group.read_strings("uuid"), group.read_strings("mode")
    devices = group.read_indices("device_index", (None,), len(uuids))
    runs = group.read_indices("run", devices.shape, len(survey.run_times))
    values = group.read_numbers("median", (len(devices), len(modes)))
    categories = group.read_strings("variant", modes.shape)
    sizes = np.nan_to_num(group.read_numbers("size", modes.shape), posinf=0).tolist()
    medians: dict[tuple[str, int], Array] = defaultdict(lambda: np.full(len(devices), np.nan))
    for category in reversed(_CATEGORY_PRECEDENCE):
        for column in np.flatnonzero(categories == category):
            has_value = np.isfinite(values[:, column])
            medians[modes[column], int(sizes[column])][has_value] = values[has_value, column]
    nodes = group.read_strings("node_name", uuids.shape)
    return RunLog(survey.run_times[runs], nodes[devices], uuids[devices], dict(medians))
