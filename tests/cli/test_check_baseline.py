"""The verdict against a baseline survey."""

import math

import numpy as np
import pytest
from clusters import RATES, get_findings, get_verdict, make_cluster, save_cluster


@pytest.fixture
def compare_with_baseline(cli, tmp_path):
    def get_verdict_tuples(current, baseline, **options):
        save_cluster(tmp_path / "baseline.h5", baseline, seed=1, **options)
        return get_verdict(
            cli,
            save_cluster(tmp_path / "current.h5", current, **options),
            "--baseline",
            "baseline.h5",
        )

    return get_verdict_tuples


@pytest.mark.parametrize(("factor", "severity"), [(0.92, "warn"), (0.6, "fail")])
def test_fleet_wide_regression_gives_one_finding(cli, compare_with_baseline, factor, severity):
    gpus = make_cluster(8, link=factor, link_gen=0, link_gen_max=0, gpu_driver="590.1")
    baseline = make_cluster(8, link_gen=0, link_gen_max=0, gpu_driver="580.2")
    assert compare_with_baseline(gpus, baseline) == [("", severity, "regressed")]
    assert get_verdict(cli, "current.h5") == []
    finding = get_findings(cli, "current.h5", "--baseline", "baseline.h5")[0]
    assert (finding["basis"], finding["expected"]) == ("baseline", pytest.approx(55, rel=0.02))
    assert "driver changed from 580.2 to 590.1" in finding["evidence"]
    assert cli("check", "current.h5", "--baseline", "baseline.h5", "--hostlist").stdout == ""


@pytest.mark.parametrize("nodes", [1, 2, 3, 16])
def test_after_driver_change_only_a_large_regression_lists_a_host(compare_with_baseline, nodes):
    current, baseline = (
        make_cluster(nodes, gpu_driver="590.1"),
        make_cluster(nodes, gpu_driver="580.2"),
    )
    for gpu_index, gpu in enumerate(current):
        gpu["link"] = gpu["device"] = 0.94 + 0.02 * (gpu_index // 4 % 3) / 2
    assert compare_with_baseline(current, baseline, spread=0.001) == [("", "warn", "regressed")]
    current[0]["device"] = 0.75
    assert compare_with_baseline(current, baseline, spread=0.001)[-1] == (
        "GPU-n0-0",
        "fail",
        "regressed",
    )


@pytest.mark.parametrize(("factor", "severities"), [(1.3, []), (0.97, []), (0.945, ["fail"])])
def test_single_low_noise_gpu_fails_only_below_the_threshold(
    compare_with_baseline, factor, severities
):
    reported = compare_with_baseline(
        make_cluster(1, 1, device=factor), make_cluster(1, 1), spread=0
    )
    assert reported == [("GPU-n0-0", severity, "regressed") for severity in severities]


@pytest.mark.parametrize(("nodes", "gpus_per_node"), [(1, 1), (2, 1), (1, 4), (1, 8)])
def test_link_fails_at_25_percent_loss_and_passes_at_recorded_drift(
    compare_with_baseline, nodes, gpus_per_node
):
    rates = {**RATES, "zerocopy_h2d": 51, "duplex_d2h": 50.5}
    baseline, slower = (
        make_cluster(nodes, gpus_per_node),
        make_cluster(nodes, gpus_per_node, link=0.75),
    )
    expected = [(gpu["uuid"], "fail", "regressed") for gpu in slower]
    assert compare_with_baseline(slower, baseline, rates=rates, spread=0.001) == expected
    # This drift was measured between two runs on one healthy H200.
    drifted = make_cluster(nodes, gpus_per_node, pinned_h2d=52.7, duplex_d2h=46.2)
    assert compare_with_baseline(drifted, baseline, rates=rates, spread=0.001) == []


def test_fault_also_present_in_baseline_fails(compare_with_baseline):
    narrow = make_cluster(1, 1, link=0.5, link_width=8)
    assert compare_with_baseline(narrow, narrow) == [("GPU-n0-0", "fail", "link_width")]


def test_reduced_max_link_width_is_a_regression(compare_with_baseline):
    current = make_cluster(1)
    current[1].update(link=0.5, link_width=8, link_width_max=8)
    assert compare_with_baseline(current, make_cluster(1)) == [("GPU-n0-1", "fail", "regressed")]


def test_replacement_gpu_is_compared_with_the_baseline_of_its_slot(compare_with_baseline):
    current = make_cluster(1, 1, uuid="GPU-new", device=0.8)
    expected = [("GPU-new", "fail", "regressed"), ("GPU-new", "warn", "replaced")]
    assert compare_with_baseline(current, make_cluster(1, 1)) == expected


def test_replacement_of_another_model_is_not_compared(compare_with_baseline):
    current = make_cluster(1)
    current[0].update(uuid="GPU-new", model="A100", device=0.6, memory_peak=2039.0)
    assert compare_with_baseline(current, make_cluster(1)) == [("GPU-new", "warn", "replaced")]


def test_new_node_is_compared_with_the_baseline_cohort(compare_with_baseline):
    assert compare_with_baseline(make_cluster(1, 1, prefix="new"), make_cluster(8)) == []
    assert compare_with_baseline(make_cluster(1, 1, prefix="new", link=0.8), make_cluster(8)) == [
        ("GPU-new0-0", "fail", "regressed")
    ]


def test_missing_gpu_fails_once_under_its_uuid(compare_with_baseline):
    current = make_cluster()
    del current[1]
    assert compare_with_baseline(current, make_cluster()) == [("GPU-n0-1", "fail", "missing")]
    current.append({**current[0], "uuid": "", "pci": "", "link": math.nan, "device": math.nan})
    assert compare_with_baseline(current, make_cluster()) == [("GPU-n0-1", "fail", "missing")]


def test_omitted_nodes_warn_only_if_a_majority_was_surveyed(compare_with_baseline):
    baseline = make_cluster(4, 1)
    assert compare_with_baseline(baseline[:3], baseline) == [("GPU-n3-0", "warn", "missing")]
    assert compare_with_baseline(baseline[:1], baseline) == []


def test_renamed_node_keeps_its_baseline(compare_with_baseline):
    assert compare_with_baseline(
        make_cluster(1, 1, node="other", device=0.8), make_cluster(1, 1)
    ) == [("GPU-n0-0", "fail", "regressed")]


def test_contention_from_a_repaired_neighbor_is_not_a_regression(compare_with_baseline):
    baseline = make_cluster(1, 2)
    baseline[0].update(link=0.25, link_width=4)
    baseline[1].update(together=0.75)
    assert compare_with_baseline(make_cluster(1, 2, together=0.5), baseline) == []


def test_baseline_without_common_measurements_warns(cli, tmp_path):
    save_cluster(tmp_path / "baseline.h5", make_cluster(), size=12345678)
    path = save_cluster(tmp_path / "current.h5", make_cluster())
    assert get_verdict(cli, path, "--baseline", "baseline.h5") == [("", "warn", "no_baseline")]


@pytest.mark.parametrize("simulated", [0, 1])
def test_simulated_and_real_surveys_are_never_compared(cli, tmp_path, simulated):
    save_cluster(tmp_path / "baseline.h5", make_cluster(), simulated=simulated)
    save_cluster(tmp_path / "current.h5", make_cluster(), simulated=1 - simulated)
    result = cli("check", "current.h5", "--baseline", "baseline.h5")
    assert (result.returncode, result.stdout) == (2, "")
    assert "simulated" in result.stderr


def write_noisy_survey(path, seed, link_ratio=1):
    """Writes a survey with rates from the ranges measured on an H100 virtual machine."""
    rng = np.random.default_rng(seed)
    ranges = {
        "pinned_h2d": (44, 50),
        "pinned_d2h": (44, 50),
        "zerocopy_h2d": (41, 46),
        "duplex_h2d": (24, 32),
        "duplex_d2h": (32, 42),
        "pageable_h2d": (4.5, 8),
        "managed_fault_d2h": (2.5, 4.5),
        "host_set_pageable": (9, 16),
    }
    rates = {**RATES, **{name: rng.uniform(*limits) for name, limits in ranges.items()}}
    gpus = make_cluster(1, 1, link=link_ratio, noise=rng.uniform(0.03, 0.1))
    return save_cluster(path, gpus, rates, seed)


def test_noisy_virtual_machine_fails_only_under_load(cli, tmp_path):
    runs = [write_noisy_survey(tmp_path / f"{seed}.h5", seed) for seed in range(10)]
    for current in runs:
        for baseline in runs[:4]:
            assert cli("check", current, "--baseline", baseline).returncode == 0
    loaded = write_noisy_survey(tmp_path / "loaded.h5", 10, link_ratio=0.5)
    for baseline in runs:
        assert cli("check", loaded, "--baseline", baseline).returncode == 1
