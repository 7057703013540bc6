"""Files that released versions wrote. The Python package must read every sample of each."""

import subprocess
import sys

import numpy as np
import pytest
from surveys import RELEASED, Survey

import bwsurvey_analyze as bw

pytestmark = pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)


def test_the_library_returns_every_sample(path):
    old, table = Survey(path), bw.samples(path)
    for mode in old.modes:
        stored = np.append(old.values(mode), old.data.get(f"{mode}/retest_values", []))
        read = table[table["mode"] == mode]["value"].dropna()
        np.testing.assert_array_equal(np.sort(read), np.sort(stored[np.isfinite(stored)]), mode)
    assert len(bw.findings(path)) == len(old["finding_cause"])


def test_older_findings_get_their_gpus_address(path):
    findings = bw.findings(path).dropna(subset="gpu")
    addresses = dict(bw.gpus(path)[["gpu", "pci"]].to_numpy())
    assert list(findings["pci"]) == [addresses[gpu] for gpu in findings["gpu"]]
    assert findings[["index", "serial", "action"]].isna().all(axis=None)


def test_a_report_names_every_mode(path, tmp_path):
    page = tmp_path / "report.html"
    command = [sys.executable, "-m", "bwsurvey_analyze", "report", path, "-o", page]
    subprocess.run(command, check=True)
    assert all(mode in page.read_text() for mode in Survey(path).modes)
