"""The subcommand `figure`."""

from argparse import Namespace

from ..figures.render import FigureOptions, write_figure
from ..output import open_output
from ..progress import Progress
from ..selection import Selection
from ..survey import open_surveys
from ..views.inputs import Inputs


def get_figure_options(options: Namespace) -> FigureOptions:
    return FigureOptions(options.format, options.size, options.dpi, options.title, options.footer)


def run_command(options: Namespace, progress: Progress) -> None:
    with open_surveys(options.files, progress) as surveys, open_output(options.output) as stream:
        inputs = Inputs(surveys, Selection(surveys, options.modes, options.nodes), progress)
        write_figure(stream, options.kind, inputs, get_figure_options(options))
