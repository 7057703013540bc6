"""Site rules (--rules): minimum rates and accepted causes."""

import json

import pytest
from clusters import get_findings, get_verdict, make_cluster, save_cluster


@pytest.fixture
def evaluate(cli, tmp_path):
    def get_verdict_tuples(gpus, rules):
        (tmp_path / "rules.txt").write_bytes(rules.encode())
        return get_verdict(cli, save_cluster(tmp_path / "s.h5", gpus), "--rules", "rules.txt")

    return get_verdict_tuples


@pytest.mark.parametrize(
    "rules",
    [
        "floor n[1,5-7] pinned_* 50",
        "\ufeff# The contract\r\n\r\nFLOOR\tN1.site , x*  Pinned_H2D, pinned_d2h  50GB/s # x\r\n",
        "floor n1 pinned_* 50000 mb/s",
        "floor\u00a0n[01] pinned_* 400 Gbit/s",
        "floor * pinned_* 1\nfloor n1 pinned_* 5e1",
    ],
)
def test_floor_applies_in_every_input_spelling(cli, evaluate, rules):
    assert evaluate(make_cluster(3, 1, link=0.88), rules) == [("GPU-n1-0", "fail", "slow")]
    [finding] = get_findings(cli, "s.h5", "--rules", "rules.txt")
    assert (finding["basis"], finding["expected"]) == ("rule", pytest.approx(50))


def test_site_floor_overrides_the_theoretical_limit(cli, evaluate):
    gpus = make_cluster(2, link=0.26)
    assert evaluate(gpus, "") == [("", "fail", "slow")]
    assert cli("check", "s.h5", "--hostlist").stdout == ""
    assert evaluate(gpus, "floor * pinned_* 12") == []
    gpus[2]["link"] = 0.2
    assert evaluate(gpus, "floor * pinned_* 12") == [("GPU-n0-2", "fail", "slow")]


def test_floor_without_observations_is_reported(cli, evaluate):
    assert evaluate(make_cluster(1, 1), "floor * device_read 3000") == []
    assert cli("check", "s.h5", "--rules", "rules.txt", "--brief").stdout.endswith("floors\n")


def test_accepted_finding_is_printed_and_stored_in_the_file(cli, evaluate):
    gpus = make_cluster(3)
    gpus[0].update(link=0.5, link_width=8)
    gpus[4].update(link=0.5, link_width=8)
    accepted, failed = ("GPU-n0-0", "warn", "link_width"), ("GPU-n1-0", "fail", "link_width")
    assert evaluate(gpus, "accept n0 Link_Width, link_gen") == [accepted, failed]
    assert cli("merge", "-o", "m.h5", "s.h5", "--rules", "rules.txt").returncode == 0
    assert get_findings(cli, "m.h5")[1]["accepted"] == "accept n0 Link_Width,link_gen"
    assert "Accepted by the rule" in cli("check", "m.h5").stdout
    assert cli("check", "m.h5", "--hostlist").stdout == "n1\n"
    assert cli("check", "m.h5", "--hostlist", "--rules", "/dev/null").stdout == "n[0-1]\n"


def test_run_applies_rules_and_rejects_invalid_rules_before_measuring(cli, survey, tmp_path):
    (tmp_path / "rules.txt").write_text("accept a link_width\n")
    result = survey(["a h100 width=8"], "--profile", "quick", "--rules", "rules.txt")
    assert result.returncode == 0
    assert json.loads(cli("check", result.path, "--json").stdout)["findings"][0]["accepted"]
    (tmp_path / "rules.txt").write_text("accept a everything\n")
    result = survey(["a h100"], "--rules", "rules.txt", output="other.h5")
    assert result.returncode == 2 and "line 1" in result.stderr and not result.path.exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("allow n1 slow", "expected floor"),
        ("floor n1 pinned_h2d", "expected floor"),
        ("floor n[3-1] pinned_h2d 5", "not a list of nodes"),
        ("floor n[1 pinned_h2d 5", "not a list of nodes"),
        ("floor n1 pined_h2d 5", "matches no mode"),
        ("floor n1 launch_latency 5", "matches no mode"),
        ("floor n1 pinned_h2d 12,5", "ambiguous"),
        ("floor n1 pinned_h2d 100 Gb/s", "bits or bytes"),
        ("floor n1 pinned_h2d -5", "not a rate"),
        ("floor n1 pinned_h2d nan", "not a rate"),
        ("floor n1 pinned_h2d 5 apples", "not a rate"),
        ("accept n1", "expected accept"),
        ("accept n1 narrow", "not a cause"),
        ("accept n1 unmeasured", "not measured"),
    ],
)
def test_invalid_rule_error_has_line_number_and_cause(cli, tmp_path, line, cause):
    (tmp_path / "rules.txt").write_text(f"# site\n\naccept n0 slow\n{line}\n")
    result = cli(
        "check", save_cluster(tmp_path / "s.h5", make_cluster(1, 1)), "--rules", "rules.txt"
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert "rules.txt, line 4: " in result.stderr and cause in result.stderr
