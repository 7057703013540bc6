"""The public functions. All raise SurveyError for an unreadable file or an invalid selection."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from .reader import translate_errors
from .selection import Patterns, Selection
from .survey import FilePath, open_surveys
from .tables import build_table

if TYPE_CHECKING:
    import xarray as xr

Files = FilePath | Iterable[FilePath]


def load(file: FilePath) -> "xr.DataTree":
    """Returns the file as lazily read arrays: `load(file)["modes/pinned_h2d"].bandwidth`.

    Every array with a `gpu` axis has the coordinates `gpu_node`, `gpu_slot` and `gpu_model`.
    """
    import xarray as xr

    with open_surveys(file) as (survey,):
        names = ("node", "slot", "model")
        labels = {f"gpu_{name}": ("gpu", survey.get_gpu_column(name)) for name in names}
    with translate_errors(survey.path):
        tree = xr.open_datatree(survey.path, engine="h5netcdf", decode_timedelta=False)
    for group in tree.leaves:
        if group.parent is not None and group.parent is not tree:
            group.coords.update(labels)
    return tree


def summaries(files: Files, modes: Patterns = None, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each GPU, mode, phase or partner, and size: its status and stored statistics."""
    return _build_frame("summaries", files, modes, nodes)


def samples(files: Files, modes: Patterns = None, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each sample. Those of a second measurement have `retest` set."""
    return _build_frame("samples", files, modes, nodes)


def nodes(files: Files, modes: Patterns = None, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each node, mode, category and size: the pooled quantiles and the total."""
    return _build_frame("nodes", files, modes, nodes)


def hardware(files: Files, modes: Patterns = None, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each node type, mode, category and size: the pooled quantiles."""
    return _build_frame("hardware", files, modes, nodes)


def endpoints(files: Files, modes: Patterns = None, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each GPU, network mode, direction and size: its NIC and its best round."""
    return _build_frame("endpoints", files, modes, nodes)


def batches(files: Files, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each GPU and batch of a soak: its time, rates, temperatures, clocks and power."""
    return _build_frame("batches", files, None, nodes)


def findings(files: Files, modes: Patterns = None, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each finding of the stored verdict."""
    return _build_frame("findings", files, modes, nodes)


def not_judged(files: Files) -> pd.DataFrame:
    """A row for each component that was not evaluated, with the reason and the GPU count."""
    return _build_frame("not_judged", files, None, None)


def gpus(files: Files, nodes: Patterns = None) -> pd.DataFrame:
    """A row for each GPU: hardware, placement, telemetry and one-off costs."""
    return _build_frame("gpus", files, None, nodes)


def _build_frame(name: str, files: Files, modes: Patterns, nodes: Patterns) -> pd.DataFrame:
    with open_surveys(files) as surveys:
        table = pa.concat_tables(build_table(name, surveys, Selection(surveys, modes, nodes)))
    frame: pd.DataFrame = table.to_pandas()
    for column in frame.select_dtypes("category"):
        frame[column] = frame[column].cat.remove_unused_categories()
    return frame
