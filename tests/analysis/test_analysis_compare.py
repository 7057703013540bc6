"""`compare`: its statistical targets on recorded runs, and its tables and plot."""

import random
import tarfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from recorded import ARCHIVES
from survey_edits import scale_rates

from bwsurvey_analyze.comparison import NodeMedians, compare_medians
from bwsurvey_analyze.selection import Selection
from bwsurvey_analyze.survey import open_surveys

REQUIRED_COLUMNS = ["mode", "phase", "size", "ratio", "ratio_low", "ratio_high", "significant"]


@pytest.fixture(scope="module")
def recorded_runs(tmp_path_factory):
    """The 32 quick runs of one healthy H100 on a shared host."""
    directory = tmp_path_factory.mktemp("recorded")
    with tarfile.open(ARCHIVES[0]) as archive:
        for member in archive:
            if "quick-" in member.name:
                (directory / member.name.split("/")[-1]).write_bytes(
                    archive.extractfile(member).read()
                )
    return sorted(directory.iterdir())


def test_random_splits_of_one_host_are_rarely_significant(recorded_runs):
    rng, rows = random.Random(1), []
    with open_surveys(recorded_runs) as surveys:
        selection = Selection(surveys)
        runs = [NodeMedians.read(survey, selection) for survey in surveys]
    for _ in range(25):
        rng.shuffle(runs)
        rows += compare_medians(runs[:12], runs[12:24])[0]
    assert {row.resampled for row in rows} == {"runs"} and len(rows) == 25 * 8
    assert np.mean([row.significant for row in rows]) <= 0.05


def test_a_2_percent_loss_of_device_memory_is_found_with_12_runs(recorded_runs, edit_copy, analyze):
    runs = random.Random(2).sample(recorded_runs, 24)
    apply_loss = partial(scale_rates, mode_pattern="device_*", gpus=0, factor=0.98)
    after = [edit_copy(path, apply_loss, path.name) for path in runs[:12]]
    table = pd.read_csv(analyze("compare", *after, "--against", *runs[12:], to="out.csv"))
    assert list(table.columns[:7]) == REQUIRED_COLUMNS
    memory = table[table["mode"].str.startswith("device_")]
    assert len(memory) and memory["significant"].all()
    assert list(memory["ratio"]) == pytest.approx([0.98] * len(memory), abs=0.002)
    assert ((table["ratio_low"] <= table["ratio"]) & (table["ratio"] <= table["ratio_high"])).all()
    plot = analyze("compare", *after, "--against", *runs[12:], to="out.svg").read_text()
    assert f"{memory['ratio'].iloc[0]:.3f}" in plot and "worse" in plot


def test_too_few_runs_give_a_ratio_and_no_interval(recorded_runs, analyze):
    arguments = ("compare", *recorded_runs[:5], "--against", *recorded_runs[5:])
    table = pd.read_parquet(analyze(*arguments, to="out.parquet"))
    assert table["ratio"].notna().all() and not table["significant"].any()
    assert table[["ratio_low", "ratio_high"]].isna().all(axis=None)
    assert "requires 6 nodes or 6 runs" in analyze(*arguments, to="out.txt").read_text()


def test_the_same_nodes_are_paired_and_other_nodes_are_not(make_fleet, edit_copy, analyze):
    options = (64, "quick", "faulty=0", "type=h100")
    before = make_fleet(*options)
    apply_gain = partial(scale_rates, mode_pattern="pinned_h2d", gpus=slice(None), factor=1.05)
    for option, resampled in (("run=1", "paired nodes"), ("first_node=8", "nodes")):
        after = edit_copy(make_fleet(*options, option), apply_gain)
        table = pd.read_csv(analyze("compare", after, "--against", before, to="out.csv"))
        changed = table[table["mode"] == "pinned_h2d"]
        assert set(table["resampled"]) == {resampled} and set(table["after_count"]) == {8}
        assert changed["significant"].all() and table["simulated"].all()
        assert list(changed["ratio"]) == pytest.approx([1.05] * 2, abs=0.01)


def test_node_types_are_compared_separately(make_fleet, analyze):
    mixed, h100 = (
        make_fleet(160, "quick", "faulty=0"),
        make_fleet(8, "quick", "first_node=99", "type=h100"),
    )
    table = pd.read_csv(
        analyze("compare", h100, "--against", mixed, "--modes=pinned_h2d", to="o.csv")
    )
    assert table["hardware"].nunique() == 1 and "H100" in table["hardware"][0]
    assert list(table["ratio"]) == pytest.approx([1, 1], abs=0.03)
    a100 = make_fleet(8, "quick", "faulty=0", "type=a100")
    table = pd.read_csv(
        analyze("compare", h100, "--against", a100, "--modes=pinned_h2d", to="o.csv")
    )
    assert " against " in table["hardware"][0] and table["ratio"][0] > 1.8


def test_invalid_comparisons_are_rejected(quick_file, recorded_runs, analyze):
    for before, message in (
        (quick_file, "both before and after"),
        (recorded_runs[0], "is simulated"),
    ):
        assert message in analyze(
            "compare", quick_file, "--against", before, to="o.csv", expect_error=True
        )
