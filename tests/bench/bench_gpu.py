"""Benchmarks bwsurvey on one real GPU, alternating with nvbandwidth and BabelStream.

usage: PYTHONPATH=tests python3 tests/bench/bench_gpu.py --nvbandwidth PATH [--babelstream PATH]
           [--previous PATH] [--rows quick default sharing verdict] [--seconds 120]
           [--keep DIRECTORY]

BWSURVEY_BUILD names the build directory. --previous names another build of bwsurvey, whose medians
and run time are compared with this one's. Prints a Markdown table with every run's value, and exits
with status 1 if a target is missed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from conftest import MPI_SETTINGS, ROOT
from numpy import median  # NaN if any run has no value
from processes import wait_until
from surveys import Survey

PROGRAM = Path(os.environ.get("BWSURVEY_BUILD", ROOT / "build")) / "bwsurvey"
ENV = {"CUDA_VISIBLE_DEVICES": "0", **os.environ, **MPI_SETTINGS}
SHARED_TESTS = {
    "pinned_h2d": "host_to_device_memcpy_ce",
    "pinned_d2h": "device_to_host_memcpy_ce",
    "duplex_h2d": "host_to_device_bidirectional_memcpy_ce",
    "zerocopy_h2d": "host_to_device_memcpy_sm",
    "zerocopy_d2h": "device_to_host_memcpy_sm",
    "device_copy_engine": "device_local_copy",
}
BIDIRECTIONAL_TESTS = {
    "duplex_d2h": "device_to_host_bidirectional_memcpy_ce",
    "zerocopy_duplex_h2d": "host_to_device_bidirectional_memcpy_sm",
}
# Assumed seconds for what one GPU cannot measure: starting eight contexts, and a peer step.
NODE_GPUS, NODE_START_UP, PEER_STEP = 8, 3.0, 0.016
# Seconds to bind, pin and check a NUMA mode's buffer; the slowest of those that were measured.
NUMA_SETUP = 0.015
# Pinned copies reach 0.88 of a PCIe link's limit while the host has no other traffic.
IDLE_LINK_RATIO = 0.86
# nvbandwidth takes so long that each of its runs is compared with several of ours.
RUNS_PER_PEER_RUN = 3
missed = []


def run_timed(command):
    start = time.perf_counter()
    run = subprocess.run(list(map(str, command)), env=ENV, capture_output=True, text=True)
    return run, time.perf_counter() - start


def iterate_within(max_count, seconds):
    """Yields at least once, and then while another iteration of average length fits `seconds`."""
    start = time.perf_counter()
    for iteration in range(max_count):
        if iteration and (time.perf_counter() - start) * (iteration + 1) / iteration > seconds:
            return
        yield iteration


def run_survey(path, *arguments, ranks=0, program=PROGRAM):
    """Uses no launcher unless `ranks` is given."""
    launcher = ["mpirun", "--oversubscribe", "-n", ranks] if ranks else []
    run, seconds = run_timed([*launcher, program, "run", "-f", "-o", path, *arguments])
    if run.returncode > 1:
        sys.exit(run.stderr)
    file = Survey(path)
    file.seconds = seconds
    return file


def run_nvbandwidth(program, tests=(), options=()):
    run, seconds = run_timed([program, *options, *(["-t", *tests] if tests else [])])
    values = {name: float(value) for name, value in re.findall(r"SUM (\S+) (\S+)", run.stdout)}
    latency = re.search(r"\(ns\)\s+0\s+0\s+(\S+)", run.stdout)
    return values | {"seconds": seconds, "latency": latency and float(latency[1])}


def run_babelstream(program):
    run, _ = run_timed([program, "--only", "Copy", "--csv", "-s", 2**28, "-n", 30])
    return float(re.search(r"^Copy,(?:[^,]*,){3}([^,]*)", run.stdout, re.M)[1]) / 1000


def get_medians(files, mode, size_index=-1):
    return [float(np.nanmedian(file.values(mode)[0, 0, size_index])) for file in files]


def format_values(values):
    runs = f" ({', '.join(f'{value:.4g}' for value in values)})" if len(values) > 1 else ""
    return f"{median(values):.4g}{runs}"


def print_row(label, results, references, target, met):
    outcome = "not quiet" if met is None else "met" if met else "MISSED"
    missed.extend([label] if outcome == "MISSED" else [])
    print(f"| {label} | {results} | {references} | {target} | {outcome} |", flush=True)


def compare_rates(label, results, references, source, min_ratio, noisy=False):
    ratio = median(results) / median(references)
    met = ratio >= min_ratio or (noisy and median(results) >= min(references))
    print_row(
        label,
        format_values(results),
        f"{source} {format_values(references)}",
        f"{ratio:.3f} x, for {min_ratio:g}",
        met,
    )


def compare_times(label, results, peer_runs, min_ratio):
    references = [peer["seconds"] for peer in peer_runs]
    ratio = median(references) / median(results)
    target = f"1/{ratio:.1f}, for 1/{min_ratio}"
    print_row(
        f"{label}, s",
        format_values(results),
        f"nvbandwidth {format_values(references)}",
        target,
        ratio >= min_ratio,
    )


def compare_shared_tests(results, peer_runs):
    for mode, test in SHARED_TESTS.items():
        is_local = mode.startswith("device_")
        # The quick profile copies within device memory only with a kernel.
        bwsurvey_mode = mode if mode in results[0].modes else "device_copy"
        references = [peer[test] * (2 if is_local else 1) for peer in peer_runs]
        rates = get_medians(results, bwsurvey_mode)
        compare_rates(f"`{bwsurvey_mode}`", rates, references, "nvbandwidth", 0.99, not is_local)


def compare_with_previous(profile, results, previous_results):
    """A median passes if it lies within the previous build's range, or within 1% of that."""
    for mode in (mode for mode in previous_results[0].modes if mode in results[0].modes):
        for size_index, size in enumerate(previous_results[0][f"{mode}/size"]):
            if previous_results[0][f"{mode}/status"][0, 0, size_index] != "ok":
                continue
            new, old = (get_medians(runs, mode, size_index) for runs in (results, previous_results))
            met = 0.99 * min(old) <= median(new) <= 1.01 * max(old)
            ratio = f"{median(new) / median(old):.3f} x, for its range"
            label, comparison = f"{profile} `{mode}`, {size} B", f"previous {format_values(old)}"
            print_row(label, format_values(new), comparison, ratio, met)
    new, old = ([file.seconds for file in runs] for runs in (results, previous_results))
    comparison = f"previous {format_values(old)}"
    print_row(
        f"{profile}, s", format_values(new), comparison, "no more", median(new) <= median(old)
    )


def bench_quick(args, directory, seconds):
    results, peer_runs, launched, previous_results, streams = [], [], [], [], []
    quick = ("--profile", "quick")
    if args.babelstream:
        start = time.perf_counter()
        streams.append(run_babelstream(args.babelstream))
        seconds -= time.perf_counter() - start
    for iteration in iterate_within(9, seconds):
        results.append(run_survey(directory / f"quick{iteration}.h5", *quick))
        peer_runs.append(run_nvbandwidth(args.nvbandwidth, SHARED_TESTS.values()))
        launched.append(run_survey(directory / "launched.h5", *quick, ranks=1).seconds)
        if args.previous:
            path = directory / f"previous_quick{iteration}.h5"
            previous_results.append(run_survey(path, *quick, program=args.previous))
    compare_shared_tests(results, peer_runs)
    if streams:
        compare_rates(
            "`device_copy`", get_medians(results, "device_copy"), streams, "BabelStream", 1
        )
    for mode, min_ratio in [("device_write", 0.975), ("device_copy", 0.885)]:
        peak = results[0]["gpu_memory_peak"]
        compare_rates(f"`{mode}`", get_medians(results, mode), peak, "peak", min_ratio)
    compare_times("quick", [file.seconds for file in results], peer_runs, 10)
    compare_times("quick with `mpirun`", launched, peer_runs, 7)
    if args.previous:
        compare_with_previous("quick", results, previous_results)
    for mode in ("pinned_h2d", "pinned_d2h") if len(results) > 2 else ():
        median_lists = get_medians(results, mode), [peer[SHARED_TESTS[mode]] for peer in peer_runs]
        bwsurvey_range, other = (np.ptp(values) / median(values) for values in median_lists)
        # The target is for an idle link, and the peer's range shows whether it was.
        met = bwsurvey_range <= 0.005 if min(bwsurvey_range, other) <= 0.005 else None
        print_row(
            f"range of `{mode}`",
            f"{bwsurvey_range:.2%}",
            f"nvbandwidth {other:.2%}",
            "0.5% if quiet",
            met,
        )


def compare_bidirectional(args, results, peer_runs):
    kernel = "zerocopy_duplex_h2d"
    # By default its threads repeat the same bytes, which the host's cache can then serve.
    single_run = [
        run_nvbandwidth(args.nvbandwidth, [BIDIRECTIONAL_TESTS[kernel]], ["--loopCount", 1])
    ]
    rows = [(mode, peer_runs, "nvbandwidth") for mode in BIDIRECTIONAL_TESTS]
    for mode, runs, source in [*rows, (kernel, single_run, "nvbandwidth `--loopCount 1`")]:
        references = [run[BIDIRECTIONAL_TESTS[mode]] for run in runs]
        compare_rates(f"`{mode}`", get_medians(results, mode), references, source, 0.99, True)


def compare_staging(results):
    staged, pinned = get_medians(results, "staged_h2d"), get_medians(results, "pinned_h2d")
    ratio = median(staged) / median(pinned)
    is_link_busy = min(pinned) < IDLE_LINK_RATIO * results[0]["pinned_h2d/limit"][0, 0, 0]
    met = None if is_link_busy and ratio < 0.9 else ratio >= 0.9
    comparison, target = f"`pinned_h2d` {format_values(pinned)}", f"{ratio:.3f} x, for 0.9 if quiet"
    print_row("`staged_h2d`", format_values(staged), comparison, target, met)


def get_mode_seconds(file, mode):
    """The duration of its samples and warm-up on one GPU."""
    times = file[f"{mode}/host_time"][0, 0]
    if mode == "device_scan":
        return get_scan_seconds(file)
    if mode.startswith(("chunked_", "strided_")):
        # Stored times are per chunk. A pass is 32 MiB, or 512 chunks in a list.
        counts = 2**25 // file[f"{mode}/size"][:, None]
        times = times * (np.minimum(counts, 512) if "loop" in mode or "batch" in mode else counts)
    # Managed pages are moved back before each sample.
    if mode.startswith("managed"):
        reset_rate = file.medians("managed_prefetch_" + ("d2h" if mode.endswith("h2d") else "h2d"))
        times = times + file[f"{mode}/size"][:, None] / reset_rate[0, 0] / 1e9
    return float(np.nansum(times) + 2 * np.nanmean(times, axis=-1).sum())


def get_scan_seconds(file):
    """The gap between the samples of the adjacent GPU modes, which includes the allocation."""
    start = file["device_scan/start_time"].item()
    modes = [mode for mode in file.modes if f"{mode}/start_time" in file.data]
    spans = [
        (first, first + np.nansum(times))
        for mode in modes
        if mode != "device_scan" and not mode.startswith("host_")
        for first, times in zip(
            file[f"{mode}/start_time"][0, 0], file[f"{mode}/host_time"][0, 0], strict=True
        )
    ]
    return min(first for first, _ in spans if first > start) - max(
        last for first, last in spans if first < start
    )


def estimate_numa_seconds(file, sockets, nodes):
    """The time slots of different sockets overlap, except in a cross-socket copy."""
    near = nodes / sockets
    slots = near * NODE_GPUS / sockets + (nodes - near) * NODE_GPUS
    copies = slots * (get_mode_seconds(file, "numa_h2d") + get_mode_seconds(file, "numa_d2h"))
    return copies + nodes * (get_mode_seconds(file, "numa_memory") + 3 * NUMA_SETUP)


def estimate_node_seconds(file, sockets):
    """The same run on eight GPUs, two per uplink, extrapolated from one GPU's measured times."""
    total = NODE_START_UP + estimate_numa_seconds(file, sockets, sockets)
    for mode in file.modes:
        if mode.startswith("peer_"):
            pairs = f"{mode}/partner" in file.data
            total += PEER_STEP * (2 * (NODE_GPUS - 1) if pairs else NODE_GPUS)
        elif not mode.startswith(("net_", "nic_", "node_", "numa_")):
            phases = file[f"{mode}/phase"]
            slots = NODE_GPUS / sockets + 2 * ("together" in phases) if "solo" in phases else 1.5
            total += get_mode_seconds(file, mode) * slots
    return total


def measure_peak_memory(directory):
    """Of the worker, in GiB."""
    command = [PROGRAM, "run", "--brief", "-f", "-o", directory / "memory.h5"]
    job = subprocess.Popen(command, env=ENV, stdout=subprocess.DEVNULL)
    return os.wait4(job.pid, 0)[2].ru_maxrss / 2**20


def compare_new_paths(results, health_results):
    for direction in ("h2d", "d2h"):
        kernel, loop = (
            get_medians(results, f"chunked_{name}_{direction}", 0) for name in ("kernel", "loop")
        )
        label, pinned = (
            f"`chunked_kernel_{direction}`, 4 KiB",
            get_medians(results, f"pinned_{direction}"),
        )
        compare_rates(label, kernel, loop, "loop", 30)
        compare_rates(label, kernel, pinned, "pinned", 0.85)
        for name, min_ratio in [("strided", 0.95), ("registered", 0.98), ("tma", 0.9)]:
            mode = f"{name}_{direction}"
            compare_rates(
                f"`{mode}`", get_medians(results, mode), pinned, "pinned", min_ratio, True
            )
    kernel = get_medians(results, "device_copy")
    compare_rates(
        "`device_copy_tma`", get_medians(results, "device_copy_tma"), kernel, "`device_copy`", 0.93
    )
    scanned = [file["device_scan/scanned_bytes"].item() / 2**30 for file in health_results]
    compare_rates(
        "`device_scan`, GiB", scanned, results[0]["gpu_memory_bytes"] / 2**30, "memory", 0.97
    )
    seconds = [get_scan_seconds(file) for file in health_results]
    print_row("`device_scan`, s", format_values(seconds), "", "0.3", median(seconds) <= 0.3)


def print_node_estimate(profile, results, max_seconds):
    two, one = (
        median([estimate_node_seconds(file, sockets) for file in results]) for sockets in (2, 1)
    )
    label = f"{profile} on 8 GPUs and 2 sockets, s (extrapolated)"
    comparison = f"{one:.1f} on one socket or in a virtual machine"
    print_row(label, f"{two:.1f}", comparison, max_seconds, two <= max_seconds)


def bench_default(args, directory, seconds):
    start = time.perf_counter()
    memory = measure_peak_memory(directory)
    results, health_results, previous_results, peer_runs = [], [], [], []
    for _ in iterate_within(5, seconds - (time.perf_counter() - start)):
        peer_runs.append(run_nvbandwidth(args.nvbandwidth))
        for index in range(len(results), len(results) + RUNS_PER_PEER_RUN):
            results.append(run_survey(directory / f"default{index}.h5"))
            if args.previous:
                path = directory / f"previous_default{index}.h5"
                previous_results.append(run_survey(path, program=args.previous))
            health_results.append(
                run_survey(directory / f"health{index}.h5", "--profile", "health")
            )
    compare_shared_tests(results, peer_runs)
    compare_new_paths(results, health_results)
    compare_bidirectional(args, results, peer_runs)
    compare_staging(results)
    for mode, other, min_ratio in [
        ("device_write", "device_memset", 1),
        ("staged_h2d", "pageable_h2d", 4),
        ("staged_d2h", "pageable_d2h", 2.5),
        ("managed_prefetch_h2d", "pinned_h2d", 0.85),
    ]:
        compare_rates(
            f"`{mode}`",
            get_medians(results, mode),
            get_medians(results, other),
            f"`{other}`",
            min_ratio,
        )
    compare_rates(
        "`device_read`",
        get_medians(results, "device_read"),
        results[0]["gpu_memory_peak"],
        "peak",
        0.95,
    )
    latency = get_medians(results, "zerocopy_latency"), [peer["latency"] for peer in peer_runs]
    ratio = median(latency[0]) / median(latency[1])
    print_row(
        "`zerocopy_latency`, ns",
        format_values(latency[0]),
        f"nvbandwidth {format_values(latency[1])}",
        f"{ratio:.3f} x, for 0.9 to 1.1",
        abs(ratio - 1) <= 0.1,
    )
    fractions = [
        fraction
        for mode in results[0].modes
        if mode.startswith("managed")
        for fraction in results[0].data.get(f"{mode}/migrated_{mode[-3:]}", np.zeros((1, 1, 1)))[
            0, 0
        ]
        / results[0][f"{mode}/size"]
    ]
    print_row(
        "bytes migrated / counted",
        format_values(fractions),
        "",
        "within 1%",
        np.allclose(fractions, 1, atol=0.01),
    )
    compare_times("default", [file.seconds for file in results], peer_runs, 7)
    print_row("default, host GiB", f"{memory:.2f}", "", "2", memory <= 2)
    compare_times("health", [file.seconds for file in health_results], peer_runs, 20)
    print_node_estimate("default", results, 12)
    print_node_estimate("health", health_results, 6)
    if args.previous:
        compare_with_previous("default", results, previous_results)
    one, eight_gpus = (
        median([estimate_numa_seconds(file, *host) for file in results])
        for host in ((1, 1), (2, 8))
    )
    print_row(
        "of that, NUMA modes, s",
        f"{eight_gpus:.1f} with 8 nodes",
        f"{one:.1f} with one",
        "2",
        eight_gpus <= 2,
    )


def bench_sharing(_, directory, seconds):
    arguments = ("--share-gpus", "--modes", "pinned_h2d")
    for ranks in (2, 4):
        files = [
            run_survey(directory / f"shared{ranks}_{iteration}.h5", *arguments, ranks=ranks)
            for iteration in iterate_within(5, seconds / 2)
        ]
        totals = [file["pinned_h2d/node_total"][0, 0] for file in files]
        direct_values = [median(file.medians("pinned_h2d")[:, 0]) for file in files]
        each = [rate for file in files for rate in file.medians("pinned_h2d")[:, 1]]
        ratio = median(totals) / median(direct_values)
        print_row(
            f"total of {ranks} ranks on one GPU",
            f"{format_values(totals)}; each {format_values(each)}",
            f"one rank {format_values(direct_values)}",
            f"{ratio:.3f} x, for 0.95 to 1.05",
            abs(ratio - 1) <= 0.05 and not max(totals) > files[0]["pinned_h2d/limit"][0, 0, 0],
        )


def list_causes(path, baseline):
    run, _ = run_timed([PROGRAM, "check", path, "--baseline", baseline, "--json"])
    return [(f["severity"], f["cause"]) for f in json.loads(run.stdout)["findings"]]


def bench_verdict(_, directory, seconds):
    baseline_path = directory / "baseline.h5"
    other = 4 * run_survey(baseline_path, "--profile", "quick").seconds + 1
    arguments = ("--profile", "quick", "--baseline", baseline_path)
    fails = [
        bool(run_survey(directory / f"healthy{iteration}.h5", *arguments).failures())
        for iteration in iterate_within(10, seconds - other)
    ]
    count = f"{sum(fails)} of {len(fails)}"
    print_row("healthy runs that fail against a baseline", count, "", "none", not any(fails))
    command = [
        PROGRAM,
        "run",
        "--modes",
        "pinned_h2d",
        "--samples",
        "1e5",
        "-f",
        "-o",
        directory / "load.h5",
    ]
    with subprocess.Popen(
        command, env=ENV, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as load:
        wait_until((directory / "load.h5").exists)
        time.sleep(1)
        run_survey(directory / "loaded.h5", *arguments)
        load.terminate()
    found = list_causes(directory / "loaded.h5", baseline_path)
    print_row(
        "with a second process on the link", ", ".join(map(" ".join, found)), "", "a finding", found
    )


# Each group of rows, and its fraction of the time.
ROWS = {
    "quick": (bench_quick, 0.28),
    "default": (bench_default, 0.55),
    "sharing": (bench_sharing, 0.06),
    "verdict": (bench_verdict, 0.11),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nvbandwidth", required=True)
    parser.add_argument("--babelstream")
    parser.add_argument("--previous")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seconds", type=float, default=120, help="the time budget")
    parser.add_argument("--keep", type=Path, help="a directory to leave the surveys in")
    args = parser.parse_args()
    print("| GB/s, unless stated | bwsurvey | comparison | target | |\n|---|---|---|---|---|")
    start, fractions = time.perf_counter(), sum(ROWS[name][1] for name in args.rows)
    with tempfile.TemporaryDirectory() as scratch:
        directory = args.keep or Path(scratch)
        directory.mkdir(exist_ok=True)
        # The remaining time is redistributed among the remaining groups.
        for bench, fraction in (ROWS[name] for name in args.rows):
            bench(
                args,
                directory,
                (args.seconds - (time.perf_counter() - start)) * fraction / fractions,
            )
            fractions -= fraction
        file = Survey(min(directory.glob("*.h5")))
    machine = f"{file['gpu_model'][0]}, driver {file['gpu_driver'][0]}"
    cache, seconds = file["gpu_cpu_cache_bytes"][0] / 2**20, time.perf_counter() - start
    print(f"\n{machine}, {cache:.0f} MiB of CPU cache: {len(missed)} missed, in {seconds:.0f} s")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
