"""The selection of compilers in src/compilers.cmake, and the installation of dependencies."""

import shutil

import pytest
from installation import ROOT, run_command, write_script

ACCEPT, REFUSE = "exit 0", "exit 1"
# Like CUDA 13.0 on a machine whose default compiler is GCC 16.
MOCK_NVCC = 'case "$*" in *"-ccbin "*g++-14\\ *) exit 0 ;; *) exit 1 ;; esac'


def select_compilers(directory, programs, **variables):
    """Runs src/compilers.cmake with only `programs`, a dict of mock scripts, on the PATH."""
    for name, body in programs.items():
        write_script(directory / name, body)
    variables = dict.fromkeys(["CC", "CUDACXX", "CUDAHOSTCXX", "CMAKE_PREFIX_PATH"], "") | variables
    command = shutil.which("cmake"), "-P", ROOT / "src/compilers.cmake"
    lines = run_command(*command, PATH=str(directory), **variables).stdout.splitlines()
    return {line.split()[1]: line.split("/")[-1].split()[-1] for line in lines}


def test_skips_default_compilers_that_are_unsuitable(tmp_path):
    programs = {"cc": REFUSE, "gcc-14": ACCEPT, "g++": ACCEPT, "g++-14": ACCEPT, "nvcc": MOCK_NVCC}
    expected = {"c23_compiler": "gcc-14", "host_compiler": "g++-14"}
    assert select_compilers(tmp_path, programs) == expected


def test_keeps_default_compilers_that_are_suitable(tmp_path):
    programs = dict.fromkeys(["cc", "gcc-14", "g++-14", "nvcc"], ACCEPT)
    expected = {"c23_compiler": "cc", "host_compiler": "default"}
    assert select_compilers(tmp_path, programs) == expected


def test_never_replaces_a_compiler_that_the_user_names(tmp_path):
    programs = {"old": REFUSE, "cc": ACCEPT, "g++": ACCEPT, "g++-14": ACCEPT, "nvcc": MOCK_NVCC}
    expected = {"c23_compiler": "missing", "host_compiler": "missing"}
    assert select_compilers(tmp_path, programs, CC="old", CUDAHOSTCXX="g++") == expected


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_detects_that_nvcc_refuses_a_newer_gcc(tmp_path):
    compiler = write_script(tmp_path / "g++", f'exec {shutil.which("g++")} -D__GNUC__=99 -w "$@"')
    result = run_command("cmake", "-P", ROOT / "src/compilers.cmake", CUDAHOSTCXX=str(compiler))
    assert "host_compiler missing" in result.stdout


def test_prints_the_commands_if_it_cannot_install(tmp_path):
    """The PATH has only basic utilities: no compiler, CMake, Python, apt-get or conda."""
    utilities = "bash cat cksum dirname grep head mkdir realpath rm sed sort timeout tr"
    for name in utilities.split():
        (tmp_path / name).symlink_to(shutil.which(name))
    variables = {"PATH": str(tmp_path), "BWSURVEY_BUILD": str(tmp_path / "build")}
    result = run_command(
        ROOT / "jobs/local.sh", cwd=tmp_path, MAMBA_EXE="", CONDA_EXE="", **variables
    )
    assert result.returncode == 2
    assert "sudo apt-get install" in result.stderr
    assert "libhdf5-dev" in result.stderr
    assert "pip install 'cmake>=4.4'" in result.stderr
    assert f"micromamba create -y -p {tmp_path}/build/conda" in result.stderr
