"""`bwsurvey run` by itself, which starts a rank for each GPU that it sees."""

import os
import signal
import subprocess

import pytest
from processes import find_pid, list_job_processes, wait_until
from surveys import Survey

QUICK = ("--profile", "quick")
NODE = ["a h100"] * 3


def test_results_match_those_under_a_launcher(survey, tmp_path):
    options = ("--modes", "pinned_h2d,device_copy,peer_*")
    direct = survey([*NODE, "b a100"], *options, direct=True, env={"PATH": ""})
    assert direct.returncode == 0, direct.stdout + direct.stderr
    assert list_job_processes(tmp_path) == []
    file, launched = Survey(direct.path), Survey(survey(NODE, *options, output="mpi.h5").path)
    assert list(file["gpu"]) == list(launched["gpu"]) and file.modes == launched.modes
    assert file.statuses() == {"ok"}
    for mode in file.modes:
        assert file.medians(mode) == pytest.approx(launched.medians(mode), rel=0.02, nan_ok=True)


def test_results_larger_than_the_socket_buffer_arrive_complete(survey):
    run = survey(NODE[:2], "--modes", "device_write", "--sizes=1M", "--samples=1e5", direct=True)
    file = Survey(run.path)
    assert file.statuses() == {"ok"} and file.has_numbers_only_where_measured()


@pytest.mark.parametrize(
    ("fault", "cause"), [("hang=pinned_d2h", "hung"), ("error=init", "error"), ("missing",) * 2]
)
def test_a_faulty_gpu_does_not_affect_the_others(survey, fault, cause):
    lines = [*NODE[:2], f"a h100 {fault}"]
    expected = ["--expect-gpus=3"] if fault == "missing" else []
    file = Survey(survey(lines, *QUICK, *expected, "--timeout=2", direct=True).path)
    assert list(file["gpu_status"]) == ["ok", "ok", cause]
    assert file.statuses([0, 1]) == {"ok"}


@pytest.mark.parametrize(
    ("rank", "signal_number"),
    [(0, signal.SIGINT), (0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGSTOP)],
)
def test_a_signal_leaves_an_incomplete_survey_and_no_process(catch, tmp_path, rank, signal_number):
    job = catch(NODE, *QUICK, "--timeout=2", direct=True)
    os.kill(find_pid(tmp_path, rank), signal_number)
    job.hurry()
    job.communicate(timeout=60)
    file = Survey(job.path)
    assert job.returncode != 0 and not file.attrs["complete"]
    assert wait_until(lambda: not list_job_processes(tmp_path), 10)
    assert rank == 0 or file.statuses([0, 2]) == {"ok"}


def test_a_shell_inside_a_slurm_step_is_not_a_launcher(survey):
    step = {"SLURM_STEP_NUM_TASKS": "1", "SLURM_TASK_PID": str(os.getpid())}
    assert Survey(survey(NODE, *QUICK, direct=True, env=step).path)["gpu_rank"].min() == 0


@pytest.mark.parametrize("closed", [">&- 2>&-", "<&-", "<&- >&- 2>&-"])
def test_closed_standard_descriptors_are_tolerated(build, tmp_path, closed):
    (tmp_path / "cluster.txt").write_text("\n".join(NODE))
    line = f'BWSURVEY_SIM=cluster.txt "$0" run --profile quick -o survey.h5 {closed}'
    run = subprocess.run(["sh", "-c", line, build / "bwsurvey-sim"], cwd=tmp_path, check=False)
    # A failed write to standard output is an error, but only after the survey has been saved.
    assert run.returncode == (2 if ">&-" in closed else 0)
    assert Survey(tmp_path / "survey.h5").statuses() == {"ok"}


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_concurrent_runs_write_separate_files(build, tmp_path, force):
    (tmp_path / "cluster.txt").write_text("a h100\n")
    env = {**os.environ, "BWSURVEY_SIM": "cluster.txt"}
    command = [build / "bwsurvey-sim", "run", "--modes=pinned_h2d", "--brief", *force, "--label"]
    runs = [subprocess.Popen([*command, str(i)], cwd=tmp_path, env=env) for i in range(6)]
    assert [run.wait() for run in runs] == [0] * 6
    assert sorted(Survey(path).attrs["label"] for path in tmp_path.glob("*.h5")) == list("012345")
