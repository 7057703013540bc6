"""Results between nodes in the tables, the metrics, the report and the vendor's page."""

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect
from report_data import extract_page_text

import bwsurvey_analyze as bw


@pytest.fixture(scope="session")
def network_file(make_fleet):
    return make_fleet(160, "type=h100", "seed=5", "faulty=0.03", "quick", "network")


@pytest.fixture(scope="session")
def slow_finding(network_file):
    """The endpoint finding with the lowest rate."""
    findings = bw.findings(network_file).query("cause == 'net_slow' and direction != 'both'")
    return findings.sort_values("measured").iloc[0]


def test_the_tables_have_rounds_and_endpoints(network_file, slow_finding):
    rounds = bw.summaries(network_file, "net_send")
    medians = rounds.set_index(["gpu", "round"])["median"]
    received = medians[list(zip(rounds["partner_gpu"], rounds["round"], strict=True))]
    assert received.to_numpy() == pytest.approx(rounds["received"].to_numpy())
    assert (rounds["partner_node"].astype(str) != rounds["node"].astype(str)).all()
    assert len(bw.samples(network_file, "net_send")) == 10 * len(rounds)

    endpoints = bw.endpoints(network_file, "net_send")
    with h5py.File(network_file) as file:
        best = file["network/net_send/best"][:]
    assert np.array_equal(endpoints["best"], best[np.isfinite(best)])
    selected = endpoints[
        (endpoints["gpu"] == slow_finding["gpu"])
        & (endpoints["direction"] == slow_finding["direction"])
    ]
    assert list(selected["nic"]) == [slow_finding["nic"]] and selected[
        "best"
    ].item() == pytest.approx(slow_finding["measured"])
    assert selected["expected"].item() == pytest.approx(slow_finding["expected"])
    assert bw.load(network_file)["network/net_send"].best.sel(direction="send").shape == (160,)


def test_a_slow_endpoint_does_not_lower_its_partners_ratio(analyze, network_file):
    lines = (
        analyze("export", network_file, "--modes", "net_send", to="m.prom").read_text().splitlines()
    )
    ratios = [line for line in lines if line.startswith("bwsurvey_peer_ratio")]
    low = [line for line in ratios if float(line.rpartition(" ")[2]) < 0.93]
    findings = bw.findings(network_file).query("cause == 'net_slow'")
    assert len(ratios) == 2 * (bw.gpus(network_file)["status"] == "ok").sum()
    assert len(low) == len(findings) + (findings["direction"] == "both").sum()


def test_the_report_draws_endpoints_by_node_and_slot(
    open_report, analyze, network_file, slow_finding
):
    page = open_report(network_file)
    title = f"{slow_finding['node']}, slot {slow_finding['slot']:.0f}, {slow_finding['direction']}:"
    cell = page.locator(f'#network td[title^="{title}"]')
    expect(cell).to_have_text(f"{slow_finding['measured']:.3g}")
    expect(page.locator("#network .list")).to_contain_text("GB/s send")
    page.locator("#network canvas").click(position={"x": 3, "y": 3})
    expect(page.locator("#node h2")).to_have_text("h100-00000")
    expect(page.locator("#samples")).to_contain_text("net_send, send")
    assert "send" in analyze("figure", network_file, "--kind", "network", to="n.svg").read_text()


def test_a_vendors_page_names_no_partner(analyze, network_file, edit_copy, slow_finding):
    def edit(file):
        file["findings/finding_advice"][:] = (
            "Connect to 10.1.2.3<4711> or fe80::1:2:3%ib0<1> failed"
        )

    page = analyze(
        "report", edit_copy(network_file, edit), "--nodes", slow_finding["node"], to="v.html"
    )
    text = extract_page_text(page)
    assert slow_finding["nic"] in text and "200 gbit/s" in text
    others = set(bw.gpus(network_file)["node"]) - {slow_finding["node"]}
    assert not [identifier for identifier in [*others, "10.1.2.3", "fe80:"] if identifier in text]
