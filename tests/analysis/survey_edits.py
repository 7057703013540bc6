"""Edits of open survey files, for the analysis tests."""

from fnmatch import fnmatchcase

import h5py
import numpy as np


def scale_rates(file, mode_pattern, gpus, factor):
    """Multiplies the samples and quantiles of the GPU indices `gpus` in the matching modes.

    One factor for all GPUs also scales the nodes' quantiles.
    """
    for name, group in file["modes"].items():
        if fnmatchcase(name, mode_pattern):
            for dataset in ("bandwidth", "quantiles"):
                values = group[dataset][:]
                values[gpus] *= factor
                group[dataset][:] = values
            if np.isscalar(factor) and values[gpus].size == values.size:
                group["node_quantiles"][:] *= factor


def write_findings(file, gpus, cause, mode):
    """Replaces the findings by a failure of each (node, UUID) in `gpus`."""
    fields = {"severity": "fail", "cause": cause, "modes": mode, "action": "drain"}
    fields |= dict.fromkeys(("peer", "evidence", "advice"), "")
    columns = {name: [value] * len(gpus) for name, value in fields.items()}
    columns |= {"node": [node for node, _ in gpus], "gpu": [uuid for _, uuid in gpus]}
    del file["findings"]
    for name, values in columns.items():
        file[f"findings/finding_{name}"] = np.array(values, h5py.string_dtype())
