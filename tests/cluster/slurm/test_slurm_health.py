"""jobs/healthcheck, on a node of the cluster."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from slurm_cluster import wait_until


def run_healthcheck(operator, *options, node="n2", **env):
    result = operator.run(operator.jobs / "healthcheck", *options, node=node, **env)
    assert len((result.stdout + result.stderr).splitlines()) == 1, result.stdout + result.stderr
    return result


def mock_nvidia_smi(operator, script):
    (operator.directory / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (operator.directory / "nvidia-smi").chmod(0o755)
    operator.set_site(f"PATH={operator.directory}:$PATH")


def test_regression_drains_only_with_drain_option(operator):
    assert run_healthcheck(operator, "-o", "good.h5", "--drain", node="n3").returncode == 0
    assert operator.count_measured_gpus("good.h5") == {"n3": 3}
    operator.set_faults(n3={0: "slow=0.85"})
    assert run_healthcheck(operator, "--baseline", "good.h5", node="n3").returncode == 1
    assert operator.cluster.get_drain_reason("n3") == ""
    assert run_healthcheck(operator, "--baseline=good.h5", "--drain", node="n3").returncode == 1
    reason = operator.cluster.get_drain_reason("n3")
    assert re.match(r"bwsurvey: FAIL.*GPU 0.*\d GB/s", reason)
    saved_path = Path(re.search(r"\[(/.*\.h5)\]", reason)[1])
    assert saved_path.parent == operator.directory / "kept" and operator.list_nodes(
        "--hostlist", saved_path
    ) == ["n3"]


@pytest.mark.parametrize(
    ("gpus", "fault", "expected_text"),
    [(4, "nonvlink", "NVLink"), (1, "nopeer", "GPU 0"), (4, "slow=0.1@peer_*", "peer_gpu")],
)
def test_the_links_between_gpus_are_checked(operator, gpus, fault, expected_text):
    operator.set_faults(n1=dict.fromkeys(range(gpus), fault))
    assert run_healthcheck(operator, "--drain", node="n1").returncode == 1
    assert expected_text in operator.cluster.get_drain_reason("n1")


def test_a_cause_that_the_site_accepts_drains_nothing(operator):
    operator.set_faults(n2={1: "width=4"})
    (operator.directory / "rules").write_text("accept n2 link_width\n")
    result = run_healthcheck(operator, "--drain", "--rules", "rules")
    assert result.returncode == 0 and "link_width" in result.stdout


def test_missing_baseline_disables_only_baseline_comparison(operator):
    result = run_healthcheck(operator, "--drain", "--baseline=absent.h5")
    assert result.returncode == 0 and "not compared with the baseline absent.h5" in result.stdout
    operator.set_faults(n2={1: "width=4"})
    assert run_healthcheck(operator, "--drain", "--baseline=cluster.txt").returncode == 1
    assert "link_width" in operator.cluster.get_drain_reason("n2")


@pytest.mark.parametrize("point", ["init", "peer_copy_read"])
def test_hang_is_detected_within_time_limit(operator, point):
    operator.set_faults(n2={1: f"hang={point}"})
    assert run_healthcheck(operator, "--drain", "--limit=6").returncode == 1
    assert "hung" in operator.cluster.get_drain_reason("n2")


def test_inaccessible_gpu_drains_nothing(operator):
    (operator.directory / "gpu0").touch()
    operator.set_site(f"export BWSURVEY_SIM_DEVICES={operator.directory}/gpu")
    result = run_healthcheck(operator, "--drain")
    assert result.returncode == 2 and "could not check" in result.stdout
    assert operator.cluster.get_drain_reason("n2") == ""
    assert run_healthcheck(operator, "--exit-status").returncode == 0


@pytest.mark.parametrize("operator", ["tree"], indirect=True)
def test_health_check_program_locates_slurm(operator):
    """slurmd sets no SLURM_CONF, and this PATH lacks Slurm's commands and mpirun."""
    tools = operator.directory / "tools"
    tools.mkdir()
    for tool in Path(shutil.which("sinfo")).parent.iterdir():
        if not re.match("sinfo|scontrol|mpi|orte", tool.name):
            (tools / tool.name).symlink_to(tool)
    script, log = shlex.quote(str(operator.jobs / "healthcheck")), operator.directory / "lines"
    log.touch()
    operator.set_faults(n2={1: None})
    other_job = operator.start_other_job("n2", "--gres=gpu:1")
    settings = f"PATH={tools} BWSURVEY_SITE={operator.directory}/site.sh"
    line = f"[ $SLURMD_NODENAME != n2 ] || {settings} {script} --drain >>{log}"
    operator.cluster.set_script("health", line)
    wait_until(lambda: "SKIPPED: a job holds" in log.read_text(), "a check beside the job")
    operator.cluster.check_output("scancel", other_job)
    assert "missing" in wait_until(lambda: operator.cluster.get_drain_reason("n2"), "the drain")


def test_slurm_query_failure_is_reported(operator):
    operator.set_site(f"export SLURM_CONF={operator.directory}/cluster.txt")
    result = run_healthcheck(operator)
    assert result.returncode == 2 and "SLURM_CONF" in result.stdout


def test_missing_gres_gpu_fails_and_preserves_drain_reason(operator):
    operator.set_faults(n4={1: None})
    result = run_healthcheck(operator, "--drain", node="n4")
    assert result.returncode == 1
    assert "missing" in result.stdout
    assert operator.cluster.get_drain_reason("n4") == "fan's $broken | 2"


def test_allocated_gpus_are_skipped(operator):
    operator.start_other_job("n2", "--gres=gpu:1")
    result = run_healthcheck(operator, "-o", "survey.h5")
    assert (result.returncode, "SKIPPED" in result.stdout) == (0, True)
    assert not (operator.directory / "survey.h5").exists()


def test_gpus_in_use_outside_slurm_are_skipped(operator):
    mock_nvidia_smi(operator, "echo 4242")
    assert "SKIPPED: a process" in run_healthcheck(operator).stdout


def test_time_limit_stops_the_check(operator):
    operator.set_site("export BWSURVEY_SIM_PACE=0.4")
    result = run_healthcheck(operator, "--limit", "3", "--timeout", "30", "--drain")
    assert (result.returncode, "no verdict" in result.stdout) == (1, True)
    assert operator.cluster.get_drain_reason("n2") == ""


def test_a_driver_that_hangs_fails(operator):
    mock_nvidia_smi(operator, "sleep 600")
    result = run_healthcheck(operator, "--limit", "3")
    assert (result.returncode, "nvidia-smi hangs" in result.stdout) == (1, True)


@pytest.mark.parametrize("options", ["--rules absent.txt", "--limit soon", "--baseline", "-z"])
def test_invalid_option_drains_nothing(operator, options):
    result = run_healthcheck(operator, "--drain", *options.split())
    assert result.returncode == 2
    assert options.split()[-1] in result.stdout
    assert operator.cluster.get_drain_reason("n2") == ""


@pytest.mark.parametrize("as_epilog", [[], ["env", "-u", "SLURM_PROCID"]])
def test_check_in_job_cgroup_drains_nothing(operator, as_epilog):
    """With PrologFlags=RunInJob, the epilog runs among the job's processes like this."""
    if not operator.cluster.cgroup:
        pytest.skip("ConstrainDevices is tested only where the devices cgroup is version 1")
    result = operator.run("srun", "-w", "n2", *as_epilog, operator.jobs / "healthcheck", "--drain")
    assert result.returncode == 2
    assert operator.cluster.get_drain_reason("n2") == ""


def test_exit_status_option_applies_in_epilog(operator):
    operator.set_faults(n2={0: "missing"})
    assert (
        run_healthcheck(operator, "--exit-status", SLURM_SCRIPT_CONTEXT="epilog_slurmd").returncode
        == 1
    )


@pytest.mark.parametrize("drain", ["", "--drain"])
def test_epilog_drains_only_with_drain_option(operator, drain):
    operator.set_faults(n2={1: "error=pinned_h2d"})
    operator.set_site(f"healthcheck_options=({drain})")
    script, line = shlex.quote(str(operator.jobs / "healthcheck")), operator.directory / "line"
    operator.cluster.set_script(
        "epilog", f"BWSURVEY_SITE={operator.directory}/site.sh exec {script} >{line}"
    )
    operator.cluster.check_output("srun", "-w", "n2", "--gres=gpu:1", "true")
    operator.cluster.wait_for_empty_queue()
    assert "error" in line.read_text()
    assert operator.cluster.get_drain_reason("n2").startswith("bwsurvey: ") == bool(drain)
    assert bool(operator.cluster.get_drain_reason("n2")) == bool(drain)
