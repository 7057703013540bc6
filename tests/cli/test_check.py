"""The verdict against cohorts and theoretical peaks, and the output of check."""

import math
import random
import shutil
import subprocess

import pytest
from clusters import RATES, get_findings, get_verdict, make_cluster, save_cluster
from site_files import MIB


@pytest.fixture
def evaluate(cli, tmp_path):
    return lambda gpus, **options: get_verdict(
        cli, save_cluster(tmp_path / "s.h5", gpus, **options)
    )


def test_narrow_link_in_a_cohort_of_four_is_reported_with_its_cause(cli, tmp_path):
    gpus = make_cluster(1)
    gpus[2].update(link=0.25, link_width=4)
    [finding] = get_findings(cli, save_cluster(tmp_path / "s.h5", gpus))
    assert (finding["node"], finding["gpu"]) == ("n0", "GPU-n0-2")
    assert (finding["severity"], finding["cause"], finding["unit"]) == (
        "fail",
        "link_width",
        "GB/s",
    )
    assert sorted(finding["modes"]) == ["pinned_d2h", "pinned_h2d"]
    assert finding["measured"] == pytest.approx(13.75, rel=0.02)
    assert finding["expected"] == pytest.approx(55, rel=0.02)
    assert "x4" in finding["evidence"]
    assert "reseat" in finding["advice"]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"link": 0.93}, [("warn", "slow")]),
        ({"link": 0.8}, [("fail", "slow")]),
        ({"pinned_h2d": 42}, [("warn", "slow")]),
        ({"pinned_h2d": 33}, [("fail", "slow")]),
        ({"device": 0.945}, [("fail", "slow")]),
        ({"link": 0.98}, []),
        ({"link": 0.5, "link_gen": 4}, [("fail", "link_gen")]),
        (
            {"link": 0.25, "link_gen": 4, "link_width": 8},
            [("fail", "link_gen"), ("fail", "link_width")],
        ),
        ({"link": 0.8, "gpu_remote_memory": 1}, [("fail", "remote_numa")]),
        ({"link": 0.8, "gpu_replays": 900}, [("fail", "replays")]),
        ({"link": 0.5, "device": 0.5, "gpu_other_processes": 1}, [("fail", "busy")]),
        ({"device": 0.8, "gpu_throttle_reasons": 0x20}, [("fail", "throttled")]),
        ({"device": 0.8, "link_width": 8}, [("fail", "slow")]),
        ({"together": 0.75}, [("warn", "contention")]),
        ({"together": 0.5}, [("fail", "contention")]),
        ({"link": 0.6, "noise": 0.25}, [("fail", "unsteady")]),
        ({"noise": 0.25}, [("warn", "unsteady")]),
        ({"gpu_throttle_reasons": 0x40}, [("warn", "throttled")]),
        ({"gpu_throttle_reasons": 0x05}, []),
        ({"gpu_remote_memory": 1}, [("warn", "remote_numa")]),
        ({"link_gen": 1}, []),
        ({"link": 0.8, "link_gen": 1}, [("fail", "slow")]),
        ({"pinned_h2d": math.nan}, [("fail", "unmeasured")]),
    ],
    ids=str,
)
def test_cause_requires_evidence_and_failure_requires_deviation(evaluate, fault, expected):
    gpus = make_cluster(8)
    gpus[5].update(fault)
    assert evaluate(gpus) == [("GPU-n1-1", *finding) for finding in expected]


@pytest.mark.parametrize(("count", "factor"), [(1, 0.5), (2, 0.8), (4, 0.85), (8, 0.9)])
def test_small_cohorts_are_evaluated(evaluate, count, factor):
    gpus = make_cluster(1, count)
    gpus[0]["device"] = factor
    assert evaluate(gpus) == [("GPU-n0-0", "fail", "slow")]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"link": 0.5, "link_width": 8}, "link_width"),
        ({"link": 0.5}, "slow"),
        ({"device": 0.6}, "slow"),
        ({"link": 0.8, "gpu_remote_memory": 1}, "remote_numa"),
    ],
    ids=str,
)
def test_faulty_majority_of_a_cohort_fails(evaluate, fault, cause):
    gpus = make_cluster(3, prefix="bad", **fault) + make_cluster(1)
    assert evaluate(gpus) == [(gpu["uuid"], "fail", cause) for gpu in gpus[:12]]


def test_narrow_slot_warns_only_if_other_nodes_differ(evaluate):
    gpus = make_cluster()
    gpus[3].update(link=0.5, link_width=8, link_width_max=8)
    assert evaluate(gpus[:4]) == []
    assert evaluate(gpus) == [("GPU-n0-3", "warn", "link_width")]
    for gpu in gpus[3::4]:
        gpu.update(link=0.5, link_width=8, link_width_max=8)
    assert evaluate(gpus) == []


def test_each_gpu_model_and_host_type_is_a_separate_cohort(evaluate):
    gen4_fields = {"link_gen": 4, "link_gen_max": 4, "link": 0.47}
    gpus = make_cluster(6) + make_cluster(
        1, prefix="a", model="A100", memory_peak=2039.0, device=0.6, **gen4_fields
    )
    assert evaluate(gpus + make_cluster(1, prefix="amd", cpu_model="EPYC", link=0.88)) == []


def test_each_mode_has_a_separate_reference(evaluate):
    rates = {"zerocopy_h2d": 35, "zerocopy_d2h": 53, "duplex_h2d": 26, "duplex_d2h": 51}
    assert (
        evaluate(make_cluster(), rates={**RATES, **rates, "pageable_h2d": 6, "site_mode": 2}) == []
    )


@pytest.mark.parametrize("nodes", [1, 2, 3, 10])
def test_shared_uplink_has_no_finding(evaluate, nodes):
    gpus = make_cluster(nodes, 5)
    for gpu in gpus[0::5] + gpus[1::5]:
        gpu["together"] = 0.5
    assert evaluate(gpus + make_cluster(8, 2, prefix="pair")) == []


def test_slot_slower_on_every_node_is_compared_with_its_slot_cohort(evaluate):
    gpus = make_cluster(10)
    for gpu in gpus[3::4]:
        gpu["link"] = 0.9
    gpus[7]["link"] = 0.83
    assert evaluate(gpus) == [("GPU-n1-3", "warn", "slow")]


@pytest.mark.parametrize("model", ["NVIDIA GH200", "A new superchip"])
def test_pcie_limit_does_not_apply_to_other_host_links(evaluate, model):
    gpus = make_cluster(6, 1, model=model, link=6.5, link_gen=4, link_width=1)
    gpus[1]["link"] = 5
    assert evaluate(gpus) == [("GPU-n1-0", "fail", "slow")]


def test_mig_instances_are_a_separate_cohort_with_a_shared_link(evaluate):
    mig_fields = {"gpu_mig_profile": "1g.10gb", "device": 0.12, "link": 0.5, "together": 0.14}
    assert evaluate(make_cluster() + make_cluster(1, 7, prefix="mig", **mig_fields)) == []


@pytest.mark.parametrize(("size", "factor"), [(16 * MIB, 1.17), (16 * MIB, 0.4), (4096, 0.001)])
def test_small_and_cached_sizes_are_not_compared_with_theoretical_peak(evaluate, size, factor):
    assert evaluate(make_cluster(1, device=factor), rates={"device_write": 3280}, size=size) == []


def test_uncached_pinned_memory_warns(evaluate):
    rates = {"host_copy_from_pinned": 11, "host_copy_pageable": 11}
    uncached_gpus = make_cluster(1, 1, prefix="odd", host_copy_from_pinned=2.2)
    assert evaluate(uncached_gpus, rates=rates) == [("GPU-odd0-0", "warn", "uncached")]
    assert evaluate(uncached_gpus + make_cluster(8, 1), rates=rates) == [
        ("GPU-odd0-0", "warn", "uncached")
    ]


def test_incomplete_survey_and_missing_gpu_fail(cli, evaluate, tmp_path):
    assert evaluate(make_cluster(), complete=0) == [("", "fail", "unmeasured")]
    assert cli("check", "s.h5", "--hostlist").stdout == ""
    gpus = make_cluster(1)
    gpus[3].update(uuid="", link=math.nan, device=math.nan)
    assert evaluate(gpus) == [("n0", "fail", "missing")]


def test_findings_of_one_node_are_grouped_in_terminal_output(cli, evaluate):
    assert len(evaluate(make_cluster(8) + make_cluster(1, prefix="bad", link=0.7))) == 4
    lines = cli("check", "s.h5").stdout.splitlines()
    assert [line for line in lines if line.startswith("fail")] == ["fail  slow  bad0, all 4 GPUs"]
    brief_result = cli("check", "s.h5", "--brief")
    assert brief_result.stdout == lines[-1] + "\n"
    assert (
        lines[-1] == "FAIL: 4 slow on bad0; 36 GPUs on 9 nodes checked; not judged: "
        "health counters, GPU links, network"
    )
    assert brief_result.returncode == 1


def test_finding_list_is_truncated_without_all_option(cli, evaluate):
    evaluate(make_cluster(30, 1, link=0.3) + make_cluster(1, 1, prefix="fine"))
    assert "and 10 more" in cli("check", "s.h5").stdout
    assert cli("check", "s.h5", "--all").stdout.count("fail  slow") == 30


def run_hostlist_check(cli, tmp_path, names):
    gpus = [{**make_cluster(1, 1)[0], "node": name, "uuid": name, "link": 0.3} for name in names]
    return cli(
        "check",
        save_cluster(tmp_path / "s.h5", gpus + make_cluster(1, prefix="fine")),
        "--hostlist",
    )


def test_hostlist_compresses_ranges_and_rejects_brackets(cli, tmp_path):
    result = run_hostlist_check(
        cli, tmp_path, ["g10", "g9", "g8", "h01", "h02", "h04", "login", "r1n1"]
    )
    assert (result.returncode, result.stdout) == (1, "g[8-10],h[01-02,04],login,r1n1\n")
    result = run_hostlist_check(cli, tmp_path, ["n[1-9]"])
    assert (result.returncode, result.stdout) == (2, "")
    assert "n[1-9]" in result.stderr


@pytest.mark.skipif(not shutil.which("scontrol"), reason="needs Slurm's scontrol")
def test_hostlist_round_trips_through_scontrol(cli, tmp_path):
    rng = random.Random(5)
    prefixes = ["n", "n0", "gpu-", "r1n", "r10n", "a.b"]
    names = {f"{rng.choice(prefixes)}{rng.randrange(112):0{rng.randrange(4)}}" for _ in range(900)}
    names |= {"n", "12", "13", "n1.site", "n12345678901234567890"}
    config = tmp_path / "slurm.conf"
    config.write_text("ClusterName=test\nSlurmctldHost=localhost\n")
    hostlist = run_hostlist_check(cli, tmp_path, sorted(names)).stdout.strip()
    command = [shutil.which("scontrol"), "show", "hostnames", hostlist]
    expanded = subprocess.check_output(command, env={"SLURM_CONF": str(config)}, text=True)
    assert sorted(expanded.split()) == sorted(names)


def test_control_characters_in_node_names_are_sanitized(cli, tmp_path):
    gpus = make_cluster(1, 1, prefix='%s"\x1b[2J\n', device=0.3)
    [finding] = get_findings(cli, save_cluster(tmp_path / "s.h5", gpus))
    assert finding["node"] == '%s"?[2J?0'
    assert cli("check", "s.h5", "--brief").stdout.count("\n") == 1
