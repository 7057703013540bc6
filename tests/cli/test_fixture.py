"""Files that released versions wrote. Every later release must read all of each."""

import json
from pathlib import Path

import numpy as np
import pytest
from clusters import get_findings
from surveys import RELEASED, Survey

# Written by bwsurvey-sim 0.2.0. Each baseline-*.h5 fails only against a baseline that it lacks.
VERSION_0_2 = Path(__file__).parents[1] / "fixtures/version-0.2.0"
FIXTURES = [*RELEASED, *sorted(VERSION_0_2.glob("*.h5"))]
# Recomputed by each release.
RECOMPUTED_PREFIXES = ("finding", "not_judged", "peer_group", "gpu_peer_group")
RECOMPUTED_SUFFIXES = ("expected", "reason_text", "/limit", "/group_limit")

for_each_fixture = pytest.mark.parametrize(
    "path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def list_failures(cli, path):
    """(node, cause) of each failure that names a node."""
    return {(f["node"], f["cause"]) for f in get_findings(cli, path) if f["action"]}


@for_each_fixture
def test_show_counts_every_sample(cli, path):
    original = Survey(path)
    document = json.loads(cli("show", path, "--json", "--all").stdout)
    counts = {m["name"]: sum(c.get("samples", 0) for c in m["cells"]) for m in document["modes"]}
    assert counts == {mode: np.isfinite(original.values(mode)).sum() for mode in original.modes}
    stdout = cli("show", path, "--all").stdout
    assert all(mode in stdout for mode in original.modes)


@for_each_fixture
def test_check_reproduces_the_stored_verdict(cli, path):
    original = Survey(path)
    has_passed = original.attrs["complete"] and "fail" not in original["finding_severity"]
    for options in ([], ["--baseline", path]):
        assert cli("check", path, *options).returncode == (0 if has_passed else 1)


@pytest.mark.parametrize("path", sorted(VERSION_0_2.glob("*.h5")), ids=lambda path: path.stem)
def test_each_failure_keeps_its_node_and_cause(cli, tmp_path, path):
    original = Survey(path)
    columns = [original[f"finding_{name}"] for name in ("node", "cause", "action")]
    expected = {(node, cause) for node, cause, action in zip(*columns, strict=True) if action}
    assert list_failures(cli, path) == expected != set()
    (tmp_path / "nodes").write_text("n1")
    assert cli("merge", "-o", "merged.h5", path, "--expect-nodes", "nodes").returncode == 0
    assert list_failures(cli, "merged.h5") == expected


def test_a_rerun_clears_a_migrated_baseline_failure(cli, survey):
    rerun = survey(["n2 h100"], "--profile", "quick", direct=True)
    cli("merge", "-o", "merged.h5", VERSION_0_2 / "baseline-memory.h5", rerun.path)
    assert list_failures(cli, "merged.h5") == {("n1", "missing"), ("n1", "regressed")}


@for_each_fixture
def test_merging_one_file_preserves_every_dataset(cli, tmp_path, path):
    assert cli("merge", "-o", "copy.h5", path).returncode == 0
    original, copy = Survey(path), Survey(tmp_path / "copy.h5")
    assert len(original.data) > 80
    for name, values in original.data.items():
        if name.startswith(RECOMPUTED_PREFIXES) or name.endswith(RECOMPUTED_SUFFIXES):
            continue
        if name.endswith("/reason"):
            assert (copy["reason_text"][copy[name]] == original["reason_text"][values]).all(), name
        elif not name.endswith("_kind") and "/group_" not in name:
            np.testing.assert_array_equal(copy[name], values, err_msg=name)
        else:  # An axis of kinds may have gained entries at its end.
            np.testing.assert_array_equal(copy[name][tuple(map(slice, values.shape))], values)
