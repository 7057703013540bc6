"""Invariants of the real program on a real GPU. The benchmark checks the rates."""

import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from processes import find_pid, list_job_processes, wait_until
from surveys import Survey

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="no NVIDIA GPU")

# One GPU is enough, and on a larger machine the others may be in use.
FIRST_GPU = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
ONE_GPU = {"CUDA_VISIBLE_DEVICES": FIRST_GPU, "SLURM_GPUS_ON_NODE": "1"}
REAL = {"program": "bwsurvey", "env": ONE_GPU}
SHARED = ("--share-gpus", "--modes")


def test_every_mode_is_verified_and_below_its_theoretical_peak(survey):
    run = survey([], ranks=1, **REAL)
    assert run.returncode == 0, run.stdout + run.stderr
    file = Survey(run.path)
    assert not file.attrs["simulated"] and file["gpu"][0].startswith(("GPU-", "MIG-"))
    assert file.statuses() <= {"ok", "skipped"} and file.has_numbers_only_where_measured()
    for mode in file.modes:
        if f"{mode}/limit" in file.data:
            assert not (file.medians(mode) > file[f"{mode}/limit"][:, :, -1]).any(), mode
    assert not (file["pinned_h2d/event_time"] > 1.001 * file["pinned_h2d/host_time"]).any()
    for mode in (mode for mode in file.modes if mode.startswith("managed")):
        if (moved := file.data.get(f"{mode}/migrated_{mode[-3:]}")) is not None:
            assert moved[0, 0] == pytest.approx(file[f"{mode}/size"], rel=0.01), mode
            assert not file[f"{mode}/migrated_{mode[-3:][::-1]}"].any(), mode


def test_the_scan_covers_an_idle_gpu_and_skips_a_shared_one(survey):
    file = Survey(survey([], "--modes", "device_scan", ranks=1, **REAL).path)
    if file.statuses() == {"skipped"}:
        pytest.skip(file.reasons("device_scan", 0))
    assert file.statuses() == {"ok"} and file.failures() == set()
    assert file["device_scan/scanned_bytes"].item() > file["gpu_memory_bytes"][0] - 2 * 2**30
    file = Survey(survey([], *SHARED, "device_scan", "--force", ranks=2, **REAL).path)
    assert file.statuses() == {"skipped"} and "another rank" in file.reasons("device_scan", 0)


def test_the_supported_link_is_known_whatever_the_modes(survey):
    idle, loaded = (
        Survey(survey([], "--modes", mode, ranks=1, output=f"{mode}.h5", **REAL).path)
        for mode in ("launch_latency", "pinned_h2d")
    )
    assert idle["gpu_link_gen_max"][0] >= loaded["gpu_link_gen_max"][0]
    assert idle["gpu_link_width_max"][0] == loaded["gpu_link_width_max"][0]
    assert idle["gpu_link_gen"][0] == 0


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no nvidia-smi")
def test_gpu_properties_match_nvidia_smi(survey):
    file = Survey(survey([], "--modes", "pinned_h2d", ranks=1, **REAL).path)
    queries = {
        "index": "index",
        "serial": "serial",
        "vbios": "vbios_version",
        "driver": "driver_version",
        "power_limit": "enforced.power.limit",
        "link_width": "pcie.link.width.current",
        "ecc_uncorrected": "ecc.errors.uncorrected.volatile.total",
    }
    query = ["--format=csv,noheader,nounits", f"--query-gpu={','.join(queries.values())}"]
    smi_output = subprocess.check_output(
        ["nvidia-smi", "-i", file["gpu_pci"][0], *query], text=True
    )
    for name, smi_value in zip(queries, smi_output.strip().split(", "), strict=True):
        recorded = file[f"gpu_{name}"][0]
        assert "N/A" in smi_value or recorded == (
            smi_value if isinstance(recorded, str) else float(smi_value)
        ), name
    assert file["gpu_kernel"][0] == os.uname().release and file["gpu_xids"][0] == ""
    assert (file["pinned_h2d/sm_mhz"] > 0).all()


def test_a_soak_loads_every_component_and_passes(survey):
    run = survey([], "--modes", "soak", "--duration", 6, ranks=1, **REAL)
    assert run.returncode == 0, run.stdout + run.stderr
    file = Survey(run.path)
    assert len(file["soak/batch_values"]) == 6
    for name in ("values", "arithmetic", "h2d", "d2h", "sm_mhz", "temperature"):
        assert (file[f"soak/batch_{name}"] > 0).all(), name


def test_odd_sizes_in_every_mode(survey):
    run = survey(
        [],
        "--sizes",
        "1,7,4099,3000001",
        "--samples",
        3,
        "--passes",
        3,
        "--chunk-sizes",
        "16,4112,16M",
        ranks=1,
        **REAL,
    )
    assert Survey(run.path).statuses() <= {"ok", "skipped"}, run.stdout


def test_a_size_above_four_gibibytes(survey):
    modes = "pinned_h2d,zerocopy_d2h,staged_d2h,device_*"
    run = survey([], "--modes", modes, "--sizes", 2**32 + 4099, "--samples", 2, ranks=1, **REAL)
    file = Survey(run.path)
    if "unmeasured" in file.statuses():
        pytest.skip("this machine has too little memory")
    assert file.statuses() <= {"ok", "skipped"}, run.stdout


def test_peers_reach_each_other_through_ipc(survey):
    run = survey([], *SHARED, "peer_*", "--sizes", "4099,16M", ranks=3, **REAL)
    file = Survey(run.path)
    assert file.statuses() == {"ok"}, run.stdout
    assert file["peer_copy_read/link"][0, 1, 0] == "same_chip"


def test_ranks_on_one_gpu_cannot_total_more_than_its_link(survey):
    file = Survey(survey([], *SHARED, "pinned_h2d", ranks=2, **REAL).path)
    assert file.statuses() == {"ok"}
    assert not file["pinned_h2d/node_total"][0, 0] > file["pinned_h2d/limit"][0, 0, 0]


@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGSTOP, "hung"), (signal.SIGSEGV, "crashed")]
)
def test_a_stopped_or_crashed_worker_loses_only_its_own_results(
    launch, tmp_path, signal_number, status
):
    arguments = (*SHARED, "pinned_?2?,duplex_*", "--samples", 150, "--timeout", 2)
    job = launch([], *arguments, ranks=2, **REAL)
    assert wait_until(lambda: job.path.exists() and Survey(job.path).measured_cells())
    os.kill(find_pid(tmp_path, 0, worker=True), signal_number)
    job.communicate(timeout=120)
    file = Survey(job.path)
    assert job.returncode == 1 and file.attrs["complete"]
    assert list(file["gpu_status"]) == [status, "ok"] and file.statuses(1) == {"ok"}
    assert np.isfinite(file.values("pinned_h2d")[0, 0]).all()
    assert list_job_processes(tmp_path) == []


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("program", ["kernels", "survey"])
def test_compute_sanitizer_is_clean(build, tmp_path, program):
    command = [build / "tests/gpu/test_kernels", "small"]
    if program == "survey":
        command = [build / "bwsurvey", "run", "--sizes", "1,4099,1M", "--samples", "2", "--brief"]
        listing = subprocess.check_output([build / "bwsurvey", "modes"], text=True)
        modes = [line.split()[0] for line in listing.splitlines()[1:]]
        # The scan would leave no memory for the sanitizer.
        excluded = ("device_scan", "soak", "net_", "nic_", "node_")
        command += ["--modes", ",".join(mode for mode in modes if not mode.startswith(excluded))]
    tool = ["compute-sanitizer", "--target-processes", "all", "--error-exitcode", "9"]
    env = {**os.environ, **ONE_GPU}
    run = subprocess.run(tool + command, cwd=tmp_path, env=env, capture_output=True, text=True)
    if "Device not supported" in run.stdout:
        pytest.skip("compute-sanitizer does not support this machine")
    assert run.returncode == 0 and "ERROR SUMMARY: 0 errors" in run.stdout, run.stdout
