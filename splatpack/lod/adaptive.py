"""`compress --lod` under rate control.

The leaves are encoded as a flat file would be, to the target. The coarse levels are merged from the splats
that the leaves keep, and each is given a number of bytes, for which the same search finds its price.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from splatpack.engine.job import Job
from splatpack.errors import LimitError
from splatpack.formats.spk.writer import spk_size, write_spk
from splatpack.jobs.adaptive import graded_report, recorded, request_of
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.lod.level import encode_level, fitted_level
from splatpack.lod.nodes import StoredBlock, TreeFile, store_block
from splatpack.lod.octree import TOP_SHARE, plan_levels, split_cells
from splatpack.lod.tree import Level, build_levels, count_of, store_leaves
from splatpack.optimize.encoders.base import Measured, Payloads
from splatpack.optimize.encoders.spk import SpkEncoder, start
from splatpack.optimize.error_model import worth_keeping
from splatpack.optimize.importance.visibility import visibility
from splatpack.optimize.rate.control import Encoding
from splatpack.optimize.rate.regions import EncodedRegion, memory_of
from splatpack.optimize.rate.search import Target
from splatpack.optimize.rate.solve import solve
from splatpack.runtime.outputs import Output
from splatpack.source import Source

PREVIEW_BYTES = 100_000
"""One level, and all above it, lie within this many bytes of the file's start."""

_BYTES_PER_SPLAT = 7.0
"""Of a coarse level. About here, a byte buys as much in finer steps as it does in more splats."""
_BYTES_PER_ROOT_SPLAT, _BLOCK_BYTES = 11.0, 150
"""The model was fitted to far finer splats, and predicts the root's badly."""
_LEAST_LEVEL_BYTES = 400
_DESCRIPTION_AND_INDEX = 3200
"""The most of them that comes before the end of the preview, beyond what its blocks are charged."""
_INDEX_PAGES = 300
_FITTING_STEPS, _REFINING_STEPS, _FEWEST_TO_FIT = 60, 300, 4000
"""The preview is the first impression, and is small in any scene, so it is always fitted, if briefly. Where
it is smaller still, the whole file arrives soon after it."""


@dataclass(frozen=True)
class LeafEncoder(SpkEncoder):
    """Each block is a cell of the tree."""

    def block_rows(self, region: Measured, price: float) -> list[np.ndarray]:
        rows = worth_keeping(region.sensitivity, price)
        return [rows[cell] for cell in split_cells(region.splats.positions.take(rows, axis=0))]

    def size(self, payloads: Payloads) -> int:
        """Of a tree file with these leaves alone."""
        roots = [(-1, 0.0)] * sum(map(len, payloads()))
        return spk_size(*self.head, chain.from_iterable(payloads()), roots)


def compress_adaptive_tree(
    source: Source, output: Output, job: Job, settings: CompressSettings
) -> CompressReport:
    target = Target(size=settings.size)
    flat, losses = start(source, settings.sh_degree, recorded(settings), **settings.options)
    unfitted = LeafEncoder(flat.header)
    best = solve(source, job, unfitted, replace(request_of(settings, losses), size=_leaf_target(target).size))
    encoder = best.encoding.encoder
    assert isinstance(encoder, LeafEncoder) and encoder.stage is not None

    leaves, leaf_blocks = _leaves(job, encoder, best.encoding)
    if target.size and best.grade and best.grade.psnr < math.inf and not leaves:
        raise LimitError(f"{output.name}: {target.size:,} bytes are too few to hold any of the scene")
    leaf_size = job.once("Sizing", partial(encoder.size, best.encoding.payloads))
    budgets = _budgets(leaf_size, spk_size(*encoder.head, [], []), target.size)
    counts = [round(budget / _BYTES_PER_SPLAT) for budget in budgets[:-1]]
    counts += [max(1, round((budget - _BLOCK_BYTES) / _BYTES_PER_ROOT_SPLAT)) for budget in budgets[-1:]]
    levels = build_levels(job, leaves, counts)
    preview = 1 + sum(budget > PREVIEW_BYTES for budget in budgets)
    if preview < len(levels) and count_of(levels[preview]) >= _FEWEST_TO_FIT:
        steps = _REFINING_STEPS if settings.refine else _FITTING_STEPS
        levels[preview] = fitted_level(job, levels[preview], levels[preview - 1], settings.cameras, steps)
    blocks, price = [leaf_blocks], 1.0
    for level, finer, budget in zip(levels[1:], levels, budgets, strict=False):
        price *= (count_of(finer) / count_of(level)) ** 1.5
        trial = encode_level(job, encoder.stage, level, max(budget, _LEAST_LEVEL_BYTES), price)
        blocks, price = [*blocks, trial.result], trial.price

    file = TreeFile(job.store, levels, blocks)
    if target.size and (size := spk_size(*encoder.head, file.blocks(), file.tree)) > target.size:
        raise LimitError(f"{output.name}: cannot be made smaller than {size:,} bytes")
    written = write_spk(output, *encoder.head, file.blocks(), file.tree)
    return graded_report(written, best, settings, losses)


def _leaf_target(target: Target) -> Target:
    """A limit on the size leaves room for the coarse levels."""
    if not target.size:
        return target
    leaves = target.size
    for _ in range(3):
        leaves = target.size - sum(_budgets(leaves, 0, None))
    return replace(target, size=leaves)


def _budgets(leaf_size: int, head_size: int, limit: int | None) -> list[int]:
    """The bytes of each coarse level, finest first."""
    preview = max(PREVIEW_BYTES - head_size - _DESCRIPTION_AND_INDEX, PREVIEW_BYTES / 4) / TOP_SHARE
    counts = plan_levels(leaf_size / _BYTES_PER_SPLAT, preview / _BYTES_PER_SPLAT)
    price = _BYTES_PER_SPLAT
    if limit and counts:
        price = min(price, (limit - leaf_size - _INDEX_PAGES - _LEAST_LEVEL_BYTES) / sum(counts))
    return [int(count * price) for count in counts if price > 0]


def _leaves(job: Job, encoder: LeafEncoder, encoding: Encoding) -> tuple[Level, list[StoredBlock]]:
    task = partial(_cut_region, encoder, job.unique_name("leaf"))
    leaves = list(chain(*job.map("Cutting cells", task, encoding.parts, memory_of(encoding.regions))))
    pairs = zip(leaves, chain.from_iterable(encoding.payloads()), strict=True)
    return leaves, [store_block(job.store, f"{leaf.name} block", block) for leaf, block in pairs]


def _cut_region(encoder: LeafEncoder, name: str, part: EncodedRegion) -> Level:
    studied, price = part.source, part.price
    measured = studied.at(price).measured
    weights, cells = visibility(*measured, bool(studied.request.cameras)), encoder.block_rows(measured, price)
    return store_leaves(studied.store, name, studied.region, measured.splats, weights, cells)
