"""The subcommand `report`."""

from argparse import Namespace

from ..excerpt import make_excerpts
from ..output import open_output
from ..progress import Progress
from ..report.page import write_report
from ..selection import Selection
from ..survey import open_surveys


def run_command(options: Namespace, progress: Progress) -> None:
    for_vendor = options.nodes is not None
    with open_surveys(options.files, progress) as surveys, open_output(options.output) as stream:
        if for_vendor:
            surveys = make_excerpts(surveys, Selection(surveys, nodes=options.nodes))
        write_report(stream, surveys, progress, for_vendor)
