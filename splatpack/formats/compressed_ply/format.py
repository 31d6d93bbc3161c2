"""PlayCanvas compressed PLY: four words a splat, relative to the bounds of its chunk of 256, and SH bytes."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from splatpack.edit.filters import log_sizes
from splatpack.errors import OptionError
from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.columns import attribute_columns
from splatpack.formats.compressed_ply.order import coarse_rows, padded_order, spatial_key, typical_size
from splatpack.formats.compressed_ply.rows import (
    BOUNDS,
    WORDS,
    Rows,
    byte_sections,
    losses_of,
    pack_records,
    pack_splats,
    padding_in,
    unpack_rows,
    waiting_layout,
    write_rows,
)
from splatpack.formats.losses import Shifts
from splatpack.formats.ply.body import row_reader
from splatpack.formats.ply.header import parse_comments, read_header
from splatpack.formats.records import RecordLayout, collect
from splatpack.kernels.chunks import CHUNK_ROWS, unpack_chunks
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import SH_COEFFICIENTS, Metadata, Splats
from splatpack.source import PART_ROWS, Fill, FillSource, Header, Source, copy_splats, row_fills

_PADDING = "splatpack padding: {}"
"""The comment that says how many invisible rows were added. Other tools draw nothing for them."""


def open_source(file: InputFile) -> Source:
    return _CompressedPly(file)


class _CompressedPly(FileSource, FillSource):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        header = read_header(file)
        chunk, vertex, sh = (header.element(name) for name in ("chunk", "vertex", "sh"))
        if chunk is None or vertex is None:
            raise file.error("lacks the chunk or vertex element of a compressed PLY")
        self._bounds = BOUNDS if "min_r" in (chunk.dtype.names or ()) else BOUNDS[:12]
        self._require(chunk.dtype, self._bounds, "f")
        self._require(vertex.dtype, WORDS, "u4")
        if chunk.count < -(-vertex.count // CHUNK_ROWS):
            raise file.error(f"has {chunk.count:,} chunks, too few for {vertex.count:,} splats")
        self._chunks, self._words = row_reader(file, header, chunk), row_reader(file, header, vertex)
        degree = 0
        if sh is not None and sh.properties:
            if len(sh.properties) not in [3 * k for k in SH_COEFFICIENTS] or sh.count != vertex.count:
                raise file.error(
                    f"has {sh.count:,} SH rows of {len(sh.properties)} columns for {vertex.count:,} splats"
                )
            degree = SH_COEFFICIENTS.index(len(sh.properties) // 3)
            names = attribute_columns(degree)["sh_rest"]
            self._require(sh.dtype, names, "u1")
            self._sh, order = row_reader(file, header, sh), list(sh.dtype.names or ())
            self._sh_order = None if order == names else [order.index(name) for name in names]
        details = {"colour_bounds": self._bounds is BOUNDS}
        pattern = re.compile(_PADDING.format(r"(\d{1,12})"))
        padding = sum(int(match[1]) for line in header.comments if (match := pattern.fullmatch(line)))
        meta = parse_comments(line for line in header.comments if not pattern.fullmatch(line))[0]
        self._stored = vertex.count
        self._padding = self._find_padding(padding) if padding else {}
        count = vertex.count - sum(map(len, self._padding.values()))
        self.header = Header(count, degree, meta, {}, "compressed_ply", details)

    def _find_padding(self, promised: int) -> dict[int, np.ndarray]:
        """The rows to skip in each block. None, if another tool has edited the file and kept the comment."""
        found = {
            start: np.flatnonzero(padding_in(self._read_words(start, min(PART_ROWS, self._stored - start))))
            for start in range(0, self._stored, PART_ROWS)
        }
        return found if sum(map(len, found.values())) == promised else {}

    def _read_words(self, start: int, count: int) -> np.ndarray:
        rows = self._words(start, count)
        return np.stack([rows[name] for name in WORDS], dtype=np.uint32).T

    def _require(self, row: np.dtype, names: list[str], kind: str) -> None:
        for name in names:
            if name not in (row.names or ()) or not row[name].str[1:].startswith(kind):
                raise self.file.error(
                    f"is a compressed PLY whose column {name} is missing or of a wrong type"
                )

    def sections(self) -> dict[str, int]:
        """Where the file's bytes go, as in `WriteReport.sections`."""
        return byte_sections(self._stored, self.header.sh_degree, self.file.size, self._bounds is BOUNDS)

    def fills(self) -> Iterator[tuple[int, Fill]]:
        for number, (count, fill) in enumerate(row_fills(self._stored, self._fill)):
            if len(padding := self._padding.get(number * PART_ROWS, np.empty(0))):
                yield count - len(padding), partial(self._fill_without, padding, fill)
            else:
                yield count, fill

    def _fill_without(self, padding: np.ndarray, fill: Fill, block: Splats) -> None:
        fill(stored := self.header.allocate(len(block) + len(padding)))
        copy_splats(stored[np.delete(np.arange(len(stored)), padding)], block)

    def _fill(self, start: int, block: Splats) -> None:
        count = len(block)
        chunks = self._chunks(start // CHUNK_ROWS, -(-count // CHUNK_ROWS))
        bounds = np.stack([chunks[name] for name in self._bounds], 1).reshape(len(chunks), -1, 2, 3)
        sh = np.empty((count, 0), np.uint8)
        if block.sh_degree:
            sh = self._sh(start, count).view(np.uint8).reshape(count, -1)
            sh = sh if self._sh_order is None else sh[:, self._sh_order]
        unpack_rows(bounds, self._read_words(start, count), sh, block)


def write(source: Source, output: Output, *, order: str = "spatial") -> WriteReport:
    """Write degrees 0 to 3. `order="keep"` trusts the caller to have put near splats in each run of 256."""
    if order not in ("spatial", "keep"):
        raise OptionError(f"order must be spatial or keep, not {order!r}")
    losses = losses_of(source)
    layout = waiting_layout(losses.sh_degree)
    with RecordTable(layout.width, source.header.count) as table:
        collect(source, lambda block: pack_splats(layout, losses, losses.clean(block)), table)
        key = spatial_key(table, layout, losses.reach) if order == "spatial" else None
        typical = typical_size(layout.get(table.sample(2048), "scales")) if key else None
        tallies: list[tuple[int, Shifts]] = []

        def packed() -> Generator[Rows]:
            parts = table.sorted_parts(key, PART_ROWS) if key else table.parts(PART_ROWS)
            with task("Writing compressed PLY", table.count) as advance:
                for rows, padding, shifts in imap(partial(_pack_part, layout, typical), parts):
                    yield rows
                    tallies.append((padding, shifts))
                    advance(len(rows[1]) - padding)

        def write_all(meta: Metadata, count: int) -> dict[str, int]:
            tallies.clear()
            output.file.seek(0)
            with closing(packed()) as rows:
                return write_rows(output.file, meta, losses.sh_degree, count, rows)

        meta, notes = source.header.meta, []
        sections = write_all(meta, table.count)
        # Few scenes need padding, so writing those twice is cheaper than a pass to find out.
        if padding := sum(padding for padding, _ in tallies):
            meta = replace(meta, comments=(*meta.comments, _PADDING.format(padding)))
            sections = write_all(meta, table.count + padding)
            notes.append(f"Added {padding:,} invisible rows, so that fine detail has chunks of its own.")
        for _, shifts in tallies:
            losses.shift(shifts)
        return WriteReport(table.count, sections, notes + losses.notes())


def _pack_part(
    layout: RecordLayout, typical: float | None, part: Callable[[], np.ndarray]
) -> tuple[Rows, int, Shifts]:
    """The rows, how many of them are padding, and how far splats moved. Pads only if `typical` is given."""
    records = part()
    rows, sizes = pack_records(layout, records), log_sizes(layout.get(records, "scales"))
    if not len(coarse_rows(rows[0][:, 0], sizes)):
        return rows, 0, Shifts()
    positions, padding = layout.get(records, "positions"), 0
    order = None if typical is None else padded_order(positions, sizes, typical)
    if order is not None and (padding := len(order) - len(records)):
        rows, positions, sizes = pack_records(layout, records[order]), positions[order], sizes[order]
        repeats = np.append(False, order[1:] == order[:-1])
        rows[1][repeats, 3] &= np.uint32(0xFFFFFF00)
        sizes[repeats] = np.inf
    decoded = unpack_chunks(rows[1][:, 0], rows[0][:, 0])
    return rows, padding, Shifts.of(positions, decoded, sizes)
