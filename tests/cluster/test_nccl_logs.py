"""Replays public NCCL logs through the product's log parser and sysfs reader."""

import subprocess
import sys
from pathlib import Path

import pytest

LOG_DIRECTORY = Path(__file__).resolve().parents[3] / "shared/nccl-logs"


@pytest.mark.skipif(not LOG_DIRECTORY.is_dir(), reason="there is no ../shared/nccl-logs")
def test_public_logs_give_the_expected_ports_and_transport(build):
    program, cases = build / "tests/replay_nccl_log", sorted(LOG_DIRECTORY.glob("*.json"))
    command = [sys.executable, LOG_DIRECTORY / "run.py", program, *cases]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
