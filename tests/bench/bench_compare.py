"""Measures the error rates of `bwsurvey-analyze compare` on the recorded runs of healthy hosts.

usage: build/venv/bin/python tests/bench/bench_compare.py [SPLIT_COUNT [SEED]]

Each host's runs are split at random into two sides. Exits 1 if a target is missed.
"""

import math
import random
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bwsurvey_analyze.comparison import MIN_UNITS, NodeMedians, compare_medians
from bwsurvey_analyze.selection import Selection
from bwsurvey_analyze.survey import open_surveys

ARCHIVES = sorted((Path(__file__).resolve().parents[1] / "fixtures/recorded").glob("*.tar.xz"))
MAX_FALSE_POSITIVE_RATE = 0.05
LOSS_FACTOR, LOSS_RUN_COUNT = 0.98, 12
MIN_UNCACHED_BYTES = 1 << 30


def read_recordings() -> Iterator[tuple[str, list[NodeMedians]]]:
    """Yields a name and the runs of each host and profile."""
    for archive in ARCHIVES:
        with tempfile.TemporaryDirectory() as directory, tarfile.open(archive) as tar:
            tar.extractall(directory, filter="data")
            for profile in ("default", "quick"):
                with open_surveys(sorted(Path(directory).rglob(f"{profile}-*.h5"))) as surveys:
                    selection = Selection(surveys)
                    runs = [NodeMedians.read(survey, selection) for survey in surveys]
                yield f"{archive.name.split('.')[0]} {profile}", runs


def keep_device_memory(run: NodeMedians, factor: float) -> NodeMedians:
    """Returns the run's uncached device memory results, multiplied by `factor`."""
    rows = {
        key: [item._replace(log_median=item.log_median + math.log(factor)) for item in items]
        for key, items in run.rows.items()
        if key.mode.startswith("device_") and key.size >= MIN_UNCACHED_BYTES
    }
    return run._replace(rows=rows)


def main() -> int:
    split_count = int(sys.argv[1]) if sys.argv[1:] else 100
    rng, has_missed = random.Random(int(sys.argv[2]) if sys.argv[2:] else 0), False
    for name, runs in read_recordings():
        for run_count in (MIN_UNITS, 9, LOSS_RUN_COUNT):
            if 2 * run_count > len(runs):
                continue
            false_positives, detections = [], []
            for _ in range(split_count):
                rng.shuffle(runs)
                after, before = runs[:run_count], runs[-run_count:]
                rows = compare_medians(after, before)[0]
                false_positives += [row.significant for row in rows if row.resampled]
                after = [keep_device_memory(run, LOSS_FACTOR) for run in after]
                rows = compare_medians(after, [keep_device_memory(run, 1) for run in before])[0]
                detections += [row.significant and row.ratio < 1 for row in rows]
            print(
                f"{name}, {run_count} runs a side: {sum(false_positives)} of "
                f"{len(false_positives)} rows significant; "
                f"2% loss found in {sum(detections)} of {len(detections)}",
                flush=True,
            )
            has_missed |= sum(false_positives) > MAX_FALSE_POSITIVE_RATE * len(false_positives)
            has_missed |= run_count == LOSS_RUN_COUNT and not all(detections)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
