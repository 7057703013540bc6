"""The standalone archive needs only glibc 2.28. Run by `tests/variant.sh standalone`."""

import json
import re
import shutil

import h5py
import pytest
from installation import extract_archive, run_command

GLIBC_VERSION_MAX = (2, 28)
GLIBC_LIBRARIES = re.compile(r"(lib(c|m|dl|rt|pthread)|ld-linux[\w-]*)\.so\.\d")


@pytest.fixture(scope="module")
def program(build, tmp_path_factory):
    (archive,) = build.glob("bwsurvey-*-standalone-*.tar.gz")
    return extract_archive(archive, tmp_path_factory.mktemp("archive")) / "bin/bwsurvey"


@pytest.fixture
def run_in_minimal_root(build, program, tmp_path):
    """Runs commands in a root file system, tmp_path, that has only glibc 2.28 and the programs."""
    (glibc_directory,) = build.glob("toolchain/*/sysroot/lib64")
    assert (glibc_directory / "libc-2.28.so").exists()
    shutil.copytree(glibc_directory, tmp_path / "lib64", symlinks=True)
    for name in "proc", "dev", "tmp":
        (tmp_path / name).mkdir()
    (tmp_path / "dev/null").touch()
    shutil.copy(program, tmp_path)
    shutil.copy(build / "bwsurvey-sim", tmp_path)
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", f"--root={tmp_path}"]
    if run_command(*unshare[:-1], "true").returncode != 0:
        pytest.skip("creating a mount namespace requires root")
    return lambda *command, **variables: run_command(*unshare, *command, **variables)


def test_needs_only_glibc_libraries(program):
    dynamic_section = run_command("readelf", "--dynamic", program).stdout
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic_section)
    assert "libc.so.6" in needed
    assert [name for name in needed if not GLIBC_LIBRARIES.fullmatch(name)] == []
    assert not re.search(r"\((RPATH|RUNPATH)\)", dynamic_section)


def test_symbol_versions_are_within_glibc_2_28(program):
    names = re.findall(r"Name: (\S+)", run_command("readelf", "--version-info", program).stdout)
    assert names
    for name in names:
        assert re.fullmatch(r"GLIBC_[\d.]+", name)
        assert tuple(map(int, name.removeprefix("GLIBC_").split("."))) <= GLIBC_VERSION_MAX


def test_surveys_checks_shows_and_merges_with_only_glibc(run_in_minimal_root, tmp_path):
    run = run_in_minimal_root
    for node, fault in ("a", ""), ("b", "corrupt=pinned_h2d"):
        (tmp_path / "node.txt").write_text(f"{node} h100\n" * 3 + f"{node} h100 {fault}\n")
        arguments = ["run", "--profile=quick", "--label=Zürich", "-o", f"{node}.h5"]
        survey = run("/bwsurvey-sim", *arguments, BWSURVEY_SIM="node.txt")
        assert survey.returncode == (1 if fault else 0), survey.stderr
    assert run("/bwsurvey", "check", "a.h5").returncode == 0
    assert "Zürich" in run("/bwsurvey", "show", "a.h5").stdout
    merge = run("/bwsurvey", "merge", "a.h5", "b.h5", "-o", "merged.h5")
    assert merge.returncode in (0, 1), merge.stderr
    check = run("/bwsurvey", "check", "merged.h5", "--json")
    assert check.returncode == 1
    assert json.loads(check.stdout)["findings"]
    with h5py.File(tmp_path / "merged.h5") as file:
        assert len(file["gpu"]) == 8


def test_a_missing_driver_fails_the_survey(run_in_minimal_root, tmp_path):
    survey = run_in_minimal_root("/bwsurvey", "run", "--profile=quick", "-o", "host.h5")
    assert survey.returncode == 1, survey.stderr
    with h5py.File(tmp_path / "host.h5") as file:
        assert not file.attrs["simulated"]
        assert file.attrs["mpi_version"] == "none"


def test_refuses_a_launcher_with_several_tasks(program, tmp_path):
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
    result = run_command(program, "run", "-o", "survey.h5", cwd=tmp_path, **step)
    assert result.returncode == 2
    assert "has no MPI" in result.stderr
