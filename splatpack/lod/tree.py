"""Building the tree of merged splats as steps of a job. Each node's splats wait in the store."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import TypeVar

import numpy as np

from splatpack.engine.job import Job
from splatpack.engine.partition import REGION_SPLATS, Region, partition
from splatpack.engine.store import Store
from splatpack.lod.cells import Cell, coarsen
from splatpack.lod.octree import (
    LARGEST_ROOT,
    SMALLEST_LEVEL,
    cell_splats,
    find_families,
    leaf_paths,
    split_cells,
)
from splatpack.optimize.importance.visibility import measure_visibility, task_memory
from splatpack.render.camera import Camera
from splatpack.scene import Splats
from splatpack.source import Source

T = TypeVar("T")

_LEAST_REDUCTION = 4


@dataclass(frozen=True)
class Node:
    """A handle on a `Cell` in the store."""

    name: str
    path: str
    count: int
    children: range = range(0)
    """Their numbers in the next finer level."""
    error: float = 0.0
    cost: float = 0.0


Level = list[Node]
"""In the order of their paths."""


def count_of(nodes: Sequence[Node]) -> int:
    return sum(node.count for node in nodes)


def store_leaves(
    store: Store, name: str, region: Region, splats: Splats, weights: np.ndarray, cells: Sequence[np.ndarray]
) -> Level:
    """A region's leaves, from rows of `splats` that `split_cells` has cut up."""
    leaves = []
    for path, rows in zip(leaf_paths(region.path, len(cells)), cells, strict=True):
        leaves.append(Node(f"{name} {path}", path, len(rows)))
        store.put(leaves[-1].name, Cell(splats[rows], weights[rows]))
    return leaves


def every_leaf(source: Source, job: Job, cameras: Sequence[Camera] | None = None, views: int = 0) -> Level:
    """Leaves that hold every splat that can be drawn. `views` renders of each region guide later merges."""
    regions = partition(source, job, REGION_SPLATS, extras=True)
    task = partial(_cut_region, job.unique_name("leaf"), cameras, views)
    memory = task_memory(source.header, max((region.count for region in regions), default=0))
    return [leaf for own in job.map("Cutting cells", task, regions, memory) for leaf in own]


def _cut_region(name: str, cameras: Sequence[Camera] | None, views: int, region: Region) -> Level:
    splats = region.load()
    weights = measure_visibility(splats, cameras, views)
    return store_leaves(region.store, name, region, splats, weights, split_cells(splats.positions))


def build_levels(job: Job, leaves: Level, counts: Sequence[int], same_cells: bool = False) -> list[Level]:
    """The leaves, then a level of about each of `counts` splats. The last has one node.

    With `same_cells`, every node has one child, so that a leaf's cell can be drawn at any level by itself.
    """
    levels = [leaves]
    for planned in counts:
        finer, total = levels[-1], count_of(levels[-1])
        count = min(planned, total // _LEAST_REDUCTION)
        if count < SMALLEST_LEVEL:
            break
        last = count <= LARGEST_ROOT and not same_cells
        most = 0 if same_cells else cell_splats(count) * total / count
        paths, sizes = [node.path for node in finer], [node.count for node in finer]
        families = [("", range(len(finer)))] if last else find_families(paths, sizes, most)
        members = [(path, children, finer[children.start : children.stop]) for path, children in families]
        tasks = batches(members, lambda family: count_of(family[2]))
        merge = partial(_merge_batch, job.store, job.unique_name("cell"), count / total)
        memory = task_memory(job.source.header, min(total, REGION_SPLATS))
        levels.append([node for own in job.map("Merging a level", merge, tasks, memory) for node in own])
        if last:
            break
    return levels


def batches(items: Sequence[T], count: Callable[[T], int]) -> list[list[T]]:
    """Runs of neighbours with about equal counts, each no larger than a region."""
    counts = np.array([count(item) for item in items])
    shares = (np.cumsum(counts) - counts / 2) / counts.sum()
    numbered = zip((shares * math.ceil(counts.sum() / REGION_SPLATS)).astype(int), items, strict=True)
    return [[item for _, item in run] for _, run in groupby(numbered, lambda pair: pair[0])]


def load_splats(store: Store, node: Node) -> Splats:
    return store.get(node.name).splats


def _merge_batch(store: Store, name: str, share: float, families: list[tuple[str, range, Level]]) -> Level:
    cells = [[store.get(node.name) for node in nodes] for _, _, nodes in families]
    count = round(share * sum(count_of(nodes) for _, _, nodes in families))

    def nodes() -> Iterator[Node]:
        for (path, children, finer), merged in zip(families, coarsen(cells, count), strict=True):
            store.put(f"{name} {path}", merged.cell)
            error = math.hypot(merged.error, max(node.error for node in finer))
            yield Node(f"{name} {path}", path, len(merged.cell.splats), children, error, merged.cost)

    return list(nodes())
