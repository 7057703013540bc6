"""The public Python API."""

import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import bwsurvey_analyze as bw

DOCS = Path(__file__).resolve().parents[2] / "docs/analysis.md"


def test_the_example_in_the_docs_runs(quick_file, tmp_path, monkeypatch, capsys):
    example = re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
    assert len([line for line in example.splitlines() if line]) == 5
    shutil.copy(quick_file, tmp_path / "survey.h5")
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    printed = capsys.readouterr().out
    assert "h100-00003" in printed
    assert bw.findings(quick_file).cause[0] in printed


def test_arrays_are_labelled(faulty_file):
    with bw.load(faulty_file) as tree, h5py.File(faulty_file) as file:
        values = tree["modes/pinned_h2d"].bandwidth
        assert values.dims == ("gpu", "phase", "size", "sample")
        assert values.units == "GB/s"
        assert list(values.gpu_node) == list(file["gpu_node"].asstr())
        np.testing.assert_array_equal(
            values.sel(phase="together"), file["modes/pinned_h2d/bandwidth"][:, 1]
        )
        assert tree["pairs/peer_latency"].latency.dims == ("gpu", "peer", "size", "sample")
        assert tree["modes/pinned_h2d"].event_time.dtype == np.float32


def test_a_file_that_is_already_open_can_be_read(quick_file):
    with bw.load(quick_file) as tree, h5py.File(quick_file):
        assert len(bw.gpus(quick_file)) == len(tree["modes/pinned_h2d"].bandwidth.values)


def test_summaries_agree_with_samples(faulty_file):
    modes = "device_write,pinned_d2h,peer_copy_read,launch_latency"
    keys = ["row", "mode", "phase", "peer", "size"]
    summaries = bw.summaries(faulty_file, modes)
    grouped = bw.samples(faulty_file, modes).groupby(keys, dropna=False, observed=True)["value"]
    joined = summaries.merge(grouped.median().reset_index(), on=keys, how="outer")
    assert len(joined) == len(summaries)
    np.testing.assert_allclose(joined["median"], joined["value"], rtol=1e-6)
    assert (joined["median"].notna() == (joined["status"] == "ok")).all()
    assert {"ok", "lost"} <= set(summaries["status"]) and "absent" not in set(summaries["status"])
    assert set(summaries["unit"]) == {"GB/s", "ns"}
    assert {"nvlink", "pcie"} == set(summaries["link"].dropna())


def test_statistics_are_read_and_not_computed(quick_file, edit_copy):
    def edit(file):
        file["modes/pinned_h2d/quantiles"][0, 0, 0] = [1, 2, 3, 4, 5, 6, 7]
        file["modes/pinned_h2d/node_quantiles"][0, 0, 0] = [11, 12, 13, 14, 15, 16, 17]

    path = edit_copy(quick_file, edit)
    assert list(bw.summaries(path, "pinned_h2d").loc[0, "min":"max"]) == [1, 2, 3, 4, 5, 6, 7]
    assert bw.nodes(path, "pinned_h2d").loc[0, "median"] == 14


def test_node_totals_exist_only_for_the_together_phase(make_fleet):
    quick_file = make_fleet(32, "quick", "faulty=0")
    nodes = bw.nodes(quick_file, "pinned_h2d")
    with h5py.File(quick_file) as file:
        stored = file["modes/pinned_h2d/node_total"][:, 0]
    np.testing.assert_array_equal(nodes.query("phase == 'together'")["total"], stored)
    assert nodes.query("phase == 'solo'")["total"].isna().all()


def test_findings_are_the_stored_ones(faulty_file):
    findings = bw.findings(faulty_file)
    with h5py.File(faulty_file) as file:
        for name in ("node", "cause", "severity", "advice"):
            assert list(findings[name]) == list(file[f"findings/finding_{name}"].asstr())
    node = findings["node"][0]
    assert set(bw.findings(faulty_file, nodes=node)["node"]) == {node}


def test_unknown_properties_are_missing_values(faulty_file):
    gpus = bw.gpus(faulty_file)
    missing = gpus[gpus["status"] == "missing"]
    assert len(missing)
    assert missing[["gpu", "temperature", "link_width", "peer_group"]].isna().all(axis=None)
    assert gpus["temperature"].min() > 0
    assert "H100" in gpus["peer_group"][0]


def test_several_files_with_different_modes_share_one_table(quick_file, make_fleet):
    table = bw.summaries([quick_file, make_fleet(8), quick_file])
    counts = table.groupby("file", observed=True)["mode"].nunique()
    assert counts[quick_file.name] < counts[make_fleet(8).name]
    assert len(table) == len(bw.summaries(quick_file)) + len(bw.summaries(make_fleet(8)))


@pytest.mark.parametrize(
    "patterns",
    ["pinned_*", " PINNED_H2D , pinned_d2h,", "pinned-h2d pinned-d2h\r\n", ["pinned_?2?"]],
)
def test_mode_patterns_ignore_case_and_separators(quick_file, patterns):
    pd.testing.assert_frame_equal(
        bw.summaries(quick_file, patterns), bw.summaries(quick_file, ["pinned_h2d", "pinned_d2h"])
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modes": "pinned_h2d,pined_d2h"}, "no mode matches 'pined_d2h'"),
        ({"nodes": "n[1-9999][1-9999]"}, "exceeds the limit"),
        ({"nodes": " "}, "empty"),
        ({"nodes": "h100-0000[3-1]"}, "not a valid host list"),
    ],
)
def test_an_invalid_selection_is_rejected(quick_file, arguments, message):
    with pytest.raises(bw.SurveyError, match=message):
        bw.summaries(quick_file, **arguments)


def test_a_new_mode_aux_metric_and_status_need_no_change(quick_file, edit_copy):
    def edit(file):
        file.move("modes/pinned_h2d", "modes/teleport")
        mode = file["modes/teleport"]
        mode["flux"] = np.full(mode["status"].shape, 1.5)
        mode["status"].attrs["flag_values"] = [0, 42]
        mode["status"].attrs["flag_meanings"] = "ok melted"
        mode["status"][0] = 42

    table = bw.summaries(edit_copy(quick_file, edit), "teleport")
    assert (table["flux"] == 1.5).all()
    assert table["status"][0] == "melted" and np.isnan(table["median"][0])
