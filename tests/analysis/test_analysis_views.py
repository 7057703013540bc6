"""The charts' data, compared with the library's tables."""

import numpy as np
import pytest
from survey_edits import scale_rates

import bwsurvey_analyze as bw
from bwsurvey_analyze.formatting import format_size
from bwsurvey_analyze.report.packing import encode_four_digits
from bwsurvey_analyze.selection import Selection
from bwsurvey_analyze.survey import open_surveys
from bwsurvey_analyze.views.inputs import Inputs
from bwsurvey_analyze.views.sections import SECTIONS


def build_first_charts(section, files, modes=None, nodes=None):
    with open_surveys(files) as surveys:
        inputs = Inputs(surveys, Selection(surveys, modes, nodes))
        return next(SECTIONS[section].build_views(inputs)).charts


def find_mark(chart, name):
    return next(item for item in chart.marks if item.name == name)


def halve_one_gpu(file):
    file["modes/pinned_h2d/quantiles"][11] /= 2


def test_the_slow_gpu_is_named_and_the_limit_drawn(make_fleet, edit_copy):
    path = edit_copy(make_fleet(32, "quick", "faulty=0"), halve_one_gpu)
    (chart,) = build_first_charts("distributions", path, "pinned_h2d")
    assert [item.text for item in chart.marks if item.kind == "labels"] == [["h100-00001 GPU 3"]]
    assert find_mark(chart, "physical limit").x[0] == pytest.approx(63.015, abs=0.001)
    assert (
        build_first_charts("overview", path, "pinned_h2d")[0]
        .row_annotations[0]
        .endswith("h100-00001 GPU 3")
    )


def test_a_node_that_lacks_a_gpu_has_no_total(faulty_file):
    incomplete_node = bw.gpus(faulty_file).query("status == 'missing' and slot > 0")["node"].iloc[0]
    assert bw.nodes(faulty_file, "pinned_h2d", incomplete_node)["total"].isna().all()
    node = "h100-00000"
    (chart,) = build_first_charts("contention", faulty_file, "pinned_h2d", [node, incomplete_node])
    solo = bw.summaries(faulty_file, "pinned_h2d", node).query("phase == 'solo'")["median"].sum()
    assert chart.row_labels == [node]
    assert list(find_mark(chart, "sum of solo").x) == pytest.approx([solo])
    assert list(find_mark(chart, "together").x) == [
        bw.nodes(faulty_file, "pinned_h2d", node)["total"].max()
    ]


def test_methods_are_ranked_by_their_solo_medians_at_one_size(survey):
    modes = ("--modes", "pageable_h2d,pinned_h2d,zerocopy_h2d")
    path = survey(["a h100"] * 2, *modes, "--sizes", "1M,8MiB").path
    (chart,) = build_first_charts("methods", path)
    solo = bw.samples(path).query(f"phase == 'solo' and size == {8 << 20}")
    ranked = solo.groupby("mode", observed=True)["value"].median().sort_values(ascending=False)
    assert (chart.title, chart.row_labels) == ("Host to device, 8 MiB", list(ranked.index))
    np.testing.assert_allclose(list(chart.marks[0].x), ranked, rtol=1e-6)


def test_trends_follow_the_dates_and_name_the_gpu_with_a_finding(make_fleet, edit_copy, cli):
    runs = [make_fleet(32, "quick", "faulty=0", f"run={run}") for run in range(3)]
    core = edit_copy(runs[2], lambda file: scale_rates(file, "pinned_*", 11, 0.5))
    cli("merge", "-o", "latest.h5", core)
    files = [core.with_name("latest.h5"), runs[0], runs[1]]
    median_chart, notable_chart = build_first_charts("trends", files, "pinned_h2d")
    assert [item.name for item in notable_chart.marks if item.name] == [
        "median GPU",
        "h100-00001 slot 3",
    ]
    assert 0.3 * (median_chart.y_range[1] - median_chart.y_range[0]) < 0.05 * 55.4
    gpu_mark = find_mark(notable_chart, "h100-00001 slot 3")
    assert [time.month for time in gpu_mark.x] == [1, 2, 3]
    assert list(gpu_mark.y) == pytest.approx([55.4, 55.4, 27.7], rel=0.03)


def test_trends_mark_new_drivers_and_firmware(make_fleet, edit_copy):
    def set_versions(driver, updated_count):
        def edit(file):
            file["gpu_driver"][:] = [driver] * 32
            file["gpu_vbios"][:] = ["96.02"] * updated_count + ["96.01"] * (32 - updated_count)

        return edit

    history = [("550", 0), ("", 0), ("550", 8), ("570", 8)]
    files = [
        edit_copy(
            make_fleet(32, "quick", "faulty=0", f"run={run}"),
            set_versions(*versions_by_run),
            f"{run}.h5",
        )
        for run, versions_by_run in enumerate(history)
    ]
    (chart,) = build_first_charts("trends", files, "pinned_h2d")
    labels = [(item.x[0].month, *item.text) for item in chart.marks if item.kind == "labels"]
    assert labels == [(3, "VBIOS 96.02 on 8 of 32 GPUs"), (4, "driver 570")]


def collect_coordinates(path):
    with open_surveys(path) as surveys:
        inputs = Inputs(surveys, Selection(surveys))
        views = [view for section in SECTIONS.values() for view in section.build_views(inputs)]
    charts = [chart for view in views for chart in view.charts]
    marks = [item for chart in charts for item in chart.marks]
    return np.concatenate([np.array([*item.x, *item.y], float) for item in marks])


def test_a_file_without_the_pooled_datasets_draws_the_same(faulty_file, edit_copy):
    def remove_pooled_datasets(file):
        names = []
        file.visit(names.append)
        for name in names:
            if name.split("/")[-1].startswith(("group_", "node_solo_total")):
                del file[name]

    np.testing.assert_allclose(
        collect_coordinates(edit_copy(faulty_file, remove_pooled_datasets)),
        collect_coordinates(faulty_file),
        rtol=1e-4,
    )


def test_charts_draw_what_is_stored(quick_file, edit_copy):
    def edit(file):
        file["modes/pinned_h2d/group_quantiles"][0, 0, 0] = [1, 2, 3, 4, 5, 6, 7]
        file["modes/pinned_h2d/group_limit"][0, 0, 0] = 8

    (chart,) = build_first_charts("overview", edit_copy(quick_file, edit), "pinned_h2d")
    assert (
        chart.row_annotations[0].startswith("4.00 / ")
        and "(50% of limit)" in chart.row_annotations[0]
    )


def test_the_report_and_show_agree_and_omit_undefined_totals(survey, cli):
    lines = ["a h100 nonvml", "a h100", "a h100 slow=0.9", "a h100 slow=0.8"]
    path = survey(lines, "--modes", "pinned_h2d,managed_fault_h2d,roundtrip_pinned").path
    displayed = cli("show", path).stdout
    printed_rows = {row[0]: row for line in displayed.splitlines()[::-1] if (row := line.split())}
    with open_surveys(path) as surveys:
        inputs = Inputs(surveys, Selection(surveys))
        assert len(surveys[0].cohorts) == 1 and surveys[0].cohorts[0] in displayed
        assert "managed_fault_h2d" not in [
            v.title for v in SECTIONS["contention"].build_views(inputs)
        ]
    for mode in ("pinned_h2d", "managed_fault_h2d"):
        assert (
            build_first_charts("overview", path, mode)[0].row_annotations[0].split()[0]
            == printed_rows[mode][3]
        )
    assert (
        build_first_charts("contention", path)[0].row_annotations[0].split()[0]
        == printed_rows["pinned_h2d"][7]
    )
    total = build_first_charts("roundtrips", path)[0].row_annotations[0].split()[0]
    assert float(total) == float(printed_rows["roundtrip_pinned"][3])


def test_the_pages_medians_keep_four_digits():
    values = np.append(10 ** np.random.default_rng(1).uniform(-9, 9, 2000), [1, 9999.7, 0.001])
    decades, digits = np.divmod(encode_four_digits(values) - 1000, 9000)
    decoded = [float(f"{d + 1000}e{e - 18}") for d, e in zip(digits, decades, strict=True)]
    assert decoded == [float(f"{value:.4g}") for value in values]
    assert list(encode_four_digits(np.array([np.nan, 0]))) == [0, 1]


def test_sizes_are_named_in_their_own_units():
    sizes = {1: "1 B", 4096: "4 KiB", 4_000_000: "4 MB", 400_000_000: "400 MB", 1 << 32: "4 GiB"}
    assert {count: format_size(count) for count in sizes} == sizes


def test_every_mode_has_a_distribution_for_each_node(make_fleet):
    path = make_fleet(16, "faulty=0", "network")
    with open_surveys(path) as surveys:
        views = list(SECTIONS["nodes"].build_views(Inputs(surveys, Selection(surveys))))
    measured_modes = set(bw.summaries(path).dropna(subset="median")["mode"])
    assert {view.title for view in views} == measured_modes
    assert set(bw.nodes(path).dropna(subset="median")["mode"]) == measured_modes
    assert all(len(chart.row_labels) == 2 for view in views for chart in view.charts)


def test_one_slow_node_does_not_compress_the_axis_of_many(make_fleet, edit_copy):
    def halve_one_node(file):
        file["modes/pinned_h2d/node_quantiles"][7] /= 2

    path = edit_copy(make_fleet(320, "quick", "faulty=0", "type=h100"), halve_one_node)
    ranks, worst, *_ = build_first_charts("nodes", path, "pinned_h2d")
    medians = list(find_mark(ranks, "median").y)
    assert medians == sorted(medians) and len(medians) == 39
    assert ranks.y_range[1] - ranks.y_range[0] < 0.1 * medians[0]
    assert find_mark(ranks, "beyond the axis").nodes == [7] and worst.row_labels[0] == "h100-00007"
