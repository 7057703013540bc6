"""A job for each node, and one that merges."""

import pytest
from slurm_cluster import wait_until


def list_parts(operator, node):
    return list((operator.directory / "survey.parts").glob(f"{node}-*.h5"))


def wait_until_done(operator, *nodes):
    done = operator.directory / "survey.parts/done"
    wait_until(lambda: all((done / node).exists() for node in nodes), f"{nodes} to be done")


@pytest.mark.parametrize(
    "operator", [True, False], ids=["constrained", "unconstrained"], indirect=True
)
def test_groups_across_partitions(operator):
    name = "it's $5 \\ 100%j.h5"
    operator.set_faults(n2={1: "width=4"})
    (operator.directory / "rules").write_text("accept n2 link_width\n")
    options = ["--label", "$(rack 7)", "--rules", "rules"]
    result = operator.survey("--group", "2", "-o", name, *options, "--wait")
    assert "Accepted by the rule" in result.stdout
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Submitted 3 jobs for 4 nodes" in result.stderr
    assert operator.count_measured_gpus(name) == {"n1": 4, "n2": 2, "n3": 3, "mig1": 3}
    assert operator.get_attribute("label", name) == "$(rack 7)"
    assert operator.get_attribute("not_surveyed", name) == "n4 (drained), n5 (down)"
    assert (operator.directory / name).with_suffix(".log").read_text()


def test_busy_node_does_not_block_other_nodes(operator):
    other_job = operator.start_other_job("n1", "--gres=gpu:1")
    assert operator.survey("-p", "gpu", "--rolling").returncode == 0
    wait_until_done(operator, "n2", "n3")
    assert operator.submit("--collect", "survey.h5").returncode == 1
    assert operator.count_measured_gpus() == {"n2": 2, "n3": 3}
    assert operator.get_failures() == {("n1", "unmeasured")}
    assert (operator.list_nodes("--hostlist"), operator.list_nodes("--resurvey")) == ([], ["n1"])
    assert "Submitted 0 jobs" in operator.submit("--resume", "survey.h5").stderr

    operator.cluster.check_output("scancel", other_job)
    operator.cluster.wait_for_empty_queue()
    assert operator.count_measured_gpus() == {"n1": 4, "n2": 2, "n3": 3}
    assert not operator.get_failures()


def test_only_the_missing_nodes_run_again(operator):
    other_job = operator.start_other_job("n1")
    operator.set_faults(n3={1: "error=pinned_h2d"})
    assert operator.survey("-p", "gpu", "--rolling").returncode == 0
    wait_until_done(operator, "n2", "n3")
    queued = operator.cluster.check_output("squeue", "-h", "-t", "PD", "-o", "%i %n").splitlines()
    operator.cluster.check_output(
        "scancel", next(line[:-3] for line in queued if line.endswith(" n1")), other_job
    )
    operator.cluster.wait_for_empty_queue()
    assert operator.get_failures() == {("n1", "unmeasured"), ("n3", "error")}
    assert "--resume continues" in operator.submit("--rolling", "-o", "survey").stderr

    operator.cluster.check_output(
        "scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=error"
    )
    assert operator.submit("--resume", "survey.h5", "--wait").returncode == 1
    assert [len(list_parts(operator, node)) for node in ("n1", "n2", "n3")] == [1, 1, 1]
    assert operator.get_failures() == {("n3", "error")}
    assert operator.get_attribute("not_surveyed") == "n4 (drained), n5 (down)"


def test_resume_repeats_interrupted_job(operator):
    operator.set_site("export BWSURVEY_SIM_PACE=30")
    assert operator.survey("-w", "n2", "--rolling").returncode == 0
    wait_until(lambda: list_parts(operator, "n2"), "a checkpoint")
    operator.cluster.check_output("scancel", "--user=root", "--state=RUNNING")
    assert operator.submit("--collect", "survey.h5", "--wait").returncode == 1

    operator.set_site("")
    result = operator.submit("--resume", "survey.h5", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    assert operator.count_measured_gpus() == {"n2": 2}


def test_stale_results_never_pass_a_node(operator):
    assert operator.survey("-w", "n[1-2]", "-p", "gpu", "--group=2", "--wait").returncode == 0
    (operator.directory / "survey.parts/done/n2").unlink()
    operator.drain("n2")
    assert operator.submit("--resume", "survey.h5", "--wait").returncode == 1
    assert (operator.count_measured_gpus(), operator.list_nodes("--resurvey")) == (
        {"n1": 4},
        ["n2"],
    )

    operator.cluster.undrain("n2")
    result = operator.submit("--resume", "survey.h5", "--wait")
    assert result.returncode == 0 and "1 jobs for 1 nodes" in result.stderr


def test_outlier_after_merge_has_a_retest(operator):
    operator.cluster.undrain("n4")
    for fault, drained_nodes in (("blip", []), ("slow", ["n4"])):
        operator.set_faults(n4=dict.fromkeys(range(2), f"{fault}=0.85@device_*"))
        operator.survey("-w", "n[1,4]", "--rolling", "--modes=device_*", "--force", "--wait")
        assert operator.list_nodes("--hostlist") == drained_nodes
        assert bool(operator.get_failures()) == bool(drained_nodes)


def test_collect_without_results_reports_unmeasured_nodes(operator):
    result = operator.survey("-w", "n[1-2]", "--rolling", "--hold")
    name = next(token for token in result.stderr.split() if token.startswith("--name="))
    operator.cluster.check_output("scancel", name)
    assert operator.submit("--collect", "survey.h5", "--wait").returncode == 1
    assert operator.get_failures() == {("n1", "unmeasured"), ("n2", "unmeasured")}
