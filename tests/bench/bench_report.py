"""Times bwsurvey-analyze on synthetic fleets, and the report's page in Chromium.

usage: build/venv/bin/python tests/bench/bench_report.py [GPUS...]

BWSURVEY_BUILD names the build directory. Exits 1 if a target is missed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

BUILD = Path(os.environ.get("BWSURVEY_BUILD", Path(__file__).resolve().parents[2] / "build"))
TARGETS = {
    8: {"seconds": 3, "usable": 1, "pause": 1},
    16384: {"seconds": 20, "memory": 2 << 30, "size": 25e6, "usable": 3},
}
MANY_FILE_MEBIBYTES = 300
MANY_FILE_JOBS = (
    ("export", 24, "all.csv"),
    ("report", 500, "all.html"),
    ("history", 500, "all.txt"),
)
JOBS = (
    ("report", "page.html"),
    ("report", "vendor.html", "--nodes", "h100-00000"),
    ("figure", "distributions.png"),
    ("figure", "heatmap.svg", "--kind", "heatmap"),
    ("export", "summaries.csv"),
    ("export", "summaries.json"),
    ("export", "summaries.parquet"),
    ("export", "samples.parquet", "--table", "samples"),
    ("export", "metrics.prom"),
)


def time_command(*arguments: str | Path) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "bwsurvey_analyze", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr
    errors = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(errors)
    return {
        "seconds": time.perf_counter() - start,
        "cpu": usage.ru_utime + usage.ru_stime,
        "memory": usage.ru_maxrss * 1024,
    }


LONG_TASKS = """window.pauses = [0];
new PerformanceObserver((list) => pauses.push(...list.getEntries().map((task) => task.duration)))
  .observe({type: "longtask"});"""


def time_page(page_path: Path) -> dict[str, float]:
    """Seconds until the heat map shows and a search is answered, and then until a node's samples
    do; and the longest that a key would wait while the page draws all its charts."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.set_default_timeout(0)  # A slow page is a result, not an error.
        page.add_init_script(LONG_TASKS)
        start = time.perf_counter()
        page.goto(page_path.as_uri())
        page.wait_for_selector("#heatmap td")
        page.fill("#search", "h100")
        page.wait_for_selector("#matches button")
        usable = time.perf_counter()
        page.keyboard.press("Enter")
        page.wait_for_selector("#samples .point")
        opened = time.perf_counter()
        page.wait_for_selector("#latencies .main-svg")
        pause = page.evaluate("Math.max(...pauses)") / 1000
        return {"usable": usable - start, "node": opened - usable, "pause": pause}


def benchmark_fleet(gpu_count: int, directory: Path) -> list[str]:
    """Prints the results, and returns the targets missed."""
    survey = directory / "survey.h5"
    subprocess.run(
        [BUILD / "tests/bench_fleet", survey, str(gpu_count), "seed=77", "network"], check=True
    )
    print(f"\n{gpu_count:,} simulated GPUs, default profile, {survey.stat().st_size / 1e6:.1f} MB")
    print(f"{'':26}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}{'output MB':>11}")
    missed = []
    for command, name, *options in JOBS:
        output = directory / name
        results = time_command(command, survey, "-o", output, *options) | {
            "size": output.stat().st_size
        }
        print(
            f"{command + ' ' + name:26}{results['seconds']:8.2f}{results['cpu']:8.2f}"
            f"{results['memory'] / 2**20:10.0f}{results['size'] / 1e6:11.2f}"
        )
        if name == "page.html":
            results |= time_page(output)
            print(f"  usable in {results['usable']:.2f} s; a node opens in {results['node']:.2f} s")
            print(f"  the longest pause while it draws is {results['pause']:.2f} s")
            missed = [
                f"{gpu_count} GPUs: {metric} is {results[metric]:.3g}, over {maximum:.3g}"
                for metric, maximum in TARGETS.get(gpu_count, {}).items()
                if results[metric] > maximum
            ]
        output.unlink()
    return missed


def benchmark_many_files(directory: Path) -> list[str]:
    """Times the commands on many small files. Returns the missed targets."""
    files = [directory / f"run-{run}.h5" for run in range(500)]
    for run, path in enumerate(files):
        subprocess.run(
            [BUILD / "tests/bench_fleet", path, "8", "faulty=0", f"run={run}"], check=True
        )
    print("\nFiles of 8 simulated GPUs, default profile")
    missed = []
    for command, file_count, output in MANY_FILE_JOBS:
        results = time_command(command, *files[:file_count], "-o", directory / output)
        label, mebibytes = f"{command} of {file_count} files", results["memory"] / 2**20
        print(f"{label:26}{results['seconds']:8.2f}{results['cpu']:8.2f}{mebibytes:10.0f}")
        if mebibytes > MANY_FILE_MEBIBYTES:
            missed.append(f"{label}: memory is {mebibytes:.0f} MiB, over {MANY_FILE_MEBIBYTES}")
    return missed


def main() -> int:
    print(f"--help: {time_command('--help')['seconds']:.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        counts = [int(argument) for argument in sys.argv[1:]] or list(TARGETS)
        missed = [
            line for gpu_count in counts for line in benchmark_fleet(gpu_count, Path(directory))
        ]
        missed += [] if sys.argv[1:] else benchmark_many_files(Path(directory))
    print("\n" + "\n".join(missed or ["no target was missed"]))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
