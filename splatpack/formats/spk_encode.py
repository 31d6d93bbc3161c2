"""A source through a codec into a `.spk`, within the memory budget."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from splatpack.codec.blocks import Block, encode_block
from splatpack.codec.columns import Column, as_array
from splatpack.codec.compose import Codec, FittedCodec
from splatpack.codec.orders import ORDERS
from splatpack.codec.stage import Stage
from splatpack.formats.base import WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.spk_writer import write_spk
from splatpack.kernels.morton import MortonGrid
from splatpack.kernels.rows import copy_columns
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import ATTRIBUTES, Splats, is_passive
from splatpack.source import PART_ROWS, Header, Source

_SAMPLE_SPLATS = 1 << 18
_GRID_SAMPLE = 1 << 14

Clean = Callable[[Splats], Splats]


def encode_source(source: Source, output: Output, codec: Codec, settings: dict[str, Any]) -> WriteReport:
    """`settings` go into the file's metadata."""
    meta = dataclasses.replace(source.header.meta, settings=settings)
    header = dataclasses.replace(source.header, meta=meta)
    if codec.is_lossless:
        return _encode(source, output, codec, header, lambda block: block)
    everything = ("extras", "comments", "crs", "axes", "origin")
    modes = ("antialiased", "2dgs")
    losses = Losses(source, "This .spk", max_degree=codec.max_sh_degree, modes=modes, keeps=everything)
    extras = {name: dtype for name, dtype in header.extras.items() if not is_passive(name)}

    def clean(block: Splats) -> Splats:
        return losses.clean(block.replace(extras={name: block.extras[name] for name in extras}))

    header = dataclasses.replace(header, sh_degree=losses.sh_degree, extras=extras)
    report = _encode(source, output, codec, header, clean)
    losses.dropped = source.header.count - report.count  # Sampling met some of the same rows.
    report.notes += losses.notes()
    return report


def _encode(source: Source, output: Output, codec: Codec, header: Header, clean: Clean) -> WriteReport:
    sample = header.allocate(0)
    used = [stage for stage in codec.stages if header.sh_degree or stage.attributes != ("sh_rest",)]
    if any(type(stage).fit is not Stage.fit for stage in used):
        sample = _sample(source, header, clean)
    fitted = codec.fit(sample)
    if codec.order == "input" and codec.block_splats <= PART_ROWS:
        blocks = _streamed(source, codec, fitted, clean)
        return write_spk(output, header, fitted.stages, fitted.tables, blocks)
    records = _Records(header, fitted)
    with RecordTable(records.width, header.count) as table:
        with task("Quantising", header.count) as advance:
            for rows in source.map(lambda block: records.pack(clean(block))):
                table.append(rows)
                advance(len(rows))
        blocks = _reordered(table, records, codec)
        return write_spk(output, header, fitted.stages, fitted.tables, blocks)


def _sample(source: Source, header: Header, clean: Clean) -> Splats:
    """Evenly spaced rows of every block, or the whole scene if it is small."""
    stride = max(1, math.ceil(header.count / _SAMPLE_SPLATS))
    picked = [header.allocate(0)]
    with task("Sampling", header.count) as advance:
        for part in source.map(lambda block: clean(block[np.arange(0, len(block), stride)])):
            picked.append(part)
            advance(stride * len(part))
    return Splats.concatenate(picked)


def _streamed(source: Source, codec: Codec, fitted: FittedCodec, clean: Clean) -> Iterator[Block]:
    def encode(block: Splats) -> list[Block]:
        block, step = clean(block), codec.block_splats
        return [fitted.encode(block[start : start + step]) for start in range(0, len(block), step)]

    return _counted((block for blocks in source.map(encode) for block in blocks), source.header.count)


def _reordered(table: RecordTable, records: _Records, codec: Codec) -> Iterator[Block]:
    order = ORDERS[codec.order]
    if order.spatial:
        grid = MortonGrid.fit(records.positions(table.sample(_GRID_SAMPLE)))
        parts = table.sorted_parts(lambda rows: grid.keys(records.positions(rows)), codec.block_splats)
    else:
        parts = table.parts(codec.block_splats)

    def encode(part: Callable[[], np.ndarray]) -> Block:
        rows = part()
        if order.within_block:
            rows = rows[order.within_block(records.unpack(rows)[0])]
        splats, ready = records.unpack(rows)
        return encode_block(records.stages, splats, ready=ready)

    return _counted(imap(encode, parts), table.count)


def _counted(blocks: Iterable[Block], total: int) -> Iterator[Block]:
    with task("Writing", total) as advance:
        for block in blocks:
            yield block
            advance(block.count)


class _Records:
    """Splats as rows of bytes, for sorting. Where the codec allows, SH travels as its finished codes."""

    def __init__(self, header: Header, fitted: FittedCodec) -> None:
        self.header, self.stages = header, fitted.stages
        compact = not any(stage.reads_sh for stage in self.stages)
        early = [
            i for i, s in enumerate(self.stages) if compact and s.row_wise and s.attributes == ("sh_rest",)
        ]
        self.early = early[0] if early else None
        empty = header.allocate(0)
        self.codes = {} if self.early is None else self.stages[self.early].encode(empty)
        self.fields = self._arrays(empty, self.codes)
        self.edges = np.cumsum([0, *(_row_bytes(field) for field in self.fields)]).tolist()
        self.width = self.edges[-1]

    def _arrays(self, block: Splats, codes: Any) -> list[np.ndarray]:
        attributes = block.arrays if self.early is None else block.arrays[:-1]
        extras = [block.extras[name] for name in self.header.extras]
        return [*attributes, *extras, *map(as_array, codes.values())]

    def pack(self, block: Splats) -> np.ndarray:
        codes = {} if self.early is None else self.stages[self.early].encode(block)
        rows = np.empty((len(block), self.width), np.uint8)
        for array, start, stop in zip(self._arrays(block, codes), self.edges, self.edges[1:], strict=False):
            copy_columns(_as_bytes(array), rows[:, start:stop])
        return rows

    def field(self, rows: np.ndarray, number: int) -> np.ndarray:
        array = np.empty((len(rows), *self.fields[number].shape[1:]), self.fields[number].dtype)
        copy_columns(rows[:, self.edges[number] : self.edges[number + 1]], _as_bytes(array))
        return array

    def positions(self, rows: np.ndarray) -> np.ndarray:
        return self.field(rows, 0)

    def unpack(self, rows: np.ndarray) -> tuple[Splats, dict[int, Any]]:
        """The splats, and the columns of the stage that has already run."""
        arrays = (self.field(rows, number) for number in range(len(self.fields)))
        held: dict[str, Any] = {"sh_rest": np.empty((len(rows), 3, 0), np.float32)}
        held |= {name: next(arrays) for name in (ATTRIBUTES if self.early is None else ATTRIBUTES[:-1])}
        splats = Splats(
            **held, extras={name: next(arrays) for name in self.header.extras}, meta=self.header.meta
        )
        codes = {
            name: like._replace(array=next(arrays)) if isinstance(like, Column) else next(arrays)
            for name, like in self.codes.items()
        }
        return splats, {} if self.early is None else {self.early: codes}


def _row_bytes(array: np.ndarray) -> int:
    return array.itemsize * math.prod(array.shape[1:])


def _as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8).reshape(len(array), _row_bytes(array))
