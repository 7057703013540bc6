"""Seeded fuzzing of the reader through the commands. BWSURVEY_FUZZ multiplies the iterations."""

import json
import os
import random

import h5py
import numpy as np
import pytest
from site_files import make_mode, run_show_json, write_survey

ITERATION_FACTOR = int(os.environ.get("BWSURVEY_FUZZ", "1"))
COMMANDS = [
    ["show"],
    ["show", "--all"],
    ["show", "--all", "--json"],
    ["check", "--json"],
    ["check", "--baseline", "case.h5"],
    ["merge", "--force", "-o", "merged.h5", "case.h5"],
]
EDGE_VALUES = [np.nan, np.inf, -np.inf, -1, 0, 1, 2, 1e-30, 1e-12, 1e6, 1e9, 3e38, 1e300]
MODES = [
    *(f"modes/{name}_h2d" for name in ("pinned", "pageable", "staged", "managed_prefetch")),
    *(f"modes/device_write{suffix}" for suffix in ("", "_naive")),
    *(f"modes/host_copy_{name}" for name in ("pageable", "from_pinned", "from_combined")),
    *("modes/managed_fault_h2d", "modes/roundtrip_pinned", "modes/roundtrip_managed"),
    *("modes/ours", "modes/peer_copy_write", "modes/zerocopy_latency", "modes/peer_all_to_one"),
    *(
        "latencies/launch_latency",
        "latencies/duplex_h2d",
        "pairs/peer_copy_read",
        "pairs/pinned_d2h",
    ),
]
AUX_METRICS = [
    "busy_bandwidth",
    "cache_resident",
    "resident_time",
    "migrated_h2d",
    "link",
    "kernel_time",
]
COLUMNS = ["slot", "sharers", "silent", "threads", "memory_peak", "cache_bytes", "cost_bytes"]
COLUMNS += ["cost_pin", "cost_steady_copy", "cost_pinned_copy", "replays", "throttle_reasons"]


def run_command(cli, command):
    """Runs `command` on case.h5 and asserts that it exits with a documented status."""
    result = cli(*command, "case.h5", errors="strict")
    assert result.returncode in (0, 1, 2), result.stderr
    if result.returncode == 2:
        assert result.stderr.splitlines()[-1].startswith("bwsurvey: ")
        assert "ended by a signal" not in result.stderr
    else:
        assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
        if "--json" in command:
            json.loads(result.stdout)
    return result


def draw_numbers(rng, shape, edge_fraction):
    return np.where(
        rng.random(shape) < edge_fraction, rng.choice(EDGE_VALUES, shape), rng.uniform(1, 60, shape)
    )


def draw_mode(rng, name, nodes):
    sizes = rng.permutation(2 ** np.arange(0, 45, 3))[: rng.choice([1, 2, 9])]
    phases = list(rng.permutation(["solo", "together"])[: rng.integers(1, 3)])
    target_count = int(rng.integers(1, 5)) if name.startswith("pairs") else len(phases)
    shape = (len(nodes), target_count, len(sizes))
    values = draw_numbers(rng, (*shape, rng.choice([1, 2, 7])), rng.choice([0, 0.02, 0.5]))
    arrays = {"size": sizes, "latency" if name.startswith("lat") else "bandwidth": values}
    arrays |= {key: draw_numbers(rng, shape, 0.4) for key in AUX_METRICS if rng.random() < 0.4}
    if name.startswith("pairs"):
        candidates = [[-1, *np.flatnonzero(nodes == node)] for node in nodes]
        arrays["partner"] = [rng.choice(indices, target_count) for indices in candidates]
    else:
        arrays["phase"] = [str(phase) for phase in phases]
    if rng.random() < 0.3:
        arrays["status"] = rng.integers(0, 10, shape) * (rng.random(shape) < 0.3)
    if rng.random() < 0.2:
        arrays["retest_values"] = draw_numbers(rng, (3, values.shape[-1]), 0.2)
        for key, length in zip(("gpu", "lane", "size"), shape, strict=True):
            arrays[f"retest_{key}"] = rng.integers(0, length, 3)
    return arrays


@pytest.mark.parametrize("seed", range(12 * ITERATION_FACTOR))
def test_a_well_formed_file_with_edge_values_is_read(cli, tmp_path, seed):
    rng = np.random.default_rng(seed)
    nodes = rng.choice(["a", "b", "c 1", ""], rng.integers(1, 9))
    modes = {str(name): draw_mode(rng, name, nodes) for name in MODES if rng.random() < 0.6}
    columns = {
        f"gpu_{key}": draw_numbers(rng, len(nodes), 0.7) for key in COLUMNS if rng.random() < 0.6
    }
    columns["gpu_model"] = [str(model) for model in rng.choice(["x", "x", "y"], len(nodes))]
    write_survey(tmp_path / "case.h5", [str(node) for node in nodes], modes, **columns)
    for command in COMMANDS:
        assert run_command(cli, command).returncode != 2 or command[0] == "merge"


def corrupt_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        offset = rng.randrange(len(data) - 8)
        patch = rng.choice(
            [bytes([data[offset] ^ 1 << rng.randrange(8)]), b"\xff" * 4, rng.randbytes(8)]
        )
        data[offset : offset + len(patch)] = patch
    return data


@pytest.mark.parametrize("seed", range(2 * ITERATION_FACTOR))
def test_a_damaged_site_file_never_crashes_a_command(cli, tmp_path, seed):
    rng = random.Random(seed)
    intact = write_survey(tmp_path / "intact.h5").read_bytes()
    refusal_count = 0
    for _ in range(50):
        (tmp_path / "case.h5").write_bytes(corrupt_bytes(rng, intact))
        refusal_count += run_command(cli, rng.choice(COMMANDS)).returncode == 2
    assert refusal_count


def extract_numbers(value):
    if isinstance(value, dict):
        return [
            extract_numbers(item)
            for key, item in value.items()
            if key in ("quantiles", "size", "cells")
        ]
    return [extract_numbers(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(2 * ITERATION_FACTOR))
def test_damage_never_changes_a_number(cli, tmp_path, seed):
    """One mode is small enough to lie in its header; the other is in chunks."""
    rng = random.Random(seed)
    modes = {"pinned_h2d": make_mode([[25]] * 2), "pinned_d2h": make_mode([[25]] * 2)}
    modes["pinned_d2h"]["bandwidth"] = np.random.default_rng(seed).uniform(24, 26, (2, 1, 1, 5000))
    cli("merge", "-o", "intact.h5", write_survey(tmp_path / "site.h5", modes=modes))
    intact = (tmp_path / "intact.h5").read_bytes()
    expected = extract_numbers(run_show_json(cli, "intact.h5", "--all")["modes"])
    for _ in range(50):
        (tmp_path / "case.h5").write_bytes(corrupt_bytes(rng, intact))
        result = run_command(cli, ["show", "--all", "--json"])
        assert (
            result.returncode == 2
            or extract_numbers(json.loads(result.stdout)["modes"]) == expected
        )

    with h5py.File(tmp_path / "intact.h5") as file:
        starts = [file[f"modes/{name}/bandwidth"][0, 0, 0, :4].tobytes() for name in modes]
    for start in starts:
        data = bytearray(intact)
        data[data.index(start)] ^= 1
        (tmp_path / "case.h5").write_bytes(data)
        assert "checksum" in run_command(cli, ["show"]).stderr
