"""Reports, figures and tables from bwsurvey files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import SurveyError

if TYPE_CHECKING:
    from .library import (
        batches,
        endpoints,
        findings,
        gpus,
        hardware,
        load,
        nodes,
        not_judged,
        samples,
        summaries,
    )

__all__ = [
    "SurveyError",
    "batches",
    "endpoints",
    "findings",
    "gpus",
    "hardware",
    "load",
    "nodes",
    "not_judged",
    "samples",
    "summaries",
]


def __getattr__(name: str) -> Any:
    # The command line imports this package too, and importing pandas would slow its start.
    if name in __all__:
        return getattr(import_module(".library", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
