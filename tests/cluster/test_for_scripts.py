"""The commands and options that the job scripts depend on."""

import re

import pytest
from surveys import Survey


def run_estimate(cli, *options):
    result = cli("estimate", *options)
    assert result.returncode == 0, result.stderr
    values = dict(line.split() for line in result.stdout.splitlines())
    assert list(values) == ["run_seconds", "limit_seconds"]
    return tuple(map(int, values.values()))


def test_estimate_bounds_measured_run_times(cli):
    # An H100 took 0.9 s and 5.2 s.
    for options, measured in ((["--profile=quick"], 0.9), ([], 5.2)):
        run, limit = run_estimate(cli, *options)
        assert measured < run < 5 * measured and 2 * run < limit < 300


@pytest.mark.parametrize(
    "extra_options", ["--samples 100", "--sizes 1G", "--passes 1000", "--twice", "--profile sweep"]
)
def test_the_estimate_grows_with_the_work(cli, extra_options):
    assert (
        run_estimate(cli, "--node-gpus=4", *extra_options.split())[0]
        > run_estimate(cli, "--node-gpus=4")[0]
    )


def test_a_large_job_is_allowed_more_hangs(cli):
    options = ("--profile=quick", "--node-gpus=8", "--timeout=1min")
    small_job, large_job = (run_estimate(cli, *options, "--nodes", n) for n in (2, 51))
    assert large_job[0] - small_job[0] < 5 and large_job[1] - small_job[1] >= 8 * 60


def test_the_estimate_counts_the_network(cli):
    one_node, two_nodes = (run_estimate(cli, "--node-gpus=8", "--nodes", n) for n in (1, 2))
    assert 3 < two_nodes[0] - one_node[0] < 30
    # An unresponsive endpoint delays its rounds by five timeouts, and the all-reduce by four more.
    short_limit, long_limit = (
        run_estimate(cli, "--nodes=2", "--timeout", seconds)[1] for seconds in (30, 40)
    )
    assert long_limit - short_limit >= 9 * 10


def test_estimate_rejects_invalid_run_options(cli):
    assert "the limit is" in cli("estimate", "--nodes=1e6", "--node-gpus=8").stderr
    assert "pinnned" in cli("estimate", "--modes=pinnned").stderr


def test_options_are_listed_with_their_values(cli):
    assert {"--baseline FILE", "--twice"} <= set(cli("run", "--list-options").stdout.splitlines())
    assert "--twice" not in cli("merge", "--list-options").stdout
    assert "MPI" in cli("--mpi-version").stdout


def test_twice_retests_healthy_measurements(survey):
    options = ("--modes", "quick,peer_copy_read,pageable_h2d", "--twice")
    file = Survey(survey(["a h100 blip=0.97"] * 2, *options, direct=True).path)
    assert len(file.modes) == 10
    retest_ratios = file["device_copy/retest_median"] / file.medians("device_copy")[:, 0]
    assert retest_ratios == pytest.approx([1 / 0.97] * 2, rel=0.01)
    assert len(file["peer_copy_read/retest_median"]) == 2
    assert "pageable_h2d/retest_median" not in file.data


def test_a_discarded_node_never_passes_on_its_old_results(survey, cli, tmp_path):
    run = survey(["a h100", "b h100"], "--modes=pinned_h2d")
    (tmp_path / "all").write_text("a b")
    (tmp_path / "stale").write_text("b")
    cli("merge", "-o", "m.h5", "--expect-nodes=all", "--discard-nodes=stale", run.path)
    assert Survey(tmp_path / "m.h5").failures() == {("b", None, "unmeasured")}


def test_drain_reason_names_worst_gpu_and_value(survey, cli):
    lines = ["a h100 width=8", "a h100 width=4", "b h100 missing", "c h100 oom=open", "d h100"]
    run = survey(lines, "--modes=pinned_*")
    a, b = cli("check", "--reasons", run.path).stdout.splitlines()
    assert re.match(
        r"a link_width on GPU 1 at \S+ \(the worst of 2 .*gave 13\.\d GB/s, expected", a
    )
    assert b.startswith("b missing: ")
