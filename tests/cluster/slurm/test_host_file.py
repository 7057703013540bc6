"""The recipe of docs/usage.md for a cluster without Slurm, on the test cluster's nodes."""

import os
import re

import pytest
from slurm_cluster import TEST_DIRECTORY

# Replaces ssh: runs a command in a node's namespaces, with the environment of a fresh login.
MOCK_SSH = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
exec nsenter --target "$(pgrep -xf "slurmd -D -N $1")" --net --uts --mount env -i PATH="$PATH" \\
    HOME={directory} BWSURVEY_SIM={directory}/cluster.txt BWSURVEY_SIM_SEES=host sh -c "${{*:2}}"
"""


def test_documented_mpirun_recipe(operator):
    if "Open MPI" not in operator.run(operator.program, "--mpi-version").stdout:
        pytest.skip("the recipe is in Open MPI's syntax")
    page = (TEST_DIRECTORY.parents[2] / "docs/usage.md").read_text()
    (recipe,) = (b for b in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "mpirun" in b)
    (operator.directory / "bwsurvey").symlink_to(operator.program)
    (operator.directory / "ssh").write_text(MOCK_SSH.format(directory=operator.directory))
    (operator.directory / "ssh").chmod(0o755)
    operator.set_faults(n2={1: "width=4"})
    script = recipe.replace("mpirun", "mpirun --allow-run-as-root")
    result = operator.run("bash", "-ec", script, PATH=f"{operator.directory}:{os.environ['PATH']}")
    assert result.returncode == 1, result.stdout + result.stderr
    assert operator.count_measured_gpus("cluster.h5") == {"n1": 4, "n2": 2}
    assert ("n2", "link_width") in operator.get_failures("cluster.h5")
    assert operator.list_nodes("--hostlist", "cluster.h5") == ["n2"]
    assert "net_send" in operator.run(operator.program, "show", "cluster.h5").stdout
