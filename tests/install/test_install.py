"""An installed copy and the CPack archive work outside the checkout."""

import os
import subprocess

import h5py
import pytest
from installation import ROOT, extract_archive, run_command, write_script


def install_with_cmake(build, directory):
    subprocess.run(["cmake", "--install", build, "--prefix", directory / "prefix"], check=True)
    return directory / "prefix"


def install_from_archive(build, directory):
    subprocess.run(["cpack", "--config", build / "CPackConfig.cmake", "-B", directory], check=True)
    (archive,) = directory.glob("*.tar.gz")
    return extract_archive(archive, directory)


@pytest.fixture(scope="module", params=[install_with_cmake, install_from_archive])
def prefix(request, build, tmp_path_factory):
    """The installation is moved, so that nothing can depend on its original prefix."""
    directory = tmp_path_factory.mktemp("copy")
    return request.param(build, directory).rename(directory / "moved $here")


def test_programs_run_outside_the_build_directory(prefix, build):
    programs = {path.name for path in (prefix / "bin").iterdir()}
    assert programs == {name for name in ("bwsurvey", "bwsurvey-sim") if (build / name).exists()}
    for program in programs:
        result = run_command(prefix / "bin" / program, "modes", cwd=prefix)
        assert (result.returncode, "pinned_h2d" in result.stdout) == (0, True)
        libraries = run_command("ldd", prefix / "bin" / program, cwd=prefix).stdout
        assert "not found" not in libraries
        assert "libcuda.so" not in libraries


def test_installs_man_pages_and_bash_completion(prefix):
    for name in "bwsurvey", "bwsurvey-run", "bwsurvey-check":
        assert (prefix / f"share/man/man1/{name}.1").read_text().startswith(".TH")
    completion = prefix / "share/bash-completion/completions/bwsurvey"
    result = run_command("bash", "-c", 'source "$1" && complete -p bwsurvey', "-", completion)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("script", ["local.sh", "submit", "healthcheck", "recheck", "preflight"])
def test_scripts_run_through_a_symlink(prefix, tmp_path, script):
    (tmp_path / script).symlink_to(prefix / "share/bwsurvey/jobs" / script)
    result = run_command(tmp_path / script, "--help", cwd=tmp_path)
    assert result.returncode == 0
    assert result.stdout.startswith(f"Usage: {script}")


def test_local_surveys_this_machine_or_reports_simulation(prefix, tmp_path):
    script = prefix / "share/bwsurvey/jobs/local.sh"
    result = run_command(script, "--profile", "quick", "-o", "my survey.h5", cwd=tmp_path)
    assert result.returncode in (0, 1), result.stderr
    (output,) = tmp_path.glob("*.h5")
    with h5py.File(output) as file:
        simulated = bool(file.attrs["simulated"])
        assert file.attrs["complete"]
    assert simulated == ("simulated" in output.name) == ("SIMULATED" in result.stderr)
    assert not (simulated and os.path.exists("/dev/nvidiactl"))
    assert output.with_suffix(".html").exists() or "No report" in result.stderr


def test_local_does_not_simulate_if_a_gpu_is_unusable(prefix, tmp_path):
    if not (prefix / "bin/bwsurvey").exists():
        pytest.skip("built without CUDA")
    write_script(tmp_path / "nvidia-smi", "echo 'GPU 0: NVIDIA H100 (UUID: GPU-0)'")
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    result = run_command(
        prefix / "share/bwsurvey/jobs/local.sh", "--profile=quick", cwd=tmp_path, **variables
    )
    assert result.returncode == 1, result.stderr
    (output,) = tmp_path.glob("*.h5")
    with h5py.File(output) as file:
        assert not file.attrs["simulated"]


LISTING_WITH_MIG = """GPU 0: NVIDIA A100 (UUID: GPU-a)
  MIG 3g.20gb     Device  0: (UUID: MIG-b)
  MIG 3g.20gb     Device  1: (UUID: MIG-c)
GPU 1: NVIDIA A100 (UUID: GPU-d)"""
LISTING_WITH_MISSING_GPU = """GPU 0: NVIDIA A100 (UUID: GPU-a)
Unable to determine the device handle for gpu 0000:41:00.0: Unknown Error"""


@pytest.mark.parametrize(
    ("listing", "visible", "expected"),
    [
        (LISTING_WITH_MIG, None, "3 MIG-b,MIG-c,GPU-d"),
        (LISTING_WITH_MISSING_GPU, None, "2 all"),
        (LISTING_WITH_MIG, "1,0", "2 1,0"),
        ("NVIDIA-SMI has failed", None, "1 all"),
    ],
)
def test_count_gpus_includes_mig_instances_and_missing_gpus(tmp_path, listing, visible, expected):
    script = """unset CUDA_VISIBLE_DEVICES; [[ -z $3 ]] || export CUDA_VISIBLE_DEVICES=$3
        source "$1/common.sh"; source "$1/machine.sh"; count_gpus "$2"
        echo "$gpu_count" "${CUDA_VISIBLE_DEVICES-all}" """
    result = run_command(
        "bash", "-c", script, "-", ROOT / "jobs/lib", listing, visible or "", cwd=tmp_path
    )
    assert result.stdout.strip() == expected
