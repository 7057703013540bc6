"""Tables and metrics for other tools."""

import csv
import io
import json
import shutil
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import bwsurvey_analyze as bw
from bwsurvey_analyze import columns
from bwsurvey_analyze.cli import TABLES, main

READERS = {
    "csv": pd.read_csv,
    "json": lambda path: pd.DataFrame(json.loads(path.read_text())),
    "parquet": pd.read_parquet,
}


def parse_metrics(path):
    """Each metric's samples, after checking that no series is there twice."""
    actual = defaultdict(list)
    for family in text_string_to_metric_families(path.read_text()):
        assert family.name not in actual and family.type == "gauge"
        assert len({tuple(sorted(s.labels.items())) for s in family.samples}) == len(family.samples)
        actual[family.name] = family.samples
    return actual


@pytest.mark.parametrize("table", TABLES)
def test_every_format_holds_the_librarys_table(
    analyze, detailed_file, make_fleet, soak_file, table, monkeypatch
):
    detailed_file = soak_file if table == "batches" else detailed_file
    detailed_file = make_fleet(32, "quick", "network") if table == "endpoints" else detailed_file
    expected = getattr(bw, table)(detailed_file).dropna(axis=1, how="all")
    assert len(expected)
    monkeypatch.setattr(columns, "BATCH_ROWS", 3000 if table == "samples" else 50)
    for suffix, read in READERS.items():
        actual = read(analyze("export", detailed_file, "--table", table, to=f"out.{suffix}"))
        for name, column in expected.items():
            if name == "created":
                assert list(pd.to_datetime(actual[name])) == list(column)
            elif pd.api.types.is_numeric_dtype(column):
                np.testing.assert_allclose(actual[name].astype(float), column, rtol=1e-6)
            elif (
                actual[name].dtype != float and actual[name].dtype != int
            ):  # as pandas reads "0" in CSV
                assert list(actual[name].dropna()) == list(column.dropna()), (suffix, name)


def test_findings_identify_their_gpu_and_have_an_action(analyze, detailed_file):
    first, _, fleet_wide, accepted = json.loads(
        analyze("export", detailed_file, "--table=findings", to="out.json").read_text()
    )
    expected = {"index": 11, "slot": 1, "pci": "0000:30:00.0", "serial": "1650000000009"}
    assert first.items() >= (expected | {"action": "drain", "not_judged": "GPU links"}).items()
    assert not fleet_wide.keys() & {"node", "index", "action"}
    assert accepted["accepted"] == "accept link_gen h100-00003"
    assert list(bw.summaries(detailed_file, "device_copy").loc[1, ["slot", "index"]]) == [1, 11]
    assert list(bw.not_judged(detailed_file).loc[0, "part":"gpus"]) == [
        "GPU links",
        "no peer mode ran",
        32,
    ]


def test_a_table_without_rows_has_its_columns(analyze, make_fleet):
    healthy = make_fleet(8, "quick", "faulty=0")
    for suffix, read in READERS.items():
        table = read(analyze("export", healthy, "--table", "findings", to=f"out.{suffix}"))
        assert table.empty and (suffix == "json" or "cause" in table)


def test_nodes_and_modes_filter_an_export(analyze, faulty_file):
    options = ("--table", " Samples", "--nodes", "V100-00009", "--modes", "peer_latency")
    table = pd.read_csv(analyze("export", faulty_file, *options, to="OUT.CSV"))
    assert set(table["node"]) == {"v100-00009"} and set(table["mode"]) == {"peer_latency"}
    assert (table["slot"] != table["peer"]).all()


def test_formulas_are_escaped_only_in_csv(analyze, injection_file):
    path, names = injection_file
    with analyze("export", path, to="out.csv").open(newline="") as file:
        written = {row["node"] for row in csv.DictReader(file)}
    assert written == {f"'{name}" if name.startswith("=") else name for name in names}
    for suffix in ("json", "parquet"):
        assert set(READERS[suffix](analyze("export", path, to=f"o.{suffix}"))["node"]) == {*names}


@pytest.mark.parametrize("label", ["+1", "-1", "@SUM(A1)", "  =1", "\t1", "\r=1"])
def test_every_formula_prefix_is_escaped(analyze, quick_file, edit_copy, label):
    path = edit_copy(quick_file, lambda file: file.attrs.create("label", label))
    with analyze("export", path, "--table", "gpus", to="out.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["label"] == f"'{label}"


def test_metrics_are_in_base_units(analyze, faulty_file):
    modes = "pinned_h2d,launch_latency,peer_copy_read"
    actual = parse_metrics(analyze("export", faulty_file, "--modes", modes, to="out.prom"))
    measurements = bw.summaries(faulty_file, modes)
    for name, unit, scale in (
        ("bandwidth_bytes_per_second", "GB/s", 1e9),
        ("latency_seconds", "ns", 1e-9),
    ):
        measured = measurements[(measurements["unit"] == unit) & (measurements["status"] == "ok")]
        samples = actual[f"bwsurvey_{name}"]
        assert [s.labels["gpu"] for s in samples] == list(measured["gpu"])
        np.testing.assert_allclose([s.value for s in samples], measured["median"] * scale, 1e-6)
    unmeasured_count = (~measurements["status"].isin(["ok", "skipped"])).sum()
    assert sum(s.value for s in actual["bwsurvey_unmeasured_cells"]) == unmeasured_count > 0
    assert sum(s.value for s in actual["bwsurvey_findings"]) == len(bw.findings(faulty_file))
    assert [s.value for s in actual["bwsurvey_passed"]] == [0]
    assert all(s.labels["simulated"] == "true" for samples in actual.values() for s in samples)


def test_label_values_are_escaped(analyze, injection_file):
    path, names = injection_file
    actual = parse_metrics(analyze("export", path, to="out.prom"))
    assert {s.labels["node"] for s in actual["bwsurvey_gpu_info"]} == set(names)
    assert actual["bwsurvey_info"][0].labels["label"] == " ".join(names)
    assert all(name.startswith("bwsurvey_") for name in actual)


def test_files_and_shared_gpus_give_distinct_series(analyze, make_fleet, edit_copy):
    def share_gpu(file):
        for name in ("gpu", "gpu_slot"):
            file[name][1] = file[name][0]

    healthy = make_fleet(8, "quick", "faulty=0")
    actual = parse_metrics(analyze("export", healthy, edit_copy(healthy, share_gpu), to="out.prom"))
    assert len(actual["bwsurvey_gpu_info"]) == 16
    assert [s.value for s in actual["bwsurvey_passed"]] == [1, 1]


def test_metrics_have_the_driver_and_the_excluded_nodes(analyze, detailed_file):
    actual = parse_metrics(analyze("export", detailed_file, to="out.prom"))
    expected = {"slot": "1", "index": "11", "driver": "550.54", "serial": "1650000000009"}
    assert actual["bwsurvey_gpu_info"][9].labels.items() >= expected.items()
    (skipped,), (unevaluated,) = actual["bwsurvey_not_surveyed"], actual["bwsurvey_not_judged"]
    assert (skipped.labels["nodes"], skipped.value) == ("spare[07-09]", 1)
    assert (unevaluated.labels["part"], unevaluated.value) == ("GPU links", 1)


def test_a_table_goes_to_standard_output_by_default(quick_file, capfd):
    assert main(["export", str(quick_file), "--table=gpus", "--nodes", "H100-0000[0-1,3,9]"]) == 0
    nodes = pd.read_csv(io.StringIO(capfd.readouterr().out))["node"]
    assert sorted(set(nodes)) == ["h100-00000", "h100-00001", "h100-00003"]


def test_an_empty_selection_is_an_error(analyze, quick_file, make_fleet):
    assert "no rows" in analyze(
        "export", quick_file, "--table=endpoints", to="o.csv", expect_error=True
    )
    files = (quick_file, make_fleet(8, "faulty=0", "first_node=9"))
    for output in ("o.csv", "o.prom"):
        options = ("--modes=launch_latency", "--nodes=h100-00000")
        assert "none of the selected" in analyze(
            "export", *files, *options, to=output, expect_error=True
        )


def test_more_files_than_descriptors_can_be_exported(quick_file, tmp_path):
    files = [shutil.copy(quick_file, tmp_path / f"{index}.h5") for index in range(20)]
    limit_files = ["sh", "-c", 'ulimit -n 16 && exec "$@"', "sh"]
    command = [sys.executable, "-m", "bwsurvey_analyze", "export", "--modes=pinned_h2d", *files]
    output = subprocess.run([*limit_files, *command], capture_output=True, check=True).stdout
    assert pd.read_csv(io.BytesIO(output))["file"].nunique() == 20
