"""`report --nodes`: one node's evidence, with nothing that identifies another."""

import re
import shlex

import pytest
from playwright.sync_api import expect
from report_data import extract_page_text
from surveys import RELEASED

import bwsurvey_analyze as bw

NODE = "h100-00001"


def test_no_other_node_is_named_anywhere(analyze, detailed_file, edit_copy):
    gpus = bw.gpus(detailed_file)
    others = gpus[gpus["node"] != NODE]
    uuid, serial = others["gpu"].iloc[0], others["serial"].iloc[0]
    rule = "floor pinned_h2d 50 h100-0000*,secret-rack"
    removed_uuid = "GPU-0badc0de-0000-4000-8000-000000000001"
    free_text = (
        f"H100-00002.cluster.example, h100-[00000,00003] and spare08x[1-2] ({uuid}, S/N:{serial}) "
        f"beat {NODE} by '{rule}' in /site/secret-base.h5, as did {removed_uuid}; links are down."
    )

    def edit(file):
        for name in ("command", "label", "merged_from", "baseline", "slurm_job_id", "site_note"):
            file.attrs[name] = f"secret-{name} h100-00003"
        file.attrs.update(stopped="h100-00002 fell silent", not_surveyed="spare[07-09] (down)")
        file["rule"] = [rule]
        for name in ("evidence", "advice"):
            file[f"findings/finding_{name}"][:] = [free_text] * 4
        file["findings/finding_accepted"][0] = "accept link_width h100-0000?,secret-row"
        file["findings/finding_peer"][0] = uuid
        file["gpu_reason"][9] = file["not_judged/reason"][0] = free_text
        del file["reason_text"]
        file["reason_text"] = ["", free_text, "secret-reason of another node"]
        file["modes/pinned_h2d/reason"][9], file["modes/pinned_h2d/reason"][0] = 1, 2
        file["gpu_switches"][:] = ["secret-switch"] * 32
        file["gpu_new_text"] = ["secret-column"] * 32
        file["site_data"] = ["secret-dataset"]

    files = [edit_copy(detailed_file, edit, f"secret-file-{n}.h5") for n in range(2)]
    actual = extract_page_text(analyze("report", *files, "--nodes", NODE.upper(), to="page.html"))
    secrets = [
        *others["node"],
        *others["gpu"],
        *others["serial"],
        removed_uuid,
        "secret",
        "spare",
        "h100-[",
    ]
    assert [secret for secret in secrets if secret.lower() in actual] == []
    assert "h100-0000*" not in actual
    selected = gpus[gpus["node"] == NODE]
    assert all(text.lower() in actual for text in [*selected["gpu"], *selected["serial"]])


def test_results_are_shown_with_the_cohort_median(open_report, detailed_file, edit_copy):
    def edit(file):
        file["modes/pinned_h2d/quantiles"][8:16] /= 2

    path = edit_copy(detailed_file, edit)
    page = open_report(path, "--nodes", NODE)
    expect(page.locator("h1")).to_have_text(NODE)
    expect(page.locator("#findings summary b")).to_have_text(["link_width", "driver"])
    expect(page.locator("#gpus tr").nth(2)).to_contain_text(re.compile("GPU 11.*1650000000009"))
    first = bw.summaries(path, "pinned_h2d", NODE).iloc[0]
    row = page.locator(".results tbody tr").first
    expect(row.locator("td").first).to_have_text(f"{first['median']:#.4g}")
    expect(row.locator(".cohort")).to_contain_text(f"{first['expected']:#.4g}")
    assert first["expected"] > 1.9 * first["median"]
    expect(page.locator("#samples .point")).to_have_count(8 * 30)


def test_findings_have_typed_evidence_and_a_command_that_reproduces_them(
    survey, open_report, cli, tmp_path
):
    lines = ["a h100", "a h100 width=8", "b h100", "b h100"]
    path = survey(lines, "--profile", "quick").path
    finding = bw.findings(path, nodes="a").iloc[0]
    page = open_report(path, "--nodes", "a")
    expect(page.locator("#findings td").first).to_contain_text(f"{finding['measured']:#.3g} GB/s")
    expect(page.locator("#findings td").first).to_contain_text("x8, supports gen 5 x16")
    program, *arguments = shlex.split(page.locator("#findings .command").first.inner_text())
    (tmp_path / "node.txt").write_text("\n".join(lines[:2]))
    result = cli(*arguments, "-o", "retest.h5", env={"BWSURVEY_SIM": "node.txt"})
    assert (program, result.returncode) == ("bwsurvey", 1)
    assert finding["cause"] in set(bw.findings(tmp_path / "retest.h5")["cause"])


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_released_files_give_a_page(analyze, path):
    gpus = bw.gpus(path)
    node = gpus["node"].iloc[0]
    actual = extract_page_text(analyze("report", path, "--nodes", node, to="page.html"))
    for name, uuid in gpus[["node", "gpu"]].dropna().to_numpy():
        assert (uuid.lower() in actual) == (name == node)


def test_an_unknown_node_is_rejected(analyze, quick_file):
    assert "no node matches" in analyze(
        "report", quick_file, "--nodes=x", to="p.html", expect_error=True
    )
