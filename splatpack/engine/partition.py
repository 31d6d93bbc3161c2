"""Cut a scene of any size into compact regions that each fit in memory.

One pass samples the positions, from which a k-d tree is built. A second pass sorts each run of the input
by region and stores it. A region is then the matching piece of every run.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from splatpack.codec.blocks import position_bounds
from splatpack.edit.filters import usable_rows
from splatpack.engine.job import Job
from splatpack.engine.runs import Run, map_runs
from splatpack.engine.store import Store
from splatpack.formats.losses import clipped_notes, dropped_notes
from splatpack.kernels.morton import morton_order
from splatpack.kernels.rows import take_rows
from splatpack.runtime.threads import parallel_map
from splatpack.scene import ATTRIBUTES, Splats, is_passive
from splatpack.source import Header, Part, Source, row_bytes

REGION_SPLATS = 400_000
"""The usual limit on a region's splats: about 100 MB at SH degree 3, which one task can hold and render."""
_LARGEST_VALUE = 1000
"""No trained colour or log scale comes near this. Larger ones would overflow when squared and summed."""
_SAMPLES_PER_REGION = 4096
_FILL = 0.88
"""The share of the limit that a region is planned to hold. Splits come from a sample, so a region's true
count varies by 1/√4096 of itself; the remaining 12% is over eight standard deviations of that."""


@dataclass(frozen=True, eq=False)
class Region:
    """A handle on the splats of one box of space. Coordinates are relative to the scene's origin."""

    index: int
    count: int
    bounds: np.ndarray
    """(2, 3) float32: the least and the greatest centre. Boxes of two regions at most touch."""
    path: str
    """The way from the k-d tree's root: "0" for each lower half and "1" for each upper one."""
    header: Header
    store: Store
    prefix: str
    """How the names of the stored runs begin."""
    pieces: np.ndarray
    """(k, 3) int32: the run's number, the first row in it and the row count of each stored piece."""

    def load(self) -> Splats:
        """The region's splats in Morton order. Takes up to twice their size while it runs."""
        scene, start, width = self.header.allocate(self.count), 0, row_bytes(self.header)
        for run, first, rows in self.pieces.tolist():
            columns = [column[start : start + rows] for column in _columns(scene)]
            self.store.read_into(f"{self.prefix} {run}", first * width, columns)
            start += rows
        return _take(scene, morton_order(scene.positions))


@dataclass(frozen=True)
class _Split:
    """Splats with `(position[axis], identity) < (value, tie)` go low, so even coincident splats divide."""

    axis: int
    value: np.float32
    tie: np.uint64
    low: _Split | None
    high: _Split | None


def partition(
    source: Source, job: Job, size: int = REGION_SPLATS, extras: bool = False, clip: bool = True
) -> list[Region]:
    """Regions of about equal counts, at most `size` each, in depth-first order of a k-d tree.

    Rows that cannot be drawn are dropped, with a sentence in `job.notes`. Extra columns are left out
    (`filter_3D` is fused first) unless `extras` is true. With `clip`, colours and log scales beyond ±1,000
    are clipped and counted. The regions depend on the source and `size` alone.
    """
    count = source.header.count
    kept = {name: kind for name, kind in source.header.extras.items() if extras and not is_passive(name)}
    header = replace(source.header, extras=kept, details={}, notes=())
    tree = _plan(source, job, size) if count > size else None
    prefix, paths = job.unique_name("run"), list(_leaves(tree))
    # Every region may have a piece in every run: millions for a large scene, so they are kept as arrays.
    numbers, counts, clipped = [], [], 0
    bounds = np.repeat(position_bounds(np.empty((0, 3), np.float32))[None], len(paths), axis=0)
    store_run = partial(_store_run, job.store, prefix, header, tree, clip)
    for number, rows, boxes, too_large in map_runs("Partitioning", store_run, source, job):
        numbers.append(number)
        counts.append(rows)
        clipped += too_large
        np.minimum(bounds[:, 0], boxes[:, 0], out=bounds[:, 0])
        np.maximum(bounds[:, 1], boxes[:, 1], out=bounds[:, 1])
    regions: list[Region] = []
    runs, firsts = np.array(numbers, np.int32), np.zeros(len(numbers), np.int32)
    by_region = np.array(counts, np.int32).reshape(-1, len(paths)).T
    for path, box, rows in zip(paths, bounds, by_region, strict=True):
        if total := int(rows.sum()):
            pieces = np.stack([runs, firsts, rows], axis=1)[rows > 0]
            regions.append(Region(len(regions), total, box, path, header, job.store, prefix, pieces))
            firsts += rows
    job.notes += dropped_notes(count - sum(region.count for region in regions))
    job.notes += clipped_notes(
        {f"colour values and log scales to ±{_LARGEST_VALUE:,}": clipped} if clipped else {}
    )
    return regions


def _plan(source: Source, job: Job, size: int) -> _Split | None:
    share = min(1.0, _SAMPLES_PER_REGION / (_FILL * size))
    samples = list(map_runs("Surveying", partial(_sample_run, share), source, job))
    positions, identities = (np.concatenate(column) for column in zip(*samples, strict=True))
    regions = -(-len(positions) // (size if share == 1 else _SAMPLES_PER_REGION))
    return _build(positions, identities, regions)


def _identities(number: int, count: int) -> np.ndarray:
    """A unique, ascending number for each row of block `number`, to break ties between equal positions."""
    return np.arange(number << 32, (number << 32) + count, dtype=np.uint64)


def _sample_run(share: float, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Rows are drawn at random, not at a stride, which a scene of repeated tiles could fall in step with."""

    def sample(numbered: tuple[int, Part]) -> tuple[np.ndarray, np.ndarray]:
        number, block = numbered[0], numbered[1]()
        rows = np.flatnonzero(np.random.default_rng(number).random(len(block)) < share)
        rows = rows[usable_rows(block[rows])]
        return block.positions[rows], _identities(number, len(block))[rows]

    positions, identities = zip(*parallel_map(sample, run), strict=True)
    return np.concatenate(positions), np.concatenate(identities)


def _build(positions: np.ndarray, identities: np.ndarray, regions: int) -> _Split | None:
    """The k-d tree that cuts these samples into `regions` equal parts. `identities` must ascend."""
    if regions < 2:
        return None
    # The spread of the middle, not the extent, so that outliers do not choose the axis.
    low, high = np.quantile(positions[:: len(positions) // 8192 + 1].astype(float), [0.1, 0.9], axis=0)
    axis, lower = int(np.argmax(high - low)), regions // 2
    along, rank = positions[:, axis].copy(), len(positions) * lower // regions
    value = np.partition(along, rank)[rank]
    tie = identities[along == value][rank - np.count_nonzero(along < value)]
    below = _goes_low(along, identities, value, tie)
    halves = (below, lower), (~below, regions - lower)
    return _Split(axis, value, tie, *(_build(positions[rows], identities[rows], n) for rows, n in halves))


def _goes_low(along: np.ndarray, identities: np.ndarray, value: np.float32, tie: np.uint64) -> np.ndarray:
    return (along < value) | ((along == value) & (identities < tie))


def _leaves(node: _Split | None, path: str = "") -> Iterator[str]:
    if node is None:
        yield path
    else:
        yield from _leaves(node.low, path + "0")
        yield from _leaves(node.high, path + "1")


def _route(
    node: _Split | None, path: str, rows: np.ndarray, axes: np.ndarray, identities: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """The rows that fall in each region that gets any."""
    if node is not None and len(rows):
        below = _goes_low(axes[node.axis].take(rows), identities.take(rows), node.value, node.tie)
        yield from _route(node.low, path + "0", rows.compress(below), axes, identities)
        yield from _route(node.high, path + "1", rows.compress(~below), axes, identities)
    elif len(rows):
        yield path, rows


def _store_run(
    store: Store, prefix: str, header: Header, tree: _Split | None, clip: bool, run: Run
) -> tuple[int, np.ndarray, np.ndarray, int]:
    """Store a run, piece after piece.

    Returns its number, the count and bounds of each leaf's piece, and how many values were clipped.
    """

    def read(numbered: tuple[int, Part]) -> tuple[Splats, np.ndarray, int]:
        block = numbered[1]()
        block = block if "filter_3D" in header.extras else block.fuse_filter()
        block = block.replace(extras={name: block.extras[name] for name in header.extras})
        clipped, count = _clipped(block) if clip else (block, 0)
        return clipped, usable_rows(block), count

    blocks, masks, clipped = zip(*parallel_map(read, run), strict=True)
    identities = np.concatenate([_identities(n, len(mask)) for (n, _), mask in zip(run, masks, strict=True)])
    scene, leaves = Splats.concatenate(blocks), {path: leaf for leaf, path in enumerate(_leaves(tree))}
    del blocks
    counts = np.zeros(len(leaves), np.int32)
    bounds = np.repeat(position_bounds(scene.positions[:0])[None], len(leaves), axis=0)

    def pieces() -> Iterator[np.ndarray]:
        usable = np.flatnonzero(np.concatenate(masks))
        for path, rows in _route(tree, "", usable, scene.positions.T.copy(), identities):
            piece = scene if len(rows) == len(scene) else _take(scene, rows)
            counts[leaves[path]], bounds[leaves[path]] = len(rows), position_bounds(piece.positions)
            yield from _columns(piece)

    store.put_arrays(f"{prefix} {run[0][0]}", pieces())
    return run[0][0], counts, bounds, sum(clipped)


def _clipped(block: Splats) -> tuple[Splats, int]:
    clipped = 0
    for name in ("log_scales", "sh_dc", "sh_rest"):
        values = getattr(block, name)
        if not -_LARGEST_VALUE <= values.min(initial=0) <= values.max(initial=0) <= _LARGEST_VALUE:
            too_large = np.isfinite(values) & (np.abs(values) > _LARGEST_VALUE)
            block = block.replace(
                **{name: np.where(too_large, values.clip(-_LARGEST_VALUE, _LARGEST_VALUE), values)}
            )
            clipped += int(np.count_nonzero(too_large))
    return block, clipped


def _columns(scene: Splats) -> list[np.ndarray]:
    return [*scene.arrays, *scene.extras.values()]


def _take(scene: Splats, rows: np.ndarray) -> Splats:
    arrays = {name: take_rows(getattr(scene, name), rows) for name in ATTRIBUTES}
    return scene.replace(**arrays, extras={name: column[rows] for name, column in scene.extras.items()})
