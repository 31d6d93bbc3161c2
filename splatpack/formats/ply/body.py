"""Rows of one PLY element, binary or ASCII, reached by their number."""

from __future__ import annotations

import io
from collections.abc import Callable

import numpy as np

from splatpack.formats.ply.header import Element, PlyHeader
from splatpack.runtime.inputs import InputFile

ReadRows = Callable[[int, int], np.ndarray]

_MAX_LIST_ROWS = 1 << 20
"""Binary rows with lists must be stepped over one by one."""
_MAX_LINE_BYTES = 1 << 17


def row_reader(file: InputFile, header: PlyHeader, element: Element) -> ReadRows:
    """A function from first row and row count to a structured array. Refuses a file that is cut short."""
    if element.has_lists:
        raise file.error(f"has a list among its {element.name} columns, which splat files never do")
    if not element.properties:
        raise file.error(f"has no {element.name} columns")
    before = header.elements[: header.elements.index(element)]
    if header.encoding == "ascii":
        return _TextRows(file, header.size, sum(other.count for other in before if other.properties), element)
    offset, row = header.size, element.dtype
    for other in before:
        offset = _skip(file, offset, other)
    found = max(0, file.size - offset) // row.itemsize
    if found < element.count or offset > file.size:
        raise file.error(
            f"cut short: the header promises {element.count:,} {_rows(element)}, found {found:,}"
        )
    return lambda start, count: file.array(offset + start * row.itemsize, count * row.itemsize).view(row)


def _rows(element: Element) -> str:
    return "splats" if element.name == "vertex" else f"{element.name} rows"


def _skip(file: InputFile, offset: int, element: Element) -> int:
    if not element.has_lists:
        return offset + element.count * element.dtype.itemsize
    if element.count * len(element.properties) > _MAX_LIST_ROWS:
        raise file.error(f"has {element.count:,} {element.name} rows with lists before its splats: too many")
    stream = file.stream()
    for _ in range(element.count):
        for _, item, length in element.properties:
            if length is None:
                offset += item.itemsize
                continue
            file.require(offset, length.itemsize)
            stream.seek(offset)
            items = int(np.frombuffer(stream.read(length.itemsize), length)[0])
            if items < 0:
                raise file.error(f"has a list of negative length in its {element.name} element")
            offset += length.itemsize + items * item.itemsize
    return offset


class _TextRows:
    """ASCII rows. Lines are found as they are first needed, and remembered at the starts of blocks."""

    def __init__(self, file: InputFile, offset: int, skip: int, element: Element) -> None:
        self._file, self._element, self._skip = file, element, skip
        self._starts = {0: offset}
        if (skip + element.count * len(element.properties)) * 2 - 1 > file.size - offset:
            raise self._cut_short()

    def _cut_short(self) -> Exception:
        return self._file.error(
            f"cut short: the header promises {self._element.count:,} {_rows(self._element)}"
        )

    def __call__(self, start: int, count: int) -> np.ndarray:
        if not count:
            return np.empty(0, self._element.dtype)
        first = self._skip + start
        line = max(known for known in list(self._starts) if known <= first)
        stream, lines = self._file.stream(), []
        stream.seek(self._starts[line])
        while line < first + count:
            text = stream.readline(_MAX_LINE_BYTES)
            if not text:
                raise self._cut_short()
            if len(text) == _MAX_LINE_BYTES:
                raise self._file.error(f"has a line of more than {_MAX_LINE_BYTES:,} bytes")
            if not text.isspace():
                line += 1
                if line > first:
                    lines.append(text)
        self._starts[line] = stream.tell()
        try:
            return np.loadtxt(io.BytesIO(b"".join(lines)), self._element.dtype, comments=None, ndmin=1)
        except ValueError as error:
            cause = str(error).split(";")[0].rstrip(".")
            raise self._file.error(f"has a bad line among the rows from {start:,} on: {cause}") from None
