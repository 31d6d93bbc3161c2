"""The three elements of a compressed PLY as arrays: chunk bounds, four words a splat, and SH bytes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import IO

import numpy as np

from splatpack.formats.columns import attribute_columns
from splatpack.formats.losses import Losses
from splatpack.formats.ply.header import format_header, format_remarks
from splatpack.formats.records import RecordLayout
from splatpack.kernels.appearance import COLOUR_RANGE, dequantize_alpha, quantize_alpha
from splatpack.kernels.chunks import CHUNK_ROWS, pack_chunks, unpack_chunks
from splatpack.kernels.ranges import dequantize, quantize_counting
from splatpack.kernels.rotation import pack_rotations, unpack_rotations
from splatpack.runtime.allocation import reserve_disk
from splatpack.scene import SH_C0, SH_COEFFICIENTS, Metadata, Splats
from splatpack.source import Source

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""(chunks, 3, 2, 3) float32 bounds of positions, log scales and colours; (n, 4) uint32; (n, 3k) uint8."""

SH_RANGE = (-4 + 1 / 64, 4 - 1 / 64)
"""The levels of the SH bytes 0 and 255. Zero is not a level."""
LOG_SCALE_LIMIT = 20.0
_FLAT_GAP, _THICKEST_FLAT = 7.0, -10.0
"""In a chunk that also has solid splats, a flat axis is a thousandth of their thinnest, and at most e^-10.
At -20 it would look no flatter, and double the steps of its neighbours' scales."""

WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
BOUNDS = [
    f"{end}_{column}"
    for group in (("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b"))
    for end in ("min", "max")
    for column in group
]
_COLOUR_BITS = (8, 8, 8)


def losses_of(source: Source, max_degree: int = 3) -> Losses:
    """The ledger for writing `source` in this format."""
    keeps, modes = ("comments", "crs", "axes", "origin"), ("antialiased", "2dgs")
    return Losses(source, "Compressed PLY", max_degree=min(3, max_degree), modes=modes, keeps=keeps)


def waiting_layout(sh_degree: int) -> RecordLayout:
    """A splat whose chunk is not known yet."""
    return RecordLayout(
        positions=("f4", 3),
        scales=("f4", 3),
        colour=("f4", 3),
        rotations=("u4", 1),
        opacity=("u1", 1),
        sh=("u1", 3 * SH_COEFFICIENTS[sh_degree]),
    )


def pack_splats(layout: RecordLayout, losses: Losses, block: Splats) -> np.ndarray:
    """Waiting records of a cleaned block. Quantises all that does not depend on a splat's chunk."""
    sh, clipped = quantize_counting(block.sh_rest, *SH_RANGE)
    losses.clip("SH values to ±4", clipped)
    scales = block.log_scales
    if (extreme := (np.abs(scales) > LOG_SCALE_LIMIT) & (scales > -np.inf)).any():
        # -inf stays: what stands for it depends on the chunk.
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


def pack_records(layout: RecordLayout, records: np.ndarray) -> Rows:
    """The rows for waiting records in their final order, from the start of a chunk on."""
    words = np.empty((len(records), 4), np.uint32)
    words[:, 0], positions = pack_chunks(layout.get(records, "positions"))
    words[:, 1] = layout.get(records, "rotations")[:, 0]
    words[:, 2], scales = _pack_scales(layout.get(records, "scales"))
    rgb, colours = pack_chunks(layout.get(records, "colour"), _COLOUR_BITS)
    words[:, 3] = rgb << 8 | layout.get(records, "opacity")[:, 0]
    return np.stack([positions, scales, colours], 1), words, layout.get(records, "sh")


def _pack_scales(log_scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    words, bounds = pack_chunks(log_scales, empty=-LOG_SCALE_LIMIT)
    if log_scales.min(initial=0) > -np.inf:
        return words, bounds
    flat = (bounds[:, 0] - _FLAT_GAP).clip(-LOG_SCALE_LIMIT, _THICKEST_FLAT).repeat(CHUNK_ROWS, axis=0)
    return pack_chunks(np.maximum(log_scales, flat[: len(log_scales)]))


def pack_rows(block: Splats, losses: Losses) -> Rows:
    """The rows for cleaned splats in their final order, from the start of a chunk on."""
    layout = waiting_layout(block.sh_degree)
    return pack_records(layout, pack_splats(layout, losses, block))


def unpack_rows(bounds: np.ndarray, words: np.ndarray, sh: np.ndarray, block: Splats) -> None:
    """Decode into `block`. The bounds of old files, (chunks, 2, 2, 3), lack those of the colours."""
    position, rotation, scale, colour = words.T
    with np.errstate(over="ignore", invalid="ignore"):
        if bounds.shape[1] == 3:
            colours = (bounds[:, 2].astype(np.float64) - 0.5) / SH_C0
        else:
            colours = np.broadcast_to(np.reshape(COLOUR_RANGE, (2, 1)), (len(bounds), 2, 3))
        unpack_chunks(position, bounds[:, 0], out=block.positions)
        unpack_chunks(scale, bounds[:, 1], out=block.log_scales)
        unpack_chunks(colour >> 8, colours, _COLOUR_BITS, out=block.sh_dc)
    unpack_rotations(rotation, "ply", block.rotations)
    dequantize_alpha(colour.astype(np.uint8), block.opacities)
    if block.meta.mode == "2dgs":
        block.log_scales[:, 2] = -np.inf
    if block.sh_degree:
        dequantize(sh.reshape(block.sh_rest.shape), *SH_RANGE, 8, block.sh_rest)


def padding_in(words: np.ndarray) -> np.ndarray:
    """Which of (n, 4) words are an invisible copy of the row before, such as fill up a chunk."""
    repeats = np.append(False, (words[1:, :3] == words[:-1, :3]).all(axis=1))
    return repeats & (words[:, 3] & 255 == 0) & (np.arange(len(words)) % CHUNK_ROWS > 0)


def _frame(meta: Metadata, sh_degree: int, count: int) -> tuple[bytes, list[int]]:
    """The header, and where each element starts and the last one ends."""
    elements = [
        ("chunk", -(-count // CHUNK_ROWS), np.dtype([(name, "f4") for name in BOUNDS])),
        ("vertex", count, np.dtype([(name, "u4") for name in WORDS])),
        ("sh", count, np.dtype([(name, "u1") for name in attribute_columns(sh_degree)["sh_rest"]])),
    ]
    # The engine refuses obj_info lines, so none of a source's header goes in as it was.
    text = format_header(format_remarks(replace(meta, ply_lines=())), elements[: 3 if sh_degree else 2])
    return text, np.cumsum([len(text), *(rows * row.itemsize for _, rows, row in elements)]).tolist()


def file_size(meta: Metadata, sh_degree: int, count: int) -> int:
    """The bytes that `write_rows` writes."""
    return _frame(meta, sh_degree, count)[1][-1]


def write_rows(
    file: IO[bytes], meta: Metadata, sh_degree: int, count: int, parts: Iterable[Rows]
) -> dict[str, int]:
    """Write `count` splats, in parts that each start a chunk. Gives `WriteReport.sections`."""
    text, cursors = _frame(meta, sh_degree, count)
    reserve_disk(file, cursors[-1])
    file.write(text)
    for arrays in parts:
        for element, array in enumerate(arrays):
            file.seek(cursors[element])
            cursors[element] += file.write(array.reshape(-1).data)
    return byte_sections(count, sh_degree, cursors[-1])


def byte_sections(count: int, sh_degree: int, size: int, colour_bounds: bool = True) -> dict[str, int]:
    """Where the bytes go in a file of `size` bytes."""
    bounds = 24 * -(-count // CHUNK_ROWS)
    sections = dict.fromkeys(("positions", "scales"), bounds + 4 * count)
    sections |= {"rotations": 4 * count, "opacity": count, "colour": bounds * colour_bounds + 3 * count}
    sections["sh"] = 3 * SH_COEFFICIENTS[sh_degree] * count
    return {**sections, "other": size - sum(sections.values())}
