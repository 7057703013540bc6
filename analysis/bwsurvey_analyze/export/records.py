"""Writes a small table that is a list of named tuples, as aligned text or in an export format."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from ..columns import convert_chunks
from .writers import TABLE_WRITERS


def write_records(
    stream: BinaryIO, file_format: str, record_type: Any, records: Sequence[Any], is_simulated: bool
) -> None:
    """`record_type` is the NamedTuple class, whose annotations give the column types."""
    dtypes: dict[Any, Any] = {str: object, np.datetime64: "datetime64[s]"}
    chunk: dict[str, Any] = {
        name: np.array([getattr(record, name) for record in records], dtypes.get(kind, kind))
        for name, kind in record_type.__annotations__.items()
    }
    TABLE_WRITERS[file_format](stream, convert_chunks([chunk | {"simulated": is_simulated}]))


def format_text_table(headings: str, rows: Sequence[Sequence[str]]) -> str:
    """`headings` are separated by spaces. A heading that starts with ">" is right-aligned."""
    names = headings.split()
    cells = [[name.lstrip(">") for name in names], *rows]
    cells = [
        ["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in cells
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [
        f"{'>' if n.startswith('>') else '<'}{w}" for n, w in zip(names, widths, strict=True)
    ]
    return "".join("  ".join(map(format, row, formats)).rstrip() + "\n" for row in cells)
