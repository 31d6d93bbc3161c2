"""Levels in one `.spk`, by its adaptive preset. Each cell is a block.

By default the levels are planned in bytes, around a preview that lies at the start of the file.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from splatpack.codec.blocks import Block
from splatpack.engine.job import Job
from splatpack.engine.store import Store
from splatpack.formats.base import WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.spk.writer import spk_size, write_spk
from splatpack.lod.encoders.base import LevelPlan, TreeEncoder
from splatpack.lod.nodes import TreeFile, packed_block, spk_branching
from splatpack.lod.octree import TOP_SHARE, cell_splats, plan_levels, shrinking
from splatpack.lod.options import TreeOptions
from splatpack.lod.tree import Branching, EncodedTree, Level, count_of, load_splats
from splatpack.optimize.encoders import spk
from splatpack.optimize.encoders.base import Encoded, Measured
from splatpack.optimize.rate.request import Request
from splatpack.optimize.refine import fit_splats
from splatpack.render.camera import Camera
from splatpack.runtime.outputs import Output
from splatpack.scene import Splats
from splatpack.source import Source

PREVIEW_BYTES = 100_000
"""One level, and all above it, lie within this many bytes of the file's start."""

_BYTES_PER_SPLAT = 7.0
"""Of a coarse level. About here, a byte buys as much in finer steps as it does in more splats."""
_BYTES_PER_SH_DEGREE = 0.5
"""What a coarse splat takes besides. A level that is planned too full is thinned, which undoes its fit."""
_BYTES_PER_ROOT_SPLAT = 11.0
"""The entropy model was fitted to far finer splats, and predicts the root's badly."""
_BLOCK_BYTES = 150
"""What a block takes beyond its splats."""
_LEAST_LEVEL_BYTES = 400
_DESCRIPTION_AND_INDEX_BYTES = 3200
"""The most of them that comes before the end of the preview, beyond what its blocks are charged."""
_INDEX_PAGE_BYTES = 300
"""The most that the pages of an index take beyond their entries."""
_FITTING_STEPS = 120
"""The preview is the first thing seen, and is small in any scene, so it is always fitted, if briefly."""
_REFINING_STEPS = 300
"""The same with --refine."""
_FEWEST_TO_FIT = 4000
"""Splats. After a smaller preview, the whole file arrives too soon for fitting to matter."""


@dataclass(frozen=True)
class _BlockEncoder(spk.SpkEncoder):
    """Makes one block of all that it is given."""

    def block_rows(self, region: Measured, price: float) -> list[np.ndarray]:
        return [np.arange(len(region.splats))]


@dataclass(frozen=True, kw_only=True)
class SpkTreeEncoder(TreeEncoder):
    blocks: _BlockEncoder
    colour_gain = 1.0

    @property
    def head_size(self) -> int:
        return spk_size(*self.blocks.head, [], []) + _INDEX_PAGE_BYTES

    @property
    def branching(self) -> Branching:
        return spk_branching(self.options)

    def warming_up(self) -> AbstractContextManager[None]:
        return self.blocks.warming_up()

    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        return replace(self, blocks=self.blocks.fitted(sample, price))

    def leaf_splats(self, count: int) -> float:
        return self.options.chunk_splats or cell_splats(count, leaves=True)

    def encode_chunk(self, cells: Sequence[Measured], price: float) -> tuple[list[Encoded], Block]:
        encoded = self.blocks.encode(cells[0], price)
        return [encoded], encoded.payload[0]

    def pack(self, coded: Block) -> tuple[Block, int, list[np.ndarray]]:
        return packed_block(coded)

    def usual_counts(self, finest: int) -> list[int]:
        return plan_levels(finest, PREVIEW_BYTES / TOP_SHARE / _BYTES_PER_SPLAT)

    def leaf_limit(self, limit: int) -> int:
        if self.options.levels is not None:
            return super().leaf_limit(limit)
        leaves = limit
        for _ in range(3):
            leaves = limit - sum(_level_sizes(leaves, 0, None))
        return leaves

    def plan(self, finest: int, size: int, limit: int | None) -> list[LevelPlan]:
        if self.options.levels is not None:
            return super().plan(finest, size, limit)
        sizes = _level_sizes(size, self.head_size, limit)
        each = _BYTES_PER_SPLAT + _BYTES_PER_SH_DEGREE * self.blocks.header.sh_degree
        counts = [round(size / each) for size in sizes[:-1]]
        counts += [round((size - _BLOCK_BYTES) / _BYTES_PER_ROOT_SPLAT) for size in sizes[-1:]]
        pairs = zip(shrinking(finest, counts), sizes, strict=False)
        return [LevelPlan(count, max(size, _LEAST_LEVEL_BYTES)) for count, size in pairs]

    def polished(
        self, job: Job, levels: list[Level], plan: Sequence[LevelPlan], request: Request
    ) -> list[Level]:
        """With the preview refitted to pictures of the level below it."""
        preview = 1 + sum((level.size or 0) > PREVIEW_BYTES for level in plan)
        if self.options.levels or preview >= len(levels) or count_of(levels[preview]) < _FEWEST_TO_FIT:
            return levels
        if request.out_of_time:
            return levels
        steps = _REFINING_STEPS if request.refine else _FITTING_STEPS
        fit = partial(_fit, job.store, job.unique_name("fitted"), levels[preview - 1], request.cameras, steps)
        return [
            *levels[:preview],
            *job.map("Fitting the preview", fit, [levels[preview]]),
            *levels[preview + 1 :],
        ]

    def write_tree(self, output: Output, tree: EncodedTree) -> WriteReport:
        file = TreeFile(tree)
        return write_spk(output, *self.blocks.head, file.blocks(), file.tree)


def start(
    source: Source, sh_degree: int | None, recorded: dict[str, Any], tree: TreeOptions, **options: Any
) -> tuple[SpkTreeEncoder, Losses]:
    """An encoder for this source, and the ledger of what it leaves out."""
    spk_branching(tree)
    flat, losses = spk.start(source, sh_degree, recorded, **options)
    return SpkTreeEncoder(options=tree, count=source.header.count, blocks=_BlockEncoder(**vars(flat))), losses


def _level_sizes(leaf_size: int, head_size: int, limit: int | None) -> list[int]:
    """The bytes of each coarse level, finest first."""
    preview = max(PREVIEW_BYTES - head_size - _DESCRIPTION_AND_INDEX_BYTES, PREVIEW_BYTES / 4) / TOP_SHARE
    counts = plan_levels(leaf_size / _BYTES_PER_SPLAT, preview / _BYTES_PER_SPLAT)
    each = _BYTES_PER_SPLAT
    if limit and counts:
        each = min(each, (limit - leaf_size - _LEAST_LEVEL_BYTES) / sum(counts))
    return [int(count * each) for count in counts if each > 0]


def _fit(
    store: Store, name: str, finer: Level, cameras: Sequence[Camera] | None, steps: int, level: Level
) -> Level:
    """Both levels must fit in memory."""
    coarse, fine = (Splats.concatenate([load_splats(store, node) for node in own]) for own in (level, finer))
    fitted, start = fit_splats(coarse, fine, cameras, steps), 0
    for node in level:
        store.put(
            f"{name} {node.path}", store.get(node.name)._replace(splats=fitted[start : start + node.count])
        )
        start += node.count
    return [replace(node, name=f"{name} {node.path}") for node in level]
