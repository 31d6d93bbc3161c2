"""As much of a scene as choosing views or matching splats needs, whatever its size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from splatpack.kernels.morton import morton_order
from splatpack.runtime.resources import working_memory
from splatpack.scene import Splats
from splatpack.source import MemorySource, Source, copy_splats, row_bytes

T = TypeVar("T")

WHOLE_SPLATS = 1_000_000
_FILL = 0.8  # Of that, what the cubes are planned to hold.
_SAMPLE_ROWS = 1 << 15


def held_if_small(source: Source) -> Source:
    """The same scene, decoded once if it fits well in memory, for jobs that read it several times."""
    fits = source.header.count * row_bytes(source.header) <= working_memory() // 8
    return MemorySource(source.read()) if fits and not isinstance(source, MemorySource) else source


def subject_of(source: Source) -> Splats:
    """Enough splats to frame a scene by: all of a small one, and the middle of a large one."""
    return Excerpt.choose(source, 1).read(source)


def picked_evenly(items: list[T], most: int | None) -> list[T]:
    """At most `most` of `items`, at even steps from the first; all of them for None."""
    count = min(most or len(items), len(items))
    return [items[n * len(items) // count] for n in range(count)]


@dataclass(frozen=True)
class Excerpt:
    """Cubes of a scene at their full density, in world coordinates. With no cubes, all of it."""

    centres: np.ndarray
    half_sides: np.ndarray

    @classmethod
    def choose(cls, source: Source, cubes: int) -> Excerpt:
        """A small scene whole. Of a large one, its middle and `cubes - 1` other places."""
        stride = max(1, source.header.count // _SAMPLE_ROWS)
        points = np.empty((0, 3))
        if source.header.count > WHOLE_SPLATS:
            points = np.concatenate(list(source.map(lambda block: block.positions[::stride].copy())))
            points = points[np.isfinite(points).all(1)]
        if not len(points):
            return cls(np.empty((0, 3)), np.empty(0))
        points = points[morton_order(points)].astype(float)
        middle = points[abs(points - np.median(points, 0)).max(1).argmin()]
        others = points[(2 * np.arange(cubes - 1) + 1) * len(points) // max(1, 2 * cubes - 2)]
        centres, share = np.vstack([middle, others]), _FILL * WHOLE_SPLATS / cubes / source.header.count
        half_sides = np.quantile(abs(points - centres[:, None]).max(2), share, axis=1)
        return cls(centres + source.header.meta.origin, half_sides)

    @classmethod
    def around(cls, source: Source, points: np.ndarray, odds: np.ndarray, cubes: int, size: float) -> Excerpt:
        """A small scene whole. Of a large one, the places with the highest `odds`, each outside the others.

        `points` are an even sample of the scene's positions. `size` is a share of the usual splat count.
        """
        centres: list[int] = []
        share = size * _FILL * WHOLE_SPLATS / cubes / max(source.header.count, 1)
        half_sides, odds, (x, y, z) = [], odds.copy(), points.T.copy()
        while source.header.count > WHOLE_SPLATS and len(centres) < cubes and odds.any():
            centres.append(n := int(odds.argmax()))
            distances = np.maximum(np.maximum(abs(x - x[n]), abs(y - y[n])), abs(z - z[n]))
            half_sides.append(np.quantile(distances, share))
            odds[distances <= half_sides[-1]] = 0
        return cls(points[centres] + source.header.meta.origin, np.array(half_sides))

    @np.errstate(over="ignore")
    def holds(self, block: Splats, shrink: float = 1.0) -> np.ndarray:
        """Whether each splat is inside a cube, whose sides `shrink` scales."""
        centres = (self.centres - block.meta.origin).astype(np.float32)
        half_sides = (self.half_sides * shrink).astype(np.float32)
        keep, (x, y, z) = np.full(len(block), not len(centres)), block.positions.T.copy()
        low, high = (
            np.array([end.reduce(axis, initial=np.nan) for axis in (x, y, z)]) for end in (np.fmin, np.fmax)
        )
        touching = (np.maximum(low - centres, centres - high) <= half_sides[:, None]).all(1)
        for centre, half_side in zip(centres[touching], half_sides[touching], strict=True):
            near = np.flatnonzero(abs(x - centre[0]) <= half_side)
            keep[near] |= np.maximum(abs(y[near] - centre[1]), abs(z[near] - centre[2])) <= half_side
        return keep

    def read(self, source: Source, shrink: float = 1.0) -> Splats:
        """The splats inside the cubes, whose sides `shrink` scales. Thinned if there are far too many."""
        if not len(self.centres) and source.header.count <= WHOLE_SPLATS:
            return source.read()
        scene, count, stride = source.header.allocate(WHOLE_SPLATS), 0, 1
        for block in source.map(lambda block: block[self.holds(block, shrink)]):
            while count + len(range(0, len(block), stride)) > WHOLE_SPLATS:
                count, stride = _put(scene, 0, scene[:count:2]), 2 * stride
            count = _put(scene, count, block[::stride])
        return scene[:count]


def _put(scene: Splats, start: int, block: Splats) -> int:
    copy_splats(block, scene[start : start + len(block)])
    return start + len(block)
