"""Each GPU's hardware, placement and telemetry, as human-readable columns."""

from collections import Counter
from typing import Any

import numpy as np

from .reader import Array, Group

_ZERO_IS_UNKNOWN = ("link_gen", "link_width", "link_gen_max", "link_width_max", "hops")


def format_properties(root: Group, gpu_columns: dict[str, Array]) -> dict[str, Array]:
    """Masks unknown integers in `gpu_columns`, and adds summaries of hops, NVLinks and NICs."""
    properties = dict(gpu_columns)
    for name, values in gpu_columns.items():
        if values.dtype.kind in "iu":
            minimum = 1 if name in _ZERO_IS_UNKNOWN or name.endswith("_bytes") else 0
            properties[name] = np.ma.masked_less(values, minimum)
    if "hop_gen" in root.names:
        paths = _read_records(root, "hops", "hop_", "pci gen width gen_max width_max acs")
        descriptions = ["; ".join(_format_hop(*hop) for hop in path) for path in paths]
        properties["pcie_path"] = np.array(descriptions, object)
    if "nvlink_up" in root.names:
        links = _read_records(root, "nvlinks", "nvlink_", "up far_end far_pci errors")
        names = ("nvlinks_up", "nvlinks_down", "nvlink_ends", "nvlink_errors")
        properties |= zip(names, np.array([*map(_format_nvlinks, links)], object).T, strict=True)
    if "nic_name" in root.names:
        fields = "name pci up rate gen width gen_max width_max errors downs"
        gpus = _read_records(root, "nics", "nic_", fields)
        properties["nic"] = np.array(["+".join(nic[0] for nic in nics) for nics in gpus], object)
        states = ["; ".join(map(_format_nic, nics)) for nics in gpus]
        properties["nic_state"] = np.array(states, object)
    return properties


def _read_records(
    root: Group, count_column: str, prefix: str, fields: str
) -> list[list[tuple[Any, ...]]]:
    """Returns, for each GPU, a tuple of `fields` for each of its hops, links or NICs."""
    names = [prefix + field for field in fields.split()]
    shape = (*root.get_shape("gpu"), *root.get_shape(names[0])[-1:])
    counts = root.read_indices(f"gpu_{count_column}", shape[:1], 1 << 31, minimum=-1).clip(0)
    columns = [root.read_column(name, shape).tolist() for name in names]
    return [
        list(zip(*values, strict=True))[:count]
        for count, *values in zip(counts.tolist(), *columns, strict=True)
    ]


def _format_hop(pci: str, gen: int, width: int, gen_max: int, width_max: int, acs: int) -> str:
    current = f"gen {gen or '?'} x{width or '?'}"
    maximum = f"gen {gen_max or '?'} x{width_max or '?'}"
    state = current if current == maximum else f"{current}, supports {maximum}"
    return f"{pci} {state}" + {0: ", ACS off", 1: ", ACS on"}.get(acs, "")


def _format_nvlinks(links: list[tuple[Any, ...]]) -> tuple[str, ...]:
    remote_devices = Counter(pci or device for up, device, pci, _ in links if up == 1)
    errors = [f"{link[3]} on link {i}" for i, link in enumerate(links) if link[3] not in (0, -1)]
    has_state = any(link[0] != -1 for link in links)
    return (
        f"{remote_devices.total()} of {len(links)}" if has_state else "",
        ", ".join(str(index) for index, link in enumerate(links) if link[0] == 0),
        "; ".join(f"{count} to {device}" for device, count in remote_devices.items()),
        "; ".join(errors) or ("0" if any(link[3] == 0 for link in links) else ""),
    )


def _format_nic(fields: tuple[Any, ...]) -> str:
    name, pci, up, rate, gen, width, gen_max, width_max, error_count, down_count = fields
    phrases = (
        f"{name} at {pci}" if pci else name,
        {0: "down", 1: "up"}.get(up),
        rate > 0 and f"{rate:g} Gbit/s",
        gen > 0 and f"PCIe {gen} x{width} of {gen_max} x{width_max}",
        error_count >= 0 and f"{error_count} errors",
        down_count > 0 and f"link down {down_count} times",
    )
    return ", ".join(filter(None, phrases))
