"""Healthy simulated clusters, on real MPI ranks."""

import os
import shlex
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from surveys import Survey

QUICK = ("--profile", "quick")
MIXED = ["a h100", "b a100", "a h100", "c v100", "a h100", "b a100"]


def test_the_example_measures_every_mode_on_every_gpu(survey, cli):
    description = (ROOT / "tests/sim/example.txt").read_text()
    run = survey(description.splitlines(), "--label", "it's $HOME", ranks=8)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "SIMULATED" in run.stdout
    file = Survey(run.path)
    listed = [line.split()[0] for line in cli("modes").stdout.splitlines()[1:]]
    assert sorted([*file.modes, "soak"]) == sorted(listed)
    assert len(set(file["gpu"])) == 8
    assert file.statuses() == {"ok", "skipped"}
    skipped_modes = [mode for mode in file.modes if "skipped" in file[f"{mode}/status"]]
    assert all("tma" in mode for mode in skipped_modes)
    assert file.has_numbers_only_where_measured()
    assert min(file.values(mode).shape[-1] for mode in file.modes) >= 10
    assert (file.attrs["complete"], file.attrs["simulated"]) == (1, 1)
    assert shlex.split(file.attrs["command"])[-1] == file.attrs["label"] == "it's $HOME"


@pytest.mark.parametrize("visibility", ["own", "all"])
def test_each_gpu_has_one_rank_and_spare_ranks_none(survey, visibility):
    run = survey(MIXED, *QUICK, ranks=9, env={"BWSURVEY_SIM_SEES": visibility})
    assert run.returncode == 0, run.stdout + run.stderr
    file = Survey(run.path)
    assert list(file["gpu_node"]) == list("aaabbc")
    assert len(set(file["gpu"])) == len(set(file["gpu_rank"])) == 6
    assert len(file.modes) == 8
    assert file.values("pinned_h2d").shape == (6, 2, 1, 30)
    assert not file.attrs["shared_gpus"]


def test_together_shows_a_shared_uplink_and_totals_it(survey):
    file = Survey(survey(["big h100"] * 8 + ["lone h100"], *QUICK).path)
    solo, together = file.medians("pinned_h2d").T
    assert solo == pytest.approx(55.1, rel=0.01)
    assert together[:8] == pytest.approx(280 / 8, rel=0.01)
    assert file["pinned_h2d/node_total"][:, 0] == pytest.approx([280, 55], rel=0.02)
    assert (file.values("pinned_h2d")[8, 0] == file.values("pinned_h2d")[8, 1]).all()
    skew = file["pinned_h2d/start_skew"][:, :, 0]
    assert np.isnan(skew[:, 0]).all() and skew[:8, 1].min() == skew[8, 1] == 0
    assert list(file["device_write/phase"]) == ["together"]
    assert file.failures() == set()


def test_only_gpus_known_to_be_under_different_sockets_share_a_time_slot(survey):
    lines = [f"{node} h100" for node in ("bare", "far") for _ in range(5)] + ["far h100 numa"]
    file = Survey(survey(lines + ["guest h100 vm"] * 5, "--modes", "pinned_h2d").path)
    starts = file["pinned_h2d/start_time"][:, 0, 0]
    orders = {node: list(np.argsort(starts[file["gpu_node"] == node])) for node in file["gpu_node"]}
    assert set(orders["bare"][:2]) == {0, 4} and orders["bare"][2:] == [1, 2, 3]
    assert orders["far"] == sorted(orders["far"]) and orders["guest"] == sorted(orders["guest"])


def test_rates_follow_from_bytes_and_times(survey):
    sizes = [1, 4099, 5 * 2**30 + 1]
    modes = {"pinned_d2h": 1, "device_copy": 2, "pageable_h2d": 1, "roundtrip_managed": 2}
    run = survey(["a h100"], "--modes", ",".join(modes), "--sizes", "5368709121 1,4099")
    file = Survey(run.path)
    for mode, counted in modes.items():
        assert list(file[f"{mode}/size"]) == sizes
        clock = "event_time" if mode in ("pinned_d2h", "device_copy") else "host_time"
        expected = counted * np.array(sizes)[:, None] / file[f"{mode}/{clock}"] / 1e9
        assert file.values(mode) == pytest.approx(expected, rel=1e-5, nan_ok=True)
    assert (file["pinned_d2h/host_time"] > file["pinned_d2h/event_time"])[..., :5].all()
    assert list(file["device_copy/cache_resident"][0, 0]) == [1, 1, 0]


def test_the_same_cluster_gives_the_same_samples(survey):
    first, second = (Survey(survey(MIXED, *QUICK, output=name).path) for name in ("1.h5", "2.h5"))
    for mode in first.modes:
        assert first.values(mode) == pytest.approx(second.values(mode), rel=1e-5, nan_ok=True)


def test_shared_gpus_divide_the_link(survey):
    file = Survey(survey(["a h100"], *QUICK, "--share-gpus", ranks=4).path)
    assert file.attrs["shared_gpus"] and list(file["gpu_sharers"]) == [4] * 4
    assert file.medians("pinned_h2d") == pytest.approx(np.tile([55, 55 / 4], (4, 1)), rel=0.02)
    assert file["pinned_h2d/node_total"][0, 0] == pytest.approx(55, rel=0.02)
    assert file.failures() == set()


def test_managed_pages_move_in_every_sample(survey):
    run = survey(["a h100"], "--modes", "managed_*,roundtrip_*", "--sizes", "64M", "--passes", 50)
    file = Survey(run.path)
    for mode in (mode for mode in file.modes if mode.startswith("managed")):
        assert np.nanmax(file.values(mode)) < 63
        assert (file[f"{mode}/migrated_{mode[-3:]}"] == 2**26).all()
    total = np.nanmedian(file["managed_fault_h2d/host_time"])
    resident = file["managed_fault_h2d/resident_time"][0, 0, 0]
    assert 2**26 / (total - resident) / 1e9 == pytest.approx(7.5, rel=0.03)
    assert resident > 50 * 2**27 / 3352e9
    stages = ("upload", "kernel", "download", "host_work")
    for mode in (mode for mode in file.modes if mode.startswith("roundtrip")):
        stage_sum = sum(file[f"{mode}/{stage}_time"][0, 0, 0] for stage in stages)
        assert stage_sum == pytest.approx(np.nanmedian(file[f"{mode}/host_time"]), rel=0.01)


def test_a_sweep_finds_the_overhead_and_the_one_off_costs(survey):
    run = survey(["a a100"], "--profile", "sweep", "--modes", "pinned_h2d,pageable_h2d")
    file = Survey(run.path)
    assert list(file["pinned_h2d/size"]) == [4096 << i for i in range(15)]
    assert file["pinned_h2d/overhead"][0, 0] == pytest.approx(5e-6, rel=0.3)
    assert file["gpu_cost_pin"][0] == pytest.approx(2**26 / 2.2e9, rel=0.02)
    assert file["gpu_cost_steady_copy"][0] > file["gpu_cost_pinned_copy"][0] > 0


def test_an_unsupported_mode_is_skipped_with_its_reason(survey):
    lines = [
        "j jetson",
        "w h100 wsl nonvml nosysfs",
        "s t1000",
        "g gh200",
        "m mig",
        "m mig",
        "n a100 slot=8",
    ]
    run = survey(lines)
    assert run.returncode == 0, run.stdout
    file = Survey(run.path)
    assert file.statuses() == {"ok", "skipped"}
    for gpu in (0, 1):
        assert "concurrent managed access" in file.reasons("roundtrip_prefetch", gpu)
        assert (file["roundtrip_managed/status"][gpu] == "ok").all()
    assert "copy engine" in file.reasons("duplex_h2d", 0)
    assert list(file["device_read/status"][2, 0]) == ["ok", "skipped"]
    assert "fenced" in file.reasons("peer_copy_read", 4)
    assert list(file["gpu_link_gen"]) == [0, 0, 3, 4, 4, 4, 4]


def test_a_size_that_the_system_will_not_pin_is_skipped(survey):
    run = survey(["w h100 wsl"], "--modes", "host_set_pinned", "--sizes", "1M,512M")
    assert run.returncode == 0, run.stdout
    file = Survey(run.path)
    assert list(file["host_set_pinned/status"][0, 0]) == ["ok", "skipped"]
    assert "pinned memory" in file.reasons("host_set_pinned", 0)


def test_memory_is_checked_before_allocation(survey):
    modes = "device_write,managed_fault_h2d,pinned_h2d"
    run = survey(
        ["a v100"], "--modes", modes, "--sizes", "1M,20G,40G", env={"SLURM_MEM_PER_NODE": "8192"}
    )
    file = Survey(run.path)
    assert run.returncode == 1
    assert list(file["device_write/status"][0, 0]) == ["ok", "ok", "unmeasured"]
    assert "half of the GPU's free memory" in file.reasons("managed_fault_h2d", 0)
    assert "host memory" in file.reasons("pinned_h2d", 0)


def test_the_default_profile_fits_two_gibibytes_a_rank(survey):
    run = survey(["a h100"] * 2, env={"SLURM_MEM_PER_NODE": "4096"})
    assert Survey(run.path).statuses() == {"ok"}


def test_pairs_cover_each_node_and_name_their_link(survey):
    lines = ["a h100"] * 3 + ["b l40s", "b l40s", "b l40s nopeer", "c v100 fenced", "c v100 fenced"]
    run = survey(lines, "--modes", "peer_*")
    assert run.returncode == 0, run.stdout
    file = Survey(run.path)
    status, link = file["peer_kernel_read/status"][..., 0], file["peer_kernel_read/link"][..., 0]
    assert ((status[:3] == "ok") == ~np.eye(3, dtype=bool)).all()
    assert file["peer_kernel_read/partner"][3].tolist() == [-1, 4, 5]
    assert [link[0, 1], link[3, 1], link[3, 2]] == ["nvlink", "pcie", "none"]
    assert [status[3, 2], status[6, 1], status[6, 2]] == ["skipped", "skipped", "absent"]
    assert "fenced" in file.reasons("peer_all_to_one", 6)
    assert file.medians("peer_one_to_all")[:3] == pytest.approx(362, rel=0.02)
    assert file.medians("peer_latency")[0, 1] == pytest.approx(550, rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "lines", "expected_message"),
    [
        (["--modes", "pined_h2d"], MIXED, "'pined_h2d'"),
        (["--samples", "1e9"], MIXED, "1 to 100000"),
        (["--samples", "1e5", "--sizes", "1..1T"], MIXED, "the limit is"),
        (["-o", "no/such/directory.h5"], MIXED, "no/such"),
        (["--baseline", "absent.h5"], MIXED, "absent.h5"),
        ([], ["a h100", "a h900"], "line 2"),
    ],
)
def test_a_usage_error_is_reported_once_and_measures_nothing(
    survey, arguments, lines, expected_message
):
    run = survey(lines, *arguments, ranks=3, env={"OMPI_MCA_odls_base_sigkill_timeout": "0"})
    assert (run.returncode, run.stdout) == (2, "")
    assert run.stderr.count("bwsurvey: ") == 1 and expected_message in run.stderr
    assert not run.path.exists()


def test_a_survey_is_replaced_only_on_request(cli, tmp_path):
    (tmp_path / "cluster.txt").write_bytes(b"\xef\xbb\xbf# one\r\n\r\n  A  H100 Slow = 1 \r\n")
    (tmp_path / "old.h5").write_text("precious")
    env = {**os.environ, "BWSURVEY_SIM": "cluster.txt"}
    assert cli("run", *QUICK, "-o", "old.h5", env=env).returncode == 2
    assert (tmp_path / "old.h5").read_text() == "precious"
    run = cli("run", *QUICK, "-o", "old.h5", "--force", "--brief", env=env)
    assert run.returncode == 0 and run.stdout.startswith("PASS") and run.stdout.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cluster.txt", "old.h5"]


def test_tasks_that_mpi_did_not_join_are_refused(cli, tmp_path):
    (tmp_path / "cluster.txt").write_text("a h100\n")
    env = {**os.environ, "BWSURVEY_SIM": "cluster.txt", "SLURM_STEP_NUM_TASKS": "4"}
    run = cli("run", env=env)
    assert run.returncode == 2 and "--mpi=pmix" in run.stderr


def test_progress_is_one_line_on_a_terminal_and_plain_in_a_log(build, tmp_path):
    (tmp_path / "cluster.txt").write_text("a h100\n")
    env = {**os.environ, "BWSURVEY_SIM": "cluster.txt", "BWSURVEY_SIM_PACE": "0.35"}
    command = [build / "bwsurvey-sim", "run", *QUICK, "--force", "-o", "s.h5"]
    log = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, check=True).stderr
    assert b"modes done" in log and b"\r" not in log and b"\033" not in log
    terminal, line = os.openpty()
    env["BWSURVEY_SIM_PACE"] = "0"
    subprocess.run(
        command, env=env, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=line, check=True
    )
    os.close(line)
    output = os.read(terminal, 10000)
    os.close(terminal)
    assert b"\r\033[K" in output and b"\n" not in output


def test_the_real_program_without_a_gpu_measures_the_host_and_fails(build, tmp_path):
    if not (build / "bwsurvey").exists():
        pytest.skip("built without CUDA")
    command = [build / "bwsurvey", "run", *QUICK, "--sizes", "1M", "-o", tmp_path / "s.h5"]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run(command, env=env, capture_output=True, check=False).returncode == 1
    file = Survey(tmp_path / "s.h5")
    measured = {mode for mode in file.modes if np.isfinite(file.values(mode)).any()}
    assert measured == {"host_set_pageable", "host_copy_pageable", "numa_memory"}
    assert file.reasons("pinned_h2d", 0).strip() and not file.attrs["simulated"]
    assert {cause for _, _, cause in file.failures()} == {"missing"}


def test_more_pcie_peers_than_a_gpu_can_map_at_once(survey):
    run = survey(["a l40s"] * 10, "--modes", "peer_copy_read,peer_all_to_one")
    assert run.returncode == 0 and Survey(run.path).statuses() == {"ok"}


def test_exhausting_memory_with_large_sizes_is_not_a_gpu_fault(survey):
    modes = "device_copy,zerocopy_duplex_h2d,managed_fault_h2d,peer_copy_read,peer_all_to_one"
    file = Survey(survey(["a h100"] * 3, "--modes", modes, "--sizes", "24G,45G").path)
    assert file.statuses() <= {"ok", "unmeasured", "lost"}
    assert file["managed_fault_h2d/status"][0, 0, 0] == "ok"
