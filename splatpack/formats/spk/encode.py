"""A source through a codec into a `.spk`, within the memory budget."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from splatpack.codec.blocks import Block, encode_block
from splatpack.codec.columns import Column, as_array
from splatpack.codec.compose import Codec, FittedCodec
from splatpack.codec.orders import ORDERS
from splatpack.codec.stage import Stage
from splatpack.errors import OptionError
from splatpack.formats.base import WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.records import SplatRecords, collect
from splatpack.formats.spk.writer import Link, write_spk
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import Splats, is_passive
from splatpack.source import PART_ROWS, Header, MemorySource, Source

_SAMPLE_SPLATS = 1 << 18
_GRID_SAMPLE = 1 << 14


def choose_codec(
    preset: str | None = None, sh: str | None = None, codec: Codec | Mapping[str, Any] | None = None
) -> tuple[Codec, dict[str, Any]]:
    """The codec that a writer's options stand for, and the settings to record in the file."""
    if codec is None:
        codec = Codec.preset(preset or "lossless")
    elif preset is not None:
        raise OptionError("give a preset or a codec, not both")
    elif not isinstance(codec, Codec):
        codec = Codec.from_json(codec)
    return codec.with_sh(sh), {"preset": codec.name, "order": codec.order} | ({"sh": sh} if sh else {})


class FixedEncoder:
    """Encodes one scene by a `Codec`, with no rendering. It pickles, so that its steps can run anywhere.

    `write` drives every such encoding. Callers differ only in how they arrange the splats into blocks: sorted
    here (`encode_source`), region by region in a job, or as the nodes of a tree.
    """

    def __init__(self, source_header: Header, name: str, codec: Codec, settings: dict[str, Any]) -> None:
        self.codec, self._source_header, self._name = codec, source_header, name
        if missing := [hint for hint in codec.hints if hint not in source_header.extras]:
            raise OptionError(f"{name}: has no extra column {missing[0]!r}, which this codec reads")
        self._carried = {
            key: dtype
            for key, dtype in source_header.extras.items()
            if codec.is_lossless or not is_passive(key) or key in codec.hints
        }
        self.header = dataclasses.replace(
            source_header,
            sh_degree=min(source_header.sh_degree, codec.max_sh_degree),
            meta=dataclasses.replace(source_header.meta, settings=settings),
            extras={key: dtype for key, dtype in self._carried.items() if key not in codec.hints},
        )
        """What to write."""

    def empty(self) -> Splats:
        """A block as `clean` gives it, with no rows."""
        return dataclasses.replace(self.header, extras=self._carried).allocate(0)

    def write(
        self,
        output: Output,
        picks: Callable[[], Iterable[Splats]],
        encode: Callable[[FittedCodec], tuple[Iterable[Block], Sequence[Link] | None]],
        step: Callable[[str, Callable[[], FittedCodec]], FittedCodec] = lambda name, fit: fit(),
    ) -> WriteReport:
        """Fit the codec, encode, and write the file.

        `picks` gives what `pick` makes of each block, if the codec needs a sample. `encode` gives the blocks,
        and their tree if they have one. `step` runs the fitting, and lets a job save the result.
        """

        def fit() -> FittedCodec:
            return self.codec.fit(Splats.concatenate([self.empty(), *(picks() if self.needs_sample else ())]))

        fitted = step("Fitting", fit)
        report = write_spk(output, self.header, fitted.stages, fitted.tables, *encode(fitted))
        if not self.codec.is_lossless:
            losses = self._losses()
            losses.dropped = self.header.count - report.count
            report.notes += losses.notes()
        return report

    @property
    def needs_sample(self) -> bool:
        """Whether any stage learns a table from the scene."""
        used = [s for s in self.codec.stages if self.header.sh_degree or s.attributes != ("sh_rest",)]
        return any(type(stage).fit is not Stage.fit for stage in used)

    def clean(self, block: Splats) -> Splats:
        """A block of the source with the rows, bands and extra columns that the stages get."""
        if self.codec.is_lossless:
            return block
        return self._losses().clean(block.replace(extras={k: block.extras[k] for k in self._carried}))

    def pick(self, block: Splats) -> Splats:
        """A source block's share of the sample: evenly spaced rows, or all of them in a small scene."""
        stride = max(1, math.ceil(self.header.count / _SAMPLE_SPLATS))
        return self.clean(block[np.arange(0, len(block), stride)])

    def encode(self, fitted: FittedCodec, splats: Splats) -> list[Block]:
        """Clean splats, already in Morton order if the codec wants that, as blocks."""
        step, order = self.codec.block_splats, ORDERS[self.codec.order]
        pieces = (splats[start : start + step] for start in range(0, len(splats), step))
        return [fitted.encode(order.arranged(piece)) for piece in pieces]

    def _losses(self) -> Losses:
        like = MemorySource(Splats.empty())
        like.header, like.name = self._source_header, self._name
        keeps, modes = ("extras", "comments", "crs", "axes", "origin"), ("antialiased", "2dgs")
        return Losses(like, "This .spk", max_degree=self.codec.max_sh_degree, modes=modes, keeps=keeps)


def encode_source(source: Source, output: Output, codec: Codec, settings: dict[str, Any]) -> WriteReport:
    """`settings` go into the file's metadata."""
    encoder = FixedEncoder(source.header, source.name, codec, settings)
    with ExitStack() as stack:

        def encode(fitted: FittedCodec) -> tuple[Iterable[Block], None]:
            if codec.order == "input" and codec.block_splats <= PART_ROWS:
                runs = source.map(lambda block: encoder.encode(fitted, encoder.clean(block)))
            else:
                records = _Records(encoder, fitted)
                table = stack.enter_context(RecordTable(records.plain.width, source.header.count))
                collect(source, lambda block: records.pack(encoder.clean(block)), table)
                runs = _from_table(table, records, encoder, fitted)
            return _counted(runs, source.header.count), None

        return encoder.write(output, lambda: source.tracked_map("Sampling", encoder.pick), encode)


def _from_table(
    table: RecordTable, records: _Records, encoder: FixedEncoder, fitted: FittedCodec
) -> Iterator[list[Block]]:
    order, rows = ORDERS[encoder.codec.order], encoder.codec.block_splats
    parts = records.plain.in_morton_order(table, rows, _GRID_SAMPLE) if order.spatial else table.parts(rows)

    def encode(part: Callable[[], np.ndarray]) -> list[Block]:
        splats, ready = records.unpack(part())
        return [encode_block(fitted.stages, order.arranged(splats), ready)]

    return imap(encode, parts)


def _counted(runs: Iterable[list[Block]], total: int) -> Iterator[Block]:
    with task("Writing", total) as advance:
        for blocks in runs:
            yield from blocks
            advance(sum(block.count for block in blocks))


class _Records:
    """Splats as rows of bytes, for sorting. Where the codec allows, SH travels as its finished codes."""

    def __init__(self, encoder: FixedEncoder, fitted: FittedCodec) -> None:
        self._stages, empty = fitted.stages, encoder.empty()
        compact = not any(s.reads_sh for s in fitted.stages) and not ORDERS[encoder.codec.order].arrange
        early = (i for i, s in enumerate(fitted.stages) if s.row_wise and s.attributes == ("sh_rest",))
        self._early = next(early, None) if compact else None
        codes = {} if self._early is None else self._stages[self._early].encode(empty)
        self._levels = {name: column.level for name, column in codes.items() if isinstance(column, Column)}
        self.plain = SplatRecords(*self._split(empty))

    def _split(self, block: Splats) -> tuple[Splats, dict[str, np.ndarray]]:
        if self._early is None:
            return block, {}
        codes = {name: as_array(column) for name, column in self._stages[self._early].encode(block).items()}
        return block.replace(sh_rest=block.sh_rest[:, :, :0]), codes

    def pack(self, block: Splats) -> np.ndarray:
        return self.plain.pack(*self._split(block))

    def unpack(self, rows: np.ndarray) -> tuple[Splats, dict[int, Any]]:
        """The splats, and the columns of the stage that has already run."""
        splats, codes = self.plain.unpack(rows)
        columns = codes | {name: Column(codes[name], level) for name, level in self._levels.items()}
        return splats, {} if self._early is None else {self._early: columns}
