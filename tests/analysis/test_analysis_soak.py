"""A soak's series and the NUMA modes, in the tables, the metrics and the pages."""

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect
from report_data import extract_page_text

import bwsurvey_analyze as bw


def test_the_table_has_each_gpus_batches_in_order(soak_file):
    batches = bw.batches(soak_file)
    assert len(batches) == 12 * 300 and len(bw.batches(soak_file, "node-hot")) == 4 * 300
    for (node, slot), selected in batches.groupby(["node", "slot"], observed=True):
        assert selected["elapsed"].is_monotonic_increasing
        ratio = selected["arithmetic"].iloc[-1] / selected["arithmetic"].iloc[0]
        assert ratio == pytest.approx(0.8 if (node, slot) == ("node-hot", 1) else 1, abs=0.03)
    with h5py.File(soak_file) as file:
        stored = file["sustained/soak/batch_values"][:].ravel()
    assert np.array_equal(np.sort(batches["memory"]), np.sort(stored))


def test_a_survey_without_a_soak_has_no_batches(quick_file):
    assert bw.batches(quick_file).empty


def test_metrics_have_a_soaks_power_and_arithmetic(analyze, soak_file):
    lines = analyze("export", soak_file, to="m.prom").read_text().splitlines()
    for name, low, high in [("power_watts", 550, 700), ("arithmetic_flops", 4e14, 6e14)]:
        values = [float(x.split()[-1]) for x in lines if x.startswith(f"bwsurvey_soak_{name}")]
        assert len(values) == 12 and low < min(values) <= max(values) < high


def test_the_report_draws_the_gpus_with_a_finding_over_the_others(
    open_report, render_sections, soak_file
):
    page = open_report(soak_file)
    assert "soak" in render_sections(page)
    for label in ("Tensor throughput", "Temperature", "median of 12 GPUs", "node-hot", "node-dip"):
        expect(page.locator("#soak")).to_contain_text(label)
    expect(page.locator("#soak")).not_to_contain_text("node-good")


def test_a_vendors_page_has_only_its_nodes_series(analyze, open_report, soak_file):
    text = extract_page_text(analyze("report", soak_file, "--nodes", "node-hot", to="v.html"))
    assert "node-dip" not in text and "node-good" not in text
    page = open_report(soak_file, "--nodes", "node-hot")
    page.locator("#soak").scroll_into_view_if_needed()
    expect(page.locator("#soak")).to_contain_text("Tensor throughput")


def test_numa_rows_name_their_node(make_fleet):
    rates = bw.summaries(make_fleet(8, "faulty=0"), "numa_h2d").set_index(["slot", "numa_node"])
    assert len(rates) == 16
    for slot, near, far in [(0, 0, 1), (7, 1, 0)]:
        ratio = rates["median"][slot, far] / rates["median"][slot, near]
        assert ratio == pytest.approx(0.75, abs=0.03)
