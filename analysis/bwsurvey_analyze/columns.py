"""Converts chunks of NumPy columns to Arrow tables of one schema.

Arrays are built from buffers, because `pyarrow.array` imports pandas, which takes longer than a
small export.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .errors import SurveyError
from .reader import Array

BATCH_ROWS = 100_000
_CATEGORICAL = pa.dictionary(pa.int32(), pa.string())
_TIMESTAMP = pa.timestamp("s", "UTC")
# Of a longer list of names, only those in use are copied into a batch's dictionary.
_MAX_COPIED_NAMES = 64


class Categorical(NamedTuple):
    names: Sequence[str] | Array
    codes: Array


# Maps column names to a Categorical, an array, or a scalar for all rows. The first is no scalar.
# NaN, NaT, a masked integer and an empty string become null.
Chunk = dict[str, Any]


def count_rows(chunk: Chunk) -> int:
    first = next(iter(chunk.values()))
    return len(first.codes if isinstance(first, Categorical) else first)


def convert_chunks(
    chunks: Iterable[Chunk], list_layouts: Callable[[], Iterable[Chunk]] | None = None
) -> Iterator[Any]:
    """Yields at least one table, of about BATCH_ROWS rows each. Absent columns are null.

    `list_layouts` returns a chunk for each distinct set of columns. It is called only if `chunks`
    exceeds one batch. Without it, the result is a single table.
    """
    pending: list[Chunk] = []
    row_count, dtypes = 0, None
    for chunk in chunks:
        if list_layouts and row_count >= BATCH_ROWS:
            dtypes = dtypes or _unify_dtypes(chain(pending, list_layouts()))
            yield _build_table(pending, dtypes)
            pending, row_count = [], 0
        pending.append(chunk)
        row_count += count_rows(chunk)
    yield _build_table(pending, dtypes or _unify_dtypes(pending))


def _unify_dtypes(chunks: Iterable[Chunk]) -> dict[str, Any]:
    """Returns each column's NumPy dtype, or None for a categorical one."""
    candidates: dict[str, set[Any]] = {}
    first_names: list[str] = []
    for chunk in chunks:
        first_names = first_names or list(chunk)
        for name, column in chunk.items():
            is_categorical = isinstance(column, Categorical | str)
            dtype = "category" if is_categorical else np.asarray(column).dtype.str
            candidates.setdefault(name, set()).add(dtype)
    # The columns from `file` on describe the survey, and stay last.
    trailing = first_names[first_names.index("file") :] if "file" in first_names else []
    dtypes = {}
    for name in [*(name for name in candidates if name not in trailing), *trailing]:
        if len(candidates[name]) > 1 and candidates[name] & {"category", "|O"}:
            raise SurveyError(
                f"the column {name!r} has different types in different files or modes"
            )
        dtypes[name] = None if "category" in candidates[name] else np.result_type(*candidates[name])
    return dtypes


def _build_table(chunks: list[Chunk], dtypes: dict[str, Any]) -> Any:
    offsets = [0, *accumulate(map(count_rows, chunks))]
    slices = [slice(*bounds) for bounds in pairwise(offsets)]
    arrays = []
    for name, dtype in dtypes.items():
        segments = [(rows, c[name]) for rows, c in zip(slices, chunks, strict=True) if name in c]
        if dtype is None:
            arrays.append(_build_categorical(segments, offsets[-1]))
        else:
            arrays.append(_build_array(segments, offsets[-1], dtype))
    return pa.Table.from_arrays(arrays, names=list(dtypes))


def _pack_validity(is_valid: Array) -> Any:
    return pa.py_buffer(np.packbits(is_valid, bitorder="little"))


def build_string_array(strings: Iterable[str]) -> Any:
    """An empty string becomes null."""
    encoded = [string.encode() for string in strings]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    buffers = [
        _pack_validity(np.diff(offsets) > 0),
        *map(pa.py_buffer, (offsets, b"".join(encoded))),
    ]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def _build_array(segments: list[tuple[slice, Any]], row_count: int, dtype: Any) -> Any:
    values = np.full(row_count, "", object) if dtype.kind == "O" else np.zeros(row_count, dtype)
    is_valid = np.zeros(row_count, bool)
    for rows, column in segments:
        values[rows] = column
        is_valid[rows] = ~np.ma.getmaskarray(column) if hasattr(column, "mask") else True
    if dtype.kind == "O":
        return build_string_array(values)
    arrow_type = _TIMESTAMP if dtype.kind == "M" else pa.from_numpy_dtype(dtype)
    is_valid &= np.isfinite(values)
    data = _pack_validity(values) if dtype.kind == "b" else pa.py_buffer(values.view(np.uint8))
    return pa.Array.from_buffers(arrow_type, row_count, [_pack_validity(is_valid), data])


def _build_categorical(segments: list[tuple[slice, Any]], row_count: int) -> Any:
    dictionary = {"": -1}
    codes = np.full(row_count, -1, np.int32)
    last_names, lookup = None, np.empty(0, np.int32)
    for rows, column in segments:
        if isinstance(column, str):
            codes[rows] = dictionary.setdefault(column, len(dictionary) - 1)
            continue
        names = column.names
        if names is not last_names:
            indices: Iterable[int] = range(len(names))
            last_names, lookup = names, np.full(len(names), -1, np.int32)
            if len(names) > _MAX_COPIED_NAMES:
                is_used = np.zeros(len(names), bool)
                is_used[column.codes] = True
                indices, last_names = np.flatnonzero(is_used).tolist(), None
            for index in indices:
                lookup[index] = dictionary.setdefault(names[index], len(dictionary) - 1)
        codes[rows] = lookup[column.codes]
    buffers = [_pack_validity(codes >= 0), pa.py_buffer(codes.clip(0))]
    names_array = build_string_array(list(dictionary)[1:])
    return pa.DictionaryArray.from_buffers(_CATEGORICAL, row_count, buffers, names_array)
