"""One synchronized job over all the nodes."""

import os
import shutil
import signal
from pathlib import Path

import h5py
import pytest
from slurm_cluster import NODES, wait_until

GPU_COUNTS = {"n1": 4, "n2": 2, "n3": 3}
with_and_without_constrain_devices = pytest.mark.parametrize(
    "operator", [True, False], ids=["constrained", "unconstrained"], indirect=True
)


@with_and_without_constrain_devices
def test_every_gpu_is_measured_once(operator):
    result = operator.submit("-p", "gpu", "--profile", "quick", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    output = Path(result.stdout.splitlines()[0])
    models = operator.get_measured_models(output)
    assert models.keys() == GPU_COUNTS.keys()
    for node, names in models.items():
        for name, model in zip(names, NODES[node][1], strict=True):
            assert model in name.lower()
    with h5py.File(output) as file:
        assert sorted(file["gpu_rank"][:]) == list(range(9))
    assert operator.get_attribute("not_surveyed", output) == "n4 (drained), n5 (down)"
    assert operator.get_attribute("slurm_job_id", output) in result.stderr.replace(".", " ").split()


@with_and_without_constrain_devices
def test_without_pmix(operator):
    result = operator.survey("-p", "gpu", "--wait", BWSURVEY_MPI="mpirun")
    assert result.returncode == 0, result.stdout + result.stderr
    assert operator.count_measured_gpus() == GPU_COUNTS
    assert "mpirun" in (operator.directory / "survey.log").read_text()


@with_and_without_constrain_devices
@pytest.mark.parametrize(
    "srun_options",
    ["--ntasks=9", "--gpus=9 --ntasks-per-gpu=1", "--gpus=9 --ntasks=9 --gpu-bind=map_gpu:0"],
)
def test_invalid_task_layout_fails_and_drains_nothing(operator, srun_options):
    step = f'srun --mpi=pmix {srun_options} "$0" run --modes pinned_h2d -o survey.h5'
    script = f"jobs_directory=.; source site.sh; salloc -w n[1-3] --exclusive --mem=0 {step}"
    assert operator.run("bash", "-c", script, operator.program).returncode != 0
    assert sum(operator.count_measured_gpus().values()) < 9
    assert {cause for _, cause in operator.get_failures()} == {"unmeasured"}
    assert operator.list_nodes("--resurvey") and not operator.list_nodes("--hostlist")


def test_soak_runs_for_requested_duration(operator):
    result = operator.submit("-w", "n2", "--profile", "soak", "--duration", "20min", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    with h5py.File(result.stdout.splitlines()[0]) as file:
        assert file["sustained/soak/length"][:].ravel() == pytest.approx([1200] * 2, abs=1)


def test_nodes_with_equal_counts(operator):
    operator.cluster.undrain("n4")
    result = operator.survey("-w", "n2,n4", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    assert operator.count_measured_gpus() == {"n2": 2, "n4": 2}


def test_submitted_from_inside_another_job(operator):
    outer = ["srun", "-w", "cpu1", "--cpus-per-task=8", "--mem-per-cpu=10", "--ntasks-per-node=1"]
    options = ["-w", "n[2-3]", "--modes", "pinned_h2d", "-o", "survey.h5", "--wait"]
    result = operator.run(*outer, operator.jobs / "submit", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert operator.count_measured_gpus() == {"n2": 2, "n3": 3}


def test_more_mig_slices_than_cpus(operator):
    result = operator.survey("-p", "mig", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    assert operator.count_measured_gpus() == {"mig1": 3}


def test_printed_command_quotes_metacharacters(operator):
    label = 'it\'s "$HOME" `touch hit`; * -x'
    name = "a b $(touch hit) %j 'c'.h5"
    options = ["-w", "n[2-3]", "-o", name, "--label", label, "--export=NONE", "--dry-run"]
    stdout = operator.survey(*options).stdout
    assert operator.run("bash", "-c", stdout).returncode == 0
    operator.cluster.wait_for_empty_queue()
    assert operator.count_measured_gpus(name) == {"n2": 2, "n3": 3}
    assert operator.get_attribute("label", name) == label
    created = {path.name for path in operator.directory.iterdir()} - {"cluster.txt", "site.sh"}
    assert created == {name, name.replace(".h5", ".log")}


def test_a_copy_of_the_batch_script(operator):
    shutil.copy(operator.jobs / "survey.sbatch", operator.directory / "mine.sbatch")
    command = ["sbatch", "-w", "n[2-3]", "mine.sbatch", "--modes", "pinned_h2d", "-o", "survey.h5"]
    assert operator.run(*command, BWSURVEY_JOBS=str(operator.jobs)).returncode == 0
    operator.cluster.wait_for_empty_queue()
    assert operator.count_measured_gpus() == {"n2": 2, "n3": 3}
    assert not operator.get_failures()


def test_faulty_and_missing_gpus_are_reported(operator):
    operator.set_faults(n1={0: "hang=pinned_h2d", 2: "slow=0.5"}, n2={1: None})
    result = operator.survey("-p", "gpu", "--timeout", "5", "--wait")
    assert result.returncode == 1, result.stdout + result.stderr
    assert operator.get_failures() == {("n1", "hung"), ("n1", "slow"), ("n2", "missing")}
    assert operator.count_measured_gpus() == {"n1": 3, "n2": 1, "n3": 3}
    assert operator.list_nodes("--hostlist") == ["n1", "n2"]


def start_long_survey(operator):
    """Returns submit's process, once the first results are on disk."""
    operator.set_site("export BWSURVEY_SIM_PACE=0.2")
    command = [operator.jobs / "submit", "-w", "n[2-3]", "-o", "survey.h5", "--wait"]
    submit_process = operator.cluster.start(*command, cwd=operator.directory, env=operator.env)
    output = operator.directory / "survey.h5"
    wait_until(lambda: output.exists() and operator.count_measured_gpus(), "a checkpoint")
    return submit_process


def list_survey_processes(operator, node):
    matches = []
    for pid in operator.cluster.list_processes(node):
        stat = Path(f"/proc/{pid}/stat").read_text().split()
        if "bwsurvey" in stat[1] and stat[2] != "Z":
            matches.append((pid, int(stat[3])))
    return matches


def assert_saved_as_incomplete(operator, submit_process):
    stdout, stderr = submit_process.communicate(timeout=90)
    assert submit_process.returncode == 1, stdout + stderr
    assert not operator.get_attribute("complete")
    assert (operator.list_nodes("--hostlist"), operator.list_nodes("--resurvey")) == (
        [],
        ["n2", "n3"],
    )
    assert operator.count_measured_gpus() == {"n2": 2, "n3": 3}
    assert list_survey_processes(operator, "n2") + list_survey_processes(operator, "n3") == []


def test_scancel_keeps_what_was_measured(operator):
    submit_process = start_long_survey(operator)
    operator.cluster.check_output("scancel", "--user=root")
    assert_saved_as_incomplete(operator, submit_process)
    assert operator.get_attribute("stopped")


def test_a_killed_rank_keeps_what_was_measured(operator):
    submit_process = start_long_survey(operator)
    list_processes = dict(list_survey_processes(operator, "n3"))
    rank = next(pid for pid, parent in list_processes.items() if parent not in list_processes)
    os.kill(rank, signal.SIGKILL)
    assert_saved_as_incomplete(operator, submit_process)
    # Open MPI 5 ends rank 0 at once, so that it cannot record the stop reason.
    assert "Open MPI v5" in operator.get_attribute("mpi_version") or operator.get_attribute(
        "stopped"
    )


def test_stale_output_is_not_reported_as_new_result(operator):
    assert operator.survey("-w", "n2", "--wait").returncode == 0
    command = [operator.jobs / "submit", "-w", "n2", "-f", "-o", "survey.h5", "--hold", "--wait"]
    submit_process = operator.cluster.start(*command, cwd=operator.directory, env=operator.env)
    job = wait_until(lambda: operator.cluster.check_output("squeue", "-h", "-o", "%i"), "the job")
    assert "are in the queue" in operator.survey("-w", "n2", "--force").stderr
    operator.cluster.check_output("scancel", job)
    assert "ended without writing" in submit_process.communicate(timeout=60)[1]
    assert submit_process.returncode == 2
