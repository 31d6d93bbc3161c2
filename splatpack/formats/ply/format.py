"""The trainer's PLY: read in every dialect, written in the one that every tool opens."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from splatpack.errors import FormatError
from splatpack.formats.base import WriteReport
from splatpack.formats.columns import (
    ColumnMap,
    as_table,
    attribute_columns,
    canonical_name,
    field_offsets,
    storable_name,
)
from splatpack.formats.ply.body import row_reader
from splatpack.formats.ply.header import (
    TYPE_NAMES,
    format_header,
    format_remarks,
    read_header,
)
from splatpack.formats.table import TableSource
from splatpack.runtime.allocation import reserve_disk
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.threads import imap
from splatpack.scene import EXACT_SUFFIX, NORMALS, Splats
from splatpack.source import Header, Source


def open_source(file: InputFile, *, activated: str | bool | None = None) -> Source:
    """Open a trainer or compressed PLY. `activated` is described in `TableSource`."""
    header = read_header(file)
    vertex = header.element("vertex")
    if header.element("codebook_centers"):
        raise file.error("is a reduced-3DGS model with codebooks; export a plain PLY from that trainer")
    if vertex is None:
        raise file.error("is a PLY without a vertex element, not Gaussian splats")
    names = {canonical_name(name) for name, _, _ in vertex.properties}
    if "packed_position" in names:
        from splatpack.formats.compressed_ply import format as compressed_ply

        return compressed_ply.open_source(file)
    if (faces := header.element("face")) and faces.count and "scale_0" not in names:
        raise file.error(f"is a mesh with {faces.count:,} faces, not Gaussian splats")
    others = [element.name for element in header.elements if element is not vertex and element.count]
    notes = [f"Skipped the PLY's other elements ({', '.join(others[:8])})."] if others else []
    text = header.encoding == "ascii"
    if text and not file.read(file.size - 1, 1).isspace():
        notes.append("The last line has no line end: if the file was cut there, its last value is short.")
    source = (TableSource if text else _BinaryPly)(
        file,
        "ply",
        vertex.count,
        row_reader(file, header, vertex),
        comments=header.comments,
        activated=activated,
        keep_doubles=True,
        details={"encoding": header.encoding},
        notes=tuple(notes),
    )
    if not Counter(header.remarks) <= Counter(format_remarks(meta := source.header.meta, absolute=True)):
        source.header = replace(source.header, meta=replace(meta, ply_lines=tuple(header.remarks)))
    return source


class _BinaryPly(TableSource):
    def sections(self) -> dict[str, int]:
        """Where the file's bytes go, as in `WriteReport.sections`."""
        return self._columns.sections(self.header.count, self.file.size)


def write(source: Source, output: Output) -> WriteReport:
    """Write every bit of every column, in the trainer's order, with normals and then any extra columns.

    Positions are doubles when the scene has an origin, and so is any column that was read from doubles.
    """
    header = source.header
    layout = _Layout(header)
    text = format_header(format_remarks(header.meta, absolute=True), [("vertex", header.count, layout.row)])
    size, lock = len(text) + header.count * layout.row.itemsize, threading.Lock()
    reserve_disk(output.file, size)
    output.file.write(text)

    def placed() -> Iterator[tuple[int, np.ndarray]]:
        offset = len(text)
        for rows in source.map(layout.pack):
            yield offset, rows
            offset += rows.nbytes

    # On the pool, because this thread may be busy decompressing the source.
    def put(block: tuple[int, np.ndarray]) -> int:
        offset, rows = block
        with lock:
            output.file.seek(offset)
            output.file.write(rows.view(np.uint8).data)
        return len(rows)

    with task("Writing PLY", header.count) as advance:
        for count in imap(put, placed(), ahead=2):
            advance(count)
    sections = ColumnMap(layout.row, FormatError).sections(header.count, size)
    return WriteReport(header.count, sections, layout.notes)


class _Layout:
    """The row that a scene is written as."""

    def __init__(self, header: Header) -> None:
        self._origin = dict(zip("xyz", header.meta.origin, strict=True)) if any(header.meta.origin) else {}
        self.columns = attribute_columns(header.sh_degree)
        self.notes: list[str] = []
        names = [name for group in self.columns.values() for name in group]
        self._wide = {name for name in names if name in self._origin or name + EXACT_SUFFIX in header.extras}
        types = {name: "<f8" if name in self._wide else "<f4" for name in [*names[:3], *NORMALS, *names[3:]]}
        self._extras: dict[str, str] = {}
        # Readers ignore case and CloudCompare's prefix, so "Red" would collide with "red".
        taken: set[str] = set()

        def is_taken(extra: str, name: str) -> bool:
            return (
                canonical_name(name) in taken
                or (canonical_name(name) in NORMALS and extra not in NORMALS)
                or (name != extra and (name in types or name in header.extras))
            )

        for extra, dtype in header.extras.items():
            if extra.endswith(EXACT_SUFFIX) and extra.removesuffix(EXACT_SUFFIX) in self._wide:
                continue
            name = storable_name(extra, r"[\s\x00-\x1f]+|end_header", partial(is_taken, extra), self.notes)
            taken.add(canonical_name(name))
            code = {"b1": "u1", "f2": "f4"}.get(dtype.str[1:], dtype.str[1:])
            if code not in TYPE_NAMES:
                code = "f8"
                self.notes.append(f"PLY has no {dtype.name}: {name} is stored as doubles, exact up to 2^53.")
            types[name], self._extras[extra] = f"<{code}", name
        self.row = np.dtype(list(types.items()))
        if self._wide:
            self.notes.append("Wrote doubles to keep every digit; some viewers read only floats.")

    def pack(self, block: Splats) -> np.ndarray:
        rows = np.empty(len(block) * self.row.itemsize, np.uint8).view(self.row)
        offsets = field_offsets(self.row)
        for attribute, names in self.columns.items():
            table = as_table(block, attribute)
            if self._wide.intersection(names):
                for name, column in zip(names, table.T, strict=True):
                    rows[name] = self._widen(block, name, column) if name in self._wide else column
            elif names:
                run = f"V{4 * len(names)}"
                rows.getfield(run, offsets[names[0]])[...] = table.view(run)[:, 0]
        for name in NORMALS:
            if name not in self._extras:
                rows[name] = 0
        for extra, name in self._extras.items():
            rows[name] = block.extras[extra]
        return rows

    def _widen(self, block: Splats, name: str, column: np.ndarray) -> np.ndarray:
        """The doubles that were read, wherever no edit has changed the value since."""
        origin = self._origin.get(name, 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            wide = column.astype(np.float64) + origin
            exact = block.extras.get(name + EXACT_SUFFIX, wide)
            unchanged = (exact - origin).astype(np.float32).view(np.uint32) == column.view(np.uint32)
        return np.where(unchanged, exact, wide)
