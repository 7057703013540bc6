"""The verdict on the files that `run` writes with simulated ranks."""

from clusters import get_findings


def list_causes(cli, path, *options):
    return sorted((f["node"], f["severity"], f["cause"]) for f in get_findings(cli, path, *options))


def test_run_retests_slow_measurements(cli, survey):
    lines = ["a h100 blip=0.5@pinned_h2d", "b h100 width=8", "c h100 slot=8", "d h100", "e gh200"]
    result = survey(lines, "--profile", "quick")
    assert result.returncode == 1
    assert list_causes(cli, result.path) == [
        ("a", "warn", "unsteady"),
        ("b", "fail", "link_width"),
        ("c", "warn", "link_width"),
    ]


def test_link_fault_is_distinguished_from_gpu_fault(cli, survey):
    lines = ["a h100", "a h100 badlink=2", "a h100", "b h100", "b h100", "b h100 slow=0.5@peer*"]
    result = survey([*lines, "c h100", "c h100", "c h100"], "--modes", "peer_copy_write,peer_*all*")
    assert list_causes(cli, result.path) == [("a", "fail", "peer_link"), ("b", "fail", "peer_gpu")]


def test_ranks_that_share_a_gpu_give_one_finding(cli, survey):
    result = survey(["a h100 gen=3"], "--profile", "quick", "--share-gpus", ranks=2)
    assert list_causes(cli, result.path) == [("a", "fail", "link_gen")]
    assert "1 GPU on 1 node" in result.stdout


def test_narrow_slot_is_recognized_without_pinned_modes(cli, survey):
    result = survey(["a h100"] * 3 + ["a h100 slot=4"], "--modes", "staged_*")
    assert result.returncode == 0 and list_causes(cli, result.path) == []


def test_run_of_device_modes_finds_its_cohort_in_the_baseline(cli, survey):
    baseline = survey(["a h100", "a h100", "b h100", "b h100"], "--profile", "quick", output="b.h5")
    result = survey(["c h100 slow=0.8"], "--modes", "device_copy")
    assert list_causes(cli, result.path, "--baseline", baseline.path) == [
        ("c", "fail", "regressed")
    ]


def test_gpu_without_link_telemetry_has_a_cohort(cli, survey):
    result = survey(["a h100"] * 3 + ["a h100 nonvml nosysfs width=8"], "--profile", "quick")
    assert list_causes(cli, result.path) == [("a", "fail", "slow")]


def test_slot_without_link_telemetry_is_compared_with_the_same_slot(cli, survey):
    no_telemetry = "b h100 nonvml nosysfs"
    lines = ["a h100", "a h100 slot=4", f"{no_telemetry} width=8", f"{no_telemetry} slot=4"]
    result = survey(lines, "--modes", "pinned_h2d")
    assert [(f["node"], f["gpu"][:12]) for f in get_findings(cli, result.path)] == [
        ("b", "GPU-00000000")
    ]


def test_transient_slowdown_warns_only_for_the_affected_gpu(cli, survey):
    lines = ["a h100", "a h100 blip=0.5", "a h100", "a h100"]
    result = survey(lines, "--modes", "pinned_h2d,peer_copy_read")
    assert [(f["gpu"][:12], f["severity"]) for f in get_findings(cli, result.path)] == [
        ("GPU-00000001", "warn")
    ]
