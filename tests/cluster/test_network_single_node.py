"""nic_loopback, node_allreduce and node_alltoall on one simulated node, without a launcher."""

import numpy as np
import pytest
from surveys import Survey
from test_network_helpers import Verdict, describe_cluster

LOOPBACK, COLLECTIVES = ("--modes", "pinned_h2d,nic_loopback"), ("--modes", "node_*")


@pytest.fixture
def evaluate(survey, cli):
    def run(gpu_count, common, *options, env=(), output="survey.h5", **faults):
        lines = describe_cluster(1, gpu_count, common, **faults)
        result = survey(lines, *options, direct=True, env=env, output=output)
        assert result.returncode in (0, 1), result.stderr
        return Verdict(cli, result.path)

    return run


def test_health_profile_has_the_three_modes_and_their_expected_rates(evaluate, cli):
    verdict = evaluate(8, "", "--profile", "health")
    file = Survey(verdict.path)
    assert verdict.findings == verdict.list_gaps("NIC ports", "collectives") == []
    assert set(file["node_allreduce/multicast"].flat) == {"used"}
    for mode, expected in (("nic_loopback", 48.5), ("node_allreduce", 480), ("node_alltoall", 370)):
        assert file[f"{mode}/link_expected"] == pytest.approx(expected, rel=0.001)
        assert file.medians(mode) == pytest.approx(expected, rel=0.08)
    # Bus bandwidth, as nccl-tests defines it.
    for mode, factor in (("node_allreduce", 2 * 7 / 8), ("node_alltoall", 7 / 8)):
        bus_bandwidth = factor * 2**30 / file[f"{mode}/host_time"] / 1e9
        assert file.values(mode) == pytest.approx(bus_bandwidth, rel=1e-5)
    assert "its node, NVLS" in cli("show", verdict.path).stdout


@pytest.mark.parametrize(
    ("gpu_count", "common", "fault", "cause", "nic"),
    [
        (4, "", "slow=0.4@nic_loopback", "net_slow", "mlx5_1"),
        (2, "", "slow_receive=0.5", "net_slow", "mlx5_1"),
        (3, "roce", "nic_dead", "unreachable", "mlx5_1"),
        (4, "", "nic_down", "nic_down", "mlx5_1"),
        (4, "slingshot", "nic_rate=200", "nic_link", "cxi1"),
        (3, "", "nogdr", "no_gpudirect", "mlx5_1"),
        (3, "", "corrupt=nic_loopback", "corrupt", "mlx5_1"),
        (4, "rails", "slow_send=0.3", "net_slow", "mlx5_1"),
        (2, "rails", "nic_dead", "unreachable", "mlx5_1"),
        # Azure NDv4: a GPU that is alone in its communicator would stripe over two NICs.
        (4, "nic_switch=2", "slow_send=0.55", "net_slow", "mlx5_1"),
        # AWS p5: four ports for each GPU.
        (3, "efa", "slow_send=0.5", "net_slow", "rdmap4s0"),
    ],
)
def test_a_faulty_port_is_named(evaluate, gpu_count, common, fault, cause, nic):
    verdict = evaluate(gpu_count, common, *LOOPBACK, n0_1=fault)
    assert (verdict.summary, verdict.drain) == ([("fail", cause, "n0", 1)], "n0")
    assert verdict.findings[0]["nic"] == nic


@pytest.mark.parametrize(
    ("common", "reaches"),
    [
        ("rails", {"same_nic"}),
        ("nic_shared=4", {"same_nic"}),
        ("nic_shared=2", {"near"}),
        ("ethernet=25", set()),
        ("", {"near", "again"}),
    ],
)
def test_other_designs_and_transient_losses_are_healthy(evaluate, common, reaches):
    verdict = evaluate(
        4, common, *LOOPBACK, n0_1="blip=0.5@nic_loopback" * ("shared" not in common)
    )
    file = Survey(verdict.path)
    assert verdict.findings == []
    assert set(file["nic_loopback/reach"][file["nic_loopback/status"] == "ok"]) == reaches


def test_ports_that_cannot_be_separated_are_not_evaluated(evaluate):
    verdict = evaluate(2, "nic_ports=2 nic_unfiltered", *LOOPBACK)
    (gap,) = verdict.list_gaps("NIC ports")
    assert verdict.findings == [] and "restricted to one port" in gap["reason"]


def test_modes_are_not_evaluated_without_nccl(evaluate):
    verdict = evaluate(2, "nonccl", "--modes", "pinned_h2d,nic_*,node_*")
    gaps = verdict.list_gaps("NIC ports", "collectives")
    assert verdict.json["passed"] and ["NCCL was not found" in g["reason"] for g in gaps] == [1, 1]


@pytest.mark.parametrize(
    ("fault", "summary"),
    [
        ("multicast_broken", [("fail", "multicast", "n0", None)]),
        ("multicast_missing", [("warn", "multicast", "n0", None)]),
        ("slow=0.4@node_allreduce", [("fail", "slow", "n0", None)]),
        ("blip=0.4@node_*", []),
        ("fenced", []),
        ("corrupt=node_alltoall", [("fail", "corrupt", "n0", 1)]),
        ("crash=node_allreduce", [("fail", "crashed", "n0", 1)]),
    ],
)
def test_faults_of_the_collectives(evaluate, fault, summary):
    verdict = evaluate(3, "", *COLLECTIVES, n0_1=fault)
    assert verdict.summary == summary
    if fault.startswith("multicast"):
        assert np.isfinite(Survey(verdict.path).medians("node_allreduce")[:, -1]).all()


def test_multicast_lost_since_the_baseline_fails(evaluate, cli):
    baseline = evaluate(3, "", *COLLECTIVES, output="baseline.h5").path
    verdict = Verdict(
        cli, evaluate(3, "multicast_missing", *COLLECTIVES).path, "--baseline", baseline
    )
    assert verdict.summary == [("fail", "multicast", "n0", None)]


def test_connecting_a_collective_may_take_longer_than_the_timeout(evaluate):
    verdict = evaluate(3, "nccl_connect=2", "--modes=node_allreduce", "--sizes=1M", "--timeout=1.5")
    assert Survey(verdict.path).statuses() == {"ok"}


def test_a_slow_port_persists_in_a_merge_until_the_loopback_passes(evaluate, cli, tmp_path):
    def merge(*verdicts):
        assert cli("merge", "-f", "-o", "m.h5", *(v.path for v in verdicts)).returncode == 0
        return Verdict(cli, tmp_path / "m.h5")

    faulty = evaluate(3, "", *LOOPBACK, output="faulty.h5", n0_1="slow_send=0.5")
    other = evaluate(3, "", "--modes=pinned_h2d", output="other.h5")
    assert merge(faulty, other).summary == faulty.summary == [("fail", "net_slow", "n0", 1)]
    assert merge(faulty, other, evaluate(3, "", *LOOPBACK)).findings == []


def test_a_narrow_host_link_is_not_attributed_to_a_port(evaluate):
    verdict = evaluate(2, "", "--modes", "pinned_*,nic_*,node_*", n0_1="width=4")
    assert verdict.summary == [("fail", "link_width", "n0", 1)]
