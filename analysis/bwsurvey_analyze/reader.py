"""Validated reads from an HDF5 file that may be corrupt or not a survey.

A survey has hundreds of small datasets, so this uses h5py's low-level API, which has a fraction of
the overhead per dataset.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5s, h5t
from numpy.typing import NDArray

from .errors import SurveyError

Array = NDArray[Any]
Shape = tuple[int | None, ...]  # None matches any length

MAX_DATASET_BYTES = 4 << 30
MAX_AXIS_LENGTH = 1 << 26
_H5PY_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)
_MEMORY_TYPES = {
    code: (np.dtype(code), h5t.py_create(np.dtype(code)))
    for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}


def _convert_error(path: str, error: Exception) -> SurveyError:
    if isinstance(error, OSError) and error.errno:
        return SurveyError(f"{path}: {os.strerror(error.errno)}")
    return SurveyError(f"{path}: not a readable survey: {error}")


@contextmanager
def translate_errors(path: str) -> Iterator[None]:
    """Converts the exceptions that h5py raises for a corrupt file into SurveyError."""
    try:
        yield
    except _H5PY_ERRORS as error:
        raise _convert_error(path, error) from error


def decode_text(value: Any) -> str:
    """Converts bytes, a number or a string with surrogates to valid Unicode."""
    if not isinstance(value, bytes):
        value = str(value).encode(errors="surrogateescape")
    return str(value.decode(errors="replace"))


class FileCache:
    """Keeps one file open at a time, and reopens the others on demand."""

    def __init__(self, path: str = "", open_file: Any = None) -> None:
        """`open_file` is an h5py.File, such as one in memory, to serve as `path`."""
        self._path, self._file = path, open_file
        self._versions: dict[str, tuple[int, int]] = {}
        self._group: tuple[str, Any] = ("", None)
        self.last_dataset: tuple[Any, str, Any] = (None, "", None)  # Group, name, _Dataset
        self.flag_values: dict[str, Array] = {}  # of the open file, keyed by flag_meanings

    def open_group(self, path: str, location: str) -> Any:
        """Returns the GroupID of `location`, which is valid until another path is opened."""
        if path != self._path:
            self.close()
            status = os.stat(path)
            version = (status.st_ino, status.st_mtime_ns)
            if self._versions.setdefault(path, version) != version:
                raise SurveyError(f"{path} was modified while it was being read")
            self._file, self._path = h5py.File(path, "r"), path
        if location != self._group[0]:
            self._group = (location, h5g.open(self._file.id, location.encode()))
        return self._group[1]

    def close(self) -> None:
        self._group, self.last_dataset = ("", None), (None, "", None)
        self.flag_values = {}
        if self._file is not None:
            self._file.close()
        self._path, self._file = "", None


class _Dataset:
    def __init__(self, dataset_id: Any) -> None:
        self.id = dataset_id
        self.shape: tuple[int, ...] = dataset_id.get_space().get_simple_extent_dims() or ()
        file_type = dataset_id.get_type()
        type_class = file_type.get_class()
        self.is_text: bool = type_class == h5t.STRING
        self.type_code = ""  # a key of _MEMORY_TYPES; empty if the dataset is not numeric
        if type_class == h5t.FLOAT:
            self.type_code = "f4" if file_type.get_size() <= 4 else "f8"
        elif type_class == h5t.INTEGER:
            self.type_code = f"{'i' if file_type.get_sign() else 'u'}{file_type.get_size()}"


class Group:
    """An HDF5 group. Every method raises SurveyError if the file does not match its arguments."""

    def __init__(self, cache: FileCache, path: str, location: str = "/") -> None:
        self.path = path
        self.location = location
        self._cache = cache

    def _get_id(self) -> Any:
        return self._cache.open_group(self.path, self.location)

    @cached_property
    def names(self) -> dict[str, None]:
        """The group's members, as an ordered set in creation order."""
        with translate_errors(self.path):
            group_id, names = self._get_id(), list[bytes]()
            is_tracked = group_id.get_create_plist().get_link_creation_order()
            order = h5py.h5.INDEX_CRT_ORDER if is_tracked else h5py.h5.INDEX_NAME
            group_id.links.iterate(names.append, idx_type=order)
        return dict.fromkeys(name.decode(errors="replace") for name in names)

    def list_attributes(self) -> list[str]:
        with translate_errors(self.path):
            return [decode_text(name) for name in h5py.Group(self._get_id()).attrs]

    def read_attribute(self, attribute: str, dataset_name: str | None = None) -> str:
        """Returns an attribute of the group or of one of its datasets; empty if it is absent."""
        with translate_errors(self.path):
            owner = self._get_id() if dataset_name is None else self._open(dataset_name).id
            values = _read_attribute(owner, attribute)
        return " ".join(map(decode_text, values.ravel().tolist()))

    def open_group(self, name: str) -> "Group":
        with translate_errors(self.path):
            self._check_hard_link(self._get_id(), name)
        return Group(self._cache, self.path, f"{self.location.rstrip('/')}/{name}")

    def get_shape(self, name: str) -> tuple[int, ...]:
        return self._open(name).shape

    def is_text(self, name: str) -> bool:
        return self._open(name).is_text

    def has_flags(self, name: str) -> bool:
        """Whether the dataset holds an enumeration, in the CF convention."""
        dataset = self._open(name)
        try:
            return bool(h5a.exists(dataset.id, b"flag_meanings"))
        except _H5PY_ERRORS as error:
            raise _convert_error(self.path, error) from error

    def read_numbers(self, name: str, shape: Shape, rows: slice | None = None) -> Array:
        """Returns a numeric dataset of `shape`, or the `rows` of its first axis."""
        try:
            dataset = self._open_validated(name, shape)
            if not dataset.type_code:
                raise self.make_error(name, "does not hold numbers")
            dtype, memory_type = _MEMORY_TYPES[dataset.type_code]
            if rows is not None:
                return np.asarray(h5py.Dataset(dataset.id)[rows], dtype)
            values = np.empty(dataset.shape, dtype)
            dataset.id.read(h5s.ALL, h5s.ALL, values, memory_type)
            return values
        except _H5PY_ERRORS as error:
            raise _convert_error(self.path, error) from error

    def read_strings(self, name: str, shape: Shape = (None,)) -> Array:
        with translate_errors(self.path):
            dataset = self._open_validated(name, shape)
            if not dataset.is_text:
                raise self.make_error(name, "does not hold text")
            encoded = np.zeros(dataset.shape, dataset.id.dtype)
            dataset.id.read(h5s.ALL, h5s.ALL, encoded)
            strings = [value.decode(errors="replace") for value in encoded.ravel().tolist()]
        return np.array(strings, object).reshape(dataset.shape)

    def read_indices(self, name: str, shape: Shape, count: int, minimum: int = 0) -> Array:
        """Returns a dataset of integers from `minimum` to `count` - 1."""
        values = self.read_numbers(name, shape)
        if values.dtype.kind == "f" or (
            values.size and not minimum <= int(values.min()) <= int(values.max()) < count
        ):
            raise self.make_error(name, f"must hold integers from {minimum} to {count - 1}")
        return values

    def read_flags(self, name: str, shape: Shape) -> tuple[Array, list[str]]:
        """Returns codes and the names that they index. The last name is "", for unknown values."""
        values = self.read_numbers(name, shape)
        with translate_errors(self.path):
            dataset_id = self._open(name).id
            meanings = " ".join(map(decode_text, _read_attribute(dataset_id, "flag_meanings").flat))
            names = meanings.split()[:254]
            # Within a file, an enumeration has the same values in every dataset.
            if meanings not in self._cache.flag_values:
                stored = _read_attribute(dataset_id, "flag_values").ravel()
                self._cache.flag_values[meanings] = stored[: len(names)]
            flag_values = self._cache.flag_values[meanings]
            if not len(flag_values):
                raise self.make_error(name, "lacks the attribute flag_values or flag_meanings")
            order = flag_values.argsort()
            codes = order[flag_values[order].searchsorted(values).clip(max=len(order) - 1)]
            codes[flag_values[codes] != values] = len(names)
        return codes.astype(np.uint8), [*names, ""]

    def read_column(self, name: str, shape: Shape) -> Array:
        """Returns a dataset of any type, with enumeration values replaced by their names."""
        if self.has_flags(name):
            codes, names = self.read_flags(name, shape)
            return np.array(names, dtype=object)[codes]
        return (self.read_strings if self.is_text(name) else self.read_numbers)(name, shape)

    def read_raw(self, name: str) -> tuple[Array, dict[str, Any]]:
        """Returns a dataset as it is stored, and its unit and enumeration attributes."""
        read = self.read_strings if self.is_text(name) else self.read_numbers
        values = read(name, self.get_shape(name) or (None,))
        with translate_errors(self.path):
            attributes = h5py.Dataset(self._open(name).id).attrs
            keys = ("units", "flag_values", "flag_meanings")
            return values, {key: attributes[key] for key in keys if key in attributes}

    def make_error(self, name: str, problem: str) -> SurveyError:
        return SurveyError(f"{self.path}: {self.location.rstrip('/')}/{name} {problem}")

    def _check_hard_link(self, group_id: Any, name: str) -> None:
        # An external link could copy another file's contents into a page that is then shared.
        try:
            link_type = group_id.links.get_info(name.encode()).type
        except (KeyError, RuntimeError):
            link_type = None
        if link_type != h5l.TYPE_HARD:
            raise self.make_error(name, "is missing, or is a link")

    def _open(self, name: str) -> _Dataset:
        last_group, last_name, last_dataset = self._cache.last_dataset
        if last_group is self and last_name == name:
            return last_dataset  # type: ignore[no-any-return]
        try:
            group_id = self._get_id()
            self._check_hard_link(group_id, name)
            dataset = _Dataset(h5d.open(group_id, name.encode()))
        except _H5PY_ERRORS as error:
            raise _convert_error(self.path, error) from error
        self._cache.last_dataset = (self, name, dataset)
        return dataset

    def _open_validated(self, name: str, shape: Shape) -> _Dataset:
        dataset = self._open(name)
        actual = dataset.shape
        if actual != shape and (
            len(actual) != len(shape)
            or any(length not in (None, actual[axis]) for axis, length in enumerate(shape))
        ):
            expected = ", ".join("any" if length is None else str(length) for length in shape)
            raise self.make_error(name, f"has the shape {list(actual)}, not [{expected}]")
        byte_count = int(dataset.type_code[1:]) if dataset.type_code else dataset.id.dtype.itemsize
        for length in actual:
            byte_count *= length
        if max(actual) > MAX_AXIS_LENGTH or byte_count > MAX_DATASET_BYTES:
            raise self.make_error(name, f"exceeds the limit of {MAX_AXIS_LENGTH:,} rows or 4 GiB")
        properties = dataset.id.get_create_plist()
        layout = properties.get_layout()
        if layout == h5d.VIRTUAL or (layout == h5d.CONTIGUOUS and properties.get_external_count()):
            raise self.make_error(name, "stores its data in another file")
        return dataset


def _read_attribute(owner_id: Any, name: str) -> Array:
    """Returns an empty array if the attribute is absent or has no value."""
    if not h5a.exists(owner_id, name.encode()):
        return np.empty(0)
    attribute = h5a.open(owner_id, name.encode())
    shape = attribute.shape
    if shape is None:
        return np.empty(0)
    values = np.zeros(shape, attribute.dtype)
    attribute.read(values)
    return values
