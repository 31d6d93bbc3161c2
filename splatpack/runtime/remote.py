"""Byte ranges of a file behind an fsspec URL."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from splatpack.errors import FormatError, SplatpackError
from splatpack.runtime.locations import file_system, is_web


class RemoteFile:
    """`size` is None when the server does not tell it; the file can then only be downloaded whole."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._system, self._path = file_system(url)
        self._ranges_work = not is_web(url)
        with self._errors():
            self.size: int | None = self._system.info(self._path).get("size")

    def read(self, offset: int, length: int) -> bytes | None:
        """The bytes of a range, or None if the server ignores ranges."""
        with self._errors():
            if self._ranges_work:
                return self._system.cat_file(self._path, start=offset, end=offset + length)
            # Unlike `cat_file`, a file checks the server's answer before it takes in the body.
            with self._system.open(self._path, cache_type="none", size=self.size) as file:
                try:
                    file.seek(offset)
                    data = file.read(length)
                except ValueError:
                    return None
            self._ranges_work = offset > 0
            return data

    def download(self, target: IO[bytes]) -> None:
        with (
            self._errors(),
            self._system.open(self._path, block_size=0 if is_web(self._url) else None) as file,
        ):
            shutil.copyfileobj(file, target, 1 << 22)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Each fsspec backend raises its own client's exceptions, with no common root."""
        try:
            yield
        except (SplatpackError, MemoryError):
            raise
        except Exception as error:
            cause = error.__cause__ or error
            if hasattr(cause, "status"):
                text = f"the server answered {cause.status} {getattr(cause, 'message', '')}".strip()
            elif isinstance(cause, FileNotFoundError):
                text = "no such file"
            else:
                text = f"cannot be read: {str(cause) or type(cause).__name__}"
            raise FormatError(f"{self._url}: {text}") from error
