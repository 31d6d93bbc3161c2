"""The rows of a CSV as people save it: any common delimiter and line end, titles, quotes, blank lines."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator

import numpy as np

from splatpack.errors import FormatError
from splatpack.formats.columns import canonical_name, is_reserved
from splatpack.formats.csv import numbers
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.text import checked_name
from splatpack.runtime.threads import imap
from splatpack.scene import NORMALS

MAX_COLUMNS = 1024
MAX_LINE_BYTES = 1 << 15

_HEAD_BYTES = 1 << 18
_SCAN_BYTES = 1 << 20
_STEP = 1 << 11
"""The offset of every so many rows is kept. It divides the rows of a block."""
_LINE = re.compile(rb"[^\r\n]+")
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity|nan)|", re.IGNORECASE | re.ASCII)


class CsvRows:
    """Call it with a first row, a multiple of 2,048, and a count, for a structured array."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        head = file.head(_HEAD_BYTES)
        lines = _LINE.finditer(head)
        self._names, self._delimiter, start = self._find_header(lines)
        sample = [self._cells(line[0], self._delimiter) for line in lines if line.end() < _HEAD_BYTES]
        self.notes: list[str] = []
        self._plan_columns([cells for cells in sample if cells and not cells[0].startswith("#")])
        self.count, self._offsets = self._index(start)

    def _cells(self, line: bytes, delimiter: str) -> list[str]:
        text = line[:MAX_LINE_BYTES].decode("utf-8-sig", "surrogateescape")
        return [
            cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        ]

    def _find_header(self, lines: Iterator[re.Match[bytes]]) -> tuple[list[str], str, int]:
        for _, line in zip(range(256), lines, strict=False):
            for delimiter in ",;\t| ":
                # NumPy starts the line with "# ", and CloudCompare with "//".
                cells = self._cells(re.sub(rb"^(\xef\xbb\xbf)?[#/]+ *", b"", line[0]), delimiter)
                names = [_column_name(cell) for cell in cells]
                if {"x", "y", "z"} <= set(names):
                    if len(names) > MAX_COLUMNS or len(line[0]) > MAX_LINE_BYTES:
                        raise self._file.error(
                            f"has over {MAX_COLUMNS} columns, or a header too long to be one"
                        )
                    return names, delimiter, line.end()
        raise self._file.error("has no header line that names its columns: x, y, z, scale_0, rot_0 and so on")

    def _plan_columns(self, sample: list[list[str]]) -> None:
        """Choose the decimal mark, and the type and place of each column that holds numbers."""
        kinds, marks = [], set()
        for column, name in enumerate(self._names):
            cells = [row[column] for row in sample[:256] if column < len(row)]
            if is_reserved(name):
                kinds.append(numbers.DOUBLE if name in ("x", "y", "z") else numbers.SINGLE)
                marks |= set("".join(cell for cell in cells if _NUMBER.fullmatch(cell)))
            elif name and all(map(_NUMBER.fullmatch, cells)) and (any(cells) or not cells):
                single = name in (*NORMALS, "filter_3D", "red", "green", "blue")
                checked_name(self._file, name)
                kinds.append(numbers.OPTIONAL | (numbers.SINGLE if single else numbers.DOUBLE))
            else:
                kinds.append(numbers.SKIP)
                self.notes += [f"Left out the column {name!r}, which does not hold numbers."] * bool(name)
        self._point = "," if "," in marks and "." not in marks else "."
        self._kinds, self._places = np.array(kinds, np.uint8), np.zeros(len(kinds), np.uint32)
        fields, size = {}, 0
        for kind, width in ((numbers.DOUBLE, 8), (numbers.SINGLE, 4)):
            for column in np.flatnonzero(self._kinds & kind).tolist():
                if (name := self._names[column]) in fields:
                    raise self._file.error(f"has the column {name} twice")
                fields[name], self._places[column] = (f"f{width}", size), size // width
                size += width
        names = [name for name, kind in zip(self._names, kinds, strict=True) if kind]
        formats, offsets = zip(*map(fields.__getitem__, names), strict=True)
        self._row = np.dtype(
            {"names": names, "formats": formats, "offsets": offsets, "itemsize": size + size % 8}
        )

    def _text(self, start: int, stop: int) -> np.ndarray:
        """Bytes of the file, then the line feed that the kernels stop at."""
        text = np.empty(min(stop, self._file.size) - start + 1, np.uint8)
        self._file.read_into(start, text[:-1])
        text[-1] = 10
        return text

    def _index(self, first: int) -> tuple[int, list[int]]:
        """The number of rows after offset `first`, and where every `_STEP`th begins."""

        def scan(start: int) -> np.ndarray:
            text = self._text(start, start + _SCAN_BYTES + MAX_LINE_BYTES)
            own = text[: min(_SCAN_BYTES, len(text) - 1)]
            controls = np.flatnonzero(own <= 13)
            starts = controls[(own[controls] == 10) | (own[controls] == 13)] + 1
            rows = np.empty(len(starts), np.bool_)
            numbers.mark_rows(text, starts, ord(self._delimiter), rows)
            return starts[rows] + start

        count, offsets = 0, []
        for starts in imap(scan, range(first, self._file.size, _SCAN_BYTES)):
            offsets += starts[-count % _STEP :: _STEP].tolist()
            count += len(starts)
        if count * np.count_nonzero(self._kinds) > self._file.size + (1 << 20):
            raise self._file.error(f"has lines far too short for its {len(self._names)} columns")
        return count, [*offsets, self._file.size]

    def __call__(self, start: int, count: int) -> np.ndarray:
        table = np.empty((count, self._row.itemsize), np.uint8)
        for done in range(0, count, _STEP):
            begin, end = (self._offsets[(start + done) // _STEP + n] for n in (0, 1))
            if end - begin > _STEP * MAX_LINE_BYTES:
                raise self._file.error(f"has lines of more than {MAX_LINE_BYTES:,} bytes")
            text, rows = self._text(begin, end), table[done : done + _STEP]
            marks = ord(self._delimiter), ord(self._point)
            views = rows.view(np.float32), rows.view(np.float64)
            fault, column, at = numbers.parse_rows(text, *marks, self._kinds, self._places, *views)
            if fault:
                raise self._explain(fault, column, begin + at, text[at : at + 256].tobytes())
        return table.view(self._row)[:, 0]

    def _explain(self, fault: int, column: int, offset: int, rest: bytes) -> FormatError:
        ends = [0, 0]
        for start in range(0, min(offset, self._file.size), _SCAN_BYTES):
            text = self._text(start, min(start + _SCAN_BYTES, offset))[:-1]
            ends = [
                total + int(np.count_nonzero(text == end)) for total, end in zip(ends, (10, 13), strict=True)
            ]
        line = f"line {1 + (ends[0] or ends[1]):,}"
        if fault != numbers.BAD_CELL:
            found = column if fault == numbers.SHORT_ROW else "more" if fault == numbers.LONG_ROW else "no"
            return self._file.error(
                f"{line} has {found} cells, but the header names {len(self._names)} columns"
            )
        cell = next(iter(self._cells(re.split(rb"[\r\n]", rest)[0], self._delimiter)), "")
        if not cell:
            return self._file.error(f"{line} has nothing under {self._names[column]}; write NaN for no value")
        return self._file.error(
            f"{line} has {cell[:40]!r} under {self._names[column]}, not a number like -1234{self._point}5"
        )


def _column_name(cell: str) -> str:
    """A standard column may be written as words, such as "Scale 0"."""
    joined = re.sub(r"[ -]+", "_", cell)
    return canonical_name(joined if is_reserved(joined) else cell)
