"""Survey files with only the core datasets, written with h5py as a site's script would."""

import json

import h5py
import numpy as np

MIB = 1 << 20


def make_samples(rates, phases=1, count=5):
    """Returns a [gpu, phase, size, sample] array whose medians are exactly rates[gpu][size]."""
    factors = np.linspace(0.98, 1.02, count)
    return np.repeat(np.asarray(rates, float)[:, None, :, None] * factors, phases, axis=1)


def make_mode(rates, sizes=(64 * MIB,), phases=("together",), **datasets):
    values = make_samples(rates, len(phases))
    return {"size": list(sizes), "phase": list(phases), "bandwidth": values, **datasets}


def write_survey(path, nodes=("n1", "n1"), modes=None, attrs=None, **overrides):
    """Writes a healthy survey. `overrides` maps HDF5 paths to data, or to None to omit them."""
    count = len(nodes)
    if modes is None:
        modes = {"pinned_h2d": make_mode([[25.0]] * count, phases=("solo", "together"))}
    data = {
        "gpu": [f"GPU-{gpu_index}" for gpu_index in range(count)],
        "gpu_node": list(nodes),
        "gpu_model": ["A100"] * count,
        "gpu_cpu_model": ["EPYC"] * count,
        "gpu_pci": [f"0000:{gpu_index % 256:02x}:00.0" for gpu_index in range(count)],
        "gpu_link_gen": [4] * count,
        "gpu_link_width": [16] * count,
        "gpu_link_gen_max": [4] * count,
        "gpu_link_width_max": [16] * count,
    }
    for name, arrays in modes.items():
        group = name if "/" in name else f"modes/{name}"
        data.update({f"{group}/{key}": value for key, value in arrays.items()})
    with h5py.File(path, "w") as file:
        file.create_group("modes")
        for name, value in {"format_version": 1, **(attrs or {})}.items():
            if value is not None:
                file.attrs[name] = value
        for name, value in {**data, **overrides}.items():
            if callable(value):
                value(file, name)
            elif value is not None:
                file[name] = value
    return path


def run_show(cli, path, *options):
    result = cli("show", path, *options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def run_show_json(cli, path, *options):
    return json.loads(run_show(cli, path, "--json", *options))
