"""Progress on standard error: one updating line on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Sequence[T], label: str) -> Iterator[T]: ...


def ignore_progress(items: Sequence[T], label: str) -> Iterator[T]:
    return iter(items)


class ConsoleProgress:
    """Prints nothing during the first second on a terminal, or the first three in a log."""

    def __init__(self) -> None:
        self.is_terminal = sys.stderr.isatty()
        self.next_update = time.monotonic() + (1 if self.is_terminal else 3)

    def __call__(self, items: Sequence[T], label: str) -> Iterator[T]:
        for completed_count, item in enumerate(items):
            if time.monotonic() >= self.next_update:
                self.next_update = time.monotonic() + (0.1 if self.is_terminal else 3)
                line = f"{label}: {completed_count} of {len(items)}"
                sys.stderr.write(f"\r\033[K{line}" if self.is_terminal else f"{line}\n")
                sys.stderr.flush()
            yield item
        self._clear_line()

    def _clear_line(self) -> None:
        if self.is_terminal:
            sys.stderr.write("\r\033[K")
            sys.stderr.flush()

    def __enter__(self) -> "ConsoleProgress":
        return self

    def __exit__(self, *_: Any) -> None:
        self._clear_line()
