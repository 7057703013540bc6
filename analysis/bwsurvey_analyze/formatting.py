"""Formats numbers, sizes, durations, dates and names for display."""

import math

import numpy as np


def format_number(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return "unknown"
    decimals = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


def format_size(byte_count: float, digits: int = 4) -> str:
    """Uses decimal units for a round decimal number, and binary units otherwise."""
    is_decimal = byte_count % 1000 == 0 and (byte_count % 1024 != 0 or byte_count % 10**6 == 0)
    base, units = (1000, "kB MB GB TB") if is_decimal else (1024, "KiB MiB GiB TiB")
    value, unit = byte_count, "B"
    for larger_unit in units.split():
        if value >= base:
            value, unit = value / base, larger_unit
    return f"{float(f'{value:.{digits}g}'):g} {unit}"


def format_duration(seconds: float) -> str:
    for scale, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= scale:
            return f"{format_number(seconds / scale)} {unit}"
    return f"{format_number(seconds * 1e9)} ns"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_time(time: np.datetime64) -> str:
    return (
        "undated" if np.isnat(time) else f"{time.astype('datetime64[m]')} UTC".replace("T", " ", 1)
    )


def format_time_range(times: "np.typing.NDArray[np.datetime64]") -> str:
    first, last = format_time(np.fmin.reduce(times)), format_time(np.fmax.reduce(times))
    return first if first == last else f"{first} to {last}"


def truncate_text(text: str, max_length: int = 40) -> str:
    """Removes the middle, since a host's number may be at either end, and control characters."""
    text = "".join(character if character.isprintable() else " " for character in text)
    half = max_length // 2
    return text if len(text) <= max_length else f"{text[: half - 1]}…{text[-half:]}"
