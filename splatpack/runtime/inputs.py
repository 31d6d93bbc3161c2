"""Random access to the bytes of a path, a URL, a binary file object or `bytes`."""

from __future__ import annotations

import errno
import io
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from splatpack.errors import FormatError, SplatpackError
from splatpack.runtime import locations
from splatpack.runtime.locations import Location, is_url
from splatpack.runtime.remote import CHANGED, StoreFile, WebFile, location_exists
from splatpack.runtime.scratch import scratch_error, scratch_file, scratch_folder

Fill = Callable[[IO[bytes]], None]


class InputFile:
    """Bytes to read by range, from any thread. Every read is whole, or raises `FormatError`.

    So does a read after the file was rewritten, which keeps two versions from being mixed. What cannot be
    read by range (a pipe, a server that ignores `Range`) is copied to scratch space first.
    """

    def __init__(self, location: Location) -> None:
        self.path = locations.location_path(location)
        """The path or URL; None for a file object or bytes."""
        self.name = locations.location_name(location)
        self.size = 0
        self.stamp: tuple[Any, ...] | None = None
        """JSON values that change whenever the content does; None if there is no telling."""
        self._lock = threading.Lock()
        self._owned = ExitStack()
        self._remote: StoreFile | WebFile | None = None
        self._pending: Fill | None = None
        """Makes the copy in scratch space, if a read turns out to need one."""
        self._status: os.stat_result | None = None
        self._head = b""
        try:
            self._open(location)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and not isinstance(error, SplatpackError):
                raise self.error(error.strerror or str(error)) from error
            raise
        self.family = {self.name: self.size}
        """The size of this file and of each one opened through `sibling` so far, by name."""
        self.stamps: dict[str, tuple[Any, ...] | None] = {self.name: self.stamp}
        """The stamps of the same files."""

    def _open(self, location: Any) -> None:
        if self.path is not None and is_url(self.path):
            remote = WebFile(self.path) if locations.is_web(self.path) else StoreFile(self.path)
            self.stamp = remote.stamp
            if remote.size:
                self._remote, self._pending = remote, remote.download
                self.size, self._head = remote.size, remote.head
            else:
                self._use_copy(remote.download)
            return
        if isinstance(location, locations.IN_MEMORY):
            location = io.BytesIO(location)
        file = location if self.path is None else self._owned.enter_context(open(self.path, "rb", 0))  # noqa: SIM115
        if isinstance(file, io.TextIOBase) or not hasattr(file, "read") or getattr(file, "closed", False):
            raise self.error("is not a path, a URL, bytes or an open binary file")
        if hasattr(file, "readinto") and hasattr(file, "seekable") and file.seekable():
            self._use(file)
        else:
            self._use_copy(lambda copy: shutil.copyfileobj(file, copy, 1 << 22))

    def _use(self, file: Any) -> None:
        self._file, self.size = file, file.seek(0, io.SEEK_END)
        on_disk = isinstance(getattr(file, "raw", file), io.FileIO)
        self._descriptor = file.fileno if on_disk and hasattr(os, "preadv") else None
        if on_disk and not file.writable():  # What is open for writing is its owner's to change.
            self._status = status = os.fstat(file.fileno())
            self.stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _use_copy(self, fill: Fill) -> None:
        copy = self._owned.enter_context(scratch_file())
        try:
            fill(copy)
            copy.flush()
        except OSError as error:
            raise error if error.errno != errno.ENOSPC else scratch_error(scratch_folder(), error) from None
        self._use(copy)
        self._remote = self._pending = None

    def _check_unchanged(self, was: os.stat_result) -> None:
        """A copier may put the old modification time back, which the status change time then shows.

        That also moves when the file is linked, deleted, replaced or made read-only, with its bytes intact.
        """
        now = os.fstat(self._file.fileno())
        touched = now.st_ctime_ns != was.st_ctime_ns and (now.st_nlink, now.st_mode) == (
            was.st_nlink,
            was.st_mode,
        )
        if touched or (now.st_size, now.st_mtime_ns) != (was.st_size, was.st_mtime_ns):
            raise self.error(CHANGED)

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
            try:
                done = self._read_some(offset, view)
            except SplatpackError:
                raise
            except OSError as error:
                raise self.error(error.strerror or str(error)) from error
            if not done:
                raise self.error("became shorter while it was being read")
            view, offset = view[done:], offset + done
        if self._status:
            self._check_unchanged(self._status)

    def _read_some(self, offset: int, view: memoryview) -> int:
        if offset + len(view) <= len(self._head):
            view[:] = self._head[offset : offset + len(view)]
            return len(view)
        if (remote := self._remote) and (data := remote.read(offset, len(view))) and len(data) <= len(view):
            view[: len(data)] = data
            return len(data)
        if self._pending:
            with self._lock:
                if self._pending is not None:
                    self._use_copy(self._pending)
        if self._descriptor:
            return os.preadv(self._descriptor(), [view], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(view)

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
        if len(self._head) < min(length, self.size):
            self._head = self.read(0, min(length, self.size))
        return self._head[:length]

    def stream(self, offset: int = 0, length: int | None = None) -> IO[bytes]:
        """A seekable file object over a range, with a position of its own, for libraries that want one."""
        window = _Window(self, offset, self.size - offset if length is None else length)
        return io.BufferedReader(window, 1 << 16 if self._remote else io.DEFAULT_BUFFER_SIZE)

    def sibling(self, relative: str) -> InputFile:
        """Open a file that this one names. Refuses URLs, and paths that leave this file's folder."""
        clean = inner_path(relative)
        if clean is None or ("::" in clean and is_url(self.name)):  # That would chain another URL.
            raise self.error(f"names {relative!r}, which is outside its folder")
        if re.search("[\ud800-\udfff]", clean):
            raise self.error(f"names {relative!r}, which is not valid text")
        return self._open_sibling(clean)

    def has_sibling(self, relative: str) -> bool:
        return self.path is not None and location_exists(locations.beside(self.path, relative))

    def _open_sibling(self, relative: str) -> InputFile:
        if self.path is None:
            raise self.error(f"needs {relative!r} beside it, and so must be given by its path")
        target = locations.beside(self.path, relative)
        if not is_url(target):
            # A download cache links every file into one store, so the index's own real folder counts too.
            homes = os.path.realpath(os.path.dirname(self.path)), os.path.dirname(os.path.realpath(self.path))
            if not os.path.realpath(target).startswith(tuple(os.path.join(home, "") for home in homes)):
                raise self.error(f"names {relative!r}, a link that leads outside its folder")
            if os.path.exists(target) and not os.path.isfile(target):
                raise self.error(f"names {relative!r}, which is not a regular file")
        opened = InputFile(target)
        if self.stamps.setdefault(opened.name, opened.stamp) != opened.stamp:
            opened.close()
            raise opened.error(CHANGED)
        self.family |= opened.family
        opened.family, opened.stamps = self.family, self.stamps
        return opened

    def close(self) -> None:
        self._owned.close()

    def __enter__(self) -> InputFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class DerivedFile(InputFile):
    """Bytes that `fill` makes of an outer file, in scratch space: at once, or given `size`, when read.

    Its `family` is the outer file's, since that is what takes room, and what an output must not replace.
    With `owns_outer`, closing either closes both.
    """

    def __init__(
        self, outer: InputFile, name: str, fill: Fill, size: int | None = None, owns_outer: bool = True
    ) -> None:
        super().__init__(b"")
        self.outer, self.name, self._pending = outer, name, fill
        self.stamp, self.family, self.stamps = outer.stamp, outer.family, outer.stamps
        if owns_outer:
            self._owned.enter_context(outer)
            outer._owned.enter_context(self)
        try:
            if size is None:
                self._use_copy(fill)
            else:
                self.size = size
        except BaseException:
            self.close()
            raise

    def has_sibling(self, relative: str) -> bool:
        return self.outer.has_sibling(relative)

    def _open_sibling(self, relative: str) -> InputFile:
        return self.outer.sibling(relative)


def inner_path(relative: str) -> str | None:
    """A name that an index gives, with forward slashes and no detours. None if it leaves the folder."""
    clean = posixpath.normpath(relative.replace("\\", "/"))
    # A colon can make a URL or a drive. Except on Windows, it may also be part of a name.
    is_rooted = re.search(":" if os.name == "nt" else r":/|^[a-zA-Z]:", clean)
    return None if is_rooted or "\0" in clean or clean.split("/")[0] in ("", "..", "~") else clean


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

    def readall(self) -> bytes:
        start, self._position = min(self._position, self._length), max(self._position, self._length)
        return self._file.read(self._offset + start, self._length - start)

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._length - self._position))
        if count:
            self._file.read_into(self._offset + self._position, memoryview(buffer)[:count])
        self._position += count
        return count
