"""Soaks on the simulator's modelled clock."""

import json
import os
import re
import signal

import numpy as np
import pytest
from processes import find_pid, list_job_processes, wait_until
from surveys import Survey

SOAK_ONLY = ("--modes", "soak")


def get_findings(cli, path, *options):
    """Returns the findings by node and GPU number, without those on differing configurations."""
    verdict = json.loads(cli("check", path, "--json", *options).stdout)
    entries = [finding for finding in verdict["findings"] if finding["cause"] != "mismatch"]
    findings = {(f["node"], f["index"]): f for f in entries}
    assert len(findings) == len(entries), entries
    return findings


def get_verdicts(findings):
    return {key: (f["severity"], f["cause"]) for key, f in findings.items()}


def get_batches(file, gpu_index, name="values"):
    return np.ravel(file[f"soak/batch_{name}"])[file["soak/batch_gpu"] == gpu_index]


def count_saved_batches(path):
    return len(Survey(path).data.get("soak/batch_gpu", [])) if path.exists() else 0


def test_a_healthy_soak_passes_and_keeps_its_series(survey, cli):
    run = survey(["a h100", "a h100", "b a100 nonvml"], "--profile", "soak")
    assert run.returncode == 0 and not get_findings(cli, run.path), run.stdout
    assert "Soak of 10 min" in run.stdout and len(run.stdout.splitlines()) < 20
    file = Survey(run.path)
    assert "pinned_h2d" in file.modes and file.statuses() == {"ok"}
    elapsed, length = get_batches(file, 0, "elapsed"), get_batches(file, 0, "length")
    assert len(elapsed) == 300 and elapsed[1:] == pytest.approx((elapsed + length)[:-1])
    assert length.sum() == pytest.approx(600, abs=1)
    assert np.diff(get_batches(file, 0, "start_time")) == pytest.approx(length[:-1], abs=0.01)
    assert get_batches(file, 0, "temperature")[-1] > get_batches(file, 0, "temperature")[0] + 20
    for name in ("memory_temperature", "sm_mhz", "power", "arithmetic", "h2d", "d2h"):
        mean = np.average(get_batches(file, 1, name), weights=length)
        assert file[f"soak/{name}"][1, 0, 0] == pytest.approx(mean, rel=0.06), name
    # The soak's power cap must not be recorded as evidence for the short measurements.
    assert not file["gpu_throttle_reasons"][0]
    assert "slowest second" in cli("show", run.path).stdout
    soak_json = json.loads(cli("show", run.path, "--json", "--all").stdout)["modes"][-1]["soaks"]
    assert [len(gpu["batches"]) for gpu in soak_json] == [300] * 3


def test_each_type_of_drop_is_reported_with_its_time_and_cause(survey, cli):
    faults = {
        "": None,
        "link_dip=0.75 lasts=60": None,
        "link_dip=0.7 lasts=600": None,
        "fade=0.8": ("fail", "throttled"),
        "fade=0.9 at=60": ("fail", "throttled"),
        "fade=0.98": ("warn", "throttled"),
        "fade=0.75 signless": ("fail", "fade"),
        "cap=0.75": ("fail", "throttled"),
        "dip=0.5 at=450": ("fail", "throttled"),
        "dip=0.5 lasts=1 signless": ("warn", "dip"),
        "dip=0.5 at=30 lasts=400 signless": ("fail", "dip"),
        "link_dip=0.3 at=30 lasts=400": ("fail", "dip"),
        "dip=0.7 lasts=40 signless": ("fail", "dip"),
        "link_dip=0.3": ("warn", "dip"),
        "link_dip=0.5 lasts=600": ("fail", "fade"),
        "watts=400": ("warn", "throttled"),
        "slow=0.7@soak": ("fail", "slow"),
    }
    lines = [f"n{i} h100 {keywords}" for i, keywords in enumerate(faults)]
    run = survey([*lines, *["m h100"] * 3], *SOAK_ONLY)
    findings = get_findings(cli, run.path)
    assert get_verdicts(findings) == {(f"n{i}", 0): v for i, v in enumerate(faults.values()) if v}
    evidence = {
        keywords: findings[f"n{i}", 0]["evidence"]
        for i, (keywords, v) in enumerate(faults.items())
        if v
    }
    for keywords, phrases in {
        "fade=0.8": ["its own start", "from 5 min", "thermal slowdown", "90 C"],
        "cap=0.75": ["power cap"],
        "dip=0.5 at=450": ["dipped 7 min", "power brake"],
        "fade=0.75 signless": ["nothing that explains"],
        "watts=400": ["400 W, not 700"],
        "link_dip=0.3 at=30 lasts=400": ["expected 55", "about 6 min"],
    }.items():
        assert all(phrase in evidence[keywords] for phrase in phrases), evidence[keywords]


@pytest.mark.parametrize("gpus", [1, 4])
def test_power_cap_common_to_all_gpus_passes(survey, cli, gpus):
    run = survey(["a h100 cap=0.7"] * gpus, *SOAK_ONLY, "--duration", "2 min", direct=True)
    assert get_batches(Survey(run.path), 0, "arithmetic")[-1] < 400
    assert run.returncode == 0 and not get_findings(cli, run.path)


def test_thermal_throttling_fails_one_gpu_and_is_one_finding_for_a_fleet(survey, cli):
    single_gpu = survey(["a h100 fade=0.8 nonvml"], *SOAK_ONLY, "--duration", 30, direct=True)
    assert get_verdicts(get_findings(cli, single_gpu.path)) == {("a", 0): ("warn", "fade")}
    single_gpu = survey(
        ["a h100 fade=0.8"], *SOAK_ONLY, "--duration", 30, direct=True, output="2.h5"
    )
    assert get_verdicts(get_findings(cli, single_gpu.path)) == {("a", 0): ("fail", "throttled")}
    fleet = survey([f"{node} h100 fade=0.8" for node in "abc"], *SOAK_ONLY, output="3.h5")
    assert get_verdicts(get_findings(cli, fleet.path)) == {(None, None): ("fail", "throttled")}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        # A slow majority does not set the reference.
        (["a h100 cap=0.7"] * 5 + ["a h100"], {("a", i): ("fail", "throttled") for i in range(5)}),
        # A GPU that stopped before it warmed up does not set the reference.
        (
            ["a h100 cap=0.7"] * 2 + ["a h100 cap=0.7 crash=soak at=9"],
            {("a", 2): ("fail", "crashed")},
        ),
        # Neither does one with a higher power limit.
        (["a h100", "a h100 cap=0.7 watts=400"], {("a", 1): ("warn", "throttled")}),
        # Time at the power cap is not added to the duration of a short dip.
        (["a h100 cap=0.7 dip=0.5 signless lasts=1 at=45"], {("a", 0): ("warn", "dip")}),
        # A slot that is slow on every node is slow by design.
        ([f"{node} h100 {keywords}" for node in "abc" for keywords in ("", "slow=0.7@soak")], {}),
        # A fleet-wide loss does not hide one GPU with a much larger loss.
        (
            ["a h100 fade=0.9", "b h100 fade=0.9", "c h100 fade=0.4"],
            {(None, None): ("fail", "throttled"), ("c", 0): ("fail", "throttled")},
        ),
    ],
)
def test_reference_selection(survey, cli, lines, expected):
    run = survey(lines, *SOAK_ONLY, "--duration", 60, direct=lines[-1].startswith("a"))
    assert get_verdicts(get_findings(cli, run.path)) == expected


def test_dip_within_a_long_batch_is_graded_by_its_duration(survey, cli):
    lines = [f"a h100 dip=0.5 signless at=20000 lasts={seconds}" for seconds in (1, 60)]
    findings = get_findings(cli, survey(lines, *SOAK_ONLY, "--duration", "6h", direct=True).path)
    assert get_verdicts(findings) == {("a", 0): ("warn", "dip"), ("a", 1): ("fail", "dip")}
    assert re.search(r"lasted about (5\d s|1 min)", findings["a", 1]["evidence"])


def test_24_hour_soak_has_bounded_size_and_keeps_short_faults(survey, cli):
    lines = ["a h100 dip=0.5 lasts=1 at=80000", "a h100 corrupt=soak lasts=1 at=7200"]
    run = survey(lines, *SOAK_ONLY, "--duration", "24h", direct=True)
    findings, file = get_findings(cli, run.path), Survey(run.path)
    assert run.path.stat().st_size < 400_000 and len(get_batches(file, 0)) == 300
    assert get_verdicts(findings) == {
        ("a", 0): ("fail", "throttled"),
        ("a", 1): ("fail", "corrupt"),
    }
    assert "22 h 13 min into" in findings["a", 0]["evidence"]
    assert "2 h into the soak" in findings["a", 1]["evidence"]
    assert get_batches(file, 1, "length").sum() == pytest.approx(7200, abs=3)


def test_fault_ends_only_that_gpus_soak(survey, cli):
    faults = {
        "hang=soak": "hung",
        "crash=soak": "crashed",
        "fatal=soak": "error",
        "miscompute": "corrupt",
        "xid=79@soak": "xid",
    }
    lines = ["a h100", *(f"a h100 {fault} at=40" for fault in faults)]
    run = survey(lines, *SOAK_ONLY, "--duration", 100, "--timeout", 2, direct=True)
    findings, file = get_findings(cli, run.path), Survey(run.path)
    assert get_verdicts(findings) == {
        ("a", i): ("fail", c) for i, c in enumerate(faults.values(), 1)
    }
    assert [round(len(get_batches(file, gpu_index)), -1) for gpu_index in range(6)] == [
        100,
        40,
        40,
        40,
        40,
        100,
    ]
    assert all(
        " s into the soak" in findings["a", gpu_index]["evidence"] for gpu_index in range(1, 5)
    )


def test_interrupted_soak_keeps_its_batches(launch, survey, cli, tmp_path):
    lines = ["a h100", "b h100 fade=0.5 at=10", "b h100 ecc"]
    job = launch(lines, *SOAK_ONLY, "--duration", "24h", env={"BWSURVEY_SIM_PACE": "0.01"})
    assert wait_until(lambda: count_saved_batches(job.path) > 40, 60)
    initial_count = count_saved_batches(job.path)
    os.kill(find_pid(tmp_path, 0), signal.SIGINT)
    job.communicate(timeout=60)
    assert wait_until(lambda: not list_job_processes(tmp_path), 10)
    assert count_saved_batches(job.path) >= initial_count and job.returncode != 0
    assert get_verdicts(get_findings(cli, job.path)) == {
        (None, None): ("fail", "unmeasured"),
        ("b", 0): ("fail", "throttled"),
        ("b", 1): ("fail", "ecc"),
    }
    assert "Soak of" in cli("show", job.path).stdout


def test_merge_and_a_baseline(survey, cli, tmp_path):
    def run_soak(name, line, seconds):
        return survey([line], *SOAK_ONLY, "--duration", seconds, output=name, direct=True).path

    healthy_soak, fading_soak = (
        run_soak("good.h5", "a h100", 60),
        run_soak("hot.h5", "b h100 fade=0.7", 40),
    )
    assert cli("merge", "-o", "both.h5", healthy_soak, fading_soak).returncode == 0
    merged = Survey(tmp_path / "both.h5")
    assert [len(get_batches(merged, gpu_index)) for gpu_index in range(2)] == [60, 40]
    assert get_verdicts(get_findings(cli, "both.h5")) == {("b", 0): ("fail", "throttled")}
    cli("merge", "-o", "mended.h5", "both.h5", run_soak("cool.h5", "b h100", 50))
    assert (
        not get_findings(cli, "mended.h5")
        and len(get_batches(Survey(tmp_path / "mended.h5"), 1)) == 50
    )

    slow = run_soak("slow.h5", "a h100 slow=0.7", 60)
    assert not get_findings(cli, slow)
    assert get_findings(cli, slow, "--baseline", healthy_soak)["a", 0]["basis"] == "baseline"
    cli("merge", "-o", "failed.h5", slow, "--baseline", healthy_soak)
    assert get_findings(cli, "failed.h5")["a", 0]["severity"] == "fail"
    cli("merge", "-o", "again.h5", "failed.h5", run_soak("later.h5", "a h100", 60))
    assert not get_findings(cli, "again.h5")


def test_a_later_run_without_a_soak_changes_none_of_its_findings(survey, cli):
    faults = ["", "", "fade=0.8", "miscompute at=9", "xid=79@soak at=9", "watts=300", "busy"]
    soaked = survey(
        [f"a h100 {keywords}" for keywords in faults], *SOAK_ONLY, "--duration=30", direct=True
    )
    later_run = survey(["a h100"] * 7, "--modes=pinned_h2d", direct=True, output="later.h5")
    cli("merge", "-o", "both.h5", soaked.path, later_run.path)
    initial_count = get_verdicts(get_findings(cli, soaked.path))
    assert len(initial_count) == 5 and get_verdicts(get_findings(cli, "both.h5")) == initial_count


def test_only_its_profile_or_its_name_starts_a_soak(cli):
    def seconds(*options):
        return [int(line.split()[1]) for line in cli("estimate", *options).stdout.splitlines()]

    assert seconds("--modes", "all")[0] < 60 and seconds("--modes", "*,s*")[0] < 60
    assert 600 < seconds("--profile", "SOAK")[0] < 610
    run, limit = seconds("--profile", "soak", "--duration", "24 h", "--node-gpus", 8)
    assert 86400 < run < limit < 90000
    rejected = cli("estimate", "--duration", "1h")
    assert rejected.returncode == 2 and "--profile soak" in rejected.stderr
