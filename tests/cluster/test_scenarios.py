"""Runs the clusters of scenarios/*.toml in the simulator, and checks each verdict.

Keys of a [[scenario]]:
  files     {file name: content}, written before the first step
  steps     each is {output, lines, options, environment}, a survey of the simulator lines
            ("2*n1 h100; n2 a100"), or {command}, the arguments of another command. A survey with
            `environment` runs without a launcher. HOSTNAME stands for this host's name
  check     the arguments of `check`; by default the last survey
  expected  exit_status; drain (the exact list of nodes); reported (nodes that must have a finding);
            min_finding_count; failed_gpu_count; causes (all must be present); not_judged
"""

import json
import shlex
import socket
import time
import tomllib
from pathlib import Path

import pytest

SCENARIOS = [
    scenario
    for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))
    for scenario in tomllib.loads(path.read_text())["scenario"]
]


def expand_lines(description):
    lines = []
    for entry in description.replace("HOSTNAME", socket.gethostname()).split(";"):
        count, _, line = entry.strip().partition("*")
        lines += [line] * int(count) if count.isdigit() else [entry.strip()]
    return lines


def summarize_verdict(verdict):
    findings = verdict["findings"]
    return {
        "exit_status": int(not verdict["passed"]),
        "drain": sorted({f["node"] for f in findings if f["action"] == "drain"}),
        "reported": {f["node"] for f in findings},
        "min_finding_count": len(findings),
        "failed_gpu_count": len({f["gpu"] for f in findings if f["severity"] == "fail"} - {None}),
        "causes": {f["cause"] for f in findings},
        "not_judged": bool(verdict["not_judged"]),
    }


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_scenario_has_the_expected_verdict(scenario, survey, cli, tmp_path):
    for name, content in scenario.get("files", {}).items():
        (tmp_path / name).write_text(content + "\n")
    last_output = None
    for step in scenario["steps"]:
        if "command" in step:
            result = cli(*shlex.split(step["command"]))
        else:
            if last_output:
                time.sleep(1 - time.time() % 1)  # `created` has a resolution of one second
            last_output = step["output"]
            result = survey(
                expand_lines(step["lines"]),
                *shlex.split(step.get("options", "")),
                output=last_output,
                env=step.get("environment", {}),
                direct="environment" in step,
            )
        assert result.returncode in (0, 1), result.stderr
    output = cli("check", "--json", *shlex.split(scenario.get("check", last_output))).stdout
    actual = summarize_verdict(json.loads(output))
    for key, expected in scenario["expected"].items():
        if key in ("reported", "causes"):
            assert set(expected) <= actual[key], output
        elif key == "min_finding_count":
            assert actual[key] >= expected, output
        else:
            assert actual[key] == expected, output
