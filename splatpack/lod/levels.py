"""From the finest level, which rate control has encoded, to a whole tree in any container.

The coarse levels are merged from the splats that the finest keeps. Nothing is rendered for them: what an
error costs in each splat follows from those that it stands for.
"""

from __future__ import annotations

from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from splatpack.engine.job import Job
from splatpack.engine.store import Store
from splatpack.errors import LimitError
from splatpack.formats.base import WriteReport
from splatpack.lod.cells import Cell
from splatpack.lod.encoders.base import TreeEncoder
from splatpack.lod.exposure import Exposure
from splatpack.lod.tree import (
    EncodedTree,
    Level,
    Stored,
    batches,
    build_levels,
    count_of,
    store_leaves,
    thinned,
)
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.encoders.standard.planning import joined
from splatpack.optimize.importance.measure import task_memory
from splatpack.optimize.rate.control import Encoding
from splatpack.optimize.rate.regions import EncodedRegion, memory_of
from splatpack.optimize.rate.request import Request
from splatpack.optimize.rate.search import Attempt, Target, search
from splatpack.runtime.outputs import Output
from splatpack.runtime.report import format_size
from splatpack.scene import Splats

_PLAIN_VALUES = 14
"""The numbers that make a splat without higher SH."""
_LEAST_FACTOR = 2.0**-12
_MOST_FACTOR = 8.0
"""How far a size may raise a level's price. Beyond this, fewer splats look better than coarser ones."""
_FEWEST_TO_THIN = 4000
"""A level with fewer splats is mostly overhead."""
_THINNINGS = 4
_THINNING_POWER = 1.5
"""Bytes fall more slowly than the count, since each chunk has its overhead."""


class _Leaves(NamedTuple):
    nodes: Level
    chunks: list[Stored]
    sky: list[str]
    """Names of measured splats in the store."""


def write_levels(job: Job, output: Output, finest: Encoding, request: Request) -> WriteReport:
    """Write the finest level and those above it. `request.size` is for them all."""
    encoder, limit, memory = finest.encoder, request.size, memory_of(finest.regions)
    assert isinstance(encoder, TreeEncoder)
    price = min((part.price for part in finest.parts), default=1.0)
    finish = partial(_finish_region, job.unique_name("leaf"), encoder)
    finished = job.map("Packing the finest level", finish, finest.parts, memory)
    leaves = [node for own in finished for node in own.nodes]
    chunks = [[chunk for own in finished for chunk in own.chunks]]
    environment: list[Stored] = []
    if sky := [name for own in finished for name in own.sky]:
        encode = partial(_encode_sky, job.store, job.unique_name("environment"), encoder, price)
        environment = job.map("Encoding the environment", encode, [sky], memory)[0]

    size = encoder.head_size + encoder.leaf_size * len(leaves)
    size += sum(chunk.size for chunk in [*chunks[0], *environment])
    plan = encoder.plan(count_of(leaves), size, limit)
    coarse = build_levels(job, leaves, [level.splats for level in plan], encoder.branching)
    plan = [level for level, built in zip(plan, coarse, strict=True) if built]
    levels = encoder.polished(job, [leaves, *filter(None, coarse)], plan, request)
    chunks += [[] for _ in plan]
    # The smallest levels go first, and what they overspend comes off the largest.
    excess = max(0, size + sum(level.size or 0 for level in plan) - limit) if limit else 0
    for number in range(len(plan), 0, -1):
        if (planned := plan[number - 1].size) is None:
            chunks[number] = _encode_level(job, encoder, levels[number], price, 1.0)
            continue
        budget = max(planned - excess * (number == 1), 1)
        may_thin = number == 1 or count_of(levels[number]) >= _FEWEST_TO_THIN
        levels[number], chunks[number] = _fit_level(job, encoder, levels[number], price, budget, may_thin)
        excess += (sum(chunk.size for chunk in chunks[number]) - planned) * bool(limit)

    report = encoder.write_tree(output, EncodedTree(job.store, levels, chunks, environment))
    if limit and report.size > limit:
        raise LimitError(f"{output.name}: cannot be made smaller than {report.size:,} bytes")
    sizes = [format_size(sum(chunk.size for chunk in own)) for own in chunks]
    described = [f"{count_of(level):,} in {size}" for level, size in zip(levels, sizes, strict=True)]
    report.notes.insert(0, f"The splats of each level, finest first: {'; '.join(described)}.")
    report.notes += encoder.options.notes(len(plan))
    if encoder.options.environment:
        found = report.count - count_of(leaves)
        report.notes.append(
            f"The environment holds {found:,} splats." if found else "Found no sky to set apart."
        )
    return report


def _finish_region(name: str, encoder: TreeEncoder, part: EncodedRegion) -> _Leaves:
    store, path = part.source.store, part.source.region.path
    measured, payload, name = part.source.at(part.price).measured, part.payload, f"{name} {path}"
    chunks, sky = [chunk for chunk in payload if not chunk.is_environment], []
    for chunk in payload[len(chunks) :]:
        sky.append(f"{name} sky")
        store.put(sky[-1], measured.take(chunk.cells[0]))
    exposure = Exposure.of(*measured)
    whole = Cell(measured.splats, exposure.weights, exposure)
    nodes = store_leaves(store, name, path, whole, [rows for own in chunks for rows in own.cells])
    return _Leaves(nodes, encoder.store_chunks(store, f"{name} chunk", chunks), sky)


def _encode_sky(
    store: Store, name: str, encoder: TreeEncoder, price: float, parts: list[str]
) -> list[Stored]:
    """The sky of every region, as one chunk."""
    sky = joined([store.get(part) for part in parts])
    chunks = encoder.encode_cells(sky, [], price, np.arange(len(sky.splats))).payload
    return encoder.store_chunks(store, name, chunks)


def _fit_level(
    job: Job, encoder: TreeEncoder, level: Level, finest_price: float, budget: int, may_thin: bool
) -> tuple[Level, list[Stored]]:
    """A level in `budget` bytes or, failing that, in as few as look well. `may_thin` allows more merging."""

    @cache
    def chunks_at(factor: float) -> list[Stored]:
        return _encode_level(job, encoder, level, finest_price, factor)

    def attempt(factor: float) -> Attempt[list[Stored]]:
        chunks = chunks_at(min(max(factor, _LEAST_FACTOR), _MOST_FACTOR))
        return Attempt(factor, sum(chunk.size for chunk in chunks), None, chunks)

    best = search(Target(size=budget), attempt, 1.0)
    for _ in range(_THINNINGS * may_thin):
        if not best.size or best.size <= budget or count_of(level) == len(level):
            break
        level = thinned(job, level, (budget / best.size) ** _THINNING_POWER)
        chunks_at.cache_clear()
        best = search(Target(size=budget), attempt, _MOST_FACTOR)
    return level, best.result


def _encode_level(
    job: Job, encoder: TreeEncoder, level: Level, finest_price: float, factor: float
) -> list[Stored]:
    tasks = batches(level, lambda node: node.count)
    memory = task_memory(job.source.header, max(map(count_of, tasks)))
    encode = partial(_encode_nodes, job.store, job.unique_name("chunk"), encoder, finest_price, factor)
    return list(chain.from_iterable(job.map("Encoding a coarse level", encode, tasks, memory)))


def _encode_nodes(
    store: Store, name: str, encoder: TreeEncoder, finest_price: float, factor: float, nodes: Level
) -> list[Stored]:
    """Neighbouring nodes at `factor` times the price that their own error warrants."""
    cells = [store.get(node.name) for node in nodes]
    splats = Splats.concatenate([cell.splats for cell in cells])
    exposure = Exposure.joined([cell.exposure for cell in cells])
    reduction = sum(node.finest for node in nodes) / len(splats)
    sensitivity = exposure.sensitivity(splats, reduction, encoder.colour_gain)
    values = len(splats) * _PLAIN_VALUES + splats.sh_rest.size
    warranted = encoder.coarseness * sum(node.distortion for node in nodes) / values
    rise = max(factor * (1 + warranted / finest_price), 1)
    # The error model meets a high price by letting faint splats go to ruin, which these must not. So the
    # price stays that of the finest level, and errors weigh less.
    sensitivity = sensitivity.scaled(np.full(len(splats), 1 / rise))
    rows = np.split(np.arange(len(splats)), np.cumsum([node.count for node in nodes])[:-1])
    encoded = encoder.encode_cells(Measured(splats, sensitivity), rows, finest_price)
    return encoder.store_chunks(store, f"{name} {nodes[0].path}", encoded.payload)
