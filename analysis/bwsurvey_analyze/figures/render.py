"""Assembles a figure from charts or grids, adds its title and footer, and writes it."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ..errors import SurveyError
from ..formatting import format_count, format_time_range, truncate_text
from ..output import print_message
from ..survey import Survey
from ..views.chart import FOREGROUND, Chart
from ..views.inputs import Inputs
from ..views.sections import SECTIONS
from ..views.verdict import list_warning_labels
from .grids import add_legend, make_heat_map_grid, make_network_grid, make_pair_grid
from .marks import DEFAULT_FONT_POINTS, create_figure, draw_panels, has_overlapping_rows

MAX_PANELS = 12
MAX_FILES = 12
MAX_PIXELS = 200_000_000
_GRID_BUILDERS = {
    "heatmap": make_heat_map_grid,
    "pairs": make_pair_grid,
    "network": make_network_grid,
}
_STYLE: dict[Any, Any] = {
    "font.size": DEFAULT_FONT_POINTS,
    "text.color": FOREGROUND,
    "text.parse_math": False,  # A $ in a name is literal.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bwsurvey",
    "pdf.fonttype": 42,  # Publishers reject the default Type 3 fonts.
    "date.converter": "concise",
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class FigureOptions:
    format: str  # png, svg or pdf
    size: tuple[float, float] | None  # inches; None fits the size to the content
    dpi: float
    has_title: bool
    has_footer: bool


@contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        warnings.filterwarnings("error", "constrained_layout not applied")
        yield


def write_figure(stream: BinaryIO, kind: str, inputs: Inputs, options: FigureOptions) -> None:
    """Draws the section or grid `kind` of every input. Raises SurveyError if it has no data."""
    if kind != "trends" and len(inputs.surveys) > MAX_FILES:
        raise SurveyError(
            f"--kind {kind} draws each file, and {len(inputs.surveys):,} exceed the limit of "
            f"{MAX_FILES}; use --kind trends, or join them with bwsurvey merge"
        )
    with _apply_style():
        draw = _draw_grids if kind in _GRID_BUILDERS else _draw_section
        if (result := draw(kind, inputs, options)) is None:
            files = inputs.surveys[0].path if len(inputs.surveys) == 1 else "the files"
            raise SurveyError(f"no results for --kind {kind} in {files}")
        fleets = [] if kind == "trends" else inputs.fleets
        count = sum(
            int(s.unmeasured[fleet.gpu_mask].sum()) for fleet in fleets for s in fleet.series
        )
        footer = [
            _describe_files(inputs.surveys),
            count and f"{format_count(count, 'result')} not measured",
        ]
        _save(stream, *result, " · ".join(map(str, filter(None, footer))), inputs.surveys, options)


def write_comparison(
    stream: BinaryIO, charts: list[Chart], sides: Sequence[list[Survey]], options: FigureOptions
) -> None:
    """`sides` are the surveys after and before."""
    with _apply_style():
        has_titles = options.has_title or len({chart.title for chart in charts}) > 1
        figure = draw_panels([(chart.title * has_titles, chart) for chart in charts], options.size)
        footer = f"after: {_describe_files(sides[0])}\nbefore: {_describe_files(sides[1])}"
        _save(stream, figure, "Comparison", footer, [*sides[0], *sides[1]], options)


def _draw_grids(kind: str, inputs: Inputs, options: FigureOptions) -> tuple[Figure, str] | None:
    grids = {fleet: grid for fleet in inputs.fleets if (grid := _GRID_BUILDERS[kind](fleet))}
    if not grids:
        return None
    widths, heights = zip(*(grid.size for grid in grids.values()), strict=True)
    figure = create_figure((max(widths), sum(heights)), options.size)
    if len(inputs.fleets) == 1:
        (grid,) = grids.values()
        grid.draw(figure)
        add_legend(figure)
        return figure, grid.title
    # A figure's legend reserves no space beside subfigures, so it gets one of its own.
    tables, legend = figure.subfigures(
        1, 2, squeeze=False, width_ratios=(max(widths) - 1.7, 1.7)
    ).flat
    subfigures = tables.subfigures(len(grids), height_ratios=heights, squeeze=False).flat
    for subfigure, (fleet, grid) in zip(subfigures, grids.items(), strict=True):
        grid.draw(subfigure)
        subfigure.suptitle(
            truncate_text(inputs.get_file_prefix(fleet) + grid.title, 120), size="medium"
        )
    add_legend(legend)
    for fleet in inputs.fleets:
        if fleet not in grids:
            print_message(f"no results for --kind {kind} in {fleet.survey.path}")
    return figure, format_count(len(grids), "survey")


def _draw_section(kind: str, inputs: Inputs, options: FigureOptions) -> tuple[Figure, str] | None:
    """Draws the first mode or the selected ones; or as many cohorts as fit, and at least one."""
    section = SECTIONS[kind]
    is_by_mode = section.selector == "Mode"
    panels: list[tuple[str, Chart]] = []
    drawn: list[str] = []
    omitted: list[str] = []
    for view in section.build_views(inputs):
        if panels and is_by_mode and not inputs.selection.has_mode_filter:
            break
        if omitted or (
            panels and len(panels) + len(view.charts) > MAX_PANELS * len(inputs.surveys)
        ):
            omitted.append(view.title)
            continue
        drawn.append(view.title)
        for chart in view.charts:
            title = chart.title if view.title in chart.title else f"{view.title}: {chart.title}"
            panels.append((title, chart))
    for fleet in inputs.fleets if panels and kind != "trends" else ():
        prefix = inputs.get_file_prefix(fleet)
        if is_by_mode:
            absent = [mode for mode in drawn if mode not in fleet.survey.mode_names]
        else:
            absent = (
                [] if any(t.startswith(prefix) for t in drawn + omitted) else [f"--kind {kind}"]
            )
        if absent:
            print_message(f"no results for {', '.join(absent)} in {fleet.survey.path}")
    if omitted:
        option = "--modes" if is_by_mode else "--nodes"
        print_message(f"too many panels; select with {option}. Omitted: {'; '.join(omitted)}")
    if len({title for title, _ in panels}) == 1 and not options.has_title:
        panels = [("", chart) for _, chart in panels]
    return (draw_panels(panels, options.size), section.title) if panels else None


def _describe_files(surveys: Sequence[Survey]) -> str:
    names = ", ".join(truncate_text(survey.name) for survey in surveys)
    components = dict.fromkeys(name for survey in surveys for name in survey.not_judged["part"])
    phrases = [
        truncate_text(", ".join(dict.fromkeys(s.label for s in surveys if s.label)), 60),
        names if len(surveys) <= 3 else format_count(len(surveys), "file"),
        format_time_range(np.concatenate([survey.gpu_times for survey in surveys])),
        f"not evaluated: {truncate_text(', '.join(components), 80)}" if components else "",
    ]
    return " · ".join(filter(None, phrases))


def _save(
    stream: BinaryIO,
    figure: Figure,
    title: str,
    footer: str,
    surveys: Sequence[Survey],
    options: FigureOptions,
) -> None:
    """The warning labels are drawn even without a title, since a figure is shared on its own."""
    width, height = figure.get_size_inches()
    if options.format == "png" and width * height * options.dpi**2 > MAX_PIXELS:
        raise SurveyError(f"at --dpi {options.dpi:g}, the figure exceeds {MAX_PIXELS:,} pixels")
    heading = [f"[{label}]" for label in list_warning_labels(surveys)] + [title] * options.has_title
    if heading:
        wrapped_heading = textwrap.fill(" ".join(heading), int(9 * width))
        figure.suptitle(
            wrapped_heading, fontsize="large" if options.has_title else "small", fontweight="bold"
        )
    if options.has_footer:
        lines = (textwrap.fill(line, int(15 * width)) for line in footer.splitlines())
        figure.supxlabel("\n".join(lines), fontsize="small")
    metadata = {"CreationDate" if options.format == "pdf" else "Date": None}
    overflow_error = SurveyError(
        f"the labels do not fit in {width:.3g}x{height:.3g} inches; "
        "increase --size, or select less with --modes or --nodes"
    )
    try:
        figure.savefig(stream, format=options.format, dpi=options.dpi, metadata=metadata)
    except UserWarning as warning:  # from the layout engine; see _apply_style
        raise overflow_error from warning
    if options.size and has_overlapping_rows(figure):
        raise overflow_error
