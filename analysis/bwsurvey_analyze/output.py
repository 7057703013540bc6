"""Opens a command's output: a file that is replaced atomically, or standard output."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import SurveyError


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """None is standard output. On an exception, an existing file at `path` is left unchanged."""
    try:
        if path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        target = path.resolve()
        temporary = target.with_name(f".{target.name}.{os.getpid()}.partial")
        with temporary.open("xb") as stream:
            try:
                if target.exists():
                    temporary.chmod(target.stat().st_mode & 0o777)
                yield stream
                stream.flush()
                temporary.replace(target)
            finally:
                temporary.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        name = path or "standard output"
        raise SurveyError(f"cannot write {name}: {error.strerror or error}") from error


def print_message(message: str) -> None:
    """Prints one line on standard error, with control characters replaced by spaces."""
    printable = "".join(character if character.isprintable() else " " for character in message)
    print(f"bwsurvey-analyze: {printable}", file=sys.stderr)
