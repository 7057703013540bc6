"""jobs/preflight, in the batch script of an unprivileged user."""

import re
import shlex

import pytest
from slurm_cluster import UNPRIVILEGED_USER

AS_USER = ["setpriv", f"--reuid={UNPRIVILEGED_USER}", "--regid=nogroup", "--clear-groups"]
INPUT_FILES = {"cluster.txt", "site.sh", "job.sh", "job.out", "tmp", "accepted.h5"}


def run_as_user(operator, *command, **env):
    temp_directory = operator.directory / "tmp"
    temp_directory.mkdir(exist_ok=True)
    temp_directory.chmod(0o1777)
    return operator.run(
        *AS_USER, *command, HOME=str(operator.directory), TMPDIR=str(temp_directory), **env
    )


def run_job(operator, sbatch_options, preflight_options="", **env):
    """Returns preflight's line, and whether the rest of the script ran."""
    preflight = shlex.quote(str(operator.jobs / "preflight"))
    script = f"#!/bin/bash\n{preflight} {preflight_options} || exit\necho workload\n"
    (operator.directory / "job.sh").write_text(script)
    sbatch = ["sbatch", "-o", "job.out", "--mem=4000", *sbatch_options.split(), "job.sh"]
    result = run_as_user(operator, *sbatch, **env)
    assert result.returncode == 0, result.stderr
    operator.cluster.wait_for_empty_queue()
    line, *rest = (operator.directory / "job.out").read_text().splitlines()
    assert rest in ([], ["workload"]) and line.startswith("bwsurvey preflight: ")
    return line, bool(rest)


def list_created_files(operator):
    paths = [*operator.directory.iterdir(), *(operator.directory / "tmp").glob("tmp.*")]
    return {path.name for path in paths} - INPUT_FILES


@pytest.mark.parametrize(
    ("sbatch_options", "expected"),
    [
        ("-w n[1-3] --exclusive --gres=gpu:1 --ntasks-per-node=1", "9 GPUs on 3 nodes"),
        ("-w n[1-2] --ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=2", "4 GPUs on 2 nodes"),
        ("-w n1 --ntasks=1 --gres=gpu:3", "3 GPUs on 1 node"),
        ("-w n2,cpu1 --exclusive", "2 GPUs on 1 node"),
    ],
)
def test_allocation_passes_and_leaves_no_file(operator, sbatch_options, expected):
    line, has_run = run_job(operator, sbatch_options)
    assert "PASS" in line and expected in line and has_run, line
    assert list_created_files(operator) == set()


def test_shared_node_tests_only_the_jobs_gpus(operator):
    """The other job's GPU is faulty, and the baseline has all four GPUs."""
    assert operator.submit("-wn1", "--profile=quick", "-o", "accepted.h5", "-W").returncode == 0
    operator.set_site(f"preflight_options=(--baseline {operator.directory}/accepted.h5)")
    operator.set_faults(n1={0: "error=pinned_h2d"})
    other_job = operator.start_other_job("n1", "--gres=gpu:1")
    command = ["salloc", "-Q", "-wn1", "--mem=4000", "--gpus=2", operator.jobs / "preflight"]
    result = run_as_user(operator, *command)
    assert result.returncode == 0 and "2 GPUs on 1 node" in result.stdout, result.stdout
    assert "not compared" not in result.stdout and list_created_files(operator) <= {"accepted.log"}
    assert operator.cluster.check_output("squeue", "-h", "-j", other_job, "-o", "%t") == "R"


def test_failure_prints_an_exclude_list_that_avoids_the_node(operator):
    operator.set_faults(n1={2: "width=4"})
    request = "--nodes=2 --exclusive --gres=gpu:1"
    line, has_run = run_job(operator, f"{request} -w n1 --exclude=n5")
    assert "FAIL" in line and line.endswith("--exclude=n[1,5]") and not has_run, line
    (saved_survey,) = list_created_files(operator)
    assert saved_survey in line and operator.get_failures(saved_survey) == {("n1", "link_width")}
    assert operator.cluster.get_drain_reason("n1") == ""
    assert run_job(operator, f"{request} {line.split()[-1]}")[1]


def test_slow_nic_is_excluded(operator):
    operator.set_faults(n2={1: "slow=0.3@net_*"})
    line, has_run = run_job(operator, "-w n[1-3] --gres=gpu:2")
    assert line.endswith("--exclude=n2") and not has_run, line


def test_remote_cpus_and_an_unreadable_baseline_do_not_stop_the_job(operator):
    operator.set_faults(n2={0: "numa"})
    line, has_run = run_job(operator, "-w n2 --gpus=1", "--baseline absent.h5")
    assert "not compared with the baseline absent.h5" in line and "remote_numa" in line and has_run


@pytest.mark.parametrize(
    ("sbatch_options", "env", "message"),
    [
        ("-w cpu1", {}, "has no GPUs"),
        ("-w n2 --gpus=1", {"BWSURVEY_MPI": "nonsense"}, "nonsense"),
        ("-w n2 --gpus=1", {"BWSURVEY_SIM_PACE": "30"}, "no verdict within --limit"),
    ],
)
def test_job_that_cannot_be_checked_excludes_no_node(operator, sbatch_options, env, message):
    line, has_run = run_job(operator, sbatch_options, "--limit 3 --timeout 60", **env)
    assert re.search(f"ERROR: .*{message}", line) and "--exclude" not in line and not has_run
