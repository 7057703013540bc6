"""What the reader accepts, and how it refuses the rest."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from site_files import MIB, make_mode, make_samples, run_show, run_show_json, write_survey

PINNED = "modes/pinned_h2d"
BANDWIDTH = f"{PINNED}/bandwidth"
HEALTHY = make_samples([[25.0]] * 2, phases=2)


def create_dataset(*args, **options):
    return lambda file, name: file.create_dataset(name, *args, **options)


def link_shared_size(file, name):
    file["sizes"] = [64 * MIB]
    file[name] = h5py.SoftLink("/sizes")


ENCODINGS = {
    "fixed strings": {"gpu_node": np.array([b"n1", b"n1"], "S40")},
    "strings that fill their width": {"gpu_node": np.array([b"n1", b"n1"])},
    "fixed UTF-8": {"gpu_node": np.array([b"n1", b"n1"], h5py.string_dtype("utf-8", 9))},
    "bytes": {"gpu_node": [b"n1", b"n1"]},
    "white space": {"gpu_node": [" n1\r\n", "n1   "]},
    "narrow integers": {"gpu_link_width": np.array([16, 16], "u1")},
    "big-endian": {"gpu_link_gen": np.array([4, 4], ">i2"), BANDWIDTH: HEALTHY.astype(">f8")},
    "floats for integers": {"gpu_link_gen": [4.0, 4.0], f"{PINNED}/size": [64.0 * MIB]},
    "single precision": {BANDWIDTH: HEALTHY.astype("f4")},
    "compressed": {BANDWIDTH: create_dataset(data=HEALTHY, compression="gzip", shuffle=True)},
    "phases in capitals": {f"{PINNED}/phase": ["Solo ", "TOGETHER"]},
    "a soft link": {f"{PINNED}/size": link_shared_size},
    "more datasets": {"notes": ["ours"], f"{PINNED}/tool": [1]},
    "version as a float": {"attrs": {"format_version": 1.0}},
    "version as text": {"attrs": {"format_version": "1"}},
    "version in a list": {"attrs": {"format_version": [1]}},
    "flags as booleans": {"attrs": {"complete": True, "simulated": np.False_}},
    "an array attribute": {"attrs": {"racks": [1, 2]}},
    "mode in capitals": {
        "modes": {"Pinned_H2D": make_mode([[25]] * 2, phases=("solo", "together"))}
    },
}


@pytest.mark.parametrize("overrides", ENCODINGS.values(), ids=ENCODINGS)
def test_other_encodings_give_the_same_survey(cli, tmp_path, overrides):
    expected_document = run_show_json(cli, write_survey(tmp_path / "clean.h5"), "--all")
    assert expected_document["modes"][0]["nodes"][0]["median"] == 25
    assert (
        run_show_json(cli, write_survey(tmp_path / "other.h5", **overrides), "--all")
        == expected_document
    )


@pytest.mark.parametrize("dtype", ["f2", "i4", "u1", np.longdouble])
def test_bandwidth_of_any_width(cli, tmp_path, dtype):
    path = write_survey(tmp_path / "a.h5", **{BANDWIDTH: np.full((2, 2, 1, 3), 25, dtype)})
    assert run_show_json(cli, path)["modes"][0]["nodes"][0]["median"] == 25


def test_sizes_and_phases_in_any_order(cli, tmp_path):
    values = make_samples([[3, 1, 2]], phases=2) * np.array([1, 10])[:, None, None]
    arrays = {"size": [3000, 1000, 2000], "phase": ["together", "solo"], "bandwidth": values}
    arrays["start_skew"] = values[..., 2]
    survey = run_show_json(cli, write_survey(tmp_path / "a.h5", ["n1"], {"Ours": arrays}))
    assert survey["modes"][0]["name"] == "Ours"
    assert [
        (entry["phase"], entry["size"], entry["median"], entry["start_skew"])
        for entry in survey["modes"][0]["nodes"]
    ] == [("solo", 1000 * k, 10 * k, 10 * k) for k in (1, 2, 3)] + [
        ("together", 1000 * k, k, k) for k in (1, 2, 3)
    ]


def test_the_core_implies_slots_and_missing_gpus(cli, tmp_path):
    modes = {"pinned_h2d": make_mode([[25], [25], [25], [np.nan]])}
    path = write_survey(
        tmp_path / "a.h5", "abab", modes, gpu=["x", "y", "z", ""], gpu_pci=["C1", "01", "a1", "02"]
    )
    survey = run_show_json(cli, path)
    assert survey["complete"]
    assert [gpu["slot"] for gpu in survey["gpus"]] == [1, 0, 0, 1]
    assert [gpu["status"] for gpu in survey["gpus"]] == ["ok", "ok", "ok", "missing"]


@pytest.mark.parametrize("value", [-1, 0, np.inf, -np.inf, 25e3, 25e9, 1e300])
def test_an_impossible_sample_is_no_measurement(cli, tmp_path, value):
    values = HEALTHY.copy()
    values[1, 0, 0, 3] = value
    path = write_survey(tmp_path / "a.h5", **{BANDWIDTH: values})
    measurements = run_show_json(cli, path, "--all")["modes"][0]["cells"]
    assert [measurement["median"] for measurement in measurements] == [25, 25, None, 25]
    assert measurements[2]["status"] == "unmeasured" and "impossible" in measurements[2]["reason"]
    assert cli("check", path).returncode == 1


def test_a_corrupt_measurement_has_no_bandwidth(cli, tmp_path):
    path = write_survey(tmp_path / "a.h5", **{f"{PINNED}/status": [[[0], [0]], [[6], [0]]]})
    measurement = run_show_json(cli, path, "--all")["modes"][0]["cells"][2]
    assert (measurement["status"], measurement["median"]) == ("corrupt", None)


def create_virtual_dataset(file, name):
    layout = h5py.VirtualLayout(HEALTHY.shape, "f8")
    layout[:] = h5py.VirtualSource("other.h5", BANDWIDTH, HEALTHY.shape)
    file.create_virtual_dataset(name, layout)


def link_to_external_link(file, name):
    file["aside/link"] = h5py.ExternalLink("other.h5", BANDWIDTH)
    file[name] = h5py.SoftLink("/aside/link")


def make_pair_mode(partner):
    arrays = {"size": [MIB], "bandwidth": make_samples([[9]] * 2, phases=2), "partner": partner}
    return {"modes": {"pairs/peer_copy_read": arrays}}


def make_retest(gpu):
    arrays = {"values": [[1.0] * 5], "gpu": [gpu], "lane": [0], "size": [0]}
    return {f"{PINNED}/retest_{key}": value for key, value in arrays.items()}


REFUSALS = [
    ({"attrs": {"format_version": None}}, "not a survey"),
    ({"attrs": {"format_version": 2}}, "format version 2 is newer"),
    ({"attrs": {"format_version": "one"}}, "format_version is no version number"),
    ({"attrs": {"format_version": [1, 1]}}, "format_version is no version number"),
    ({"attrs": {"simulated": "perhaps"}}, "simulated must be 0 or 1"),
    ({"gpu_pci": None}, "/gpu_pci is missing"),
    ({"nodes": [], "modes": {}}, "holds no GPU"),
    ({"gpu_node": ["n1"]}, "/gpu_node has the wrong shape: [1] instead of [2]"),
    ({"gpu_node": "n1"}, "/gpu_node has the wrong shape"),
    ({"gpu_node": [1, 2]}, "must hold strings"),
    ({"gpu_node": ["n" * 300] * 2}, "longer than the limit of 255"),
    ({"gpu_link_gen": ["4", "4"]}, "must hold numbers"),
    ({"gpu_link_gen": [4, -3]}, "/gpu_link_gen[1] holds the impossible value -3"),
    ({"gpu_status": [0, 99]}, "impossible value 99"),
    ({"gpu": create_dataset((10**12,), "S8", chunks=(8,))}, "the limit is 1000000"),
    ({"gpu_node": create_dataset((2,), "S2000000000")}, "declares far more data"),
    ({BANDWIDTH: None}, "bandwidth is missing"),
    ({BANDWIDTH: HEALTHY[:, 0]}, "3 dimensions"),
    ({BANDWIDTH: HEALTHY[:1]}, "[1, 2, 1, 5] instead of [2, 2, 1, any]"),
    ({BANDWIDTH: HEALTHY[..., :0]}, "declares 0 samples"),
    ({BANDWIDTH: HEALTHY.astype("S8")}, "must hold numbers"),
    ({BANDWIDTH: HEALTHY.astype(complex)}, "bandwidth"),
    ({BANDWIDTH: lambda file, name: file.create_group(name)}, "bandwidth"),
    (
        {BANDWIDTH: create_dataset((2, 2, 1, 1 << 40), "f4", chunks=(1, 1, 1, 8))},
        "1099511627776 samples",
    ),
    (
        {
            "nodes": ["n"] * 99,
            BANDWIDTH: create_dataset((99, 2, 1, 10**7), "f4", chunks=(1, 1, 1, 8)),
        },
        "declares far more data",
    ),
    ({BANDWIDTH: h5py.ExternalLink("other.h5", BANDWIDTH)}, "external link"),
    ({BANDWIDTH: link_to_external_link}, "bandwidth"),
    (
        {BANDWIDTH: create_dataset(HEALTHY.shape, "f8", external=[("other.h5", 0, 160)])},
        "external storage",
    ),
    ({BANDWIDTH: create_virtual_dataset}, "external storage"),
    ({BANDWIDTH: h5py.SoftLink("/" + BANDWIDTH)}, "bandwidth"),
    ({f"{PINNED}/size": [0]}, "impossible size 0"),
    ({f"{PINNED}/size": [-5]}, "out of range"),
    ({f"{PINNED}/size": [1.5]}, "a fraction"),
    ({f"{PINNED}/size": [np.nan]}, "size holds"),
    ({"modes": {"a": make_mode([[1, 1]] * 2, sizes=(7, 7))}}, "holds 7 twice"),
    ({f"{PINNED}/phase": ["solo", "both"]}, "'both'"),
    ({f"{PINNED}/phase": ["solo", "SOLO"]}, "solo twice"),
    ({f"{PINNED}/status": np.full((2, 2, 1), 77)}, "unknown status 77"),
    ({f"{PINNED}/status": np.full((2, 2, 1), -1)}, "out of range"),
    (
        {f"{PINNED}/{name}": np.full((2, 2, 1), 3) for name in ("status", "reason")},
        "/reason_text lacks",
    ),
    ({f"{PINNED}/host_time": HEALTHY[..., :2]}, "host_time has the wrong shape"),
    ({"modes": dict.fromkeys(["pinned_h2d", "PINNED_H2D"], make_mode([[1]] * 2))}, "there twice"),
    ({"modes": {"m" * 64: make_mode([[1]] * 2)}}, "longer than the limit of 63"),
    (make_pair_mode([[-1, 2], [0, -1]]), "partner holds 2"),
    (make_retest(2), "retest_gpu holds 2"),
]


def assert_refused(result, name, cause):
    assert result.returncode == 2 and result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert name in result.stderr and cause in result.stderr


@pytest.mark.parametrize(("overrides", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_an_invalid_file_is_refused_with_its_cause(cli, tmp_path, overrides, cause):
    write_survey(tmp_path / "other.h5")
    write_survey(tmp_path / "bad.h5", **overrides)
    assert_refused(cli("show", "bad.h5"), "bad.h5", cause)


@pytest.mark.parametrize(
    "command", [["show"], ["check"], ["merge", "-o", "out.h5", "good.h5"]], ids=lambda c: c[0]
)
def test_a_truncated_or_foreign_file_is_refused(cli, tmp_path, command):
    intact = write_survey(tmp_path / "good.h5").read_bytes()
    (tmp_path / "cut").write_bytes(intact[:-1])
    (tmp_path / "stub").write_bytes(intact[:20])
    (tmp_path / "blank").write_bytes(b"")
    (tmp_path / "text").write_text("node,bandwidth\n" * 100)
    (tmp_path / "directory").mkdir()
    os.mkfifo(tmp_path / "fifo")
    causes = {
        "cut": "truncated",
        "stub": "truncated",
        "blank": "empty",
        "text": "not an HDF5 file",
        "directory": "a directory",
        "fifo": "a pipe",
        "absent": "No such file",
    }
    for name, cause in causes.items():
        assert_refused(cli(*command, name), name, cause)
    assert not (tmp_path / "out.h5").exists()


@pytest.mark.parametrize("command", [["show"], ["merge", "-o", "out.h5", "good.h5"]])
def test_the_sandbox_ends_a_loop_in_the_library(cli, tmp_path, command):
    """A heap object of number 0 and size 0 sends HDF5's parser into an infinite loop."""
    data = bytearray(write_survey(tmp_path / "a.h5").read_bytes())
    first_object = data.index(b"GCOL") + 16
    data[first_object : first_object + 16] = bytes(16)
    (tmp_path / "a.h5").write_bytes(data)
    write_survey(tmp_path / "good.h5")
    assert_refused(cli(*command, "a.h5", timeout=60), "a.h5", "")


def test_the_sandbox_limits_the_memory_of_the_library(cli, tmp_path):
    """A string's length is a field of its own, which HDF5 allocates before validating it."""
    with h5py.File(write_survey(tmp_path / "a.h5")) as file:
        offset = file["gpu"].id.get_offset()
    with open(tmp_path / "a.h5", "r+b") as file:
        file.seek(offset)
        file.write(struct.pack("<I", 0xF0000000))
    result = cli("show", "a.h5")
    assert result.returncode == 2 and "bwsurvey: a.h5: " in result.stderr
    assert "memory" in result.stderr or "size does not match" in result.stderr


def test_control_characters_are_sanitized(cli, tmp_path):
    name = b'\x1b[2J"%s%n\xff\\\xc3\xa9'
    modes = {"%s\x1b%n": make_mode([[1]] * 2)}
    path = write_survey(tmp_path / "a.h5", [name] * 2, modes, {"label": "a\nPASS\x07"})
    assert run_show_json(cli, path)["gpus"][0]["node"] == '?[2J"%s%n?\\é'
    stdout = run_show(cli, path)
    assert "a?PASS?" in stdout and "%s?%n" in stdout and "\x1b" not in stdout


def test_the_documented_example_is_a_survey(cli, tmp_path):
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)
    assert run_show_json(cli, "site.h5")["modes"][0]["nodes"][0]["median"] == pytest.approx(25.9)
    assert cli("check", "site.h5").returncode == 0
