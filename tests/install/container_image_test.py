"""jobs/Containerfile builds on a bare Debian 12, and its image runs under Apptainer.

Run by `tests/variant.sh container`. The base has no compiler, CMake or conda, so this also tests
that jobs/lib/setup.sh installs them. The machine's CUDA toolkit is mounted for the build.
"""

import os
import shutil
from pathlib import Path

import h5py
import pytest
from installation import ROOT, run_command


def check_output(*command, **options):
    result = run_command(*command, timeout=3600, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    storage = ["--root", directory / "storage", "--runroot", directory / "run"]
    buildah = ["buildah", *storage, "--storage-driver=vfs"]
    container = check_output(*buildah, "from", "scratch").strip()
    root = check_output(*buildah, "mount", container).strip()
    check_output("debootstrap", "--variant=minbase", "bookworm", root)
    check_output(*buildah, "config", "--env=PATH=/usr/sbin:/usr/bin", container)
    check_output(*buildah, "commit", "--rm", container, "base")
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).resolve()
    # The chroot isolation and lower limits let buildah run inside another container.
    # The machine's certificates let pip reach a package index behind a proxy.
    check_output(
        *buildah,
        "build",
        "--isolation=chroot",
        "--ulimit=nofile=1024:1024",
        "--ulimit=nproc=4096:4096",
        f"--volume={toolkit}:/usr/local/cuda:ro",
        "--volume=/usr/local/share/ca-certificates:/usr/local/share/ca-certificates:ro",
        "--build-arg=BASE_IMAGE=localhost/base",
        "--build-arg=CUDAARCHS=90",
        "--file=jobs/Containerfile",
        f"--tag=oci-archive:{directory}/image.tar",
        ".",
        cwd=ROOT,
    )
    shutil.rmtree(directory / "storage")
    apptainer = ["apptainer", "build", "--disable-cache", "--sandbox", directory / "image"]
    check_output(*apptainer, f"oci-archive:{directory}/image.tar")
    yield directory / "image"
    shutil.rmtree(directory)


def test_the_entry_point_is_bwsurvey(image, tmp_path):
    version = check_output("apptainer", "run", "--no-privs", image, "--version", cwd=tmp_path)
    assert version.startswith("bwsurvey ")


def test_surveys_checks_and_reports(image, tmp_path):
    (tmp_path / "node.txt").write_text("a h100\n" * 4)
    for command in (
        "env BWSURVEY_SIM=node.txt bwsurvey-sim run --profile=quick -o survey.h5",
        "bwsurvey check survey.h5",
        "bwsurvey-analyze report survey.h5 -o report.html",
    ):
        check_output("apptainer", "exec", "--no-privs", image, *command.split(), cwd=tmp_path)
    with h5py.File(tmp_path / "survey.h5") as file:
        assert len(file["gpu"]) == 4
    assert "<html" in (tmp_path / "report.html").read_text()
