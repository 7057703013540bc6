"""Times jobs/submit against a real slurmctld with many powered-down nodes. Needs root.

Usage: python3 tests/cluster/slurm/bench_submit.py [NODES]...
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from slurm_cluster import TEST_DIRECTORY, Cluster

ROOT = TEST_DIRECTORY.parents[2]
SETTINGS = """
PrivateData=cloud
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
NodeName=big[1-{half}] Gres=gpu:a100:4 Features=ampere State=CLOUD
NodeName=big[{next}-{nodes}] Gres=gpu:h100:8 Features=hopper State=CLOUD
PartitionName=big Nodes=big[1-{nodes}]
PartitionName=all Nodes=ALL
"""


def time_submit(cluster: Cluster, nodes: int, *options: str) -> None:
    program = os.environ.get("BWSURVEY", str(ROOT / "build/bwsurvey-sim"))
    selectors = ["-p", "big", "-w", f"big[1-{nodes}]", "-C", "ampere|hopper"]
    command = [ROOT / "jobs/submit", *selectors, "--hold", *options]
    initial_usage, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    result = cluster.run(*command, cwd=cluster.directory, env={"BWSURVEY": program})
    wall, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert result.returncode == 0, result.stderr
    cpu = after.ru_utime + after.ru_stime - initial_usage.ru_utime - initial_usage.ru_stime
    print(f"{nodes:6} nodes  submit {' '.join(options):28} {wall:6.2f} s  ({cpu:.2f} s of CPU)")


def main() -> None:
    for nodes in map(int, sys.argv[1:] or ["200", "2000"]):
        with tempfile.TemporaryDirectory() as directory:
            settings = SETTINGS.format(half=nodes // 2, next=nodes // 2 + 1, nodes=nodes)
            cluster = Cluster(Path(directory), False, settings)
            try:
                cluster.wait_for_nodes()
                time_submit(cluster, nodes, "-o", "a.h5")
                time_submit(cluster, nodes, "-o", "b.h5", "--rolling")
                time_submit(cluster, nodes, "--resume", "b.h5")
            finally:
                cluster.stop()


if __name__ == "__main__":
    main()
