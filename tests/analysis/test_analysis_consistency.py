"""Every output reports the same value for a result: show --json, file, tables, report, metrics."""

import json
import os
import subprocess

import h5py
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from report_data import read_report_charts
from surveys import RELEASED

import bwsurvey_analyze as bw
from bwsurvey_analyze.formatting import format_number

CATEGORY_COLUMNS = ("phase", "link", "distance", "direction")
MODES = (
    "pinned_h2d,launch_latency,numa_h2d,peer_copy_read,"
    "net_send,net_latency,net_allreduce,nic_loopback,node_allreduce"
)


@pytest.fixture(scope="module")
def mixed_file(build, tmp_path_factory):
    """Two A100 and two H100 nodes, whose network rounds also pair the two types."""
    directory = tmp_path_factory.mktemp("mixed")
    lines = [f"{node} {node[:4]}" for node in ("a100-1", "a100-2", "h100-1", "h100-2") * 2]
    (directory / "cluster.txt").write_text("\n".join(sorted(lines)))
    command = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "8",
        build / "bwsurvey-sim",
    ]
    environment = {**os.environ, "BWSURVEY_SIM": "cluster.txt"}
    options = ["run", "--modes", MODES, "-o", "mixed.h5"]
    subprocess.run([*command, *options], cwd=directory, env=environment, check=True)
    return directory / "mixed.h5"


def get_category(row):
    """A mode without directions has the direction `both` in tables and `send` in the file."""
    category = next(row[name] for name in CATEGORY_COLUMNS if isinstance(row.get(name), str))
    return "send" if category == "both" else category


def index_node_quantiles(path):
    return {
        (row["mode"], row["node"], get_category(row), row["size"]): list(row["min":"max"])
        for _, row in bw.nodes(path).dropna(subset="median").iterrows()
    }


def read_metric(path, name):
    families = text_string_to_metric_families(path.read_text())
    return next(family.samples for family in families if family.name == f"bwsurvey_{name}")


def test_node_quantiles_agree_in_show_the_file_the_table_and_the_report(mixed_file, cli, analyze):
    table = index_node_quantiles(mixed_file)
    printed = {
        (mode["name"], entry["node"], get_category(entry), entry["size"]): entry["quantiles"]
        for mode in json.loads(cli("show", "--json", mixed_file).stdout)["modes"]
        for entry in mode["nodes"]
    }
    assert table.keys() == printed.keys() and {key[0] for key in table} == {*MODES.split(",")}
    np.testing.assert_allclose([table[key] for key in printed], list(printed.values()), rtol=1e-5)

    page = analyze("report", mixed_file, to="page.html")
    charts_by_entry = read_report_charts(page, "nodes")
    with h5py.File(mixed_file) as file:
        for parent in ("modes", "latencies", "numa", "pairs", "network"):
            for mode, group in file[parent].items():
                stored = group["node_quantiles"][..., 3]
                medians = sorted(values[3] for key, values in table.items() if key[0] == mode)
                assert sorted(stored[np.isfinite(stored)]) == medians
                for chart in charts_by_entry[mode]:
                    labels = zip(chart["row_labels"], chart["row_annotations"], strict=True)
                    category = get_category(
                        {"phase": chart["x_label"].split(", ")[1].replace(" ", "_")}
                    )
                    for node, annotation in labels:
                        median = table[mode, node, category, group["size"][-1]][3]
                        assert annotation.split()[0] == format_number(median, 4)


def test_a_node_types_network_rate_is_that_of_its_best_rounds(mixed_file, cli, analyze):
    selector = "direction == 'send' and size == size.max()"
    endpoints = bw.endpoints(mixed_file, "net_send", "h100*").query(selector)
    hardware = bw.hardware(mixed_file, "net_send").query(selector)
    slow, fast = sorted(hardware["median"])
    assert fast > 1.8 * slow and list(endpoints["best"]) == pytest.approx([fast] * 4, rel=0.02)
    assert format_number(fast) in cli("show", mixed_file).stdout
    page = analyze("report", mixed_file, to="page.html")
    assert f"{format_number(fast)} GB/s send" in page.read_text()
    assert f"<b>{format_number(fast)}</b>" in page.read_text()
    metrics = analyze("export", mixed_file, "--modes=net_send", "--nodes=h100-[1-2]", to="m.prom")
    labels = {"direction": "send", "size": str(endpoints["size"].max())}
    samples = read_metric(metrics, "bandwidth_bytes_per_second")
    rates = [sample.value / 1e9 for sample in samples if sample.labels.items() >= labels.items()]
    assert rates == pytest.approx(list(endpoints["best"]))


def test_quantiles_computed_for_released_files_equal_the_stored_ones(mixed_file, edit_copy):
    def remove_new_datasets(file):
        for parent in ("numa", "pairs", "network"):
            for group in file[parent].values():
                del group["node_quantiles"]
                group.pop("group_best_quantiles", None)

    released = edit_copy(mixed_file, remove_new_datasets)
    for read_table in (bw.nodes, bw.hardware):
        modes = "numa_*,peer_*,net_*"
        computed, stored = (
            read_table(path, modes).loc[:, "min":"max"] for path in (released, mixed_file)
        )
        pd.testing.assert_frame_equal(computed, stored, rtol=1e-5)


def test_a_collective_between_nodes_counts_the_jobs_gpus(mixed_file, open_report, tmp_path):
    page = open_report(mixed_file)
    assert "(over 8 GPUs)" in str(read_report_charts(tmp_path / "page.html", "overview"))
    page.locator("#heatmap tbody button").first.click()
    expect(page.locator(".results tr", has_text="net_allreduce").last).to_contain_text(
        "over 8 GPUs"
    )


def test_a_slow_numa_copy_is_compared_with_copies_at_the_same_distance(
    make_fleet, edit_copy, cli, analyze
):
    def halve_one_gpu(file):
        file["numa/numa_h2d/bandwidth"][3] /= 2

    cli("merge", "-o", "slow.h5", edit_copy(make_fleet(32, "faulty=0", "type=h100"), halve_one_gpu))
    metrics = analyze("export", "slow.h5", "--modes=numa_h2d", "--nodes=h100-00000", to="m.prom")
    samples = read_metric(metrics, "peer_ratio")
    assert {sample.labels["slot"] for sample in samples} == set("01234567")
    for sample in samples:
        assert sample.value == pytest.approx(0.5 if sample.labels["slot"] == "3" else 1, abs=0.04)
    near, far = bw.nodes(metrics.with_name("slow.h5"), "numa_h2d", "h100-00000")["median"]
    assert far / near == pytest.approx(0.75, abs=0.03)


def test_start_times_keep_their_precision(mixed_file, analyze):
    with h5py.File(mixed_file) as file:
        stored = file["modes/pinned_h2d/start_time"][:].ravel()
    exported = pd.read_csv(analyze("export", mixed_file, "--modes=pinned_h2d", to="out.csv"))
    for table in (exported, bw.summaries(mixed_file, "pinned_h2d")):
        np.testing.assert_allclose(table["start_time"], stored, rtol=0, atol=1e-6)


def test_each_row_of_a_merged_file_has_the_date_of_its_run(make_fleet, cli, analyze, tmp_path):
    old, new = (make_fleet(8, "quick", "faulty=0", f"run={i}", f"first_node={i}") for i in (0, 2))
    cli("merge", "-o", "merged.h5", old, new)
    expected = dict(bw.gpus([old, new])[["node", "created"]].to_numpy())
    assert sorted(time.month for time in expected.values()) == [1, 3]
    for read_table in (bw.summaries, bw.samples, bw.nodes, bw.gpus):
        table = read_table(tmp_path / "merged.h5")
        assert list(table["created"]) == [expected[node] for node in table["node"]]
    metrics = analyze("export", "merged.h5", to="m.prom")
    samples = read_metric(metrics, "node_start_timestamp_seconds")
    seconds = {node: time.timestamp() for node, time in expected.items()}
    assert {sample.labels["node"]: sample.value for sample in samples} == seconds
    assert read_metric(metrics, "start_timestamp_seconds")[0].value == max(seconds.values())
    assert (
        "1 node with results over 8 days older"
        in analyze("report", "merged.h5", to="p.html").read_text()
    )


def test_a_single_gpus_second_phase_is_flagged_as_a_duplicate(mixed_file):
    single_gpu = next(path for path in RELEASED if path.stem == "h100-quick")
    for read_table in (bw.summaries, bw.samples, bw.nodes):
        table = read_table(single_gpu, "pinned_h2d")
        assert list(table["duplicate"]) == list(table["phase"] == "together")
        assert not read_table(mixed_file)["duplicate"].any()


def test_a_mode_that_a_rerun_omits_keeps_its_date(make_fleet, cli, tmp_path):
    cli(
        "merge",
        "-o",
        "merged.h5",
        make_fleet(8, "faulty=0"),
        make_fleet(8, "quick", "faulty=0", "run=2"),
    )
    for read_table in (bw.summaries, bw.nodes, bw.hardware):
        table = read_table(tmp_path / "merged.h5", "pinned_h2d,launch_latency")
        months = set(zip(table["mode"], table["created"].dt.month, strict=True))
        assert months == {("pinned_h2d", 3), ("launch_latency", 1)}
