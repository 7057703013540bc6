"""The NUMA modes, on simulated hosts and on this machine's own memory."""

import json

import h5py
import numpy as np
import pytest
from surveys import Survey

NUMA = ("--modes", "numa_*")


def describe_host(name, keywords="", gpus=2):
    return [f"{name} h100 {keywords}", *[f"{name} h100"] * (gpus - 1)]


def get_findings(cli, path, *options):
    verdict = json.loads(cli("check", path, "--json", *options).stdout)
    return {(f["node"], f["severity"], f["cause"]): f for f in verdict["findings"]}


def test_every_gpu_and_numa_node_is_measured_and_remote_rates_pass(survey, cli):
    run = survey(describe_host("a", "numa_nodes=4", 8), *NUMA, direct=True)
    file = Survey(run.path)
    assert run.returncode == 0 and not get_findings(cli, run.path), run.stdout
    assert (file["numa_h2d/numa_node"] == range(4)).all()
    assert (file["numa_d2h/pages_node"][..., 0] == range(4)).all()
    assert list(file["numa_h2d/distance"][5, :, 0]) == [
        *["other_socket"] * 2,
        "near",
        "same_socket",
    ]
    rates = file.medians("numa_h2d")
    assert rates[5, 0] == pytest.approx(0.75 * rates[5, 2], rel=0.02)
    assert np.isfinite(file.medians("numa_memory")).sum(axis=1).tolist() == [4, *[0] * 7]
    assert "other socket" in run.stdout and "Bind " in run.stdout
    # These modes bind their buffers, so the default NUMA node stays unknown.
    assert (file["gpu_numa_memory"] == -1).all()


def test_slow_socket_link_and_missing_dimm_are_host_findings(survey, cli):
    faults = ["", "", "", "socket_link=0.5", "socket_link=0.75", "dimm=1", "width=8"]
    lines = [
        line
        for i, keywords in enumerate(faults)
        for line in describe_host(f"n{i}", f"numa_nodes=2 {keywords}")
    ]
    run = survey(lines, *NUMA)
    findings = get_findings(cli, run.path)
    assert findings.keys() == {
        ("n3", "fail", "socket_link"),
        ("n4", "warn", "socket_link"),
        ("n5", "fail", "host_memory"),
        ("n6", "warn", "link_width"),
    }
    memory_finding = findings["n5", "fail", "host_memory"]
    assert memory_finding["gpu"] is None and memory_finding["action"] == "drain"
    for phrase in ("NUMA node 1", "second measurement", "896 GiB of memory, not 1024"):
        assert phrase in memory_finding["evidence"]
    assert cli("check", run.path, "--hostlist").stdout == "n[3,5]\n"


def test_hosts_configured_with_less_memory_pass(survey, cli):
    faults = ["dimm=1", *[""] * 8]
    run = survey([f"n{i} h100 numa_nodes=2 {keywords}" for i, keywords in enumerate(faults)], *NUMA)
    with h5py.File(run.path, "r+") as file:
        file["numa/numa_memory/numa_bytes"][6:] *= 0.5
        file["numa/numa_memory/bandwidth"][6:] *= 0.9
    assert get_findings(cli, run.path).keys() == {("n0", "fail", "host_memory")}


def test_missing_dimm_is_not_reported_as_contention(survey, cli):
    lines = [
        *describe_host("a", "dimm=0", 8),
        *describe_host("b", "numa_nodes=2", 8),
        *describe_host("c", "numa_nodes=2", 8),
    ]
    lines = [line.replace("h100", "a100") for line in lines]
    run = survey(lines, "--modes", "numa_memory,pinned_h2d")
    together = Survey(run.path).medians("pinned_h2d")[:, 1]
    assert together[0] < 0.65 * together[8]
    assert get_findings(cli, run.path).keys() == {("a", "fail", "host_memory")}


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ("dimm=0", {("a", "fail", "host_memory")}),
        ("dimm=0 vm", set()),
        ("socket_link=0.4", {("a", "warn", "socket_link")}),
    ],
)
def test_host_without_a_cohort(survey, cli, keywords, expected):
    assert (
        get_findings(cli, survey(describe_host("a", keywords, 1), *NUMA, direct=True).path).keys()
        == expected
    )


def test_a_baseline_shows_a_slow_link_until_it_recovers(survey, cli):
    def run(name, keywords):
        return survey(
            describe_host("a", f"numa_nodes=2 {keywords}"), *NUMA, direct=True, output=name
        ).path

    healthy_path, slow = run("good.h5", ""), run("slow.h5", "socket_link=0.6")
    assert not get_findings(cli, slow)
    cli("merge", "-o", "failed.h5", slow, "--baseline", healthy_path)
    assert get_findings(cli, "failed.h5")["a", "fail", "socket_link"]["basis"] == "baseline"
    cli("merge", "-o", "again.h5", "failed.h5", run("later.h5", ""))
    assert not get_findings(cli, "again.h5")


def test_measurement_with_pages_on_another_numa_node_is_skipped(survey, cli, tmp_path):
    full_node_run = survey(describe_host("a", "numa_nodes=4 numa_full=1"), *NUMA, direct=True)
    file = Survey(full_node_run.path)
    assert (
        full_node_run.returncode == 0
        and "not judged: " in full_node_run.stdout
        and "NUMA nodes" in full_node_run.stdout
    )
    for mode in ("numa_h2d", "numa_d2h", "numa_memory"):
        assert list(file[f"{mode}/status"][0, :, 0]) == ["ok", "skipped", "ok", "ok"]
        assert list(file[f"{mode}/pages_node"][0, :, 0]) == [0, 2, 2, 3]
    assert file.has_numbers_only_where_measured()

    # A later job with fewer allowed NUMA nodes replaces only their results, matched by number.
    denied = survey(
        describe_host("a", "numa_nodes=4 numa_denied=0 slow=0.9"), *NUMA, direct=True, output="2.h5"
    )
    assert list(Survey(denied.path)["numa_h2d/numa_node"][0]) == [1, 2, 3]
    cli("merge", "-o", "both.h5", full_node_run.path, denied.path)
    merged = Survey(tmp_path / "both.h5")
    assert (
        list(merged["numa_h2d/numa_node"][0])
        == list(merged["numa_h2d/pages_node"][0, :, 0])
        == [0, 1, 2, 3]
    )
    assert merged.medians("numa_h2d")[0, 0] == file.medians("numa_h2d")[0, 0]
    assert merged.medians("numa_h2d")[0, 3] < 0.95 * file.medians("numa_h2d")[0, 3]


def test_corruption_is_detected(survey):
    file = Survey(survey(["a h100 corrupt=numa_*"], *NUMA, direct=True).path)
    assert file.statuses() == {"corrupt"}


def test_real_host_memory(survey, build):
    if not (build / "bwsurvey").exists():
        pytest.skip("built without CUDA")
    options = ("--modes", "numa_memory", "--sizes", "4099,1M")
    file = Survey(survey([], *options, program="bwsurvey", direct=True).path)
    measured = file["numa_memory/status"] == "ok"
    assert file.statuses() <= {"ok", "skipped"} and measured.any()
    nodes = np.broadcast_to(file["numa_memory/numa_node"][..., None], measured.shape)
    assert (file["numa_memory/pages_node"] == nodes)[measured].all()
