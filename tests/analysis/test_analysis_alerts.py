"""The shipped alert rules, run by promtool on the metrics that `export` really writes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import pytest

RULES = Path(__file__).resolve().parents[2] / "analysis/alerts.yml"


@pytest.fixture
def promtool(build):
    search_path = f"{build}/promtool/usr/bin:{os.environ['PATH']}"
    program = shutil.which("promtool", path=search_path) or pytest.skip("promtool is not installed")

    def run_promtool(*arguments, **options):
        result = subprocess.run(
            [program, *arguments], capture_output=True, text=True, check=False, **options
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run_promtool


@pytest.fixture
def expect_alerts(analyze, promtool, tmp_path):
    """Checks that exactly these alerts fire, each for its node, some hours after the survey."""

    def check_alerts(path, hours, firing):
        with h5py.File(path, "r+") as file:
            file.attrs["created"] = "1970-01-01T00:00:00Z"
        text = analyze("export", path, "--modes=device_copy", to="out.prom").read_text()
        promtool("check", "metrics", input=text)
        lines = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
        samples = [
            {
                "labels": f'{{alertname="Bwsurvey{name}"' + (node and f',node="{node}"') + "}",
                "value": 1,
            }
            for name, node in firing.items()
        ]
        test = {
            "interval": "1h",
            "input_series": [{"series": s, "values": f"{v}+0x{hours}"} for s, _, v in lines],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname, node) (ALERTS{alertstate="firing"})',
                    "eval_time": f"{hours}h",
                    "exp_samples": samples,
                }
            ],
        }
        test_file = {"rule_files": [str(RULES)], "evaluation_interval": "1h", "tests": [test]}
        (tmp_path / "test.yml").write_text(json.dumps(test_file))
        promtool("test", "rules", tmp_path / "test.yml")

    return check_alerts


def clear_simulated_flag(file):
    file.attrs["simulated"] = 0


def test_the_rules_are_valid(promtool):
    promtool("check", "rules", RULES)


def test_each_finding_raises_its_alert_unless_it_is_accepted(
    expect_alerts, detailed_file, edit_copy
):
    firing = {
        "HardwareFault": "h100-00001",
        "SurveyAgain": "h100-00002",
        **dict.fromkeys(["OtherFailure", "NodesNotSurveyed", "PartNotJudged"], ""),
    }
    expect_alerts(edit_copy(detailed_file, clear_simulated_flag), 2, firing)


def test_a_healthy_survey_raises_no_alert_until_it_is_stale(expect_alerts, make_fleet, edit_copy):
    def edit(file):
        clear_simulated_flag(file)
        del file["not_judged"]

    path = edit_copy(make_fleet(8, "quick", "faulty=0"), edit)
    expect_alerts(path, 7 * 24, {})
    expect_alerts(path, 9 * 24, {"Stale": ""})


def test_an_incomplete_survey_and_a_warning_raise_their_alerts(
    expect_alerts, detailed_file, edit_copy
):
    def edit(file):
        clear_simulated_flag(file)
        file.attrs.update(complete=0, not_surveyed="")
        file["findings/finding_severity"][:] = ["warn"] * 4
        file["findings/finding_accepted"][1:] = ["accept"] * 3
        del file["not_judged"]

    expect_alerts(edit_copy(detailed_file, edit), 2, {"Incomplete": "", "Warning": "h100-00001"})


def test_a_simulated_survey_counts_as_absent(expect_alerts, detailed_file):
    expect_alerts(detailed_file, 2, {"Absent": ""})


def test_a_stale_node_of_a_recent_merged_file_raises_its_own_alert(
    expect_alerts, make_fleet, edit_copy
):
    def edit(file):
        clear_simulated_flag(file)
        del file["not_judged"]
        file["gpu_created"][8:] = ["1970-01-09T00:00:00Z"] * 8

    path = edit_copy(make_fleet(16, "quick", "faulty=0"), edit)
    expect_alerts(path, 9 * 24, {"NodeStale": "h100-00000"})
