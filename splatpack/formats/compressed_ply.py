"""PlayCanvas compressed PLY: four words a splat, relative to the bounds of its chunk of 256, and SH bytes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.columns import attribute_columns
from splatpack.formats.compressed_ply_order import spatial_key
from splatpack.formats.losses import Losses
from splatpack.formats.ply_body import row_reader
from splatpack.formats.ply_header import format_comments, format_header, parse_comments, read_header
from splatpack.formats.records import RecordLayout, collect
from splatpack.kernels.appearance import COLOUR_RANGE, dequantize_alpha, quantize_alpha
from splatpack.kernels.chunks import CHUNK_ROWS, pack_chunks, unpack_chunks
from splatpack.kernels.ranges import dequantize, quantize_counting
from splatpack.kernels.rotation import pack_rotations, unpack_rotations
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.reserve import reserve_disk
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import SH_C0, SH_COEFFICIENTS, Splats
from splatpack.source import PART_ROWS, Fill, FillSource, Header, Source, row_fills

SH_RANGE = (-4 + 1 / 64, 4 - 1 / 64)
"""The levels of the SH bytes 0 and 255. Zero is not a level."""
LOG_SCALE_LIMIT = 20.0

_COLOUR_BITS = (8, 8, 8)
_WORDS = ("packed_position", "packed_rotation", "packed_scale", "packed_color")
_BOUNDS = [
    f"{end}_{column}"
    for group in (("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b"))
    for end in ("min", "max")
    for column in group
]


def open_source(file: InputFile) -> Source:
    return _CompressedPly(file)


class _CompressedPly(FileSource, FillSource):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        header = read_header(file)
        chunk, vertex, sh = (header.element(name) for name in ("chunk", "vertex", "sh"))
        if chunk is None or vertex is None:
            raise file.error("lacks the chunk or vertex element of a compressed PLY")
        self._bounds = _BOUNDS if "min_r" in (chunk.dtype.names or ()) else _BOUNDS[:12]
        self._require(chunk.dtype, self._bounds, "f")
        self._require(vertex.dtype, list(_WORDS), "u4")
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
        details = {"colour_bounds": self._bounds is _BOUNDS}
        meta = parse_comments(header.comments)[0]
        self.header = Header(vertex.count, degree, meta, {}, "compressed_ply", details)

    def _require(self, row: np.dtype, names: list[str], kind: str) -> None:
        for name in names:
            if name not in (row.names or ()) or not row[name].str[1:].startswith(kind):
                raise self.file.error(
                    f"is a compressed PLY whose column {name} is missing or of a wrong type"
                )

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return row_fills(self.header.count, self._fill)

    def _fill(self, start: int, block: Splats) -> None:
        count = len(block)
        chunks = self._chunks(start // CHUNK_ROWS, -(-count // CHUNK_ROWS))
        rows = self._words(start, count)
        position, rotation, scale, colour = (rows[name].astype(np.uint32) for name in _WORDS)
        with np.errstate(over="ignore", invalid="ignore"):
            bounds = np.stack([chunks[name] for name in self._bounds], 1, dtype=np.float64)
            bounds = bounds.reshape(len(chunks), -1, 2, 3)
            if bounds.shape[1] == 3:
                colours = (bounds[:, 2] - 0.5) / SH_C0
            else:
                colours = np.broadcast_to(np.reshape(COLOUR_RANGE, (2, 1)), (len(chunks), 2, 3))
            unpack_chunks(position, bounds[:, 0], out=block.positions)
            unpack_chunks(scale, bounds[:, 1], out=block.log_scales)
            unpack_chunks(colour >> 8, colours, _COLOUR_BITS, out=block.sh_dc)
        unpack_rotations(rotation, "ply", block.rotations)
        dequantize_alpha(colour.astype(np.uint8), block.opacities)
        if self.header.meta.mode == "2dgs":
            block.log_scales[:, 2] = -np.inf
        if block.sh_degree:
            codes = self._sh(start, count).view(np.uint8).reshape(count, -1)
            codes = codes if self._sh_order is None else codes[:, self._sh_order]
            dequantize(codes.reshape(block.sh_rest.shape), *SH_RANGE, 8, block.sh_rest)


def write(source: Source, output: Output, *, order: str = "spatial") -> WriteReport:
    """Write degrees 0 to 3. `order="keep"` trusts the caller to have put near splats in each run of 256."""
    if order not in ("spatial", "keep"):
        raise OptionError(f"order must be spatial or keep, not {order!r}")
    keeps = ("comments", "crs", "axes", "origin")
    losses = Losses(source, "Compressed PLY", max_degree=3, modes=("antialiased", "2dgs"), keeps=keeps)
    sh_names = attribute_columns(losses.sh_degree)["sh_rest"]
    layout = RecordLayout(
        positions=("f4", 3),
        scales=("f4", 3),
        colour=("f4", 3),
        rotations=("u4", 1),
        opacity=("u1", 1),
        sh=("u1", len(sh_names)),
    )
    with RecordTable(layout.width, source.header.count) as table:
        collect(source, partial(_pack_splats, layout, losses), table)
        count, chunks = table.count, -(-table.count // CHUNK_ROWS)
        elements = [
            ("chunk", chunks, np.dtype([(name, "f4") for name in _BOUNDS])),
            ("vertex", count, np.dtype([(name, "u4") for name in _WORDS])),
            ("sh", count, np.dtype([(name, "u1") for name in sh_names])),
        ]
        text = format_header(format_comments(source.header.meta), elements[: 3 if sh_names else 2])
        output.file.write(text)
        cursors = np.cumsum([len(text), *(rows * row.itemsize for _, rows, row in elements)]).tolist()
        reserve_disk(output.file, cursors[-1])
        parts = table.parts(PART_ROWS)
        if order == "spatial":
            key, sacrificed = spatial_key(table, layout, losses.reach)
            parts = table.sorted_parts(key, PART_ROWS)
            losses.clip("faint splats to the coarse steps of a chunk of far outliers", sacrificed)
        with task("Writing compressed PLY", count) as advance:
            for arrays in imap(lambda part: _pack_chunks(layout, part()), parts):
                for element, array in enumerate(arrays):
                    output.file.seek(cursors[element])
                    cursors[element] += output.file.write(array.reshape(-1).data)
                advance(len(arrays[1]))
    sections = dict.fromkeys(("positions", "scales"), 24 * chunks + 4 * count)
    sections |= {"rotations": 4 * count, "opacity": count, "colour": 24 * chunks + 3 * count}
    return WriteReport(count, {**sections, "sh": len(sh_names) * count, "other": len(text)}, losses.notes())


def _pack_splats(layout: RecordLayout, losses: Losses, block: Splats) -> np.ndarray:
    """Quantises all that does not depend on a splat's chunk."""
    block = losses.clean(block)
    sh, clipped = quantize_counting(block.sh_rest, *SH_RANGE)
    losses.clip("SH values to ±4", clipped)
    scales = block.log_scales
    if (extreme := (np.abs(scales) > LOG_SCALE_LIMIT) & (scales > -np.inf)).any():
        # -inf stays, so that it does not widen its chunk's bounds.
        scales = np.where(extreme, scales.clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT), scales)
        losses.clip("log scales to ±20", np.count_nonzero(extreme))
    return layout.pack(
        positions=block.positions,
        scales=scales,
        colour=block.sh_dc * np.float32(SH_C0) + np.float32(0.5),
        rotations=pack_rotations(block.rotations, "ply"),
        opacity=quantize_alpha(block.opacities),
        sh=sh,
    )


def _pack_chunks(layout: RecordLayout, records: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the three elements."""
    words = np.empty((len(records), 4), np.uint32)
    words[:, 0], positions = pack_chunks(layout.get(records, "positions"))
    words[:, 1] = layout.get(records, "rotations")[:, 0]
    words[:, 2], scales = pack_chunks(layout.get(records, "scales"), empty=-LOG_SCALE_LIMIT)
    rgb, colours = pack_chunks(layout.get(records, "colour"), _COLOUR_BITS)
    words[:, 3] = rgb << 8 | layout.get(records, "opacity")[:, 0]
    return np.stack([positions, scales, colours], 1), words, layout.get(records, "sh")
