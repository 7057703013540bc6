"""Renders the Jinja templates in assets/."""

from importlib.resources import files
from typing import Any

import jinja2

from ..formatting import format_count, format_time, format_time_range, truncate_text

_PACKAGE = "bwsurvey_analyze.report"


def read_asset(name: str) -> str:
    return (files(_PACKAGE) / "assets" / name).read_text("utf-8")


def render_template(name: str, **variables: Any) -> str:
    """Every variable is HTML-escaped unless the template marks it as safe."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "format_count": format_count,
        "format_time": format_time,
        "format_time_range": format_time_range,
        "truncate_text": truncate_text,
    }
    return environment.get_template(name).render(style=read_asset("page.css"), **variables)
