"""Helpers for the tests of installed copies."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run_command(*command, cwd=None, timeout=300, **variables):
    """Runs a command without the BWSURVEY variables of the test's own environment."""
    inherited = {name: value for name, value in os.environ.items() if "BWSURVEY" not in name}
    return subprocess.run(
        command,
        cwd=cwd,
        env=inherited | variables,
        capture_output=True,
        text=True,
        check=False,
        timeout=timeout,
    )


def extract_archive(archive, directory):
    """Returns the installation prefix, which must be the archive's only top-level entry."""
    destination = directory / "extracted"
    destination.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", destination], check=True)
    (prefix,) = destination.iterdir()
    return prefix


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path
