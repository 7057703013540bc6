"""Jobs that receive a signal, and ranks that are killed or stopped."""

import os
import resource
import signal
import time

import pytest
from campaign import run_campaign
from processes import find_pid, list_job_processes, wait_until
from surveys import Survey

CLUSTER = ["a h100", "a h100", "b a100", "b a100", "c v100"]
QUICK = ("--profile", "quick")
# By default mpirun sends KILL 1 s after TERM, which on a loaded machine can precede the save.
LATE_KILL = {"OMPI_MCA_odls_base_sigkill_timeout": "4"}


def count_saved_measurements(path):
    return Survey(path).measured_cells() if path.exists() else 0


def assert_ends_incomplete(job, cli, tmp_path):
    job.communicate(timeout=60)
    file = Survey(job.path)
    assert job.returncode != 0 and not file.attrs["complete"]
    assert file.has_numbers_only_where_measured()
    assert cli("check", job.path).returncode == 1
    assert wait_until(lambda: not list_job_processes(tmp_path), 10)
    return file


@pytest.mark.parametrize("target", ["launcher", 0, 3])
def test_an_interrupted_survey_is_saved_and_marks_no_gpu_unresponsive(catch, cli, tmp_path, target):
    job = catch(CLUSTER, *QUICK, env=LATE_KILL if target == "launcher" else {})
    saved_count = count_saved_measurements(job.path)
    os.kill(job.pid if target == "launcher" else find_pid(tmp_path, target), signal.SIGINT)
    file = assert_ends_incomplete(job, cli, tmp_path)
    assert file.measured_cells() >= saved_count and file.attrs["stopped"]
    assert not file["gpu_silent"].any()


def test_killing_rank_0_during_a_hang_keeps_earlier_results(launch, cli, tmp_path):
    lines = ["a h100", "a h100 hang=device_copy", "b h100"]
    job = launch(lines, *QUICK, env={"BWSURVEY_SIM_PACE_UNTIL": str(tmp_path / "never")})
    assert wait_until(lambda: count_saved_measurements(job.path) == 3 * 13, 25)
    os.kill(find_pid(tmp_path, 0), signal.SIGKILL)
    assert assert_ends_incomplete(job, cli, tmp_path).measured_cells() == 3 * 13


@pytest.mark.parametrize(("rank", "node"), [(1, "a"), (4, "c")])
def test_a_dead_rank_is_named(catch, cli, tmp_path, rank, node):
    job = catch(CLUSTER, *QUICK, env=LATE_KILL)
    os.kill(find_pid(tmp_path, rank), signal.SIGKILL)
    file = assert_ends_incomplete(job, cli, tmp_path)
    assert f"rank {rank} on {node}" in file.attrs["stopped"]
    assert list(file["gpu_rank"][file["gpu_silent"] == 1]) == [rank]


@pytest.mark.parametrize(("rank", "complete_gpus"), [(3, [0, 1, 2, 4]), (2, [0, 1, 4])])
def test_the_survey_continues_without_a_stopped_rank(catch, cli, tmp_path, rank, complete_gpus):
    job = catch(CLUSTER, *QUICK, "--timeout", 2)
    os.kill(find_pid(tmp_path, rank), signal.SIGSTOP)
    job.hurry()
    file = assert_ends_incomplete(job, cli, tmp_path)
    assert f"rank {rank} on b" in file.attrs["stopped"]
    assert file.statuses(complete_gpus) == {"ok"}
    assert {node for node, _, _ in file.failures()} <= {"b", ""}


def test_the_job_exits_when_rank_0_is_stopped(catch, cli, tmp_path):
    job = catch(CLUSTER, *QUICK, "--timeout", 2)
    os.kill(find_pid(tmp_path, 0), signal.SIGSTOP)
    assert assert_ends_incomplete(job, cli, tmp_path).measured_cells()


def test_a_suspended_job_resumes(catch, tmp_path):
    job = catch(CLUSTER, *QUICK, "--timeout", 2)
    processes = list_job_processes(tmp_path)
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)
    time.sleep(3)  # longer than --timeout
    for process in processes:
        os.kill(process.pid, signal.SIGCONT)
    job.hurry()
    job.communicate(timeout=60)
    assert job.returncode == 0


def test_a_failed_save_prints_the_results_and_keeps_the_existing_file(cli, tmp_path):
    (tmp_path / "cluster.txt").write_text("a h100\n")
    env = {**os.environ, "BWSURVEY_SIM": "cluster.txt"}
    cli("run", "--profile", "quick", "-o", "s.h5", env=env)
    previous_content = (tmp_path / "s.h5").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    run = cli(
        "run", "--profile", "quick", "-o", "s.h5", "--force", env=env, preexec_fn=limit_file_size
    )
    assert run.returncode == 2 and "s.h5" in run.stderr and "pinned_h2d" in run.stdout
    assert (tmp_path / "s.h5").read_bytes() == previous_content


def test_a_short_fault_campaign(build, tmp_path):
    assert run_campaign(build, tmp_path, runs=6, seed=1, jobs=2) == []


def test_an_unresponsive_node_is_recorded_before_the_timeout(catch, cli, tmp_path):
    job = catch(CLUSTER, *QUICK)
    os.kill(find_pid(tmp_path, 4), signal.SIGSTOP)
    assert wait_until(lambda: "rank 4 on c" in Survey(job.path).attrs.get("stopped", ""), 20)
    os.kill(find_pid(tmp_path, 0), signal.SIGKILL)
    assert "rank 4 on c" in assert_ends_incomplete(job, cli, tmp_path).attrs["stopped"]


@pytest.mark.parametrize("delay", [0.02, 0.07, 0.13, 0.2])
def test_sigterm_during_the_peer_modes_leaves_a_valid_file(launch, cli, tmp_path, delay):
    # The last mode hangs, so the job cannot end before the signal.
    lines = ["a h100"] * 6 + ["b h100", "b h100 hang=peer_one_to_all"]
    job = launch(lines, "--modes", "peer_*", "--sizes", "4K..64M")
    assert wait_until(lambda: job.path.exists() and Survey(job.path).modes)
    time.sleep(delay)
    os.kill(find_pid(tmp_path, 0), signal.SIGTERM)
    file = assert_ends_incomplete(job, cli, tmp_path)
    assert job.returncode == 1 and file.statuses() <= {"ok", "unmeasured"}
    assert list(file["gpu_rank"]) == list(range(8)) and set(file["gpu_status"]) == {"ok"}
