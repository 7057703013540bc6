"""Fixtures for the tests that run the programs. BWSURVEY_BUILD names the build directory."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import wait_until
from surveys import Survey

ROOT = Path(__file__).resolve().parent.parent
MPI_SETTINGS = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("BWSURVEY_BUILD", ROOT / "build")).resolve()


@pytest.fixture
def cli(build, tmp_path):
    """Runs a subcommand of bwsurvey-sim, without a launcher, in the test's temporary directory."""

    def run(*args, **options):
        command = [build / "bwsurvey-sim", *map(str, args)]
        options = {"cwd": tmp_path, "timeout": 120, **options}
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture
def launch(build, tmp_path):
    """Starts `bwsurvey-sim run` under mpirun, with a rank for each line of a cluster's description.

    The survey is written to `output` in the test's temporary directory. With `direct`, there
    is no launcher.
    """
    started = []

    def start(
        lines, *args, ranks=None, env=(), output="survey.h5", program="bwsurvey-sim", direct=False
    ):
        description = tmp_path / "cluster.txt"
        description.write_text("".join(f"{line}\n" for line in lines))
        command = [] if direct else ["mpirun", "--oversubscribe", "-n", ranks or len(lines)]
        command += [build / program, "run", "-o", tmp_path / output, *args]
        process = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **MPI_SETTINGS, "BWSURVEY_SIM": str(description), **dict(env)},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        process.path = tmp_path / output
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            process.terminate()
            process.communicate()


@pytest.fixture
def catch(launch, tmp_path):
    """Like `launch`, but returns once the first measurement is in a checkpoint.

    The simulator slows the job until its `hurry()` is called.
    """

    def start(*args, env=(), **options):
        stop_file = tmp_path / "stop_pacing"
        pace = {"BWSURVEY_SIM_PACE": "0.6", "BWSURVEY_SIM_PACE_UNTIL": str(stop_file)}
        job = launch(*args, env={**pace, **dict(env)}, **options)
        job.hurry = stop_file.touch
        assert wait_until(lambda: job.path.exists() and Survey(job.path).measured_cells())
        return job

    return start


@pytest.fixture
def survey(launch):
    """Like `launch`, but waits, and returns returncode, stdout, stderr and path."""

    def run(*args, **options):
        process = launch(*args, **options)
        stdout, stderr = process.communicate(timeout=240)
        return SimpleNamespace(
            returncode=process.returncode, stdout=stdout, stderr=stderr, path=process.path
        )

    return run
