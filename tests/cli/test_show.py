"""The tables, advice and JSON of `show`, on files with known values."""

import re

import h5py
import numpy as np
import pytest
from site_files import MIB, make_mode, make_samples, run_show, run_show_json, write_survey

BOTH_PHASES = ("solo", "together")


def find_row(stdout, start, after=""):
    """Returns the entries of the first row below `after` that begins with `start`."""
    lines = stdout[stdout.index(after) :].splitlines()
    return next(c for line in lines if (c := re.split(r"\s{2,}", line.strip()))[0] == start)


def write_single_gpu(tmp_path, modes, **columns):
    return write_survey(tmp_path / "a.h5", ["n1"], modes, **columns)


def make_aux_metric(value):
    return [[[value]]]


def test_single_gpu_row_has_times_and_ratio_to_line_rate(cli, tmp_path):
    modes = {
        "pinned_h2d": make_mode(
            [[25]], [10**8], BOTH_PHASES, host_time=np.full((1, 2, 1, 5), 0.0041)
        )
    }
    stdout = run_show(cli, write_single_gpu(tmp_path, modes))
    assert find_row(stdout, "pinned_h2d")[1:] == [
        "100 MB",
        "25.0",
        "2.0%",
        "79%",
        "3.92 ms",
        "4 ms",
        "4.1 ms",
    ]
    assert "together" not in stdout and "SIMULATED" not in stdout and "Advice" not in stdout


def test_a_cache_resident_size_is_marked(cli, tmp_path):
    modes = {"device_write": make_mode([[2280, 1900]], [16 * MIB, 4096 * MIB])}
    path = write_single_gpu(tmp_path, modes, gpu_memory_peak=[2000.0], gpu_cache_bytes=[40 * MIB])
    small_row, large_row = re.findall(r"  device_write .*", run_show(cli, path))
    assert "114%" in small_row and small_row.endswith("cache-resident")
    assert "95%" in large_row and "cache" not in large_row


@pytest.mark.parametrize(
    ("attrs", "expected_text"),
    [
        ({"simulated": 1}, "SIMULATED"),
        ({"complete": 0, "stopped": "n2 did not respond"}, "INCOMPLETE: n2 did not respond"),
        ({"shared_gpus": 1}, "SHARED GPUS"),
        ({"not_surveyed": "n[7-9]"}, "NOT SURVEYED: n[7-9]"),
    ],
)
def test_the_heading_warns(cli, tmp_path, attrs, expected_text):
    assert (
        expected_text
        in run_show(cli, write_survey(tmp_path / "a.h5", attrs=attrs)).split("\n\n")[0]
    )


def test_a_shared_gpu_counts_once(cli, tmp_path):
    path = write_survey(
        tmp_path / "a.h5", gpu=["GPU-0"] * 2, gpu_sharers=[2, 2], attrs={"shared_gpus": 1}
    )
    assert run_show(cli, path).startswith("Survey of 1 GPU on")


def write_contended_node(tmp_path, second):
    arrays = make_mode([[25], [second]], phases=BOTH_PHASES, busy_bandwidth=[[[np.nan], [12]]] * 2)
    arrays["bandwidth"][:, 1] /= 2
    return write_survey(tmp_path / "a.h5", modes={"pinned_h2d": arrays})


def test_row_has_solo_together_and_node_total(cli, tmp_path):
    entries = find_row(run_show(cli, write_contended_node(tmp_path, 25)), "pinned_h2d")
    assert (entries[2], entries[5], entries[6]) == ("25.0", "12.5", "24.0")


def test_a_node_with_an_unmeasured_gpu_shows_no_total(cli, tmp_path):
    stdout = run_show(cli, write_contended_node(tmp_path, np.nan))
    assert "node total" not in find_row(stdout, "mode")
    assert (
        "unmeasured, 2 results: the file holds no sample\n    on n1 GPU 1\n    in pinned_h2d"
        in stdout
    )


def test_different_models_on_one_node_are_not_pooled(cli, tmp_path):
    modes = {"device_write": make_mode([[900], [3000]])}
    stdout = run_show(cli, write_survey(tmp_path / "a.h5", modes=modes, gpu_model=["V100", "H100"]))
    assert find_row(stdout, "device_write", "V100")[2] == "900"
    assert find_row(stdout, "device_write", "H100")[2] == "3000"


@pytest.mark.parametrize("models", [1, 3, 40])
def test_output_for_a_thousand_nodes_is_condensed(cli, tmp_path, models):
    rates = np.random.default_rng(1).normal(25, 0.1, (4000, 1))
    rates[4 * 720 + 2] = 6
    modes = dict.fromkeys(["pinned_h2d", "pinned_d2h"], make_mode(rates, phases=BOTH_PHASES))
    nodes = [f"n{gpu // 4}" for gpu in range(4000)]
    model_names = [f"model {gpu // 4 % models}" for gpu in range(4000)]
    path = write_survey(tmp_path / "a.h5", nodes, modes, gpu_model=model_names)
    stdout = run_show(cli, path)
    assert len(stdout.splitlines()) < 110 and max(map(len, stdout.splitlines())) <= 120
    assert find_row(stdout, "n720")[-2:] == ["24%", "GPU 2, pinned_h2d"]
    assert set(re.findall(r"== (n\d+): ", run_show(cli, path, "--all"))) == set(nodes)


def test_quantiles_agree_with_numpy(cli, tmp_path):
    values = np.random.default_rng(2).uniform(5, 30, (5, 1, 2, 31)).astype("f4")
    values[1, 0, 1, 20:] = np.nan
    arrays = {"size": [MIB, 2 * MIB], "phase": ["together"], "bandwidth": values}
    survey = run_show_json(cli, write_survey(tmp_path / "a.h5", "ababa", {"ours": arrays}), "--all")
    levels, (result,) = survey["quantile_levels"], survey["modes"]
    assert len(result["nodes"]) == 4 and len(result["cells"]) == 10
    for entry in result["nodes"] + result["cells"]:
        gpu_indices = entry["gpu"] if "gpu" in entry else slice("ab".index(entry["node"]), None, 2)
        pooled = values[gpu_indices, 0, entry["size"] // MIB - 1]
        assert entry["quantiles"] == pytest.approx(np.nanquantile(pooled, levels), rel=1e-6)


def test_a_sweep_shows_its_curve_and_fit(cli, tmp_path):
    sizes = 4096 * 4 ** np.arange(10)
    path = write_single_gpu(
        tmp_path, {"pinned_h2d": make_mode([1e-9 * sizes / (8e-6 + sizes / 25e9)], sizes)}
    )
    stdout = run_show(cli, path)
    assert find_row(stdout, "64 KiB", "by size") == ["64 KiB", "6.17"]
    assert find_row(stdout, "pinned_h2d", "Fixed overhead") == [
        "pinned_h2d",
        "8 us",
        "195 KiB",
        "25.0",
    ]
    assert "fixed cost of 8 us and reaches half its peak at 195 KiB" in stdout
    assert run_show_json(cli, path)["modes"][0]["nodes"][0]["half_size"] == pytest.approx(2e5, 1e-3)


def test_migration_time_is_separated_from_compute(cli, tmp_path):
    counters = {
        "migrated_h2d": make_aux_metric(1e8),
        "migrated_d2h": make_aux_metric(0),
        "gpu_faults": make_aux_metric(321),
    }
    modes = {
        "managed_fault_h2d": make_mode(
            [[5]], [10**8], resident_time=make_aux_metric(0.004), **counters
        ),
        "managed_prefetch_h2d": make_mode([[25]], [10**8]),
    }
    stdout = run_show(cli, write_single_gpu(tmp_path, modes))
    assert find_row(stdout, "managed_fault_h2d", "Migration time")[2:] == [
        "20 ms",
        "4 ms",
        "16 ms",
        "6.25",
    ]
    assert find_row(stdout, "managed_fault_h2d", "CUPTI")[2:] == ["95.4 MiB", "0 B", "321"]
    assert "2.5 times faster than faulting it in (8 ms against 20 ms, work included)" in stdout


def test_round_trips_show_their_phases_and_the_fastest_mode(cli, tmp_path):
    phase_times = {
        f"{name}_time": make_aux_metric(0.001) for name in ("upload", "kernel", "download")
    }
    modes = {
        "roundtrip_pageable": make_mode([[8]], [10**7]),
        "roundtrip_pinned": make_mode([[5]], [10**7], **phase_times),
        "roundtrip_managed": make_mode([[2]], [10**7]),
    }
    stdout = run_show(cli, write_single_gpu(tmp_path, modes))
    assert find_row(stdout, "roundtrip_pinned")[2:] == [
        "4 ms",
        "2.0%",
        "5.00",
        "1 ms",
        "1 ms",
        "1 ms",
    ]
    assert "is roundtrip_pageable, at 2.5 ms: 4.0 times faster than roundtrip_managed" in stdout


def test_one_off_costs_are_listed(cli, tmp_path):
    costs = {"bytes": 64 * MIB, "context": 0.2, "device_alloc": 0.001, "pin": 0.03}
    costs |= {"first_touch": 0.02, "first_copy": 0.019, "steady_copy": 0.01, "pinned_copy": 0.003}
    columns = {f"gpu_cost_{name}": [value] for name, value in costs.items()}
    stdout = run_show(cli, write_single_gpu(tmp_path, None, **columns))
    assert find_row(stdout, "pinning host memory")[1:3] == ["64 MiB", "30 ms"]


@pytest.mark.parametrize(
    ("rate", "expected_text"),
    [(2, "20% .* looks uncached"), (4.5, "45% .* is cached"), (9.8, "98% .* is cached")],
)
def test_advice_and_verdict_agree_on_uncached_memory(cli, tmp_path, rate, expected_text):
    modes = {"host_copy_from_pinned": make_mode([[rate]]), "host_copy_pageable": make_mode([[10]])}
    stdout = run_show(cli, write_single_gpu(tmp_path, modes))
    assert re.search(expected_text, stdout)
    assert ("uncached" in stdout.splitlines()[-1]) == ("uncached" in expected_text)


def test_advice_compares_equal_sizes_only(cli, tmp_path):
    modes = {
        "staged_h2d": make_mode([[20, 40]], [MIB, 64 * MIB]),
        "pageable_h2d": make_mode([[5]], [MIB]),
        "pinned_h2d": make_mode([[50]], [64 * MIB]),
    }
    (advice,) = run_show_json(cli, write_single_gpu(tmp_path, modes))["advice"]
    assert advice["lines"] == [
        "Staging pageable memory makes uploads 4.0 times faster than cudaMemcpy."
    ]


def test_latencies_are_times(cli, tmp_path):
    arrays = {"size": [2 * MIB], "phase": ["solo"], "latency": make_samples([[1250]])}
    stdout = run_show(cli, write_single_gpu(tmp_path, {"latencies/zerocopy_latency": arrays}))
    assert find_row(stdout, "zerocopy_latency")[2] == "1.25 us"


def test_pairs_get_a_matrix(cli, tmp_path):
    rates = np.array([[np.nan, 300, 20], [301, np.nan, np.nan], [21, 22, np.nan]])
    arrays = {
        "size": [MIB],
        "bandwidth": rates[:, :, None, None],
        "partner": [[-1, 1, 2], [0, -1, 2], [0, 1, -1]],
        "link": np.where(rates > 100, 2, 1)[:, :, None],
    }
    stdout = run_show(cli, write_survey(tmp_path / "a.h5", "nnn", {"pairs/peer_copy_read": arrays}))
    assert find_row(stdout, "GPU 0", "peer_copy_read on n") == ["GPU 0", ".", "300", "20.0"]
    assert find_row(stdout, "GPU 1", "peer_copy_read on n") == ["GPU 1", "301", ".", "unmeasured"]
    assert re.search(r"pcie +21.0 GB/s .* 20.0  GPU 0 with GPU 2", stdout)


def test_survey_without_results_is_reported_as_empty(cli, tmp_path):
    assert "Nothing was measured" in run_show(cli, write_survey(tmp_path / "a.h5", modes={}))


@pytest.mark.parametrize(("rate", "cached"), [(0.3, False), (17.8, True)])
def test_write_combined_memory_that_is_cached_is_marked(cli, tmp_path, rate, cached):
    modes = {
        "host_copy_from_combined": make_mode([[rate]], [MIB], cache_resident=make_aux_metric(0))
    }
    stdout = run_show(cli, write_single_gpu(tmp_path, modes, gpu_cpu_cache_bytes=[32 * MIB]))
    assert (find_row(stdout, "host_copy_from_combined")[-1] == "cache-resident") == cached
    assert ("this host caches it" in stdout) == cached


def test_mode_skipped_on_all_gpus_prints_one_line(cli, tmp_path):
    skipped = make_mode([[np.nan]], status=make_aux_metric(1), reason=make_aux_metric(1))
    modes = {
        "pinned_h2d": make_mode([[25]]),
        "peer_all_to_one": skipped,
        "peer_one_to_all": skipped,
    }
    stdout = run_show(cli, write_single_gpu(tmp_path, modes, reason_text=["", "one GPU"]))
    assert "\nSkipped peer_all_to_one and 1 more mode: one GPU\n" in stdout
    assert "Not measured" not in stdout


def test_show_prints_what_the_run_printed(cli, survey):
    run = survey(
        ["n1 a100", "n1 a100"], "--modes", "pinned_h2d,managed_*,roundtrip_*,peer_copy_read"
    )
    stdout = run_show(cli, run.path)
    assert run.returncode == 0 and "\nPASS" in stdout
    assert stdout[stdout.index("\n== ") : stdout.index("\n== Verdict")] in run.stdout


def test_multi_gpu_run_summary_fits_one_screen(cli, survey):
    run = survey(["a h100", "a h100 width=8", "b a100", "b a100"])
    lines = run.stdout.splitlines()
    assert len(lines) <= 30 and lines[-1].startswith("FAIL") and "link_width" in run.stdout
    assert "Host link" not in run.stdout and "Advice" not in run.stdout
    stdout = run_show(cli, run.path, "--all")
    for model in ("H100", "A100"):
        line = next(line for line in lines if f"NVIDIA {model}" in line)
        assert line.split()[:2] == ["2", find_row(stdout, "pinned_h2d", model)[2]]
    assert "Advice" in stdout and "device_copy counts reads and writes" in stdout
    assert not re.search(r"\bcells?\b|\blike (GPU|node)", stdout[: stdout.index("== Verdict")])


@pytest.mark.parametrize(
    ("gpus", "ranks", "options"), [(1, 1, []), (1, 2, ["--share-gpus"]), (2, 2, ["--all"])]
)
def test_one_gpu_or_all_keeps_the_tables(survey, gpus, ranks, options):
    run = survey(["a h100"] * gpus, "--profile", "quick", *options, ranks=ranks)
    assert "Host link" in run.stdout and run.stdout.splitlines()[-1].startswith("PASS")


def test_node_types_are_the_files_peer_groups(cli, survey):
    path = survey(["a h100 nonvml"] + ["a h100"] * 3, "--modes", "pinned_h2d").path
    with h5py.File(path) as file:
        (group,) = file["peer_group"].asstr()[:]
        median = file["modes/pinned_h2d/group_quantiles"][0, 0, 0, 3]
    stdout = run_show(cli, path)
    assert re.findall(r"== SIMULATED a: (.*)", stdout) == [f"4 GPUs, {group}"]
    assert find_row(stdout, "pinned_h2d")[2] == f"{median:.1f}"


def test_fan_modes_print_their_partner_count(cli, survey):
    run = survey(["a l40s"] * 10, "--modes", "peer_all_to_one,peer_one_to_all")
    for name in ("peer_all_to_one", "peer_one_to_all"):
        assert find_row(run_show(cli, run.path), name)[-1] == "8 of 9 partners"


def test_gpus_have_the_numbers_that_nvidia_smi_gives_them(cli, tmp_path):
    pairs = {
        "size": [MIB],
        "bandwidth": np.array([[np.nan, 30, 20], [31, np.nan, 32], [21, 22, np.nan]])[
            ..., None, None
        ],
        "partner": [[-1, 1, 2], [0, -1, 2], [0, 1, -1]],
    }
    modes = {"pinned_h2d": make_mode([[25], [24], [np.nan]]), "pairs/peer_copy_read": pairs}
    stdout = run_show(cli, write_survey(tmp_path / "a.h5", "nnn", modes, gpu_index=[4, 6, -1]))
    assert find_row(stdout, "pinned_h2d")[-1] == "GPU 6" and "GPU 4 with GPU 2" in stdout
    assert find_row(stdout, "with GPU") == ["with GPU", "4", "6", "2"]
    assert "on n GPU 2\n" in stdout and not re.search(
        "GPU [01]\\b", stdout[: stdout.index("== Verd")]
    )


def test_size_measured_on_one_node_is_not_the_main_size(cli, tmp_path):
    status = [[[0, 0]], [[0, 9]], [[0, 9]]]
    rates = make_mode([[20, 25], [20, np.nan], [20, np.nan]], [MIB, 64 * MIB], status=status)
    stdout = run_show(cli, write_survey(tmp_path / "a.h5", "abc", {"pinned_h2d": rates}))
    assert [find_row(stdout, node, "By node")[1] for node in "abc"] == ["20.0"] * 3


def test_gpu_fault_is_listed_once_with_its_lost_measurements(cli, tmp_path):
    def make_failed_mode(status):
        return make_mode([[25], [np.nan]], status=[[[0]], [[status]]], reason=[[[0]], [[1]]])

    modes = {"pinned_h2d": make_failed_mode(8), "pinned_d2h": make_failed_mode(3)}
    faults = {"gpu_status": [0, 8], "gpu_reason": ["", "silent"], "reason_text": ["", "silent"]}
    (gap,) = run_show_json(cli, write_survey(tmp_path / "a.h5", modes=modes, **faults))[
        "not_measured"
    ]
    assert gap == {
        "status": "hung",
        "reason": "silent",
        "cells": 2,
        "gpus": [1],
        "modes": list(modes),
    }


def test_network_rate_is_each_gpus_best_round_in_every_output(cli, survey):
    lines = ["a1 a100", "a2 a100", "h1 h100", "h2 h100"]
    run = survey(lines, "--samples", 5)
    modes = {entry["name"]: entry for entry in run_show_json(cli, run.path)["modes"]}
    medians = {(e["node"], e["direction"]): e["median"] for e in modes["net_send"]["nodes"]}
    assert medians["h1", "send"] == pytest.approx(2 * medians["a1", "send"], rel=0.03)
    summary = next(line for line in run.stdout.splitlines() if "NVIDIA H100" in line)
    assert float(summary.split("  h[1-2]")[0].split()[-1]) == pytest.approx(
        medians["h1", "send"], rel=0.01
    )
    assert "over 4 GPUs" in run.stdout and not re.search(
        r"\d of \d+ partner", run_show(cli, run.path)
    )


def test_numa_distances_and_link_types_are_not_pooled(cli, survey):
    lines = ["a a6000 bridge numa_nodes=2", "a a6000 bridge", "a a6000"]
    run = survey(lines, "--modes", "numa_h2d,peer_copy_read", direct=True)
    modes = {entry["name"]: entry["nodes"] for entry in run_show_json(cli, run.path)["modes"]}
    numa = {entry["distance"]: entry["median"] for entry in modes["numa_h2d"]}
    peer = {entry["link"]: entry["median"] for entry in modes["peer_copy_read"]}
    assert numa["other_socket"] == pytest.approx(0.75 * numa["near"], rel=0.02)
    assert peer == pytest.approx({"pcie": 24.7, "nvlink": 52.4}, rel=0.02)
