#!/usr/bin/env python3
"""Runs the simulator on real MPI ranks with random faults and signals, and checks the file.

Usage: PYTHONPATH=tests tests/cluster/campaign.py [--runs 200] [--seed 1] [--jobs 2] [BUILD]
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import MPI_SETTINGS, ROOT
from processes import list_job_processes, wait_until
from surveys import Survey

MODES = ["pinned_h2d", "duplex_d2h", "device_copy", "managed_fault_h2d", "peer_copy_read"]
FAULTS = ["hang=", "crash=", "corrupt=", "error=", "fatal=", "oom=", "missing", "slow=0.2"]
DISRUPTIONS = [
    None,
    None,
    ("launcher", signal.SIGINT),
    ("launcher", signal.SIGTERM),
    ("root", signal.SIGKILL),
    ("root", signal.SIGKILL),
    ("rank", signal.SIGKILL),
    ("rank", signal.SIGSTOP),
    ("rank", signal.SIGTERM),
    ("worker", signal.SIGKILL),
    ("worker", signal.SIGSTOP),
]


def generate_cluster(rng):
    """Returns the simulator's description lines, and the nodes that have a fault."""
    lines, faulty_nodes = [], set()
    for node in "abc"[: rng.randint(1, 3)]:
        model = rng.choice(["v100", "a100", "h100"])
        for position in range(rng.randint(2, 3)):
            fault = rng.choice(FAULTS) if rng.random() < 0.15 else ""
            # A peer mode needs a working peer.
            modes = MODES if position and node not in faulty_nodes else MODES[:-1]
            if fault and node in faulty_nodes and any("peer" in line for line in lines):
                fault = ""
            lines.append(f"{node} {model} {fault}{rng.choice(modes) if fault[-1:] == '=' else ''}")
            faulty_nodes |= {node} if fault else set()
    return lines, faulty_nodes


def send_signal(job, directory, rng, target, signal_number):
    """Returns the rank that was signalled, or None."""
    if target == "launcher":
        job.send_signal(signal_number)
        return None
    candidates = [m for m in list_job_processes(directory) if m.is_worker == (target == "worker")]
    candidates = [m for m in candidates if m.rank == 0 or target != "root"]
    if not candidates:
        return None
    process = rng.choice(sorted(candidates, key=lambda m: m.rank))
    with contextlib.suppress(ProcessLookupError):
        os.kill(process.pid, signal_number)
    return process.rank


def list_violations(build, path, faulty_nodes, affected_nodes, checkpointed_count, status):
    file = Survey(path)
    check = subprocess.run(
        [build / "bwsurvey-sim", "check", path], capture_output=True, check=False
    )
    is_complete = file.attrs["complete"] and file.statuses() == {"ok"}
    if check.returncode not in (0, 1):
        yield "unreadable file"
    if 0 in (check.returncode, status) and (faulty_nodes or not is_complete):
        yield "false pass"
    if file.measured_cells() < checkpointed_count:
        yield "lost checkpoint"
    if not file.has_numbers_only_where_measured():
        yield "a value in an unsuccessful measurement"
    if not all(model.startswith("Simulated") for model in file["gpu_cpu_model"][file["gpu"] != ""]):
        yield "a damaged record"
    failed = {node for node, _, _ in file.failures()}
    if file.attrs["complete"] and not faulty_nodes <= failed <= affected_nodes:
        yield f"failed {sorted(failed)}, but {sorted(faulty_nodes)} are faulty"


def run_once(build, directory, seed):
    rng = random.Random(seed)
    lines, faulty_nodes = generate_cluster(rng)
    directory.mkdir()
    path, description = directory / "survey.h5", directory / "cluster.txt"
    description.write_text("\n".join(lines))
    command = ["mpirun", "--oversubscribe", "-n", str(len(lines)), build / "bwsurvey-sim", "run"]
    command += ["-o", path, "--modes", ",".join(MODES), "--timeout", "3"]
    env = {
        **os.environ,
        **MPI_SETTINGS,
        "BWSURVEY_SIM": str(description),
        "BWSURVEY_SIM_PACE": "0.1",
    }
    with (directory / "log").open("w") as log:
        job = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    disruption, checkpointed_count, affected_nodes = rng.choice(DISRUPTIONS), 0, set(faulty_nodes)
    wait_until(path.exists)
    # A rank that is stopped during MPI_Init blocks the job for ten minutes.
    if disruption == ("rank", signal.SIGSTOP):
        wait_until(lambda: Survey(path).modes)
    if disruption:
        time.sleep(rng.choice([0.05, 2.5]) * rng.random())
        checkpointed_count = Survey(path).measured_cells()
        rank = send_signal(job, directory, rng, *disruption)
        affected_nodes |= set() if rank is None else {lines[rank][0]}
    try:
        job.wait(90)
        problems = list(
            list_violations(
                build, path, faulty_nodes, affected_nodes, checkpointed_count, job.returncode
            )
        )
    except subprocess.TimeoutExpired:
        job.kill()
        problems = ["the job did not end"]
    except (OSError, KeyError) as error:
        problems = [f"unreadable file: {error}"]
    if not wait_until(lambda: not list_job_processes(directory), 10):
        problems.append("a process was left behind")
        for member in list_job_processes(directory):
            os.kill(member.pid, signal.SIGKILL)
    return [f"seed {seed}, {lines}, {disruption}: {problem}" for problem in problems]


def run_campaign(build, directory, runs, seed, jobs):
    """Returns a line for each violation."""
    with ThreadPoolExecutor(jobs) as pool:
        seeds = range(seed, seed + runs)
        results = pool.map(lambda s: run_once(build, directory / str(s), s), seeds)
        return [problem for problems in results for problem in problems]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", nargs="?", type=Path, default=ROOT / "build")
    for name, default in (("runs", 200), ("seed", 1), ("jobs", 2)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        problems = run_campaign(
            args.build.resolve(), Path(directory), args.runs, args.seed, args.jobs
        )
    print(*problems, f"{args.runs} runs, {len(problems)} problems", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
