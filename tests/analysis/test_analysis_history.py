"""`history`, on ten weekly surveys with known events."""

import datetime
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from survey_edits import scale_rates, write_findings

from bwsurvey_analyze.hostlist import compress_hostlist, expand_hostlist

WEEK_COUNT, GPUS_PER_NODE = 10, 8
START = datetime.datetime(2026, 3, 2)
NOW = ("--now", "2026-05-05")


def edit_week(file, week):
    """n0 decays, n1 is intermittent, n2 fails until a GPU is replaced, n3 is renamed to m3,
    n4 is absent after week 3, and a GPU moves between n5 and n6, of which n6 is the fastest."""
    file.attrs["created"] = f"{START + datetime.timedelta(weeks=week):%Y-%m-%dT%H:%M:%SZ}"
    file.attrs.pop("start_time", None)
    for name in ("checksum_gpu", "checksum_gpu_node"):
        file.pop(name, None)
    nodes = ["n0", "n1", "n2", "m3" if week >= 5 else "n3", "n4" if week <= 3 else "n7", "n5", "n6"]
    devices = np.arange(len(nodes) * GPUS_PER_NODE)
    devices[32:40] += 100 * (week > 3)
    devices[16] += 200 * (week >= 5)
    if week >= 6:
        devices[[40, 48]] = 48, 40
    file["node"][:], file["gpu_node"][:] = nodes, np.repeat(nodes, GPUS_PER_NODE).tolist()
    file["gpu"][:] = [f"GPU-{device:08x}" for device in devices]
    file["gpu_serial"][:] = [f"S{device}" for device in devices]
    file["gpu_driver"][:] = ["570" if week >= 5 else "550"] * len(devices)
    noise = np.random.default_rng(week).normal(1, 0.002, (len(devices), 1, 1, 1))
    scale_rates(file, "*", slice(None), noise)
    scale_rates(file, "device_write", 3, 0.99**week)
    scale_rates(file, "*", slice(48, 56), 1.04)
    failures = [("n1", "GPU-00000009")] * (week in (2, 6)) + [("n2", "GPU-00000010")] * (
        week in (3, 4)
    )
    write_findings(file, failures, "link_width", "pinned_h2d")


@pytest.fixture(scope="module")
def weekly_files(make_fleet, tmp_path_factory):
    directory = tmp_path_factory.mktemp("weeks")
    source = make_fleet(56, "quick", "faulty=0", "type=h100")
    for week in range(WEEK_COUNT):
        with h5py.File(shutil.copy(source, directory / f"week{week}.h5"), "r+") as file:
            edit_week(file, week)
    return sorted(directory.iterdir(), reverse=True)


@pytest.mark.parametrize(
    ("options", "hostlist"),
    [
        (("--stale", "30"), "n4"),
        (("--intermittent",), "n1"),
        (("--decaying", "1%"), "n0"),
        (("--decaying", "2"), ""),
        (("--best", "1"), "n6"),
        (("--best", "5"), "m3,n[2,5-7]"),
        (("--nodes", "n[3-4]"), "m3,n4"),
    ],
)
def test_each_query_selects_its_nodes(weekly_files, analyze, options, hostlist):
    output = analyze("history", *weekly_files, *NOW, "--hostlist", *options, to="out.txt")
    assert output.read_text().strip() == hostlist


def test_the_node_table_follows_a_renamed_node(weekly_files, analyze):
    table = pd.read_parquet(analyze("history", *weekly_files, *NOW, to="o.parquet")).set_index(
        "node"
    )
    assert list(table.loc["m3", ["runs", "former_names", "days_ago"]]) == [WEEK_COUNT, "n3", 1]
    assert table.loc["n4", "last_surveyed"] == pd.Timestamp("2026-03-23", tz="UTC")
    assert list(table.loc["n0", ["decay_mode", "decay_gpu"]]) == ["device_write", "S3"]
    assert table.loc["n0", "weekly_change"] == pytest.approx(-1, abs=0.1)
    assert table["failed_runs"].to_dict().items() >= {"n1": 2, "n2": 2, "n5": 0}.items()


@pytest.mark.parametrize(
    ("identifier", "expected"),
    [
        (" s16 ", ["first seen", "fail", "last seen", "removed"]),
        ("GPU-00000028", ["first seen", "driver changed", "moved", "last seen"]),
        ("S24", ["first seen", "node renamed", "driver changed", "last seen"]),
    ],
)
def test_a_serial_has_its_events(weekly_files, analyze, identifier, expected):
    events = pd.read_csv(analyze("history", *weekly_files, "--serial", identifier, to="out.csv"))
    assert list(events["event"]) == expected
    assert "removed" not in expected or events["detail"].iloc[-1] == "replaced by S216"


def test_page_has_every_query_result(weekly_files, analyze):
    page = analyze("history", *weekly_files, *NOW, to="page.html").read_text()
    for text in (
        "SIMULATED",
        "<code>n4</code>",
        "formerly n3",
        "replaced by S216",
        "% a week on S3",
    ):
        assert text in page


def test_a_driver_change_counts_replaced_gpus(weekly_files, analyze):
    page = analyze("report", *weekly_files, to="page.html").read_text()
    assert "<td>driver 570</td>" in page


def test_invalid_queries_are_rejected(weekly_files, analyze):
    messages = {
        "--best=6": "exceeds the 5 nodes",
        "--serial=S999": "no GPU has",
        "--now=x": "ISO 8601",
    }
    for option, message in messages.items():
        assert message in analyze("history", *weekly_files, option, to="o.txt", expect_error=True)


def test_host_lists_round_trip():
    names = {"n8", "n9", "n10", "n011", "n012", "login", "login1", "r1n01", "r1n02", "7"}
    hostlist = compress_hostlist(names)
    assert hostlist == "7,login,login1,n[8-9,10,011-012],r1n[01-02]"
    entries = re.findall(r"(?:\[.*?]|[^,])+", hostlist)
    assert {name for entry in entries for name in expand_hostlist(entry)} == names
    assert expand_hostlist("r[1-2]n[09-10]") == ["r1n09", "r1n10", "r2n09", "r2n10"]


def test_a_merged_file_has_the_history_of_its_superseded_runs(weekly_files, cli, analyze):
    assert cli("merge", "-o", "merged.h5", *weekly_files[:5]).returncode == 0
    for files in (["merged.h5"], ["merged.h5", *weekly_files[:2]]):
        table = pd.read_csv(analyze("history", *files, "--decaying=0.8", to="out.csv"))
        assert table[["node", "runs", "decay_gpu"]].to_numpy().tolist() == [["n0", 5, "S3"]]
