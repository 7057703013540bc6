"""merge: the union of its inputs, the later result of a GPU, and nodes that never ran."""

import itertools
import math
import subprocess

import h5py
import numpy as np
import pytest
from clusters import get_verdict, make_cluster, save_cluster
from site_files import MIB

MISSING = {"uuid": "", "pci": "", "link": math.nan, "device": math.nan}


def format_day(number):
    return f"2026-03-{number:02}T00:00:00Z"


@pytest.fixture
def merge(cli, tmp_path):
    def run(*args, output="m.h5"):
        result = cli("merge", "--force", "-o", output, *args)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


def read_dataset(path, name):
    with h5py.File(path) as file:
        data = file[name]
        return list(data.asstr()) if data.dtype.kind in "OS" else data[...]


def test_nodes_are_evaluated_together(cli, merge, tmp_path):
    gpus = make_cluster(12, 2)
    for gpu in gpus[4:6]:
        gpu["link"] = 0.8
    files = [save_cluster(tmp_path / f"{i}.h5", gpus[i : i + 2], seed=i) for i in range(0, 24, 2)]
    assert get_verdict(cli, files[2]) == []
    assert "2 slow on n2; 24 GPUs on 12 nodes checked" in merge(*files, "--label", "rack 1")
    with h5py.File(tmp_path / "m.h5") as file:
        assert list(file["findings/finding_gpu"].asstr()) == ["GPU-n2-0", "GPU-n2-1"]
        assert file.attrs["label"] == "rack 1"
        assert all(str(path) in file.attrs["merged_from"] for path in files)


def test_the_union_of_modes_sizes_and_samples(cli, merge, tmp_path):
    first = save_cluster(tmp_path / "a.h5", make_cluster(1, 1), count=5)
    rates = {"pinned_h2d": 54, "their_own": 3}
    second = save_cluster(tmp_path / "b.h5", make_cluster(2, 1), rates, size=32 * MIB, count=9)
    merge(first, second)
    name = "modes/pinned_h2d/bandwidth"
    values = read_dataset(tmp_path / "m.h5", name)
    assert list(read_dataset(tmp_path / "m.h5", "modes/pinned_h2d/size")) == [32 * MIB, 64 * MIB]
    np.testing.assert_allclose(values[:, :, :1], read_dataset(second, name), rtol=1e-6)
    np.testing.assert_allclose(values[:1, :, 1:, :5], read_dataset(first, name), rtol=1e-6)
    assert np.isnan(values[0, :, 1, 5:]).all()
    assert np.isnan(values[1, :, 1]).all()
    assert get_verdict(cli, "m.h5") == []


@pytest.mark.parametrize(
    ("fault", "attrs"),
    [
        ({"link": 0.3}, {}),
        (MISSING, {}),
        ({"device": math.nan}, {}),
        ({"gpu_status": 8, "device": math.nan}, {}),
        ({"uuid": "GPU-swapped-out", "link": 0.3}, {}),
        ({}, {"complete": 0}),
    ],
    ids=str,
)
def test_the_later_run_wins_in_any_order_and_in_steps(cli, merge, tmp_path, fault, attrs):
    faulty_gpus = make_cluster(1)
    faulty_gpus[3].update(fault)
    save_cluster(tmp_path / "bad.h5", faulty_gpus, created=format_day(2), **attrs)
    save_cluster(tmp_path / "early.h5", make_cluster(1), created=format_day(1))
    save_cluster(tmp_path / "rerun.h5", make_cluster(1), created=format_day(3))
    save_cluster(tmp_path / "other.h5", make_cluster(1, prefix="x"), created=format_day(4))
    for healthy, status in [("early.h5", 1), ("rerun.h5", 0)]:
        for files in itertools.permutations(["bad.h5", healthy]):
            merge(*files)
            assert cli("check", "m.h5").returncode == status
        merge("bad.h5", "other.h5")
        lists = [cli("check", "m.h5", option).stdout for option in ("--hostlist", "--resurvey")]
        assert sorted(lists) == ["", "n0\n"]
        merge("m.h5", healthy)
        lists = [cli("check", "m.h5", option).stdout for option in ("--hostlist", "--resurvey")]
        assert sorted(lists) == ["", "n0\n" * status]
        assert len(read_dataset(tmp_path / "m.h5", "gpu")) == 8


def test_it_reports_superseded_results(merge, tmp_path):
    save_cluster(tmp_path / "a.h5", make_cluster(1, 2), created=format_day(1))
    save_cluster(
        tmp_path / "b.h5", make_cluster(1, 1), {"device_write": 3000}, created=format_day(2)
    )
    report = merge("a.h5", "b.h5")
    assert "GPUs seen more than once: 1" in report
    assert "a.h5: 1 of its 10 results superseded" in report
    medians = np.median(read_dataset(tmp_path / "m.h5", "modes/device_write/bandwidth"), axis=-1)
    assert medians.ravel() == pytest.approx([3000, 3280], rel=0.02)


def test_a_rerun_clears_only_what_it_measured(cli, merge, tmp_path):
    save_cluster(tmp_path / "a.h5", make_cluster(1, 1, device=0.3), created=format_day(1))
    save_cluster(tmp_path / "b.h5", make_cluster(1, 1), {"pinned_h2d": 55}, created=format_day(2))
    save_cluster(
        tmp_path / "c.h5", make_cluster(1, 1, device=math.nan), complete=0, created=format_day(3)
    )
    merge("a.h5", "b.h5")
    assert get_verdict(cli, "m.h5") == [("GPU-n0-0", "fail", "slow")]
    merge("m.h5", "c.h5")
    assert [cause for _, _, cause in get_verdict(cli, "m.h5")] == ["slow", "unmeasured"]


def test_a_rerun_of_fewer_gpus_leaves_a_missing_gpu_missing(cli, merge, tmp_path):
    gpus = make_cluster(1)
    gpus[3].update(MISSING)
    first = save_cluster(tmp_path / "a.h5", gpus, created=format_day(1))
    merge(first, save_cluster(tmp_path / "b.h5", gpus[:3], created=format_day(2)))
    assert get_verdict(cli, "m.h5") == [("n0", "fail", "missing")]


def test_gpus_of_one_node_from_separate_runs(merge, tmp_path):
    files = [save_cluster(tmp_path / f"{i}.h5", [gpu]) for i, gpu in enumerate(make_cluster(1, 3))]
    for path in files:
        with h5py.File(path, "a") as file:
            file["modes/pinned_h2d/busy_bandwidth"] = np.full((1, 2, 1), 55.0)
    merge(*reversed(files))
    assert read_dataset(tmp_path / "m.h5", "gpu") == ["GPU-n0-0", "GPU-n0-1", "GPU-n0-2"]
    assert list(read_dataset(tmp_path / "m.h5", "gpu_slot")) == [0, 1, 2]
    assert np.isnan(read_dataset(tmp_path / "m.h5", "modes/pinned_h2d/node_total")).all()


def test_a_gpu_that_moved_is_listed_once(merge, tmp_path):
    uuid = "GPU-8bddecd2-5eed-4000-8000-000000000250"
    files = [
        save_cluster(
            tmp_path / f"{node}.h5",
            make_cluster(1, 1, node=node, uuid=uuid),
            created=format_day(number),
        )
        for number, node in enumerate("ab", 1)
    ]

    assert "replaced, moved or missing: 1" in merge(*files)
    assert read_dataset(tmp_path / "m.h5", "gpu_node") == ["b"]


def test_short_names_may_recur_on_every_node(cli, merge, tmp_path):
    files = [
        save_cluster(tmp_path / f"{node}.h5", make_cluster(1, 1, node=node, uuid="0"))
        for node in "ab"
    ]
    assert "PASS: 2 GPUs on 2 nodes checked" in merge(*files)
    assert get_verdict(cli, "m.h5", "--baseline", "m.h5") == []


def test_one_incomplete_file_stays_incomplete(cli, merge, tmp_path):
    merge(save_cluster(tmp_path / "a.h5", make_cluster(), complete=0, stopped="time limit"))
    assert get_verdict(cli, "m.h5") == [("", "fail", "unmeasured")]
    assert "time limit" in cli("check", "m.h5").stdout


def test_merged_surveys_keep_every_value(build, cli, merge, tmp_path):
    for node in range(2):
        arguments = [
            f"{node}.h5",
            "8",
            "type=h100",
            "faulty=0.3",
            "depth=0.3",
            f"first_node={node}",
        ]
        subprocess.run([build / "tests/bench_fleet", *arguments], cwd=tmp_path, check=True)
    merge("1.h5", "0.h5")
    with h5py.File(tmp_path / "1.h5") as single, h5py.File(tmp_path / "m.h5") as merged:
        gpu_indices = [list(merged["gpu"]).index(uuid, 8) for uuid in single["gpu"]]
        for name in [
            "modes/device_write/event_time",
            "modes/roundtrip_managed/migrated_h2d",
            "latencies/launch_latency/latency",
            "pairs/peer_copy_read/bandwidth",
            "pairs/peer_copy_read/status",
        ]:
            np.testing.assert_array_equal(merged[name][...][gpu_indices], single[name])
        partners = single["pairs/peer_copy_read/partner"][...]
        remapped = np.where(partners < 0, -1, np.array(gpu_indices)[partners])
        np.testing.assert_array_equal(
            merged["pairs/peer_copy_read/partner"][...][gpu_indices], remapped
        )
    assert (
        get_verdict(cli, "m.h5")
        == sorted(get_verdict(cli, "0.h5") + get_verdict(cli, "1.h5"))
        != []
    )


def test_a_retest_stays_with_its_measurement(cli, merge, tmp_path):
    first = save_cluster(
        tmp_path / "a.h5", make_cluster(1, 1, device=0.3), created=format_day(2), count=5
    )
    with h5py.File(first, "a") as file:
        for name in ("gpu", "lane", "size"):
            file[f"modes/device_write/retest_{name}"] = [0]
        file["modes/device_write/retest_values"] = np.full((1, 5), 3280.0)
    merge("a.h5", save_cluster(tmp_path / "b.h5", make_cluster(1, 1, prefix="a")))
    assert get_verdict(cli, "m.h5") == [("GPU-n0-0", "warn", "unsteady")]
    merge(
        "m.h5",
        save_cluster(tmp_path / "c.h5", make_cluster(1, 1, device=0.3), created=format_day(3)),
    )
    assert get_verdict(cli, "m.h5") == [("GPU-n0-0", "fail", "slow")]


@pytest.mark.parametrize(
    "node_list",
    [
        "n0\nn1\nlate\n",
        "\ufeffN0\r\n\r\n  n1.example.org \r\nlate",
        '# rack 1\n"n0", n1,\u00a0late # rebooting\nLATE\n',
        "n0\rn1\rlate\r",
    ],
    ids=repr,
)
def test_expected_nodes_in_any_text_format(cli, merge, tmp_path, node_list):
    (tmp_path / "nodes").write_bytes(node_list.encode())
    merge(save_cluster(tmp_path / "a.h5", make_cluster(2)), "--expect-nodes", "nodes")
    assert get_verdict(cli, "m.h5") == [("late", "fail", "unmeasured")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"n[0-3]\n", "scontrol show hostnames"),
        ("n0\n".encode("utf-16"), "UTF-16"),
        (b"# none\n", "no node"),
        (b"NodeName=n0\n", "not a node name"),
    ],
)
def test_an_invalid_node_list_is_refused(cli, tmp_path, content, cause):
    (tmp_path / "nodes").write_bytes(content)
    result = cli("merge", "-o", "m.h5", "--expect-nodes", "nodes")
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_rolling_survey_from_no_file_to_a_pass(cli, merge, tmp_path):
    (tmp_path / "nodes").write_text("n0\nn1\nn2\n")
    assert "drained1" in merge("--expect-nodes", "nodes", "--not-surveyed", "drained1")
    for node, pending in enumerate(["n[0-2]\n", "n[1-2]\n", "n2\n"]):
        result = cli("check", "m.h5", "--resurvey")
        assert (result.returncode, result.stdout) == (1, pending)
        assert cli("check", "m.h5", "--hostlist").stdout == ""
        merge(
            "m.h5",
            save_cluster(tmp_path / "new.h5", make_cluster(3, 1)[node : node + 1], simulated=1),
        )
    lines = cli("check", "m.h5").stdout.splitlines()
    assert lines[0] == "Not surveyed: drained1"
    assert lines[-1].startswith("PASS (simulated): 3 GPUs on 3 nodes checked")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["real.h5", "simulated.h5"], "simulated.h5 is simulated"),
        (["real.h5", "--baseline", "simulated.h5"], "baseline is simulated"),
        (["real.h5", "absent.h5"], "absent.h5"),
        (["real.h5", "passes.h5"], "--passes"),
    ],
)
def test_refusals_write_nothing(cli, tmp_path, args, cause):
    rates = {"managed_fault_h2d": 7}
    save_cluster(tmp_path / "real.h5", make_cluster(1), rates, passes="1")
    save_cluster(tmp_path / "passes.h5", make_cluster(1), rates, passes="8")
    save_cluster(tmp_path / "simulated.h5", make_cluster(1), simulated=1)
    result = cli("merge", "-o", "m.h5", *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert not (tmp_path / "m.h5").exists()


def test_a_result_of_mostly_padding_is_refused(cli, tmp_path):
    rates = {"pinned_h2d": 55}
    save_cluster(tmp_path / "wide.h5", make_cluster(512, 8), rates, count=3)
    save_cluster(tmp_path / "deep.h5", make_cluster(1, 1, prefix="d"), rates, count=100_000)
    result = cli("merge", "-o", "m.h5", "wide.h5", "deep.h5")
    assert (result.returncode, result.stdout) == (2, "")
    assert "with pinned_h2d the result would be mostly padding" in result.stderr
    assert not (tmp_path / "m.h5").exists()


def test_of_many_files_the_first_unreadable_one_is_named(cli, tmp_path):
    files = [
        save_cluster(tmp_path / f"{i}.h5", [gpu], seed=i)
        for i, gpu in enumerate(make_cluster(40, 1))
    ]
    files[17].write_bytes(files[17].read_bytes()[:2000])
    files[18].write_text("notes")
    result = cli("merge", "-o", "m.h5", *files)
    assert result.returncode == 2 and result.stderr.count("\n") == 1
    assert "17.h5: truncated" in result.stderr and not (tmp_path / "m.h5").exists()


def test_an_existing_file_is_kept_without_force(cli, tmp_path):
    original = save_cluster(tmp_path / "a.h5", make_cluster(1)).read_bytes()
    assert cli("merge", "-o", "a.h5", "a.h5").returncode == 2
    assert (tmp_path / "a.h5").read_bytes() == original


def test_a_rerun_of_other_modes_keeps_the_evidence(cli, merge, survey):
    lines = ["a h100 width=4", "b h100 slot=8", "c h100 throttle", "d h100"]
    first = survey(lines, "--profile", "quick", output="first.h5")
    rerun = survey(lines, "--modes", "host_set_pageable", "--sizes", "1M", output="again.h5")
    merge(first.path, rerun.path)
    assert get_verdict(cli, "m.h5") == get_verdict(cli, first.path)
    assert {cause for _, _, cause in get_verdict(cli, "m.h5")} == {"link_width", "throttled"}


def list_failures(cli, path, *options):
    return [finding for finding in get_verdict(cli, path, *options) if finding[1] == "fail"]


def test_baseline_failure_persists_without_the_baseline_file(cli, merge, tmp_path):
    save_cluster(tmp_path / "good.h5", make_cluster(2, 2), created=format_day(1))
    save_cluster(
        tmp_path / "slow.h5", make_cluster(2, 2, device=0.8)[:3], seed=1, created=format_day(2)
    )
    merge("slow.h5", "--baseline", "good.h5", output="evaluated.h5")
    slow = [(f"GPU-{gpu}", "fail", "regressed") for gpu in ("n0-0", "n0-1", "n1-0")]
    missing = [("GPU-n1-1", "fail", "missing")]
    assert list_failures(cli, "slow.h5") == []
    assert list_failures(cli, "evaluated.h5") == slow + missing
    assert cli("check", "evaluated.h5", "--hostlist").stdout == "n[0-1]\n"
    assert cli("show", "evaluated.h5").stdout.splitlines()[-1].startswith("FAIL")
    assert list_failures(cli, "evaluated.h5", "--baseline", "slow.h5") == slow + missing
    merge("evaluated.h5", "--baseline", "slow.h5", output="accepted.h5")
    assert list_failures(cli, "accepted.h5") == []

    save_cluster(
        tmp_path / "link.h5", make_cluster(1, 2), {"pinned_h2d": 55}, created=format_day(3)
    )
    merge("evaluated.h5", "link.h5")
    assert list_failures(cli, "m.h5") == slow + missing
    save_cluster(tmp_path / "repaired.h5", make_cluster(2, 2), seed=2, created=format_day(4))
    merge("repaired.h5", "m.h5", output="last.h5")
    assert list_failures(cli, "last.h5") == []
