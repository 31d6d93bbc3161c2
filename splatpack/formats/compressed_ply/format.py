"""PlayCanvas compressed PLY: four words a splat, relative to the bounds of its chunk of 256, and SH bytes."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.columns import attribute_columns
from splatpack.formats.compressed_ply.order import spatial_key
from splatpack.formats.compressed_ply.rows import (
    BOUNDS,
    WORDS,
    Rows,
    byte_sections,
    losses_of,
    pack_records,
    pack_splats,
    unpack_rows,
    waiting_layout,
    write_rows,
)
from splatpack.formats.ply.body import row_reader
from splatpack.formats.ply.header import parse_comments, read_header
from splatpack.formats.records import collect
from splatpack.kernels.chunks import CHUNK_ROWS
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import SH_COEFFICIENTS, Splats
from splatpack.source import PART_ROWS, Fill, FillSource, Header, Source, row_fills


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
        meta = parse_comments(header.comments)[0]
        self.header = Header(vertex.count, degree, meta, {}, "compressed_ply", details)

    def _require(self, row: np.dtype, names: list[str], kind: str) -> None:
        for name in names:
            if name not in (row.names or ()) or not row[name].str[1:].startswith(kind):
                raise self.file.error(
                    f"is a compressed PLY whose column {name} is missing or of a wrong type"
                )

    def sections(self) -> dict[str, int]:
        """Where the file's bytes go, as in `WriteReport.sections`."""
        return byte_sections(self.header.count, self.header.sh_degree, self.file.size, self._bounds is BOUNDS)

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return row_fills(self.header.count, self._fill)

    def _fill(self, start: int, block: Splats) -> None:
        count = len(block)
        chunks = self._chunks(start // CHUNK_ROWS, -(-count // CHUNK_ROWS))
        bounds = np.stack([chunks[name] for name in self._bounds], 1).reshape(len(chunks), -1, 2, 3)
        rows, sh = self._words(start, count), np.empty((count, 0), np.uint8)
        if block.sh_degree:
            sh = self._sh(start, count).view(np.uint8).reshape(count, -1)
            sh = sh if self._sh_order is None else sh[:, self._sh_order]
        unpack_rows(bounds, np.stack([rows[name] for name in WORDS], dtype=np.uint32).T, sh, block)


def write(source: Source, output: Output, *, order: str = "spatial") -> WriteReport:
    """Write degrees 0 to 3. `order="keep"` trusts the caller to have put near splats in each run of 256."""
    if order not in ("spatial", "keep"):
        raise OptionError(f"order must be spatial or keep, not {order!r}")
    losses = losses_of(source)
    layout = waiting_layout(losses.sh_degree)
    with RecordTable(layout.width, source.header.count) as table:
        collect(source, lambda block: pack_splats(layout, losses, losses.clean(block)), table)
        parts = table.parts(PART_ROWS)
        if order == "spatial":
            key, sacrificed = spatial_key(table, layout, losses.reach)
            parts = table.sorted_parts(key, PART_ROWS)
            losses.clip("faint splats to the coarse steps of a chunk of far outliers", sacrificed)

        def packed() -> Generator[Rows]:
            with task("Writing compressed PLY", table.count) as advance:
                for rows in imap(lambda part: pack_records(layout, part()), parts):
                    yield rows
                    advance(len(rows[1]))

        with closing(packed()) as rows:
            sections = write_rows(output.file, source.header.meta, losses.sh_degree, table.count, rows)
        return WriteReport(table.count, sections, losses.notes())
