"""Finds the ranks and workers of a job that a test has started."""

import time
from pathlib import Path
from typing import NamedTuple

RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "BWSURVEY_OWN_RANK")


class JobProcess(NamedTuple):
    pid: int
    rank: int
    is_worker: bool


def list_job_processes(directory):
    """Returns the live processes of the job whose BWSURVEY_SIM file is in `directory`."""
    processes = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            name = (entry / "comm").read_text().strip()
            if not name.startswith("bwsurvey"):
                continue
            variables = (entry / "environ").read_text(errors="replace").split("\0")
        except OSError:
            continue
        environment = dict(variable.partition("=")[::2] for variable in variables)
        if Path(environment.get("BWSURVEY_SIM", "")).parent == Path(directory):
            rank = int(
                next((environment[name] for name in RANK_VARIABLES if name in environment), 0)
            )
            processes.append(JobProcess(int(entry.name), rank, name == "bwsurvey-worker"))
    return processes


def find_pid(directory, rank, worker=False):
    """Returns the process id of `rank`, or of its worker.

    A process that has just been forked still has its parent's name, so this waits until exactly one
    process matches, or takes the oldest worker.
    """

    def list_matches():
        processes = list_job_processes(directory)
        pids = sorted(p.pid for p in processes if (p.rank, p.is_worker) == (rank, worker))
        return pids if worker or len(pids) == 1 else []

    pids = wait_until(list_matches, 10)
    assert pids, f"no process of rank {rank} (worker={worker}) in {directory}"
    return pids[0]


def wait_until(condition, timeout=60):
    """Returns the first true value of `condition()`, or its last value after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return value
