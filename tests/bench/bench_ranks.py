"""Times simulated surveys on real MPI ranks, eight to a node.

usage: PYTHONPATH=tests python3 tests/time_survey/bench_ranks.py [RANKS...]

BWSURVEY_BUILD names the build directory. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from conftest import MPI_SETTINGS, ROOT
from surveys import Survey

PROGRAM = Path(os.environ.get("BWSURVEY_BUILD", ROOT / "build")) / "bwsurvey-sim"


def time_survey(directory, rank_count, pace):
    description, path = directory / "cluster.txt", directory / "survey.h5"
    description.write_text("".join(f"n{rank // 8} h100\n" for rank in range(rank_count)))
    env = {
        **os.environ,
        **MPI_SETTINGS,
        "BWSURVEY_SIM": description,
        "BWSURVEY_SIM_PACE": str(pace),
    }
    command = ["mpirun", "--oversubscribe", "-n", str(rank_count), PROGRAM, "run", "-f", "-o", path]
    start = time.perf_counter()
    run = subprocess.run([*command, "--brief"], env=env, capture_output=True, text=True)
    wall_seconds, file = time.perf_counter() - start, Survey(path)
    checkpoint_ratio = float(file.attrs["checkpoint_time"]) / wall_seconds
    columns = (rank_count, pace, f"{wall_seconds:.1f}", f"{checkpoint_ratio:.1%}")
    print("", *columns, run.stdout.strip(), "", sep=" | ", flush=True)
    return (
        run.returncode == 0 and file.statuses() == {"ok"} and (checkpoint_ratio < 0.05 or not pace)
    )


def main():
    print("| ranks | s per measurement | wall time, s | on checkpoints | verdict |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        counts = [int(argument) for argument in sys.argv[1:]] or [8, 32, 128]
        # Simulated measurements take no time. A pace makes a run about as long as a real one.
        results = [
            time_survey(Path(directory), rank_count, pace)
            for rank_count in counts
            for pace in (0, 0.05)
        ]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
