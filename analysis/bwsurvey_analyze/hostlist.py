"""Slurm host lists, such as rack[1-2]n[01-04,07]."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby, product

from .errors import SurveyError

MAX_HOSTS = 1 << 20


def expand_hostlist(pattern: str) -> list[str]:
    """Returns the names of one host list entry. Raises SurveyError if it is malformed."""
    segments: list[list[str]] = []
    host_count = 1
    for index, segment in enumerate(re.split(r"\[([^][]*)]", pattern)):
        if index % 2 == 0 and not {"[", "]"} & set(segment):
            segments.append([segment])
            continue
        numbers: list[str] = []
        for item in segment.split(","):
            match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", item)
            if not match or int(match[2] or match[1]) < int(match[1]):
                raise SurveyError(f"{pattern!r} is not a valid host list, such as gpu[01-04,07]")
            first, last = int(match[1]), int(match[2] or match[1])
            if host_count * (len(numbers) + last - first + 1) > MAX_HOSTS:
                raise SurveyError(f"{pattern!r} exceeds the limit of {MAX_HOSTS:,} hosts")
            numbers += [str(number).zfill(len(match[1])) for number in range(first, last + 1)]
        host_count *= len(numbers)
        segments.append(numbers)
    return ["".join(combination) for combination in product(*segments)]


def compress_hostlist(names: Iterable[str]) -> str:
    """Returns a host list in which names that differ only in a trailing number are ranges."""
    suffixes_by_prefix = defaultdict(list)
    for name in set(names):
        prefix = name.rstrip("0123456789")
        suffixes_by_prefix[prefix, prefix != name].append(name[len(prefix) :])
    entries = []
    for (prefix, _), suffixes in sorted(suffixes_by_prefix.items()):
        if len(suffixes) == 1:
            entries.append(prefix + suffixes[0])
            continue
        ranges = []
        suffixes.sort(key=lambda suffix: (len(suffix), suffix))
        for _, run in groupby(
            enumerate(suffixes), lambda item: (len(item[1]), int(item[1]) - item[0])
        ):
            first, *others = (suffix for _, suffix in run)
            ranges.append(f"{first}-{others[-1]}" if others else first)
        entries.append(f"{prefix}[{','.join(ranges)}]")
    return ",".join(entries)


def abbreviate_hostlist(names: Iterable[str], max_length: int) -> str:
    """Returns a host list of as many names as fit in about `max_length`, and how many do not."""
    ordered = sorted(set(names))
    count = len(ordered)
    while count > 1 and len(compress_hostlist(ordered[:count])) > max_length:
        count = count * 7 // 8
    remainder = f" and {len(ordered) - count:,} more" if count < len(ordered) else ""
    return compress_hostlist(ordered[:count]) + remainder
