"""Builds millions of text lines with Arrow, one column at a time."""

from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc


def is_text(column: Any) -> bool:
    return bool(pa.types.is_dictionary(column.type) or pa.types.is_string(column.type))


def map_distinct(column: Any, function: Callable[[Any], Any]) -> Any:
    """Applies `function`, which maps an array to an array, once to each distinct value."""
    encoded = pc.dictionary_encode(column.combine_chunks())
    return function(encoded.dictionary).take(encoded.indices)


def write_lines(stream: BinaryIO, *fields: Any) -> None:
    """Concatenates `fields`, which are columns or strings, row by row. A null is skipped."""
    lines = pc.binary_join_element_wise(*fields, "", null_handling="replace")
    for chunk in lines.chunks if isinstance(lines, pa.ChunkedArray) else [lines]:
        as_list = pa.ListArray.from_arrays([0, len(chunk)], chunk)
        stream.write(pc.binary_join(as_list, "")[0].as_buffer())
