"""Job configuration errors drain no node, and an absent GPU is still reported as missing."""

import os
import signal
import subprocess

import pytest
from processes import find_pid
from surveys import Survey

FAST_OPTIONS = ("--modes", "pinned_h2d")
HOST_ENVIRONMENT = {"BWSURVEY_SIM_SEES": "host", "SLURMD_NODENAME": "a"}


def get_host_lists(cli, path):
    return tuple(
        cli("check", option, path).stdout.strip() for option in ("--hostlist", "--resurvey")
    )


@pytest.mark.parametrize(
    ("visible", "devices", "expected"),
    [
        ("0", None, "3"),  # --gpu-bind=map_gpu:0
        ("0,1", None, "3"),
        ("", None, None),
        ("NoDevFiles", None, None),
        (None, 0, None),  # a step that asked for no GPU
        (None, 1, "3"),  # an epilog inside a job's control group
        ("0,1,2", 2, None),
    ],
)
def test_hidden_gpus_are_unmeasured(survey, cli, tmp_path, visible, devices, expected):
    for device_index in range(devices or 0):
        (tmp_path / f"gpu{device_index}").touch()
    settings = {
        "CUDA_VISIBLE_DEVICES": visible,
        "BWSURVEY_SIM_DEVICES": None if devices is None else str(tmp_path / "gpu"),
        "SLURM_GPUS_ON_NODE": expected,
    }
    env = HOST_ENVIRONMENT | {name: value for name, value in settings.items() if value is not None}
    run = survey(["a h100"] * 3, *FAST_OPTIONS, env=env, direct=True)
    assert run.returncode == 1 and "give it the whole node" in run.stdout
    assert "power-cycle" not in run.stdout
    assert get_host_lists(cli, run.path) == ("", "a")


@pytest.mark.parametrize("visible", [None, "0,1", "0,1,2"])
def test_absent_gpu_is_missing_for_any_visible_devices(survey, cli, visible):
    env = HOST_ENVIRONMENT | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    lines = ["a h100", "a h100", "a h100 missing"]
    run = survey(lines, *FAST_OPTIONS, "--expect-gpus=3", env=env, direct=True)
    assert Survey(run.path).failures() == {("a", None, "missing")}
    assert get_host_lists(cli, run.path) == ("a", "")


def test_too_few_ranks(survey, cli):
    run = survey(["a h100"] * 3, *FAST_OPTIONS, ranks=2, env={"SLURM_GPUS_ON_NODE": "3"})
    assert get_host_lists(cli, run.path) == ("", "a")


def test_mpi_init_failure_lists_all_nodes_for_resurvey(survey, cli):
    step = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NODELIST": "a,r[1-2]n[09-10,7]"}
    run = survey(
        ["a h100"],
        *FAST_OPTIONS,
        direct=True,
        env=step | {"OMPI_MCA_pml": "absent", "BWSURVEY_CONTROL_INTERFACE": "mpi"},
    )
    assert get_host_lists(cli, run.path) == ("", "a,r1n[7,09-10],r2n[7,09-10]")
    assert "MPI did not start" in cli("check", run.path).stdout


def test_rank_ignores_node_name_forwarded_by_mpich(build, tmp_path):
    (tmp_path / "cluster.txt").write_text("a h100\nb v100\n")
    forwarded = "MPI_LOCALRANKID=0 PMI_RANK=0 PMI_SIZE=1 SLURMD_NODENAME=b SLURM_GPUS_ON_NODE=4"
    daemon = ["sh", "-c", f'{forwarded} "$0" run -o s.h5 --modes=pinned_h2d; exit $?']
    env = {**os.environ, **HOST_ENVIRONMENT, "BWSURVEY_SIM": "cluster.txt"}
    subprocess.run([*daemon, build / "bwsurvey-sim"], cwd=tmp_path, env=env, check=True)
    assert list(Survey(tmp_path / "s.h5")["gpu_node"]) == ["a"]


def test_out_of_memory_gpu_is_listed_for_resurvey(survey, cli):
    run = survey(["a h100 oom=open"], *FAST_OPTIONS, direct=True)
    assert "out of memory" in run.stdout and get_host_lists(cli, run.path) == ("", "a")


@pytest.mark.parametrize(
    ("signal_number", "host_lists"), [(signal.SIGKILL, ("", "a")), (signal.SIGSEGV, ("a", ""))]
)
def test_only_worker_crash_is_attributed_to_gpu(catch, cli, tmp_path, signal_number, host_lists):
    job = catch(["a h100"] * 2, "--modes", "quick,peer_copy_*", direct=True)
    os.kill(find_pid(tmp_path, 1, worker=True), signal_number)
    job.hurry()
    job.communicate(timeout=60)
    assert get_host_lists(cli, job.path) == host_lists
