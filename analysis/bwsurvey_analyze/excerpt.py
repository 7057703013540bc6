"""Reduces surveys to some of their nodes, for a page that is sent to a vendor.

The page is built from an in-memory copy. The copy has numbers, enumerations and an allowlist of
strings that describe the node's own hardware. No free text is copied, so no sentence can name
another node, a switch, a file or a site rule.
"""

import io
import re
from typing import Any

import h5py
import numpy as np

from .reader import Array, FileCache, Group
from .selection import Selection
from .series import Series
from .survey import Survey

_ALLOWED_ATTRIBUTES = re.compile(
    r"\w+_version|complete|simulated|shared_gpus|created|profile|passes|duration"
)
_ALLOWED_STRINGS = re.compile(
    r"node|gpu|peer_group|phase|direction|part|hop_pci|nvlink_far_pci|nic_(name|pci|adapter)"
    r"|gpu_(node|model|cpu_model|pci|mig_profile|driver|serial|vbios|part_number|kernel|bios"
    r"|created|xids|xid_subcodes|cpus|numa_near|numa_memory|net_ports_down)"
    r"|finding_(node|gpu|peer|pci|serial|nic|severity|cause|modes|unit|basis|action|direction)"
)
_FINDING_IDENTIFIERS = ("gpu", "peer", "pci", "serial", "nic")
_GPU_PREFIXES = ("gpu_", "hop_", "nvlink_", "nic_")


def _write_dataset(target: Any, name: str, values: Array, attributes: Any = ()) -> None:
    """Strings that are not on the allowlist are written as empty strings."""
    if values.dtype == object:
        values = np.array(values if _ALLOWED_STRINGS.fullmatch(name) else np.full(values.shape, ""))
        values = values.astype(object).astype(h5py.string_dtype())
    target[name] = values
    target[name].attrs.update(attributes)


def _copy_dataset(group: Group, target: Any, name: str, rows: Array | None = None) -> None:
    values, attributes = group.read_raw(name)
    if rows is not None and rows.max(initial=-1) >= len(values):
        raise group.make_error(name, "has too few rows")
    _write_dataset(target, name, values if rows is None else values[rows], attributes)


def _copy_mode(series: Series, gpu_indices: Array, target: Any) -> None:
    group = series.group
    target.attrs.update(description=series.description, family=series.family)
    prefix = "batch_" if series.is_soak else "retest_"
    rows = np.empty(0, int)
    if f"{prefix}gpu" in group.names:
        rows = np.flatnonzero(np.isin(group.read_numbers(f"{prefix}gpu", (None,)), gpu_indices))
    for name in group.names:
        if name in ("size", "phase", "peer", "round", "direction"):
            _copy_dataset(group, target, name)
        elif name.startswith(prefix) and len(rows):
            _copy_dataset(group, target, name, rows)
        elif name == "expected":
            _write_dataset(target, name, series.expected[gpu_indices])
        elif name != "reason" and (series.is_per_gpu(name) or name in ("best", "best_expected")):
            _copy_dataset(group, target, name, gpu_indices)
    if "partner" in target:
        new_indices = np.full(series.gpu_count + 1, -1)
        new_indices[gpu_indices] = np.arange(len(gpu_indices))
        target["partner"][:] = new_indices[series.partners[gpu_indices]]
    if len(rows):
        target[f"{prefix}gpu"][:] = np.searchsorted(gpu_indices, target[f"{prefix}gpu"][:])


def _copy_findings(survey: Survey, selection: Selection, target: Any) -> None:
    """Findings without a node apply to these nodes too, but their identifiers may not."""
    mask = selection.get_finding_mask(survey)
    findings = {name: np.ma.filled(column[mask], -1) for name, column in survey.findings.items()}
    for name in _FINDING_IDENTIFIERS:
        findings[name] = np.where(findings["node"] != "", findings[name], "")
    is_local = np.isin(findings["peer"], survey.uuids[selection.get_gpu_mask(survey)])
    findings["peer"] = np.where(is_local, findings["peer"], "")
    for name, values in findings.items():
        if name != "slot":
            _write_dataset(target, f"finding_{name}", values)


def _copy_survey(survey: Survey, selection: Selection, target: Any) -> None:
    root = survey.root
    gpu_indices = np.flatnonzero(selection.get_gpu_mask(survey))
    for name, value in survey.attributes.items():
        if _ALLOWED_ATTRIBUTES.fullmatch(name):
            target.attrs[name] = value
    for name in root.names:
        is_gpu_dataset = name == "gpu" or name.startswith(_GPU_PREFIXES)
        if is_gpu_dataset and root.get_shape(name)[:1] == (survey.gpu_count,):
            _copy_dataset(root, target, name, gpu_indices)
    _copy_dataset(root, target, "quantile")
    _copy_dataset(root, target, "node", np.flatnonzero(selection.get_node_mask(survey)))
    selected_cohorts = set(survey.gpu_cohorts[gpu_indices])
    cohorts = [name if name in selected_cohorts else "" for name in survey.cohorts]
    _write_dataset(target, "peer_group", np.array(cohorts, object))
    _write_dataset(target, "reason_text", np.array([""], object))
    if survey.has_verdict:
        _copy_findings(survey, selection, target.create_group("findings"))
        not_judged = target.create_group("not_judged")
        for name, values in survey.not_judged.items():
            _write_dataset(not_judged, name, values)
    for mode in survey.mode_names:
        series = survey.open_series(mode).stored
        parent_name = series.group.location.split("/")[1]
        if parent_name not in target:
            target.create_group(parent_name, track_order=True)
        _copy_mode(series, gpu_indices, target[parent_name].create_group(mode))


def make_excerpts(surveys: list[Survey], selection: Selection) -> list[Survey]:
    """Returns an excerpt of each survey that has any of the selected nodes."""
    excerpts: list[Survey] = []
    for survey in surveys:
        if selection.get_node_mask(survey).any():
            file = h5py.File(io.BytesIO(), "w", track_order=True)
            _copy_survey(survey, selection, file)
            excerpts.append(Survey(Group(FileCache(survey.path, file), survey.path)))
            excerpts[-1].name = f"survey {len(excerpts)}"
    return excerpts
