"""Random access to the bytes of a path, a URL or a binary file object."""

from __future__ import annotations

import io
import os
import posixpath
import threading
from typing import IO, Any

import numpy as np

from splatpack.errors import FormatError

Location = str | os.PathLike[str] | IO[bytes]


class InputFile:
    """Bytes to read by range, from any thread. Every read is whole, or raises `FormatError`."""

    def __init__(self, location: Location) -> None:
        self._lock = threading.Lock()
        self._owned = isinstance(location, str | os.PathLike)
        self.path = os.fspath(location) if isinstance(location, str | os.PathLike) else None
        """The path or URL; None for a file object."""
        self.name = self.path or str(getattr(location, "name", "<file object>"))
        try:
            self._file: Any = open(self.path, "rb", 0) if self.path is not None else location  # noqa: SIM115
        except OSError as error:
            raise FormatError(f"{self.name}: {error.strerror}") from error
        self.size: int = self._file.seek(0, io.SEEK_END)

    def error(self, cause: str) -> FormatError:
        """The error to raise for a fault in this file."""
        return FormatError(f"{self.name}: {cause}")

    def require(self, offset: int, length: int) -> None:
        """Refuse a range that lies outside the file."""
        if offset < 0 or length < 0 or offset + length > self.size:
            raise self.error(f"cut short: needs {offset + length:,} bytes, has {self.size:,}")

    def read_into(self, offset: int, buffer: Any) -> None:
        """Fill a writable, contiguous buffer from `offset`."""
        view = memoryview(np.frombuffer(buffer, np.uint8).data)
        self.require(offset, len(view))
        while len(view):
            if self._owned and hasattr(os, "preadv"):
                done = os.preadv(self._file.fileno(), [view], offset)
            else:
                with self._lock:
                    self._file.seek(offset)
                    done = self._file.readinto(view)
            if not done:
                raise self.error("became shorter while it was being read")
            view, offset = view[done:], offset + done

    def array(self, offset: int, count: int, dtype: Any = np.uint8) -> np.ndarray:
        """`count` items as a new, writable array. The range is checked before anything is allocated."""
        self.require(offset, count * np.dtype(dtype).itemsize)
        array = np.empty(count, dtype)
        self.read_into(offset, array)
        return array

    def read(self, offset: int, length: int) -> bytes:
        return self.array(offset, length).tobytes()

    def head(self, length: int) -> bytes:
        """The first `length` bytes, or the whole file if it is shorter."""
        return self.read(0, min(length, self.size))

    def stream(self, offset: int = 0, length: int | None = None) -> IO[bytes]:
        """A seekable file object over a range, with a position of its own, for libraries that want one."""
        return io.BufferedReader(_Window(self, offset, self.size - offset if length is None else length))

    def sibling(self, relative: str) -> InputFile:
        """Open a file that this one names. Refuses URLs, and paths that leave this file's folder."""
        clean = posixpath.normpath(relative.replace("\\", "/"))
        if ":" in clean or "\0" in clean or clean.split("/")[0] in ("", ".."):
            raise self.error(f"names {relative!r}, which is outside its folder")
        if self.path is None:
            raise self.error(f"needs {relative!r} beside it; pass its path, not a file object")
        return InputFile(os.path.join(os.path.dirname(self.path), clean))

    def close(self) -> None:
        if self._owned:
            self._file.close()

    def __enter__(self) -> InputFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Window(io.RawIOBase):
    def __init__(self, file: InputFile, offset: int, length: int) -> None:
        file.require(offset, length)
        self._file, self._offset, self._length, self._position = file, offset, length, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._length)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._length - self._position))
        if count:
            self._file.read_into(self._offset + self._position, memoryview(buffer)[:count])
        self._position += count
        return count
