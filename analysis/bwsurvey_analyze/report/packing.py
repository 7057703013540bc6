"""Compresses the page's data into payloads that assets/data.js decodes on demand."""

import base64
import dataclasses
import json
import math
import zlib
from datetime import datetime
from typing import Any

import numpy as np

from ..reader import Array

_MIN_EXPONENT = -15
_SIGNIFICANT_DIGITS = 6
NO_SAMPLE = -32768


def pack_bytes(data: bytes, is_noise: bool = False) -> str:
    # Noise has no repeated strings, and searching for them dominates the compression time.
    compressor = zlib.compressobj(5, strategy=zlib.Z_RLE if is_noise else zlib.Z_DEFAULT_STRATEGY)
    return base64.b64encode(compressor.compress(data) + compressor.flush()).decode()


def _round_float(value: float) -> float | None:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None


def _convert_to_json_value(value: Any) -> Any:
    """Converts arrays to lists, dataclasses to objects and NaN to None, and rounds floats."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float | np.floating):
        return _round_float(float(value))
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and value.ndim == 1:
            return list(map(_round_float, value.tolist()))
        return (
            value.tolist() if value.dtype.kind in "iub" else _convert_to_json_value(value.tolist())
        )
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {
            key: _convert_to_json_value(item) for key, item in value.items() if item is not None
        }
    return [_convert_to_json_value(item) for item in value]


def pack_json(value: Any) -> str:
    return pack_bytes(json.dumps(_convert_to_json_value(value), separators=(",", ":")).encode())


def pack_integers(values: Array, is_noise: bool = False) -> str:
    """Applies zigzag encoding and a byte shuffle, so that small values give runs of zeros."""
    width = values.dtype.itemsize
    zigzag = ((values << 1) ^ (values >> (8 * width - 1))).astype(f"<i{width}").ravel()
    return pack_bytes(zigzag.view(np.uint8).reshape(-1, width).T.tobytes(), is_noise)


def encode_four_digits(values: Array) -> Array:
    """Returns each value's rank among the decimals of four digits. 0 encodes NaN, and 1 zero."""
    is_finite = np.isfinite(values)
    is_encodable = is_finite & (values >= 10.0**_MIN_EXPONENT)
    positive = np.where(is_encodable, values, 1).astype(float)
    exponents = np.floor(np.log10(positive))
    codes = (exponents - _MIN_EXPONENT) * 9000 + np.rint(positive * 10 ** (3 - exponents))
    return np.where(is_encodable, codes, is_finite).astype(np.int32)


def quantise_samples(samples: Array, medians: Array, log_step: float) -> Array:
    """Returns log(sample / median) in multiples of `log_step`, or NO_SAMPLE."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        steps = np.rint(np.log(samples / medians[..., None]) / log_step).clip(-32767, 32767)
    return np.where(np.isnan(steps), NO_SAMPLE, steps).astype(np.int16)
