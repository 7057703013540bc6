"""The subcommand `compare`."""

import math
import os
from argparse import Namespace
from itertools import groupby

from ..comparison import CONFIDENCE_LEVEL, MIN_UNITS, Comparison, NodeMedians, compare_medians
from ..errors import SurveyError
from ..export.records import format_text_table, write_records
from ..export.writers import TABLE_WRITERS
from ..formatting import format_number, format_size, truncate_text
from ..output import open_output, print_message
from ..progress import Progress
from ..selection import Selection
from ..survey import open_surveys, reject_mixed_simulation
from ..views.forest_plot import build_forest_plots, classify_change
from ..views.verdict import list_warning_labels

_HEADINGS = "mode phase >size >before >after unit >ratio >ratio_low >ratio_high significant"


def _format_row(row: Comparison) -> list[str]:
    ratios = (row.ratio, row.ratio_low, row.ratio_high)
    significant = f"yes, {classify_change(row)}" if row.significant else "no"
    return [
        *(row.mode, row.phase, format_size(row.size)),
        *(format_number(row.before, 4), format_number(row.after, 4), row.unit),
        *("-" if math.isnan(ratio) else f"{ratio:.4f}" for ratio in ratios),
        significant if row.resampled else "-",
    ]


def _format_text(rows: list[Comparison], warning_labels: list[str]) -> str:
    text = "".join(f"[{label}]\n" for label in warning_labels)
    for hardware, group in groupby(rows, lambda row: row.hardware):
        table = format_text_table(_HEADINGS, [*map(_format_row, group)])
        text += f"{truncate_text(hardware, 300)}\n{table}\n"
    if tested := [row for row in rows if row.resampled]:
        units = " or ".join(dict.fromkeys(row.resampled for row in tested))
        text += (
            f"Significant: {sum(row.significant for row in tested)} of {len(tested)} rows, "
            f"by {CONFIDENCE_LEVEL:.0%} intervals from resampling {units}.\n"
        )
    if any(row.significant and row.resampled == "runs" for row in rows):
        text += (
            "A shared host also drifts over time. To exclude that, alternate the two sides' runs.\n"
        )
    if len(tested) < len(rows):
        text += (
            f"No interval for {len(rows) - len(tested)} of {len(rows)} rows: "
            f"it requires {MIN_UNITS} nodes or {MIN_UNITS} runs on each side.\n"
        )
    return text


def run_command(options: Namespace, progress: Progress) -> None:
    after_paths, before_paths = (
        {os.path.realpath(os.path.expanduser(path)) for path in paths}
        for paths in (options.files, options.against)
    )
    if shared := after_paths & before_paths:
        raise SurveyError(f"{min(shared)} is both before and after --against")
    with open_surveys([*options.files, *options.against], progress) as surveys:
        sides = surveys[: len(after_paths)], surveys[len(after_paths) :]
        selection = Selection(surveys, options.modes, options.nodes)
        reject_mixed_simulation(surveys)
        after, before = (
            [NodeMedians.read(s, selection) for s in progress(side, "files")] for side in sides
        )
        rows, messages = compare_medians(after, before, progress)
        for message in messages:
            print_message(truncate_text(message, 400))
        with open_output(options.output) as stream:
            if options.format == "txt":
                stream.write(_format_text(rows, list_warning_labels(surveys)).encode())
            elif options.format in TABLE_WRITERS:
                write_records(stream, options.format, Comparison, rows, surveys[0].is_simulated)
            else:
                # Importing Matplotlib takes longer than most comparisons.
                from ..figures.render import write_comparison
                from .figure import get_figure_options

                charts = list(build_forest_plots(rows))
                write_comparison(stream, charts, sides, get_figure_options(options))
