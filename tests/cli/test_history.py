"""What a later run clears, and what a file stores of its runs and its baseline."""

import itertools
import math
import os
import socket
import subprocess

import h5py
import numpy as np
import pytest
import xarray as xr
from clusters import get_verdict, make_cluster, save_cluster
from site_files import MIB

QUICK = ("--profile", "quick", "--samples", "5")
HOST = socket.gethostname()


def format_day(day):
    return f"2026-03-{day:02}T00:00:00Z"


def soak_for(seconds):
    return ("--profile", "soak", "--modes", "soak", "--duration", str(seconds))


@pytest.fixture
def run(survey):
    """Surveys simulated GPUs without a launcher, into a new file, and returns its path."""
    counter = itertools.count()

    def run_survey(lines, *options, **environment):
        output = f"run{next(counter)}.h5"
        result = survey(lines.split(";"), *options, output=output, direct=True, env=environment)
        assert result.returncode in (0, 1), result.stderr
        return result.path

    return run_survey


@pytest.fixture
def merge(cli):
    """Merges into merged.h5, and returns the sorted (severity, cause) of its findings."""

    def merge_files(*args):
        assert cli("merge", "--force", "-o", "merged.h5", *args).returncode == 0
        return sorted(finding[1:] for finding in get_verdict(cli, "merged.h5"))

    return merge_files


def test_soak_xid_persists_until_an_equally_long_soak(run, merge):
    faulty = run("n1 h100 xid=79@soak", *soak_for(20))
    weaker_runs = [run("n1 h100", *QUICK), run("n1 h100", *soak_for(19))]
    assert merge(faulty, *weaker_runs, run("n1 h100 nonvml", *soak_for(20))) == [("fail", "xid")]
    assert merge("merged.h5", run("n1 h100", *soak_for(20))) == [("warn", "xid")]


def test_xid_persists_until_the_same_paths_are_loaded(run, merge):
    faulty = run("n1 h100 xid=79@pinned_d2h", *QUICK)
    weaker_runs = [
        run("n1 h100", "--modes", "device_copy"),
        run("n1 h100", *QUICK, "--sizes", "4K"),
    ]
    assert merge(faulty, *weaker_runs) == [("fail", "xid")]
    assert merge("merged.h5", run("n1 h100", "--modes", "pinned_d2h")) == [("warn", "xid")]


def test_a_soak_that_faults_early_needs_its_requested_duration(run, merge):
    faulty = run("n1 h100 miscompute at=5", *soak_for(60))
    assert ("fail", "corrupt") in merge(faulty, run("n1 h100", *soak_for(30)))
    assert merge("merged.h5", run("n1 h100", *soak_for(60))) == [("warn", "corrupt")]


def test_only_a_run_that_reads_the_counters_clears_an_ecc_error(run, merge):
    assert merge(run("n1 h100 ecc", *QUICK), run("n1 h100 nonvml", *QUICK)) == [("fail", "ecc")]
    assert merge("merged.h5", run("n1 h100", *QUICK)) == [("warn", "ecc")]


def test_only_a_size_as_large_clears_corruption(run, merge):
    def run_size(line, size):
        return run(line, "--modes", "pinned_h2d", "--sizes", size)

    faulty = run_size("n1 h100 corrupt=pinned_h2d", "1M")
    assert merge(faulty, run_size("n1 h100", "4K")) == [("fail", "corrupt")]
    assert merge("merged.h5", run_size("n1 h100", "64M")) == [("warn", "corrupt")]


def test_failure_follows_its_gpu_through_removal_and_return(merge, tmp_path):
    faulty = save_cluster(tmp_path / "a.h5", make_cluster(1, 1, device=0.3), created=format_day(1))
    spare_path = save_cluster(
        tmp_path / "b.h5", make_cluster(1, 1, uuid="GPU-spare"), created=format_day(2)
    )
    link_only = save_cluster(
        tmp_path / "c.h5", make_cluster(1, 1), {"pinned_h2d": 55}, created=format_day(3)
    )
    assert merge(faulty, spare_path) == []
    assert merge("merged.h5", link_only) == [("fail", "slow")]


def test_a_node_keeps_its_failure_under_another_spelling(cli, merge, tmp_path):
    uuid = "GPU-8bddecd2-5eed-4000-8000-000000000250"
    first = save_cluster(
        tmp_path / "a.h5", make_cluster(1, 1, uuid=uuid, device=0.3), created=format_day(1)
    )
    renamed = make_cluster(1, 1, uuid=uuid, node="N0.example.org")
    merge(
        first, save_cluster(tmp_path / "b.h5", renamed, {"pinned_h2d": 55}, created=format_day(2))
    )
    assert cli("check", "merged.h5", "--hostlist").stdout == "N0.example.org\n"


def test_undated_files_are_ordered_by_modification_time(cli, merge, tmp_path):
    faulty = save_cluster(tmp_path / "a.h5", make_cluster(1, 1, device=0.3))
    healthy = save_cluster(tmp_path / "b.h5", make_cluster(1, 1))
    os.utime(faulty, (1000, 1000))
    cli("merge", "-o", "copy.h5", faulty)
    assert merge(healthy, faulty) == merge(healthy, "copy.h5") == []
    os.utime(healthy, (999, 999))
    assert merge(faulty, healthy) == [("fail", "slow")]


def test_an_unfinished_run_clears_no_fault(merge, tmp_path):
    hung = save_cluster(tmp_path / "a.h5", make_cluster(1, 1, gpu_status=8), created=format_day(1))
    unfinished = make_cluster(1, 1, device=math.nan)
    later_path = save_cluster(tmp_path / "b.h5", unfinished, created=format_day(2), complete=0)
    assert ("fail", "hung") in merge(hung, later_path)


def test_partial_allocation_reports_only_missing_gpus(cli, run, merge):
    def run_node(lines, *options, **environment):
        return run(
            lines, "--modes", "pinned_h2d", *options, BWSURVEY_SIM_SEES="host", **environment
        )

    healthy = ";".join([f"{HOST} l40s"] * 3)
    complete_run = run_node(healthy)
    partial = run_node(healthy, "--baseline", complete_run, CUDA_VISIBLE_DEVICES="1")
    assert get_verdict(cli, partial) == []
    assert merge(complete_run, partial) == []
    degraded = run_node(f"{healthy} missing", "--baseline", complete_run, CUDA_VISIBLE_DEVICES="0")
    assert get_verdict(cli, degraded) == [(HOST, "fail", "missing")]
    assert ("warn", "missing") in merge(complete_run, degraded)


def test_a_partial_allocation_clears_no_contention(merge, tmp_path):
    gpus = make_cluster(4, 2)
    for gpu in gpus[:2]:
        gpu["together"] = 0.4
    complete_run = save_cluster(tmp_path / "a.h5", gpus, created=format_day(1))
    partial = make_cluster(1, 1, gpu_partial_allocation=1)
    expected = merge(complete_run)
    assert (
        merge(complete_run, save_cluster(tmp_path / "b.h5", partial, created=format_day(2)))
        == expected
        != []
    )


@pytest.mark.parametrize("name", ["N1", "n1.example.org"])
def test_discarded_nodes_match_in_any_letter_case_and_domain(merge, tmp_path, name):
    gpus = make_cluster(2, 1)
    gpus[1]["device"] = 0.3
    (tmp_path / "nodes").write_text(name)
    assert merge(save_cluster(tmp_path / "a.h5", gpus), "--discard-nodes", "nodes") == []
    with h5py.File(tmp_path / "merged.h5") as file:
        assert list(file["history/node_name"].asstr()) == ["n0"]


def test_stored_baseline_is_pruned(cli, merge, tmp_path):
    baseline = save_cluster(tmp_path / "fleet.h5", make_cluster(40, 2))
    for node, expected_gpu_count in [("n", 2), ("new", 16)]:
        slow = save_cluster(tmp_path / "a.h5", make_cluster(1, 2, prefix=node, device=0.85), seed=1)
        assert merge(slow, "--baseline", baseline) == [("fail", "regressed")] * 2
        assert get_verdict(cli, "merged.h5") == get_verdict(cli, slow, "--baseline", baseline)
        with h5py.File(tmp_path / "merged.h5") as file:
            shape = file["baseline/modes/device_write/bandwidth"].shape
            assert shape == (expected_gpu_count, 1, 1, 5)


def test_the_newest_stored_baseline_wins_in_any_order(cli, merge, tmp_path):
    save_cluster(tmp_path / "old.h5", make_cluster(1, 1), created=format_day(1))
    for name, day in [("new", 2), ("a", 3), ("b", 4)]:
        save_cluster(
            tmp_path / f"{name}.h5", make_cluster(1, 1, device=0.85), created=format_day(day)
        )
    cli("merge", "-o", "a_new.h5", "a.h5", "--baseline", "new.h5")
    cli("merge", "-o", "b_old.h5", "b.h5", "--baseline", "old.h5")
    assert merge("b_old.h5") == [("fail", "regressed")]
    assert merge("a_new.h5", "b_old.h5") == merge("b_old.h5", "a_new.h5") == []


def test_each_result_keeps_its_run_and_each_run_its_summaries(merge, tmp_path):
    first = save_cluster(
        tmp_path / "a.h5", make_cluster(1, 1), created=format_day(1), label="delivery"
    )
    later_path = save_cluster(
        tmp_path / "b.h5", make_cluster(1, 1), {"device_write": 3000}, created=format_day(8)
    )
    merge(later_path, first)
    with h5py.File(tmp_path / "merged.h5") as file:
        assert list(file["runs/created"].asstr()) == [format_day(1), format_day(8)]
        assert list(file["runs/label"].asstr()) == ["delivery", ""]
        assert list(file["gpu_run"]) == [1]
        assert (file["modes/pinned_h2d/run"][...] == 0).all()
        assert "run" not in file["modes/device_write"]
        history = file["history"]
        column = list(history["mode"].asstr()).index("device_write")
        assert history["size"][column] == 4096 * MIB
        medians = history["median"][:, column][np.argsort(history["run"])]
        assert medians == pytest.approx([3280, 3000], rel=0.02)


@pytest.mark.parametrize("engine", ["h5netcdf", "netCDF4"])
def test_xarray_opens_a_file_with_nested_surveys(run, merge, tmp_path, engine):
    pytest.importorskip(engine)
    long_soak = run("n1 h100 xid=79", *soak_for(4))
    other_node = run("n2 h100", *soak_for(2))
    merge(long_soak, run("n1 h100", *soak_for(2)), other_node, "--baseline", long_soak)
    with xr.open_datatree(tmp_path / "merged.h5", engine=engine.lower()) as tree:
        assert {"runs", "history", "baseline", "earlier_results"} <= set(tree.children)
        assert not [dim for node in tree.subtree for dim in node.dims if "phony" in dim]


def test_force_keeps_the_old_file_until_there_is_a_result(launch, run):
    path = run("n1 h100", *QUICK)
    content = path.read_bytes()
    job = launch(["n1 h100 hang=init"], "--force", *QUICK, output=path.name, direct=True)
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(1)
    job.kill()
    job.wait()
    assert path.read_bytes() == content
    launch(["n1 h100 missing"], "--force", *QUICK, output=path.name, direct=True).communicate()
    assert path.read_bytes() != content
