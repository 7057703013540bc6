"""Surveys of small clusters, with only the core datasets and seeded noise."""

import json

import numpy as np
from site_files import MIB, write_survey

H100 = {"model": "NVIDIA H100", "cpu_model": "Xeon", "link_gen": 5, "link_gen_max": 5}
DEFAULTS = {**H100, "link_width": 16, "link_width_max": 16, "memory_peak": 3352.0}
RATES = {"pinned_h2d": 55.0, "pinned_d2h": 55.0, "device_write": 3280.0}


def make_cluster(node_count=4, gpus_per_node=4, prefix="n", **fields):
    """Returns a dictionary for each GPU, with `fields` as overrides.

    The keys `link`, `together` and `device` scale rates, and a mode's name sets its rate in GB/s.
    """
    return [
        {
            **DEFAULTS,
            "node": f"{prefix}{node}",
            "uuid": f"GPU-{prefix}{node}-{slot}",
            "pci": f"0000:{0x10 + slot:02x}:00.0",
            **fields,
        }
        for node in range(node_count)
        for slot in range(gpus_per_node)
    ]


def save_cluster(
    path, gpus, rates=None, seed=0, spread=0.004, noise=0.003, size=None, count=30, **attrs
):
    """Writes a survey of `gpus` to `path`, and returns `path`.

    `spread` is the relative standard deviation between GPUs, and `noise` that between samples.
    """
    rng = np.random.default_rng(seed)
    modes = {}
    for name, rate in (rates or RATES).items():
        component = name.split("_")[0] if name.startswith(("device", "host")) else "link"
        phases = ["solo", "together"] if component == "link" else ["together"]
        values = np.empty((len(gpus), len(phases), 1, count))
        for gpu_index, gpu in enumerate(gpus):
            mean_rate = gpu.get(name, rate) * gpu.get(component, 1) * (1 + spread * rng.normal())
            sample_noise = gpu.get("noise", noise) if component == "link" else noise
            values[gpu_index] = mean_rate * (1 + sample_noise * rng.normal(size=values.shape[1:]))
            values[gpu_index, -1] *= gpu.get("together", 1) if component == "link" else 1
        default_size = 64 * MIB if component == "link" else 4096 * MIB
        modes[name] = {"size": [size or default_size], "phase": phases, "bandwidth": values}
    columns = {f"gpu_{key}": [gpu[key] for gpu in gpus] for key in [*DEFAULTS, "pci"]}
    for key in {key for gpu in gpus for key in gpu if key.startswith("gpu_")}:
        empty_value = next(type(gpu[key])() for gpu in gpus if key in gpu)
        columns[key] = [gpu.get(key, empty_value) for gpu in gpus]
    node_names = [gpu["node"] for gpu in gpus]
    return write_survey(
        path, node_names, modes, attrs, gpu=[gpu["uuid"] for gpu in gpus], **columns
    )


def get_findings(cli, path, *options):
    """Runs check on `path`, asserts that its exit status agrees, and returns the findings."""
    result = cli("check", path, "--json", *options)
    assert result.stderr == ""
    reported = json.loads(result.stdout)["findings"]
    assert result.returncode == any(finding["severity"] == "fail" for finding in reported)
    return reported


def get_verdict(cli, path, *options):
    """Returns the sorted (GPU or node, severity, cause) tuples of the findings."""
    reported = get_findings(cli, path, *options)
    return sorted((f["gpu"] or f["node"] or "", f["severity"], f["cause"]) for f in reported)
