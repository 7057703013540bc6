"""The modes between nodes, on real ranks and the simulator's NCCL, NICs and switches."""

import json
import os
import signal

import numpy as np
import pytest
from processes import find_pid, list_job_processes, wait_until
from surveys import Survey
from test_network_helpers import Verdict, describe_cluster

NETWORK_MODES = ("--modes", "net_*")
# For faults that hang. The timeout grows with the size, so the size is small.
SHORT_TIMEOUT = ("--modes", "net_send,net_duplex", "--sizes", "16M", "--timeout", "1.5")
FAST_ABORT = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}


@pytest.fixture
def evaluate(survey, cli):
    def run(lines, *options, env=(), **launch_options):
        result = survey(
            lines, *(options or NETWORK_MODES), env={**FAST_ABORT, **dict(env)}, **launch_options
        )
        assert result.returncode in (0, 1), result.stderr
        verdict = Verdict(cli, result.path)
        verdict.stdout = result.stdout
        return verdict

    return run


@pytest.fixture
def merge(cli, tmp_path):
    def run(*verdicts):
        assert cli("merge", "-f", "-o", "m.h5", *(v.path for v in verdicts)).returncode == 0
        return Verdict(cli, tmp_path / "m.h5")

    return run


def test_the_default_profile_measures_between_nodes(evaluate, cli):
    verdict = evaluate(describe_cluster(5, 2, n3_1="slow_send=0.5"), "--label", "x")
    (finding,) = verdict.findings
    assert verdict.summary == [("fail", "net_slow", "n3", 1)] and verdict.drain == "n3"
    assert (finding["nic"], finding["direction"]) == ("mlx5_1", "send")
    assert finding["measured"] == pytest.approx(finding["expected"] / 2, rel=0.02)
    assert "All-reduce of 1 GiB over 10 GPUs" in verdict.stdout and verdict.not_judged == []

    file = Survey(verdict.path)
    assert file.has_numbers_only_where_measured() and file.statuses() == {"ok"}
    assert set(file["net_send/reach"][file["net_send/status"] == "ok"]) == {
        "near",
        "again",
        "far",
        "across",
    }
    assert set(file["gpu_other_processes"]) == {0} and file.attrs["nccl_version"] == "2.28.3"
    assert (file["managed_fault_h2d/migrated_h2d"] > 0).all()
    # A GPU's receive rate equals its partner's send rate.
    sent, partners = file.medians("net_send"), file["net_send/partner"]
    gpu_indices, rounds = np.nonzero(partners >= 0)
    received = file["net_send/received"][gpu_indices, rounds, 0]
    assert received == pytest.approx(sent[partners[gpu_indices, rounds], rounds])
    # Bus bandwidth, as nccl-tests defines it.
    bus_bandwidth = 2**30 * 2 * (10 - 1) / 10 / file["net_allreduce/host_time"] / 1e9
    assert file.values("net_allreduce") == pytest.approx(bus_bandwidth, rel=1e-5)

    stdout = cli("show", verdict.path).stdout
    assert "Between nodes" in stdout and "n3 GPU 1  mlx5_1" in stdout
    modes = json.loads(cli("show", verdict.path, "--json").stdout)["modes"]
    endpoints = next(mode for mode in modes if mode["name"] == "net_send")["endpoints"]
    assert [(e["gpu"], e["direction"]) for e in endpoints if e["best"] < 30] == [(7, "send")]


def test_one_node_has_no_network_modes(survey):
    assert not [mode for mode in Survey(survey(["a h100"]).path).modes if "net" in mode]


def test_each_kind_of_evidence_names_its_nic(evaluate):
    faults = {"n0_0": "nic_down", "n1_1": "nic_rate=200", "n2_2": "nogdr", "n3_0": "nic_width=4"}
    verdict = evaluate(describe_cluster(4, 3, **faults, n3_1="nic_errors", n0_2="slow_receive=0.9"))
    assert verdict.summary == [
        ("fail", "nic_down", "n0", 0),
        ("fail", "nic_link", "n1", 1),
        ("fail", "nic_link", "n3", 0),
        ("fail", "no_gpudirect", "n2", 2),
        ("warn", "net_slow", "n0", 2),
        ("warn", "nic_errors", "n3", 1),
    ]
    assert all(f["nic"] == f"mlx5_{f['index']}" for f in verdict.findings)


@pytest.mark.parametrize(
    ("lines", "summary"),
    [
        (describe_cluster(3, n1_0="sockets"), [("fail", "sockets", "n1", 0)]),
        (describe_cluster(2, n1_0="nic_down"), [("fail", "nic_down", "n1", 0)]),
        (describe_cluster(3, 2, n1_0="missing"), [("fail", "missing", "n1", None)]),
        (describe_cluster(3, common="sockets"), [("fail", "sockets", None, None)]),
        (describe_cluster(3, common="nogdr"), [("warn", "no_gpudirect", None, None)]),
        (
            describe_cluster(3, common="ethernet=25", n2_0="nic_down"),
            [("fail", "nic_down", "n2", 0)],
        ),
        (describe_cluster(2, 2, n1_0="slow=0.5@net_*"), [("fail", "net_slow", "n1", 0)]),
        (describe_cluster(2, n1_0="slow=0.5@net_*"), [("fail", "net_slow", None, None)]),
        (describe_cluster(2, n1_0="slow=0.05@net_*"), [("fail", "net_slow", None, None)]),
        (describe_cluster(3, n1_0="slow=0.5@net_duplex"), [("warn", "net_slow", "n1", 0)]),
        (describe_cluster(3, n1_0="blip=0.5@net_send"), []),
        (
            describe_cluster(6, common=lambda node: "nic_rate=200" * (node % 2)),
            [("warn", "nic_link", None, None)],
        ),
        (describe_cluster(4, common=lambda node: f"nic={400 >> node % 2}"), []),
        (
            [*describe_cluster(1, 4, n0_2="slow=0.5@net_*"), "b h100", "c v100"],
            [("fail", "net_slow", "n0", 2), ("warn", "mismatch", "b", None)],
        ),
        (describe_cluster(3, n1_0="corrupt=net_send"), [("fail", "corrupt", "n1", 0)]),
        (describe_cluster(3, n1_0="corrupt=net_latency"), [("fail", "corrupt", "n1", 0)]),
        (
            describe_cluster(3, 2, n1_0="crash=net_duplex", n2_1="error=net_send"),
            [("fail", "crashed", "n1", 0), ("fail", "error", "n2", 1)],
        ),
    ],
)
def test_attribution(evaluate, lines, summary):
    verdict = evaluate(lines)
    assert verdict.summary == summary and verdict.resurvey == ""


def test_two_corrupt_receivers_do_not_fail_their_senders(evaluate):
    verdict = evaluate(describe_cluster(5, n1_0="corrupt=net_send", n3_0="corrupt=net_send"))
    assert (verdict.drain, verdict.resurvey, verdict.not_judged) == ("n[1,3]", "", [])


def test_plain_ethernet_passes_and_a_shared_nic_is_used_serially(evaluate):
    verdict = evaluate(describe_cluster(3, 3, "ethernet=10 nic_shared=8"))
    file = Survey(verdict.path)
    assert verdict.json["passed"] and verdict.findings == verdict.not_judged == []
    assert list(file["net_send/size"]) == [16 << 20] and set(file["gpu_net_transport"]) == {
        "sockets"
    }
    starts = file["net_duplex/start_time"][:3, 0, 0]
    assert (np.diff(starts) > 0).all()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("hang=net_*", "hung"), ("nic_dead", "unreachable"), ("nic_pulled=2", "nic_down")],
)
def test_a_dead_endpoint_affects_only_its_own_pairs(evaluate, merge, tmp_path, fault, cause):
    verdict = evaluate(describe_cluster(4, n1_0=fault), *SHORT_TIMEOUT)
    assert verdict.summary == [("fail", cause, "n1", 0)] and (verdict.drain, verdict.resurvey) == (
        "n1",
        "",
    )
    file = Survey(verdict.path)
    others = np.isin(file["net_send/partner"], (0, 2, 3)) & (file["gpu_node"] != "n1")[:, None]
    assert set(file["net_send/status"][others, 0]) == {"ok"} and others.sum(axis=1)[[0, 2, 3]].all()
    assert (
        set(file["gpu_status"]) == {"ok"}
        and verdict.not_judged == []
        and list_job_processes(tmp_path) == []
    )
    others = evaluate(
        describe_cluster(1) + describe_cluster(4)[2:], "--modes", "net_send", output="others.h5"
    )
    assert merge(verdict, others).summary == verdict.summary


def test_a_cable_that_is_pulled_before_the_allreduce_is_named(evaluate):
    verdict = evaluate(
        describe_cluster(2, n1_0="nic_pulled=4"),
        *SHORT_TIMEOUT[2:],
        "--modes",
        "net_send,net_allreduce",
    )
    assert verdict.summary == [("fail", "nic_down", "n1", 0)]


def test_only_partner_of_a_hung_gpu_is_not_evaluated(evaluate):
    verdict = evaluate(describe_cluster(2, n1_0="hang=net_*"), *SHORT_TIMEOUT)
    assert (verdict.drain, verdict.resurvey) == ("n1", "")
    assert [(n["gpus"], n["reason"]) for n in verdict.not_judged] == [
        (1, "none of its partners worked")
    ]


def test_a_hang_in_ncclcommdestroy_is_tolerated(evaluate):
    verdict = evaluate(describe_cluster(2, n1_0="nccl_stuck"), *SHORT_TIMEOUT)
    assert verdict.json["passed"] and Survey(verdict.path).statuses() == {"ok"}


def test_a_stopped_rank_does_not_fail_its_partners(launch, cli, tmp_path):
    modes = ("--modes", "pinned_h2d,net_send", "--sizes", "16M", "--timeout", "2")
    release = tmp_path / "release"
    pace = {"BWSURVEY_SIM_PACE": "0.6", "BWSURVEY_SIM_PACE_UNTIL": str(release)}
    job = launch(describe_cluster(4), *modes, env={**pace, **FAST_ABORT})
    assert wait_until(
        lambda: job.path.exists() and "pinned_h2d/start_time" in Survey(job.path).data
    )
    os.kill(find_pid(tmp_path, 3), signal.SIGSTOP)
    release.touch()
    job.communicate(timeout=120)
    verdict, file = Verdict(cli, job.path), Survey(job.path)
    assert verdict.drain == "" and {finding["node"] for finding in verdict.findings} == {"n3", None}
    assert set(file["pinned_h2d/status"].flat) == {"ok"}
    assert (file["net_send/status"][:3] == "ok").any(axis=(1, 2)).all()


@pytest.mark.parametrize("mapped", ["", "unmapped"])
def test_a_slow_uplink_lists_no_host(evaluate, mapped):
    verdict = evaluate(
        describe_cluster(9, common=lambda n: f"leaf=l{n // 3} {mapped}", n4_0="leaf_slow=0.4")
    )
    assert verdict.summary == [("warn", "switch", None, None)]
    evidence = verdict.findings[0]["evidence"]
    assert "n[3-5]" in evidence and ("spine.l1" in evidence) == (not mapped)


def test_nodes_are_paired_in_slurms_topology_order(evaluate):
    verdict = evaluate(
        describe_cluster(6, common=lambda n: f"leaf=l{n % 3}"), "--modes", "net_latency"
    )
    assert list(Survey(verdict.path)["net_latency/partner"][:, 0]) == [3, 4, 5, 0, 1, 2]


def test_a_dead_uplink_drains_neither_its_nodes_nor_their_neighbour(evaluate):
    lines = describe_cluster(7, common=lambda n: f"leaf=l{n // 3} unmapped", n4_0="leaf_cut")
    verdict = evaluate(lines, *SHORT_TIMEOUT)
    assert verdict.summary == [("fail", "switch", None, None), ("fail", "unreachable", "n6", 0)]
    assert "n[0-2]" in verdict.findings[0]["evidence"] and (verdict.drain, verdict.resurvey) == (
        "",
        "n6",
    )


def test_a_node_whose_neighbours_have_a_slow_uplink_is_not_named(evaluate):
    lines = describe_cluster(
        7, common=lambda n: f"leaf=l{(n + 2) // 4} unmapped", n3_0="leaf_slow=0.4"
    )
    assert [f for f in evaluate(lines, "--modes", "net_send").findings if f["node"]] == []


def test_a_port_that_adjacent_nodes_all_lose_is_attributed_to_their_switch(evaluate):
    verdict = evaluate(describe_cluster(7, 2, **{f"n{node}_1": "nic_down" for node in range(1, 5)}))
    assert (
        verdict.summary == [("fail", "switch", None, None)]
        and "n[1-4]" in verdict.findings[0]["evidence"]
    )


def test_nvlink_between_nodes_hides_no_nic(evaluate):
    verdict = evaluate(describe_cluster(3, common="mnnvl", n1_0="slow_receive=0.5"))
    file = Survey(verdict.path)
    assert verdict.summary == [("fail", "net_slow", "n1", 0)]
    assert np.nanmin(file.medians("net_send")[file["net_send/reach"][..., 0] == "nvlink"]) > 500
    assert file.medians("net_allreduce").min() > 500


def test_nccl_comm_blocking_is_overridden(evaluate):
    verdict = evaluate(describe_cluster(2), env={"NCCL_COMM_BLOCKING": "0"})
    assert verdict.findings == [] and "BLOCKING=0" in Survey(verdict.path).attrs["nccl_settings"]


def test_without_nccl_the_network_is_not_tested(evaluate):
    verdict = evaluate(describe_cluster(2, common="nonccl"), "--modes", "pinned_h2d,net_*")
    assert verdict.json["passed"] and verdict.stdout.rstrip().endswith("network")
    assert verdict.not_judged[0]["reason"].startswith("it was not tested: NCCL was not found")


@pytest.mark.parametrize(
    ("common", "fault", "nic"),
    [
        ("nic_switch=2", "slow_send=0.55", "mlx5_1"),  # Azure NDv4
        # AWS p5en, where NCCL 2.30 gives both GPUs of a switch its first NIC.
        ("efa nic_ports=2 nic_switch=2 nccl_version=23007", "slow_send=0.55", "rdmap2s0+rdmap3s0"),
    ],
)
def test_gpus_under_one_pcie_switch_get_their_own_nics(evaluate, common, fault, nic):
    verdict = evaluate(describe_cluster(3, 2, common, n1_1=fault), "--modes", "net_send")
    assert verdict.summary == [("fail", "net_slow", "n1", 1)] and verdict.findings[0]["nic"] == nic
    gaps = [gap["reason"] for gap in verdict.list_gaps("NIC ports")]
    assert ["tested only together" in reason for reason in gaps] == [True] * (2 * ("+" in nic))


def test_an_800_gbit_port_is_filled_and_an_unused_one_is_listed(evaluate):
    lines = [f"n{node} gh200 nic=800 {fault}" for node in range(2) for fault in ("", "missing")]
    verdict = evaluate(lines, "--modes", "net_send")
    assert np.nanmin(Survey(verdict.path).medians("net_send")) > 95
    assert ["mlx5_1 to no GPU" in gap["reason"] for gap in verdict.list_gaps("NIC ports")] == [True]


@pytest.mark.parametrize(
    ("common", "summary"),
    [
        ("mnnvl", [("fail", "fabric", "n1", None)]),
        ("mnnvl imex_down", [("warn", "fabric", None, None)]),
    ],
)
def test_without_imex_the_nics_are_still_measured(evaluate, common, summary):
    verdict = evaluate(describe_cluster(3, common=common, n1_0="imex_down"))
    assert verdict.summary == summary and "imex" in verdict.findings[0]["advice"]
    assert verdict.not_judged == [] and (Survey(verdict.path)["net_allreduce/status"] == "ok").all()


def test_an_ethernet_node_in_an_rdma_job_has_its_own_collectives(evaluate):
    verdict = evaluate([*describe_cluster(2), "e a100 ethernet=25"], "--modes", "net_all*")
    file = Survey(verdict.path)
    assert verdict.findings == []
    for mode in file.modes:
        assert (file[f"{mode}/status"][..., 0] == "ok").tolist() == [[1, 0], [1, 0], [0, 1]]


def test_mpi_avoids_the_fabric_unless_the_site_overrides_it(survey):
    site = {"OMPI_MCA_pml": "absent"}
    assert survey(describe_cluster(2), "--modes=net_latency", env=site).returncode == 0
    site["BWSURVEY_CONTROL_INTERFACE"] = "mpi"
    assert survey(describe_cluster(2), "--modes=net_latency", "-f", env=site).returncode != 0


def test_a_later_run_replaces_an_endpoints_rounds(evaluate, merge):
    faulty = describe_cluster(5, n1_0="slow=0.5@net_*")
    first = evaluate(faulty, *NETWORK_MODES, output="first.h5")

    def merged(lines, *options):
        return merge(first, evaluate(lines, *options, "-f", output="later.h5"))

    assert merged(faulty[1:2], "--profile", "quick").summary == first.summary != []
    assert merged(faulty[2:], *NETWORK_MODES).summary == first.summary
    assert merged(describe_cluster(5)[:3], *NETWORK_MODES).findings == []
    # With two nodes the slow endpoint cannot be identified, but the pair still fails.
    assert merged(faulty[:2], *NETWORK_MODES).summary == [("fail", "net_slow", None, None)]


def test_failures_persist_when_only_the_partners_are_resurveyed(evaluate, merge, tmp_path):
    lines = describe_cluster(4, 2, n0_0="corrupt=net_send", n0_1="slow=0.965@net_send")
    (tmp_path / "rules.txt").write_text("floor * net_send 47.5\n")
    first = evaluate(lines, *NETWORK_MODES, "--rules", "rules.txt", output="first.h5")
    assert first.summary == [("fail", "corrupt", "n0", 0), ("fail", "net_slow", "n0", 1)]
    merged = merge(first, evaluate(lines[2:]))
    assert (merged.summary, merged.drain, merged.resurvey) == (first.summary, "n0", "")


def test_a_later_run_without_pairs_erases_no_nic(evaluate, merge):
    first = evaluate(describe_cluster(3, n1_0="sockets"), *NETWORK_MODES, output="first.h5")
    later_run = evaluate(describe_cluster(3), "--modes", "net_allreduce")
    assert merge(first, later_run).summary == [("fail", "sockets", "n1", 0)]


@pytest.mark.parametrize(
    ("nodes", "fault", "summary"),
    [
        (2, "nic_down", [("fail", "nic_down", f"n{node}", 2) for node in range(2)]),
        (2, "nic_rate=200", [("fail", "nic_link", f"n{node}", 2) for node in range(2)]),
        (3, "nic_rate=200", [("fail", "nic_link", None, None), ("fail", "regressed", None, None)]),
        (4, "nic_down", [("fail", "switch", None, None)]),
    ],
)
def test_a_failure_against_the_baseline_persists_until_it_is_repaired(
    evaluate, merge, nodes, fault, summary
):
    send = ("--modes", "net_send")
    healthy = evaluate(describe_cluster(nodes, 3), *send, output="healthy.h5")
    faulty = describe_cluster(nodes, 3, **{f"n{node}_2": fault for node in range(nodes)})
    verdict = evaluate(faulty, *send, "--baseline", healthy.path, output="faulty.h5")
    assert verdict.summary == merge(verdict).summary == summary
    assert merge(verdict, evaluate(describe_cluster(nodes, 3), *send)).findings == []


def test_baselines_floors_and_accepted_causes(evaluate, cli, tmp_path):
    baseline = evaluate(describe_cluster(3, 2), *NETWORK_MODES, output="before.h5").path
    assert Verdict(cli, baseline, "--baseline", baseline).findings == []
    # All lack the same port, which only the baseline can detect.
    uniform = evaluate(
        describe_cluster(3, 2, **{f"n{n}_1": "nic_down" for n in range(3)}),
        *NETWORK_MODES,
        output="alike.h5",
    )
    assert (
        uniform.findings == []
        and Verdict(cli, uniform.path, "--baseline", baseline).drain == "n[0-2]"
    )

    slow = evaluate(
        describe_cluster(3, 2, n1_0="slow=0.85@net_send", n2_1="nic_rate=200"),
        *NETWORK_MODES,
        output="slow.h5",
    )
    assert slow.drain == "n2"
    rules = tmp_path / "rules.txt"
    rules.write_text("floor n[0-1] net_send 360 Gbit/s\naccept n2 nic_link\n")
    with_rules = Verdict(cli, slow.path, "--rules", rules)
    assert with_rules.summary == [("fail", "net_slow", "n1", 0), ("warn", "nic_link", "n2", 1)]
    rules.write_text("floor * net_allreduce 5000\nfloor * net_send 60\n")
    assert (
        Verdict(cli, baseline, "--rules", rules).summary == [("fail", "net_slow", None, None)] * 2
    )
    small_run = evaluate(describe_cluster(2), *NETWORK_MODES, "--sizes", "1M").path
    assert Verdict(cli, small_run, "--rules", rules).findings == []
