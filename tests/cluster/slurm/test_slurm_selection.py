"""Which nodes jobs/submit selects, and the sbatch options that it requests."""

import shlex
import shutil

import pytest


def parse_sbatch_requests(result):
    """The long options of each sbatch command that --dry-run printed."""
    assert result.returncode == 0, result.stderr
    return [
        dict(token.partition("=")[::2] for token in shlex.split(line) if token.startswith("--"))
        for line in result.stdout.splitlines()
    ]


@pytest.mark.parametrize(
    ("options", "nodes", "gpus"),
    [
        ("-p gpu", "n[1-3]", 9),
        ("-pmig", "mig1", 3),
        ("-w n2", "n2", 2),
        ("-w n[2-4], cpu1", "n[2-3]", 5),
        ("--partition=gpu -x n1", "n[2-3]", 5),
        ("-C ampere", "n[1,3]", 7),
        ("-C 'Ampere & IB'", "n1", 4),
        ("-C 'hopper|volta'", "n[2-3]", 5),
        ("-C 'hopper|volta&ib'", "n2", 2),
        ("-C 'hopper|(volta&ib)'", "n[2-3]", 5),
    ],
)
def test_selectors_determine_nodes_and_gpu_count(operator, options, nodes, gpus):
    (request,) = parse_sbatch_requests(operator.submit("--dry-run", *shlex.split(options)))
    assert request["--nodelist"] == nodes
    assert request["--gpus"] == str(gpus)
    assert operator.cluster.check_output("squeue", "-h") == ""


def test_node_file_with_bom_and_crlf(operator):
    (operator.directory / "nodes").write_bytes(b"\xef\xbb\xbf# rack 7\r\n n1 \r\n\r\nn[2-3]\r\n")
    (request,) = parse_sbatch_requests(operator.submit("--dry-run", "-w", "./nodes"))
    assert request["--nodelist"] == "n[1-3]"


def test_skipped_nodes_are_listed(operator):
    result = operator.submit("--dry-run", "-p", "gpu", "-w", "n[1,4-5],cpu1,mig1")
    (request,) = parse_sbatch_requests(result)
    for expected_line in (
        "n4 (drained)",
        "n5 (down)",
        "cpu1 (no GPUs)",
        "mig1 (outside the partition",
    ):
        assert expected_line in request["--not-surveyed"]
        assert expected_line in result.stderr


def test_down_partition_is_skipped(operator):
    operator.cluster.check_output("scontrol", "update", "PartitionName=mig", "State=DOWN")
    (request,) = parse_sbatch_requests(operator.submit("--dry-run"))
    assert request["--nodelist"] == "n[1-3]"
    assert "mig1 (partition mig is down)" in request["--not-surveyed"]


def test_partition_choice_respects_max_nodes(operator):
    for nodes, partition in (("n1", "short"), ("n[1-2]", "gpu")):
        (request,) = parse_sbatch_requests(
            operator.submit("--dry-run", "-p", "short,gpu", "-w", nodes)
        )
        assert request["--partition"] == partition


def test_reserved_nodes_are_surveyed_through_their_reservation(operator):
    operator.cluster.reserve("repair", "n[2-4]", "Flags=MAINT")
    (request,) = parse_sbatch_requests(operator.submit("--dry-run", "-p", "gpu"))
    assert request["--nodelist"] == "n1"
    assert "n[2-3] (reserved)" in request["--not-surveyed"]
    result = operator.survey("--reservation", "repair", "--group", "2", "--wait")
    assert result.returncode == 0, result.stderr
    assert operator.count_measured_gpus() == {"n2": 2, "n3": 3}


def test_the_time_limit_grows_with_the_work(operator):
    def get_time_limit(*options):
        return int(
            parse_sbatch_requests(operator.submit("--dry-run", "-p", "gpu", *options))[0]["--time"]
        )

    assert get_time_limit("--profile", "quick") <= get_time_limit() <= 15
    # Only the default profile crosses the network, and only with several nodes.
    assert (
        get_time_limit("-wn1")
        < get_time_limit("--profile", "SWEEP")
        < get_time_limit("--samples", "1000")
    )
    assert get_time_limit("-wn1") < get_time_limit()
    assert get_time_limit("--timeout", "600") > 40
    assert 12 < get_time_limit("--profile", "soak") < 20
    assert 24 * 60 < get_time_limit("--profile", "soak", "--duration", "24", "h") < 25 * 60


def test_deadline_allows_maximum_soak_duration(operator):
    soak = ("--profile=soak", "--duration=7d", "--hold")
    assert operator.submit("-wn2", *soak, "--rolling", "-o", "week.h5").returncode == 0
    resumed = parse_sbatch_requests(operator.submit("--resume", "week.h5", "-wn3", "--dry-run"))[0]
    assert 7 * 24 * 60 < int(resumed["--time"]) < 8 * 24 * 60
    assert resumed["--deadline"] == f"now+{7 * 24 * 60 + int(resumed['--time'])}minutes"
    assert "partition short allows 1-00:00:00" in operator.submit("-pshort", "-wn1", *soak).stderr


@pytest.mark.parametrize("operator", ["tree"], indirect=True)
def test_powered_down_nodes_are_started_only_if_named(operator):
    (request,) = parse_sbatch_requests(operator.submit("--dry-run", "-p", "hybrid"))
    assert request["--nodelist"] == "n[1-2]"
    assert request["--not-surveyed"] == "cloud[1-2] (powered down)"
    (request,) = parse_sbatch_requests(operator.submit("--dry-run", "-w", "cloud[1-2]"))
    assert request["--nodelist"] == "cloud[1-2]"


@pytest.mark.parametrize("operator", ["tree", "block"], indirect=True)
def test_separate_fabrics_get_a_job_each(operator):
    result = operator.survey("-p", "gpu", "--wait")
    assert result.returncode == 0 and "2 jobs for 3 nodes" in result.stderr, result.stderr
    assert operator.count_measured_gpus() == {"n1": 4, "n2": 2, "n3": 3}


def test_with_blocks_nodes_are_chosen_by_excluding_the_others(operator):
    """Slurm 22.05 has no blocks, so a wrapper makes scontrol report the plugin."""
    script = f'[ "$2" != config ] || echo topology/block; exec {shutil.which("scontrol")} "$@"'
    (operator.directory / "scontrol").write_text(f"#!/bin/sh\n{script}\n")
    (operator.directory / "scontrol").chmod(0o755)
    operator.set_site(f"PATH={operator.directory}:$PATH")
    (request,) = parse_sbatch_requests(operator.submit("--dry-run", "-w", "n[2-3]"))
    assert "--nodelist" not in request and request["--exclude"] == "cpu1,n[1,4-5]"
    assert operator.survey("-w", "n[2-3]", "--wait").returncode == 0
    assert operator.count_measured_gpus() == {"n2": 2, "n3": 3}


def test_concurrent_surveys_get_distinct_files(operator):
    command = [operator.jobs / "submit", "-w", "n2", "--modes=pinned_h2d", "--wait"]
    started = [
        operator.cluster.start(*command, cwd=operator.directory, env=operator.env) for _ in "123"
    ]
    paths = {process.communicate(timeout=120)[0].splitlines()[0] for process in started}
    assert [operator.count_measured_gpus(path) for path in paths] == [{"n2": 2}] * 3


def test_options_pass_through(operator):
    options = "-w n1 -A ops --qos high --time=7 --mem-per-cpu 1G -J mine --sizes 64 MB --hold"
    result = operator.submit("--dry-run", *options.split())
    (request,) = parse_sbatch_requests(result)
    assert "-Aops" in shlex.split(result.stdout)
    expected = {"--qos": "high", "--time": "7", "--mem-per-cpu": "1G", "--sizes": "64 MB"}
    assert expected.items() <= request.items()
    assert "--hold" in request
    assert "--mem" not in request
    assert request["--job-name"].startswith("mine-")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "no one partition"),
        ("-p nope", "no partition called 'nope'"),
        ("-w n1,n99", "node called 'n99'"),
        ("-w n4", "no node with GPUs"),
        ("-C pascal", "no node with GPUs"),
        ("-C '[ampere*2&volta*1]'", "cannot parse --constraint"),
        ("-C 'a[$(touch hit)]'", "cannot parse --constraint"),
        ("--reservation nope", "no reservation called 'nope'"),
        ("-w n1 --ntasks 3", "--ntasks cannot be given"),
        ("-w n1 --gres=gpu:1", "--gres cannot be given"),
        ("-w n1 --modes pinnned", "pinnned"),
        ("-w n1 --baseline absent.h5", "absent.h5"),
        ("-w n1 --rules absent.txt", "absent.txt"),
        ("-w n1 --group none", "--group needs a number"),
        ("-w n1 -o cluster.txt", "exists; --force"),
        ("-w n1 -o absent/survey.h5", "cannot write in"),
        ("-w n1 --no-such-option", "no-such-option"),
        ("-w n1 --rolling --no-such-option", "no-such-option"),
        ("--resume absent.h5", "not a rolling survey"),
        ("--wait gpu", "does not expect 'gpu'"),
    ],
)
def test_invalid_option_is_reported_and_nothing_is_queued(operator, options, message):
    result = operator.submit(*shlex.split(options))
    assert result.returncode == 2
    assert message in result.stderr
    assert operator.cluster.check_output("squeue", "-h") == ""
    assert {path.name for path in operator.directory.iterdir()} == {"cluster.txt", "site.sh"}
