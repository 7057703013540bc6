"""The scan, chunked, registered and TMA modes, time budgets, overlap and the health profile."""

import numpy as np
import pytest
from surveys import Survey

GIB = 2**30
COPY_MODES = "chunked_*,strided_*,registered_*,tma_*,device_copy_*,device_write_naive_1024"


@pytest.fixture
def measure(survey):
    def run(lines, *arguments):
        result = survey(lines, "--force", *arguments, direct=True)
        assert result.returncode < 2, result.stderr
        return Survey(result.path)

    return run


def count_samples(file, mode):
    return int(np.isfinite(file.values(mode)[0, 0, -1]).sum())


def test_every_copy_mode_detects_a_wrong_bit(measure):
    file = measure(["a h100 corrupt=*"], "--modes", COPY_MODES + ",device_scan")
    assert len(file.modes) == 16 and file.statuses() == {"corrupt"}


def test_peer_tma_detects_a_wrong_bit(measure):
    file = measure(["a h100", "a h100 corrupt=peer_tma_*"], "--modes", "peer_tma_*")
    assert len(file.modes) == 2
    assert (file.statuses(0), file.statuses(1)) == ({"ok"}, {"corrupt"})


def test_the_scan_has_a_sample_for_each_gibibyte_of_each_gpu(measure):
    file = measure(["a h100", "a t1000"], "--modes", "device_scan", "--samples", 7)
    scanned = file["device_scan/scanned_bytes"][:, 0, 0]
    assert scanned[0] >= 0.97 * file["gpu_memory_bytes"][0]
    assert list(np.isfinite(file.values("device_scan")).sum(-1).ravel()) == list(scanned // GIB)
    assert file.medians("device_scan")[:, 0] == pytest.approx(file["gpu_memory_peak"], rel=0.06)
    assert "device_scan/slow_region_offset" not in file.data and file.failures() == set()


def test_only_the_scan_reaches_a_stuck_bit_high_in_memory(measure):
    file = measure(["a h100 badbit=50"], "--profile", "health")
    assert [mode for mode in file.modes if "corrupt" in file[f"{mode}/status"]] == ["device_scan"]
    reason = file.reasons("device_scan", 0)
    assert reason.startswith("1 wrong byte") and f"at offset {50 * GIB}:" in reason
    assert {node for node, _, _ in file.failures()} == {"a"}


@pytest.mark.parametrize(("ratio", "severities"), [(0.5, ["fail"]), (0.85, ["warn"]), (0.93, [])])
def test_a_region_that_stays_slow_is_a_finding_with_its_offset(measure, ratio, severities):
    file = measure([f"a h100 slowregion={ratio}"], "--modes", "device_scan")
    assert file["device_scan/slow_region_offset"][0, 0, 0] == 8 * GIB
    assert file["device_scan/slow_region_ratio"][0, 0, 0] == pytest.approx(ratio, abs=0.02)
    assert np.nanargmin(file.values("device_scan")) == 8
    assert list(file.data.get("finding_severity", [])) == severities
    assert all("at offset 8 GiB" in evidence for evidence in file.data.get("finding_evidence", []))


def test_regions_that_are_slow_only_once_are_not_a_finding(measure):
    file = measure(["a h100 dips=0.5@device_scan"], "--modes", "device_scan")
    assert np.nanmin(file.values("device_scan")) < 0.9 * file["gpu_memory_peak"][0]
    assert file.failures() == set()


@pytest.mark.parametrize(
    ("line", "mode", "reason"),
    [
        ("a h100 busy", "device_scan", "another process"),
        ("a jetson", "device_scan", "shares the host's memory"),
        ("a jetson", "registered_h2d", "cannot register"),
        ("a a100", "tma_h2d", "compute capability 9.0"),
    ],
)
def test_an_unsupported_mode_is_skipped_with_its_reason(measure, line, mode, reason):
    file = measure([line], "--modes", mode)
    assert file.statuses() == {"skipped"} and reason in file.reasons(mode, 0)


def test_chunk_sizes_are_independent_of_sizes_and_times_are_per_chunk(measure):
    modes = "chunked_loop_h2d,chunked_kernel_h2d,pinned_h2d"
    file = measure(["a h100"], "--modes", modes, "--sizes", "1M", "--chunk-sizes", "4K,48,16M")
    assert list(file["chunked_loop_h2d/size"]) == [48, 4096, 2**24]
    assert list(file["pinned_h2d/size"]) == [2**20] and file.statuses() == {"ok"}
    assert file["chunked_loop_h2d/host_time"][0, 0, 1, 0] == pytest.approx(2.8e-6, rel=0.05)
    assert file.values("chunked_kernel_h2d")[0, 0, 1, 0] == pytest.approx(50, rel=0.05)


def test_the_time_budget_limits_samples_unless_a_count_is_given(measure):
    modes = ("--modes", "pinned_h2d,pageable_h2d,launch_latency")
    file = measure(["a v100"], *modes)
    assert (count_samples(file, "pinned_h2d"), count_samples(file, "pageable_h2d")) == (30, 5)
    assert np.isnan(file["pageable_h2d/host_time"][..., 5:]).all()
    file = measure(["a v100"], *modes, "--samples", 12)
    assert {count_samples(file, mode) for mode in file.modes} == {12}


@pytest.mark.parametrize(("gpu_count", "is_overlapped"), [(1, True), (2, False)])
def test_host_modes_overlap_the_device_modes_of_a_single_gpu(measure, gpu_count, is_overlapped):
    file = measure(["a h100"] * gpu_count, "--modes", "device_read,host_set_pinned")
    host_start, device_start = (
        file[f"{mode}/start_time"].min() for mode in ("host_set_pinned", "device_read")
    )
    assert (host_start < device_start) == is_overlapped and file.statuses() == {"ok"}


@pytest.mark.parametrize(
    ("fault", "host_status", "device_status"),
    [
        ("corrupt=host_*", "corrupt", "ok"),
        ("crash=host_*", "crashed", "lost"),
        ("corrupt=device_*", "ok", "corrupt"),
        ("crash=device_*", "lost", "crashed"),
    ],
)
def test_a_fault_during_overlap_belongs_to_its_own_mode(measure, fault, host_status, device_status):
    file = measure([f"a h100 {fault}"], "--modes", "device_read,host_set_pinned")
    assert file["host_set_pinned/status"].item() == host_status
    assert file["device_read/status"].item() == device_status


def test_the_health_profile_has_only_modes_that_can_fail_a_component(measure):
    file = measure(["a h100"] * 2, "--profile", "health")
    assert {"pinned_h2d", "device_scan", "numa_memory", "peer_copy_read"} <= set(file.modes)
    assert not {"duplex_h2d", "pageable_h2d", "host_set_pinned", "net_send"} & set(file.modes)
    assert file.failures() == set()
