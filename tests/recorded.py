"""Fleets made of recorded surveys of healthy GPUs, with each run as a separate node.

fixtures/recorded has an archive for each host: consecutive runs of the default and quick profiles.
"""

import io
import json
import subprocess
import tarfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

ARCHIVES = sorted(Path(__file__).parent.glob("fixtures/recorded/*.tar.xz"))
COPIED_DATASETS = ("bandwidth", "latency", "status", "cache_resident")
AXIS_DATASETS = ("size", "phase")


def crosses_host_link(mode):
    return not mode.startswith(("device_", "host_", "launch_", "numa_memory"))


class Fault(NamedTuple):
    affects_mode: Callable[[str], bool]
    rate_ratio: float
    accepted_severities: set[str]


FAULTS = {
    "memory 5% slower": Fault(lambda mode: mode.startswith("device_"), 0.95, {"fail"}),
    "link 25% slower": Fault(crosses_host_link, 0.75, {"fail"}),
    "uploads 40% slower": Fault(lambda mode: mode.endswith("_h2d"), 0.6, {"fail"}),
    "downloads 40% slower": Fault(lambda mode: mode.endswith("_d2h"), 0.6, {"fail"}),
    "link 15% slower": Fault(crosses_host_link, 0.85, {"fail", "warn"}),
}


def read_dataset(group, name):
    """Like group[name][()], through h5py's low-level API, which has less overhead per dataset."""
    dataset = h5py.h5d.open(group.id, name.encode())
    values = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def read_run(data):
    """Returns the datasets of the HDF5 image `data` by path. The GPU axis has length 1."""
    with h5py.File(io.BytesIO(data)) as file:
        run = {name: read_dataset(file, name) for name in file if name.startswith(("gpu_", "hop_"))}
        for section in {"modes", "latencies"} & set(file):
            for mode, group in file[section].items():
                names = sorted({*COPIED_DATASETS, *AXIS_DATASETS}.intersection(group))
                run |= {f"{section}/{mode}/{name}": read_dataset(group, name) for name in names}
    return run


def read_runs(archives=ARCHIVES):
    """Returns the lists of runs in `archives`, keyed by (host, profile)."""
    runs = defaultdict(list)
    for archive in archives:
        # A stream decompresses the archive once; seeking backwards would restart it.
        with tarfile.open(archive, "r|xz") as tar:
            images = {m.name: tar.extractfile(m).read() for m in tar if m.name.endswith(".h5")}
        for name, image in sorted(images.items()):
            key = archive.name.split(".")[0], Path(name).name.split("-")[0]
            runs[key].append(read_run(image))
    return dict(runs)


def write_fleet(path, runs, fault=None):
    """Writes a survey in which node i has runs[i], with FAULTS[fault] injected into node 0."""
    with h5py.File(path, "w") as file:
        file.attrs["format_version"] = 1
        file["gpu"] = [f"GPU-{i}" for i in range(len(runs))]
        file["gpu_node"] = [f"n{i}" for i in range(len(runs))]
        for name in set.intersection(*map(set, runs)) - {"gpu_node"}:
            is_axis = name.split("/")[-1] in AXIS_DATASETS
            file[name] = runs[0][name] if is_axis else np.concatenate([run[name] for run in runs])
    return inject_fault(path, fault) if fault else path


def inject_fault(path, fault):
    """Applies FAULTS[fault] to node 0 of the survey at `path`, in place. Returns `path`."""
    with h5py.File(path, "r+") as file:
        for mode in filter(FAULTS[fault].affects_mode, file["modes"]):
            file[f"modes/{mode}/bandwidth"][0] *= FAULTS[fault].rate_ratio
    return path


def get_node_severities(program, path, *options):
    """Runs check and returns each node's highest severity. Fleet-wide findings have key None."""
    result = subprocess.run(
        [program, "check", "--json", path, *options], capture_output=True, check=False
    )
    assert result.returncode in (0, 1), result.stderr
    return {f["node"]: f["severity"] for f in reversed(json.loads(result.stdout)["findings"])}
