"""The report in Chromium. The `open_report` fixture fails on any console message or request."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect
from report_data import read_report_charts

import bwsurvey_analyze as bw
from bwsurvey_analyze.report import node_details
from bwsurvey_analyze.report import page as report_page


def open_node(page, query):
    page.fill("#search", query)
    page.keyboard.press("Enter")
    page.wait_for_selector("#samples .caption")


def get_drawn_samples(page, name="samples, in order"):
    find = "(plot, name) => plot.data.find((trace) => trace.name === name).y"
    return page.locator("#samples .js-plotly-plot").evaluate(find, name)


def test_a_faulty_fleet_shows_every_section(open_report, render_sections, faulty_file):
    page, findings = open_report(faulty_file), bw.findings(faulty_file)
    failures = (findings["severity"] == "fail").sum()
    expect(page.locator("#verdict")).to_contain_text(f"Fail (simulated) {failures} failures")
    expect(page.locator("nav .warning-label")).to_have_text("SIMULATED")
    displayed = page.text_content("#findings")
    assert all(text in displayed for text in [*findings["advice"], *findings["evidence"]])
    assert render_sections(page) == [
        *("nodes", "hardware", "overview", "distributions", "contention", "sizes", "methods"),
        *("numa", "roundtrips", "costs", "latencies", "pairs"),
    ]
    page.select_option("#distributions select", "device_copy")
    page.locator("#distributions").scroll_into_view_if_needed()
    expect(page.locator("#distributions .xtitle").first).to_have_text("GB/s at 2 GiB")
    assert page.locator("#map .squares .fail").count() == len(
        set(findings.query("severity == 'fail'")["node"])
    )


def test_the_heat_map_shows_each_nodes_worst_gpu_and_unmeasured_modes(open_report, faulty_file):
    page = open_report(faulty_file)
    measurements = bw.summaries(faulty_file, "pinned_h2d")
    measurements["change"] = 100 * (measurements["median"] / measurements["expected"] - 1)
    titles = []
    for _ in range(2):
        titles += page.locator("#heatmap td[title*=', pinned_h2d:']").evaluate_all(
            "cells => cells.map((cell) => [cell.title, cell.className])"
        )
        page.click("#next", force=True)
    assert len(titles) == measurements["node"].nunique() > 20
    for title, classes in titles:
        node = measurements[measurements["node"] == title.split(",")[0]]
        assert ("unmeasured" in classes or "fault" in classes) == (node["status"] != "ok").any()
        if node["change"].notna().any():
            displayed = title.split(": ")[1].split("%")[0].replace("\N{MINUS SIGN}", "-")
            assert float(displayed) == pytest.approx(node["change"].min(), abs=0.051)


def test_search_opens_a_nodes_samples_and_pairs(open_report, faulty_file, monkeypatch):
    monkeypatch.setattr(node_details, "GPUS_PER_BLOCK", 20)
    page, node = open_report(faulty_file), "a100-00025"
    page.fill("#search", "l40s")
    expect(page.locator("#heatmap tbody tr")).to_have_count(4)
    page.fill("#search", "no such node")
    expect(page.locator("#matches")).to_have_text("No node matches.")
    open_node(page, f" {bw.gpus(faulty_file, node)['gpu'].dropna().iloc[0].upper()} ")
    expect(page.locator("#node h2")).to_have_text(node)

    row = page.locator(".results tr", has_text="device_memset").nth(2)
    row.click()
    expect(page.locator("#samples figcaption")).to_have_text("device_memset, together, 400 MB")
    size_filter = "size == 400_000_000"
    samples = bw.samples(faulty_file, "device_memset", node).query(size_filter)["value"]
    np.testing.assert_allclose(get_drawn_samples(page), samples, rtol=0.001)
    medians = bw.summaries(faulty_file, "device_memset", node).query(size_filter)["median"].dropna()
    displayed = [text for text in row.locator("td").all_inner_texts() if text[0].isdigit()]
    assert [*map(float, displayed)] == [float(f"{median:.4g}") for median in medians]

    matrix = page.locator("#node .matrices figure", has_text="peer_latency")
    medians = bw.summaries(faulty_file, "peer_latency", node)["median"].dropna()
    displayed = [text for text in matrix.locator("td").all_inner_texts() if text[:1].isdigit()]
    assert [*map(float, displayed)] == [float(f"{median:.4g}") for median in medians]
    matrix.locator("td").nth(1).click()
    expect(page.locator("#samples figcaption")).to_have_text("peer_latency, GPU 0")
    page.reload()
    expect(page.locator("#node h2")).to_have_text(node)
    page.keyboard.press("Escape")
    expect(page.locator("#node")).to_be_hidden()


def test_findings_and_hardware_properties_identify_the_gpu(open_report, detailed_file):
    page = open_report(detailed_file)
    expect(page.locator("#verdict")).to_contain_text("not evaluated: GPU links")
    expect(page.locator("header").first).to_contain_text("No peer mode ran.")
    for text in ("GPU 11", "0000:30:00.0, serial 1650000000009", "Drain.", "Survey again."):
        expect(page.locator("#findings")).to_contain_text(text)
    expect(page.locator("#findings")).to_contain_text("the rule: accept link_gen h100-00003")
    open_node(page, "1650000000009")
    expect(page.locator("#node .finding")).to_contain_text("GPU 11 (0000:30:00.0, serial 165")
    properties = {
        "PCIe path": "0000:15:00.0 gen 5 x8, supports gen 5 x16, ACS on",
        "NVLinks up": "2 of 4",
        "NVLinks down": "2, 3",
        "NVLink ends": "2 to switch",
        "NVLink errors": "77 on link 1",
        "ECC uncorrected": "3",
        "remap failed": "yes",
        "Xids": "48,63",
    }
    for label, text in properties.items():
        expect(page.locator(f"#node tr:has(th:text-is('{label}')) td").nth(1)).to_contain_text(text)
    expect(page.locator("#node tr:has(th:text-is('VBIOS')) td")).to_have_text("96.00.74.00.01")
    assert not re.search(r"GPU \d\b|\bcells?\b|like GPUs", page.inner_text("body"))


def test_markup_in_names_is_escaped(open_report, render_sections, injection_file):
    path, names = injection_file
    page = open_report(path)
    render_sections(page)
    assert set(page.locator("#heatmap tbody button").all_text_contents()) == set(names)
    assert names[0] in page.locator("#contention .ytick").all_text_contents()
    open_node(page, "onerror")
    assert page.text_content("#node h2") == names[2]
    assert page.evaluate("window.pwned") is None
    assert page.locator("img, a:not([href^='#'])").count() == 0
    assert " ".join(names) in page.text_content("#provenance")


def test_one_gpu_is_not_compared_with_itself(open_report, render_sections, make_fleet):
    page = open_report(make_fleet(1, "faulty=0"))
    assert "contention" not in render_sections(page)
    expect(page.locator("#cluster .caption")).to_contain_text("No GPU here has a cohort")
    page.click("#heatmap td")
    expect(page.locator("#samples .point")).to_have_count(30)


def test_several_files_give_trends_and_the_newest_verdict(
    open_report, render_sections, make_fleet, quick_file
):
    newest = make_fleet(24, "quick", "faulty=0", "seed=3", "run=5")
    page = open_report(newest, quick_file)
    assert render_sections(page)[0] == "trends"
    expect(page.locator("#verdict")).to_contain_text("Pass")
    expect(page.locator("#history .badge")).to_have_text(["Pass", "Fail"])
    expect(page.locator(".caveat").last).to_contain_text("only in earlier files: h100-00003")


def test_samples_that_exceed_the_page_size_are_reported_as_omitted(
    open_report, quick_file, monkeypatch
):
    monkeypatch.setattr(report_page, "MAX_PAGE_BYTES", 0)
    page = open_report(quick_file)
    open_node(page, "h100-00000")
    expect(page.locator("#samples")).to_contain_text("omitted")
    expect(page.locator(".results td").first).to_have_text(re.compile(r"\d\d\.\d\d"))


def test_the_acceptance_page_counts_nodes_by_verdict(open_report, faulty_file):
    page, failures = open_report(faulty_file), bw.findings(faulty_file).query("severity == 'fail'")
    rejected = set(failures.query("action == 'drain'")["node"])
    undecided = set(failures["node"]) - rejected
    node_count = bw.gpus(faulty_file)["node"].nunique()
    counts = [int(text) for text in page.locator("#acceptance .total td").all_inner_texts()]
    accepted_count = node_count - len(rejected) - len(undecided)
    assert counts[:2] + counts[3:] == [node_count, accepted_count, len(rejected), len(undecided)]
    expect(page.locator("#limits")).to_contain_text("% of 63.0")
    # A4 and Letter have at least this area inside the margins.
    page.set_viewport_size({"width": 703, "height": 965})
    page.emulate_media(media="print")
    box = page.locator("#sign-off").bounding_box()
    assert box["y"] + box["height"] < 965


def test_a_fleet_wide_failure_accepts_no_node(analyze, detailed_file):
    page = analyze("report", detailed_file, to="page.html").read_text()
    assert '<td class="accepted">' not in page and '<td class="undecided">3</td>' in page


def test_a_single_gpus_page_starts_with_the_advice_of_show(survey, cli, open_report):
    path = survey(["a h100"], "--modes", "pinned_h2d,pageable_h2d", direct=True).path
    (advice,) = json.loads(cli("show", "--json", path).stdout)["advice"]
    section = open_report(path).locator("main section").first
    assert section.locator("li").all_inner_texts() == advice["lines"] != []


def test_node_types_and_modes_of_earlier_files_are_drawn_and_named(analyze, make_fleet):
    older = make_fleet(8, "faulty=0", "type=a100")
    page = analyze("report", older, make_fleet(8, "quick", "faulty=0", "run=1"), to="page.html")
    charts = read_report_charts(page, "nodes")
    assert {chart["row_labels"][0][:4] for chart in charts["pinned_h2d"]} == {"a100", "h100"}
    assert charts["launch_latency"][0]["title"].startswith(older.name)
    assert f"Charts drawn from {older.name}" in page.read_text()
