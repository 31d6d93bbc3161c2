"""A scene summed up in a bounded number of grid cells, and its long needles one by one."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from splatpack.kernels.directions import unit
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.scene import Splats
from splatpack.source import Source

_MOST_CELLS = 700_000
"""Bounds the memory. The unit of length grows until a scene fits."""
_SPLATS_AT_FULL_DETAIL = 4_000_000
"""About as many splats as fit in that many cells. A larger scene starts with a larger unit."""
_CELL_SIZES = 4.0
"""The side of a cell, in sizes of the splats that it holds."""
_MERGE_CELLS = 1 << 18
_AXIS_BITS = 19
_LEVEL_BITS = 4

_SOLID_ALPHA = 0.2
"""Splats under this alpha are faint, or under the scene's median if that is lower."""
_MIST_SIZE = 2.8
_MIST_ROUNDNESS = 0.12
"""The shortest axis over the longest. A flatter splat is a piece of some surface, however faint."""
_NEEDLE_ASPECT = 6.0
"""The longest axis over the middle one."""
_SLIVER_LENGTH = 5.0
_NEEDLE_LENGTH = 12.0


class Kind(IntEnum):
    """Splats share a cell only if they are of one kind, and alike in size."""

    SOLID = 0
    FAINT = 1
    MIST = 2
    """Faint, large and round."""
    SLIVER = 3
    """Shaped as a needle, but shorter."""


@dataclass(frozen=True)
class Cells:
    """Sorted by key: kind, then size, then place."""

    keys: np.ndarray
    counts: np.ndarray
    centres: np.ndarray
    """(n, 3): the mean of each cell's splats."""

    @property
    def sizes(self) -> np.ndarray:
        """The size of each cell's splats: a power of two, and at least 1."""
        return np.exp2((self.keys >> 3 * _AXIS_BITS) % (1 << _LEVEL_BITS))

    @property
    def kinds(self) -> np.ndarray:
        return self.keys >> 3 * _AXIS_BITS + _LEVEL_BITS

    def __getitem__(self, rows: np.ndarray) -> Cells:
        return Cells(self.keys[rows], self.counts[rows], self.centres[rows])

    @classmethod
    def merged(cls, pieces: list[Cells]) -> Cells:
        """One cell for each key among `pieces`, which need not be sorted."""
        keys, places = np.unique(np.concatenate([piece.keys for piece in pieces]), return_inverse=True)
        weights = np.concatenate([piece.counts for piece in pieces])
        counts, centres = np.bincount(places, weights), np.empty((len(keys), 3))
        for axis in range(3):
            values = np.concatenate([piece.centres[:, axis] for piece in pieces])
            centres[:, axis] = np.bincount(places, weights * values) / counts
        return cls(keys, counts, centres)


class Needles(NamedTuple):
    rows: np.ndarray
    centres: np.ndarray
    arms: np.ndarray
    """From each centre to one standard deviation along the needle."""


class Measured(NamedTuple):
    """A block's needles, and the row, place and cell of each other splat that has finite ones."""

    length: int
    rows: np.ndarray
    points: np.ndarray
    keys: np.ndarray
    needles: Needles


@dataclass(frozen=True)
class Gauge:
    """The scene's own measures, which stand in for thresholds. They are in the scene's own coordinates."""

    centre: np.ndarray
    unit: float
    horizon: float
    """The distance from the centre at which the background begins."""
    solid_logit: float

    @classmethod
    def of(cls, sample: Splats, count: int) -> Gauge:
        centre = np.median(sample.positions.astype(float), axis=0)
        most, nearly_all = np.quantile(np.linalg.norm(sample.positions - centre, axis=1), [0.75, 0.9])
        size = math.exp(np.median(sample.log_scales.max(1).astype(float).clip(-60, 60)))
        size *= max(1, math.sqrt(count / _SPLATS_AT_FULL_DETAIL))
        solid = min(math.log(_SOLID_ALPHA / (1 - _SOLID_ALPHA)), np.median(sample.opacities.clip(-60, 60)))
        return cls(centre, size, min(4 * most, 2 * nearly_all), float(solid))

    def is_background(self, points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Far things that were really seen, such as the sky, have splats that grew with their distance."""
        return (np.linalg.norm(points, axis=1) > self.horizon / self.unit) & (sizes >= 2)

    def measure(self, block: Splats) -> Measured:
        with np.errstate(all="ignore"):
            a, b, c = np.exp(block.log_scales.T.clip(-60, 60), dtype=float, order="C") / self.unit
            points = (block.positions - self.centre) / self.unit
            longest, shortest = np.maximum(np.maximum(a, b), c), np.minimum(np.minimum(a, b), c)
            middle = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
            usable = np.isfinite(points[:, 0] + points[:, 1] + points[:, 2] + longest)
        sizes, slender = np.maximum(middle, longest / 2), longest >= _NEEDLE_ASPECT * middle
        kinds = (block.opacities < self.solid_logit).astype(np.int64)
        kinds[(kinds == Kind.FAINT) & (sizes > _MIST_SIZE) & (shortest > _MIST_ROUNDNESS * longest)] = (
            Kind.MIST
        )
        kinds[slender & (longest >= _SLIVER_LENGTH)] = Kind.SLIVER
        is_needle = slender & (longest >= _NEEDLE_LENGTH)

        rows = np.flatnonzero(usable & is_needle)
        turns = unit(np.nan_to_num(block.rotations[rows].astype(float), posinf=0, neginf=0))
        ways = rotation_matrices(turns)[np.arange(len(rows)), :, block.log_scales[rows].argmax(1)]
        needles = Needles(rows, points[rows], ways * longest[rows, None])
        rows = np.flatnonzero(usable & ~is_needle)
        points = points.take(rows, axis=0)
        return Measured(len(block), rows, points, _cell_keys(points, sizes[rows], kinds[rows]), needles)


def _cell_keys(points: np.ndarray, sizes: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    levels = np.rint(np.log2(np.maximum(sizes, 1))).clip(max=(1 << _LEVEL_BITS) - 1)
    keys, half = kinds << _LEVEL_BITS | levels.astype(np.int64), 1 << _AXIS_BITS - 1
    per_length = np.exp2(-levels) / _CELL_SIZES
    for axis in points.T:
        keys = keys << _AXIS_BITS | np.floor(axis * per_length).clip(-half, half - 1).astype(np.int64) + half
    return keys


def survey(source: Source, gauge: Gauge) -> tuple[Gauge, Cells, Needles]:
    """The cells and needles of a scene that has splats, and the gauge that they were measured with."""

    def summary(block: Splats) -> tuple[int, Cells, Needles]:
        found = gauge.measure(block)
        return (
            len(block),
            Cells.merged([Cells(found.keys, np.ones(len(found.keys)), found.points)]),
            found.needles,
        )

    pieces, needles, start, waiting = [], [], 0, 0
    for length, cells, own in source.tracked_map("Surveying", summary):
        pieces.append(cells)
        needles.append(own._replace(rows=start + own.rows))
        start, waiting = start + length, waiting + len(cells.keys)
        if waiting > _MERGE_CELLS:
            pieces, waiting = [Cells.merged(pieces)], 0
            if len(pieces[0].keys) > _MOST_CELLS:
                break
    cells = Cells.merged(pieces)
    if len(cells.keys) <= _MOST_CELLS:
        return gauge, cells, Needles(*map(np.concatenate, zip(*needles, strict=True)))
    del pieces, needles, cells
    return survey(source, replace(gauge, unit=1.5 * gauge.unit))
