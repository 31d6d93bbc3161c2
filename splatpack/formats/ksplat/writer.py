"""Writes `.ksplat` as one section, which every reader of the format handles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import IO

import numpy as np

from splatpack.errors import LimitError
from splatpack.formats.base import WriteReport
from splatpack.formats.columns import as_table
from splatpack.formats.ksplat.layout import (
    FILE_HEADER,
    POSITION_RANGE,
    SECTION_HEADER,
    band_spans,
    record_layout,
)
from splatpack.formats.losses import Losses, position_tolerance
from splatpack.formats.records import RecordLayout, collect
from splatpack.formats.splat import encode_look
from splatpack.kernels.checks import check_range
from splatpack.kernels.half import HALF_MAX, from_half, to_half
from splatpack.kernels.morton import MORTON_BITS, morton_decode, morton_encode
from splatpack.kernels.ranges import quantize
from splatpack.kernels.rotation import normalize_rotations
from splatpack.kernels.rows import copy_columns, take_rows
from splatpack.runtime.allocation import reserve_disk
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import Splats
from splatpack.source import PART_ROWS, Source

_BODY = FILE_HEADER.itemsize + SECTION_HEADER.itemsize
_MAX_BODY = 2**32 - 1
_CAPACITY = 1024
_USUAL_EDGE = 5.0
_CELL_REACH = 1 << (MORTON_BITS - 2)
"""Cells on each side of the origin. Their centres are exact in float32."""


def write(source: Source, output: Output, *, level: int = 1) -> WriteReport:
    """Level 0 stores floats; 1 half floats and 16-bit positions; 2 the same with 8-bit SH."""
    check_range("level", level, 0, 2)
    losses = Losses(source, ".ksplat", max_degree=2)
    layout = record_layout(level, losses.sh_degree)
    if source.header.count * (layout.width + 1) > _MAX_BODY:
        most = _MAX_BODY // (layout.width + 1)
        raise LimitError(f"{source.name}: .ksplat at level {level} holds {most:,} splats of this SH degree")
    head, section = np.zeros((), FILE_HEADER), np.zeros((), SECTION_HEADER)
    packer = _Packer(losses, level)
    if level:
        with RecordTable(packer.layout.width, source.header.count) as table:
            collect(source, packer, table)
            _write_buckets(table, packer, layout, section, output.file, source.name)
    else:
        output.file.seek(_BODY)
        for records in source.tracked_map("Writing .ksplat", packer):
            output.file.write(records.reshape(-1).data)
    count = source.header.count - losses.dropped
    tables = 4 * int(section["partial_buckets"]) + 12 * int(section["buckets"])
    section["count"] = section["max_count"] = head["count"] = head["max_count"] = count
    section["sh_degree"], section["size"] = losses.sh_degree, min(tables + count * layout.width, _MAX_BODY)
    head["minor"] = head["sections"] = head["max_sections"] = 1
    head["level"], (head["sh_low"], head["sh_high"]) = level, packer.sh_range()
    output.file.seek(0)
    output.file.write(head.data.tobytes() + section.data.tobytes())
    sections = layout.sections(count)
    sections["positions"] += tables
    return WriteReport(count, {**sections, "other": _BODY}, losses.notes())


class _Packer:
    """Makes level 0's records, or level 1's with float positions, and notes the extremes that it meets."""

    def __init__(self, losses: Losses, level: int) -> None:
        self.losses, self.level = losses, level
        self.layout = record_layout(min(level, 1), losses.sh_degree, float_positions=True)
        self._sh_extremes = [-1e-6, 1e-6]

    def sh_range(self) -> tuple[float, float]:
        """Neither end is ever zero, which readers take to mean ±1.5."""
        return min(self._sh_extremes), max(self._sh_extremes)

    def __call__(self, block: Splats) -> np.ndarray:
        block = self.losses.clean(block)
        fields = encode_look(block, self.losses, np.float16 if self.level else np.float32)
        fields["rotations"] = normalize_rotations(block.rotations)
        sh = fields["sh"] = np.empty_like(as_table(block, "sh_rest"))
        for stored, given in band_spans(block.sh_degree):
            copy_columns(as_table(block, "sh_rest")[:, given], sh[:, stored])
        extremes = np.array([sh.min(initial=0), sh.max(initial=0)])
        if self.level:
            if np.abs(extremes).max() > HALF_MAX:
                self.losses.clip("SH values to ±65504", np.count_nonzero(np.abs(sh) > HALF_MAX))
                sh.clip(-HALF_MAX, HALF_MAX, sh)
            extremes = extremes.clip(-HALF_MAX, HALF_MAX).astype(np.float16)
            fields |= {name: to_half(fields[name]) for name in ("scales", "rotations", "sh")}
        self._sh_extremes += extremes.tolist()
        return self.layout.pack(positions=block.positions, **fields)


def _choose_edge(table: RecordTable, packer: _Packer, name: str) -> float:
    """The usual edge, doubled or halved until its position step suits the size of the splats."""
    with np.errstate(divide="ignore"):
        log_scales = np.log(from_half(packer.layout.get(table.sample(1024), "scales")))
    tolerance, reach = position_tolerance(log_scales), packer.losses.reach
    edge = _USUAL_EDGE
    if math.isfinite(tolerance):
        doublings = math.log2(tolerance / (edge / 2 / POSITION_RANGE))
        edge *= 2.0 ** min(max(0, math.ceil(doublings) - 9), math.floor(doublings) - 3)
    while reach >= edge * _CELL_REACH:
        edge *= 2
    if edge / 2 / POSITION_RANGE > tolerance:
        raise LimitError(f"{name}: splats lie up to {reach:.3g} units out; crop with --box, or use level 0")
    return edge


def _write_buckets(
    table: RecordTable, packer: _Packer, layout: RecordLayout, section: np.ndarray, file: IO[bytes], name: str
) -> None:
    """Each cube of the grid fills whole buckets, and then one more in part. The whole ones come first."""
    held, edge = packer.layout, _choose_edge(table, packer, name)

    def in_cells(records: np.ndarray) -> np.ndarray:
        return held.get(records, "positions") / np.float64(edge) + _CELL_REACH

    def cell_keys(records: np.ndarray) -> np.ndarray:
        return morton_encode(in_cells(records).astype(np.uint32))

    tallies = [(np.empty(0, np.uint64), np.empty(0, np.int64))]
    tallies += imap(lambda part: np.unique(cell_keys(part()), return_counts=True), table.parts(4 * PART_ROWS))
    keys, counts = map(np.concatenate, zip(*tallies, strict=True))
    keys, cell = np.unique(keys, return_inverse=True)
    sizes = np.bincount(cell, counts, len(keys)).astype(np.int64)
    full, rest = np.divmod(sizes, _CAPACITY)
    centres = ((morton_decode(keys) + (0.5 - _CELL_REACH)) * edge).astype("<f4")
    file.seek(_BODY)
    for array in (rest[rest > 0].astype("<u4"), centres.repeat(full, axis=0), centres[rest > 0]):
        file.write(array.tobytes())
    section["capacity"], section["edge"] = _CAPACITY, edge
    section["centre_bytes"], section["position_range"] = 12, POSITION_RANGE
    section["full_buckets"], section["partial_buckets"] = full.sum(), np.count_nonzero(rest)
    section["buckets"] = full.sum() + np.count_nonzero(rest)
    cuts = np.stack([sizes.cumsum() - rest, sizes.cumsum()], 1).reshape(-1)

    def finish(numbered: tuple[int, Callable[[], np.ndarray]]) -> list[np.ndarray]:
        """A part's rows for the whole buckets, and for the others."""
        start, records = numbered[0] * PART_ROWS, numbered[1]()
        fields = {
            name: held.get(records, name) for name in ("scales", "rotations", "colour", "opacity", "sh")
        }
        if packer.level == 2:
            fields["sh"] = quantize(from_half(fields["sh"]), *packer.sh_range(), 8)
        cells = in_cells(records)
        cells -= np.floor(cells)
        records = layout.pack(positions=cells * (2 * POSITION_RANGE) + 0.5, **fields)
        first, last = np.searchsorted(cuts, [start, start + len(records) - 1], "right")
        runs = np.diff(np.minimum(cuts[first : last + 1] - start, len(records)), prepend=0)
        partial = (np.arange(first, last + 1) % 2 == 1).repeat(runs)
        return [take_rows(records, np.flatnonzero(rows)) for rows in (~partial, partial)]

    reserve_disk(file, file.tell() + table.count * layout.width)
    cursors = [file.tell(), file.tell() + int(full.sum()) * _CAPACITY * layout.width]
    with task("Writing .ksplat", table.count) as advance:
        for groups in imap(finish, enumerate(table.sorted_parts(cell_keys, PART_ROWS))):
            for group, records in enumerate(groups):
                file.seek(cursors[group])
                cursors[group] += file.write(records.reshape(-1).data)
                advance(len(records))
