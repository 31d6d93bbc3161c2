"""Building the tree of merged splats as steps of a job. Each node's splats wait in the store."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from splatpack.edit.decimation import distance_weights
from splatpack.edit.mixture import local_widths, typical_width
from splatpack.engine.job import Job
from splatpack.engine.partition import REGION_SPLATS, Region, partition
from splatpack.engine.store import Store
from splatpack.lod.cells import Cell, coarsen
from splatpack.lod.octree import cell_splats, find_families, leaf_paths, split_cells
from splatpack.optimize.importance.measure import task_memory
from splatpack.scene import Splats
from splatpack.source import Source

T = TypeVar("T")

_LARGEST_FAMILY = 1.5
"""In regions. A family is merged by one task, so this bounds the memory."""


@dataclass(frozen=True)
class Branching:
    """How the cells of a level join into those of the next coarser one."""

    cell_splats: int | None = None
    """The most splats in a cell. With None it suits the level's count, and is not strict."""
    root_splats: int = 0
    """A level of no more than this is one cell."""
    same_cells: bool = False
    """Every node has one child, so that a leaf's cell can be drawn at any level by itself."""


@dataclass(frozen=True)
class Node:
    """A handle on a `Cell` in the store."""

    name: str
    path: str
    count: int
    finest: int
    """The splats of the finest level that it stands for."""
    children: range = range(0)
    """Their numbers in the next finer level."""
    error: float = 0.0
    """As in `Merged`, but against the finest level."""
    cost: float = 0.0
    distortion: float = 0.0
    """As in `Merged`, but against the finest level."""


Level = list[Node]
"""In the order of their paths."""


class Stored(NamedTuple):
    """A handle on a finished chunk in the store."""

    name: str
    size: int
    """At least what it adds to the output, its entries in the index included."""
    boxes: Sequence[np.ndarray]
    """(2, 3) corners around the decoded splats of each of its cells."""

    @classmethod
    def put(cls, store: Store, name: str, packed: object, size: int, boxes: Sequence[np.ndarray]) -> Stored:
        store.put(name, packed)
        return cls(name, size, boxes)


class EncodedTree(NamedTuple):
    """Levels come finest first. A level's chunks hold its nodes in order."""

    store: Store
    levels: Sequence[Level]
    chunks: Sequence[Sequence[Stored]]
    environment: Sequence[Stored] = ()


def count_of(nodes: Sequence[Node]) -> int:
    return sum(node.count for node in nodes)


def store_leaves(store: Store, name: str, path: str, region: Cell, cells: Sequence[np.ndarray]) -> Level:
    """The leaves of the region at `path`, from its rows as `split_cells` has cut them up."""
    leaves = []
    for own, rows in zip(leaf_paths(path, len(cells)), cells, strict=True):
        leaves.append(Node(f"{name} {own}", own, len(rows), len(rows)))
        store.put(leaves[-1].name, region.take(rows))
    return leaves


def every_leaf(source: Source, job: Job, most: int | None) -> Level:
    """Leaves of at most `most` splats, which hold all that can be drawn. Nothing is rendered."""
    regions = partition(source, job, REGION_SPLATS, extras=True)
    memory = task_memory(source.header, max((region.count for region in regions), default=0))
    task = partial(_cut_region, job.unique_name("leaf"), most)
    return [leaf for own in job.map("Cutting cells", task, regions, memory) for leaf in own]


def _cut_region(name: str, most: int | None, region: Region) -> Level:
    splats = region.load()
    whole = Cell(splats, distance_weights(local_widths(splats.log_scales) / typical_width(splats)))
    cells = split_cells(splats.positions, most or cell_splats(len(splats), leaves=True))
    return store_leaves(region.store, name, region.path, whole, cells)


def build_levels(job: Job, leaves: Level, counts: Sequence[int], branching: Branching) -> list[Level]:
    """A level of about each of `counts` splats, merged from the one before.

    A level that cannot be, having no fewer splats than the one before or fewer than cells, is empty.
    """
    levels: list[Level] = []
    finer = leaves
    for count in counts:
        total = count_of(finer)
        families = _families(finer, count, branching) if 0 < count < total else []
        if not 0 < len(families) <= count:
            levels.append([])
            continue
        members = [(path, children, finer[children.start : children.stop]) for path, children in families]
        levels.append(finer := _merged(job, members, count / total, branching.cell_splats))
    return levels


def thinned(job: Job, level: Level, share: float) -> Level:
    """The same nodes, merged further to this share of their splats."""
    families = [(node.path, node.children, [node]) for node in level]
    return _merged(job, families, share, None)


def _merged(job: Job, families: list[tuple[str, range, Level]], share: float, most: int | None) -> Level:
    """A node for each family, which is given as the node's path and children, and the nodes to merge."""
    tasks = batches(families, lambda family: count_of(family[2]))
    merge = partial(_merge_batch, job.store, job.unique_name("cell"), share, most)
    memory = task_memory(job.source.header, max(sum(count_of(own[2]) for own in task) for task in tasks))
    return [node for own in job.map("Merging a level", merge, tasks, memory) for node in own]


def _families(finer: Level, count: int, branching: Branching) -> list[tuple[str, range]]:
    """The path and the children of each node of a level of `count` splats."""
    if branching.same_cells:
        return [(node.path, range(number, number + 1)) for number, node in enumerate(finer)]
    total, largest = count_of(finer), _LARGEST_FAMILY * REGION_SPLATS
    if count <= branching.root_splats and total <= largest:
        return [("", range(len(finer)))]
    most = (branching.cell_splats or cell_splats(count)) * total / count
    return find_families([node.path for node in finer], [node.count for node in finer], min(most, largest))


def batches(items: Sequence[T], count: Callable[[T], int]) -> list[list[T]]:
    """Runs of neighbours with about equal counts, each no larger than a region."""
    counts = np.array([count(item) for item in items])
    shares = (np.cumsum(counts) - counts / 2) / counts.sum()
    numbered = zip((shares * math.ceil(counts.sum() / REGION_SPLATS)).astype(int), items, strict=True)
    return [[item for _, item in run] for _, run in groupby(numbered, lambda pair: pair[0])]


def load_splats(store: Store, node: Node) -> Splats:
    return store.get(node.name).splats


def _merge_batch(
    store: Store, name: str, share: float, most: int | None, families: list[tuple[str, range, Level]]
) -> Level:
    cells = [[store.get(node.name) for node in nodes] for _, _, nodes in families]
    count = round(share * sum(count_of(nodes) for _, _, nodes in families))

    def nodes() -> Iterator[Node]:
        for (path, children, finer), own, merged in zip(families, cells, coarsen(cells, count), strict=True):
            if most and len(merged.cell.splats) > most:  # The cheapest merges of the batch lay elsewhere.
                (merged,) = coarsen([own], most)
            store.put(f"{name} {path}", merged.cell)
            error = math.hypot(merged.error, max(node.error for node in finer))
            distortion = merged.distortion + sum(node.distortion for node in finer)
            counts = len(merged.cell.splats), sum(node.finest for node in finer)
            yield Node(f"{name} {path}", path, *counts, children, error, merged.cost, distortion)

    return list(nodes())
