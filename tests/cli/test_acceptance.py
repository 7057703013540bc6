"""Acceptance: differences within a node type, `require` rules and --strict."""

import json

import pytest

NODES = ("n1", "n2", "n3")
SPECIFICATION = """
Require *  GPU_MODEL "*h200*"
require n* gpu_count 4
require * vbios 96.00.1*, 97.*
require * driver 580.*
require * power_limit 700 W
require * link_gen Gen5
require * link_width x16
"""
HEALTHY_GPU = "h200 vbios=96.00.10 driver=580.1 watts=700"


@pytest.fixture
def deliver(survey, cli):
    """Surveys each node's list of GPUs, and merges the results into delivery.h5."""

    def run(**node_gpus):
        options = ("--modes=pinned_h2d,device_copy", "--twice", "-f")
        paths = [
            survey(
                [f"{node} {gpu}" for gpu in gpus], *options, direct=True, output=f"{node}.h5"
            ).path
            for node, gpus in node_gpus.items()
        ]
        assert cli("merge", "-f", "-o", "delivery.h5", "--label=rack 7", *paths).returncode == 0

    return run


@pytest.fixture
def check(cli, tmp_path):
    def run(rules="", *options, path="delivery.h5"):
        (tmp_path / "rules").write_text(rules)
        result = cli("check", "--json", "--rules=rules", *options, path)
        verdict = json.loads(result.stdout)
        assert result.returncode == (not verdict["passed"])
        verdict["summary"] = {
            (f["severity"], f["cause"], f["node"], f["action"]) for f in verdict["findings"]
        }
        verdict["gaps"] = {gap["part"]: gap["reason"] for gap in verdict["not_judged"]}
        return verdict

    return run


@pytest.mark.parametrize(
    ("last_gpu", "field"),
    [
        (HEALTHY_GPU.replace("h200", "h100"), "gpu_model"),
        (None, "gpu_count"),
        (HEALTHY_GPU.replace("96.00.10", "96.00.09"), "vbios"),
        (HEALTHY_GPU.replace("700", "500"), "power_limit"),
    ],
)
def test_deviating_node_warns_and_violates_the_specification(deliver, check, last_gpu, field):
    healthy = [HEALTHY_GPU] * 4
    deliver(n1=healthy, n2=healthy[:3] + [last_gpu] * bool(last_gpu), n3=healthy)
    verdict = check()
    assert verdict["summary"] == {("warn", "mismatch", "n2", None)}
    assert [f["evidence"].split()[1] for f in verdict["findings"]] == [field]
    assert verdict["passed_nodes"] == list(NODES)
    assert ("fail", "mismatch", "n2", None) in check("", "--strict")["summary"]

    verdict = check(SPECIFICATION)
    assert verdict["summary"] == {("fail", "requirement", "n2", "drain")}
    assert [f["evidence"].split()[1] for f in verdict["findings"]] == [field]
    assert verdict["passed_nodes"] == ["n1", "n3"] and verdict["label"] == "rack 7"


def test_delivery_in_narrow_slots_fails_fleet_wide(deliver, check):
    deliver(**dict.fromkeys(NODES, [f"{HEALTHY_GPU} slot=8"] * 4))
    assert check()["summary"] == set()
    verdict = check(SPECIFICATION)
    assert verdict["summary"] == {("fail", "requirement", None, None)}
    assert "link_width" in verdict["findings"][0]["evidence"] and verdict["passed_nodes"] == []
    assert check(SPECIFICATION + "require n[1-3] link_width 8")["passed"]
    assert not check("require * link_width <= 4")["passed"]
    assert check("require * link_width 4\nrequire * power_limit >= 600")["passed"]


def test_designs_that_mix_models_or_sizes_do_not_warn(deliver, check):
    mixed, small_node = ["a100", "a100", "v100", "a100"], ["a100"] * 2
    deliver(**{f"m{i}": mixed for i in range(3)}, **{f"s{i}": small_node for i in range(3)})
    assert check()["summary"] == set()


def test_network_requirements(survey, check):
    lines = ["n1 h100", "n2 h100 nic_rate=100", "n3 h100 nogdr"]
    path = survey(lines, "--modes=net_send").path
    findings = check("require * nic_rate 400 Gb/s\nrequire * gpudirect Yes", path=path)["findings"]
    violations = {
        (f["node"], f["evidence"].split()[1]) for f in findings if f["cause"] == "requirement"
    }
    assert violations == {("n2", "nic_rate"), ("n3", "gpudirect")}


def test_unchecked_rules_are_reported_and_fail_only_strictly(survey, cli, check):
    path = survey(["n1 h100"], "--profile=quick", direct=True).path
    assert check("", "--strict", path=path)["passed"]
    for rules, component, expected_message in [
        ("require n1 nic_rate 400", "requirements", "nic_rate"),
        ("require gpu* gpu_count 8", "rules", "'require gpu* gpu_count 8'"),
        ("floor n2 pinned_h2d 40", "rules", "'floor n2 pinned_h2d 40'"),
    ]:
        verdict = check(rules, path=path)
        assert verdict["passed"] and expected_message in verdict["gaps"][component]
        assert check(rules, "--strict", path=path)["summary"] == {
            ("fail", "unmeasured", None, None)
        }
    assert verdict["created"].startswith("20")


def test_strict_is_stored_and_exempts_accepted_causes(survey, cli, check):
    lines = ["n1 h100 vbios=1", "n1 h100 vbios=2"]
    run = survey(lines, "--profile=health", "--strict", direct=True)
    assert run.returncode == 1 and "--strict." in run.stdout
    assert check(path=run.path)["summary"] == {("fail", "mismatch", "n1", None)}
    assert cli("check", "--hostlist", run.path).stdout == ""
    assert check("accept n1 mismatch", path=run.path)["passed"]


def test_violation_is_cleared_only_under_the_rules(survey, cli, check):
    failed = survey(["n1 h100 watts=500"], "--modes=pinned_h2d", direct=True, output="failed.h5")
    check("require * power_limit 700", path=failed.path)
    recheck = ["recheck", "--node=n1", "--reason"]
    recheck.append(cli("check", "--rules=rules", "--reasons", failed.path).stdout)
    assert "--rules" in cli(*recheck, failed.path).stdout
    assert cli(*recheck, "--rules=rules", failed.path).returncode == 1
    repaired = survey(["n1 h100 watts=700"], "--modes=pinned_h2d", direct=True)
    assert cli(*recheck, "--rules=rules", repaired.path).returncode == 0


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("require * gpu_count", "expected require NODES FIELD VALUE"),
        ("require * colour red", "unknown field 'colour'; choose one of gpu_model"),
        ("require * gpu_count four", "positive number"),
        ("require * power_limit 0,7", "positive number of W"),
        ("require * nic_rate 50 GB/s", "may mean bytes"),
        ("require * gpudirect maybe", "yes or no"),
        ("require * driver >= 580", "globs"),
    ],
)
def test_invalid_requirement_is_rejected(cli, tmp_path, rule, message):
    (tmp_path / "rules").write_text(rule)
    result = cli("estimate", "--rules=rules")
    assert result.returncode == 2 and message in result.stderr
