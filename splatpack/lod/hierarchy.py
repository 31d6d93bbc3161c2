"""Reading a level-of-detail `.spk`: which blocks a camera needs, and the scene that they make."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.spk.reader import SpkSource
from splatpack.render.camera import Camera
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import Location
from splatpack.scene import Splats

DEFAULT_ERROR = 1.0
MAX_LEVELS = 64
_MARGIN = 4.0
"""Bounds hold centres only. A block counts as in view within this many times its error."""


@dataclass(frozen=True)
class Cut:
    """A choice of blocks that covers the whole scene once."""

    blocks: tuple[int, ...]
    """Their numbers, in file order."""
    ranges: tuple[tuple[int, int], ...]
    """The offset and length in the file of each."""
    count: int
    """The splats in them."""
    error: float
    """The largest error that is left in view, in pixels. NaN if the cut was not made for a camera."""

    @property
    def size(self) -> int:
        """Bytes that reading the cut fetches."""
        return sum(length for _, length in self.ranges)


class Hierarchy:
    """A `.spk` at a path, a URL or in a binary file, of which only the index is read. Use in `with`.

    A file written without `--lod` is a tree of one level: every cut holds all of it.
    """

    def __init__(self, location: Location) -> None:
        file = InputFile(location)
        try:
            self._source = SpkSource(file)
            self.header, self.index = self._source.header, self._source.index
        except BaseException:
            file.close()
            raise
        self._children: list[list[int]] = [[] for _ in range(len(self.index) + 1)]  # The last has the roots.
        self.depths = np.zeros(len(self.index), int)
        """For each block of `index`, how many ancestors it has."""
        for number, parent in enumerate(self.index["parent"].tolist()):
            self._children[parent].append(number)
            self.depths[number] = self.depths[parent] + 1 if parent >= 0 else 0
        if self.depths.max(initial=0) >= MAX_LEVELS:
            self.close()
            raise file.error(f"has a tree of more than {MAX_LEVELS} levels")

    @property
    def levels(self) -> list[Cut]:
        """Each whole level, from the root to the leaves."""
        leaves = self.index["children"] == 0
        return [
            self._cut(np.flatnonzero((self.depths == depth) | leaves & (self.depths < depth)), math.nan)
            for depth in range(self.depths.max(initial=0) + 1)
        ]

    def cut(self, camera: Camera, error: float | None = None, budget: int | None = None) -> Cut:
        """The blocks for a view, refined where the error on screen is largest first.

        Refinement stops at an `error` in pixels, or before the count passes `budget`, whichever comes
        first; with neither, at one pixel. What is out of view stays coarse, unless there is only a budget
        and some of it is left over. The root is always there, even if it is over the budget.
        """
        if (error is not None and not error >= 0) or (budget is not None and not budget >= 1):
            raise OptionError("a cut takes an error of 0 pixels or more, and a budget of 1 splat or more")
        limit = error if error is not None else DEFAULT_ERROR if budget is None else -1.0
        pixels, distances = self._errors_on_screen(camera)
        counts, chosen = self.index["count"].tolist(), []
        queue = sorted((-pixels[root], distances[root], root) for root in self._children[-1])
        room = (math.inf if budget is None else budget) - sum(counts[root] for root in self._children[-1])
        while queue:
            number = heapq.heappop(queue)[2]
            children = self._children[number]
            more = sum(counts[child] for child in children) - counts[number]
            if not children or pixels[number] <= limit or more > room:
                chosen.append(number)
                continue
            room -= more
            for child in children:
                heapq.heappush(queue, (-pixels[child], distances[child], child))
        return self._cut(chosen, max((pixels[number] for number in chosen), default=0.0))

    def read(self, cut: Cut) -> Splats:
        """The scene of a cut, from one read of each of its ranges, after the file's shared tables."""
        return self._source.select(cut.blocks).read()

    def _cut(self, numbers: Iterable[int], error: float) -> Cut:
        blocks = sorted(map(int, numbers))
        entries = self.index[blocks]
        ranges = tuple(zip(entries["offset"].tolist(), entries["size"].tolist(), strict=True))
        return Cut(tuple(blocks), ranges, int(entries["count"].sum()), error)

    def _errors_on_screen(self, camera: Camera) -> tuple[list[float], list[float]]:
        """For each block, its error in pixels (0 out of view), and its distance."""
        errors = self.index["error"].astype(np.float64).clip(max=1e39)
        bounds = self.index["bounds"].astype(np.float64).clip(-1e39, 1e39)
        low, high = np.moveaxis(bounds - (camera.position - self.header.meta.origin), 1, 0)
        distances = np.linalg.norm(np.clip(0, low, high), axis=1)
        normals, margins = _inward_normals(camera), _MARGIN * errors[:, None]
        least, most = (low - margins)[:, None], (high + margins)[:, None]
        reach = np.maximum(least * normals, most * normals).sum(axis=2)
        pixels = max(camera.fx, camera.fy) * errors / np.maximum(distances, errors).clip(1e-300)
        return np.where((reach >= 0).all(axis=1), pixels, 0.0).tolist(), distances.tolist()

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Hierarchy:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _inward_normals(camera: Camera) -> np.ndarray:
    """(5, 3), in the world: of the planes through the eye that bound the picture, and of what is ahead."""
    x, y = np.add(camera.principal_point, 0.5)
    sides = [[camera.fx, 0, x], [-camera.fx, 0, camera.width - x]]
    sides += [[0, camera.fy, y], [0, -camera.fy, camera.height - y]]
    return np.array([*sides, [0, 0, 1]]) @ camera.rotation.T
