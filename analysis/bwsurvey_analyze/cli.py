"""The command line. Each subcommand's module, with its libraries, is imported only when it runs."""

import argparse
import math
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from .errors import SurveyError
from .output import print_message
from .progress import ConsoleProgress

TABLES = (
    *("summaries", "samples", "nodes", "hardware", "endpoints"),
    *("batches", "findings", "not_judged", "gpus"),
)
FIGURES = (
    *("heatmap", "nodes", "hardware", "overview", "distributions", "contention", "sizes"),
    *("methods", "roundtrips", "costs", "latencies", "pairs", "network", "numa", "soak", "trends"),
)
_TABLE_FORMATS = ("csv", "json", "parquet")
_FIGURE_FORMATS = ("png", "svg", "pdf")
_UNITS_PER_INCH = {"": 1, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72}
_MIN_INCHES, _MAX_INCHES = 1, 200
_MIN_DPI, _MAX_DPI = 10, 2400


def main(arguments: Sequence[str] | None = None) -> int:
    options = _build_parser().parse_args(arguments)
    # File locks fail on some cluster file systems, and a survey is replaced, never edited. The
    # library keeps the default, because HDF5 cannot open one file with two settings in a process.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    try:
        _resolve_output(options)
        command = import_module(f".commands.{options.command}", __package__)
        with ConsoleProgress() as progress:
            command.run_command(options, progress)
    except SurveyError as error:
        print_message(str(error))
        return 2
    except BrokenPipeError:
        # Prevents a second error when the interpreter flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0


def _resolve_output(options: argparse.Namespace) -> None:
    """Sets `options.format`, and sets `options.output` to None for standard output."""
    if options.output in (None, Path("-")):
        options.output, options.format = None, options.format or options.formats[0]
        if options.format in ("parquet", "png", "pdf") and sys.stdout.isatty():
            raise SurveyError(f"--format {options.format} is binary; redirect it, or use -o FILE")
        return
    # Requiring a known suffix also prevents overwriting a survey by mistake.
    suffix = options.output.suffix.lower()[1:]
    if suffix not in options.formats:
        suffixes = " or ".join(f".{name}" for name in options.formats)
        raise SurveyError(f"{options.output}: the name must end in {suffixes}")
    if options.format not in (None, suffix):
        raise SurveyError(f"--format {options.format} contradicts the suffix of {options.output}")
    options.format = suffix
    input_paths = map(os.path.expanduser, [*options.files, *getattr(options, "against", ())])
    if os.path.realpath(options.output) in map(os.path.realpath, input_paths):
        raise SurveyError(f"{options.output} is also an input")


def _parse_keyword(text: str) -> str:
    return text.strip().lower().lstrip(".").replace("-", "_")


def _parse_figure_size(text: str) -> tuple[float, float]:
    """Converts WIDTHxHEIGHT with an optional unit to inches."""
    length = r"\s*(\d+\.?\d*|\.\d+)\s*(in|cm|mm|pt|)\s*"
    if not (match := re.fullmatch(f"{length}[x\N{MULTIPLICATION SIGN}]{length}", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, as in 7x4 or 89x60mm")
    width = float(match[1]) / _UNITS_PER_INCH[match[2] or match[4]]
    height = float(match[3]) / _UNITS_PER_INCH[match[4] or match[2]]
    if not (min(width, height) >= _MIN_INCHES and max(width, height) <= _MAX_INCHES):
        raise argparse.ArgumentTypeError(
            f"{text!r} is outside {_MIN_INCHES} to {_MAX_INCHES} inches"
        )
    return width, height


def _make_number_parser(convert: Any, unit: str, minimum: float, maximum: float = 1e6) -> Any:
    """Returns an argparse type for a number in a range. `unit` is a regex for its suffix."""

    def parse_number(text: str) -> Any:
        try:
            value = convert(re.sub(rf"({unit})$", "", text.strip().lower()))
        except ValueError:
            value = math.nan
        if not minimum <= value <= maximum:
            noun = "an integer" if convert is int else "a number"
            raise argparse.ArgumentTypeError(
                f"{text!r} is not {noun} from {minimum:g} to {maximum:,.0f}"
            )
        return value

    return parse_number


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print(parser.prog, version("bwsurvey-analyze"))
        parser.exit()


def _add_command(
    commands: Any, name: str, summary: str, formats: Sequence[str], has_default_output: bool
) -> argparse.ArgumentParser:
    """The first of `formats` is the default on standard output."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("files", nargs="+", metavar="FILE", help="survey files")
    suffixes = ", ".join(f".{suffix}" for suffix in formats)
    default = " (the default)" if has_default_output else ""
    output_help = f"a file that ends in {suffixes}; or - for standard output{default}"
    parser.add_argument(
        "-o", "--output", type=Path, required=not has_default_output, help=output_help
    )
    parser.set_defaults(command=name, formats=formats, format=None)
    if name != "report":
        format_help = f"of standard output (default: {formats[0]})"
        parser.add_argument("--format", type=_parse_keyword, choices=formats, help=format_help)
        for option, example in (
            ("--modes", "pinned_*,device_copy"),
            ("--nodes", "gpu[01-12],a100*"),
        ):
            parser.add_argument(
                option, action="append", metavar="LIST", help=f"only these, as in {example}"
            )
    return parser


def _add_figure_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("figure options").add_argument
    add("--size", type=_parse_figure_size, metavar="WxH", help="in inches, or as in 89x60mm")
    parse_dpi = _make_number_parser(float, "dpi", _MIN_DPI, _MAX_DPI)
    add("--dpi", type=parse_dpi, default=150, help="resolution of a PNG (default: %(default)s)")
    add("--no-title", dest="title", action="store_false", help="omit the title")
    add("--no-footer", dest="footer", action="store_false", help="omit the file names and dates")


def _add_history_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--table", type=_parse_keyword, choices=("nodes", "events"), help="default: nodes")
    add("--serial", metavar="ID", help="the events of the GPU with this serial or UUID")
    parse_days = _make_number_parser(float, "d|days?", 0.001)
    add("--stale", type=parse_days, metavar="DAYS", help="only nodes not surveyed for DAYS days")
    add(
        "--intermittent",
        action="store_true",
        help="only nodes that failed, passed and failed again",
    )
    parse_percent = _make_number_parser(float, "%", 0.001, 100)
    add(
        "--decaying",
        type=parse_percent,
        metavar="PERCENT",
        help="only nodes that lose PERCENT a week",
    )
    add(
        "--best",
        type=_make_number_parser(int, "", 1),
        metavar="N",
        help="the N best nodes, as a host list",
    )
    add("--hostlist", action="store_true", help="print the nodes as a Slurm host list")
    add(
        "--now",
        metavar="DATE",
        help="the date that ages are relative to (default: the current time)",
    )


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bwsurvey-analyze", description="Reports, figures and tables from bwsurvey files."
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "write one HTML page; several files add trends"
    report = _add_command(commands, "report", summary, ("html", "htm"), has_default_output=False)
    nodes_help = (
        "a page for a vendor: these nodes beside their cohort's medians, naming no other node"
    )
    report.add_argument("--nodes", action="append", metavar="LIST", help=nodes_help)

    summary = "draw one of the report's figures"
    figure = _add_command(commands, "figure", summary, _FIGURE_FORMATS, has_default_output=False)
    figure.add_argument(
        "--kind",
        type=_parse_keyword,
        choices=FIGURES,
        default="distributions",
        help="default: %(default)s",
    )
    _add_figure_options(figure)

    summary, formats = "write a table or Prometheus metrics", [*_TABLE_FORMATS, "prom"]
    export = _add_command(commands, "export", summary, formats, has_default_output=True)
    export.add_argument(
        "--table", type=_parse_keyword, choices=TABLES, help=f"default: {TABLES[0]}"
    )

    summary = "the ratio of each mode between two sets of surveys, as a table or a forest plot"
    formats = ["txt", *_TABLE_FORMATS, *_FIGURE_FORMATS]
    compare = _add_command(commands, "compare", summary, formats, has_default_output=True)
    compare.add_argument(
        "--against",
        nargs="+",
        action="extend",
        required=True,
        metavar="BEFORE",
        help="the reference surveys",
    )
    _add_figure_options(compare)

    summary = "follow nodes and GPUs over many surveys, as a table or a page"
    formats = ["txt", *_TABLE_FORMATS, "html", "htm"]
    _add_history_options(
        _add_command(commands, "history", summary, formats, has_default_output=True)
    )
    return parser
