"""The package runs from a wheel and from a git URL, without access to the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "analysis"


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(source):
    pip = (sys.executable, "-m", "pip")
    run_command(*pip, "wheel", "--no-deps", "--no-build-isolation", source / "analysis", cwd=source)
    return next(source.glob("*.whl"))


def create_git_url(source):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        run_command("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}#subdirectory=analysis"


@pytest.mark.parametrize("publish", [build_wheel, create_git_url])
def test_an_installed_copy_runs(publish, quick_file, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, environment = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(PACKAGE, source / "analysis", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(PACKAGE.parent / ".gitignore", source)
    venv.create(environment, symlinks=True)
    # A .pth file reuses the installed dependencies, but not the editable install.
    site = next(environment.glob("lib/*/site-packages"))
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")
    run_command(
        environment / "bin/python", "-m", "pip", "install", *options, publish(source), cwd=tmp_path
    )
    shutil.rmtree(source)

    print_location = "import bwsurvey_analyze as bw; print(bw.__file__)"
    assert run_command(environment / "bin/python", "-c", print_location, cwd=tmp_path).startswith(
        str(site)
    )
    assert (site / "bwsurvey_analyze/py.typed").exists()
    program = environment / "bin/bwsurvey-analyze"
    assert run_command(program, "--version").startswith("bwsurvey-analyze 0.")
    for command, output in (("report", "page.html"), ("export", "table.csv")):
        run_command(program, command, quick_file, "-o", output, cwd=tmp_path)
        assert "h100-00003" in (tmp_path / output).read_text()
