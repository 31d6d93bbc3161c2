"""What building a tree needs from its container.

A **cell** is a box of space at one level: a node of the tree. A **chunk** is one or more neighbouring cells
that are encoded and fetched together: a block of a `.spk`, a part of a streamed SOG, or a tile.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from splatpack.engine.job import Job
from splatpack.engine.store import Store
from splatpack.errors import OptionError
from splatpack.formats.base import WriteReport
from splatpack.lod.environment import Horizon
from splatpack.lod.octree import split_cells
from splatpack.lod.options import TreeOptions
from splatpack.lod.tree import Branching, EncodedTree, Level, Stored
from splatpack.optimize.encoders.base import Encoded, Encoder, Measured, Payloads
from splatpack.optimize.error_model import worth_keeping
from splatpack.optimize.rate.request import Request
from splatpack.runtime.outputs import Output
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats

_MOST_LEAVES = 1 << 15
"""Full ones. More would make an index too large to read back."""
_COARSE_BYTES = 0.78
"""What `--size` sets aside for a coarse splat, as a share of the bytes of one of the finest level."""
_SIZE_POWER = 0.88
"""A coarse level's bytes go with this power of its count."""
_COARSE_SPLAT_BYTES = 8
"""What `--size` sets aside for a coarse splat, where a level is given as a count."""


class Chunk(NamedTuple):
    """A chunk before its last, lossless step of compression, which trials for a quality do without."""

    cells: list[np.ndarray]
    """The rows of the measured splats in each cell."""
    coded: Any
    is_environment: bool = False


class LevelPlan(NamedTuple):
    splats: int
    size: int | None = None
    """In bytes. With None, the level is coded as finely as its own error warrants."""


@dataclass(frozen=True, kw_only=True)
class TreeEncoder(Encoder):
    """To rate control, it is the encoder of the finest level. A region's payload is a list of `Chunk`."""

    options: TreeOptions
    count: int
    """Splats in the source."""
    horizon: Horizon | None = None

    leaf_size: ClassVar[int] = 0
    """The most bytes that a leaf adds to the index, beyond `Stored.size`."""
    colour_gain: ClassVar[float] = 2.5
    """How much more a coarse splat's colour weighs, where a format rounds each channel apart and so leaves
    coloured blotches. From 1 to 3, PSNR for the bytes is the same."""
    coarseness: ClassVar[float] = 0.2
    """A coarse level's price, over its `Node.distortion` for each value in it. On real captures with and
    without SH, coding then adds about 1 to 2 dB to the error of merging."""

    def __post_init__(self) -> None:
        if self.options.chunk_splats and self.count > _MOST_LEAVES * self.leaf_splats(self.count):
            least = -(
                -self.count * self.options.chunk_splats // (_MOST_LEAVES * self.leaf_splats(self.count))
            )
            raise OptionError(f"--chunk-splats must be about {least:,.0f} or more for {self.count:,} splats")

    @property
    @abstractmethod
    def head_size(self) -> int:
        """At least the bytes of an output without any chunk."""

    @property
    @abstractmethod
    def branching(self) -> Branching:
        """How cells join into those of the next coarser level."""

    @abstractmethod
    def leaf_splats(self, count: int) -> float:
        """The most splats in a leaf, in a region that keeps `count`."""

    @abstractmethod
    def usual_counts(self, finest: int) -> list[int]:
        """The splats in each coarse level, unless the user has chosen them."""

    @abstractmethod
    def encode_chunk(self, cells: Sequence[Measured], price: float) -> tuple[list[Encoded], Any]:
        """Each cell as it decodes, and what `pack` needs. It pickles."""

    @abstractmethod
    def pack(self, coded: Any) -> tuple[Any, int, Sequence[np.ndarray]]:
        """What `write_tree` finds in the store for a chunk, and its `Stored.size` and `Stored.boxes`."""

    @abstractmethod
    def write_tree(self, output: Output, tree: EncodedTree) -> WriteReport:
        """The report counts the splats of the finest level and of the environment."""

    def chunk_cells(self, counts: Sequence[int]) -> list[slice]:
        """Which of a run of cells with these counts make each chunk."""
        return [slice(number, number + 1) for number in range(len(counts))]

    def leaf_limit(self, limit: int) -> int:
        """The bytes for the finest level, in an output of at most `limit`."""
        levels = self.options.levels
        if levels is None:
            levels = tuple(count / self.count for count in self.usual_counts(self.count))
        shares = sum(level for level in levels if isinstance(level, float))
        counted = _COARSE_SPLAT_BYTES * sum(level for level in levels if isinstance(level, int))
        return int(max(limit - counted, limit / (1 + len(levels))) / (1 + _COARSE_BYTES * shares))

    def plan(self, finest: int, size: int, limit: int | None) -> list[LevelPlan]:
        """The coarse levels over a finest one of so many splats and bytes."""
        counts = self.usual_counts(finest) if self.options.levels is None else self.options.counts(finest)
        if limit is None:
            return [LevelPlan(count) for count in counts]
        each = (limit - size) / max(sum(count**_SIZE_POWER for count in counts), 1)
        return [LevelPlan(count, int(each * count**_SIZE_POWER)) for count in counts]

    def polished(
        self, job: Job, levels: list[Level], plan: Sequence[LevelPlan], request: Request
    ) -> list[Level]:
        """The merged levels as they are to be encoded."""
        return levels

    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        spread = [piece.splats[:: 1 + len(piece.splats) // 4096] for piece in sample if len(piece.splats)]
        if not (self.options.environment and spread):
            return self
        return replace(self, horizon=Horizon.of(Splats.concatenate(spread), self.count))

    def encode(self, region: Measured, price: float) -> Encoded:
        rows = worth_keeping(region.sensitivity, price)
        is_sky = self.horizon.beyond(region.splats)[rows] if self.horizon else np.zeros(len(rows), bool)
        near = rows[~is_sky]
        cells = split_cells(region.splats.positions.take(near, axis=0), self.leaf_splats(len(near)))
        return self.encode_cells(region, [near[cell] for cell in cells], price, rows[is_sky])

    def encode_cells(
        self, measured: Measured, cells: Sequence[np.ndarray], price: float, sky: np.ndarray | None = None
    ) -> Encoded:
        """Every splat of these cells, which are given as rows of `measured`, and of the environment."""
        measured = measured._replace(sensitivity=replace(measured.sensitivity, keep_all=True))
        chunks = [Chunk(list(cells[run]), None) for run in self.chunk_cells([len(rows) for rows in cells])]
        chunks += [] if sky is None or not len(sky) else [Chunk([sky], None, is_environment=True)]
        if not chunks:
            return Encoded(measured.splats[:0], np.empty(0, np.int64), [])

        def encode(chunk: Chunk) -> tuple[list[Encoded], Any]:
            return self.encode_chunk([measured.take(rows) for rows in chunk.cells], price)

        decoded, rows, payload = [], [], []
        for chunk, (encoded, coded) in zip(chunks, parallel_map(encode, chunks), strict=True):
            decoded += [cell.decoded for cell in encoded]
            rows += [own[cell.rows] for own, cell in zip(chunk.cells, encoded, strict=True)]
            payload.append(chunk._replace(coded=coded))
        return Encoded(
            Splats.concatenate(decoded).replace(meta=measured.splats.meta), np.hstack(rows), payload
        )

    def store_chunks(self, store: Store, name: str, chunks: Sequence[Chunk]) -> list[Stored]:
        def store_one(number: int) -> Stored:
            return Stored.put(store, f"{name} {number}", *self.pack(chunks[number].coded))

        return parallel_map(store_one, range(len(chunks)))

    def size(self, payloads: Payloads) -> int:
        """At least that of an output with the finest level alone."""

        def size(chunk: Chunk) -> int:
            return self.pack(chunk.coded)[1] + self.leaf_size * len(chunk.cells)

        return self.head_size + sum(sum(parallel_map(size, chunks)) for chunks in payloads())

    def write(self, output: Output, payloads: Payloads) -> WriteReport:
        raise NotImplementedError("the finest level is written with the others, by lod.levels.write_levels")
