"""The operator's loop as docs/slurm.md gives it, and jobs/recheck."""

import os
import re
import signal
import subprocess

from slurm_cluster import TEST_DIRECTORY, wait_until


def read_documented_steps():
    """The commands under each bold heading of the walkthrough."""
    markdown = (TEST_DIRECTORY.parents[2] / "docs/slurm.md").read_text()
    section = markdown.split("## From acceptance to repair")[1].split("\n##")[0]
    steps = re.findall(r"^\*\*(.*?)\.\*\*(.*?)(?=^\*\*|\Z)", section, re.DOTALL | re.MULTILINE)
    return {name: "".join(re.findall(r"```sh\n(.*?)```", body, re.DOTALL)) for name, body in steps}


def is_schedulable(operator, node):
    state = operator.cluster.check_output(
        "sinfo", "-hNn", node, "-p", "gpu", "-O", "StateComplete:0"
    )
    return not re.search("drain|maint", state)


def has_no_reservation(operator):
    return "ReservationName" not in operator.cluster.check_output("scontrol", "show", "reservation")


def test_the_documented_loop(operator):
    (operator.directory / "jobs").symlink_to(operator.jobs)
    (operator.directory / "bwsurvey").symlink_to(operator.program)
    steps = read_documented_steps()

    def run_step(step, status):
        path = f"{operator.directory}:{os.environ['PATH']}"
        result = operator.run("bash", "-c", steps[step], PATH=path)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    run_step("Accept", 0)

    # All of n1's GPUs slow down, which only a baseline reveals. n2's job fails.
    operator.set_faults(n1=dict.fromkeys(range(4), "slow=0.85@device_*"))
    operator.set_site("[[ ${SLURMD_NODENAME-} != n2 ]] || export BWSURVEY_MPI=none")
    run_step("Find", 1)
    run_step("Drain", 0)
    assert [node for node in ("n1", "n2", "n3") if not is_schedulable(operator, node)] == ["n1"]

    reason = operator.cluster.get_drain_reason("n1")
    assert re.match(r"bwsurvey: regressed on GPU \d .*device_\w+ gave \d+ GB/s, expected", reason)

    operator.set_site("")
    assert run_step("Survey the rest again", 1).splitlines()[0] == "n2"
    assert operator.list_nodes("--resurvey", "weekly.h5") == []
    assert operator.list_nodes("--hostlist", "weekly.h5") == ["n1"]

    # A user's job is pending on the node throughout.
    marker_file = operator.directory / "user's job ran"
    operator.cluster.check_output(
        "sbatch", "-wn1", "--mem=1", "-o/dev/null", f'--wrap=touch "{marker_file}"'
    )
    assert "n1 must stay out of service" in run_step("Return to service", 1)
    operator.set_faults()
    assert "may return" in run_step("Check again", 0)
    assert operator.cluster.get_drain_reason("n1") == reason
    assert has_no_reservation(operator) and not marker_file.exists()

    run_step("Return to service", 0)
    wait_until(marker_file.exists, "the user's job")
    assert has_no_reservation(operator)


def test_returned_node_is_not_drained_for_its_replaced_gpu(operator):
    operator.set_faults(n2={1: "corrupt=pinned_h2d"})
    operator.survey("-w", "n[2-3]", "--label=weekly", "--wait", "--rolling")
    assert operator.list_nodes("--hostlist") == ["n2"]
    operator.drain("n2", operator.run(operator.program, "check", "--reasons", "survey.h5").stdout)

    operator.set_faults(n2={1: "from=spare"})
    options = ["--fleet", "survey.h5", "--return", "--modes=pinned_h2d", "n2"]
    result = operator.run(operator.jobs / "recheck", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert is_schedulable(operator, "n2")
    assert operator.run(operator.program, "check", "--reasons", "survey.h5").stdout == ""
    assert operator.get_attribute("label") == "weekly"
    assert operator.submit("--collect", "survey.h5").returncode == 0


def test_nodes_are_evaluated_independently(operator):
    operator.drain("n2")
    operator.set_faults(n4={1: None})
    result = operator.run(operator.jobs / "recheck", "n[2,4]", "--return", "--profile", "quick")
    assert result.returncode == 1, result.stdout + result.stderr
    assert is_schedulable(operator, "n2")
    assert operator.cluster.get_drain_reason("n4") == "fan's $broken | 2"


def test_an_interrupted_recheck_leaves_the_node_drained(operator):
    operator.set_site("export BWSURVEY_SIM_PACE=30")
    command = [operator.jobs / "recheck", "--return", "n4"]
    process = operator.cluster.start(*command, cwd=operator.directory, env=operator.env)
    wait_until(lambda: operator.cluster.check_output("squeue", "-h", "-t", "R"), "the job")
    (script,) = subprocess.check_output(["pgrep", "-P", str(process.pid)]).split()
    os.kill(int(script), signal.SIGTERM)
    process.communicate(timeout=90)
    assert process.returncode == 2 and has_no_reservation(operator)
    assert operator.cluster.get_drain_reason("n4") == "fan's $broken | 2"


def test_failed_job_returns_no_node(operator):
    result = operator.run(operator.jobs / "recheck", "--return", "n4", BWSURVEY_MPI="nonsense")
    assert result.returncode == 2 and "could not be checked" in result.stdout
    assert operator.cluster.get_drain_reason("n4") and has_no_reservation(operator)
    assert list(operator.directory.glob("*.h5")) == []


def test_node_with_running_job_is_rejected(operator):
    operator.start_other_job("n2")
    operator.drain("n2")
    result = operator.run(operator.jobs / "recheck", "n2")
    assert result.returncode == 2 and "still runs jobs" in result.stderr


def test_soak_failure_is_rechecked_with_equal_duration(operator):
    operator.set_faults(n2={1: "fade=0.7 at=700"})
    operator.drain("n2", "bwsurvey: throttled on GPU 1; a recheck needs soak for 1200 s")
    result = operator.run(operator.jobs / "recheck", "--return", "n2")
    assert result.returncode == 1 and "faded from 11 min" in result.stdout, result.stderr


def test_nic_failure_requires_partner_nodes(operator):
    def run_recheck(*options):
        return operator.run(
            operator.jobs / "recheck", "--return", "--modes=net_send", *options, "n1"
        )

    operator.set_faults(n1={1: "slow=0.5@net_*"})
    operator.cluster.check_output(
        "scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=net_slow on GPU 1"
    )
    without_partners = run_recheck("--modes=pinned_h2d")
    assert without_partners.returncode == 2 and "--with" in without_partners.stdout
    assert "n1 must stay out of service" in run_recheck("--with", "n[2-3]").stdout
    operator.set_faults()
    assert run_recheck("--with", "n[2-3]").returncode == 0 and is_schedulable(operator, "n1")
