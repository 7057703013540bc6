"""The subcommand `export`."""

from argparse import Namespace
from itertools import chain

from ..errors import SurveyError
from ..export.prometheus import write_metrics
from ..export.writers import TABLE_WRITERS
from ..output import open_output
from ..progress import Progress
from ..selection import Selection
from ..survey import open_surveys
from ..tables import build_table

# In these tables, the absence of rows is a result.
_MAY_BE_EMPTY = ("findings", "not_judged")


def run_command(options: Namespace, progress: Progress) -> None:
    if options.format == "prom" and options.table:
        raise SurveyError("--table does not apply to .prom, which holds a fixed set of metrics")
    name = options.table or "summaries"
    with open_surveys(options.files, progress) as surveys, open_output(options.output) as stream:
        selection = Selection(surveys, options.modes, options.nodes)
        if options.format == "prom":
            write_metrics(stream, surveys, selection, progress)
            return
        batches = build_table(name, surveys, selection, progress)
        first = next(batches)
        if not len(first) and name not in _MAY_BE_EMPTY:
            raise SurveyError(f"--table {name} has no rows for these files, modes and nodes")
        TABLE_WRITERS[options.format](stream, chain([first], batches))
