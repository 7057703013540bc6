"""The figures, read back from SVG."""

from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

import bwsurvey_analyze as bw
from bwsurvey_analyze.cli import FIGURES
from bwsurvey_analyze.formatting import format_number
from bwsurvey_analyze.views.sections import SECTIONS

EXPECTED_TEXTS = {
    "heatmap": "peer_latency",
    "nodes": "GB/s at 64 MiB, solo",
    "hardware": "physical limit",
    "overview": "physical limit",
    "distributions": "physical limit",
    "contention": "sum of solo",
    "sizes": "400 MB",
    "methods": "staged_d2h",
    "roundtrips": "host work",
    "costs": "200 ms",
    "latencies": "launch_latency",
    "pairs": "peer_kernel_write, GB/s",
    "network": "net_send",
    "numa": "other socket",
    "soak": "power limit",
    "trends": "median GPU",
}


def read_svg_texts(path):
    return ["".join(text.itertext()) for text in ElementTree.parse(path).findall(".//{*}text")]


def test_the_command_line_offers_every_section():
    assert set(FIGURES) == {*SECTIONS, "heatmap", "pairs", "network"}


@pytest.mark.parametrize("kind", FIGURES)
def test_each_kind_is_drawn_and_marked_as_simulated(analyze, make_fleet, soak_file, kind):
    files = [make_fleet(8), make_fleet(8, "run=1")] if kind == "trends" else [make_fleet(8)]
    files = [make_fleet(32, "quick", "network")] if kind == "network" else files
    files = [soak_file] if kind == "soak" else files
    actual = "\n".join(read_svg_texts(analyze("figure", *files, "--kind", kind, to="out.svg")))
    assert EXPECTED_TEXTS[kind] in actual and "[SIMULATED]" in actual


def test_a_figure_lists_unevaluated_components(analyze, detailed_file):
    assert "not evaluated: GPU links" in "".join(
        read_svg_texts(analyze("figure", detailed_file, to="out.svg"))
    )


def test_a_png_is_not_blank(analyze, quick_file):
    image = imread(analyze("figure", quick_file, to="out.png"))
    assert image.shape[1] > 900 and np.ptp(image[..., :3]) > 0.8


def test_a_pair_matrix_has_the_selected_nodes_medians(analyze, faulty_file):
    options = {"modes": "peer_copy_read", "nodes": "l40s-00013"}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    actual = read_svg_texts(
        analyze("figure", faulty_file, "--kind=pairs", *arguments, to="out.svg")
    )
    medians = [
        format_number(value) for value in bw.summaries(faulty_file, **options)["median"].dropna()
    ]
    assert len(medians) >= 6
    assert [text for text in actual if text in medians] == medians


def test_markup_in_names_is_escaped(analyze, injection_file):
    path, _ = injection_file
    output = analyze("figure", path, "--kind=contention", to="out.svg")
    assert "</script><script>window.pwned=1</script>" in read_svg_texts(output)
    assert not ElementTree.parse(output).findall(".//{*}script")


@pytest.mark.parametrize("kind", ["distributions", "hardware", "overview", "heatmap"])
def test_every_file_is_drawn(analyze, make_fleet, kind):
    files = [make_fleet(8, "quick", "faulty=0", f"type={name}") for name in ("a100", "h100")]
    arguments = ("--kind", kind, "--modes", "pinned_h2d", "--no-footer")
    text = " ".join(read_svg_texts(analyze("figure", *files, *arguments, to="out.svg")))
    assert "a100" in text.lower() and "h100" in text.lower()


def test_a_figure_for_a_paper_has_the_requested_size_and_no_title(analyze, quick_file):
    arguments = (
        "figure",
        quick_file,
        "--kind=nodes",
        "--size",
        "178 x 89 MM",
        "--no-title",
        "--no-footer",
    )
    assert imread(analyze(*arguments, "--dpi=254", to="out.png")).shape[:2] == (890, 1780)
    assert b"/FontFile2" in analyze(*arguments, to="out.pdf").read_bytes()
    text = " ".join(read_svg_texts(analyze(*arguments, to="out.svg")))
    assert "[SIMULATED]" in text and quick_file.name not in text and "Distribution" not in text
    assert "do not fit" in analyze(*arguments, "--size=1x1", to="out.png", expect_error=True)
