"""--help, the man pages, the bash completion, and errors on standard output."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.fixture
def commands(cli):
    return re.findall(r"^  ([a-z]+)  +[A-Z]", cli("--help").stdout, re.MULTILINE)


@pytest.fixture
def example_environment(survey, tmp_path):
    """Creates the files that the examples read, and returns the environment to run them in."""
    for name in ("accepted.h5", "survey.h5"):
        result = survey(["gpu01 h100 watts=700"], "--profile=quick", direct=True, output=name)
        assert result.returncode == 0
    return {**os.environ, "BWSURVEY_SIM": str(tmp_path / "cluster.txt")}


def test_every_example_in_the_help_runs(cli, commands, example_environment):
    assert {"run", "check", "merge"} < set(commands)
    for command in commands:
        examples = re.findall(r"^  bwsurvey (.*)", cli(command, "--help").stdout, re.MULTILINE)
        assert examples, command
        for example in examples:
            result = cli(*shlex.split(example), env=example_environment)
            assert result.returncode == 0, (example, result.stdout, result.stderr)


def test_failed_write_to_stdout_is_an_error(build, tmp_path, example_environment):
    for arguments in [
        "run --modes=pinned_h2d -f -o saved.h5",
        "show survey.h5",
        "check survey.h5",
        "check --json saved.h5",
        "merge -f -o merged.h5 survey.h5",
        "modes",
        "estimate",
        "run --help",
        "run --list-options",
        "--version",
    ]:
        for redirection in (">/dev/full", ">&-"):
            result = subprocess.run(
                ["sh", "-c", f'"$0" {arguments} {redirection}', build / "bwsurvey-sim"],
                cwd=tmp_path,
                env=example_environment,
                capture_output=True,
                text=True,
                check=False,
            )
            assert result.returncode == 2, (arguments, redirection)
            assert result.stderr.count("cannot write to standard output") == 1, arguments


def test_man_pages_list_every_option(cli, commands, tmp_path):
    assert cli("reference", "man", "man1").returncode == 0
    overview = (tmp_path / "man1/bwsurvey.1").read_text()
    for command in commands:
        assert f"bwsurvey\\-{command} (1)" in overview
        page = (tmp_path / f"man1/bwsurvey-{command}.1").read_text().replace("\\-", "-")
        assert all(
            f"{line}\n" in page for line in cli(command, "--list-options").stdout.split("\n")
        )


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
def test_man_pages_render_without_warnings(cli, tmp_path):
    cli("reference", "man", ".")
    command = ["groff", "-man", "-Tutf8", "-P-cbu", "-ww", *tmp_path.glob("*.1")]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not result.stderr and "NAME" in result.stdout


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["me"], "merge"),
        (["check", "--ho"], "--hostlist"),
        (["run", "--ho"], ""),
        (["run", "--profile", "qu"], "quick"),
        (["run", "--profile", "=", "sw"], "sweep"),
        (["run", "--modes", "soak,pinned_h2"], "soak,pinned_h2d"),
        (["check", "--baseline", "-"], ""),
    ],
)
def test_bash_completion(cli, tmp_path, tokens, expected):
    assert cli("reference", "completion", ".").returncode == 0
    script = (
        'source ./bwsurvey; COMP_WORDS=(bwsurvey "$@") COMP_CWORD=$#; '
        '_bwsurvey; echo "${COMPREPLY[@]}"'
    )
    stdout = subprocess.check_output(["bash", "-c", script, "-", *tokens], cwd=tmp_path, text=True)
    assert stdout.strip() == expected


def test_reference_reports_invalid_operands(cli):
    assert "unknown format 'pdf'" in cli("reference", "pdf", ".").stderr
    assert "cannot create absent/man1" in cli("reference", "man", "absent/man1").stderr


@pytest.mark.parametrize("page", ["usage.md", "acceptance.md", "verdict.md"])
def test_documented_commands_run(build, tmp_path, example_environment, page):
    """The recipe with a host file needs several nodes; tests/cluster/slurm runs it."""
    (tmp_path / "bwsurvey").symlink_to(build / "bwsurvey-sim")
    env = example_environment | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    script = "".join(block for block in blocks if "mpirun" not in block)
    result = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0 and "PASS" in result.stdout, result.stdout + result.stderr


def test_reference_pages_are_current(cli, tmp_path):
    assert cli("reference", "markdown", "generated").returncode == 0
    generated, committed = (
        {path.name: path.read_text() for path in directory.iterdir()}
        for directory in (tmp_path / "generated", DOCS / "reference")
    )
    assert generated == committed, "run: build/bwsurvey-sim reference markdown docs/reference"
