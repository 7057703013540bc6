"""Measures the verdict's accuracy on recorded runs of healthy GPUs, with and without faults.

usage: PYTHONPATH=tests bench_recorded.py BWSURVEY [--fleets N] [--seed N]

Fleets are random samples of the runs of one profile, from one host or from all hosts with the
same GPU model. Exits 1 if a target is missed.
"""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter
from functools import cache
from itertools import permutations
from pathlib import Path

from recorded import FAULTS, get_node_severities, inject_fault, read_runs, write_fleet

MAX_WARNING_RATIO = 0.1
MIN_DETECTION_RATIO = 0.98
# A row with fewer healthy runs cannot resolve MAX_WARNING_RATIO, so only the total must meet it.
MIN_RUNS_FOR_WARNING_RATIO = 100


def score_fleets(program, directory, runs, node_count, count, rng):
    counts = Counter()
    for _ in range(count):
        healthy_path = write_fleet(directory / "healthy.h5", rng.sample(runs, node_count))
        severities = get_node_severities(program, healthy_path)
        counts["healthy"] += node_count
        for node, severity in severities.items():
            counts[severity] += 1 if node else node_count
        for fault in FAULTS:
            faulty_path = inject_fault(shutil.copy(healthy_path, directory / "faulty.h5"), fault)
            severity = get_node_severities(program, faulty_path).get("n0")
            counts[fault] += severity in FAULTS[fault].accepted_severities
        counts["fleets"] += 1
    return counts


def score_baselines(program, directory, runs, count, rng):
    @cache
    def write_run(index):
        return write_fleet(directory / f"{index}.h5", [runs[index]])

    pairs = list(permutations(range(len(runs)), 2))
    counts = Counter()
    for current, baseline in rng.sample(pairs, min(count, len(pairs))):
        counts["healthy"] += 1
        options = "--baseline", write_run(baseline)
        counts.update(set(get_node_severities(program, write_run(current), *options).values()))
    return counts


def print_row(title, counts):
    """Prints one row of the result table, and returns whether its targets are met."""
    warning_ratio = counts["warn"] / counts["healthy"]
    detection_ratios = [counts[fault] / counts["fleets"] for fault in FAULTS if counts["fleets"]]
    is_met = (
        not counts["fail"]
        and (warning_ratio <= MAX_WARNING_RATIO or counts["healthy"] < MIN_RUNS_FOR_WARNING_RATIO)
        and all(ratio >= MIN_DETECTION_RATIO for ratio in detection_ratios)
    )
    columns = [
        f"{counts['fail']} of {counts['healthy']}",
        f"{warning_ratio:.1%}",
        *(f"{ratio:.1%}" for ratio in detection_ratios),
    ]
    print(
        f"{title:40}",
        *(f"{column:>10}" for column in columns),
        "" if is_met else "MISSED",
        flush=True,
    )
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program")
    parser.add_argument("--fleets", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rng, run_sets, targets_met = random.Random(args.seed), read_runs(), []
    fleet_totals, baseline_totals = Counter(), Counter()
    hosts = {host for host, _ in run_sets}
    for (host, profile), runs in list(run_sets.items()):
        model = host.split("-")[0]
        if sum(other.startswith(model) for other in hosts) > 1:
            run_sets.setdefault((f"{model}, all hosts", profile), []).extend(runs)
    print("Columns: healthy runs that fail; that warn; detection ratios of", "; ".join(FAULTS))
    with tempfile.TemporaryDirectory() as directory:
        for (host, profile), runs in run_sets.items():
            for node_count in (node_count for node_count in (8, 24) if node_count <= len(runs)):
                counts = score_fleets(
                    args.program, Path(directory), runs, node_count, args.fleets, rng
                )
                fleet_totals += counts
                targets_met.append(print_row(f"{host}, {profile}, fleets of {node_count}", counts))
            counts = score_baselines(args.program, Path(directory), runs, 6 * args.fleets, rng)
            baseline_totals += counts
            targets_met.append(print_row(f"{host}, {profile}, baselines", counts))
    targets_met += [
        print_row("all fleets", fleet_totals),
        print_row("all baselines", baseline_totals),
    ]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
