"""Fleets in which many GPUs are slow or differ, and findings that must persist across a merge."""

import json

import h5py
import numpy as np
import pytest
from clusters import RATES, get_findings, get_verdict, make_cluster, save_cluster


@pytest.fixture
def evaluate(cli, tmp_path):
    return lambda gpus, **options: get_verdict(
        cli, save_cluster(tmp_path / "s.h5", gpus, **options)
    )


@pytest.mark.parametrize(("slow_count", "count"), [(5, 8), (7, 8), (4, 8), (34, 64), (55, 64)])
@pytest.mark.parametrize("fault", [{"device": 0.8}, {"device": 0.92}, {"link": 0.75}], ids=str)
def test_fastest_gpus_set_the_upper_reference(evaluate, slow_count, count, fault):
    gpus = make_cluster(count, 1)
    for gpu in gpus[:slow_count]:
        gpu.update(fault)
    assert evaluate(gpus, spread=0.002) == sorted(
        (gpu["uuid"], "fail", "slow") for gpu in gpus[:slow_count]
    )


@pytest.mark.parametrize(
    ("typical_ratio", "outlier_ratio", "severity"), [(0.8, 0.32, "fail"), (1, 0.1, "warn")]
)
@pytest.mark.parametrize("count", [10, 30])
def test_high_sample_variance_is_reported_as_unsteady(
    cli, tmp_path, typical_ratio, outlier_ratio, severity, count
):
    path = save_cluster(
        tmp_path / "s.h5", make_cluster(64, 8), {"device_copy": 3030}, count=count, spread=0.002
    )
    with h5py.File(path, "r+") as file:
        file["modes/device_copy/bandwidth"][9] *= np.resize(
            [typical_ratio] * 3 + [outlier_ratio] * 2, count
        )
    assert get_verdict(cli, path) == [("GPU-n1-1", severity, "unsteady")]


@pytest.mark.parametrize("old_driver_count", [8, 32])
def test_deviation_correlated_with_a_driver_gives_one_warning(cli, evaluate, old_driver_count):
    gpus = make_cluster(64, 2, gpu_driver="580.95")
    for gpu in gpus[: 2 * old_driver_count]:
        gpu.update(gpu_driver="570.86", managed_fault_h2d=7.05)
    rates = {**RATES, "managed_fault_h2d": 7.5}
    assert evaluate(gpus, rates=rates, spread=0.001) == [("", "warn", "slow")]
    assert "570.86" in get_findings(cli, "s.h5")[0]["evidence"]


def test_modes_without_a_hardware_limit_only_warn(evaluate):
    gpus = make_cluster(8)
    gpus[0].update(pageable_h2d=1, duplex_h2d=5, site_mode=0.1)
    rates = {**RATES, "pageable_h2d": 7, "duplex_h2d": 50, "site_mode": 2}
    assert evaluate(gpus, rates=rates) == [("GPU-n0-0", "warn", "slow")]


def test_fault_in_the_same_slot_of_every_node_lists_no_host(cli, evaluate):
    gpus = make_cluster(5)
    for gpu in gpus[2::4]:
        gpu.update(link=0.5, link_width=8)
    gpus[0]["device"] = 0.9
    assert evaluate(gpus) == [("", "fail", "link_width"), ("GPU-n0-0", "fail", "slow")]
    assert cli("check", "s.h5", "--hostlist").stdout == "n0\n"


def test_baseline_with_other_sizes_reports_the_uncompared_modes(cli, tmp_path):
    save_cluster(tmp_path / "baseline.h5", make_cluster(1), size=4096 << 20)
    result = cli(
        "check",
        save_cluster(tmp_path / "s.h5", make_cluster(1)),
        "--baseline",
        "baseline.h5",
        "--json",
    )
    reasons = {item["part"]: item["reason"] for item in json.loads(result.stdout)["not_judged"]}
    assert reasons["baseline"].endswith("pinned_h2d, pinned_d2h")
    assert "baseline" in cli("check", "s.h5", "--baseline", "baseline.h5", "--brief").stdout


@pytest.mark.parametrize("name", ["n1.cluster.example", "N1", "old-name"])
def test_missing_gpu_is_detected_under_any_baseline_node_name(cli, tmp_path, name):
    gpus = make_cluster(2)
    save_cluster(tmp_path / "baseline.h5", gpus[:4] + [{**gpu, "node": name} for gpu in gpus[4:]])
    [finding] = get_findings(
        cli, save_cluster(tmp_path / "s.h5", gpus[:7]), "--baseline", "baseline.h5"
    )
    assert (finding["node"], finding["gpu"]) == ("n1", "GPU-n1-3")
    assert (finding["severity"], finding["cause"], finding["action"]) == (
        "fail",
        "missing",
        "drain",
    )


@pytest.mark.parametrize(("rerun", "passes"), [(0.9, False), (0.93, False), (1, True)])
def test_regression_persists_until_the_rate_recovers(cli, tmp_path, rerun, passes):
    save_cluster(tmp_path / "baseline.h5", make_cluster(1, 1), spread=0)
    save_cluster(tmp_path / "slow.h5", make_cluster(1, 1, device=0.9), spread=0)
    cli("merge", "-o", "evaluated.h5", "slow.h5", "--baseline", "baseline.h5")
    save_cluster(tmp_path / "rerun.h5", make_cluster(1, 1, device=rerun), spread=0)
    cli("merge", "-o", "m.h5", "evaluated.h5", "rerun.h5")
    assert get_verdict(cli, "m.h5") == ([] if passes else [("GPU-n0-0", "fail", "regressed")])


def test_gpu_absent_from_a_later_run_is_reported_until_it_returns(cli, tmp_path):
    gpus = make_cluster(1, 8)
    save_cluster(tmp_path / "all.h5", gpus)
    cli("merge", "-o", "m.h5", "all.h5", save_cluster(tmp_path / "seven.h5", gpus[:7]))
    cli("merge", "-o", "copy.h5", "m.h5")
    assert get_verdict(cli, "copy.h5") == [("GPU-n0-7", "warn", "missing")]
    cli(
        "merge",
        "-o",
        "back.h5",
        "m.h5",
        save_cluster(tmp_path / "new.h5", gpus, created="2027-01-01"),
    )
    assert get_verdict(cli, "back.h5") == []


def test_each_regressed_component_must_recover(cli, tmp_path):
    save_cluster(tmp_path / "baseline.h5", make_cluster(1, 1))
    save_cluster(tmp_path / "both.h5", make_cluster(1, 1, link=0.7, device=0.8))
    cli("merge", "-o", "evaluated.h5", "both.h5", "--baseline", "baseline.h5")
    for name, fault in [("memory", {"device": 0.8}), ("link", {"link": 0.7})]:
        cli(
            "merge",
            "-o",
            f"{name}.h5",
            "evaluated.h5",
            save_cluster(tmp_path / "rerun.h5", make_cluster(1, 1, **fault)),
        )
        assert get_verdict(cli, f"{name}.h5") == [("GPU-n0-0", "fail", "regressed")]


def test_older_run_at_a_larger_size_does_not_mask_a_fault(cli, tmp_path):
    gpus = make_cluster(1)
    save_cluster(tmp_path / "large.h5", gpus, size=8 << 30)
    gpus[0]["device"], gpus[1]["link"] = 0.8, 0.75
    cli("merge", "-o", "m.h5", "large.h5", save_cluster(tmp_path / "new.h5", gpus))
    assert get_verdict(cli, "m.h5") == [(f"GPU-n0-{slot}", "fail", "slow") for slot in (0, 1)]


def test_large_regression_of_one_node_fails_after_driver_change(cli, tmp_path):
    save_cluster(tmp_path / "baseline.h5", make_cluster(1, gpu_driver="580"))
    current = save_cluster(tmp_path / "current.h5", make_cluster(1, gpu_driver="600", device=0.85))
    assert cli("check", current, "--baseline", "baseline.h5", "--hostlist").stdout == "n0\n"


def test_faulty_subset_of_baseline_nodes_is_not_a_fleet_wide_finding(cli, tmp_path):
    save_cluster(tmp_path / "baseline.h5", make_cluster(8))
    current = save_cluster(tmp_path / "current.h5", make_cluster(3, link=0.5, link_width=8))
    assert cli("check", current, "--baseline", "baseline.h5", "--hostlist").stdout == "n[0-2]\n"
    current = save_cluster(tmp_path / "all.h5", make_cluster(8, link=0.75))
    assert get_verdict(cli, current, "--baseline", "baseline.h5") == [("", "fail", "regressed")]


def test_rate_above_theoretical_peak_does_not_set_the_reference(evaluate):
    gpus = make_cluster(1, 8)
    gpus[0]["link"] = 1.6
    assert evaluate(gpus) == []


def test_missing_gpu_is_detected_after_node_name_changes_case_and_domain(cli, tmp_path):
    gpus = [{**gpu, "uuid": gpu["uuid"].ljust(40, "0")} for gpu in make_cluster(1)]
    # Undated runs are ordered by their files' modification times.
    first_path = save_cluster(tmp_path / "first.h5", gpus)
    later_path = save_cluster(
        tmp_path / "later.h5", [{**gpu, "node": "N0.site"} for gpu in gpus[:3]]
    )
    cli("merge", "-o", "m.h5", first_path, later_path)
    assert get_verdict(cli, "m.h5") == [(gpus[3]["uuid"], "warn", "missing")]
