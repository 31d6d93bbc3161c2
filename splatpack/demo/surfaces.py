"""Evenly spread points on simple shapes, and a noise to texture them with. Here +z is up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.kernels.directions import unit

Shape = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From `along` in 0..1 and an angle `around` to (n, 3) points."""

GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_STEP = 1e-4


@dataclass(frozen=True)
class Points:
    positions: np.ndarray
    normals: np.ndarray
    along: np.ndarray
    around: np.ndarray
    spacing: float
    """The usual distance between neighbours."""


def spread(shape: Shape, count: int, rng: np.random.Generator) -> Points:
    """A jittered Fibonacci lattice, stretched along the shape so that equal areas get equal counts."""
    edges = np.linspace(0, 1, 513)
    middles = (edges[1:] + edges[:-1]) / 2
    rings = np.linalg.norm(_area_vectors(shape, middles, np.zeros(512)), axis=1)
    areas = np.concatenate([[0], np.cumsum(rings)]) * 2 * np.pi / 512
    along = np.interp((np.arange(count) + 0.5) / max(count, 1) * areas[-1], areas, edges)
    around = np.arange(count) * GOLDEN_ANGLE % (2 * np.pi)
    spacing = float(np.sqrt(areas[-1] / max(count, 1)))
    normals = unit(_area_vectors(shape, along, around))
    jitter = np.cross(normals, rng.normal(0, 0.17 * spacing, (count, 3)))
    jitter += normals * rng.normal(0, 0.06 * spacing, (count, 1))
    return Points(shape(along, around) + jitter, normals, along, around, spacing)


def _area_vectors(shape: Shape, along: np.ndarray, around: np.ndarray) -> np.ndarray:
    here = shape(along, around)
    return np.cross(shape(along, around + _STEP) - here, shape(along + _STEP, around) - here) / _STEP**2


def lathe(centre: Sequence[float], outline: Sequence[tuple[float, float]]) -> Shape:
    """A smoothed outline of (radius, height) pairs, turned about an upright axis. Upwards, it faces out."""
    corners = np.array(outline, float)
    for _ in range(4):  # Chaikin's corner cutting.
        starts, ends = corners[:-1], corners[1:]
        cuts = np.stack([0.75 * starts + 0.25 * ends, 0.25 * starts + 0.75 * ends], 1)
        corners = np.vstack([corners[0], *cuts, corners[-1]])
    knots = np.linspace(0, 1 + _STEP, len(corners))

    def shape(along: np.ndarray, around: np.ndarray) -> np.ndarray:
        radius, height = (np.interp(along, knots, column) for column in corners.T)
        return np.stack([radius * np.cos(around), radius * np.sin(around), height], 1) + centre

    return shape


def ball(centre: Sequence[float], radius: float) -> Shape:
    def shape(along: np.ndarray, around: np.ndarray) -> np.ndarray:
        ring, height = np.sin(np.pi * along), -np.cos(np.pi * along)
        return radius * np.stack([ring * np.cos(around), ring * np.sin(around), height], 1) + centre

    return shape


def tube(path: Callable[[np.ndarray], np.ndarray], radius: float, across: Sequence[float]) -> Shape:
    """A round bar along a path that never runs parallel to `across`."""

    def shape(along: np.ndarray, around: np.ndarray) -> np.ndarray:
        middle = path(along)
        forward = unit(path(along + _STEP) - middle)
        side = unit(np.cross(forward, across))
        outward = np.cos(around)[:, None] * side + np.sin(around)[:, None] * np.cross(forward, side)
        return middle + radius * outward

    return shape


def noise(positions: np.ndarray, frequency: float | Sequence[float], octaves: int = 4) -> np.ndarray:
    """A smooth, fixed field with a spread of about 1, and finer detail for each further octave."""
    rng = np.random.default_rng(octaves)
    octave = np.repeat(np.arange(octaves), 5)
    waves = unit(rng.normal(size=(len(octave), 3))) * 2.1 ** octave[:, None] * frequency
    phases = (positions @ waves.T + rng.uniform(0, 2 * np.pi, len(octave))).astype(np.float32)
    weights = 0.6**octave
    return np.sin(phases) @ (weights * np.sqrt(2 / np.sum(weights**2)))
