"""The verdict on Xids, the NVLink fabric, recovery actions, hidden PCIe ports and sockets."""

import json

import h5py
import pytest

ONE_MODE = ("--modes", "launch_latency")
HOST_LINK = ("--profile", "quick")
NETWORK = ("--modes", "net_send")


@pytest.fixture(autouse=True)
def skip_mpirun_kill_delay(monkeypatch):
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")


def get_findings(cli, path, *options):
    return json.loads(cli("check", path, "--json", *options).stdout)["findings"]


def summarize_findings(findings):
    return {(f["node"], f["severity"], f["cause"]) for f in findings}


def get_drained_nodes(findings):
    return {f["node"] for f in findings if f["severity"] == "fail" and f["action"] == "drain"}


def test_each_health_state_has_its_severity_and_cause(survey, cli):
    expected = {
        "h100 xid=94": ("warn", "xid"),
        "h100 xid=13 xid=109": ("fail", "xid"),
        "b200 xid=158": ("fail", "xid"),
        "b200 xid=145": ("warn", "xid"),
        "b200 xid=146 xid_fatal=0": ("fail", "xid"),
        "b200 xid=149": ("fail", "xid"),
        "b200 xid=149 xid_nonfatal": ("warn", "xid"),
        "b200 fabric_degraded": ("fail", "fabric"),
        "h100 fabric_unhealthy": ("fail", "fabric"),
        "h100 recovery=1": ("fail", "recovery"),
        "h100 recovery=3": ("warn", "recovery"),
        "h100 unrepairable": ("fail", "remap"),
        "b200 nvlink_symbol_errors": ("warn", "nvlink_errors"),
        "b200 nvlink_ber=9": ("warn", "nvlink_errors"),
        "b200 nvlink_ber=15": None,
        "gh200 c2c_errors": ("warn", "c2c_errors"),
        "gh200 c2c_down=1": ("fail", "c2c_down"),
    }
    run = survey([f"n{i} {keywords}" for i, keywords in enumerate(expected)], *ONE_MODE)
    findings = get_findings(cli, run.path)
    assert summarize_findings(findings) == {
        (f"n{i}", *v) for i, v in enumerate(expected.values()) if v
    }
    reset = next(f for f in findings if f["node"] == "n1")
    assert "Xid 109: context switch timeout" in reset["evidence"] and "reset" in reset["advice"]


@pytest.mark.parametrize(
    ("first_gpu", "other_gpus", "drained"),
    [
        ("xid=149", "xid=145 xid=45", {"a"}),
        ("xid=79", "xid=74", {"a"}),
        ("xid=145 nvlinks_down=1", "xid=145", {"a"}),
        ("xid=149 xid_fatal=4", "xid=149 xid_fatal=33", {"a"}),
        ("xid=149", "xid=145 xid=48", {"a", "b", "c"}),
        # The source is a switch, or a node outside the survey.
        ("xid=145", "xid=145", set()),
    ],
)
def test_only_the_source_of_an_nvlink_fault_is_drained(survey, cli, first_gpu, other_gpus, drained):
    gpu = "b200 mnnvl fatal=launch_latency"
    lines = [f"a {gpu} {first_gpu}", f"b {gpu} {other_gpus}", f"c {gpu} {other_gpus}"]
    # This node is outside the NVLink domain, so its fault is its own.
    run = survey([*lines, "d b200 fatal=launch_latency xid=145"], *ONE_MODE)
    findings = get_findings(cli, run.path)
    assert get_drained_nodes(findings) == drained | {"d"}
    assert {f["node"] for f in findings if f["severity"] == "fail"} == set("abcd")


def test_fabric_fault_of_a_whole_domain_drains_no_node(survey, cli):
    lines = ["a b200 mnnvl fabric_degraded", "b b200 mnnvl fabric_degraded", "c b200"]
    (finding,) = get_findings(cli, survey(lines, *ONE_MODE).path)
    assert summarize_findings([finding]) == {(None, "fail", "fabric")}
    assert "NVLink domain of a,b" in finding["evidence"]


def test_unknown_model_may_leave_links_unconnected(survey, cli):
    path = survey(["a h100 nvlinks_down=6"] * 2, *ONE_MODE, direct=True).path
    assert summarize_findings(get_findings(cli, path)) == {("a", "fail", "nvlink_down")}
    with h5py.File(path, "r+") as file:
        file["gpu_model"][:] = [b"NVIDIA X100"] * 2
    assert get_findings(cli, path) == []


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (["vm width=8"], {("n0", "warn", "link_width")}),
        (["vm gen=3"] * 3, {(None, "warn", "link_gen")}),
        (["vm width=8", "vm", "vm"], {("n0", "fail", "link_width")}),
        # One instance of another size does not make the majority faulty.
        (["vm width=8"] * 2 + ["vm"], {(node, "warn", "link_width") for node in ("n0", "n1")}),
        (["vm width=1"], {("n0", "fail", "link_width")}),
        (["width=8"], {("n0", "fail", "link_width")}),
    ],
)
def test_link_under_a_hidden_port_fails_only_against_a_wider_one(survey, cli, nodes, expected):
    lines = [f"n{i} l40s {keywords}" for i, keywords in enumerate(nodes)]
    run = survey(lines, *HOST_LINK, direct=len(lines) == 1)
    assert summarize_findings(get_findings(cli, run.path)) == expected


def test_link_under_a_hidden_port_fails_against_a_wider_baseline(survey, cli):
    baseline = survey(["a l40s vm"], *HOST_LINK, direct=True, output="baseline.h5").path
    run = survey(["a l40s vm width=8"], *HOST_LINK, direct=True)
    findings = get_findings(cli, run.path, "--baseline", baseline)
    assert summarize_findings(findings) == {("a", "fail", "link_width")}


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ("ethernet=25", set()),
        ("ethernet=200", {("warn", "sockets")}),
        ("nogdr", {("warn", "no_gpudirect")}),
        ("nogdr slow=0.3@net_send", {("warn", "no_gpudirect"), ("fail", "net_slow")}),
    ],
)
def test_network_loss_of_a_whole_fleet_is_reported(survey, cli, keywords, expected):
    run = survey([f"{node} a100 {keywords}" for node in "abc"], *NETWORK)
    assert summarize_findings(get_findings(cli, run.path)) == {(None, *entry) for entry in expected}


def test_link_errors_during_the_network_stage_are_counted(survey, cli):
    run = survey(["a b200 mnnvl nvlink_errors", "b b200 mnnvl"], *NETWORK)
    assert summarize_findings(get_findings(cli, run.path)) == {("a", "warn", "nvlink_errors")}


@pytest.mark.parametrize("network", ["roce", "slingshot"])
def test_rdma_fleet_fails_on_sockets(survey, cli, network):
    run = survey([f"{node} a100 {network} sockets" for node in "ab"], *NETWORK)
    assert summarize_findings(get_findings(cli, run.path)) == {(None, "fail", "sockets")}


def test_saturated_port_counter_is_a_warning(survey, cli):
    path = survey(["a a100", "b a100"], *NETWORK).path
    with h5py.File(path, "r+") as file:
        file["gpu_net_saturated_counter"] = [b"mlx5_0/link_downed", b""]
    (finding,) = get_findings(cli, path)
    assert summarize_findings([finding]) == {("a", "warn", "nic_errors")}
    assert "mlx5_0/link_downed" in finding["evidence"] and "perfquery" in finding["advice"]
