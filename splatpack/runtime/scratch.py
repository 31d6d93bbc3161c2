"""Where temporary data goes: the folder asked for, else beside the output, else the system's.

The output's disk comes first because the system's folder is often small, or is itself memory.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from splatpack.errors import OptionError, OutputError
from splatpack.runtime.locations import is_url
from splatpack.runtime.resources import current

_beside: ContextVar[str | None] = ContextVar("beside", default=None)


@contextmanager
def scratch_beside(file: Path | None) -> Iterator[None]:
    """Make the folder of `file` the default for the calls inside."""
    outer = _beside.get()
    _beside.set(str(file.parent) if file else outer)
    try:
        yield
    finally:
        _beside.set(outer)


def scratch_folder() -> str:
    """The absolute path of an existing folder for temporary data."""
    import tempfile

    folder = current().scratch or _beside.get() or tempfile.gettempdir()
    if is_url(folder):
        raise OptionError(f"{folder}: the scratch folder must be a path; mount shared storage to use it")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise scratch_error(folder, error) from error
    return os.path.abspath(folder)


def scratch_file() -> IO[bytes]:
    """An empty file with no name, which the system removes when it is closed or the process dies."""
    import tempfile

    folder = scratch_folder()
    try:
        return tempfile.TemporaryFile(prefix=".splatpack-", dir=folder)
    except OSError as error:
        raise scratch_error(folder, error) from error


def scratch_error(folder: str, error: OSError) -> OutputError:
    cause = error.strerror or error
    return OutputError(f"{folder}: cannot hold temporary data: {cause}; choose a folder with --scratch")


def short_name(name: str) -> str:
    """A stand-in for a file name that leaves room for a prefix and an ending."""
    encoded = os.fsencode(name)
    return name if len(encoded) < 200 else f"{name[:40]}-{zlib.crc32(encoded):08x}"


def try_lock(file: IO[bytes]) -> bool:
    """Claim a file until it is closed or the process dies. False if it is claimed already."""
    if os.name != "posix":
        return True  # Windows itself refuses to remove a file that is open.
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Some network file systems have no locks; work goes on without one.
        return not isinstance(error, BlockingIOError)
    return True
