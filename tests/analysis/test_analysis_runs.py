"""Files from runs of the simulator under MPI and from merge, through every output."""

import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

import bwsurvey_analyze as bw
from bwsurvey_analyze.cli import TABLES

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
QUICK = ("--profile", "quick")


@pytest.fixture
def export_all(analyze, open_report, render_sections):
    """Makes each output of a file, and returns its page with the first node open."""

    def export_file(path):
        for table in TABLES:
            is_empty = getattr(bw, table)(path).empty and table not in ("findings", "not_judged")
            analyze("export", path, "--table", table, to="out.csv", expect_error=is_empty)
        analyze("export", path, to="out.prom")
        analyze("figure", path, "--kind=heatmap", to="out.svg")
        bw.load(path).close()
        page = open_report(path)
        page.sections = render_sections(page)
        page.locator("#heatmap tbody button").first.click()
        page.wait_for_selector("#samples .caption")
        return page

    return export_file


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/h100-*.h5")), ids=lambda path: path.name)
def test_a_real_survey_is_not_marked_as_simulated(export_all, path):
    page = export_all(path)
    assert "overview" in page.sections
    assert "simulated" not in (page.text_content("nav") + page.text_content("#verdict")).lower()


def test_faults_and_retests_are_shown(survey, export_all):
    lines = ["a h100", "a h100 slow=0.5", "a h100", "b h100 error=pinned_d2h", "b h100 missing"]
    path = survey(lines, *QUICK).path
    page = export_all(path)
    expect(page.locator("#node h2")).to_have_text("a")
    expect(page.locator("#samples .legendtext").last).to_have_text("measured again")
    expect(page.locator("#heatmap .fault")).to_have_attribute("title", "b, pinned_d2h: fault")
    retest = bw.samples(path, "pinned_h2d").query("retest and row == 1 and phase == 'solo'")
    assert retest["value"].median() == pytest.approx(27.6, rel=0.02)
    assert np.isnan(bw.summaries(path).query("status == 'error'")["median"].iloc[0])
    assert bw.gpus(path)["gpu"].isna().sum() == 1


def test_ranks_that_share_a_gpu_are_shown_separately(survey, export_all):
    path = survey(["a h100"], "--share-gpus", "--modes", "pinned_h2d", ranks=2).path
    page = export_all(path)
    expect(page.locator("nav .warning-label").last).to_have_text("SHARED GPUS")
    expect(page.locator("#samples .xtick")).to_have_count(2)
    assert bw.gpus(path)["gpu"].nunique() == 1


def test_a_copy_with_many_partners_shows_the_partner_count(survey, export_all):
    page = export_all(survey(["a l40s"] * 10, "--modes", "peer_all_to_one").path)
    expect(page.locator("#overview")).to_contain_text("8 of 9 partners")
    expect(page.locator(".results")).to_contain_text("8 of 9 partners")


def test_a_vendor_page_has_the_properties_of_one_node(survey, open_report):
    faulty_gpu = "node7 h100 nvlinks_down=2 uplink_width=8 ecc xid=79"
    path = survey(["node7 h100", faulty_gpu, "node77 h100", "node77 h100"], *QUICK).path
    gpus, page = bw.gpus(path), open_report(path, "--nodes", "node7")
    expect(page.locator("#findings")).to_contain_text(f"serial {gpus['serial'][1]}")
    for label, text in {
        "NVLinks up": "16 of 18",
        "PCIe path": "x8, supports",
        "Xids": "79",
    }.items():
        expect(page.locator(f"#node tr:has(th:text-is('{label}')) td").last).to_contain_text(text)
    html = page.content()
    assert not [text for text in ("node77", *gpus["serial"][2:], *gpus["gpu"][2:]) if text in html]


def test_a_sweep_shows_its_fit(survey, export_all):
    path = survey(["a h100"], "--profile", "sweep", "--modes", "pinned_h2d,device_write").path
    page = export_all(path)
    expect(page.locator("#sizes .legendtext").first).to_contain_text("overhead, half peak at")
    assert (bw.summaries(path)["overhead"] > 0).all()


def test_a_survey_without_results_fails(survey, export_all):
    page = export_all(survey(["a h100 missing"], "--modes", "pinned_h2d").path)
    assert page.sections == []
    expect(page.locator("#verdict")).to_contain_text("Fail")
    expect(page.locator("#heatmap td")).to_have_text(["?"])


def test_an_interrupted_run_does_not_pass(launch, export_all, analyze):
    process = launch(["a h100 hang=duplex_h2d", "b h100"], *QUICK)
    while not process.path.exists() and process.poll() is None:
        time.sleep(0.05)
    process.terminate()
    process.communicate()
    page = export_all(process.path)
    expect(page.locator("#verdict b")).to_contain_text("Incomplete")
    expect(page.locator("nav .warning-label").last).to_have_text("INCOMPLETE")
    assert page.locator(".badge.pass").count() == 0 < page.locator("#heatmap .unmeasured").count()
    metrics = analyze("export", process.path, to="out.prom").read_text()
    assert 'bwsurvey_passed{simulated="true"} 0\n' in metrics


def test_a_merge_of_different_modes_and_sizes_keeps_every_median(survey, cli, export_all, tmp_path):
    survey(["a h100"] * 2, "--modes", "pinned_h2d,peer_copy_read", "--sizes", "1M", output="a.h5")
    survey(["b h100"], "--modes", "pinned_h2d,device_copy", "--sizes", "64M", output="b.h5")
    cli("merge", "-o", "both.h5", "a.h5", "b.h5")
    page = export_all(tmp_path / "both.h5")
    assert page.locator("#heatmap .unmeasured").count() == 0
    inputs = bw.summaries([tmp_path / "a.h5", tmp_path / "b.h5"])
    assert sorted(bw.summaries(tmp_path / "both.h5")["median"]) == sorted(inputs["median"])


def test_a_core_only_file_works_after_the_merge_that_is_advised(cli, analyze, export_all, tmp_path):
    with h5py.File(tmp_path / "core.h5", "w") as file:
        file.attrs["format_version"] = 1
        for name in ("gpu", "gpu_node", "gpu_model", "gpu_cpu_model", "gpu_pci"):
            file[name] = [f"{name}0", f"{name}1"]
        for name in ("gen", "width", "gen_max", "width_max"):
            file[f"gpu_link_{name}"] = [0, 0]
        file["modes/theirs/size"] = [1000]
        file["modes/theirs/phase"] = ["together"]
        file["modes/theirs/bandwidth"] = np.full((2, 1, 1, 3), 12.5)
    advice = analyze("report", "core.h5", to="page.html", expect_error=True)
    assert cli(*advice.partition("with: bwsurvey ")[2].split()).returncode == 0
    page = export_all(tmp_path / "judged.h5")
    expect(page.locator(".results td")).to_have_text(["12.50"])
