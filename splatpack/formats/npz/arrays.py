"""The arrays in a NumPy `.npz` archive, read by rows. Nothing is ever unpickled."""

from __future__ import annotations

import math
import shutil
import struct
import tokenize
import zipfile
from contextlib import ExitStack

import numpy as np

from splatpack.errors import LimitError
from splatpack.formats.documents import archive_errors
from splatpack.runtime import deflate
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.resources import working_memory
from splatpack.runtime.scratch import scratch_file
from splatpack.runtime.threads import split_rows

_LOCAL_HEADER = struct.Struct("<26xHH")
_CHUNK = 1 << 20


class StoredArray:
    """Until `verify` has run, rows are found by reading from the member's start."""

    def __init__(self, file: InputFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self._file, self._archive, self.member = file, archive, member
        self._data: tuple[InputFile, int] | None = None
        self._whole: np.ndarray | None = None
        with archive_errors(file), archive.open(member) as stream:
            try:
                major, _ = np.lib.format.read_magic(stream)
                read = (
                    np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
                )
                self.shape, self._fortran, self.dtype = read(stream)
            except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
                raise file.error(
                    f"{member.filename!r} is not a NumPy array: its header is damaged"
                ) from error
            self._start = stream.tell()
        self.size = math.prod(self.shape) * self.dtype.itemsize
        if not self.dtype.hasobject and (
            min(self.shape, default=0) < 0 or self._start + self.size > member.file_size
        ):
            raise file.error(f"{member.filename!r} is too short for its shape {self.shape}")

    def verify(self, files: ExitStack) -> None:
        """Check the checksum, and inflate a compressed array to a scratch file that `files` will close."""
        if self.member.compress_type != zipfile.ZIP_STORED:
            with archive_errors(self._file), self._archive.open(self.member) as stream:
                copy = files.enter_context(scratch_file())
                shutil.copyfileobj(stream, copy, _CHUNK)
                copy.flush()
            self._data = InputFile(copy), 0
            return
        lengths = _LOCAL_HEADER.unpack(self._file.read(self.member.header_offset, _LOCAL_HEADER.size))
        first = self.member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        self._file.require(first, self.member.file_size)

        def check(start: int, stop: int) -> tuple[int, int]:
            return deflate.zlib.crc32(self._file.array(first + start, stop - start).data), stop - start

        checksum = 0
        for piece in split_rows(check, self.member.file_size, _CHUNK):
            checksum = deflate.zlib.crc32_combine(checksum, *piece)
        if checksum != self.member.CRC:
            raise self._file.error(f"{self.member.filename!r} is damaged: its checksum does not match")
        self._data = self._file, first

    def read_into(self, start: int, out: np.ndarray) -> None:
        """Rows from `start`, into a contiguous array whose rows have as many values."""
        if self._data and self.dtype == out.dtype and not self._fortran:
            self._data[0].read_into(self._data[1] + self._start + start * out[:1].nbytes, out.reshape(-1))
        else:
            out[...] = self.rows(start, len(out)).reshape(out.shape)

    def whole(self) -> np.ndarray:
        if self._whole is None:
            if self.size > working_memory() // 4:
                raise LimitError(
                    f"{self._file.name}: {self.member.filename} must be read whole; raise --memory"
                )
            self._whole = self._items(0, self.size).reshape(self.shape, order="F" if self._fortran else "C")
        return self._whole

    def rows(self, start: int, count: int) -> np.ndarray:
        if self._fortran:
            return self.whole()[start : start + count]
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        return self._items(start * size, count * size).reshape(count, *self.shape[1:])

    def _items(self, offset: int, length: int) -> np.ndarray:
        if self._data:
            return self._data[0].array(self._data[1] + self._start + offset, length).view(self.dtype)
        with archive_errors(self._file), self._archive.open(self.member) as stream:
            data = stream.read(self._start + offset + length)
            return np.frombuffer(data, self.dtype, length // self.dtype.itemsize, self._start + offset)
