"""The stored verdict as columns: the findings, and the components that were not evaluated."""

from collections.abc import Callable

import numpy as np

from .reader import Array, Group

Columns = dict[str, Array]
_REQUIRED_STRINGS = ("node", "gpu", "peer", "severity", "cause", "modes", "evidence", "advice")
# Files of version 0.1.0 lack some of these.
_OPTIONAL_STRINGS = ("unit", "basis", "pci", "serial", "action", "accepted", "nic", "direction")
_NUMBERS = ("size", "measured", "expected", "index")


def read_findings(root: Group) -> Columns:
    """Returns every `finding_` dataset. An absent field is filled with "" or NaN."""
    columns: Columns = {}
    count = 0
    if "findings" in root.names:
        group = root.open_group("findings")
        count = len(group.read_strings("finding_cause"))
        stored = [name[len("finding_") :] for name in group.names if name.startswith("finding_")]
        for name in dict.fromkeys([*_REQUIRED_STRINGS, *stored]) if count else ():
            is_string = name in _REQUIRED_STRINGS + _OPTIONAL_STRINGS
            read = group.read_numbers if name in _NUMBERS else group.read_column
            columns[name] = read(f"finding_{name}", (count,))
            if is_string and columns[name].dtype != object:
                raise group.make_error(f"finding_{name}", "does not hold text")
    for name in _REQUIRED_STRINGS + _OPTIONAL_STRINGS:
        columns.setdefault(name, np.full(count, "", object))
    for name in _NUMBERS:
        columns.setdefault(name, np.full(count, np.nan))
    return columns


def add_gpu_fields(findings: Columns, get_column: Callable[[str], Array]) -> Columns:
    """Fills in `pci`, `serial`, `index` and `slot` from the GPU that each finding names.

    `get_column(name)` returns that GPU column per finding, with "" or -1 where it names no GPU.
    """
    has_findings = len(findings["cause"]) > 0
    completed = dict(findings)
    for name in ("pci", "serial") if has_findings else ():
        completed[name] = np.where(findings[name] != "", findings[name], get_column(name))
    index = slot = findings["index"]
    if has_findings:
        index = np.where((index >= 0) & (index < 1 << 31), index, get_column("index"))
        slot = get_column("slot")
    for name, numbers in (("index", index), ("slot", slot)):
        completed[name] = np.ma.masked_less(numbers.astype(np.int32), 0)
    return completed


def format_gpu_numbers(findings: Columns) -> Array:
    """Returns the nvidia-smi index or else the slot of each finding's GPU; "" if it has none."""
    index, slot = (np.ma.filled(findings[name], -1) for name in ("index", "slot"))
    numbers = np.where(index >= 0, index, slot)
    return np.array([str(number) if number >= 0 else "" for number in numbers], object)


def read_not_judged(root: Group) -> Columns:
    if "not_judged" not in root.names:
        return {"part": np.empty(0, object), "reason": np.empty(0, object), "gpus": np.arange(0)}
    group = root.open_group("not_judged")
    components = group.read_strings("part")
    return {
        "part": components,
        "reason": group.read_strings("reason", components.shape),
        "gpus": group.read_indices("gpus", components.shape, 1 << 31).astype(int),
    }
