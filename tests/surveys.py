"""Reads a survey file for tests, with h5py and without the analysis package."""

from pathlib import Path

import h5py
import numpy as np

GROUPS = ("modes", "latencies", "numa", "pairs", "network", "sustained")
# Files written by released versions, in a directory for each format. Never regenerate them.
RELEASED = sorted(Path(__file__).parent.glob("fixtures/format-*/*.h5"))


def decode_bytes(value):
    return value.decode() if isinstance(value, bytes) else value


class Survey:
    def __init__(self, path):
        self.data = {}
        self.modes = []
        with h5py.File(path, locking=False) as file:
            self.attrs = {name: decode_bytes(value) for name, value in file.attrs.items()}
            file.visititems(self.load_item)

    def load_item(self, name, item):
        group, _, relative_name = name.partition("/")
        key = relative_name if group in GROUPS or group == "findings" else name
        if not isinstance(item, h5py.Dataset):
            self.modes += [relative_name] if group in GROUPS and relative_name else []
        elif "flag_meanings" in item.attrs:
            names = np.array(decode_bytes(item.attrs["flag_meanings"]).split())
            self.data[key] = names[np.nan_to_num(item[()]).astype(int)]
        else:
            self.data[key] = item.asstr()[()] if item.dtype.kind in "OS" else item[()]

    def __getitem__(self, name):
        """Returns a dataset, such as `gpu_node` or `pinned_h2d/status`, with enums as names."""
        return self.data[name]

    def values(self, mode):
        return self.data.get(f"{mode}/bandwidth", self.data.get(f"{mode}/latency"))

    def medians(self, mode):
        """[gpu, phase or peer], at the largest size."""
        return np.ma.median(np.ma.masked_invalid(self.values(mode)[:, :, -1]), -1).filled(np.nan)

    def reasons(self, mode, gpu):
        return " ".join(self["reason_text"][np.ravel(self[f"{mode}/reason"][gpu])])

    def statuses(self, gpu=slice(None), peers=True):
        modes = [mode for mode in self.modes if peers or not mode.startswith("peer_")]
        return {str(s) for mode in modes for s in np.ravel(self[f"{mode}/status"][gpu])} - {
            "absent"
        }

    def measured_cells(self):
        return sum(int((self[f"{mode}/status"] == "ok").sum()) for mode in self.modes)

    def failures(self):
        """Returns (node, slot or None, cause) for each finding of severity `fail`."""
        slots = dict(zip(self["gpu"], self["gpu_slot"].tolist(), strict=True)) | {"": None}
        columns = [self.data.get(f"finding_{n}", []) for n in ("node", "gpu", "cause", "severity")]
        findings = zip(*columns, strict=True)
        return {
            (node, slots[gpu], cause)
            for node, gpu, cause, severity in findings
            if severity == "fail"
        }

    def has_numbers_only_where_measured(self):
        for mode in self.modes:
            finite, measured = np.isfinite(self.values(mode)), self[f"{mode}/status"] == "ok"
            if not (finite[..., 0] == measured).all() or finite[~measured].any():
                return False
        return True
