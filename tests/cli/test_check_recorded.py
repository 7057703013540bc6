"""The verdict on real data: recorded runs and published measurements."""

import random
import re
import shutil
import subprocess
import sys

import h5py
import pytest
from conftest import ROOT
from recorded import FAULTS, get_node_severities, read_runs, write_fleet

RUNS = read_runs()
SOAK_PATH = ROOT / "tests/fixtures/recorded/h200-soak.h5"
FIELD_CASES = ROOT.parent / "shared/field-cases"


@pytest.fixture(params=RUNS, ids="-".join)
def runs(request):
    return RUNS[request.param]


def test_healthy_runs_pass_in_a_fleet_and_against_each_other(build, tmp_path, runs):
    program, rng = build / "bwsurvey-sim", random.Random(1)
    for fleet in (runs, rng.sample(runs, 8), rng.sample(runs, 8)):
        severities = get_node_severities(program, write_fleet(tmp_path / "fleet.h5", fleet))
        assert "fail" not in severities.values() and None not in severities
        assert len(severities) <= max(1, len(fleet) // 10)
    by_rate = sorted(runs, key=lambda run: run["modes/pinned_h2d/bandwidth"].mean())
    slowest = write_fleet(tmp_path / "slowest.h5", by_rate[:1])
    fastest = write_fleet(tmp_path / "fastest.h5", by_rate[-1:])
    assert "fail" not in get_node_severities(program, slowest, "--baseline", fastest).values()


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_detected_in_the_fastest_run(build, tmp_path, runs, fault):
    fastest = max(runs, key=lambda run: run["modes/pinned_h2d/bandwidth"].mean())
    others = random.Random(2).sample([run for run in runs if run is not fastest], 7)
    severities = get_node_severities(
        build / "bwsurvey-sim", write_fleet(tmp_path / "f.h5", [fastest, *others], fault)
    )
    assert severities.pop("n0") in FAULTS[fault].accepted_severities
    assert "fail" not in severities.values()


@pytest.mark.parametrize(("ratio", "severity"), [(0.60, "warn"), (0.5, "fail")])
def test_transient_zerocopy_slowdown_warns(build, tmp_path, ratio, severity):
    """On a healthy H200, zero-copy rates fell to 0.60 of their maximum, but DMA rates did not."""
    program, (run, *others) = build / "bwsurvey-sim", RUNS["h200-a", "quick"]
    slowed = {name: run[name] * ratio for name in run if re.search("zerocopy.*bandwidth", name)}
    fleet = write_fleet(tmp_path / "fleet.h5", [run | slowed, *others])
    current = write_fleet(tmp_path / "current.h5", [run | slowed])
    assert get_node_severities(program, fleet)["n0"] == severity
    assert get_node_severities(program, current, "--baseline", write_fleet(fleet, [run])) == {
        "n0": severity
    }


@pytest.mark.parametrize(("ratio", "severities"), [(1, []), (0.92, ["warn"]), (0.8, ["fail"])])
def test_recorded_soak_passes_unless_its_rate_declines(build, tmp_path, ratio, severities):
    path = shutil.copy(SOAK_PATH, tmp_path)
    with h5py.File(path, "r+") as file:
        for name in ("values", "median", "memory_lowest", "arithmetic", "arithmetic_lowest"):
            file[f"sustained/soak/batch_{name}"][60:] *= ratio
    for options in ((), ("--baseline", SOAK_PATH)):
        assert (
            list(get_node_severities(build / "bwsurvey-sim", path, *options).values()) == severities
        )


@pytest.mark.skipif(not FIELD_CASES.is_dir(), reason="there is no ../shared/field-cases")
def test_published_field_cases_get_their_expected_verdicts(build):
    cases = sorted(FIELD_CASES.glob("*.json"))
    command = [sys.executable, FIELD_CASES / "run.py", build / "bwsurvey-sim", *cases]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
