"""Writes a sequence of Arrow tables of one schema as CSV, JSON or Parquet."""

import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..columns import build_string_array
from .text_columns import is_text, map_distinct, write_lines


def _format_timestamps(timestamps: Any) -> Any:
    seconds = np.array(timestamps.cast(pa.int64()).to_pylist(), "datetime64[s]")
    return build_string_array(np.datetime_as_string(seconds, timezone="UTC").tolist())


def _get_columns(table: Any) -> list[Any]:
    """Returns the table's columns, with timestamps as ISO 8601 strings."""
    return [
        pa.chunked_array([map_distinct(column, _format_timestamps)])
        if pa.types.is_timestamp(column.type)
        else column
        for column in table.columns
    ]


def _write_csv(stream: BinaryIO, tables: Iterator[Any]) -> None:
    for index, table in enumerate(tables):
        columns = [
            map_distinct(column, _escape_formulas) if is_text(column) else column
            for column in _get_columns(table)
        ]
        names = _escape_formulas(build_string_array(table.column_names)).to_pylist()
        options = pyarrow.csv.WriteOptions(include_header=index == 0)
        pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names=names), stream, options)


def _escape_formulas(strings: Any) -> Any:
    """Prefixes an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    return pc.replace_substring_regex(strings, r"^(\s*[=+\-@]|[\t\r\n])", r"'\1")


def _write_json(stream: BinaryIO, tables: Iterator[Any]) -> None:
    """Writes an array with one object per line. A null value has no key."""
    prefix = "[\n{"
    for table in filter(len, tables):
        members = [
            _format_json_member(name, column)
            for name, column in zip(table.column_names, _get_columns(table), strict=True)
            if column.null_count < len(column)
        ]
        rows = pc.binary_join_element_wise(*members, ",", null_handling="skip")
        write_lines(stream, prefix, rows[:1], "}")
        prefix = ",\n{"
        write_lines(stream, prefix, rows[1:], "}")
    stream.write(b"[]\n" if prefix.startswith("[") else b"\n]\n")


def _format_json_member(name: str, column: Any) -> Any:
    values = map_distinct(column, _quote_strings) if is_text(column) else column.cast(pa.string())
    return pc.binary_join_element_wise(json.dumps(name), values, ":")


def _quote_strings(strings: Any) -> Any:
    return build_string_array(map(json.dumps, strings.to_pylist()))


def _write_parquet(stream: BinaryIO, tables: Iterator[Any]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    # Measured values rarely repeat, so dictionary encoding would cost time and save nothing.
    dictionary_columns = [f.name for f in first.schema if not pa.types.is_floating(f.type)]
    with ParquetWriter(stream, first.schema, use_dictionary=dictionary_columns) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


TABLE_WRITERS: dict[str, Callable[[BinaryIO, Iterator[Any]], None]] = {
    "csv": _write_csv,
    "json": _write_json,
    "parquet": _write_parquet,
}
